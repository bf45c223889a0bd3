"""Split a paste into its failures, and find the message that fits each."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice, pairwise

from tdtutor.pasted.catalogue import Message, Place, messages, places
from tdtutor.pasted.cleaning import Squashed, clean, squashed_pattern
from tdtutor.pasted.evidence import facts_in, has_empty_size, last_error, message_at, stray_keywords

MOST_MATCHES = 2
_MOST_OTHERS = 3
_RAISED, _ASSERTED = 3, 5  # see `_strength`
_MOST_HITS = 50  # of one wording in one failure; a log can repeat a message without end
_MOST_FAILURES = 200  # from each end of a log

_OPENING = "traceback(mostrecentcalllast)"
_PYTEST_HEADING = re.compile(r"^_{3,200} \S.{0,200} _{3,200}$", re.MULTILINE)
_CONTINUES = squashed_pattern(
    "another exception occurred", "cause of the following exception", "original.?$"
)
_FRAME = squashed_pattern(r"\.py,line\d", r"\.py:\d", r"\.py in", r"in\[\d", "<ipython-input")
_HEADER = squashed_pattern("(?:error|exception):", r"gymnasium\.error\.\w{1,30}:")
_SOURCE_CODE = squashed_pattern(r"(?:raise[\w.]{1,40}|warn)\((?!.{0,200}?warning:)")
_REACH = 200  # how far before a matched phrase its message may have begun


@dataclass(frozen=True, slots=True)
class Clue:
    """What points at one family of causes."""

    place: Place
    is_shown: bool  # by the frames or a statement, and not only mentioned


@dataclass(frozen=True, slots=True)
class Match:
    message: Message
    clue: Clue | None = None
    quoted: str = ""  # the message as the paste has it
    facts: tuple[tuple[str, str], ...] = ()  # such as ("Shapes", "[] and [1]")


@dataclass(frozen=True, slots=True)
class _Hit:
    message: Message
    clue: Clue | None
    position: int
    start: int  # of the failure that holds it
    strength: int


def matches_in(text: str) -> list[Match]:
    """The known messages, at most one for each failure in the text, in their order."""
    paste = Squashed(_PYTEST_HEADING.sub(_OPENING, clean(text)))
    reader = _Reader(paste.text)
    failures = {failure: reader.best_hit(*failure) for failure in _failures(paste.text)}
    hits = [hit for hit in failures.values() if hit]
    strongest = max((hit.strength for hit in hits), default=0)
    first_of_each: dict[str, _Hit] = {}
    for hit in hits:
        if hit.strength == strongest:
            first_of_each.setdefault(hit.message.id, hit)
    matches = [_match(paste, hit) for hit in islice(first_of_each.values(), MOST_MATCHES)]
    if matches and (others := _other_errors(paste, failures, matches)):
        facts = (*matches[-1].facts, *(("Also raised, and not explained", e) for e in others))
        matches[-1] = replace(matches[-1], facts=facts)
    return matches


def _other_errors(
    paste: Squashed, failures: dict[tuple[int, int], _Hit | None], matches: list[Match]
) -> list[str]:
    """So that a known warning, or an earlier error, does not pass for the whole answer."""
    ids = {match.message.id for match in matches}
    has_assertion = any(hit and hit.strength == _ASSERTED for hit in failures.values())
    errors: dict[str, None] = {}
    for (start, end), hit in failures.items():
        if hit and hit.strength >= _RAISED and hit.message.id in ids:
            continue
        if hit and has_assertion and hit.message.follows_assert:
            continue
        error = last_error(paste.source[paste.origin(start) : paste.origin(end)])
        if error and not any(match.quoted in error for match in matches):
            errors[error] = None
    return list(errors)[:_MOST_OTHERS]


def _failures(text: str) -> list[tuple[int, int]]:
    """The text before the first traceback, then each chain of tracebacks with what follows it."""
    starts = [0]
    for opening in re.finditer(re.escape(_OPENING), text):
        if not _CONTINUES.search(text, max(0, opening.start() - _REACH // 2), opening.start()):
            starts.append(opening.start())
    del starts[_MOST_FAILURES:-_MOST_FAILURES]  # those between are read as one
    return list(pairwise([*starts, len(text)]))


class _Reader:
    def __init__(self, text: str) -> None:
        self._text = text
        self._has = cache(lambda pattern, start, end: bool(pattern.search(text, start, end)))
        self._present = [
            (message, patterns)
            for message in messages()
            if (patterns := [pattern for pattern in message.patterns if pattern.search(text)])
        ]

    def best_hit(self, start: int, end: int) -> _Hit | None:
        return max(self._hits(start, end), key=lambda hit: hit.strength, default=None)

    def _hits(self, start: int, end: int) -> Iterator[_Hit]:
        for message, patterns in self._present:
            rated = [
                (self._strength(message, hit, start), hit.start())
                for pattern in patterns
                for hit in islice(self._occurrences(pattern, start, end), _MOST_HITS)
            ]
            # Among equals the last wins: the outer links of a chain add the key.
            strength, position = max(rated, default=(0, 0))
            clue = self._clue(message, start, position, end) if strength else None
            if strength and (clue or not message.needs_place):
                yield _Hit(message, clue, position, start, strength)

    def _occurrences(
        self, pattern: re.Pattern[str], start: int, end: int
    ) -> Iterator[re.Match[str]]:
        """They may overlap: one that begins in a quoted source line can run on into the message."""
        while hit := pattern.search(self._text, start, end):
            yield hit
            start = hit.start() + 1

    def _strength(self, message: Message, hit: re.Match[str], start: int) -> int:
        """4 for a raised error with frames, 3 for one without, less for a mention.

        A GPU kernel's assertion gets 5: the errors around it are only its consequences.
        """
        if hit.re in message.assert_patterns:
            return _ASSERTED
        near = max(start, hit.start() - _REACH)
        headers = list(_HEADER.finditer(self._text, near, hit.end()))
        # IPython and pytest quote source lines, and those hold errors that were never raised.
        if _SOURCE_CODE.search(self._text, headers[-1].end() if headers else near, hit.end()):
            return 0
        if message.needs_no_error:
            return 0 if self._has(_HEADER, 0, len(self._text)) else 1
        if not headers:
            return 2
        return (
            4 if self._has(_FRAME, max(start, hit.start() - 20 * _REACH), hit.start()) else _RAISED
        )

    def _clue(self, message: Message, start: int, position: int, end: int) -> Clue | None:
        stop = self._end_of_frames(position, end)
        earliest = max(start, position - 100 * _REACH)
        frames = [frame.end() for frame in _FRAME.finditer(self._text, earliest, position)]

        def in_frames(pattern: re.Pattern[str], depth: int) -> bool:
            return self._has(pattern, frames[-depth - 1] if len(frames) > depth else earliest, stop)

        for place in message.places:
            is_inside = place.frames and in_frames(place.frames, place.depth)
            if is_inside and (not place.last or in_frames(place.last, 1)):
                return Clue(place, is_shown=True)
        for place in message.places:
            if place.states and self._has(place.states, 0, len(self._text)):
                return Clue(place, is_shown=True)
        for place in message.places:
            is_trusted = place.always or not frames
            if is_trusted and place.words and self._has(place.words, 0, len(self._text)):
                return Clue(place, is_shown=False)
        return None

    def _end_of_frames(self, position: int, end: int) -> int:
        """Frames end at the message, unless it is the first link of a chain."""
        last_link = self._text.rfind(_OPENING, position, end)
        if last_link >= 0:
            last_header = _HEADER.search(self._text, last_link, end)
            position = last_header.end() if last_header else end
        return position


def _match(paste: Squashed, hit: _Hit) -> Match:
    position = paste.origin(hit.position)
    quoted = message_at(paste.source, position)
    facts, clue = facts_in(quoted), hit.clue
    if has_empty_size(quoted) and not hit.message.needs_no_error:
        facts.append(("Empty", "a size of 0 means that the tensor has no elements"))
        if not (clue and clue.is_shown):
            clue = Clue(places()["empty"], is_shown=True)
    if hit.message.id == "stray-keyword":
        above = paste.source[paste.origin(hit.start) : position]
        if names := stray_keywords(above) or stray_keywords(paste.source):
            facts.append(("Stray keyword", ", ".join(names)))
    return Match(hit.message, clue, quoted, tuple(facts))
