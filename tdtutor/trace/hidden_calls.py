"""Calls that no function mode is told of. Their results are known by the memory that they share."""

from typing import Any

import torch
from torch import Tensor
from torch._C import _functorch

from tdtutor.trace.graph import UNSEEN, Graph, TensorNode
from tdtutor.trace.nonfinite import is_plain

_shape_of = Tensor.shape.__get__  # type: ignore[attr-defined]
_dtype_of = Tensor.dtype.__get__  # type: ignore[attr-defined]


def has_address(tensor: Tensor) -> bool:
    return is_plain(tensor) and torch._C._has_storage(tensor)


def address_under_vmap(tensor: Tensor) -> int:
    """0 for a tensor that `vmap` has not wrapped."""
    inner = _functorch.get_unwrapped(tensor) if _functorch.is_batchedtensor(tensor) else None
    return inner.data_ptr() if inner is not None and has_address(inner) else 0


def hidden_call(
    tensor: Tensor, graph: Graph, by_address: dict[int, TensorNode]
) -> tuple[str, TensorNode | None, tuple[tuple[str, Any], ...]]:
    """The name, the input and the keywords of the call that made a tensor which has no node."""
    if _functorch.is_batchedtensor(tensor):
        dim = _functorch.maybe_get_bdim(tensor)
        return "vmap_input", graph.node_of(_functorch.get_unwrapped(tensor)), (("dim", dim),)
    data = by_address.get(tensor.data_ptr()) if has_address(tensor) else None
    if data and f"torch.{data.dtype}" == str(_dtype_of(tensor)):
        if type(tensor) is torch.nn.Parameter and data.shape == _shape_of(tensor):
            return "Parameter", data, ()
        if data.is_under_vmap and data.shape == _shape_of(tensor)[1:]:
            return "vmap_output", data, ()
    return UNSEEN, None, ()
