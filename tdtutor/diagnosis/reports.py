"""What a rule returns, and how it becomes a finding."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tdtutor.diagnosis.suspects import Suspects
from tdtutor.records import Finding, KeyPath, Picture, SourceLine, as_key

LONGEST = 600  # characters of cause and fix together


@dataclass(frozen=True, slots=True, eq=False)
class Report:
    """`fix` is an edit only if the evidence singles one out. Else it starts "Check" or "Find"."""

    cause: str
    fix: str
    key: str | KeyPath | None = None
    entry: int | None = None
    expected: str | None = None
    actual: str | None = None
    picture: Picture | None = None
    details: Sequence[str] = ()  # sentences that join the cause while there is room
    suspects: Suspects = field(default_factory=Suspects)
    others: Sequence["Report"] = ()  # further faults of the same kind


def finding_of(report: Report, rule: str, line: SourceLine | None) -> Finding:
    """A finding within the length limit, which holds no live value."""
    fix = _clip(report.fix, max(LONGEST // 2, LONGEST - len(report.cause) - 1))
    room = LONGEST - len(fix) - 1
    cause = _clip(report.cause[:1].upper() + report.cause[1:], room)
    for detail in report.details:
        if detail and detail not in cause and len(cause) + 1 + len(detail) <= room:
            cause += f" {detail}"
    key = as_key(report.key) if isinstance(report.key, tuple) else report.key
    facts = report.entry, report.expected, report.actual
    return Finding(cause, fix, None, key, *facts, line, report.picture, rule=rule)


def _clip(text: str, room: int) -> str:
    if len(text) <= room:
        return text
    text = text[: room - 2]
    return text + "…" + "`" * (text.count("`") % 2)
