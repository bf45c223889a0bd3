"""What a rule found to be wrong, in the form that the search for an origin starts from.

Each conflict is one reading of the error: "if this operand is the wrong one, this is what it should
have been". Conflicts hold live values, so none outlives a diagnosis.
"""

import ast
from dataclasses import KW_ONLY, dataclass
from itertools import zip_longest
from typing import Literal

from tdtutor.adapters.objects import Shape
from tdtutor.layout.values import is_tensor, shape_of
from tdtutor.layout.walking import leaves_of
from tdtutor.records import KeyPath

Pattern = tuple[int | None, ...]  # a shape in which None stands for any size
Alignment = Literal["exact", "broadcast", "leading", "trailing"]


@dataclass(frozen=True, eq=False)
class Conflict:
    operand: object
    _: KW_ONLY
    syntax: ast.AST | None = None  # the user's expression for it, on the failing line
    is_odd: bool | None = None  # True if the rest outvote it; False if it is one of the rest


@dataclass(frozen=True, eq=False)
class ShapeConflict(Conflict):
    """`expected` is None where the error does not tell what would have fitted."""

    actual: Shape
    expected: Pattern | None = None
    alignment: Alignment = "exact"
    at_issue: int | None = None  # the dim, where that alone is known

    def fits(self, shape: Shape) -> bool:
        return self.expected is not None and self._has_ndim(shape) and not self._unlike(shape)

    @property
    def dims(self) -> dict[int, int]:
        """The expected size of each dim that has another."""
        return self._unlike(self.actual) if self._has_ndim(self.actual) else {}

    @property
    def missing_dims(self) -> int:
        """How many more dims are expected; negative if there are too many."""
        if self.expected is None or (self.alignment != "broadcast" and self._has_ndim(self.actual)):
            return 0
        return len(self.expected) - len(self.actual)

    def _has_ndim(self, shape: Shape) -> bool:
        if self.expected is None or self.alignment == "broadcast":
            return True
        spare = len(shape) - len(self.expected)
        return spare == 0 or (spare > 0 and self.alignment != "exact")

    def _unlike(self, shape: Shape) -> dict[int, int]:
        order = 1 if self.alignment in ("exact", "leading") else -1
        pairs = zip_longest(range(len(shape))[::order], (self.expected or ())[::order])
        return {
            dim: size
            for dim, size in pairs
            if dim is not None and size is not None and size != shape[dim]
            if self.alignment != "broadcast" or 1 not in (size, shape[dim])
        }


@dataclass(frozen=True, eq=False)
class NumelConflict(Conflict):
    """A tensor whose elements do not fill the shape that it is reshaped to."""

    actual: Shape
    target: Shape


@dataclass(frozen=True, eq=False)
class DtypeConflict(Conflict):
    pass


@dataclass(frozen=True, eq=False)
class ValueConflict(Conflict):
    """Its layout fits, but its values do not, as with an index that is out of bounds."""

    limit: int | None = None  # the size that it indexes


@dataclass(frozen=True, eq=False)
class TypeConflict(Conflict):
    """The wrong kind of object, or one on the wrong device."""


@dataclass(frozen=True, eq=False)
class BatchSizeConflict(Conflict):
    """A TensorDict that may have been given the wrong `batch_size`."""


@dataclass(frozen=True, eq=False)
class KeyConflict(Conflict):
    """A container that lacks a key."""

    key: KeyPath


@dataclass(frozen=True, eq=False)
class SpecConflict(Conflict):
    """A spec or a space, which may be what is wrong in place of the data."""

    attribute: str = ""  # such as "action_spec"


@dataclass(frozen=True, eq=False)
class CallConflict(Conflict):
    """The failing call's own arguments: the size, dim, index or keyword that it asks for."""

    operand: object = None
    other_dim: int | None = None  # one along which the call would have worked


def any_shape(ndim: int) -> Pattern:
    return (None,) * max(ndim, 0)


def with_size(ndim: int, dim: int, size: int) -> Pattern:
    return tuple(size if at == dim % ndim else None for at in range(ndim))


def leaf_conflicts(data: object, batch_size: Pattern, is_odd: bool | None = None) -> list[Conflict]:
    """A TensorDict has no node of its own, so one of its tensors stands for its leading dims."""
    leaves = [each for each in leaves_of(data).values() if is_tensor(each)][:1]
    found = (
        ShapeConflict(e, shape_of(e) or (), batch_size, "leading", is_odd=is_odd) for e in leaves
    )
    return [each for each in found if each.dims]


def layout_conflict(
    value: object, aspect: str, expected: Pattern | None, is_odd: bool | None = None
) -> Conflict:
    """For a leaf that differs from a spec or a storage."""
    if aspect == "shape":
        return ShapeConflict(value, shape_of(value) or (), expected, is_odd=is_odd)
    kind = {"dtype": DtypeConflict, "values": ValueConflict}.get(aspect, TypeConflict)
    return kind(value, is_odd=is_odd)
