"""`drill`: what a drill's notebook calls, to compare, check, hint and debrief."""

import inspect
import sys
from collections.abc import Callable
from functools import cached_property
from types import FunctionType
from typing import Any

from tdtutor.course.current import current_course, current_workspace, record
from tdtutor.errors import UserError
from tdtutor.lesson.drills import behaviour, catalogue, drift, reordering, views
from tdtutor.lesson.drills.behaviour import SEEDS, SHOWN_SEED, Difference, Run
from tdtutor.lesson.drills.calls import inputs_of
from tdtutor.lesson.drills.debrief import debrief
from tdtutor.lesson.drills.operators import KINDS
from tdtutor.lesson.drills.sizes import Sizes, globals_of, sizes_in, sizes_of
from tdtutor.lesson.drills.views import Part
from tdtutor.lesson.notebook_io import progress_line
from tdtutor.render import lessons
from tdtutor.render.markup import Tone
from tdtutor.render.view import View
from tdtutor.trace.frames import user_line

_REORDERED = "Your program draws its random numbers in another order, so averages were compared."


def drill(id: str) -> "Practice":
    """The drill that this notebook holds. `tdtutor drill` writes such notebooks."""
    return Practice(id)


class Practice:
    def __init__(self, id: str) -> None:
        self._workspace = current_workspace()
        self._drill = catalogue.find(str(id), current_course(), self._workspace)
        events = self._workspace.log().events if self._workspace else []
        steps = [each.get("step") for each in events if each.get("drill") == id]
        self._hints_given = steps.count("hint")
        record(self._workspace, "open", drill=self._drill.id)

    def __repr__(self) -> str:
        return "A drill: use .compare(figures), .inputs(f), .check(main), .hint() or .solution()"

    def compare(self, figures: Any) -> View:
        """What `main(0)` returned, beside what it returned before the bug, at the same sizes."""
        try:
            now = behaviour.figures_of(figures)
        except behaviour.BadReport as error:
            raise UserError(f"compare needs what `main(0)` returns, and {error}.") from None
        sizes = sizes_in(sys._getframe(1).f_globals, self._drill.source)
        return views.figures_beside(self._sound_run(SHOWN_SEED, sizes).figures, now)

    def inputs(self, function: Any) -> dict[str, Any]:
        """The arguments that one of the program's functions or methods has in `main(0)`."""
        return inputs_of(function)

    def check(self, main: Any) -> "Verdict":
        """Run `main` on several seeds and at several sizes. A wrong fix raises nothing."""
        _require_function(main, "check", "main")
        source = self._drill.source
        for seed in SEEDS[:2]:
            self._sound_run(seed)
        with progress_line() as say:
            say(f"Running your program on {len(SEEDS)} seeds…")
            difference = drift.first_real_difference(main, source)
            if difference and self._is_as_reported(difference):  # as after Run All: no attempt
                advice = "If you have edited a cell, run that cell, and then this one."
                return self._open(
                    "plain",
                    "○ The program still behaves as reported",
                    advice,
                    self._own_sizes(main),
                )
            seeds, note = len(SEEDS), ""
            is_silent = difference and not difference.actual.error
            if (
                difference
                and is_silent
                and reordering.draws_differently(main, source, difference.case)
            ):
                say("It draws other random numbers. Comparing averages over many seeds…")
                averages = reordering.compare_averages(main, self._drill)
                if not averages.is_decided:
                    advice = (
                        f"Over {averages.seeds} seeds, noise hides whether the bug is gone. Take "
                        "out any draw or new layer that your fix does not need."
                    )
                    return self._open("plain", "○ Not judged", _REORDERED, advice)
                difference, seeds, note = averages.difference, averages.seeds, _REORDERED
            if difference:
                parts = _explained(difference, sizes_of(source), seeds if note else 0)
                warning = self._record("failed", case=_case(difference, sizes_of(source)))
                return self._open("warn", "✗ Not fixed yet", note * bool(seeds), *parts, warning)
            warning = self._record("passed")
            say("It passes. Looking for the shortest experiment that finds the bug…")
            sizes = {case.sizes for case in behaviour.cases(source, main)}
            title = f"✓ Fixed: it behaves as it did before, on {seeds} seeds"
            title += f" and at {len(sizes)} sets of sizes" * (len(sizes) > 1)
            return Verdict(True, views.card("good", title, note, *self._debrief, warning), {})

    def check_test(self, test: Any) -> View:
        """Run a test of no arguments on your program, and again with the bug put back."""
        _require_function(test, "check_test", "test_the_fix")
        if not inspect.isfunction(test) or test.__code__.co_argcount:
            raise UserError("check_test needs a plain function that takes no arguments.")

        def error_of(function: Callable[[], object]) -> BaseException | None:
            def passes(_: int) -> dict[str, int]:
                function()
                return {"passed": 1}

            return behaviour.run(passes, SHOWN_SEED).error

        if error := error_of(test):
            advice = "That is right while the bug is there. Once it is fixed, run this again."
            said = views.verbatim(views.error_text(error))
            return views.card(
                "plain", "○ The test fails on your program as it is now", said, advice
            )
        errors = []
        for source in (self._drill.planted, self._drill.source):
            names = _rebound(globals_of(test))
            names.update(behaviour.load(source))
            errors.append(error_of(_with_globals(test, names)))
        if not errors[0]:
            advice = "Assert something that the bug makes false, on a batch that shows it."
            return views.card("plain", "○ The test passes even with the bug", advice)
        if errors[1]:
            title = "○ The test fails on last week's program too, so it depends on your edits"
            return views.card("plain", title, views.verbatim(views.error_text(errors[1])))
        said = views.verbatim(f"With the bug: {views.error_text(errors[0])}")
        return views.card("good", "✓ The test passes now, and with the bug it fails", said)

    def hint(self) -> View:
        """One hint more than last time: the kind, the function, then the line."""
        bug = self._drill.bug
        if bug.planted:
            line = f"Look at `{bug.planted.strip().splitlines()[0]}`."
        else:
            above = self._drill.source.split("\n")[: bug.line - 1]
            line = f"A step is missing after `{next(filter(str.strip, reversed(above))).strip()}`."
        hints = (KINDS[bug.kind].hint, f"The bug is in `{bug.function}`.", line)
        if self._hints_given < len(hints):
            self._hints_given += 1
            self._record("hint")
        return lessons.hints_note(hints, min(self._hints_given, len(hints)))

    def solution(self) -> View:
        """The debrief, without a fix. The drill then counts as missed."""
        warning = self._record("solution")
        return views.card("info", "The bug", *self._debrief, warning)

    def _open(self, tone: Tone, title: str, *parts: Part | str) -> "Verdict":
        actions = {
            "Hint": lambda: self.hint().html(),
            "Show the bug": lambda: self.solution().html(),
        }
        return Verdict(False, views.card(tone, title, *parts), actions)

    def _own_sizes(self, main: Any) -> str:
        source = self._drill.source
        is_resized = sizes_in(globals_of(main), source) != sizes_of(source)
        return "The check sets the sizes itself, so changing one fixes nothing." * is_resized

    def _sound_run(self, seed: int, sizes: Sizes = ()) -> Run:
        run = behaviour.sound_run(self._drill.source, seed, sizes)
        if run.error and set(sizes) - set(sizes_of(self._drill.source)):
            raise UserError(
                "At these sizes, last week's program fails too. Choose others. It gives "
                f"{views.error_text(run.error)}"
            )
        if run.error:
            raise UserError(
                "This drill's program fails here even without its bug, so nothing can be compared "
                f"with it: {views.error_text(run.error)}. `tdtutor doctor` checks the libraries."
            )
        return run

    def _is_as_reported(self, difference: Difference) -> bool:
        if difference.case.seed != SHOWN_SEED:
            return False
        planted = behaviour.run(behaviour.load(self._drill.planted)["main"], SHOWN_SEED)
        mine = difference.actual
        if planted.error and mine.error:
            return views.error_text(planted.error) == views.error_text(mine.error)
        is_silent = not planted.error and not mine.error
        return is_silent and not behaviour.differing(planted.figures, mine.figures)

    @cached_property
    def _debrief(self) -> list[Part | str]:
        return list(debrief(self._drill))

    def _record(self, step: str, **more: str) -> str:
        fields = {"drill": self._drill.id, "kind": self._drill.bug.kind, "step": step}
        return record(self._workspace, "drill", **fields, **more)


def _require_function(value: Any, method: str, example: str) -> None:
    if not callable(value):
        raise UserError(
            f"{method} needs the function itself, but got a {type(value).__name__}. "
            f"Write drill.{method}({example}), with no brackets after the name."
        )


def _rebound(namespace: dict[str, Any]) -> dict[str, Any]:
    """A copy, in which the learner's own helpers call what the copy holds."""
    names = dict(namespace)
    for name, value in namespace.items():
        if inspect.isfunction(value) and value.__globals__ is namespace:
            names[name] = _with_globals(value, names)
    return names


def _with_globals(function: Any, names: dict[str, Any]) -> FunctionType:
    code, defaults, closure = function.__code__, function.__defaults__, function.__closure__
    copy = FunctionType(code, names, None, defaults, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _case(difference: Difference, usual: Sizes) -> str:
    """For a workshop's lead. Fixed words, since the error and the figures are the learner's."""
    if set(difference.case.sizes) - set(usual):
        return "wrong at other sizes"
    if difference.case.seed != SHOWN_SEED:
        return "wrong on another seed"
    if isinstance(difference.actual.error, behaviour.TooSlow):
        return "it does not finish"
    return "it raises an error" if difference.actual.error else "it runs, with the wrong figures"


def _explained(difference: Difference, usual: Sizes, averaged: int) -> list[Part | str]:
    expected, actual, case = difference.expected, difference.actual, difference.case
    call, advice = f"`main({case.seed})`", ""
    if averaged:
        call = f"On average over {averaged} seeds, `main`"
    elif other := ", ".join(
        f"`{name} = {size}`" for name, size in case.sizes if (name, size) not in usual
    ):
        call = f"With {other}, {call}"
        advice = (
            "A fix must hold at any size. Does yours need two sizes to be equal, or spell one out?"
        )
    if case.seed in SEEDS[1:]:
        call = f"`main({SHOWN_SEED})` is right now. {call}"
    if actual.error:
        line = user_line(actual.error)
        where = f" in `{line.function}`, at `{line.text}`" if line and line.function else ""
        if isinstance(actual.error, behaviour.TooSlow):
            took = f"It used to take {expected.seconds:.1f} s. Is there a loop that never ends?"
            return [f"{call} was stopped after {actual.seconds:.0f} s{where}.", took]
        if isinstance(actual.error, behaviour.BadReport):
            return [f"The check cannot read the result: {actual.error}."]
        return [f"{call} fails{where}:", views.verbatim(views.error_text(actual.error)), advice]
    names = behaviour.differing(expected.figures, actual.figures)
    shown = views.figures_beside({name: expected.figures[name] for name in names}, actual.figures)
    return [f"{call} gives other figures than it did before the bug:", shown, advice]


class Verdict(View):
    def __init__(self, passed: bool, card: Part, actions: dict[str, Callable[[], str]]) -> None:
        self.passed = passed
        self._card = card
        self._actions = actions

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return repr(self._card) + ("" if self.passed else "\nFor a hint, run drill.hint().")

    def html(self) -> str:
        return self._card.html()

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, Any]:
        from tdtutor.lesson import widgets

        if self.passed:
            return super()._repr_mimebundle_()
        panel = widgets.action_panel(self.html(), self._actions)
        return super()._repr_mimebundle_() | widgets.view_of(panel)
