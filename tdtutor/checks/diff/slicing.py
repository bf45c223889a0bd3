"""From an output that differs, back to the first value behind it that the other run never had.

Values are matched wherever they were made, so code that was moved or rewritten is passed over.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile

from tdtutor.checks.diff.arguments import RANDOM
from tdtutor.checks.diff.record import Entry, Kind, Record

BACKWARD = ("backward", "accumulate")  # the ops of a gradient: a fresh one, or one added to

_SPREAD = 4  # how far, in tolerances, one projection may be off
_MOST_CANDIDATES = 200
_MOST_DESCENTS = 30
_MOST_ANCESTORS = 5_000


class Run:
    """A record, indexed when first needed."""

    def __init__(self, record: Record) -> None:
        self.record = record
        self.outputs = record.outputs()
        self._steps: dict[int, list[Entry]] = {}

    @cached_property
    def _index(self) -> tuple[dict[int, list[tuple[float, int]]], dict[int, list[int]]]:
        by_size, by_step = defaultdict(list), defaultdict(list)
        for at in range(len(self.record)):
            entry = self.record[at]
            if entry.kind in (Kind.VALUE, Kind.READ):
                by_step[entry.step].append(at)
                if entry.value and entry.kind is Kind.VALUE:
                    by_size[entry.value.size].append((entry.value.first, at))
        return {size: sorted(entries) for size, entries in by_size.items()}, by_step

    @cached_property
    def texts(self) -> set[str]:
        return {line.text for line in self.record.lines}

    def during(self, step: int) -> list[Entry]:
        if step not in self._steps:
            self._steps[step] = [self.record[at] for at in self._index[1].get(step, ())]
        return self._steps[step]

    def inputs(self, entry: Entry) -> list[Entry]:
        return [self.record[at] for at in entry.inputs]

    def has(self, entry: Entry, tolerance: float) -> bool:
        """Over a long run, single numbers and near ones recur by chance: those must be timely."""
        if (value := entry.value) is None:
            return False
        entries = self._index[0].get(value.size, [])
        reach = _SPREAD * max(tolerance, 1e-6) * value.norm
        low = bisect_left(entries, (value.first - reach, 0))
        high = bisect_right(entries, (value.first + reach, len(self.record)))
        if high - low > _MOST_CANDIDATES:
            steps = (entry.step, entry.step - 1, entry.step + 1)
            others = [self.record[at] for _, at in entries[low : low + _MOST_CANDIDATES]]
            others += [each for step in steps for each in self._sized(step, value.size)]
        else:
            others = [self.record[at] for _, at in entries[low:high]]
        for other in others:
            distance, is_timely = distance_of(entry, other), abs(other.step - entry.step) <= 1
            if distance <= tolerance and (is_timely or (not distance and value.size > 1)):
                return True
        return False

    def _sized(self, step: int, size: int) -> list[Entry]:
        return [each for each in self.during(step) if each.value and each.value.size == size]

    def backward_slice(self, output: Entry, other: "Run", tolerance: float) -> list[Entry]:
        """The values behind an output that the other run lacks, earliest first, and the output."""
        found, seen, queue = [output], set(output.inputs), list(output.inputs)
        while queue:
            entry = self.record[queue.pop()]
            if other.has(entry, tolerance):
                continue
            if entry.value:  # One that was not read is passed through.
                found.append(entry)
            queue += [at for at in entry.inputs if at not in seen]
            seen.update(entry.inputs)
        return sorted(found)

    def ancestors(self, entry: Entry) -> list[Entry]:
        """Those of its own step, earliest first."""
        found, seen = [entry], {entry.at}
        for each in found:
            for parent in self.inputs(each) if len(found) < _MOST_ANCESTORS else ():
                if parent.at not in seen and parent.step == entry.step:
                    seen.add(parent.at)
                    found.append(parent)
        return sorted(found)

    def like(self, entry: Entry) -> list[Entry]:
        """What the same call on the same line made, during the same step."""
        key = entry.op, entry.line.text
        return [each for each in self.during(entry.step) if (each.op, each.line.text) == key]

    def turn(self, entry: Entry) -> int:
        return sum(each.at < entry.at for each in self.like(entry))

    def draws(self, end: int) -> list[Entry]:
        entries = (self.record[at] for at in range(end + 1))
        return [each for each in entries if each.op in RANDOM]


def distance_of(first: Entry, second: Entry) -> float:
    if first.value and second.value:
        return first.value.distance(second.value)
    return 0.0 if first.value == second.value else float("inf")


@dataclass
class Parting:
    """Where the runs part. `old` and `new` are the first two values that can be compared."""

    outputs: tuple[Entry, Entry]
    origin: Entry  # of the new run
    old: Entry
    new: Entry
    path: list[Entry]  # the new run's differing values, from the origin to the output
    old_origin: Entry
    inputs: list[tuple[Entry, Entry]] = field(default_factory=list)  # of `old` and `new`

    @property
    def is_same_call(self) -> bool:
        old, new = self.old, self.new
        is_alike = (old.op, old.layout, old.constants) == (new.op, new.layout, new.constants)
        return new is self.origin and is_alike and len(old.inputs) == len(new.inputs)

    def has_same_inputs(self, tolerance: float) -> bool:
        is_near = (distance_of(*pair) <= tolerance for pair in self.inputs)
        return len(self.old.inputs) == len(self.new.inputs) and all(is_near)


def find_parting(old: Run, new: Run, outputs: tuple[Entry, Entry], tolerance: float) -> Parting:
    parting = _sliced(old, new, outputs, tolerance)
    # An input may differ from its twin and still be found elsewhere in the other run, by chance.
    for _ in range(_MOST_DESCENTS):
        if not (earlier := _differing_twins(parting, old, new, tolerance)):
            break
        found = _sliced(old, new, earlier, tolerance)
        parting = replace(found, outputs=outputs, path=found.path + parting.path)
    return parting


def _sliced(old: Run, new: Run, ends: tuple[Entry, Entry], tolerance: float) -> Parting:
    old_slice = old.backward_slice(ends[0], new, tolerance)
    new_slice = new.backward_slice(ends[1], old, tolerance)
    origin, path, reached = new_slice[0], [], {new_slice[0].at}
    for entry in new_slice:
        if entry is origin or entry is ends[1] or not reached.isdisjoint(entry.inputs):
            reached.add(entry.at)
            path.append(entry)
    early = path[:_MOST_CANDIDATES]
    on_its_line = list(takewhile(lambda each: each.line == origin.line, early))
    # The same op on the origin's line is best, then anything there, then the same op further on.
    trials = [(each, True) for each in on_its_line] + [(each, False) for each in on_its_line[::-1]]
    pair = ends
    for entry, is_same_op in [*trials, *((each, True) for each in early[len(on_its_line) :])]:
        if entry is ends[1] and (entry.kind is Kind.VALUE or not is_same_op):
            break
        if entry.kind is Kind.VALUE and (
            twin := _twin(entry, old, new, old_slice, tolerance, is_same_op)
        ):
            pair = twin, entry
            break
    inputs = list(zip(old.inputs(pair[0]), new.inputs(pair[1]), strict=False))
    return Parting(ends, origin, *pair, path, old_slice[0], inputs)


def _twin(
    entry: Entry, old: Run, new: Run, old_slice: list[Entry], tolerance: float, is_same_op: bool
) -> Entry | None:
    """The old run's value that stands where this one does."""
    theirs = old.like(entry)
    if (turn := new.turn(entry)) < len(theirs):
        twin = theirs[turn]
        is_in_place = len(new.like(entry)) == len(theirs) or twin in old_slice
        # A line may make several results in another order, as from a TensorDict's leaves.
        is_taken = twin not in old_slice and any(each in theirs for each in old_slice[:50])
        if is_in_place and not is_taken and distance_of(twin, entry) > tolerance:
            return twin
    inputs = new.inputs(entry)

    def likeness(other: Entry) -> int:
        pairs = zip(old.inputs(other), inputs, strict=False)
        shares = any(distance_of(*pair) <= tolerance for pair in pairs if pair[0].value)
        is_same_line, is_same_layout = (
            other.line.text == entry.line.text,
            other.layout == entry.layout,
        )
        if other.op != entry.op:
            return int(not is_same_op and is_same_layout and (shares or is_same_line))
        return 2 * shares + is_same_line + is_same_layout

    values = [each for each in old_slice[:_MOST_CANDIDATES] if each.kind is Kind.VALUE]
    best = max(values, key=likeness, default=None)
    return best if best and likeness(best) else None


def _differing_twins(
    parting: Parting, old: Run, new: Run, tolerance: float
) -> tuple[Entry, Entry] | None:
    entry = parting.new
    if entry is not parting.origin or entry.op != parting.old.op:
        return None
    if entry.op in BACKWARD and (terms := _differing_terms(parting, old, new, tolerance)):
        return terms
    is_copy = entry.kind in (Kind.READ, Kind.RESULT) or entry.op == "read"
    for first, second in parting.inputs:
        if first.value and second.value and distance_of(first, second) > tolerance:
            is_twin = (first.op, first.line.text) == (second.op, second.line.text)
            if is_twin and old.turn(first) == new.turn(second):
                return first, second
            is_edited = first.line.text not in new.texts and second.line.text not in old.texts
            if is_edited and first.op == second.op and first.step == second.step:
                return first, second
            if is_copy and len(entry.inputs) == 1 and distance_of(second, entry) <= 1e-2:
                return first, second
    return None


def _differing_terms(
    parting: Parting, old: Run, new: Run, tolerance: float
) -> tuple[Entry, Entry] | None:
    """Two losses can agree though their terms do not, as a mean over centred advantages does."""
    queue = new.inputs(parting.new)[:1]
    seen: set[int] = set()
    for entry in queue:
        if entry.at in seen or not entry.value or len(seen) > _MOST_CANDIDATES:
            continue
        seen.add(entry.at)
        if entry.value.size == 1:
            queue += new.inputs(entry)
        elif entry.needs_grad and len(twins := old.like(entry)) == len(new.like(entry)) > 0:
            twin = twins[new.turn(entry)]
            if twin.layout == entry.layout and not old.has(entry, max(tolerance, 1e-5)):
                return twin, entry
    return None


def first_other_draw(parting: Parting, old: Run, new: Run) -> tuple[Entry, Entry] | None:
    """One draw more or less changes every later one. This is where the two sequences part."""
    texts = old.texts & new.texts
    for first, second in zip(old.draws(parting.old.at), new.draws(parting.new.at), strict=False):
        lines = {first.line.text, second.line.text}
        if first.state != second.state or (len(lines) == 2 and lines <= texts):
            return first, second
    return None


def detached(parting: Parting, old: Run, new: Run) -> tuple[Entry, bool] | None:
    """The first value behind the loss that takes a gradient in one run only, and if it is new's."""
    sides = new.ancestors(parting.new), old.ancestors(parting.old)
    for ours, theirs in (sides, sides[::-1]):
        untracked = (each for each in ours if each.value and not each.needs_grad)
        for entry in untracked:
            twins = [each for each in theirs if each.layout == entry.layout]
            twins = [each for each in twins if distance_of(each, entry) <= 1e-5]
            if twins and all(each.needs_grad for each in twins):
                return entry, ours is sides[0]
    return None
