"""What an env returned at one moment, in one form for torchrl and for gymnasium."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from tdtutor.records import KeyPath


class OldProtocolError(Exception):
    """The env returns the values of gym before 0.26."""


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
    required: Mapping[KeyPath, Any]  # each leaf's spec or space; None allows anything
    optional: Mapping[KeyPath, Any] = field(default_factory=dict)
    free: KeyPath | None = None  # below this key, leaves come and go with no spec
    starts: tuple[bool, ...] = ()  # for each sub-env, whether this is its episode's first state
    generators: tuple[str, ...] = ()  # the states of the sub-envs' random generators, if known


def numbers_in(leaf: Any) -> np.ndarray | None:
    """A copy of a leaf's values, if it is a dense tensor, an array or a number."""
    if isinstance(leaf, torch.Tensor):
        if leaf.layout is not torch.strided or leaf.is_nested or leaf.is_meta or leaf.is_quantized:
            return None
        leaf = (leaf.float() if leaf.dtype is torch.bfloat16 else leaf).numpy(force=True)
    if not isinstance(leaf, np.ndarray | np.generic | int | float):
        return None
    numbers = np.array(leaf)
    return numbers if numbers.dtype.kind in "biufc" else None
