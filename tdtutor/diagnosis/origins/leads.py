"""Lines that may be at fault, and how the best of them become a finding's origin and trail."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from tdtutor.records import Finding, SourceLine
from tdtutor.trace.graph import CallSite, DataSource, TensorNode
from tdtutor.trace.source import (
    enclosing,
    expression_at,
    feeders,
    function_of,
    hands_on,
    line_of,
    returns_of,
    variables_in,
)

# Weights of evidence. Only their order and their ratios matter.
PROVEN, STRONG, LIKELY, POSSIBLE, WEAK = 10.0, 8.0, 6.0, 4.0, 1.5
_CLOSE = 0.78  # of the best weight: such a line is named as a second candidate
_FAINT = 0.2  # and a line below this share is left out
_LONGEST_TRAIL = 4


@dataclass(frozen=True, slots=True)
class Lead:
    line: SourceLine
    weight: float
    fact: str = ""  # what was seen there, as a sentence in which `{}` is the line's place
    advice: str = ""  # what to do, if the fact singles this line out
    rule: str = ""

    def scaled(self, factor: float) -> "Lead":
        return replace(self, weight=self.weight * factor)

    @property
    def sentence(self) -> str:
        text = self.fact.replace("{}", where(self.line))
        return text[:1].upper() + text[1:]


def where(line: SourceLine) -> str:
    return f"line {line.number}" + (f" (in `{line.function}`)" if line.function else "")


def lead_at(
    step: TensorNode, weight: float, fact: str = "", advice: str = "", rule: str = ""
) -> Lead:
    # A library's inner shapes are not what the user's line made.
    note = "" if step.library and not step.called_by_user else step.layout
    return Lead(step.site.line(note), weight, fact, advice, rule)


def ranked(leads: Iterable[Lead]) -> list[Lead]:
    """The best lead of each line, best first."""
    best: dict[tuple[str, int, str], Lead] = {}
    for lead in sorted(leads, key=lambda lead: -lead.weight):
        best.setdefault((lead.line.file, lead.line.number, lead.line.text), lead)
    return list(best.values())


def rival_of(leads: list[Lead]) -> Lead | None:
    """The second line, if the evidence does not rule it out."""
    is_close = len(leads) > 1 and leads[1].weight >= _CLOSE * leads[0].weight
    return leads[1] if is_close else None


def along(finding: Finding, leads: Iterable[Lead]) -> Finding:
    best = ranked(leads)
    lines = [lead.line for lead in best if lead.weight >= _FAINT * best[0].weight]
    if not lines:
        return finding
    return replace(finding, origin=lines[0], trail=tuple(lines[1 : 1 + _LONGEST_TRAIL]))


def inputs_of(site: CallSite, weight: float, depth: int = 3) -> Iterator[Lead]:
    """The lines that can have given a line the arrays, lists or numbers that it used."""
    if node := expression_at(site):
        yield from fed_by(node, site.filename, weight, depth)


def fed_by(node: ast.AST, filename: str, weight: float, depth: int = 3) -> Iterator[Lead]:
    for statement, distance in feeders(node, filename, depth):
        share = 0.7 if hands_on(getattr(statement, "value", None), filename) else 1.0
        # Of two assignments, the one that calculates more has more room for a mistake.
        share *= 1 + min(len(variables_in(statement)), 10) / 500
        yield Lead(line_of(filename, statement), weight * share * 0.85**distance)


def supplier_leads(data_source: DataSource, weight: float, made: str = "") -> Iterator[Lead]:
    """Where the user's dataset or env returns the data that a library then converted."""
    for at, code in enumerate(data_source.methods):
        field = "" if data_source.field is None else f" `{data_source.field!r}`".replace("'", '"')
        field = f"the {'field' if field else 'data'}{field}"
        fact = f"{field} is returned by `{code.co_qualname.split('.')[-2:][0]}`, at {{}}."
        for value in returns_of(function_of(code)):
            part, share = _field_of(value, data_source.field), weight * 0.85**at
            statement = enclosing(part, ast.stmt) or part
            yield Lead(line_of(code.co_filename, statement, made), share, fact)
            inputs = fed_by(
                part, code.co_filename, share * (1.2 if hands_on(part, code.co_filename) else 0.9)
            )
            yield from (lead.scaled(0.9**at) for at, lead in enumerate(ranked(inputs)))


def _field_of(value: ast.expr, field: str | int | None) -> ast.expr:
    for node in ast.walk(value) if isinstance(field, str) else ():
        if isinstance(node, ast.keyword) and node.arg == field:
            return node.value
        for key, item in zip(getattr(node, "keys", ()), getattr(node, "values", ()), strict=False):
            if getattr(key, "value", None) == field:
                return item
    if isinstance(value, ast.Tuple) and not isinstance(field, str):
        return value.elts[field or 0] if (field or 0) < len(value.elts) else value
    return value
