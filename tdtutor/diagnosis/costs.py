"""What a diagnosis may spend on computing, and what an operation would cost before it is run.

Work is counted, not timed, so that a finding does not depend on the machine.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice, zip_longest
from math import prod
from typing import Any

from tdtutor.diagnosis import values
from tdtutor.diagnosis.values import MOST_ITEMS, Shape, is_a, is_array, shape_of

MOST_ELEMENTS = 1_000_000  # in one operation
PYTHON_STEP = 1_000  # one round of a loop, in elements
_ALLOWANCE = 30_000_000  # in one diagnosis
_left: ContextVar[int] = ContextVar("left", default=0)

_SCALARS = (bool, int, float, str, type(None), type(...))
_PLAIN_ARRAYS = ("Tensor", "Parameter", "MemoryMappedTensor", "ndarray", "memmap")
_VIEW_NAMES = """
    detach dim expand expand_as expand_dims from_numpy movedim numel permute size squeeze t
    transpose unflatten unsqueeze view view_as
"""
_VIEWS = frozenset(_VIEW_NAMES.split())
FILLS = ("zeros", "ones", "new_zeros", "new_ones", "full")
_REPEATS = ("repeat", "repeat_interleave", "one_hot", "linspace")


class TooCostly(LookupError):
    pass


@contextmanager
def allowance() -> Iterator[None]:
    token = _left.set(_ALLOWANCE)
    try:
        yield
    finally:
        _left.reset(token)


def spend(elements: int) -> None:
    if elements > _left.get():
        raise TooCostly
    _left.set(_left.get() - elements)


def parts_of(value: Any) -> Iterator[Any]:
    """A value, and all that its plain lists, tuples and slices hold."""
    pending = [iter((value,))]
    while pending:
        for part in pending[-1]:
            yield part
            if type(part) is slice:
                yield from (part.start, part.stop, part.step)
            elif _is_plain_sequence(part):
                pending.append(iter(part))
                break
        else:
            pending.pop()


def _is_plain_sequence(value: Any) -> bool:
    cls = type(value)
    return cls in (list, tuple) or (issubclass(cls, tuple) and values.package_of(cls) == "torch")


def size_of(value: Any) -> int:
    return prod(shape_of(value) or ())


def is_inert(value: Any, most: float = MOST_ELEMENTS) -> bool:
    """Whether a library can be handed this value without reaching any of the user's code."""
    parts = parts_of(value)
    is_safe = all(_is_inert_part(part, most) for part in islice(parts, MOST_ITEMS))
    return is_safe and not list(islice(parts, 1))


def _is_inert_part(value: Any, most: float) -> bool:
    cls = type(value)
    if cls in _SCALARS or cls is slice or _is_plain_sequence(value):
        return True
    if cls is range:
        return len(value) <= MOST_ITEMS
    if cls is type:
        return value in (int, float, bool) or values.package_of(value) == "numpy"
    if values.package_of(cls) not in ("torch", "numpy", "tensordict"):
        return False
    if is_array(value):
        is_plain = values.class_name(cls) in _PLAIN_ARRAYS and shape_of(value) is not None
        return is_plain and size_of(value) <= most and values.dtype_of(value) != "object"
    return is_a(value, "generic", "dtype", "device")


def numbers_in(given: Any) -> list[float]:
    numbers = (p for p in parts_of(given) if type(p) in (int, float) or is_a(p, "number"))
    return [abs(float(number)) for number in numbers]


def cost_of(name: str, given: list[Any]) -> float:
    """About how many elements a function reads or writes. A method's receiver comes first."""
    arrays = [part for part in parts_of(given) if is_array(part)]
    shapes = [shape_of(each) or () for each in arrays]
    largest = max(map(prod, shapes), default=1)
    if name in _VIEWS:
        return 0
    if name in (*FILLS, *_REPEATS, "eye", "arange"):
        return _made_size(name, given, arrays)
    if name in ("split", "chunk", "unbind"):
        longest = max(shapes[0], default=0)
        asked = given[1] if name != "unbind" and type(given[1]) is int else 1
        return 100 * (min(asked, longest) if name == "chunk" else longest // max(asked, 1))
    if name == "tolist":
        return 100 * largest
    if name in ("matmul", "mm", "bmm") and len(shapes) == 2 and min(map(len, shapes)) > 1:
        left, right = shapes
        result = _widest([left[:-2], right[:-2]]) * left[-2] * right[-1]
        return max(largest, result * (1 + left[-1] // 50))
    if not arrays and name in ("mul", "pow"):  # `[0] * n` and `10**n`
        lengths = [len(each) for each in given if type(each) in (list, tuple, str)]
        factor = given[1] if name == "pow" else prod(n for n in given if type(n) is int)
        return 100 * abs(factor) * (1 if name == "pow" else sum(lengths))
    if name in ("cat", "concat", "concatenate", "stack", "array", "asarray", "tensor", "gather"):
        return sum(map(prod, shapes))
    return max(largest, _widest(shapes))


def _widest(shapes: list[Shape]) -> int:
    """The size of a broadcast. Sizes that clash cost nothing, since they are refused at once."""
    axes = [set(axis) - {1} for axis in zip_longest(*(s[::-1] for s in shapes), fillvalue=1)]
    return 1 if any(len(axis) > 1 for axis in axes) else prod(max(a, default=1) for a in axes)


def _made_size(name: str, given: list[Any], arrays: list[Any]) -> float:
    """For functions whose arguments, tensors among them, say how much to make."""
    sized = given[:1] if name == "full" else given[1:] if "new" in name else given
    counts = [each for each in parts_of(sized) if is_array(each) and size_of(each)]
    counts = [each for each in counts if each is not given[0] or "repeat" not in name]
    if name == "one_hot" and numbers_in(given):
        counts = []
    if not is_inert(counts):
        return float("inf")
    numbers = numbers_in(sized) + [abs(float(each.max())) for each in counts]
    if name == "arange":
        return 2 * max(numbers) / min([1, *filter(None, numbers)])
    rows = size_of(arrays[0]) if arrays and name in _REPEATS else 1
    return rows * prod(max(number, 1) for number in numbers) ** (2 if name == "eye" else 1)
