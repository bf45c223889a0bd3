"""Backward slices: the calls that one axis, a number of dims or a dtype came through."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from tdtutor.trace.axes import Axis, AxisSource, How, axis_sources
from tdtutor.trace.graph import TensorNode
from tdtutor.trace.operations import CASTS, names

_LONGEST = 400  # axes in one slice
_SHIFTING = names("cat pad diff")  # One more going in gives one more coming out.


@dataclass(frozen=True, slots=True)
class Link:
    """One axis in a slice, and the size with which the failing call would have worked."""

    axis: Axis
    source: AxisSource
    expected: int | None
    is_direct: bool  # no call between it and the failure has changed its size

    @property
    def node(self) -> TensorNode:
        return self.axis.node

    @property
    def is_weight(self) -> bool:
        """Whether a layer's weight gave it its size."""
        return self.source.how is How.SAME and self.source.inputs[0].node.is_parameter

    @property
    def sets_size(self) -> bool:
        return self.source.how is not How.SAME or (self.is_weight and self.node.layer is not None)


def axis_slice(start: Axis, expected: int | None = None) -> list[Link]:
    """Every axis that this one's size depends on, nearest first."""
    links: list[Link] = []
    pending, seen = deque([(start, expected, True)]), {start}
    while pending and len(links) < _LONGEST:
        axis, expected, is_direct = pending.popleft()
        link = Link(axis, axis_sources(axis.node)[axis.dim], expected, is_direct)
        links.append(link)
        is_same = link.source.how is How.SAME
        for earlier in () if is_same and link.sets_size else link.source.inputs:
            if earlier not in seen and (
                is_same or earlier.size != 1 or len(link.source.inputs) == 1
            ):
                seen.add(earlier)
                wanted = expected if is_same else _expected_before(link, earlier)
                pending.append((earlier, wanted, is_direct and is_same))
    return links


def _expected_before(link: Link, earlier: Axis) -> int | None:
    """The size that an input would have needed, if it alone is wrong."""
    size, expected = link.axis.size, link.expected
    if expected is None:
        return None
    if link.source.how is How.RESIZED:
        is_shift = link.node.name in _SHIFTING or _trims_ends(link.node)
        wanted = earlier.size + expected - size
        return wanted if is_shift and wanted > 0 else None
    whole, rest = divmod(earlier.size * expected, size) if size else (0, 1)
    return None if rest else whole


def follows_its_input(link: Link) -> bool:
    """Whether the call only passes on a change in its input's size."""
    return link.source.how in (How.MERGED, How.REPEATED) or _trims_ends(link.node)


def slices_in(node: TensorNode) -> list[slice]:
    index = node.arguments["index"] if node.name == "__getitem__" else ()
    return [part for part in (index if type(index) is tuple else [index]) if type(part) is slice]


def _trims_ends(node: TensorNode) -> bool:
    """True for `x[1:]` and `x[:-1]`, whose size follows their input's. That of `x[:8]` does not."""
    cuts = slices_in(node)
    return bool(cuts) and all(
        cut.step is None
        and (cut.start is None or (type(cut.start) is int and cut.start >= 0))
        and (cut.stop is None or (type(cut.stop) is int and cut.stop < 0))
        for cut in cuts
    )


def main_input(node: TensorNode) -> TensorNode | None:
    """The input whose layout the result has taken on."""
    if node.name == "set":
        return node.parents[-1]
    data = [each for each in node.parents if not each.is_parameter] or node.parents
    if node.is_in_place or node.name in CASTS or node.name == "__getitem__":
        return next(iter(node.parents), None)
    return max(data, key=lambda each: len(each.shape), default=None)


def layout_slice(node: TensorNode) -> Iterator[TensorNode]:
    """The node, its main input, and so on."""

    def chain(each: TensorNode | None) -> Iterator[TensorNode]:
        while each is not None:
            yield each
            each = main_input(each)

    return islice(chain(node), _LONGEST)


def dtype_slice(node: TensorNode) -> list[TensorNode]:
    """The calls that passed this dtype on, back to the one where it starts."""
    path = [node]
    while len(path) < _LONGEST:
        latest = path[-1]
        inputs = (
            latest.parents[:1] if latest.is_in_place or latest.name in CASTS else latest.parents
        )
        if (earlier := next((each for each in inputs if each.dtype == node.dtype), None)) is None:
            break
        path.append(earlier)
    return path
