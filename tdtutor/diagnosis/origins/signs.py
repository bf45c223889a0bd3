"""Signs of a fault that one step, or the path of one axis, can show."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice, takewhile

from tdtutor.diagnosis.origins.axes import (
    axis_path,
    grows,
    last_axis_birth,
    path_while,
)
from tdtutor.diagnosis.origins.clashes import Side
from tdtutor.diagnosis.origins.crash import Crash
from tdtutor.diagnosis.origins.leads import (
    LIKELY,
    POSSIBLE,
    PROVEN,
    STRONG,
    Lead,
    lead_at,
    supplier_leads,
)
from tdtutor.trace import operations as ops
from tdtutor.trace.graph import UNSEEN, TensorNode
from tdtutor.trace.source import assignments_to, expression_at, line_of

RANDOM = ops.names("rand randn randint")
NEW = ops.FACTORIES | ops.CONVERSIONS | {UNSEEN}
MEASURES = re.compile(r"len\(|\.shape|\.size\(|\.batch_size")
_SEQUENCE_LAYER = re.compile(r"\b(GRU|LSTM|RNN|MultiheadAttention|Transformer\w*Layer)\(")
CHECK_AXIS = "Check which axis that call is meant to work on, given the shape that it received."


def index_leads(side: Side, limits: frozenset[int]) -> Iterator[Lead]:
    """The lines that worked out an index, latest first. `limits` is the size that it indexes."""
    makers = (
        step
        for step, _ in side.step.ancestors()
        if step.dtype == side.step.dtype and step.name not in ops.MOVES - {"__setitem__"}
    )
    for step, _ in side.step.ancestors():
        if step.name == "pad_sequence" and not step.library and any(step.options):
            yield lead_at(step, LIKELY, "`pad_sequence` adds indices of its own at {}.")
    for at, step in enumerate(list(makers)[:4]):
        if step.data_source:
            yield from supplier_leads(step.data_source, POSSIBLE * 1.2, step.layout)
        elif step.called_by_user:
            fact = f"The indices come from `{step.name}` at {{}}."
            yield lead_at(step, POSSIBLE * (1 if step.name in NEW else 1.3) * 0.9**at, fact)
            if step.name in ops.REDUCTIONS:  # `argmax` counts along an axis that this line left.
                scores = step.parents[0]
                yield lead_at(last_axis_birth(scores), POSSIBLE * 1.2)
                if scores.shape and scores.shape[-1] not in limits:
                    last = Side(scores, "size", len(scores.shape) - 1, limits)
                    yield from rearrangements(axis_path(scores, last.axis), last)


def rearrangements(path: list[tuple[TensorNode, int]], side: Side) -> Iterator[Lead]:
    """Steps that put this axis where one of the wanted size had been."""
    for step, _ in path:
        before = step.parents[0].shape if step.parents else ()
        sizes = side.wanted.intersection(before)
        if not step.called_by_user or not sizes or side.is_odd_entry:
            continue
        size = min(sizes)
        is_indexed = step.name in ("__getitem__", "select") and len(step.shape) < len(before)
        is_reordered = [s for s in before if s != 1] != [s for s in step.shape if s != 1]
        if (step.name in ops.REDUCTIONS or is_indexed) and size not in step.shape:
            fact = f"At {{}}, {action_of(step)}: it removed the axis of {size}, and kept that of "
            weight = LIKELY if is_indexed else STRONG
            yield lead_at(step, weight, f"{fact}{side.size}.", CHECK_AXIS, "axis/removed")
        elif step.name in ops.REORDERINGS | ops.RESHAPES and size in step.shape and is_reordered:
            fact = f"At {{}}, {action_of(step)}, which moved the axis of {size}."
            advice = "Check the order of the axes there against what the failing call expects."
            yield lead_at(step, STRONG * 0.9, fact, advice, "axis/moved")
        elif step.name in ops.REORDERINGS and side.is_misplaced:
            yield lead_at(step, LIKELY * 1.1, f"At {{}}, `{step.name}` set the order of the axes.")
    stacked = (step for step, _ in path if step.name in ("stack", "pad_sequence"))
    for step in (each for each in stacked if side.is_misplaced and not each.library):
        # A stack along the first axis is the usual one.
        weight = LIKELY * (0.8 if step.name == "stack" and not any(step.options) else 1.05)
        if (
            step.name == "stack"
            and not side.wanted.isdisjoint(step.shape[:2])
            and side.size in step.shape[:2]
        ):
            weight = LIKELY * 1.05
        yield lead_at(step, weight, f"At {{}}, {action_of(step)}, which set the order of the axes.")


def near_misses(path: list[tuple[TensorNode, int]], wanted: frozenset[int]) -> Iterator[Lead]:
    """Steps that would have given this axis a wanted size, had they worked on another axis."""
    for step, axis in (each for each in path if each[0].called_by_user and each[0].parents):
        size, before, said = step.shape[axis], step.parents[0].shape, f"At {{}}, {action_of(step)}."
        is_indexing = step.name in ("__getitem__", "select")
        if step.name == "cat" and all(each.shape[axis:][:1] == (size,) for each in step.parents):
            if (joined := size * len(step.parents)) in wanted:
                said += f" Joined along axis {axis}, its parts would give the {joined} needed."
                yield lead_at(step, STRONG, said, CHECK_AXIS, "axis/other-axis-fits")
        elif step.name == "pad_sequence" and axis < 2 and step.shape[1 - axis] in wanted:
            said += f" The {step.shape[1 - axis]} needed is on its axis {1 - axis}."
            advice = "Check `batch_first` there, and in the layers that read it."
            yield lead_at(step, STRONG * 0.9, said, advice, "axis/moved")
        elif is_indexing and len(before) == len(step.shape) and len(step.parents) > 1:
            if before[axis] in wanted:
                said += f" Before that, the size was the {before[axis]} needed."
                yield lead_at(step, STRONG * 0.9, said)
        elif is_indexing and len(before) > len(step.shape):
            for parts in Counter(before) - Counter(step.shape):
                if parts > 1 and parts * size in wanted:
                    said += f" It keeps one part of {parts}, which together hold {parts * size}."
                    yield lead_at(step, STRONG * 0.95, said)


def accident(step: TensorNode, operand: TensorNode) -> Lead | None:
    """A broadcast that grew, or a squeeze that took the batch axis, on the way to an operand."""
    shapes = [parent.shape for parent in step.parents]
    is_squeeze = step.name == "squeeze" and step.called_by_user and not step.options
    if is_squeeze and shapes[0][:1] == (1,):
        fact = f"At {{}}, {action_of(step)}: the first axis held one row, so it went too."
        advice = "Name the axis to remove there, as in `squeeze(-1)`, so that a batch stays."
        if not step.shape and len(shapes[0]) > 1:
            fact = f"At {{}}, {action_of(step)}: every axis had size 1, so all of them went."
            advice = "Name the one axis to remove there."
        elif shapes[0].count(1) == 1:
            advice = "On a larger batch that `squeeze()` does nothing. Check whether it is needed."
        weight = PROVEN * 0.9 if shapes[0].count(1) > 1 else STRONG * 0.9
        return lead_at(step, weight, fact, advice, "broadcast/squeezed-batch")
    if step.name in ops.BROADCASTING and step.called_by_user and step.shape not in shapes:
        shapes = [max(shapes, key=len), min(filter(None, shapes), key=len, default=())]
        twice = [size for size in step.shape if size > 1 and step.shape.count(size) > 1]
        if not twice or len(shapes[0]) == len(shapes[1]):
            return None
        is_still_there = operand.shape.count(twice[0]) > 1 or twice[0] ** 2 in operand.shape
        is_unmeant = grows(shapes[0], shapes[1]) and step.tag is None
        if is_unmeant or (is_still_there and not _is_pairwise(step)):
            fact = (
                f"At {{}}, {list(shapes[0])} met {list(shapes[1])} and they broadcast to "
                f"{list(step.shape)}, which pairs each row with every row."
            )
            advice = "Give both the same shape there. Reshaping later would only hide it."
            weight = PROVEN * (1.2 if is_unmeant else 1.05)
            return lead_at(step, weight, fact, advice, "broadcast/column-against-flat")
    return None


def exported_leads(tensor: TensorNode) -> Iterator[Lead]:
    """For an array that does not fit, the lines that shaped the tensor which it was."""
    yield from filter(None, (accident(step, tensor) for step, _ in tensor.ancestors()))
    birth = path_while(tensor, lambda each: each.shape == tensor.shape)[-1]
    if birth.called_by_user:
        yield lead_at(birth, POSSIBLE * 1.1, f"At {{}}, {action_of(birth)}, which became an array.")


def value_leads(crash: Crash) -> Iterator[Lead]:
    """For finite values that a distribution refuses, the latest lines that worked them out."""
    scopes = [dict(frame.f_locals) for frame in crash.library[:3]]
    # A parameter is read as it was given, before the distribution broadcast it with the others.
    name = next((scope["param"] for scope in scopes if type(scope.get("param")) is str), "value")
    for refused in crash.steps_in([scope[name] for scope in scopes if name in scope][:1]):
        makers = (step for step, _ in refused.ancestors() if not step.library)
        for at, step in enumerate(islice((e for e in makers if e.name not in ops.MOVES), 4)):
            yield lead_at(step, LIKELY * 0.75**at, f"The values come from `{step.name}` at {{}}.")


def is_spelled_out(step: TensorNode, size: int) -> bool:
    """Whether the user's call has this size as a literal."""
    given = ast.walk(expression_at(step.site) or ast.Pass())
    return (
        step.called_by_user
        and step.name in ops.FACTORIES - RANDOM
        and any(getattr(node, "value", None) == size for node in given)
    )


def time_major_leads(crash: Crash) -> Iterator[Lead]:
    """The line that builds the failing layer, if that takes its steps first by default."""
    layer = getattr(crash.expression, "func", None)
    for statement in assignments_to(layer, crash.site.filename) if layer else ():
        code = ast.unparse(statement)
        if _SEQUENCE_LAYER.search(code) and "batch_first" not in code:
            fact = "The layer is built at {} without `batch_first`, so its rows are on axis 1."
            yield Lead(line_of(crash.site.filename, statement), LIKELY, fact)


def fits_along(crash: Crash, axis: int) -> bool:
    """Whether two tensors that `cat` refused differ on this one axis alone."""
    rests = {step.shape[:axis] + step.shape[axis + 1 :] for step in crash.operands}
    is_pair = crash.call is not None and crash.call.name == "cat" and len(crash.operands) == 2
    return is_pair and len(rests) == 1


def _is_pairwise(step: TensorNode) -> bool:
    return any(last_axis_birth(parent).name == "arange" for parent in step.parents)


def spare_axis_leads(side: Side) -> Iterator[Lead]:
    """Where an axis of 1 came from, without which the two would have lined up."""
    path = [step for step, _ in axis_path(side.step, side.axis)]
    own = list(takewhile(lambda step: not step.is_parameter and step.name != UNSEEN, path))
    own = [step for step in own if not step.library]
    # An axis that `gather` takes from its index is still that call's to drop.
    for step in [step for step in own if step.name == "gather"][:1] or own[-1:]:
        fact = f"At {{}}, {action_of(step)}. Without that axis of 1, the two would line up."
        yield lead_at(step, LIKELY * (0.75 if step.name in NEW else 1.1), fact)


def is_clipped(step: TensorNode, axis: int) -> bool:
    cuts = [part for part in step.options if type(part) is slice]
    if step.name != "__getitem__" or len(cuts) != len(step.options) or axis >= len(cuts):
        return False
    return (cuts[axis].stop or 0) > step.parents[0].shape[axis]


def kind_of(step: TensorNode) -> tuple[int, str]:
    return len(step.shape), step.dtype


def changes_layout(step: TensorNode) -> bool:
    return all((each.shape, each.dtype) != (step.shape, step.dtype) for each in step.parents)


def action_of(step: TensorNode, with_dtype: bool = False) -> str:
    """What a step did, as in "`sum` turned [4, 3] into [4]"."""
    actor = {"__getitem__": "indexing", "Parameter": "a parameter"}.get(step.name, f"`{step.name}`")
    after = step.layout if with_dtype else list(step.shape)
    if step.name in NEW or not step.parents:
        is_layer = not step.called_by_user and not step.library
        if is_layer:  # A recurrent one makes its first state, of zeros, as it runs.
            return f"a layer {'made' if step.name == 'zeros' else 'was built with'} {after}"
        return f"{actor} made {after}"
    if step.name in ops.JOINS:
        return f"{actor} made {after}"
    before = step.parents[0]
    return f"{actor} turned {before.layout if with_dtype else list(before.shape)} into {after}"
