"""What exercises and predictions say to the learner, as text and HTML."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tdtutor.records import Grade
from tdtutor.render import markup
from tdtutor.render.outcomes import outcome_html, outcome_text
from tdtutor.render.pictures import Drawing
from tdtutor.render.plain import count
from tdtutor.render.view import View


@dataclass(frozen=True, repr=False)
class Note(View):
    tone: markup.Tone
    title: str
    paragraphs: tuple[str, ...] = ()
    source: str = ""

    def __repr__(self) -> str:
        return markup.printable(
            "\n".join(filter(None, [self.title, *self.paragraphs, self.source]))
        )

    def html(self) -> str:
        body = "".join(markup.line(markup.prose(part)) for part in self.paragraphs if part)
        return markup.card(self.tone, self.title, body + (self.source and markup.pre(self.source)))


def hints_note(hints: Sequence[str], shown: int) -> Note:
    lines = [f"{number}. {hint}" for number, hint in enumerate(hints[:shown], 1)]
    more = "Ask again for the next." if shown < len(hints) else "That was the last hint."
    return Note("info", f"Hint {shown} of {len(hints)}", (*lines, more))


def solution_note(source: str) -> Note:
    return Note("info", "One solution", source=source)


def solved_note(grade: Grade, debrief: str, warning: str) -> Note:
    cases = f": {count(grade.cases_passed, 'case')} passed" if grade.cases_passed else ""
    return Note("good", f"✓ Solved{cases}", (debrief, warning))


def unsolved_text(grade: Grade, warning: str) -> str:
    inputs = repr(Drawing(grade.inputs)).replace("dict\n", "", 1) if grade.inputs else ""
    parts = ["✗ Not solved yet", _failed_case(grade), inputs, outcome_text(grade.outcome), warning]
    return markup.printable("\n".join(filter(None, parts)))


def unsolved_html(grade: Grade, warning: str) -> str:
    outcome = grade.outcome
    body = markup.line(markup.prose(_failed_case(grade))) if grade.failed_case else ""
    if outcome.status == "wrong":
        headline, _, details = outcome.text.partition("\n")
        body += markup.line(markup.prose(headline))
        outcome = replace(outcome, text=details)
    body += outcome_html(outcome)
    if grade.inputs:
        body += markup.folded("Show the inputs of that case", Drawing(grade.inputs).html())
    return markup.card(
        "warn", "✗ Not solved yet", body + (warning and markup.line(markup.text(warning)))
    )


def _failed_case(grade: Grade) -> str:
    before = f"{count(grade.cases_passed, 'case')} passed. " if grade.cases_passed else ""
    return f"{before}It fails on this case: {grade.failed_case}." if grade.failed_case else ""


def letter(index: int) -> str:
    return chr(ord("A") + index)


def question_text(question: str, options: Sequence[str]) -> str:
    lines = [f"  {letter(index)}. {option}" for index, option in enumerate(options)]
    return markup.printable("\n".join([f"Predict: {question}", *lines]))


def question_heading(question: str) -> str:
    return markup.card("info", "Predict", markup.line(markup.prose(question)))


def question_html(question: str, options: Sequence[str], answer: int, why: str) -> str:
    """For a page with no kernel: the answer is folded away."""
    lines = [f"<b>{letter(at)}.</b> {markup.prose(option)}" for at, option in enumerate(options)]
    reveal = markup.line(f"<b>{letter(answer)}.</b> {markup.prose(why or options[answer])}")
    body = "".join(map(markup.line, [markup.prose(question), *lines]))
    return markup.card("info", "Predict", body + markup.folded("Show the answer", reveal))


def answer_note(chosen: int, answer: int, why: str, warning: str) -> Note:
    if chosen == answer:
        return Note("good", f"✓ Yes, {letter(answer)}", (why, warning))
    return Note("warn", f"✗ You chose {letter(chosen)}. It is {letter(answer)}", (why, warning))
