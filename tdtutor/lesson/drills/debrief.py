"""After a drill: the bug, the shortest experiment that finds it, and its data beside the fix's."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch

from tdtutor.checks.follow.drawing import bug_beside_repair
from tdtutor.course.teaching import lessons_for
from tdtutor.errors import UserError
from tdtutor.lesson.drills import behaviour, detecting, views
from tdtutor.lesson.drills.calls import Parting, first_parting, function_in
from tdtutor.lesson.drills.catalogue import Drill
from tdtutor.lesson.drills.operators import KINDS
from tdtutor.lesson.drills.views import Part
from tdtutor.render import markup
from tdtutor.render.findings import link_html
from tdtutor.render.plain import columns, shape_text

SHOWN_VALUES = 6
# How to describe a batch so that a picture shows each kind. For the rest, its pieces are rows.
_PIECES = {"padding": "mask", "group": "groups", "causal": "causal", "shift": "causal"}
_PIECES |= dict.fromkeys(("episode", "recurrent", "packing"), "ends")


def debrief(drill: Drill) -> Iterator[Part | str]:
    bug = drill.bug
    yield f"{KINDS[bug.kind].hint} It was in `{bug.function}`:"
    yield views.diff(bug)
    yield from _experiment(drill)
    yield _labelled("By hand", KINDS[bug.kind].by_hand)
    yield from _picture(drill)
    for link in lessons_for(f"{bug.kind}/").values():
        yield Part(f"Lesson: {link.title}", markup.line(f"<b>Lesson:</b> {link_html(link)}"))
    yield "For another, press New drill in the course panel, or run `tdtutor drill`."


def _experiment(drill: Drill) -> Iterator[Part | str]:
    label = "The shortest experiment"
    if best := detecting.shortest(drill):
        does = "leads to this line" if best.rank is not None else "flags the bug, and not the fix"
        yield _labelled(label, f"with the bug in place, this {does}.")
        yield views.verbatim(best.code)
        yield Part(best.finding.cause, markup.line(markup.faint(best.finding.cause)))
    elif parting := first_parting(drill):
        name = parting.name if parting.name[:1].isidentifier() else ""
        subject = f"`{name}` after that line" if name else f"what `{drill.bug.function}` returns"
        subject += f", at `{parting.name}`" * bool(parting.name and not name)
        when = "the first time" if parting.number == 1 else f"on pass {parting.number}"
        yield _labelled(label, f"print {subject}, and work it out by hand. It is wrong {when}:")
        yield views.verbatim(_values(parting))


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

    rows = [row("with the bug", faulty), row("fixed", fixed)]
    return columns([each + [""] * (max(map(len, rows)) - len(each)) for each in rows])


def _labelled(label: str, text: str) -> Part:
    return Part(f"{label}: {text}", markup.line(f"<b>{label}:</b> {markup.prose(text)}"))
