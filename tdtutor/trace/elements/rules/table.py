"""The table of rules: for each ATen operation or layer, the labels of its results.

A rule takes the flow, the call's result, and the call's own arguments. It returns labels, or a
tuple of them for several results. For an in-place call it runs first, and its result is None.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from torch import Tensor

from tdtutor.trace.elements import labels as ch
from tdtutor.trace.elements.labels import Flags, Labels

Rule = Callable[..., Any]

RULES: dict[str, Rule] = {}


def rule(names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


def flags(tensor: Tensor) -> Flags:
    """A boolean tensor as an array, cut to size 1 where it is only broadcast."""
    if 0 in tensor.stride():
        tensor = tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]
    return tensor.cpu().numpy()


def nonzero(tensor: Tensor) -> Flags:
    return flags(tensor.detach() != 0)


def dims_of(dim: int | Iterable[int] | None, ndim: int) -> tuple[int, ...]:
    """A reduction's `dim`, counted from 0. None and [] mean all."""
    given = [dim] if isinstance(dim, int) else list(dim or ()) or range(ndim)
    return tuple(each % ndim for each in given) if ndim else ()


def without(labels: Labels, dims: Iterable[int]) -> Labels:
    return labels.squeeze(tuple(dim + 1 for dim in dims))


def filled(args: tuple[Any, ...], *defaults: Any) -> list[Any]:
    """ATen leaves out the last arguments where they have their defaults."""
    return [*args, *defaults[len(args) :]][: len(defaults)]


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif type(value) in (list, tuple) and value and not isinstance(value[0], int | float):
            found += [item for item in value if isinstance(item, Tensor)]
    return found


def without_zero_padding(labels: Labels, tensor: Tensor) -> Labels:
    """Padding that is exactly zero adds nothing to a sum."""
    padded = labels[ch.PADDING] > 0
    if not padded.any():
        return labels
    same = tuple(d for d in range(tensor.ndim) if labels.shape[d + 1] == 1 != tensor.shape[d])
    is_set = tensor.detach() != 0
    is_set = is_set.any(same, keepdim=True) if same else is_set
    return ch.only(labels, np.asarray(flags(is_set) | ~padded | (labels[ch.PADDING_LEAK] > 0)))
