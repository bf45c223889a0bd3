"""Checks of a notebook as it is stored: what nbval cannot see."""

import json
import re
import unicodedata
from collections.abc import Iterator
from html import unescape
from pathlib import Path
from typing import Any

import nbformat
from nbval.plugin import find_comment_markers, find_metadata_tags

from tdtutor.authoring.generated import generated_text, symptom_rows
from tdtutor.authoring.links import broken_links
from tdtutor.authoring.predictions import giveaway
from tdtutor.authoring.problems import Problem, cell_name
from tdtutor.authoring.refreshing import errors_of
from tdtutor.authoring.unwritten import unwritten_places
from tdtutor.course.manifest import Course, Lesson
from tdtutor.course.notebooks import (
    PAUSE,
    WIDGET_MIME_PREFIX,
    Cell,
    Notebook,
    asks_prediction,
    tags_of,
    text_of,
)

REFRESH = "Run `tdtutor author refresh`."

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_ROOTS = "home|Users|root|tmp|var|private|opt|usr|mnt|srv|data|scratch|nix|app|work\\w*|builds?"
_MACHINE_PATH = re.compile(
    r"(?<![\w/.:<~-])"
    rf"(?:/(?:{_ROOTS})/[\w.@-]|~/[\w.]|[A-Za-z]:(?:\\+|/)[\w .-]+[\\/]|(?:/[\w.@-]+){{2,}}\.py\b)"
    r"[^\s'\"<>]*"
)


def stored_problems(course: Course, name: str, notebook: Notebook) -> Iterator[Problem]:
    for index, cell in enumerate(notebook["cells"]):
        for kind, message in _cell_problems(course, name, cell):
            yield Problem(kind, message, cell_name(notebook, index))
        if asks_prediction(cell) and PAUSE not in tags_of(cell):
            message = f"It has no `{PAUSE}` tag, so what follows it is not hidden."
            yield Problem("no-pause", message, cell_name(notebook, index), is_note=True)
    if "widgets" in notebook["metadata"]:
        yield Problem("widget-view", f"It stores widget state, which reopens dead. {REFRESH}")
    if lesson := course.lesson_in(name):
        yield from _title_problems(lesson, notebook)
        yield from _symptom_problems(notebook)
        yield from unwritten_places(course, lesson, notebook)


def format_problem(path: Path) -> Problem | None:
    try:
        nbformat.validate(json.loads(path.read_text(encoding="utf-8")))
    except (ValueError, nbformat.ValidationError) as error:
        reason = str(error).partition("\n")[0]
        return Problem("unreadable", f"Jupyter cannot read it: {reason}. {REFRESH}")
    return None


def _cell_problems(course: Course, name: str, cell: Cell) -> Iterator[tuple[str, str]]:
    source = text_of(cell["source"])
    if cell["cell_type"] == "markdown":
        for message in broken_links(source, course.folder / name, course.folder):
            yield "broken-link", message
        if generated_text(cell, course, name) not in (None, source):
            yield "stale-page", f"This generated cell no longer matches the course. {REFRESH}"
    if cell["cell_type"] != "code" or not source.strip():
        return
    if reason := giveaway(cell):
        yield "spoiler", f"The prediction gives itself away: {reason}. {REFRESH}"
    markers = dict([*find_metadata_tags(cell["metadata"]), *find_comment_markers(source)])
    if markers.get("skip"):
        yield "never-run", "It is marked to be skipped, so it is never run. Remove the marker."
    elif cell["execution_count"] is None:
        yield "never-run", f"It was never run, so nbval compares nothing. {REFRESH}"
    elif markers.get("check_exception") and not errors_of(cell):
        yield (
            "error-gone",
            "It is tagged raises-exception, but stores no error. Mend it or untag it.",
        )
    if markers.get("check") is False:
        yield (
            "ignored",
            "Its output is marked to be ignored. Seed or round it, and drop the marker.",
        )
    outputs = cell["outputs"]
    if any(mime.startswith(WIDGET_MIME_PREFIX) for o in outputs for mime in o.get("data", ())):
        yield (
            "widget-view",
            f'It stores a widget view, which reopens as "model not found". {REFRESH}',
        )
    if path := _MACHINE_PATH.search("\n".join(map(_output_text, outputs))):
        advice = f"Print no paths and silence warnings that hold one. {REFRESH}"
        yield "machine-path", f"Its output holds a machine's path, {path[0][:80]}. {advice}"


def _output_text(output: dict[str, Any]) -> str:
    shown = [value for mime, value in output.get("data", {}).items() if mime.startswith("text/")]
    parts = [output.get("text", ""), output.get("evalue", ""), *output.get("traceback", []), *shown]
    return _COLOUR.sub("", "\n".join(map(text_of, parts)))


def _title_problems(lesson: Lesson, notebook: Notebook) -> Iterator[Problem]:
    prose = "\n".join(
        text_of(c["source"]) for c in notebook["cells"] if c["cell_type"] == "markdown"
    )
    heading = re.search(r"^# (.*)", unicodedata.normalize("NFC", prose), re.MULTILINE)
    if not heading or lesson.title not in unescape(heading[1]):
        yield Problem(
            "manifest",
            f"course.toml gives the title {lesson.title!r}, but the notebook's heading is "
            f"{heading[1] if heading else 'missing'!r}. Make them agree.",
            cell_name(notebook, 0) if notebook["cells"] else "",
        )


def _symptom_problems(notebook: Notebook) -> Iterator[Problem]:
    """A message that the field guide quotes must be one that the lesson really shows."""
    outputs = [output for cell in notebook["cells"] for output in cell.get("outputs", [])]
    shown = " ".join(" ".join(map(_output_text, outputs)).split())
    for index, row in symptom_rows(notebook):
        where = cell_name(notebook, index)
        if len(row) != 3:
            yield Problem("symptom", "A row needs a symptom, a cause and a thing to check.", where)
        elif quoted := re.match(r"`([^`]+)`", row[0]):
            for part in quoted[1].split("…"):
                if part.strip() not in shown:
                    advice = "Quote it as it is raised, with … for what varies."
                    yield Problem("symptom", f"No output says {part.strip()!r}. {advice}", where)
