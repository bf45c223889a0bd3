"""A room's progress for the terminal, a spreadsheet, a program or a browser."""

import csv
import io
import json
import re
from dataclasses import asdict, dataclass
from datetime import datetime

from tdtutor.course.progress import Standing
from tdtutor.course.room import Room, Snag, is_stuck
from tdtutor.render import markup
from tdtutor.render.pages import page
from tdtutor.render.plain import columns, count

FORMAT = 1
MOST_NAMES = 12
MOST_SNAGS = 30
_LEGEND = (
    "✓ solved   … working   ! stuck   · not started   3/4 exercises solved   3a attempts   "
    "2h hints   s read a solution"
)
_CAVEAT = "Progress is self-reported: it comes from files that the learners can edit."
_FIGURES = ("attempts", "hints", "solutions_read", "missed_predictions")
# Upright headings keep every lesson in view: a page that reloads itself loses a sideways scroll.
_STYLE = """
body { max-width: none; margin-top: 1rem; }
h1 { font-size: 1.5rem; margin: 0; }
h2 { font-size: 1.15rem; margin: 1.4rem 0 0.3rem; }
p { margin: 0.4rem 0; }
thead th { vertical-align: bottom; }
td, tbody th { white-space: nowrap; }
.grid td { white-space: normal; padding: 3px 5px; font-size: 13px; line-height: 1.2; }
.grid thead th { padding: 3px 2px; }
pre { white-space: pre-wrap; }
.wide { overflow-x: auto; }
.upright { writing-mode: vertical-rl; transform: rotate(180deg); }
#stale { padding: 0.5rem 1rem; font-weight: bold; }
"""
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


def report_text(room: Room) -> str:
    numbers = [str(number) for number in range(1, len(room.lessons) + 1)]
    grid = [
        [markup.clip(who.name, 40), *(_mark(who.lessons[lesson.id]) for lesson in room.lessons)]
        for who in room.learners
    ]
    blocks = [
        f"{_title(room)}, as of {_moment(datetime.now())}",
        " ".join(_headline(room).splitlines()),
        columns(_snag_rows(room)),
        columns([["learner", *numbers], *grid]) + f"\n{_LEGEND}",
        columns(_lesson_rows(room)),
        columns(_kind_rows(room)),
        "\n".join(" ".join(line.splitlines()) for line in _most_missed(room)),
        _CAVEAT,
    ]
    return markup.printable("\n\n".join(filter(None, blocks))) + "\n"


def report_csv(room: Room) -> str:
    """With a byte order mark, without which Excel garbles names that are not ASCII."""
    ids = [lesson.id for lesson in room.lessons]
    kinds = sorted(each.kind for each in room.kinds)
    out = io.StringIO()
    writer = csv.writer(out)
    details = [f"{lesson}_{figure}" for lesson in ids for figure in _FIGURES]
    writer.writerow(
        map(_as_text, ["learner", *ids, *details, *(f"drill_{kind}" for kind in kinds)])
    )
    for who in room.learners:
        figures = [who.lessons[lesson].figures() for lesson in ids]
        numbers = [one[figure] for one in figures for figure in _FIGURES]
        levels = [who.strengths[kind].level if kind in who.strengths else "" for kind in kinds]
        writer.writerow(
            [_as_text(who.name), *(one["status"] for one in figures), *numbers, *levels]
        )
    return "\ufeff" + out.getvalue()


def report_json(room: Room) -> str:
    learners = [
        {
            "name": who.name,
            "file": who.file,
            "last_active": who.last_active,
            "lessons": {lesson.id: who.lessons[lesson.id].figures() for lesson in room.lessons},
            "drills": {
                kind: asdict(each) | {"level": each.level} for kind, each in who.strengths.items()
            },
        }
        for who in room.learners
    ]
    lessons = [asdict(lesson) for lesson in room.lessons]
    report = {"format": FORMAT, "course": room.course, "lessons": lessons, "learners": learners}
    report |= {"drills": [asdict(each) for each in room.kinds], "notes": room.notes}
    return json.dumps(report, indent=1, ensure_ascii=False) + "\n"


def report_html(room: Room, refresh: Refresh | None = None) -> str:
    now = datetime.now()
    parts = [
        f"<h1>{markup.text(_title(room))}</h1>",
        _freshness(now, refresh),
        f"<h2>{markup.text(_headline(room))}</h2>",
        _table(_snag_rows(room)),
        "<h2>Learners</h2>",
        _learner_table(room),
        f"<pre>{_LEGEND}</pre>",
        "<h2>Lessons</h2>",
        _table(_lesson_rows(room)),
        *(f"<p>{markup.prose(line)}</p>" for line in _most_missed(room)),
        "<h2>Drills</h2>" * bool(room.kinds),
        _table(_kind_rows(room)),
        *(f"<p>{markup.prose(note)}</p>" for note in (*room.notes, _CAVEAT)),
    ]
    tones = "".join(f".{tone} {{ {markup.tint(tone)} }}" for tone in ("good", "warn", "bad"))
    return page(_title(room), "".join(parts), _STYLE + tones, refresh.seconds if refresh else None)


def _freshness(now: datetime, refresh: Refresh | None) -> str:
    if not refresh:
        return f"<p>As of {_moment(now)}. This page does not update.</p>"
    deadline = now.timestamp() + 3 * refresh.seconds + 5
    return (
        f"<p>As of {_moment(now)}.</p>"
        f'<p id="stale" class="bad" role="alert"{" hidden" * (not refresh.has_stopped)}>'
        "⚠ This page is stale: it is no longer being updated. "
        "Start <code>tdtutor report --watch</code> again.</p>"
        + _STALE_SCRIPT.format(deadline=round(deadline * 1000))
    )


def _table(rows: list[list[str]]) -> str:
    if not rows:
        return ""
    head = "".join(f"<th>{markup.text(value)}</th>" for value in rows[0])
    body = [
        "".join(f'<td dir="auto">{markup.text(value)}</td>' for value in row) for row in rows[1:]
    ]
    return _framed(head, body)


def _learner_table(room: Room) -> str:
    ids = [lesson.id for lesson in room.lessons]
    head = "".join(f'<th><span class="upright">{markup.text(one)}</span></th>' for one in ids)
    body = []
    for who in room.learners:
        standings = [who.lessons[one] for one in ids]
        cells = "".join(f'<td class="{_tone(one)}">{_mark(one)}</td>' for one in standings)
        body.append(f"<th><bdi>{markup.text(who.name)}</bdi></th>{cells}")
    table = _framed(f"<th>learner</th>{head}", body)
    return f'<div class="grid">{table}</div>'


def _framed(head: str, rows: list[str]) -> str:
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    table = f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    return f'<div class="wide">{table}</div>'


def _moment(time: datetime) -> str:
    return time.astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")


def _title(room: Room) -> str:
    return f"{room.course or 'No course yet'}: {count(len(room.learners), 'learner')}"


def _mark(standing: Standing) -> str:
    sign = "!" if is_stuck(standing) else {"solved": "✓", "started": "…"}.get(standing.status, "·")
    attempts = f" {standing.attempts}a" if standing.attempts > len(standing.solved) else ""
    hints = f" {len(standing.hints)}h" if standing.hints else ""
    is_partly_solved = standing.solved and standing.status == "started"
    done = len(standing.solved & standing.exercises)
    share = f" {done}/{len(standing.exercises)}" if is_partly_solved else ""
    return sign + share + attempts + hints + " s" * bool(standing.solutions)


def _tone(standing: Standing) -> str:
    return (
        "bad"
        if is_stuck(standing)
        else {"solved": "good", "started": "warn"}.get(standing.status, "")
    )


def _lesson_rows(room: Room) -> list[list[str]]:
    rows = [["", "lesson", "solved", "working", "stuck", "attempts", "hints", "missed predictions"]]
    for number, one in enumerate(room.lessons, 1):
        figures = (number, one.id, one.solved, one.working, len(one.stuck), one.attempts, one.hints)
        rows.append([*map(str, figures), f"{one.missed_predictions} of {one.predictions}"])
    return rows


def _snag_rows(room: Room) -> list[list[str]]:
    rows = [["stuck", "on", "failed attempts", "hints", "last tried"]] * bool(room.snags)
    for snag in room.snags[:MOST_SNAGS]:
        where = snag.lesson if snag.exercise == snag.lesson else f"{snag.lesson}: {snag.exercise}"
        name = markup.clip(snag.learner, 40)
        rows.append([name, where, str(snag.failures), str(snag.hints), _last_tried(snag)])
    more = len(room.snags) - MOST_SNAGS
    return rows + [[f"and {more:,} more", "", "", "", ""]] * (more > 0)


def _last_tried(snag: Snag) -> str:
    try:
        time = datetime.fromisoformat(snag.last_active).astimezone()
    except (ValueError, OverflowError, OSError):
        return ""
    day = "%Y-%m-%d " * (time.date() != datetime.now().date())
    return time.strftime(f"{day}%H:%M") + ", and has moved on" * snag.has_moved_on


def _kind_rows(room: Room) -> list[list[str]]:
    headings = ["kind of drill", "tried", "solved", "with no hint", "strong", "fair", "weak"]
    rows = [headings] * bool(room.kinds)
    for one in room.kinds:
        weak = f"{len(one.weak)}: {_names(one.weak)}" if one.weak else "0"
        figures = (one.drills, one.solved, one.unaided, one.strong, one.fair)
        rows.append([one.kind, *map(str, figures), weak])
    return rows


def _headline(room: Room) -> str:
    if worst := room.most_stuck:
        return f"The room is most stuck on {worst.id}: {_names(worst.stuck)}."
    return "Nobody is stuck."


def _names(names: tuple[str, ...]) -> str:
    more = len(names) - MOST_NAMES
    return ", ".join(names[:MOST_NAMES]) + (f" and {more:,} more" if more > 0 else "")


def _most_missed(room: Room) -> list[str]:
    missed = sorted(room.lessons, key=lambda lesson: -lesson.missed_predictions)[:3]
    return [f"Most missed in {one.id}: {one.most_missed}" for one in missed if one.most_missed]


def _as_text(value: str) -> str:
    """A leading quote stops a spreadsheet from reading a formula, a number or a date."""
    value = markup.printable(value)
    is_formula = re.match(r"\s*[=+\-@＝＋－＠]|[\t\n]", value)
    is_number = re.fullmatch(r"(?i)\d[\d\s.,:/%eE+-]*|true|false", value)
    # Where the list separator is a semicolon or a tab, what follows one begins a cell.
    value = re.sub(r"([;\t\n]\s*)(?=\"*[=+\-@])", r"\1'", value)
    return f"'{value}" if is_formula or is_number else value
