"""Find where layouts disagree, and which entry is the odd one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tdtutor.layout.voting import odd_group_out
from tdtutor.records import Aspect, Column, KeyPath, Mismatch, Node
from tdtutor.render.plain import shape_text

_KIND_NAMES = {
    "tensor": "a tensor",
    "array": "a numpy array",
    "ragged": "a ragged tensor",
    "group": "a container",
    "lazy": "a container",
}
_URGENCY: tuple[Aspect, ...] = ("presence", "kind", "batch_size", "shape", "device", "dtype")


def find_mismatches(columns: Sequence[Column]) -> tuple[Mismatch, ...]:
    """Every disagreement among the columns, those that stop a stack first."""
    if len(columns) < 2:
        return ()
    holders: dict[KeyPath, list[tuple[Column, Node]]] = defaultdict(list)
    containers: dict[KeyPath, list[Column]] = defaultdict(list)
    for column in sorted(columns, key=lambda column: column.entries[0]):
        for node in column.layout.nodes:
            holders[node.path].append((column, node))
            if node.is_container:
                containers[node.path].append(column)
    entries = {path: sum(len(c.entries) for c in held) for path, held in containers.items()}

    found: list[Mismatch] = []
    for path, held in holders.items():
        # A child of a missing container is not reported missing again.
        if path and len(held) < len(parents := containers[path[:-1]]):
            found += _absence(path, [column for column, _ in held], parents, entries[path[:-1]])
        if any(node != held[0][1] for _, node in held):
            found += _disagreements(path, held)
    return tuple(sorted(found, key=lambda mismatch: _URGENCY.index(mismatch.aspect)))


def _absence(
    path: KeyPath, holding: list[Column], parents: list[Column], total: int
) -> Iterator[Mismatch]:
    """The work goes by the columns that hold the key, as there may be far more that lack it."""
    present, count = set(map(id, holding)), sum(len(column.entries) for column in holding)
    lacking = next(column for column in parents if id(column) not in present)
    groups = [
        ("present", holding[0].entries[0], count),
        ("missing", lacking.entries[0], total - count),
    ]
    if verdict := odd_group_out(groups):
        yield Mismatch(path, "presence", *verdict)


def _disagreements(path: KeyPath, held: list[tuple[Column, Node]]) -> Iterator[Mismatch]:
    # A spec describes a tensor or an array without being either.
    has_spec = any(node.kind == "spec" for _, node in held)
    ballots: dict[Aspect, list[tuple[Column, str]]] = defaultdict(list)
    for column, node in held:
        if has_spec and node.kind in ("spec", "tensor", "array"):
            ballots["kind"].append((column, "a tensor"))
        else:
            is_list = node.kind == "array" and node.dtype == "list"
            kind = "a list" if is_list else _KIND_NAMES.get(node.kind, node.dtype)
            ballots["kind"].append((column, kind))
        if node.shape is not None and node.kind != "object":
            aspect: Aspect = "batch_size" if node.is_container else "shape"
            ballots[aspect].append((column, shape_text(node.shape)))
        if not node.is_container and node.kind != "object":
            ballots["dtype"].append((column, node.dtype))
            if node.device:
                ballots["device"].append((column, node.device))
    for aspect, votes in ballots.items():
        if verdict := odd_group_out((vote, c.entries[0], len(c.entries)) for c, vote in votes):
            yield Mismatch(path, aspect, *verdict)
