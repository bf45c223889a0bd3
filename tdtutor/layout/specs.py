"""Compare one leaf with what declares it: a torchrl spec, a gymnasium space, or another leaf."""

import sys
from typing import Any, NamedTuple

from tdtutor.adapters.gymnasium import space_limits
from tdtutor.adapters.objects import Shape, is_a, items_of
from tdtutor.adapters.tensordict import is_tensordict
from tdtutor.adapters.torchrl import spec_limits
from tdtutor.layout.values import dtype_of, numbers_of, shape_of
from tdtutor.records import RAGGED_AXIS
from tdtutor.render.plain import shape_text


class Misfit(NamedTuple):
    aspect: str  # "shape", "dtype" or "values"
    actual: str
    expected: str


def misfits(
    value: Any, spec: Any, batch_axes: int = 0, spec_batch_axes: int | None = None
) -> list[Misfit]:
    """How a leaf's shape and dtype differ from its spec's, the shape first.

    The first `batch_axes` of the leaf are left out, and so are the first `spec_batch_axes` of the
    spec, which are none unless given. A size of -1 allows any size. A Python number has no width,
    so it fits any dtype, and a `Discrete` space takes any whole numbers.
    """
    found = []
    actual, expected, own = _shape(value), shape_of(spec), spec_batch_axes or 0
    if actual is not None and expected is not None:
        got, wanted = actual[batch_axes:], expected[own:]
        if not shapes_agree(got, wanted):
            shown = expected[:own] if batch_axes == own else ()
            found.append(Misfit("shape", shape_text(shown + got), shape_text(shown + wanted)))
    has, declared = dtype_of(value), dtype_of(spec)
    is_whole = is_a(spec, "Discrete") and has.startswith(("int", "uint", "bool"))
    if has and declared and has != declared and not is_whole:
        found.append(Misfit("dtype", has, declared))
    return found


def shapes_agree(first: Shape, second: Shape) -> bool:
    return len(first) == len(second) and all(
        one == other or RAGGED_AXIS in (one, other)
        for one, other in zip(first, second, strict=True)
    )


def _shape(value: Any) -> Shape | None:
    if type(value) in (bool, int, float):
        return ()
    if type(value) is list and all(type(item) in (bool, int, float) for item in value):
        return (len(value),)
    return None if is_tensordict(value) or items_of(value) is not None else shape_of(value)


def out_of_bounds(value: Any, spec: Any) -> Misfit | None:
    """Values that the spec does not allow. None also where they cannot be read safely."""
    data = _numbers(value)
    if data is None:
        return None
    if is_a(spec, "OneHot"):
        is_sound = is_a(spec, "MultiOneHot") or not data.ndim or (data.sum(-1) == 1).all()
        return None if is_sound else Misfit("values", "that are not one-hot", "one-hot rows")
    limits = space_limits(spec) if is_a(spec, "Space") else spec_limits(spec)
    low, high = _numbers(limits.get("low")), _numbers(limits.get("high"))
    classes = _numbers(limits.get("nvec", limits.get("n")))
    is_counted = is_a(spec, "Categorical", "Discrete", "MultiDiscrete") and not is_a(spec, "Binary")
    if is_counted and classes is not None and (classes > 0).all():
        low = _numbers(limits.get("start", 0))
        high = None if low is None else low + classes - 1
    if low is None or high is None or data.shape[data.ndim - low.ndim :] != low.shape:
        return None
    if not ((data < low) | (data > high)).any():
        return None
    spans = [f"from {a.min():.4g} to {b.max():.4g}" for a, b in ((data, data), (low, high))]
    return Misfit("values", *spans)


def _numbers(value: Any) -> Any:
    if type(value) in (int, float) and abs(value) < 2**63 and "numpy" in sys.modules:
        return sys.modules["numpy"].asarray(value)
    return numbers_of(value)
