"""The one torch function mode. It passes each call on, then notes what the call made."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any, Protocol, Self
from weakref import ref

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from tdtutor.trace import modes, nonfinite, patches
from tdtutor.trace.callers import LIBRARY, OPTIMIZER, USER, Files, route_to
from tdtutor.trace.failures import Call, attach
from tdtutor.trace.history import FINITE, UNSEEN, History, Site, Step, Write
from tdtutor.trace.operations import COPIES, FACTORIES, JOINS, Operation, operation_of
from tdtutor.trace.suppliers import supplier_in

Observer = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any], Any, Site], None]

# Through these, no property that a subclass overrides is run.
_shape_of = Tensor.shape.__get__  # type: ignore[attr-defined]
_dtype_of = Tensor.dtype.__get__  # type: ignore[attr-defined]
_needs_grad = Tensor.requires_grad.__get__  # type: ignore[attr-defined]
_nodes_so_far = torch._C._autograd._get_sequence_nr
_is_compiling = torch.compiler.is_dynamo_compiling
_is_tracing = torch._C._is_tracing
_has_storage = torch._C._has_storage
_DROPPED = patches.DROPPED
_Quiet = torch._C.DisableTorchFunction

_PARAMETER_SOURCES = FACTORIES | COPIES | {"tensor"}
_MOST_PARENTS = 12
_MOST_REMEMBERED = 4_096


class _TensorTypes(dict[type, bool]):
    """`issubclass`, remembered. It is asked of every argument, and Tensor's metaclass is slow."""

    def __missing__(self, kind: type) -> bool:
        if len(self) > _MOST_REMEMBERED:
            self.clear()
        return self.setdefault(kind, issubclass(kind, Tensor))


_is_tensor = _TensorTypes()


class Listener(Protocol):
    def on_step(self, step: Step, call: Call, result: Tensor, frame: FrameType) -> None:
        """A call unlike any before it was made from `frame`, the user's."""

    def on_join(self, step: Step, tensors: list[Tensor], frame: FrameType) -> None:
        """Tensors were stacked or concatenated."""


class Recorder(TorchFunctionMode):
    def __init__(
        self,
        values: bool = False,
        include: Iterable[str] = (),
        observer: Observer | None = None,
    ) -> None:
        super().__init__()
        self.files = Files(include)
        self.history = History(self.files.is_users, values)
        self.listener: Listener | None = None
        self.observer = observer
        self.calls: Counter[str] = Counter()  # by library; "" is the user's code and torch's layers
        self.skipped: dict[str, str] = {}  # for each operation that could not be recorded, why
        self.has_ended = False
        self.was_lost = False  # An interrupt, which the program caught, took it off torch's stack.
        self._active: list[History] = []  # of the thread that entered it
        self._operations: dict[object, Operation] = {}
        self._tensor_types: set[tuple[type, ...]] = set()
        self._by_address: dict[int, Step] = {}

    def __enter__(self) -> Self:
        self.has_ended, self._active = False, History.active()
        self._active.append(self.history)
        patches.install()
        modes.enter(self)
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        self.has_ended = True
        try:
            was_there = modes.leave(self, error)
            self.was_lost = not was_there and error is None and self.is_on_this_thread
        finally:
            patches.remove()
            if self.history in self._active:
                self._active.remove(self.history)
        if error is not None:
            attach(self.history, error)

    @property
    def is_on_this_thread(self) -> bool:
        return self._active is History.active()

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: tuple[type, ...],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        __tracebackhide__ = True  # for IPython and pytest
        if _is_compiling():
            return func(*args, **(kwargs or {}))
        if types and types not in self._tensor_types:
            # A TensorDict then takes the call itself, and the calls on its leaves come back here.
            if not all(issubclass(kind, Tensor) for kind in types):
                return NotImplemented
            self._tensor_types.add(types)
        if id(func) in _DROPPED:
            kwargs = patches.with_dropped_keyword(func, kwargs)
        result = func(*args, **kwargs) if kwargs else func(*args)
        try:
            operation = self._operations.get(func) or self._learn(func)
            if operation.is_query or self.has_ended:
                return result
            files = self.files
            frame: Any = sys._getframe(1)
            # A mode of the user's passes calls on, and is not where they were made.
            while (owner := files[(code := frame.f_code).co_filename]) is LIBRARY or (
                owner is USER and code.co_name == "__torch_function__"
            ):
                if (frame := frame.f_back) is None:
                    return result
            if owner is USER and not _is_tracing():
                with _Quiet():
                    self._record(operation, func, args, kwargs, result, frame)
            elif owner is OPTIMIZER and operation.is_in_place and type(args[0]) is not Tensor:
                with _Quiet():
                    self._log_update(args[0], frame)
        except Exception as error:  # An exotic tensor must not stop the user's code.
            if modes.is_from_signal(error):
                raise
            self.skipped.setdefault(operation_of(func).name, type(error).__name__)
        return result

    def _learn(self, func: object) -> Operation:
        if len(self._operations) > _MOST_REMEMBERED:
            self._operations.clear()
        return self._operations.setdefault(func, operation_of(func))

    def _record(
        self, operation: Operation, func: Any, args: Any, kwargs: Any, result: Any, frame: FrameType
    ) -> None:
        """This runs for every call, so it is written for speed."""
        name = operation.name
        made = args[0] if operation.is_in_place and args else result
        if _is_tensor[type(made)]:
            outputs = [made]
        elif name == "backward":
            self._log_backward(args[0], frame)
            return
        elif not (outputs := _tensors_among(made)):
            if name == "numpy" and (exported := self.history.step_of(args[0])):
                self.history.exported.append(exported)
            return

        history = self.history
        known = history.tensors
        inputs = []
        for value in (*args, *kwargs.values()) if kwargs else args:
            if _is_tensor[kind := type(value)]:
                inputs.append(value)
            elif kind is tuple or kind is list:
                inputs += _tensors_among(value)
        parents = []
        for tensor in inputs:
            entry = known.get(id(tensor))
            parents.append(
                entry[1] if entry and entry[0]() is tensor else self._meet(tensor, frame)
            )
        if len(parents) > _MOST_PARENTS:
            parents = _representatives(parents)

        place = id(frame.f_code), frame.f_lasti, operation, *parents
        for tensor in outputs:
            state = FINITE
            if history.reads_values:
                state = nonfinite.state_after(name, tensor, parents, args)
            key = place, _shape_of(tensor), _dtype_of(tensor), state
            step = history.steps.get(key)
            if step is None:
                call = Call(func, args, kwargs or {})
                step = self._new_step(key, operation, call, tensor, inputs, parents, frame)
            known[id(tensor)] = ref(tensor), step
            if _needs_grad(tensor):
                history.graph.append((_nodes_so_far(), step))
                if history.reads_values and name in nonfinite.STEEP:
                    nonfinite.watch_gradient(tensor, step, history.bad_gradients)
        assert step is not None
        self.calls[step.library] += 1
        if len(known) > history.tensor_limit:
            history.forget_dead()

        if operation.is_in_place:
            self._log_write(step.site, outputs[0])
        elif name in JOINS:
            if self.listener:
                self.listener.on_join(step, inputs, frame)
        elif name in _PARAMETER_SOURCES and type(tensor) is Tensor and _has_storage(tensor):
            if len(self._by_address) > _MOST_REMEMBERED:
                self._by_address.clear()
            self._by_address[tensor.data_ptr()] = step
        if self.observer:
            self.observer(func, args, kwargs or {}, result, step.site)

    def _new_step(
        self,
        key: tuple[Any, ...],
        operation: Operation,
        call: Call,
        tensor: Tensor,
        inputs: list[Tensor],
        parents: list[Step],
        frame: FrameType,
    ) -> Step:
        step = self._blank(operation.name, tensor, frame)
        if len(parents) == len(inputs) and not operation.is_in_place:
            # `set_` changes a shape and tells no mode, as in `torch.load`.
            for at, (parent, given) in enumerate(zip(parents, inputs, strict=True)):
                if parent.shape == (0,) != _shape_of(given):
                    parents[at] = self._meet(given, frame)
        step.parents, step.state, step.is_in_place = tuple(parents), key[-1], operation.is_in_place
        step.options = _options(call)
        route = route_to(frame)
        step.is_direct, step.library = route.is_direct, route.library
        if step.library and not parents:
            step.supplier = supplier_in(route.frames, self.files.is_users)
        if step.state:
            with nonfinite.Undispatched():
                nonfinite.describe(step, tensor, inputs, self.history)
        kept = self.history.add(key, step)
        if kept is step and self.listener:
            with nonfinite.Undispatched():
                self.listener.on_step(step, call, tensor, frame)
        return kept

    def _blank(self, name: str, tensor: Tensor, frame: FrameType) -> Step:
        # A jagged or symbolic size is no number.
        shape = tuple([size if type(size) is int else -1 for size in _shape_of(tensor)])
        dtype = str(_dtype_of(tensor)).removeprefix("torch.")
        step = Step(name, self.history.site_of(frame), shape, dtype)
        step.is_parameter = type(tensor) is torch.nn.Parameter
        step.needs_grad = _needs_grad(tensor)
        return step

    def _meet(self, tensor: Tensor, frame: FrameType) -> Step:
        """A step for a tensor that no recorded call made."""
        shape, dtype = _shape_of(tensor), _dtype_of(tensor)
        # `nn.Parameter(data)` is no torch call, but the two share their memory.
        is_parameter = type(tensor) is torch.nn.Parameter and has_address(tensor)
        data = self._by_address.get(tensor.data_ptr()) if is_parameter else None
        key = id(frame.f_code), frame.f_lasti, shape, dtype, is_parameter, data
        step = self.history.steps.get(key)
        if step is None:
            step = self._blank(UNSEEN, tensor, frame)
            if data and (data.shape, data.dtype) == (step.shape, step.dtype):
                step.name, step.site, step.parents = "Parameter", data.site, (data,)
            step = self.history.add(key, step)
        self.history.tensors[id(tensor)] = ref(tensor), step
        return step

    def _log_write(self, site: Site, tensor: Tensor) -> None:
        if has_address(tensor) and not tensor.is_inference():
            whole = tensor if tensor._base is None else tensor._base
            self.history.writes.append(Write(site, whole.shape, tensor._version, whole.data_ptr()))

    def _log_update(self, target: Any, frame: Any) -> None:
        """Of all that an optimizer does, only its writes to parameters can matter later."""
        while frame and self.files[frame.f_code.co_filename] is not USER:
            frame = frame.f_back
        for tensor in (target if type(target) is list else [target]) if frame else ():
            if type(tensor) is torch.nn.Parameter:
                site = self.history.site_of(frame)
                self.history.writes.append(Write(site, tensor.shape, tensor._version, None))

    def _log_backward(self, loss: Any, frame: FrameType) -> None:
        history = self.history
        history.backwards.append((_nodes_so_far(), history.site_of(frame), history.step_of(loss)))
        if history.reads_values:
            nonfinite.after_backward(loss, history)


def _tensors_among(values: Any) -> list[Tensor]:
    kind = type(values)
    if kind is not tuple and kind is not list and kind.__module__ != "torch.return_types":
        return []
    if len(values) > _MOST_PARENTS and not _is_tensor[type(values[0])]:
        return []  # data, on its way into a tensor
    return [value for value in values if _is_tensor[type(value)]]


def _representatives(parents: list[Step]) -> list[Step]:
    """One step of each layout, then others while there is room."""
    layouts = {(step.shape, step.dtype, step.state): step for step in reversed(parents)}
    return list(dict.fromkeys([parents[0], *layouts.values(), *parents]))[:_MOST_PARENTS]


def has_address(tensor: Tensor) -> bool:
    return nonfinite.is_plain(tensor) and _has_storage(tensor)


def _options(call: Call) -> tuple[Any, ...]:
    found: list[Any] = []
    given = (value for value in call.kwargs.values() if value is not None)
    for value in (*call.args, *given):
        for part in value[:8] if type(value) in (tuple, list, torch.Size) else [value]:
            if part is None or type(part) in (int, float, torch.dtype):
                found.append(part)
            elif type(part) is slice:  # Its ends may be tensors, which are not to be kept.
                ends = (part.start, part.stop, part.step)
                found.append(slice(*(end if type(end) is int else None for end in ends)))
    return tuple(found)
