"""Copies of the inputs: whole, or cut down to some rows and steps."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tdtutor.adapters.objects import is_a
from tdtutor.adapters.tensordict import is_tensorclass, is_tensordict
from tdtutor.errors import UserError
from tdtutor.layout.describing import DEEPEST
from tdtutor.trace.elements.marking import Layout, describe, is_dense, is_group_ids, leaves
from tdtutor.trace.elements.pieces import Description

Inputs = tuple[Any, ...]


class Cut(NamedTuple):
    """A part of the batch that is run by itself."""

    name: str
    rows: list[int]
    steps: slice = slice(None)


class Batch:
    def __init__(self, inputs: Inputs, said: Description) -> None:
        self.inputs, self.said = inputs, said
        first = inputs[0] if inputs else None
        if type(first) is list and len({each.value.shape[:1] for each in leaves(first)}) > 1:
            raise UserError(
                "The first input is a list of tensors that differ in length. Stack or pad them."
            )
        found = list(leaves(self.copy()))
        self.pieces = describe(found, said)
        self.layout = Layout(found, self.pieces)
        places = [self.layout.place_of(leaf.value) for leaf in found]
        self.has_values_by_row = any(place and place.time_dim is None for place in places)
        if not self.pieces.is_divided:
            raise UserError(
                "This batch is all one piece, so nothing could leak. Pass two or more rows, groups "
                "or episodes, or a `mask` with some padding."
            )

    def copy(self) -> Inputs:
        return rebuilt(self.inputs, Tensor.clone)

    def cut(self, cut: Cut) -> Inputs:
        pieces = self.pieces

        def part(tensor: Tensor) -> Tensor:
            if (place := self.layout.place_of(tensor)) is None:
                return tensor.clone()
            # Ids index the groups that are left. One out of range would end a CUDA context.
            if not tensor.is_meta and is_group_ids(tensor, self.said):
                return tensor[cut.rows].unique(return_inverse=True)[1].to(tensor.dtype)
            if place.time_dim is not None:
                own, kept = range(pieces.steps)[place.steps], range(pieces.steps)[cut.steps]
                start, stop = (
                    min(max(at - own.start, 0), len(own)) for at in (kept.start, kept.stop)
                )
                tensor = tensor.narrow(place.time_dim, start, stop - start)
            rows = np.unique(pieces.owners[cut.rows]).tolist() if place.is_by_group else cut.rows
            return tensor[(slice(None),) * place.row_dim + (rows,)].contiguous()

        return rebuilt(self.inputs, part, (pieces.rows, cut.rows))

    @property
    def holder(self) -> str:
        """The type of an input that holds tensors and cannot be copied, such as a cache."""
        return next((type(each).__name__ for each in _objects(self.inputs) if _holds(each, 4)), "")


def _objects(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple) and not is_tensordict(value):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _objects(item)
    elif not (callable(value) or isinstance(value, Tensor) or dataclasses.is_dataclass(value)):
        yield from [value] * (not is_tensordict(value) and hasattr(value, "__dict__"))


def _holds(value: Any, depth: int) -> bool:
    if isinstance(value, Tensor) or is_a(value, "Cache"):
        return True
    items = value if isinstance(value, list | tuple) else getattr(value, "__dict__", {}).values()
    return depth > 0 and any(_holds(item, depth - 1) for item in items)


def _require_dense(tensor: Tensor) -> None:
    if tensor.is_meta:
        raise UserError("An input is on the meta device, and has no data. Pass real values.")
    if not is_dense(tensor):
        raise UserError(
            "An input is a nested, sparse or quantized tensor, which `check_batch` cannot cut "
            "into pieces. Pass it dense, with `mask=` for any padding, and convert it inside "
            "the function."
        )


def rebuilt(
    value: Any,
    edit: Callable[[Tensor], Tensor],
    rows: tuple[int, list[int]] | None = None,
    depth: int = 0,
) -> Any:
    """`value` with `edit` applied to each tensor and array, in new containers of the same types.

    `rows` is the batch's size and the rows to keep, for lists that hold one item a row.
    """
    if depth > DEEPEST:
        raise UserError("An input holds itself, or is nested too deeply. Pass only the batch.")

    def inner(item: Any) -> Any:
        return rebuilt(item, edit, rows, depth + 1)

    if isinstance(value, torch.nn.Parameter):
        return value
    if isinstance(value, Tensor):
        _require_dense(value)
        return edit(value.detach()).requires_grad_(value.requires_grad)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return edit(torch.from_numpy(value.copy())).numpy()
    if is_a(value, "NonTensorData", "MetaData"):
        return value.data
    if is_a(value, "NonTensorStack"):
        return value[rows[1]] if rows else value.clone()
    if is_tensorclass(value):
        return type(value).from_tensordict(inner(value.to_tensordict(retain_none=False)))
    if is_tensordict(value):
        from tensordict import TensorDict

        size = edit(torch.empty(value.batch_size, device="meta")).shape
        entries = {key: inner(item) for key, item in _entries(value)}
        return TensorDict(entries, size, value.device, value.names if any(value.names) else None)
    if isinstance(value, MutableMapping):
        mapping = copy.copy(value)
        for key, item in value.items():
            mapping[key] = inner(item)
        return mapping
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = [field.name for field in dataclasses.fields(value) if field.init]
        return dataclasses.replace(value, **{name: inner(getattr(value, name)) for name in fields})
    if isinstance(value, list) and rows and _holds_rows(value, rows[0]):
        return [rebuilt(value[row], Tensor.clone, None, depth + 1) for row in rows[1]]
    if isinstance(value, list | tuple):
        items = map(inner, value)
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value


def _entries(tensordict: Any) -> list[tuple[str, Any]]:
    try:
        return [(key, tensordict.get(key)) for key in list(tensordict.keys())]
    except RuntimeError:
        raise UserError(
            "An input is a lazy stack whose members differ in shape. Pad it, and pass `mask=`."
        ) from None


def _holds_rows(items: list[Any], rows: int) -> bool:
    """A list of prompts does. `[x, y]` from a DataLoader does not, even with two rows."""
    return len(items) == rows and not all(
        getattr(item, "shape", ())[:1] == (rows,) for item in items
    )
