"""`check_batch`: a piece of a batch must give the same result alone as it does in the batch."""

import warnings
from collections.abc import Callable
from typing import Any

from tdtutor.checks.batch.calling import Caller
from tdtutor.checks.batch.examining import BatchCheck, examine
from tdtutor.checks.batch.inputs import Batch
from tdtutor.checks.seeding import seeded
from tdtutor.errors import UserError
from tdtutor.trace.elements.pieces import Description
from tdtutor.trace.interception import unrecorded


def check_batch(
    function: Callable[..., Any],
    *inputs: Any,
    mask: Any = None,
    ends: Any = None,
    groups: Any = None,
    causal: bool = False,
    batch_axis: int | None = None,
    time_axis: int | None = None,
    **others: Any,
) -> BatchCheck:
    """Test that no row, group, episode or padding of `inputs` reaches another's result.

    `mask` is true on real positions, `ends` on each episode's last step, and `groups` gives each
    row's group. They describe the batch; if the function needs them, pass them as inputs too.
    With `causal=True`, no step's result may depend on a later step.
    Rows are on dim 0 and time on dim 1; for time-major data, pass `batch_axis=1`.
    """
    __tracebackhide__ = True
    if not callable(function):
        raise UserError(
            f"`check_batch` was given a {type(function).__name__} in place of a function. Pass "
            "the function itself and then its inputs, as in `check_batch(model, observations)`."
        )
    if others:
        name = next(iter(others))
        raise UserError(
            f"`check_batch` has no `{name}=`. Pass the function's inputs by position, as in "
            f"`check_batch(lambda x: function({name}=x), {name})`."
        )
    dims = 0 if batch_axis is None else batch_axis, 1 if time_axis is None else time_axis
    with unrecorded():
        batch = Batch(inputs, Description(mask, ends, groups, causal, *dims))
    # A batch of one row makes sound code warn, as `std` does.
    with seeded(), warnings.catch_warnings(action="ignore"):
        return examine(Caller(function), batch)
