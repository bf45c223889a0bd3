"""The three ways in which labels flow, and what each counts as a leak.

`combine` is for elementwise calls, `pool` for reductions, and `spread` for calls that keep each
position and let others reach it. A leak is only noted in the labels here. It counts once it gets
to a loss, a result or a number that leaves torch: a mask may yet remove it.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from tdtutor.trace.elements import labels as ch
from tdtutor.trace.elements.events import (
    SHARED,
    STRONG,
    Event,
    Events,
    Kind,
    examples_of,
    is_unshared,
)
from tdtutor.trace.elements.labels import Flags, Labels
from tdtutor.trace.elements.pieces import Pieces
from tdtutor.trace.elements.shadows import Shadows


@dataclass(eq=False)
class Batch:
    """One marked batch, and what has been seen of it."""

    number: int
    pieces: Pieces
    sites: list[Any]  # where it was marked
    given: list[Any] = field(default_factory=list)  # the path and shape of each marked tensor
    born: set[Any] = field(default_factory=set)  # the trace's node of each
    baseline_is_per_group: bool = False  # then a mean across groups is no statistic
    allows_statistics: bool = True  # of the whole batch, to return to its pieces
    doubts_statistics: bool = False  # of features, as a test of batch invariance must
    has_statistic: bool = False  # one has returned to the pieces
    has_deviation: bool = False  # a standard deviation was taken over the pieces
    tokens: Any = None  # a key for each that was embedded, by row, step and id
    total: Labels | None = None  # of the latest running total, as in `total += loss`
    backwards: int = 0
    calls: int = 0
    channels: int = 0  # of each of its labels
    is_exact: bool = True  # A picture's channels mean the same pieces in all of its marks.
    has_arrived: bool = False  # at a loss, a result or a number that leaves torch


class Operand(NamedTuple):
    labels: Labels
    shape: tuple[int, ...] = ()  # with 1 where it is broadcast; needed only if it may be pooled


class Flow:
    """What a rule works with, for one call."""

    def __init__(self, shadows: Shadows, is_ignored: Callable[[Event | None], bool]) -> None:
        self.shadows = shadows
        self.events = Events()
        self._is_ignored = is_ignored
        self.batch: Batch
        self.operation = ""
        self.inputs: list[Tensor] = []
        self.known: dict[int, Labels | None] = {}  # the inputs' labels, by the tensor's id
        self.has_masked = False

    def of(self, value: Any) -> Labels | None:
        """A value's labels. Those of an earlier batch do not count beside a later one's."""
        if id(value) in self.known:
            return self.known[id(value)]
        shadow = self.shadows.of(value) if isinstance(value, Tensor) else None
        return shadow.read(value) if shadow and shadow.batch == self.batch.number else None

    def combine(
        self, *operands: Operand | Labels | None, kind: Kind = Kind.PAIRED
    ) -> Labels | None:
        given = [Operand(e) if isinstance(e, np.ndarray) else e for e in operands if e is not None]
        if len(given) < 2:
            return given[0].labels if given else None
        ndim = max(each.labels.ndim for each in given) - 1
        each = [ch.lift(operand.labels, ndim) for operand in given]
        ch.require_room(np.broadcast(*(labels[0] for labels in each)).size)
        merged = ch.merge(each)
        if merged[ch.POOLED].any():
            merged = self._with_pooled(each, [operand.shape for operand in given])
        elif merged[0].size > max(labels[0].size for labels in each):
            kind = Kind.ALL_PAIRS
        return self.check(merged, kind)

    def check(self, labels: Labels, kind: Kind, dims: Iterable[int] = ()) -> Labels:
        """Note the elements in which two pieces have just met."""
        mixed = ch.is_mixed(labels)
        if not mixed.any():
            return labels
        fresh = mixed & (labels[ch.LEAK] < STRONG) & (labels[ch.POOLED] == 0)
        # Bookkeeping on masks and done flags is no leak.
        labels = ch.only(labels, ~(fresh & (labels[ch.STEP] == 0)))
        return self.note(labels, fresh & (labels[ch.STEP] > 0), kind, dims=tuple(dims))

    def note(
        self, labels: Labels, where: Flags, kind: Kind, shown: Labels | None = None, **facts: Any
    ) -> Labels:
        """Put an event into these elements' labels. Its examples come from `shown`, if given."""
        if not where.any():
            return labels
        is_padding = kind in (Kind.PADDING, Kind.PADDED_ROW)
        channel = ch.PADDING_LEAK if is_padding else ch.LEAK
        if self._is_ignored(facts.get("pool")):
            return labels if is_padding or kind is Kind.CENTRED else ch.only(labels, ~where)
        where = np.broadcast_to(where, np.broadcast_shapes(where.shape, labels.shape[1:]))
        examples, numbers = examples_of(labels if shown is None else shown, where)
        code = self.events.add(self.event(kind, examples, **facts), kind is not Kind.CENTRED)
        codes = np.maximum(labels[channel], (code - numbers) * where)
        return ch.with_channel(labels, channel, codes)

    def event(self, kind: Kind, examples: Labels, **facts: Any) -> Event:
        shapes = tuple(tuple(each.shape) for each in self.inputs if self.shadows.of(each))
        return Event(kind, self.batch.pieces, self.operation, shapes[:4], examples, **facts)

    def _with_pooled(self, each: list[Labels], shapes: list[tuple[int, ...]]) -> Labels:
        """A statistic may return to the pieces that it was taken over. Other pools may not."""
        plain = ch.merge(labels * (labels[ch.POOLED] == 0) for labels in each)
        meets = plain[ch.STEP] > 0
        if not meets.any():
            return ch.merge(each)
        merged = plain
        for labels, shape in zip(each, shapes, strict=True):
            if not (code := int(labels[ch.POOLED].max())):
                continue
            pooled = labels * (labels[ch.POOLED] > 0)
            pool = None if code == SHARED else self.events.of(code)
            stripped = ch.keeping(pooled, ch.PADDING_LEAK, ch.LEAK)
            back = meets & (pooled[ch.POOLED] > SHARED)
            if code >= STRONG or (pool and code % 2 and _is_one_each(shape, plain)):
                stripped = ch.with_channel(pooled, ch.POOLED, 0)
                stripped = ch.merge([plain, stripped])
                stripped = self.note(stripped, back, Kind.RETURNED, pool=pool)
            elif pool and self.operation in pool.doubtful_in:
                stripped = self.note(stripped, back, Kind.CENTRED, pooled, pool=pool)
            self.batch.has_statistic |= code < STRONG
            merged = np.maximum(merged, np.where(meets, stripped, pooled))
        return ch.compact(merged)

    def shared_out(self, labels: Any, result: Any) -> Any:
        """A statistic that is broadcast or copied out is the same for every piece."""
        if type(labels) is not np.ndarray or not labels[ch.POOLED].any():
            return labels
        sizes = [each.numel() for each in self.inputs if self.of(each) is not None]
        if not isinstance(result, Tensor) or result.numel() <= sum(sizes):
            return labels
        codes = labels[ch.POOLED]
        return ch.with_channel(labels, ch.POOLED, codes - (is_unshared(codes) & (codes < STRONG)))

    def as_shared(self, labels: Labels) -> Labels:
        if not (codes := labels[ch.POOLED]).any():
            return labels
        return ch.with_channel(labels, ch.POOLED, np.where(codes < STRONG, codes > 0, codes))

    def into_layer(self, labels: Labels) -> Labels:
        """A layer's input is one piece's. A value pooled over pieces is not."""
        if not labels[ch.POOLED].any() or not (pooled := is_unshared(labels[ch.POOLED])).any():
            return labels
        code = int(labels[ch.POOLED][pooled].max())
        labels = ch.with_channel(labels, ch.POOLED, labels[ch.POOLED] * ~pooled)
        return self.note(labels, pooled, Kind.RETURNED, pool=self.events.of(code))

    def pool(
        self,
        labels: Labels,
        dims: Iterable[int],
        kind: Kind = Kind.SUM,
        gather: Callable[[Labels], Labels] | None = None,
        **facts: Any,
    ) -> Labels:
        """Reduce along `dims`, which keep a size of 1. `gather` reduces in another way."""
        dims = tuple(dim for dim in dims if labels.shape[dim + 1] != 1)
        if not dims and gather is None:
            return labels
        gather = gather or (lambda each: ch.over(each, dims))
        if labels[ch.POOLED].any() and ((labels[ch.POOLED] == 0) & (labels[ch.STEP] > 0)).any():
            labels = ch.only(labels, (labels[ch.POOLED] == 0) | (labels[ch.POOLED] >= STRONG))
        pooled = self._pool_padding(labels, gather, dims) if labels[ch.PADDING].any() else None
        pooled = gather(labels) if pooled is None else pooled
        mixed = ch.is_mixed(pooled)
        if not mixed.any() or (dims and not any(ch.varies(labels[:4], dim) for dim in dims)):
            return pooled
        rows = pooled[:2, pooled[ch.HIGHEST] > 0]
        is_whole = (rows == rows[:, :1]).all() and (
            ch.mixes_rows(pooled).any() or not ch.compact(pooled[2:4])[0].size > 1
        )
        is_flags = pooled[ch.STEP] == 0
        if is_flags.any() and (is_whole or kind is not Kind.STATISTIC):
            pooled, mixed = ch.only(pooled, ~(mixed & is_flags)), mixed & ~is_flags
        return self.pooling(pooled, mixed, kind if is_whole else Kind.PART, dims=dims, **facts)

    def pooling(self, labels: Labels, where: Flags, kind: Kind, **facts: Any) -> Labels:
        """Say that these elements are a reduction's results."""
        if not where.any():
            return labels
        where = np.broadcast_to(where, np.broadcast_shapes(where.shape, labels.shape[1:]))
        example = np.broadcast_to(labels, (len(labels), *where.shape))[:, where][:, :1].copy()
        kind = kind if self.batch.allows_statistics else Kind.PART
        code = self.events.add(self.event(kind, example, **facts), kind is not Kind.STATISTIC)
        return ch.with_channel(labels, ch.POOLED, np.where(where, code, labels[ch.POOLED]))

    def _pool_padding(
        self, labels: Labels, gather: Callable[[Labels], Labels], dims: tuple[int, ...]
    ) -> Labels:
        """Padding alone stays padding. Beside real data, or across rows, it has got through."""
        padded, real = labels[ch.PADDING] > 0, ch.is_real(labels)
        # What reached a padded position does not say how that position came to count.
        own = ch.with_channel(labels, ch.PADDING_LEAK, labels[ch.PADDING_LEAK] * ~padded)
        both = gather(np.concatenate([own, real[None]], dtype=np.int32))
        pooled = both[:-1]
        through = (pooled[ch.PADDING] > 0) & ((both[-1] > 0) | ch.mixes_rows(pooled))
        if not through.any():
            return pooled
        owners = labels[ch.HIGHEST]
        is_by_step = np.isin(owners[padded], owners[real]).any() or self.batch.pieces.is_flat
        cleared = ch.with_channel(pooled, ch.PADDING, pooled[ch.PADDING] * ~through)
        kind = Kind.PADDING if is_by_step else Kind.PADDED_ROW
        return self.note(cleared, through, kind, pooled, dims=dims)

    def spread(self, own: Labels, reached: Labels, dims: Iterable[int] = ()) -> Labels:
        """Each position keeps its place, and takes in `reached` from others."""
        dims = tuple(dims)
        merged = shown = np.maximum(own, reached)
        real = ch.is_real(own)
        if reached[ch.PADDING].any():
            merged = ch.with_channel(merged, ch.PADDING, merged[ch.PADDING] * ~real)
            through = real & (reached[ch.PADDING] > 0)
            merged = self.note(merged, through, Kind.PADDING, shown, dims=dims)
        merged = self.check(merged, Kind.ALONG, dims)
        return self.reads_future(merged, own, reached, dims=dims)

    def reads_future(self, labels: Labels, own: Labels, reached: Labels, **facts: Any) -> Labels:
        if not self.batch.pieces.is_causal:
            return labels
        later = (reached[ch.STEP] > own[ch.STEP]) & ch.is_real(own) & (labels[ch.LEAK] < STRONG)
        if not later.any():
            return labels
        # An example holds the reader's row and step, and in place of its padding the step read.
        shown = ch.with_channel(own, ch.PADDING, reached[ch.STEP])
        return self.note(labels, later, Kind.FUTURE, shown, **facts)


def _is_one_each(shape: tuple[int, ...], plain: Labels) -> bool:
    """Each piece gets another element of the statistic: it was taken along the wrong dim."""
    ndim = plain.ndim - 1
    sizes = (1,) * (ndim - len(shape)) + tuple(shape)
    dims = [dim for dim in range(ndim) if ch.varies(plain[:2], dim)]
    return bool(dims) and all(sizes[dim] > 1 for dim in dims)
