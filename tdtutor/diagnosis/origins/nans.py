"""From a NaN or an infinity back to the call that made it."""

import ast
import math

from tdtutor.adapters.syntax import called_name
from tdtutor.diagnosis.origins.evidence import line_of_node, where, with_lines
from tdtutor.records import Finding, SourceLine
from tdtutor.trace.graph import ARRIVAL, INFINITE, NAN, Graph, TensorNode
from tdtutor.trace.operations import CONVERSIONS, FACTORIES, MOVES, names
from tdtutor.trace.source import assignments_behind, expression_at, line_of

_NORMALISING = names("softmax log_softmax logsumexp scaled_dot_product_attention")
_DEVIATIONS = names("std var std_mean var_mean")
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


def birth_of(node: TensorNode) -> TensorNode:
    """The node at which this one's NaN, or its infinity, first appeared."""
    state = node.state
    while worse := next((each for each in node.parents if each.state >= state), None):
        node = worse
    return node


def is_intended(birth: TensorNode) -> bool:
    """True where the user wrote the value out, as for a mask or a placeholder."""
    given = birth.arguments.values()
    parts = (part for each in given for part in (each if type(each) in (list, tuple) else [each]))
    if any(type(part) is float and not math.isfinite(part) for part in parts):
        return True
    if birth.name == "log":
        return any(p.dtype == "bool" for parent in birth.parents for p in parent.parents)
    is_given = birth.name in CONVERSIONS | {ARRIVAL}
    return birth.name in FACTORIES | MOVES or (is_given and birth.state == INFINITE)


def training_finding(graph: Graph, sequel: str = "") -> Finding | None:
    """For the first loss or gradient that was not finite."""
    for node in graph.bad_gradients:
        if graph.bad_loss is None or birth_of(graph.bad_loss).name == ARRIVAL:
            return gradient_finding(node, sequel)
    return finding_of(birth_of(graph.bad_loss), sequel) if graph.bad_loss else None


def gradient_finding(node: TensorNode, sequel: str = "") -> Finding:
    name = node.name.removeprefix("linalg_")
    cause = f"The gradient of `{name}` at {where(node.site.line())} is not finite"
    cause += ", even where its result is masked afterwards." if node.state else ", though its "
    cause += "" if node.state else "result is."
    fix = "Keep its input away from the point where it has no derivative, such as 0 for `sqrt`, "
    fix += "`log` or a divisor. Mask or clamp the input: masking the result does not help."
    finding = Finding(cause + sequel, fix, rule="nan/gradient")
    return with_lines(finding, [line_of_node(node), *_inputs(node)])


def finding_of(birth: TensorNode, sequel: str = "") -> Finding:
    kind = "NaN" if birth.state == NAN else "infinity"
    place = where(birth.site.line())
    infinite = next((birth_of(each) for each in birth.parents if each.state), None)
    lines, fix = [line_of_node(birth), *_inputs(birth)], _GUARD
    if birth.name == ARRIVAL or birth.name in CONVERSIONS:
        what = "A parameter" if birth.is_parameter else f"Data of shape {list(birth.shape)}"
        cause = f"{what} already holds {kind}{_rows(birth)} when it reaches {place}."
        fix = "No recorded torch call made it. Look at where those values come from."
        lines = lines if birth.is_parameter else _from_python(birth) + lines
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
        lines.insert(0 if is_first else 1, line_of_node(infinite))
        lines[2:2] = _inputs(infinite)[:2]
        if is_masked_out:
            fix = "Find out why the mask allows nothing in that row. Leave at least one entry "
            fix += "open, or keep the row out of the calculation."
        elif is_intended(infinite):
            fix = "Put a finite value in the masked places before this step: 0 does not cancel it."
        else:
            fix = "Keep the infinity from arising. Replacing the NaN later would only hide it."
    entry = birth.rows[0] if birth.rows else None
    return with_lines(Finding(cause + sequel, fix, entry=entry, rule="nan/first"), lines)


def _normalises(birth: TensorNode) -> bool:
    return birth.name in _NORMALISING or birth.parents[-1].name == "logsumexp"


def _why(birth: TensorNode, infinite: TensorNode | None) -> str:
    if infinite:
        if _normalises(birth) and is_intended(infinite):
            return "every entry that it normalises over is masked with -inf"
        return _WHY_AFTER_INFINITY.get(birth.name, "")
    if birth.parents and 0 in birth.parents[0].shape:
        return f"its input, of shape {list(birth.parents[0].shape)}, is empty"
    if birth.name in _DEVIATIONS and math.prod(birth.parents[0].shape) == math.prod(birth.shape):
        return "it ran over one element"
    return _WHY.get((birth.name, birth.state), "")


def _rows(node: TensorNode) -> str:
    if not node.rows:
        return ""
    others = " and others" if len(node.rows) > 1 else ""
    return f", in row {node.rows[0]}{others} of {list(node.shape)}"


def _inputs(node: TensorNode) -> list[SourceLine]:
    """The lines behind a call's operands. The last operand is the divisor or the mask."""
    parents = node.parents[-1:] if node.name == "div" else node.parents[::-1]
    found = [pair for parent in parents for pair in parent.ancestors() if pair[0].is_direct]
    return [
        line_of_node(each) for each, lines in sorted(found, key=lambda pair: pair[1]) if lines < 4
    ]


def _from_python(node: TensorNode) -> list[SourceLine]:
    """The line that took the data in, and those behind it. One that can make a NaN comes first."""
    filename = node.site.filename
    behind = [each.statement for each in assignments_behind(expression_at(node.site), filename)]
    able = [
        each
        for each in behind
        if not hasattr(each, "body") and any(map(_can_make_nan, ast.walk(each)))
    ]
    return [
        *(line_of(filename, e) for e in able[:1]),
        line_of_node(node),
        *(line_of(filename, e) for e in behind),
    ]


def _can_make_nan(syntax: ast.AST) -> bool:
    return (
        isinstance(syntax, ast.Div)
        or called_name(syntax) in ("log", "sqrt")
        or getattr(syntax, "attr", "") == "nan"
    )
