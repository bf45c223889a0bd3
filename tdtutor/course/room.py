"""Gather many learners' progress, for `tdtutor report`."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tdtutor.course.manifest import MANIFEST
from tdtutor.course.progress import PROGRESS, Event, Standing, latest_outline, read_log, standings
from tdtutor.course.workspace import PRIVATE

LARGEST_FILE = 20_000_000
STUCK_AFTER = 2  # failed attempts and hints together


@dataclass(frozen=True)
class Learner:
    name: str
    file: str
    last_active: str
    lessons: dict[str, Standing]


@dataclass(frozen=True)
class LessonSummary:
    id: str
    solved: int
    started: int  # and not solved
    stuck: tuple[str, ...]  # the names of those of them who have struggled
    attempts: int
    hints: int
    solutions_read: int
    predictions: int
    missed_predictions: int
    most_missed: str


@dataclass
class Room:
    course: str = ""
    lessons: list[LessonSummary] = field(default_factory=list)
    learners: list[Learner] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what was skipped, and why

    @property
    def most_stuck(self) -> LessonSummary | None:
        stuck = [lesson for lesson in self.lessons if lesson.stuck]
        return max(stuck, key=lambda s: (len(s.stuck), s.attempts + s.hints), default=None)


@dataclass(frozen=True)
class _History:
    path: Path
    events: list[Event]


def gather(paths: Sequence[Path], course_id: str | None = None, ignore: Path | None = None) -> Room:
    """With no `course_id`, the course that most of the learners are in."""
    room = Room()
    histories = _without_copies(list(_histories(paths, ignore, room.notes)), room.notes)
    courses = Counter(history.events[-1]["course"] for history in histories)
    room.course = course_id or next((name for name, _ in courses.most_common(1)), "")
    ours = []
    for history in histories:
        if (other := history.events[-1]["course"]) == room.course:
            ours.append(history)
        else:
            room.notes.append(f"Skipped {history.path}: it is from the course {other!r}.")

    # A learner whose first line was damaged borrows the others' list of lessons.
    shared: dict[str, list[str]] = {}
    for history in ours:
        shared |= latest_outline(history.events)
    names = Counter(history.events[-1]["learner"] for history in ours)
    for history in ours:
        last = history.events[-1]
        name = last["learner"]
        if names[name] > 1:
            path = history.path.absolute()
            name += f" ({path.parent.name if path.name == PROGRESS else path.stem})"
        lessons = standings(history.events, shared | latest_outline(history.events))
        room.learners.append(Learner(name, str(history.path), last["time"], lessons))
    room.learners.sort(key=lambda learner: (learner.name.casefold(), learner.file))

    lesson_ids = dict.fromkeys([*shared, *(one for who in room.learners for one in who.lessons)])
    for learner in room.learners:
        for lesson_id in lesson_ids:
            learner.lessons.setdefault(lesson_id, Standing())
    room.lessons = [_summary(lesson_id, room.learners) for lesson_id in lesson_ids]
    return room


def is_stuck(standing: Standing) -> bool:
    struggles = standing.attempts - len(standing.solved) + len(standing.hints)
    return standing.status == "started" and struggles >= STUCK_AFTER


def _histories(paths: Sequence[Path], ignore: Path | None, notes: list[str]) -> Iterator[_History]:
    seen = {os.path.realpath(ignore)} if ignore else set()
    for path in (file for given in paths for file in _files(given, notes, set())):
        if (real := os.path.realpath(path)) in seen:
            continue
        seen.add(real)
        try:
            is_plausible = path.is_file() and path.stat().st_size <= LARGEST_FILE
            log = read_log(path) if is_plausible else None
        except OSError as error:
            notes.append(f"Skipped {path}: {error.strerror}.")
            continue
        if log is None or not log.events:
            reason = "it is not a progress file, or is damaged throughout"
            reason = log.trouble() if log and log.newer else reason
            notes.append(f"Skipped {path}: {reason if path.exists() else 'it does not exist'}.")
            continue
        if log.trouble():
            notes.append(f"In {path}: {log.trouble()}.")
        by_workspace = defaultdict(list)  # several, where files were joined into one
        for event in log.events:
            by_workspace[event["workspace"]].append(event)
        yield from (_History(path, events) for events in by_workspace.values())


def _files(path: Path, notes: list[str], above: set[str]) -> Iterator[Path]:
    try:
        if not path.is_dir():
            yield path
        elif (path / PRIVATE).is_dir() or (path / MANIFEST).is_file():
            yield path / PROGRESS
        elif (real := os.path.realpath(path)) not in above:
            for name in sorted(os.listdir(path)):
                if not name.startswith("."):
                    yield from _files(path / name, notes, above | {real})
    except OSError as error:
        notes.append(f"Skipped {path}: {error.strerror}.")


def _without_copies(histories: list[_History], notes: list[str]) -> list[_History]:
    """A file only grows, so one whose last event stands in another is a copy, or an older one."""
    holders: dict[tuple[str, str, str], Path] = {}
    kept = []
    for history in sorted(histories, key=lambda history: -len(history.events)):
        marks = [(event["workspace"], event["learner"], event["id"]) for event in history.events]
        if original := holders.get(marks[-1]):
            notes.append(f"Counted once: {history.path} repeats {original}.")
        else:
            holders.update(dict.fromkeys(marks, history.path))
            kept.append(history)
    return kept


def _summary(lesson_id: str, learners: list[Learner]) -> LessonSummary:
    column = [learner.lessons[lesson_id] for learner in learners]
    missed = Counter(question for standing in column for question in standing.missed)
    return LessonSummary(
        id=lesson_id,
        solved=sum(standing.status == "solved" for standing in column),
        started=sum(standing.status == "started" for standing in column),
        stuck=tuple(who.name for who in learners if is_stuck(who.lessons[lesson_id])),
        attempts=sum(standing.attempts for standing in column),
        hints=sum(len(standing.hints) for standing in column),
        solutions_read=sum(len(standing.solutions) for standing in column),
        predictions=sum(len(standing.predictions) for standing in column),
        missed_predictions=missed.total(),
        most_missed=next((question for question, _ in missed.most_common(1)), ""),
    )
