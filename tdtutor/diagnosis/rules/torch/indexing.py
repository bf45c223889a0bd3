"""Indices, masks and portions that do not fit the tensor that they select from."""

from dataclasses import replace
from itertools import takewhile
from typing import Any

from tdtutor.adapters.objects import sizes_in
from tdtutor.diagnosis.arithmetic import (
    BadIndex,
    broadcast,
    index_conflict,
    index_shape,
    indexed_shape,
    span_of,
)
from tdtutor.diagnosis.conflicts import (
    CallConflict,
    Conflict,
    ShapeConflict,
    ValueConflict,
    any_shape,
    with_size,
)
from tdtutor.diagnosis.explanations import Explanation
from tdtutor.diagnosis.operations import READ, WRITE, Operand, Operation, operations_named
from tdtutor.diagnosis.registry import Priority, rule
from tdtutor.diagnosis.rules.torch.operands import (
    LOST_AXIS,
    OUT_OF_RANGE,
    WRONG_SIZE,
    both_shapes,
    explained,
    has_shape,
    named,
    shape_conflict,
)
from tdtutor.diagnosis.scene import Scene
from tdtutor.diagnosis.wording import code
from tdtutor.layout.values import is_tensor, numbers_of
from tdtutor.render.plain import shape_text

_GATHERS = ("gather", "scatter", "scatter_add", "index_select", "take_along_dim")


@rule("operand/index", Priority.SHAPE, at=operations_named(READ, WRITE))
def index(scene: Scene, operation: Operation) -> Explanation | None:
    """An index or a mask that does not fit, or a value that does not fit where it is written.

    Example:
        rewards, alive = torch.rand(6), torch.ones(8, dtype=torch.bool)
        rewards[alive]
    """
    data, given, written = map(operation.operand, range(3))
    if data.shape is None:
        return None
    if found := index_conflict(data.shape, given.value):
        parts = given.parts
        if type(given.value) is tuple and len(parts) != len(given.value):  # not written out
            parts = [Operand(each, given.node, "index") for each in given.value]
        parts = [parts[at] for at in found.parts]
        words = found.words.format(*(named(scene, part) for part in parts))
        fix = LOST_AXIS if not parts else OUT_OF_RANGE if "reaches" in words else WRONG_SIZE
        cause, sides = f"{has_shape(scene, data)}, but {words}.", _index_sides(data, parts, found)
        return explained(scene, cause, fix, [data, *(p for p in parts if p.shape)], sides)
    room, shape = indexed_shape(data.shape, given.value), written.shape
    if room is None or shape is None:
        return None
    while len(shape) > len(room) and shape[0] == 1:
        shape = shape[1:]
    if broadcast(room, shape) == room:
        return None
    cause = f"{has_shape(scene, written)}, but the part of {named(scene, data)} that it is written "
    cause += f"to has shape {shape_text(room)}."
    # The dims that the index leaves alone are the last of both.
    pairs = zip(room[::-1], data.shape[::-1], shape[::-1], strict=False)
    kept = [size for _, _, size in takewhile(lambda sizes: sizes[0] == sizes[1], pairs)]
    sides = [shape_conflict(written, room, "exact" if len(shape) > len(room) else "broadcast")]
    other = shape_conflict(data, tuple(kept[::-1]), "broadcast")
    if other.dims and len(shape) <= len(room):
        sides.append(
            replace(other, expected=any_shape(len(data.shape) - len(kept)) + tuple(kept[::-1]))
        )
    return explained(scene, cause, WRONG_SIZE, [written, data], sides)


def _index_sides(data: Operand, parts: list[Operand], found: BadIndex) -> list[Conflict]:
    rank = len(data.shape or ())
    if not parts:
        return [shape_conflict(data, any_shape(rank + 1)), CallConflict()]
    if len(parts) == 2:
        shapes = [index_shape(each.value) or () for each in parts]
        return [
            ShapeConflict(each.value, own, other, "broadcast", syntax=each.node)
            for each, own, other in zip(parts, shapes, shapes[::-1], strict=True)
        ]
    if found.limit is None:  # a mask
        mask, before = parts[0].shape or (), any_shape(found.dim)
        own = (data.shape or ())[found.dim :][: len(mask)]
        return [shape_conflict(parts[0], own), shape_conflict(data, before + mask, "leading")]
    sides, index = _out_of_bounds(parts[0], data, found.dim), parts[0].value
    # The line itself may be wrong if it spells the index out, or if another dim would take it.
    is_own = type(index) is int or (span_of(index) or (0, 0))[1] < max(data.shape or ())
    is_own = is_own and is_tensor(data.value) and not is_tensor(index)
    return [*sides, CallConflict()] if is_own else sides


def _out_of_bounds(picks: Operand, data: Operand, dim: int) -> list[Conflict]:
    """Either an index is too large, or the dim is too short."""
    shape = data.shape or ()
    return [
        ValueConflict(picks.value, shape[dim], syntax=picks.node),
        replace(shape_conflict(data), at_issue=dim),
    ]


@rule("operand/lookup", Priority.SHAPE, at=operations_named("embedding", "one_hot", *_GATHERS))
def lookup(scene: Scene, operation: Operation) -> Explanation | None:
    """The index of `gather`, `scatter`, `embedding` or `one_hot`, against what it looks up.

    Example:
        scores, actions = torch.rand(8, 3), torch.zeros(8, dtype=torch.int64)
        scores.gather(1, actions)
    """
    name = operation.name.strip("_")
    if name not in _GATHERS:
        picks, table = operation.operand(0), operation.operand(1, "num_classes")
        size = table.value if name == "one_hot" else (table.shape or [0])[0]
        span = span_of(picks.value)
        if not span or type(size) is not int or size <= 0 or 0 <= span[0] <= span[1] < size:
            return None
        cause = f"{named(scene, picks)} runs from {span[0]} to {span[1]}, but {code(name)} has "
        cause += f"room for 0 to {size - 1}."
        fix = "Check how the ids are numbered, padding and special ids too, against "
        fix += "`num_classes`." if name == "one_hot" else "`num_embeddings`."
        return explained(
            scene,
            cause,
            fix,
            [picks],
            [
                ValueConflict(picks.value, size, syntax=picks.node),
                CallConflict() if name == "one_hot" else replace(shape_conflict(table), at_issue=0),
            ],
        )
    data, axis, picks = map(operation.operand, range(3), ("input", "dim", "index"))
    axis, picks = (picks, axis) if name == "take_along_dim" else (axis, picks)
    if data.shape is None or picks.shape is None or type(axis.value) is not int:
        return None
    shapes = both_shapes(scene, data, picks)
    if name != "index_select" and len(data.shape) != len(picks.shape):
        fix = "Check what the dims of each stand for, and find which has gained or lost one. For "
        fix += "one pick in each row they are [rows, choices] and [rows, 1]."
        cause = f"{shapes}, but {code(name)} needs the same number of dims in both."
        return explained(
            scene,
            cause,
            fix,
            [data, picks],
            [
                shape_conflict(picks, any_shape(len(data.shape))),
                shape_conflict(data, any_shape(len(picks.shape))),
                CallConflict(),
            ],
        )
    if not -len(data.shape) <= axis.value < len(data.shape):
        return None
    for at, (size, wanted) in enumerate(zip(data.shape, picks.shape, strict=False)):
        if name in _GATHERS[:3] and wanted > size and at != axis.value % len(data.shape):
            cause = f"{shapes}, so the index is too long on dim {at}."
            rank = len(data.shape)
            sides = [
                shape_conflict(data, with_size(rank, at, wanted)),
                shape_conflict(picks, with_size(rank, at, size)),
            ]
            return explained(scene, cause, WRONG_SIZE, [data, picks], sides)
    span = span_of(picks.value)
    if not span or 0 <= span[0] <= span[1] < data.shape[axis.value]:
        return None
    cause = (
        f"{named(scene, picks)} runs from {span[0]} to {span[1]}, but {has_shape(scene, data)}, "
    )
    return explained(
        scene,
        f"{cause}and `dim` is {axis.value}.",
        OUT_OF_RANGE,
        [picks, data],
        _out_of_bounds(picks, data, axis.value),
    )


@rule("operand/portion", Priority.SHAPE, at=operations_named("topk", "multinomial", "split"))
def portion(scene: Scene, operation: Operation) -> Explanation | None:
    """`topk`, `multinomial` or `split` asks for more or less than a dim holds.

    Example:
        logits = torch.rand(2, 9, 7)
        logits.split([3, 4], dim=1)
    """
    data, name = operation.operand(0), operation.name
    wanted: Any = operation.operand(1, "k", "num_samples").value
    axis = None if name == "multinomial" else operation.operand(2, "dim").value
    axis = (0 if name == "split" else -1) if axis is None else axis
    if not data.shape or type(axis) is not int or not -len(data.shape) <= axis < len(data.shape):
        return None
    has, size = has_shape(scene, data), data.shape[axis]
    fix = f"Check that dim {axis} is the one you mean, and only then the sizes."
    is_drawn_again = name == "multinomial" and operation.operand(2, "replacement").value is True
    if name != "split" and type(wanted) is int and wanted > size and not is_drawn_again:
        cause = f"{has}, but {code(name)} asks for {wanted} from a dim of {size}."
        return explained(
            scene,
            cause,
            fix,
            [data],
            [replace(shape_conflict(data), at_issue=axis), CallConflict()],
        )
    parts = sizes_in(wanted) if name == "split" and type(wanted) is not int else None
    if not parts or (total := sum(parts)) == size:
        return None
    cause = f"{has}, but `split` cuts dim {axis} into {list(parts)}, which add up to {total}."
    other = data.shape.index(total, 1) if total in data.shape[1:] else None
    cause += "" if other is None else f" That is the size of dim {other}."
    own = shape_conflict(data, with_size(len(data.shape), axis, total))
    return explained(scene, cause, fix, [data], [own, CallConflict(other_dim=other)])


@rule("ragged/pack-lengths", Priority.SHAPE, at=operations_named("pack_padded_sequence"))
def pack_lengths(scene: Scene, operation: Operation) -> Explanation | None:
    """Lengths that `pack_padded_sequence` cannot take.

    Example:
        lengths = torch.tensor([2, 5, 3])
        nn.utils.rnn.pack_padded_sequence(torch.rand(3, 5, 2), lengths, batch_first=True)
    """
    lengths = operation.operand(1, "lengths")
    numbers, name = numbers_of(lengths.value), named(scene, lengths)
    held = sizes_in(lengths.value if numbers is None else numbers.ravel().tolist())
    if not held or not operation.frame.is_user:  # the library's own copy has been sorted
        return None
    if min(held) < 1:
        cause = f"{name} holds a length of {min(held)}, and an empty row cannot be packed."
        fix = "Find why that row is empty, and drop it before batching."
        return explained(
            scene, cause, fix, [lengths], [ValueConflict(lengths.value, syntax=lengths.node)]
        )
    if "sorted" not in scene.message or list(held) == sorted(held, reverse=True):
        return None
    cause = f"{name} is not in falling order, which `pack_padded_sequence` assumes."
    return Explanation(cause, "Pass `enforce_sorted=False`.")
