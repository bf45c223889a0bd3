"""What happened to labels on their way. An element's label names the event by a code."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from tdtutor.trace.elements import labels as ch
from tdtutor.trace.elements.labels import Flags, Labels
from tdtutor.trace.elements.pieces import Pieces

SHARED = 1  # in POOLED: a statistic of the batch that is the same for every piece
STRONG = 1 << 28  # codes from here up are of leaks, and of pools that may not return to the pieces
_MOST_EVENTS = (STRONG >> 8) - 1
_MOST_EXAMPLES = 256
_MOST_SCANNED = 16_384
_NAMING = (ch.HIGHEST, ch.LOWEST, ch.HIGHEST_EPISODE, ch.LOWEST_EPISODE, ch.STEP, ch.PADDING)


class Kind(Enum):
    PAIRED = auto()  # an elementwise call took its operands from different pieces
    ALL_PAIRS = auto()  # every piece against every other, as in `a @ b.T`
    ALONG = auto()  # a softmax, scan, window or layer ran along a dim that holds several pieces
    RETURNED = auto()  # a reduction over pieces came back to them; `pool` is that reduction
    CENTRED = auto()  # a doubtful statistic returned to the pieces
    MISPLACED = auto()  # a result stands at another piece's position
    MISGROUPED = auto()  # rows that came from different pieces are marked as one group
    FUTURE = auto()  # a step read a later one
    TARGET = auto()  # logits have read the token that they are to predict
    PADDING = auto()  # padding reached a real position, or a reduction
    PADDED_ROW = auto()  # a row's value is all padding, by the time it is reduced or returned
    STATISTIC = auto()  # a mean, deviation or extreme of the whole batch
    SUM = auto()  # a sum or norm of the whole batch
    PART = auto()  # a reduction whose results each hold some of the pieces


@dataclass(eq=False)
class Event:
    kind: Kind
    pieces: Pieces
    operation: str
    shapes: tuple[tuple[int, ...], ...]  # of the operands that carry labels
    examples: Labels  # [channel, example]: of elements that it happened to
    pool: "Event | None" = None
    dims: tuple[int, ...] = ()
    doubtful_in: tuple[str, ...] = ()  # calls in which this statistic seems to lack its `dim`
    node: Any = None  # in the trace; set once the call has been recorded

    def example(self, code: int) -> Labels:
        return self.examples[:, min(~code & 255, self.examples.shape[1] - 1)]


class Events(list[Event]):
    """Earlier events have higher codes, so that a merge keeps the first."""

    def add(self, event: Event, is_strong: bool = True) -> int:
        if len(self) >= _MOST_EVENTS:
            raise ch.Lost("came after too many others")
        self.append(event)
        return STRONG * (1 + is_strong) - 1 - (len(self) - 1 << 8)

    def of(self, code: int) -> Event:
        return self[(~code & STRONG - 1) >> 8]


def is_unshared(codes: Labels) -> Flags:
    """Of POOLED codes. A statistic's last bit is cleared once it has been copied out to all."""
    return (codes > SHARED) & (codes % 2 == 1)


def examples_of(labels: Labels, where: Flags) -> tuple[Labels, Labels]:
    """The distinct labels among these elements, and which of them each element has.

    Some may be masked later, and a finding should name pieces whose meeting was not.
    """
    labels = np.broadcast_to(labels, (len(labels), *where.shape))
    chosen = labels[:, where]
    numbers = np.zeros(where.shape, np.int32)
    if chosen.shape[1] > _MOST_SCANNED:
        return chosen[:, :1].copy(), numbers
    keys = np.zeros(chosen.shape[1], np.int64)
    for channel in _NAMING:
        keys = keys * 1_000_003 + chosen[channel]
    _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    order = np.lexsort((firsts, ~ch.mixes_rows(chosen[:, firsts])))  # Two rows are the graver.
    numbers[where] = np.minimum(np.argsort(order)[which], _MOST_EXAMPLES - 1)
    return chosen[:, firsts[order][:_MOST_EXAMPLES]], numbers
