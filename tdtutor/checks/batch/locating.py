"""Find the operation where two pieces meet, and the one before it that moved the rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from torch import Tensor

from tdtutor.checks.batch.experiment import Experiment
from tdtutor.checks.batch.pieces import Grid, Piece
from tdtutor.checks.batch.results import differing, window
from tdtutor.checks.batch.tracing import REARRANGING, Step, Trace, moved_in, reachable

Crop = Callable[[Tensor, Tensor], Tensor | None]


@dataclass(frozen=True)
class Place:
    shows: Step  # where the pieces meet, or else where the wrong values first stand
    has_met: bool = False
    mover: Step | None = None
    keeps_rows: bool = True  # whether what they met in goes on as a value for each row
    is_recurrent: bool = False  # whether a recurrent layer ran


def where_they_meet(
    experiment: Experiment, result: str, first: Tensor, second: Tensor
) -> Place | None:
    """`first` and `second` are cells of two pieces. They meet in an element that both move."""
    grid, tolerance = experiment.grid, experiment.caller.tolerance
    base, one, other = (experiment.traced(cells) for cells in (None, first, second))
    steps = base.behind(result)

    @cache
    def moved(step: Step) -> tuple[Tensor, Tensor]:
        return moved_in(step, one, tolerance), moved_in(step, other, tolerance)

    def is_astray(step: Step) -> bool:
        pairs = zip(moved(step), (first, second), strict=True)
        return any(each.any() and not _stays_in_place(each, cells, grid) for each, cells in pairs)

    met = [step for step in steps if (moved(step)[0] & moved(step)[1]).any()]
    last = met[0] if met else next((step for step in reversed(steps) if is_astray(step)), None)
    if last is None:
        return None
    mover = None
    if not (first.any(1) & second.any(1)).any():  # two episodes of one row move together
        chain = set(reachable([last], is_astray)) - set(met)
        mover = next((step for step in steps if step in chain and _rearranges(step)), None)
    keeps_rows = any(_has_cells(step, grid) for step in met)
    return Place(
        last, bool(met), mover, keeps_rows, any(s.is_recurrent for s in base.steps.values())
    )


def where_runs_part(
    whole: Trace, part: Trace, result: str, crop: Crop, tolerance: float
) -> Place | None:
    """The first step that differs on a piece's own values, among those that carry it to the end."""

    def differs(step: Step) -> bool:
        twin = part.steps.get(step.call)
        if twin is None or twin.value is None or step.value is None:
            return twin is None
        kept = crop(step.value, twin.value)
        return kept is not None and bool(differing(kept, twin.value, tolerance).any())

    steps = whole.behind(result)
    last = next((step for step in reversed(steps) if differs(step)), None)
    if last is None:
        return None
    chain = set(reachable([last], differs))
    return Place(next(step for step in steps if step in chain))


def cropping(grid: Grid, piece: Piece) -> Crop:
    """Cuts a step of a wider run down to what the piece alone made of it."""

    def crop(whole: Tensor, part: Tensor) -> Tensor | None:
        if piece.steps:
            return window(whole, part, grid.steps, piece.steps)
        for axis, sizes in enumerate(zip(whole.shape, part.shape, strict=False)):
            if sizes == (grid.rows, len(piece.rows)):
                whole = whole[(slice(None),) * axis + (piece.rows,)]
        return whole if whole.shape == part.shape else None

    return crop


def _stays_in_place(moved: Tensor, cells: Tensor, grid: Grid) -> bool:
    """Whether some axis still has the piece at its own rows, its own block, or its own group."""
    rows = cells.any(1)
    for axis, size in enumerate(moved.shape):
        along = moved.movedim(axis, 0).reshape(size, -1).any(1)
        if size % grid.rows == 0 and not (along.view(grid.rows, -1).any(1) & ~rows).any():
            return True
        if grid.groups is not None and size == int(grid.groups.max()) + 1:
            along[grid.groups[rows]] = False
            if not along.any():
                return True
    return False


def _rearranges(step: Step) -> bool:
    if step.name == "getitem":  # picking one row out, as a loop does, moves nothing
        return step.value is not None and step.value.shape[:1] == step.input_shapes[0][:1]
    return step.name in REARRANGING


def _has_cells(step: Step, grid: Grid) -> bool:
    axes = grid.axes_of(step.value.shape) if step.value is not None else (None, None)
    return axes[0] is not None or (grid.row_axis is None and axes[1] is not None)
