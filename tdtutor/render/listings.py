"""A variant's source as a diff against the first variant's, with the shapes that each line made."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

from tdtutor.render import markup
from tdtutor.render.outcomes import without_digests

MOST_LINES = 60
CONTEXT = 3
RAISES = "✗ raises"

Shapes = Mapping[int, str]  # by the index of a line

_OWN_NAME = re.compile(r"^(def|class) \w+")


@dataclass(frozen=True)
class Line:
    sign: str  # "-", "+" or " "
    text: str
    shape: str = ""
    other_shape: str = ""  # the first variant's, on the first line where the two differ


def listing(before: str, after: str, shapes_before: Shapes, shapes_after: Shapes) -> list[Line]:
    old, new = before.splitlines(), after.splitlines()
    # Variants must have different names, which is no difference worth marking.
    unnamed = [[_OWN_NAME.sub(r"\1", text) for text in side] for side in (old, new)]
    lines: list[Line] = []
    pairs: list[tuple[int, str]] = []  # a place in `lines`, and the first variant's shape there
    matcher = SequenceMatcher(a=unnamed[0], b=unnamed[1], autojunk=False)
    for change, a, a_end, b, b_end in matcher.get_opcodes():
        if change == "equal":
            pairs += [(len(lines) + n, shapes_before.get(a + n, "")) for n in range(a_end - a)]
            lines += [Line(" ", new[at], shapes_after.get(at, "")) for at in range(b, b_end)]
            continue
        removed = [Line("-", old[at], shapes_before.get(at, "")) for at in range(a, a_end)]
        added = [Line("+", new[at], shapes_after.get(at, "")) for at in range(b, b_end)]
        lines += removed
        pairs += [(len(lines) + at, shape) for at, shape in _counterparts(removed, added)]
        lines += added
    for at, shape in pairs:
        if shape and lines[at].shape not in ("", shape):
            lines[at] = replace(lines[at], other_shape=shape)
            break
    if len(new) > MOST_LINES // 2 and before != after:
        lines = list(_near_changes(lines))
    if len(lines) > MOST_LINES:
        lines[MOST_LINES:] = [Line(" ", f"… {len(lines) - MOST_LINES} more lines")]
    return [replace(line, text=markup.clip(line.text, 200)) for line in lines]


def _parting_text(line: Line, first_variant: str) -> str:
    if line.sign == "+":  # The first variant's shapes stand on its own line, just above.
        return "◀ first difference"
    other = "raises" if line.other_shape == RAISES else f"has {line.other_shape}"
    return f"◀ first difference: {first_variant} {other}"


def listing_html(lines: Iterable[Line], first_variant: str) -> str:
    tints = {"-": markup.tint("bad"), "+": markup.tint("good"), " ": ""}
    rows = []
    for line in lines:
        source = f"{line.sign} {markup.text(without_digests(line.text))}"
        shape = markup.text(line.shape)
        if line.other_shape:
            parting = markup.text(_parting_text(line, first_variant))
            shape = f'<b style="{markup.tint("info", 0.28)};padding:0 4px">{shape} {parting}</b>'
        elif shape:
            shape = f'<span style="opacity:0.75">{shape}</span>'
        shape = shape and f'<span style="margin-left:auto;padding:0 4px 0 2em">{shape}</span>'
        style = f"display:flex;flex-wrap:wrap;{tints[line.sign]}"
        source = f'<span style="padding-left:6em;text-indent:-6em">{source}</span>'  # if it wraps
        rows.append(f'<span style="{style}">{source}{shape}</span>')
    return markup.pre_html("".join(rows))


def _counterparts(removed: list[Line], added: list[Line]) -> Iterator[tuple[int, str]]:
    """Pair each added line with the removed one that assigns the same name, or also returns."""
    shapes = {_target(line.text): line.shape for line in removed}
    last = {_target(line.text): at for at, line in enumerate(added)}
    for target, at in sorted(last.items(), key=lambda item: item[1]):
        if target and target in shapes:
            yield at, shapes[target]
        elif len(removed) == len(added) == 1:
            yield at, removed[0].shape


def _target(text: str) -> str:
    match = re.match(r"\s*(return\b|[^=(]+?(?= [-+*/]?= ))", text)
    return match[1] if match else ""


def _near_changes(lines: list[Line]) -> Iterator[Line]:
    changed = [at for at, line in enumerate(lines) if line.sign != " " or line.other_shape]
    kept = {near for at in (0, *changed) for near in range(at - CONTEXT, at + CONTEXT + 1)}
    for at, line in enumerate(lines):
        if at in kept:
            yield line
        elif at - 1 in kept:
            yield Line(" ", "…")
