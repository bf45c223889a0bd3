"""Labels are kept beside each storage, so that views and in-place writes need no rule."""

import weakref
from math import gcd, prod
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided
from torch import Tensor

from tdtutor.trace.elements.labels import Labels, Lost, compact, lift, require_room

Layout = tuple[tuple[int, ...], tuple[int, ...], int]  # shape, strides and offset

storage_id = torch._C._storage_address  # type: ignore[attr-defined]
_has_storage = torch._C._has_storage


class Shadow:
    """One storage's labels: as the call that filled it gave them, or else as a row of cells.

    A cell stands for `grain` elements in a row, such as the features of one token.
    """

    __slots__ = (
        *("batch", "cells", "dtype", "grain", "readers", "item_size"),
        *("labels", "layout", "size", "ref"),
    )

    def __init__(self, batch: int, tensor: Tensor, storage: weakref.ref[Any], size: int) -> None:
        self.batch, self.ref, self.size = batch, storage, size
        self.dtype, self.item_size = tensor.dtype, tensor.element_size()
        self.layout: Layout | None = None
        self.labels: Labels | None = None
        self.cells: Labels | None = None
        self.grain = size
        self.readers: set[object] = set()  # the nodes of the calls that were given it

    def read(self, tensor: Tensor) -> Labels | None:
        layout = shape, strides, offset = _layout_of(tensor)
        if (item_size := tensor.element_size()) == self.item_size:
            return self._read(layout)
        # As `view_as_real` and `view_as_complex` see the same memory.
        if (parts := self.item_size // item_size) > 1:
            self._cells()
            self.layout = self.labels = None
            self.item_size, self.size, self.grain = item_size, self.size * parts, self.grain * parts
            return self._read(layout)
        parts = item_size // self.item_size
        labels = self._read(((*shape, parts), (*(s * parts for s in strides), 1), offset * parts))
        return None if labels is None else labels.max(-1)

    def _read(self, layout: Layout) -> Labels | None:
        shape, strides, offset = layout
        if layout == self.layout:
            return self.labels
        if 0 in shape:
            return None
        self._require_inside(layout)
        cells, grain = self._cells(), self.grain
        while True:
            inner = [(n, s) for n, s in zip(shape, strides, strict=True) if n > 1 and s % grain]
            if offset % grain + sum((n - 1) * s for n, s in inner) < grain:
                break
            grain = gcd(grain, max(s for _, s in inner))
        sizes = [n if s and not s % grain else 1 for n, s in zip(shape, strides, strict=True)]
        require_room(prod(sizes))
        cells = _refined(cells, self.grain // grain)
        labels = compact(_view(cells, sizes, [s // grain for s in strides], offset // grain))
        return labels.copy() if labels.any() else None

    def write_part(self, layout: Layout, labels: Labels) -> None:
        shape, strides, offset = layout
        self._require_inside(layout)
        outer, run = _split(layout, labels)
        cells = self._cells(len(labels))
        grain = gcd(self.grain, run, offset, *(strides[dim] for dim in outer))
        self.cells, self.grain = _refined(cells, self.grain // grain), grain
        self.layout = self.labels = None
        sizes = [*(shape[dim] for dim in outer), run // grain]
        steps = [*(strides[dim] // grain for dim in outer), 1]
        _view(self.cells, sizes, steps, offset // grain)[...] = _along(labels, outer)[..., None]

    def _cells(self, channels: int = 0) -> Labels:
        if self.cells is None and self.layout and self.labels is not None:
            outer, self.grain = _split(self.layout, self.labels)
            require_room(self.size // self.grain)
            sizes = (len(self.labels), *(self.layout[0][dim] for dim in outer))
            cells = np.broadcast_to(_along(self.labels, outer), sizes)
            self.cells = cells.copy().reshape(len(cells), -1)
        elif self.cells is None:
            self.cells = np.zeros((channels, 1), np.int32)
        return self.cells

    def _require_inside(self, layout: Layout) -> None:
        shape, strides, offset = layout
        if offset + sum((n - 1) * s for n, s in zip(shape, strides, strict=True)) >= self.size:
            raise Lost("reads a storage that was resized")


class Shadows(dict[int, Shadow]):
    """By storage. An entry goes when its storage does."""

    def of(self, tensor: Tensor) -> Shadow | None:
        return self.get(storage_id(tensor)) if _has_storage(tensor) else None

    def drop(self, tensor: Tensor) -> None:
        self.pop(storage_id(tensor), None)

    def write(self, tensor: Tensor, labels: Labels | None, batch: int) -> None:
        """A storage holds one batch's labels: those of an earlier batch go."""
        key, layout = storage_id(tensor), _layout_of(tensor)
        shadow = self.get(key)
        if (labels is None and shadow is None) or 0 in layout[0]:
            return
        storage = tensor.untyped_storage()
        size = storage.nbytes() // tensor.element_size()
        is_whole = size == prod(layout[0]) and (tensor.is_contiguous() or _is_dense(layout))
        is_kept = shadow and (shadow.batch, shadow.size) == (batch, size) and not is_whole
        if shadow is None or not is_kept:
            self.pop(key, None)
            if labels is None:
                return
            forget = self.pop
            shadow = Shadow(batch, tensor, weakref.ref(storage, lambda _: forget(key, None)), size)
        elif labels is None:
            known = shadow.labels if shadow.cells is None else shadow.cells
            assert known is not None
            labels = np.zeros(len(known), np.int32)
        labels = lift(labels, len(layout[0]))
        if any(n not in (1, full) for n, full in zip(labels.shape[1:], layout[0], strict=True)):
            raise Lost("gave a result of a shape that its rule did not expect")
        if is_whole:
            shadow.layout, shadow.labels = layout, labels
        else:
            shadow.write_part(layout, labels)
        self[key] = shadow


def _layout_of(tensor: Tensor) -> Layout:
    return tensor.shape, tensor.stride(), tensor.storage_offset()  # type: ignore[return-value]


def _is_dense(layout: Layout) -> bool:
    return not _split(layout, np.zeros((1,) * (len(layout[0]) + 1), np.int32))[0]


def _split(layout: Layout, labels: Labels) -> tuple[list[int], int]:
    """The outer dims in memory order, and the length of the runs that share one label."""
    shape, strides, _ = layout
    outer = sorted((d for d, n in enumerate(shape) if n > 1), key=lambda dim: -strides[dim])
    run = 1
    while outer and strides[outer[-1]] == run and labels.shape[outer[-1] + 1] == 1:
        run *= shape[outer.pop()]
    return outer, run


def _along(labels: Labels, dims: list[int]) -> Labels:
    """With only these dims, in this order. The others have size 1."""
    axes = [0, *(dim + 1 for dim in dims)]
    rest = [axis for axis in range(labels.ndim) if axis not in axes]
    return labels.transpose(axes + rest).reshape([labels.shape[axis] for axis in axes])


def _refined(cells: Labels, factor: int) -> Labels:
    require_room(cells.shape[1] * factor)
    return cells.repeat(factor, 1) if factor > 1 else cells


def _view(cells: Labels, sizes: list[int], steps: list[int], start: int) -> Labels:
    strides = (cells.strides[0], *(step * cells.itemsize for step in steps))
    return as_strided(cells[:, start:], (len(cells), *sizes), strides)
