"""Compare a stored output with a fresh one.

The text and HTML of a display may differ only where both outputs hold its facts, and those agree.
Any other difference is a change.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tdtutor.authoring.differences import changed_lines, was_and_now
from tdtutor.course.notebooks import WIDGET_MIME_PREFIX, text_of
from tdtutor.render.facts import FACTS_MIME
from tdtutor.render.plain import count

Output = dict[str, Any]

_WORDING = ("text/plain", "text/html")
_UNSEEN = "Its words are the same; its spacing, or another form such as HTML, is not."


@dataclass
class Difference:
    changes: list[str] = field(default_factory=list)
    # Of displays stored without facts, where a new wording looks like a new result.
    doubts: list[str] = field(default_factory=list)


def difference(
    stored: list[Output], fresh: list[Output], agree: Callable[[Output, Output], bool]
) -> Difference:
    """`agree` is nbval's comparison."""
    if len(stored) != len(fresh):
        counts = f"It stored {count(len(stored), 'output')}, and now gives {len(fresh)}."
        return Difference([counts, *changed_lines(_lines(*stored), _lines(*fresh))])
    found = Difference()
    for old, new in zip(stored, fresh, strict=True):
        has_facts = [FACTS_MIME in each.get("data", {}) for each in (old, new)]
        excused = _WORDING if all(has_facts) else (FACTS_MIME,) * (not has_facts[0])
        if agree(_without(old, excused), _without(new, excused)):
            continue
        lines = changed_lines(_lines(old), _lines(new))
        data = _changed_data(_without(old, excused), _without(new, excused))
        if has_facts == [False, True] and not data:
            found.doubts += lines or [_UNSEEN]
        else:
            found.changes += data or lines or [_UNSEEN]
    return found


def _without(output: Output, mimes: tuple[str, ...]) -> Output:
    if "data" not in output:
        return output
    return {**output, "data": {m: form for m, form in output["data"].items() if m not in mimes}}


def _changed_data(old: Output, new: Output) -> list[str]:
    """Each changed field of the JSON that both hold, such as facts or a prediction's answer."""
    changes = []
    for mime, was in old.get("data", {}).items():
        now = new.get("data", {}).get(mime)
        if isinstance(was, dict) and isinstance(now, dict) and WIDGET_MIME_PREFIX not in mime:
            changes += [
                f"{name}:\n{was_and_now(str(was.get(name, '')), str(now.get(name, '')))}"
                for name in {**now, **was}
                if was.get(name) != now.get(name)
            ]
    return changes


def _lines(*outputs: Output) -> list[str]:
    texts = (each.get("text") or each.get("data", {}).get("text/plain", "") for each in outputs)
    return re.sub(r"\x1b\[[\d;]*m", "", "\n".join(map(text_of, texts))).splitlines()
