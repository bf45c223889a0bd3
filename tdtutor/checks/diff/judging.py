"""Pair the outputs of two runs, and find the first that differs by more than rounding.

Rounding grows as training goes on, so the tolerance follows the largest error seen so far.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from tdtutor.checks.diff.record import Entry, Kind, Record
from tdtutor.checks.diff.slicing import BACKWARD, Parting, Run, detached, find_parting
from tdtutor.trace.operations import names

# All are errors relative to a tensor's norm.
ULP = 1e-7
NOISE = 3e-6  # Below this, nothing is a finding.
MATCH = 1e-5  # Two values this close are the same value.
ROUNDING = 1e-4  # as much as rewritten float32 code may change an output
HALF_ROUNDING = 5e-2
KINK = 1e-2  # as much as rounding changes a gradient, by taking an input of `relu` across zero
GROWTH = 20  # how many times the error so far the next may be
LOST = 2e-2  # Past this, the runs no longer follow each other.
_MOST_SLICES = 12

Pair = tuple[Entry, Entry]
_KINKS = names("""
    relu relu6 leaky_relu prelu hardtanh threshold clamp clamp_min clamp_max abs max min maximum
    minimum amax amin where topk sort l1_loss max_pool1d max_pool2d max_pool3d
""")
_TO_NUMPY = ("numpy", "__array__", "tolist")
_TRAINING = (Kind.BACKWARD, Kind.GRADIENTS, Kind.WEIGHTS)


@dataclass
class Verdict:
    parting: Parting | None = None
    agreed: dict[Kind, int] = field(default_factory=lambda: defaultdict(int))
    unpaired: set[Kind] = field(default_factory=set)
    lengths: tuple[list[Entry], list[Entry]] | None = None  # of an optimizer that stopped sooner
    drift: float = 0.0  # the largest error in the gradients that was put down to rounding
    rounded: list[Parting] = field(default_factory=list)  # larger ones, also put down to it
    faint: Parting | None = None  # a changed `detach` whose first effect was no more than rounding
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
        drift, kind = self.verdict.drift, pair[1].kind
        if kind is Kind.WEIGHTS:
            if changed_settings(*pair) and error > GROWTH * drift:
                return Parting(pair, pair[1], *pair, [pair[1]], pair[0])
            if drift:  # Adam makes a full step of a gradient that is all rounding.
                return None
        tolerance = max(NOISE, GROWTH * drift)
        is_first_gradient = kind in (Kind.BACKWARD, Kind.GRADIENTS) and not drift
        if error <= tolerance and not is_first_gradient:
            return None
        match = max(MATCH, tolerance if drift else 0, min(KINK, math.sqrt(min(error, 1) * drift)))
        parting = find_parting(self.old, self.new, pair, min(match, error / 2))
        if is_first_gradient and self._is_only_detached(parting):
            if error > tolerance:
                return parting
            self.verdict.faint = parting  # It may grow, or be a `detach` that changes nothing.
        if error > tolerance and not self._is_rounding(parting, error, match):
            return parting
        if error > ROUNDING:
            self.verdict.rounded.append(parting)
        return None

    def _is_only_detached(self, parting: Parting) -> bool:
        """The forward pass is the same to the last bit, but for where gradients flow."""
        if parting.origin.op not in BACKWARD or not detached(parting, self.old, self.new):
            return False
        forward = self.new.ancestors(parting.origin)[:-1]
        return all(self.old.has(each, 0) for each in forward if each.value)

    def _is_rounding(self, parting: Parting, error: float, match: float) -> bool:
        old, new, origin = parting.old, parting.new, parting.origin
        has_twin = new is origin and new.kind is Kind.VALUE and old.op == new.op
        is_fed_alike = has_twin and parting.has_same_inputs(match)
        is_fed_exactly = has_twin and parting.has_same_inputs(0)
        is_other_call = old.constants != new.constants and old.line.text == new.line.text
        if is_fed_alike and (is_other_call or old.state != new.state or old.dtype != new.dtype):
            return False
        if error <= ROUNDING:
            return not (is_fed_exactly and _numbers(old) != _numbers(new))
        if is_fed_alike and parting.is_same_call:
            if new.op in BACKWARD:
                if self.verdict.drift or (error <= KINK and self._has_near_kink(new)):
                    return True
            elif not is_fed_exactly or (not new.inputs and self._follows_rounded_read(new)):
                return True
        if self.verdict.drift and not has_twin and self._is_tipped(origin):
            return True
        if new is origin and _is_cancelled(old, new, self.new.inputs(new)):
            return True
        is_half = [each.dtype.endswith("float16") for each in (origin, old, parting.old_origin)]
        is_rewritten = not (parting.is_same_call and is_fed_exactly)
        return error <= HALF_ROUNDING and is_rewritten and is_half[0] and any(is_half[1:])

    def _is_rounded(self, entry: Entry) -> bool:
        tolerance = HALF_ROUNDING if entry.dtype.endswith("float16") else MATCH
        return self.old.has(entry, tolerance) and not self.old.has(entry, 0)

    def _has_near_kink(self, gradient: Entry) -> bool:
        kinks = (each for each in self.new.ancestors(gradient) if each.op in _KINKS)
        return any(self._is_rounded(given) for each in kinks for given in self.new.inputs(each))

    def _is_tipped(self, entry: Entry) -> bool:
        """Rounding can decide a tie, or a threshold."""
        floats = (each for each in self.new.inputs(entry) if "float" in each.dtype)
        is_discrete = entry.dtype.startswith(("int", "bool"))
        return is_discrete and any(not self.old.has(each, 0) for each in floats)

    def _follows_rounded_read(self, data: Entry) -> bool:
        """An env magnifies the rounding in the actions that it is given."""
        reads = [each for each in self.new.outputs if each.at < data.at and each.op in _TO_NUMPY]
        return any(not self.old.has(each, 0) for each in reads[-_MOST_SLICES:])

    def _pairs(self) -> Iterator[Pair]:
        old, new = (_streams(run.outputs) for run in (self.old, self.new))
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


def _streams(outputs: list[Entry]) -> Streams:
    streams: Streams = defaultdict(list)
    for entry in outputs:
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


def _is_cancelled(old: Entry, new: Entry, inputs: list[Entry]) -> bool:
    """A mean of centred numbers is all rounding."""
    if not (old.value and new.value and old.value.size == new.value.size == 1 and new.value.norm):
        return False
    norms = (each.value.norm for each in inputs if each.value and each.value.size > 1)
    return abs(old.value.total - new.value.total) <= NOISE * max(norms, default=0)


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
