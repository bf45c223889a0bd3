"""NaNs and infinities, and any other error about tensors that the trace knows."""

import ast
import re
from typing import Any

from tdtutor.adapters.objects import type_name
from tdtutor.adapters.torch import refused_by_distribution
from tdtutor.diagnosis.conflicts import Conflict, ShapeConflict, ValueConflict
from tdtutor.diagnosis.explanations import Explanation
from tdtutor.diagnosis.naming import name_of
from tdtutor.diagnosis.origins import nans
from tdtutor.diagnosis.registry import Priority, rule
from tdtutor.diagnosis.rules.torch.fallback import (
    conflicts_in_message,
    conflicts_in_test,
    quoted_shapes,
)
from tdtutor.diagnosis.scene import Scene, traced
from tdtutor.diagnosis.wording import code, count, describe, listing, quoted
from tdtutor.layout.values import is_tensor, shape_of
from tdtutor.records import Finding
from tdtutor.trace.graph import ARRIVAL, INFINITE, NAN, Graph
from tdtutor.trace.operations import SPLITS

_ABOUT_VALUES = re.compile(
    r"\bnan\b|\binf\b|finite|constraint|within the support|between 0 and 1|probabilit",
    re.IGNORECASE,
)
_ABOUT_LAYOUT = re.compile(
    r"size|shape|dim|type|index|device|length|channel|\b\dD\b", re.IGNORECASE
)
_NEAREST_FRAMES = 5
_CHECK = (
    "Check which of these lines gives something other than you meant. "
    "Reshaping at the failing line may only hide it."
)


def _nearby(scene: Scene) -> list[Any]:
    """What the failed call, the innermost frames and the user's line hold."""
    values = [*scene.call.args, *scene.call.kwargs.values()] if scene.call else []
    values += [
        held for frame in scene.library[::-1][:_NEAREST_FRAMES] for held in frame.locals.values()
    ]
    if scene.user:
        where = scene.user.conditions[-1] if scene.user.conditions else scene.user.node
        parts = ast.walk(where) if where else ()
        values += [scene.read(scene.user, part) for part in parts if isinstance(part, ast.expr)]
    return values


def _bad_values(scene: Scene) -> Finding | None:
    given = scene.nodes_in(list(scene.call.args)) if scene.call else []
    is_refused = any(node.state == NAN for node in given) and not _ABOUT_LAYOUT.search(
        scene.message
    )
    is_guard = scene.is_own_raise and not _own_test(scene)
    if not scene.graph or not (_ABOUT_VALUES.search(scene.message) or is_guard or is_refused):
        return None
    bad = [node for node in scene.nodes_in(_nearby(scene)) if node.state]
    if not bad:
        return None
    first = nans.birth_of(max(bad, key=lambda node: node.state))
    if (
        first.state == INFINITE
        and nans.is_intended(first)
        and not re.search(r"\binf\b", scene.message)
    ):
        return None
    if first.name != ARRIVAL or not first.is_parameter:
        return nans.finding_of(first)
    sequel = " It reached the parameters through an optimizer step, and showed later."
    return nans.training_finding(scene.graph, sequel) or nans.finding_of(first)


def _explanation(scene: Scene, rule_id: str) -> Explanation | None:
    found = scene.once(_bad_values)
    if found is None or found.rule != rule_id or found.origin is None:
        return None
    return Explanation(
        found.cause, found.fix, entry=found.entry, lines=(found.origin, *found.trail)
    )


@rule("nan/first", Priority.TRACED, at=traced, also=("Exception",))
def first_nan(scene: Scene, _: Graph) -> Explanation | None:
    """A NaN or an infinity, back to the call that made it. It takes `watch(values=True)`.

    Example:
        counts = torch.zeros(2, 3)
        torch.multinomial(counts / counts.sum(1, keepdim=True), 1)
    """
    return _explanation(scene, "nan/first")


@rule("nan/gradient", Priority.TRACED, at=traced, also=("Exception",))
def nan_gradient(scene: Scene, _: Graph) -> Explanation | None:
    """A gradient that was not finite, and that an optimizer then put into the parameters.

    Example:
        logits = nn.Parameter(torch.zeros(4))
        logits.pow(2).sum().sqrt().backward()
        torch.optim.SGD([logits], lr=0.1).step()
        torch.multinomial(logits.softmax(0), 1)
    """
    return _explanation(scene, "nan/gradient")


def _own_test(scene: Scene) -> list[Conflict]:
    tests = scene.last.conditions[-1:] if scene.is_own_raise else []
    return [each for test in tests for each in conflicts_in_test(scene, scene.last, test)]


@rule("operand/origin", Priority.UNEXPLAINED, at=traced)
def traced_operands(scene: Scene, graph: Graph) -> Explanation | None:
    """Any other error about traced tensors, such as your own `assert` on a shape.

    Example:
        values = torch.rand(8, 5)[:, 1:]
        assert values.shape == (8, 5)
    """
    said, last = f"The error is {quoted(scene.message)}.", graph.latest
    conflicts: list[Conflict] = []
    if scene.is_own_raise:
        conflicts = _own_test(scene)
        said = (
            f"The test {code(scene.last.conditions[-1])} stopped the program." if conflicts else ""
        )
    elif is_tensor(refused := refused_by_distribution(scene)):
        conflicts = [ValueConflict(refused)]
        said = f"`{type_name(scene.last.owner)}` refused its values: {quoted(scene.message)}."
    elif scene.last.opname.startswith("UNPACK") and last and last.name in SPLITS and scene.user:
        if last.site.place == (scene.user.code.co_filename, scene.user.entry.tb_lineno):
            whole, names = last.parents[0], len(getattr(scene.last.node, "elts", ()))
            dim = last.arguments.get("dim", 0)
            said = f"`{last.name}` of {list(whole.shape)} along dim {dim} did not give "
            said += f"the {count(names, 'piece')} that are unpacked."
            return Explanation(
                said, _CHECK, conflicts=[ShapeConflict(whole, whole.shape, at_issue=dim)]
            )
    elif _ABOUT_LAYOUT.search(scene.message) and not scene.raised("TypeError", "KeyError"):
        shapes = quoted_shapes(scene)
        given = [*scene.call.args, *scene.call.kwargs.values()] if scene.call else []
        nearby = [each for each in _nearby(scene) if is_tensor(each) and shape_of(each) in shapes]
        conflicts = conflicts_in_message(scene, [*filter(is_tensor, given)] or nearby[:2])
    values = list({id(each.operand): each.operand for each in conflicts}.values())
    if not any(map(scene.node_of, values)):
        return None
    facts = [
        f"{name_of(scene, each, fallback='a tensor').text} is {describe(each)}" for each in values
    ]
    return Explanation(f"{said} Here {listing(facts, 3)}.", _CHECK, conflicts=conflicts)
