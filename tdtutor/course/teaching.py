"""Which lesson teaches a rule's findings. The manifests say; the tools name no lesson."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from tdtutor.course.manifest import MANIFEST, Course, builtin_folder, enclosing_course, load_course
from tdtutor.errors import UserError
from tdtutor.records import Finding, LessonLink


def with_lesson(finding: Finding) -> Finding:
    """The finding with `lesson` and `link` set, if a lesson teaches its rule."""
    for lesson, link in lessons_for(finding.rule).items():
        return replace(finding, lesson=lesson, link=link)
    return finding


def lessons_for(rule: str) -> dict[str, LessonLink]:
    """Links by lesson id, from the course around the working folder, or else the built-in one."""
    here = None
    # A broken manifest or a deleted folder must not cost the user their finding.
    with suppress(OSError, UserError):
        if folder := enclosing_course(Path.cwd()):
            here = _course(folder)
    if here and (lessons := here.lessons_for(rule)):
        return {each.id: _link(here, each.id) for each in lessons}
    builtin = _course(builtin_folder())
    # A workspace whose manifest is older than its `rules` field still holds the notebooks.
    copied = here.outline if here and here.id == builtin.id else {}
    return {
        each.id: _link(here, each.id) if here and each.id in copied else LessonLink(each.title)
        for each in builtin.lessons_for(rule)
    }


def _link(course: Course, lesson_id: str) -> LessonLink:
    lesson = course.lesson(lesson_id)
    path = os.path.relpath(course.folder / lesson.notebook)
    return LessonLink(lesson.title, Path(path).as_posix())


def _course(folder: Path) -> Course:
    return _course_as_of(folder, (folder / MANIFEST).stat().st_mtime_ns)


@lru_cache(maxsize=8)
def _course_as_of(folder: Path, modified: int) -> Course:
    return load_course(folder)
