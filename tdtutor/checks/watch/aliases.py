"""A tensor that is stored at each step and then overwritten, so that every step is the last."""

import ast
from collections import Counter
from types import FrameType

from torch import Tensor

from tdtutor.checks.watch.sites import Log
from tdtutor.diagnosis.origins.evidence import where
from tdtutor.records import Finding, SourceLine
from tdtutor.trace.graph import CallSite, Graph, TensorNode
from tdtutor.trace.hidden_calls import has_address
from tdtutor.trace.source import additions_to, line_of, variables_in


class Aliases:
    def __init__(self, log: Log, graph: Graph) -> None:
        self._log, self._history = log, graph
        self._settled: set[TensorNode] = set()

    def check(self, node: TensorNode, tensors: list[Tensor], frame: FrameType) -> None:
        if len(tensors) < 3 or node in self._settled or not has_address(tensors[-1]):
            return
        addresses = [tensor.data_ptr() for tensor in tensors]
        if len(set(addresses)) == len(addresses):
            return
        address, copies = Counter(addresses).most_common(1)[0]
        same = [tensor for tensor in tensors if tensor.data_ptr() == address]
        if copies < 3 or not address or len({tensor.shape for tensor in same}) > 1:
            return
        writer = self._writer(same)
        if writer is None:
            return
        self._settled.add(node)
        stores = _stores(node.site)
        if stores or (node.library and writer.place != node.site.place and not _repeats(node.site)):
            shape = list(same[0].shape)
            finding = Finding(
                cause=f"{copies} of the {len(tensors)} entries that are joined here are one and "
                f"the same {shape} block of memory. It is refilled at {where(writer.line())} "
                "between steps, so they all hold the last step's values.",
                fix="Store a copy at each step: `.clone()`, or `.copy()` for a numpy array.",
                expected=f"{copies} tensors",
                actual=f"1 tensor, {copies} times",
                line=node.site.line(),
                rule="alias/overwritten",
                origin=(*stores, writer.line())[0],
                trail=(*stores[1:3], writer.line()) if stores else (),
            )
            self._log.add(node.site, finding, writer)

    def _writer(self, same: list[Tensor]) -> CallSite | None:
        """The line that wrote this memory about as often as it was stored."""
        nodes = [self._history.node_of(tensor) for tensor in same]
        # numpy's writes are not seen, but nobody converts an unchanged array at every step.
        if len(set(map(id, same))) == len(same) and not same[0].is_inference():
            made = [each for each in nodes if each and each.name in ("from_numpy", "as_tensor")]
            if len(made) == len(same) and made[0].is_direct and not made[0].parents:
                return made[0].site
        whole = same[0] if same[0]._base is None else same[0]._base
        if whole.is_inference() or whole._version < len(same) - 1:
            return None
        address = whole.data_ptr()
        sites = Counter(
            write.site
            for write in self._history.writes
            if write.address == address and write.shape == whole.shape
        )
        return next((site for site, count in sites.most_common(1) if count >= 2), None)


def _stores(site: CallSite) -> list[SourceLine]:
    """The lines that add to the list that is being joined."""
    call = site.syntax
    variables = variables_in(call.args[0]) if isinstance(call, ast.Call) and call.args else []
    found = (each for variable in variables for each in additions_to(variable, site.filename))
    return [line_of(site.filename, each) for each in found]


def _repeats(site: CallSite) -> bool:
    """Whether the call spells out its entries, as `[x, x, x]` and `[x] * 3` do."""
    call = site.syntax
    given = call.args[:1] if isinstance(call, ast.Call) else []
    return any(
        isinstance(syntax, ast.List | ast.Tuple | ast.BinOp | ast.ListComp) for syntax in given
    )
