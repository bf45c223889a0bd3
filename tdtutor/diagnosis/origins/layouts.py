"""Weigh the lines that gave the tensors in a clash their sizes, their axes and their dtypes."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from tdtutor.diagnosis.origins.axes import (
    axis_path,
    data_parents,
    last_axis_birth,
    path_while,
    rank_birth,
)
from tdtutor.diagnosis.origins.batches import (
    FOLLOW_THE_BATCH,
    fixed_size_leads,
    is_short_batch,
)
from tdtutor.diagnosis.origins.clashes import Side
from tdtutor.diagnosis.origins.crash import Crash
from tdtutor.diagnosis.origins.failing_line import failing_line_leads
from tdtutor.diagnosis.origins.keys import declaration_leads
from tdtutor.diagnosis.origins.leads import (
    LIKELY,
    POSSIBLE,
    STRONG,
    WEAK,
    Lead,
    inputs_of,
    lead_at,
    ranked,
    supplier_leads,
)
from tdtutor.diagnosis.origins.signs import (
    MEASURES,
    NEW,
    RANDOM,
    accident,
    action_of,
    changes_layout,
    index_leads,
    is_clipped,
    is_spelled_out,
    kind_of,
    near_misses,
    rearrangements,
    spare_axis_leads,
)
from tdtutor.trace import operations as ops
from tdtutor.trace.graph import UNSEEN, TensorNode
from tdtutor.trace.source import expression_at

_RECURRENT = ops.names("lstm gru rnn_tanh rnn_relu")
_RESIZING = ops.REPEATS | ops.names("__getitem__ narrow pad cat diff")
_WORDS = re.compile(r"\b(?!self\b)[a-z_]{3,}", re.IGNORECASE)
_NUMPY_DEFAULT = re.compile(
    r"\b(np|numpy)\.(zeros|ones|empty|eye|linspace)\((?!.*(dtype|np\.(float|int|uint|bool)))"
)
_STEPS_ENV = re.compile(r"\.(step|reset)\(")


class Weigher:
    def __init__(self, crash: Crash, sides: list[Side]) -> None:
        self._crash, self._sides = crash, sides

    def leads(self) -> Iterator[Lead]:
        follow = {"size": self._size, "rank": self._rank, "dtype": self._dtype}
        sizes = frozenset(side.size for side in self._sides if side.aspect == "size")
        follow |= {"index": lambda side: index_leads(side, sizes), "spare": spare_axis_leads}
        yield from fixed_size_leads(self._crash, self._sides)
        for side in self._sides:
            share = side.share * (0.6 if self._kept_its_rank(side) else 1)
            yield from (lead.scaled(share) for lead in follow[side.aspect](side))
            if side.aspect in ("size", "rank") and side.step.called_by_user:
                # A missing slice or reshape leaves no step, but this is where it would stand.
                yield lead_at(side.step, POSSIBLE * 0.95 * side.share)
        crash, is_about_shape = self._crash, self._sides[0].aspect not in ("dtype", "index")
        operands = [side.step for side in self._sides] + (crash.operands[:4] if crash.call else [])
        # A shape in the message may be that of a tensor which lent it, as in `view(other.shape)`.
        operands += [step for step in crash.nearby if step.shape in crash.quoted_shapes][:2]
        for operand in dict.fromkeys(operands):
            for step, distance in operand.ancestors():
                if is_about_shape and (lead := accident(step, operand)):
                    yield lead.scaled(0.99**distance)
                    yield from inputs_of(step.site, lead.weight * 0.55)
                    for birth in map(last_axis_birth, step.parents):
                        yield lead_at(
                            birth, lead.weight * (0.7 if birth.name in ops.REDUCTIONS else 0.6)
                        )
                if not step.library and step.name != UNSEEN:
                    yield lead_at(step, WEAK * 0.9**distance * (1 if changes_layout(step) else 0.7))
        if self._crash.user_steps:
            yield from failing_line_leads(crash, self._sides)

    def _has_changed(self, side: Side) -> bool:
        """Whether the failing call has worked before, and never with this size here."""
        if side.step not in self._crash.operands:
            return False
        at, before = self._crash.operands.index(side.step), self._crash.successes
        shapes = [step.parents[at].shape for step in before if at < len(step.parents)]
        return bool(shapes) and all(shape[side.axis :][:1] != (side.size,) for shape in shapes)

    def _kept_its_rank(self, side: Side) -> bool:
        """Whether the failing call has worked with this rank here, and another rank is new."""
        operands, before = self._crash.operands, self._crash.successes
        ranks = {(at, len(e.shape)) for step in before for at, e in enumerate(step.parents)}
        new = [step for at, step in enumerate(operands) if (at, len(step.shape)) not in ranks]
        return side.aspect == "rank" and bool(before and new) and side.step not in new

    def _size(self, side: Side) -> Iterator[Lead]:
        path = axis_path(side.step, side.axis)
        births = list(self._size_birth(*path[-1], side.wanted))
        rivals = (e for e in self._sides if e.aspect == "size" and e.size in side.wanted)
        cuts = (axis_path(each.step, each.axis)[-1][0] for each in rivals)
        if any(cut.name in _RESIZING and path[-1][0] in dict(cut.ancestors()) for cut in cuts):
            births = [lead.scaled(0.8) for lead in births]  # The other size was cut from this one.
        leads = list(rearrangements(path, side))
        leads += () if side.is_odd_entry else near_misses(path, side.wanted)
        rows = {
            each.step.shape[0]
            for each in self._sides
            if each.step is not side.step and each.step.shape
        }
        is_weight = any(step.is_parameter for step, _ in path)
        if is_weight and side.wanted and side.size in rows:
            fact = f"The layer's {side.size} is measured at {{}}, and equals the number of rows."
            lines = [lead_at(path[-1][0], WEAK), *inputs_of(path[-1][0].site, WEAK, depth=5)]
            measuring = (lead.line for lead in lines if MEASURES.search(lead.line.text))
            leads += (Lead(line, STRONG * 0.9, fact) for line in islice(measuring, 1))
        if side.is_misplaced:
            is_allocated = path[-1][0].name in ops.FACTORIES - RANDOM and len(path[-1][0].shape) > 1
            is_allocated &= path[-1][0].called_by_user  # Its sizes may be given in the wrong order.
            leads += (
                e.scaled(1.2) if is_allocated else Lead(e.line, e.weight * 0.6) for e in births
            )
            leads += (lead.scaled(0.75) for lead in self._rank(replace(side, wanted=frozenset())))
            yield from leads
            return
        leads += [*births, *self._missed_resizings(path, side)]
        turns = (step for step, _ in path[:-1] if step.name in ops.RESHAPES | ops.REORDERINGS)
        leads += (lead_at(step, POSSIBLE * 0.8) for step in turns if step.called_by_user)
        others = [s for s in self._sides if s.aspect == "size" and s.size in side.wanted]
        # Of two sizes that agreed until now, a batch's may change. The other one should follow.
        is_stale = any(
            is_short_batch(self._crash, other) or self._has_changed(other) for other in others
        )
        is_stale &= not (
            side.is_odd_entry or is_short_batch(self._crash, side) or self._has_changed(side)
        )
        if is_stale and not is_weight and not any(other.is_odd_entry for other in others):
            birth = path[-1][0]
            if birth.called_by_user and any(is_short_batch(self._crash, other) for other in others):
                fact = (
                    f"The {side.size} comes from {{}}, where `{birth.name}` made "
                    f"{list(birth.shape)}. It does not follow the batch."
                )
                leads.append(
                    lead_at(birth, STRONG, fact, FOLLOW_THE_BATCH, "last-batch/fixed-size")
                )
            elif self._crash.successes:
                leads = [lead.scaled(1.1) for lead in leads]
        elif self._has_changed(side) or side.is_odd_entry:
            leads = [lead.scaled(1.25) for lead in leads]
        yield from leads

    def _size_birth(
        self, step: TensorNode, axis: int, wanted: frozenset[int], depth: int = 0
    ) -> Iterator[Lead]:
        """The step that gave an axis its size, and those that gave it what it worked from."""
        size, parents = step.shape[axis], data_parents(step)
        fact = f"The {size} comes from {{}}, where {action_of(step)}."
        if step.name in NEW or not parents:
            borrowed = list(self._borrowed(step, size, wanted, depth))
            yield from borrowed
            factor = 0.7 if borrowed else 1.25 if is_spelled_out(step, size) else 1.0
            yield from (lead.scaled(factor) for lead in self._creation(step, fact))
            return
        if step.name in _RECURRENT and axis == len(step.shape) - 1:
            for weight in [each for each in parents if each.is_parameter][:1]:
                fact = f"The {size} is the width of the `{step.name}` layer that is built at {{}}."
                yield Lead(weight.site.line(), POSSIBLE * 1.15, fact)
                return
        before = max(each.shape for each in parents) if step.name == "cat" else parents[0].shape
        is_cut = step.name in _RESIZING and len(before) == len(step.shape)
        # Merging the wrong axes is off by a whole factor. Any other gap was there before the merge.
        is_merge = step.name in ops.RESHAPES and size not in before and bool(wanted)
        is_passed_on = is_merge and all(
            min(size, w) and max(size, w) % min(size, w) for w in wanted
        )
        if step.library and not step.called_by_user:
            yield lead_at(step, WEAK)
        elif is_passed_on:
            yield lead_at(step, POSSIBLE * (1.15 if step.called_by_user else 0.7), fact)
        elif step.called_by_user and is_cut and before[axis] in wanted:
            fact = (
                f"At {{}}, {action_of(step)}. Before that, the size was the {before[axis]} needed."
            )
            advice = "Check whether that line should change this axis, and whether both sides do."
            yield lead_at(step, STRONG * 0.9, fact, advice)
        elif is_clipped(step, axis):
            fact = f"The slice at {{}} runs past the end of {list(before)}, and so gives {size}."
            yield lead_at(step, LIKELY, fact)
        else:
            yield lead_at(step, LIKELY * 0.85 if step.called_by_user else POSSIBLE * 0.7, fact)
            yield from inputs_of(step.site, POSSIBLE * 0.6)
        for parent in parents[:3] if depth < 3 else ():
            for at, old in enumerate(parent.shape):
                if old > 1 and (old not in step.shape or (is_cut and at == axis)):
                    path = axis_path(parent, at)
                    factor = 0.8 if step.called_by_user and not is_passed_on else 1.0
                    # A product is as far off as the one factor that differs.
                    scale = size // old if step.name in ops.RESHAPES else 1
                    shift = 0 if step.name in ops.RESHAPES else old - size
                    fits = {w // scale + shift for w in wanted if scale and w % scale == 0}
                    if self._feeds_both(path[-1][0]):
                        continue  # Another size there would move both, and leave the gap.
                    earlier = [*self._size_birth(*path[-1], frozenset(fits), depth + 1)]
                    earlier += near_misses(path, frozenset(fits))
                    factor *= 1 if fits or not wanted else 0.7
                    yield from (lead.scaled(factor) for lead in earlier)

    def _feeds_both(self, step: TensorNode) -> bool:
        """For a step behind one of the clashing sizes, whether it made the other too."""
        sized = (side for side in self._sides if side.aspect == "size")
        return any(axis_path(side.step, side.axis)[-1][0] is step for side in sized)

    def _borrowed(
        self, step: TensorNode, size: int, wanted: frozenset[int], depth: int
    ) -> Iterator[Lead]:
        """Where a line takes a size from another tensor, as `zeros(len(x))` does."""
        if depth > 2 or not step.called_by_user or not MEASURES.search(step.site.text):
            return
        lines = [lead.line.number for lead in inputs_of(step.site, WEAK)]
        for number in lines:
            for made in self._crash.latest_at(step.site.filename, number):
                if size in made.shape:
                    birth = axis_path(made, made.shape.index(size))[-1]
                    yield from self._size_birth(*birth, wanted, depth + 1)
                    return

    def _missed_resizings(self, path: list[tuple[TensorNode, int]], side: Side) -> Iterator[Lead]:
        """A call that brought other sizes to the wanted one, and let this one through."""
        for step, axis in path[:-1] if side.is_odd_entry else ():
            others = self._crash.results_like(step) if step.called_by_user else []
            for other in (each for each in others if len(each.shape) == len(step.shape)):
                size = other.shape[axis]
                if size in side.wanted and axis_path(other, axis)[-1][0] is other:
                    fact = (
                        f"At {{}}, `{step.name}` brought other inputs to {size}, but not this one."
                    )
                    yield lead_at(step, STRONG * 0.9, fact)
                    break

    def _creation(
        self, step: TensorNode, fact: str, weight: float = POSSIBLE * 1.15
    ) -> Iterator[Lead]:
        """A tensor that was made from numbers, from numpy or by a library."""
        if step.data_source:
            yield from supplier_leads(step.data_source, weight, step.layout)
            if step.library != "torch.utils.data":
                yield from declaration_leads(self._crash, weight * 0.9)
        if step.name == UNSEEN:
            if "Tensor(" in step.site.text:  # No mode is told of `torch.Tensor(data)`.
                yield lead_at(step, weight, f"`Tensor` made {step.layout} at {{}}.")
            yield from inputs_of(step.site, weight * 0.6)
            if not self._crash.is_direct and (twin := self._crash.latest_like(step)):
                yield lead_at(twin, weight * 0.95)
        elif step.library:
            is_loader = step.library == "torch.utils.data"
            yield lead_at(step, WEAK if is_loader else weight * 0.5, fact)
        else:
            # Random numbers stand in for data, whose shape is more often right than the code.
            weight *= 0.8 if step.name in RANDOM else 1
            yield lead_at(step, weight, fact)
            given = getattr(expression_at(step.site), "args", [None])[:1]
            is_passed_on = step.name in ops.CONVERSIONS and self._varies(step) is not None
            is_passed_on &= step.shape != (0,)  # An empty list is sound, and has no inner axes.
            is_passed_on = is_passed_on and any(isinstance(each, ast.Name) for each in given)
            inputs = list(inputs_of(step.site, weight * (1.25 if is_passed_on else 0.8)))
            yield from inputs
            if not step.called_by_user:  # A layer's size is often read off a space or a spec.
                measuring = (lead for lead in inputs if MEASURES.search(lead.line.text))
                yield from (Lead(lead.line, weight * 0.95) for lead in islice(measuring, 1))
            if step.name in ops.CONVERSIONS and any(_STEPS_ENV.search(e.line.text) for e in inputs):
                yield from declaration_leads(self._crash, weight * 0.75)

    def _varies(self, step: TensorNode) -> TensorNode | None:
        """Another result of the same call, with another rank or dtype."""
        like = kind_of(step)
        return next((e for e in self._crash.results_like(step) if kind_of(e) != like), None)

    def _rank(self, side: Side) -> Iterator[Lead]:
        """Each step that changed the number of axes. The latest weighs most."""
        step: TensorNode | None = side.step
        lacks = max(side.wanted, default=len(side.step.shape)) - len(side.step.shape)
        decay = 1.0
        if lacks < 0:
            path = path_while(side.step, lambda each: each.shape == side.step.shape)
            for each in [each for each in path if each.library == "torch.distributions"][:1]:
                fact = f"At {{}}, a distribution gave {list(each.shape)}: one value for each entry."
                yield lead_at(each, LIKELY * (1.2 if "log_prob" in each.site.text else 0.6), fact)
        while step and decay > 0.4:
            step = rank_birth(step)
            rank = len(step.shape)
            parent = next((each for each in data_parents(step) if not each.is_parameter), None)
            other = self._varies(step)
            fact = f"At {{}}, {action_of(step)}."
            if other and len(other.shape) != rank:
                fact += f" At other times it gave {list(other.shape)}."
            if parent is None or step.name in NEW:
                weight = STRONG if other and side.is_odd_entry else POSSIBLE * 1.1
                yield from (lead.scaled(decay) for lead in self._creation(step, fact, weight))
                return
            weight = LIKELY if step.name in ops.REDUCTIONS | {"squeeze"} else LIKELY * 0.9
            if not step.called_by_user:
                weight = WEAK if step.library else POSSIBLE * 0.7
            elif side.is_near and step.shape.count(1) > parent.shape.count(1):
                weight = LIKELY  # It lines the axes up by hand, and is one short.
            elif lacks * (rank - len(parent.shape)) > 0:
                weight = POSSIBLE * 0.75  # It moved the rank towards the one that is wanted.
            elif other and other.parents:
                is_passed_on = len(other.parents[0].shape) != len(step.parents[0].shape)
                weight = POSSIBLE * 0.75 if is_passed_on else STRONG
            yield lead_at(step, weight * decay, fact)
            step, decay = parent, decay * (0.85 if weight > POSSIBLE else 0.97)

    def _dtype(self, side: Side) -> Iterator[Lead]:
        dtype = side.step.dtype
        path = path_while(side.step, lambda each: each.dtype == dtype)
        birth = path[-1]
        fact = f"The {dtype} starts at {{}}, where {action_of(birth, with_dtype=True)}."
        if birth.name == "from_numpy" and dtype == "float64":
            fact += " That is numpy's default, and it spreads to all that it is combined with."
        if birth.name in NEW or birth.library:
            weight = POSSIBLE if any(step.is_parameter for step in path) else STRONG * 0.95
            yield from self._creation(birth, fact, weight)
            if birth.name in ops.CONVERSIONS and dtype not in birth.site.text:
                # A conversion keeps the array's dtype, so a line that spells it out comes first.
                inputs = ranked(inputs_of(birth.site, weight, depth=4))
                named = [each.line for each in inputs if dtype in each.line.text]
                # Of a buffer's several arrays, the one that the failing line calls by its name.
                words = set(_WORDS.findall(str(self._crash.key)))
                named.sort(
                    key=lambda line: words.isdisjoint(_WORDS.findall(line.text.split("=")[0]))
                )
                said = f"The array is made as {dtype} at {{}}."
                yield from (Lead(line, weight * 1.05, said) for line in named[:1])
                if dtype == "float64":
                    plain = (each.line for each in inputs if _NUMPY_DEFAULT.search(each.line.text))
                    said = "At {}, numpy makes an array with no dtype given, so float64."
                    yield from (Lead(line, weight * 1.02, said) for line in islice(plain, 1))
        else:
            yield lead_at(birth, STRONG * 0.95, fact)
        for step in path[:-1]:
            if step.called_by_user and len({parent.dtype for parent in step.parents}) > 1:
                yield lead_at(step, POSSIBLE)  # It promoted the other operand.
