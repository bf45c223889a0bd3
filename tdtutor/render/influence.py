"""The influence map: which part of the input reaches which part of the result."""

from dataclasses import dataclass
from typing import Literal

from tdtutor.render import markup
from tdtutor.render.facts import Facts, fields_of
from tdtutor.render.plain import columns
from tdtutor.render.view import View

Reach = Literal["none", "own", "leak"]

_MARKS: dict[Reach, str] = {"none": "·", "own": "■", "leak": "✗"}
_TONES: dict[Reach, markup.Tone] = {"own": "good", "leak": "bad"}
_WALL = "2px solid rgba(128,128,128,0.8)"


@dataclass(frozen=True, slots=True)
class Line:
    """One part of the input, and whether it reaches each result."""

    label: str
    reach: tuple[Reach, ...]


@dataclass(frozen=True, slots=True, repr=False)
class InfluenceMap(View):
    unit: str  # such as "row" or "step of row 2"
    labels: tuple[str, ...]
    lines: tuple[Line, ...]
    piece: str  # "row", "group" or "episode"
    walls: frozenset[int] = frozenset()  # the places where another group or episode starts

    def facts(self) -> Facts:
        return fields_of(self)

    def __repr__(self) -> str:
        rows = [["result of:", *self.labels]]
        rows += [[line.label, *(_MARKS[reach] for reach in line.reach)] for line in self.lines]
        for row in rows:
            for place in sorted(self.walls, reverse=True):
                row.insert(place + 1, "|")
        return f"{self._question()}\n{columns(rows)}\n{self._legend()}"

    def html(self) -> str:
        corner = markup.faint("result of:")
        header = [markup.cell(corner, "font-weight:normal;text-align:right", header=True)]
        header += [self._cell(label, place) for place, label in enumerate(self.labels)]
        rows = [header]
        for number, line in enumerate(self.lines):
            wall = f"border-top:{_WALL};" if number in self.walls else ""
            row = [markup.cell(markup.text(line.label), f"{wall}text-align:right")]
            for place, reach in enumerate(line.reach):
                tint = markup.tint(_TONES[reach], 0.35) if reach in _TONES else ""
                row.append(self._cell(_MARKS[reach], place, wall + tint))
            rows.append(row)
        question = markup.line(f"<b>{markup.text(self._question())}</b>")
        legend = markup.line(markup.faint(self._legend()))
        return question + markup.table(rows, "margin-left:0") + legend

    def _question(self) -> str:
        return f"Which results does each {self.unit} (on the left) reach?"

    def _cell(self, text: str, place: int, style: str = "") -> str:
        wall = f"border-left:{_WALL};" if place in self.walls else ""
        size = "text-align:center;min-width:26px;padding:2px 3px"
        return markup.cell(markup.text(text), f"{size};{wall}{style}")

    def _legend(self) -> str:
        return f"■ reaches its own {self.piece};  ✗ leak;  · no effect"
