"""`progress.jsonl`: one event a line, only ever appended.

Every line names its format, course and learner, so that a damaged line costs only itself.
"""

import json
import os
import uuid
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from tdtutor.course.files import decode, detect_encoding

FORMAT = 3
PROGRESS = "progress.jsonl"

Event = dict[str, Any]

# Only a byte order mark tells the encoding: zeros in a damaged first line would pass for UTF-16.
_MARK_LENGTH = 3
_COMMON = {"id": str, "time": str, "workspace": str, "course": str, "learner": str}
_FIELDS: dict[str, dict[str, type]] = {
    "start": {"lessons": list},
    "check": {"lesson": str, "exercise": str, "passed": bool},
    "hint": {"lesson": str, "exercise": str, "number": int},
    "solution": {"lesson": str, "exercise": str},
    "predict": {"lesson": str, "question": str, "correct": bool},
    "drill": {"drill": str, "kind": str, "step": str},
    "open": {},
    "vote": {"lesson": str, "question": str, "option": str, "round": int},
    "hand": {"raised": bool},
    "join": {},
    "leave": {},
}
# Lines of formats 1 and 2 lack these.
_OPTIONAL_FIELDS: dict[str, dict[str, type]] = {
    "check": {"case": str, "hint": str},
    "predict": {"option": str},
    "drill": {"case": str},
    "open": {"lesson": str, "drill": str},
}
_LESSON_WORK = ("check", "hint", "solution", "predict")


@dataclass
class Log:
    events: list[Event] = field(default_factory=list)
    damaged: int = 0
    newer: int = 0  # lines in a format later than ours
    garbled: int = 0  # events that were read, but hold bytes of another encoding

    def trouble(self) -> str:
        damaged = f"{self.damaged} damaged line(s) skipped" * bool(self.damaged)
        newer = f"{self.newer} line(s) in a newer format skipped; upgrade tdtutor to read them"
        garbled = (
            f"{self.garbled} line(s) in an encoding other than UTF-8, so some letters show as "
            "\ufffd; save the file as UTF-8, or give `tdtutor report` its --encoding"
        )
        parts = [damaged, newer * bool(self.newer), garbled * bool(self.garbled)]
        return "; ".join(filter(None, parts))


@dataclass
class Standing:
    """One learner in one lesson."""

    exercises: set[str] = field(default_factory=set)
    solved: set[str] = field(default_factory=set)
    attempts: int = 0  # up to and including the first pass of each exercise
    hints: set[tuple[str, int]] = field(default_factory=set)
    solutions: set[str] = field(default_factory=set)  # read before the exercise was solved
    predictions: dict[str, bool] = field(default_factory=dict)  # the first answer to each
    failures: Counter[str] = field(default_factory=Counter)  # by exercise, until it is solved
    last_active: str = ""
    has_run: bool = False  # it was begun, which a bookmark or an `open` event tells

    @property
    def status(self) -> str:
        if self.solved and self.solved >= self.exercises:
            return "solved"
        begun = self.attempts or self.hints or self.solutions or self.predictions
        return "started" if begun or self.has_run else "not started"

    @property
    def missed(self) -> list[str]:
        return [question for question, correct in self.predictions.items() if not correct]

    def figures(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "attempts": self.attempts,
            "hints": len(self.hints),
            "solutions_read": len(self.solutions),
            "predictions": len(self.predictions),
            "missed_predictions": len(self.missed),
        }


def format_for(event: Event) -> int:
    """The oldest format that holds the event, so that an older tdtutor reads all that it can."""
    kind = event["event"]
    is_old_kind = kind in ("start", "drill", *_LESSON_WORK)
    if not is_old_kind or event.keys() & _OPTIONAL_FIELDS.get(kind, {}).keys():
        return 3
    return 2 if kind == "drill" else 1


def own_fields(event: Event) -> Event:
    """What an event of this kind says, without the fields that every line has, or unknown ones."""
    names = _FIELDS[event["event"]] | _OPTIONAL_FIELDS.get(event["event"], {})
    return {name: event[name] for name in names if name in event}


def append_event(path: Path, **fields: Any) -> None:
    now = datetime.now(UTC).isoformat(timespec="seconds")
    event = {"format": format_for(fields), "id": uuid.uuid4().hex[:16], "time": now, **fields}
    append_events(path, [event])


def append_events(path: Path, events: list[Event]) -> None:
    from filelock import FileLock

    lines = "".join(json.dumps(event, ensure_ascii=False) + "\n" for event in events)
    # Windows does not make appends atomic. The system frees the lock of a killed process.
    with FileLock(path.with_name(f".{path.name}.lock"), timeout=10), path.open("a+b") as file:
        file.seek(0)
        # Windows tools may save the file again as UTF-16, and what follows must then match.
        start = file.read(_MARK_LENGTH)
        is_wide = detect_encoding(start) == "utf-16"
        encoding = ("utf-16-le" if start[0] > start[1] else "utf-16-be") if is_wide else "utf-8"
        newline = "\n".encode(encoding)
        if size := file.seek(0, os.SEEK_END):
            file.seek(max(size - len(newline), 0))
            if file.read() != newline:  # a writer was killed mid-line
                lines = "\n" + lines
        file.write(lines.encode(encoding, errors="replace"))


def read_log(path: Path, encoding: str = "utf-8") -> Log:
    log = Log()
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        return log
    marked = detect_encoding(data[:_MARK_LENGTH])
    for line in decode(data, "replace", encoding if marked == "utf-8" else marked).split("\n"):
        if not line.strip():
            continue
        try:
            event = json.loads(line.strip("\ufeff\x00"))
        except (ValueError, RecursionError):
            event = None
        if not isinstance(event, dict) or type(event.get("format")) is not int:
            log.damaged += 1
        elif event["format"] > FORMAT:
            log.newer += 1
        elif is_whole(event):
            log.events.append(event)
            log.garbled += "\ufffd" in line
        else:
            log.damaged += 1
    return log


def latest_outline(events: list[Event]) -> dict[str, list[str]]:
    """Each lesson's exercises, in order, as the last `start` event gave them."""
    for event in reversed(events):
        if event["event"] == "start":
            return {lesson["id"]: lesson["exercises"] for lesson in event["lessons"]}
    return {}


def standings(events: list[Event], outline: dict[str, list[str]]) -> dict[str, Standing]:
    """`outline` gives each lesson's exercises. Events of other lessons are kept too."""
    lessons = {lesson: Standing(set(exercises)) for lesson, exercises in outline.items()}
    for event in {event["id"]: event for event in events}.values():
        if event["event"] in ("open", "vote") and event.get("lesson") in lessons:
            lessons[event["lesson"]].has_run = True
        if event["event"] not in _LESSON_WORK:
            continue
        standing = lessons.setdefault(event["lesson"], Standing())
        standing.last_active = event["time"]
        if event["event"] == "predict":
            standing.predictions.setdefault(event["question"], event["correct"])
        elif event["exercise"] in standing.solved:
            continue
        elif event["event"] == "hint":
            standing.hints.add((event["exercise"], event["number"]))
        elif event["event"] == "solution":
            standing.solutions.add(event["exercise"])
        else:
            standing.attempts += 1
            standing.failures[event["exercise"]] += not event["passed"]
            if event["passed"]:
                standing.solved.add(event["exercise"])
    return lessons


def is_whole(event: Event) -> bool:
    kind = event.get("event")
    if not isinstance(kind, str) or kind not in _FIELDS:
        return False
    if any(type(event.get(name)) is not cls for name, cls in (_COMMON | _FIELDS[kind]).items()):
        return False
    optional = _OPTIONAL_FIELDS.get(kind, {})
    if any(type(event[name]) is not cls for name, cls in optional.items() if name in event):
        return False
    return kind != "start" or all(
        isinstance(lesson, dict)
        and isinstance(lesson.get("exercises"), list)
        and all(isinstance(name, str) for name in (lesson.get("id"), *lesson["exercises"]))
        for lesson in event["lessons"]
    )
