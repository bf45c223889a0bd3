"""A room's progress for the terminal, a spreadsheet, a program or a browser."""

import csv
import io
import json
import re
from dataclasses import asdict

from tdtutor.course.progress import Standing
from tdtutor.course.room import Room, is_stuck
from tdtutor.render import markup
from tdtutor.render.pages import page
from tdtutor.render.plain import columns, count

FORMAT = 1
MOST_NAMES = 12
_LEGEND = (
    "✓ solved   … started   ! stuck   · not started   3a attempts   2h hints   s read a solution"
)
_CAVEAT = "Progress is self-reported: it comes from files that the learners can edit."
_HEADINGS = ("", "lesson", "solved", "working", "stuck", "attempts", "hints", "missed predictions")
_FIGURES = ("attempts", "hints", "solutions_read", "missed_predictions")
# Upright headings keep every lesson in view: a page that reloads itself loses a sideways scroll.
_STYLE = """
body { max-width: none; }
th { vertical-align: bottom; }
td { white-space: nowrap; }
.upright { writing-mode: vertical-rl; transform: rotate(180deg); }
"""


def report_text(room: Room) -> str:
    numbers = [str(number) for number in range(1, len(room.lessons) + 1)]
    grid = [
        [markup.clip(who.name, 40), *(_mark(who.lessons[lesson.id]) for lesson in room.lessons)]
        for who in room.learners
    ]
    blocks = [
        _title(room),
        columns([["learner", *numbers], *grid]) + f"\n{_LEGEND}",
        columns([_HEADINGS, *_lesson_rows(room)]),
        "\n".join(" ".join(line.splitlines()) for line in _advice(room)),
        _CAVEAT,
    ]
    return markup.printable("\n\n".join(filter(None, blocks))) + "\n"


def report_csv(room: Room) -> str:
    """With a byte order mark, without which Excel garbles names that are not ASCII."""
    ids = [lesson.id for lesson in room.lessons]
    out = io.StringIO()
    writer = csv.writer(out)
    details = [f"{lesson}_{figure}" for lesson in ids for figure in _FIGURES]
    writer.writerow(map(_as_text, ["learner", *ids, *details]))
    for who in room.learners:
        figures = [who.lessons[lesson].figures() for lesson in ids]
        numbers = [one[figure] for one in figures for figure in _FIGURES]
        writer.writerow([_as_text(who.name), *(one["status"] for one in figures), *numbers])
    return "\ufeff" + out.getvalue()


def report_json(room: Room) -> str:
    learners = [
        {
            "name": who.name,
            "file": who.file,
            "last_active": who.last_active,
            "lessons": {lesson.id: who.lessons[lesson.id].figures() for lesson in room.lessons},
        }
        for who in room.learners
    ]
    lessons = [asdict(lesson) for lesson in room.lessons]
    report = {"format": FORMAT, "course": room.course, "lessons": lessons, "learners": learners}
    return json.dumps(report | {"notes": room.notes}, indent=1, ensure_ascii=False) + "\n"


def report_html(room: Room, reload_seconds: float | None = None) -> str:
    def row(tag: str, values: list[str]) -> str:
        return "".join(f"<{tag}>{markup.text(value)}</{tag}>" for value in values)

    lessons = [row("th", list(_HEADINGS)), *(row("td", values) for values in _lesson_rows(room))]
    ids = "".join(
        f'<th><span class="upright">{markup.text(one.id)}</span></th>' for one in room.lessons
    )
    learners = [f"<th>learner</th>{ids}"]
    for who in room.learners:
        standings = [who.lessons[lesson.id] for lesson in room.lessons]
        cells = "".join(f'<td class="{_tone(one)}">{_mark(one)}</td>' for one in standings)
        learners.append(f"<th><bdi>{markup.text(who.name)}</bdi></th>{cells}")
    tables = [f"<table><tr>{'</tr><tr>'.join(rows)}</tr></table>" for rows in (lessons, learners)]
    advice, notes = (
        "".join(f"<p>{markup.text(p)}</p>" for p in ps) for ps in (_advice(room), room.notes)
    )
    body = (
        f"<h1>{markup.text(_title(room))}</h1>{advice}{tables[0]}<h2>Learners</h2>"
        f'<div style="overflow-x:auto">{tables[1]}</div><pre>{_LEGEND}</pre>{notes}<p>{_CAVEAT}</p>'
    )
    tones = "".join(f".{tone} {{ {markup.tint(tone)} }}" for tone in ("good", "warn", "bad"))
    return page(_title(room), body, _STYLE + tones, reload_seconds)


def _title(room: Room) -> str:
    return f"{room.course or 'No course yet'}: {count(len(room.learners), 'learner')}"


def _mark(standing: Standing) -> str:
    sign = "!" if is_stuck(standing) else {"solved": "✓", "started": "…"}.get(standing.status, "·")
    attempts = f" {standing.attempts}a" if standing.attempts > len(standing.solved) else ""
    hints = f" {len(standing.hints)}h" if standing.hints else ""
    return sign + attempts + hints + " s" * bool(standing.solutions)


def _tone(standing: Standing) -> str:
    return (
        "bad"
        if is_stuck(standing)
        else {"solved": "good", "started": "warn"}.get(standing.status, "")
    )


def _lesson_rows(room: Room) -> list[list[str]]:
    return [
        [
            *map(str, (number, one.id, one.solved, one.started, len(one.stuck))),
            *map(str, (one.attempts, one.hints, f"{one.missed_predictions} of {one.predictions}")),
        ]
        for number, one in enumerate(room.lessons, 1)
    ]


def _advice(room: Room) -> list[str]:
    lines = ["Nobody is stuck."]
    if worst := room.most_stuck:
        more = len(worst.stuck) - MOST_NAMES
        names = ", ".join(worst.stuck[:MOST_NAMES]) + (f" and {more:,} more" if more > 0 else "")
        lines = [f"The room is most stuck on {worst.id}: {names}."]
    missed = sorted(room.lessons, key=lambda lesson: -lesson.missed_predictions)[:3]
    return lines + [
        f"Most missed in {one.id}: {one.most_missed}" for one in missed if one.most_missed
    ]


def _as_text(value: str) -> str:
    """A leading quote stops a spreadsheet from reading a formula, a number or a date."""
    value = markup.printable(value)
    is_formula = re.match(r"\s*[=+\-@＝＋－＠]|[\t\n]", value)
    is_number = re.fullmatch(r"(?i)\d[\d\s.,:/%eE+-]*|true|false", value)
    # Where the list separator is a semicolon or a tab, what follows one begins a cell.
    value = re.sub(r"([;\t\n]\s*)(?=\"*[=+\-@])", r"\1'", value)
    return f"'{value}" if is_formula or is_number else value
