"""Pair the outputs of two runs, and find the first that differs by more than rounding.

Rounding grows as training goes on, so the tolerance follows the largest error seen so far.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from tdtutor.checks.diff.record import Entry, Kind, Record
from tdtutor.checks.diff.slicing import Parting, Run, distance_of, find_parting

# All are errors relative to a tensor's norm.
ULP = 1e-7
NOISE = 3e-6  # Below this, nothing is looked into.
MATCH = 1e-5  # Two values this close are the same value.
ROUNDING = 1e-4  # as much as rewritten float32 code may change an output
HALF_ROUNDING = 5e-2
KINK = 1e-2  # as much as rounding changes a gradient, by taking an input of `relu` across zero
GROWTH = 20  # how many times the error so far the next may be
LOST = 2e-2  # Past this, the runs no longer follow each other.
_MOST_SLICES = 12

Pair = tuple[Entry, Entry]
_TRAINING = (Kind.BACKWARD, Kind.GRADIENTS, Kind.WEIGHTS)


@dataclass
class Verdict:
    parting: Parting | None = None
    agreed: dict[Kind, int] = field(default_factory=lambda: defaultdict(int))
    unpaired: set[Kind] = field(default_factory=set)
    lengths: tuple[list[Entry], list[Entry]] | None = None  # of an optimizer that stopped sooner
    drift: float = 0.0  # the largest error in the gradients that was put down to rounding
    rounded: list[Parting] = field(default_factory=list)  # larger ones, also put down to it
    lost_at: Entry | None = None


class Judge:
    def __init__(self, old: Record, new: Record) -> None:
        self.old, self.new = Run(old), Run(new)
        self.verdict = Verdict()

    def judge(self) -> Verdict:
        verdict = self.verdict
        # A number that Python worked out may be a setting, which is not where the training parts.
        pairs = sorted(self._pairs(), key=lambda pair: (pair[1].op == "computed", pair[1].at))
        for pair in pairs:
            error, kind = _error(pair, verdict.drift), pair[1].kind
            if error and (parting := self._examine(pair, error)):
                verdict.parting = parting
                break
            if error and kind in _TRAINING:
                verdict.drift = max(verdict.drift, ULP if kind is Kind.WEIGHTS else error, ULP)
            if verdict.drift > LOST or len(verdict.rounded) > _MOST_SLICES:
                verdict.lost_at = pair[1]
                break
            verdict.agreed[kind] += 1
        return verdict

    def _examine(self, pair: Pair, error: float) -> Parting | None:
        drift = self.verdict.drift
        tolerance = max(NOISE, GROWTH * drift)
        if pair[1].kind is Kind.WEIGHTS:
            if changed_settings(*pair) and error > GROWTH * drift:
                return Parting(pair, pair[1], *pair, [pair[1]], pair[0])
            if drift:  # Adam makes a full step of a gradient that is all rounding.
                return None
        if error <= tolerance:
            return None
        match = max(MATCH, tolerance if drift else 0, min(KINK, math.sqrt(min(error, 1) * drift)))
        parting = find_parting(self.old, self.new, pair, min(match, error / 2))
        if not self._is_rounding(parting, error, match):
            return parting
        if error > ROUNDING:
            self.verdict.rounded.append(parting)
        return None

    def _is_rounding(self, parting: Parting, error: float, match: float) -> bool:
        old, new, drift = parting.old, parting.new, self.verdict.drift
        has_twin = new is parting.origin and new.kind is Kind.VALUE and old.op == new.op
        distances = [distance_of(*pair) for pair in parting.inputs]
        has_same_inputs = parting.has_same_inputs(match)
        if has_twin and has_same_inputs:
            is_other_call = old.constants != new.constants and old.line.text == new.line.text
            if is_other_call or old.state != new.state or old.dtype != new.dtype:
                return False
        if error <= ROUNDING:
            return not (has_twin and not any(distances) and _numbers(old) != _numbers(new))
        if parting.is_same_call and has_same_inputs and new.kind is Kind.VALUE:
            if new.op in ("backward", "accumulate"):
                if drift or (error <= KINK and self._is_inexact(new)):
                    return True
            elif any(distances):  # The same call, on all but the same numbers.
                return True
        origin, inputs = parting.origin, self.new.inputs(parting.origin)
        if drift and origin.dtype.startswith(("int", "bool")) and not has_twin:
            floats = (each for each in inputs if "float" in each.dtype)
            if any(not self.old.has(each, 0) for each in floats):
                return True  # a tie, or a threshold
        if old.value and new.value and old.value.size == new.value.size == 1 and new is origin:
            # A mean of centred numbers is all rounding.
            sizes = (each.value.norm for each in inputs if each.value and each.value.size > 1)
            if abs(old.value.total - new.value.total) <= NOISE * max(sizes, default=0):
                return True
        if error <= HALF_ROUNDING and not (parting.is_same_call and not any(distances)):
            halves = [each.dtype.endswith("float16") for each in (origin, old, parting.old_origin)]
            return halves[0] and any(halves[1:])
        return False

    def _is_inexact(self, entry: Entry) -> bool:
        return any(
            each.value and not self.old.has(each, 0) for each in self.new.ancestors(entry)[:-1]
        )

    def _pairs(self) -> Iterator[Pair]:
        old, new = (_streams(run.record) for run in (self.old, self.new))
        yield from self._training_pairs(old, new)
        for key in {*old, *new}:
            if (kind := key[0]) in _TRAINING:
                continue
            before, after = old.get(key, []), new.get(key, [])
            if len(before) != len(after):
                self.verdict.unpaired.add(kind)
            elif _is_reordered(before, after):
                self.verdict.agreed[kind] += len(after)
            else:
                yield from zip(before, after, strict=True)

    def _training_pairs(self, old: "Streams", new: "Streams") -> Iterator[Pair]:
        """Optimizers' steps if they can be paired, since accumulation changes the passes."""
        theirs, ours = ([key for key in side if key[0] is Kind.GRADIENTS] for side in (old, new))
        if ours and len(ours) == len(theirs):
            for key in ours:
                twin = next((k for k in theirs if _is_near(old[k][0], new[key][0])), theirs[0])
                theirs.remove(twin)
                yield from zip(old[twin], new[key], strict=False)
                weights = old[Kind.WEIGHTS, twin[1]], new[Kind.WEIGHTS, key[1]]
                yield from zip(*weights, strict=False)
                if len(old[twin]) != len(new[key]):
                    self.verdict.lengths = old[twin], new[key]
            return
        before, after = old[Kind.BACKWARD, 0], new[Kind.BACKWARD, 0]
        if len(before) == len(after):
            yield from zip(before, after, strict=True)
        else:
            self.verdict.unpaired.add(Kind.BACKWARD)


Streams = dict[tuple[Kind, object], list[Entry]]


def _streams(record: Record) -> Streams:
    streams: Streams = defaultdict(list)
    for entry in record.outputs():
        name: object = entry.stream
        if entry.kind is Kind.READ:
            name = entry.line.text
        elif entry.kind is Kind.RESULT:
            name = entry.op, entry.stream
        streams[entry.kind, name].append(entry)
    return streams


def _is_near(old: Entry, new: Entry) -> bool:
    return _error((old, new), 0) <= KINK


def _is_reordered(before: list[Entry], after: list[Entry]) -> bool:
    """The same numbers, read or printed in another order."""

    def agree(first: list[Entry], second: list[Entry]) -> bool:
        return all(_error(pair, 0) <= ROUNDING for pair in zip(first, second, strict=True))

    def by_size(entry: Entry) -> tuple[float, ...]:
        return (entry.value.first, entry.value.total) if entry.value else ()

    if agree(before, after) or before[0].kind is Kind.RESULT:
        return False
    return agree(sorted(before, key=by_size), sorted(after, key=by_size))


def _error(pair: Pair, drift: float) -> float:
    old, new = pair[0].value, pair[1].value
    if not (old and new):
        return 0.0
    if pair[1].kind is Kind.PRINTED:
        if str(old.total) == str(new.total):
            return 0.0
        gap = abs(old.total - new.total)
        error = gap / max(old.norm, new.norm) if gap else 0.0
        is_last_digit = gap <= 1.01 * max(_unit(pair[0]), _unit(pair[1]))
        # Any rounding can tip the last digit that is printed.
        return 0.0 if is_last_digit and (drift or error < 1e-3) else _finite(error)
    if pair[1].kind in _TRAINING and old.size == new.size and pair[0].state != pair[1].state:
        # The same parameters in other tensors, as when three projections are fused into one.
        gap = max(abs(old.total - new.total), abs(old.norm - new.norm))
        return max(ULP, _finite(gap / (max(old.norm, new.norm) or 1)))
    return old.distance(new)


def _finite(error: float) -> float:
    return error if math.isfinite(error) else math.inf


def _unit(entry: Entry) -> float:
    try:
        return float(entry.layout)
    except ValueError:
        return 0.0


def _numbers(entry: Entry) -> list[str]:
    """Its constants that are not sizes or dims."""
    return [part for part in entry.constants.split(", ") if "." in part or "e-" in part]


def changed_settings(old: Entry, new: Entry) -> list[tuple[str, str]]:
    """Of an optimizer: each as it was, and as it is. A setting that one version lacks is none."""
    sides = []
    for entry in (old, new):
        values: dict[str, list[str]] = defaultdict(list)
        for name, is_setting, value in (part.partition("=") for part in entry.constants.split()):
            values[name] += [value.rstrip(";")] if is_setting else []
        sides.append({k: f"{k}={' and '.join(sorted(set(v)))}" for k, v in values.items() if v})
    found = [(was, sides[1][k]) for k, was in sides[0].items() if sides[1].get(k, was) != was]
    return [(old.op, new.op)] if old.op != new.op else found
