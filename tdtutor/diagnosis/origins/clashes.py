"""Which tensors, and which of their axes, an error sets against each other."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from math import prod

from tdtutor.diagnosis.origins.crash import Crash
from tdtutor.trace.graph import Shape, TensorNode
from tdtutor.trace.operations import BROADCASTING, JOINS, LOSSES, RESHAPES, names

_ABOUT_DTYPE = (
    r"dtype|scalar ?type|not implemented for|can't be cast|cannot be cast|(in|out)put type"
    r"|long ?tensor|bool(ean)? (tensor|mask)|must be (long|bool)|only implemented on integer"
)
_ABOUT_RANK = (
    r"dimension out of range|too many indices|number of dim|\b\d-?d\b"
    r"|\b0-dim|zero-dim|must be (a matrix|matrices)|dimensional|values to unpack"
    r"|dimensions\b.*\b(got|but)|has no dim"
)
_ABOUT_INDEX = r"out of (range|bounds?)|class values must"
_ABOUT_SIZE = r"size|shape|dimension|length|channel|elements|broadcast"
_NOT_LAYOUT = r"device|out of memory|invalid combination of arg|has no attribute|must be tensor"
_NO_SIZE = r"(dimension|dim|entry|axis)[ =]-?\d+|\b\d-?[dD]\b|\.(shape\[|size\()-?\d+"
_CHECKS_LAYOUT = re.compile(r"\.(shape|ndim|dim\(|size\(|dtype)")
_PRODUCTS = names("linear matmul mm bmm mv")
# Where the indices or the mask are, among these functions' tensors.
_INDEXING = dict.fromkeys(
    names("embedding embedding_bag one_hot where invert bincount"), 0
) | dict.fromkeys(
    names("""
    __getitem__ __setitem__ gather scatter scatter_add index_select take_along_dim cross_entropy
    nll_loss masked_fill masked_select
    """),
    1,
)
_ODDNESS = {"float64": 1.0, "float32": 0.4}  # any other dtype falls between the two
_MOST_SIDES = 8


@dataclass(frozen=True, slots=True)
class Side:
    """One tensor's part in a clash."""

    step: TensorNode
    aspect: str  # "size", "rank", "spare" (an axis of 1), "dtype" or "index"
    axis: int = 0
    wanted: frozenset[int] = frozenset()  # the sizes, or the ranks, that would have fitted
    share: float = 1.0  # how far the evidence so far points at this side
    is_odd_entry: bool = False  # among many that agree with each other
    is_near: bool = False  # with one more axis of 1, it would broadcast

    @property
    def size(self) -> int:
        return self.step.shape[self.axis]

    @property
    def is_misplaced(self) -> bool:
        """The tensor has the wanted size, on another axis."""
        return not self.is_odd_entry and not (self.wanted - {1}).isdisjoint(self.step.shape)


def sides_of(crash: Crash, is_known: bool) -> list[Side]:
    """Empty unless the error is about layout. `is_known` says that a rule found it to be."""
    operands, name = crash.operands, crash.call.name if crash.call else ""
    if not crash.call and not is_known:
        quoted = _quoted(crash)
        is_checked = crash.says("unpack|^$|shape|size|dim") and _CHECKS_LAYOUT.search(
            crash.site.text
        )
        is_layer = crash.library and "torch.nn" in str(crash.library[0].f_globals.get("__name__"))
        if not (quoted or is_checked or is_layer):
            return []
    if not operands or crash.says(_NOT_LAYOUT):
        return []
    if crash.suspects.aspect == "dtype" or crash.says(_ABOUT_DTYPE):
        return _dtype_sides(operands, name)
    sides = list(_index_sides(crash, name)) or list(_known_sides(crash, name))
    if not sides and (crash.says(f"{_ABOUT_SIZE}|{_ABOUT_RANK}|^$") or crash.suspects.sizes):
        sides = list(_quoted_sides(crash))
    return sides[:_MOST_SIDES]


def _quoted(crash: Crash) -> list[TensorNode]:
    """The operands whose shape, or else whose leading axes, the message gives."""
    operands, shapes = list(dict.fromkeys(crash.operands)), crash.quoted_shapes
    if whole := [step for step in operands if step.shape in shapes]:
        return whole
    leading = (next((e for e in operands if e.shape[: len(s)] == s), None) for s in shapes)
    return [step for step in leading if step and crash.says("batch")]


def _dtype_sides(operands: list[TensorNode], name: str) -> list[Side]:
    index = operands[_INDEXING[name] :][:1] if name in _INDEXING else []
    if name == "__getitem__":
        index = operands[1:]
    if wrong := [step for step in index if step.dtype not in ("int64", "bool")]:
        return [Side(wrong[0], "dtype")]
    model = {step.dtype for step in operands if step.is_parameter}
    sides, data = [], [step for step in operands if step not in index] or operands
    for step in {step.dtype: step for step in reversed(data)}.values():
        share = _ODDNESS.get(step.dtype, 0.9)
        sides.append(Side(step, "dtype", share=share * (0.25 if step.dtype in model else 1)))
    most = max(side.share for side in sides)
    return [Side(side.step, "dtype", share=side.share / most) for side in sides]


def _index_sides(crash: Crash, name: str) -> Iterator[Side]:
    """An index that is too large: either it is wrong, or the axis is too short."""
    if not crash.says(_ABOUT_INDEX) or crash.says("dimension out of range") or not crash.call:
        return
    operands = crash.operands
    index = operands[_INDEXING[name] :][:1] if name in _INDEXING else []
    yield from (Side(step, "index") for step in index)
    for step in [each for each in operands if each not in index and each.shape][:1]:
        named = re.search(r"dimension (\d+)", crash.message)
        axis = int(named[1]) if named else int(name in ("cross_entropy", "nll_loss"))
        yield Side(step, "size", min(axis, len(step.shape) - 1), share=0.9)


def _known_sides(crash: Crash, name: str) -> Iterator[Side]:
    """For the functions whose rule for shapes is known here."""
    operands = crash.operands
    is_pair = len(crash.suspects.values) == len(operands) == 2
    is_pair &= "unlike" in crash.rule or crash.rule == "broadcast/estimator"
    if name in JOINS or (is_pair and not crash.call):
        yield from _entry_sides(crash, name)
    elif name in _PRODUCTS and len(operands) > 1 and all(each.shape for each in operands[:2]):
        left, right = operands[:2]
        inner = len(right.shape) - (1 if name == "linear" or len(right.shape) == 1 else 2)
        if left.shape[-1] != right.shape[inner]:
            yield from _pair(left, len(left.shape) - 1, right, inner)
    elif name in BROADCASTING | LOSSES | {"broadcast_tensors", "copy", "expand_as"}:
        for left, right in combinations(operands[:4], 2):
            yield from _broadcast_sides(left, right)
    elif name == "__setitem__" and crash.says("number of sizes provided"):
        value = operands[-1]
        yield Side(value, "rank", wanted=frozenset([len(value.shape) - 1]), share=0.9)
        yield Side(operands[0], "rank", wanted=frozenset([len(operands[0].shape) + 1]), share=0.9)
    elif name in RESHAPES and crash.says("invalid for input"):
        (step, *_), target = operands, (crash.quoted_shapes or [()])[0]
        spare = Counter(step.shape) - Counter(target)
        wanted = frozenset(Counter(target) - Counter(step.shape)) - {-1}
        for axis, size in enumerate(step.shape):
            if size in spare and size != 1:
                yield Side(step, "size", axis, wanted, 0.8)


def _broadcast_sides(left: TensorNode, right: TensorNode) -> Iterator[Side]:
    long, short = sorted((left, right), key=lambda step: -len(step.shape))
    gap, clashes = len(long.shape) - len(short.shape), _clashes(long.shape, short.shape)
    # With one axis of 1 more or fewer they may line up, and then no size is wrong.
    spare = [
        axis
        for axis, size in enumerate(long.shape)
        if size == 1 and not _clashes(long.shape[:axis] + long.shape[axis + 1 :], short.shape)
    ]
    is_short_of_one = gap and any(
        not _clashes(long.shape, (*short.shape[:axis], 1, *short.shape[axis:]))
        for axis in range(1, len(short.shape) + 1)
    )
    for axis in clashes[:2]:
        for side in _pair(long, axis + len(long.shape), short, axis + len(short.shape)):
            yield replace(side, share=0.55 if gap and (spare or is_short_of_one) else 1.0)
    if gap and short.shape:
        yield from (Side(long, "spare", axis) for axis in spare[-1:])
        for side in _ranks(long, short, 0.8 if spare else 1.0 if is_short_of_one else 0.6):
            yield replace(side, is_near=bool(is_short_of_one) and side.step is short)


def _clashes(left: Shape, right: Shape) -> list[int]:
    """The axes, counted from the right, that do not broadcast."""
    axes = range(-1, -1 - min(len(left), len(right)), -1)
    return [at for at in axes if left[at] != right[at] and 1 not in (left[at], right[at])]


def _pair(left: TensorNode, i: int, right: TensorNode, j: int) -> Iterator[Side]:
    yield Side(left, "size", i, frozenset([right.shape[j]]))
    yield Side(right, "size", j, frozenset([left.shape[i]]))


def _ranks(left: TensorNode, right: TensorNode, share: float = 1.0) -> Iterator[Side]:
    yield Side(left, "rank", wanted=frozenset([len(right.shape)]), share=share)
    yield Side(right, "rank", wanted=frozenset([len(left.shape)]), share=share)


def _entry_sides(crash: Crash, name: str) -> Iterator[Side]:
    """Entries that are to be joined. Where most agree, the others are the suspects."""
    entries = crash.operands
    if crash.call and crash.call.args:
        entries = crash.steps_in([crash.call.args[0]])
    given = [*crash.call.args[1:], crash.call.kwargs.get("dim", 0)] if crash.call else [0]
    free = given[0] if name == "cat" and type(given[0]) is int else None

    def layout(step: TensorNode) -> Shape:
        skipped = None if free is None or not step.shape else free % len(step.shape)
        return tuple(0 if axis == skipped else size for axis, size in enumerate(step.shape))

    votes = Counter(map(layout, entries)).most_common()
    if len(votes) < 2:
        yield from (Side(e, "rank", wanted=frozenset([len(e.shape) + 1])) for e in entries[:1])
        return
    usual = next(entry for entry in entries if layout(entry) == votes[0][0])
    named = crash.steps_in(list(crash.suspects.values[:1]))  # the entry that the finding is about
    odd = next(e for e in [*named, *entries] if e in entries and layout(e) != layout(usual))
    is_clear = votes[0][1] > votes[1][1]
    if not crash.call:
        odd, usual, is_clear = entries[0], entries[1], crash.suspects.is_ranked
    sides = list(_ranks(odd, usual)) if len(odd.shape) != len(usual.shape) else []
    for axis, (a, b) in enumerate(() if sides else zip(layout(odd), layout(usual), strict=True)):
        sides += _pair(odd, axis, usual, axis) if a != b else ()
    for side in sides:
        is_odd = side.step is odd
        share = 1.0 if is_odd or not is_clear else 0.7 if odd is entries[0] else 0.5
        yield replace(side, share=share, is_odd_entry=is_odd and is_clear)


def _quoted_sides(crash: Crash) -> Iterator[Side]:
    """For any other error, the axes whose sizes its message gives."""
    shapes = crash.quoted_shapes
    operands = list(dict.fromkeys(crash.operands))
    quoted = _quoted(crash)
    text = re.sub(_NO_SIZE, "", crash.message)
    sizes = set(crash.suspects.sizes) or set(
        map(int, re.findall(r"(?<![\d.])\b\d+\b(?!\.\d)", text))
    )
    ranks = {len(shape) for shape in shapes} or {len(step.shape) for step in operands[:3]}
    is_comparable = len(shapes) > 1 and not crash.says("weight of size")
    if is_comparable and (len(shapes[0]) == len(shapes[1]) or not crash.suspects.sizes):
        pairs = zip(*shapes[:2], strict=False)
        sizes = {size for pair in pairs if pair[0] != pair[1] for size in pair}
    elif len(shapes) == 1:
        sizes.add(sum(shapes[0]))  # the sizes that `split` was given
    is_about_rank = crash.says(_ABOUT_RANK) and not crash.says("must match|shapes cannot")
    is_about_batch = crash.says("batch.size") and bool(sizes)  # Its rank is not a leaf's.
    if is_about_rank or (len(ranks) > 1 and not is_about_batch) or not sizes:
        is_short = crash.says(r"out of range|too many indices|0-dim|zero-dim|not enough|has no dim")
        suspects = [each for each in quoted or operands if not each.is_parameter]
        for step in suspects[: 1 if is_short and crash.call else 3]:
            rank = len(step.shape)
            wanted = {rank + 1} if is_short else ranks - {rank}
            yield Side(step, "rank", wanted=frozenset(wanted), share=1.0 if is_about_rank else 0.8)
    named = crash.steps_in(list(crash.suspects.values))[:2]
    for step in () if is_about_rank else dict.fromkeys(quoted + named + operands[:4]):
        share = 1.0 if step in quoted or not quoted else 0.7
        axes = [axis for axis, size in enumerate(step.shape) if size in sizes]
        if not axes and prod(step.shape[:-1]) in sizes | {0}:
            axes = list(range(len(step.shape) - 1))
        twins = [s for s in shapes[:2] if is_comparable and s != step.shape in shapes[:2]]
        for axis in axes:
            facing = {shape[axis] for shape in twins if len(shape) == len(step.shape)}
            if wanted := (facing or sizes) - {step.shape[axis]}:
                yield Side(step, "size", axis, frozenset(wanted), share)
            elif not twins:
                yield Side(step, "size", axis, share=share)
