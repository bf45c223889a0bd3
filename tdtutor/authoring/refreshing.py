"""Run a notebook and store it in its one committed form."""

import json
import os
import re
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

import nbformat
from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError

from tdtutor.authoring import kernels
from tdtutor.authoring.generated import generated_text
from tdtutor.authoring.isolation import folder_to_run
from tdtutor.authoring.predictions import hide_answer
from tdtutor.authoring.problems import cell_name
from tdtutor.course import notebooks
from tdtutor.course.files import write_through
from tdtutor.course.manifest import Course
from tdtutor.course.notebooks import Cell, Notebook
from tdtutor.course.versions import installed_versions
from tdtutor.errors import UserError

RAISES = "raises-exception"
_LEFT_BY_RUNNING = ("collapsed", "execution", "ExecuteTime", "scrolled", "trusted")
_SECRET_NAME = re.compile(r"SECRET|PASSWORD|(TOKEN|API_?KEY|_KEY)$", re.IGNORECASE)
_SHORTEST_SECRET = 10  # A shorter value may be in an output by chance.


def refresh_notebook(course: Course, name: str) -> bool:
    """Gives whether the file changed. A notebook that does not run is left as it was."""
    path = course.folder / name
    stored = notebooks.read_notebook(path)
    notebook: Any = nbformat.reads(json.dumps(notebooks.without_outputs(stored)), as_version=4)
    _write_generated(notebook, course, name)
    for cell in filter(notebooks.asks_prediction, notebook.cells):
        hide_answer(cell)
    try:
        with folder_to_run(course, notebook) as folder:
            if notebooks.code_cells(notebook):
                kernels.execute(notebook, (folder / name).parent)
    except (CellExecutionError, CellTimeoutError, DeadKernelError) as error:
        raise UserError(f"{name} was left as it was. {_stopped_at(notebook, error)}") from None
    for index, cell in enumerate(notebook.cells):
        if RAISES in notebooks.tags_of(cell) and not errors_of(cell):
            raise UserError(
                f"{name} was left as it was: {cell_name(notebook, index)} is tagged {RAISES}, but "
                "raised nothing. If a library has fixed the bug, re-enact it; or remove the tag."
            )
        _normalise(cell, folder)
        if secret := _secret_in(cell):
            raise UserError(
                f"{name} was left as it was: the output of {cell_name(notebook, index)} holds the "
                f"value of the environment variable {secret}. Show a made-up value in its place."
            )
    kept = {key: value for key, value in stored["metadata"].items() if key != "widgets"}
    notebook.metadata = kept | {
        "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
        "language_info": {"name": "python", "pygments_lexer": "ipython3"},
        "tdtutor": {"versions": installed_versions()},
    }
    data = (nbformat.writes(nbformat.from_dict(notebook)) + "\n").encode()
    if notebooks.read_notebook(path) != stored:
        raise UserError(f"{name} was saved while it ran, and is left as saved. Refresh it again.")
    if data == path.read_bytes():
        return False
    write_through(path, data)
    return True


def regenerate(course: Course, name: str) -> bool:
    """Bring a notebook's generated cells up to date without running it."""
    notebook = notebooks.read_notebook(course.folder / name)
    before = notebooks.writing_digest(notebook)
    _write_generated(notebook, course, name)
    changed = notebooks.writing_digest(notebook) != before
    if changed:
        write_through(course.folder / name, notebooks.notebook_bytes(notebook))
    return changed


def errors_of(cell: Cell) -> list[dict[str, Any]]:
    return [output for output in cell.get("outputs", []) if output["output_type"] == "error"]


def _secret_in(cell: Cell) -> str:
    shown = json.dumps(cell.get("outputs", []))
    for name, value in os.environ.items():
        is_secret = _SECRET_NAME.search(name) and len(value) >= _SHORTEST_SECRET
        if is_secret and json.dumps(value)[1:-1] in shown:
            return name
    return ""


def _write_generated(notebook: Notebook, course: Course, name: str) -> None:
    for cell in notebook["cells"]:
        if (text := generated_text(cell, course, name)) is not None:
            cell["source"] = text


def _stopped_at(notebook: Notebook, error: Exception) -> str:
    if not isinstance(error, CellExecutionError):
        return f"Its kernel died or timed out: {error}"
    index = max(at for at, cell in enumerate(notebook["cells"]) if errors_of(cell))
    return (
        f"{cell_name(notebook, index)} raised {error.ename}: {error.evalue}\n"
        f"Mend the cell or, if the error is the lesson's, tag it {RAISES}."
    )


def _normalise(cell: Cell, folder: Path) -> None:
    for key in _LEFT_BY_RUNNING:
        cell["metadata"].pop(key, None)
    if cell["cell_type"] != "code":
        return
    outputs: list[dict[str, Any]] = []
    for output in cell["outputs"]:
        if "data" in output:
            mimes = [m for m in output["data"] if not m.startswith(notebooks.WIDGET_MIME_PREFIX)]
            output["data"] = {mime: output["data"][mime] for mime in mimes}
        if "traceback" in output:
            output["traceback"] = [_portable(entry, folder) for entry in output["traceback"]]
        if (
            output["output_type"] == "stream"
            and outputs
            and outputs[-1].get("name") == output["name"]
        ):
            outputs[-1]["text"] += output["text"]
        elif output.get("data") != {}:
            outputs.append(output)
    cell["outputs"] = outputs


def _portable(traceback: str, folder: Path) -> str:
    """Shorten each file in a traceback to its place within its library."""
    roots = {
        *(sysconfig.get_path(name) for name in ("purelib", "platlib", "stdlib")),
        *(entry for entry in sys.path if entry.endswith("-packages")),
        str(Path(__file__).parents[2]),
        str(folder),
    }
    roots |= {"~" + root.removeprefix(str(Path.home())) for root in roots}
    cells = re.escape(tempfile.gettempdir()) + r"(?:[\\/]\w+)*[\\/]ipykernel_\d+[\\/]\d+\.py"
    folders = "|".join(map(re.escape, sorted(roots, key=len, reverse=True)))
    return re.sub(rf"(?:{folders})[\\/]", "", re.sub(cells, "<cell>", traceback))
