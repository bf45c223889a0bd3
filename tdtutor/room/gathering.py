"""Find and read many learners' progress files, for `tdtutor report`."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tdtutor.course.manifest import EXPORT_MARKER, MANIFEST, Course, builtin_folder, load_course
from tdtutor.course.progress import PROGRESS, Event, latest_outline, read_log
from tdtutor.course.workspace import PRIVATE
from tdtutor.room.facts import Room
from tdtutor.room.learners import by_name, learner_of
from tdtutor.room.material import Material

LARGEST_FILE = 20_000_000


@dataclass(frozen=True)
class _History:
    path: Path
    events: list[Event]


def gather(
    paths: Sequence[Path],
    course_id: str | None = None,
    ignore: Path | None = None,
    encoding: str = "utf-8",
    course: Course | None = None,
) -> Room:
    """With no `course_id`, the course that most of the learners are in."""
    notes: list[str] = []
    histories = _without_copies(list(_histories(paths, ignore, encoding, notes)), notes)
    courses = Counter(history.events[-1]["course"] for history in histories)
    course_id = (
        course_id
        or (course and course.id)
        or next((name for name, _ in courses.most_common(1)), "")
    )
    ours = []
    for history in histories:
        if (other := history.events[-1]["course"]) == course_id:
            ours.append(history)
        else:
            notes.append(f"Skipped {history.path}: it is from the course {other!r}.")

    outline: dict[str, list[str]] = {}
    for history in ours:
        outline |= latest_outline(history.events)
    names = distinct_names([(one.events[-1]["learner"], _origin(one.path)) for one in ours])
    learners = [
        learner_of(name, str(history.path), history.events, outline)
        for history, name in zip(ours, names, strict=True)
    ]
    learners.sort(key=by_name)
    course = course or load_course(builtin_folder())
    return Room(course_id, learners, Material(course if course.id == course_id else None), notes)


def distinct_names(learners: list[tuple[str, str]]) -> Iterator[str]:
    """From each one's name and origin. Those who share a name get their origin, then a number."""
    holders = Counter(name for name, _ in learners)
    given: Counter[str] = Counter()
    for name, origin in learners:
        if holders[name] > 1:
            name += f" ({origin})"
        given[name] += 1
        yield f"{name} {given[name]}" if given[name] > 1 else name


def _origin(path: Path) -> str:
    return path.absolute().parent.name if path.name == PROGRESS else path.stem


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
