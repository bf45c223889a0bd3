"""For authors: find which planted bugs show a symptom, and prove each drill."""

import ast
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from tdtutor.course.manifest import Course
from tdtutor.errors import UserError
from tdtutor.lesson.drills import behaviour, catalogue
from tdtutor.lesson.drills.behaviour import SEEDS
from tdtutor.lesson.drills.catalogue import Drill
from tdtutor.lesson.drills.notebook import program_cells
from tdtutor.lesson.drills.operators import Operator
from tdtutor.lesson.drills.planting import possible_bugs
from tdtutor.lesson.drills.symptoms import symptom_of
from tdtutor.lesson.drills.views import error_text

MOST_ALIKE = 2  # drills of one operator in one program

Problems = Iterator[tuple[str, str]]


def refresh(course: Course) -> Problems:
    """Plant every program's bugs anew. Yields the file and the reason for each unfit one."""

    def replant(program: Path) -> list[str]:
        catalogue.write_drills(program, survey(program))
        return []

    yield from _for_each_program(course, replant)


def prove(course: Course) -> Problems:
    """Yields the file and the reason for each unfit program and each drill that does not hold."""

    def disproofs(program: Path) -> list[str]:
        require_fit(catalogue.read_program(program))
        return list(filter(None, map(disproof, catalogue.read_drills(program))))

    yield from _for_each_program(course, disproofs)


def _for_each_program(course: Course, job: Callable[[Path], list[str]]) -> Problems:
    for program in catalogue.programs(course):
        try:
            messages = job(program)
        except UserError as error:
            messages = [str(error)]
        yield from ((f"{catalogue.FOLDER}/{program.name}", message) for message in messages)


def survey(program: Path) -> list[Drill]:
    source = catalogue.read_program(program)
    require_fit(source)
    drills: list[Drill] = []
    made: Counter[Operator] = Counter()
    seen = set()
    for operator, bug in possible_bugs(source):
        if made[operator] == MOST_ALIKE or not (symptom := symptom_of(source, bug)):
            continue
        if symptom.error and not re.search(operator.raises, symptom.error):
            continue
        # Meeting one message again with other numbers in it is little practice.
        wording = re.sub(r"\d+", "", symptom.error)
        likeness = (operator, wording) if wording else (bug.line, *symptom.now)
        if likeness not in seen:
            seen.add(likeness)
            made[operator] += 1
            drills.append(Drill(program.stem, source, bug, symptom))
    if not drills:
        raise UserError(
            "No planted bug changes what `main` returns for the worse, by a tenth or more. Return "
            "figures that depend on each step of the program, such as its losses."
        )
    return drills


def disproof(drill: Drill) -> str:
    """Takes the drill as a learner does: all its cells, a check, the fixed cell, a check.

    The fixed program is the sound one, which `require_fit` has run on every case. One will do here.
    """
    bug = drill.bug
    where = f"The {bug.kind} bug on line {bug.line}"
    broken, sound = program_cells(drill.planted), program_cells(drill.source)
    program = behaviour.load("\n".join(broken))
    shown, *_, resized = behaviour.cases(drill.source, program["main"])
    if not (difference := behaviour.difference_on(shown, program["main"], drill.source)):
        return f"{where} no longer changes what the notebook shows. {catalogue.REFRESH}"
    if (difference.actual.error is None) != drill.is_silent:
        return f"{where} no longer has the symptom that its notebook reports. {catalogue.REFRESH}"
    with behaviour.quiet():
        for cell in (cell for cell in sound if cell not in broken):
            exec(cell, program)
    if behaviour.difference_on(resized, program["main"], drill.source):
        return (
            f"{where} still fails the check once `{bug.function}` is fixed and its cell is run. "
            "Make objects inside `main`, so that none outlives a run."
        )
    return ""


def require_fit(source: str) -> None:
    # Drill notebooks import it too. It turns off the checks of distributions' arguments, which
    # moves the place where a NaN shows.
    import_module("torchrl.modules")
    try:
        tree = ast.parse(source)
        if not ast.get_docstring(tree):
            raise UserError("It has no docstring. Open it with one line that says what it does.")
        main = behaviour.load(source).get("main")
    except UserError:
        raise
    except (Exception, SystemExit) as error:
        raise UserError(f"It does not load. Fix it: {error_text(error)}") from error
    if not callable(main):
        raise UserError("It must define `main(seed)`, which returns a dict of numbers and curves.")
    if any(isinstance(each, ast.If) and "__name__" in ast.unparse(each.test) for each in tree.body):
        raise UserError("Take out its `if __name__` block: the notebook calls `main` itself.")
    runs = []
    for seed in SEEDS:
        runs.append(run := behaviour.sound_run(source, seed))
        if run.error:
            raise UserError(f"`main({seed})` must work, but gave {error_text(run.error)}")
        for name, values in run.figures.items():
            if not values or not all(map(math.isfinite, values)):
                raise UserError(f"`main({seed})` gives an empty or non-finite {name!r}. Fix it.")
    if not any(behaviour.differing(runs[0].figures, run.figures) for run in runs):
        raise UserError(
            "`main` returns the same for every seed, so copying its figures would pass the check. "
            "Draw its data from the seed."
        )
    if behaviour.first_difference(main, source):
        raise UserError(
            "Two runs of `main` with one seed differ. Seed every generator and env from `seed`, "
            "and keep no state between runs."
        )
    with register_optimizer_step_pre_hook(_round_differently):
        if behaviour.first_difference(main, source):
            raise UserError(
                "Rounding errors change its figures, so a right fix could fail the check. "
                "Train for fewer steps, or with a lower learning rate."
            )


def _round_differently(optimizer: torch.optim.Optimizer, *_: object) -> None:
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if (grad := parameter.grad) is not None and not grad.is_sparse:
                grad.copy_(grad.nextafter(2 * grad))
