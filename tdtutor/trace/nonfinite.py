"""Read values, to see which call first made a NaN or an infinity."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from tdtutor.trace.graph import ARRIVAL, FINITE, INFINITE, NAN, Graph, TensorNode
from tdtutor.trace.modes import is_from_signal
from tdtutor.trace.operations import FACTORIES, MOVES, UNINITIALISED, names

# At some finite values, these have no finite gradient.
STEEP = names("""
    sqrt rsqrt pow log log2 log1p div reciprocal exp std norm linalg_norm linalg_vector_norm cdist
    acos asin atanh atan2 logsumexp xlogy
""")
_READ = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
_MOST_ROWS = 4
_MOST_BIRTHS = 200
_MOST_REREAD = 100_000  # elements, after a write to a part of them
_MOST_NODES = 20_000
_is_excluded = torch._C._dispatch_tls_is_dispatch_key_excluded
# Under this, the user's dispatch modes, such as a FLOP counter, do not see our own calls.
Undispatched = torch._C._DisableTorchDispatch


def is_plain(tensor: Tensor) -> bool:
    """True for a dense tensor that no subclass or transform stands in front of."""
    return (
        type(tensor) in (Tensor, torch.nn.Parameter)
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_meta)
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        and not torch._C._functorch.is_legacy_batchedtensor(tensor)
        and not torch._is_functional_tensor(tensor)
    )


def is_readable(tensor: Tensor) -> bool:
    """True if the data is there, and reading it is nothing that the program could notice."""
    return (
        is_plain(tensor)
        and torch._C._has_storage(tensor)
        and not tensor._is_zerotensor()
        and tensor.untyped_storage().nbytes() > 0
        and (not torch._C._len_torch_dispatch_stack() or _is_excluded(torch._C.DispatchKey.Python))
        and not torch._ops._len_torch_dispatch_stack_pre_dispatch()
        and not torch._C._is_tracing()
        and not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())
    )


def state_of(tensor: Tensor) -> int:
    with Undispatched():
        if not is_readable(tensor) or tensor.dtype not in _READ:
            return FINITE
        data = tensor.detach()
        if math.isfinite(data.sum().item()):
            return FINITE
        return NAN if data.isnan().any() else INFINITE if data.isinf().any() else FINITE


def state_after(name: str, result: Tensor, parents: list[TensorNode], args: tuple[Any, ...]) -> int:
    """The state of a call's result. Memory that nobody has written is never read as data."""
    if name in UNINITIALISED:
        return FINITE
    if name not in MOVES:
        return state_of(result)
    worst = max([parent.state for parent in parents], default=FINITE)
    if name == "__setitem__":
        if type(args[2]) is float and not math.isfinite(args[2]):
            worst = max(worst, NAN if math.isnan(args[2]) else INFINITE)
        if result.numel() > _MOST_REREAD:
            return worst
    return worst and min(worst, state_of(result))


def describe(node: TensorNode, result: Tensor, inputs: list[Tensor], graph: Graph) -> None:
    """Note which rows are bad, and which inputs went bad where no call was seen."""
    node.rows = _rows(result, node.state)
    if any(parent.state >= node.state for parent in node.parents):
        return
    if len(graph.gone_bad) < _MOST_BIRTHS:
        graph.gone_bad.append(node)
    for tensor in () if node.name in FACTORIES else inputs:
        known = graph.node_of(tensor)
        if known and tensor is not result and (state := state_of(tensor)) > known.state:
            arrival = TensorNode(
                ARRIVAL, node.site, known.shape, known.dtype, (known,), state=state
            )
            arrival.is_parameter, arrival.rows = tensor.requires_grad, _rows(tensor, state)
            node.parents = tuple(arrival if each is known else each for each in node.parents)


def _rows(tensor: Tensor, state: int) -> tuple[int, ...]:
    if not is_readable(tensor) or not tensor.ndim:
        return ()
    bad = tensor.detach().isnan() if state == NAN else tensor.detach().isinf()
    return tuple(bad.reshape(len(bad), -1).any(1).nonzero()[:_MOST_ROWS, 0].tolist())


def watch_gradient(result: Tensor, node: TensorNode, bad: dict[TensorNode, bool]) -> None:
    def look(made: tuple[Tensor | None, ...], given: tuple[Tensor | None, ...]) -> None:
        try:
            with torch._C.DisableTorchFunction():
                if _any_bad(made) and not _any_bad(given):
                    bad.setdefault(node, False)
        except Exception as error:  # An exotic gradient must not stop the backward pass.
            if is_from_signal(error):
                raise

    # Loss scaling lets half-precision gradients overflow on purpose.
    if is_plain(result) and result.grad_fn is not None and result.dtype is not torch.float16:
        result.grad_fn.register_hook(look)


def after_backward(loss: Any, graph: Graph) -> None:
    """Note a loss that is not finite, and keep the bad gradients that reached a parameter."""
    node, bad = graph.node_of(loss), graph.bad_gradients
    if node and node.state and graph.bad_loss is None:
        graph.bad_loss = node
    if fresh := [node for node, has_reached in bad.items() if not has_reached]:
        leaves = (getattr(node, "variable", None) for node, _ in autograd_nodes(loss))
        has_reached = _any_bad(leaf.grad for leaf in leaves if leaf is not None)
        for node in fresh:
            del bad[node]
        if has_reached and not bad:
            bad[fresh[0]] = True


def _any_bad(tensors: Iterable[Tensor | None]) -> bool:
    return any(tensor is not None and state_of(tensor) for tensor in tensors)


def autograd_nodes(loss: Any) -> Iterator[tuple[Any, Any]]:
    """Autograd's nodes behind a loss, nearest first, each with the node that it feeds."""
    losses = loss if type(loss) in (list, tuple) else [loss]
    roots = (each.grad_fn for each in losses if isinstance(each, Tensor))
    queue: list[tuple[Any, Any]] = [(root, None) for root in roots if root is not None]
    seen: set[Any] = set()
    for node, consumer in queue:
        yield node, consumer
        for earlier, _ in node.next_functions:
            if earlier is not None and earlier not in seen and len(seen) < _MOST_NODES:
                seen.add(earlier)
                queue.append((earlier, node))
