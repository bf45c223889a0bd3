"""Searching the field guide: `explain`, and the lessons' own tables of symptoms."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from tdtutor.authoring.generated import symptom_rows
from tdtutor.course.manifest import Course, Lesson
from tdtutor.course.notebooks import read_notebook
from tdtutor.errors import UserError
from tdtutor.pasted import Explanation, explain, search
from tdtutor.render import markup
from tdtutor.server.controls import button, note

MOST_ROWS = 8
LONGEST_PASTE = 2 * 2**20  # characters
LONGEST_QUESTION = 30  # words; anything longer is a paste, where stray words mean nothing
_LIVE = "On live data, `tdtutor.diagnose()`, `watch()` and `check_batch()` can tell you more."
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
    if len(text) > LONGEST_PASTE:
        raise UserError("That paste is too long to search. Paste only the last traceback.")
    symptoms = list(_symptoms(course))
    if not text.strip():
        return _table("All that the lessons cover", symptoms, course)
    rows = _table("From the lessons", matching_symptoms(text, symptoms), course)
    cards = "".join(_card(found, course) for found in search(text))
    if not rows and not cards:
        return note(
            "Nothing matches. For an error, paste its last line too. For wrong numbers, try a "
            f"word or two, or empty the box to see every symptom. {_LIVE}"
        )
    # Words that are no part of a message describe a symptom, which the lessons know best.
    found = cards + rows if explain(text) else rows + cards
    return found + note(f"This is a match on text, so treat it as a lead. {_LIVE}")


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


def _lesson_link(lesson: Lesson, course: Course, lead: str = "") -> str:
    label = f"{lead}{course.lessons.index(lesson) + 1}. {markup.prose(lesson.title)}"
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


def _card(found: Explanation, course: Course) -> str:
    is_singled_out = len(found.causes) > 1 and any(cause.is_likely for cause in found.causes)
    causes = ""
    for cause in found.causes:
        lessons = course.lessons_for(cause.rule)
        links = ", ".join(_lesson_link(lesson, course, "Lesson ") for lesson in lessons)
        links = links or markup.faint("No lesson covers this cause.")
        lead = "<b>Likeliest here:</b> " * (is_singled_out and cause.is_likely)
        causes += f"<li>{lead}{markup.prose(cause.text)} {links}</li>"
    facts = "".join(
        f"<div>{markup.text(label)}: {markup.code(value)}</div>" for label, value in found.facts
    )
    sections = {
        "What it means": markup.prose(found.means) + facts,
        "Possible causes" if len(found.causes) > 1 else "Usual cause": f"<ul>{causes}</ul>",
        "What to check": markup.prose(found.check),
    }
    body = "".join(f"<dt>{name}</dt><dd>{html}</dd>" for name, html in sections.items())
    source = f"{markup.text(found.library)}: {'' if found.is_quoted else 'a message such as'}"
    return (
        f"<article><small>{source.removesuffix(': ')}</small>"
        f"<pre>{markup.text(found.message)}</pre><dl>{body}</dl></article>"
    )
