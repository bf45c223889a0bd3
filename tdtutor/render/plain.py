"""Pieces of the text views."""

from collections.abc import Sequence

from wcwidth import wcswidth

from tdtutor.render.markup import printable


def columns(rows: Sequence[Sequence[str]]) -> str:
    """Align cells by their width on screen, which for many scripts is not their length."""
    cells = [[" ".join(printable(cell).expandtabs(1).splitlines()) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    padded = (
        [cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        for row in cells
    )
    return "\n".join("  ".join(row).rstrip() for row in padded)


def count(number: int, singular: str, plural: str = "") -> str:
    return f"{number:,} {singular if number == 1 else plural or singular + 's'}"


def _width(cell: str) -> int:
    return len(cell) if cell.isascii() else max(wcswidth(cell), 0)
