"""After a drill: the bug, the shortest experiment that finds it, and its data beside the fix's."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch

from tdtutor.checks.follow.drawing import bug_beside_repair
from tdtutor.course.teaching import lessons_for
from tdtutor.errors import UserError
from tdtutor.lesson.drills import behaviour, detecting, views
from tdtutor.lesson.drills.calls import Parting, first_parting, function_in, gradient_norms
from tdtutor.lesson.drills.catalogue import Drill
from tdtutor.lesson.drills.operators import KINDS
from tdtutor.lesson.drills.views import Part
from tdtutor.render import markup
from tdtutor.render.findings import link_html
from tdtutor.render.plain import columns, shape_text
from tdtutor.trace.frames import user_line

SHOWN_VALUES = 6
_SHORTEST = "The shortest experiment"
# How to describe a batch so that a picture shows each kind. For the rest, its pieces are rows.
_PIECES = {"padding": "mask", "group": "groups", "causal": "causal", "shift": "causal"}
_PIECES |= dict.fromkeys(("episode", "recurrent", "packing"), "ends")


def debrief(drill: Drill) -> Iterator[Part | str]:
    bug = drill.bug
    yield f"{KINDS[bug.kind].hint} In `{bug.function}`, the bug (-) and last week's code (+):"
    yield views.diff(bug)
    experiment = list(_experiment(drill))
    yield from experiment
    if experiment or drill.is_silent:
        yield _labelled("By hand" if experiment else _SHORTEST, KINDS[bug.kind].by_hand)
    else:
        yield _labelled(
            _SHORTEST, "Ask what the failing call needs, and which line should give it."
        )
    if not _fails_on_its_line(drill):  # The data is then not what is wrong.
        yield from _picture(drill)
    for link in lessons_for(f"{bug.kind}/").values():
        yield Part(f"Lesson: {link.title}", markup.line(f"<b>Lesson:</b> {link_html(link)}"))
    yield "For another, press New drill in the course panel, or run `tdtutor drill`."


def _experiment(drill: Drill) -> Iterator[Part | str]:
    """Each is run here, so that what it is said to show is what it showed."""
    bug = drill.bug
    if best := detecting.shortest(drill):
        does = "names the faulty line" if best.rank is not None else "flags the bug"
        yield _labelled(_SHORTEST, f"With the bug in place, this {does}:")
        yield views.verbatim(best.code)
        yield Part(best.finding.cause, markup.line(markup.faint(best.finding.cause)))
    elif _fails_on_its_line(drill):
        yield _labelled(_SHORTEST, "Run `main(0)`. It fails on the faulty line itself.")
    elif (parting := first_parting(drill)) and (parting.number == 1 or bug.kind != "diff"):
        subject = f"`{parting.name}` after that line"
        if parting.name.partition("[")[0] == "result":
            subject = f"the `{parting.name}` of `{bug.function}`"
        when = "the first time" if parting.number == 1 else f"from pass {parting.number}"
        yield _labelled(_SHORTEST, f"Print {subject}, and check it by hand. It is wrong {when}:")
        yield views.verbatim(_values(parting))
    elif bug.kind in ("diff", "precision") and drill.is_silent:
        faulty, fixed = (gradient_norms(text)[:12] for text in (drill.planted, drill.source))
        rows = {"with the bug": faulty, "fixed": fixed}
        if any(not 0.5 < one / (other or 1) < 2 for one, other in zip(faulty, fixed, strict=False)):
            yield _labelled(_SHORTEST, "Print the gradient's norm, step by step, as a vital sign.")
            cells = [[name, *map("{:.2g}".format, norms)] for name, norms in rows.items()]
            yield views.verbatim(_table(cells))


def _fails_on_its_line(drill: Drill) -> bool:
    if drill.is_silent or not drill.bug.planted:
        return False
    error = behaviour.run(behaviour.load(drill.planted)["main"], behaviour.SHOWN_SEED).error
    return bool(error and (line := user_line(error)) and line.number == drill.bug.line)


def _picture(drill: Drill) -> Iterator[Part | str]:
    """The faulty function and the fixed one, on the same batch."""
    name = drill.bug.function
    ways = list(detecting.descriptions(drill))
    if not ways or name.endswith(".__init__"):
        return
    keyword = f", {_PIECES.get(drill.bug.kind)}="
    way = next((each for each in ways if each.startswith(keyword)), "")
    code = f"inputs = drill.inputs({name})\ninputs, dict({way.removeprefix(', ')})"
    inputs, description = detecting.evaluate(code, drill.planted)
    faulty, fixed = (
        function_in(behaviour.load(text), name) for text in (drill.planted, drill.source)
    )
    view = None
    with behaviour.quiet(), suppress(UserError):  # The inputs may be no batch.
        view = bug_beside_repair(faulty, fixed, inputs, **description)
    if view:
        yield _labelled("In the data", f"`{name}` on one batch of the run.")
        yield Part(repr(view), view.html())


def _values(parting: Parting) -> str:
    """From the first element that differs."""
    faulty, fixed = torch.as_tensor(parting.faulty), torch.as_tensor(parting.fixed)
    start = 0
    if faulty.shape == fixed.shape and faulty.numel() > SHOWN_VALUES:
        is_off = ~faulty.double().isclose(fixed.double(), 1e-3, 1e-6, equal_nan=True)
        start = int(is_off.flatten().int().argmax())

    def row(label: str, values: Any) -> list[str]:
        shown = [f"{each:.4g}" for each in values.flatten()[start : start + SHOWN_VALUES].tolist()]
        more = ["…"] * (values.numel() > start + SHOWN_VALUES)
        kind = f"{str(values.dtype).removeprefix('torch.')} {shape_text(values.shape)}"
        return [label, kind * bool(values.ndim), *["…"] * bool(start), *shown, *more]

    return _table([row("with the bug", faulty), row("fixed", fixed)])


def _table(rows: list[list[str]]) -> str:
    return columns([each + [""] * (max(map(len, rows)) - len(each)) for each in rows])


def _labelled(label: str, text: str) -> Part:
    return Part(f"{label}: {text}", markup.line(f"<b>{label}:</b> {markup.prose(text)}"))
