"""An input that all rows share, such as a weight, may have as many rows as the batch by chance."""

from torch import Tensor

from tdtutor.checks.batch import inputs as edits
from tdtutor.checks.batch.experiment import Experiment
from tdtutor.checks.batch.laws import Leak

_MOST_READINGS = 4


def inputs_that_would_explain(experiment: Experiment, leak: Leak) -> list[int]:
    """The places of the inputs which, left whole, give the piece its result in the batch.

    That does not clear the function: a value for each row, broadcast along the wrong axis, looks
    just the same.
    """
    inputs, grid, piece = experiment.inputs, experiment.grid, leak.partition.piece(leak.victim)
    if piece.steps or not leak.difference:
        return []
    cut = [
        place
        for place, value in enumerate(inputs)
        if place and isinstance(value, Tensor) and value.is_floating_point()
        if grid.axes_of(value.shape)[0] is not None
    ]
    readings = [[place] for place in reversed(cut)][: _MOST_READINGS - 1]
    for whole in readings + [cut] * (len(cut) > 1):
        pairs = enumerate(zip(edits.alone(inputs, grid, piece), experiment.copy(), strict=True))
        results = experiment.caller.attempt(
            tuple(full if place in whole else part for place, (part, full) in pairs)
        )
        if isinstance(results, Exception) or leak.result not in results:
            continue
        is_alike = results[leak.result].shape == experiment.share(piece, leak.result).shape
        if is_alike and not experiment.difference(piece, results, [leak.result]):
            return whole
    return []
