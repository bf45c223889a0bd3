"""What exercises and predictions say to the learner, as text and HTML."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tdtutor.records import Grade, Outcome
from tdtutor.render import markup
from tdtutor.render.elements import Beside
from tdtutor.render.facts import Facts, fields_of
from tdtutor.render.outcomes import block_html, outcome_html, outcome_text, without_digests
from tdtutor.render.plain import count
from tdtutor.render.view import View


@dataclass(frozen=True, repr=False)
class Note(View):
    tone: markup.Tone
    title: str
    paragraphs: tuple[str, ...] = ()
    source: str = ""
    printed: str = ""

    def facts(self) -> Facts:
        return fields_of(self)

    def __repr__(self) -> str:
        printed = outcome_text(Outcome("ok", "", printed=self.printed))
        parts = [self.title, *self.paragraphs, self.source, printed]
        return markup.printable("\n".join(filter(None, parts)))

    def html(self) -> str:
        body = "".join(map(_paragraph, self.paragraphs)) + (self.source and markup.pre(self.source))
        printed = outcome_html(Outcome("ok", "", printed=self.printed))
        return markup.card(self.tone, self.title, body + printed)


def hints_note(hints: Sequence[str], shown: int) -> Note:
    lines = [f"{number}. {hint}" for number, hint in enumerate(hints[:shown], 1)]
    more = "Ask again for the next." if shown < len(hints) else "That was the last hint."
    return Note("info", f"Hint {shown} of {len(hints)}", (*lines, more))


def solution_note(source: str) -> Note:
    return Note("info", "One solution", source=source)


def solved_note(grade: Grade, debrief: str, warning: str) -> Note:
    cases = f": {count(grade.cases_passed, 'case')} passed" if grade.cases_passed else ""
    return Note("good", f"✓ Solved{cases}", (debrief, warning), printed=grade.outcome.printed)


@dataclass(frozen=True, repr=False)
class Unsolved(View):
    """The case that an answer failed on. The starter fails too, which is nobody's mistake."""

    grade: Grade
    is_starter: bool
    warning: str

    def facts(self) -> Facts:
        facts = fields_of(self)
        return fields_of(facts.pop("grade")) | facts

    def __repr__(self) -> str:
        parts = [self._title(), self._case(), self._inputs(), outcome_text(self.grade.outcome)]
        if picture := self._picture():
            parts.append(repr(picture))
        return markup.printable("\n".join(filter(None, [*parts, self.warning])))

    def html(self) -> str:
        outcome = self.grade.outcome
        body = _paragraph(self._case())
        if self.grade.inputs:
            body += block_html(self._inputs())
        if outcome.status == "wrong":
            headline, _, details = without_digests(outcome.text).partition("\n")
            body += _paragraph(headline)
            outcome = replace(outcome, text=details)
        picture = self._picture()
        body += (
            outcome_html(outcome) + (picture.html() if picture else "") + _paragraph(self.warning)
        )
        return markup.card("plain" if self.is_starter else "warn", self._title(), body)

    def _picture(self) -> Beside | None:
        picture = self.grade.outcome.elements
        return Beside((("Your code on this case, line by line", picture),)) if picture else None

    def _title(self) -> str:
        return "○ Not started: this is the starter code" if self.is_starter else "✗ Not solved yet"

    def _case(self) -> str:
        passed, label = self.grade.cases_passed, self.grade.failed_case
        if self.is_starter:
            return label and f"The first case to fix: {label}."
        before = f"{count(passed, 'case')} passed. " if passed else ""
        return label and f"{before}It fails on this case: {label}."

    def _inputs(self) -> str:
        return "\n".join(f"{name} = {value}" for name, value in self.grade.inputs)


def _paragraph(text: str) -> str:
    return text and markup.line(markup.prose(text))


def letter(index: int) -> str:
    return chr(ord("A") + index)


def question_text(question: str, options: Sequence[str]) -> str:
    lines = [f"  {letter(index)}. {option}" for index, option in enumerate(options)]
    return markup.printable("\n".join([f"Predict: {question}", *lines]))


def question_heading(question: str) -> str:
    return markup.card("info", "Predict", markup.line(markup.prose(question)))


def question_html(question: str, options: Sequence[str]) -> str:
    """For a page with no kernel. It does not hold the answer."""
    lines = [f"<b>{letter(at)}.</b> {markup.prose(option)}" for at, option in enumerate(options)]
    body = "".join(map(markup.line, [markup.prose(question), *lines]))
    return markup.card("info", "Predict", body)


class Reply(Note):
    """What a chosen prediction says. JupyterLab unfolds the lesson when it sees this class."""

    def html(self) -> str:
        return f'<div class="tdtutor-answered">{super().html()}</div>'


def reply(chosen: int, answer: int, why: str, warning: str = "") -> Reply:
    if chosen == answer:
        return Reply("good", f"✓ Yes, {letter(answer)}", (why, warning))
    return Reply("warn", f"✗ You chose {letter(chosen)}. It is {letter(answer)}", (why, warning))
