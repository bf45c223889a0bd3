"""`check_batch`: a piece of a batch must give the same result alone as it does in the batch."""

import warnings
from collections.abc import Callable
from typing import Any

from tdtutor.checks.batch.calling import Caller
from tdtutor.checks.batch.examining import BatchCheck, Examination
from tdtutor.checks.batch.experiment import Experiment
from tdtutor.checks.batch.inputs import shapes_in
from tdtutor.checks.batch.pieces import make_grid, partitions_of
from tdtutor.checks.seeding import seeded
from tdtutor.errors import UserError
from tdtutor.trace.interception import unrecorded


def check_batch(
    function: Callable[..., Any],
    *inputs: Any,
    mask: Any = None,
    ends: Any = None,
    groups: Any = None,
    batch_axis: int | None = None,
    time_axis: int | None = None,
) -> BatchCheck:
    """Test that no row, group, episode or padding of `inputs` reaches another's result.

    `mask` is true on real positions, `ends` on each episode's last step, and `groups` gives each
    row's group. They describe the batch; if the function needs them, pass them as inputs too.
    Rows are on axis 0 and time on axis 1; for time-major data, pass `batch_axis=1`.
    """
    if not callable(function):
        raise UserError(
            f"`check_batch` was given a {type(function).__name__} in place of a function. Pass "
            "the function itself and then its inputs, as in `check_batch(model, observations)`."
        )
    grid = make_grid(shapes_in(inputs), mask, ends, groups, (batch_axis, time_axis))
    if not partitions_of(grid) and grid.real.all():
        raise UserError(
            "This batch is all one piece, so nothing could leak. Pass two or more rows, groups or "
            "episodes, or a `mask` with some padding."
        )
    # A batch of one row makes sound code warn, as `std` does.
    with seeded(), warnings.catch_warnings(action="ignore"):
        experiment = Experiment(Caller(function), inputs, grid)
        with unrecorded():
            return Examination(experiment).run()
