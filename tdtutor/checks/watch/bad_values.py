"""Report the first NaN or infinity that nothing goes on to mask."""

from tdtutor.checks.watch.sites import Event, Log
from tdtutor.diagnosis.origins import nans
from tdtutor.trace.history import ARRIVAL, NAN, History, Step
from tdtutor.trace.operations import CONVERSIONS, MOVES, names

_MASKING = names("where masked_fill nan_to_num nanmean nansum nanmedian fmax fmin __setitem__")
_TESTS = names("isnan isfinite")


class BadValues:
    def __init__(self, history: History) -> None:
        self._history = history
        self._handled: set[Step] = set()

    def check(self, event: Event) -> None:
        step = event.step
        for parent in step.parents:
            if parent.state > step.state and _handles(step, birth := nans.birth_of(parent)):
                self._handled.add(birth)

    def report(self, log: Log) -> None:
        history = self._history
        loss = history.bad_loss and nans.birth_of(history.bad_loss)
        births = [nans.birth_of(step) for step in history.gone_bad]
        # An infinity that became a NaN is told of in the NaN's finding.
        causes = {nans.birth_of(p) for step in births for p in step.parents if p.state}
        for birth in births:
            is_own = birth.library.partition(".")[0] in ("", "torch")
            is_fine = birth in self._handled or nans.is_intended(birth) or not is_own
            if (is_fine and birth is not loss) or birth in causes:
                continue
            if birth.is_parameter and birth.name == ARRIVAL and history.bad_gradients:
                break
            log.add(birth.site, nans.finding_of(birth))
            if birth.site.place not in log.silenced:
                return
        for step, has_reached in history.bad_gradients.items():
            if has_reached:
                log.add(step.site, nans.gradient_finding(step))


def _handles(step: Step, birth: Step) -> bool:
    """Whether a call that took bad values and gave better ones did so on purpose."""
    if step.name in _MASKING or (step.name == "__getitem__" and len(step.parents) > 1):
        return True
    if step.name in _TESTS:
        return birth.name in CONVERSIONS | {ARRIVAL}  # missing values, in data
    return birth.state != NAN and step.name not in MOVES and step.dtype != "bool"
