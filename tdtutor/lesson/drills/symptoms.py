"""What a colleague would complain of: an error, or a curve that has got worse."""

import math
import re
from statistics import fmean, pstdev

from tdtutor.lesson.drills import behaviour
from tdtutor.lesson.drills.behaviour import SHOWN_SEED, Figures
from tdtutor.lesson.drills.catalogue import Symptom
from tdtutor.lesson.drills.planting import Bug
from tdtutor.lesson.drills.views import error_text, excerpt

NOTICEABLE = 0.1  # the share by which the end of a curve, or a number, must move
POINTS = 24  # of a stored curve

_LOWER_IS_BETTER = re.compile(r"loss|error|perplexity", re.IGNORECASE)
_HIGHER_IS_BETTER = re.compile(r"reward|return|accuracy|probability", re.IGNORECASE)


def symptom_of(source: str, bug: Bug) -> Symptom | None:
    try:
        main = behaviour.load(bug.plant(source))["main"]
    except Exception:
        return None  # The notebook would fail before it got to the program's run.
    before = behaviour.sound_run(source, SHOWN_SEED)
    now = behaviour.run(main, SHOWN_SEED, behaviour.patience_for(before))
    if isinstance(now.error, behaviour.TooSlow | behaviour.BadReport | NameError):
        return None
    if now.error:
        return Symptom(error=_without_machine_details(error_text(now.error)))
    if not (names := complaints(before.figures, now.figures)):
        return None
    # Any change at all reshuffles a run's noise. A symptom must show on another seed too.
    seed = behaviour.SEEDS[1]
    again = behaviour.run(main, seed, behaviour.patience_for(before))
    lasting = (
        names
        if again.error
        else complaints(behaviour.sound_run(source, seed).figures, again.figures)
    )
    for name in filter(lasting.__contains__, names):
        return Symptom("", name, *(excerpt(run.figures[name], POINTS) for run in (before, now)))
    return None


def complaints(before: Figures, now: Figures) -> list[str]:
    """The figures that someone would report, the likeliest first."""
    shifts = {name: _shift(before[name], now.get(name, [])) for name in before}
    harm = {name: _harm(name, shift) for name, shift in shifts.items()}
    # A program lists its headline figure first. Nobody complains of a run that improves it.
    if next(iter(harm.values())) <= -NOTICEABLE:
        harm = {name: each for name, each in harm.items() if _direction(name)}
    names = [name for name in harm if harm[name] >= NOTICEABLE]
    return sorted(names, key=lambda name: -min(harm[name], 3 * NOTICEABLE))


def _direction(name: str) -> int:
    return -1 if _LOWER_IS_BETTER.search(name) else 1 if _HIGHER_IS_BETTER.search(name) else 0


def _harm(name: str, shift: float) -> float:
    """A figure with no better direction is a measurement, and is wrong either way."""
    return -_direction(name) * shift if _direction(name) and math.isfinite(shift) else abs(shift)


def _shift(old: list[float], new: list[float]) -> float:
    """Of the level at which a curve ends, as a share of the old one."""
    if not new:
        return 0.0
    if not all(map(math.isfinite, new)):
        return math.inf
    old_end, new_end = (each[-math.ceil(len(each) / 3) :] for each in (old, new))
    shift = fmean(new_end) - fmean(old_end)
    if abs(shift) < 1.5 * pstdev(old_end) / math.sqrt(len(old_end)):
        return 0.0
    return shift / max(abs(fmean(old_end)), fmean(map(abs, old)) / 2, 1e-6)


def _without_machine_details(message: str) -> str:
    message = re.sub(r"(?<![\w:/])(?:[A-Z]:)?(?:[\\/][\w.+-]+){2,}[\\/]", "", message)
    return re.sub(r" at 0x[0-9a-fA-F]+", "", message)
