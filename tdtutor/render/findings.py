"""Findings as text and HTML."""

from collections.abc import Iterable
from textwrap import indent
from urllib.parse import quote

from tdtutor.records import Finding, LessonLink, SourceLine
from tdtutor.render import markup
from tdtutor.render.facts import Facts
from tdtutor.render.pictures import Drawing
from tdtutor.render.sheets import key_text
from tdtutor.render.view import View

MOST_SHOWN = 8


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


def finding_text(finding: Finding) -> str:
    lines = [f"Cause: {finding.cause}", f"Fix: {finding.fix}"]
    if facts := _facts(finding):
        lines.append(facts)
    for label, line in _path(finding):
        note = f"  -> {line.note}" if line.note else ""
        lines.append(f"{label}: {markup.clip(line.text, 200)}  ({place_text(line)}){note}")
    if finding.lesson:
        title = f" ({finding.link.title})" if finding.link else ""
        lines.append(f"Lesson: {finding.lesson}{title}")
    if finding.picture:
        lines.append(indent(repr(Drawing(finding.picture)), "  "))
    return markup.printable("\n".join(lines))


def finding_html(finding: Finding) -> str:
    body = markup.line(markup.prose(finding.cause))
    body += markup.line(f"<b>Fix:</b> {markup.prose(finding.fix)}")
    body += _path_html(_path(finding))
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
    # A plain name may be a key, a variable or a keyword.
    name = key_text(finding.key) if isinstance(finding.key, tuple) else finding.key
    facts = {
        "at": name and f"`{name}`",
        "entry": finding.entry,
        "step": finding.step,
        "expected": finding.expected,
        "actual": finding.actual,
        "rank": finding.rank,
    }
    known = {label: value for label, value in facts.items() if value is not None}
    # The cause names the entry too, and alone the number says nothing.
    return "" if list(known) == ["entry"] else " · ".join(f"{k} {v}" for k, v in known.items())
