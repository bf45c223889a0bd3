"""The few HTML pieces that every display is made of.

Styles are inline, with translucent backgrounds and the theme's own text colour: an untrusted
notebook loses <style> and var(), and opaque colours fail in one theme or the other. Colour
never stands alone; a word or a mark says the same thing.
"""

import re
from html import escape
from typing import Literal

Tone = Literal["good", "bad", "warn", "info", "plain"]

_RGB = {
    "good": "46,160,67",
    "bad": "229,72,77",
    "warn": "219,150,0",
    "info": "56,139,253",
    "plain": "128,128,128",
}
MONO = "font-family:Menlo,Consolas,'DejaVu Sans Mono',monospace;font-size:12.5px"
RULE = "1px solid rgba(128,128,128,0.3)"

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(raw: str) -> str:
    """Spell out control characters, which would otherwise drive a terminal or reorder text."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], raw)


def clip(raw: str, longest: int) -> str:
    return raw if len(raw) <= longest else raw[: longest - 1] + "…"


def text(raw: str) -> str:
    # JupyterLab typesets what lies between two dollar signs, unless an element separates them.
    return escape(printable(raw)).replace("$", "<span>$</span>")


def code(raw: str) -> str:
    style = f"{MONO};{tint('plain')};color:inherit;padding:0 3px;white-space:pre-wrap"
    return f'<code style="{style}">{text(raw)}</code>'


def prose(raw: str) -> str:
    """Text in which `backticks` mark code."""
    parts = re.split(r"`([^`\n]+)`", raw)
    html = "".join(code(part) if at % 2 else text(part) for at, part in enumerate(parts))
    return html.replace("\n", "<br>")


def tint(tone: Tone, strength: float = 0.16) -> str:
    return f"background-color:rgba({_RGB[tone]},{strength})"


def pre(raw: str) -> str:
    return pre_html(text(raw))


def pre_html(html: str) -> str:
    style = (
        f"{MONO};margin:4px 0;padding:0;line-height:1.4;color:inherit;"
        "background-color:transparent;white-space:pre-wrap;word-break:normal"
    )
    return f'<pre style="{style}">{html}</pre>'


def line(html: str) -> str:
    return f'<div style="margin:3px 0">{html}</div>'


def faint(raw: str) -> str:
    return f'<span style="opacity:0.75">{prose(raw)}</span>'


def card(tone: Tone, title: str, body: str = "") -> str:
    style = (
        f"border-left:4px solid rgb({_RGB[tone]});{tint(tone, 0.08)};"
        "padding:6px 12px;margin:6px 0;line-height:1.5"
    )
    return f'<div style="{style}"><div><b>{prose(title)}</b></div>{body}</div>'


def folded(summary: str, body: str) -> str:
    return f'<details><summary style="cursor:pointer">{text(summary)}</summary>{body}</details>'


def cell(html: str, style: str = "", *, header: bool = False) -> str:
    tag = "th" if header else "td"
    return f'<{tag} style="text-align:left;padding:2px 10px;{style}">{html}</{tag}>'


def table(rows: list[list[str]], style: str = "") -> str:
    """Rows of finished cells. Row styles override JupyterLab's stripes."""
    row_style = f"background-color:transparent;border-bottom:{RULE}"
    body = "".join(f'<tr style="{row_style}">{"".join(row)}</tr>' for row in rows)
    frame = f"border-collapse:collapse;table-layout:auto;margin:4px 0;line-height:1.6;{style}"
    return f'<div style="overflow-x:auto"><table style="{frame}">{body}</table></div>'
