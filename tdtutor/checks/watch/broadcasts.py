"""Tell an accidental [N] against [N, 1] from a deliberate outer product.

An axis that the user added with None or `unsqueeze` counts as deliberate. The matrix that comes
of it is then followed, and reported after all if it is used as if it had one value per row.
"""

import weakref
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Categorical, Distribution

from tdtutor.checks.watch import calls
from tdtutor.checks.watch.calls import Args, Check, Kwargs, functions, tensors_in
from tdtutor.checks.watch.growth import (
    Growth,
    Pair,
    finding_of,
    growing_pair,
    grows,
    growth_at,
    is_written_as_pairwise,
)
from tdtutor.checks.watch.sites import (
    Log,
    calling_frame,
    distribution_frames,
    site_of,
    user_frame,
    user_frame_of_loss,
)
from tdtutor.recording.frames import is_user_code


class Operation(Enum):
    SUBTRACT = auto()
    MULTIPLY = auto()
    POWER = auto()
    EQUAL = auto()
    SQUARE = auto()
    ABSOLUTE = auto()
    KEEP = auto()  # a cast, a copy or a change of sign
    OTHER = auto()


class Role(Enum):
    COLUMN = auto()  # its last axis was added by hand
    MATRIX = auto()  # a column broadcast against a flat tensor
    DIFFERENCE = auto()  # such a matrix, straight from a subtraction
    LOSS_TERM = auto()  # such a matrix, whose mean makes sense only row by row


@dataclass(frozen=True, slots=True)
class Mark:
    role: Role
    origin: Growth | None = None


_COLUMN = Mark(Role.COLUMN)


class Broadcasts:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._marks: dict[int, tuple[Mark, weakref.ref[Tensor]]] = {}
        self._readings: dict[tuple[CodeType, int, torch.Size], tuple[Growth, bool]] = {}

    def checks(self) -> dict[object, Check]:
        checks: dict[object, Check] = {}
        for names, check in (
            (calls.SUBTRACTIONS, self._broadcasting(Operation.SUBTRACT)),
            (calls.PRODUCTS, self._broadcasting(Operation.MULTIPLY)),
            (calls.POWERS, self._broadcasting(Operation.POWER)),
            (calls.EQUALITIES, self._broadcasting(Operation.EQUAL)),
            (calls.OTHER_BROADCASTING, self._broadcasting(Operation.OTHER)),
            (f"{calls.CASTS} {calls.NEGATIONS}", partial(self._follow, Operation.KEEP)),
            ("square", partial(self._follow, Operation.SQUARE)),
            ("abs absolute __abs__", partial(self._follow, Operation.ABSOLUTE)),
            (calls.OTHER_ELEMENTWISE, partial(self._follow, Operation.OTHER)),
            (calls.LOSSES, self._loss),
            ("broadcast_tensors", self._explicit_broadcast),
            ("unsqueeze", self._unsqueeze),
            ("__getitem__", self._index),
            ("mean", self._mean),
        ):
            checks |= dict.fromkeys(functions(names), check)
        return checks

    def _broadcasting(self, operation: Operation) -> Check:
        marks = self._marks

        def check(args: Args, kwargs: Kwargs, result: Any) -> None:
            # Nearly every call ends in the first branch, so it does as little as it can.
            if len(args) == 2 and not kwargs:
                left, right = args
                if (
                    not isinstance(right, Tensor)
                    or not isinstance(left, Tensor)
                    or left.ndim == right.ndim
                ):
                    if marks and (id(left) in marks or id(right) in marks):
                        self._follow(operation, args, kwargs, result)
                    return
            tensors = tensors_in(args, kwargs)
            if pair := growing_pair(tensors):
                self._grew(operation, tensors, pair, result)
            elif marks:
                self._follow(operation, args, kwargs, result)

        return check

    def _grew(self, operation: Operation, tensors: list[Tensor], pair: Pair, result: Any) -> None:
        column, flat = pair
        frame = _user_frame_of(pair)
        if frame is None or self._log.covers(frame):
            return
        by_hand = self._mark_of(column) is _COLUMN
        # A tensor against itself turned into a column is always pairwise code.
        if column._base is flat or (by_hand and column.data_ptr() == flat.data_ptr()):
            return
        place = (frame.f_code, frame.f_lasti, column.shape)
        if place not in self._readings:
            pairwise = is_written_as_pairwise(frame, column)
            self._readings[place] = growth_at(frame, tensors, pair), pairwise
        growth, pairwise = self._readings[place]
        if not (pairwise or by_hand):
            self._log.add(growth.site, finding_of(growth))
        elif operation is Operation.SUBTRACT:
            self._set_mark(result, Mark(Role.DIFFERENCE, growth))
        elif operation is Operation.EQUAL or (
            operation is Operation.MULTIPLY and result.requires_grad
        ):
            self._set_mark(result, Mark(Role.LOSS_TERM, growth))
        elif isinstance(result, Tensor):
            self._set_mark(result, Mark(Role.MATRIX, growth))

    def _loss(self, args: Args, kwargs: Kwargs, result: Any) -> None:
        tensors = tensors_in(args, kwargs)
        if tensors[0].shape == tensors[1].shape and not self._marks and len(tensors) == 2:
            return
        frame = user_frame_of_loss()
        if frame is None or self._log.covers(frame):
            return
        # A loss compares row with row, however the extra axis got there.
        if pair := growing_pair(tensors):
            growth = growth_at(frame, tensors, pair, is_loss=True)
            self._log.add(growth.site, finding_of(growth))
        elif tensors[0].shape != tensors[1].shape:
            for mark in map(self._mark_of, tensors):
                if mark and mark.origin:
                    self._report_use(mark.origin, frame, "gives it to a loss")

    def _mean(self, args: Args, kwargs: Kwargs, result: Any) -> None:
        mark = self._mark_of(args[0]) if self._marks else None
        if mark is None or mark.role is not Role.LOSS_TERM or result.ndim:
            return
        if mark.origin and (frame := user_frame()):
            self._report_use(mark.origin, frame, "averages it into one number")

    def _report_use(self, origin: Growth, frame: FrameType, use: str) -> None:
        site = site_of(frame)
        where = "The same line" if site == origin.site else f"`{site.line.text}` then"
        sequel = f" The axis was added by hand, but no pair is used as such. {where} {use}."
        if (origin.site.filename, origin.site.line.number) not in self._log.findings:
            self._log.add(origin.site, finding_of(origin, sequel))

    def _explicit_broadcast(self, args: Args, kwargs: Kwargs, result: Any) -> None:
        """Distributions line up their operands this way. In the user's hands it is deliberate."""
        if len({tensor.ndim for tensor in args}) == 1:
            return
        frames = list(distribution_frames(calling_frame()))
        if not frames:
            return
        tensors = list(args)
        if isinstance(frames[0].f_locals.get("self"), Categorical):
            tensors = [tensor[..., 0] for tensor in tensors]  # the last axis holds the classes
        if pair := growing_pair(tensors):
            self._grew(Operation.OTHER, tensors, pair, result)

    def _unsqueeze(self, args: Args, kwargs: Kwargs, result: Tensor) -> None:
        if result.ndim > 1 and result.shape[-1] == 1:
            source = tensors_in(args, kwargs)[0]
            if result.shape[: source.ndim] == source.shape and user_frame():
                self._set_mark(result, _COLUMN)

    def _index(self, args: Args, kwargs: Kwargs, result: Tensor) -> None:
        index = args[1]
        if type(index) is tuple and index and index[-1] is None and user_frame():
            self._set_mark(result, _COLUMN)

    def _follow(self, operation: Operation, args: Args, kwargs: Kwargs, result: Any) -> None:
        """Pass a mark on through an elementwise operation."""
        if not self._marks or not any(id(value) in self._marks for value in args):
            return
        tensors = [args[0]] if operation is Operation.KEEP else tensors_in(args, kwargs)
        marks = [self._mark_of(tensor) for tensor in tensors if tensor.shape == result.shape]
        matrix = next((mark for mark in marks if mark and mark.origin), None)
        if matrix:
            role = _next_role(matrix.role, operation, args, result)
            self._set_mark(result, Mark(role, matrix.origin))
        elif marks and all(mark is _COLUMN for mark in marks):
            self._set_mark(result, _COLUMN)

    def _mark_of(self, tensor: Tensor) -> Mark | None:
        entry = self._marks.get(id(tensor))
        return entry[0] if entry else None

    def _set_mark(self, tensor: Tensor, mark: Mark) -> None:
        marks, key = self._marks, id(tensor)
        marks[key] = mark, weakref.ref(tensor, lambda _: marks.pop(key, None))


def _next_role(role: Role, operation: Operation, args: Args, result: Tensor) -> Role:
    others = [value for value in args if not isinstance(value, Tensor) or not value.ndim]
    if operation is Operation.KEEP or (operation is Operation.MULTIPLY and others):
        return role
    if operation is Operation.SUBTRACT and not others:
        return Role.DIFFERENCE
    is_error_term = (
        operation is Operation.SQUARE
        or (operation is Operation.POWER and others == [2])
        or (operation is Operation.MULTIPLY and args[0] is args[-1])
        # With no gradient, a mean absolute difference of all pairs is a common statistic.
        or (operation is Operation.ABSOLUTE and result.requires_grad)
    )
    return Role.LOSS_TERM if role is Role.DIFFERENCE and is_error_term else Role.MATRIX


def _user_frame_of(pair: Pair) -> FrameType | None:
    """The user's frame behind an operation: their own, or a distribution's on their behalf."""
    frame: FrameType | None = calling_frame()
    if frames := list(distribution_frames(frame)):
        if not _pairs_rows_with_batch(frames[-1], pair):
            return None
        frame = frames[-1].f_back
    return frame if frame and is_user_code(frame.f_code.co_filename) else None


def _pairs_rows_with_batch(entry: FrameType, pair: Pair) -> bool:
    """False where a distribution pairs rows with its own classes or components."""
    distribution = entry.f_locals.get("self")
    if not isinstance(distribution, Distribution):
        return False
    if entry.f_code.co_name == "__init__":
        given = [value for value in entry.f_locals.values() if isinstance(value, Tensor)]
        return all(any(tensor is value for value in given) for tensor in pair)
    own = distribution.batch_shape + distribution.event_shape
    column, flat = pair
    return entry.f_code.co_name in ("log_prob", "cdf") and (
        own == column.shape or grows(column.shape, own)
    )
