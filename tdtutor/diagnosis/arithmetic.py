"""Shape arithmetic: broadcasting and indexing, without the data."""

from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from tdtutor.diagnosis.costs import is_inert, size_of, spend
from tdtutor.diagnosis.values import UNKNOWN, Shape, dtype_of, is_array, shape_of
from tdtutor.diagnosis.wording import count
from tdtutor.render.plain import shape_text

_MOST_SCANNED = 20_000_000  # a scan allocates nothing


@dataclass(frozen=True, slots=True)
class IndexConflict:
    words: str  # with a `{}` for each part of the index that it names
    parts: tuple[int, ...]
    sizes: tuple[int, ...] = ()


def broadcast(*shapes: Shape) -> Shape | None:
    sizes = [
        set(axis) - {1} or {1} for axis in zip_longest(*(s[::-1] for s in shapes), fillvalue=1)
    ]
    return None if any(len(axis) > 1 for axis in sizes) else tuple(map(min, reversed(sizes)))


def clashing_sizes(first: Shape, second: Shape) -> tuple[int, ...]:
    pairs = zip(first[::-1], second[::-1], strict=False)
    return next((pair for pair in pairs if pair[0] != pair[1] and 1 not in pair), ())


def span_of(indices: Any) -> tuple[int, int] | None:
    """The least and the greatest of some whole numbers."""
    if type(indices) is int:
        return indices, indices
    if not is_inert(indices, _MOST_SCANNED):
        return None
    if type(indices) in (list, range):
        is_whole = len(indices) > 0 and all(type(index) is int for index in indices)
        return (min(indices), max(indices)) if is_whole else None
    if "int" not in dtype_of(indices) or 0 in (shape_of(indices) or ()):
        return None
    spend(size_of(indices) // 4)
    return int(indices.min()), int(indices.max())


def _index_shape(part: Any) -> Shape | None:
    return (len(part),) if type(part) in (list, range) else shape_of(part)


def _is_mask(part: Any) -> bool:
    return is_array(part) and dtype_of(part) == "bool"


def index_conflict(shape: Shape, index: Any) -> IndexConflict | None:
    """Why an index does not fit a shape."""
    parts = list(index) if type(index) is tuple else [index]
    if any(part is UNKNOWN or type(part) is str for part in parts):
        return None
    widths = [
        0 if part is None or part is ... else len(shape_of(part) or ()) if _is_mask(part) else 1
        for part in parts
    ]
    if sum(widths) > len(shape):
        return IndexConflict(f"it is indexed on {count(sum(widths), 'axis')}", ())
    lists = [(at, s) for at, p in enumerate(parts) if (s := _index_shape(p)) and not _is_mask(p)]
    for (first, one), (second, other) in zip(lists, lists[1:], strict=False):
        if broadcast(one, other) is None:
            words = f"its indices do not pair up: {{}} has shape {shape_text(one)} and {{}} has "
            return IndexConflict(
                words + shape_text(other), (first, second), clashing_sizes(one, other)
            )
    axis = 0
    for at, (part, width) in enumerate(zip(parts, widths, strict=True)):
        if part is ...:
            axis += len(shape) - sum(widths)
        elif _is_mask(part) and (mask := shape_of(part) or ()) != shape[axis : axis + width]:
            words = f"the mask {{}} has shape {shape_text(mask)}"
            return IndexConflict(words, (at,), (mask[0], shape[axis]))
        elif (span := span_of(part)) and not -shape[axis] <= span[0] <= span[1] < shape[axis]:
            reach = span[1] if span[1] >= shape[axis] else span[0]
            words = f"{{}} reaches {reach} on axis {axis}, which has size {shape[axis]}"
            return IndexConflict(words, (at,), (span[1] + 1, shape[axis]))
        axis += width
    return None
