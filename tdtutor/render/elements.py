"""The picture of a run: each line with its result, and each element coloured by its piece.

Inline styles alone give a readable grid, which is all that an untrusted notebook keeps. `STYLE`
adds the finish and the choice of a piece, with radio buttons and no script. A form scopes the
buttons, so the HTML needs no ids.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from string import ascii_uppercase as LETTERS
from textwrap import indent

from tdtutor.records import GAP, Cell, Elements, Grid, Step
from tdtutor.render import markup
from tdtutor.render.facts import Facts
from tdtutor.render.plain import columns
from tdtutor.render.view import View

MOST_KEYS = 26  # pieces that can be chosen
_MOST_TAGS = 4
_MOST_STRIPES = 6
_NARROWEST = 340

# The first five are near Okabe and Ito's, which stay apart with colour blindness.
_COLOURS = (
    *("64,160,235", "245,160,20", "20,180,130", "220,110,180", "225,205,30", "140,115,245"),
    *("235,95,50", "20,195,215", "140,190,50", "175,125,85", "70,105,215", "240,120,135"),
)
_FILLS = [f"rgba({colour},.42)" for colour in _COLOURS] + ["rgba(128,128,128,.13)"]
_GREY = len(_COLOURS)
_RED = "rgb(229,72,77)"
_E = ".tdtutor-elements"
_HATCH = "repeating-linear-gradient(135deg,#80808073 0 1.5px,#0000 1.5px 6px)"
# For speed, each cell matches only its own pieces' rules, and none is positioned without need.
_CHOSEN = ",".join(f"{_E}:has(.k{n} :checked) td.p{n}" for n in range(MOST_KEYS))
STYLE = "".join(
    f"""<style>
div{_E} table{{border-collapse:separate;border-spacing:2px;width:auto;display:table}}
{_E} tr{{background:none!important}}
div{_E} table td{{box-sizing:border-box;min-width:36px;max-width:none;height:27px;
padding:0 4px 3px;border:0;border-radius:5px;text-align:center!important;vertical-align:bottom;
white-space:nowrap;line-height:1;transition:opacity .12s}}
{_E} td sup{{display:block;position:static;margin:0 -1px 1px;text-align:left;
font:700 8.5px/1 system-ui,sans-serif}}
div{_E} table .g{{min-width:14px;height:12px;padding:0 3px;opacity:.75;vertical-align:middle}}
div{_E} table .w{{min-width:46px}}
{"".join(f"{_E} .c{at}{{background-color:{fill}}}" for at, fill in enumerate(_FILLS))}
{_E} .h{{background-image:{_HATCH}}}
{_E} .s{{position:relative}}
{_E} .s::after{{content:"";position:absolute;inset:0 0 0 62%;border-radius:0 5px 5px 0;
background:{_HATCH}}}
{_E} .o{{box-shadow:inset 0 0 0 2px {_RED}}}
{_E} label{{cursor:pointer;border-radius:11px;white-space:nowrap;position:relative}}
{_E} input{{position:absolute;opacity:0;margin:0}}
{_E} label:has(:checked){{box-shadow:inset 0 0 0 1.5px currentColor}}
{_E} label:has(:focus-visible){{outline:2px solid #388bfd;outline-offset:1px}}
{_E}:has(label:not(.k) :checked) td{{opacity:.16}}
{_CHOSEN}{{opacity:1}}
</style>""".splitlines()
)


@dataclass(frozen=True, repr=False)
class Beside(View):
    """Pictures side by side, each under its title."""

    pictures: tuple[tuple[str, Elements], ...]

    @property
    def differs(self) -> bool:
        return len({tuple(_cells_in(picture.steps)) for _, picture in self.pictures}) > 1

    def facts(self) -> Facts:
        return {f"picture {at}": each for at, (_, each) in enumerate(self.pictures, 1)}

    def __repr__(self) -> str:
        texts = (f"{title}\n{elements_text(picture)}" for title, picture in self.pictures)
        return "\n\n".join(texts).strip()

    def html(self) -> str:
        parts = [
            (title and f"<b>{markup.text(title)}</b>") + elements_html(picture, has_style=False)
            for title, picture in self.pictures
        ]
        width = width_of(picture for _, picture in self.pictures)
        return STYLE + side_by_side((part, width) for part in parts)


def elements_text(picture: Elements) -> str:
    key = _Key(picture)
    names = ", ".join(f"{key.tag(number)} = {name}" for number, name in picture.pieces)
    parts = [names, *(_step_text(step, key) for step in picture.steps)]
    return markup.printable("\n".join(filter(None, parts)))


def elements_html(picture: Elements, has_style: bool = True) -> str:
    """Pictures that stand together can share one `STYLE`."""
    key = _Key(picture)
    body = _key_html(picture, key) + _steps_html(picture.steps, key)
    style = "font-size:12px;line-height:1.5;margin:8px 0 6px;min-width:0"
    return f'<div class="tdtutor-elements" style="{style}">{STYLE * has_style}{body}</div>'


def width_of(pictures: Iterable[Elements]) -> int:
    """About the pixels that their longest row takes."""
    rows = (row for each in pictures for grid in _grids_in(each.steps) for row in grid.rows)
    return max([_NARROWEST, *(12 + 39 * len(row) - 20 * row.count(GAP) for row in rows)])


def side_by_side(parts: Iterable[tuple[str, int]]) -> str:
    """Each part comes with the width that it needs. With no room, one goes above the other."""
    boxes = "".join(
        f'<div style="flex:1 1 {width or _NARROWEST}px;min-width:0">{html}</div>'
        for html, width in parts
    )
    return f'<div style="display:flex;flex-wrap:wrap;gap:0 20px">{boxes}</div>'


class _Key:
    """A piece's letter follows its number, so that it is the same in every variant's picture.

    Where the alphabet is too short for that, the pieces that are drawn are lettered in order.
    """

    def __init__(self, picture: Elements) -> None:
        self.slots = {number: slot for slot, (number, _) in enumerate(picture.pieces)}
        is_few = max(self.slots, default=0) < len(LETTERS)
        self._places = {number: number for number in self.slots} if is_few else self.slots

    def tag(self, piece: int) -> str:
        turn, at = divmod(self._places[piece], len(LETTERS))
        return LETTERS[at] + str(turn + 1) * bool(turn)

    def colour(self, *pieces: int) -> int:
        return self._places[pieces[0]] % len(_COLOURS) if len(pieces) == 1 else _GREY

    def tags(self, cell: Cell) -> str:
        """All that its colours and patterns say."""
        tags = list(map(self.tag, cell.pieces))
        if cell.may_have_more or len(tags) > _MOST_TAGS:
            tags = [tags[0], "…", tags[-1]]
        return "".join(tags) + "~" * cell.is_padding + "+~" * cell.has_padding + "!" * cell.is_odd


def _grids_in(steps: Iterable[Step]) -> Iterator[Grid]:
    for step in steps:
        yield from step.grids
        yield from _grids_in(step.inner)


def _cells_in(steps: Iterable[Step]) -> Iterator[Cell]:
    return (cell for grid in _grids_in(steps) for row in grid.rows for cell in row)


def _caption(grid: Grid) -> str:
    return " ".join(filter(None, [grid.name, grid.shape, grid.note and f"({grid.note})"]))


def _flag_text(step: Step) -> str:
    return step.flag and f"{'✗' if step.is_error else '◀'} {step.flag}"


def _step_text(step: Step, key: _Key) -> str:
    def text(cell: Cell) -> str:
        return f"{tags}:{cell.text}" if (tags := key.tags(cell)) else cell.text or "."

    title = step.title and f"({step.title})"
    heading = "  ".join(filter(None, [step.text, title, _flag_text(step)]))
    parts = [_step_text(inner, key) for inner in step.inner]
    for grid in step.grids:
        width = max(map(len, grid.rows), default=0)
        cells = columns([[*map(text, row), *[""] * (width - len(row))] for row in grid.rows])
        is_flat = len(grid.rows) < 2
        parts.append(_caption(grid) + (f"  {cells}" if is_flat else "\n" + indent(cells, "  ")))
    body = "\n".join(part.rstrip() for part in parts)
    return "\n".join(filter(None, [heading, indent(body, "  " * bool(heading))]))


def _key_html(picture: Elements, key: _Key) -> str:
    def chip(role: str, colour: int, html: str, checked: str = "") -> str:
        style = f"padding:0 8px;background-color:{_FILLS[colour]}"
        radio = f'<input type="radio" name="piece"{checked}>'
        return f'<label class="{role}" style="{style}">{radio}{html}</label> '

    chips = [
        chip(f"k{slot}", key.colour(number), f"<b>{key.tag(number)}</b> {markup.text(name)}")
        for slot, (number, name) in enumerate(picture.pieces[:MOST_KEYS])
    ]
    if len(chips) > 1:
        chips.insert(0, chip("k", _GREY, f"every {picture.noun}", " checked"))
        chips.insert(0, markup.faint("Light up") + " ")
    if (left := len(picture.pieces) - MOST_KEYS) > 0:
        chips.append(markup.faint(f"and {left} more "))
    cells = set(_cells_in(picture.steps))
    if any(cell.is_padding or cell.has_padding for cell in cells):
        chips.append('<span><span class="h" style="padding:0 8px">~</span> padding</span> ')
    if any(cell.may_have_more or len(cell.pieces) > _MOST_TAGS for cell in cells):
        is_open = any(cell.may_have_more for cell in cells)
        chips.append(markup.faint(f"A…F is A, F and {'perhaps ' * is_open}others between them"))
    style = "display:flex;flex-wrap:wrap;gap:4px;align-items:center;margin-bottom:6px"
    # JupyterLab would take the arrow keys for itself, and Enter must submit nothing.
    keys = "event.key.startsWith('Arrow') ? event.stopPropagation() : 0"
    form = f'<form method="dialog" onkeydown="{keys}" style="margin:0"><div style="{style}">'
    return f"{form}{''.join(chips)}</div></form>" if chips else ""


def _steps_html(steps: Iterable[Step], key: _Key) -> str:
    return "".join(_step_html(step, key) for step in steps)


def _source(text: str) -> str:
    style = "font-family:Menlo,Consolas,monospace;overflow-wrap:anywhere"
    return text and f'<span style="{style}">{markup.text(text)}</span>'


def _step_html(step: Step, key: _Key) -> str:
    parts, grids = [_source(step.text)], step.grids
    if len(grids) == 1 and step.text and not step.is_error:
        parts.append(markup.faint("→ " * bool(grids[0].name) + _caption(grids[0])))
        grids = (grids[0]._replace(name="", shape="", note=""),)
    parts.append(step.title and markup.faint(step.title))
    flag = ""
    if step.flag:
        style = f"{markup.tint('bad', 0.22)};padding:0 7px;border-radius:9px;white-space:nowrap"
        flag = f'<b style="{style};align-self:center">{markup.text(_flag_text(step))}</b>'
    # Beside the grid, a flag moves nothing when the variant changes.
    if not grids or step.is_error:
        parts, flag = [*parts, flag], ""
    heading = " ".join(filter(None, parts))
    rule = _RED if step.flag else f"rgba(128,128,128,{0.3 if heading else 0})"
    box = f"border-left:3px solid {rule};padding-left:7px;margin:5px 0"
    if step.inner:
        summary = f'<summary style="cursor:pointer">{heading}</summary>'
        inner = _steps_html(step.inner, key)
        return f'<details{" open" * step.is_open} style="{box}">{summary}{inner}</details>'
    tables = "".join(_grid_html(grid, key) for grid in grids) + flag
    tables = tables and f'<div style="display:flex;flex-wrap:wrap;gap:0 14px">{tables}</div>'
    return f'<div style="{box}">{heading}{tables}</div>'


def _grid_html(grid: Grid, key: _Key) -> str:
    about = _caption(grid._replace(name=""))
    caption = " ".join(filter(None, [_source(grid.name), about and markup.faint(about)]))
    ends = grid.ends or [""] * len(grid.rows)
    rows = "".join(_row_html(row, end, key) for row, end in zip(grid.rows, ends, strict=True))
    table = f'<table style="margin:0;font-size:12px;table-layout:auto">{rows}</table>'
    return f'<div style="max-width:100%;overflow-x:auto">{caption}{rows and table}</div>'


def _row_html(row: tuple[Cell, ...], end: str, key: _Key) -> str:
    """A row of one colour has it inline only once, which halves a stored picture."""
    if row == (GAP,):
        return '<tr><td class="g">⋮</td></tr>'
    colours = {key.colour(*cell.pieces) for cell in row}
    is_plain = len(colours) == 1
    cells = "".join(_cell_html(cell, key, is_plain) for cell in row)
    fill = _FILLS[min(colours)] if is_plain else "transparent"
    end = end and f'<td class="g">{end}</td>'
    return f'<tr style="background-color:{fill}">{cells}{end}</tr>'


def _cell_html(cell: Cell, key: _Key, is_plain: bool) -> str:
    if cell == GAP:
        return '<td class="g">⋯</td>'
    tags, colour = key.tags(cell), key.colour(*cell.pieces)
    roles = [f"p{key.slots[piece]}" for piece in cell.pieces] + [f"c{colour}"] * is_plain
    roles += ["h"] * cell.is_padding + ["s"] * cell.has_padding + ["o"] * cell.is_odd
    roles += ["w"] * (len(tags) > 4)
    styles = [] if is_plain else [f"background-color:{_FILLS[colour]}"]
    if len(cell.pieces) > 1:
        shown = [*cell.pieces[:-1][: _MOST_STRIPES - 1], cell.pieces[-1]]
        fills = (_FILLS[key.colour(piece)].replace(".42", ".6") for piece in shown)
        stops = (f"{fill} 0 {100 * at // len(shown)}%" for at, fill in enumerate(fills, 1))
        hatch = f"{_HATCH}," * cell.is_padding
        styles.append(f"background-image:{hatch}linear-gradient(120deg,{','.join(stops)})")
    text = f"<b>{cell.text}</b>" if cell.text.startswith("T") else markup.text(cell.text)
    if cell.text.startswith("NaN"):
        text = f'<b style="background-color:rgb(200,30,40);color:white;padding:0 1px">{text}</b>'
    role = f' class="{" ".join(roles)}"' if roles else ""
    style = f' style="{";".join(styles)}"' if styles else ""
    return f"<td{role}{style}>{tags and f'<sup>{tags}</sup>'}{text}</td>"
