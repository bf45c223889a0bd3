"""`predict`: a multiple-choice question, asked before the cell that settles it."""

import json
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from types import FrameType
from typing import Any

from tdtutor.course.current import current_workspace, lesson_asking, record
from tdtutor.course.editions import stamp_of
from tdtutor.course.hints import digest
from tdtutor.course.manifest import load_course
from tdtutor.course.membership import held_round
from tdtutor.course.notebooks import read_notebook
from tdtutor.course.sealing import argument_in
from tdtutor.course.sender import keep_in_touch
from tdtutor.errors import UserError
from tdtutor.lesson.holding import Vigil, vote_note
from tdtutor.render import lessons, markup
from tdtutor.render.facts import Facts
from tdtutor.render.view import View

MOST_OPTIONS = 26
# The export reads the answer from this part of the output, which a learner's copy does not get.
PREDICTION_MIME = "application/vnd.tdtutor.prediction+json"
_NOT_GIVEN = object()
_choosing = threading.RLock()  # a click may meet the thread that waits for a reveal


def predict(
    question: str,
    options: Sequence[object],
    answer: object = _NOT_GIVEN,
    why: str = "",
    *,
    sealed: str = "",
    sealed_why: str = "",
) -> "Prediction":
    """`answer` is the right option itself or, if it is not among them, its index from 0.

    In a learner's copy, `tdtutor start` writes `sealed` and `sealed_why` in place of the two.
    """
    answer = _opened(sealed, sys._getframe(1)) if sealed else answer
    why = _opened(sealed_why, sys._getframe(1)) if sealed_why else why
    if answer is _NOT_GIVEN:
        raise UserError("predict needs the right option, as in answer='It raises'.")
    if isinstance(options, str) or not isinstance(options, Sequence):
        raise UserError("predict's options must be a list, such as ['It raises', 'It runs'].")
    texts = [str(option) for option in options]
    if not 2 <= len(texts) <= MOST_OPTIONS or len(set(texts)) < len(texts):
        raise UserError(f"predict needs 2 to {MOST_OPTIONS} different options, but got {texts}.")
    if answer in options:
        index = options.index(answer)
    elif type(answer) is int and 0 <= answer < len(texts):
        index = answer
    else:
        raise UserError(
            f"predict's answer {answer!r} is not among the options. "
            f"Give one of {texts}, or its index from 0 to {len(texts) - 1}."
        )
    return Prediction(str(question), texts, index, str(why))


def _opened(token: str, caller: FrameType) -> Any:
    """The value of a sealed argument. Its author may have computed it from the cell's names."""
    if not (argument := argument_in(token)):
        raise UserError(
            "This prediction's sealed text has been changed. Undo the edit, or reset the lesson."
        )
    call = f"(lambda answer=None, why=None: answer if why is None else why)({argument})"
    return eval(call, caller.f_globals | dict(caller.f_locals))


class Prediction(View):
    def __init__(self, question: str, options: list[str], answer: int, why: str) -> None:
        self._question, self._options, self._answer, self._why = question, options, answer, why
        self._workspace = current_workspace()
        self._screen: Any = None
        self._vigil = Vigil(self._held_round, self._redraw)
        if self._workspace:
            keep_in_touch(self._workspace)  # in an editor other than JupyterLab, nothing else does

    def choose(self, option: str) -> lessons.Note:
        """Answer without the buttons, by letter or by the option's text."""
        letters = [lessons.letter(index) for index in range(len(self._options))]
        if option in self._options:
            return self._choose(self._options.index(option))
        if option in letters:
            return self._choose(letters.index(option))
        raise UserError(f"{option!r} is not an option. Choose one of {', '.join(letters)}.")

    def facts(self) -> Facts:
        """The answer is not shown. It is stored, and compared, under `PREDICTION_MIME`."""
        return {"question": self._question, "options": self._options}

    def __repr__(self) -> str:
        return lessons.question_text(self._question, self._options)

    def html(self) -> str:
        return lessons.question_html(self._question, self._options)

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, Any]:
        from tdtutor.lesson import widgets

        panel, self._screen = widgets.question_panel(
            lessons.question_heading(self._question),
            {lessons.letter(at): markup.prose(option) for at, option in enumerate(self._options)},
            self._choose,
        )
        self._redraw()
        facts = {
            "question": self._question,
            "options": self._options,
            "answer": self._answer,
            "why": self._why,
        }
        stored = {} if self._workspace else {PREDICTION_MIME: facts}
        return super()._repr_mimebundle_() | stored | widgets.view_of(panel)

    def _choose(self, index: int) -> lessons.Note:
        with _choosing:
            warning, round, option = "", self._held_round(), lessons.letter(index)
            if round:
                warning = record(
                    self._workspace, "vote", **self._identity, option=option, round=round
                )
                return self._show(vote_note(round, index, round, warning), round)
            if self._identity:
                choice = {"option": option, "correct": index == self._answer}
                warning = record(self._workspace, "predict", **self._identity, **choice)
            return self._show(lessons.reply(index, self._answer, self._why, warning))

    def _redraw(self) -> None:
        """Show where the learner's last choice stands, which may be from an earlier kernel."""
        with _choosing:
            index, voted_in = self._earlier_choice()
            if round := self._held_round():
                self._show(vote_note(round, index, voted_in or round), round)
            elif index is None:
                self._screen.value = ""
            elif voted_in:
                self._choose(index)  # the hold has ended, so the last vote is their answer
            else:
                self._show(lessons.reply(index, self._answer, self._why))

    def _show(self, note: lessons.Note, round: int = 0) -> lessons.Note:
        if self._screen is not None:
            self._screen.value = note.html()
            self._vigil.keep(round)
        return note

    def _held_round(self) -> int:
        if not (self._workspace and self._identity):
            return 0
        return held_round(self._workspace, self._identity["lesson"], self._question)

    @cached_property
    def _identity(self) -> dict[str, str]:
        """The fields that name this question in the progress file; none outside a lesson."""
        workspace = self._workspace
        if not (workspace and (lesson := lesson_asking(self._question, workspace))):
            return {}
        copy = ""
        with suppress(UserError, OSError):
            name = load_course(workspace.folder).lesson(lesson).notebook
            copy = stamp_of(read_notebook(workspace.folder / name)).copy
        # A lesson that was reset asks again, and two predictions may share a question's words.
        asked = digest(json.dumps([copy, self._options, self._answer, self._why]))
        return {"lesson": lesson, "question": self._question, "asked": asked}

    def _earlier_choice(self) -> tuple[int | None, int]:
        """The option and, if it was a vote that awaits its reply, the round."""
        letters = [lessons.letter(index) for index in range(len(self._options))]
        with suppress(OSError):
            if self._workspace and self._identity:
                for event in reversed(self._workspace.log().events):
                    if self._identity.items() <= event.items() and event.get("option") in letters:
                        return letters.index(event["option"]), event.get("round", 0)
        return None, 0
