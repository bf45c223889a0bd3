"""Load an exercise file, and grade an answer with its check."""

import linecache
import sys
import types
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tdtutor.checking import Trial, current_trial
from tdtutor.checks.follow.drawing import Drawer
from tdtutor.course.files import decode_source
from tdtutor.course.sources import source_of
from tdtutor.errors import UserError
from tdtutor.lesson.running import failure, run
from tdtutor.records import Grade, Outcome
from tdtutor.trace.elements.pieces import Description


@dataclass(frozen=True)
class Definition:
    check: Callable[[Any], object]
    hints: tuple[str, ...]
    solution: Any
    solution_source: str
    debrief: str
    wrong: tuple[Any, ...]
    diagnoses: bool = True


def load_definition(path: Path) -> Definition:
    if not path.is_file():
        raise UserError(f"{path} is missing. In a workspace, `tdtutor start` restores it.")
    names = _execute(path)
    needs: dict[str, tuple[Any, str]] = {
        "check": (callable, "a function that takes the learner's answer"),
        "HINTS": (lambda v: _is_list(v) and all(isinstance(h, str) for h in v), "a list of texts"),
        "SOLUTION": (source_of, "a function or class defined in this file"),
        "DEBRIEF": (lambda v: isinstance(v, str), "a text"),
        "WRONG": (_is_list, "a list of tempting wrong answers"),
    }
    for name, (is_valid, description) in needs.items():
        if not is_valid(names.get(name)):
            raise UserError(f"{path.name} must define {name}: {description}.")
    return Definition(
        check=names["check"],
        hints=tuple(names["HINTS"]),
        solution=names["SOLUTION"],
        solution_source=source_of(names["SOLUTION"]) or "",
        debrief=names["DEBRIEF"].strip(),
        wrong=tuple(names["WRONG"]),
        diagnoses=bool(names.get("DIAGNOSE", True)),
    )


def grade(
    definition: Definition, answer: object, trial: Trial | None = None, drawer: Drawer | None = None
) -> Grade:
    def check() -> None:
        definition.check(answer)

    trial = trial or Trial()
    token = current_trial.set(trial)
    try:
        outcome = run(check, _failure, drawer=drawer)
    finally:
        current_trial.reset(token)
    if not definition.diagnoses:
        outcome = replace(outcome, finding=None)
    return Grade(outcome, trial.passed, trial.label, trial.inputs, trial.hints)


def with_picture(definition: Definition, answer: object, failed: Grade) -> Grade:
    """The check runs again to be drawn, so that no verdict waits for a picture or rests on one."""
    trial = Trial()
    drawer = Drawer(answer, Description(), is_wanted=lambda: trial.passed == failed.cases_passed)
    again = grade(definition, answer, trial, drawer)
    if (again.outcome.status, again.failed_case) != (failed.outcome.status, failed.failed_case):
        return failed
    # Unless the check marked them, the first dim may not be rows, and mixing along it may be meant.
    picture = drawer.picture(definition.diagnoses and not drawer.has_marked_arguments)
    return replace(failed, outcome=replace(failed.outcome, elements=picture))


def own_labels(definition: Definition) -> list[str]:
    """The labels of the cases when the solution is checked, which owe nothing to any learner."""
    trial = Trial()
    grade(definition, definition.solution, trial)
    return trial.labels


def _failure(error: BaseException) -> Outcome:
    outcome = failure(error)
    is_checks_own = outcome.status == "wrong" and outcome.line is None
    return replace(outcome, finding=None) if is_checks_own else outcome


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0


def _execute(path: Path) -> dict[str, Any]:
    """Run the file afresh, leaving no bytecode in the course.

    The "frozen" name marks its frames as library code, so that a failure points at the learner's
    line and never at the check's.
    """
    source = decode_source(path.read_bytes())
    if "\ufffd" in source:
        garbled = f"Some letters of exercises/{path.name} are not UTF-8, and show as \ufffd."
        warnings.warn(f"{garbled} Save it as UTF-8, or give it a coding line.", stacklevel=1)
    filename = f"<frozen exercises/{path.name}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    module = types.ModuleType(f"tdtutor_exercise_{path.stem}")
    sys.modules[module.__name__] = module
    try:
        exec(compile(source, filename, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        problem = f"{type(error).__name__}: {error}"
        raise UserError(f"exercises/{path.name} does not load. Mend it: {problem}") from error
    finally:
        # Unlisted, its classes reach worker processes by value.
        del sys.modules[module.__name__]
    return vars(module)
