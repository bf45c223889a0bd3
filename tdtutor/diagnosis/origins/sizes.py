"""Evidence about a dim of the wrong size: who set it, removed another, or moved it."""

from collections.abc import Iterator
from dataclasses import replace

from tdtutor.diagnosis.origins import python_values
from tdtutor.diagnosis.origins.evidence import Evidence, Suspect, line_of_node
from tdtutor.diagnosis.origins.sides import Side, misplaced_dims
from tdtutor.diagnosis.origins.slicing import (
    Link,
    axis_slice,
    follows_its_input,
    layout_slice,
)
from tdtutor.diagnosis.origins.suspects import (
    action_of,
    creators,
    is_users,
    suspect,
)
from tdtutor.diagnosis.scene import Scene
from tdtutor.trace import operations as ops
from tdtutor.trace.axes import Axis, How, axis_path, axis_sources
from tdtutor.trace.graph import TensorNode

# These decide where a new dim goes.
_ORDERING = ops.names("stack pad_sequence unsqueeze view reshape __getitem__")
_ALLOCATIONS = ops.names("zeros ones empty full new_zeros new_ones new_empty new_full")


def size_suspects(scene: Scene, side: Side, shared: set[Axis]) -> Iterator[Suspect]:
    """An axis that both operands share counts for little: another size there would move both."""
    yield from _reorderings(side)
    for link in side.links:
        cap = Evidence.CARRIED if link.axis in shared else Evidence.OBSERVED
        yield from (each.at_most(cap) for each in _link_suspects(scene, side, link))
    if not side.sizes:
        yield from creators(scene, [*layout_slice(side.node)][-1], Evidence.CREATED)


def _link_suspects(scene: Scene, side: Side, link: Link) -> Iterator[Suspect]:
    node = link.node
    if is_users(node) and link.expected is not None:
        # Behind a merge or in a reshape, the expected size is only one of several that would do.
        if link.is_direct and side.conflict.expected is not None:
            yield from _wrong_dim(link)
        yield from _was_right(scene, side, link)
    if link.sets_size:
        cap = Evidence.CARRIED if side.is_confirmed else Evidence.OBSERVED
        yield from (each.at_most(cap) for each in size_setters(scene, link))
    elif not node.called_by_user:
        return
    elif node.name == "squeeze" and node.parents[0].shape == node.shape:
        yield from not_squeezed(link)
    elif node.name in ("view", "reshape"):  # It may merge too little.
        yield suspect(node, Evidence.CREATED, action_of(node))
    elif node.name in ops.REORDERINGS and len(side.sizes) > 1 and link.expected is None:
        yield suspect(node, Evidence.COMPUTED, action_of(node))  # No one dim is known to be wrong.


def _wrong_dim(link: Link) -> Iterator[Suspect]:
    """Calls that would have given this axis the expected size, had they worked on another dim."""
    node, dim, said = link.node, link.axis.dim, action_of(link.node)
    if node.name == "pad_sequence" and dim < 2 and node.shape[1 - dim] == link.expected:
        fact = f"{said}; the expected {link.expected} is on dim {1 - dim}, as `batch_first` decides"
        yield suspect(node, Evidence.DIM_MOVED, fact)
    if link.source.how is not How.SAME:
        return
    before = link.source.inputs[0]
    shape = before.node.shape
    is_indexed = node.name in ("__getitem__", "select") and len(node.parents) == 1
    if node.name in ops.REDUCTIONS or is_indexed:
        kept = {axis.dim for source in axis_sources(node) for axis in source.inputs}
        for gone in (each for each in range(len(shape)) if each not in kept):
            instead = sorted(kept - {before.dim} | {gone})
            is_in_place = len(instead) == len(node.shape) and instead[dim] == gone
            if shape[gone] == link.expected != 1 and is_in_place:
                fact = f"{said}; it removed dim {gone}, which has the expected size {link.expected}"
                yield suspect(node, Evidence.DIM_REMOVED, fact)
            elif is_indexed and shape[gone] * link.axis.size == link.expected and shape[gone] == 2:
                fact = f"{said}; it keeps one of 2 parts, which together hold {link.expected}"
                yield suspect(node, Evidence.FITTED_BEFORE, fact)
    elif node.name in ops.REORDERINGS and shape[dim] == link.expected:
        fact = f"{said}; before that, dim {dim} had the expected size {link.expected}"
        yield suspect(node, Evidence.DIM_MOVED, fact)
    elif node.name == "cat" and link.axis.size * len(node.parents) == link.expected:
        fact = f"{said}; along dim {dim} it would give the expected {link.expected}"
        yield suspect(node, Evidence.OTHER_DIM_FITS, fact)


def _was_right(scene: Scene, side: Side, link: Link) -> Iterator[Suspect]:
    """Calls whose input had the expected size, or which gave it at other times."""
    node, source, dim = link.node, link.source, link.axis.dim
    # Data may come in any size, unless it is one entry among many that agree.
    is_expected_alike = side.conflict.is_odd or (scene.has_worked and bool(node.parents))
    if is_expected_alike and node.is_direct and not follows_its_input(link):
        alike = (e for e in scene.results_like(node) if len(e.shape) == len(node.shape))
        fitting = (e for e in alike if (e.output, e.shape[dim]) == (node.output, link.expected))
        if other := next((e for e in fitting if axis_sources(e)[dim].how is not How.SAME), None):
            yield from varied(scene, node, other)
    is_resized = source.how in (How.RESIZED, How.REPEATED) and len(source.inputs) == 1
    if not is_resized or source.inputs[0].size != link.expected or side.is_confirmed:
        return
    repeats = [each for each in side.links if each.source.how is How.REPEATED]
    if repeats == [link] and scene.user and not side.conflict.is_odd:
        # Nobody repeats rows by accident, unless twice.
        fact = f"line {node.site.number} repeats one operand, from {link.expected} to "
        yield Suspect(
            scene.line, Evidence.CALL_ARGUMENTS, f"{fact}{link.axis.size}, but not the other"
        )
    else:
        fact = f"{action_of(node)}; before that, the size was the expected {link.expected}"
        yield suspect(node, Evidence.FITTED_BEFORE, fact)


def _reorderings(side: Side) -> Iterator[Suspect]:
    """If the operand would fit with its dims in another order, the calls that set their order."""
    for first, second in misplaced_dims(side.conflict):
        one, other = (axis_path(Axis(side.node, dim)) for dim in (first, second))
        dims_of_other = {each.node: each.dim for each in other}
        for node, dim in (each for each in one if each.node in dims_of_other):
            low, high = sorted((dim, dims_of_other[node]))
            fact = (
                f"{action_of(node)}; with dims {low} and {high} the other way round, it would fit"
            )
            # Stacking along dim 0 is how any batch is made.
            is_usual = node.name == "stack" and low == 0 and high > 1
            makes_one = node in (one[-1].node, other[-1].node) and not is_usual
            if not node.called_by_user:
                continue
            if node.name in ops.REORDERINGS or (makes_one and node.name in _ORDERING):
                yield suspect(node, Evidence.DIM_MOVED, fact)
            elif node.name in _ALLOCATIONS:
                yield suspect(node, Evidence.ALLOCATED_ORDER, fact)


def size_setters(scene: Scene, link: Link) -> Iterator[Suspect]:
    node, how = link.node, link.source.how
    if not node.parents or (node.layer and not node.called_by_user):
        yield from creators(scene, node, Evidence.CREATED)
    elif node.called_by_user:
        # A merge only multiplies what it is given. Merging the wrong dims is off by a factor.
        sizes = sorted((link.axis.size, link.expected or link.axis.size))
        is_passed_on = how is How.MERGED and (not sizes[0] or sizes[1] % sizes[0] > 0)
        yield suspect(
            node, Evidence.CARRIED if is_passed_on else Evidence.COMPUTED, action_of(node)
        )
        yield from python_values.inputs_of(node.site, Evidence.CARRIED)
    elif is_users(node) or node.library == "tensordict":
        yield Suspect(line_of_node(node), Evidence.CREATED if is_users(node) else Evidence.CARRIED)


def varied(scene: Scene, node: TensorNode, other: TensorNode) -> Iterator[Suspect]:
    fact = f"{action_of(node)}; at other times it gave {list(other.shape)}"
    if node.name == "from_numpy":  # It cannot have changed a shape itself.
        inputs = python_values.inputs_of(node.site, Evidence.VARIED)
        fact_there = f"this gave {list(node.shape)}, and at other times {list(other.shape)}"
        yield from [replace(e, fact=fact_there) for e in inputs if e.evidence is Evidence.VARIED][
            :1
        ]
    yield suspect(node, Evidence.VARIED, fact)


def not_squeezed(link: Link) -> Iterator[Suspect]:
    """`squeeze(dim)` shows that the user counts on a size of 1 there."""
    named = link.node.arguments.get("dim")
    if type(named) is int and named % len(link.node.shape) == link.axis.dim:
        maker = next(each.node for each in axis_slice(link.axis) if each.sets_size)
        fact = f"the `squeeze({named})` on line {link.node.site.number} did nothing"
        yield suspect(maker, Evidence.NDIM_CHANGED, f"{action_of(maker)}, so {fact}")
