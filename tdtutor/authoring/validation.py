"""`tdtutor author check`: the whole course, one notebook at a time."""

import time
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

from tdtutor.authoring.isolation import folder_to_run, scratch_folder
from tdtutor.authoring.live import live_problems
from tdtutor.authoring.problems import Problem, Result, cell_name
from tdtutor.authoring.stored import format_problem, stored_problems
from tdtutor.course.delivery import course_files
from tdtutor.course.manifest import MANIFEST, Course, load_course
from tdtutor.course.notebooks import code_cells, first_arguments, read_notebook
from tdtutor.errors import UserError
from tdtutor.lesson.drills import catalogue


def check_course(folder: Path, only: list[str]) -> Iterator[Result]:
    try:
        course = load_course(folder)
        unlisted = tuple(_unlisted_files(course))
    except UserError as error:
        yield Result(MANIFEST, MANIFEST, (Problem("manifest", str(error)),))
        return
    names = [course.lesson(name).notebook for name in only] or course.notebooks
    if not only:
        yield Result(MANIFEST, MANIFEST, unlisted)
    for name in names:
        started = time.monotonic()
        problems: list[Problem] = []
        try:
            problems.extend(_notebook_problems(course, name))
        except UserError as error:
            problems.append(Problem("manifest", str(error)))
        lesson = course.lesson_in(name)
        seconds = time.monotonic() - started
        yield Result(lesson.id if lesson else name, name, tuple(problems), seconds)
    if not only and catalogue.programs(course):
        yield _drill_result(course)


def _drill_result(course: Course) -> Result:
    from tdtutor.lesson.drills.proving import prove  # It loads torch.

    started = time.monotonic()
    with scratch_folder() as empty, chdir(empty):  # A program may save a checkpoint.
        problems = tuple(Problem("drill", message, file) for file, message in prove(course))
    return Result("drills", "drills", problems, time.monotonic() - started)


def _unlisted_files(course: Course) -> Iterator[Problem]:
    exercises = {f"exercises/{name}.py" for names in course.outline.values() for name in names}
    for name in course_files(course):
        is_exercise = name.startswith("exercises/") and name.endswith(".py")
        if (is_exercise or name.endswith(".ipynb")) and name not in (*course.notebooks, *exercises):
            yield Problem("manifest", f"{name} is not in {MANIFEST}. List it, or remove it.")


def _notebook_problems(course: Course, name: str) -> Iterator[Problem]:
    path = course.folder / name
    notebook = read_notebook(path)
    if problem := format_problem(path):
        yield problem
        return
    yield from stored_problems(course, name, notebook)
    lesson = course.lesson_in(name)
    exercises = lesson.exercises if lesson else ()
    for index, cell in enumerate(notebook["cells"]):
        for asked in first_arguments(cell, "exercise"):
            if lesson and asked and asked not in exercises:
                message = f"{MANIFEST} does not list the exercise {asked!r} for this lesson."
                yield Problem("manifest", message, cell_name(notebook, index))
    if code_cells(notebook):
        with folder_to_run(course, notebook) as folder:
            found = live_problems(folder / name, notebook, exercises)
        yield from found
    elif lesson:
        yield Problem("manifest", "It has no code cell, so its exercise is never checked.")
