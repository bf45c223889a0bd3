"""`drill`: what a drill's notebook calls, to compare, check, hint and debrief."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from tdtutor.course.current import current_course, current_workspace, record
from tdtutor.course.teaching import lessons_for
from tdtutor.errors import UserError
from tdtutor.lesson.drills import behaviour, catalogue, detecting, views
from tdtutor.lesson.drills.behaviour import SEEDS, SHOWN_SEED, Difference, Run
from tdtutor.lesson.drills.operators import KINDS
from tdtutor.lesson.drills.views import Part
from tdtutor.lesson.notebook_io import progress_line
from tdtutor.render import lessons, markup
from tdtutor.render.findings import link_html
from tdtutor.render.view import View
from tdtutor.trace.frames import user_line

_NEXT = "For another, press New drill in the course panel, or run `tdtutor drill`."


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
        return "A drill: use .compare(figures), .check(main), .hint() or .solution()"

    def compare(self, figures: Any) -> View:
        """What `main(0)` returned, beside what it returned before the bug."""
        try:
            now = behaviour.figures_of(figures)
        except behaviour.BadReport as error:
            raise UserError(f"compare needs what `main(0)` returns, and {error}.") from None
        return views.figures_beside(self._sound_run(SHOWN_SEED).figures, now)

    def check(self, main: Any) -> "Verdict":
        """Run `main` on several seeds. A wrong repair raises nothing."""
        if not callable(main):
            raise UserError(
                f"check needs the function itself, but got a {type(main).__name__}. "
                "Write drill.check(main), with no brackets after the name."
            )
        for seed in SEEDS:
            self._sound_run(seed)
        with progress_line() as say:
            say(f"Running your program on {len(SEEDS)} seeds…")
            difference = behaviour.first_difference(main, self._drill.source)
            if difference is None:
                warning = self._record("passed")
                say("It passes. Trying the tools on the bug…")
                title = f"✓ Mended: it behaves as it did before, on {len(SEEDS)} seeds"
                return Verdict(True, views.card("good", title, *self._debrief, warning), {})
        actions = {
            "Hint": lambda: self.hint().html(),
            "Show the bug": lambda: self.solution().html(),
        }
        if self._is_as_reported(difference):  # as after Run All, which is no attempt
            advice = "If you have edited a cell, run that cell, and then this one."
            card = views.card("plain", "○ The program still behaves as reported", advice)
        else:
            parts = (*_explained(difference), self._record("failed", case=_case(difference)))
            card = views.card("warn", "✗ Not mended yet", *parts)
        return Verdict(False, card, actions)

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
        """The debrief, without a repair. The drill then counts as missed."""
        warning = self._record("solution")
        return views.card("info", "The bug", *self._debrief, warning)

    def _sound_run(self, seed: int) -> Run:
        run = behaviour.sound_run(self._drill.source, seed)
        if run.error:
            raise UserError(
                "This drill's program fails here even without its bug, so nothing can be compared "
                f"with it: {views.error_text(run.error)}. `tdtutor doctor` checks the libraries."
            )
        return run

    def _is_as_reported(self, difference: Difference) -> bool:
        planted = behaviour.run(behaviour.load(self._drill.planted)["main"], difference.seed)
        mine = difference.actual
        if planted.error and mine.error:
            return views.error_text(planted.error) == views.error_text(mine.error)
        is_silent = not planted.error and not mine.error
        return is_silent and not behaviour.differing(planted.figures, mine.figures)

    @cached_property
    def _debrief(self) -> list[Part | str]:
        bug = self._drill.bug
        kind = KINDS[bug.kind]
        parts: list[Part | str] = [f"{kind.hint} It was in `{bug.function}`:", views.diff(bug)]
        best = next((each for each in detecting.catches(self._drill) if each.is_on_target), None)
        if best:
            where = "led to this line" if best.rank is not None else "flagged it"
            parts.append(_labelled("Tool", f"{best.usage} would have {where}. It says:"))
            parts.append(Part(best.finding.cause, markup.line(markup.faint(best.finding.cause))))
        else:
            tried = "none flagged this bug when they were run on the program just now."
            parts.append(_labelled("Tool", tried))
        parts.append(_labelled("By hand", kind.by_hand))
        for link in lessons_for(f"{bug.kind}/").values():
            body = markup.line(f"<b>Lesson:</b> {link_html(link)}")
            parts.append(Part(f"Lesson: {link.title}", body))
        return [*parts, _NEXT]

    def _record(self, step: str, **more: str) -> str:
        fields = {"drill": self._drill.id, "kind": self._drill.bug.kind, "step": step}
        return record(self._workspace, "drill", **fields, **more)


def _case(difference: Difference) -> str:
    """For a workshop's lead. Fixed words, since the error and the figures are the learner's."""
    if difference.seed != SHOWN_SEED:
        return "right on the first seed, and wrong on another"
    if isinstance(difference.actual.error, behaviour.TooSlow):
        return "it does not finish"
    return "it raises an error" if difference.actual.error else "it runs, with the wrong figures"


def _labelled(label: str, text: str) -> Part:
    return Part(f"{label}: {text}", markup.line(f"<b>{label}:</b> {markup.prose(text)}"))


def _explained(difference: Difference) -> list[Part | str]:
    expected, actual = difference.expected, difference.actual
    call = f"`main({difference.seed})`"
    if difference.seed != SHOWN_SEED:
        call = f"`main({SHOWN_SEED})` is right now, but {call}"
    if actual.error:
        line = user_line(actual.error)
        where = f" in `{line.function}`, at `{line.text}`" if line and line.function else ""
        if isinstance(actual.error, behaviour.TooSlow):
            took = f"It used to take {expected.seconds:.1f} s. Is there a loop that never ends?"
            return [f"{call} was stopped after {actual.seconds:.0f} s{where}.", took]
        if isinstance(actual.error, behaviour.BadReport):
            return [f"The check cannot read the result: {actual.error}."]
        return [f"{call} fails{where}:", views.verbatim(views.error_text(actual.error))]
    names = behaviour.differing(expected.figures, actual.figures)
    parts: list[Part | str] = [
        f"{call} gives other figures than it did before the bug:",
        views.figures_beside({name: expected.figures[name] for name in names}, actual.figures),
    ]
    if expected.random_state != actual.random_state:
        parts.append(
            "It also draws other random numbers. The bug can cause that, but so can an edit of "
            "yours: take out any draw, new layer or change of a setting that you added."
        )
    return parts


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
