"""The view for the projector: votes and progress. It holds no name, and no unrevealed answer."""

from pathlib import Path

from tdtutor.render.plain import count
from tdtutor.room import pages
from tdtutor.room.facts import Poll, Room
from tdtutor.room.pages import part, prose, text

_STYLE = Path(__file__).with_name("projector.css").read_text(encoding="utf-8")
_PROMPTS = {1: "Vote on your own", 2: "Argue, then vote again"}


def projector_html(room: Room, join: str) -> str:
    course, place = room.material.course, room.focus
    title = room.material.title(place) if place else course.title if course else room.course
    people = count(len(room.present), "learner")
    joining = f'<span>Join at <code class="address">{text(join)}</code></span>'
    if place is None:
        footer, middle = "", _welcome(join)
    elif poll := room.spotlight:
        footer, middle = f"<div>{pages.progress_bar(room, place)}</div>{joining}", _poll(room, poll)
    else:
        footer, middle = joining, f'<div class="large">{pages.progress_bar(room, place)}</div>'
    body = (
        part("top", f"<h1>{prose(title)}</h1><span>{people}</span>", "header")
        + part("middle", middle, "main")
        + part("bottom", footer, "footer")
    )
    return pages.live_page("Projector", body, _STYLE)


def _welcome(join: str) -> str:
    base, _, code = text(join).rpartition("/")
    return (
        '<div class="welcome"><p>In the course panel, press <b>Join a room</b>, and type</p>'
        f"<p><code>{base}/<wbr><b>{code}</b></code></p></div>"
    )


def _poll(room: Room, poll: Poll) -> str:
    prompt = _PROMPTS.get(poll.round, "The answer" if poll.is_revealed else "Prediction")
    # Long questions get smaller type, so that every option stays on the screen.
    length = len(poll.question.text) + sum(60 + len(each) for each in poll.question.options)
    return (
        f'<div style="font-size:{min((420 / max(length, 1)) ** 0.5, 1):.2f}em">'
        f'<p class="prompt"><b>{prompt}</b> <span>{pages.turnout(room, poll)}</span></p>'
        f"<h2>{prose(poll.question.text)}</h2>{pages.votes(poll, poll.is_revealed)}</div>"
    )
