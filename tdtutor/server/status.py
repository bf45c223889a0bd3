"""All that the extension shows of a workspace, in one reply that it asks for every second."""

import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tdtutor.course.delivery import course_files, outdated_notebooks, version_of
from tdtutor.course.editions import Editions
from tdtutor.course.manifest import MANIFEST, Course, load_course
from tdtutor.course.progress import PROGRESS
from tdtutor.course.strength import drill_attempts, strengths
from tdtutor.course.workspace import PRIVATE, Workspace
from tdtutor.errors import UserError
from tdtutor.lesson.drills.catalogue import has_drills
from tdtutor.lesson.drills.notebook import PRACTICE, notebooks_in, summary_of
from tdtutor.lesson.start_page import overview_of
from tdtutor.server.bookmarks import Bookmarks, bookmarks_file
from tdtutor.server.panel import RECENT_DRILLS, Panel, trouble_html
from tdtutor.server.updates import update_notice


def delivered_course(workspace: Workspace) -> Course:
    """The course as the learner has it, which may be behind its source."""
    try:
        return Editions.of(workspace).as_kept(load_course(workspace.folder))
    except UserError as error:
        raise UserError(
            f"The workspace's {MANIFEST} cannot be read. Delete it, and run `tdtutor start "
            f"--prepare-only` in a terminal to restore it. {error}"
        ) from None


@dataclass
class StatusReader:
    """Works the status out again only when one of the files behind it has changed."""

    workspace: Workspace
    _files: list[Path] = field(default_factory=list)
    _seen: list[tuple[int, int, int] | None] = field(default_factory=list)
    _status: dict[str, Any] = field(default_factory=dict)

    def read(self) -> dict[str, Any]:
        if not self._status or self._seen != [*map(_file_state, self._files)]:
            self._files, self._seen, self._status = [], [], {}
            self._status = self._work_out()
        return self._status

    def _depend_on(self, folder: Path, *names: str | Path) -> None:
        """Called before reading, so that a write in between is noticed the next time."""
        files = [folder / name for name in names]
        self._files += files
        self._seen += map(_file_state, files)

    def _work_out(self) -> dict[str, Any]:
        workspace, folder = self.workspace, self.workspace.folder
        self._depend_on(folder, MANIFEST, PROGRESS, PRACTICE, PRIVATE, bookmarks_file(workspace))
        bookmarks = Bookmarks.of(workspace)
        status: dict[str, Any] = {
            "bookmarks": {name: asdict(one) for name, one in bookmarks.notebooks.items()},
            "isNew": not bookmarks.last_lesson,
            "update": "",
        }
        try:
            course = delivered_course(workspace)
            overview = overview_of(course, workspace)
        except (UserError, OSError) as error:
            return status | {"panel": trouble_html(str(error)), "overview": "", "notebooks": {}}
        self._depend_on(folder, *course.notebooks)
        for lesson in course.lessons:
            if bookmark := bookmarks.notebooks.get(lesson.notebook):
                overview.standings[lesson.id].has_run = bool(bookmark.place)
        outdated, update = self._newer_in_the_course()
        versions = {
            name: version_of(folder / name)
            for name in course.notebooks
            if (folder / name).is_file()
        }
        drills, events = notebooks_in(workspace), workspace.log().events
        attempts = drill_attempts(events)
        about = {path: summary_of(path, workspace, attempts) for path in drills[-RECENT_DRILLS:]}
        panel = Panel(
            overview,
            bookmarks,
            outdated,
            update,
            has_drills=has_drills(course),
            drills={path.relative_to(folder).as_posix(): about.get(path, "") for path in drills},
            strengths=list(strengths(events).values()),
        )
        return status | {
            "panel": panel.html(),
            "overview": overview.html(),
            "update": update,
            "notebooks": {
                name: {
                    "copy": version.stamp.copy,
                    "isLesson": course.lesson_in(name) is not None,
                    "isOutdated": name in outdated,
                }
                for name, version in versions.items()
                if version.is_notebook
            },
        }

    def _newer_in_the_course(self) -> tuple[list[str], str]:
        """The outdated notebooks, and a notice of whatever else is new."""
        outdated: list[str] = []
        # A lead may be halfway through editing the course. The learner's own copy still works.
        with suppress(UserError, OSError):
            if source := self.workspace.state().source:
                self._depend_on(Path(source), MANIFEST)
            course = self.workspace.source_course()
            self._depend_on(course.folder, MANIFEST, *course.notebooks)
            if course.folder != self.workspace.folder:
                outdated = outdated_notebooks(course, self.workspace)
                files = list(course_files(course))
                self._depend_on(course.folder, *files, *{Path(name).parent for name in files})
                return outdated, update_notice(course, files, self.workspace, outdated)
        return outdated, ""


def _file_state(path: Path) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino
