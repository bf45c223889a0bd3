"""Split a paste into its failures, and find the signature that fits each."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise

from tdtutor.pasted.cleaning import Squashed, clean, squashed_pattern
from tdtutor.pasted.evidence import facts_in, message_at, stray_keywords
from tdtutor.pasted.signatures import SIGNATURES, Signature

MOST_LESSONS = 2
_MOST_HITS = 50  # of one signature in one failure; a log can repeat a message without end

_OPENING = "traceback(mostrecentcalllast)"
_PYTEST_HEADING = re.compile(r"^_{3,200} \S.{0,200} _{3,200}$", re.MULTILINE)
_CONTINUES = squashed_pattern(
    "another exception occurred", "cause of the following exception", "original.?$"
)
_FRAME = squashed_pattern(r"\.py['\"]?,line\d", r"\.py:\d", r"\.py in", r"in\[\d", "<ipython-input")
_HEADER = squashed_pattern("(?:error|exception):")
_SOURCE_CODE = squashed_pattern(r"(?:raise[\w.]{1,40}|warn)\((?:\d{0,5}|[->]{0,5}\d{1,5})f?['\"]")
_REACH = 200  # how far before a matched phrase its message may have begun


@dataclass(frozen=True, slots=True)
class Match:
    lesson: str
    message: str
    facts: tuple[tuple[str, str], ...]  # such as ("Shapes", "[] and [1]")


@dataclass(frozen=True, slots=True)
class _Hit:
    lesson: str
    position: int
    start: int  # of the failure that holds it
    strength: int


def matches_in(text: str) -> list[Match]:
    """The likely lessons, at most one for each failure in the text, in their order."""
    paste = Squashed(_PYTEST_HEADING.sub(_OPENING, clean(text)))
    spans = list(_failures(paste.text))
    hits = _best_hits(paste.text, spans)
    strongest = max((hit.strength for hit in hits), default=0)
    first_of_lesson: dict[str, _Hit] = {}
    for hit in hits:
        if hit.strength == strongest:
            first_of_lesson.setdefault(hit.lesson, hit)
    return [_match(paste, hit) for hit in islice(first_of_lesson.values(), MOST_LESSONS)]


def _failures(text: str) -> Iterator[tuple[int, int]]:
    """The text before the first traceback, then each chain of tracebacks with what follows it."""
    starts = [0]
    for opening in re.finditer(re.escape(_OPENING), text):
        if not _CONTINUES.search(text, max(0, opening.start() - _REACH // 2), opening.start()):
            starts.append(opening.start())
    return pairwise([*starts, len(text)])


def _best_hits(text: str, spans: list[tuple[int, int]]) -> list[_Hit]:
    present = [signature for signature in SIGNATURES if signature.message.search(text)]
    reader = _Reader(text)
    hits = []
    for start, end in spans:
        candidates = (hit for each in present for hit in reader.hits(each, start, end))
        if best := max(candidates, key=lambda hit: hit.strength, default=None):
            hits.append(best)
    return hits


class _Reader:
    def __init__(self, text: str) -> None:
        self._text = text
        self._searches: dict[tuple[re.Pattern[str], int, int], bool] = {}

    def hits(self, signature: Signature, start: int, end: int) -> Iterator[_Hit]:
        """The strongest occurrence: a raised error with frames, one without, or a mention."""
        found = islice(signature.message.finditer(self._text, start, end), _MOST_HITS)
        rated = [(self._strength(signature, hit, start), hit.start()) for hit in found]
        # Among equals the last wins: the outer links of a chain add the key.
        strength, position = max(rated, default=(0, 0))
        if strength and (lesson := self._lesson(signature, start, position, end)):
            yield _Hit(lesson, position, start, strength)

    def _strength(self, signature: Signature, hit: re.Match[str], start: int) -> int:
        near = max(start, hit.start() - _REACH)
        headers = list(_HEADER.finditer(self._text, near, hit.end()))
        # IPython and pytest quote source lines, and those hold errors that were never raised.
        if _SOURCE_CODE.search(self._text, headers[-1].end() if headers else near, hit.end()):
            return 0
        if signature.needs_no_error:
            return 0 if self._has(_HEADER, 0, len(self._text)) else 1
        if not headers:
            return 2
        return 4 if self._has(_FRAME, max(start, hit.start() - 20 * _REACH), hit.start()) else 3

    def _lesson(self, signature: Signature, start: int, position: int, end: int) -> str | None:
        stop = self._end_of_frames(position, end)
        for place, lesson in signature.places:
            if place.frames and self._has(place.frames, start, stop):
                return lesson
        # The words of the report count where the frames say nothing.
        has_frames = self._has(_FRAME, start, stop)
        for place, lesson in signature.places:
            is_trusted = not has_frames or signature.otherwise or lesson == "last_batch"
            if is_trusted and place.words and self._has(place.words, 0, len(self._text)):
                return lesson
        return signature.otherwise

    def _end_of_frames(self, position: int, end: int) -> int:
        """Frames end at the message, unless it is the first link of a chain."""
        last_link = self._text.rfind(_OPENING, position, end)
        if last_link >= 0:
            last_header = _HEADER.search(self._text, last_link, end)
            position = last_header.end() if last_header else end
        return position

    def _has(self, pattern: re.Pattern[str], start: int, end: int) -> bool:
        key = (pattern, start, end)
        if key not in self._searches:
            self._searches[key] = bool(pattern.search(self._text, start, end))
        return self._searches[key]


def _match(paste: Squashed, hit: _Hit) -> Match:
    position = paste.origin(hit.position)
    message = message_at(paste.source, position)
    facts = facts_in(message)
    if hit.lesson == "collate_kwargs" and not facts:
        quoted = paste.source[paste.origin(hit.start) : position]
        if names := stray_keywords(quoted) or stray_keywords(paste.source):
            facts.append(("Stray keyword", ", ".join(names)))
    return Match(hit.lesson, message, tuple(facts))
