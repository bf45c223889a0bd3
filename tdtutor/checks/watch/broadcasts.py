"""Tell an accidental [N] against [N, 1] from a deliberate outer product.

An axis that the user added with None or `unsqueeze` counts as deliberate. The matrix that comes
of it is then followed, and reported after all if it is used as if it had one value per row.
"""

import os
from dataclasses import dataclass
from enum import Enum, auto
from types import FrameType

import torch
from torch import Tensor
from torch.distributions import Categorical, Distribution

from tdtutor.checks.watch.outer_broadcast import (
    Growth,
    Pair,
    finding_of,
    growing_pair,
    growth_at,
    is_grid,
    is_written_as_pairwise,
)
from tdtutor.checks.watch.sites import Event, Log
from tdtutor.render.findings import place_text
from tdtutor.trace.axes import grows
from tdtutor.trace.callers import route_to
from tdtutor.trace.graph import CallSite, TensorNode
from tdtutor.trace.operations import BROADCASTING, CASTS, COPIES, LOSSES, names

_KEEPING = CASTS | COPIES | {"neg"}
_ELEMENTWISE = (BROADCASTING | _KEEPING) | names("""
    square abs exp log log1p expm1 sqrt rsqrt reciprocal sin cos tanh sigmoid relu softplus sign
    floor ceil round logical_not bitwise_not invert
""")


class Role(Enum):
    COLUMN = auto()  # its last axis was added by hand
    MATRIX = auto()  # a column broadcast against a flat tensor
    DIFFERENCE = auto()  # such a matrix, straight from a subtraction
    DISTANCE = auto()  # the absolute value of such a difference, which may be a statistic
    LOSS_TERM = auto()  # such a matrix, whose total makes sense only row by row


@dataclass(frozen=True, slots=True)
class Mark:
    role: Role
    origin: Growth | None = None


_COLUMN = Mark(Role.COLUMN)


class Broadcasts:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._outer: set[CallSite] = set()  # calls that also met sizes which differ

    def check(self, event: Event) -> None:
        node = event.node
        if node.name in LOSSES:
            self._loss(event)
        elif node.name in ("mean", "sum"):
            self._total(event)
        elif node.name in ("unsqueeze", "__getitem__"):
            if node.is_direct and _adds_last_axis(node):
                node.tag = _COLUMN
        elif node.name == "broadcast_tensors":
            self._lined_up(event)
        elif node.name in _ELEMENTWISE:
            is_mixed = len({len(parent.shape) for parent in node.parents}) > 1
            if is_mixed and node.name in BROADCASTING:
                if pair := growing_pair(event.tensors):
                    return self._grew(event, pair)
                self._note_outer_product(node)
            self._follow(event)

    def _note_outer_product(self, node: TensorNode) -> None:
        """[N, 1] against [M] shows that the same call on [N, 1] and [N] was a coincidence."""
        shapes = {parent.shape for parent in node.parents}
        is_matrix = len(node.shape) == 2 and min(node.shape) > 1
        if is_matrix and node.is_direct and shapes == {(node.shape[0], 1), node.shape[1:]}:
            self._outer.add(node.site)
            found = self._log.findings.get(node.site.place)
            if found and found.rule.startswith("broadcast/"):
                del self._log.findings[node.site.place]

    def _grew(self, event: Event, pair: Pair) -> None:
        node, (column, flat) = event.node, pair
        if not (node.is_direct or _is_distribution_pairing(event.frame, pair)):
            return
        if self._log.covers(node.site) or node.site in self._outer:
            return
        by_hand = any(each.tag is _COLUMN and each.shape == column.shape for each in node.parents)
        # A tensor against itself turned into a column is always pairwise code.
        if column._base is flat or (by_hand and column.data_ptr() == flat.data_ptr()):
            return
        growth = growth_at(event, pair)
        if node.name != "sub" and node.is_direct and is_grid(flat):
            node.tag = Mark(Role.MATRIX, growth)
        elif not (by_hand or is_written_as_pairwise(event, column)):
            self._log.add(node.site, finding_of(growth))
        elif node.name == "sub":
            node.tag = Mark(Role.DIFFERENCE, growth)
        elif node.name == "eq" or (node.name == "mul" and event.result.requires_grad):
            node.tag = Mark(Role.LOSS_TERM, growth)
        else:
            node.tag = Mark(Role.MATRIX, growth)

    def _loss(self, event: Event) -> None:
        node = event.node
        if node.library or len({parent.shape for parent in node.parents}) < 2:
            return
        # A loss compares row with row, however the extra axis got there.
        if pair := growing_pair(event.tensors):
            self._log.add(node.site, finding_of(growth_at(event, pair)))
        elif node.parents[0].shape != node.parents[1].shape:
            for parent in node.parents:
                if parent.tag and parent.tag.origin:
                    self._report_use(parent.tag.origin, node.site, "gives it to a loss")

    def _total(self, event: Event) -> None:
        node = event.node
        mark = node.parents[0].tag
        if not (mark and mark.origin) or node.shape or not node.is_direct:
            return
        origin = mark.origin
        if mark.role is Role.LOSS_TERM:
            verb = "averages" if node.name == "mean" else "adds"
            self._report_use(origin, node.site, f"{verb} it into one number")
        elif mark.role in (Role.DIFFERENCE, Role.DISTANCE):
            self._log.doubts[origin.site.place] = (
                f"Taken as intended, since the dim was added by hand: {list(origin.column)} "
                f"broadcasts against {list(origin.flat)} in `{origin.site.text}` "
                f"({place_text(origin.site.line())}), and all the pairs become one number."
            )

    def _report_use(self, origin: Growth, site: CallSite, use: str) -> None:
        where = "The same line" if site.place == origin.site.place else f"`{site.text}` then"
        sequel = f" No pair is used as such. {where} {use}."
        self._log.add(origin.site, finding_of(origin, sequel), site)

    def _lined_up(self, event: Event) -> None:
        """Distributions line up their operands this way. In the user's hands it is deliberate."""
        tensors = event.tensors
        if event.node.is_direct or len({tensor.ndim for tensor in tensors}) == 1:
            return
        inner = route_to(event.frame).frames[0]
        if _is_distribution(inner) and isinstance(inner.f_locals.get("self"), Categorical):
            tensors = [tensor.detach()[..., 0] for tensor in tensors]  # without the classes
        if pair := growing_pair(tensors):
            self._grew(event, pair)

    def _follow(self, event: Event) -> None:
        """Pass a mark on through an elementwise operation."""
        node = event.node
        parents = node.parents[:1] if node.name in _KEEPING else node.parents
        marks = [parent.tag for parent in parents if parent.shape == node.shape]
        if matrix := next((mark for mark in marks if mark and mark.origin), None):
            node.tag = Mark(_next_role(matrix, event), matrix.origin)
        elif marks and all(mark is _COLUMN for mark in marks):
            node.tag = _COLUMN


def _adds_last_axis(node: TensorNode) -> bool:
    if node.name == "__getitem__":
        index = node.arguments["index"]
        return (index[-1:] if type(index) is tuple else (index,)) == (None,)
    return node.shape == (*node.parents[0].shape, 1) and len(node.shape) > 1


def _next_role(mark: Mark, event: Event) -> Role:
    name, args = event.node.name, event.call.args
    others = [value for value in args if not isinstance(value, Tensor) or not value.ndim]
    if name in _KEEPING or (name == "mul" and others):
        return mark.role
    if name == "sub" and not others:
        return Role.DIFFERENCE
    if mark.role is not Role.DIFFERENCE:
        return Role.MATRIX
    if name == "abs":
        # The mean absolute difference of all pairs is a common statistic, but not of a model.
        is_error = event.result.requires_grad or not torch.is_grad_enabled()
        is_error |= any(node.name == "linear" for node, _ in event.node.ancestors())
        return Role.LOSS_TERM if is_error else Role.DISTANCE
    is_square = (
        name == "square"
        or (name == "pow" and args[1:] == (2,))
        or (name == "mul" and args[0] is args[-1])
    )
    return Role.LOSS_TERM if is_square else Role.MATRIX


def _is_distribution(frame: FrameType) -> bool:
    return "distributions" in frame.f_code.co_filename.split(os.sep)


def _is_distribution_pairing(user: FrameType, pair: Pair) -> bool:
    """True if the user called a distribution, and it pairs their rows with its own batch."""
    frames = route_to(user).frames
    if not all(map(_is_distribution, frames)):
        return False
    entry = frames[-1]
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
