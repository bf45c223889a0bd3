"""Draw a layout, or several side by side. A bar sets batch axes apart: [4 | 3, 2]."""

from dataclasses import dataclass
from functools import cached_property

from tdtutor.records import RAGGED_AXIS, Node, Picture
from tdtutor.render import markup
from tdtutor.render.facts import Facts, fields_of
from tdtutor.render.plain import columns, shape_text
from tdtutor.render.sheets import Row, Sheet, sheet_of
from tdtutor.render.view import View

ODD = "◀ odd"


@dataclass(frozen=True, repr=False)
class Drawing(View):
    picture: Picture

    @cached_property
    def _sheet(self) -> Sheet:
        return sheet_of(self.picture)

    def facts(self) -> Facts:
        return fields_of(self._sheet)

    def __repr__(self) -> str:
        sheet = self._sheet
        lines = [markup.printable(f"! {alert}").replace("\n", " ") for alert in sheet.alerts]
        grid = [["", *sheet.headings]] if sheet.headings else []
        for row in sheet.rows:
            cells = [
                "  ".join(filter(None, [_shape(node), _detail(node, sheet), ODD * odd]))
                for node, odd in zip(row.nodes, row.odd, strict=True)
            ]
            if row.depth or sheet.headings:
                grid.append(["  " * row.depth + row.label, *cells])
            else:
                lines.append(cells[0])
        return "\n".join(filter(None, [*lines, columns(grid), sheet.footer]))

    def html(self) -> str:
        sheet = self._sheet
        alerts = "".join(markup.line(f"<b>⚠ {markup.text(a)}</b>") for a in sheet.alerts)
        heads = [markup.cell(markup.text(h), header=True) for h in ("", *sheet.headings)]
        rows = [heads] * bool(sheet.headings) + [_html_row(row, sheet) for row in sheet.rows]
        notes = [sheet.footer, "[batch axes | feature axes]" * _has_batch_axes(sheet)]
        footer = markup.line(markup.faint("  ·  ".join(filter(None, notes)))) if any(notes) else ""
        return f"<div>{alerts}{markup.table(rows, markup.MONO)}{footer}</div>"


def _has_batch_axes(sheet: Sheet) -> bool:
    return any(n and n.batch_dims and not n.is_container for r in sheet.rows for n in r.nodes)


def _axes(node: Node) -> tuple[str, str]:
    shape = node.shape or ()
    return shape_text(shape[: node.batch_dims])[1:-1], shape_text(shape[node.batch_dims :])[1:-1]


def _shape(node: Node | None) -> str:
    if node is None:
        return "missing"
    if node.is_container:
        batch = "" if node.shape is None else f"  batch_size {shape_text(node.shape)}"
        return markup.clip(node.dtype, 40) + batch
    if node.shape is None:
        return ""
    batch, features = _axes(node)
    return f"[{batch} | {features}]".replace(" ]", "]") if batch else f"[{features}]"


def _detail(node: Node | None, sheet: Sheet) -> str:
    if node is None:
        return ""
    if node.is_container:
        return f"(lazy: {node.note})" if node.kind == "lazy" else node.note and f"({node.note})"
    remarks = {"ragged": "ragged", "object": "non-tensor", "spec": "spec"}.get(node.kind, "")
    if node.kind == "array":
        remarks = (
            "numpy" if node.dtype != "list" else "ragged" * (RAGGED_AXIS in (node.shape or ()))
        )
    remarks = ": ".join(filter(None, [remarks, node.note]))
    device = f"on {node.device}" if sheet.shows_devices and node.device else ""
    return " ".join(filter(None, [markup.clip(node.dtype, 40), device, remarks and f"({remarks})"]))


def _html_row(row: Row, sheet: Sheet) -> list[str]:
    indent = f"padding-left:{10 + 16 * min(max(row.depth - 1, 0), 10)}px"
    cells = [markup.cell(markup.text(row.label), indent)]
    for node, odd in zip(row.nodes, row.odd, strict=True):
        shape = markup.text(_shape(node))
        if node and not node.is_container and node.shape and node.batch_dims:
            batch, features = _axes(node)
            lit = f'<b style="{markup.tint("info", 0.28)};padding:0 3px">{batch}</b>'
            shape = f"[{lit} |{features and ' '}{features}]"
        parts = [shape, markup.text(_detail(node, sheet)), f"<b>{ODD}</b>" * odd]
        cells.append(markup.cell(" ".join(filter(None, parts)), markup.tint("bad") * odd))
    return cells
