"""What a display says, as data without tdtutor's wording. `tdtutor author check` compares it.

Every field of a record is a fact unless a rule here says otherwise, so a new field is compared
from the day that it is added.
"""

import re
from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass, replace
from functools import singledispatch
from hashlib import sha256
from typing import Any

from tdtutor.records import Elements, Finding, Layout, Lineup, Node, Outcome, Step
from tdtutor.render.markup import printable
from tdtutor.render.sheets import sheet_of

FACTS_MIME = "application/vnd.tdtutor.facts+json"
LONGEST_FACT = 2000

Facts = Mapping[str, object]


def stored_form(facts: Facts) -> dict[str, str]:
    """One bounded line for each fact, so that a notebook's diff names what changed."""
    return {printable(name): _bounded(repr(as_data(value))) for name, value in facts.items()}


def fields_of(record: Any) -> dict[str, Any]:
    """A dataclass's fields. One at its default is left out: adding it changes no stored output."""
    values = ((field, getattr(record, field.name)) for field in fields(record))
    return {f.name: value for f, value in values if f.default is MISSING or value != f.default}


@singledispatch
def as_data(value: Any) -> Any:
    """Dicts, lists and scalars."""
    if is_dataclass(value):
        return as_data(fields_of(value))
    if isinstance(value, Mapping):
        return {key: as_data(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [as_data(each) for each in value]
    if isinstance(value, set | frozenset):
        return sorted(map(as_data, value), key=repr)
    return value


@as_data.register
def _node(node: Node) -> Any:
    return [as_data(getattr(node, field.name)) for field in fields(node)]


@as_data.register(Layout)
@as_data.register(Lineup)
def _picture(picture: Layout | Lineup) -> Any:
    return as_data(sheet_of(picture))


@as_data.register
def _elements(picture: Elements) -> Any:
    """Its lines, and a digest of every cell. Flags, titles and notes are wording."""

    def facts(steps: tuple[Step, ...]) -> list[Any]:
        return [(s.text, bool(s.flag), [g.rows for g in s.grids], facts(s.inner)) for s in steps]

    digest = sha256(ascii(facts(picture.steps)).encode()).hexdigest()[:8]
    return {"flagged": [step.text for step in picture.steps if step.flag], "digest": digest}


@as_data.register
def _finding(finding: Finding) -> Any:
    """The sentences are wording. The numbers and the code that the cause quotes are not."""
    quoted = set(re.findall(r"`[^`]*`|\[[^\]]*\]|-?\d+(?:\.\d+)?(?:e[-+]?\d+)?", finding.cause))
    facts = {"rule": finding.rule} | fields_of(finding) | {"cause": quoted}
    facts = {name: fact for name, fact in facts.items() if name not in ("fix", "link")}
    return as_data(facts)


@as_data.register
def _outcome(outcome: Outcome) -> Any:
    if outcome.display_facts:
        outcome = replace(outcome, text="", display="")
    facts = fields_of(replace(outcome, values=()))  # Their last digits differ between machines.
    if outcome.line:
        facts["line"] = outcome.line.text  # Its number is not shown.
    if outcome.figures:
        facts["figures"] = len(outcome.figures)  # Their bytes differ between machines.
    return as_data(facts)


def _bounded(text: str) -> str:
    if len(text) <= LONGEST_FACT:
        return text
    digest = sha256(text.encode(errors="backslashreplace")).hexdigest()[:8]
    return f"{text[:LONGEST_FACT]}… digest {digest}"
