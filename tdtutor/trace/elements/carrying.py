"""Make one torch call, and carry the labels from its inputs to its results.

Layers and the commonest calls have a rule of their own. Any other call that has labelled inputs is
made under a dispatch mode, which sees the ATen operations that it comes down to.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from tdtutor.trace import modes
from tdtutor.trace.elements.flow import Batch, Flow
from tdtutor.trace.elements.labels import Lost
from tdtutor.trace.elements.rules import RULES
from tdtutor.trace.elements.rules.elementwise import elementwise
from tdtutor.trace.elements.rules.layers import unchanged
from tdtutor.trace.elements.rules.table import Rule, tensors_in
from tdtutor.trace.elements.shadows import storage_id
from tdtutor.trace.operations import names

_LAYERS = names("""
    linear bilinear scaled_dot_product_attention lstm gru rnn_tanh rnn_relu lstm_cell gru_cell
    rnn_tanh_cell rnn_relu_cell dropout dropout1d dropout2d dropout3d alpha_dropout layer_norm
    feature_alpha_dropout rms_norm instance_norm quantile nanquantile __deepcopy__
""")
_UNARY = names("relu tanh sigmoid gelu silu elu exp log abs neg square float contiguous")
_BINARY = names("add sub mul div")
_VIEWS = names("""
    view view_as transpose permute t T mT unsqueeze squeeze expand expand_as detach split chunk
    unbind narrow select movedim requires_grad_ _unsafe_view lift_fresh set_ resize_ resize_as_
""")
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor


class _Operation(NamedTuple):
    name: str
    rule: Rule | None
    is_view: bool = False
    is_in_place: bool = False
    is_composite: bool = False


@contextmanager
def quietly() -> Iterator[None]:
    """No mode, the user's or ours, sees the work on labels."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


class Carrier(TorchDispatchMode):
    def __init__(self, flow: Flow, batches: dict[int, Batch], lose: Callable[[str], None]) -> None:
        super().__init__()
        self._flow, self._batches, self._lose = flow, batches, lose

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Nothing is compiled under this mode, and skipping would import dynamo.

    def call(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        name = getattr(func, "__name__", "")
        if name in _VIEWS:
            return func(*args, **kwargs)
        tensors = tensors_in((*args, *kwargs.values()))
        if not any(map(_is_wrapped, tensors)):  # Under `vmap`, only ATen sees the storages.
            if not (batch := self._newest(tensors)):
                return func(*args, **kwargs)
            if rule := _own_rule(name, args, kwargs, tensors):
                result = func(*args, **kwargs)
                self._carry(batch, _Operation(name, rule), tensors, result, args, kwargs)
                return result
        with self:
            return func(*args, **kwargs)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        __tracebackhide__ = True
        kwargs, operation = kwargs or {}, _operation(func)
        with torch._C.DisableTorchFunction():
            if operation.is_composite:  # In inference mode, these arrive whole.
                with self:
                    return func._op_dk(_COMPOSITE, *args, **kwargs)
            tensors = [] if operation.is_view else tensors_in((*args, *kwargs.values()))
            if not (batch := self._newest(tensors)):
                return func(*args, **kwargs)
            if not operation.is_in_place:
                result = func(*args, **kwargs)
                self._carry(batch, operation, tensors, result, args, kwargs)
                return result
            labels = self._labels(batch, operation, tensors, None, args, kwargs)
            result = func(*args, **kwargs)
            self._keep(batch, args[0], labels)
            return result

    def _newest(self, tensors: list[Tensor]) -> Batch | None:
        of, number = self._flow.shadows.of, 0
        for tensor in tensors:
            if (shadow := of(tensor)) and shadow.batch > number:
                number = shadow.batch
        return self._batches.get(number)

    def _carry(
        self, batch: Batch, operation: _Operation, tensors: list[Tensor], result: Any, *call: Any
    ) -> None:
        labels = self._labels(batch, operation, tensors, result, *call)
        self._keep(batch, result, labels, () if "out" in call[1] else tensors)

    def _labels(
        self,
        batch: Batch,
        operation: _Operation,
        tensors: list[Tensor],
        result: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        flow = self._flow
        flow.batch, flow.operation, flow.inputs = batch, operation.name, tensors
        batch.calls += 1
        try:
            with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
                flow.known = {id(tensor): flow.of(tensor) for tensor in tensors}
                if all(labels is None for labels in flow.known.values()):
                    return None
                if operation.rule is None:
                    raise Lost("has no rule")
                if "out" in kwargs:
                    kwargs = {name: value for name, value in kwargs.items() if name != "out"}
                labels = operation.rule(flow, result, *args, **kwargs)
                return flow.shared_out(labels, args[0] if result is None else result)
        except Exception as error:  # A rule must not stop the user's code.
            self._give_up(error)
            return None
        finally:
            flow.inputs, flow.known = [], {}

    def _keep(self, batch: Batch, result: Any, labels: Any, inputs: Any = ()) -> None:
        results = result if isinstance(result, tuple | list) else [result]
        each = labels if isinstance(labels, tuple) else [labels] * len(results)
        shadows = self._flow.shadows
        with torch._C.DisableTorchFunction():
            for tensor, own in zip(results, each, strict=False):
                if not isinstance(tensor, Tensor) or isinstance(tensor, torch.nn.Parameter):
                    continue
                try:
                    if not _holds_data(tensor):
                        if own is not None:
                            raise Lost("gives a nested, sparse or wrapped tensor")
                    elif not shadows.of(tensor) or not _is_alias(tensor, inputs):
                        shadows.write(tensor, own, batch.number)
                except Exception as error:
                    shadows.drop(tensor)
                    self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        if modes.is_from_signal(error):
            raise error
        why = error if isinstance(error, Lost) else "was called in a way that has no rule"
        self._lose(f"`{self._flow.operation.lstrip('_')}` {why}")


def _holds_data(tensor: Tensor) -> bool:
    return (
        torch._C._has_storage(tensor)
        and type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__
        and not (tensor.is_nested or tensor.is_meta or tensor.is_quantized)
    )


def _is_alias(tensor: Tensor, inputs: Any) -> bool:
    has_storage, own = torch._C._has_storage, storage_id(tensor)
    return any(has_storage(each) and storage_id(each) == own for each in inputs)


def _own_rule(name: str, args: Any, kwargs: dict[str, Any], tensors: list[Tensor]) -> Rule | None:
    if "out" in kwargs or not args:
        return None
    if name in _LAYERS:
        return RULES[name]
    if name in _UNARY and len(tensors) == 1:
        return unchanged
    return RULES[name] if name in _BINARY and len(args) == 2 and not kwargs else None


def _for_each(rule: Rule, flow: Flow, out: Any, *args: Any, **kwargs: Any) -> Any:
    """A TensorDict's arithmetic is one call for all of its leaves."""
    each = []
    for at in range(len(next(value for value in args if type(value) is list))):
        given = [value[at] if type(value) is list else value for value in args]
        has_labels = any(flow.of(value) is not None for value in given)
        each.append(rule(flow, out and out[at], *given, **kwargs) if has_labels else None)
    return tuple(each)


@lru_cache(maxsize=4096)
def _operation(func: Any) -> _Operation:
    schema, tags = func._schema, func.tags
    spelling = schema.name.partition("::")[2]
    first = schema.arguments[0].alias_info if schema.arguments else None
    is_in_place = first is not None and first.is_write
    name = spelling.removesuffix("_") if is_in_place and not spelling.endswith("__") else spelling
    is_view = spelling in _VIEWS or torch.Tag.inplace_view in tags
    if name.startswith("_foreach_"):
        name = name.removeprefix("_foreach_")
        rule = RULES.get(name, elementwise) if name not in ("norm", "max", "powsum") else None
        return _Operation(name, rule and partial(_for_each, rule), is_in_place=is_in_place)
    has_kernel = func.has_kernel_for_dispatch_key
    is_whole = is_view or name in _LAYERS or has_kernel(torch._C.DispatchKey.CPU)
    if has_kernel(_COMPOSITE) and not is_whole:
        return _Operation(name, None, is_composite=True)
    rule = RULES.get(name) if func.namespace == "aten" else None
    if rule is None and torch.Tag.pointwise in tags:
        rule = elementwise
    return _Operation(name, rule, is_view or func.is_view, is_in_place)
