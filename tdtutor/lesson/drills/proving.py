"""For authors: find which planted bugs show a symptom, and prove each drill."""

import ast
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from statistics import fmean, pstdev

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from tdtutor.course.manifest import Course
from tdtutor.errors import UserError
from tdtutor.lesson.drills import behaviour, catalogue
from tdtutor.lesson.drills.behaviour import SEEDS, SHOWN_SEED, Run
from tdtutor.lesson.drills.catalogue import Drill, Symptom
from tdtutor.lesson.drills.notebook import program_cells
from tdtutor.lesson.drills.operators import Operator
from tdtutor.lesson.drills.planting import Bug, possible_bugs
from tdtutor.lesson.drills.views import error_text, excerpt

NOTICEABLE = 0.1  # the share by which the end of a curve, or a number, must move
MOST_ALIKE = 3  # drills of one operator in one program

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
            "No planted bug changes what `main` returns by a tenth or more. Return figures that "
            "depend on each step of the program, such as its losses."
        )
    return drills


def disproof(drill: Drill) -> str:
    """Takes the drill as a learner does: all its cells, a check, the mended cell, a check."""
    bug = drill.bug
    where = f"The {bug.kind} bug on line {bug.line}"
    broken, sound = program_cells(drill.planted), program_cells(drill.source)
    program = behaviour.load("\n".join(broken))
    difference = behaviour.first_difference(program["main"], drill.source)
    if difference is None or difference.seed != SHOWN_SEED:
        return f"{where} no longer changes what the notebook shows. {catalogue.REFRESH}"
    if (difference.actual.error is None) != drill.is_silent:
        return f"{where} no longer has the symptom that its notebook reports. {catalogue.REFRESH}"
    with behaviour.quiet():
        for cell in (cell for cell in sound if cell not in broken):
            exec(cell, program)
    if behaviour.first_difference(program["main"], drill.source):
        return (
            f"{where} still fails the check once `{bug.function}` is mended and its cell is run. "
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
        raise UserError(f"It does not load. Mend it: {error_text(error)}") from error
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
                raise UserError(f"`main({seed})` gives an empty or non-finite {name!r}. Mend it.")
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
                "Rounding errors change its figures, so a right repair could fail the check. "
                "Train for fewer steps, or with a lower learning rate."
            )


def _round_differently(optimizer: torch.optim.Optimizer, *_: object) -> None:
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if (grad := parameter.grad) is not None and not grad.is_sparse:
                grad.copy_(grad.nextafter(2 * grad))


def symptom_of(source: str, bug: Bug) -> Symptom | None:
    try:
        main = behaviour.load(bug.plant(source))["main"]
    except Exception:
        return None  # The notebook would fail before it got to the program's run.
    run = behaviour.run(main, SHOWN_SEED, behaviour.patience_for(source, SHOWN_SEED))
    if isinstance(run.error, behaviour.TooSlow | behaviour.BadReport | NameError):
        return None
    if run.error:
        return Symptom(error=_without_machine_details(error_text(run.error)))
    return _moved_most(behaviour.sound_run(source, SHOWN_SEED), run)


def _moved_most(before: Run, now: Run) -> Symptom | None:
    def movement(name: str) -> float:
        old, new = before.figures[name], now.figures.get(name)
        if not new:
            return 0.0
        if not all(map(math.isfinite, new)):
            return math.inf
        # The level at which a curve ends, since any change at all reshuffles its noise.
        old_end, new_end = (each[-math.ceil(len(each) / 3) :] for each in (old, new))
        shift = abs(fmean(new_end) - fmean(old_end))
        if shift < 1.5 * pstdev(old_end) / math.sqrt(len(old_end)):
            return 0.0
        return shift / max(abs(fmean(old_end)), fmean(map(abs, old)) / 2, 1e-6)

    # A program lists its headline figure first, and a colleague reports that one if it is far off.
    name = max(before.figures, key=lambda name: min(movement(name), 3 * NOTICEABLE))
    if movement(name) < NOTICEABLE:
        return None
    return Symptom("", name, excerpt(before.figures[name]), excerpt(now.figures[name]))


def _without_machine_details(message: str) -> str:
    message = re.sub(r"(?<![\w:/])(?:[A-Z]:)?(?:[\\/][\w.+-]+){2,}[\\/]", "", message)
    return re.sub(r" at 0x[0-9a-fA-F]+", "", message)
