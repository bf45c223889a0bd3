"""Report the first NaN or infinity that nothing goes on to mask."""

from tdtutor.checks.watch.sites import Event, Log
from tdtutor.diagnosis.origins import nans
from tdtutor.trace.graph import ARRIVAL, NAN, Graph, TensorNode
from tdtutor.trace.operations import CONVERSIONS, MOVES, names

_MASKING = names("where masked_fill nan_to_num nanmean nansum nanmedian fmax fmin __setitem__")
_TESTS = names("isnan isfinite")


class BadValues:
    def __init__(self, graph: Graph) -> None:
        self._history = graph
        self._handled: set[TensorNode] = set()

    def check(self, event: Event) -> None:
        node = event.node
        for parent in node.parents:
            if parent.state > node.state and _handles(node, birth := nans.birth_of(parent)):
                self._handled.add(birth)

    def report(self, log: Log) -> None:
        graph = self._history
        loss = graph.bad_loss and nans.birth_of(graph.bad_loss)
        births = [nans.birth_of(node) for node in graph.gone_bad]
        # An infinity that became a NaN is told of in the NaN's finding.
        causes = {nans.birth_of(p) for node in births for p in node.parents if p.state}
        for birth in births:
            is_own = birth.library.partition(".")[0] in ("", "torch")
            is_fine = birth in self._handled or nans.is_intended(birth) or not is_own
            if (is_fine and birth is not loss) or birth in causes:
                continue
            if birth.is_parameter and birth.name == ARRIVAL and graph.bad_gradients:
                break
            log.add(birth.site, nans.finding_of(birth))
            if birth.site.place not in log.silenced:
                return
        for node, has_reached in graph.bad_gradients.items():
            if has_reached:
                log.add(node.site, nans.gradient_finding(node))


def _handles(node: TensorNode, birth: TensorNode) -> bool:
    """Whether a call that took bad values and gave better ones did so on purpose."""
    if node.name in _MASKING or (node.name == "__getitem__" and len(node.parents) > 1):
        return True
    if node.name in _TESTS:
        return birth.name in CONVERSIONS | {ARRIVAL}  # missing values, in data
    return birth.state != NAN and node.name not in MOVES and node.dtype != "bool"
