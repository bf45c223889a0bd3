"""Cut a snapshot down to a grid of cells, around the pieces that show the fault."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tdtutor.checks.follow.snapshots import Shot, Snapshot, time_dim_of
from tdtutor.records import GAP, Cell, Grid
from tdtutor.render.markup import clip
from tdtutor.render.plain import count, noun_for, shape_text
from tdtutor.trace.elements import labels as ch
from tdtutor.trace.elements.events import STRONG, Event, Events
from tdtutor.trace.elements.flow import Batch
from tdtutor.trace.elements.follower import Leak
from tdtutor.trace.elements.labels import Labels

_FEWEST = 4  # positions that are shown, with those at fault
_TALLEST = 4  # A longer column is drawn as a row.


class Room(NamedTuple):
    blocks: int
    rows: int
    columns: int


class Cutter:
    """Numbers the pieces across batches: one that is marked again keeps its letter and colour."""

    def __init__(self, room: Room, leaks: Sequence[Leak], events: Events) -> None:
        self.names: dict[int, str] = {}
        self.noun = "row"
        self._room, self._events = room, events
        self._numbers: dict[tuple[Batch, int], int] = {}
        self._leaks: set[Event] = {leak.event for leak in leaks}
        self._wanted: dict[Batch, list[int]] = {}
        for leak in leaks[:1]:
            highest, lowest = _extremes(leak.example, leak.batch)
            rows = [leak.example[ch.PADDING] - 1] * (leak.batch.pieces.ends is None)
            self._wanted[leak.batch] = [int(n) for n in (highest, lowest, *rows) if n >= 0]

    def grids(self, shot: Shot) -> list[Grid]:
        name = clip(shot.name, 48)
        if not shot.parts:
            return [Grid(name, "", ())]
        return [self._entries(name, shot)] if shot.entries else self._tensor(name, shot.parts[0])

    def _tensor(self, name: str, part: Snapshot) -> list[Grid]:
        shape, ndim = shape_text(part.shape), len(part.dims)
        if 0 in part.shape:
            return [Grid(name, shape, (), "empty")]
        if part.written is not None and not part.written.any() and part.labels is None:
            return [Grid(name, shape, (), "not filled yet")]
        if ndim == 2 and part.shape[part.dims[1]] == 1 and part.shape[part.dims[0]] > _TALLEST:
            arrays = part.values, part.labels, part.written
            values, labels, written = (each if each is None else each[..., 0] for each in arrays)
            lying = replace(part, dims=part.dims[:1], values=values, labels=labels, written=written)
            grid = self._tensor(name, lying)[0]
            return [grid._replace(note=", ".join(filter(None, ["on its side", grid.note])))]
        limits = self._room[3 - ndim :] if ndim < 3 else (self._room.blocks, *[self._room.rows] * 2)
        picks = [self._picks(part, at, most) for at, most in enumerate(limits)]
        notes = [
            f"{len(kept)} of {part.shape[dim]:,} along dim {dim}"
            for kept, dim in zip(picks, part.dims, strict=True)
            if len(kept) < part.shape[dim]
        ]
        if part.folded > 1:
            folded = [d for d, size in enumerate(part.shape) if size > 1 and d not in part.dims]
            along = f"{noun_for(len(folded), 'dim')} {', '.join(map(str, folded))}"
            is_last = folded[0] > max(part.dims, default=-1)
            notes.append(f"a cell is {part.folded:,} values" + f" along {along}" * (not is_last))
        spans = [_with_gaps(k, part.shape[dim]) for k, dim in zip(picks, part.dims, strict=True)]

        def row(*before: int) -> tuple[Cell, ...]:
            return tuple(GAP if at is None else self._cell(part, (*before, at)) for at in spans[-1])

        def rows(*before: int) -> tuple[tuple[Cell, ...], ...]:
            return tuple((GAP,) if at is None else row(*before, at) for at in spans[-2])

        note = ", ".join(notes)
        if ndim < 3:
            cells = rows() if ndim == 2 else (row() if ndim else (self._cell(part, ()),),)
            return [Grid(name, shape, cells, note)]
        lead = ":, " * part.dims[0]
        grids = [Grid(f"{name}[{lead}{at}]", "", rows(at)) for at in picks[0]]
        return [grids[0]._replace(shape=f"of {shape}", note=note), *grids[1:]]

    def _entries(self, name: str, shot: Shot) -> Grid:
        """Single numbers make a strip. Longer entries make a row each, as long as it is."""
        parts = dict(zip(shot.entries, shot.parts, strict=True))
        usual, votes = Counter(part.shape for part in shot.parts).most_common(1)[0]
        odd = [at for at, part in parts.items() if part.shape != usual]
        has_majority = votes > len(parts) / 2
        is_strip = all(math.prod(part.shape) == 1 for part in shot.parts)
        wanted = {n for part in shot.parts for n in self._wanted.get(part.batch, ())}  # type: ignore[arg-type]
        scores = np.zeros(shot.total)
        for at in [*odd[:1], *(each for each in parts if each in wanted)]:
            scores[max(at - 1, 0) : at + 2] += 1
            scores[at] += 2
        kept = _best(scores, self._room.columns if is_strip else self._room.rows)
        rows, ends = [], []
        for entry in _with_gaps(kept, shot.total):
            cells: tuple[Cell, ...] = (GAP,) if entry is None else (Cell("none"),)
            if part := parts.get(-1 if entry is None else entry):
                cells = self._entry(part)
                if has_majority and entry in odd:
                    cells = tuple(cell._replace(is_odd=cell != GAP) for cell in cells)
            rows.append(cells)
            ends.append(shape_text(part.shape) if part and odd else "")
        notes = [f"{len(kept)} shown"] * (len(kept) < shot.total)
        if odd and (has_majority or is_strip):
            first = f"entry {odd[0]} is {shape_text(parts[odd[0]].shape)}"
            more = f", and {len(odd) - 1} more differ" * (len(odd) > 1)
            notes.insert(0, f"{first} among {shape_text(usual)}{more}")
        shape = count(shot.total, "entry") + f" of {shape_text(usual)}" * (not odd)
        if is_strip:
            return Grid(name, shape, (sum(rows, ()),), ", ".join(notes))
        return Grid(name, shape, tuple(rows), ", ".join(notes), tuple(ends))

    def _entry(self, part: Snapshot) -> tuple[Cell, ...]:
        if 0 in part.shape:
            return ()
        if not part.dims:
            return (self._cell(part, ()),)
        size = part.shape[part.dims[0]]
        kept = self._picks(part, 0, self._room.columns)
        if len(kept) < size:  # Its last element shows where a ragged row ends.
            kept = sorted({*kept[:-1], size - 1})
        return tuple(
            GAP if at is None else self._cell(part, (at,)) for at in _with_gaps(kept, size)
        )

    def _picks(self, part: Snapshot, axis: int, most: int) -> list[int]:
        """Positions along one axis: those of the pieces at fault, and where a piece ends."""
        size = part.shape[part.dims[axis]]
        if size <= most:
            return list(range(size))
        scores = np.zeros(size)
        others = tuple(at for at in range(len(part.dims)) if at != axis)
        if part.values is not None and part.values.dtype.kind == "f" and part.written is None:
            scores[np.flatnonzero(np.isnan(part.values).any(others))[:1]] += 16
        # A tensor with no labels is cut as the batch at fault is, so that the two line up.
        batch = part.batch or next(iter(self._wanted), None)
        if batch is None:
            return _best(scores, most)
        if part.dims[axis] == time_dim_of(part.shape, batch):
            start = int(np.clip(self._first_edge(batch) - most // 2, 0, size - most))
            scores[start : start + most] += 1
            return _best(scores, most)
        wanted = self._wanted.get(batch, [])
        if size == batch.pieces.rows:
            scores += 4 * np.isin(batch.pieces.finest, wanted).any(1)
        if part.labels is not None and part.labels.shape[axis + 1] > 1:
            highest, lowest = _extremes(part.labels, batch)
            is_wanted = np.isin(highest, wanted) | np.isin(lowest, wanted)
            scores += 4 * is_wanted.any(others) + 4 * np.isin(lowest, wanted).all(others)
            kinds = np.stack([highest, part.labels[ch.PADDING] > 0])
            edges = np.diff(kinds, axis=axis + 1).any(0).any(others)
            if edges.mean() < 0.5:
                scores += np.convolve(edges, [1, 2, 2, 1])[1:-1].clip(max=2)
        at_fault = int((scores >= 4).sum())
        return _best(scores, min(most, max(at_fault, _FEWEST)) if at_fault else most)

    def _first_edge(self, batch: Batch) -> int:
        """The step at which a piece at fault ends. Every line shows the same steps around it."""
        pieces = batch.pieces
        owners = np.where(pieces.real, pieces.finest, -1)
        is_wanted = np.isin(owners, self._wanted.get(batch, owners))
        edges = (np.diff(owners) != 0) & (is_wanted[:, 1:] | is_wanted[:, :-1])
        between = edges & is_wanted[:, 1:] & is_wanted[:, :-1]
        steps = np.flatnonzero((between if between.any() else edges).any(0))
        return int(steps[0]) + 1 if len(steps) else 0

    def _cell(self, part: Snapshot, at: tuple[int, ...]) -> Cell:
        text = "" if part.values is None else value_text(part.values[at].item())
        text += "…" * (part.folded > 1)
        labels = None
        if part.labels is not None:
            spot = (i if n > 1 else 0 for i, n in zip(at, part.labels.shape[1:], strict=True))
            index: Any = (slice(None), *spot)
            labels = part.labels[index]
        if labels is None or part.batch is None or not labels.any():
            return Cell(text if part.written is None or part.written[at] else "")
        highest, lowest = map(int, _extremes(labels, part.batch))
        exact = np.flatnonzero(labels[ch.CHANNELS :]).tolist() if part.batch.is_exact else []
        owners = sorted({*exact, highest, lowest} - {-1})
        code = int(labels[ch.LEAK])
        return Cell(
            text,
            tuple(self._number(part.batch, owner) for owner in owners),
            may_have_more=not exact and highest - lowest > 1,
            is_padding=bool(labels[ch.PADDING]),
            has_padding=bool(labels[ch.PADDING_LEAK]) and not labels[ch.PADDING],
            is_odd=code >= STRONG and len(owners) < 2 and self._events.of(code) in self._leaks,
        )

    def _number(self, batch: Batch, own: int) -> int:
        if (batch, own) not in self._numbers:
            pieces = batch.pieces
            name = pieces.name(own) if pieces.ends is None else pieces.episode_name(own)
            name = name.removeprefix(f"the {pieces.episode_noun} at ")
            if re.fullmatch("group .*[^-.0-9].*", name):  # The user's own words need no noun.
                name = name.removeprefix("group ")
            self.noun = pieces.noun if pieces.ends is None else pieces.episode_noun
            number = next((n for n, each in self.names.items() if each == name), None)
            if number is None:
                number = max(self.names) + 1 if own in self.names else own
            self._numbers[batch, own], self.names[number] = number, name
        return self._numbers[batch, own]


def value_text(value: Any) -> str:
    """Few digits, rounded twice, so that another CPU's last bits change nothing."""
    if isinstance(value, bool):
        return "T" if value else "F"
    if isinstance(value, complex):
        return f"{value_text(value.real)}{'-+'[value.imag > -1e-5]}{value_text(abs(value.imag))}j"
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else str(value)
    if abs(value) < 1e5 and (isinstance(value, int) or value == round(value)):
        return str(int(value))
    value = float(f"{value:.4g}")
    if abs(value) < 1e-5:
        return "0"
    if not 0.005 <= abs(value) < 1e5:
        mantissa, exponent = f"{value:.0e}".split("e")
        return f"{mantissa}e{int(exponent)}"
    digits = 2 if abs(value) < 10 else int(abs(value) < 100)
    return f"{round(value, digits):g}"


def _extremes(labels: Labels, batch: Batch) -> tuple[NDArray[Any], NDArray[Any]]:
    """The highest and the lowest piece that reached each element, or -1."""
    high = ch.HIGHEST if batch.pieces.ends is None else ch.HIGHEST_EPISODE
    return labels[high] - 1, np.where(labels[high + 1] > 0, ch.TOP - labels[high + 1], -1)


def _best(scores: NDArray[Any], most: int) -> list[int]:
    return sorted(np.argsort(-scores, kind="stable")[:most].tolist())


def _with_gaps(kept: Iterable[int], size: int) -> list[int | None]:
    spans: list[int | None] = []
    last = -1
    for at in kept:
        spans += [None, at] if at > last + 1 else [at]
        last = at
    return spans + [None] * (last < size - 1)
