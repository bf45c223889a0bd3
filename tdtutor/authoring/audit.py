"""Runs in a lesson's kernel after its last cell: do the exercises grade rightly?"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tdtutor.course.current import current_course
from tdtutor.errors import UserError
from tdtutor.lesson.exercises import first_results
from tdtutor.lesson.grading import Definition, grade, load_definition

_BROKEN_CODE = ("NameError", "ImportError", "ModuleNotFoundError")


def write_audit(exercise_ids: list[str], namespace: dict[str, Any], report: str) -> None:
    course = current_course()
    found = []
    for name in exercise_ids:
        try:
            definition = load_definition(course.exercise_file(name))
            found += [(name, *problem) for problem in _audit(name, definition, namespace)]
        except UserError as error:
            found.append((name, "exercise-file", str(error)))
    Path(report).write_text(json.dumps(found), encoding="utf-8")


def _audit(
    name: str, definition: Definition, namespace: dict[str, Any]
) -> Iterator[tuple[str, str]]:
    if name not in first_results:
        yield (
            "manifest",
            f"No cell checks the exercise {name!r}. Add exercise({name!r}).check(...).",
        )
    elif first_results[name].passed:
        yield "starter-passes", f"The starter of {name!r} passes. Plant the bug, or add a case."
    elif (why := first_results[name].outcome.text).startswith("NameError"):
        yield "starter-broken", f"The starter of {name!r} fails for no good reason: {why}. Fix it."

    if not (result := grade(definition, definition.solution)).passed:
        why = f"{result.failed_case}: {result.outcome.text}"
        yield "solution-fails", f"The solution of {name!r} fails its check, on {why}"
    elif why := _pasted_failure(definition, namespace):
        yield (
            "solution-fails",
            (
                f"The solution of {name!r} fails when pasted into the notebook: {why}. "
                "It may use only the names that the notebook defines."
            ),
        )

    for number, wrong in enumerate(definition.wrong, 1):
        label = f"Wrong answer {number} of {name!r} ({getattr(wrong, '__name__', 'unnamed')})"
        outcome = grade(definition, wrong).outcome
        if outcome.status == "ok":
            yield (
                "wrong-accepted",
                f"{label} is accepted. Add a case that tells it from the solution.",
            )
        elif outcome.text.startswith(_BROKEN_CODE):
            yield "exercise-file", f"{label} fails for no good reason: {outcome.text}. Mend it."


def _pasted_failure(definition: Definition, namespace: dict[str, Any]) -> str:
    pasted = dict(namespace)
    try:
        exec(definition.solution_source, pasted)
        result = grade(definition, pasted[definition.solution.__name__])
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return "" if result.passed else result.outcome.text
