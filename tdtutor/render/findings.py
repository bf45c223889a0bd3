"""Findings as text and HTML."""

from collections.abc import Iterable
from textwrap import indent

from tdtutor.records import Finding, SourceLine
from tdtutor.render import markup
from tdtutor.render.pictures import Drawing
from tdtutor.render.sheets import key_text
from tdtutor.render.view import View

MOST_SHOWN = 8


class Findings(View):
    """What was found, best first. `nothing` is shown when there is no finding."""

    def __init__(self, findings: Iterable[Finding] = (), nothing: str = "No diagnosis.") -> None:
        self.findings = list(findings)
        self.nothing = nothing

    def __repr__(self) -> str:
        blocks = [finding_text(finding) for finding in self.findings[:MOST_SHOWN]]
        return "\n\n".join(filter(None, [*blocks, self._more()])) or self.nothing

    def html(self) -> str:
        cards = "".join(finding_html(finding) for finding in self.findings[:MOST_SHOWN])
        if not cards:
            return markup.card("plain", "No finding", markup.line(markup.prose(self.nothing)))
        return cards + (self._more() and markup.line(markup.text(self._more())))

    def _more(self) -> str:
        more = len(self.findings) - MOST_SHOWN
        return f"… and {more:,} more in .findings" if more > 0 else ""


def place_text(line: SourceLine) -> str:
    """Where a line is, with nothing that changes from one kernel to the next."""
    where = f"{line.file}, line {line.number}" if line.file else f"line {line.number} of its cell"
    return f"{where}, in {line.function}" if line.function else where


def finding_text(finding: Finding) -> str:
    lines = [f"Cause: {finding.cause}", f"Fix: {finding.fix}"]
    if facts := _facts(finding):
        lines.append(facts)
    if finding.line:
        lines.append(
            f"Your line: {markup.clip(finding.line.text, 200)}  ({place_text(finding.line)})"
        )
    if finding.lesson:
        lines.append(f"Lesson: {finding.lesson}")
    if finding.picture:
        lines.append(indent(repr(Drawing(finding.picture)), "  "))
    return markup.printable("\n".join(lines))


def finding_html(finding: Finding) -> str:
    body = markup.line(markup.prose(finding.cause))
    body += markup.line(f"<b>Fix:</b> {markup.prose(finding.fix)}")
    if finding.line:
        source = markup.code(markup.clip(finding.line.text, 200))
        body += markup.line(f"<b>Your line:</b> {source} {markup.faint(place_text(finding.line))}")
    if finding.picture:
        body += Drawing(finding.picture).html()
    lesson = finding.lesson and f"lesson `{finding.lesson}`"
    if facts := " · ".join(filter(None, [_facts(finding), lesson])):
        body += markup.line(markup.faint(facts))
    return markup.card("info", "Likely cause", body)


def _facts(finding: Finding) -> str:
    # A plain name may be a key, a variable or a keyword.
    name = key_text(finding.key) if isinstance(finding.key, tuple) else finding.key
    facts = {
        "at": name and f"`{name}`",
        "entry": finding.entry,
        "step": finding.step,
        "expected": finding.expected,
        "actual": finding.actual,
    }
    return " · ".join(f"{label} {value}" for label, value in facts.items() if value is not None)
