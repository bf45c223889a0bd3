"""Copy a course into a workspace, and keep it up to date, never at the cost of a learner's edit."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count
from pathlib import Path

from tdtutor.course import notebooks
from tdtutor.course.files import write_whole
from tdtutor.course.manifest import Course, Lesson, builtin_folder
from tdtutor.course.progress import PROGRESS
from tdtutor.course.sources import fingerprints
from tdtutor.course.workspace import PRIVATE, State, Workspace, default_learner
from tdtutor.errors import UserError

BACKUPS = "backups"
_NOT_COURSE_MATERIAL = {"__pycache__", "node_modules", BACKUPS, PROGRESS}


@dataclass
class Changes:
    added: list[str] = field(default_factory=list)
    refreshed: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)  # edited; the course's copy is as it was
    outdated: list[str] = field(default_factory=list)  # edited; the course has a newer one
    retired: list[str] = field(default_factory=list)  # no longer in the course


def deliver(course: Course, workspace: Workspace, learner: str | None = None) -> Changes:
    for name in course.notebooks:
        notebooks.read_notebook(course.folder / name)
    names = list(course_files(course))
    changes = Changes()
    with _opened(course, workspace) as state:
        for name in names:
            _deliver_file(course, workspace, state, name, changes)
        for name in sorted(state.files.keys() - set(names)):
            del state.files[name]
            if (workspace.folder / name).exists():
                changes.retired.append(name)
        state.learner = learner or state.learner or default_learner()
    workspace.announce(course.outline)
    return changes


def reset(course: Course, workspace: Workspace, lesson: Lesson) -> list[Path]:
    """Put back the lesson's notebook and exercise files. Gives the backups that were made."""
    exercises = [course.exercise_file(name).relative_to(course.folder) for name in lesson.exercises]
    backups = []
    with _opened(course, workspace) as state:
        for name in (lesson.notebook, *(path.as_posix() for path in exercises)):
            source, target = course.folder / name, workspace.folder / name
            fresh = _as_delivered(source)
            if target.exists() and (name == lesson.notebook or _digest(target) != _digest(source)):
                backups.append(_back_up(target, workspace))
            write_whole(target, fresh)
            _remember(state, name, source)
    return backups


def course_files(course: Course) -> Iterator[str]:
    for folder, folders, files in os.walk(course.folder):
        here = Path(folder)
        folders[:] = sorted(
            name for name in folders if _is_material(name) and not _is_foreign(here / name)
        )
        for path in (here / name for name in sorted([*files, *folders]) if _is_material(name)):
            if not path.resolve().is_relative_to(course.folder):
                raise UserError(f"{path} links outside the course folder. Copy the file in.")
            if path.is_file():
                yield path.relative_to(course.folder).as_posix()


def _is_material(name: str) -> bool:
    return not name.startswith(".") and name not in _NOT_COURSE_MATERIAL


def _is_foreign(folder: Path) -> bool:
    return any((folder / mark).exists() for mark in ("pyvenv.cfg", "conda-meta", PRIVATE))


@contextmanager
def _opened(course: Course, workspace: Workspace) -> Iterator[State]:
    from filelock import FileLock

    if workspace.folder == course.folder:
        raise UserError(f"{course.folder} is the course itself. Pick another --workspace.")
    if workspace.folder.is_file():
        raise UserError(f"{workspace.folder} is a file. Give --workspace a folder.")
    (workspace.folder / PRIVATE).mkdir(parents=True, exist_ok=True)
    with FileLock(workspace.folder / PRIVATE / "lock", timeout=60):
        state = workspace.state()
        if state.course not in ("", course.id):
            raise UserError(
                f"{workspace.folder} holds the course {state.course!r}, not {course.id!r}. "
                "Pick another --workspace, or name its course with --course."
            )
        state.id, state.course = state.id or uuid.uuid4().hex[:16], course.id
        state.source = "" if course.folder == builtin_folder() else str(course.folder)
        try:
            yield state
        finally:
            workspace.save(state)


def _deliver_file(
    course: Course, workspace: Workspace, state: State, name: str, changes: Changes
) -> None:
    source, target = course.folder / name, workspace.folder / name
    offered, delivered = _digest(source), state.files.get(name)
    if not target.exists():
        changes.added.append(name)
    elif (present := _digest(target)) == offered:
        return _remember(state, name, source)
    elif present == delivered:
        changes.refreshed.append(name)
    else:
        return (changes.kept if offered == delivered else changes.outdated).append(name)
    write_whole(target, _as_delivered(source))
    _remember(state, name, source)


def _remember(state: State, name: str, source: Path) -> None:
    state.files[name] = _digest(source)
    if source.suffix == ".ipynb":
        cells = notebooks.code_cells(notebooks.read_notebook(source))
        found = {mark for cell in cells for mark in fingerprints(notebooks.text_of(cell["source"]))}
        state.starters = sorted(found.union(state.starters))


def _as_delivered(source: Path) -> bytes:
    if source.suffix != ".ipynb":
        return source.read_bytes()
    return notebooks.notebook_bytes(notebooks.without_outputs(notebooks.read_notebook(source)))


def _digest(path: Path) -> str:
    if path.suffix == ".ipynb":
        try:
            return notebooks.writing_digest(notebooks.read_notebook(path))
        except UserError:  # a damaged notebook may still hold the learner's work
            pass
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _back_up(path: Path, workspace: Workspace) -> Path:
    folder = workspace.folder / BACKUPS
    folder.mkdir(exist_ok=True)
    stamp = datetime.now().strftime("%Y%m%d-%H%M%S")
    names = (f"{path.stem}-{stamp}{f'-{n}' if n else ''}{path.suffix}" for n in count())
    backup = next(folder / name for name in names if not (folder / name).exists())
    shutil.copy2(path, backup)
    return backup
