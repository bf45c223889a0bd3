"""How each operation carries labels. `table.RULES` is filled by importing the others."""

from tdtutor.trace.elements.rules import (  # noqa: F401
    attention,
    elementwise,
    layers,
    moves,
    products,
    recurrent,
    reductions,
)
from tdtutor.trace.elements.rules.table import RULES

__all__ = ["RULES"]
