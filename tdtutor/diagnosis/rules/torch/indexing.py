"""Indices, masks and portions that do not fit the tensor that they select from."""

from typing import Any

from tdtutor.adapters.objects import sizes_in
from tdtutor.diagnosis.arithmetic import (
    broadcast,
    clashing_sizes,
    index_conflict,
    indexed_shape,
    span_of,
)
from tdtutor.diagnosis.operations import READ, WRITE, Operand, Operation, operations_named
from tdtutor.diagnosis.registry import Priority, rule
from tdtutor.diagnosis.reports import Report
from tdtutor.diagnosis.rules.torch.conflicts import (
    LOST_AXIS,
    OUT_OF_RANGE,
    WRONG_SIZE,
    both_shapes,
    conflict,
    has_shape,
    named,
)
from tdtutor.diagnosis.scene import Scene
from tdtutor.diagnosis.wording import code
from tdtutor.layout.values import numbers_of
from tdtutor.render.plain import shape_text

_GATHERS = ("gather", "scatter", "scatter_add", "index_select", "take_along_dim")


@rule("operand/index", Priority.SHAPE, at=operations_named(READ, WRITE))
def index(scene: Scene, operation: Operation) -> Report | None:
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
        cause, aspect = f"{has_shape(scene, data)}, but {words}.", "shape" if parts else "axes"
        return conflict(
            scene, cause, fix, [data, *(p for p in parts if p.shape)], found.sizes, aspect
        )
    room, shape = indexed_shape(data.shape, given.value), written.shape
    if room is None or shape is None:
        return None
    while len(shape) > len(room) and shape[0] == 1:
        shape = shape[1:]
    if broadcast(room, shape) == room:
        return None
    cause = f"{has_shape(scene, written)}, but the part of {named(scene, data)} that it is written "
    cause += f"to has shape {shape_text(room)}."
    return conflict(scene, cause, WRONG_SIZE, [written, data], clashing_sizes(room, shape))


@rule("operand/lookup", Priority.SHAPE, at=operations_named("embedding", "one_hot", *_GATHERS))
def lookup(scene: Scene, operation: Operation) -> Report | None:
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
        return conflict(scene, cause, fix, [picks], aspect="values")
    data, axis, picks = map(operation.operand, range(3), ("input", "dim", "index"))
    axis, picks = (picks, axis) if name == "take_along_dim" else (axis, picks)
    if data.shape is None or picks.shape is None or type(axis.value) is not int:
        return None
    shapes = both_shapes(scene, data, picks)
    if name != "index_select" and len(data.shape) != len(picks.shape):
        fix = "Check what the axes of each stand for, and find which has gained or lost one. For "
        fix += "one pick in each row they are [rows, choices] and [rows, 1]."
        cause = f"{shapes}, but {code(name)} needs the same number of axes in both."
        return conflict(scene, cause, fix, [data, picks], aspect="axes")
    if not -len(data.shape) <= axis.value < len(data.shape):
        return None
    for at, (size, wanted) in enumerate(zip(data.shape, picks.shape, strict=False)):
        if name in _GATHERS[:3] and wanted > size and at != axis.value % len(data.shape):
            cause = f"{shapes}, so the index is too long on axis {at}."
            return conflict(scene, cause, WRONG_SIZE, [data, picks], (wanted, size))
    span = span_of(picks.value)
    if not span or 0 <= span[0] <= span[1] < data.shape[axis.value]:
        return None
    cause = (
        f"{named(scene, picks)} runs from {span[0]} to {span[1]}, but {has_shape(scene, data)}, "
    )
    return conflict(
        scene, f"{cause}and `dim` is {axis.value}.", OUT_OF_RANGE, [picks, data], aspect="values"
    )


@rule("operand/portion", Priority.SHAPE, at=operations_named("topk", "multinomial", "split"))
def portion(scene: Scene, operation: Operation) -> Report | None:
    """`topk`, `multinomial` or `split` asks for more or less than an axis holds.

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
    fix = f"Check that axis {axis} is the one you mean, and only then the sizes."
    is_drawn_again = name == "multinomial" and operation.operand(2, "replacement").value is True
    if name != "split" and type(wanted) is int and wanted > size and not is_drawn_again:
        cause = f"{has}, but {code(name)} asks for {wanted} from an axis of {size}."
        return conflict(scene, cause, fix, [data], (wanted, size))
    parts = sizes_in(wanted) if name == "split" and type(wanted) is not int else None
    if not parts or (total := sum(parts)) == size:
        return None
    cause = f"{has}, but `split` cuts axis {axis} into {list(parts)}, which add up to {total}."
    if total in data.shape[1:]:
        cause += f" That is the size of axis {data.shape.index(total, 1)}."
    return conflict(scene, cause, fix, [data], (total, size))


@rule("ragged/pack-lengths", Priority.SHAPE, at=operations_named("pack_padded_sequence"))
def pack_lengths(scene: Scene, operation: Operation) -> Report | None:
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
        return conflict(scene, cause, fix, [lengths], aspect="values")
    if "sorted" not in scene.message or list(held) == sorted(held, reverse=True):
        return None
    cause = f"{name} is not in falling order, which `pack_padded_sequence` assumes."
    return Report(cause, "Pass `enforce_sorted=False`.")
