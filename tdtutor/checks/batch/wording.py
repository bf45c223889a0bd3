"""Put a broken law into words. Each finding says what to check, and none offers an edit."""

from dataclasses import replace

from tdtutor.checks.batch.experiment import Difference
from tdtutor.checks.batch.laws import Leak, PaddingLeak
from tdtutor.checks.batch.locating import Place
from tdtutor.checks.batch.results import side_by_side
from tdtutor.checks.batch.tracing import Step, reachable
from tdtutor.records import Finding, SourceLine
from tdtutor.render.plain import noun_for, shape_text

_COPYING = ("repeat", "tile", "repeat_interleave")
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "truediv": "/", "matmul": "@"}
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
        cause += f" Alone it {alone}; in the batch it {batched}."
    if place and place.mover:
        mover = place.mover
        made = "" if mover.value is None else f" to {shape_text(mover.value.shape)}"
        cause += (
            f" The rows move in {_name(mover)}, from {shape_text(mover.input_shapes[0])}{made}."
        )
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
    )
    return _placed(finding, place, has_shapes=kind != "episode" or leak.source is not None)


def unless_shared(finding: Finding, places: list[int]) -> Finding:
    """`places`: the inputs, from 0, whose being cut with the rows would explain the finding."""
    if not places:
        return finding
    named = f"{noun_for(len(places), 'input')} {' and '.join(str(at + 1) for at in places)}"
    doubt = (
        f"But if all rows share {named} (counting from 1), as they do a weight, this is no leak: "
        "the size matched the batch's by chance. Keep shared tensors in a closure."
    )
    return replace(finding, fix=f"{finding.fix} {doubt}")


def padding_finding(
    leak: PaddingLeak, place: Place | None, tolerance: float, is_width: bool
) -> Finding:
    """`is_width`: other values in the padding moved nothing, so only its amount matters."""
    name = leak.difference.result
    result = "result" if name == "result" else f"`{name}`"
    alone, padded = _values(leak.difference, tolerance)
    if leak.piece:
        cause = f"Padding reaches the {result} of {leak.piece.name}. "
        cause += f"Without its padding it {alone}; with it, it {padded}."
    else:
        cause = f"Padding reaches the {result}. As given it {alone}; with more padding it {padded}."
    if place:
        cause += f" It first makes a difference in {_name(place.shows)}."
    if is_width:
        fix = (
            "What the padding holds moved nothing; how much there is did. Check that counts, "
            "positions and indices come from the mask, not from the batch's width."
        )
    else:
        fix = (
            "Check that sums, attention and recurrent layers skip the padding, that position ids "
            "and indices come from the mask, and that the mask is shifted as the data is."
        )
    entry = leak.piece.rows[0] if leak.piece else None
    finding = Finding(cause, fix, rule="padding/leaks", entry=entry)
    return _placed(finding, place, has_shapes=False)


def _advice(leak: Leak, place: Place | None) -> tuple[str, str]:
    kind = leak.partition.kind
    has_moved = leak.source is not None or (place is not None and place.has_met)
    if kind == "episode":
        if place and place.is_recurrent:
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
            f"Check which {kind} each element belongs to after that move. `view` and "
            "`reshape` keep the elements in order, and never swap axes."
        )
    if not has_moved:
        flags = "another row's flag, as in `done.any()`, for " * (
            leak.partition.grid.time_axis is not None
        )
        return f"{family}/depends-on-place", (
            f"Other {kind}s' values did not move it. Check for {flags}a maximum over the batch, "
            "and for something that counts or indexes the rows, such as `len(x)` or a position."
        )
    meant = " If rows are meant to mix, say which with `groups=`." if kind == "row" else ""
    return f"{family}/{kind}s-mix", _axis_advice(place) + meant


def _axis_advice(place: Place | None) -> str:
    if place is None:
        return "Check which axis each operation works along."
    step = place.shows
    shapes = [shape_text(shape) for shape in step.input_shapes]
    if step.is_recurrent or "attention" in step.name:
        return f"Check the layer's `batch_first` against its input of shape {shapes[0]}."
    if "[]" in shapes:
        return "One number from the whole batch comes in here. Check the reduction that made it."
    if _operator(step) not in (None, "@") and len(set(shapes)) == 2:
        return (
            f"Check which axes pair up in {shapes[0]} against {shapes[1]}: broadcasting lines "
            "them up from the right."
        )
    if _operator(step) not in (None, "@"):
        return "Check that both operands have the same row at each place."
    return f"Check which axis it works along, on its input of shape {shapes[0]}."


def _values(difference: Difference | None, tolerance: float) -> tuple[str, str]:
    """What the result is alone and in the batch, as "is 3" or "has shape [3]"."""
    if difference is None:
        return "", ""
    alone, batched = difference.alone, difference.batched
    if alone.shape != batched.shape:
        return f"has shape {shape_text(alone.shape)}", f"has shape {shape_text(batched.shape)}"
    first, second = side_by_side(alone, batched, tolerance)
    return f"is {first}", f"is {second}"


def _operator(step: Step) -> str | None:
    """`__radd__` and `__iadd__` are both `+`."""
    return _OPERATORS.get(step.name) or _OPERATORS.get(
        step.name.removeprefix("r").removeprefix("i")
    )


def _name(step: Step) -> str:
    """An operation as its line spells it, or else as a part of a layer that the line calls."""
    name = _operator(step) or step.name.removesuffix("_forward")
    text = step.line.text if step.line else ""
    if name in ("getitem", "setitem"):
        return "the indexing" if "[" in text else "an index inside a layer"
    return f"`{name}`" if name in text else f"a layer's `{name}`"


def _placed(finding: Finding, place: Place | None, has_shapes: bool) -> Finding:
    """The origin is where the rows moved or, if they did not, where they met.

    Shapes are left out where they are those of a piece, not of the batch.
    """
    if place is None:
        return finding
    first = [place.mover] if place.mover else []
    lines: dict[tuple[str, int], SourceLine] = {}
    for step in (*first, *reachable([place.shows])):
        if step.line and len(lines) <= _MOST_IN_TRAIL:
            note = shape_text(step.value.shape) if has_shapes and step.value is not None else ""
            lines.setdefault((step.line.text, step.line.number), replace(step.line, note=note))
    if not lines:
        return finding
    origin, *trail = lines.values()
    return replace(finding, line=place.shows.line, origin=origin, trail=tuple(trail[:3]))
