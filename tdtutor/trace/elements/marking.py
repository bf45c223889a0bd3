"""Give each tensor of a batch its first labels."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tdtutor.adapters.objects import is_a
from tdtutor.adapters.tensordict import is_tensorclass, is_tensordict
from tdtutor.errors import UserError
from tdtutor.render.plain import count, shape_text
from tdtutor.trace.elements import labels as ch
from tdtutor.trace.elements.labels import Labels
from tdtutor.trace.elements.pieces import Description, Pieces, pieces_of

_DEEPEST = 32


class Leaf(NamedTuple):
    value: Any  # a tensor or an array
    path: tuple[str | int, ...]
    row: int | None = None  # if it belongs to one sample of a list or a lazy stack
    rows: int = 0  # how many samples there are


def leaves(value: Any, path: tuple[str | int, ...] = (), *sample: Any) -> Iterator[Leaf]:
    """The tensors and arrays in a value, however it is nested."""
    if len(path) > _DEEPEST:
        raise UserError("A value holds itself, or is nested too deeply. Pass only the batch.")
    items: Any = ()
    if isinstance(value, Tensor | np.ndarray):
        if not isinstance(value, torch.nn.Parameter):
            yield Leaf(value, path, *sample)
    elif is_a(value, "LazyStackedTensorDict") and not is_a(value, "NonTensorStack"):
        for at, member in enumerate(value.tensordicts):
            is_row = value.stack_dim == 0 and not sample
            yield from leaves(member, path, *((at, len(value.tensordicts)) if is_row else sample))
    elif is_tensorclass(value):
        yield from leaves(value._tensordict, path, *sample)
    elif is_tensordict(value) or isinstance(value, Mapping):
        items = value.items()
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        items = ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    elif isinstance(value, torch.distributions.Distribution):
        items = ((key, item) for key, item in vars(value).items() if not key.startswith("_"))
    elif type(value) is list and not sample and _is_samples(value):
        for at, item in enumerate(value):
            yield from leaves(item, (*path, at), at, len(value))
    elif isinstance(value, list | tuple):
        items = zip(getattr(value, "_fields", range(len(value))), value, strict=True)
    for key, item in items:
        yield from leaves(item, (*path, key), *sample)


def _is_samples(items: list[Any]) -> bool:
    """Ragged tensors and dicts are samples. `[x, y]` from a DataLoader is a batch."""
    if len(items) > 1 and all(isinstance(item, Tensor) for item in items):
        is_alike = len({(item.ndim, item.dtype, item.shape[1:]) for item in items}) == 1
        is_ragged = len({item.shape[:1] for item in items}) > 1
        return (is_alike and len(items) > 2) or (is_ragged and len({e.dtype for e in items}) == 1)
    return len(items) > 1 and all(
        isinstance(each, Mapping) or is_tensordict(each) for each in items
    )


def is_dense(value: Any) -> bool:
    return (
        isinstance(value, Tensor)
        and type(value).__torch_dispatch__ is Tensor.__torch_dispatch__
        and value.layout is torch.strided
        and not (value.is_nested or value.is_meta or value.is_quantized)
        and torch._C._has_storage(value)
    )


def describe(found: list[Leaf], said: Description) -> Pieces:
    shapes = [tuple(leaf.value.shape) for leaf in found if leaf.row is None and _has_shape(leaf)]
    samples = next((leaf.rows for leaf in found if leaf.row is not None), None)
    pieces = pieces_of(shapes, said, None if shapes else samples)
    is_described = said.mask is not None or said.ends is not None
    flags = [tuple(leaf.value.shape) for leaf in found if leaf.path in (("mask",), ("ends",))]
    shapes = shapes[: len(shapes) - len(flags)] or shapes
    if is_described and shapes and not _columns(shapes, pieces):
        grid = f"{count(pieces.rows, 'row')} of {count(pieces.steps, 'step')}"
        raise UserError(
            f"`{'mask' if said.mask is not None else 'ends'}` has "
            f"{count(pieces.rows, 'step') if pieces.is_flat else grid}, and no input does: they "
            f"have {', '.join(map(shape_text, shapes[:6]))}. Lay it out as the inputs are. "
            "For time-major data, pass `batch_axis=1`."
        )
    dtypes = {leaf.value.dtype for leaf in found if is_dense(leaf.value)}
    if torch.int64 in dtypes and not any(dtype.is_floating_point for dtype in dtypes):
        pieces.episode_noun = "document"
    return pieces


def _has_shape(leaf: Leaf) -> bool:
    return not getattr(leaf.value, "is_nested", False)


def _columns(shapes: list[tuple[int, ...]], pieces: Pieces) -> dict[int, slice]:
    """For each width that tensors have, its steps: all, or a prompt's and then a completion's."""
    if pieces.time_dim is None:
        fits = any(shape[:1] == (pieces.rows,) for shape in shapes)
        return {1: slice(None)} if fits else {}
    last = max(pieces.row_dim, pieces.time_dim)
    timed = [each for each in shapes if len(each) > last and each[pieces.row_dim] == pieces.rows]
    widths = list(dict.fromkeys(shape[pieces.time_dim] for shape in timed))
    if pieces.steps in widths:
        return {pieces.steps: slice(None)}
    if len(widths) == 2 and sum(widths) == pieces.steps:
        return {widths[0]: slice(widths[0]), widths[1]: slice(widths[0], None)}
    return {}


class Place(NamedTuple):
    """Where one tensor has the batch's rows and steps."""

    row_dim: int
    time_dim: int | None = None
    steps: slice = slice(None)  # of the batch's, which a prompt and a completion share out
    is_by_group: bool = False  # it has one row for each group


class Layout:
    """Tells each tensor's place by its shape. One that has none is shared by all rows."""

    def __init__(self, found: list[Leaf], pieces: Pieces) -> None:
        self.pieces = pieces
        values = [leaf.value for leaf in found if leaf.row is None and _has_shape(leaf)]
        self._columns = _columns([tuple(value.shape) for value in values], pieces)
        counts = [self._count_pad_ids(value) for value in values]
        self._has_pad_id = 1 in counts
        pieces.has_text_as_padding = not self._has_pad_id and any(each > 1 for each in counts)

    def place_of(self, value: Any) -> Place | None:
        pieces, shape = self.pieces, tuple(value.shape)
        row_dim, time_dim = pieces.row_dim, pieces.time_dim
        if shape[row_dim : row_dim + 1] == (pieces.rows,):
            width = shape[time_dim] if time_dim is not None and time_dim < len(shape) else None
            # A prompt may be as wide as the padded reply. It is told apart by having no pad id.
            if width not in self._columns or (self._has_pad_id and self._count_pad_ids(value) > 1):
                return Place(row_dim)
            return Place(row_dim, time_dim, self._columns[width])
        if (dim := _other_row_dim(shape, pieces)) is not None:
            return Place(dim)
        if pieces.group_names and shape[:1] == (len(pieces.group_names),):
            return Place(0, is_by_group=True)
        return None

    def _count_pad_ids(self, value: Any) -> int:
        """How many different tokens stand where the mask is false; 0 if it holds no tokens."""
        pieces = self.pieces
        real = pieces.real.T if pieces.row_dim else pieces.real
        if not is_dense(value) or value.dtype is not torch.int64 or value.shape != real.shape:
            return 0
        if real.all() or _is_flags(value, pieces, (pieces.row_dim, pieces.time_dim)):
            return 0
        return len(np.unique(value.cpu().numpy()[~real]))


def first_labels(
    found: list[Leaf], pieces: Pieces, said: Description, is_drawn: bool
) -> Iterator[tuple[Leaf, Labels]]:
    """Each tensor that has the batch's rows, with its labels."""
    by_step, by_row = pieces.labels(is_drawn)
    layout = Layout(found, pieces)
    for leaf in found:
        tensor = leaf.value
        if not is_dense(tensor) or is_group_ids(tensor, said):
            continue
        if leaf.row is not None and leaf.rows == pieces.rows:
            is_timed = pieces.time_dim is not None and tensor.shape[:1] == (pieces.steps,)
            grid = ch.widened(by_step if is_timed or pieces.is_flat else by_row, 0, pieces.rows)
            time_dim = 0 if is_timed else None
            yield leaf, placed(grid[:, leaf.row : leaf.row + 1], tensor.ndim, None, time_dim)
        elif place := layout.place_of(tensor):
            grid = by_row
            if place.is_by_group:
                grid = by_row[:, np.unique(pieces.owners, return_index=True)[1]]
            elif place.time_dim is not None or pieces.is_flat:
                grid = by_step if by_step.shape[2] == 1 else by_step[:, :, place.steps]
            if _is_flags(tensor, pieces, place[:2]):
                grid = ch.as_flags(grid)
            yield leaf, placed(grid, tensor.ndim, place.row_dim, place.time_dim)


def _other_row_dim(shape: tuple[int, ...], pieces: Pieces) -> int | None:
    """A value for each row beside time-major data, or a recurrent state of [layers, rows, size]."""
    if pieces.row_dim and shape[:1] == (pieces.rows,):
        return 0
    is_state = len(shape) == 3 and shape[1] == pieces.rows and not pieces.is_flat
    return 1 if is_state else None


def placed(grid: Labels, ndim: int, row_dim: int | None, time_dim: int | None) -> Labels:
    shape = [1] * ndim
    for dim, size in zip((row_dim, time_dim), grid.shape[1:], strict=True):
        if dim is not None:
            shape[dim] = size
    if row_dim is not None and time_dim is not None and time_dim < row_dim:
        grid = grid.swapaxes(1, 2)
    return grid.reshape(len(grid), *shape)


def is_group_ids(tensor: Tensor, said: Description) -> bool:
    ids = said.groups
    if not isinstance(ids, Tensor) or (ids.device, ids.dtype) != (tensor.device, tensor.dtype):
        return False
    return tensor.equal(ids)


def _is_flags(tensor: Tensor, pieces: Pieces, dims: tuple[int, int | None]) -> bool:
    """Masks, done flags, positions and ids say where the pieces are. They are no piece's data."""
    if tensor.dtype is torch.bool:
        return True
    if tensor.numel() != pieces.real.size or (dims[1] is None and not pieces.is_flat):
        return False
    if tensor.is_complex() or tensor.requires_grad:
        return False
    values = tensor.detach().movedim(dims[0], 0).reshape(pieces.real.shape).cpu().double().numpy()
    real, episodes = pieces.real, pieces.episodes
    if episodes is None:
        episodes = np.arange(pieces.rows)[:, None].repeat(pieces.steps, 1)
    order = np.argsort(episodes[real], kind="stable")
    inside = np.diff(episodes[real][order]) == 0
    kept = values[real][order]
    if ((values == 0) | (values == 1)).all():
        middle = kept[1:-1][inside[1:] & inside[:-1]]
        if len(np.unique(middle)) < 2 and len(np.unique(values)) == 2:
            return True
    rises = np.diff(kept)[inside]
    if tensor.is_floating_point() or not len(rises):
        return False
    # Positions start anywhere only in a row's first episode, and tokens that count start anywhere.
    is_position = (rises == 1).all() and np.median(kept[np.append(True, ~inside)]) <= 1
    return bool(is_position or (pieces.ends is not None and not rises.any()))
