"""Evidence about a last batch that is shorter than the others."""

import ast
from collections.abc import Iterator
from typing import Any

from tdtutor.adapters.syntax import called_name
from tdtutor.diagnosis.origins.evidence import Evidence, Suspect
from tdtutor.diagnosis.origins.sides import Side
from tdtutor.diagnosis.origins.slicing import Link, axis_slice, slices_in
from tdtutor.diagnosis.origins.suspects import action_of, suspect
from tdtutor.diagnosis.scene import Scene
from tdtutor.trace import operations as ops
from tdtutor.trace.arguments import Opaque
from tdtutor.trace.axes import Axis, How
from tdtutor.trace.graph import TensorNode
from tdtutor.trace.source import assignments_behind, expression_at, line_of, measures_a_tensor


def fixed_size_suspects(scene: Scene, sides: list[Side]) -> Iterator[Suspect]:
    """The calls that were given the size of a full batch, where the slice has a short one."""
    found = (
        (side, e, _full_size(scene, side, e)) for side in sides for e in _with_rows(side.links)
    )
    side, short, full = next((each for each in found if each[2]), (None, None, 0))
    if side is None or short is None or scene.user is None:
        return
    said = f"this batch has {short.axis.size} of the usual {full} rows"
    before = {node for node, _ in short.node.ancestors()}
    for link in (
        link
        for each in sides
        for link in each.links
        if link.sets_size or link.node.name in ops.RESHAPES
    ):
        node = link.node
        is_given = node.called_by_user and node not in before and full in _numbers(node.arguments)
        if is_given and not measures_a_tensor(node.site):
            yield suspect(node, Evidence.FIXED_SIZE, f"{action_of(node)}, but {said}")
    is_given = scene.call is not None and scene.is_direct and full in _numbers(scene.call.arguments)
    if is_given or (len(sides) == 1 and full in (side.conflict.expected or ())):
        yield Suspect(scene.line, Evidence.FIXED_SIZE, f"it counts on {full}, but {said}")
    elif side.conflict.expected is None and short.node.library:
        for each in assignments_behind(expression_at(short.node.site), short.node.site.filename):
            if any(called_name(part) == "DataLoader" for part in ast.walk(each.statement)):
                line = line_of(short.node.site.filename, each.statement)
                yield Suspect(line, Evidence.VARIED, f"the loader is built here, and {said}")
    elif side.conflict.is_odd is not None:
        yield Suspect(
            scene.line,
            Evidence.OBSERVED,
            f"one entry is a last batch, with {short.axis.size} of the usual {full} rows",
        )


def _with_rows(links: list[Link]) -> list[Link]:
    """A reshape that is given the number of rows puts any shortfall into its other dims."""
    reshaped = (
        e.node.parents[0] for e in links if e.node.name in ops.RESHAPES and e.node.called_by_user
    )
    return links + [link for each in reshaped if each.shape for link in axis_slice(Axis(each, 0))]


def _full_size(scene: Scene, side: Side, link: Link) -> int:
    """The size that the same call gave every other time, if this is what was left over; else 0."""
    node, dim = link.node, link.axis.dim
    is_collated = node.library == "torch.utils.data" and dim == 0 and link.source.how is How.NEW
    is_cut = link.source.how is How.RESIZED and node.name in ops.SPLITS
    if side.conflict.is_odd is None:  # An odd entry that a slice cut short may be any window.
        is_cut |= link.source.how is How.RESIZED and _is_last_slice(scene, link)
        is_cut |= node.name in ("stack", "tensor") and link.source.how is How.NEW and not dim
    alike = [e for e in scene.results_like(node) if len(e.shape) == len(node.shape)]
    others = {each.shape[dim] for each in alike} - {link.axis.size}
    full = max(others, default=0)
    return full if (is_collated or is_cut) and len(others) == 1 and full > link.axis.size else 0


def _is_last_slice(scene: Scene, link: Link) -> bool:
    """Batches follow each other, and the last runs past the end. Sliding windows overlap."""
    size, index = link.source.inputs[0].size, link.node.arguments.get("index")
    if type(index) is Opaque:  # A minibatch's indices were cut outside torch.
        return index.dtype != "bool"
    if not any(stop > size > start > 0 for start, stop in _spans(link.node)):
        return False
    spans = (span for each in scene.results_like(link.node) for span in _spans(each))
    return all(start % (stop - start) == 0 for start, stop in spans)


def _spans(node: TensorNode) -> list[tuple[int, int]]:
    cuts = (cut for cut in slices_in(node) if type(cut.start) is type(cut.stop) is int)
    return [(cut.start, cut.stop) for cut in cuts if cut.stop > cut.start]


def _numbers(arguments: dict[str, Any]) -> list[int]:
    given = (each if isinstance(each, list | tuple) else [each] for each in arguments.values())
    return [part for parts in given for part in parts[:12] if type(part) is int]
