"""`tdtutor author new`: a small complete lesson, in a new course or an existing one."""

import json
import os
import re
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from tdtutor.authoring import drafting
from tdtutor.authoring.incident import Incident
from tdtutor.authoring.isolation import copy_course, scratch_folder
from tdtutor.authoring.refreshing import refresh_notebook, regenerate
from tdtutor.authoring.unwritten import EXAMPLE_SOURCE
from tdtutor.course.files import decode, write_through
from tdtutor.course.manifest import FORMAT, ID, ID_RULE, MANIFEST, START_PAGE, Course, load_course
from tdtutor.course.notebooks import first_arguments, read_notebook
from tdtutor.errors import UserError

TEMPLATE = Path(__file__).parent / "template"

_ENTRY = """
[[lessons]]
id = "{id}"
title = "{title}"
minutes = 10
source = "{source}"
kind = "reproduced"
notebook = "{notebook}"
"""


def add_lesson(
    folder: Path, lesson_id: str, scripts: tuple[Path, Path] | None = None
) -> list[Path]:
    """The example, or a draft from a buggy script and a fixed one. Returns the files written.

    It is built and run in a copy of the course. If anything fails, the folder is left as it was.
    """
    folder, lesson_id = folder.expanduser().resolve(), unicodedata.normalize("NFC", lesson_id)
    if not ID.fullmatch(lesson_id):
        raise UserError(f"The lesson id {lesson_id!r} {ID_RULE}. Try one like ragged_rewards.")
    _refuse_taken(_new_files(folder, lesson_id, None))  # before the scripts' slow trial
    incident = Incident(*scripts) if scripts else None
    with scratch_folder() as copy:
        if (folder / MANIFEST).exists():
            copy_course(load_course(folder), copy)
        files = _new_files(folder, lesson_id, incident)
        before, after = _built_in(copy, {p.relative_to(folder): text for p, text in files.items()})
    _refuse_taken(files)
    changed = {folder / name: data for name, data in after.items() if data != before[name]}
    for path in changed:
        if _content(path) != before[path.relative_to(folder)]:
            raise UserError(f"{path} was saved meanwhile, so nothing was written. Run this again.")
    with _all_or_nothing(changed):
        for path, data in changed.items():
            write_through(path, data)
    return list(changed)


def _refuse_taken(paths: Collection[Path]) -> None:
    if taken := [path for path in paths if os.path.lexists(path) and path.name != MANIFEST]:
        raise UserError(f"{taken[0]} already exists. Move it, or pick another lesson id.")


def _built_in(
    copy: Path, files: dict[Path, str]
) -> tuple[dict[Path, bytes | None], dict[Path, bytes]]:
    """Add the lesson to a copy of the course. Gives the files that it may change, then and now."""
    before = {name: _content(copy / name) for name in files}
    for name, text in files.items():
        write_through(copy / name, text.encode())
    course = load_course(copy)
    pages = (course.start, *course.pages)
    before |= {Path(page): _content(copy / page) for page in pages if Path(page) not in files}
    refresh_notebook(course, course.lessons[-1].notebook)
    for page in pages:
        _update_page(course, page)
    return before, {name: (copy / name).read_bytes() for name in before}


def _content(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


@contextmanager
def _all_or_nothing(paths: Collection[Path]) -> Iterator[None]:
    before = {path: _content(path) for path in paths}
    new_folders = {parent for path in paths for parent in path.parents if not parent.exists()}
    try:
        yield
    except BaseException:
        for path, data in before.items():
            if data is None:
                path.unlink(missing_ok=True)
            elif path.read_bytes() != data:
                write_through(path, data)
        for folder in sorted(new_folders, reverse=True):
            with suppress(OSError):
                folder.rmdir()
        raise


def _update_page(course: Course, page: str) -> None:
    cells = read_notebook(course.folder / page)["cells"]
    shows_progress = any(list(first_arguments(cell, "overview")) for cell in cells)
    (refresh_notebook if shows_progress else regenerate)(course, page)


def _new_files(folder: Path, lesson_id: str, incident: Incident | None) -> dict[Path, str]:
    files, start = {}, START_PAGE
    if (folder / MANIFEST).exists():
        course = load_course(folder)
        if lesson_id.casefold() in map(str.casefold, course.outline):
            raise UserError(f"This course already has a lesson {lesson_id!r}. Pick another id.")
        start, saved = course.start, (folder / MANIFEST).read_bytes()
        manifest, number = decode(saved).rstrip("\n") + "\n", len(course.lessons) + 1
        newline = "\r\n" if b"\r" in saved else "\n"
    else:
        course_id = "-".join(re.findall(r"[^\W_]+", folder.name)).lower()[:64] or "course"
        title = json.dumps(folder.name or "Our course", ensure_ascii=False)
        manifest, number = f'format = {FORMAT}\nid = "{course_id}"\ntitle = {title}\n', 1
        newline = "\n"
        files[folder / START_PAGE] = _template(START_PAGE)

    notebook = f"{number:02}_{lesson_id}.ipynb"
    title = re.sub(r"[_-]+", " ", lesson_id).strip().capitalize()
    source = drafting.SOURCE if incident else EXAMPLE_SOURCE
    manifest += _ENTRY.format(id=lesson_id, title=title, source=source, notebook=notebook)
    if incident:
        lesson = drafting.drafted_notebook(incident, lesson_id, title, quote(start))
        exercise = incident.exercise_file()
    else:
        lesson, exercise = _template("lesson.ipynb"), _template("exercises/lesson.py")
        for blank, text in (
            ("LESSON_TITLE", title),
            ("LESSON_ID", lesson_id),
            (START_PAGE, quote(start)),
        ):
            lesson = lesson.replace(blank, text)
    return files | {
        folder / MANIFEST: manifest.replace("\n", newline),
        folder / notebook: lesson,
        folder / "exercises" / f"{lesson_id}.py": exercise,
    }


def _template(name: str) -> str:
    return (TEMPLATE / name).read_text(encoding="utf-8")
