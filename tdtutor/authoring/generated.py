"""Markdown cells that are written from the course, so that they cannot drift from it."""

import posixpath
import re
from collections.abc import Callable, Iterator
from itertools import groupby
from urllib.parse import quote

from tdtutor.course.manifest import Course, Lesson
from tdtutor.course.notebooks import Cell, Notebook, read_notebook, tags_of, text_of

SYMPTOMS = "symptoms"


def generated_text(cell: Cell, course: Course, page: str) -> str | None:
    """What a cell of `page` should say, if it has one of the generators' tags."""
    tag = next((tag for tag in tags_of(cell) if tag in _GENERATORS), None)
    return _GENERATORS[tag](course, page) if tag and cell["cell_type"] == "markdown" else None


def symptom_rows(notebook: Notebook) -> Iterator[tuple[int, list[str]]]:
    """The body of each table in a cell tagged `symptoms`, with the cell's index."""
    for index, cell in enumerate(notebook["cells"]):
        if SYMPTOMS in tags_of(cell):
            lines = [line.strip() for line in text_of(cell["source"]).splitlines()]
            for row in [line for line in lines if line.startswith("|")][2:]:
                yield index, [part.strip() for part in re.split(r"(?<!\\)\|", row)[1:-1]]


def _lessons(course: Course, page: str) -> str:
    numbers = {lesson.id: str(number) for number, lesson in enumerate(course.lessons, 1)}
    blocks = []
    for part, lessons in groupby(course.lessons, lambda lesson: lesson.part):
        rows = [
            [
                numbers[lesson.id],
                _link(lesson.title, lesson, page),
                f"`{lesson.id}`",
                str(lesson.minutes),
                ", ".join(numbers[need] for need in lesson.needs) or "nothing",
            ]
            for lesson in lessons
        ]
        blocks += [f"### {_literal(part)}"] * bool(part)
        blocks.append(_table(["", "Lesson", "Id", "Minutes", "Take first"], rows))
    if short := [course.lesson(name) for name in course.short_path]:
        links = ", then ".join(_link(f"lesson {numbers[one.id]}", one, page) for one in short)
        blocks.append(f"**Short of time?** In {_minutes(short)} minutes, take {links}.")
    for path in course.paths:
        chosen = [course.lesson(name) for name in path.lessons]
        links = ", ".join(_link(numbers[one.id], one, page) for one in chosen)
        blocks.append(
            f"**{_literal(path.title)}**, in {_minutes(chosen)} minutes: lessons {links}."
        )
    return "\n\n".join(blocks)


def _minutes(lessons: list[Lesson]) -> int:
    return sum(lesson.minutes for lesson in lessons)


def _field_guide(course: Course, page: str) -> str:
    rows = [
        [*row, _link(f"{number}. {lesson.title}", lesson, page)]
        for number, lesson in enumerate(course.lessons, 1)
        for _, row in symptom_rows(read_notebook(course.folder / lesson.notebook))
    ]
    rest = ["Likely cause", "First thing to check", "Lesson"]
    raised = [row for row in rows if row[0].startswith("`")]
    silent = [row for row in rows if not row[0].startswith("`")]
    sections = [
        f"## Error messages\n\n{_table(['Message', *rest], raised)}" * bool(raised),
        f"## Symptoms\n\n{_table(['Symptom', *rest], silent)}" * bool(silent),
    ]
    return "\n\n".join(filter(None, sections))


def _link(label: str, lesson: Lesson, page: str) -> str:
    target = posixpath.relpath(lesson.notebook, posixpath.dirname(page) or ".")
    return f"[{_literal(label)}]({quote(target)})"


def _literal(label: str) -> str:
    text = re.sub(r"[\\\[\]|*<>&$]|(?<!\w)_", lambda mark: f"&#{ord(mark[0])};", label)
    return " ".join(text.split())


def _table(headings: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, [":--"] * len(headings), *rows))


_GENERATORS: dict[str, Callable[[Course, str], str]] = {
    "generated-lessons": _lessons,
    "generated-field-guide": _field_guide,
}
