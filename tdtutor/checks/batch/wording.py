"""Put what an experiment showed into words, with the line that counted what it should not."""

from tdtutor.checks.batch.experiments import Difference, Experiments, Failure
from tdtutor.checks.batch.results import side_by_side
from tdtutor.checks.follow.wording import RECURRENT
from tdtutor.diagnosis import diagnose
from tdtutor.records import Finding
from tdtutor.render.markup import clip
from tdtutor.render.plain import shape_text
from tdtutor.trace.frames import user_line
from tdtutor.trace.graph import Graph, TensorNode
from tdtutor.trace.operations import ARITHMETIC, COMPARISONS, names

_BRANCHES = names("any all")
_ADVICE = {
    "padding": (
        "padding/leaks",
        "What the padding holds reached nothing; how much there is did. Check that counts, "
        "positions and indices come from the mask, not from the batch's width.",
    ),
    "episode": (
        "episode/depends-on-place",
        "No other episode's data reached it. Check for a step count, position or discount that "
        "runs from the row's start, not the episode's.",
    ),
}


def values_text(difference: Difference, tolerance: float, whose: str = "") -> str:
    alone, batched = side_by_side(difference.alone, difference.batched, tolerance)
    subject = f"{whose} gives" if whose else "it is"
    if difference.law == "padding":
        return f"Without its padding, {subject} {alone}; with it, {batched}."
    return f"Alone, {subject} {alone}; in the batch, {batched}."


def difference_finding(found: Difference, experiments: Experiments, is_followed: bool) -> Finding:
    law, cut, caller = found.law, found.cut, experiments.caller
    result = "result" if found.result == "result" else f"`{found.result}`"
    if law == "padding":
        cause = f"The {result} of {cut.name} depends on how much padding it has."
    else:
        cause = f"The {result} of {cut.name} is not the same alone as in the batch."
    family = "group" if law == "group" else "axis"
    flags = "a branch on another row's flag, as in `if done.any()`, and for "
    rule, fix = _ADVICE.get("episode" if law == "document" else law) or (
        f"{family}/depends-on-place",
        f"No other {law}'s data reached it. Check for {flags * (experiments.pieces.steps > 1)}"
        "something that counts or indexes the rows, such as `len(x)` or a position.",
    )
    if not is_followed:
        fix = "Check which dim each operation works along, in the part that could not be followed."
    graphs = [caller.graph(experiments.batch.cut(each)) for each in (found.wider, cut)]
    suspects = _suspects(*graphs) if is_followed else []
    if suspects and suspects[0].name in _BRANCHES and experiments.pieces.ends is not None:
        is_recurrent = any(node.name in RECURRENT for node in graphs[0].nodes.values())
        rule = f"{'recurrent' if is_recurrent else 'episode'}/ends-every-row"
        fix = "That flag is of the whole batch, so one row's end cuts them all. Mask by row."
    lines = list({n.site.place: n.site.line(shape_text(n.shape)) for n in suspects}.values())
    return Finding(
        f"{cause}\n{values_text(found, experiments.tolerance)}",
        fix,
        rule=rule,
        entry=None if law == "group" or experiments.pieces.is_flat else cut.rows[0],
        line=lines[0] if lines else None,
        origin=lines[0] if lines else None,
        trail=tuple(lines[1:4]),
    )


def failure_finding(failure: Failure) -> Finding:
    error, line = failure.error, user_line(failure.error)
    message = clip(str(error).partition("\n")[0], 160)
    known = next(iter(diagnose(error).findings), None)
    return Finding(
        "The function runs on two rows and on three, and raises on one, as a last batch may have."
        f"\n{type(error).__name__}: {message}",
        known.fix
        if known
        else "Check each `squeeze()` on the way: it also removes a batch of one.",
        rule="last-batch/one-row",
        line=line,
        origin=(known and known.origin) or line,
    )


def _suspects(wider: Graph, alone: Graph) -> list[TensorNode]:
    """The calls whose result depends on the size of what they are given, the likeliest first."""
    twins = {_key(node): node for node in reversed(alone.nodes.values())}
    nodes = list(dict.fromkeys(wider.nodes.values()))
    masks = {parent for node in nodes if node.name in COMPARISONS for parent in node.parents}
    ranked = []
    for node in nodes:
        if (twin := twins.get(_key(node))) and (rank := _rank(node, twin, masks)) is not None:
            ranked.append((rank, node))
    return [node for _, node in sorted(ranked, key=lambda pair: pair[0])]


def _key(node: TensorNode) -> object:
    return node.site.code, node.site.instruction, node.name, node.layer and node.layer.name


def _rank(node: TensorNode, twin: TensorNode, masks: set[TensorNode]) -> int | None:
    shapes = [[parent.shape for parent in each.parents] for each in (node, twin)]
    numbers = [[a for a in each.args if type(a) in (int, float)] for each in (node, twin)]
    if node.name in ARITHMETIC and numbers[0] != numbers[1]:
        return 0  # a divisor such as `len(x)`
    if node.name in names("mean var std") and shapes[0] != shapes[1] and node.shape == twin.shape:
        return 1
    if node.name in _BRANCHES and node.is_direct and not node.shape and shapes[0] != shapes[1]:
        return 1  # a branch on the whole batch
    if node.shape != twin.shape and node not in masks:
        is_table = node.name == "__getitem__" and shapes[0] == shapes[1]
        return 2 if is_table or node.name in names("arange linspace") else None  # positions
    return None
