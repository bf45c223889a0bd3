"""A copy of a value's numbers and labels, made while the program runs. It is cut to size later."""

import weakref
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import islice
from math import prod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tdtutor.adapters.objects import is_a
from tdtutor.adapters.tensordict import is_tensordict
from tdtutor.render.plain import shape_text
from tdtutor.trace.elements import labels as ch
from tdtutor.trace.elements.flow import Batch
from tdtutor.trace.elements.follower import Follower
from tdtutor.trace.elements.labels import Labels
from tdtutor.trace.elements.marking import Leaf, is_dense, leaves
from tdtutor.trace.elements.shadows import storage_id
from tdtutor.trace.operations import UNINITIALISED, names

MOST_FEATURES = 8  # A longer dim that holds nothing but one piece's data folds to one cell.
MOST_KEYS = 12
_NO_FILL = names("""
    requires_grad_ share_memory_ detach_ squeeze_ unsqueeze_ index_put_ index_copy_ index_fill_
    scatter_ masked_fill_ masked_scatter_
""")
_MOST_LEAVES = 1024
_MOST_VALUES = 1 << 20

Path = tuple[str | int, ...]


@dataclass(frozen=True, eq=False)
class Snapshot:
    """One tensor. `values` and `labels` have only the dims in `dims`: the others are folded."""

    shape: tuple[int, ...]
    dims: tuple[int, ...]
    values: NDArray[Any] | None
    labels: Labels | None = None
    batch: Batch | None = None
    written: NDArray[Any] | None = None  # Of an `empty` tensor. The rest is whatever memory held.

    @property
    def folded(self) -> int:
        return prod(size for dim, size in enumerate(self.shape) if dim not in self.dims)


@dataclass(frozen=True, eq=False)
class Shot:
    """What one grid shows: a tensor, or the entries of a list, a lazy stack or a nested tensor."""

    name: str
    parts: tuple[Snapshot, ...]
    entries: tuple[int, ...] = ()  # the number of each part, if they are entries
    total: int = 0  # of entries, with those that lack this key

    @property
    def batches(self) -> set[Batch]:
        return {part.batch for part in self.parts if part.batch}


class Camera:
    """Call it with torch functions off."""

    def __init__(self, follower: Follower) -> None:
        self._follower = follower
        self._written: dict[int, tuple[Any, Tensor]] = {}  # by storage, with a weak reference
        self._nested: dict[int, tuple[Any, int, Shot]] = {}

    def note_call(self, name: str, args: tuple[Any, ...], made: Any) -> None:
        """Keep track of which elements of an `empty` tensor have been filled."""
        if name in UNINITIALISED and is_dense(made):
            storage = made.untyped_storage()
            size = storage.nbytes() // made.element_size()
            flags = torch.from_numpy(np.zeros(size, bool))  # Untouched pages take no memory.
            self._written[storage_id(made)] = weakref.ref(storage), flags
        elif self._written and name.endswith("_") and name not in _NO_FILL:
            for tensor in args[0] if type(args[0]) in (list, tuple) else args[:1]:
                if (written := self._written_of(tensor)) is None:
                    continue
                if name == "__setitem__":
                    written[args[1]] = True
                elif not name.endswith("__"):
                    written.fill_(True)

    def _written_of(self, tensor: Any) -> Tensor | None:
        known = is_dense(tensor) and self._written.get(storage_id(tensor))
        if not known or known[0]() is None:
            return None
        return known[1].as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def note_nested(self, rows: list[Tensor], nested: Tensor) -> None:
        """A nested tensor holds no labels. Until it is written to, it is drawn as its rows were."""
        shot = self.shots("", list(rows))[0]
        self._nested[id(nested)] = weakref.ref(nested), nested._version, shot

    def shots(self, name: str, value: Any, under: Path = ()) -> list[Shot]:
        """With `under`, only the keys that start so."""
        if type(value) is range or _is_numbers(value):
            value = np.array(value[:_MOST_LEAVES])
        if isinstance(value, Tensor | np.ndarray):
            found = [Leaf(value, ())]
        elif type(value) is list and value and all(isinstance(each, Tensor) for each in value):
            found = [Leaf(v, (at,), at, len(value)) for at, v in enumerate(value[:_MOST_LEAVES])]
        else:
            found = list(islice(leaves(value), _MOST_LEAVES))
        is_listed = not is_a(value, "LazyStackedTensorDict") and type(value) is list
        keys: defaultdict[Path, list[Leaf]] = defaultdict(list)
        for leaf in found:
            path = leaf.path
            if leaf.row is not None and leaf.row in path:
                at = 0 if is_listed else len(path) - 1 - path[::-1].index(leaf.row)
                path = path[:at] + path[at + 1 :]
            keys[path].append(leaf)
        chosen = [path for path in keys if path[: len(under)] == under]
        if under and not chosen and is_tensordict(value):
            return [Shot(f"{name}{_key_text(under)} holds no tensor", ())]
        # A key whose entries disagree is the one to see.
        kept = sorted(chosen, key=lambda path: not _is_uneven(keys[path]))[:MOST_KEYS]
        made = (self._shot(name + _key_text(path), keys[path]) for path in chosen if path in kept)
        shots = [shot for shot in made if shot.parts]
        if left := len(chosen) - len(kept):
            shots.append(Shot(f"and {left} more in {name or 'it'}", ()))
        return shots

    def _shot(self, name: str, found: list[Leaf]) -> Shot:
        first = found[0].value
        if len(found) == 1 and getattr(first, "is_nested", False):
            same, version, shot = self._nested.get(id(first), (None, 0, None))
            if same and shot and same() is first and version == first._version:
                return replace(shot, name=name)
            rows = first.unbind()
            found = [Leaf(row, (), at, len(rows)) for at, row in enumerate(rows[:_MOST_LEAVES])]
        found = [leaf for leaf in found if _is_readable(leaf.value)]
        if len(found) == 1 and found[0].row is None:
            return Shot(name, (self._snapshot(found[0].value, 3),))
        entries = tuple(at if leaf.row is None else leaf.row for at, leaf in enumerate(found))
        parts = tuple(self._snapshot(leaf.value, 1) for leaf in found)
        return Shot(name, parts, entries, max([len(found), *(leaf.rows for leaf in found)]))

    def _snapshot(self, value: Any, most_dims: int) -> Snapshot:
        shape = tuple(value.shape)
        labels, batch = self._follower.labels_of(value) or (None, None)
        if labels is not None:
            labels = ch.lift(labels, len(shape))
        dims = _drawn_dims(shape, labels, most_dims, time_dim_of(shape, batch))
        index = tuple(slice(None) if dim in dims else 0 for dim in range(len(shape)))
        if 0 in shape:
            return Snapshot(shape, (), None)
        if labels is not None:
            labels = ch.over(labels, set(range(len(shape))) - set(dims))[(slice(None), *index)]
        if prod(shape[dim] for dim in dims) > _MOST_VALUES:
            return Snapshot(shape, dims, None, labels, batch)
        if isinstance(value, np.ndarray):
            return Snapshot(shape, dims, np.array(value[index]))
        part = value.detach()[index].cpu()
        if part.is_floating_point():
            part = part.double()
        flags = self._written_of(value)
        written = None if flags is None else flags[index].numpy().copy()
        values = part.resolve_conj().resolve_neg().numpy().copy()
        return Snapshot(shape, dims, values, labels, batch, written)


def time_dim_of(shape: tuple[int, ...], batch: Batch | None) -> int | None:
    """If the tensor is laid out as the batch is."""
    if batch is None or (dim := batch.pieces.time_dim) is None:
        return None
    pieces = batch.pieces
    is_alike = len(shape) > max(dim, pieces.row_dim) and shape[pieces.row_dim] == pieces.rows
    return dim if is_alike and shape[dim] == pieces.steps else None


def _drawn_dims(
    shape: tuple[int, ...], labels: Labels | None, most: int, time_dim: int | None
) -> tuple[int, ...]:
    """Those that pieces lie along, and then short ones, while the grid stays flat."""
    if len(shape) < 2:
        return tuple(range(len(shape)))
    every = range(len(shape))
    varying = [
        dim for dim in every if labels is not None and (dim == time_dim or ch.varies(labels, dim))
    ][:most]
    if not varying and most > 1:
        varying = [0]
    longest = MOST_FEATURES if varying else max(shape)
    short = [dim for dim in every if dim not in varying and shape[dim] <= longest]
    if len(shape) > 2 or most == 1:
        short = [dim for dim in short if shape[dim] > 1]
    return tuple(sorted([*varying, *short[: max(0, min(most, 2) - len(varying))]]))


def _is_numbers(value: Any) -> bool:
    is_list = type(value) is list and len(value) > 0
    return is_list and all(type(each) in (int, float, bool) for each in value[:_MOST_LEAVES])


def _is_readable(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biuf"
    return is_dense(value) and not torch._C._functorch.is_functorch_wrapped_tensor(value)


def _is_uneven(found: list[Leaf]) -> bool:
    shapes = {shape_text(leaf.value.shape) for leaf in found if _is_readable(leaf.value)}
    return len(shapes) > 1 or len(found) < found[0].rows


def _key_text(path: Path) -> str:
    parts = (f'"{key}"' if isinstance(key, str) else str(key) for key in path if _is_plain(key))
    return f"[{', '.join(parts)}]" if path else ""


def _is_plain(key: object) -> bool:
    return isinstance(key, str | int)
