"""The picture of a run: each line with its result, and each element coloured by its piece.

Inline styles alone give a readable grid, which is all that an untrusted notebook keeps. `STYLE`
adds the finish and the choice of a piece, with radio buttons and no script. A form scopes the
buttons, so the HTML needs no ids.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from textwrap import indent

from tdtutor.records import GAP, Cell, Elements, Grid, Step
from tdtutor.render import markup
from tdtutor.render.facts import Facts
from tdtutor.render.plain import columns
from tdtutor.render.view import View

MOST_KEYS = 16  # pieces that can be chosen
_MOST_TAGS = 4

# Okabe and Ito's colours come first: they stay apart with colour blindness.
_COLOURS = (
    *("64,160,235", "245,160,20", "20,180,130", "220,110,180", "225,205,30", "140,115,245"),
    *("235,95,50", "20,195,215", "140,190,50", "175,125,85", "70,105,215", "240,120,135"),
)
_GREY = "128,128,128"
_RED = "rgb(229,72,77)"
_E = ".tdtutor-elements"
_HATCH = "repeating-linear-gradient(135deg,#8888 0 1.5px,#0000 1.5px 6px)"
_CHOSEN = ",".join(f"{_E}:has(.k{n} :checked) td:not(.p{n})" for n in range(MOST_KEYS))
STYLE = "".join(
    f"""<style>
{_E} table{{border-collapse:separate!important;border-spacing:2px!important;width:auto}}
{_E} tr{{background:none!important}}
div{_E} table td{{position:relative;box-sizing:border-box;min-width:38px;max-width:none;height:28px;
padding:8px 4px 0;border:0;border-radius:5px;text-align:center;vertical-align:middle;
white-space:nowrap;line-height:1;transition:opacity .12s}}
{_E} td sup{{position:absolute;top:2px;left:3px;font:700 8.5px/1 system-ui,sans-serif;opacity:.8}}
div{_E} table .g{{min-width:14px;height:12px;padding:0 3px;opacity:.7}}
div{_E} table .w{{min-width:50px}}
{_E} .h{{background-image:{_HATCH}}}
{_E} .s::after{{content:"";position:absolute;inset:0 0 0 60%;border-radius:0 5px 5px 0;
background:{_HATCH}}}
{_E} .o{{box-shadow:inset 0 0 0 2px {_RED}}}
{_E} label{{cursor:pointer;border-radius:11px;white-space:nowrap;position:relative}}
{_E} input{{position:absolute;opacity:0;margin:0}}
{_E} label:has(:checked){{box-shadow:inset 0 0 0 1.5px currentColor}}
{_E} label:has(:focus-visible){{outline:2px solid #388bfd;outline-offset:1px}}
{_CHOSEN}{{opacity:.16}}
</style>""".splitlines()
)


@dataclass(frozen=True, repr=False)
class ElementsView(View):
    picture: Elements

    def facts(self) -> Facts:
        return {"picture": self.picture}

    def __repr__(self) -> str:
        return elements_text(self.picture)

    def html(self) -> str:
        return elements_html(self.picture)


def tag_of(piece: int) -> str:
    """A letter, or past Z the piece's own number."""
    return chr(ord("A") + piece) if piece < 26 else str(piece)


def elements_text(picture: Elements) -> str:
    key = ", ".join(f"{tag_of(number)} = {name}" for number, name in picture.pieces)
    parts = [key, *map(_step_text, picture.steps), *picture.notes]
    return markup.printable("\n".join(filter(None, parts)))


def elements_html(picture: Elements, has_style: bool = True) -> str:
    """Pictures that stand together can share one `STYLE`."""
    slots = {number: slot for slot, (number, _) in enumerate(picture.pieces[:MOST_KEYS])}
    body = _key_html(picture, slots) + _steps_html(picture.steps, slots)
    body += "".join(markup.line(markup.faint(note)) for note in picture.notes)
    style = "font-size:12px;line-height:1.5;margin:6px 0;min-width:0"
    return f'<div class="tdtutor-elements" style="{style}">{STYLE * has_style}{body}</div>'


def side_by_side(parts: Iterable[str], narrowest: int = 340) -> str:
    """One above the other where there is no room."""
    style = f"flex:1 1 {narrowest}px;min-width:0"
    boxes = "".join(f'<div style="{style}">{part}</div>' for part in parts)
    return f'<div style="display:flex;flex-wrap:wrap;gap:0 20px">{boxes}</div>'


def _tags(cell: Cell) -> str:
    tags = list(map(tag_of, cell.pieces))
    if cell.may_have_more or len(tags) > _MOST_TAGS:
        # Between the two ends, a large batch's pieces are not known one by one.
        return f"{tags[0]}{'…' if cell.may_have_more else f'+{len(tags) - 2}+'}{tags[-1]}"
    return ("" if all(map(str.isalpha, tags)) else "+").join(tags)


def _cell_text(cell: Cell) -> str:
    tags = _tags(cell) + "~" * cell.is_padding + "+~" * cell.has_padding + "!" * cell.is_odd
    return f"{tags}:{cell.text}" if tags else cell.text or "."


def _caption(grid: Grid) -> str:
    return " ".join(filter(None, [grid.name, grid.shape, grid.note and f"({grid.note})"]))


def _step_text(step: Step) -> str:
    mark = step.flag and f"{'✗' if step.is_error else '◀'} {step.flag}"
    heading = "  ".join(filter(None, [step.text, step.title and f"({step.title})", mark]))
    parts = list(map(_step_text, step.inner))
    for grid in step.grids:
        width = max(map(len, grid.rows), default=0)
        rows = [[*map(_cell_text, row), *[""] * (width - len(row))] for row in grid.rows]
        cells = columns(rows)
        is_flat = len(rows) < 2
        parts.append(f"{_caption(grid)}  {cells}" if is_flat else _caption(grid))
        parts += [] if is_flat else [indent(cells, "  ")]
    body = "\n".join(part.rstrip() for part in parts)
    return "\n".join(filter(None, [heading, indent(body, "  " * bool(heading))]))


def _cells_in(steps: Iterable[Step]) -> Iterator[Cell]:
    for step in steps:
        yield from (cell for grid in step.grids for row in grid.rows for cell in row)
        yield from _cells_in(step.inner)


def _fill(piece: int | None) -> str:
    return f"rgba({_GREY},.13)" if piece is None else f"rgba({_COLOURS[piece % len(_COLOURS)]},.42)"


def _key_html(picture: Elements, slots: Mapping[int, int]) -> str:
    def chip(role: str, fill: str, html: str, checked: str = "") -> str:
        style = f"padding:1px 9px;background-color:{fill}"
        radio = f'<input type="radio" name="piece"{checked}>'
        return f'<label class="{role}" style="{style}">{radio}{html}</label> '

    chips = [
        chip(f"k{slots[number]}", _fill(number), f"<b>{tag_of(number)}</b> {markup.text(name)}")
        for number, name in picture.pieces[:MOST_KEYS]
    ]
    if len(chips) > 1:
        chips.insert(0, markup.faint("Follow") + " " + chip("k", _fill(None), "all", " checked"))
    cells = set(_cells_in(picture.steps))
    if any(cell.is_padding or cell.has_padding for cell in cells):
        chips.append('<span class="h" style="padding:1px 9px;border-radius:11px">~ padding</span>')
    if any(cell.may_have_more for cell in cells):
        chips.append(markup.faint("A…D: A, D and perhaps those between"))
    style = "display:flex;flex-wrap:wrap;gap:4px;align-items:center;margin-bottom:6px"
    # JupyterLab would take the arrow keys for itself.
    form = f'<form data-lm-suppress-shortcuts="true" style="margin:0"><div style="{style}">'
    return f"{form}{''.join(chips)}</div></form>" if chips else ""


def _steps_html(steps: Iterable[Step], slots: Mapping[int, int]) -> str:
    return "".join(_step_html(step, slots) for step in steps)


def _step_html(step: Step, slots: Mapping[int, int]) -> str:
    parts = [step.text and f'<span style="{markup.MONO}">{markup.text(step.text)}</span>']
    grids = step.grids
    if len(grids) == 1 and step.text and not grids[0].name:
        parts.append(markup.faint(_caption(grids[0])))
        grids = (grids[0]._replace(shape="", note=""),)
    parts.append(step.title and markup.faint(step.title))
    if step.flag:
        flag = f"{'✗' if step.is_error else '◀'} {markup.text(step.flag)}"
        style = f"{markup.tint('bad', 0.22)};padding:0 7px;border-radius:9px;white-space:nowrap"
        parts.append(f'<b style="{style}">{flag}</b>')
    heading = " ".join(filter(None, parts))
    rule = _RED if step.flag else f"rgba({_GREY},{0.3 if heading else 0})"
    box = f"border-left:3px solid {rule};padding-left:8px;margin:5px 0"
    if step.inner:
        summary = f'<summary style="cursor:pointer">{heading}</summary>'
        inner = _steps_html(step.inner, slots)
        return f'<details{" open" * step.is_open} style="{box}">{summary}{inner}</details>'
    tables = "".join(_grid_html(grid, slots) for grid in grids)
    tables = tables and f'<div style="display:flex;flex-wrap:wrap;gap:0 16px">{tables}</div>'
    return f'<div style="{box}">{heading}{tables}</div>'


def _grid_html(grid: Grid, slots: Mapping[int, int]) -> str:
    name = grid.name and f'<span style="{markup.MONO}">{markup.text(grid.name)}</span> '
    about = _caption(grid._replace(name=""))
    rows = ""
    for at, row in enumerate(grid.rows):
        cells = "".join(_cell_html(cell, slots) for cell in row)
        end = grid.ends and grid.ends[at] and f'<td class="g">{grid.ends[at]}</td>'
        rows += f"<tr>{cells}{end or ''}</tr>" if row != (GAP,) else '<tr><td class="g">⋮</td></tr>'
    table = f'<table style="margin:0;font-size:12px;table-layout:auto">{rows}</table>'
    caption = name + (about and markup.faint(about))
    return f'<div style="max-width:100%;overflow-x:auto">{caption}{rows and table}</div>'


def _cell_html(cell: Cell, slots: Mapping[int, int]) -> str:
    if cell == GAP:
        return '<td class="g">⋯</td>'
    tags = _tags(cell) + "~" * cell.is_padding + "+~" * cell.has_padding + "!" * cell.is_odd
    roles = [f"p{slots[piece]}" for piece in cell.pieces if piece in slots]
    roles += ["h"] * cell.is_padding + ["s"] * cell.has_padding + ["o"] * cell.is_odd
    roles += ["w"] * (len(tags) > 5)
    style = f"background-color:{_fill(cell.pieces[0] if len(cell.pieces) == 1 else None)}"
    if len(cell.pieces) > 1:
        shown = cell.pieces[:6]
        stops = (f"{_fill(p)} 0 {100 * at // len(shown)}%" for at, p in enumerate(shown, 1))
        style += f";background-image:linear-gradient(120deg,{','.join(stops)})"
    text = f"<b>{cell.text}</b>" if cell.text.startswith("NaN") else markup.text(cell.text)
    role = f' class="{" ".join(roles)}"' if roles else ""
    return f'<td{role} style="{style}">{tags and f"<sup>{tags}</sup>"}{text}</td>'
