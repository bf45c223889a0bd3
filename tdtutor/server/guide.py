"""Searching the field guide: `explain`, and the lessons' own tables of symptoms."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from tdtutor.authoring.generated import symptom_rows
from tdtutor.course.manifest import Course, Lesson
from tdtutor.course.notebooks import read_notebook
from tdtutor.errors import UserError
from tdtutor.render import markup
from tdtutor.server.controls import button, note

MOST_ROWS = 8
LONGEST_QUESTION = 30  # words; anything longer is a paste, where stray words mean nothing
_COMMON_WORDS = frozenset(
    re.findall(
        r"\w+",
        "a an and are as at be but by do does for from get gets got has have how i in is it its "
        "me my no not of on or so that the then there this to was what when why with",
    )
)


@dataclass(frozen=True)
class Symptom:
    """A row of a lesson's `symptoms` table."""

    seen: str
    cause: str
    check: str
    lesson: Lesson


def search_html(text: str, course: Course) -> str:
    symptoms = list(_symptoms(course))
    if not text.strip():
        return _table("All that the lessons cover", symptoms, course)
    return _table("From the lessons", matching_symptoms(text, symptoms), course) or note("Nothing")


def matching_symptoms(text: str, symptoms: list[Symptom]) -> list[Symptom]:
    """The rows whose message is in the text; then, for a few words, the rows that share most."""
    plain = _plain(text)
    quoted = [symptom for symptom in symptoms if _is_quoted(symptom, plain)]
    if quoted or len(text.split()) > LONGEST_QUESTION:
        return quoted
    asked = _stems(text)

    def shared(symptom: Symptom) -> tuple[int, int]:
        row = f"{symptom.seen} {symptom.cause} {symptom.check} {symptom.lesson.title}"
        return len(asked & _stems(row)), len(asked & _stems(symptom.seen))

    most = max((shared(symptom)[0] for symptom in symptoms), default=0)
    best = [symptom for symptom in symptoms if shared(symptom)[0] == most]
    return sorted(best, key=shared, reverse=True)[:MOST_ROWS] if 2 * most > len(asked) else []


def _symptoms(course: Course) -> Iterator[Symptom]:
    for lesson in course.lessons:
        with suppress(UserError):  # a deleted or damaged lesson costs only its own rows
            for _, row in symptom_rows(read_notebook(course.folder / lesson.notebook)):
                seen, cause, check, *_ = [cell.replace(r"\|", "|") for cell in (*row, "", "", "")]
                yield Symptom(seen, cause, check, lesson)


def _is_quoted(symptom: Symptom, plain_text: str) -> bool:
    """A row quotes a message in backticks, with … for the parts that vary."""
    message = re.match(r"`([^`]+)`", symptom.seen)
    pieces = [_plain(piece) for piece in re.split(r"…|\.\.\.", message[1])] if message else []
    # A row may also start with a name in backticks, which many a traceback has by chance.
    return len(" ".join(pieces).split()) > 1 and all(piece in plain_text for piece in pieces)


def _plain(text: str) -> str:
    return " ".join(re.sub(r"\d+", "0", text.casefold()).split())


def _stems(text: str) -> set[str]:
    words = set(re.findall(r"[^\W\d_]+", text.casefold())) - _COMMON_WORDS
    return {re.sub(r"(?<=...)(ing|ed|es|e|s)$", "", word) for word in words}


def _lesson_link(lesson: Lesson, course: Course) -> str:
    label = f"{course.lessons.index(lesson) + 1}. {markup.prose(lesson.title)}"
    return button(label, "open", lesson.notebook)


def _table(heading: str, symptoms: list[Symptom], course: Course) -> str:
    rows = "".join(
        f"<tr><td>{markup.prose(one.seen)}</td><td>{markup.prose(one.cause)}</td>"
        f"<td>{markup.prose(one.check)}</td><td>{_lesson_link(one.lesson, course)}</td></tr>"
        for one in symptoms
    )
    names = ("Message or symptom", "Likely cause", "First thing to check", "Lesson")
    head = "".join(f"<th>{name}</th>" for name in names)
    return rows and f"<h3>{heading}</h3><table><tr>{head}</tr>{rows}</table>"
