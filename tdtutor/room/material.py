"""What the course's folder adds to the learners' events: titles, options, hints and notes."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tdtutor.course import notebooks
from tdtutor.course.files import decode
from tdtutor.course.hints import first_hint
from tdtutor.course.manifest import FACILITATOR_NOTES, Course, Lesson
from tdtutor.course.membership import question_key
from tdtutor.errors import UserError
from tdtutor.lesson.drills import catalogue
from tdtutor.lesson.drills.catalogue import Drill
from tdtutor.lesson.drills.operators import KINDS
from tdtutor.lesson.predicting import PREDICTION_MIME
from tdtutor.render.lessons import letter
from tdtutor.room.learners import Place, Snag


@dataclass(frozen=True)
class Question:
    lesson: str
    text: str
    options: tuple[str, ...] = ()
    answer: str = ""  # its letter
    why: str = ""

    @property
    def key(self) -> str:
        return question_key(self.lesson, self.text)

    def option(self, name: str) -> str:
        return next((text for at, text in enumerate(self.options) if letter(at) == name), "")


class Material:
    """Reads the course, and runs none of it. With no course, things go by their ids."""

    def __init__(self, course: Course | None) -> None:
        self.course = course
        self.lessons = {lesson.id: lesson for lesson in course.lessons} if course else {}
        self._questions: dict[str, list[Question]] = {}
        self._hints: dict[tuple[str, str], str] = {}

    @cached_property
    def drills(self) -> dict[str, Drill]:
        drills = catalogue.course_drills(self.course)[0] if self.course else []
        return {drill.id: drill for drill in drills}

    def title(self, place: Place) -> str:
        """A drill's says nothing of its bug, since learners see it too."""
        if place.kind == "drill":
            drill = self.drills.get(place.id)
            return f"Drill in {drill.program}" if drill else f"Drill {place.id}"
        if lesson := self.lessons.get(place.id):
            return f"{list(self.lessons).index(place.id) + 1}. {lesson.title}"
        return place.id

    def questions(self, lesson: str) -> list[Question]:
        if self.course is None or lesson not in self.lessons:
            return []
        if lesson not in self._questions:
            self._questions[lesson] = _questions(self.course.folder, self.lessons[lesson])
        return self._questions[lesson]

    def question(self, lesson: str, key: str) -> Question | None:
        return next((each for each in self.questions(lesson) if each.key == key), None)

    def hint(self, snag: Snag) -> str:
        """The first that the learner gets when they ask."""
        if snag.place.kind == "drill":
            drill = self.drills.get(snag.place.id)
            return KINDS[drill.bug.kind].hint if drill and drill.bug.kind in KINDS else ""
        lesson, key = self.lessons.get(snag.place.id), (snag.exercise, snag.hint)
        if not (self.course and lesson and snag.exercise in lesson.exercises):
            return ""
        if key not in self._hints:
            self._hints[key] = first_hint(self.course.exercise_file(snag.exercise), snag.hint)
        return self._hints[key]

    def notes(self, place: Place) -> list[str]:
        """For the lead alone. A note may begin with a `**Label:**`."""
        if place.kind == "lesson":
            return self._lesson_notes.get(place.id, [])
        if not (drill := self.drills.get(place.id)):
            return []
        bug, kind = drill.bug, KINDS.get(drill.bug.kind)
        planted, sound = (" ".join(text.split()) for text in (bug.planted, bug.sound))
        change = f"`{planted}` should be `{sound}`" if planted else f"`{sound}` is missing"
        by_hand = [f"**By hand:** {kind.by_hand}"] if kind else []
        return [f"**The bug, of the kind {bug.kind}:** In `{bug.function}`, {change}.", *by_hand]

    @cached_property
    def _lesson_notes(self) -> dict[str, list[str]]:
        """Under each heading that ends in a lesson's id, its bullets and paragraphs."""
        if not self.course or not (path := self.course.folder / FACILITATOR_NOTES).is_file():
            return {}
        _, *parts = re.split(r"(?m)^ *#+\s.*?([\w-]+)\W*?$", decode(path.read_bytes(), "replace"))
        notes = {}
        for lesson, section in zip(parts[::2], parts[1::2], strict=True):
            items = re.split(r"(?m)^\s*(?:[-*+]\s|$)", section)
            notes[lesson] = [" ".join(item.split()) for item in items if item.strip()]
        return notes


def _questions(folder: Path, lesson: Lesson) -> list[Question]:
    """A lesson that has no stored outputs still gives its questions, without their options."""
    questions = {}
    with suppress(UserError, OSError):
        for cell in notebooks.read_notebook(folder / lesson.notebook)["cells"]:
            for text in filter(None, notebooks.first_arguments(cell, "predict")):
                questions[text] = Question(lesson.id, text)
            for output in cell.get("outputs", []):
                match output.get("data", {}).get(PREDICTION_MIME):
                    case {"question": text, "options": options, "answer": answer, "why": why}:
                        facts = tuple(options), letter(answer), why
                        questions[text] = Question(lesson.id, text, *facts)
    return list(questions.values())
