"""Judge what a followed function returns: each piece's result must be its own."""

from typing import Any

import numpy as np
from torch import Tensor

from tdtutor.trace.elements import labels as ch
from tdtutor.trace.elements.carrying import quietly
from tdtutor.trace.elements.events import SHARED, Kind
from tdtutor.trace.elements.flow import Batch
from tdtutor.trace.elements.follower import Follower
from tdtutor.trace.elements.labels import Labels
from tdtutor.trace.elements.marking import leaves, placed
from tdtutor.trace.elements.pieces import Pieces


def judge(follower: Follower, result: Any) -> None:
    with quietly():
        tensors = [leaf.value for leaf in leaves(result) if isinstance(leaf.value, Tensor)]
        found = [(tensor, *each) for tensor in tensors if (each := follower.labels_of(tensor))]
        has_rows = any(
            row_dim_of(t, labels, batch.pieces) is not None for t, labels, batch in found
        )
        for tensor, labels, batch in found:
            follower.flow.batch, follower.flow.operation = batch, ""
            labels = _as_result(follower, tensor, labels, batch, has_rows)
            follower.settle(labels, batch, follower.graph.node_of(tensor))


def row_dim_of(tensor: Tensor, labels: Labels, pieces: Pieces) -> int | None:
    """The dim with one entry for each row: where the inputs have it, unless the labels differ."""
    dims = [dim for dim, size in enumerate(tensor.shape) if size == pieces.rows]
    in_order = [dim for dim in dims if _is_in_order(labels, dim, pieces)]
    if in_order:
        return pieces.row_dim if pieces.row_dim in in_order else in_order[0]
    is_column = dims == [0] and pieces.row_dim != 0 and tensor.shape[0] != pieces.steps
    varying = [dim for dim in range(tensor.ndim) if ch.varies(labels[:2], dim)]
    if pieces.row_dim in dims and (pieces.row_dim in varying or not varying):
        return pieces.row_dim
    return 0 if is_column else None


def _is_in_order(labels: Labels, dim: int, pieces: Pieces) -> bool:
    owners = np.moveaxis(ch.widened(labels, dim, pieces.rows)[ch.HIGHEST], dim, -1)
    return bool(((owners == pieces.owners + 1) | (owners == 0)).all())


def _as_result(
    follower: Follower, tensor: Tensor, labels: Labels, batch: Batch, has_rows: bool
) -> Labels:
    flow, pieces = follower.flow, batch.pieces
    row_dim, time_dim = row_dim_of(tensor, labels, pieces), pieces.time_dim
    is_timed = pieces.is_flat or (
        time_dim is not None
        and time_dim != row_dim
        and tensor.shape[time_dim : time_dim + 1] == (pieces.steps,)
        and (ch.varies(labels, time_dim) or pieces.ends is None)
    )
    if (code := int(labels[ch.POOLED].max())) > SHARED and code % 2:
        pool = flow.events.of(code)
        # A loss or a statistic may be returned. What stands in a piece's place may not be pooled.
        is_by_row = pool.kind is Kind.PART and ch.mixes_rows(pool.examples).any()
        is_in_place = row_dim is not None and (is_timed or ch.mixes_rows(pool.examples).any())
        is_beside_rows = has_rows and pool.kind is Kind.SUM and tensor.ndim > 1 == len(tensor)
        if tensor.ndim and (is_in_place or is_beside_rows or (is_by_row and tensor.numel() > 1)):
            labels = flow.into_layer(labels)
    by_step, by_row = pieces.labels(is_drawn=False)
    if row_dim is None:
        return labels  # flattened or selected, so no position says whose it should be
    own = placed(
        by_step if is_timed else by_row, tensor.ndim, row_dim, time_dim if is_timed else None
    )
    if is_timed:  # What stands at a padded position is nobody's result.
        labels = ch.only(labels, own[ch.PADDING] == 0)
    padded = labels[ch.PADDING] > 0
    if not is_timed:  # A shifted result has padded positions of its own.
        padded = padded & ~ch.over(ch.is_real(labels)[None], set(range(tensor.ndim)) - {row_dim})[0]
    if padded.any():
        cleared = ch.with_channel(labels, ch.PADDING, labels[ch.PADDING] * ~padded)
        labels = flow.note(cleared, padded, Kind.PADDED_ROW, labels)
    is_own = (labels[ch.STEP] > 0) & (labels[ch.POOLED] == 0) & (labels[ch.LEAK] == 0)
    elsewhere = is_own & ch.is_mixed(np.maximum(labels[: ch.CHANNELS], own))
    shown = ch.with_channel(labels, ch.LOWEST, own[ch.LOWEST])
    shown = ch.with_channel(shown, ch.LOWEST_EPISODE, own[ch.LOWEST_EPISODE])
    labels = flow.note(labels, elsewhere, Kind.MISPLACED, shown)
    return flow.reads_future(labels, own, labels) if is_timed else labels
