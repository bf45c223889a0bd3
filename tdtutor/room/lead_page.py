"""The lead's page. `tdtutor report --format html` is the same page, with tables for controls."""

from dataclasses import dataclass
from html import escape
from urllib.parse import quote

from tdtutor.render.markup import clip
from tdtutor.render.pages import page
from tdtutor.render.plain import count
from tdtutor.room import advice, pages, tables
from tdtutor.room.facts import Poll, Room, StuckGroup
from tdtutor.room.learners import Learner, Place
from tdtutor.room.pages import MARKS, part, prose, text

# A page reloads itself even when nothing rewrites it, so only the reader's clock can tell.
_STALE_SCRIPT = """<script>
function warnIfStale() {{
  if (Date.now() > {deadline}) document.getElementById("stale").hidden = false;
}}
warnIfStale();
setInterval(warnIfStale, 1000);
</script>"""


@dataclass(frozen=True)
class Refresh:
    """How `--watch` keeps a page up to date."""

    seconds: float
    has_stopped: bool = False


def lead_html(room: Room, join: str, projector: str, chosen: Place | None = None) -> str:
    """`chosen` is a lesson to show in place of the current one."""
    links = (
        f'<span class="faint">Join at</span> <code class="address">{text(join)}</code>'
        f'<a href="{escape(projector)}" target="_blank">Projector</a>'
        '<a href="?report" target="_blank">Whole course</a>'
    )
    return pages.live_page(advice.title(room), _Page(room, True, chosen).html(links))


def report_html(room: Room, refresh: Refresh | None = None) -> str:
    as_of = f"As of {advice.moment(room.now)}." + " This page does not update." * (not refresh)
    body = _Page(room, False).html(f'<span class="faint">{as_of}</span>') + _whole_course(room)
    if refresh:
        deadline = round((room.now + 3 * refresh.seconds + 5) * 1000)
        body = (
            f'<p id="stale" class="alert" role="alert"{" hidden" * (not refresh.has_stopped)}>'
            "This page is stale: it is no longer being updated. Start "
            f"<code>tdtutor report --watch</code> again.</p>{body}"
        ) + _STALE_SCRIPT.format(deadline=deadline)
    return page(advice.title(room), body, pages.STYLE, refresh.seconds if refresh else None)


@dataclass(frozen=True)
class _Page:
    room: Room
    is_live: bool
    chosen: Place | None = None

    @property
    def place(self) -> Place | None:
        return self.chosen or self.room.focus

    def html(self, links: str) -> str:
        room, course = self.room, self.room.material.course
        attendance = "".join(
            f'<span data-presence="{word}"><b>{number}</b> {word}</span>'
            for word, number in advice.attendance(room).items()
        )
        now = [
            part("place", self._place()),
            part("stuck", self._stuck()),
            part("polls", self._polls()),
            part("notes", self._notes()),
        ]
        side = [
            part("hands", self._hands()),
            _offer_forms(room) if self.is_live else "",
            part("people", self._people()),
        ]
        return (
            f"<header><h1>{prose(course.title if course else room.course)}</h1>"
            f"{part('attendance', attendance)}<nav>{links}</nav></header>"
            f'{part("advice", self._advice())}<div class="columns">'
            f"<main>{''.join(now)}</main><aside>{''.join(side)}</aside></div>"
        )

    def _advice(self) -> str:
        room = self.room
        lines = [*advice.next_steps(room), advice.headline(room)]
        if self.is_live and not room.present:
            lines = ["Nobody has joined yet. Show the projector's view, which has the address."]
        elif self.is_live and not room.focus:
            lines.insert(0, "Offer a lesson to begin.")
        tone = "stuck" if room.most_stuck or room.hands else "working" if lines[1:] else "solved"
        rest = "".join(f"<p>{text(line)}</p>" for line in lines[1:])
        return (
            f'<section class="advice" data-state="{tone}"><h2>{text(lines[0])}</h2>{rest}</section>'
        )

    def _place(self) -> str:
        if not (place := self.place):
            return ""
        label = '<a href="?">← Back to where the room is</a>' if self.chosen else "Now"
        return (
            f'<section><p class="label">{label}</p>'
            f"<h2>{prose(self.room.material.title(place))}</h2>"
            f"{pages.progress_bar(self.room, place)}</section>"
        )

    def _stuck(self) -> str:
        groups = sorted(self.room.groups, key=lambda group: group.place != self.place)
        cards = "".join(map(self._group, groups))
        return (
            cards
            and f'<section><h3 class="label">Stuck, by the case that fails</h3>{cards}</section>'
        )

    def _group(self, group: StuckGroup) -> str:
        room, snag = self.room, group.learners[0].snags[group.place]
        is_obvious = group.place == self.place and group.exercise in ("", group.place.id)
        at = (
            "" if is_obvious else f' <span class="faint">in {text(advice.where(room, snag))}</span>'
        )
        people = "".join(
            self._chip(who, group.place, _efforts(who, group)) for who in group.learners
        )
        hint = group.hint and f'<p class="hint"><b>Hint:</b> {prose(group.hint)}</p>'
        return (
            f'<div class="group"><b class="count">{len(group.learners)}</b><div>'
            f"<p><b>{prose(tables.case_of(group))}</b>{at}</p>"
            f'<ul class="chips">{people}</ul>{hint}</div></div>'
        )

    def _polls(self) -> str:
        polls = self.room.polls(self.place) if self.place else []
        polls += [poll for poll in self.room.held if poll not in polls]
        shown = [poll for poll in polls if self.is_live or poll.first or poll.second]
        return "".join(map(self._poll, shown))

    def _poll(self, poll: Poll) -> str:
        question, controls = poll.question, ""
        if self.is_live and self.room.material.question(question.lesson, question.key):
            actions = {0: {"hold": "Hold the answer"}, 1: {"again": "Vote again"}, 2: {}}[
                poll.round
            ]
            actions = actions | ({} if poll.is_revealed else {"reveal": "Reveal"})
            controls = _form(actions, lesson=question.lesson, key=question.key)
        state = "Answer held" if poll.round else "Revealed" if poll.is_revealed else "Prediction"
        if Place("lesson", question.lesson) != self.place:
            state += f" in {question.lesson}"
        label = f"{text(state)} · {pages.turnout(self.room, poll)}"
        return (
            f'<section class="{"held" * bool(poll.round)}"><div class="spread">'
            f'<h3 class="label">{label}</h3>{controls}</div>'
            f"<p>{prose(question.text)}</p>{pages.votes(poll, shows_answer=True)}</section>"
        )

    def _notes(self) -> str:
        places = dict.fromkeys([self.place, *(group.place for group in self.room.groups)])
        return "".join(
            f'<section class="notes"><h3 class="label">Notes on '
            f"{prose(self.room.material.title(place))}</h3>"
            f"{''.join(f'<p>{prose(note)}</p>' for note in notes)}</section>"
            for place in places
            if place and (notes := self.room.material.notes(place))
        )

    def _hands(self) -> str:
        rows = "".join(
            f'<div class="spread"><span><b>{_name(who)}</b> '
            f'<span class="faint">{advice.ago(self.room, who.hand or 0)}</span></span>'
            f"{_form({'helped': 'Helped'}, learner=who.file) * self.is_live}</div>"
            for who in self.room.hands
        )
        return rows and f'<section class="hands"><h3 class="label">Hands up</h3>{rows}</section>'

    def _people(self) -> str:
        room, blocks = self.room, []
        for place, learners in room.places.items():
            title = prose(room.material.title(place))
            if self.is_live and place.id in room.material.lessons:
                title = f'<a href="?lesson={quote(place.id)}">{title}</a>'
            blocks.append((title, [self._chip(who, place) for who in learners]))
        placed = {id(who) for learners in room.places.values() for who in learners}
        if others := [who for who in room.learners if id(who) not in placed]:
            blocks.append(("In no lesson now", [self._chip(who, None) for who in others]))
        body = "".join(
            f'<h4>{title} <span class="faint">{len(chips)}</span></h4>'
            f'<ul class="chips">{"".join(chips)}</ul>'
            for title, chips in blocks
        )
        return body and f'<section><h3 class="label">Where everyone is</h3>{body}</section>'

    def _chip(self, who: Learner, place: Place | None, detail: str = "") -> str:
        state, presence = place and who.state_in(place), advice.presence(self.room, who)
        mark = f'<span title="{state}">{MARKS[state]}</span> ' if state else ""
        idle = advice.ago(self.room, who.last_seen).removesuffix(" ago")
        absence = f"quiet {idle}" if presence == "quiet" else presence
        small = ", ".join(filter(None, [detail, absence]))
        return (
            f'<li data-state="{state or "elsewhere"}" data-presence="{presence}">'
            f"{mark}{_name(who)}{small and f' <small>{small}</small>'}</li>"
        )


def _name(who: Learner) -> str:
    return f"<bdi>{text(clip(who.name, 40))}</bdi>"


def _efforts(who: Learner, group: StuckGroup) -> str:
    snag = who.snags[group.place]
    efforts = {f"{snag.failures} failed": snag.failures, count(snag.hints, "hint"): snag.hints}
    return ", ".join(words for words, number in efforts.items() if number)


def _form(buttons: dict[str, str], **fields: str) -> str:
    hidden = (f'<input type="hidden" name="{k}" value="{escape(v)}">' for k, v in fields.items())
    pressed = (f'<button name="do" value="{do}">{label}</button>' for do, label in buttons.items())
    return f"<form>{''.join(hidden)}{''.join(pressed)}</form>"


def _offer_forms(room: Room) -> str:
    """Outside the parts that are swapped, so that a half-made choice stays."""
    material, offer = room.material, room.steering.offer
    titles = {one: material.title(Place("lesson", one)) for one in material.lessons}
    lessons = "".join(
        f'<option value="{escape(one)}">{text(title.replace("`", ""))}</option>'
        for one, title in titles.items()
    )
    kinds = "".join(
        f"<option>{text(kind)}</option>"
        for kind in sorted({drill.bug.kind for drill in material.drills.values()})
    )
    drills = kinds and (
        '<form class="offer"><select name="kind" aria-label="Kind of drill">'
        f'<option value="">Any kind</option>{kinds}</select>'
        '<label>seed <input name="seed" type="number" min="0" value="1" required></label>'
        '<button name="do" value="offer">Offer drill</button></form>'
    )
    current = offer and (
        f'<div class="spread"><span>On offer: <b>{prose(material.title(offer))}</b></span>'
        f"{_form({'withdraw': 'Withdraw'})}</div>"
    )
    return (
        f'<section><h3 class="label">Offer to everyone</h3>{part("offered", current or "")}'
        f'<form class="offer"><select name="lesson" aria-label="Lesson">{lessons}</select>'
        '<button name="do" value="offer">Offer lesson</button><label class="whole">'
        '<input type="checkbox" name="hold"> Hold its first answer, for a vote</label></form>'
        f"{drills}</section>"
    )


def _whole_course(room: Room) -> str:
    ids = [lesson.id for lesson in room.lessons]
    head = "".join(f'<th><span class="upright">{text(one)}</span></th>' for one in ids)
    rows = []
    for who in room.learners:
        cells = "".join(
            f'<td data-state="{tables.state_of(who, one)}">{tables.mark(who, one)}</td>'
            for one in ids
        )
        rows.append(f"<tr><th><bdi>{text(who.name)}</bdi></th>{cells}</tr>")
    grid = (
        f'<table class="grid"><thead><tr><th>learner</th>{head}</tr></thead>'
        f'<tbody>{"".join(rows)}</tbody></table><p class="faint legend-line">{tables.LEGEND}</p>'
    )
    missed = "".join(f"<p>{prose(line)}</p>" for line in tables.most_missed(room))
    sections = {
        "Learners": grid,
        "Stuck earlier": _table(tables.earlier_rows(room)),
        "Lessons": _table(tables.lesson_rows(room)) + missed,
        "Drills": _table(tables.kind_rows(room)),
    }
    return "".join(
        f'<section class="wide"><h3 class="label">{title}</h3>{body}</section>'
        for title, body in sections.items()
        if body
    ) + "".join(
        f'<p class="faint">{prose(note)}</p>' for note in (*room.notes, advice.SELF_REPORTED)
    )


def _table(rows: list[list[str]]) -> str:
    if not rows:
        return ""
    head = "".join(f"<th>{text(value)}</th>" for value in rows[0])
    cells = ("".join(f'<td dir="auto">{text(value)}</td>' for value in row) for row in rows[1:])
    body = "".join(f"<tr>{row}</tr>" for row in cells)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
