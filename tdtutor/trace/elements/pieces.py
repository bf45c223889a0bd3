"""How a batch divides into rows, groups, episodes and padding."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tdtutor.errors import UserError
from tdtutor.render.markup import clip
from tdtutor.render.plain import count, shape_text
from tdtutor.trace.elements import labels as ch
from tdtutor.trace.elements.labels import Flags, Labels

Numbers = NDArray[np.int64]

MOST_DRAWN = 12  # pieces that each get a channel of their own, for a picture


@dataclass(frozen=True)
class Description:
    """What the user said of a batch: the keywords of `mark`, `follow` and `check_batch`."""

    mask: Any = None
    ends: Any = None
    groups: Any = None
    causal: bool = False
    batch_axis: int = 0
    time_axis: int = 1

    @property
    def dims(self) -> tuple[int, int]:
        """Of the rows and of time. `batch_axis=1` or `time_axis=0` alone says time-major."""
        dims = self.batch_axis, self.time_axis
        if dims in ((0, 0), (1, 1)):
            return 1, 0
        if dims[0] == dims[1] or not all(type(dim) is int and dim >= 0 for dim in dims):
            raise UserError("`batch_axis` and `time_axis` must be two dims, counted from 0.")
        return dims


@dataclass(eq=False)
class Pieces:
    """A batch as a grid of [rows, steps]. In a flat batch each row is one step."""

    row_dim: int
    time_dim: int | None  # None if a row is not divided
    owners: Numbers  # [rows]: each row's group, or the row itself
    real: Flags  # [rows, steps]
    ends: Flags | None = None
    group_names: tuple[str, ...] = ()
    is_flat: bool = False
    is_causal: bool = False
    episode_noun: str = "episode"  # or "document"
    has_text_as_padding: bool = False  # as when the mask is a loss mask
    units: Numbers | None = None  # [rows, steps]: parts to tell apart in place of the pieces

    @property
    def rows(self) -> int:
        return len(self.real)

    @property
    def steps(self) -> int:
        return self.real.shape[1]

    @property
    def noun(self) -> str:
        return "group" if self.group_names else "row"

    @cached_property
    def episodes(self) -> Numbers | None:
        """[rows, steps], numbered from 0 across the batch."""
        if self.ends is None:
            return None
        owners = self.owners if self.is_flat else np.arange(self.rows).repeat(self.steps)
        order = np.argsort(owners, kind="stable")
        starts = np.diff(owners[order], prepend=-1) != 0
        starts[1:] |= (self.ends & self.real).ravel()[order][:-1]
        numbers = np.empty_like(order)
        numbers[order] = starts.cumsum() - 1
        return numbers.reshape(self.real.shape)

    @property
    def finest(self) -> Numbers:
        """[rows, steps or 1]: the episode or, with no `ends`, the row or group."""
        return self.owners[:, None] if self.episodes is None else self.episodes

    @property
    def size(self) -> int:
        return int(self.finest.max(initial=-1)) + 1

    @property
    def is_divided(self) -> bool:
        """There is something to keep apart."""
        return self.size > 1 or self.is_causal or not self.real.all()

    def labels(self, is_drawn: bool) -> tuple[Labels, Labels]:
        """Those of data with a value for each step, and of data with one for each row."""
        units = self.finest if self.units is None else self.units
        drawn = int(units.max(initial=-1)) + 1
        drawn *= is_drawn and drawn <= MOST_DRAWN
        by_row = np.zeros((ch.CHANNELS + drawn, self.rows, 1), np.int32)
        by_row[ch.HIGHEST, :, 0], by_row[ch.LOWEST, :, 0] = self.owners + 1, ch.TOP - self.owners
        by_row[ch.STEP] = 1
        is_unit = units == np.arange(drawn)[:, None, None]
        is_whole_row = is_unit.all(2, keepdims=True)
        by_row[ch.CHANNELS :] = is_whole_row * (self.episodes is None or self.units is not None)
        if self.time_dim is None and not self.is_flat:
            return by_row, by_row
        by_step = by_row.repeat(self.steps, 2)
        by_step[ch.PADDING] = ~self.real * np.arange(1, self.rows + 1)[:, None]
        if self.episodes is not None:
            by_step[ch.HIGHEST_EPISODE] = (self.episodes + 1) * self.real
            by_step[ch.LOWEST_EPISODE] = (ch.TOP - self.episodes) * self.real
        by_step[ch.CHANNELS :] = is_unit & (self.real | (self.episodes is None))
        if self.is_causal:
            by_step[ch.STEP] += np.arange(self.real.size if self.is_flat else self.steps).reshape(
                (-1, 1) if self.is_flat else -1
            )
        return ch.compact(by_step), by_row

    def name(self, number: int) -> str:
        return f"group {self.group_names[number]}" if self.group_names else f"row {number}"

    def episode_name(self, number: int) -> str:
        rows, steps = np.nonzero((self.episodes == number) & self.real)
        where = f" of row {rows[0]}" if self.rows > 1 else ""
        if self.is_flat:
            steps, where = rows, f" of {self.name(self.owners[rows[0]])}" * bool(self.group_names)
        span = f"steps {steps[0]} to {steps[-1]}" if len(steps) > 1 else f"step {steps[0]}"
        return f"the {self.episode_noun} at {span}{where}"


def pieces_of(shapes: list[tuple[int, ...]], said: Description, rows: int | None = None) -> Pieces:
    """`shapes` are the batch's tensors', in order. `rows` is given for a list of samples."""
    row_dim, time_dim = said.dims
    flags = {
        name: _flags(name, value, is_time_major=time_dim < row_dim)
        for name, value in (("mask", said.mask), ("ends", said.ends))
        if value is not None
    }
    if len({each.shape for each in flags.values()}) > 1:
        raise UserError("`mask` and `ends` differ in shape. Give each one flag for every position.")
    groups = said.groups.tolist() if hasattr(said.groups, "tolist") else said.groups
    first = next(iter(flags.values()), None)
    is_flat = first is not None and first.ndim == 1
    if first is not None:
        rows, steps = (len(first), 1) if is_flat else first.shape
    else:
        sizes = [shape[row_dim] for shape in shapes if len(shape) > row_dim]
        if rows is None and not sizes:
            raise UserError(
                f"No tensor has a dim {row_dim} to take for the rows. Pass the batch's tensors, "
                "or a TensorDict, dict or list that holds them."
            )
        if rows is None:
            rows = len(groups) if isinstance(groups, list) and len(groups) in sizes else sizes[0]
        timed = (each for each in shapes if len(each) > max(row_dim, time_dim))
        steps = next((each[time_dim] for each in timed if each[row_dim] == rows), 0)
        if said.causal and not steps:
            raise UserError(f"`causal=True` needs a tensor with steps on dim {time_dim}.")
        steps = steps if said.causal else 1
    real = flags.get("mask", np.ones((rows, steps), bool)).reshape(rows, steps)
    if real.size and not real.any():
        raise UserError("`mask` is false everywhere. It must be true on the real positions.")
    ends = flags["ends"].reshape(rows, steps) if "ends" in flags else None
    owners, names = _numbered(groups, rows)
    if is_flat and ends is not None and not names:
        owners = np.zeros_like(owners)  # one long trajectory
    is_timed = not is_flat and (bool(flags) or said.causal)
    dims = (0 if is_flat else row_dim), (time_dim if is_timed else None)
    return Pieces(*dims, owners, real, ends, names, is_flat, bool(said.causal))


def _flags(name: str, value: Any, is_time_major: bool) -> Flags:
    try:
        flags = torch.as_tensor(value).detach().cpu().double().numpy()
    except (TypeError, ValueError, RuntimeError):
        raise UserError(
            f"`{name}` is a {type(value).__name__}. It must be a tensor of flags, such as "
            "`tokens != pad_id` or `batch['next', 'done']`."
        ) from None
    if flags.ndim > 1 and flags.shape[-1] == 1:
        flags = flags[..., 0]  # as TorchRL keeps them
    if flags.ndim not in (1, 2):
        raise UserError(
            f"`{name}` has shape {shape_text(flags.shape)}. It needs one flag for each row and "
            "step: reduce or flatten its other dims."
        )
    if not ((flags == 0) | (flags == 1)).all():
        meaning = "on real positions" if name == "mask" else "on each episode's last step"
        raise UserError(f"`{name}` holds values other than 0 and 1. It must be true {meaning}.")
    return (flags.T if is_time_major else flags) != 0


def _numbered(groups: Any, rows: int) -> tuple[Numbers, tuple[str, ...]]:
    """Each row's group as a number, and each number's name."""
    if groups is None:
        return np.arange(rows), ()
    if not isinstance(groups, list | tuple) or len(groups) != rows:
        raise UserError(
            f"`groups` needs one label for each of the {count(rows, 'row')}, such as [0, 0, 1, 1]."
        )
    try:
        ids = dict.fromkeys(groups)
    except TypeError:
        raise UserError("`groups` must be a flat list of numbers or of strings.") from None
    is_index = set(ids) == set(range(len(ids)))  # into a tensor with one row for each group
    numbers = {each: at for at, each in enumerate(sorted(ids) if is_index else ids)}
    names = tuple(clip(str(each), 16) for each in numbers)
    return np.array([numbers[each] for each in groups], np.int64), names
