"""Describe live values as plain records. Reads keys, shapes and dtypes, never tensor data."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, starmap
from typing import Any

from tdtutor.adapters import tensordict, torch
from tdtutor.adapters.objects import is_a, items_of, package_of, type_name
from tdtutor.layout.grouping import alike_groups
from tdtutor.layout.mismatches import find_mismatches
from tdtutor.layout.values import device_of, dtype_of, is_array, parts_of, shape_of, short_name
from tdtutor.layout.voting import odd_one_out
from tdtutor.layout.walking import DEEPEST, Budget, Parts, preview, visits
from tdtutor.records import RAGGED_AXIS, Column, KeyPath, Kind, Layout, Lineup, Mismatch, Node

__all__ = ["DEEPEST", "are_fields", "family_of", "holds_data", "layout_of", "lineup_of"]

# A Node's fields as a tuple: cheap to make and to hash, so entries are grouped before any Node is.
_Row = tuple[KeyPath, Kind, Any, str, str, int, str]

# Subclasses come before their bases.
_FAMILIES = (
    (("Tensor",), "tensor"),
    (("ndarray", "generic"), "array"),
    (("NonTensorStack", "NonTensorDataBase", "NonTensorData"), "non_tensor"),
    (("LazyStackedTensorDict",), "lazy"),
    (("TensorDictBase",), "tensordict"),
    (("dict",), "dict"),
    (("tuple", "list"), "sequence"),
    (("Composite",), "composite"),
    (("TensorSpec",), "spec"),
    (("Dict", "Tuple"), "spaces"),
    (("Space",), "space"),
    (("UserDict",), "user_dict"),
)
_GROUPS = ("tensordict", "tensorclass", "composite", "spaces", "dict", "user_dict")
_HOW_TO_SEE = {
    "DataLoader": "not run; to see a batch, show next(iter(loader))",
    "IterableDataset": "not run; to see a sample, show next(iter(dataset))",
    "Dataset": "not loaded; to compare samples, show [dataset[i] for i in range(8)]",
}
_MOST_FIELDS, _MOST_LIST_AXES, _DEEPEST_LINEUP = 8, 8, 8


def layout_of(value: object, opens_views: bool = False) -> Layout:
    """`opens_views` lets tensordict compute the entries of a view or a file."""
    with torch.without_torch_functions():
        return _Description(value, Budget(), opens_views=opens_views).layout()


def lineup_of(
    entries: Iterable[object], labels: Sequence[str] | None = None, only: str | None = None
) -> Lineup:
    """Entries side by side. Without labels, entries that share a layout share a column.

    With `only`, tensors under any other key are neither read nor shown.
    """
    with torch.without_torch_functions():
        return _lineup(list(entries), Budget(), 0, labels, only)


def _lineup(
    values: list[Any],
    budget: Budget,
    depth: int,
    labels: Sequence[str] | None = None,
    only: str | None = None,
) -> Lineup:
    groups: dict[object, tuple[_Description, list[int]]] = {}
    unread: set[KeyPath] = set()
    apart = [[at] for at in range(len(values))] if labels else None
    for alike in apart or alike_groups(values, only, budget):
        one = _Description(values[alike[0]], budget, depth + 1)
        unread |= one.unread
        if only is not None:
            one.rows = [row for row in one.rows if row[1] != "tensor" or only in row[0]]
        key = alike[0] if labels else (frozenset(one.rows), tuple(one.mismatches))
        groups.setdefault(key, (one, []))[1].extend(alike)
    columns = tuple(
        Column(tuple(sorted(at)), one.layout(), labels[at[0]] if labels else "")
        for one, at in groups.values()
    )
    mismatches = tuple(each for each in find_mismatches(columns) if each.path not in unread)
    return Lineup(columns, mismatches, len(values))


def family_of(value: object) -> str:
    for names, family in _FAMILIES:
        if is_a(value, *names):
            return family
    return "tensorclass" if tensordict.is_tensorclass(value) else "object"


def holds_data(value: object) -> bool:
    """Whether this is a tensor, array, spec or container, as opposed to a plain Python value."""
    return not is_a(value, "int", "str") and family_of(value) not in ("object", "sequence")


def are_fields(sequence: Any) -> bool:
    """Whether the items are the fields of one record, as in `(x, y)`, and so may well differ."""
    items = items_of(sequence, _MOST_FIELDS + 1) or []
    if is_a(sequence, "tuple"):
        is_short = len(items) <= _MOST_FIELDS and not all(map(tensordict.is_tensordict, items))
        return is_short or parts_of(sequence) is not None
    # A `DataLoader` gives `[x, y]` as a list: a few arrays with the same rows, inputs first.
    shapes = [shape_of(item) or () for item in items if is_array(item)]
    if not 2 <= len(items) == len(shapes) <= 4 or len({shape[:1] for shape in shapes}) > 1:
        return False
    verdict = odd_one_out(zip(shapes, map(dtype_of, items), strict=True))
    has_labels = any(len(shape) == 1 for shape in shapes)
    return len(shapes[0]) > 1 and verdict is not None and (has_labels or not verdict.has_majority)


def _common_shape(shapes: Sequence[Sequence[int]]) -> tuple[int, ...]:
    if len({len(shape) for shape in shapes}) != 1:
        return (RAGGED_AXIS,)
    return tuple(a[0] if len(set(a)) == 1 else RAGGED_AXIS for a in zip(*shapes, strict=True))


class _Description:
    """The rows of one value. At a `depth` above 0 it is one entry of a lineup, and has no notes."""

    def __init__(
        self, value: Any, budget: Budget, depth: int = 0, opens_views: bool = False
    ) -> None:
        self.rows: list[_Row] = []
        self.mismatches: list[Mismatch] = []
        self.unread: set[KeyPath] = set()
        self.budget, self.depth, self.opens_views = budget, depth, opens_views
        self.plain = getattr(sys.modules.get("torch"), "Tensor", None)
        batch_dims: dict[int, int] = {}  # by the id of each container
        for path, held, parent, cut in visits(value, self._parts, budget):
            dims = batch_dims.get(id(parent), 0)
            if type(held) is self.plain and not held.is_nested:
                # Making a device object for each of many leaves is slow.
                device = "cpu" if held.is_cpu else short_name(held.device)
                dtype = short_name(held.dtype)
                self.rows.append((path, "tensor", tuple(held.shape), dtype, device, dims, ""))
            elif cut:
                self.unread.add(path)
                self.rows.append((path, "object", None, type_name(held), "", 0, cut))
            elif (family := family_of(held)) in _GROUPS:
                batch_dims[id(held)] = self._group(held, path)
            else:
                getattr(self, f"_{family}")(held, path, dims)

    def layout(self) -> Layout:
        return Layout(tuple(starmap(Node, self.rows)), tuple(self.mismatches))

    def _parts(self, value: Any) -> Parts:
        family = "tensor" if type(value) is self.plain else family_of(value)
        if family == "sequence":
            items = items_of(value) or []
            is_entered = is_a(value, "tuple") or any(map(holds_data, items))
            return parts_of(value) or items if is_entered else None
        if family not in _GROUPS or tensordict.lazy_members(tensordict.unwrapped(value)):
            return None
        parts = parts_of(value)
        if parts is None and self.opens_views and package_of(type(value)) == "tensordict":
            return dict(value.items())
        return parts

    def _group(self, value: Any, path: KeyPath) -> int:
        """Adds a container's own row, and returns its number of batch axes."""
        if tensordict.lazy_members(inner := tensordict.unwrapped(value)):
            self._lazy(inner, path, 0, type_name(value))
            return 0
        batch = shape_of(value)
        is_locked = not self.depth and not path and tensordict.is_tensordict(value)
        note = "locked" if is_locked and tensordict.is_locked(value) else ""
        self.rows.append((path, "group", batch, type_name(value), "", len(batch or ()), note))
        return len(batch or ())

    def _leaf(self, kind: Kind, value: Any, path: KeyPath, dims: int, note: str = "") -> None:
        if (shape := shape_of(value)) is None:
            return self._object(value, path, dims)
        self.rows.append((path, kind, shape, dtype_of(value), device_of(value), dims, note))

    def _tensor(self, tensor: Any, path: KeyPath, dims: int) -> None:
        if not torch.is_nested(tensor):
            return self._leaf("tensor", tensor, path, dims)
        shapes = torch.row_shapes(tensor)
        shape, note = (len(shapes), *_common_shape(shapes)), "nested tensor"
        if RAGGED_AXIS in shape and shapes and RAGGED_AXIS not in shapes[0]:
            lengths = [str(part[shape.index(RAGGED_AXIS) - 1]) for part in shapes[:7]]
            note += f", * = {', '.join(lengths[:6])}{', …' if len(lengths) > 6 else ''}"
        self.rows.append((path, "ragged", shape, dtype_of(tensor), device_of(tensor), dims, note))

    def _array(self, array: Any, path: KeyPath, dims: int) -> None:
        self._leaf("array", array, path, dims)

    def _spec(self, spec: Any, path: KeyPath, dims: int) -> None:
        self._leaf("spec", spec, path, dims, "" if self.depth else type_name(spec))

    def _space(self, space: Any, path: KeyPath, dims: int) -> None:
        self._spec(space, path, 0)

    def _object(self, value: Any, path: KeyPath, dims: int) -> None:
        name = "None" if value is None else type_name(value)
        if how := next((how for cls, how in _HOW_TO_SEE.items() if is_a(value, cls)), ""):
            self.rows.append((path, "group", None, name, "", 0, how))
        else:
            self.rows.append(
                (path, "object", None, name, "", 0, "" if self.depth else preview(value))
            )

    def _non_tensor(self, value: Any, path: KeyPath, dims: int) -> None:
        shape = tensordict.batch_size_of(value) or ()
        note = "" if self.depth else preview(tensordict.non_tensor_data(value))
        self.rows.append((path, "object", shape, type_name(value), "", len(shape), note))

    def _sequence(self, value: Any, path: KeyPath, dims: int) -> None:
        items = items_of(value) or []
        if not is_a(value, "tuple") and not any(map(holds_data, items)):
            self.rows.append((path, "array", self._list_shape(items), "list", "", 0, ""))
            return
        self._group(value, path)
        # Within a lineup, only the entries are compared.
        if not self.depth and is_a(value, "list") and not are_fields(value):
            found = _lineup(items, self.budget, self.depth).mismatches
            self.mismatches += [replace(m, path=(*path, str(m.entry), *m.path)) for m in found]

    def _list_shape(self, items: list[Any]) -> tuple[int, ...]:
        """The shape of nested lists, taken from all of them at each level."""
        shape, level = [len(items)], items
        while len(shape) < _MOST_LIST_AXES:
            lists = {id(item): item for item in level if type(item) is list}
            if not lists:
                break
            lengths = {len(item) if type(item) is list else RAGGED_AXIS for item in level}
            shape.append(lengths.pop() if len(lengths) == 1 else RAGGED_AXIS)
            level = list(chain.from_iterable(lists.values()))
        return tuple(shape)

    def _lazy(self, stack: Any, path: KeyPath, dims: int, name: str = "") -> None:
        """Merge the members' layouts: reading the stack's own keys would stack, and may raise."""
        held, axis = tensordict.lazy_members(stack), tensordict.stack_axis(stack)
        batch, note = shape_of(stack) or (), f"{len(held)} members along axis {axis}"
        self.rows.append((path, "lazy", batch, name or type_name(stack), "", len(batch), note))
        if self.depth > _DEEPEST_LINEUP or not self.budget.allows(stack, len(held)):
            return
        members = _lineup(held, self.budget, self.depth)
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
