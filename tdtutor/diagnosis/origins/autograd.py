"""Errors from a backward pass: which line kept, overwrote or cut a part of the graph."""

import ast
import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import islice
from math import prod
from typing import Any

from tdtutor.diagnosis.origins.crash import Crash
from tdtutor.diagnosis.origins.leads import (
    LIKELY,
    POSSIBLE,
    PROVEN,
    STRONG,
    Lead,
    along,
    lead_at,
    where,
)
from tdtutor.records import Finding
from tdtutor.trace.graph import Graph, TensorNode
from tdtutor.trace.nonfinite import autograd_nodes
from tdtutor.trace.operations import MOVES
from tdtutor.trace.source import (
    additions_to,
    assignments_to,
    enclosing,
    feeders,
    line_of,
    statement_at,
    tree_of,
    variables_in,
)

_OVERWRITTEN = re.compile(r"\[([\d, ]*)\]\].*is at version (\d+); expected version (\d+)")


def autograd_finding(crash: Crash) -> Finding | None:
    if crash.call is None:
        return None
    if crash.says("backward through the graph a second time"):
        return _second_backward(crash, crash.call.args[0])
    if found := _OVERWRITTEN.search(crash.message):
        shape = tuple(map(int, re.findall(r"\d+", found[1])))
        return _overwritten(crash, shape, int(found[2]), int(found[3]))
    if crash.says("does not require grad") and crash.operands:
        return _cut_off(crash.operands[0])
    if crash.says(r"leaf variable.*in-place|is a view and is being modified inplace"):
        cause = f"`{crash.call.name}` writes in place to a tensor that autograd must keep as it is."
        fix = "Compute a new tensor instead. To update a parameter by hand, use `torch.no_grad()`."
        leads = [Lead(crash.site.line(), PROVEN), lead_at(crash.operands[0], POSSIBLE)]
        return along(Finding(cause, fix, rule="autograd/in-place"), leads)
    return None


def _overwritten(crash: Crash, shape: tuple[int, ...], now: int, saved: int) -> Finding | None:
    """The write that moved the tensor on from the version that was saved."""
    writes = [
        write
        for write in reversed(crash.graph.writes)
        if saved < write.version <= now and prod(write.shape) >= prod(shape)
    ]
    writes.sort(key=lambda w: (sorted(w.shape) != sorted(shape), w.version != saved + 1))
    if not writes:
        return None
    write = writes[0]
    place = where(write.site.line())
    leads = [Lead(w.site.line(str(list(w.shape))), PROVEN * 0.9**at) for at, w in enumerate(writes)]
    cause = f"The backward pass needs a {list(shape)} tensor as it was in the forward pass, but "
    if write.address is None:
        cause += f"the optimizer step at {place} has changed that parameter since."
        fix = "Finish every `backward()` that uses a forward pass before stepping, or detach what "
        fix += "comes from before the step. `retain_graph=True` does not help."
        if stale := _second_backward(crash, crash.call.args[0] if crash.call else None):
            cause += f" {stale.cause}"
            lines = filter(None, (stale.origin, *stale.trail))
            weight = PROVEN * (1.1 if stale.rule.startswith("recurrent") else 0.95)
            leads = leads[:1] + [Lead(line, weight * 0.8**at) for at, line in enumerate(lines)]
    else:
        cause += f"{place} has written to it in place since."
        rivals = [w for w in writes if (w.shape, w.version) == (write.shape, write.version)]
        if other := next((w for w in rivals if w.site.place != write.site.place), None):
            cause += f" A write at {where(other.site.line())} fits the error as well."
        fix = (
            "Make a new tensor there instead, as with `x = x + y`, `masked_fill` or `torch.where`."
        )
    return along(Finding(cause, fix, rule="autograd/in-place"), leads[:8])


def _second_backward(crash: Crash, loss: Any) -> Finding | None:
    graph = crash.graph
    if not graph.backwards:
        return None
    count, first, first_loss = graph.backwards[-1]
    above = {node: user for node, user in autograd_nodes(loss) if not hasattr(node, "variable")}
    shared = {step.site for step, _ in first_loss.ancestors()} if first_loss else set()
    before = [node for node in above if node._sequence_nr() < count]
    used = [node for node in before if getattr(_step_of(node, graph), "site", None) in shared]
    path = (used or before)[:1]  # from the part that was used up to this loss
    while path and above[path[-1]] is not None:
        path.append(above[path[-1]])
    steps = [(node._sequence_nr() < count, _step_of(node, graph)) for node in path]
    old = [step for is_old, step in steps if is_old and step]
    new = [step for is_old, step in steps if not is_old and step]
    if not old:
        return None
    maker, earlier = old[-1], f"the `backward()` at {where(first.line())}"
    again = (step for number, step in graph.autograd_log if number > count)
    if new and any(step.site.place == maker.site.place for step in again):
        leads = [*_carriers(new[0], maker), lead_at(maker, LIKELY), lead_at(new[0], LIKELY * 0.9)]
        cause = (
            f"A tensor made at {where(maker.site.line())} is carried into the "
            f"next iteration with its graph, which {earlier} has already used."
        )
        fix = "If it is meant to carry over, `.detach()` it there. If not, reset the total or the "
        fix += "list that keeps it. `retain_graph=True` would only hide this."
        return along(Finding(cause, fix, rule="recurrent/graph-carried"), leads)
    # A stack or an index only gathers what the calls before it computed.
    if old[0].name in MOVES:
        computed = (step for step, lines in old[0].ancestors() if lines)
        old[:0] = islice((step for step in computed if step.needs_grad), 1)
    cause = f"This loss depends on a tensor made at {where(old[0].site.line())}, whose graph "
    cause += f"{earlier} has already used."
    fix = "If no gradient should flow back through it here, detach it or make it under "
    fix += "`torch.no_grad()`. If one should, compute it again, or add the losses together."
    # One helper may call `backward()` for two different losses.
    losses = {each.site for each in (first_loss, graph.node_of(loss)) if each}
    is_repeat = first.place == crash.site.place and len(losses) < 2
    order = [*old, *new] if is_repeat else [*old, *new][1:] + old[:1]
    if not is_repeat and len(order) > 1:
        order.sort(key=lambda step: step.site.place == old[0].site.place)
    leads = [lead_at(step, STRONG * 0.9**at) for at, step in enumerate(order)]
    leads += [lead_at(old[0], STRONG * 0.7), Lead(first.line(), POSSIBLE)]
    return along(Finding(cause, fix, rule="autograd/second-backward"), leads)


def _step_of(node: Any, graph: Graph) -> TensorNode | None:
    """The call during which autograd made this node."""
    log, number = graph.autograd_log, node._sequence_nr()
    at = bisect_right(log, number, key=lambda entry: entry[0])
    is_forgotten = at == 0 and len(log) == log.maxlen
    return log[at][1] if at < len(log) and not is_forgotten else None


def _carriers(user: TensorNode, maker: TensorNode) -> Iterator[Lead]:
    """The assignments that carry a tensor over, which no torch call does."""
    filename = user.site.filename
    reader, writer = statement_at(*user.site.place), statement_at(*maker.site.place)
    if reader is None:
        return
    found: list[tuple[ast.AST, int]] = [*feeders(reader, filename)]
    calls = (node for node in ast.walk(tree_of(filename)) if isinstance(node, ast.Call))
    callers = [node for node in calls if ast.unparse(node.func).endswith(maker.site.code.co_name)]
    found += [(node, 1) for node in callers]
    for variable in variables_in(reader):
        found += [(each, 0) for each in assignments_to(variable, filename)]
        found += [(each, 0) for each in additions_to(variable, filename)]
    for node, distance in found:
        statement = enclosing(node, ast.stmt) or node
        if hasattr(statement, "body") or isinstance(statement, ast.Return):
            continue
        inputs = [statement, *(each for each, _ in feeders(statement, filename))]
        is_repeated = enclosing(statement, ast.For, ast.While) or ast.unparse(statement).startswith(
            "self."
        )
        if writer in inputs and is_repeated:
            is_later = getattr(statement, "lineno", 0) >= maker.site.number
            weight = PROVEN * 0.9**distance * (1 if is_later else 0.8)
            yield Lead(line_of(filename, statement), weight)


def _cut_off(loss: TensorNode) -> Finding | None:
    """The latest call that took a tensor with a gradient, and gave one without."""
    cuts = [step for step, _ in loss.ancestors() if not step.needs_grad and not step.library]
    cuts = [step for step in cuts if any(parent.needs_grad for parent in step.parents)]
    if not cuts:
        return None
    cause = f"No gradient can reach this loss. `{cuts[0].name}` at {where(cuts[0].site.line())} "
    cause += "takes a tensor that has one, and gives one that has none."
    if other := next((step for step in cuts if step.site.place != cuts[0].site.place), None):
        cause += f" So does `{other.name}` at {where(other.site.line())}, and either may be meant."
    fix = "Check that line for `detach`, `no_grad` or a step with no slope, such as `argmax`. "
    fix += "Setting `requires_grad` on the loss would only hide it."
    leads = [lead_at(step, STRONG * 0.9**at) for at, step in enumerate(cuts)]
    return along(Finding(cause, fix, rule="autograd/no-gradient"), leads)
