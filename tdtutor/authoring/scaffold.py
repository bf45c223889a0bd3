"""`tdtutor author new`: a small complete lesson, in a new course or an existing one."""

import json
import re
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from tdtutor.authoring import drafting
from tdtutor.authoring.incident import Incident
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

    If anything fails, the folder is left as it was.
    """
    folder, lesson_id = folder.expanduser().resolve(), unicodedata.normalize("NFC", lesson_id)
    if not ID.fullmatch(lesson_id):
        raise UserError(f"The lesson id {lesson_id!r} {ID_RULE}. Try one like ragged_rewards.")
    files = _new_files(folder, lesson_id, None)
    if taken := [path for path in files if path.exists() and path.name != MANIFEST]:
        raise UserError(f"{taken[0]} already exists. Move it, or pick another lesson id.")
    if scripts:
        files = _new_files(folder, lesson_id, Incident(*scripts))
    with _all_or_nothing(files):
        for path, text in files.items():
            write_through(path, text.encode())
        course = load_course(folder)
        refresh_notebook(course, course.lesson(lesson_id).notebook)
        pages = {folder / page: page for page in (course.start, *course.pages)}
        with _all_or_nothing(pages):
            changed = [path for path, page in pages.items() if _update_page(course, page)]
    return list(dict.fromkeys([*files, *changed]))


@contextmanager
def _all_or_nothing(paths: Collection[Path]) -> Iterator[None]:
    before = {path: path.read_bytes() if path.exists() else None for path in paths}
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


def _update_page(course: Course, page: str) -> bool:
    cells = read_notebook(course.folder / page)["cells"]
    shows_progress = any(list(first_arguments(cell, "overview")) for cell in cells)
    return (refresh_notebook if shows_progress else regenerate)(course, page)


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
