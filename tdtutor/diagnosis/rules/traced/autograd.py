"""Errors from a backward pass: which line kept, overwrote or cut a part of the graph."""

import ast
import re
from bisect import bisect_right
from dataclasses import dataclass
from itertools import islice
from math import prod
from typing import Any

from tdtutor.adapters.syntax import enclosing
from tdtutor.diagnosis.explanations import Explanation
from tdtutor.diagnosis.origins.evidence import line_of_node, where
from tdtutor.diagnosis.registry import Priority, rule
from tdtutor.diagnosis.scene import Scene, traced
from tdtutor.records import SourceLine
from tdtutor.trace.graph import CallSite, Graph, TensorNode
from tdtutor.trace.operations import MOVES
from tdtutor.trace.source import assignments_behind, line_of, statement_at

_OVERWRITTEN = re.compile(r"\[([\d, ]*)\]\].*is at version (\d+); expected version (\d+)")
_PROTECTED = re.compile(
    r"leaf variable.*in-place|is a view and is being modified inplace", re.IGNORECASE
)
_SECOND_TIME = "backward through the graph a second time"


@dataclass(frozen=True, slots=True)
class Reuse:
    """The path from a part of autograd's graph that a `backward()` has used, to this loss."""

    backward: CallSite
    old: list[TensorNode]  # made before that `backward()`
    new: list[TensorNode]
    is_carried: bool  # the line that made the old part has run again, as in a loop
    is_same_loss: bool


def _reuse(scene: Scene) -> Reuse | None:
    from tdtutor.trace.nonfinite import autograd_nodes  # It loads torch, as `watch` has.

    graph, loss = scene.graph, scene.call.args[0] if scene.call else None
    if not graph or not graph.backwards:
        return None
    count, backward, first_loss = graph.backwards[-1]
    above = {each: user for each, user in autograd_nodes(loss) if not hasattr(each, "variable")}
    shared = {node.site for node, _ in first_loss.ancestors()} if first_loss else set()
    before = [each for each in above if each._sequence_nr() < count]
    used = [each for each in before if getattr(_maker_of(each, graph), "site", None) in shared]
    path = (used or before)[:1]
    while path and above[path[-1]] is not None:
        path.append(above[path[-1]])
    nodes = [(each._sequence_nr() < count, _maker_of(each, graph)) for each in path]
    old = [node for is_old, node in nodes if is_old and node]
    new = [node for is_old, node in nodes if not is_old and node]
    if not old:
        return None
    again = (node.site.place for number, node in graph.autograd_log if number > count)
    # One helper may call `backward()` for two different losses.
    losses = {each.site for each in (first_loss, graph.node_of(loss)) if each}
    is_same_loss = backward.line() == scene.line and len(losses) < 2
    return Reuse(backward, old, new, bool(new) and old[-1].site.place in again, is_same_loss)


def _maker_of(function: Any, graph: Graph) -> TensorNode | None:
    """The call during which autograd made one of its nodes."""
    log, number = graph.autograd_log, function._sequence_nr()
    at = bisect_right(log, number, key=lambda entry: entry[0])
    is_forgotten = at == 0 and len(log) == log.maxlen
    return log[at][1] if at < len(log) and not is_forgotten else None


@rule("recurrent/graph-carried", Priority.TRACED, at=traced)
def graph_carried(scene: Scene, _: Graph) -> Explanation | None:
    """A state or a total that takes its graph into the next iteration.

    Example:
        cell, state = nn.GRUCell(3, 5), torch.zeros(4, 5)
        for inputs in torch.rand(2, 4, 3):
            state = cell(inputs, state)
            state.sum().backward()
    """
    reuse = scene.once(_reuse) if _SECOND_TIME in scene.message else None
    return _carried(reuse) if reuse and reuse.is_carried else None


def _carried(reuse: Reuse) -> Explanation:
    maker, user = reuse.old[-1], reuse.new[0]
    cause = f"A tensor made at {where(maker.site.line())} is carried into the next iteration with "
    cause += f"its graph. The `backward()` at {where(reuse.backward.line())} has already used that."
    fix = "If it is meant to carry over, `.detach()` it there. If not, reset the total or the "
    fix += "list that keeps it. `retain_graph=True` would only hide this."
    lines = [*_carrying_lines(user, maker), line_of_node(maker), line_of_node(user)]
    return Explanation(cause, fix, lines=lines)


def _carrying_lines(user: TensorNode, maker: TensorNode) -> list[SourceLine]:
    """The assignments that run again and again, and hand the maker's result to its next user."""
    filename = user.site.filename
    reader, writer = statement_at(*user.site.place), statement_at(*maker.site.place)
    behind = [each.statement for each in assignments_behind(reader, filename)]
    found = []
    for statement in [*behind, *filter(None, [writer] * (writer is reader))]:
        inputs = [statement, *(each.statement for each in assignments_behind(statement, filename))]
        is_kept = any(isinstance(each, ast.Attribute) for each in getattr(statement, "targets", ()))
        is_repeated = is_kept or enclosing(statement, ast.For, ast.While)
        is_simple = not hasattr(statement, "body") and not isinstance(statement, ast.Return)
        if writer in inputs and is_repeated and is_simple:
            found.append(line_of(filename, statement))
    return sorted(found, key=lambda line: line.number < maker.site.number)


@rule("autograd/second-backward", Priority.TRACED, at=traced)
def second_backward(scene: Scene, _: Graph) -> Explanation | None:
    """A loss that depends on a part of the graph which an earlier `backward()` has freed.

    Example:
        features = nn.Linear(3, 3)(torch.rand(4, 3)).tanh()
        features.sum().backward()
        features.mean().backward()
    """
    reuse = scene.once(_reuse) if _SECOND_TIME in scene.message else None
    return _shared(reuse) if reuse and not reuse.is_carried else None


def _shared(reuse: Reuse) -> Explanation:
    old = list(reuse.old)
    if old[0].name in MOVES:  # A stack or an index only gathers what earlier calls computed.
        computed = (node for node, lines in old[0].ancestors() if lines)
        old[:0] = islice((node for node in computed if node.needs_grad), 1)
    cause = f"This loss depends on a tensor made at {where(old[0].site.line())}. The `backward()` "
    cause += f"at {where(reuse.backward.line())} has already used its graph."
    fix = "If no gradient should flow back through it here, detach it or make it under "
    fix += "`torch.no_grad()`. If one should, compute it again, or add the losses together."
    order = [*old, *reuse.new]
    if (
        not reuse.is_same_loss
    ):  # The first loss is sound, so the fault is where the second joins it.
        order.sort(key=lambda node: node.site.place == old[0].site.place)
    lines = [*map(line_of_node, order)]
    return Explanation(cause, fix, lines=[*lines[:3], line_of_node(old[0]), reuse.backward.line()])


@rule("autograd/in-place", Priority.TRACED, at=traced)
def written_in_place(scene: Scene, graph: Graph) -> Explanation | None:
    """A write in place, or an optimizer's step, to a tensor that the backward pass needs.

    Example:
        hidden = nn.Linear(3, 5)(torch.rand(4, 3)).sigmoid()
        hidden[:, 0] = 0
        hidden.sum().backward()
    """
    if scene.call and scene.user and _PROTECTED.search(scene.message):
        cause = f"`{scene.call.name}` writes in place to a tensor that autograd must keep as it is."
        fix = "Compute a new tensor instead. To update a parameter by hand, use `torch.no_grad()`."
        made = map(line_of_node, scene.nodes_in(list(scene.call.args))[:1])
        return Explanation(cause, fix, lines=[scene.line, *made])
    found = _OVERWRITTEN.search(scene.message)
    if not found:
        return None
    shape, now, saved = [*map(int, re.findall(r"\d+", found[1]))], int(found[2]), int(found[3])
    writes = [
        w
        for w in reversed(graph.writes)
        if saved < w.version <= now and prod(w.shape) >= prod(shape)
    ]
    writes.sort(key=lambda w: (sorted(w.shape) != sorted(shape), w.version != saved + 1))
    if not writes:
        return None
    write, lines = writes[0], [each.site.line(str(list(each.shape))) for each in writes[:8]]
    cause = f"The backward pass needs a {shape} tensor as it was in the forward pass. "
    if write.address is not None:
        cause += f"{where(lines[0]).capitalize()} has written to it in place since."
        rivals = [w for w in writes if (w.shape, w.version) == (write.shape, write.version)]
        if other := next((w for w in rivals if w.site.place != write.site.place), None):
            cause += f" A write at {where(other.site.line())} fits the error as well."
        fix = (
            "Make a new tensor there instead, as with `x = x + y`, `masked_fill` or `torch.where`."
        )
        return Explanation(cause, fix, lines=lines)
    cause += f"The optimizer step at {where(lines[0])} has changed that parameter since."
    fix = "Finish every `backward()` that uses a forward pass before stepping, or detach what "
    fix += "comes from before the step. `retain_graph=True` does not help."
    if reuse := scene.once(_reuse):
        stale = _carried(reuse) if reuse.is_carried else _shared(reuse)
        cause += f" {stale.cause}"
        lines = [*stale.lines[: int(reuse.is_carried)], lines[0], *stale.lines]
    return Explanation(cause, fix, lines=lines)


@rule("autograd/no-gradient", Priority.TRACED, at=traced)
def no_gradient(scene: Scene, _: Graph) -> Explanation | None:
    """A loss that no gradient can reach, with the latest call that cut it off.

    Example:
        guesses = nn.Linear(3, 4)(torch.rand(5, 3)).argmax(1)
        guesses.float().mean().backward()
    """
    losses = scene.nodes_in(list(scene.call.args)) if scene.call else []
    if "does not require grad" not in scene.message or not losses:
        return None
    cuts = [node for node, _ in losses[0].ancestors() if not node.needs_grad and not node.library]
    cuts = [node for node in cuts if any(parent.needs_grad for parent in node.parents)]
    if not cuts:
        return None
    cause = f"No gradient can reach this loss. `{cuts[0].name}` at {where(cuts[0].site.line())} "
    cause += "takes a tensor that requires grad, and gives one that does not."
    if other := next((node for node in cuts if node.site.place != cuts[0].site.place), None):
        cause += f" So does `{other.name}` at {where(other.site.line())}, and either may be meant."
    fix = "Check that line for `detach`, `no_grad` or a call with no derivative, such as `argmax`. "
    fix += "Setting `requires_grad` on the loss would only hide it."
    return Explanation(cause, fix, lines=[*map(line_of_node, cuts)])
