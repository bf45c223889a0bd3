"""`tdtutor author new`: a small complete lesson, in a new course or an existing one."""

import json
import re
import unicodedata
from pathlib import Path

from tdtutor.authoring.refreshing import refresh_notebook, regenerate
from tdtutor.course.files import decode, write_whole
from tdtutor.course.manifest import FORMAT, ID, ID_RULE, MANIFEST, START_PAGE, load_course
from tdtutor.course.notebooks import first_arguments, read_notebook
from tdtutor.errors import UserError

TEMPLATE = Path(__file__).parent / "template"

_ENTRY = """
[[lessons]]
id = "{id}"
title = "{title}"
minutes = 10
source = "An example. Put the link to your incident here."
kind = "reproduced"
notebook = "{notebook}"
"""


def add_lesson(folder: Path, lesson_id: str) -> list[Path]:
    """Gives the files written. If anything fails, the folder is left as it was."""
    folder, lesson_id = folder.expanduser().resolve(), unicodedata.normalize("NFC", lesson_id)
    if not ID.fullmatch(lesson_id):
        raise UserError(f"The lesson id {lesson_id!r} {ID_RULE}. Try one like ragged_rewards.")
    files = _new_files(folder, lesson_id)
    if taken := [path for path in files if path.exists() and path.name != MANIFEST]:
        raise UserError(f"{taken[0]} already exists. Move it, or pick another lesson id.")
    manifest = folder / MANIFEST
    before = {path: path.read_bytes() if path.exists() else None for path in files}
    try:
        for path, text in files.items():
            write_whole(path, text.encode())
        course = load_course(manifest)
        refresh_notebook(course, course.lesson(lesson_id).notebook)
    except BaseException:
        for path, data in before.items():
            path.unlink(missing_ok=True) if data is None else write_whole(path, data)
        raise
    written = list(files)
    for page in (course.start, *course.pages):
        cells = read_notebook(folder / page)["cells"]
        shows_progress = any(list(first_arguments(cell, "overview")) for cell in cells)
        if (refresh_notebook if shows_progress else regenerate)(course, page):
            written.append(folder / page)
    return list(dict.fromkeys(written))


def _new_files(folder: Path, lesson_id: str) -> dict[Path, str]:
    files = {}
    if (folder / MANIFEST).exists():
        course = load_course(folder)
        if lesson_id.casefold() in map(str.casefold, course.outline):
            raise UserError(f"This course already has a lesson {lesson_id!r}. Pick another id.")
        saved = (folder / MANIFEST).read_bytes()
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
    manifest += _ENTRY.format(id=lesson_id, title=title, notebook=notebook)
    lesson = (
        _template("lesson.ipynb").replace("LESSON_TITLE", title).replace("LESSON_ID", lesson_id)
    )
    return files | {
        folder / MANIFEST: manifest.replace("\n", newline),
        folder / notebook: lesson,
        folder / "exercises" / f"{lesson_id}.py": _template("exercises/lesson.py"),
    }


def _template(name: str) -> str:
    return (TEMPLATE / name).read_text(encoding="utf-8")
