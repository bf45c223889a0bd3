"""Choose what a bounded picture holds: anomalies first, then as many rows as fit."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from tdtutor.records import Column, KeyPath, Layout, Lineup, Mismatch, Node, Picture
from tdtutor.render.markup import clip
from tdtutor.render.plain import count, noun_for

MOST_ROWS = 40
MOST_CELLS = 75
MOST_COLUMNS = 5
MOST_ALERTS = 5
LONGEST_KEY = 48


@dataclass(frozen=True)
class Row:
    label: str
    depth: int
    nodes: tuple[Node | None, ...]  # one for each column; None where the key is missing
    odd: tuple[bool, ...]


@dataclass(frozen=True)
class Sheet:
    alerts: tuple[str, ...]
    headings: tuple[str, ...]  # empty for a single value
    rows: tuple[Row, ...]
    footer: str
    shows_devices: bool


def sheet_of(picture: Picture) -> Sheet:
    return _single(picture) if isinstance(picture, Layout) else _side_by_side(picture)


def key_text(path: KeyPath) -> str:
    parts = [f'"{clip(part, LONGEST_KEY)}"' for part in path]
    if len(parts) > 6:
        parts[2:-3] = ["…"]
    return parts[0] if len(parts) == 1 else f"({', '.join(parts)})"


def _single(layout: Layout) -> Sheet:
    alerts = [(m.path, _alert(m, "member", {})) for m in layout.mismatches]
    alerts += _strays(layout.nodes)
    urgent = [path for path, _ in alerts] + [n.path for n in layout.nodes if n.kind == "ragged"]
    nodes = {node.path: node for node in layout.nodes}
    paths = _pick(_in_order(nodes, layout), urgent, MOST_ROWS)
    odd = {path for path, _ in alerts}
    rows = [_row(path, (nodes[path],), (path in odd,)) for path in paths]
    hidden = len(nodes) - len(rows)
    footer = f"… and {count(hidden, 'more key')}" if hidden else ""
    return Sheet(_first([a for _, a in alerts]), (), tuple(rows), footer, _off_cpu(rows))


def _side_by_side(lineup: Lineup) -> Sheet:
    labels = {column.entries[0]: column.label for column in lineup.columns if column.label}
    alerts = [(m.path, _alert(m, lineup.noun, labels)) for m in lineup.mismatches]
    for column in lineup.columns:
        where = f"in {_heading(column, lineup.noun)}, "
        alerts += [(m.path, where + _alert(m, "member", {})) for m in column.layout.mismatches]
    shown = _pick_columns(lineup)
    tables = [{node.path: node for node in column.layout.nodes} for column in shown]
    merged = dict.fromkeys(path for nodes in tables for path in nodes)
    every_path = _in_order(merged, shown[0].layout) if shown else []
    most_rows = min(MOST_ROWS, MOST_CELLS // max(len(shown), 1))
    paths = _pick(every_path, [path for path, _ in alerts], most_rows)

    odd: dict[KeyPath, set[int]] = {path: set() for path in paths}
    for mismatch in lineup.mismatches:
        if mismatch.path in odd:
            usual = next(c for c in lineup.columns if mismatch.reference in c.entries)
            reference = next((n for n in usual.layout.nodes if n.path == mismatch.path), None)
            for place, nodes in enumerate(tables):
                if _differs(nodes.get(mismatch.path), reference, mismatch):
                    odd[mismatch.path].add(place)
    places = range(len(shown))
    rows = [
        _row(path, tuple(t.get(path) for t in tables), tuple(at in odd[path] for at in places))
        for path in paths
    ]
    hidden_entries = lineup.total - sum(len(column.entries) for column in shown)
    hidden = [count(len(every_path) - len(rows), "more key")] * (len(every_path) > len(rows))
    if hidden_entries > 0:
        hidden.append(f"{hidden_entries:,} more {noun_for(hidden_entries, lineup.noun)}")
    footer = f"… and {' and '.join(hidden)}" if hidden else ""
    if not lineup.total:
        footer = "an empty list"
    elif not alerts and lineup.total > 1 and not hidden:
        footer = f"All {lineup.total:,} agree in keys, shapes, dtypes and devices."
    headings = tuple(_heading(column, lineup.noun) for column in shown)
    return Sheet(_first([a for _, a in alerts]), headings, tuple(rows), footer, _off_cpu(rows))


def _differs(node: Node | None, reference: Node | None, mismatch: Mismatch) -> bool:
    if mismatch.aspect == "presence":
        return (node is None) != (reference is None)
    if node is None or reference is None:
        return False
    if mismatch.aspect == "kind":
        return (node.kind, node.dtype) != (reference.kind, reference.dtype)
    field = "shape" if mismatch.aspect == "batch_size" else mismatch.aspect
    return bool(getattr(node, field) != getattr(reference, field))


def _pick_columns(lineup: Lineup) -> list[Column]:
    named = [entry for m in lineup.mismatches[:MOST_ALERTS] for entry in (m.entry, m.reference)]
    wanted = [next(c for c in lineup.columns if entry in c.entries) for entry in named]
    wanted += [column for column in lineup.columns if column.layout.mismatches]
    by_first_entry = {column.entries[0]: column for column in (*wanted, *lineup.columns)}
    return sorted(islice(by_first_entry.values(), MOST_COLUMNS), key=lambda c: c.entries[0])


def _in_order(paths: Iterable[KeyPath], layout: Layout) -> list[KeyPath]:
    """A dict keeps its order. A TensorDict's is sorted, as TorchRL may fill it from a set."""
    return list(paths) if layout.nodes[0].shape is None else sorted(paths)


def _pick(paths: list[KeyPath], urgent: Iterable[KeyPath], most: int) -> list[KeyPath]:
    """Up to `most` paths in tree order. When some must go, the urgent ones lead."""
    if len(paths) > most:
        known = set(paths)
        paths = [*islice((path for path in urgent if path in known), most // 2), *paths[:most]]
    order: dict[KeyPath, int] = {}
    for path in paths:
        if len(order) >= most:
            break
        for depth in range(len(path) + 1):
            order.setdefault(path[:depth], len(order))
    return sorted(order, key=lambda path: [order[path[:n]] for n in range(len(path) + 1)])


def _strays(nodes: Sequence[Node]) -> list[tuple[KeyPath, str]]:
    """Leaves on another device than most, and float64 among mostly float32."""
    tensors = [node for node in nodes if node.kind in ("tensor", "ragged")]
    devices = Counter(node.device for node in tensors)
    dtypes = Counter(node.dtype for node in tensors)
    strays = []
    if len(devices) > 1:
        usual = devices.most_common(1)[0][0]
        strays += [
            (node.path, f"{key_text(node.path)} is on {node.device}, while most are on {usual}")
            for node in tensors
            if node.device != usual
        ]
    if 0 < dtypes["float64"] <= dtypes["float32"]:
        strays += [
            (node.path, f"{key_text(node.path)} is float64, among float32 leaves")
            for node in tensors
            if node.dtype == "float64"
        ]
    return strays


def _alert(mismatch: Mismatch, noun: str, labels: dict[int, str]) -> str:
    subject = key_text(mismatch.path) if mismatch.path else "the value"
    if mismatch.aspect in ("shape", "batch_size"):
        subject += f" has {mismatch.aspect}"
    else:
        subject += " is on" if mismatch.aspect == "device" else " is"
    odd = labels.get(mismatch.entry, f"{noun} {mismatch.entry}")
    usual = labels.get(mismatch.reference, f"{noun} {mismatch.reference}")
    if mismatch.has_majority and not labels:
        usual = f"the other {mismatch.total - mismatch.differing:,}"
        if mismatch.differing > 1:
            usual = f"{mismatch.total - mismatch.differing:,} of {mismatch.total:,}"
    if labels and not mismatch.path:
        verb = subject.removeprefix("the value ")
        return f"{odd} {verb} {mismatch.actual}, but {usual} {verb} {mismatch.expected}"
    return f"{subject} {mismatch.actual} in {odd}, but {mismatch.expected} in {usual}"


def _first(alerts: list[str]) -> tuple[str, ...]:
    more = len(alerts) - MOST_ALERTS
    return (*alerts[:MOST_ALERTS], *([f"… and {more:,} more"] if more > 0 else []))


def _heading(column: Column, noun: str) -> str:
    if column.label:
        return clip(column.label, LONGEST_KEY)
    runs: list[list[int]] = []
    for entry in column.entries:
        if runs and runs[-1][1] == entry - 1:
            runs[-1][1] = entry
        else:
            runs.append([entry, entry])
    spans = [str(first) if first == last else f"{first}-{last}" for first, last in runs[:4]]
    more = f", … ({len(column.entries):,} in all)" if len(runs) > 4 else ""
    return f"{noun_for(len(column.entries), noun)} {', '.join(spans)}{more}"


def _row(path: KeyPath, nodes: tuple[Node | None, ...], odd: tuple[bool, ...]) -> Row:
    return Row(clip(path[-1], LONGEST_KEY) if path else "", len(path), nodes, odd)


def _off_cpu(rows: list[Row]) -> bool:
    return any(node and node.device not in ("", "cpu") for row in rows for node in row.nodes)
