"""What goes wrong without a word on a batch of one: `squeeze()`, `std` and `var`."""

import ast
from functools import partial
from types import CodeType, FrameType
from typing import Any

import torch

from tdtutor.checks.watch.calls import Args, Check, Kwargs, functions, tensors_in
from tdtutor.checks.watch.sites import (
    Log,
    adds_axis,
    definition_of,
    expression_at,
    name_of,
    operands_of,
    parent_of,
    site_of,
    user_frame,
)
from tdtutor.records import Finding


class SingleRows:
    def __init__(self, log: Log) -> None:
        self._log = log
        # For each `squeeze` in the source, the ranks of the inputs that had several rows.
        self._batched: set[tuple[CodeType, int, int]] = set()
        self._deliberate: set[tuple[CodeType, int]] = set()

    def checks(self) -> dict[object, Check]:
        checks: dict[object, Check] = dict.fromkeys(functions("squeeze"), self._squeeze)
        for name in ("std", "var", "std_mean", "var_mean"):
            checks |= dict.fromkeys(functions(name), partial(self._spread, name))
        return checks

    def _squeeze(self, args: Args, kwargs: Kwargs, result: torch.Tensor) -> None:
        dim = args[1] if len(args) > 1 else kwargs.get("dim") if kwargs else None
        if dim not in (None, 0):
            return
        tensor = tensors_in(args, kwargs)[0]
        frame = user_frame()
        if frame is None or not tensor.ndim:
            return
        call = (frame.f_code, frame.f_lasti)
        if len(tensor) > 1:
            self._batched.add((*call, tensor.ndim))
        if len(tensor) != 1 or self._log.covers(frame):
            return
        if (*call, tensor.ndim) not in self._batched:
            # Nothing yet shows that axis 0 is a batch axis, so go by how the call is written.
            if dim == 0 or tensor.ndim == 1 or call in self._deliberate:
                return
            if _wants_one_sample(frame):
                self._deliberate.add(call)
                return
        self._log.add(site_of(frame), _lost_axis(tensor, result, dim, name_of(tensor, frame)))

    def _spread(self, name: str, args: Args, kwargs: Kwargs, result: Any) -> None:
        tensor = tensors_in(args, kwargs)[0]
        spread = result[0] if isinstance(result, tuple) else result
        if not 0 < tensor.numel() == spread.numel() or not _is_corrected(args, kwargs or {}):
            return
        frame = user_frame()
        if frame is None or self._log.covers(frame):
            return
        key = name_of(tensor, frame)
        finding = Finding(
            cause=f"`{name}` runs over one element of {_subject(key)}, whose shape is "
            f"{list(tensor.shape)}. It divides by n - 1 = 0, so the result is NaN, and so is "
            "everything computed from it.",
            fix="Take the statistic over the whole batch before splitting it, or skip it when "
            "there is one element. Adding an epsilon does not remove a NaN.",
            key=key,
            expected="at least 2 elements",
            actual="1 element",
        )
        self._log.add(site_of(frame), finding)


def _is_corrected(args: Args, kwargs: dict[str, Any]) -> bool:
    """False for the population form, which is a well-defined 0 on one element."""
    positional = next((value for value in args if isinstance(value, bool)), True)
    return kwargs.get("correction") != 0 and bool(kwargs.get("unbiased", positional))


def _wants_one_sample(frame: FrameType) -> bool:
    """True if the result becomes a Python number, or the user added the axis just before."""
    call = expression_at(frame)
    operands = operands_of(call)
    if not operands:
        return False
    if _becomes_number(call):
        return True
    source = definition_of(operands[0])
    inputs = [definition_of(part) for part in ast.walk(source) if isinstance(part, ast.expr)]
    return any(adds_axis(part) and _adds_first_axis(part) for part in inputs)


def _becomes_number(node: ast.AST | None) -> bool:
    match parent_of(node):
        case ast.Attribute(attr="item") | ast.Call(func=ast.Name(id="float" | "int" | "bool")):
            return True
        case ast.Attribute(attr="detach" | "cpu") as method:
            return _becomes_number(parent_of(method))
    return False


def _adds_first_axis(node: ast.expr) -> bool:
    if isinstance(node, ast.Subscript):
        first = node.slice.elts[0] if isinstance(node.slice, ast.Tuple) else node.slice
        return not isinstance(first, ast.Slice) and ast.unparse(first) != "..."
    return ast.unparse(operands_of(node)[-1]) == "0"


def _lost_axis(
    tensor: torch.Tensor, result: torch.Tensor, dim: int | None, key: str | None
) -> Finding:
    call = "squeeze()" if dim is None else "squeeze(0)"
    others = [axis for axis in range(1, tensor.ndim) if dim is None and tensor.shape[axis] == 1]
    if others:
        axes = -1 if others == [tensor.ndim - 1] else others[0] if len(others) == 1 else (*others,)
        fix = f"Name the axis to remove: `squeeze({axes})`."
    else:
        fix = f"Remove the `{call}`: on a larger batch it does nothing."
    if dim is None:
        fix += " If you do mean to drop the batch axis, index it with `[0]`."
    return Finding(
        cause=f"`{call}` turns {_subject(key)} from {list(tensor.shape)} into "
        f"{list(result.shape)}. The batch holds one row, so the batch axis goes too, and "
        "the code that follows gets one axis fewer than on any larger batch.",
        fix=fix,
        key=key,
        expected=str([1, *result.shape]),
        actual=str(list(result.shape)),
    )


def _subject(key: str | None) -> str:
    return f"`{key}`" if key else "a tensor"
