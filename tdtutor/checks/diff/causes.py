"""Why two runs part where they do, as far as the records show it, and what to check."""

from typing import NamedTuple

from tdtutor.checks.diff.arguments import RANDOM
from tdtutor.checks.diff.judging import MATCH, changed_settings
from tdtutor.checks.diff.record import CHANGED, Entry, Kind
from tdtutor.checks.diff.slicing import (
    BACKWARD,
    Parting,
    Run,
    detached,
    distance_of,
    first_other_draw,
)
from tdtutor.records import SourceLine
from tdtutor.render.findings import place_text
from tdtutor.render.plain import count
from tdtutor.trace.graph import UNSEEN
from tdtutor.trace.operations import CONVERSIONS

SEEDING = (
    "Seed every generator before its first use: `torch.manual_seed`, `random.seed`, "
    "`np.random.seed`, `default_rng(seed)` and `env.reset(seed=...)`."
)
_LOOK = "Check what this line is given, and what it does."


class Cause(NamedTuple):
    rule: str
    sentences: list[str]
    fix: str
    line: SourceLine


def explain(parting: Parting, old: Run, new: Run) -> Cause:
    origin = parting.origin
    both = "Old: {}.\nNew: {}.".format(*both_values(parting.old, parting.new))
    if origin.kind is Kind.WEIGHTS or (origin.op == "step" and origin.kind is Kind.VALUE):
        return _weights(parting, both)
    if origin.kind in (Kind.BACKWARD, Kind.GRADIENTS) or origin.op in BACKWARD:
        return _gradients(parting, old, new, both)
    if origin.kind in (Kind.PRINTED, Kind.RESULT) and not origin.layout.startswith("["):
        verb = "prints" if origin.kind is Kind.PRINTED else "gives"
        said = f"This line {verb} another number, and no tensor before it was seen to differ."
        fix = "Check the Python or numpy code that works it out, such as a sum and its divisor."
        return Cause("metric", [said, both, _lost_line(parting)], fix, origin.line)
    if parting.new.line != origin.line:
        sentences = [
            f"This is the first line to make a value that the old run never had{when(origin)}.",
            f"It makes {_described(origin, 3)}.",
            f"The runs can next be compared at `{parting.new.line.text}`.",
        ]
        return Cause("values", [*sentences, both], _LOOK, origin.line)
    is_draw = origin.op in RANDOM and parting.is_same_call
    if is_draw and (parting.old.state != origin.state or parting.has_same_inputs(MATCH)):
        return _random(parting, old, new, both)
    return _data(parting, both) or _values(parting, both)


def _data(parting: Parting, both: str) -> Cause | None:
    origin = parting.origin
    if not origin.inputs and (origin.op in CONVERSIONS or origin.op == UNSEEN):
        said = f"The runs part in the data, which differs as it enters torch{when(origin)}."
        fix = "Check what this line is given: files, an env, and the numpy or Python before it."
    elif parting.is_same_call and parting.old.state != origin.state:
        said = f"The runs part in the data: this line takes other indices{when(origin)}."
        fix = "Check where the indices come from, and how they are shuffled."
    else:
        return None
    return Cause("data", [said, both], fix, origin.line)


def _values(parting: Parting, both: str) -> Cause:
    origin, old, new = parting.origin, parting.old, parting.new
    is_comparable = old.op == new.op and new is origin
    others = (pair for pair in parting.inputs if distance_of(*pair) > MATCH)
    moved = next((pair for pair in others if pair[0].line.text != pair[1].line.text), None)
    shaped = (
        pair for pair in parting.inputs if len({each.layout.split("]")[0] for each in pair}) > 1
    )
    reshaped = next((pair for pair in shaped if distance_of(*pair) <= MATCH), None)
    said, fix, line = _lost_line(parting), _LOOK, origin.line
    opening = f"This is the first line whose values differ{when(origin)}."
    if old.value and new.value and old.value.size > 1 and old.value[:2] == new.value[:2]:
        said = ""
        fix = "Check the order of the rows and dims: a shuffle, a reshape or a join."
    elif old.dtype != new.dtype and old.op == new.op:
        said, fix = f"The dtype was {old.dtype}, and is now {new.dtype}.", "Check where it is set."
    elif is_comparable and reshaped:
        was, now = (each.layout for each in reshaped)
        line, said, fix = reshaped[1].line, "", "Check the shape, and what it broadcasts against."
        opening = f"This line gives the same numbers as {now}, where the old run had {was}."
        opening += f"\nThe values first differ at `{origin.line.text}`{when(origin)}."
    elif is_comparable and old.constants != new.constants and parting.has_same_inputs(MATCH):
        was, now = (
            f"`{each.constants}`" if each.constants else "nothing else" for each in (old, new)
        )
        said = f"`{new.op}` has the same tensors. It was given {was}, and is now given {now}."
        fix = "Check where that argument comes from."
    elif parting.is_same_call and parting.has_same_inputs(MATCH) and _are_read(parting):
        said = f"It is the same call of `{new.op}`, on the same tensors."
        fix = "Check its other arguments, the libraries' versions, and settings such as autocast."
    elif is_comparable and moved:
        said = (
            f"An input comes from `{moved[1].line.text}`.\n"
            f"In the old run it came from {_old_line(moved[0])}."
        )
        fix = "Check what was added, removed or replaced before this line."
    return Cause("values", [opening, both, said], fix, line)


def _are_read(parting: Parting) -> bool:
    return parting.new.op != CHANGED and all(each.value for _, each in parting.inputs)


def _weights(parting: Parting, both: str) -> Cause:
    origin = parting.origin
    sentences = [f"The gradients agree, but this step leaves other weights{when(origin)}.", both]
    fix = "Check the optimizer's state, and what else writes to the weights."
    if settings := changed_settings(parting.old, parting.new):
        sentences += [f"`{was}` is now `{now}`." for was, now in settings[:3]]
        fix = "Check where the optimizer is built, and what sets that, such as a scheduler."
    return Cause("weights", sentences, fix, origin.line)


def _gradients(parting: Parting, old: Run, new: Run, both: str) -> Cause:
    origin, line = parting.origin, parting.origin.line
    opening = f"The loss agrees, but the gradients differ{when(origin)}."
    said, fix = "", "Check `zero_grad`, clipping, scaling, hooks, and when the optimizer steps."
    if {parting.old.op, parting.new.op} == {"backward", "accumulate"}:
        ways = ["are added to earlier ones", "start from zero"]
        now, was = ways if parting.new.op == "accumulate" else ways[::-1]
        said, fix = f"Here they {now}. In the old run they {was}.", "Check where `zero_grad` is."
    elif found := detached(parting, old, new):
        entry, is_new = found
        fix = "Check `detach`, `no_grad`, `.data` and `requires_grad`."
        said = f"The old run stopped the gradient at {_old_line(entry)}."
        if is_new:
            said, line = "No gradient flows through this line's value now.", entry.line
    elif origin.kind is not Kind.VALUE:
        opening, said = f"The gradients differ{when(origin)}.", _lost_line(parting)
        if parting.old.layout != parting.new.layout:
            fix = "Check which parameters the optimizer holds, and which of them need a gradient."
    return Cause("gradients", [opening, both, said], fix, line)


def _random(parting: Parting, old: Run, new: Run, both: str) -> Cause:
    origin, was, now = parting.origin, old.record.about.seed, new.record.about.seed
    opening = f"The runs first differ in the random numbers that this line draws{when(origin)}."
    said, fix, line = "", f"Check its `generator=`. {SEEDING}", origin.line
    if "none" in (was, now):
        said, fix = "Torch was not seeded.", SEEDING
    elif was != now:
        said, fix = f"The seed was {was}, and is now {now}.", "Give both runs one seed."
    elif draws := first_other_draw(parting, old, new):
        line = draws[1].line
        opening = f"From this line on, the runs draw other random numbers{when(draws[1])}."
        if line != origin.line:
            opening += f"\nThat first matters at `{origin.line.text}`."
        if draws[0].line.text != line.text:
            said = f"The old run's next draw was at {_old_line(draws[0])}."
        fix = "Check for a draw that was added, removed or moved, such as a shuffle or dropout."
    return Cause("random", [opening, both, said], fix, line)


def _lost_line(parting: Parting) -> str:
    entry = parting.old_origin
    if entry.kind is not Kind.VALUE or entry.line.text == parting.origin.line.text:
        return ""
    return f"The old run's first value that this one lacks came from {_old_line(entry)}."


def _old_line(entry: Entry) -> str:
    return f"`{entry.line.text}` ({place_text(entry.line)})"


def when(entry: Entry) -> str:
    return f", after {count(entry.step, 'optimizer step')}" if entry.step else ""


def both_values(old: Entry, new: Entry) -> tuple[str, str]:
    """With as few digits as tell them apart."""
    for digits in (3, 4, 5, 6):
        was, now = _described(old, digits), _described(new, digits)
        if old.value and new.value and old.value[:2] == new.value[:2] and old.value.checksum:
            break  # Their sums differ only by rounding.
        if was.removeprefix(old.layout) != now.removeprefix(new.layout):
            return was, now
    was, now = _described(old, 3), _described(new, 3)
    if was.removeprefix(old.layout) == now.removeprefix(new.layout) and old.value and new.value:
        is_reordered = old.value.checksum == new.value.checksum
        now += ", in another order" if is_reordered else ", of other numbers"
    return was, now


def _described(entry: Entry, digits: int) -> str:
    if not (value := entry.value) or not value.size:
        return entry.layout
    if value.first and not value.norm:
        return f"{entry.layout} (raw data, not kept)"
    if entry.kind is Kind.PRINTED:
        return f"{value.total:.12g}"
    if entry.kind in (Kind.BACKWARD, Kind.GRADIENTS, Kind.WEIGHTS):
        return f"{entry.layout} of norm {value.norm:.{digits}g}"
    if value.size == 1:
        return f"{value.total:.{digits + 1}g}"
    mean = value.total / value.size
    # What is left of a mean of zero is rounding, and differs between machines.
    mean = 0 if abs(mean) < 1e-6 * value.norm / value.size**0.5 else mean
    layout = entry.layout or count(value.size, "number")
    return f"{layout} with mean {mean:.{digits}g} and norm {value.norm:.{digits}g}"
