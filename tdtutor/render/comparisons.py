"""A comparison as text and HTML: the map, the source diffs, and the outcomes."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, product
from math import prod
from textwrap import indent
from typing import TypeVar

from tdtutor.records import Outcome
from tdtutor.render import markup
from tdtutor.render.elements import STYLE, elements_html, side_by_side, width_of
from tdtutor.render.listings import Line, listing, listing_html
from tdtutor.render.outcomes import TONES, label_of, outcome_html, outcome_text
from tdtutor.render.plain import columns, count

Setting = tuple[int, ...]  # for each knob, the index of its value
State = tuple[str, Setting]
Group = TypeVar("Group", bound=Hashable)

MOST_SETTINGS = 64
_TITLES = {"ok": "✓ Runs", "wrong": "⚠ Runs, but the result is wrong", "error": "✗ Raises"}


@dataclass(frozen=True)
class Board:
    """All that is known of a comparison so far."""

    sources: Mapping[str, str]  # by variant; the others are compared with the first
    knobs: Mapping[str, tuple[str, ...]]  # each knob's values, as labels
    outcomes: Mapping[State, Outcome]
    notes: tuple[str, ...] = ()
    is_lesson: bool = False  # the learner uncovers the map, state by state

    @property
    def states(self) -> int:
        return len(self.sources) * prod(map(len, self.knobs.values()))

    @property
    def first_variant(self) -> str:
        return next(iter(self.sources))

    def base_of(self, variant: str) -> str:
        """What this variant is a diff against. Between plain values, a diff says nothing."""
        sources = self.sources.values()
        is_code = any("\n" in each or each.startswith(("lambda", "def ")) for each in sources)
        return self.first_variant if is_code else variant

    def opening(self) -> State:
        """The first variant's first failure, since that is what the others are meant to fix."""
        failed = (state for state, outcome in self.outcomes.items() if outcome.status != "ok")
        default = (self.first_variant, (0,) * len(self.knobs))
        return next((state for state in failed if state[0] == self.first_variant), default)

    def settings(self) -> list[Setting]:
        """The first few, and any later one that has run."""
        every = product(*(range(len(labels)) for labels in self.knobs.values()))
        return sorted({*islice(every, MOST_SETTINGS), *(setting for _, setting in self.outcomes)})

    def labels(self, setting: Setting) -> list[str]:
        return [labels[at] for labels, at in zip(self.knobs.values(), setting, strict=True)]

    def describe(self, setting: Setting) -> str:
        pairs = zip(self.knobs, self.labels(setting), strict=True)
        return ", ".join(f"{knob}={label}" for knob, label in pairs)

    def mark(self, state: State) -> str:
        return label_of(self.outcomes[state]) if state in self.outcomes else "· not run"


def edit_notes(swapped: Sequence[str], outdated: Sequence[str]) -> tuple[str, ...]:
    notes = [f"The variant `{name}` runs your latest edit of its code." for name in swapped]
    notes += [
        f"⚠ This still uses an earlier version of `{name}`, which was captured before your edit. "
        "To use the edit, run every cell from there down to this one."
        for name in outdated
    ]
    return tuple(notes)


def edited_since_note(names: Sequence[str]) -> str:
    listed = ", ".join(f"`{name}`" for name in names)
    return f"⚠ {listed} changed after this ran. Run this cell again to use the new code."


def failed_edit_note(names: Sequence[str]) -> str:
    listed = ", ".join(f"`{name}`" for name in names)
    return (
        f"⚠ This shows the earlier version of {listed}: the cell with your edit failed. "
        "Fix that cell and run it, and then run this one again."
    )


def pending_note(board: Board) -> str:
    if len(board.outcomes) == board.states:
        return ""
    return (
        f"{len(board.outcomes):,} of {count(board.states, 'state')} have run. The rest run on "
        "demand in a live notebook, and are not part of the stored output."
    )


def comparison_text(board: Board) -> str:
    grid = [["", *board.sources]]
    for setting in board.settings():
        marks = [board.mark((variant, setting)) for variant in board.sources]
        grid.append([board.describe(setting), *marks])
    blocks = [*board.notes, columns(grid), pending_note(board)]
    for variant, source in board.sources.items():
        lines = listing(board.sources[board.base_of(variant)], source)
        parts = [f"{line.sign} {line.text}" for line in lines if line.sign != " "]
        for outcome, states in _grouped(board, variant, board.outcomes.__getitem__).items():
            where = _where(board, states)
            heading = f"{label_of(outcome)}{where and ' at '}{where}"
            parts.append(f"{heading}\n{indent(outcome_text(outcome), '    ')}")
        body = "\n".join(part.rstrip() for part in parts)
        blocks.append(f"{_title(board, variant)}\n{indent(body, '  ')}")
    return markup.printable("\n\n".join(filter(None, blocks)))


def comparison_html(board: Board) -> str:
    """Every state at once, for a page with no kernel behind it.

    The export's script makes a toggle of it: `data-state` names each cell of the map, and
    `data-states` lists the cells that a listing or an outcome belongs to.
    """
    html = _map(board) + _faint_line(pending_note(board))
    for variant in board.sources:
        listings = _grouped(board, variant, lambda state: _listing_html(board, state))
        opening = (variant, board.opening()[1])
        usual = _listing_html(board, opening)
        words = drawn = ""
        for source in dict.fromkeys([usual, *listings]):
            states = listings.get(source, [])
            words += _piece(board, states, source, is_hidden=source != usual)
        pictures = _grouped(board, variant, lambda state: _picture_html(board, state))
        for picture, states in pictures.items():
            title = f"<b>{markup.text(variant)}</b> {markup.faint(_where(board, states))}"
            titled = f'<div class="tdtutor-where" style="margin-top:10px">{title}</div>{picture}'
            drawn += picture and _piece(board, states, titled, is_hidden=opening not in states)
        for outcome, states in _grouped(board, variant, board.outcomes.__getitem__).items():
            words += _piece(board, states, _card(outcome, _where(board, states), live=False))
        html += _beside(board, drawn, words)
    html = STYLE * any(outcome.elements for outcome in board.outcomes.values()) + html
    if board.is_lesson:
        html = markup.folded("Show every state of this comparison", html)
    attributes = f'class="tdtutor-compare" data-opening="{_state_id(board, board.opening())}"'
    return f"<div {attributes}>{notes_html(board)}{html}</div>"


def state_html(board: Board, state: State, waiting: str) -> str:
    """One state, under the live controls. `waiting` stands in for an outcome not yet known."""
    outcome = board.outcomes.get(state)
    where = board.describe(state[1])
    result = _card(outcome, where, live=True) if outcome else markup.card("plain", waiting)
    html = _listing_html(board, state) + result + _faint_line(pending_note(board))
    return _beside(board, _picture_html(board, state), html)


def notes_html(board: Board) -> str:
    return "".join(markup.card("warn" if "⚠" in note else "info", note) for note in board.notes)


def _beside(board: Board, picture: str, words: str) -> str:
    """The picture comes first, and is as wide in every state, so that it stays in place."""
    width = width_of(each.elements for each in board.outcomes.values() if each.elements)
    return side_by_side([(picture, width), (words, 0)]) if picture else words


def _picture_html(board: Board, state: State) -> str:
    picture = board.outcomes[state].elements if state in board.outcomes else None
    return elements_html(picture, has_style=False) if picture else ""


def _faint_line(text: str) -> str:
    return text and markup.line(markup.faint(text))


def _state_id(board: Board, state: State) -> str:
    return "-".join(map(str, [list(board.sources).index(state[0]), *state[1]]))


def _piece(board: Board, states: list[State], html: str, is_hidden: bool = False) -> str:
    ids = " ".join(_state_id(board, state) for state in states)
    return f'<div data-states="{ids}"{" hidden" * is_hidden}>{html}</div>'


def _map(board: Board) -> str:
    names = (*board.knobs, *board.sources)
    rows = [[markup.cell(markup.text(name), header=True) for name in names]]
    for setting in board.settings():
        row = [markup.cell(markup.text(label), markup.MONO) for label in board.labels(setting)]
        for state in ((variant, setting) for variant in board.sources):
            outcome = board.outcomes.get(state)
            tint = markup.tint(TONES[outcome.status]) if outcome else ""
            mark = f'<span data-state="{_state_id(board, state)}">{board.mark(state)}</span>'
            row.append(markup.cell(mark, f"white-space:nowrap;{tint}"))
        rows.append(row)
    return markup.table(rows, "font-size:13px")


def _card(outcome: Outcome, where: str, live: bool) -> str:
    setting = (
        where and f'<div class="tdtutor-where">{markup.faint("with")} {markup.code(where)}</div>'
    )
    title = "⚠ Runs, but the result holds NaN" if outcome.has_nan else _TITLES[outcome.status]
    return markup.card(TONES[outcome.status], title, setting + outcome_html(outcome, live=live))


def _grouped(board: Board, variant: str, key: Callable[[State], Group]) -> dict[Group, list[State]]:
    """The variant's states that have run, grouped by `key`."""
    groups: dict[Group, list[State]] = {}
    for setting in board.settings():
        if (variant, setting) in board.outcomes:
            groups.setdefault(key((variant, setting)), []).append((variant, setting))
    return groups


def _where(board: Board, states: list[State]) -> str:
    return "; ".join(board.describe(setting) for _, setting in states)


def _title(board: Board, variant: str) -> str:
    first = board.base_of(variant)
    return variant if variant == first else f"{variant}, against {first}"


def _lines(board: Board, state: State) -> list[Line]:
    pair = [(board.base_of(state[0]), state[1]), state]
    before, after = (board.sources[variant] for variant, _ in pair)
    return listing(before, after, [board.outcomes.get(each) for each in pair])


def _listing_html(board: Board, state: State) -> str:
    lines = _lines(board, state)
    title = f"<b>{markup.text(_title(board, state[0]))}</b>"
    if any(line.shape for line in lines):
        where = board.describe(state[1])
        title += markup.faint(f"shapes{where and ' with '}{where}")
    style = "margin-top:10px;display:flex;flex-wrap:wrap;justify-content:space-between;gap:0 2em"
    return f'<div style="{style}">{title}</div>' + listing_html(lines, board.first_variant)
