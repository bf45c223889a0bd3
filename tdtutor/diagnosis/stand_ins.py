"""Values with the layout of large arrays, and next to none of their memory."""

import sys
from collections.abc import Iterable
from typing import Any

from tdtutor.diagnosis.costs import is_inert, parts_of
from tdtutor.diagnosis.values import Shape, is_array, is_tensor, shape_of

_KEPT = 8  # sizes up to this often carry a meaning, as a kernel's width or an axis's number does


def zeros(like: Any, shape: Shape) -> Any:
    if is_tensor(like):
        return like.new_zeros(shape)
    return sys.modules["numpy"].zeros(shape, like.dtype)


def hollow(like: Any, shape: Shape) -> Any:
    """One zero, seen through a view of any shape."""
    zero = zeros(like, ())
    return zero.expand(shape) if is_tensor(zero) else sys.modules["numpy"].broadcast_to(zero, shape)


def indexed_shape(shape: Shape, index: Any, library: str = "torch") -> Shape | None:
    """What an index selects. A further axis of size 0 keeps the result empty."""
    if not is_inert(index):
        return None
    parts = index if type(index) is tuple else (index,)
    try:
        empty = sys.modules[library].zeros((*shape, 0), device="cpu")
        return tuple(empty[(*parts, slice(None))].shape[:-1])
    except (IndexError, RuntimeError, TypeError):
        return None


class Scale:
    """Swaps long axes for short ones. Sizes that were equal, or in some order, stay so."""

    def __init__(self, given: Any, more: Iterable[int] = ()) -> None:
        shapes = (shape_of(part) or () for part in parts_of(given) if is_array(part))
        sizes = {size for shape in (*shapes, more) for size in shape if size > _KEPT}
        self.down = {size: short for short, size in enumerate(sorted(sizes), _KEPT + 1)}
        self.up = {short: size for size, short in self.down.items()}

    def shrink(self, value: Any) -> Any:
        if is_array(value):
            return hollow(value, self.shrink(shape_of(value)))
        if issubclass(type(value), list | tuple):
            return (list if type(value) is list else tuple)(map(self.shrink, value))
        return self.down.get(value, value) if type(value) is int else value

    def grow(self, shape: Shape) -> Shape:
        return tuple(self.up[size] if size > _KEPT else size for size in shape)
