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

from tdtutor.trace import modes, modules, nonfinite, patches
from tdtutor.trace.arguments import Parent, stripped
from tdtutor.trace.callers import LIBRARY, OPTIMIZER, USER, Files, callers_of, route_to
from tdtutor.trace.calls import TorchCall
from tdtutor.trace.data_sources import data_source_in
from tdtutor.trace.failures import attach
from tdtutor.trace.graph import FINITE, UNSEEN, CallSite, Graph, TensorNode, Write
from tdtutor.trace.hidden_calls import address_under_vmap, has_address, hidden_call
from tdtutor.trace.operations import COPIES, FACTORIES, JOINS, READS, Op, op_of

Observer = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any], Any, CallSite], None]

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
    def on_node(self, node: TensorNode, call: TorchCall, result: Tensor, frame: FrameType) -> None:
        """A call unlike any before it was made from `frame`, the user's."""

    def on_join(self, node: TensorNode, tensors: list[Tensor], frame: FrameType) -> None:
        """Tensors were stacked or concatenated."""


class Tap(Protocol):
    """Hears of every call, with its live tensors, to read their values."""

    def on_call(
        self,
        op: Op,
        args: Any,
        kwargs: Any,
        inputs: list[Tensor],
        outputs: list[Tensor],
        site: CallSite,
    ) -> None: ...

    def on_read(self, op: Op, args: Any, site: CallSite) -> None: ...


class Recorder(TorchFunctionMode):
    def __init__(
        self,
        values: bool = False,
        include: Iterable[str] = (),
        observer: Observer | None = None,
    ) -> None:
        super().__init__()
        self.files = Files(include)
        self.graph = Graph(self.files.is_users, values)
        self.listener: Listener | None = None
        self.tap: Tap | None = None
        self.observer = observer
        self.follower: Any = None  # carries the labels of elements, on request
        self.calls: Counter[str] = Counter()  # by library; "" is the user's code and torch's layers
        self.skipped: dict[str, str] = {}  # for each operation that could not be recorded, why
        self.has_ended = False
        self.was_lost = False  # An interrupt, which the program caught, took it off torch's stack.
        self._active: list[Graph] = []  # of the thread that entered it
        self._ops: dict[object, Op] = {}
        self._tensor_types: set[tuple[type, ...]] = set()
        self._by_address: dict[int, TensorNode] = {}

    def __enter__(self) -> Self:
        self.has_ended, self._active = False, Graph.active()
        self._active.append(self.graph)
        patches.install()
        modules.install()
        modes.enter(self)
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        self.has_ended = True
        try:
            was_there = modes.leave(self, error)
            self.was_lost = not was_there and error is None and self.is_on_this_thread
        finally:
            patches.remove()
            modules.remove()
            if self.graph in self._active:
                self._active.remove(self.graph)
        if error is not None:
            attach(self.graph, error)

    @property
    def is_on_this_thread(self) -> bool:
        return self._active is Graph.active()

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
        if (follower := self.follower) is not None and follower.shadows:
            result = follower.call(func, args, kwargs or {})
        else:
            result = func(*args, **kwargs) if kwargs else func(*args)
        try:
            op = self._ops.get(func) or self._learn(func)
            if (op.is_query and not (self.tap and op.name in READS)) or self.has_ended:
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
                    self._record(op, func, args, kwargs, result, frame)
            elif owner is OPTIMIZER and op.is_in_place and type(args[0]) is not Tensor:
                with _Quiet():
                    self._log_update(args[0], frame)
        except Exception as error:  # An exotic tensor must not stop the user's code.
            if modes.is_from_signal(error):
                raise
            self.skipped.setdefault(op_of(func).name, type(error).__name__)
        return result

    def _learn(self, func: object) -> Op:
        if len(self._ops) > _MOST_REMEMBERED:
            self._ops.clear()
        return self._ops.setdefault(func, op_of(func))

    def _record(
        self, op: Op, func: Any, args: Any, kwargs: Any, result: Any, frame: FrameType
    ) -> None:
        """This runs for every call, so it is written for speed."""
        name = op.name
        made = args[0] if op.is_in_place and args else result
        if self.tap and name in READS:
            self.tap.on_read(op, args, self.graph.site_of(frame))
        if _is_tensor[type(made)]:
            outputs = [made]
        elif name == "backward":
            self._log_backward(args[0], frame)
            return
        elif not (outputs := _tensors_among(made)):
            if name == "numpy" and (exported := self.graph.node_of(args[0])):
                self.graph.exported.append(exported)
            return

        graph = self.graph
        known = graph.tensors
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

        place = id(frame.f_code), frame.f_lasti, op, *parents
        output = 0
        for tensor in outputs:
            state = FINITE
            if graph.reads_values:
                state = nonfinite.state_after(name, tensor, parents, args)
            key = place, _shape_of(tensor), _dtype_of(tensor), output, state
            node = graph.nodes.get(key)
            if node is None:
                call = TorchCall(func, args, kwargs or {})
                node = self._new_node(key, op, call, tensor, inputs, parents, frame)
            known[id(tensor)] = ref(tensor), node
            output = 2 if output else 1
            if _needs_grad(tensor):
                graph.autograd_log.append((_nodes_so_far(), node))
                if graph.reads_values and name in nonfinite.STEEP:
                    nonfinite.watch_gradient(tensor, node, graph.bad_gradients)
        assert node is not None
        graph.latest = node
        self.calls[node.library] += 1
        if (follower := self.follower) is not None and follower.shadows:
            follower.recorded(graph.node_of(outputs[0]), inputs, outputs)
        if len(known) > graph.tensor_limit:
            graph.forget_dead()

        if op.is_in_place:
            self._log_write(node.site, outputs[0])
        elif name in JOINS:
            if self.listener:
                self.listener.on_join(node, inputs, frame)
        elif name in _PARAMETER_SOURCES and type(tensor) is Tensor and _has_storage(tensor):
            if len(self._by_address) > _MOST_REMEMBERED:
                self._by_address.clear()
            self._by_address[tensor.data_ptr()] = node
        if self.tap:
            self.tap.on_call(op, args, kwargs or {}, inputs, outputs, node.site)
        if self.observer:
            self.observer(func, args, kwargs or {}, result, node.site)

    def _new_node(
        self,
        key: tuple[Any, ...],
        op: Op,
        call: TorchCall,
        tensor: Tensor,
        inputs: list[Tensor],
        parents: list[TensorNode],
        frame: FrameType,
    ) -> TensorNode:
        node = self._blank(op.name, tensor, frame)
        if len(parents) == len(inputs) and not op.is_in_place:
            # `set_` changes a shape and tells no mode, as in `torch.load`.
            for at, (parent, given) in enumerate(zip(parents, inputs, strict=True)):
                if parent.shape == (0,) != _shape_of(given):
                    parents[at] = self._meet(given, frame)
        node.parents, node.state, node.is_in_place = tuple(parents), key[-1], op.is_in_place
        node.output = key[-2]
        places = {id(given): at for at, given in enumerate(inputs)}
        if len(parents) < len(inputs):  # Only representatives are kept.
            kept_at = {parent: at for at, parent in enumerate(parents)}
            found = ((id(given), self.graph.node_of(given)) for given in inputs)
            places = {given: kept_at[each] for given, each in found if each in kept_at}
        _keep_arguments(node, call, places)
        node.callers = tuple(map(self.graph.site_of, callers_of(frame, self.files)))
        node.layer, node.key_writer = modules.modules_running(frame, self.graph)
        if address := address_under_vmap(tensor):
            self._by_address[address], node.is_under_vmap = node, True
        route = route_to(frame)
        node.is_direct, node.library = route.is_direct, route.library
        if node.library and not parents:
            node.data_source = data_source_in(route.frames, self.files.is_users)
        if node.state:
            with nonfinite.Undispatched():
                nonfinite.describe(node, tensor, inputs, self.graph)
        if self.follower is not None:
            self.follower.on_new_code()
        kept = self.graph.add(key, node)
        if kept is node and self.listener:
            with nonfinite.Undispatched():
                self.listener.on_node(node, call, tensor, frame)
        return kept

    def _blank(self, name: str, tensor: Tensor, frame: FrameType) -> TensorNode:
        # A jagged or symbolic size is no number.
        shape = tuple([size if type(size) is int else -1 for size in _shape_of(tensor)])
        dtype = str(_dtype_of(tensor)).removeprefix("torch.")
        node = TensorNode(name, self.graph.site_of(frame), shape, dtype)
        node.is_parameter = type(tensor) is torch.nn.Parameter
        node.needs_grad = _needs_grad(tensor)
        return node

    def _meet(self, tensor: Tensor, frame: FrameType) -> TensorNode:
        """A node for a tensor that no recorded call made."""
        name, data, kwargs = hidden_call(tensor, self.graph, self._by_address)
        layout = _shape_of(tensor), _dtype_of(tensor), type(tensor) is torch.nn.Parameter
        key = id(frame.f_code), frame.f_lasti, *layout, data
        node = self.graph.nodes.get(key)
        if node is None:
            node = self._blank(UNSEEN, tensor, frame)
            if data:
                node.name, node.site, node.parents, node.kwargs = name, data.site, (data,), kwargs
            node = self.graph.add(key, node)
        self.graph.tensors[id(tensor)] = ref(tensor), node
        return node

    def _log_write(self, site: CallSite, tensor: Tensor) -> None:
        if has_address(tensor) and not tensor.is_inference():
            whole = tensor if tensor._base is None else tensor._base
            self.graph.writes.append(Write(site, whole.shape, tensor._version, whole.data_ptr()))

    def _log_update(self, target: Any, frame: Any) -> None:
        """Of all that an optimizer does, only its writes to parameters can matter later."""
        while frame and self.files[frame.f_code.co_filename] is not USER:
            frame = frame.f_back
        for tensor in (target if type(target) is list else [target]) if frame else ():
            if type(tensor) is torch.nn.Parameter:
                site = self.graph.site_of(frame)
                self.graph.writes.append(Write(site, tensor.shape, tensor._version, None))

    def _log_backward(self, loss: Any, frame: FrameType) -> None:
        graph = self.graph
        graph.backwards.append((_nodes_so_far(), graph.site_of(frame), graph.node_of(loss)))
        if graph.reads_values:
            nonfinite.after_backward(loss, graph)


def _tensors_among(values: Any) -> list[Tensor]:
    kind = type(values)
    if kind is not tuple and kind is not list and kind.__module__ != "torch.return_types":
        return []
    if len(values) > _MOST_PARENTS and not _is_tensor[type(values[0])]:
        return []  # data, on its way into a tensor
    return [value for value in values if _is_tensor[type(value)]]


def _representatives(parents: list[TensorNode]) -> list[TensorNode]:
    """One node of each layout, then others while there is room."""
    layouts = {(node.shape, node.dtype, node.state): node for node in reversed(parents)}
    return list(dict.fromkeys([parents[0], *layouts.values(), *parents]))[:_MOST_PARENTS]


def _keep_arguments(node: TensorNode, call: TorchCall, places: dict[int, int]) -> None:
    """`places` has each input's place among the node's parents, by its id."""

    def parent_of(value: object) -> Parent | None:
        return Parent(places[id(value)]) if id(value) in places else None

    node.function = call.function
    node.args = tuple([stripped(value, parent_of) for value in call.args])
    node.kwargs = tuple([(name, stripped(value, parent_of)) for name, value in call.kwargs.items()])
