"""An outcome as text and HTML."""

import re
from base64 import b64encode
from textwrap import indent

from tdtutor.records import Outcome
from tdtutor.render import markup
from tdtutor.render.findings import finding_html
from tdtutor.render.pictures import Drawing

NO_MESSAGE = "An assertion failed."
LABELS = {"ok": "✓ ok", "wrong": "⚠ wrong", "error": "✗ error"}
TONES: dict[str, markup.Tone] = {"ok": "good", "wrong": "warn", "error": "bad"}
MOST_OPEN_LINES = 12

_DIGEST = re.compile(r" \[cut; digest [0-9a-f]{8}\]| digest (?:[0-9a-f]{8}\b|[0-9a-f]*(?=…))")


def digest_mark(hex_digits: str) -> str:
    """Stands for what a text leaves out, so that nbval sees a change there. HTML omits it."""
    return f" digest {hex_digits[:8]}"


def without_digests(text: str) -> str:
    return _DIGEST.sub("", text)


def label_of(outcome: Outcome) -> str:
    return "⚠ NaN" if outcome.has_nan else LABELS[outcome.status]


def block_html(text: str) -> str:
    """Preformatted text, of which only the first lines are open."""
    lines = without_digests(text).split("\n")
    if len(lines) <= MOST_OPEN_LINES + 2:
        return markup.pre("\n".join(lines))
    shown, rest = lines[:MOST_OPEN_LINES], lines[MOST_OPEN_LINES:]
    more = markup.folded(f"{len(rest)} more lines", markup.pre("\n".join(rest)))
    return markup.pre("\n".join(shown)) + more


def outcome_text(outcome: Outcome) -> str:
    parts = [outcome.text or (repr(Drawing(outcome.picture)) if outcome.picture else "")]
    if outcome.line and not _says_it_all(outcome):
        parts.append(f"{_where(outcome)} {markup.clip(outcome.line.text, 200)}")
    if outcome.printed:
        parts.append("printed:\n" + indent(outcome.printed, "  "))
    parts += ["(draws a figure)"] * len(outcome.figures)
    if outcome.finding:
        parts.append(f"diagnose: {outcome.finding.cause} {outcome.finding.fix}")
    return markup.printable("\n".join(filter(None, parts)))


def outcome_html(outcome: Outcome, *, live: bool = False) -> str:
    """Figures are drawn only live: their bytes differ between machines, and nbval reads HTML."""
    html = outcome.display or (outcome.text and block_html(outcome.text))
    if outcome.picture:
        html = Drawing(outcome.picture).html() + (html and markup.folded("Values", html))
    if outcome.line and not _says_it_all(outcome):
        source = markup.code(markup.clip(outcome.line.text, 200))
        html += markup.line(f"{markup.faint(_where(outcome))} {source}")
    if outcome.printed:
        html += markup.line(markup.faint("printed:")) + block_html(outcome.printed)
    for png in outcome.figures:
        image = f'<img alt="figure" src="data:image/png;base64,{b64encode(png).decode()}">'
        html += image if live else markup.line(markup.faint("Its figure needs a live notebook."))
    if outcome.finding:
        html += markup.folded("Show what diagnose sees", finding_html(outcome.finding))
    return html


def _says_it_all(outcome: Outcome) -> bool:
    """An assertion with a message needs no quoting."""
    is_assert = outcome.line is not None and outcome.line.text.startswith("assert ")
    return is_assert and outcome.status == "wrong" and outcome.text != NO_MESSAGE


def _where(outcome: Outcome) -> str:
    return f"in {outcome.line.function}:" if outcome.line and outcome.line.function else "at:"
