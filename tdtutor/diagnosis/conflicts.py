"""What a check says when the operands of an operation conflict."""

from dataclasses import dataclass

from tdtutor.diagnosis import values
from tdtutor.diagnosis.operations import Operand
from tdtutor.diagnosis.values import shape_of
from tdtutor.diagnosis.wording import shape_words


@dataclass(frozen=True, slots=True, eq=False)
class Conflict:
    cause: str  # with a `{}` for the name of each operand
    operands: tuple[Operand, ...]
    fix: str
    sizes: tuple[int, ...] = ()  # the two that clash
    lesson: str | None = None
    aspect: str = "shape"


def shape_in(operand: Operand) -> values.Shape:
    return shape_of(operand.value) or ()


def pair_words(first: Operand, second: Operand, ending: str) -> str:
    shapes = shape_words(first.value), shape_words(second.value)
    return f"{{}} has shape {shapes[0]} and {{}} has {shapes[1]}{ending}"
