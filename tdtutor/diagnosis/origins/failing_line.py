"""How likely it is that the line which raised is itself the one at fault."""

import ast
import re
from collections.abc import Iterator

from tdtutor.diagnosis.origins.batches import (
    is_short_batch,
    loader_leads,
)
from tdtutor.diagnosis.origins.clashes import Side
from tdtutor.diagnosis.origins.crash import Crash
from tdtutor.diagnosis.origins.leads import (
    LIKELY,
    POSSIBLE,
    STRONG,
    WEAK,
    Lead,
    inputs_of,
)
from tdtutor.diagnosis.origins.signs import (
    CHECK_AXIS,
    fits_along,
    time_major_leads,
)
from tdtutor.trace import operations as ops
from tdtutor.trace.frames import source_line

_ALONG_AN_AXIS = ops.SPLITS | ops.names("split_with_sizes unflatten gather index_select scatter")


def failing_line_leads(crash: Crash, sides: list[Side]) -> Iterator[Lead]:
    line = crash.site.line()
    given = [*crash.call.args, *crash.call.kwargs.values()] if crash.call else []
    has_numbers = crash.is_direct and any(type(v) in (int, tuple, list) for v in given[1:])
    if crash.call and crash.call.name == "__getitem__":
        index = getattr(crash.expression, "slice", None)
        has_numbers = not isinstance(index, ast.Name)
    has_numbers |= bool(re.search(r"\.batch_size ?=|TensorDict\(", crash.site.text))
    yield Lead(line, POSSIBLE * (1.1 if has_numbers else 0.9 if crash.is_direct else 0.6))
    yield from inputs_of(crash.site, WEAK)
    if crash.is_direct and any(s.aspect == "rank" and s.is_near for s in sides):
        yield Lead(line, LIKELY * 0.85)  # It may lack an `unsqueeze`.
    sized = [side for side in sides if side.aspect == "size"]
    if crash.family == "last-batch":  # Unless an earlier line fixed the size, this one does.
        yield Lead(line, LIKELY)
    if crash.suspects.aspect == "one row":
        yield from (lead for side in sized for lead in loader_leads(side))
    misplaced = next((side for side in sized if side.is_misplaced), None)
    if misplaced and not any(side.is_odd_entry for side in sized):
        # No line on the way has made a wrong size, so this one may lack a step.
        yield Lead(line, LIKELY * 0.9)
        yield from time_major_leads(crash)
        if crash.call and crash.call.name in _ALONG_AN_AXIS:
            fact = (
                f"The size that `{crash.call.name}` needs is on another axis of "
                f"{list(misplaced.step.shape)}."
            )
            yield Lead(line, STRONG * 0.95, fact, CHECK_AXIS, "axis/other-axis-fits")
    for side in sized:
        is_join = bool(crash.call and crash.call.name in ops.JOINS)
        is_literal = has_numbers and all(each.size <= side.size for each in sized)
        joins_rows = is_join and crash.is_direct and side.axis == 0
        if is_short_batch(crash, side) and (joins_rows or (is_literal and not is_join)):
            fact = f"The {side.size} is a shorter batch, which {{}} does not allow for."
            yield Lead(line, STRONG * 1.05, fact, "", "last-batch/fixed-size")
        elif is_join and crash.is_direct and fits_along(crash, side.axis):
            yield Lead(line, LIKELY * 0.9, f"They would fit if {{}} joined axis {side.axis}.")
        elif side is sized[0] and is_join and _is_ragged(crash, side):
            yield Lead(line, LIKELY * 1.1, "The lengths vary by nature, and {} needs one.")
    for depth, step in enumerate(reversed(crash.user_steps[-3:-1])):
        if step.tb_frame.f_code.co_filename == crash.site.filename:
            yield Lead(source_line(step), WEAK * 0.8 ** (depth + 1))


def _is_ragged(crash: Crash, side: Side) -> bool:
    sizes = {step.shape[side.axis :][:1] for step in crash.operands}
    return len(sizes) > 2 and bool(crash.user_steps) and not crash.is_collating
