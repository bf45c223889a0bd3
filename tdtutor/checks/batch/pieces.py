"""How a batch divides into rows, groups and episodes."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from tdtutor.errors import UserError
from tdtutor.render.markup import clip
from tdtutor.render.plain import count, noun_for, shape_text

Axes = tuple[int | None, int | None]  # of the rows and of time, in one tensor

_TOKENS = (torch.int32, torch.int64)


@dataclass(frozen=True)
class Piece:
    """A part of the batch that can be run alone."""

    name: str
    rows: list[int]
    steps: slice | None = None


@dataclass(frozen=True)
class Grid:
    """The batch as cells of [rows, steps]. With no mask and no ends, a row is one cell."""

    rows: int
    row_axis: int | None  # None for one long trajectory
    time_axis: int | None  # None with no mask and no ends
    real: Tensor
    ends: Tensor | None
    groups: Tensor | None  # numbered from 0
    group_names: tuple[str, ...]
    spares_unpadded: bool = False  # tokens with no pad id where the mask is false have no time axis

    @property
    def steps(self) -> int:
        return self.real.shape[1]

    def axes_of(self, shape: tuple[int, ...]) -> Axes:
        """Tensors are told apart by size alone. One with neither axis is shared by all rows."""

        def has(axis: int | None, size: int) -> bool:
            return axis is not None and axis < len(shape) and shape[axis] == size

        time_axis = self.time_axis if has(self.time_axis, self.steps) else None
        if has(self.row_axis, self.rows):
            return self.row_axis, time_axis
        if self.row_axis is None or has(self.row_axis, 1):
            return None, time_axis
        # A value for each row, beside time-major data.
        return (0, None) if has(0, self.rows) else (None, None)

    def axes_of_input(self, tensor: Tensor) -> Axes:
        row_axis, time_axis = self.axes_of(tensor.shape)
        is_spared = self.spares_unpadded and self.count_pad_ids(tensor) > 1
        return row_axis, None if is_spared else time_axis

    def count_pad_ids(self, tensor: Tensor) -> int:
        """How many different tokens stand where the mask is false; 0 if it holds no tokens."""
        axes = self.axes_of(tensor.shape)
        if None in axes or tensor.ndim != 2 or tensor.is_meta or tensor.dtype not in _TOKENS:
            return 0
        tokens = cells_first(tensor, axes).cpu()
        return len(tokens[~self.real].unique()) if len(tokens.unique()) > 2 else 0


def cells_first(tensor: Tensor, axes: Axes) -> Tensor:
    """A view as [rows, steps, ...], with an axis of one for either that it lacks."""
    present = tuple(axis for axis in axes if axis is not None)
    view = tensor.movedim(present, tuple(range(len(present))))
    for place, axis in enumerate(axes):
        view = view.unsqueeze(place) if axis is None else view
    return view


@dataclass(frozen=True)
class Partition:
    """The piece that each cell belongs to. Pieces are numbered from 0."""

    kind: Literal["row", "group", "episode"]
    owner: Tensor
    grid: Grid

    @property
    def size(self) -> int:
        return int(self.owner.max()) + 1

    def cells(self, number: int) -> Tensor:
        return (self.owner == number) & self.grid.real

    def piece(self, number: int) -> Piece:
        cells = self.owner == number
        rows = cells.any(1).nonzero()[:, 0].tolist()
        if self.kind == "row":
            return Piece(f"row {rows[0]}", rows)
        if self.kind == "group":
            listed = ", ".join(map(str, rows[:4])) + (", …" if len(rows) > 4 else "")
            return Piece(
                f"group {self.grid.group_names[number]} ({noun_for(len(rows), 'row')} {listed})",
                rows,
            )
        steps = (cells & self.grid.real).any(0).nonzero()[:, 0].tolist()
        span = f"steps {steps[0]} to {steps[-1]}" if len(steps) > 1 else f"step {steps[0]}"
        where = "" if self.grid.row_axis is None else f" of row {rows[0]}"
        return Piece(f"the episode at {span}{where}", rows, slice(steps[0], steps[-1] + 1))


def rows_or_groups(grid: Grid) -> Partition:
    if grid.groups is None:
        return Partition("row", torch.arange(grid.rows)[:, None].expand_as(grid.real), grid)
    return Partition("group", grid.groups[:, None].expand_as(grid.real), grid)


def partitions_of(grid: Grid) -> list[Partition]:
    """Rows or groups, then episodes. A batch in one piece has nothing to keep apart."""
    found = [rows_or_groups(grid)] if grid.rows else []
    if grid.ends is not None:
        real_so_far = grid.real.cumsum(1)
        starts = (real_so_far == 1) & grid.real
        starts[:, 1:] |= grid.ends[:, :-1] & grid.real[:, :-1] & grid.real[:, 1:]
        owner = starts.flatten().cumsum(0).view_as(starts) - 1
        if starts.sum(1).max() > 1:
            found.append(Partition("episode", owner.where(real_so_far > 0, -1), grid))
    return [partition for partition in found if partition.size > 1]


def make_grid(shapes: list[tuple[int, ...]], mask: Any, ends: Any, groups: Any, axes: Axes) -> Grid:
    """`shapes` are the inputs' own, in order."""
    row_axis, time_axis = axes
    if row_axis is None:
        row_axis = 1 if time_axis == 0 else 0
    if time_axis is None:
        time_axis = 1 if row_axis == 0 else 0
    if row_axis == time_axis or not all(type(n) is int and n >= 0 for n in (row_axis, time_axis)):
        raise UserError("`batch_axis` and `time_axis` must be two different axes, counted from 0.")
    flags = {
        name: _flags(name, value, time_first=time_axis < row_axis)
        for name, value in (("mask", mask), ("ends", ends))
        if value is not None
    }
    if len({each.shape for each in flags.values()}) > 1:
        raise UserError("`mask` and `ends` differ in shape. Give each one flag for every position.")
    first = next(iter(flags.values()), None)
    if first is None:
        rows = next((shape[row_axis] for shape in shapes if len(shape) > row_axis), None)
        if rows is None:
            raise UserError(
                f"No input has an axis {row_axis} to take for the rows. Pass the batch after the "
                "function, as in `check_batch(model, observations)`."
            )
        real = torch.ones(rows, 1, dtype=torch.bool)
        return Grid(rows, row_axis, None, real, None, *_numbered(groups, rows))
    is_flat = first.ndim == 1
    if is_flat and mask is not None:
        raise UserError(
            f"`mask` has shape {shape_text(first.shape)}. It needs a flag for every row and step."
        )
    flags = {name: torch.atleast_2d(each) for name, each in flags.items()}
    real = flags.get("mask", torch.ones_like(torch.atleast_2d(first)))
    places: Axes = (None, 0) if is_flat else (row_axis, time_axis)
    grid = Grid(
        len(real), places[0], places[1], real, flags.get("ends"), *_numbered(groups, len(real))
    )
    if not any(grid.axes_of(shape) == (grid.row_axis, grid.time_axis) for shape in shapes):
        raise UserError(
            f"`{next(iter(flags))}` has {count(grid.rows, 'row')} of {count(grid.steps, 'step')}, "
            f"and no input does: they have {', '.join(map(shape_text, shapes[:6])) or 'no tensor'}."
            " Lay it out as the inputs are. For time-major data, pass `batch_axis=1`."
        )
    if not real.any():
        raise UserError("`mask` is false everywhere. It must be true on the real positions.")
    return grid


def _flags(name: str, value: Any, time_first: bool) -> Tensor:
    flags = _tensor(name, value)
    if flags.ndim > 1 and flags.shape[-1] == 1:
        flags = flags.squeeze(-1)  # as TorchRL keeps them
    if flags.ndim not in (1, 2):
        raise UserError(
            f"`{name}` has shape {shape_text(flags.shape)}. It needs one flag for each row and "
            "step: reduce or flatten its other axes."
        )
    if not ((flags == 0) | (flags == 1)).all():
        meaning = "on real positions" if name == "mask" else "on each episode's last step"
        raise UserError(f"`{name}` holds values other than 0 and 1. It must be true {meaning}.")
    return flags.bool().t() if time_first else flags.bool()


def _numbered(groups: Any, rows: int) -> tuple[Tensor | None, tuple[str, ...]]:
    """Each row's group as a number, and each number's label."""
    if groups is None:
        return None, ()
    labels = groups.tolist() if hasattr(groups, "tolist") else groups
    if not isinstance(labels, list | tuple) or len(labels) != rows:
        raise UserError(
            f"`groups` needs one label for each of the {count(rows, 'row')}, such as [0, 0, 1, 1]."
        )
    try:
        numbers = {label: number for number, label in enumerate(sorted(set(labels)))}
    except TypeError:
        raise UserError("`groups` must be a flat list of numbers or of strings.") from None
    return torch.tensor([numbers[label] for label in labels]), tuple(
        clip(str(each), 16) for each in numbers
    )


def _tensor(name: str, value: Any) -> Tensor:
    try:
        return torch.as_tensor(value).detach().cpu()
    except (TypeError, ValueError, RuntimeError):
        raise UserError(
            f"`{name}` is a {type(value).__name__}. It must be a tensor of flags, such as "
            "`tokens != pad_id` or `batch['next', 'done']`."
        ) from None
