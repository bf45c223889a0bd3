"""Follow an axis, a rank or a dtype back to the step that first had it."""

from collections.abc import Callable, Sequence

from tdtutor.trace.graph import TensorNode
from tdtutor.trace.operations import BROADCASTING, CASTS, JOINS, REORDERINGS

_LAYERS = ("linear", "conv1d", "conv2d", "conv3d", "embedding")


def grows(column: Sequence[int], flat: Sequence[int]) -> bool:
    """True if `column` is `flat` plus trailing ones, and the two broadcast to more elements."""
    rank = len(flat)
    return (
        len(column) > rank
        and tuple(column[:rank]) == tuple(flat)
        and all(size == 1 for size in column[rank:])
        and any(size > 1 for size in flat)
        and 0 not in flat
    )


def data_parents(step: TensorNode) -> tuple[TensorNode, ...]:
    """The parents whose layout the result can have taken on."""
    if step.is_in_place and step.name == "set":
        return step.parents[::-1]
    return step.parents[:1] if step.is_in_place or step.name in CASTS else step.parents


def axis_path(step: TensorNode, axis: int) -> list[tuple[TensorNode, int]]:
    """The steps that carried one axis, back to the one that gave it its size."""
    path = [(step, axis)]
    while earlier := _axis_before(*path[-1]):
        path.append(earlier)
    return path


def _axis_before(step: TensorNode, axis: int) -> tuple[TensorNode, int] | None:
    size, rank, parents = step.shape[axis], len(step.shape), data_parents(step)
    features = 1 if step.name.startswith("conv") and rank > 3 else rank - 1
    if step.name in _LAYERS and axis == features and step.name != "conv1d":
        weight = parents[1:2]
        at = int(step.name == "embedding")
        return next(((each, at) for each in weight if each.shape[at:][:1] == (size,)), None)
    new_axis = step.options[0] if step.options and type(step.options[0]) is int else 0
    if step.name in ("unsqueeze", "stack") and axis == new_axis % rank:
        return None
    for parent in parents:
        from_right = axis + len(parent.shape) - rank
        places = [axis, from_right, *range(len(parent.shape))]
        if step.name in BROADCASTING and len(parents) > 1:
            places = [from_right]
        elif size == 1 and step.name not in REORDERINGS | JOINS:
            places = places[:1] if len(parent.shape) >= rank or axis == 0 else places[1:2]
        for at in places:
            if 0 <= at < len(parent.shape) and parent.shape[at] == size:
                return parent, at
    return None


def path_while(step: TensorNode, is_like: Callable[[TensorNode], bool]) -> list[TensorNode]:
    """The steps back from this one, for as long as a parent is like it."""
    path = [step]
    while earlier := next(filter(is_like, data_parents(path[-1])), None):
        path.append(earlier)
    return path


def last_axis_birth(step: TensorNode) -> TensorNode:
    """The step that left a tensor with the last axis that it has."""
    last = step.shape[-1:]
    return path_while(step, lambda each: each.shape[-1:] == last and not each.is_parameter)[-1]


def rank_birth(step: TensorNode) -> TensorNode:
    """The step that left a tensor with as many axes as it has."""
    rank = len(step.shape)
    return path_while(step, lambda each: len(each.shape) == rank and not each.is_parameter)[-1]
