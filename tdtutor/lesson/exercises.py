"""`exercise`: check a learner's answer, with stepped hints and a solution."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tdtutor.course import notebooks
from tdtutor.course.current import current_course, current_workspace, record
from tdtutor.course.hints import hint_field
from tdtutor.course.manifest import suggestion
from tdtutor.course.sources import fingerprints
from tdtutor.errors import UserError
from tdtutor.lesson.definitions import definitions_behind, fingerprint_of
from tdtutor.lesson.grading import grade, load_definition, own_labels, with_picture
from tdtutor.records import Grade
from tdtutor.render import lessons
from tdtutor.render.facts import Facts
from tdtutor.render.markup import clip
from tdtutor.render.view import View

LONGEST_CASE = 200  # characters of a label that progress keeps


@dataclass
class _History:
    answer: Any = None  # the last that was checked
    fitting_hints: tuple[str, ...] = ()  # written for the way that it failed
    hints_given: set[str] = field(default_factory=set)
    own_labels: list[str] | None = None


# For the kernel's life, so that running the exercise's cell again does not start the hints over.
_histories: defaultdict[str, _History] = defaultdict(_History)

# How the first answer checked in this kernel fared; `tdtutor author check` reads it.
first_results: dict[str, Grade] = {}


def exercise(id: str) -> "Exercise":
    """An exercise of the course that this notebook is in."""
    return Exercise(id)


class Exercise:
    def __init__(self, id: str) -> None:
        course = current_course()
        owners = {name: lesson for lesson in course.lessons for name in lesson.exercises}
        if not isinstance(id, str) or id not in owners:
            raise UserError(
                f"The course {course.id!r} has no exercise {id!r}. {suggestion(str(id), owners)}"
            )
        self.id = id
        self._lesson = owners[id].id
        self._notebook = course.folder / owners[id].notebook
        self._file = course.exercise_file(id)
        self._definition = load_definition(self._file)
        self._workspace = current_workspace()

    def check(self, function: Any) -> "Verdict":
        """Try the answer on several inputs. A wrong answer raises nothing."""
        if not callable(function):
            raise UserError(
                f"check needs the function itself, but got a {type(function).__name__}. "
                "Write .check(name), with no brackets after the name."
            )
        result = grade(self._definition, function)
        first_results.setdefault(self.id, result)
        _histories[self.id].answer, _histories[self.id].fitting_hints = function, result.hints
        if result.passed:
            warning = self._record("check", passed=True)
            note = lessons.solved_note(result, self._definition.debrief, warning)
            return Verdict(self, True, note)
        is_starter = self._is_starter(function)
        warning = "" if is_starter else self._record("check", passed=False, **self._failure(result))
        if not is_starter:
            result = with_picture(self._definition, function, result)
        return Verdict(self, False, lessons.Unsolved(result, is_starter, warning))

    def hint(self) -> lessons.Note:
        """One hint more than last time, from those that fit the last failure."""
        history = _histories[self.id]
        hints = history.fitting_hints or self._definition.hints
        unread = (number for number, hint in enumerate(hints, 1) if hint not in history.hints_given)
        shown = next(unread, len(hints))
        history.hints_given.update(hints[:shown])
        self._record("hint", number=len(history.hints_given))
        return lessons.hints_note(hints, shown)

    def solution(self) -> lessons.Note:
        self._record("solution")
        return lessons.solution_note(self._definition.solution_source)

    @property
    def reference(self) -> Any:
        """The solution itself, for a lesson that runs it as a yardstick without showing it."""
        return self._definition.solution

    def __repr__(self) -> str:
        return f"exercise({self.id!r}): use .check(function), .hint() or .solution()"

    def _record(self, event: str, **fields: Any) -> str:
        return record(self._workspace, event, lesson=self._lesson, exercise=self.id, **fields)

    def _failure(self, result: Grade) -> dict[str, str]:
        """For a workshop's lead. A label can quote the answer's output, and is then left out."""
        history, case = _histories[self.id], result.failed_case
        if case and self._workspace:
            if history.own_labels is None:
                history.own_labels = own_labels(self._definition)
            case = case if case in history.own_labels else f"case {result.cases_passed + 1}"
        return {"case": clip(str(case), LONGEST_CASE)} | hint_field(self._file, result.hints)

    def _is_starter(self, function: Any) -> bool:
        """Run All checks the untouched starter, which is no attempt."""
        # Work on an earlier exercise is no attempt at this one, though this one may call it.
        others = [each.answer for id, each in _histories.items() if id != self.id]
        helpers = definitions_behind([function], leaving_out=others)
        return set(map(fingerprint_of, [function, *helpers])) <= self._starters()

    def _starters(self) -> set[str]:
        """Fingerprints of the definitions that the lesson came with."""
        with suppress(UserError):
            if self._workspace:
                return set(self._workspace.state().starters)
            cells = notebooks.code_cells(notebooks.read_notebook(self._notebook))
            sources = (notebooks.text_of(cell["source"]) for cell in cells)
            return {mark for source in sources for mark in fingerprints(source)}
        return set()


class Verdict(View):
    def __init__(self, exercise: Exercise, passed: bool, message: View) -> None:
        self.passed = passed
        self._exercise = exercise
        self._message = message

    def __bool__(self) -> bool:
        return self.passed

    def facts(self) -> Facts | None:
        return self._message.facts()

    def __repr__(self) -> str:
        return repr(self._message)

    def html(self) -> str:
        return self._message.html()

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, Any]:
        from tdtutor.lesson import widgets

        actions = {"Show a solution": lambda: self._exercise.solution().html()}
        if not self.passed:
            actions = {"Hint": lambda: self._exercise.hint().html()} | actions
        panel = widgets.action_panel(self.html(), actions)
        return super()._repr_mimebundle_() | widgets.view_of(panel)
