"""What a course has gained since it was delivered, besides newer text for its notebooks.

Each of those has an Update of its own, since replacing one restarts its kernel.
"""

from collections.abc import Collection
from functools import lru_cache
from pathlib import Path

from tdtutor.course.delivery import version_of
from tdtutor.course.manifest import MANIFEST, Course, Lesson
from tdtutor.course.workspace import Workspace
from tdtutor.render.plain import count

MOST_NAMED = 2


def update_notice(
    course: Course, files: Collection[str], workspace: Workspace, outdated: Collection[str]
) -> str:
    """What a delivery that leaves the notebooks alone would bring; "" for nothing."""
    if not set(course.notebooks) <= set(files):  # the lead is halfway through adding a lesson
        return ""
    delivered = workspace.state().files

    def would_arrive(name: str) -> bool:
        mine = workspace.folder / name
        if name.endswith(".ipynb") or not mine.is_file():
            return name not in delivered and not mine.exists()
        return _digest(course.folder / name) != delivered.get(name) == _digest(mine)

    def checks_of(lesson: Lesson) -> set[str]:
        paths = map(course.exercise_file, lesson.exercises)
        return {path.relative_to(course.folder).as_posix() for path in paths}

    arriving = set(filter(would_arrive, files))
    new = [lesson for lesson in course.lessons if lesson.notebook in arriving]
    # An outdated lesson keeps the checks that match its text.
    checked = [
        lesson
        for lesson in course.lessons
        if checks_of(lesson) & arriving and lesson not in new and lesson.notebook not in outdated
    ]
    others = arriving.difference(*map(checks_of, course.lessons), [one.notebook for one in new])
    others -= {MANIFEST} if new else set()
    parts = [
        new and f"{count(len(new), 'new lesson')}{_titles(new)}",
        checked and f"a newer exercise in {count(len(checked), 'lesson')}{_titles(checked)}",
        others and count(len(others), "new or changed file"),
    ]
    listed = "; ".join(part for part in parts if isinstance(part, str))
    return listed and f"The course has an update: {listed}."


def _titles(lessons: list[Lesson]) -> str:
    titles = ", ".join(lesson.title for lesson in lessons)
    return f" ({titles})" if len(lessons) <= MOST_NAMED else ""


def _digest(path: Path) -> str:
    status = path.stat()
    return _digest_as_of(path, status.st_mtime_ns, status.st_size, status.st_ino)


# The status is worked out after every save, and a course may hold large data files.
@lru_cache(maxsize=4096)
def _digest_as_of(path: Path, *state: int) -> str:
    return version_of(path).digest
