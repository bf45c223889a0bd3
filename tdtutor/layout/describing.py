"""Describe live values as plain records. Reads keys, shapes and dtypes, never tensor data.

A value can only be a tensor if torch is loaded, so libraries are looked up, never imported.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from enum import Enum
from functools import cache, lru_cache
from itertools import chain, starmap
from operator import attrgetter, countOf, itemgetter
from typing import Any

from tdtutor.layout.mismatches import find_mismatches
from tdtutor.records import RAGGED_AXIS, Column, KeyPath, Kind, Layout, Lineup, Mismatch, Node

DEEPEST = 40

_PLAIN = frozenset({str, int, float, bool, type(None)})
_SHAPE, _DTYPE, _DEVICE, _IS_CPU = map(attrgetter, ("shape", "dtype", "device", "is_cpu"))
_BATCH_SIZE, _LEAVES = attrgetter("_batch_size"), attrgetter("_tensordict")
_Facts = list[Sequence[object]]  # each holds one fact, such as a shape, for every entry

# A Node's fields as a tuple: cheap to make and to hash, so entries are grouped before any Node is.
_Row = tuple[KeyPath, Kind, Any, str, str, int, str]

# Subclasses come before their bases.
_FAMILIES = (
    ("torch", "Tensor", "tensor"),
    ("numpy", "ndarray", "array"),
    ("numpy", "generic", "array"),
    ("tensordict", "NonTensorStack", "non_tensor"),
    ("tensordict", "NonTensorDataBase", "non_tensor"),
    ("tensordict", "LazyStackedTensorDict", "lazy"),
    ("tensordict", "TensorDictBase", "tensordict"),
    ("torchrl.data", "Composite", "composite"),
    ("torchrl.data", "TensorSpec", "spec"),
    ("gymnasium.spaces", "Dict", "spaces"),
    ("gymnasium.spaces", "Tuple", "spaces"),
    ("gymnasium.spaces", "Space", "space"),
    ("builtins", "dict", "dict"),
    ("collections", "UserDict", "user_dict"),
    ("builtins", "tuple", "sequence"),
    ("builtins", "list", "sequence"),
)


def layout_of(value: object) -> Layout:
    walk = _Walk()
    walk.visit(value, (), 0)
    return _layout(walk.rows, walk.mismatches)


def lineup_of(
    entries: Iterable[object], labels: Sequence[str] | None = None, only: str | None = None
) -> Lineup:
    """Entries side by side. Without labels, entries that share a layout share a column.

    With `only`, tensors under any other key are neither read nor shown.
    """
    values = list(entries)
    groups: dict[object, tuple[_Walk, list[int]]] = {}
    facts: _Facts = [range(len(values))] if labels else _differences(values, only)
    for alike in _grouped(facts, len(values)):
        walk = _Walk(previews=False)
        walk.visit(values[alike[0]], (), 0)
        if only is not None:
            walk.rows = [row for row in walk.rows if row[1] != "tensor" or only in row[0]]
        key = alike[0] if labels else (frozenset(walk.rows), tuple(walk.mismatches))
        groups.setdefault(key, (walk, []))[1].extend(alike)
    columns = tuple(
        Column(
            tuple(sorted(at)), _layout(walk.rows, walk.mismatches), labels[at[0]] if labels else ""
        )
        for walk, at in groups.values()
    )
    return Lineup(columns, find_mismatches(columns), len(values))


def _grouped(facts: _Facts, total: int) -> list[Sequence[int]]:
    """The positions that agree on every fact."""
    if not facts:
        return [range(total)] if total else []
    groups: dict[object, list[int]] = defaultdict(list)
    for at, key in enumerate(facts[0] if len(facts) == 1 else zip(*facts, strict=True)):
        groups[key].append(at)
    return list(groups.values())


def _differences(values: Sequence[Any], only: str | None, depth: int = 0) -> _Facts:
    """The facts on which values differ: those that agree on all of them share a layout.

    It goes leaf by leaf across all entries, which keeps the loops over entries out of Python.
    """
    unknown: _Facts = [range(len(values))]
    if len(values) < 2 or depth > 6:
        return unknown if len(values) > 1 else []
    if kinds := _varying(values, type):
        return _within_groups(kinds, values, only, depth)
    cls = type(values[0])
    if cls in _PLAIN:
        return []
    if cls is getattr(sys.modules.get("torch"), "Tensor", None):
        try:
            devices = [] if all(map(_IS_CPU, values)) else _varying(values, _DEVICE)
            return devices + _varying(values, _SHAPE) + _varying(values, _DTYPE)
        except RuntimeError:  # a nested tensor has no shape
            return unknown
    if cls is getattr(sys.modules.get("numpy"), "ndarray", None):
        return _varying(values, _SHAPE) + _varying(values, _DTYPE)
    if cls is list and _PLAIN.issuperset(map(type, chain.from_iterable(values))):
        return _varying(values, len)
    facts: _Facts = []
    if cls is getattr(sys.modules.get("tensordict"), "TensorDict", None):
        facts, values = _varying(values, _BATCH_SIZE), list(map(_LEAVES, values))
        if set(map(type, values)) != {dict}:
            return unknown
    elif cls is not tuple and (
        cls is not dict or not {str}.issuperset(map(type, chain.from_iterable(values)))
    ):
        return unknown
    if keys := _varying(values, len if cls is tuple else tuple):
        return facts + _within_groups(keys, values, only, depth)
    for name in range(len(values[0])) if cls is tuple else values[0]:
        if only in (None, name) or family_of(values[0][name]) != "tensor":
            children = list(map(itemgetter(name), values))
            facts += _differences(children, None if name == only else only, depth + 1)
    return facts


def _varying(values: Sequence[Any], read: Callable[[Any], object]) -> _Facts:
    is_uniform = countOf(map(read, values), read(values[0])) == len(values)
    return [] if is_uniform else [list(map(read, values))]


def _within_groups(facts: _Facts, values: Sequence[Any], only: str | None, depth: int) -> _Facts:
    leaders = [0] * len(values)
    for group in _grouped(facts, len(values)):
        inner = _differences([values[at] for at in group], only, depth + 1)
        for alike in _grouped(inner, len(group)):
            for at in alike:
                leaders[group[at]] = group[alike[0]]
    return [leaders]


def holds_data(value: object) -> bool:
    """Whether this is a tensor, array, spec or container, as opposed to a plain Python value."""
    return family_of(value) not in ("object", "sequence")


def family_of(value: object) -> str:
    cls: type = type(value)
    return _family(cls)


@lru_cache(maxsize=512)
def _family(cls: type) -> str:
    for module, name, family in _FAMILIES:
        base = getattr(sys.modules.get(module), name, None)
        if base is not None and issubclass(cls, base):
            return family
    return "tensorclass" if getattr(cls, "_is_tensorclass", False) else "object"


def _layout(rows: list[_Row], mismatches: list[Mismatch]) -> Layout:
    return Layout(tuple(starmap(Node, rows)), tuple(mismatches))


@cache
def _name(dtype_or_device: object) -> str:
    return "" if dtype_or_device is None else str(dtype_or_device).removeprefix("torch.")


def _preview(value: object) -> str:
    # Only builtins: any other repr is the user's code, or holds an address.
    if type(value) is str:
        return repr(value if len(value) <= 40 else value[:39] + "…")
    if type(value) is float:
        return f"{value:.4g}"
    if type(value) is bool or (type(value) is int and value.bit_length() <= 64):
        return repr(value)
    return ""


def _key_name(key: object) -> str:
    if type(key) is tuple:
        return f"({', '.join(map(_key_name, key))})"
    name = key._name_ if isinstance(key, Enum) else _preview(key)
    return name or type(key).__name__


def _common_shape(shapes: Sequence[Sequence[int]]) -> tuple[int, ...]:
    if len({len(shape) for shape in shapes}) != 1:
        return (RAGGED_AXIS,)
    return tuple(a[0] if len(set(a)) == 1 else RAGGED_AXIS for a in zip(*shapes, strict=True))


class _Walk:
    def __init__(self, previews: bool = True) -> None:
        self.rows: list[_Row] = []
        self.mismatches: list[Mismatch] = []
        self.previews = previews
        self.ancestors: set[int] = set()

    def visit(self, value: Any, path: KeyPath, dims: int) -> None:
        family = family_of(value)
        if family == "tensor" and not value.is_nested:
            try:
                shape = tuple(value.shape)
            except RuntimeError:  # a lazy module's parameter has no shape yet
                return self._object(value, path, dims)
            self.rows.append(
                (path, "tensor", shape, _name(value.dtype), _name(value.device), dims, "")
            )
        elif id(value) in self.ancestors or len(path) > DEEPEST:
            note = "contains itself" if id(value) in self.ancestors else "nested too deep to draw"
            self.rows.append((path, "object", None, type(value).__name__, "", 0, note))
        else:
            self.ancestors.add(id(value))
            getattr(self, f"_{family}")(value, path, dims)
            self.ancestors.remove(id(value))

    def _tensor(self, nested: Any, path: KeyPath, dims: int) -> None:
        shapes = [tuple(part.shape) for part in nested.unbind()]
        shape = (len(shapes), *_common_shape(shapes))
        note = "nested tensor"
        if RAGGED_AXIS in shape and shapes:
            lengths = [str(part[shape.index(RAGGED_AXIS) - 1]) for part in shapes[:7]]
            note += f", * = {', '.join(lengths[:6])}{', …' if len(lengths) > 6 else ''}"
        dtype, device = _name(nested.dtype), _name(nested.device)
        self.rows.append((path, "ragged", shape, dtype, device, dims, note))

    def _array(self, value: Any, path: KeyPath, dims: int) -> None:
        self.rows.append((path, "array", value.shape, _name(value.dtype), "", dims, ""))

    def _object(self, value: Any, path: KeyPath, dims: int) -> None:
        note = _preview(value) if self.previews else ""
        name = "None" if value is None else type(value).__name__
        self.rows.append((path, "object", None, name, "", 0, note))

    def _non_tensor(self, value: Any, path: KeyPath, dims: int) -> None:
        shape = tuple(value.batch_size)
        note = "" if hasattr(value, "tensordicts") or not self.previews else _preview(value.data)
        self.rows.append((path, "object", shape, type(value).__name__, "", len(shape), note))

    def _spec(self, spec: Any, path: KeyPath, dims: int) -> None:
        note = type(spec).__name__ if self.previews else ""
        dtype, device = _name(spec.dtype), _name(spec.device)
        self.rows.append((path, "spec", tuple(spec.shape), dtype, device, dims, note))

    def _space(self, space: Any, path: KeyPath, dims: int) -> None:
        if space.shape is None:
            return self._object(space, path, dims)
        note = type(space).__name__ if self.previews else ""
        self.rows.append((path, "spec", tuple(space.shape), _name(space.dtype), "", 0, note))

    def _group(
        self, value: Any, path: KeyPath, batch: Any, items: Iterable[Any], note: str = ""
    ) -> None:
        shape = None if batch is None else tuple(batch)
        dims = len(shape or ())
        self.rows.append((path, "group", shape, type(value).__name__, "", dims, note))
        for key, child in items:
            self.visit(child, (*path, key if type(key) is str else _key_name(key)), dims)

    def _tensordict(self, value: Any, path: KeyPath, dims: int) -> None:
        note = "locked" if self.previews and not path and value.is_locked else ""
        stored = vars(value).get("_tensordict")  # a subclass's `items` is the user's code
        items = stored.items() if type(stored) is dict else value.items()
        self._group(value, path, value.batch_size, items, note)

    def _tensorclass(self, value: Any, path: KeyPath, dims: int) -> None:
        start = len(self.rows)
        self.visit(value._tensordict, path, dims)
        root = self.rows[start]
        self.rows[start] = (*root[:3], type(value).__name__, *root[4:])
        for key, child in value._non_tensordict.items():
            self.visit(child, (*path, key), 0)

    def _composite(self, spec: Any, path: KeyPath, dims: int) -> None:
        self._group(spec, path, spec.shape, spec.items())

    def _spaces(self, space: Any, path: KeyPath, dims: int) -> None:
        parts = space.spaces
        self._group(
            space, path, None, parts.items() if hasattr(parts, "items") else enumerate(parts)
        )

    def _dict(self, value: Any, path: KeyPath, dims: int) -> None:
        self._group(value, path, None, dict.items(value))

    def _user_dict(self, value: Any, path: KeyPath, dims: int) -> None:
        self._group(value, path, None, dict.items(value.data))

    def _sequence(self, value: Any, path: KeyPath, dims: int) -> None:
        items = list((tuple if isinstance(value, tuple) else list).__iter__(value))
        if isinstance(value, tuple):
            names = getattr(type(value), "_fields", range(len(items)))
            self._group(value, path, None, zip(names, items, strict=False))
        elif any(holds_data(item) for item in items):
            self._group(value, path, None, enumerate(items))
            if self.previews:  # within a lineup, only the entries are compared
                found = lineup_of(items).mismatches
                self.mismatches += [replace(m, path=(*path, str(m.entry), *m.path)) for m in found]
        else:
            shape = [len(items)]
            while items and len(shape) < 8 and all(type(item) is list for item in items):
                shape += _common_shape([[len(item)] for item in items])
                items = items[0]
            self.rows.append((path, "array", tuple(shape), "list", "", 0, ""))

    def _lazy(self, stack: Any, path: KeyPath, dims: int) -> None:
        """Merge the members' layouts: reading the stack's own keys would stack, and may raise."""
        members = lineup_of(stack.tensordicts)
        batch, axis = tuple(stack.batch_size), stack.stack_dim
        note = f"{members.total} members along axis {axis}"
        self.rows.append((path, "lazy", batch, type(stack).__name__, "", len(batch), note))
        inner = [m for column in members.columns[:1] for m in column.layout.mismatches]
        self.mismatches += [replace(m, path=path + m.path) for m in (*members.mismatches, *inner)]

        versions: dict[KeyPath, list[Node]] = {}
        for column in members.columns:
            for node in column.layout.nodes[1:]:
                versions.setdefault(node.path, []).append(node)
        order = {key: place for place, key in enumerate(versions)}
        for key in sorted(versions, key=lambda k: [order[k[: n + 1]] for n in range(len(k))]):
            node = versions[key][0]
            kind, shape = node.kind, None
            if node.shape is not None:
                common = _common_shape([version.shape or () for version in versions[key]])
                shape = (*common[:axis], members.total, *common[axis:])
                kind = "ragged" if kind == "tensor" and RAGGED_AXIS in shape else kind
            row_dims = node.batch_dims + 1
            self.rows.append(
                (path + key, kind, shape, node.dtype, node.device, row_dims, node.note)
            )
