"""What a node keeps of its call's arguments: numbers and slices, but no tensor and no bulk data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

_LONGEST = 12  # items of a list that is kept
_LONGEST_TEXT = 80
_PLAIN = (int, float, bool, type(None), type(...))


@dataclass(frozen=True, slots=True)
class Parent:
    """A tensor argument, by its place among the node's parents."""

    at: int


@dataclass(frozen=True, slots=True)
class Opaque:
    """An argument that is not kept. An array or a long list leaves its shape."""

    shape: tuple[int, ...] | None = None
    dtype: str = ""


def stripped(value: Any, parent_of: Callable[[Any], Parent | None], depth: int = 0) -> Any:
    kind = type(value)
    if kind in _PLAIN or (kind is str and len(value) <= _LONGEST_TEXT):
        return value
    if kind is slice:
        ends = (value.start, value.stop, value.step)
        return slice(*(stripped(end, parent_of, depth + 1) for end in ends))
    if kind is list or kind is tuple or (kind.__name__, kind.__module__) == ("Size", "torch"):
        if len(value) <= _LONGEST and depth < 2:
            items = [stripped(item, parent_of, depth + 1) for item in value]
            return items if kind is list else tuple(items)
        if depth == 0 and parent_of(value[0]):
            return list(filter(None, dict.fromkeys(map(parent_of, value))))
        return Opaque((len(value),))
    if kind is range:
        return Opaque((len(value),))
    if kind.__module__ == "numpy" and hasattr(kind, "dtype"):
        is_size = kind.__name__.startswith(("int", "uint"))
        return int(value) if is_size else Opaque(value.shape, str(value.dtype))
    if (kind.__name__, kind.__module__) == ("dtype", "torch"):
        return str(value).removeprefix("torch.")
    return parent_of(value) or Opaque()


def resolved(value: Any, parents: tuple[Any, ...]) -> Any:
    """A stripped argument, with each tensor's node in its place."""
    if type(value) is Parent:
        return parents[value.at]
    if type(value) in (list, tuple):
        return type(value)(resolved(item, parents) for item in value)
    return value
