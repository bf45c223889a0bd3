"""Findings as text and HTML."""

import re
from collections.abc import Iterable
from textwrap import indent
from urllib.parse import quote

from tdtutor.records import Finding, LessonLink, SourceLine
from tdtutor.render import markup
from tdtutor.render.facts import Facts
from tdtutor.render.pictures import Drawing
from tdtutor.render.view import View

MOST_SHOWN = 8
# Up to a full stop before a capital or code, or to the end of the line.
_LINE = re.compile(r"(?>`[^`\n]*`|“[^”\n]*”|[^\n])+?(?:(?<=[.?])(?= [A-Z`])|$)", re.MULTILINE)


class Findings(View):
    """What was found, best first. `nothing` is shown when there is no finding."""

    def __init__(
        self,
        findings: Iterable[Finding] = (),
        nothing: str = "No diagnosis.",
        errors: Iterable[str] = (),
        notes: Iterable[str] = (),
    ) -> None:
        self.findings = FindingList(findings)
        self.nothing = nothing
        self.errors = list(errors)  # "rule id: exception", for each rule that broke
        self.notes = list(notes)  # what went unchecked, or how to learn more

    def facts(self) -> Facts:
        shown = {f"finding {at}": each for at, each in enumerate(self.findings[:MOST_SHOWN], 1)}
        facts = vars(self) | {"findings": len(self.findings)} | shown
        return facts | {"nothing": ""} if shown else facts

    def __repr__(self) -> str:
        blocks = [finding_text(finding) for finding in self.findings[:MOST_SHOWN]]
        footer = "\n".join(self._footer())
        return "\n\n".join(filter(None, [*(blocks or [self.nothing]), markup.printable(footer)]))

    def html(self) -> str:
        cards = "".join(finding_html(finding) for finding in self.findings[:MOST_SHOWN])
        footer = "".join(markup.line(markup.faint(line)) for line in self._footer())
        if cards:
            return cards + footer
        return markup.card("plain", "No finding", markup.line(markup.prose(self.nothing)) + footer)

    def _footer(self) -> list[str]:
        more = len(self.findings) - MOST_SHOWN
        lines = [f"… and {more:,} more in .findings"] if more > 0 else []
        lines += [f"A rule broke, which is a bug in tdtutor: {error}" for error in self.errors]
        return lines + self.notes


class FindingList(list[Finding]):
    """A plain list, which a notebook draws as cards."""

    def _repr_html_(self) -> str | None:
        return Findings(self).html() if self else None


def place_text(line: SourceLine) -> str:
    """Where a line is, with nothing that changes from one kernel to the next."""
    where = f"{line.file}, line {line.number}" if line.file else f"line {line.number} of its cell"
    return f"{where}, in {line.function}" if line.function else where


def short_lines(text: str) -> list[str]:
    """One for each sentence, and for each line. Code and quotations are never broken."""
    return [line.strip() for line in _LINE.findall(text) if line.strip()]


def finding_text(finding: Finding) -> str:
    """What failed, where it came from, and what to do."""
    lines = ["Cause: " + "\n       ".join(short_lines(finding.cause))]
    for label, line in _path(finding):
        note = f"  -> {line.note}" if line.note else ""
        lines.append(f"{label}: {markup.clip(line.text, 200)}  ({place_text(line)}){note}")
    lines.append("Fix: " + "\n     ".join(short_lines(finding.fix)))
    if facts := _facts(finding):
        lines.append(facts)
    if finding.lesson:
        title = f" ({finding.link.title})" if finding.link else ""
        lines.append(f"Lesson: {finding.lesson}{title}")
    if finding.picture:
        lines.append(indent(repr(Drawing(finding.picture)), "  "))
    return markup.printable("\n".join(lines))


def finding_html(finding: Finding) -> str:
    body = "".join(markup.line(markup.prose(line)) for line in short_lines(finding.cause))
    body += _path_html(_path(finding))
    fix = "<br>".join(map(markup.prose, short_lines(finding.fix)))
    body += markup.line(f"<b>Fix:</b> {fix}")
    if finding.picture:
        body += Drawing(finding.picture).html()
    if facts := _facts(finding):
        body += markup.line(markup.faint(facts))
    if finding.link:
        body += markup.line(f"<b>Lesson:</b> {link_html(finding.link)}")
    return markup.card("info", "Likely cause", body)


def link_html(link: LessonLink) -> str:
    title = markup.text(link.title)
    return f'<a href="{quote(link.path)}">{title}</a>' if link.path else title


def _path(finding: Finding) -> list[tuple[str, SourceLine]]:
    """The user's lines, from the origin to where the fault showed, each once and with a label."""
    if finding.origin is None:
        return [("Your line", finding.line)] if finding.line else []
    steps = {_place(finding.origin): ("Origin", finding.origin)}
    for line in finding.trail:
        steps.setdefault(_place(line), ("Also see", line))
    if finding.line and (last := _place(finding.line)) != _place(finding.origin):
        steps[last] = ("Shows at", steps.pop(last, ("", finding.line))[1])
    return list(steps.values())


def _place(line: SourceLine) -> tuple[str, int, str]:
    return line.file, line.number, line.text


def _path_html(steps: list[tuple[str, SourceLine]]) -> str:
    rows = []
    for label, line in steps:
        source = markup.code(markup.clip(line.text, 200))
        note = f" → {markup.prose(line.note)}" if line.note else ""
        rows.append(markup.line(f"<b>{label}:</b> {source}{note} {markup.faint(place_text(line))}"))
    if len(rows) < 2:
        return "".join(rows)
    style = f"border-left:{markup.RULE};margin:6px 0;padding-left:10px"
    return f'<div style="{style}">{"".join(rows)}</div>'


def _facts(finding: Finding) -> str:
    """Only what the cause leaves out."""
    facts = {"step": finding.step, "rank": finding.rank}
    known = [f"{label} {value}" for label, value in facts.items() if value is not None]
    pair = finding.expected, finding.actual
    if all(pair) and not any(str(each) in finding.cause for each in pair):
        known.append("expected {}, got {}".format(*pair))
    return " · ".join(each for each in known if each not in finding.cause.lower())
