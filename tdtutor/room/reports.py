"""A room's facts for the terminal, a spreadsheet or a program."""

import csv
import io
import json
import re
from dataclasses import asdict
from typing import Any

from tdtutor.render import markup
from tdtutor.render.plain import columns
from tdtutor.room import advice, tables
from tdtutor.room.facts import Poll, Room
from tdtutor.room.learners import Place

FORMAT = 1
# How a report of any format begins, so that `--output` replaces no other kind of file.
START = "|".join(
    [
        r".*: [\d,]+ learners?, as of ",
        r"learner(,.*_missed_predictions|\s*\Z)",
        r'\{\s*"format": \d+,\s*"course"',
        r"<!doctype html>\s*.*?<title>[^<]*: [\d,]+ learners?</title>",
    ]
)
_FIGURES = ("attempts", "hints", "solutions_read", "missed_predictions")


def report_text(room: Room) -> str:
    numbers = [str(number) for number in range(1, len(room.lessons) + 1)]
    grid = [
        [markup.clip(who.name, 40), *(tables.mark(who, lesson.id) for lesson in room.lessons)]
        for who in room.learners
    ]
    hints = [
        f"Hint for {advice.names(group.learners)}: {group.hint}"
        for group in room.groups[: tables.MOST_SNAGS]
        if group.hint
    ]
    blocks = [
        f"{advice.title(room)}, as of {advice.moment(room.now)}",
        _lines([advice.headline(room), *advice.next_steps(room)]),
        columns(tables.stuck_rows(room)),
        _lines(hints),
        *(_now(room, room.focus) if room.focus else []),
        _lines(_people(room)),
        columns(tables.earlier_rows(room)),
        columns([["learner", *numbers], *grid]) + f"\n{tables.LEGEND}",
        columns(tables.lesson_rows(room)),
        columns(tables.kind_rows(room)),
        _lines(tables.most_missed(room)),
        advice.SELF_REPORTED,
    ]
    return markup.printable("\n\n".join(filter(None, blocks))) + "\n"


def _lines(lines: list[str]) -> str:
    return "\n".join(" ".join(line.splitlines()) for line in lines)


def _now(room: Room, place: Place) -> list[str]:
    progress = ", ".join(f"{n} {state}" for state, n in sorted(room.progress(place).items()))
    notes = [note.replace("**", "") for note in room.material.notes(place)]
    polls = [_votes(poll) for poll in room.polls(place) if poll.first or poll.second]
    return [_lines([f"Now: {room.material.title(place)} ({progress})", *notes]), *polls]


def _votes(poll: Poll) -> str:
    rows = [
        [
            f"  {letter}",
            str(poll.first[letter]) + f", then {poll.second[letter]}" * bool(poll.second),
            "✓" * (letter == poll.question.answer),
            poll.question.option(letter),
        ]
        for letter in poll.letters
    ]
    return f"{_lines([f'Votes: {poll.question.text}'])}\n{columns(rows)}"


def _people(room: Room) -> list[str]:
    groups = {f"In {room.material.title(place)}": there for place, there in room.places.items()}
    groups["Hands up"] = room.hands
    for word in ("quiet", "left"):
        groups[word.title()] = [who for who in room.learners if advice.presence(room, who) == word]
    return [f"{label}: {advice.names(people)}" for label, people in groups.items() if people]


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
        figures = [who.standing(lesson).figures() for lesson in ids]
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
            "place": who.place and who.place._asdict(),
            "is_quiet": room.is_quiet(who),
            "has_hand_up": who.hand is not None,
            "has_left": who.has_left,
            "lessons": {lesson.id: who.standing(lesson.id).figures() for lesson in room.lessons},
            "drills": {
                kind: asdict(each) | {"level": each.level} for kind, each in who.strengths.items()
            },
        }
        for who in room.learners
    ]
    lessons = [asdict(lesson) for lesson in room.lessons]
    report = {"format": FORMAT, "course": room.course, "lessons": lessons, "learners": learners}
    report |= {"drills": [asdict(each) for each in room.kinds], "notes": room.notes}
    report |= _current_facts(room)
    return json.dumps(report, indent=1, ensure_ascii=False) + "\n"


def _current_facts(room: Room) -> dict[str, Any]:
    stuck = [
        {
            "place": group.place._asdict(),
            "exercise": group.exercise,
            "case": group.case,
            "hint": group.hint,
            "learners": [who.name for who in group.learners],
        }
        for group in room.groups
    ]
    votes = [
        asdict(poll.question) | {"first": poll.first, "second": poll.second}
        for lesson in room.lessons
        for poll in room.polls(Place("lesson", lesson.id))
        if poll.first or poll.second
    ]
    return {"now": room.focus and room.focus._asdict(), "stuck": stuck, "votes": votes}


def _as_text(value: str) -> str:
    """A leading quote stops a spreadsheet from reading a formula, a number or a date."""
    value = markup.printable(value)
    is_formula = re.match(r"\s*[=+\-@＝＋－＠]|[\t\n]", value)
    is_number = re.fullmatch(r"(?i)\d[\d\s.,:/%eE+-]*|true|false", value)
    # Where the list separator is a semicolon or a tab, what follows one begins a cell.
    value = re.sub(r"([;\t\n]\s*)(?=\"*[=+\-@])", r"\1'", value)
    return f"'{value}" if is_formula or is_number else value
