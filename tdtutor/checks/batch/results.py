"""What the function returned, as named tensors, and where two results differ."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tdtutor.adapters.objects import is_a
from tdtutor.adapters.tensordict import is_tensordict
from tdtutor.layout.describing import DEEPEST

Results = dict[str, Tensor]

_NOISE = 2e-6  # what is left of a difference that should be zero
_MOST_SHOWN = 4


def named_tensors(value: Any, name: str = "result", depth: int = 0) -> Iterator[tuple[str, Tensor]]:
    parts: dict[str, Any] = {}
    if depth > DEEPEST or is_a(value, "NonTensorData", "NonTensorStack"):
        return
    if isinstance(value, Tensor):
        if not (value.is_nested or value.is_meta):
            yield name, value.dequantize() if value.is_quantized else value.to_dense()
    elif isinstance(value, int | float | np.number | np.ndarray):
        if np.asarray(value).dtype.kind in "biuf":
            yield name, torch.from_numpy(np.array(value))
    elif isinstance(value, list) and value and all(map(_is_number, value)):
        yield name, torch.stack([torch.as_tensor(item) for item in value])
    elif isinstance(value, Mapping) or is_tensordict(value):
        parts = {f"[{key!r}]": item for key, item in value.items()}
    elif isinstance(value, list | tuple):
        parts = {f"[{place}]": item for place, item in enumerate(value)}
    elif isinstance(value, torch.distributions.Distribution) or dataclasses.is_dataclass(value):
        fields = getattr(value, "__dict__", {}).items()
        parts = {f".{key}": item for key, item in fields if not key.startswith("_")}
    for suffix, item in parts.items():
        yield from named_tensors(item, name + suffix, depth + 1)


def _is_number(item: Any) -> bool:
    return isinstance(item, int | float) or getattr(item, "shape", None) == ()


def differing(first: Tensor, second: Tensor, tolerance: float) -> Tensor:
    """Element by element, beyond rounding. Equal infinities and NaNs count as the same."""
    unequal = first != second
    if not (first.is_floating_point() or first.is_complex()) or not unequal.any():
        return unequal
    size = torch.maximum(first.abs(), second.abs()).double().nan_to_num(0, 0, 0)
    # Rounding follows the size of typical values, and a mask's -1e9 is not one of them.
    typical = size.flatten()[:: max(1, size.numel() // 500) | 1].median()
    close = (first - second).abs() <= tolerance * (size + typical) + _NOISE
    return unequal & ~close & ~(first.isnan() & second.isnan())


def narrowed(whole: Tensor, part: Tensor, size: int, steps: slice) -> Tensor | None:
    """The stretch of `whole` that a run on `steps` out of `size` gave as `part`."""
    kept = range(size)[steps]
    if whole.ndim != part.ndim:  # It may have squeezed a batch of one.
        return whole.reshape(part.shape) if whole.numel() == part.numel() else None
    for dim, (length, left) in enumerate(zip(whole.shape, part.shape, strict=True)):
        if length - left == size - len(kept) and length != left:
            whole = whole.narrow(dim, kept.start, left)
    return whole if whole.shape == part.shape else None


def side_by_side(alone: Tensor, batched: Tensor, tolerance: float) -> tuple[str, str]:
    """A few values of each, from near the first difference, with enough digits to show it."""
    start = 0
    if alone.shape == batched.shape and alone.numel() > _MOST_SHOWN:
        first = int(differing(batched, alone, tolerance).flatten().int().argmax())
        start = min(first, alone.numel() - _MOST_SHOWN) if first >= _MOST_SHOWN else 0
    for digits in (3, 5, 7):
        texts = _numbers(alone, start, digits), _numbers(batched, start, digits)
        if texts[0] != texts[1]:
            break
    return texts


def _numbers(tensor: Tensor, start: int, digits: int) -> str:
    values = tensor.flatten()[start : start + _MOST_SHOWN].tolist()
    shown = [
        f"{value + 0.0:.{digits}g}" if type(value) is float else str(value) for value in values
    ]
    if tensor.numel() == 1:
        return shown[0]
    before, after = ["…"] * (start > 0), ["…"] * (start + _MOST_SHOWN < tensor.numel())
    return f"[{', '.join([*before, *shown, *after])}]"
