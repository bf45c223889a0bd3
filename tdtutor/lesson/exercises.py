"""`exercise`: check a learner's answer, with stepped hints and a solution."""

from collections import Counter
from typing import Any

from tdtutor.course.current import current_course, current_workspace, record
from tdtutor.course.manifest import suggestion
from tdtutor.course.sources import fingerprints, source_of
from tdtutor.errors import UserError
from tdtutor.lesson.grading import grade, load_definition
from tdtutor.records import Grade
from tdtutor.render import lessons
from tdtutor.render.view import View

# For the kernel's life, so that running the exercise's cell again does not start the hints over.
_hints_given: Counter[str] = Counter()

# Whether the first answer checked in this kernel passed; `tdtutor author check` reads it.
first_results: dict[str, bool] = {}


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
        self._definition = load_definition(course.exercise_file(id))
        self._workspace = current_workspace()

    def check(self, function: Any) -> "Verdict":
        """Try the answer on several inputs. A wrong answer raises nothing."""
        if not callable(function):
            raise UserError(
                f"check needs the function itself, but got a {type(function).__name__}. "
                "Write .check(name), with no brackets after the name."
            )
        result = grade(self._definition, function)
        first_results.setdefault(self.id, result.passed)
        is_attempt = result.passed or not self._is_starter(function)
        warning = self._record("check", passed=result.passed) if is_attempt else ""
        return Verdict(self, result, self._definition.debrief, warning)

    def hint(self) -> lessons.Note:
        """One hint more than last time."""
        hints = self._definition.hints
        _hints_given[self.id] = min(_hints_given[self.id] + 1, len(hints))
        self._record("hint", number=_hints_given[self.id])
        return lessons.hints_note(hints, _hints_given[self.id])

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

    def _is_starter(self, function: Any) -> bool:
        """Run All checks the untouched starter, which is no attempt."""
        mark = next(fingerprints(source_of(function) or ""), None)
        return self._workspace is not None and mark in self._workspace.state().starters


class Verdict(View):
    def __init__(self, exercise: Exercise, result: Grade, debrief: str, warning: str) -> None:
        self.passed = result.passed
        self._exercise = exercise
        self._result = result
        self._warning = warning
        self._solved = lessons.solved_note(result, debrief, warning)

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        if self.passed:
            return repr(self._solved)
        return lessons.unsolved_text(self._result, self._warning)

    def html(self) -> str:
        if self.passed:
            return self._solved.html()
        return lessons.unsolved_html(self._result, self._warning)

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, Any]:
        from tdtutor.lesson import widgets

        actions = {"Show a solution": lambda: self._exercise.solution().html()}
        if not self.passed:
            actions = {"Hint": lambda: self._exercise.hint().html()} | actions
        panel = widgets.action_panel(self.html(), actions)
        return super()._repr_mimebundle_() | widgets.view_of(panel)
