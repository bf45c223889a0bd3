"""Shape arithmetic: broadcasting and indexing, worked out from the shapes alone."""

from itertools import pairwise, zip_longest
from typing import Any, NamedTuple

from tdtutor.adapters.objects import UNKNOWN, Shape
from tdtutor.diagnosis.wording import count
from tdtutor.layout.values import dtype_of, is_array, numbers_of, shape_of
from tdtutor.render.plain import shape_text


class BadIndex(NamedTuple):
    words: str  # with a `{}` for each part of the index that it names
    parts: tuple[int, ...]
    dim: int = 0  # where a single part is at fault
    limit: int | None = None  # the size of that dim, if the part reaches past it


def broadcast(*shapes: Shape) -> Shape | None:
    axes = zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    sizes = [set(axis) - {1} or {1} for axis in axes]
    return None if any(len(axis) > 1 for axis in sizes) else tuple(map(min, reversed(sizes)))


def clashing_sizes(first: Shape, second: Shape) -> tuple[int, ...]:
    pairs = zip(first[::-1], second[::-1], strict=False)
    return next((pair for pair in pairs if pair[0] != pair[1] and 1 not in pair), ())


def span_of(indices: Any) -> tuple[int, int] | None:
    """The least and the greatest of some whole numbers, if they can be read."""
    if type(indices) is int:
        return indices, indices
    if type(indices) is range:
        return (min(indices[0], indices[-1]), max(indices[0], indices[-1])) if indices else None
    if type(indices) is list:
        is_whole = bool(indices) and all(type(index) is int for index in indices)
        return (min(indices), max(indices)) if is_whole else None
    numbers = numbers_of(indices) if "int" in dtype_of(indices) else None
    return None if numbers is None else (int(numbers.min()), int(numbers.max()))


def index_shape(part: Any) -> Shape | None:
    return (len(part),) if type(part) in (list, range) and span_of(part) else shape_of(part)


def _is_mask(part: Any) -> bool:
    return is_array(part) and dtype_of(part) == "bool"


def _widths(parts: list[Any]) -> list[int]:
    """How many dims each part of an index takes."""
    return [
        0 if part is None or part is ... else len(shape_of(part) or ()) if _is_mask(part) else 1
        for part in parts
    ]


def index_conflict(shape: Shape, index: Any) -> BadIndex | None:
    """Why an index does not fit a shape."""
    parts = list(index) if type(index) is tuple else [index]
    widths = _widths(parts)
    if any(type(part) is str for part in parts) or index is UNKNOWN:
        return None
    if sum(widths) > len(shape):
        return BadIndex(f"it is indexed on {count(sum(widths), 'dim')}", ())
    lists = [(at, s) for at, p in enumerate(parts) if (s := index_shape(p)) and not _is_mask(p)]
    for (first, one), (second, other) in pairwise(lists):
        if broadcast(one, other) is None:
            words = f"its indices do not pair up: {{}} has shape {shape_text(one)} and {{}} has "
            return BadIndex(words + shape_text(other), (first, second))
    axis = 0
    for at, (part, width) in enumerate(zip(parts, widths, strict=True)):
        if part is UNKNOWN:  # it may be a mask over several axes
            return None
        if part is ...:
            axis += len(shape) - sum(widths)
        elif _is_mask(part) and (mask := shape_of(part) or ()) != shape[axis : axis + width]:
            return BadIndex(f"the mask {{}} has shape {shape_text(mask)}", (at,), axis)
        elif (
            (span := span_of(part))
            and axis < len(shape)
            and not -shape[axis] <= span[0] <= span[1] < shape[axis]
        ):
            reach = span[1] if span[1] >= shape[axis] else span[0]
            words = f"{{}} reaches {reach} on dim {axis}, which has size {shape[axis]}"
            return BadIndex(words, (at,), axis, shape[axis])
        axis += width
    return None


def indexed_shape(shape: Shape, index: Any) -> Shape | None:
    """What an index selects. None unless it is certain: a mask's count, for one, is in its data."""
    parts = list(index) if type(index) is tuple else [index]
    lists = [part for part in parts if index_shape(part) is not None]
    spare = len(shape) - sum(_widths(parts))
    if spare < 0 or any(map(_is_mask, parts)) or (lists and len(parts) > 1):
        return None
    result: list[int] = []
    sizes = list(shape)
    for part in parts:
        if part is ...:
            result, sizes, spare = result + sizes[:spare], sizes[spare:], 0
        elif part is None:
            result.append(1)
        elif type(part) is slice:
            ends = (part.start, part.stop, part.step)
            if not all(end is None or type(end) is int for end in ends) or part.step == 0:
                return None
            result.append(len(range(sizes.pop(0))[part]))
        elif type(part) is int or lists:
            result += index_shape(part) or ()
            del sizes[0]
        else:
            return None
    return (*result, *sizes)
