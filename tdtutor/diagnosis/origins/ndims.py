"""Evidence about a tensor with too many dims, or too few."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

from tdtutor.adapters.syntax import called_name
from tdtutor.diagnosis.conflicts import ShapeConflict
from tdtutor.diagnosis.origins.evidence import Evidence, Suspect, line_of_node
from tdtutor.diagnosis.origins.sides import Side
from tdtutor.diagnosis.origins.sizes import not_squeezed, size_setters, varied
from tdtutor.diagnosis.origins.slicing import (
    axis_slice,
    layout_slice,
    main_input,
)
from tdtutor.diagnosis.origins.suspects import (
    action_of,
    creators,
    is_users,
    suspect,
    writer_suspect,
)
from tdtutor.diagnosis.scene import Scene
from tdtutor.trace import operations as ops
from tdtutor.trace.axes import Axis, axis_path
from tdtutor.trace.graph import TensorNode


def ndim_suspects(scene: Scene, side: Side) -> Iterator[Suspect]:
    chain = list(layout_slice(side.node))
    if side.conflict.is_odd or scene.has_worked:
        for node in reversed([each for each in chain if each.is_direct]):
            gap = side.conflict.missing_dims
            alike = (e for e in scene.results_like(node) if e.output == node.output)
            if other := next((e for e in alike if len(e.shape) - len(node.shape) == gap), None):
                yield from varied(scene, node, other)
                break
    if side.conflict.missing_dims < 0:
        yield from _stacked(side)
        for dim in _spare_dims(side.conflict):
            yield from dim_adders(scene, Axis(side.node, dim))
    else:
        yield from _dim_removers(scene, side, chain)
    for node in chain:  # A library's module may have changed them, as it was built to.
        data = main_input(node)
        if node.key_writer and node.layer and data and len(data.shape) != len(node.shape):
            yield writer_suspect(node.key_writer, Evidence.CREATED)
            break
    yield from creators(scene, chain[-1], Evidence.CREATED)


def _dim_removers(scene: Scene, side: Side, chain: list[TensorNode]) -> Iterator[Suspect]:
    """The user's nearest call that removed a dim. Most are meant, so only the last counts."""
    is_broadcast = side.conflict.alignment == "broadcast"
    for node in filter(is_users, chain):
        change = len(node.shape) - len((main_input(node) or node).shape)
        is_last = len(node.shape) == len(side.node.shape)
        if change > 0 and is_broadcast and is_last and node.site.number != scene.line.number:
            # It adds dims so that the two will broadcast, but too few.
            yield suspect(node, Evidence.NDIM_CHANGED, action_of(node))
        elif change < 0:
            is_telling = is_last and (not is_broadcast or node.name in ops.REDUCTIONS | {"squeeze"})
            evidence = Evidence.NDIM_CHANGED if is_telling else Evidence.COMPUTED
            yield suspect(node, evidence, action_of(node))
            return


def _stacked(side: Side) -> Iterator[Suspect]:
    """A `stack` where `cat` would have given the expected number of rows."""
    shape = side.node.shape
    node = axis_path(Axis(side.node, 0))[-1].node
    is_stack = node.name == "stack" and node.called_by_user and len(shape) > 1
    if is_stack and side.conflict.fits((prod(shape[:2]), *shape[2:])):
        fact = f"{action_of(node)}; with its first two dims as one, it would fit"
        yield suspect(node, Evidence.NDIM_CHANGED, fact)


def _spare_dims(conflict: ShapeConflict) -> list[int]:
    """The dims without which it would fit. One of size 1 is the likeliest."""
    shape, exact = conflict.actual, replace(conflict, alignment="exact")
    without = [(dim, shape[:dim] + shape[dim + 1 :]) for dim in range(len(shape))]
    fitting = [dim for dim, rest in without if exact.fits(rest)]
    loose = [dim for dim, rest in without if conflict.fits(rest) and prod(rest) > 1]
    for dims in (fitting, loose, [] if fitting or loose else range(len(shape))):
        if ones := [dim for dim in dims if shape[dim] == 1]:
            return ones[::-1]
    return (fitting or loose)[-1:]


def dim_adders(scene: Scene, axis: Axis) -> Iterator[Suspect]:
    for link in (each for each in axis_slice(axis) if each.is_direct):
        node, said = link.node, f"{action_of(link.node)}; without dim {link.axis.dim} it would fit"
        if axis.size != 1:
            is_last = link.axis.dim == len(node.shape) - 1 and node.library == "torch.distributions"
            if is_last and called_name(node.site.syntax) in ("log_prob", "entropy"):
                fact = f"the distribution gave {list(node.shape)}, a value for each component"
                yield Suspect(line_of_node(node), Evidence.NDIM_CHANGED, fact)
            elif node.name == "squeeze" and node.called_by_user:
                yield from not_squeezed(link)
            elif link.sets_size:
                yield from size_setters(scene, link)
        elif link.is_weight and link.sets_size and not node.library:
            # A layer with one output is sound. The `squeeze` belongs where it is called.
            fact = (
                f"`{node.name}` gave {list(node.shape)}; without dim {link.axis.dim} it would fit"
            )
            yield Suspect(line_of_node(node), Evidence.NDIM_CHANGED, fact)
            yield suspect(node, Evidence.CARRIED)
        elif is_users(node) and node.parents and (link.sets_size or node.name == "gather"):
            yield suspect(node, Evidence.NDIM_CHANGED, said)
            if node.name == "gather":  # The dim that it takes from its index is its own to drop.
                return
        elif link.sets_size:
            yield from size_setters(scene, link)
