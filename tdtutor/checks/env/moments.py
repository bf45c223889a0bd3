"""What an env returned at one moment, in one form for torchrl and for gymnasium."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from tdtutor.records import RAGGED_AXIS, KeyPath

ANY_INTEGER = "an integer type"


class OldProtocolError(Exception):
    """The env returns the values of gym before 0.26."""


@dataclass(frozen=True, slots=True)
class Form:
    """A leaf's shape and dtype. None stands for "not known" or "anything"."""

    shape: tuple[int, ...] | None = None
    dtype: str | None = None

    def allows_shape(self, other: "Form") -> bool:
        if self.shape is None or other.shape is None:
            return True
        return len(self.shape) == len(other.shape) and all(
            mine == theirs or RAGGED_AXIS in (mine, theirs)
            for mine, theirs in zip(self.shape, other.shape, strict=True)
        )

    def allows_dtype(self, other: "Form") -> bool:
        if self.dtype == ANY_INTEGER and other.dtype:
            return other.dtype.startswith(("int", "uint", "bool"))
        return None in (self.dtype, other.dtype) or self.dtype == other.dtype


@dataclass(frozen=True, slots=True)
class When:
    """Steps count from 1. A reset has the number of the step before it, so the first has 0."""

    step: int
    is_reset: bool
    ends: int = 0  # how many episodes this step ended

    def __str__(self) -> str:
        if self.is_reset:
            return f"the reset after step {self.step}" if self.step else "the first reset"
        return f"step {self.step}"


@dataclass(frozen=True, slots=True)
class Moment:
    when: When
    read: Callable[[], dict[KeyPath, Any]]  # the leaves as they are now, which may have changed
    required: Mapping[KeyPath, Form]
    optional: Mapping[KeyPath, Form] = field(default_factory=dict)
    free: KeyPath | None = None  # below this key, leaves come and go with no spec


def form_of(value: object) -> Form:
    if isinstance(value, torch.Tensor):
        return Form(None if value.is_nested else tuple(value.shape), dtype_name(value.dtype))
    if isinstance(value, np.ndarray | np.generic):
        return Form(value.shape, dtype_name(value.dtype))
    if isinstance(value, bool | int | float):
        return Form(())  # A Python number has no width, and takes the dtype that it is given.
    if isinstance(value, list):
        try:
            return Form(np.shape(value))
        except (ValueError, TypeError, RuntimeError):
            return Form()
    return Form()


def dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def leaves_of(value: Any, path: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    """The leaves of nested dicts."""
    if isinstance(value, Mapping):
        for key, child in value.items():
            yield from leaves_of(child, (*path, str(key)))
    else:
        yield path, value
