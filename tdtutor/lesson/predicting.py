"""`predict`: a multiple-choice question, asked before the cell that settles it."""

from collections.abc import Sequence
from typing import Any

from tdtutor.course.current import current_workspace, lesson_asking, record
from tdtutor.errors import UserError
from tdtutor.render import lessons, markup
from tdtutor.render.facts import Facts
from tdtutor.render.view import View

MOST_OPTIONS = 26
# The export reads the answer from this part of the output, which no notebook viewer shows.
PREDICTION_MIME = "application/vnd.tdtutor.prediction+json"


def predict(
    question: str, options: Sequence[object], answer: object, why: str = ""
) -> "Prediction":
    """`answer` is the right option itself or, if it is not among them, its index from 0."""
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


class Prediction(View):
    def __init__(self, question: str, options: list[str], answer: int, why: str) -> None:
        self._question, self._options, self._answer, self._why = question, options, answer, why
        self._workspace = current_workspace()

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

        panel = widgets.question_panel(
            lessons.question_heading(self._question),
            {lessons.letter(at): markup.prose(option) for at, option in enumerate(self._options)},
            lambda index: self._choose(index).html(),
        )
        facts = {
            "question": self._question,
            "options": self._options,
            "answer": self._answer,
            "why": self._why,
        }
        return super()._repr_mimebundle_() | {PREDICTION_MIME: facts} | widgets.view_of(panel)

    def _choose(self, index: int) -> lessons.Note:
        warning = ""
        if self._workspace and (lesson := lesson_asking(self._question, self._workspace)):
            facts = {"lesson": lesson, "question": self._question, "correct": index == self._answer}
            warning = record(self._workspace, "predict", **facts)
        return lessons.reply(index, self._answer, self._why, warning)
