"""Find where layouts disagree, and which entry is the odd one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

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
    for column in columns:
        for node in column.layout.nodes:
            holders[node.path].append((column, node))

    found = []
    for path, held in holders.items():
        # A child of a missing container is not reported missing again.
        parents = [c for c, node in holders[path[:-1]] if node.is_container] if path else []
        if len(held) < len(parents):
            present = {id(column) for column, _ in held}
            votes = [(c, "present" if id(c) in present else "missing") for c in parents]
            found.append(_verdict(path, "presence", votes))
        if any(node != held[0][1] for _, node in held):
            found.extend(_disagreements(path, held))
    return tuple(sorted(found, key=lambda mismatch: _URGENCY.index(mismatch.aspect)))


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
        if len({value for _, value in votes}) > 1:
            yield _verdict(path, aspect, votes)


def _verdict(path: KeyPath, aspect: Aspect, votes: list[tuple[Column, str]]) -> Mismatch:
    counts: dict[str, int] = defaultdict(int)
    first: dict[str, int] = {}
    for column, value in votes:
        counts[value] += len(column.entries)
        first[value] = min(first.get(value, column.entries[0]), column.entries[0])
    total = sum(counts.values())
    commonest = max(counts, key=counts.__getitem__)
    has_majority = 2 * counts[commonest] > total
    expected = commonest if has_majority else min(first, key=first.__getitem__)
    actual = min((value for value in first if value != expected), key=first.__getitem__)
    return Mismatch(
        path=path,
        aspect=aspect,
        entry=first[actual],
        actual=actual,
        expected=expected,
        reference=first[expected],
        differing=total - counts[expected],
        total=total,
        has_majority=has_majority,
    )
