"""A variant's source as a diff against the first variant's, with the shapes that each line made."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import islice

from tdtutor.records import Fingerprint, Outcome
from tdtutor.render import markup
from tdtutor.render.outcomes import without_digests

MOST_LINES = 60
CONTEXT = 3
RAISES = "✗ raises"
OTHER_VALUES = "other values"

_ROUNDING = 1e-4
_NEAR_ZERO = 1e-6  # A mean of centred numbers is all rounding.
_OWN_NAME = re.compile(r"^(def|class) \w+")


@dataclass(frozen=True)
class Line:
    sign: str  # "-", "+" or " "
    text: str
    shape: str = ""
    other: str = ""  # on the first line that differs: the first variant's shape, or OTHER_VALUES


def listing(
    before: str, after: str, outcomes: Sequence[Outcome | None] = (None, None)
) -> list[Line]:
    old, new = before.splitlines(), after.splitlines()
    shapes_before, shapes_after = (dict(each.shapes) if each else {} for each in outcomes)
    # Variants must have different names, which is no difference worth marking.
    unnamed = [[_OWN_NAME.sub(r"\1", text) for text in side] for side in (old, new)]
    lines: list[Line] = []
    places: dict[int, int] = {}  # of each of the variant's lines, in `lines`
    twins: dict[int, int] = {}  # the first variant's line that stands for each
    rewrites: dict[int, int] = {}  # for an added line, the one that gave its target a value
    matcher = SequenceMatcher(a=unnamed[0], b=unnamed[1], autojunk=False)
    for change, a, a_end, b, b_end in matcher.get_opcodes():
        removed, added = range(a, a_end), range(b, b_end)
        if change == "equal":
            twins.update(zip(added, removed, strict=True))
        else:
            lines += [Line("-", old[at], shapes_before.get(at, "")) for at in removed]
            twins |= _counterparts(old, new, removed, added)
            rewrites |= _counterparts(old, new, range(a), added, is_by_name=True)
        for at in added:
            places[at] = len(lines)
            lines.append(Line(" " if change == "equal" else "+", new[at], shapes_after.get(at, "")))
    pairs = ((at, shapes_before.get(twins[at], "")) for at in sorted(twins))
    marks = [(at, was) for at, was in pairs if was and shapes_after.get(at, was) != was][:1]
    if outcomes[0] and outcomes[1]:
        others = _other_values(outcomes[0], outcomes[1], rewrites | twins)
        marks += [(at, OTHER_VALUES) for at in islice(others, 1)]
    if marks:
        at, other = min(marks, key=lambda mark: mark[0])
        lines[places[at]] = replace(lines[places[at]], other=other)
    if len(new) > MOST_LINES // 2 and before != after:
        lines = list(_near_changes(lines))
    if len(lines) > MOST_LINES:
        lines[MOST_LINES:] = [Line(" ", f"… {len(lines) - MOST_LINES} more lines")]
    return [replace(line, text=markup.clip(line.text, 200)) for line in lines]


def _parting_text(line: Line, first_variant: str) -> str:
    if line.other == OTHER_VALUES:
        return f"◀ first difference: {OTHER_VALUES}"
    if line.sign == "+":  # The first variant's shapes stand on its own line, just above.
        return "◀ first difference"
    other = "raises" if line.other == RAISES else f"has {line.other}"
    return f"◀ first difference: {first_variant} {other}"


def listing_html(lines: Iterable[Line], first_variant: str) -> str:
    tints = {"-": markup.tint("bad"), "+": markup.tint("good"), " ": ""}
    rows = []
    for line in lines:
        source = f"{line.sign} {markup.text(without_digests(line.text))}"
        shape = markup.text(line.shape)
        if line.other:
            parting = markup.text(_parting_text(line, first_variant))
            shape = f'<b style="{markup.tint("info", 0.28)};padding:0 4px">{shape} {parting}</b>'
        elif shape:
            shape = f'<span style="opacity:0.75">{shape}</span>'
        shape = shape and f'<span style="margin-left:auto;padding:0 4px 0 2em">{shape}</span>'
        style = f"display:flex;flex-wrap:wrap;{tints[line.sign]}"
        source = f'<span style="padding-left:6em;text-indent:-6em">{source}</span>'  # if it wraps
        rows.append(f'<span style="{style}">{source}{shape}</span>')
    return markup.pre_html("".join(rows))


def _counterparts(
    old: list[str], new: list[str], removed: range, added: range, is_by_name: bool = False
) -> dict[int, int]:
    """Pair each added line with the removed one that assigns the same name, or also returns."""
    if len(removed) == len(added) == 1 and not is_by_name:
        return {added[0]: removed[0]}
    before = {_target(old[at]): at for at in removed}
    after = {_target(new[at]): at for at in added}
    return {at: before[target] for target, at in after.items() if target and target in before}


def _other_values(before: Outcome, after: Outcome, twins: Mapping[int, int]) -> Iterator[int]:
    """The lines whose values differ from their twins' by more than rounding, in order of time."""
    theirs: defaultdict[int, list[Fingerprint]] = defaultdict(list)
    for at, value in before.values:
        theirs[at].append(value)
    turns: Counter[int] = Counter()
    for at, value in after.values:
        turn, runs = turns[at], theirs[twins.get(at, -1)]
        turns[at] += 1
        if turn < len(runs) and runs[turn].size == value.size:
            distance, norm = value.distance(runs[turn]), max(value.norm, runs[turn].norm)
            if distance > _ROUNDING and distance * norm > _NEAR_ZERO * value.size**0.5:
                yield at


def _target(text: str) -> str:
    match = re.match(r"\s*(return\b|[^=(]+?(?= [-+*/]?= ))", text)
    return match[1] if match else ""


def _near_changes(lines: list[Line]) -> Iterator[Line]:
    changed = [at for at, line in enumerate(lines) if line.sign != " " or line.other]
    kept = {near for at in (0, *changed) for near in range(at - CONTEXT, at + CONTEXT + 1)}
    for at, line in enumerate(lines):
        if at in kept:
            yield line
        elif at - 1 in kept:
            yield Line(" ", "…")
