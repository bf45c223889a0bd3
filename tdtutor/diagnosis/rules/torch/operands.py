"""What the rules about operands share: how a conflict among them is reported."""

import re
from collections.abc import Sequence

from tdtutor.adapters.tensordict import keys_in_hand
from tdtutor.diagnosis.conflicts import (
    Alignment,
    Conflict,
    DtypeConflict,
    Pattern,
    ShapeConflict,
)
from tdtutor.diagnosis.explanations import Explanation
from tdtutor.diagnosis.naming import name_operand, surroundings
from tdtutor.diagnosis.operations import Operand
from tdtutor.diagnosis.scene import Scene
from tdtutor.diagnosis.wording import code, listing
from tdtutor.layout.values import dtype_of
from tdtutor.render.plain import shape_text

LOST_AXIS = (
    "Find where it lost a dim, or gained one: a bare `squeeze()`, a whole-number index, a "
    "reduction without `keepdim`, or one sample where a batch was meant."
)
WRONG_SIZE = (
    "Check which of the sizes is wrong, and follow it back to the line that made it. Changing a "
    "shape here until it fits would hide that fault."
)
OUT_OF_RANGE = (
    "Check where the index comes from, and whether the tensor is as long as it should be. "
    "Clamping it would read the wrong element."
)
# Where an operand is gone, torch's message may still give the two sizes that clash.
_CLASHES = re.compile(
    r"size of tensor a \((\d+)\) must match the size of tensor b \((\d+)\)"
    r"|size of the tensor \((\d+)\) must match the existing size \((\d+)\)"
    r"|Expected size (\d+) but got size (\d+)"
    r"|(?:mask|value tensor of shape|got) \[(\d+).*?(?:tensor|result of shape|and) \[(\d+)"
)


def named(scene: Scene, operand: Operand) -> str:
    return name_operand(scene, operand).text


def has_shape(scene: Scene, operand: Operand) -> str:
    return f"{named(scene, operand)} has shape {shape_text(operand.shape or ())}"


def both_shapes(scene: Scene, first: Operand, second: Operand) -> str:
    return (
        f"{has_shape(scene, first)} and {named(scene, second)} has {shape_text(second.shape or ())}"
    )


def gone_words(operands: Sequence[Operand]) -> str:
    names = [code(each.node) for each in operands if each.node]
    ending = "were not kept, and are gone" if len(names) > 1 else "was not kept, and is gone"
    return f"{listing(names, 3)} {ending}." if names else ""


def sizes_in_message(scene: Scene) -> tuple[int, ...]:
    found = _CLASHES.search(scene.message)
    return tuple(int(size) for size in found.groups() if size) if found else ()


def shape_conflict(
    operand: Operand,
    expected: Pattern | None = None,
    alignment: Alignment = "exact",
    is_odd: bool | None = None,
) -> ShapeConflict:
    shape = operand.shape or ()
    return ShapeConflict(
        operand.value, shape, expected, alignment, syntax=operand.node, is_odd=is_odd
    )


def unlike_pair(first: Operand, second: Operand, alignment: Alignment = "exact") -> list[Conflict]:
    """Either may be the one that should have had the other's shape."""
    return [
        shape_conflict(first, second.shape, alignment),
        shape_conflict(second, first.shape, alignment),
    ]


def explained(
    scene: Scene, cause: str, fix: str, operands: Sequence[Operand], conflicts: Sequence[Conflict]
) -> Explanation:
    """The first of the operands gives the finding its `actual`."""
    keys = [name_operand(scene, each).key for each in operands]
    keys += keys_in_hand(scene)[:1] if scene.below("Transform") else []
    actual = None
    if operands and (shape := operands[0].shape) is not None:
        is_dtype = any(type(each) is DtypeConflict for each in conflicts)
        actual = (dtype_of(operands[0].value) if is_dtype else shape_text(shape)) or None
    return Explanation(
        cause,
        fix,
        key=next(filter(None, keys), None),
        actual=actual,
        details=surroundings(scene, cause),
        conflicts=conflicts,
    )
