"""Put a broken law into words. Each finding says what to check, and none offers an edit."""

from dataclasses import replace

from tdtutor.checks.batch.experiment import Difference
from tdtutor.checks.batch.laws import Leak, PaddingLeak
from tdtutor.checks.batch.locating import Place
from tdtutor.checks.batch.results import side_by_side
from tdtutor.checks.batch.tracing import Step, reachable
from tdtutor.records import Finding, SourceLine
from tdtutor.render.plain import shape_text

_RECURRENT = ("lstm", "gru", "rnn_")
_COPYING = ("repeat", "tile", "repeat_interleave")
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "truediv": "/", "matmul": "@"}
_OPERATORS |= {"getitem": "[...]", "setitem": "[...] ="}
_MOST_IN_TRAIL = 4


def leak_finding(leak: Leak, place: Place | None, tolerance: float, has_rows: bool) -> Finding:
    """`has_rows` is false for a loss, in which only the values before the reduction can mix."""
    partition = leak.partition
    victim, kind = partition.piece(leak.victim).name, partition.kind
    result = "result" if leak.result == "result" else f"`{leak.result}`"
    if not has_rows:
        cause = f"The {result} is not made of one term for each {kind}: {kind}s mix before it is "
        cause += "reduced."
    elif leak.source is not None:
        cause = f"{partition.piece(leak.source).name} reaches the {result} of {victim}."
    elif place and place.has_met:
        cause = f"Other {kind}s reach the {result} of {victim}."
    else:
        cause = f"The {result} of {victim} is not the same alone as in the batch."
    alone, batched = _values(leak.difference, tolerance)
    if leak.difference:
        cause += f" Alone it is {alone}; in the batch it is {batched}."
    if place and place.mover:
        mover = place.mover
        made = "" if mover.value is None else f" to {shape_text(mover.value.shape)}"
        cause += f" {_name(mover)} moves the rows, from {shape_text(mover.input_shape)}{made}."
    if place and place.has_met:
        cause += f" They meet in {_name(place.shows)}."
    elif place and not place.mover:
        cause += f" It first differs in {_name(place.shows)}."
    rule, fix = _advice(leak, place)
    rows = partition.piece(leak.victim).rows
    finding = Finding(
        cause=cause[0].upper() + cause[1:],
        fix=fix,
        rule=rule,
        entry=rows[0] if has_rows and partition.grid.row_axis is not None else None,
        expected=alone,
        actual=batched,
    )
    return _placed(finding, place)


def padding_finding(leak: PaddingLeak, place: Place | None, tolerance: float) -> Finding:
    name = leak.difference.result
    result = "result" if name == "result" else f"`{name}`"
    alone, padded = _values(leak.difference, tolerance)
    if leak.piece:
        cause = f"Padding reaches the {result} of {leak.piece.name}. "
        cause += f"Without its padding it is {alone}; with it, {padded}."
    else:
        cause = f"Padding reaches the {result}. It is {alone} as given, "
        cause += f"and {padded} with more padding."
    if place:
        cause += f" It first makes a difference in {_name(place.shows)}."
    fix = (
        "Check that sums, counts and attention take real positions only, that the mask is shifted "
        "as the data is, and that positions and the last step come from the mask, not the width."
    )
    entry = leak.piece.rows[0] if leak.piece else None
    finding = Finding(cause, fix, rule="padding/counts", entry=entry, expected=alone, actual=padded)
    return _placed(finding, place)


def _advice(leak: Leak, place: Place | None) -> tuple[str, str]:
    kind = leak.partition.kind
    has_moved = leak.source is not None or (place is not None and place.has_met)
    if kind == "episode":
        if place and any(step.name.startswith(_RECURRENT) for step in reachable([place.shows])):
            return "recurrent/state-crosses-end", (
                "Check that the recurrent state is reset between an episode's last step and the "
                "next one's first."
            )
        if not has_moved:
            return "episode/depends-on-place", (
                "No other episode was seen to move it. Check for a step count, position or "
                "discount that runs from the row's start, not the episode's."
            )
        return "episode/crosses-end", (
            "Check the flag that should cut the carried value there: it must be set at every end, "
            "truncations too, and belong to the episode's last step."
        )
    family = "group" if kind == "group" else "axis"
    if place and place.mover and place.mover.name in _COPYING:
        return "group/copies-misplaced", (
            "Check that the copies are read in the order in which they were made: `repeat` gives "
            "a, b, a, b, and `repeat_interleave` gives a, a, b, b."
        )
    if place and place.mover:
        return f"{family}/rows-moved", (
            f"Check which {kind} each element belongs to after {_name(place.mover)}. `view` and "
            "`reshape` keep the elements in order, and never swap axes."
        )
    if not has_moved:
        return f"{family}/depends-on-place", (
            f"No other {kind} was seen to move it. Check for something that counts or indexes the "
            "rows, such as `len(x)` or a position, and for a maximum over the batch."
        )
    where = "each operation works along"
    if place:
        shape = shape_text(place.shows.input_shape)
        where = f"{_name(place.shows)} works along, on its input of shape {shape}"
    meant = "If rows are meant to mix, say which with `groups=`." if kind == "row" else ""
    return f"{family}/{kind}s-mix", f"Check which axis {where}. {meant}".strip()


def _values(difference: Difference | None, tolerance: float) -> tuple[str | None, str | None]:
    if difference is None:
        return None, None
    return side_by_side(difference.alone, difference.batched, tolerance)


def _name(step: Step) -> str:
    name = step.name
    plain = name[1:] if name[:1] in "ri" and name[1:] in _OPERATORS else name
    return f"`{_OPERATORS.get(plain, name.removesuffix('_forward'))}`"


def _placed(finding: Finding, place: Place | None) -> Finding:
    """The origin is where the rows moved or, if they did not, where they met."""
    if place is None:
        return finding
    first = [place.mover] if place.mover else []
    lines: dict[tuple[str, int], SourceLine] = {}
    for step in (*first, *reachable([place.shows])):
        if step.line and len(lines) <= _MOST_IN_TRAIL:
            note = "" if step.value is None else shape_text(step.value.shape)
            lines.setdefault((step.line.text, step.line.number), replace(step.line, note=note))
    if not lines:
        return finding
    origin, *trail = lines.values()
    return replace(finding, line=place.shows.line, origin=origin, trail=tuple(trail[:3]))
