"""Tell a change in tdtutor's own wording from a change in what a display says.

A lesson's kernel notes each display that tdtutor makes, with its facts. Where such a display no
longer reads as the stored one does, only the facts are compared.
"""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tdtutor.render.markup import printable
from tdtutor.render.view import View

# These read the text that every release has stored. They may grow, but must not drop a form.
_STATUS = {"✓": "ok", "⚠": "wrong", "✗": "error"}
_STATE = re.compile(r"^  ([✓⚠✗]) \w+(?: at (.*))?$((?:\n(?:      .*)?$)*)", re.MULTILINE)
_OUR_LINES = re.compile(
    r"^(?:in \S+: |at: |printed:$|\(draws a figure\)$|diagnose: )", re.MULTILINE
)
_PRINTED = re.compile(r"^printed:((?:\n(?:  .*)?$)*)", re.MULTILINE)
_LEAF = re.compile(r"\[([\d,*| ]*)\]  (\w+)")
_FINDING = "Cause: "


@dataclass(frozen=True)
class Display:
    text: str
    kind: str  # its class's name
    has_findings: bool | None
    states: list[dict[str, Any]]  # of a comparison

    def changes_from(self, stored: str) -> list[tuple[str, str, str]]:
        """What differs besides the wording: each subject, what it was, and what it is now."""
        if self.kind == "Comparison":
            return list(_changed_states(self.states, stored))
        if self.kind == "Drawing" and _leaves(stored) != _leaves(self.text):
            return [("its shapes", _leaves(stored), _leaves(self.text))]
        if self.has_findings is False and _FINDING in stored:
            return [("its finding", stored, self.text)]
        if self.kind == "Prediction" and _words(stored)[1:] != _words(self.text)[1:]:
            return [("its question", stored, self.text)]
        return []


def note_displays(log: str) -> None:
    """Runs in the kernel, before the first cell. Each display or print adds a line to `log`."""

    def noting(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(view: View, *args: Any, **kwargs: Any) -> Any:
            with open(log, "a", encoding="utf-8") as file:
                print(json.dumps(asdict(_display_of(view))), file=file)
            return method(view, *args, **kwargs)

        return call

    for name in ("__str__", "_repr_mimebundle_"):
        setattr(View, name, noting(getattr(View, name)))


def read_displays(log: Path) -> list[Display]:
    lines = log.read_text(encoding="utf-8").splitlines() if log.exists() else []
    return [Display(**json.loads(line)) for line in lines]


def paired(stored: str, fresh: str, displays: list[Display]) -> list[tuple[Display, str]]:
    """Each display in `fresh` with its text in `stored`; none if the text around them differs."""
    by_text = {each.text: each for each in displays if each.text and each.text in fresh}
    if not by_text:
        return []
    longest_first = sorted(by_text, key=len, reverse=True)
    parts = re.split(f"({'|'.join(map(re.escape, longest_first))})", fresh)
    found = re.fullmatch("(.*?)".join(map(re.escape, parts[::2])), stored, re.DOTALL)
    return (
        list(zip(map(by_text.__getitem__, parts[1::2]), found.groups(), strict=True))
        if found
        else []
    )


def _display_of(view: Any) -> Display:
    outcomes = view.outcomes() if hasattr(view, "outcomes") else {}
    states = [
        {"variant": variant, "knobs": knobs, **_facts_of(outcome)}
        for (variant, knobs), outcome in outcomes.items()
    ]
    has_findings = bool(view.findings) if hasattr(view, "findings") else None
    return Display(repr(view), type(view).__name__, has_findings, states)


def _facts_of(outcome: Any) -> dict[str, Any]:
    from tdtutor.render.pictures import Drawing

    is_picture = outcome.picture is not None and not outcome.text
    result = _leaves(repr(Drawing(outcome.picture))) if is_picture else outcome.text
    return {
        # An earlier release called a NaN "ok". The result itself is still compared.
        "status": None if outcome.has_nan else outcome.status,
        "result": None if outcome.display else printable(result),
        "is_picture": is_picture,
        "printed": printable(outcome.printed),
    }


def _changed_states(states: list[dict[str, Any]], stored: str) -> Iterator[tuple[str, str, str]]:
    before = _stored_states(stored, {state["variant"] for state in states})
    for state in states:
        subject = " at ".join(filter(None, [state["variant"], state["knobs"]]))
        now = f"{state['status'] or 'NaN'}: {state['result'] or ''}"
        if (key := (state["variant"], state["knobs"])) not in before:
            yield subject, "not stored", now
            continue
        status, body = before.pop(key)
        result = _OUR_LINES.split(body)[0]
        result = _leaves(result) if state["is_picture"] else result
        printed = "".join(_PRINTED.findall(body))
        is_same = state["result"] is None or result.split() == state["result"].split()
        if state["status"] not in (None, status) or not is_same:
            yield subject, f"{status}: {result.strip()}", now
        elif printed.split() != state["printed"].split():
            yield f"what {subject} prints", printed.strip(), state["printed"]
    for (variant, knobs), (status, _) in before.items():
        yield " at ".join(filter(None, [variant, knobs])), status, "not run"


def _stored_states(text: str, variants: set[str]) -> dict[tuple[str, str], tuple[str, str]]:
    """Each state's status and the lines under it, by its variant and its knobs."""
    states: dict[tuple[str, str], tuple[str, str]] = {}
    for block in re.split(r"\n\n(?=\S)", text):
        if block.startswith(" "):  # the map
            continue
        title = block.partition("\n")[0]
        variant = title if title in variants else title.partition(", against ")[0]
        for sign, settings, lines in _STATE.findall(block):
            body = re.sub(r"(?m)^ {6}", "", lines).strip("\n")
            states |= {(variant, knobs): (_STATUS[sign], body) for knobs in settings.split("; ")}
    return states


def _leaves(drawing: str) -> str:
    """The shape and dtype of each leaf, without the mark between batch and feature axes."""
    sizes = re.compile(r"[\d*]+")
    return " ".join(
        f"{dtype}[{', '.join(sizes.findall(shape))}]" for shape, dtype in _LEAF.findall(drawing)
    )


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text)
