"""A comparison as text and HTML: the map, the source diffs, and the outcomes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import islice, product
from math import prod
from textwrap import indent

from tdtutor.records import Outcome
from tdtutor.render import markup
from tdtutor.render.outcomes import LABELS, TONES, outcome_html, outcome_text
from tdtutor.render.plain import columns, count

Setting = tuple[int, ...]  # for each knob, the index of its value
State = tuple[str, Setting]

MOST_SOURCE_LINES = 60
MOST_SETTINGS = 64
_OWN_NAME = re.compile(r"^(def|class) \w+")
_TITLES = {"ok": "✓ Runs", "wrong": "⚠ Runs, but the result is wrong", "error": "✗ Raises"}


@dataclass(frozen=True)
class Board:
    """All that is known of a comparison so far."""

    sources: Mapping[str, str]  # by variant; the others are compared with the first
    knobs: Mapping[str, tuple[str, ...]]  # each knob's values, as labels
    outcomes: Mapping[State, Outcome]

    @property
    def states(self) -> int:
        return len(self.sources) * prod(map(len, self.knobs.values()))

    def settings(self) -> list[Setting]:
        """The first few, and any later one that has run."""
        every = product(*(range(len(labels)) for labels in self.knobs.values()))
        return sorted({*islice(every, MOST_SETTINGS), *(setting for _, setting in self.outcomes)})

    def describe(self, setting: Setting) -> str:
        pairs = zip(self.knobs.items(), setting, strict=True)
        return ", ".join(f"{knob}={labels[at]}" for (knob, labels), at in pairs)


def comparison_text(board: Board) -> str:
    grid = [["", *board.sources]]
    for setting in board.settings():
        marks = [_mark(board.outcomes.get((variant, setting))) for variant in board.sources]
        grid.append([board.describe(setting), *marks])
    blocks = [columns(grid), _pending(board)]
    for variant in board.sources:
        changes = [f"{sign} {line}" for sign, line in _diff(board, variant) if sign != " "]
        runs = [
            f"{LABELS[outcome.status]}{where and ' at '}{where}\n"
            + indent(outcome_text(outcome), "    ")
            for outcome, where in _grouped(board, variant)
        ]
        body = "\n".join(part.rstrip() for part in (*changes, *runs))
        blocks.append(f"{_title(board, variant)}\n{indent(body, '  ')}")
    return markup.printable("\n\n".join(filter(None, blocks)))


def comparison_html(board: Board) -> str:
    """Every variant at once, for a notebook with no kernel behind it."""
    html = _map(board, None)
    for variant in board.sources:
        html += _source(board, variant)
        html += "".join(_card(o, where, live=False) for o, where in _grouped(board, variant))
    note = "With a running kernel, this cell shows one variant at a time, with buttons."
    return f"<div>{html}{markup.line(markup.faint(note))}</div>"


def state_html(board: Board, state: State, waiting: str) -> str:
    """One state, under the live controls. `waiting` stands in for an outcome not yet known."""
    variant, setting = state
    outcome = board.outcomes.get(state)
    where = board.describe(setting)
    result = _card(outcome, where, live=True) if outcome else markup.card("plain", waiting)
    return _map(board, state) + _source(board, variant) + result


def _mark(outcome: Outcome | None) -> str:
    return LABELS[outcome.status] if outcome else "· not run"


def _pending(board: Board) -> str:
    if len(board.outcomes) == board.states:
        return ""
    return (
        f"{len(board.outcomes):,} of {count(board.states, 'state')} have run. The rest run on "
        "demand, when you pick them, and are not part of the stored output."
    )


def _map(board: Board, current: State | None) -> str:
    rows = [[markup.cell(markup.text(name), header=True) for name in ("", *board.sources)]]
    for setting in board.settings():
        row = [markup.cell(markup.text(board.describe(setting)), markup.MONO)]
        for variant in board.sources:
            outcome = board.outcomes.get((variant, setting))
            style = markup.tint(TONES[outcome.status]) if outcome else ""
            is_current = (variant, setting) == current
            mark = f"<b>{_mark(outcome)} ◀</b>" if is_current else _mark(outcome)
            row.append(markup.cell(mark, f"min-width:6em;{style}"))
        rows.append(row)
    pending = _pending(board)
    return markup.table(rows, "font-size:13px") + (pending and markup.line(markup.faint(pending)))


def _card(outcome: Outcome, where: str, live: bool) -> str:
    setting = where and markup.line(f"{markup.faint('with')} {markup.code(where)}")
    body = setting + outcome_html(outcome, live=live)
    return markup.card(TONES[outcome.status], _TITLES[outcome.status], body)


def _grouped(board: Board, variant: str) -> list[tuple[Outcome, str]]:
    """Each distinct outcome of a variant, with the settings that give it."""
    groups: dict[Outcome, list[str]] = {}
    for setting in board.settings():
        if outcome := board.outcomes.get((variant, setting)):
            groups.setdefault(outcome, []).append(board.describe(setting))
    return [(outcome, "; ".join(places)) for outcome, places in groups.items()]


def _title(board: Board, variant: str) -> str:
    first = next(iter(board.sources))
    return variant if variant == first else f"{variant}, against {first}"


def _diff(board: Board, variant: str) -> list[tuple[str, str]]:
    before = next(iter(board.sources.values())).splitlines()
    after = board.sources[variant].splitlines()
    lines: list[tuple[str, str]] = []
    # Variants must have different names, which is no difference worth marking.
    unnamed = [[_OWN_NAME.sub(r"\1", line) for line in side] for side in (before, after)]
    matcher = SequenceMatcher(a=unnamed[0], b=unnamed[1], autojunk=False)
    for change, a, a_end, b, b_end in matcher.get_opcodes():
        if change != "equal":
            lines += [("-", line) for line in before[a:a_end]]
            lines += [("+", line) for line in after[b:b_end]]
        elif len(after) > MOST_SOURCE_LINES // 2 and b_end - b > 9 and before != after:
            lines += [(" ", line) for line in (*after[b : b + 3], "…", *after[b_end - 3 : b_end])]
        else:
            lines += [(" ", line) for line in after[b:b_end]]
    if len(lines) > MOST_SOURCE_LINES:
        lines[MOST_SOURCE_LINES:] = [(" ", f"… {len(lines) - MOST_SOURCE_LINES} more lines")]
    return [(sign, markup.clip(line, 200)) for sign, line in lines]


def _source(board: Board, variant: str) -> str:
    tints = {"-": markup.tint("bad"), "+": markup.tint("good"), " ": ""}
    lines = "".join(
        f'<span style="display:block;{tints[sign]}">{sign} {markup.text(line)}</span>'
        for sign, line in _diff(board, variant)
    )
    title = f'<div style="margin-top:10px"><b>{markup.text(_title(board, variant))}</b></div>'
    return title + markup.pre_html(lines)
