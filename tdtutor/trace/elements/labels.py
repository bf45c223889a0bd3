"""The label of an element: a few integers, which all merge by `max`. Zero means no label.

A tensor's labels are an array of [channel, *shape], with size 1 on each dim that they do not vary
along. They are numpy's, so that no mode, transform or device sees the work. None is changed once
it is made.
"""

from collections.abc import Iterable
from functools import reduce

import numpy as np
from numpy.typing import NDArray

Labels = NDArray[np.int32]
Flags = NDArray[np.bool_]

(
    HIGHEST,  # 1 + the highest row or group that reached the element
    LOWEST,  # TOP - the lowest
    HIGHEST_EPISODE,
    LOWEST_EPISODE,
    STEP,  # 0 for masks and flags, 1 for other data; if causal, 1 + the latest step that reached it
    PADDING,  # 1 + the row, if the element stands at a padded position
    PADDING_LEAK,  # the event in which padding reached it
    LEAK,  # the event in which two pieces met in it, or it read a later step
    POOLED,  # the reduction over pieces that made it
    CHANNELS,  # for a picture, one more follows for each piece: 1 if that piece reached it
) = range(10)

TOP = 1 << 29
MOST_CELLS = 1 << 21  # distinct labels in one tensor, at 36 bytes each


class Lost(Exception):
    """The labels cannot be carried through this call. The argument says why."""


def require_room(cells: int) -> None:
    if cells > MOST_CELLS:
        raise Lost(f"needs more than {MOST_CELLS:,} labels")


def lift(labels: NDArray, ndim: int) -> NDArray:
    """With leading dims of size 1 added, as broadcasting adds them."""
    missing = ndim + 1 - labels.ndim
    return labels.reshape(len(labels), *[1] * missing, *labels.shape[1:]) if missing else labels


def merge(each: Iterable[Labels]) -> Labels:
    return reduce(np.maximum, each)


def only(labels: Labels, kept: Flags) -> Labels:
    """The labels where `kept` is true, and none elsewhere."""
    if kept.all():
        return labels
    kept = compact(kept[None])
    ndim = max(labels.ndim, kept.ndim) - 1
    labels, kept = lift(labels, ndim), lift(kept, ndim)
    require_room(np.broadcast(labels[0], kept[0]).size)
    return compact(labels * kept)


def with_channel(labels: Labels, channel: int, values: NDArray[np.generic] | int) -> Labels:
    shape = np.broadcast_shapes(labels.shape[1:], np.shape(values))
    changed = np.broadcast_to(lift(labels, len(shape)), (len(labels), *shape)).copy()
    changed[channel] = values
    return changed


def keeping(labels: Labels, *channels: int) -> Labels:
    kept = np.zeros_like(labels)
    kept[list(channels)] = labels[list(channels)]
    return kept


def as_flags(labels: Labels) -> Labels:
    """A mask belongs to its row, but is neither padding nor part of an episode or a step."""
    flags = keeping(labels, HIGHEST, LOWEST, PADDING_LEAK, LEAK)
    flags[[HIGHEST, LOWEST]] *= labels[POOLED] == 0
    return compact(flags)


def varies(labels: NDArray[np.generic], dim: int) -> bool:
    if labels.shape[dim + 1] < 2:
        return False
    before = (slice(None),) * (dim + 1)
    first = labels[(*before, slice(1))]
    return bool((labels[(*before, slice(-1, None))] != first).any() or (labels != first).any())


def compact(labels: NDArray) -> NDArray:
    """With each dim that they do not vary along cut to size 1."""
    for dim in reversed(range(labels.ndim - 1)):
        if labels.shape[dim + 1] > 1 and not varies(labels, dim):
            labels = labels[(slice(None),) * (dim + 1) + (slice(1),)]
    return labels


def over(labels: NDArray, dims: Iterable[int]) -> NDArray:
    """All that reached any element along these dims, which stay, with size 1."""
    axes = tuple(dim + 1 for dim in dims if labels.shape[dim + 1] != 1)
    return labels.max(axes, keepdims=True, initial=0) if axes else labels


def widened(labels: Labels, dim: int, size: int) -> Labels:
    shape = list(labels.shape)
    shape[dim + 1] = size
    require_room(int(np.prod(shape[1:])))
    return np.broadcast_to(labels, shape)


def mixes_rows(labels: Labels) -> Flags:
    return labels[HIGHEST] + labels[LOWEST] > TOP + 1


def is_mixed(labels: Labels) -> Flags:
    episodes = labels[HIGHEST_EPISODE] + labels[LOWEST_EPISODE]
    return np.maximum(labels[HIGHEST] + labels[LOWEST], episodes) > TOP + 1


def is_real(labels: Labels) -> Flags:
    """Data, at a position that is not padding."""
    return (labels[STEP] > 0) & (labels[PADDING] == 0)
