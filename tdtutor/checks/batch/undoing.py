"""Take back what one call of the user's function wrote: to tensors, gradients and modules."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from torch import Tensor
from torch.nn import Module
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.nn.parameter import is_lazy

from tdtutor.errors import UserError

_IN_PLACE_OPERATORS = {"__setitem__"} | {
    f"__i{name}__"
    for name in (
        "add",
        "sub",
        "mul",
        "truediv",
        "div",
        "floordiv",
        "mod",
        "pow",
        "and",
        "or",
        "xor",
    )
}
_WRITE_RUNNING_STATISTICS = {"instance_norm", "fused_moving_avg_obs_fake_quant"}


def writes_in_place(name: str) -> bool:
    return name in _IN_PLACE_OPERATORS or (name[-1:] == "_" and name[-2:] != "__")


def tensors_in(*values: Any) -> Iterator[Tensor]:
    """Among the arguments or the results of a torch call."""
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(*value)


class Journal:
    """Notes how to undo each write just before it happens, so that nothing else is copied."""

    def __init__(self) -> None:
        self._undo: list[Callable[[], object]] = []
        self._saved: dict[int, object] = {}
        self._entered: list[list[tuple[dict[str, Any], dict[str, Any]]]] = []
        self._thread = threading.get_ident()

    @contextmanager
    def undone_after(self, function: Any) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(self._roll_back)
            stack.enter_context(register_module_forward_pre_hook(self._enter))
            stack.enter_context(register_module_forward_hook(self._leave, always_call=True))
            # No hook sees a method such as `model.loss`.
            if isinstance(owner := getattr(function, "__self__", None), Module):
                stack.callback(self._leave, owner)
                self._enter(owner)
            yield

    def before(self, call: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if writes_in_place(name) or kwargs.get("inplace"):
            self._save(args[0] if args else kwargs.get("tensor"))
        elif name == "__set__":  # `.grad = `, `.data = `
            attribute = call.__self__
            self._undo.append(partial(attribute.__set__, args[0], attribute.__get__(args[0])))
        elif name == "backward":
            self._set_gradients_aside(args[0])
        elif name in _WRITE_RUNNING_STATISTICS or kwargs.get("max_norm"):
            self._save(*args[1:], *kwargs.values())
        if "out" in kwargs:
            self._save(kwargs["out"])
        if generator := kwargs.get("generator"):
            self._undo.append(partial(generator.set_state, generator.get_state()))

    def _save(self, *targets: Any) -> None:
        for tensor in tensors_in(*targets):
            if id(tensor) not in self._saved:
                self._saved[id(tensor)] = tensor
                with suppress(RuntimeError):  # under vmap
                    # Through `.data`, so that a graph which the user holds stays valid.
                    self._undo.append(partial(tensor.data.copy_, tensor.detach().clone()))

    def _set_gradients_aside(self, results: Any) -> None:
        nodes = [tensor.grad_fn for tensor in tensors_in(results)]
        seen = set()
        while nodes:
            if (node := nodes.pop()) is None or node in seen:
                continue
            seen.add(node)
            nodes += [earlier for earlier, _ in node.next_functions]
            if (leaf := getattr(node, "variable", None)) is not None and id(
                node
            ) not in self._saved:
                self._saved[id(node)] = node
                self._undo.append(partial(setattr, leaf, "grad", leaf.grad))
                leaf.grad = None if leaf.grad is None else leaf.grad.clone()

    def _enter(self, module: Module, *_: Any) -> None:
        if threading.get_ident() != self._thread:
            return
        state = vars(module)
        self._entered.append([(table, dict(table)) for table in (state, state["_buffers"])])
        if any(is_lazy(parameter) for parameter in state["_parameters"].values()):
            raise UserError(
                f"A `{type(module).__name__}` has no weights yet, and `check_batch` must not set "
                "them. Call the function once yourself, then check it."
            )

    def _leave(self, module: Module, *_: Any) -> None:
        """Only what `forward` itself assigned: callers swap parameters in and out around it."""
        if threading.get_ident() != self._thread:
            return
        for table, before in self._entered.pop():
            for name, value in table.items():
                if name not in before:
                    self._undo.append(partial(table.pop, name, None))
                elif before[name] is not value:
                    self._undo.append(partial(table.__setitem__, name, before[name]))

    def _roll_back(self) -> None:
        while self._undo:
            # A temporary may have been resized since, or have ended with its vmap.
            with suppress(RuntimeError):
                self._undo.pop()()
        self._saved.clear()
