"""The messages in `messages/`, and the places in `places.toml`. docs/explain.md has the fields."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from tdtutor.pasted.cleaning import phrase_pattern, squashed_pattern

_FOLDER = Path(__file__).parent
_LIBRARIES = ("transformers", "torchrl", "gymnasium", "tensordict", "torch", "symptoms")


@dataclass(frozen=True, slots=True)
class Place:
    """Part of a library, as a traceback shows it and as a report without one speaks of it."""

    frames: re.Pattern[str] | None
    depth: int
    last: re.Pattern[str] | None
    states: re.Pattern[str] | None
    words: re.Pattern[str] | None
    always: bool
    family: str
    inside: str
    cause: str


@dataclass(frozen=True, slots=True)
class Message:
    id: str
    library: str
    says: tuple[str, ...]  # the wordings that the tests raise
    also: tuple[str, ...]  # those of other versions, devices and types
    asserts: tuple[str, ...]  # what a GPU kernel prints when its check fails
    patterns: tuple[re.Pattern[str], ...]  # of all those wordings
    assert_patterns: tuple[re.Pattern[str], ...]
    example: str
    means: str
    causes: dict[str, list[str]]  # by the family of rules that teaches each
    check: str
    places: tuple[Place, ...]
    needs_place: bool  # too common a message to mean anything elsewhere
    needs_no_error: bool  # a mere topic, which counts only in a report with no error
    follows_assert: bool  # what Python raises after a kernel's assertion has failed


@cache
def places() -> dict[str, Place]:
    return {name: _place(fields) for name, fields in _read(_FOLDER / "places.toml").items()}


@cache
def messages() -> tuple[Message, ...]:
    """Within one traceback, the first that fits wins: the libraries above torch say more."""
    found = [
        _message(name, path.stem.partition("_")[0], fields)
        for path in sorted(_FOLDER.glob("messages/*.toml"))
        for name, fields in _read(path).items()
    ]
    return tuple(sorted(found, key=lambda each: (each.needs_place, _LIBRARIES.index(each.library))))


def _read(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text(encoding="utf-8"))


def _place(fields: dict[str, Any]) -> Place:
    def pattern(name: str) -> re.Pattern[str] | None:
        return squashed_pattern(*fields[name]) if name in fields else None

    return Place(
        frames=pattern("frames"),
        depth=fields.get("depth", 0),
        last=pattern("last"),
        states=pattern("states"),
        words=pattern("words"),
        always=fields.get("always", False),
        family=fields["family"],
        inside=fields.get("inside", ""),
        cause=fields.get("cause", ""),
    )


def _message(name: str, library: str, fields: dict[str, Any]) -> Message:
    says, also, asserts = (tuple(fields.get(kind, ())) for kind in ("says", "also", "asserts"))
    expressions = map(squashed_pattern, fields.get("patterns", ()))
    return Message(
        id=name,
        library=library,
        says=says,
        also=also,
        asserts=asserts,
        patterns=(*map(phrase_pattern, says + also + asserts), *expressions),
        assert_patterns=tuple(map(phrase_pattern, asserts)),
        example=fields["example"],
        means=fields["means"],
        causes={
            family: [texts] if isinstance(texts, str) else texts
            for family, texts in fields["causes"].items()
        },
        check=fields["check"],
        places=tuple(places()[place] for place in fields.get("places", ())),
        needs_place=fields.get("needs_place", False),
        needs_no_error=fields.get("needs_no_error", False),
        follows_assert=fields.get("follows_assert", False),
    )
