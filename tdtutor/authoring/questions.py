"""A drafted lesson's prediction, made from what the two scripts did."""

import json
import os
from dataclasses import dataclass
from zlib import crc32

from tdtutor.authoring.trials import Trials
from tdtutor.render.markup import clip, printable

_LONGEST_OPTION = 70
_RIGHT, _WRONG = "It runs, and the result is right", "It runs, but the result is wrong"
_RAISES = "It raises an error"


@dataclass(frozen=True)
class Question:
    line: int  # of the buggy script's top-level statement that settles it
    text: str
    answer: str
    distractors: tuple[str, ...]
    why: str

    def code(self, lesson_id: str) -> str:
        # Shuffled by lesson, so that the answer has no usual place.
        options = sorted(
            [self.answer, *self.distractors], key=lambda each: crc32(f"{each}{lesson_id}".encode())
        )
        listed = "".join(f"        {_literal(each)},\n" for each in options)
        return (
            f"tdtutor.predict(\n    {_literal(self.text)},\n    [\n{listed}    ],\n"
            f"    answer={_literal(self.answer)},\n    why={_literal(self.why)},\n)"
        )


def question_about(trials: Trials) -> Question:
    buggy, text = trials.buggy, "What happens when that code runs?"
    if buggy.error:
        why = f"It raises `{buggy.error}`. The line that raises may not be the line at fault."
        return Question(buggy.line, text, _RAISES, (_RIGHT, _WRONG), why)
    printed = (buggy.printed, trials.fixed.printed)
    same = len(os.path.commonprefix(printed))
    line = max((line for line, length in buggy.printed_before if length <= same), default=0)
    wrong, right = (_line_at(each, same) for each in printed)
    why = "Nothing raises, so only the output can show the bug."
    if not (wrong and right) or wrong == right or "`" in wrong + right:
        return Question(line, text, _WRONG, (_RIGHT, _RAISES), why)
    text = f"That code should print `{right}`. What happens when it runs?"
    return Question(line, text, f"It prints `{wrong}`", (f"It prints `{right}`", _RAISES), why)


def _line_at(printed: str, place: int) -> str:
    line = printed[printed.rfind("\n", 0, place) + 1 :].partition("\n")[0]
    return clip(printable(line.strip()), _LONGEST_OPTION)


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
