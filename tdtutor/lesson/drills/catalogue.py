"""A course's drills: `drills/NAME.py` is a sound program, `drills/planted/NAME.json` its bugs.

Which edits show a symptom is found by running them, once, in `tdtutor author refresh`. So picking
a drill needs no torch, and gives the same one on every machine.
"""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tdtutor.course.files import decode, write_whole
from tdtutor.course.manifest import Course
from tdtutor.course.workspace import PRIVATE, Workspace
from tdtutor.errors import UserError
from tdtutor.lesson.drills.planting import Bug

FORMAT = 1
FOLDER = "drills"
REFRESH = "The course's author can run `tdtutor author refresh` on it."


@dataclass(frozen=True)
class Symptom:
    """An error, or else the figure that got worst."""

    error: str = ""
    figure: str = ""
    before: list[str] = field(default_factory=list)  # its curve, in a few points
    now: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Drill:
    program: str
    source: str  # the sound one
    bug: Bug
    symptom: Symptom

    @property
    def planted(self) -> str:
        return self.bug.plant(self.source)

    @property
    def id(self) -> str:
        return _digest(self.source + self.planted)

    @property
    def is_silent(self) -> bool:
        return not self.symptom.error


def programs(course: Course) -> list[Path]:
    paths = (course.folder / FOLDER).glob("*.py")
    return sorted(path for path in paths if not path.name.startswith((".", "_")))


def has_drills(course: Course) -> bool:
    return any(planted_file(path).is_file() for path in programs(course))


def planted_file(program: Path) -> Path:
    return program.parent / "planted" / f"{program.stem}.json"


def read_program(path: Path) -> str:
    try:
        return decode(path.read_bytes()).rstrip() + "\n"
    except UnicodeDecodeError:
        raise UserError(f"{FOLDER}/{path.name} is not UTF-8. Save the file as UTF-8.") from None


def read_drills(program: Path) -> list[Drill]:
    source, name = read_program(program), f"{FOLDER}/{program.name}"
    if not planted_file(program).is_file():
        raise UserError(f"No bugs have been planted in {name} yet. {REFRESH}")
    try:
        stored = _read(planted_file(program))
        if stored["program"] != _digest(source):
            raise UserError(f"{name} has changed since its bugs were planted. {REFRESH}")
        return [_drill(program.stem, source, each) for each in stored["drills"]]
    except (ValueError, KeyError, TypeError):
        raise UserError(f"The list of bugs planted in {name} is damaged. {REFRESH}") from None


def write_drills(program: Path, drills: list[Drill]) -> None:
    rows = [{"bug": asdict(each.bug), "symptom": asdict(each.symptom)} for each in drills]
    head = f'{{"format": {FORMAT}, "program": "{_digest(read_program(program))}", "drills": [\n'
    body = ",\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    write_whole(planted_file(program), f"{head}{body}\n]}}\n".encode())


def course_drills(course: Course) -> tuple[list[Drill], list[str]]:
    """The drills in the order of their ids, and why any program was left out."""
    drills, left_out = [], []
    for program in programs(course):
        try:
            drills += read_drills(program)
        except UserError as error:
            left_out.append(str(error))
    return sorted(drills, key=lambda drill: drill.id), left_out


def keep(drill: Drill, workspace: Workspace) -> None:
    """So that a notebook can still be checked after the course has changed its program."""
    stored = json.dumps({"format": FORMAT, **asdict(drill)})
    write_whole(_kept_file(drill.id, workspace), stored.encode())


def was_given(drill: Drill, workspace: Workspace) -> bool:
    return _kept_file(drill.id, workspace).is_file()


def given(workspace: Workspace) -> list[Drill]:
    """Oldest first."""
    paths = _kept_file("", workspace).parent.glob("*.json")
    in_order = sorted(paths, key=lambda path: path.stat().st_mtime_ns)
    return [drill for path in in_order if (drill := kept(path.stem, workspace))]


def kept(drill_id: str, workspace: Workspace) -> Drill | None:
    """None for the likes of a notebook from a colleague's workspace."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        stored = _read(_kept_file(drill_id, workspace))
        return _drill(stored["program"], stored["source"], stored)
    return None


def find(drill_id: str, course: Course, workspace: Workspace | None) -> Drill:
    if workspace and drill_id.isalnum() and (found := kept(drill_id, workspace)):
        return found
    for drill in course_drills(course)[0]:
        if drill.id == drill_id:
            return drill
    raise UserError(
        f"The course {course.id!r} has no drill {drill_id!r}. Open this notebook in the "
        "workspace that it was made in, or get a new one with `tdtutor drill`."
    )


def _kept_file(drill_id: str, workspace: Workspace) -> Path:
    return workspace.folder / PRIVATE / FOLDER / f"{drill_id}.json"


def _read(path: Path) -> dict[str, Any]:
    stored = json.loads(decode(path.read_bytes()))
    if stored["format"] > FORMAT:
        raise UserError(f"{path.name} was written by a newer tdtutor. Upgrade tdtutor.")
    return stored


def _drill(program: str, source: str, stored: dict[str, Any]) -> Drill:
    return Drill(program, source, Bug(**stored["bug"]), Symptom(**stored["symptom"]))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
