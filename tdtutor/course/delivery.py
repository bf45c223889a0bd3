"""Copy a course into a workspace, and keep it up to date, never at the cost of a learner's edit."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from tdtutor.course import notebooks
from tdtutor.course.backups import BACKUPS, back_up
from tdtutor.course.editions import Editions, Stamp, stamp_of, stamped
from tdtutor.course.files import write_whole
from tdtutor.course.manifest import FACILITATOR_NOTES, Course, Lesson, builtin_folder, load_course
from tdtutor.course.progress import PROGRESS
from tdtutor.course.sources import fingerprints
from tdtutor.course.workspace import PRIVATE, State, Workspace, default_learner
from tdtutor.errors import UserError

_NOT_COURSE_MATERIAL = {"__pycache__", "node_modules", BACKUPS, PROGRESS, FACILITATOR_NOTES}
_MADE_BY_THE_SYSTEM = {"lost+found", "desktop.ini", "Thumbs.db"}


@dataclass
class Changes:
    added: list[str] = field(default_factory=list)
    refreshed: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)  # edited; the course's copy is as it was
    outdated: list[str] = field(default_factory=list)  # edited; the course has a newer one
    retired: list[str] = field(default_factory=list)  # no longer in the course


@dataclass(frozen=True)
class Version:
    """What delivery compares of a file."""

    digest: str
    is_notebook: bool = False  # and a readable one
    stamp: Stamp = Stamp()
    tags: frozenset[tuple[str, str]] = frozenset()  # each with its cell's text


def deliver(
    course: Course, workspace: Workspace, learner: str | None = None, leave_notebooks: bool = False
) -> Changes:
    with _delivering(course, workspace) as delivery:
        delivery.bring_up_to_date(leave_notebooks)
        delivery.state.learner = learner or delivery.state.learner or default_learner()
    return delivery.changes


def reset(course: Course, workspace: Workspace, name: str) -> list[Path]:
    """Put back a notebook and its exercise files. Gives the backups that were made."""
    if course.folder == workspace.folder:
        raise UserError(
            "This workspace's course folder was not found, so there is no fresh copy. "
            "Name the folder: `tdtutor start --course DIR`."
        )
    lesson = course.lesson_in(name)
    backups = []
    with _delivering(course, workspace) as delivery:
        for file in (name, *map(_exercise_name, lesson.exercises if lesson else ())):
            source, target = course.folder / file, workspace.folder / file
            unedited = (version_of(source).digest, delivery.state.files.get(file))
            if target.exists() and (file == name or version_of(target).digest not in unedited):
                backups.append(back_up(workspace, file))
            delivery.write(file, source)
        # A newer notebook may need newer figures or data. Other notebooks may be open, and stay.
        delivery.bring_up_to_date(leave_notebooks=True)
    return backups


def outdated_notebooks(course: Course, workspace: Workspace) -> list[str]:
    """The notebooks in the workspace of which the course has a newer edition."""
    editions, delivered = Editions.of(workspace), workspace.state().files
    outdated = []
    for name in course.notebooks:
        if (course.folder / name).is_file() and (workspace.folder / name).is_file():
            offered, present = version_of(course.folder / name), version_of(workspace.folder / name)
            edition = editions.edition(name, present.stamp, delivered)
            if offered.is_notebook and offered.digest not in (edition, present.digest):
                outdated.append(name)
    return outdated


def version_of(path: Path) -> Version:
    return _version_of(path, hashlib.sha256(path.read_bytes()).hexdigest())


# JupyterLab's panel asks after every save, and parsing is most of the cost.
@lru_cache(maxsize=128)
def _version_of(path: Path, digest_of_bytes: str) -> Version:
    if path.suffix == ".ipynb":
        with suppress(UserError):  # a damaged notebook may still hold the learner's work
            notebook = notebooks.read_notebook(path)
            tags = frozenset(
                (str(tag), notebooks.writing_of(cell))
                for cell in notebook["cells"]
                for tag in notebooks.tags_of(cell)
            )
            return Version(notebooks.writing_digest(notebook), True, stamp_of(notebook), tags)
    return Version(digest_of_bytes)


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


def _exercise_name(exercise_id: str) -> str:
    return f"exercises/{exercise_id}.py"


@dataclass
class _Delivery:
    course: Course
    names: list[str]
    workspace: Workspace
    state: State
    editions: Editions
    changes: Changes = field(default_factory=Changes)

    def note_what_is_there(self) -> None:
        """Before anything is replaced: workspaces of the first release stored no editions."""
        try:
            present = load_course(self.workspace.folder)
        except UserError:
            return
        for name in present.notebooks:
            path = present.folder / name
            if name in self.state.files and path.is_file() and not version_of(path).stamp.edition:
                self.editions.unstamped.setdefault(name, self.state.files[name])
        for lesson in present.lessons:
            edition = self.state.files.get(lesson.notebook, "")
            if not self.editions.checks(edition):
                self.editions.store_checks(edition, _exercise_files(present, lesson))

    def bring_up_to_date(self, leave_notebooks: bool = False) -> None:
        for name in self.course.notebooks:
            self._offer(name, self.course.folder / name, leave_notebooks)
        sources = {
            name: self.course.folder / name
            for name in self.names
            if name not in self.course.notebooks
        }
        self.editions.kept = {}
        for lesson in self.course.lessons:
            sources |= self._matching_checks(lesson)
        for name, source in sources.items():
            self._offer(name, source, leave_notebooks and name.endswith(".ipynb"))
        for name in sorted(self.state.files.keys() - {*self.names, *sources}):
            del self.state.files[name]
            if (self.workspace.folder / name).exists():
                self.changes.retired.append(name)

    def write(self, name: str, source: Path) -> None:
        if source.suffix == ".ipynb":
            notebook = notebooks.without_outputs(notebooks.read_notebook(source))
            data = notebooks.notebook_bytes(stamped(notebooks.with_answers_sealed(notebook)))
        else:
            data = source.read_bytes()
        write_whole(self.workspace.folder / name, data)
        self._remember(name, source)

    def _matching_checks(self, lesson: Lesson) -> dict[str, Path]:
        """For an outdated lesson, the exercise files of its own edition, by workspace name."""
        offered = version_of(self.course.folder / lesson.notebook).digest
        self.editions.store_checks(offered, _exercise_files(self.course, lesson))
        if lesson.notebook not in self.changes.outdated:
            return {}
        checks = self.editions.checks(self.state.files.get(lesson.notebook, ""))
        if checks and checks.keys() != set(lesson.exercises):
            self.editions.kept[lesson.id] = list(checks)
        return {_exercise_name(exercise_id): path for exercise_id, path in checks.items()}

    def _offer(self, name: str, source: Path, leave: bool) -> None:
        target = self.workspace.folder / name
        if not target.exists():
            self.changes.added.append(name)
            return self.write(name, source)
        offered, present = version_of(source), version_of(target)
        edition = self.editions.edition(name, present.stamp, self.state.files)
        if present.digest == offered.digest:
            # A tag, such as a new pause, changes a lesson though its text is the same.
            is_current = present.stamp.edition in ("", offered.digest) and (
                offered.tags <= present.tags
            )
            if is_current or leave:
                if name in self.editions.unstamped and not present.stamp.edition:
                    self.editions.unstamped[name] = offered.digest
                return self._remember(name, source)
        elif leave or present.digest != edition:
            if edition:
                self.state.files[name] = edition
            is_same = edition == offered.digest
            return (self.changes.kept if is_same else self.changes.outdated).append(name)
        self.changes.refreshed.append(name)
        self.write(name, source)

    def _remember(self, name: str, source: Path) -> None:
        self.state.files[name] = version_of(source).digest
        if source.suffix == ".ipynb":
            cells = notebooks.code_cells(notebooks.read_notebook(source))
            marks = {m for cell in cells for m in fingerprints(notebooks.text_of(cell["source"]))}
            self.state.starters = sorted(marks.union(self.state.starters))


def _exercise_files(course: Course, lesson: Lesson) -> list[Path]:
    return [course.exercise_file(exercise_id) for exercise_id in lesson.exercises]


@contextmanager
def _delivering(course: Course, workspace: Workspace) -> Iterator[_Delivery]:
    from filelock import FileLock

    for name in course.notebooks:  # a broken course is refused before anything is written
        notebooks.read_notebook(course.folder / name)
    names = list(course_files(course))
    _check_place(course, workspace)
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
        delivery = _Delivery(course, names, workspace, state, Editions.of(workspace))
        try:
            delivery.note_what_is_there()
            yield delivery
        finally:
            delivery.editions.save()
            workspace.save(state)
    workspace.announce(delivery.editions.as_kept(course).outline)


def _check_place(course: Course, workspace: Workspace) -> None:
    folder = workspace.folder
    if folder == course.folder:
        raise UserError(f"{folder} is the course itself. Pick another --workspace.")
    if folder.is_file():
        raise UserError(f"{folder} is a file. Give --workspace a folder.")
    if folder.is_dir() and not workspace.exists:
        names = {path.name for path in folder.iterdir() if not path.name.startswith(".")}
        if others := sorted(names - _MADE_BY_THE_SYSTEM):
            raise UserError(
                f"{folder} is not a workspace, and holds other files, such as {others[0]}. "
                f"Give --workspace a new or empty folder, such as {folder / course.id}."
            )
