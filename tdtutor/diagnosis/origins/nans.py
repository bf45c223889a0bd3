"""From a NaN or an infinity back to the call that made it."""

import math
import re
from collections.abc import Iterator

from tdtutor.diagnosis.origins.crash import Crash
from tdtutor.diagnosis.origins.leads import (
    POSSIBLE,
    PROVEN,
    STRONG,
    Lead,
    along,
    inputs_of,
    lead_at,
    where,
)
from tdtutor.records import Finding
from tdtutor.trace.graph import ARRIVAL, INFINITE, NAN, Graph, TensorNode
from tdtutor.trace.operations import CONVERSIONS, FACTORIES, MOVES, names

ABOUT_VALUES = r"\bnan\b|\binf\b|finite|constraint|within the support|between 0 and 1|probabilit"
_CAN_MAKE_NAN = re.compile(r" / |\b(log|sqrt)\(|\bnan\b")
_NORMALISING = names("softmax log_softmax logsumexp scaled_dot_product_attention")
_SPREADS = names("std var std_mean var_mean")
_GUARD = (
    "Decide what that case should give, and guard the operation's input, such as the divisor. "
    "Replacing its result, with `where` or `nan_to_num`, leaves NaN in the gradient."
)
_WHY = {
    ("div", NAN): "it divided 0 by 0",
    ("div", INFINITE): "it divided by 0",
    ("log", NAN): "its input is negative",
    ("log", INFINITE): "its input is 0",
    ("sqrt", NAN): "its input is negative",
    ("pow", NAN): "it raised a negative number to a fractional power",
    ("exp", INFINITE): "it overflowed",
}
_WHY_AFTER_INFINITY = {
    "mul": "it multiplied 0 by an infinity",
    "div": "infinity over infinity is NaN",
    **dict.fromkeys(("sub", "add"), "infinity minus infinity is NaN"),
}


def birth_of(step: TensorNode) -> TensorNode:
    """The step at which this one's NaN, or its infinity, first appeared."""
    state = step.state
    while worse := next((each for each in step.parents if each.state >= state), None):
        step = worse
    return step


def is_intended(birth: TensorNode) -> bool:
    """True where the user wrote the value out, as for a mask or a placeholder."""
    if any(type(part) is float and not math.isfinite(part) for part in birth.options):
        return True
    if birth.name == "log":
        return any(p.dtype == "bool" for parent in birth.parents for p in parent.parents)
    is_given = birth.name in CONVERSIONS | {ARRIVAL}
    return birth.name in FACTORIES | MOVES or (is_given and birth.state == INFINITE)


def crash_finding(crash: Crash) -> Finding | None:
    """For an error that a NaN or an infinity caused."""
    is_guard = crash.site.text.startswith(("assert", "raise")) and not crash.library
    is_refused = crash.call and any(step.state == NAN for step in crash.operands)
    is_refused = is_refused and not crash.says("size|shape|dim|type|index|device")
    if not (crash.says(ABOUT_VALUES) or is_guard or is_refused):
        return None
    bad = [step for step in (*crash.operands, *crash.nearby) if step.state]
    if not bad:
        return None
    birth = birth_of(max(bad, key=lambda step: step.state))
    if birth.state == INFINITE and is_intended(birth) and not crash.says(r"\binf\b"):
        return None
    if birth.name != ARRIVAL or not birth.is_parameter:
        return finding_of(birth)
    sequel = " It reached the parameters through an optimizer step, and showed later."
    return training_finding(crash.graph, sequel) or finding_of(birth)


def training_finding(graph: Graph, sequel: str = "") -> Finding | None:
    """For the first loss or gradient that was not finite."""
    for step in graph.bad_gradients:
        if graph.bad_loss is None or birth_of(graph.bad_loss).name == ARRIVAL:
            return gradient_finding(step, sequel)
    return finding_of(birth_of(graph.bad_loss), sequel) if graph.bad_loss else None


def gradient_finding(step: TensorNode, sequel: str = "") -> Finding:
    name = step.name.removeprefix("linalg_")
    cause = f"The gradient of `{name}` at {where(step.site.line())} is not finite"
    cause += ", even where its result is masked afterwards." if step.state else ", though its "
    cause += "" if step.state else "result is."
    fix = "Keep its input away from the point where it has no slope, such as 0 for `sqrt`, `log` "
    fix += "or a divisor. Mask or clamp the input: masking the result does not help."
    finding = Finding(cause + sequel, fix, rule="nan/gradient")
    return along(finding, [lead_at(step, PROVEN), *_inputs(step)])


def finding_of(birth: TensorNode, sequel: str = "") -> Finding:
    kind = "NaN" if birth.state == NAN else "infinity"
    place = where(birth.site.line())
    infinite = next((birth_of(each) for each in birth.parents if each.state), None)
    leads, fix = [lead_at(birth, STRONG), *_inputs(birth)], _GUARD
    if birth.name == ARRIVAL or birth.name in CONVERSIONS:
        what = "A parameter" if birth.is_parameter else f"Data of shape {list(birth.shape)}"
        cause = f"{what} already holds {kind}{_rows(birth)} when it reaches {place}."
        fix = "No recorded torch call made it. Look at where those values come from."
        for lead in () if birth.is_parameter else inputs_of(birth.site, POSSIBLE * 1.2):
            leads.append(lead.scaled(2.4) if _CAN_MAKE_NAN.search(lead.line.text) else lead)
        if birth.is_parameter:
            fix = "Look at the updates before it: the learning rate, and the size of the gradients."
    else:
        cause = f"The first {kind} is made by `{birth.name}` at {place}{_rows(birth)}"
        why = _why(birth, infinite)
        cause += f": {why}." if why else "."
    if infinite and infinite.name != ARRIVAL:
        is_masked_out = is_intended(infinite) and _normalises(birth)
        cause += f" The infinity comes from `{infinite.name}` at {where(infinite.site.line())}."
        is_first = is_masked_out or not is_intended(infinite)
        leads += [lead_at(infinite, PROVEN if is_first else STRONG * 0.9), *_inputs(infinite)]
        if is_masked_out:
            fix = "Find out why the mask allows nothing in that row. Leave at least one entry "
            fix += "open, or keep the row out of the calculation."
        elif is_intended(infinite):
            fix = "Put a finite value in the masked places before this step: 0 does not cancel it."
        else:
            fix = "Keep the infinity from arising. Replacing the NaN later would only hide it."
    entry = birth.rows[0] if birth.rows else None
    return along(Finding(cause + sequel, fix, entry=entry, rule="nan/first"), leads)


def _normalises(birth: TensorNode) -> bool:
    return birth.name in _NORMALISING or birth.parents[-1].name == "logsumexp"


def _why(birth: TensorNode, infinite: TensorNode | None) -> str:
    if infinite:
        if _normalises(birth) and is_intended(infinite):
            return "every entry that it normalises over is masked with -inf"
        return _WHY_AFTER_INFINITY.get(birth.name, "")
    if birth.parents and 0 in birth.parents[0].shape:
        return f"its input, of shape {list(birth.parents[0].shape)}, is empty"
    if birth.name in _SPREADS and math.prod(birth.parents[0].shape) == math.prod(birth.shape):
        return "it ran over one element"
    return _WHY.get((birth.name, birth.state), "")


def _rows(step: TensorNode) -> str:
    if not step.rows:
        return ""
    others = " and others" if len(step.rows) > 1 else ""
    return f", in row {step.rows[0]}{others} of {list(step.shape)}"


def _inputs(step: TensorNode) -> Iterator[Lead]:
    """The lines behind a call's operands. The last operand is the divisor or the mask."""
    parents = step.parents[-1:] if step.name == "div" else step.parents
    for at, parent in enumerate(reversed(parents)):
        for earlier, distance in parent.ancestors():
            if earlier.is_direct and distance < 4:
                yield lead_at(earlier, POSSIBLE * 0.8**distance * 0.7**at)
