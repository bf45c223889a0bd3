"""Evidence about a tensor's dtype and its values."""

from collections.abc import Iterator
from itertools import islice

from tdtutor.diagnosis.conflicts import ShapeConflict, ValueConflict, with_size
from tdtutor.diagnosis.origins import python_values
from tdtutor.diagnosis.origins.evidence import Evidence, Suspect
from tdtutor.diagnosis.origins.shapes import shape_suspects
from tdtutor.diagnosis.origins.sides import Side
from tdtutor.diagnosis.origins.slicing import dtype_slice
from tdtutor.diagnosis.origins.suspects import action_of, creators, is_users, suspect
from tdtutor.diagnosis.scene import Scene
from tdtutor.trace import operations as ops
from tdtutor.trace.graph import UNSEEN, TensorNode
from tdtutor.trace.source import expression_at, line_of

_NEAREST = 4  # calls that computed the values


def dtype_suspects(scene: Scene, node: TensorNode) -> Iterator[Suspect]:
    path = dtype_slice(node)
    start, dtype = path[-1], node.dtype
    fact = f"{dtype} starts here; {action_of(start, with_dtype=True)}"
    if any(each.is_parameter for each in path):
        yield from creators(scene, start, Evidence.CREATED)
    elif start.data_source:
        for filename, _, value in python_values.returned_values(start.data_source):
            yield from python_values.with_dtype(value, filename, dtype)
        yield from _declared_as(scene, dtype)
        yield from creators(scene, start, Evidence.COMPUTED)
    elif start.name == UNSEEN or (start.name in ops.CONVERSIONS and "dtype" not in start.arguments):
        # A conversion keeps the array's dtype, so a line that spells it out comes first.
        spelled = [*python_values.with_dtype(expression_at(start.site), start.site.filename, dtype)]
        yield from spelled or (
            _declared_as(scene, dtype) if python_values.is_from_env(start.site) else ()
        )
        if start.called_by_user:
            yield suspect(start, Evidence.COMPUTED if spelled else Evidence.DTYPE_SET, fact)
        yield from creators(scene, start, Evidence.CREATED)
    elif is_users(start) or start.layer:
        yield suspect(start, Evidence.DTYPE_SET if is_users(start) else Evidence.CREATED, fact)
    for each in path[:-1]:
        if each.called_by_user and len({parent.dtype for parent in each.parents}) > 1:
            yield suspect(each, Evidence.CREATED, f"`{each.name}` promoted its result to {dtype}")


def _declared_as(scene: Scene, dtype: str) -> Iterator[Suspect]:
    for filename, statement in python_values.declared(scene, "observation"):
        if fact := python_values.dtype_fact(statement, dtype):
            yield Suspect(line_of(filename, statement), Evidence.DTYPE_SET, fact)
        yield from python_values.with_dtype(statement, filename, dtype)


def value_suspects(scene: Scene, conflict: ValueConflict, node: TensorNode) -> Iterator[Suspect]:
    """The latest calls that worked out the values, as opposed to moving them about."""
    makers = (
        each
        for each, _ in node.ancestors()
        if each.dtype == node.dtype and each.name not in ops.MOVES - {"__setitem__"}
        if each.data_source or (each.called_by_user and not _only_pads(each))
    )
    for each in islice(makers, _NEAREST):
        if not each.parents:
            yield from creators(scene, each, Evidence.CREATED)
            continue
        if each.name in ("argmax", "argmin", "multinomial") and conflict.limit:
            yield from _counted_along(scene, each, conflict.limit)
        yield suspect(each, Evidence.COMPUTED, f"the values come from `{each.name}`")


def _only_pads(node: TensorNode) -> bool:
    return node.name == "pad_sequence" and not node.arguments.get("padding_value")


def _counted_along(scene: Scene, node: TensorNode, limit: int) -> Iterator[Suspect]:
    """`argmax` gives indices up to the size of the dim that it counts along."""
    scores, dim = node.parents[0], node.arguments.get("dim", -1)
    if scores.shape and type(dim) is int and scores.shape[dim] != limit:
        conflict = ShapeConflict(scores, scores.shape, with_size(len(scores.shape), dim, limit))
        yield from shape_suspects(scene, [Side(conflict, scores, {**conflict.dims})])
