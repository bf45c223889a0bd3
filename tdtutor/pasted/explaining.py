"""From a paste, or a fragment of a message, to what it means and the lessons that may fit."""

import re
from dataclasses import dataclass

from tdtutor.course.teaching import lessons_for
from tdtutor.pasted.catalogue import Message, messages
from tdtutor.pasted.matching import Match, matches_in
from tdtutor.records import LessonLink

MOST_FOR_A_FRAGMENT = 3
_LONGEST_FRAGMENT = 300
_ERROR_NAME = re.compile(r"\b\w{1,40}(?:Error|Warning):")


@dataclass(frozen=True, slots=True)
class Cause:
    text: str
    rule: str  # "family/message id"; a course's manifest maps it to lessons
    lessons: dict[str, LessonLink]  # by id; empty where none fits
    is_likely: bool  # the traceback, or the report around it, points at this cause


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
            for text in (each.example, *each.says, *each.also)
        )
    ]


def _words(text: str) -> list[str]:
    """Without the sizes and quoted names, which differ each time that a message is raised."""
    return re.findall(r"[^\W\d_]\w*", re.sub(r"""(?<!\w)(['"])[\w./]*\1""", "", text.lower()))


def _vocabulary(message: Message) -> set[str]:
    advice = (message.library, message.means, *message.causes.values(), message.check)
    return set(_words(" ".join([message.example, *advice])))


def _explanation(match: Match) -> Explanation:
    message, place = match.message, match.place
    texts = dict(message.causes)
    if place:
        texts = {place.family: texts.get(place.family, place.cause)} | texts
    causes = []
    for family, text in texts.items():
        rule = f"{family}/{message.id}"
        is_likely = place is not None and family == place.family
        # The other causes are still listed, but their lessons would lead away from the evidence.
        lessons = lessons_for(rule) if is_likely or not place else {}
        causes.append(Cause(text, rule, lessons, is_likely))
    return Explanation(
        id=message.id,
        library=message.library,
        message=match.quoted or message.example,
        is_quoted=bool(match.quoted),
        facts=match.facts,
        means=message.means,
        causes=tuple(causes),
        check=message.check,
    )
