"""Calls that only move elements. Each is run again on the elements' numbers, to see where to."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tdtutor.trace.elements import labels as ch
from tdtutor.trace.elements.events import Kind
from tdtutor.trace.elements.flow import Flow
from tdtutor.trace.elements.labels import Labels
from tdtutor.trace.elements.rules.table import dims_of, rule

aten = torch.ops.aten


class Numbering:
    """Stands a tensor of numbers in for each source, and looks the moved numbers up."""

    def __init__(self, channels: int) -> None:
        self._tables = [np.zeros((channels, 1), np.int32)]
        self._count = 1

    def numbers(self, labels: Labels | None, shape: tuple[int, ...]) -> Tensor:
        if labels is None:
            return torch.zeros((), dtype=torch.float32, device="cpu").expand(shape)
        self._tables.append(labels.reshape(len(labels), -1))
        start, self._count = self._count, self._count + labels[0].size
        ch.require_room(self._count // 4)  # float32 counts exactly to 2**24
        numbers = np.arange(start, self._count, dtype=np.float32).reshape(labels.shape[1:])
        return torch.from_numpy(numbers).expand(shape)

    def labels(self, moved: Tensor) -> Labels | None:
        if not moved.numel():
            return None
        numbers = ch.compact(moved.numpy()[None])[0].astype(np.intp)
        ch.require_room(numbers.size)
        labels = ch.compact(np.concatenate(self._tables, 1)[:, numbers])
        return labels if labels.any() else None


def moved(flow: Flow, move: Callable[..., Tensor], *sources: Tensor) -> Labels | None:
    each = [flow.of(source) for source in sources]
    if (known := next((labels for labels in each if labels is not None), None)) is None:
        return None
    numbering = Numbering(len(known))
    numbers = [
        numbering.numbers(*pair) for pair in zip(each, (s.shape for s in sources), strict=True)
    ]
    return numbering.labels(move(*numbers))


def gathered(labels: Labels, input: Tensor, dim: int, index: Tensor) -> Labels:
    if labels.shape[dim + 1] == 1:
        return labels[(slice(None), *(slice(size) for size in index.shape))]
    numbering = Numbering(len(labels))
    found = numbering.labels(numbering.numbers(labels, input.shape).gather(dim, index.cpu()))
    return ch.lift(np.zeros(len(labels), np.int32), index.ndim) if found is None else found


def _on_cpu(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_on_cpu(each) for each in value]
    return value.detach().cpu() if isinstance(value, Tensor) else value


def _of_index(flow: Flow, index: Any) -> Labels | None:
    """An index that is one piece's, such as its action, belongs with that piece's values."""
    if not isinstance(index, Tensor) or index.dtype in (torch.bool, torch.uint8):
        return None
    labels = flow.of(index)
    return None if labels is None else ch.only(labels, labels[ch.POOLED] == 0)


@rule("""
    flip roll rot90 repeat tril triu diag_embed masked_select take im2col pixel_shuffle
    pixel_unshuffle channel_shuffle reflection_pad1d reflection_pad2d reflection_pad3d
    replication_pad1d replication_pad2d replication_pad3d upsample_nearest1d upsample_nearest2d
    upsample_nearest3d _upsample_nearest_exact1d _upsample_nearest_exact2d view_copy permute_copy
    _upsample_nearest_exact3d transpose_copy t_copy expand_copy slice_copy select_copy narrow_copy
    squeeze_copy unsqueeze_copy diagonal_copy unfold_copy _reshape_copy
""")
def move(flow: Flow, out: Any, input: Tensor, *args: Any, **kwargs: Any) -> Any:
    again = getattr(aten, flow.operation)
    kwargs = {name: _on_cpu(value) for name, value in kwargs.items() if name != "out"}
    return moved(flow, lambda numbers: again(numbers, *_on_cpu(args), **kwargs), input)


@rule("constant_pad_nd")
def pad(flow: Flow, out: Any, input: Tensor, widths: list[int], *args: Any, **kwargs: Any) -> Any:
    return moved(flow, lambda numbers: torch.constant_pad_nd(numbers, widths), input)


@rule("_pack_padded_sequence")
def pack(flow: Flow, out: Any, input: Tensor, lengths: Tensor, batch_first: bool) -> Any:
    again = aten._pack_padded_sequence
    return moved(flow, lambda numbers: again(numbers, lengths, batch_first)[0], input), None


@rule("repeat_interleave")
def repeat_indices(flow: Flow, out: Any, repeats: Tensor, **kwargs: Any) -> None:
    """ATen's gives only the indices, and `index_select` then moves the data."""


@rule("cat stack")
def join(flow: Flow, out: Tensor, tensors: list[Tensor], dim: int = 0, **kwargs: Any) -> Any:
    (dim,) = dims_of(dim, out.ndim)
    parts = [(flow.of(each), each) for each in tensors if each.numel()]
    known = [labels for labels, _ in parts if labels is not None]
    if not known:
        return None
    blank = ch.lift(np.zeros(len(known[0]), np.int32), known[0].ndim - 1)
    each = [blank if labels is None else labels for labels, _ in parts]
    if flow.operation == "stack":
        each, sizes = [np.expand_dims(labels, dim + 1) for labels in each], [1] * len(each)
    else:
        sizes = [tensor.shape[dim] for _, tensor in parts]
    if each[0].shape[dim + 1] == 1 and all(np.array_equal(each[0], other) for other in each[1:]):
        return each[0]
    shape = list(np.max([labels.shape for labels in each], 0))
    ch.require_room(prod(shape[1:]) // shape[dim + 1] * sum(sizes))
    before, after = shape[: dim + 1], shape[dim + 2 :]
    pairs = zip(each, sizes, strict=True)
    return np.concatenate([np.broadcast_to(e, (*before, n, *after)) for e, n in pairs], dim + 1)


@rule("gather")
def gather(flow: Flow, out: Any, input: Tensor, dim: int, index: Tensor, **kwargs: Any) -> Any:
    labels = flow.of(input)
    if labels is not None and input.ndim:
        labels = gathered(labels, input, dim % input.ndim, index)
    return flow.combine(labels, _of_index(flow, index))


@rule("index_select")
def index_select(flow: Flow, out: Any, input: Tensor, dim: int, index: Tensor, **_: Any) -> Any:
    labels, asked = flow.of(input), _of_index(flow, index)
    dim %= max(input.ndim, 1)
    if labels is not None and input.ndim and labels.shape[dim + 1] > 1:
        labels = ch.compact(labels.take(index.cpu().numpy().ravel(), dim + 1))
    if asked is not None:
        asked = asked.reshape(len(asked), -1, *[1] * (input.ndim - dim - 1))
    return flow.combine(labels, asked)


@rule("index _unsafe_index")
def index(flow: Flow, out: Tensor, input: Tensor, indices: list[Any], **kwargs: Any) -> Any:
    labels = _indexed(flow, input, indices)
    places = [at for at, each in enumerate(indices) if each is not None]
    given = [each for each in indices if each is not None]
    ndim = max(1 if each.dtype in (torch.bool, torch.uint8) else each.ndim for each in given)
    # The indices' dims stand where the first one did, or first of all if slices part them.
    start = places[0] if places[-1] - places[0] < len(places) else 0
    trailing = (1,) * (out.ndim - start - ndim)
    asked = [_of_index(flow, each) for each in given]
    return flow.combine(labels, *(e.reshape(e.shape + trailing) for e in asked if e is not None))


def _indexed(flow: Flow, input: Tensor, indices: list[Any]) -> Labels | None:
    labels = flow.of(input)
    if labels is None:
        return None
    # The dims after the indexed ones are often features, which need not be copied out.
    is_mask = [each is not None and each.dtype in (torch.bool, torch.uint8) for each in indices]
    used = sum(each.ndim if mask else 1 for each, mask in zip(indices, is_mask, strict=True))
    numbering = Numbering(len(labels))
    numbers = numbering.numbers(labels, (*input.shape[:used], *labels.shape[used + 1 :]))
    return numbering.labels(aten.index(numbers, _on_cpu(indices)))


@rule("slice_scatter select_scatter diagonal_scatter")
def overwrite(
    flow: Flow, out: Any, input: Tensor, source: Tensor, *args: Any, **kwargs: Any
) -> Any:
    again = getattr(aten, flow.operation)
    return moved(flow, lambda old, new: again(old.clone(), new, *args, **kwargs), input, source)


@rule("masked_scatter")
def masked_scatter(flow: Flow, out: Any, input: Tensor, mask: Tensor, source: Tensor) -> Any:
    return moved(flow, lambda old, new: old.masked_scatter(mask.cpu(), new), input, source)


@rule("index_fill")
def index_fill(flow: Flow, out: Any, input: Tensor, dim: int, index: Tensor, *value: Any) -> Any:
    return moved(flow, lambda old: old.index_fill(dim, index.cpu(), 0), input)


@rule("index_copy")
def index_copy(flow: Flow, out: Any, input: Tensor, dim: int, index: Tensor, source: Tensor) -> Any:
    return moved(flow, lambda old, new: old.index_copy(dim, index.cpu(), new), input, source)


@rule("index_put _index_put_impl _unsafe_index_put")
def index_put(
    flow: Flow, out: Any, input: Tensor, indices: Any, values: Tensor, adds: bool = False, *_: Any
) -> Any:
    places = _on_cpu(indices)
    if adds:
        return _accumulated(flow, input, values, lambda cells: aten.index(cells, places))
    flow.has_masked |= flow.of(values) is None
    return moved(flow, lambda old, new: aten.index_put(old.clone(), places, new), input, values)


@rule("scatter")
def scatter(
    flow: Flow, out: Any, input: Tensor, dim: int, index: Tensor, source: Any, **kwargs: Any
) -> Any:
    if not isinstance(source, Tensor):
        source = torch.zeros((), device="cpu").expand(index.shape)
    if kwargs.get("reduce"):
        return scatter_add(flow, out, input, dim, index, source)
    asked = _chooser(flow, index, dim)
    own = flow.of(input)
    if flow.of(source) is None and own is not None and not ch.varies(own, dim % input.ndim):
        return flow.combine(own, asked)  # as when an action's logit is struck out
    labels = moved(flow, lambda old, new: old.scatter(dim, index.cpu(), new), input, source)
    return flow.combine(labels, asked)


def _chooser(flow: Flow, index: Tensor, dim: int) -> Labels | None:
    """A piece that picks places along its own dim, as for a one-hot, owns all of that dim."""
    asked = _of_index(flow, index)
    return None if asked is None or not index.ndim or ch.varies(asked, dim % index.ndim) else asked


@rule("scatter_add scatter_reduce")
def scatter_add(
    flow: Flow, out: Any, input: Tensor, dim: int, index: Tensor, source: Tensor, *_: Any, **__: Any
) -> Any:
    used = source[tuple(slice(size) for size in index.shape)]
    labels = _accumulated(flow, input, used, lambda cells: cells.gather(dim, index.cpu()))
    return flow.combine(labels, _chooser(flow, index, dim))


@rule("index_add index_reduce")
def index_add(
    flow: Flow, out: Any, input: Tensor, dim: int, index: Tensor, source: Tensor, *_: Any, **__: Any
) -> Any:
    return _accumulated(flow, input, source, lambda cells: cells.index_select(dim, index.cpu()))


def _accumulated(
    flow: Flow, input: Tensor, source: Tensor, destinations: Callable[[Tensor], Tensor]
) -> Labels | None:
    """Several elements may land in one place, which is a reduction."""
    old, new = flow.of(input), flow.of(source)
    if new is None:
        return old
    ch.require_room(max(input.numel(), source.numel()))
    places = destinations(torch.arange(input.numel(), device="cpu").view(input.shape)).numpy()
    terms = np.broadcast_to(ch.lift(new, places.ndim), (len(new), *places.shape))
    terms, places = terms.reshape(len(new), -1), places.ravel()
    if old is not None:
        before = np.broadcast_to(old, (len(old), *input.shape)).reshape(len(old), -1)
        terms, places = np.hstack([terms, before]), np.append(places, np.arange(input.numel()))

    def gather(each: Labels) -> Labels:
        totals = np.zeros((len(each), input.numel()), np.int32)
        for total, channel in zip(
            totals, np.broadcast_to(each, (len(each), len(places))), strict=True
        ):
            np.maximum.at(total, places, channel)
        return ch.compact(totals.reshape(len(each), *input.shape))

    return flow.pool(terms, (), Kind.SUM, gather)
