"""Notebooks as plain JSON. nbformat is slow to import, and `tdtutor list` should be quick."""

import ast
import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from tdtutor.course.files import decode
from tdtutor.course.sealing import sealed, unsealed
from tdtutor.errors import UserError

Notebook = dict[str, Any]
Cell = dict[str, Any]

WIDGET_MIME_PREFIX = "application/vnd.jupyter.widget-"
PAUSE = "pause"  # the tag of a cell that asks; what follows it is hidden until it is answered


def read_notebook(path: Path) -> Notebook:
    try:
        notebook = json.loads(decode(path.read_bytes()))
        for cell in notebook["cells"]:
            text_of(cell["source"]), cell["cell_type"], cell.setdefault("metadata", {})
        notebook.setdefault("metadata", {})
    except FileNotFoundError:
        raise UserError(f"{path} is missing. Restore it, or take it out of course.toml.") from None
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{path} is not a readable notebook ({error}). Restore it from version control."
        ) from None
    return notebook


def notebook_bytes(notebook: Notebook) -> bytes:
    """As Jupyter writes it."""
    return (json.dumps(notebook, indent=1, sort_keys=True, ensure_ascii=False) + "\n").encode()


def text_of(lines: str | list[str]) -> str:
    return "".join(lines)


def tags_of(cell: Cell) -> list[str]:
    return cell["metadata"].get("tags") or []


def code_cells(notebook: Notebook) -> list[Cell]:
    return [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]


def without_outputs(notebook: Notebook) -> Notebook:
    cleared: Cell = {"outputs": [], "execution_count": None}
    cells = [cell | cleared if cell["cell_type"] == "code" else cell for cell in notebook["cells"]]
    return notebook | {"cells": cells}


def with_answers_sealed(notebook: Notebook) -> Notebook:
    def seal(cell: Cell) -> Cell:
        source = text_of(cell["source"])
        text = sealed(source, calls_of(cell, "predict"))
        if text == source:
            return cell
        # A comment inside an argument's brackets can leave code that no longer parses.
        changed = cell | {"source": text.splitlines(keepends=True)}
        return changed if asks_prediction(changed) else cell

    return notebook | {"cells": [*map(seal, notebook["cells"])]}


def writing_of(cell: Cell) -> str:
    """The cell's text as it was written, whether or not its answers have been sealed since."""
    return unsealed(text_of(cell["source"]))


def writing_digest(notebook: Notebook) -> str:
    """Changes when someone edits a cell, but not when they only run the notebook."""
    written = [
        (cell["cell_type"], writing_of(cell), cell.get("attachments") or {})
        for cell in notebook["cells"]
        if text_of(cell["source"]).strip()
    ]
    return hashlib.sha256(json.dumps(written, sort_keys=True).encode()).hexdigest()


def calls_of(cell: Cell, function: str) -> Iterator[ast.Call]:
    """Each call of tdtutor's `function` in a cell."""
    lines = text_of(cell["source"]).splitlines() if cell["cell_type"] == "code" else []
    without_magics = ["" if line.startswith(("%", "!")) else line for line in lines]
    tree = ast.Module([], [])
    for version in (lines, without_magics):  # a line of a string may start with % too
        with suppress(SyntaxError, ValueError):
            tree = ast.parse("\n".join(version))
            break
    spellings = (function, f"tdtutor.{function}")
    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and ast.unparse(call.func) in spellings:
            yield call


def first_arguments(cell: Cell, function: str) -> Iterator[str]:
    """The literal first argument of each call of tdtutor's `function`; "" for a non-literal."""
    for call in calls_of(cell, function):
        first = call.args[0] if call.args else None
        yield str(first.value) if isinstance(first, ast.Constant) else ""


def asks_prediction(cell: Cell) -> bool:
    return next(first_arguments(cell, "predict"), None) is not None
