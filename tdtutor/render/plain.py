"""Pieces of the text views."""

from collections.abc import Sequence

from wcwidth import wcswidth

from tdtutor.records import RAGGED_AXIS
from tdtutor.render.markup import printable

_PLURALS = {"axis": "axes", "batch": "batches", "class": "classes", "entry": "entries"}


def columns(rows: Sequence[Sequence[str]]) -> str:
    """Align cells by their width on screen, which for many scripts is not their length."""
    cells = [[" ".join(printable(cell).expandtabs(1).splitlines()) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    padded = (
        [cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        for row in cells
    )
    return "\n".join("  ".join(row).rstrip() for row in padded)


def noun_for(number: int, noun: str) -> str:
    return noun if number == 1 else _PLURALS.get(noun, f"{noun}s")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun_for(number, noun)}"


def shape_text(shape: Sequence[int]) -> str:
    return "[" + ", ".join("*" if size == RAGGED_AXIS else str(size) for size in shape) + "]"


def _width(cell: str) -> int:
    return len(cell) if cell.isascii() else max(wcswidth(cell), 0)
