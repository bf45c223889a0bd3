"""Copies of the inputs: one piece of them, some cells changed, or more padding."""

import copy
import dataclasses
from collections.abc import Callable, MutableMapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tdtutor.adapters.objects import is_a
from tdtutor.adapters.tensordict import is_tensorclass, is_tensordict
from tdtutor.checks.batch.pieces import Grid, Piece, cells_first
from tdtutor.checks.batch.undoing import tensors_in
from tdtutor.errors import UserError
from tdtutor.layout.describing import DEEPEST

Inputs = tuple[Any, ...]

EXTRA_PADDING = 2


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
        if value.is_meta:
            raise UserError("An input is on the meta device, and has no data. Pass real values.")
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


def shapes_in(inputs: Inputs) -> list[tuple[int, ...]]:
    """The shape of every tensor, in order. Refuses those that cannot be cut into pieces."""
    shapes = []

    def note(tensor: Tensor) -> Tensor:
        if tensor.is_nested or tensor.layout != torch.strided or tensor.is_quantized:
            raise UserError(
                "An input is a nested, sparse or quantized tensor, which `check_batch` cannot cut "
                "into pieces. Pass it dense, with `mask=` for any padding, and convert it inside "
                "the function."
            )
        shapes.append(tuple(tensor.shape))
        return tensor

    first = inputs[0] if inputs else None
    if isinstance(first, list) and len({item.shape[:1] for item in tensors_in(first)}) > 1:
        raise UserError(
            "The first input is a list of tensors that differ in length. Stack or pad them."
        )
    rebuilt(inputs, note)
    return shapes


def count_timed_data(inputs: Inputs, grid: Grid) -> int:
    """How many tensors have a time axis, other than masks, flags and positions."""
    found = []

    def note(tensor: Tensor) -> Tensor:
        axes = grid.axes_of_input(tensor)
        if axes[1] is not None and not tensor.is_meta:
            found.append(not _marks_the_pieces(cells_first(tensor, axes), grid))
        return tensor

    rebuilt(inputs, note)
    return sum(found)


def has_unpadded_tokens(inputs: Inputs, grid: Grid) -> bool:
    """Some tokens are padded as the mask says and others are not, as replies and prompts are."""
    counts = set()

    def note(tensor: Tensor) -> Tensor:
        counts.add(min(grid.count_pad_ids(tensor), 2))
        return tensor

    rebuilt(inputs, note)
    return counts >= {1, 2}


def alone(inputs: Inputs, grid: Grid, piece: Piece) -> Inputs:
    def cut(tensor: Tensor) -> Tensor:
        row_axis, time_axis = grid.axes_of_input(tensor)
        if time_axis is not None and piece.steps:
            tensor = tensor[(slice(None),) * time_axis + (piece.steps,)]
        if row_axis is not None:
            tensor = tensor[(slice(None),) * row_axis + (piece.rows,)]
        return tensor.clone(memory_format=torch.contiguous_format)

    return rebuilt(inputs, cut, (grid.rows, piece.rows))


def changed(inputs: Inputs, grid: Grid, *parts: Tensor) -> Inputs:
    """Other values in each part's cells, taken from the rest of the data so tokens stay valid."""
    moves = []
    for cells in parts:
        own, others = cells.nonzero(), (grid.real & ~cells).nonzero()
        # Half a turn away, since neighbours are often alike.
        lent = others[(torch.arange(len(own)) + len(others) // 2) % len(others)]
        moves.append((own, lent, (cells == grid.real).all(1)[own[:, 0]]))

    def replace(tensor: Tensor) -> Tensor:
        result = tensor.clone()
        row_axis, time_axis = axes = grid.axes_of_input(tensor)
        is_shared = row_axis is None and (grid.row_axis is not None or time_axis is None)
        if tensor.is_meta or is_shared:
            return result
        data, target = cells_first(tensor, axes), cells_first(result, axes)
        is_by_row = time_axis is None and grid.time_axis is not None
        # Beside data over time, a float for each row is a first state, and an integer a length.
        if _marks_the_pieces(data, grid) or (is_by_row and not tensor.is_floating_point()):
            return result
        for own, lent, in_whole_row in moves:
            if is_by_row:
                own, lent = (each[in_whole_row] * torch.tensor([1, 0]) for each in (own, lent))
            target[own.unbind(1)] = _unlike(data[own.unbind(1)], data[lent.unbind(1)], data)
        for separator in _separators(data, grid):
            target.copy_(data.where((data == separator) | (target == separator), target))
        return result

    return rebuilt(inputs, replace)


def more_padded(inputs: Inputs, grid: Grid, on_the_left: bool) -> Inputs:
    """Every row with more of the padding that some row already has on that side."""
    edge = 0 if on_the_left else -1
    padded_row = int((~grid.real[:, edge]).nonzero()[0])

    def pad(tensor: Tensor) -> Tensor:
        row_axis, time_axis = grid.axes_of_input(tensor)
        if time_axis is None:
            return tensor.clone()
        padding = tensor.narrow(time_axis, edge, 1)
        if row_axis is not None:
            padding = padding.narrow(row_axis, padded_row, 1).expand_as(padding)
        extra = [padding] * EXTRA_PADDING
        return torch.cat([*extra, tensor] if on_the_left else [tensor, *extra], time_axis)

    return rebuilt(inputs, pad)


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


def _unlike(own: Tensor, lent: Tensor, view: Tensor) -> Tensor:
    """`lent`, with other values still wherever it equals `own`, as rewards of 0 or 1 often do."""
    if own.numel() == 0 or not (alike := _same_cells(own, lent)).any():
        return lent
    pool = view.flatten(0, 1)
    differing = pool[~_same_cells(pool, pool[:1])]
    if len(differing) == 0:
        return lent / 2 if lent.is_floating_point() else lent
    lent[alike] = pool[0]
    lent[_same_cells(own, lent)] = differing[0]
    return lent


def _separators(data: Tensor, grid: Grid) -> list[Tensor]:
    """A token that ends or starts every episode, from which the function may find them."""
    if grid.ends is None or data.is_floating_point() or data.shape != grid.ends.shape:
        return []
    at_edges = data[grid.ends].unique(), data[:, 1:][grid.ends[:, :-1]].unique()
    return [values[0] for values in at_edges if len(values) == 1]


def _same_cells(first: Tensor, second: Tensor) -> Tensor:
    return (first == second).reshape(len(first), -1).all(1)


def _marks_the_pieces(view: Tensor, grid: Grid) -> bool:
    """Masks, flags, positions and ids say where the pieces are, so they must stay as they are."""
    if view.shape[2:].numel() != 1:
        return view.dtype == torch.bool and grid.time_axis is not None
    values = view.reshape(view.shape[:2]).cpu()
    if grid.groups is not None and values.shape[1] == 1 and not values.is_floating_point():
        first_of_group = torch.zeros_like(values).index_copy(0, grid.groups, values)
        if torch.equal(first_of_group[grid.groups], values):
            return True
    if grid.time_axis is None or values.shape != grid.real.shape:
        return False
    if values.dtype == torch.bool:
        return True
    inside = grid.real[:, 1:] & grid.real[:, :-1]
    edges = ~grid.real
    if grid.ends is not None:
        inside = inside & ~grid.ends[:, :-1]
        edges = edges | grid.ends | grid.ends.roll(1, 1)
        edges[:, 0] = True
    away = values[~edges]
    if (values == 0).any() and ((values == 0) | (values == 1)).all() and len(away.unique()) < 2:
        return True
    rises = values.diff(dim=1)[inside]
    return not values.is_floating_point() and (not rises.any() or bool((rises == 1).all()))
