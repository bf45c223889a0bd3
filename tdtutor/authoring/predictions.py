"""A `predict` cell's code holds its answer. Folded, the cell still shows its first line."""

import ast

from tdtutor.course.notebooks import PAUSE, Cell, calls_of, tags_of, text_of
from tdtutor.course.sealing import COVER


def hide_answer(cell: Cell) -> None:
    """Fold the cell under a harmless first line, and make the lesson pause there."""
    source = text_of(cell["source"])
    if not source.startswith(("#", "%%")) or _first_line_tells(cell):
        cell["source"] = f"{COVER}\n{source}"
    cell["metadata"]["jupyter"] = {**cell["metadata"].get("jupyter", {}), "source_hidden": True}
    cell["metadata"]["tags"] = list(dict.fromkeys([*tags_of(cell), PAUSE]))


def giveaway(cell: Cell) -> str:
    """How a learner could see the answer before choosing, or "" if they cannot."""
    if not any(calls_of(cell, "predict")):
        return ""
    if not cell["metadata"].get("jupyter", {}).get("source_hidden"):
        return "its code, which holds the answer, is not folded"
    return "its first line, which stays in view, holds the answer" * _first_line_tells(cell)


def _first_line_tells(cell: Cell) -> bool:
    source = text_of(cell["source"])
    first_line = source.lstrip().partition("\n")[0]
    number = source[: source.index(first_line)].count("\n") + 1
    for call in calls_of(cell, "predict"):
        named = [each.value for each in call.keywords if each.arg in ("answer", "why", None)]
        for secret in (*call.args[2:], *named):
            spelling = secret.value if isinstance(secret, ast.Constant) else ast.unparse(secret)
            is_quoted = isinstance(spelling, str) and len(spelling) > 2 and spelling in first_line
            if first_line != COVER and (secret.lineno == number or is_quoted):
                return True
    return False
