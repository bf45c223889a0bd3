"""The influence map: which results each of a few rows, or steps of one row, reaches."""

from dataclasses import replace

import numpy as np

from tdtutor.checks.batch.calling import Seen
from tdtutor.render.influence import InfluenceMap, Line, Reach
from tdtutor.trace.elements import labels as ch
from tdtutor.trace.elements.labels import Flags
from tdtutor.trace.elements.pieces import MOST_DRAWN, Numbers, Pieces

_MOST_ROWS = 6


def units_around(pieces: Pieces, row: int | None = None, by_step: bool | None = None) -> Numbers:
    """Numbers the rows, or one row's steps, that the map shows. Other cells get -1."""
    units = np.full(pieces.real.shape, -1)
    if by_step is None:
        by_step = pieces.is_causal or pieces.size > len(np.unique(pieces.owners))
    if by_step and not pieces.is_flat:
        borders = (np.diff(np.broadcast_to(pieces.finest, units.shape)) != 0) & pieces.real[:, 1:]
        row = int(borders.sum(1).argmax()) if row is None else row
        steps = _around(np.flatnonzero(pieces.real[row]), borders[row].argmax() + 1, MOST_DRAWN)
        units[row, steps] = range(len(steps))
        return units
    most = MOST_DRAWN if pieces.group_names or pieces.is_flat else _MOST_ROWS
    rows = _around(np.flatnonzero(pieces.real.any(1)), row or 0, most)
    units[rows] = np.arange(len(rows))[:, None]
    return units


def _around(numbers: Numbers, centre: int, most: int) -> Numbers:
    start = max(0, min(int((numbers < centre).sum()) - most // 2, len(numbers) - most))
    return numbers[start : start + most]


def influence(pieces: Pieces, seen: dict[str, Seen]) -> InfluenceMap | None:
    units = pieces.units
    assert units is not None
    rows, steps = np.nonzero(units >= 0)
    by_step = len(set(rows)) == 1 < len(set(units[rows, steps]))
    places = list(dict.fromkeys(steps if by_step else rows))
    if (reached := _reached(pieces, seen, by_step, len(places))) is None:
        return None
    is_timed = by_step or pieces.is_flat
    owners = np.broadcast_to(pieces.finest if is_timed else pieces.owners[:, None], units.shape)
    outside = (units < 0) & pieces.real
    noun, lines, own = "step" if is_timed else "row", [], []
    for number, place in enumerate(places):
        own.append(owner := owners[units == number][0])
        hit = reached[number] & pieces.real
        leaked = hit & (owners != owner)
        if pieces.is_causal and by_step:
            leaked |= hit & (np.arange(pieces.steps) < place)
        cells = [units == other for other in range(len(places))] + [outside] * int(outside.any())
        group = (
            f" (group {pieces.group_names[owner]})" if pieces.group_names and not is_timed else ""
        )
        lines.append(
            Line(f"{noun} {place}{group}", tuple(_reach(hit[c], leaked[c]) for c in cells))
        )
    walls = {at for at in range(1, len(own)) if own[at] != own[at - 1]}
    piece = pieces.episode_noun if is_timed and pieces.ends is not None else pieces.noun
    has_walls = piece != "row" and len(walls) < len(set(own))  # not if groups take turns
    return InfluenceMap(
        f"step of row {rows[0]}" if by_step else noun,
        (*map(str, places), *["others"] * int(outside.any())),
        tuple(lines),
        piece,
        frozenset(walls if has_walls else ()),
    )


def _reached(pieces: Pieces, seen: dict[str, Seen], by_step: bool, units: int) -> Flags | None:
    """[unit, rows, steps]. None if no result has the batch's rows, as a loss has not."""
    found = []
    for shape, labels, row_dim in seen.values():
        time_dim = pieces.time_dim if by_step else None
        has_steps = time_dim is None or shape[time_dim : time_dim + 1] == (pieces.steps,)
        if labels is None or row_dim is None or not has_steps or row_dim == time_dim:
            continue
        others = [dim for dim in range(len(shape)) if dim not in (row_dim, time_dim)]
        grid = ch.over(labels[ch.CHANNELS :], others).squeeze(tuple(dim + 1 for dim in others))
        grid = grid[..., None] if time_dim is None else grid.swapaxes(1, 2) if row_dim else grid
        found.append(np.broadcast_to(grid > 0, (units, *pieces.real.shape)))
    return np.any(found, 0) if found else None


def with_padding(
    drawn: InfluenceMap, seen: dict[str, Seen], moved: dict[int, bool]
) -> InfluenceMap:
    """One more line: the rows whose results the padding reached, or changed by being cut."""
    leaks = {str(row) for row, has_moved in moved.items() if has_moved}
    for shape, labels, row_dim in seen.values():
        if labels is not None and row_dim is not None:
            others = tuple(dim for dim in range(len(shape)) if dim != row_dim)
            is_padding, is_real = labels[ch.PADDING] > 0, ch.is_real(labels)
            through = ((labels[ch.PADDING_LEAK] > 0) & ~is_padding).any(others)
            through |= is_padding.any(others) & ~is_real.any(others)
            leaks |= set(map(str, np.flatnonzero(np.broadcast_to(through, shape[row_dim]))))
    leaks |= {"others"} if leaks - set(drawn.labels) else set()
    reach: list[Reach] = ["leak" if label in leaks else "none" for label in drawn.labels]
    return replace(drawn, lines=(*drawn.lines, Line("its padding", tuple(reach))))


def _reach(reached: Flags, leaked: Flags) -> Reach:
    return "leak" if leaked.any() else "own" if reached.any() else "none"
