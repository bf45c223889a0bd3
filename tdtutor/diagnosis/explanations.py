"""What a rule returns, and how it becomes a finding."""

from collections.abc import Sequence
from dataclasses import dataclass

from tdtutor.diagnosis.conflicts import Conflict
from tdtutor.records import Finding, KeyPath, Picture, SourceLine, as_key

LONGEST = 600  # characters of cause and fix together


@dataclass(frozen=True, slots=True, eq=False)
class Explanation:
    """`fix` is an edit only if the evidence singles one out. Else it starts "Check" or "Find"."""

    cause: str
    fix: str
    key: str | KeyPath | None = None
    entry: int | None = None
    expected: str | None = None
    actual: str | None = None
    picture: Picture | None = None
    details: Sequence[str] = ()  # sentences that join the cause while there is room
    conflicts: Sequence[Conflict] = ()  # the likeliest first
    lines: Sequence[SourceLine] = ()  # in their place, the lines that the rule saw at fault
    others: Sequence["Explanation"] = ()  # further faults of the same kind


def finding_of(explanation: Explanation, rule: str, line: SourceLine | None) -> Finding:
    """A finding within the length limit, which holds no live value."""
    fix = _clip(explanation.fix, max(LONGEST // 2, LONGEST - len(explanation.cause) - 1))
    room = LONGEST - len(fix) - 1
    cause = _clip(explanation.cause[:1].upper() + explanation.cause[1:], room)
    for detail in explanation.details:
        if detail and detail not in cause and len(cause) + 1 + len(detail) <= room:
            cause += f" {detail}"
    key = as_key(explanation.key) if isinstance(explanation.key, tuple) else explanation.key
    facts = explanation.entry, explanation.expected, explanation.actual
    return Finding(cause, fix, None, key, *facts, line, explanation.picture, rule=rule)


def _clip(text: str, room: int) -> str:
    if len(text) <= room:
        return text
    text = text[: room - 2]
    return text + "…" + "`" * (text.count("`") % 2)
