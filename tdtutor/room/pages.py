"""The frame and the pieces that the room's pages share."""

import base64
import hashlib
import re
from html import escape
from pathlib import Path

from tdtutor.course.membership import WHAT_IS_SENT
from tdtutor.render import markup
from tdtutor.render.pages import page
from tdtutor.room.facts import Poll, Room
from tdtutor.room.learners import Place, State

_HERE = Path(__file__).parent
STYLE = (_HERE / "pages.css").read_text(encoding="utf-8")
_LIVE_SCRIPT = (_HERE / "live.js").read_text(encoding="utf-8")
LIVE_SCRIPT_HASH = (
    "sha256-" + base64.b64encode(hashlib.sha256(_LIVE_SCRIPT.encode()).digest()).decode()
)
MARKS: dict[State, str] = {"solved": "✓", "gave up": "↷", "working": "…", "stuck": "!"}


def text(raw: str) -> str:
    return escape(markup.printable(raw))


def prose(raw: str) -> str:
    """Text with `code` and **bold**, which take their size from the page."""
    parts = re.split(r"`([^`\n]+)`", text(raw))
    return "".join(
        f"<code>{part}</code>" if at % 2 else re.sub(r"\*\*(.+?)\*\*", r"<b>\1</b>", part)
        for at, part in enumerate(parts)
    )


def live_page(title: str, body: str, style: str = "") -> str:
    """It fetches itself again, and swaps each `data-part` that has changed."""
    lost = (
        '<p id="lost" class="alert" role="alert" hidden>The room does not answer, so this page is '
        "stale. Run the same <code>tdtutor room</code> command again: nothing is lost.</p>"
        '<p id="refused" class="alert" role="alert" hidden></p>'
    )
    return page(title, f"{lost}{body}<script>{_LIVE_SCRIPT}</script>", STYLE + style)


def part(name: str, html: str, tag: str = "div") -> str:
    return f'<{tag} id="{name}" data-part>{html}</{tag}>'


def notice(title: str, message: str) -> str:
    return page(title, f"<h1>{text(title)}</h1><p>{prose(message)}</p>")


def invitation(course_title: str, address: str) -> str:
    return page(
        "Join the room",
        f"<h1>Join the room: {text(course_title)}</h1>"
        "<p>In JupyterLab's course panel, press <b>Join a room</b> and paste this address:</p>"
        f"<pre>{text(address)}</pre><p>Or start the course with it:</p>"
        f"<pre>tdtutor start --join {text(address)}</pre><p>{text(WHAT_IS_SENT)}</p>",
    )


def progress_bar(room: Room, place: Place) -> str:
    progress = room.progress(place)
    counts: dict[str, int] = {state: progress[state] for state in MARKS}
    counts["elsewhere"] = len(room.present) - progress.total()
    shown = {state: n for state, n in counts.items() if n or state in ("solved", "working")}
    bars = "".join(
        f'<i data-state="{state}" style="flex:{n}"></i>' for state, n in shown.items() if n
    )
    legend = "".join(
        f'<li data-state="{state}"><b>{n}</b> {state.replace("gave up", "saw the answer")}</li>'
        for state, n in shown.items()
    )
    return f'<div class="progress" aria-hidden="true">{bars}</div><ul class="legend">{legend}</ul>'


def votes(poll: Poll, shows_answer: bool) -> str:
    """A bar for each option. Once there is a second vote, the first lies faintly above it."""
    rounds = [poll.first, poll.second] if poll.second or poll.round == 2 else [poll.first]
    rows = []
    for letter in poll.letters:
        is_answer = shows_answer and letter == poll.question.answer
        bars = "".join(
            f'<div class="bar{" earlier" * (tally is not rounds[-1])}">'
            f'<i style="width:{tally[letter] / max(tally.total(), 1):.0%}"></i>'
            f"<b>{tally[letter]}</b></div>"
            for tally in rounds
        )
        rows.append(
            f'<li class="{"answer" * is_answer}"><span class="letter">{text(letter)}</span>'
            f"<span>{prose(poll.question.option(letter))}{' <em>✓ right</em>' * is_answer}</span>"
            f"<div>{bars}</div></li>"
        )
    return f'<ul class="votes">{"".join(rows)}</ul>'


def turnout(room: Room, poll: Poll) -> str:
    people = max(len(room.present), poll.first.total(), poll.second.total())
    if poll.second or poll.round == 2:
        return f"{poll.second.total()} of {people} voted again (grey: before)"
    return f"{poll.first.total()} of {people} voted"
