"""A last batch that is shorter than the others, and the lines that do not allow for it."""

import ast
from collections.abc import Iterator

from tdtutor.diagnosis.origins.axes import axis_path
from tdtutor.diagnosis.origins.clashes import Side
from tdtutor.diagnosis.origins.crash import Crash
from tdtutor.diagnosis.origins.leads import LIKELY, STRONG, Lead, inputs_of, lead_at
from tdtutor.diagnosis.origins.signs import action_of, is_clipped
from tdtutor.trace import operations as ops
from tdtutor.trace.graph import TensorNode
from tdtutor.trace.source import expression_at

FOLLOW_THE_BATCH = "Take that size from the batch at hand, and not from a constant."


def is_short_batch(crash: Crash, side: Side) -> bool:
    """Whether this size is what was left over when data was cut into batches."""
    if crash.family == "last-batch":
        return all(side.size < size for size in side.wanted) and not side.is_misplaced
    birth, axis = axis_path(side.step, side.axis)[-1]
    if birth.name in ops.SPLITS:
        return any(type(size) is int and size > side.size for size in birth.options[:1])
    if birth.name == "stack" and birth.is_direct and axis == 0:  # in a collator of the user's
        return {each.shape[0] for each in crash.results_like(birth)} - {side.size} == side.wanted
    return axis == 0 and (_is_collated(birth) or (not side.is_odd_entry and _is_cut(crash, birth)))


def loader_leads(side: Side) -> Iterator[Lead]:
    """Where the loader is built that gave a batch of one row."""
    birth, axis = axis_path(side.step, side.axis)[-1]
    if axis == 0 and side.size == 1 and _is_collated(birth):
        for lead in inputs_of(birth.site, LIKELY * 1.1, depth=4):
            if "DataLoader(" in lead.line.text:
                yield Lead(lead.line, LIKELY * 1.1, "The loader is built at {}.")


def fixed_size_leads(crash: Crash, sides: list[Side]) -> Iterator[Lead]:
    """Calls that were given the size of a full batch, on the way from a short one to the clash."""
    pasts = [_past_of(side.step) for side in sides if side.aspect == "size"]
    steps = list(dict.fromkeys(step for past in pasts for step in past))
    short, full = next(((e, size) for e in steps if (size := _full_size(crash, e))), (None, 0))
    if short is None or (crash.call and not crash.successes):  # It must have passed a full one.
        return
    rows, dataset = short.shape[0], _past_of(short)
    for step in steps:
        is_given = step.called_by_user and full in step.options and rows not in step.shape
        is_constant = all(full in each.shape for each in crash.results_like(step))
        if not (is_given and is_constant) or step in dataset or _is_measured(step):
            continue
        fact = f"This batch has {rows} of the usual {full} rows, but at {{}}, {action_of(step)}."
        if step.name in ops.RESHAPES | ops.REPEATS and short in _past_of(step):
            yield lead_at(step, STRONG * 1.05, fact, FOLLOW_THE_BATCH, "last-batch/fixed-size")
        elif step.name in ops.FACTORIES:
            is_beside_it = any(step in past and short in past for past in pasts)
            weight = LIKELY * 0.9 if is_beside_it else STRONG * 0.98
            yield lead_at(step, weight, fact, FOLLOW_THE_BATCH, "last-batch/fixed-size")


def _past_of(step: TensorNode) -> dict[TensorNode, int]:
    return dict(step.ancestors())


def _full_size(crash: Crash, step: TensorNode) -> int:
    """The rows of the other batches, if this step is a shorter one; else 0."""
    is_batch = _is_collated(step) or step.name in ops.SPLITS or _is_cut(crash, step)
    if not is_batch or not step.shape:
        return 0
    alike = (each.shape for each in crash.results_like(step) if len(each.shape) == len(step.shape))
    full = max((shape[0] for shape in alike if shape[1:] == step.shape[1:]), default=0)
    return full if full > step.shape[0] else 0


def _is_collated(step: TensorNode) -> bool:
    return step.library == "torch.utils.data" and step.name in ("stack", "tensor")


def _is_cut(crash: Crash, step: TensorNode) -> bool:
    if not is_clipped(step, 0):
        return False
    # Batches follow each other. The slices of a sliding window overlap.
    firsts = (first for each in crash.results_like(step) for first in each.options[:1])
    cuts = [first for first in firsts if type(first) is slice and first.stop is not None]
    return all((cut.start or 0) % (cut.stop - (cut.start or 0) or 1) == 0 for cut in cuts)


def _is_measured(step: TensorNode) -> bool:
    """Whether the call takes a size from another tensor."""
    call = ast.unparse(expression_at(step.site) or ast.Pass())
    return any(part in call for part in ("len(", ".shape", ".size("))
