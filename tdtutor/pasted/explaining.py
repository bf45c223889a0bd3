"""From a paste, or a fragment of a message, to what it means and the lessons that may fit."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from tdtutor.course.teaching import lessons_for
from tdtutor.pasted.catalogue import Message, messages
from tdtutor.pasted.matching import Clue, Match, matches_in
from tdtutor.records import LessonLink

MOST_FOR_A_FRAGMENT = 3
_LONGEST_FRAGMENT = 300
_ERROR_NAME = re.compile(r"\b\w{1,40}(?:Error|Warning):")


@dataclass(frozen=True, slots=True)
class Cause:
    text: str
    rule: str  # "family/message id"; a course's manifest maps it to lessons
    lessons: dict[str, LessonLink]  # by id; empty where none fits
    is_likely: bool  # the traceback, or the report around it, shows this cause and no other
    is_untaught: bool  # no lesson covers it


@dataclass(frozen=True, slots=True)
class Explanation:
    """`means`, `check` and each cause's `text` may put code in `backticks`."""

    id: str
    library: str
    message: str  # as the paste has it or, for a fragment, an example
    is_quoted: bool
    facts: tuple[tuple[str, str], ...]
    means: str
    causes: tuple[Cause, ...]
    check: str


def explain(text: str) -> list[Explanation]:
    """Explain a traceback, a report around one, a message, or a few words of a message."""
    matches = matches_in(text) or [Match(each) for each in _holding(text)[:MOST_FOR_A_FRAGMENT]]
    return [_explanation(match) for match in matches]


def search(text: str, limit: int = 10) -> list[Explanation]:
    """As `explain`, but for a search box: a word or two also finds what the advice mentions."""
    if matches := matches_in(text):
        return [_explanation(match) for match in matches]
    wanted = set(_words(text)) if len(text) <= _LONGEST_FRAGMENT else set()
    mentions = [each for each in messages() if wanted and wanted <= _vocabulary(each)]
    found = {each.id: each for each in (*_holding(text, fewest_words=1), *mentions)}
    return [_explanation(Match(each)) for each in list(found.values())[:limit]]


def _holding(fragment: str, fewest_words: int = 2) -> list[Message]:
    """The messages that have the fragment's words in a row. The last word may be cut short."""
    words = _words(_ERROR_NAME.sub("", fragment)) if len(fragment) <= _LONGEST_FRAGMENT else []
    if len(words) < fewest_words:
        return []
    phrase = " " + " ".join(words)
    return [
        each
        for each in messages()
        if not each.needs_place
        and any(
            phrase in " " + " ".join(_words(text))
            for text in (each.example, *each.says, *each.also, *each.asserts)
        )
    ]


def _words(text: str) -> list[str]:
    """Without the sizes and quoted names, which differ each time that a message is raised."""
    return re.findall(r"[^\W\d_]\w*", re.sub(r"""(?<!\w)(['"])[\w./]*\1""", "", text.lower()))


def _vocabulary(message: Message) -> set[str]:
    causes = chain.from_iterable(message.causes.values())
    advice = (message.library, message.means, *causes, message.check)
    return set(_words(" ".join([message.example, *advice])))


def _causes(message: Message, clue: Clue | None) -> Iterator[Cause]:
    families = message.causes
    if clue:
        families = {clue.place.family: [_cause_from(clue)]} | families
    for family, texts in families.items():
        rule = f"{family}/{message.id}"
        lessons = lessons_for(rule)
        is_pointed_at = clue is not None and family == clue.place.family
        is_likely = clue is not None and clue.is_shown and is_pointed_at and len(texts) == 1
        # The other causes are still listed, but their lessons would lead away from the evidence.
        offered = lessons if is_pointed_at or not clue else {}
        yield from (Cause(text, rule, offered, is_likely, not lessons) for text in texts)


def _cause_from(clue: Clue) -> str:
    place = clue.place
    if not place.inside:
        return place.cause
    if clue.is_shown:
        return f"It comes from {place.inside}. {place.cause}"
    return f"It may come from {place.inside}, going by the report's words. {place.cause}"


def _explanation(match: Match) -> Explanation:
    message = match.message
    return Explanation(
        id=message.id,
        library=message.library,
        message=match.quoted or message.example,
        is_quoted=bool(match.quoted),
        facts=match.facts,
        means=message.means,
        causes=tuple(_causes(message, match.clue)),
        check=message.check,
    )
