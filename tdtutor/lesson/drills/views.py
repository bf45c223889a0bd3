"""What a drill shows: figures beside the earlier ones, a failed check, and the debrief."""

import math
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import pairwise
from statistics import fmean
from textwrap import dedent

from tdtutor.layout.summaries import message_of
from tdtutor.lesson.drills.planting import Bug
from tdtutor.render import markup
from tdtutor.render.plain import columns
from tdtutor.render.view import View

EXCERPT = 6
_WIDTH, _HEIGHT, _MARGIN = 240, 64, 5
_BEFORE = 'stroke="rgb(140,140,140)" stroke-dasharray="4 3"'
_NOW = 'stroke="rgb(56,139,253)"'


@dataclass(frozen=True, repr=False)
class Part(View):
    """A piece of a display, in both forms."""

    text: str
    body: str

    def __repr__(self) -> str:
        return markup.printable(self.text)

    def html(self) -> str:
        return self.body


def card(tone: markup.Tone, title: str, *parts: Part | str) -> Part:
    """A string is a paragraph, in which `backticks` mark code."""
    pieces = [
        Part(part, markup.line(markup.prose(part))) if isinstance(part, str) else part
        for part in parts
        if part
    ]
    text = "\n".join([title, *(piece.text for piece in pieces)])
    return Part(text, markup.card(tone, title, "".join(piece.body for piece in pieces)))


def verbatim(text: str) -> Part:
    return Part(text, markup.pre(text))


def error_text(error: BaseException) -> str:
    lines = f"{type(error).__name__}: {message_of(error)}".removesuffix(": ").strip().split("\n")
    return markup.clip("\n".join(lines[:3]) + " …" * (len(lines) > 3), 400)


def excerpt(values: list[float], points: int = EXCERPT) -> list[str]:
    """A long curve as the means of its stretches."""
    stretches = min(len(values), points)
    ends = [len(values) * number // stretches for number in range(stretches + 1)] if values else []
    return [f"{_mean(values[start:end]):.3g}" for start, end in pairwise(ends)]


def _mean(values: list[float]) -> float:
    return fmean(values) if all(map(math.isfinite, values)) else sum(values)


def figures_beside(before: dict[str, list[float]], now: dict[str, list[float]]) -> Part:
    text_rows, rows = [], []
    for name, old in before.items():
        new = now.get(name, [])
        lines = [["last week", *excerpt(old)], ["now", *(excerpt(new) or ["missing"])]]
        width = max(map(len, lines))
        lines = [line + [""] * (width - len(line)) for line in lines]
        text_rows += [name, columns([["", *line] for line in lines])]
        numbers = markup.pre(columns(lines))
        cells = [markup.text(name), numbers, _chart(old, new) if len(old) > 1 else ""]
        rows.append([markup.cell(each, "vertical-align:middle") for each in cells])
    body = markup.table(rows)
    if any(len(values) > 1 for values in before.values()):
        key = "Dashed: last week. Solid: now. A long curve's numbers are means of its stretches."
        body += markup.line(markup.faint(key))
    return Part("\n".join(text_rows), body)


def _chart(before: list[float], now: list[float]) -> str:
    finite = list(filter(math.isfinite, before + now))
    low, high = min(finite, default=0), max(finite, default=0)
    steps = max(len(before), len(now)) - 1

    def line(values: list[float], style: str) -> str:
        points = " ".join(
            f"{_MARGIN + step / steps * (_WIDTH - 2 * _MARGIN):.1f},"
            f"{_MARGIN + (high - value) / (high - low or 1) * (_HEIGHT - 2 * _MARGIN):.1f}"
            for step, value in enumerate(values)
            if math.isfinite(value)
        )
        return f'<polyline points="{points}" fill="none" stroke-width="2" {style}/>'

    lines = line(before, _BEFORE) + line(now, _NOW)
    return f'<svg width="{_WIDTH}" height="{_HEIGHT}" style="max-width:none">{lines}</svg>'


def diff(bug: Bug) -> Part:
    """From the planted line to the sound one, with the changed characters in bold."""
    old, new = dedent(bug.planted).rstrip(), dedent(bug.sound).rstrip()
    edits = [op for op in SequenceMatcher(None, old, new).get_opcodes() if op[0] != "equal"]
    sides: list[tuple[str, markup.Tone, str, int, int]] = [
        ("-", "bad", old, edits[0][1], edits[-1][2]),
        ("+", "good", new, edits[0][3], edits[-1][4]),
    ]
    texts, rows = [], []
    for sign, tone, text, start, end in sides:
        if text:
            head, middle, tail = map(markup.text, (text[:start], text[start:end], text[end:]))
            marked = f'{sign} {head}<b style="{markup.tint(tone, 0.3)}">{middle}</b>{tail}'
            rows.append(f'<div style="{markup.tint(tone, 0.1)}">{marked}</div>')
            texts.append(f"{sign} {text}")
    return Part("\n".join(texts), markup.pre_html("".join(rows)))
