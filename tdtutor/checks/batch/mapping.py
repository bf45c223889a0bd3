"""Measure the influence map: change one row or step at a time, and see which results move."""

from dataclasses import replace

import torch

from tdtutor.checks.batch.experiment import Experiment
from tdtutor.checks.batch.laws import Leak
from tdtutor.checks.batch.pieces import Partition
from tdtutor.render.influence import InfluenceMap, Line, Reach

MOST_LINES = {"row": 6, "group": 12, "episode": 12}


def influence(
    experiment: Experiment, partition: Partition, leak: Leak | None
) -> tuple[InfluenceMap, Leak | None]:
    """The map around the leak, and the leak with a piece that was seen to cause it."""
    grid, names = partition.grid, experiment.results_for(partition)
    title, units = _units(partition, leak)
    cells = [torch.zeros_like(grid.real) for _ in units]
    for unit, index in zip(cells, units.values(), strict=True):
        unit[index] = grid.real[index]
    owners = [int(partition.owner[unit][0]) for unit in cells]
    outside = grid.real & ~torch.stack(cells).any(0)
    noun = "step" if partition.kind == "episode" else "row"
    lines, pairs = [], []
    for number, unit, owner in zip(units, cells, owners, strict=True):
        moved = experiment.moved(unit, names) or {}
        anywhere = torch.stack([torch.zeros_like(unit), *moved.values()]).any(0)
        leaked = anywhere & (partition.owner != owner)
        reach = [_reach(anywhere[place], leaked[place]) for place in units.values()]
        reach += [_reach(anywhere[outside], leaked[outside])] if outside.any() else []
        group = f" (group {grid.group_names[owner]})" if partition.kind == "group" else ""
        lines.append(Line(f"{noun} {number}{group}", tuple(reach)))
        for name, where in moved.items():
            victims = partition.owner[where & leaked].unique().tolist()
            pairs += [Leak(partition, victim, name, owner) for victim in victims[:2]]
    labels = (*map(str, units), *["others"] * bool(outside.any()))
    walls = {place for place in range(1, len(owners)) if owners[place] != owners[place - 1]}
    drawn = InfluenceMap(title, labels, tuple(lines), partition.kind)
    if partition.kind != "row" and len(walls) < len(set(owners)):  # not if groups take turns
        drawn = replace(drawn, walls=frozenset(walls))
    return drawn, min(pairs, key=lambda pair: pair.victim, default=leak)


def with_padding(drawn: InfluenceMap, moved: dict[int, bool]) -> InfluenceMap:
    """One more line: the rows whose results changed when their padding was cut."""
    leaks = {str(row) for row, has_moved in moved.items() if has_moved}
    leaks |= {"others"} if leaks - set(drawn.labels) else set()
    reach: list[Reach] = ["leak" if label in leaks else "none" for label in drawn.labels]
    return replace(drawn, lines=(*drawn.lines, Line("its padding", tuple(reach))))


def _units(partition: Partition, leak: Leak | None) -> tuple[str, dict[int, tuple[int, ...]]]:
    """The rows, or the steps of one row, that the map shows: by number, each with its index."""
    grid, most = partition.grid, MOST_LINES[partition.kind]
    if partition.kind != "episode":
        centre = partition.piece(leak.victim).rows[0] if leak else 0
        rows = _around(grid.real.any(1).nonzero()[:, 0].tolist(), centre, most)
        return "row", {row: (row,) for row in rows}
    borders = (partition.owner.diff(dim=1) != 0) & grid.real[:, :-1]
    if leak:
        row = partition.piece(leak.victim).rows[0]
        beside = (partition.owner[row, :-1] == leak.victim) | (
            partition.owner[row, 1:] == leak.victim
        )
    else:
        row, beside = int(borders.sum(1).argmax()), borders.any(0)
    centre = int((borders[row] & beside).int().argmax()) + 1
    steps = _around(grid.real[row].nonzero()[:, 0].tolist(), centre, most)
    title = "step" if grid.row_axis is None else f"step of row {row}"
    return title, {step: (row, step) for step in steps}


def _around(numbers: list[int], centre: int, most: int) -> list[int]:
    place = sum(number < centre for number in numbers)
    start = max(0, min(place - most // 2, len(numbers) - most))
    return numbers[start : start + most]


def _reach(moved: torch.Tensor, leaked: torch.Tensor) -> Reach:
    return "leak" if leaked.any() else "own" if moved.any() else "none"
