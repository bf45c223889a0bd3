"""What one call of the user's function changed: undone if it is a module's state, else left.

A module's buffers, attributes and gradients are all of its state. Any other write, as to a replay
buffer or by an optimizer, comes with Python state that we cannot see, and half an undoing would
corrupt it.
"""

import gc
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.utils._python_dispatch import TorchDispatchMode

from tdtutor.trace.elements.rules.table import tensors_in
from tdtutor.trace.elements.shadows import storage_id
from tdtutor.trace.patches import Patch

_set_attribute = Module.__setattr__
_has_storage = torch._C._has_storage
_thread = threading.local()
_MISSING = object()


class Effects(TorchDispatchMode):
    """`lasting` says what the function did that cannot be undone, if anything."""

    def __init__(self) -> None:
        super().__init__()
        self.lasting = ""
        self.trains_batch_norm = False
        self._undo: list[Callable[[], object]] = []
        self._own: set[int] = set()  # storages that this call made, or that are saved already
        self._assigned: list[Any] = []
        self._has_gradients = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    @contextmanager
    def undone_after(self, copies: set[int]) -> Iterator[None]:
        self._own, self._has_gradients = copies, False
        outer, _thread.effects = getattr(_thread, "effects", None), self
        _PATCH.install()
        try:
            yield
        finally:
            _PATCH.remove()
            _thread.effects = outer
            while self._undo and not self.lasting:
                self._undo.pop()()
            self._undo.clear()
            self._assigned.clear()

    @property
    def assigned(self) -> set[int]:
        """The storages that modules were given, and will lose again."""
        return _storages(self._assigned)

    def before(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """For the calls that ATen does not see."""
        name = getattr(func, "__name__", "")
        if (
            name == "__set__"
            and func.__self__.__name__ == "data"
            and isinstance(args[0], Parameter)
        ):
            self.lasting = self.lasting or "sets a parameter"
        elif name == "__set__":  # `.grad = `, `.requires_grad = `
            attribute = func.__self__
            self._undo.append(partial(attribute.__set__, args[0], attribute.__get__(args[0])))
        elif name == "backward" and not self._has_gradients:
            self._has_gradients = True
            for leaf in self._existing[1]:
                self._undo.append(partial(setattr, leaf, "grad", leaf.grad))
                leaf.grad = None if leaf.grad is None else leaf.grad.clone()
        if generator := kwargs.get("generator"):
            self._undo.append(partial(generator.set_state, generator.get_state()))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        __tracebackhide__ = True
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunction():
            for tensor in _written(func, args, kwargs):
                if _has_storage(tensor) and storage_id(tensor) not in self._own:
                    self._save(tensor)
            self.trains_batch_norm |= _trains_batch_norm(func, args)
            result = func(*args, **kwargs)
            given = [] if func is torch.ops.aten.lift_fresh.default else (*args, *kwargs.values())
            self._own |= _storages([result]) - _storages(given)
        return result

    def _save(self, tensor: Tensor) -> None:
        self._own.add(storage_id(tensor))
        if self.lasting:
            return
        if (state := self._existing[0].get(storage_id(tensor))) is None:
            is_weight = isinstance(tensor, Parameter)
            self.lasting = "updates a parameter" if is_weight else "writes to a tensor outside it"
        else:  # Through the storage, so that a graph which the user holds stays valid.
            storage = state.untyped_storage()
            self._undo.append(partial(storage.copy_, storage.clone()))

    @cached_property
    def _existing(self) -> tuple[dict[int, Tensor], list[Tensor]]:
        """Modules' state by storage, and the tensors that gather gradients. It is slow."""
        state, leaves = [], []
        with torch._C.DisableTorchFunction():
            for each in gc.get_objects():
                if issubclass(type(each), Module) and "_buffers" in vars(each):
                    state += [*dict(each._buffers.items()).values(), *vars(each).values()]
                elif _gathers_gradients(each) and storage_id(each) not in self._own:
                    leaves.append(each)
                    state.append(each.grad)
            tensors = (each for each in state if type(each) is Tensor and _has_storage(each))
            return {storage_id(each): each for each in tensors}, leaves

    def assigning(self, module: Module, name: str, value: Any) -> None:
        state = vars(module)
        if "_buffers" not in state or _is_being_built(module):
            return
        self._assigned.append(value)
        tables = [state, *(state[each] for each in ("_buffers", "_parameters", "_modules"))]
        for table in tables:
            if type(table) is dict:
                old = table.get(name, _MISSING)
                self._undo.append(partial(_put_back, table, name, old))


def _gathers_gradients(value: Any) -> bool:
    is_tensor = type(value) in (Tensor, Parameter) and _has_storage(value)
    return is_tensor and value.requires_grad and value.is_leaf


def _storages(values: Any) -> set[int]:
    return {storage_id(each) for each in tensors_in(values) if _has_storage(each)}


def _is_being_built(module: Module) -> bool:
    frame = sys._getframe(3)
    return frame.f_code.co_name == "__init__" and frame.f_locals.get("self") is module


def _put_back(table: dict[str, Any], name: str, old: Any) -> None:
    if old is _MISSING:
        table.pop(name, None)
    else:
        table[name] = old


def _trains_batch_norm(func: Any, args: Any) -> bool:
    name = func._schema.name
    return "batch_norm" in name and "backward" not in name and any(each is True for each in args)


def _written(func: Any, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    schema = func._schema
    if not schema.is_mutable:
        # Their schemas do not say that they update their running statistics.
        return tensors_in(args[3:5]) if _trains_batch_norm(func, args) else []
    given = dict(zip((each.name for each in schema.arguments), args, strict=False)) | kwargs
    names = (each.name for each in schema.arguments if each.alias_info and each.alias_info.is_write)
    return tensors_in(given.get(name) for name in names)


def _noting(module: Module, name: str, value: Any) -> None:
    effects = getattr(_thread, "effects", None)
    if effects is not None:
        effects.assigning(module, name, value)
    _set_attribute(module, name, value)


_PATCH = Patch(Module, "__setattr__", _noting)
