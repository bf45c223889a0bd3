"""Test the law on rows, groups, episodes and padding. Each test makes a fixed number of calls."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from tdtutor.checks.batch import inputs as edits
from tdtutor.checks.batch.experiment import Difference, Experiment
from tdtutor.checks.batch.pieces import Partition, Piece
from tdtutor.checks.batch.results import differing

MOST_ALONE = 4


@dataclass(frozen=True)
class Leak:
    """`victim` broke the law. `source` reached it, or is None if no other piece was seen to."""

    partition: Partition
    victim: int
    result: str
    source: int | None = None
    difference: Difference | None = None


@dataclass(frozen=True)
class PaddingLeak:
    """`piece` is None where only the whole batch, padded further, showed it."""

    piece: Piece | None
    difference: Difference
    padded: edits.Inputs
    trimmed: edits.Inputs
    size: int  # of the padded run, whose `steps` are the trimmed run
    steps: slice


PaddingTest = tuple[PaddingLeak | None, dict[int, bool], bool]


def halves(partition: Partition) -> list[Tensor]:
    """Two ways to split the pieces, each both ways round: alternate pieces, and at random."""
    size = partition.size
    order = torch.randperm(size, generator=torch.Generator().manual_seed(0))
    splits = [torch.arange(size) % 2 == 0, *([order < size // 2] * (size > 2))]
    sides = [
        side[partition.owner] & partition.grid.real for each in splits for side in (each, ~each)
    ]
    return [side for side in sides if side.any() and not side.equal(partition.grid.real)]


def leak_between_halves(experiment: Experiment, partition: Partition) -> Leak | None:
    """Every piece is changed, and every piece is watched, whatever the batch's size."""
    for cells in halves(partition):
        for name, moved in (
            experiment.moved(cells, experiment.results_for(partition)) or {}
        ).items():
            if (victims := partition.owner[moved & ~cells]).numel():
                return Leak(partition, int(victims[0]), name)
    return None


def with_pieces_alone(
    experiment: Experiment, partition: Partition, leak: Leak | None
) -> tuple[Leak | None, int]:
    """The leak with its values alone, or one that only shows alone; and how many pieces ran."""
    if experiment.caller.is_random:
        return leak, 0
    size, names, ran = partition.size, experiment.results_for(partition), 0
    sample = dict.fromkeys([0, 1, size // 2, size - 1][:MOST_ALONE])
    for number in [leak.victim] if leak else sample:
        piece = partition.piece(number)
        results = experiment.alone(piece, f"{partition.kind}s alone")
        if results is None:
            continue
        ran += 1
        difference = experiment.difference(piece, results, names)
        if leak and not difference and leak.result in results:
            alone, batched = results[leak.result], experiment.share(piece, leak.result)
            if alone.numel() != batched.numel():
                difference = Difference(leak.result, alone, batched)
        if leak:
            return replace(leak, difference=difference), ran
        # A row's first state or last value belongs to one of its episodes, not to each.
        if difference and not (partition.kind == "episode" and _has_untimed_rows(experiment)):
            return Leak(partition, number, difference.result, None, difference), ran
    return leak, ran


def terms_interact(experiment: Experiment, partition: Partition) -> tuple[str, Tensor] | None:
    """A result that is no sum of one term for each piece, and the half of the cells that shows it.

    In such a sum, changing both halves does exactly what changing each does, added up.
    """
    grid = experiment.grid
    for first in halves(partition)[::2]:
        second = grid.real & ~first
        runs = [
            experiment.run(edits.changed(experiment.inputs, grid, *sides), "other values") or {}
            for sides in ([first], [second], [first, second])
        ]
        for name, before in experiment.baseline.items():
            if all(name in run and run[name].shape == before.shape for run in runs):
                apart, together = runs[0][name] + runs[1][name], runs[2][name] + before
                if differing(apart, together, experiment.caller.tolerance).any():
                    return name, first
    return None


def padding_leak(experiment: Experiment, partition: Partition) -> PaddingTest:
    """The first leak; for each row that ran without its padding, if it moved; if more was added."""
    grid, leak = experiment.grid, None
    rows: dict[int, bool] = {}
    for piece in _padded_pieces(partition):
        assert piece.steps
        with_padding = replace(piece, steps=None)
        padded = experiment.alone(with_padding, f"{partition.kind}s alone")
        trimmed_inputs = edits.alone(experiment.inputs, grid, piece)
        trimmed = padded and experiment.run(trimmed_inputs, "rows without their padding")
        if not padded or not trimmed:
            continue
        difference = experiment.padding_difference(
            padded, trimmed, grid.real[piece.rows], piece.steps
        )
        # A spread over one real position is NaN, which says nothing of the padding.
        if difference and difference.alone.isnan().any():
            continue
        rows |= dict.fromkeys(piece.rows, difference is not None)
        if difference and not leak:
            runs = (edits.alone(experiment.inputs, grid, each) for each in (with_padding, piece))
            leak = PaddingLeak(piece, difference, next(runs), next(runs), grid.steps, piece.steps)
    if leak:
        return leak, rows, False
    leak, extended = _leak_with_more_padding(experiment)
    return leak, rows, extended


def _leak_with_more_padding(experiment: Experiment) -> tuple[PaddingLeak | None, bool]:
    grid, extended = experiment.grid, False
    size = grid.steps + edits.EXTRA_PADDING
    for on_the_left in (False, True):
        if grid.real[grid.real.any(1), 0 if on_the_left else -1].all():
            continue
        results = experiment.run(
            edits.more_padded(experiment.inputs, grid, on_the_left), "more padding"
        )
        if results is None:
            continue
        extended = True
        steps = slice(edits.EXTRA_PADDING, size) if on_the_left else slice(0, grid.steps)
        real = torch.zeros(grid.rows, size, dtype=torch.bool)
        real[:, steps] = grid.real
        if difference := experiment.padding_difference(results, experiment.baseline, real, steps):
            padded = edits.more_padded(experiment.inputs, grid, on_the_left)
            return PaddingLeak(None, difference, padded, experiment.copy(), size, steps), True
    return None, extended


def _padded_pieces(partition: Partition) -> list[Piece]:
    """The first few pieces that have padding to cut, and the one that has most."""
    grid = partition.grid
    spans = torch.zeros(partition.size, grid.steps).index_add(
        0, partition.owner[:, 0], grid.real.float()
    )
    inside = (spans.cumsum(1) > 0) & (spans.flip(1).cumsum(1).flip(1) > 0)
    lengths = inside.sum(1)
    padded = ((lengths > 0) & (lengths < grid.steps)).nonzero()[:, 0]
    if len(padded) > MOST_ALONE:
        shortest = padded[lengths[padded].argmin()]
        padded = torch.cat([padded[: MOST_ALONE - 1], shortest[None]]).unique()
    pieces = []
    for number in padded.tolist():
        start = int(inside[number].int().argmax())
        steps = slice(start, start + int(lengths[number]))
        pieces.append(replace(partition.piece(number), steps=steps))
    return pieces


def _has_untimed_rows(experiment: Experiment) -> bool:
    found = map(experiment.grid.axes_of, edits.shapes_in(experiment.inputs))
    return any(time_axis is None is not row_axis for row_axis, time_axis in found)
