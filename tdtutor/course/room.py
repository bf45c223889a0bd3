"""Gather many learners' progress, for `tdtutor report`."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tdtutor.course.manifest import MANIFEST
from tdtutor.course.progress import PROGRESS, Event, Standing, latest_outline, read_log, standings
from tdtutor.course.strength import Strength, strengths
from tdtutor.course.workspace import PRIVATE

LARGEST_FILE = 20_000_000
STUCK_AFTER = 2  # failed attempts and hints together, at one unsolved exercise
EXPORT_MARKER = ".tdtutor-export"  # `tdtutor export` leaves it in a folder of pages


@dataclass(frozen=True)
class Learner:
    name: str
    file: str
    last_active: str
    lessons: dict[str, Standing]
    strengths: dict[str, Strength]  # at drills, by kind


@dataclass(frozen=True)
class Snag:
    """Where one learner is stuck."""

    learner: str
    lesson: str
    exercise: str
    failures: int
    hints: int
    last_active: str  # in this lesson
    has_moved_on: bool  # to another lesson, since


@dataclass(frozen=True)
class KindSummary:
    """The room at one kind of drill."""

    kind: str
    drills: int
    solved: int
    unaided: int
    strong: int
    fair: int
    weak: tuple[str, ...]  # their names


@dataclass(frozen=True)
class LessonSummary:
    id: str
    solved: int
    started: int  # and not solved
    working: int  # those of them who are not stuck
    stuck: tuple[str, ...]  # the names of the others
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
    snags: list[Snag] = field(default_factory=list)  # those who need help most come first
    kinds: list[KindSummary] = field(default_factory=list)  # the weakest come first
    notes: list[str] = field(default_factory=list)  # what was skipped, and why

    @property
    def most_stuck(self) -> LessonSummary | None:
        stuck = [lesson for lesson in self.lessons if lesson.stuck]
        still_there = Counter(snag.lesson for snag in self.snags if not snag.has_moved_on)
        return max(
            stuck,
            key=lambda each: (still_there[each.id], len(each.stuck), each.attempts + each.hints),
            default=None,
        )


@dataclass(frozen=True)
class _History:
    path: Path
    events: list[Event]


def gather(
    paths: Sequence[Path],
    course_id: str | None = None,
    ignore: Path | None = None,
    encoding: str = "utf-8",
) -> Room:
    """With no `course_id`, the course that most of the learners are in."""
    room = Room()
    histories = _without_copies(list(_histories(paths, ignore, encoding, room.notes)), room.notes)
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
    for history, name in zip(ours, _distinct_names(ours), strict=True):
        events = history.events
        lessons = standings(events, shared | latest_outline(events))
        room.learners.append(
            Learner(name, str(history.path), events[-1]["time"], lessons, strengths(events))
        )
    room.learners.sort(key=lambda learner: (learner.name.casefold(), learner.file))

    lesson_ids = dict.fromkeys([*shared, *(one for who in room.learners for one in who.lessons)])
    for learner in room.learners:
        for lesson_id in lesson_ids:
            learner.lessons.setdefault(lesson_id, Standing())
    room.lessons = [_summary(lesson_id, room.learners) for lesson_id in lesson_ids]
    room.snags = sorted(
        (snag for learner in room.learners for snag in _snags(learner)),
        key=lambda snag: (snag.has_moved_on, -snag.failures - snag.hints),
    )
    room.kinds = _kinds(room.learners)
    return room


def is_stuck(standing: Standing) -> bool:
    return standing.status == "started" and any(_hard_exercises(standing))


def _hard_exercises(standing: Standing) -> Iterator[tuple[str, int, int]]:
    """Each unsolved exercise that the learner has struggled with, its failures and its hints."""
    hints = Counter(exercise for exercise, _ in standing.hints)
    for exercise, struggles in (standing.failures + hints).most_common():
        if struggles >= STUCK_AFTER and exercise not in standing.solved:
            yield exercise, standing.failures[exercise], hints[exercise]


def _snags(learner: Learner) -> Iterator[Snag]:
    latest = max((standing.last_active for standing in learner.lessons.values()), default="")
    for lesson, standing in learner.lessons.items():
        if is_stuck(standing):
            hardest, last = next(_hard_exercises(standing)), standing.last_active
            yield Snag(learner.name, lesson, *hardest, last, last < latest)


def _kinds(learners: list[Learner]) -> list[KindSummary]:
    by_kind = defaultdict(list)
    for learner in learners:
        for kind, strength in learner.strengths.items():
            by_kind[kind].append((learner.name, strength))
    summaries = [
        KindSummary(
            kind=kind,
            drills=sum(each.drills for _, each in column),
            solved=sum(each.solved for _, each in column),
            unaided=sum(each.unaided for _, each in column),
            strong=sum(each.level == "strong" for _, each in column),
            fair=sum(each.level == "fair" for _, each in column),
            weak=tuple(name for name, each in column if each.level == "weak"),
        )
        for kind, column in by_kind.items()
    ]
    return sorted(summaries, key=lambda each: (-len(each.weak), -each.fair, each.kind))


def _distinct_names(histories: list[_History]) -> Iterator[str]:
    """Learners who share a name get that of their folder or file, and then a number."""
    holders = Counter(history.events[-1]["learner"] for history in histories)
    given: Counter[str] = Counter()
    for history in histories:
        name, path = history.events[-1]["learner"], history.path.absolute()
        if holders[name] > 1:
            name += f" ({path.parent.name if path.name == PROGRESS else path.stem})"
        given[name] += 1
        yield f"{name} {given[name]}" if given[name] > 1 else name


def _histories(
    paths: Sequence[Path], ignore: Path | None, encoding: str, notes: list[str]
) -> Iterator[_History]:
    seen = {os.path.realpath(ignore)} if ignore else set()
    for path in (file for given in paths for file in _files(given, notes, set())):
        if (real := os.path.realpath(path)) in seen:
            continue
        seen.add(real)
        try:
            is_plausible = path.is_file() and path.stat().st_size <= LARGEST_FILE
            log = read_log(path, encoding) if is_plausible else None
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
        yield from (_History(path, events) for events in _unjoined(log.events))


def _unjoined(events: list[Event]) -> list[list[Event]]:
    """Each learner's events, from a file that may be several joined into one.

    Copies of one workspace share its id, and begin with the same event.
    """
    by_workspace: dict[str, list[list[Event]]] = defaultdict(list)
    for event in events:
        copies = by_workspace[event["workspace"]]
        if not copies or event["id"] == copies[-1][0]["id"]:
            copies.append([])
        copies[-1].append(event)
    return [history for copies in by_workspace.values() for history in copies]


def _files(path: Path, notes: list[str], above: set[str]) -> Iterator[Path]:
    try:
        if not path.is_dir():
            yield path
        elif (path / PRIVATE).is_dir() or (path / MANIFEST).is_file():
            yield path / PROGRESS
        elif (path / EXPORT_MARKER).is_file():
            return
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
    started = sum(standing.status == "started" for standing in column)
    stuck = tuple(who.name for who in learners if is_stuck(who.lessons[lesson_id]))
    return LessonSummary(
        id=lesson_id,
        solved=sum(standing.status == "solved" for standing in column),
        started=started,
        working=started - len(stuck),
        stuck=stuck,
        attempts=sum(standing.attempts for standing in column),
        hints=sum(len(standing.hints) for standing in column),
        solutions_read=sum(len(standing.solutions) for standing in column),
        predictions=sum(len(standing.predictions) for standing in column),
        missed_predictions=missed.total(),
        most_missed=next((question for question, _ in missed.most_common(1)), ""),
    )
