"""What each node of the trace did to the pieces, so that a leak can be led back to its line."""

from enum import Flag, auto

import numpy as np

from tdtutor.trace.elements import labels as ch
from tdtutor.trace.elements.labels import Labels
from tdtutor.trace.operations import JOINS, REORDERINGS, REPEATS, RESHAPES, SELECTIONS, names

MOVERS = (
    JOINS
    | REORDERINGS
    | REPEATS
    | RESHAPES
    | SELECTIONS
    | names("""
    flip roll sort topk __setitem__ scatter index_copy index_put take_along_dim unfold einsum pad
    pad_sequence _pack_padded_sequence _pad_packed_sequence
    """)
)
_MOST_COMPARED = 4


class Role(Flag):
    DATA = auto()
    FLAGS = auto()  # a mask, or what is made from one
    MASKS = auto()  # it took labels off some elements
    REORDERS = auto()  # the pieces come in another order
    SELECTS = auto()  # some are left out
    REGROUPS = auto()  # they lie along other dims
    SCRAMBLES = auto()  # a reshape cut through them
    PICKS_PADDING = auto()  # of some row, only padding is left


def role_of(before: Labels | None, after: Labels, name: str, is_smaller: bool) -> Role:
    """For a move, from its first input's labels and its result's."""
    role = Role(0)
    if before is None:
        return role
    if name != "unbind" and not np.array_equal(_order(before), _order(after)):
        role |= Role.SELECTS if is_smaller else Role.REORDERS
    if name in RESHAPES and _dims(before) != _dims(after):
        role |= Role.REGROUPS
    for channel in (ch.HIGHEST, ch.STEP) if name in RESHAPES else ():
        if not _are_boxes(after[channel]) and _are_boxes(before[channel]):
            role |= Role.SCRAMBLES
    if after[ch.PADDING].any():
        lost = np.setdiff1d(after[ch.HIGHEST], after[ch.HIGHEST][ch.is_real(after)])
        if np.isin(lost, before[ch.HIGHEST][ch.is_real(before)]).any():
            role |= Role.PICKS_PADDING
    return role


def _order(labels: Labels) -> Labels:
    owners = labels[[ch.HIGHEST, ch.HIGHEST_EPISODE]].reshape(2, -1)
    owners = owners[:, owners[0] > 0]
    return owners[:, np.diff(owners, prepend=-1).any(0)]


def _dims(labels: Labels) -> int:
    return sum(size > 1 for size in ch.compact(labels[:1]).shape[1:])


def _are_boxes(owners: Labels) -> bool:
    """Each row, or each step, is a block: all combinations of some positions on each dim."""
    if sum(size > 1 for size in ch.compact(owners[None]).shape[1:]) < 2:
        return True
    for number in np.unique(owners[owners > 0])[:_MOST_COMPARED]:
        places = np.nonzero(owners == number)
        if places and len(places[0]) != np.prod([len(np.unique(each)) for each in places]):
            return False
    return True
