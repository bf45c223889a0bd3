"""The course and the workspace that the running kernel is in."""

from pathlib import Path
from typing import Any

from tdtutor.course import notebooks
from tdtutor.course.editions import Editions
from tdtutor.course.manifest import Course, builtin_folder, enclosing_course, load_course
from tdtutor.course.sender import keep_in_touch
from tdtutor.course.workspace import Workspace, enclosing_workspace
from tdtutor.errors import UserError


def current_course() -> Course:
    course = load_course(enclosing_course(Path.cwd()) or builtin_folder())
    return Editions.of(Workspace(course.folder)).as_kept(course)


def current_workspace() -> Workspace | None:
    return enclosing_workspace(Path.cwd())


def record(workspace: Workspace | None, event: str, **fields: Any) -> str:
    """Note an event, if there is a workspace. Gives a warning for the learner, or nothing."""
    try:
        if workspace:
            workspace.record(event, **fields)
            keep_in_touch(workspace)
    except (OSError, UserError) as error:
        return f"Your progress was not saved: {error}"
    return ""


def lesson_asking(question: str, workspace: Workspace) -> str | None:
    """A kernel is not told which notebook it serves, so look for the question."""
    try:
        course = load_course(workspace.folder)
    except UserError:
        return None
    for lesson in course.lessons:
        try:
            cells = notebooks.read_notebook(course.folder / lesson.notebook)["cells"]
        except UserError:
            continue
        if any(question in notebooks.first_arguments(cell, "predict") for cell in cells):
            return lesson.id
    return None
