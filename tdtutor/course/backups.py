"""`backups/`: the learner's copy of a file, from just before it was replaced."""

import re
import shutil
from datetime import datetime
from itertools import count
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from tdtutor.course import notebooks
from tdtutor.course.files import write_whole
from tdtutor.course.notebooks import Notebook
from tdtutor.course.workspace import Workspace
from tdtutor.errors import UserError

BACKUPS = "backups"
_IMAGE = re.compile(r"""!\[[^\n]*?\]\(\s*(?:<([^>]+)>|([^)\s]+))|<img\b[^>]*?\bsrc=["']([^"']+)""")


def back_up(workspace: Workspace, name: str) -> Path:
    original, backup = workspace.folder / name, _free_path(workspace, name)
    shutil.copy2(original, backup)
    if notebook := _readable(original):
        _copy_figures(workspace, name, notebook)
    return backup


def back_up_unsaved(workspace: Workspace, name: str, notebook: Notebook) -> Path:
    """Keep what an editor holds for `name`. A backup that has the same text will do."""
    writing, stem = notebooks.writing_digest(notebook), PurePosixPath(name).stem
    for path in sorted(_folder(workspace, name).glob("*.ipynb"), reverse=True):
        earlier = _readable(path) if path.name.startswith(stem) else None
        if earlier and notebooks.writing_digest(earlier) == writing:
            return path
    backup = _free_path(workspace, name, "-unsaved")
    write_whole(backup, notebooks.notebook_bytes(notebook))
    _copy_figures(workspace, name, notebook)
    return backup


def _folder(workspace: Workspace, name: str) -> Path:
    """A notebook keeps its depth, so that its relative links to figures still hold."""
    path = workspace.folder / BACKUPS / name
    return path.parent if path.suffix == ".ipynb" else workspace.folder / BACKUPS


def _free_path(workspace: Workspace, name: str, label: str = "") -> Path:
    folder, path = _folder(workspace, name), PurePosixPath(name)
    folder.mkdir(parents=True, exist_ok=True)
    stem = f"{path.stem}-{datetime.now():%Y%m%d-%H%M%S}{label}"
    paths = (folder / f"{stem}{f'-{n}' if n else ''}{path.suffix}" for n in count())
    return next(path for path in paths if not path.exists())


def _readable(path: Path) -> Notebook | None:
    try:
        return notebooks.read_notebook(path) if path.suffix == ".ipynb" else None
    except UserError:
        return None


def _copy_figures(workspace: Workspace, name: str, notebook: Notebook) -> None:
    root = workspace.folder.resolve()
    for cell in notebook["cells"]:
        prose = notebooks.text_of(cell["source"]) if cell["cell_type"] == "markdown" else ""
        for link in map("".join, _IMAGE.findall(prose)):
            try:
                figure = ((root / name).parent / unquote(link)).resolve()
                write_whole(root / BACKUPS / figure.relative_to(root), figure.read_bytes())
            except (OSError, ValueError):  # an address, an attachment, or not in the workspace
                continue
