"""Stand-ins for the few torch functions that a function mode misses or upsets.

They are in place only while a recorder is, and each calls the function that it replaces.
"""

import sys
import threading
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch.overrides import handle_torch_function

from tdtutor.trace.graph import Graph
from tdtutor.trace.modes import is_ours

_from_numpy = torch.from_numpy
_has_torch_function = torch.overrides.has_torch_function
_swap_tensors = torch.utils.swap_tensors

# These leave an argument out of the call that they hand to a mode.
DROPPED = {
    id(torch.nn.functional.l1_loss): "weight",
    id(torch.chain_matmul): "out",
    id(torch.Tensor.dim_order): "ambiguity_check",
}


class Patch:
    """An attribute that is replaced for as long as anyone, on any thread, needs it."""

    def __init__(self, home: object, name: str, stand_in: Callable[..., Any]) -> None:
        self._home, self._name, self._stand_in = home, name, stand_in
        self._original = getattr(home, name)
        self._users = 0

    def install(self) -> None:
        with _lock:
            self._users += 1
            if getattr(self._home, self._name) is self._original:
                setattr(self._home, self._name, self._stand_in)

    def remove(self) -> None:
        with _lock:
            self._users -= 1
            if not self._users and getattr(self._home, self._name) is self._stand_in:
                setattr(self._home, self._name, self._original)


class _FromNumpy:
    """`torch.from_numpy`, which no mode is told of."""

    __name__ = "from_numpy"

    def __call__(self, array: Any, /) -> torch.Tensor:
        if torch.compiler.is_dynamo_compiling() or not _only_recorders():
            return _from_numpy(array)
        return handle_torch_function(self, (), array)

    # `torch.compile` builds its tables once. One built now must find the real function later.
    def __eq__(self, other: object) -> bool:
        return other is self or other is _from_numpy

    def __hash__(self) -> int:
        return hash(_from_numpy)

    def __reduce__(self) -> Any:
        return _from_numpy.__reduce__()


def has_torch_function(values: Any) -> bool:
    """Attention layers ask this, and under any mode would give up their fused kernels."""
    if torch.compiler.is_dynamo_compiling() or not _only_recorders():
        return _has_torch_function(values)
    return bool(set(map(type, torch.overrides._get_overloaded_args(values))) - {torch.Tensor})


@wraps(_swap_tensors)
def swap_tensors(first: torch.Tensor, second: torch.Tensor) -> None:
    """`torch.utils.swap_tensors`, which refuses a tensor that has a weak reference."""
    for graph in Graph.active():
        graph.tensors.pop(id(first), None)
        graph.tensors.pop(id(second), None)
    with torch._C.DisableTorchFunction():
        _swap_tensors(first, second)


def with_dropped_keyword(function: Any, kwargs: dict[str, Any] | None) -> dict[str, Any] | None:
    """Puts back the argument that one of the `DROPPED` left out, from that function's frame."""
    frame, name = sys._getframe(2).f_back, DROPPED[id(function)]
    if frame and frame.f_code is function.__code__ and name in frame.f_locals:
        return {**(kwargs or {}), name: frame.f_locals[name]}
    return kwargs


def _only_recorders() -> bool:
    modes = torch.overrides._get_current_function_mode_stack()
    return torch._C._is_torch_function_mode_enabled() and all(map(is_ours, modes))


_lock = threading.Lock()
_PATCHES = (
    Patch(torch, "from_numpy", _FromNumpy()),
    Patch(torch.overrides, "has_torch_function", has_torch_function),
    Patch(torch.utils, "swap_tensors", swap_tensors),
)
# TorchScript knows its built-in functions by identity.
torch.jit._builtins._register_builtin(has_torch_function, "aten::has_torch_function")


def install() -> None:
    for patch in _PATCHES:
        patch.install()


def remove() -> None:
    for patch in _PATCHES:
        patch.remove()
