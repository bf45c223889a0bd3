"""The shape, dtype, device and parts of a value from any of the libraries. No user code runs."""

from functools import cache
from math import prod
from typing import Any

from tdtutor.adapters import gymnasium, numpy, tensordict, torch, torchrl
from tdtutor.adapters.objects import (
    UNKNOWN,
    Shape,
    as_dict,
    attribute,
    is_a,
    items_of,
    state_of,
)
from tdtutor.adapters.tensordict import is_tensordict

MOST_KEYS = 2_000  # a dict with more is a table, and no batch
MOST_NUMBERS = 1_000_000  # that are read from one tensor or array
_PLAIN = ("int", "float", "str", "bytes", "NoneType", "Tensor", "ndarray", "generic")


def is_tensor(value: object) -> bool:
    return is_a(value, "Tensor")


def is_array(value: object) -> bool:
    """True for a tensor or a numpy array."""
    return is_a(value, "Tensor", "ndarray")


def shape_of(value: Any) -> Shape | None:
    """The shape of a tensor, array, spec or space, or the batch size of a TensorDict."""
    if is_tensor(value):
        return torch.tensor_shape(value)
    if is_a(value, "ndarray", "generic"):
        return numpy.array_fact(value, "shape")
    if is_a(value, "TensorSpec"):
        return torchrl.spec_shape(value)
    if is_a(value, "Space"):
        return gymnasium.space_shape(value)
    return tensordict.batch_size_of(value) if is_tensordict(value) else None


def dtype_of(value: Any) -> str:
    """As in "float32"; empty for a value that has none."""
    if is_a(value, "ndarray", "generic"):
        return str(numpy.array_fact(value, "dtype"))
    dtype = state_of(value).get("dtype") if is_a(value, "Space") else _torch_fact(value, "dtype")
    return short_name(dtype) if is_a(dtype, "dtype") else ""


def device_of(value: Any) -> str:
    device = _torch_fact(value, "device")
    return short_name(device) if is_a(device, "device") else ""


def _torch_fact(value: Any, name: str) -> Any:
    if is_tensor(value):
        return torch.tensor_fact(value, name)
    return torchrl.spec_fact(value, name) if is_a(value, "TensorSpec") else UNKNOWN


@cache
def short_name(dtype_or_device: object) -> str:
    return str(dtype_or_device).removeprefix("torch.")


def parts_of(value: Any) -> dict[Any, Any] | None:
    """What a dict, named tuple, TensorDict, `Composite` or space holds; None for anything else.

    It may be the container's own dict, so do not change it.
    """
    if is_a(value, *_PLAIN):
        return None
    if is_a(value, "dict"):
        return as_dict(value)
    if is_a(value, "tuple"):
        fields = items_of(attribute(type(value), "_fields"))
        return dict(zip(fields, tuple.__iter__(value), strict=False)) if fields else None
    if is_a(value, "UserDict"):
        return as_dict(state_of(value).get("data"))
    if is_a(value, "Composite"):
        return torchrl.specs_in(value)
    if is_a(value, "Space"):
        inner = gymnasium.subspaces(value)
        return (
            {str(at): each for at, each in enumerate(inner)}
            if type(inner) is tuple
            else parts_of(inner)
        )
    return tensordict.entries_of(value) if is_tensordict(value) else None


def children_of(value: Any) -> dict[str, Any]:
    """The parts that have names. Empty for a table, such as a vocabulary."""
    parts = parts_of(value) or {}
    pairs = parts.items() if len(parts) <= MOST_KEYS else ()
    return {key: child for key, child in pairs if type(key) is str}


def numbers_of(value: Any) -> Any:
    """The data as a numpy array where reading it is known to be safe, or else None."""
    shape = shape_of(value)
    if shape is None or not 0 < prod(shape) <= MOST_NUMBERS:
        return None
    if is_tensor(value):
        return torch.owned_numbers(value)
    return numpy.owned_numbers(value) if is_a(value, "ndarray", "generic") else None
