"""One operand of a shape conflict, as the trace knows it."""

from dataclasses import dataclass
from functools import cached_property

from tdtutor.diagnosis.conflicts import ShapeConflict
from tdtutor.diagnosis.origins.slicing import (
    Link,
    axis_slice,
)
from tdtutor.trace.axes import Axis
from tdtutor.trace.graph import TensorNode


@dataclass
class Side:
    """One operand of a shape conflict, with its node."""

    conflict: ShapeConflict
    node: TensorNode
    sizes: dict[int, int | None]  # the dims at issue, each with the size that would have fitted

    @cached_property
    def links(self) -> list[Link]:
        slices = (axis_slice(Axis(self.node, dim), size) for dim, size in self.sizes.items())
        return [link for each in slices for link in each]

    @cached_property
    def is_about_ndim(self) -> bool:
        """Whether it would fit with dims added or removed, in which case no size is wrong."""
        conflict = self.conflict
        if not conflict.missing_dims or conflict.alignment != "broadcast":
            return bool(conflict.missing_dims)
        short, long = sorted((conflict.actual, conflict.expected or ()), key=len)
        rest = iter(long)
        return all(size in rest for size in short if size != 1)

    @cached_property
    def is_confirmed(self) -> bool:
        """Whether separate lines arrived at its size, so that changing one would not do."""
        return len({e.node.site.place for e in self.links if e.is_direct and e.sets_size}) > 1


def misplaced_dims(conflict: ShapeConflict) -> list[tuple[int, int]]:
    """The first two dims, if any, that make the operand fit by changing places."""
    shape, dims = conflict.actual, conflict.dims
    for bad, other in ((bad, other) for bad in dims for other in range(len(shape))):
        swapped, moved = list(shape), list(shape)
        swapped[bad], swapped[other] = shape[other], shape[bad]
        moved.insert(bad, moved.pop(other))
        for order in (tuple(swapped), tuple(moved)):
            # A dim of size 1 broadcasts anywhere, so moving only that shows nothing.
            is_matched = shape[other] == dims[bad] != 1
            is_matched |= shape[bad] != 1 and shape[bad] in (conflict.expected or ())
            if is_matched and conflict.fits(order):
                return [(min(bad, other), max(bad, other))]
    return []
