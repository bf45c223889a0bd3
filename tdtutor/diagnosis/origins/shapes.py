"""Evidence about a shape conflict: accidents on the way, then each side's sizes or dims."""

from collections.abc import Iterator
from itertools import islice, permutations

from tdtutor.diagnosis.origins import python_values
from tdtutor.diagnosis.origins.evidence import Evidence, Suspect
from tdtutor.diagnosis.origins.ndims import dim_adders, ndim_suspects
from tdtutor.diagnosis.origins.sides import Side
from tdtutor.diagnosis.origins.sizes import size_suspects
from tdtutor.diagnosis.origins.slicing import (
    Link,
    axis_slice,
    layout_slice,
)
from tdtutor.diagnosis.origins.suspects import (
    action_of,
    is_users,
    suspect,
)
from tdtutor.diagnosis.scene import Scene
from tdtutor.trace import operations as ops
from tdtutor.trace.axes import Axis, axis_path
from tdtutor.trace.graph import TensorNode


def shape_suspects(scene: Scene, sides: list[Side]) -> Iterator[Suspect]:
    sides = sorted(sides, key=lambda side: (not side.conflict.is_odd, side.is_confirmed))
    odd = [side.node for side in sides if side.conflict.is_odd]
    for side in sides:
        yield from _accidents(scene, side)
        others = {e.axis for other in sides if other is not side for e in other.links}
        found = (
            ndim_suspects(scene, side) if side.is_about_ndim else size_suspects(scene, side, others)
        )
        if side.conflict.is_odd is False:
            yield from _drifted_from(odd, side)
            found = (each.at_most(Evidence.MAJORITY) for each in found)
        yield from found


def _accidents(scene: Scene, side: Side) -> Iterator[Suspect]:
    """A broadcast that grew, or a squeeze that took the batch dim, on the way to the operand."""
    every = (axis_slice(Axis(side.node, dim)) for dim in range(len(side.node.shape)))
    has_extra = side.conflict.missing_dims < 0
    for link in [each for links in every for each in links] if has_extra else side.links:
        if link.node.called_by_user and (column := _outer_broadcast(link)):
            shapes = " and ".join(str(list(each.shape)) for each in link.node.parents if each.shape)
            fact = f"{shapes} broadcast to {list(link.node.shape)}, pairing each row with every row"
            yield suspect(link.node, Evidence.OUTER_BROADCAST, fact)
            # Either the column has a dim too many, or the flat operand has lost one.
            flat = min((e for e in link.node.parents if e.shape), key=lambda e: len(e.shape))
            lost = [e for e in islice(layout_slice(flat), 8) if e.name in ops.REDUCTIONS][:1]
            yield from (suspect(e, Evidence.COMPUTED, action_of(e)) for e in lost if is_users(e))
            yield from (each.at_most(Evidence.COMPUTED) for each in dim_adders(scene, column))
    for node in () if has_extra and side.is_about_ndim else layout_slice(side.node):
        is_bare = node.name == "squeeze" and node.called_by_user and "dim" not in node.arguments
        if (
            is_bare
            and node.parents[0].shape[:1] == (1,)
            and not _is_added(Axis(node.parents[0], 0))
        ):
            fact = f"{action_of(node)}; dim 0 had size 1, so it went too"
            yield suspect(node, Evidence.SQUEEZED_BATCH, fact)


def _outer_broadcast(link: Link) -> Axis | None:
    """The column's dim of size 1, if its rows were paired with a flat operand's on this axis."""
    node = link.node
    if node.name not in ops.BROADCASTING or any(node.shape == e.shape for e in node.parents):
        return None
    for column, flat in permutations(node.parents[:3], 2):
        ones = [dim for dim, size in enumerate(column.shape) if size == 1]
        for dim in ones if len(column.shape) > len(flat.shape) else ():
            is_twin = column.shape[:dim] + column.shape[dim + 1 :] == flat.shape
            if is_twin and node.shape[dim] > 1 and link.axis.dim in (dim - 1, dim):
                # With the dim added by hand it is meant, unless it is what the error is about.
                is_at_issue = link.axis.dim == dim and link.expected == 1
                if is_at_issue or not _is_added(Axis(column, dim)):
                    return Axis(column, dim)
    return None


def _is_added(axis: Axis) -> bool:
    """Whether the user put in this dim of size 1 themselves, with `unsqueeze` or None."""
    maker = axis_path(axis)[-1].node
    is_passed_on = any(each.node.name == "gather" for each in axis_path(axis))
    return maker.name in ("unsqueeze", "__getitem__") and maker.called_by_user and not is_passed_on


def _drifted_from(odd: list[TensorNode], side: Side) -> Iterator[Suspect]:
    """The majority may be wrong, if it was computed from the odd one by a call that changed it."""
    for node, _ in side.node.ancestors():
        is_from_odd = any(each in odd for each in node.parents)
        if is_from_odd and node.called_by_user and node.shape == side.node.shape:
            shapes = " and ".join(str(list(each.shape)) for each in node.parents[:2])
            fact = f"`{node.name}` of {shapes} gave {list(node.shape)}"
            yield suspect(node, Evidence.FITTED_BEFORE, fact)
            # A `squeeze` is missing where the user's code first takes up the other operand.
            ones = [dim for dim, size in enumerate(node.shape) if size == 1]
            path = axis_path(Axis(node, ones[-1])) if ones else []
            for first in [each.node for each in path if each.node.called_by_user][-1:]:
                yield suspect(first, Evidence.COMPUTED)
                yield from islice(python_values.inputs_of(first.site, Evidence.COMPUTED), 1)
