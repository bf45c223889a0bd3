"""`backups/`: the learner's copy of a file, from just before it was replaced."""

import hashlib
import os
import posixpath
import re
from datetime import datetime
from itertools import count
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote

from tdtutor.course import notebooks
from tdtutor.course.files import write_whole
from tdtutor.course.notebooks import Notebook
from tdtutor.course.workspace import Workspace
from tdtutor.errors import UserError

BACKUPS = "backups"
_IMAGE = re.compile(
    r"""!\[[^\n]*?\]\(\s*(?:<([^>]+)>|([^)\s]+))|<img\b[^>]*?\bsrc=["']([^"']+)"""
    r"|(?im:^ *\[[^]\n]+\]: *(\S+\.(?:svg|png|jpe?g|gif|webp))\b)"  # as in `[plot]: plot.png`
)


def back_up(workspace: Workspace, name: str) -> Path:
    """The backup gets its name last, once it and its figures are whole."""
    original, backup = workspace.folder / name, _free_path(workspace, name)
    data = original.read_bytes()
    if notebook := _readable(original):
        linked = _with_kept_figures(workspace, name, notebook)
        data = data if linked == notebook else notebooks.notebook_bytes(linked)
    write_whole(backup, data, like=original)
    return backup


def back_up_unsaved(workspace: Workspace, name: str, notebook: Notebook) -> Path:
    """Keep what an editor holds for `name`. A backup that has the same text will do."""
    notebook = _with_kept_figures(workspace, name, notebook)
    writing, stem = notebooks.writing_digest(notebook), PurePosixPath(name).stem
    for path in sorted(_folder(workspace, name).glob("*.ipynb"), reverse=True):
        earlier = _readable(path) if path.name.startswith(stem) else None
        if earlier and notebooks.writing_digest(earlier) == writing:
            return path
    backup = _free_path(workspace, name, "-unsaved")
    write_whole(backup, notebooks.notebook_bytes(notebook))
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


def _with_kept_figures(workspace: Workspace, name: str, notebook: Notebook) -> Notebook:
    """Copy the notebook's figures to `backups/`. Gives it with links to those very copies."""

    def relinked(image: re.Match[str]) -> str:
        at = image.lastindex or 0
        before, after = (
            image.string[image.start() : image.start(at)],
            image.string[image.end(at) : image.end()],
        )
        return before + _keep_figure(workspace, name, image[at]) + after

    cells = []
    for cell in notebook["cells"]:
        prose = notebooks.text_of(cell["source"]) if cell["cell_type"] == "markdown" else ""
        linked = _IMAGE.sub(relinked, prose)
        cells.append(cell if linked == prose else cell | {"source": linked.splitlines(True)})
    return notebook | {"cells": cells}


def _keep_figure(workspace: Workspace, name: str, link: str) -> str:
    """Gives the link to the copy: the same, unless an earlier backup has another picture there."""
    root = workspace.folder.resolve()
    try:
        figure = Path(os.path.normpath((root / name).parent / unquote(link)))
        copy = root / BACKUPS / figure.relative_to(root)
        if not (figure.resolve().is_relative_to(root) and figure.is_file()):
            return link
        data = figure.read_bytes()
    except (OSError, ValueError):  # an address, an attachment, or not in the workspace
        return link
    if copy.exists() and copy.read_bytes() != data:
        copy = copy.with_stem(f"{copy.stem}-{hashlib.sha256(data).hexdigest()[:12]}")
        link = posixpath.join(posixpath.dirname(link), quote(copy.name))
    if not copy.exists():
        write_whole(copy, data, like=figure)
    return link
