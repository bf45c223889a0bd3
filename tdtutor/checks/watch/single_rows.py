"""What goes wrong without a word on a batch of one: `squeeze()`, `std` and `var`."""

import ast
from typing import Any

import torch

from tdtutor.adapters.syntax import parent_of
from tdtutor.checks.watch.sites import Event, Log, as_key
from tdtutor.records import Finding
from tdtutor.trace.axes import Axis, axis_path
from tdtutor.trace.graph import CallSite, TensorNode

_SPREADS = ("std", "var", "std_mean", "var_mean")


class SingleRows:
    def __init__(self, log: Log) -> None:
        self._log = log
        # For each `squeeze` in the source, the ranks of the inputs that had several rows.
        self._batched: set[tuple[CallSite, int]] = set()

    def check(self, event: Event) -> None:
        if event.node.is_direct and not event.node.is_in_place:
            if event.node.name == "squeeze":
                self._squeeze(event)
            elif event.node.name in _SPREADS:
                self._spread(event)

    def _squeeze(self, event: Event) -> None:
        node, tensor = event.node, event.tensors[0]
        dim = node.arguments.get("dim")
        if dim not in (None, 0) or not tensor.ndim:
            return
        if len(tensor) > 1:
            self._batched.add((node.site, tensor.ndim))
        if len(tensor) != 1:
            return
        # Until a larger batch shows that axis 0 is a batch axis, go by how the call is written.
        if (node.site, tensor.ndim) not in self._batched and (
            dim == 0 or tensor.ndim == 1 or _becomes_number(event.syntax) or _is_one_sample(node)
        ):
            return
        self._log.add(node.site, _lost_axis(tensor, event.result, dim, event.name_of(tensor)))

    def _spread(self, event: Event) -> None:
        tensor, call = event.tensors[0], event.call
        is_single = 0 < tensor.numel() == event.result.numel()
        if not is_single or not _is_corrected(call.args, call.kwargs):
            return
        key = event.name_of(tensor)
        finding = Finding(
            cause=f"`{call.name}` runs over one element of {_subject(key)}, whose shape is "
            f"{list(tensor.shape)}. It divides by n - 1 = 0, so the result is NaN, and so is "
            "everything computed from it.",
            fix="Take the statistic over the whole batch before splitting it, or skip it when "
            "there is one element. Adding an epsilon does not remove a NaN.",
            key=as_key(key),
            expected="at least 2 elements",
            actual="1 element",
            rule="broadcast/spread-of-one",
        )
        self._log.add(event.node.site, finding)


def _is_corrected(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """False for the population form, which is a well-defined 0 on one element."""
    positional = next((value for value in args if isinstance(value, bool)), True)
    return kwargs.get("correction") != 0 and bool(kwargs.get("unbiased", positional))


def _is_one_sample(squeeze: TensorNode) -> bool:
    """True if the user added the first axis themselves, to pass one sample off as a batch."""
    birth, _ = axis_path(Axis(squeeze.parents[0], 0))[-1]
    if birth.name == "__getitem__":
        index = birth.arguments["index"]
        return (index[:1] if type(index) is tuple else (index,)) == (None,)
    return birth.name in ("unsqueeze", "view", "reshape")


def _becomes_number(syntax: ast.AST | None) -> bool:
    match parent_of(syntax):
        case ast.Attribute(attr="item") | ast.Call(func=ast.Name(id="float" | "int" | "bool")):
            return True
        case ast.Attribute(attr="detach" | "cpu") as method:
            return _becomes_number(parent_of(method))
    return False


def _lost_axis(
    tensor: torch.Tensor, result: torch.Tensor, dim: int | None, key: str | None
) -> Finding:
    call = "squeeze()" if dim is None else "squeeze(0)"
    others = [axis for axis in range(1, tensor.ndim) if dim is None and tensor.shape[axis] == 1]
    if others:
        axes = -1 if others == [tensor.ndim - 1] else others[0] if len(others) == 1 else (*others,)
        fix = f"Name the dim to remove: `squeeze({axes})`."
    else:
        fix = f"Remove the `{call}`: on a larger batch it does nothing."
    if dim is None:
        fix += " If you do mean to drop the batch dim, index it with `[0]`."
    return Finding(
        cause=f"`{call}` turns {_subject(key)} from {list(tensor.shape)} into "
        f"{list(result.shape)}. The batch holds one row, so the batch dim goes too, and "
        "the code that follows gets one dim fewer than on any larger batch.",
        fix=fix,
        key=as_key(key),
        expected=str([1, *result.shape]),
        actual=str(list(result.shape)),
        rule="broadcast/squeezed-batch",
    )


def _subject(key: str | None) -> str:
    return f"`{key}`" if key else "a tensor"
