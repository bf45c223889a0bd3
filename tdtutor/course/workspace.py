"""A learner's copy of a course, and what tdtutor remembers about it."""

import getpass
import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tdtutor.course.files import decode, read_whole, write_whole
from tdtutor.course.manifest import MANIFEST, Course, builtin_folder, load_course
from tdtutor.course.progress import PROGRESS, Log, append_event, latest_outline, read_log
from tdtutor.errors import UserError

FORMAT = 1
PRIVATE = ".tdtutor"
IN_USE = "TDTUTOR_WORKSPACE"  # the variable that names the workspace in JupyterLab's terminals


@dataclass
class State:
    id: str = ""  # tells apart learners who share a name
    course: str = ""
    source: str = ""  # the course folder; empty for the built-in course
    learner: str = ""
    files: dict[str, str] = field(default_factory=dict)  # the digest of each, as delivered
    starters: list[str] = field(default_factory=list)  # fingerprints of delivered definitions


@dataclass(frozen=True)
class Workspace:
    folder: Path

    @property
    def exists(self) -> bool:
        """A copy made with `cp -r workspace/*` lacks the hidden folder, and still counts."""
        if (self.folder / PRIVATE).is_dir():
            return True
        has_both = (self.folder / MANIFEST).is_file() and (self.folder / PROGRESS).is_file()
        return has_both and bool(self.log().events)

    @property
    def _state_file(self) -> Path:
        return self.folder / PRIVATE / "workspace.json"

    def state(self) -> State:
        """Without a readable state, every file that differs from the course is the learner's."""
        try:
            stored = json.loads(decode(read_whole(self._state_file)))
            version = stored.pop("format")
            if version > FORMAT:
                raise UserError(
                    f"{self.folder} has workspace format {version}, but this tdtutor reads "
                    f"format {FORMAT}. Upgrade tdtutor, or pick another --workspace."
                )
            state, blank = State(**stored), State()
            if all(type(getattr(state, name)) is type(getattr(blank, name)) for name in stored):
                return state
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            pass
        last = next(reversed(self.log().events), {})
        return State(last.get("workspace", ""), last.get("course", ""), "", last.get("learner", ""))

    def source_course(self) -> Course:
        """The course that updates come from. If that is gone, the workspace's own whole copy."""
        state = self.state()
        if state.source and (Path(state.source) / MANIFEST).is_file():
            return load_course(Path(state.source))
        builtin = load_course(builtin_folder())
        return builtin if state.course in ("", builtin.id) else load_course(self.folder)

    def save(self, state: State) -> None:
        write_whole(self._state_file, json.dumps({"format": FORMAT, **asdict(state)}).encode())

    def log(self) -> Log:
        return read_log(self.folder / PROGRESS)

    def record(self, event: str, **fields: Any) -> None:
        state = self.state()
        learner = state.learner or default_learner()
        identity = {"workspace": state.id, "course": state.course, "learner": learner}
        append_event(self.folder / PROGRESS, **identity, event=event, **fields)

    def announce(self, outline: dict[str, list[str]]) -> None:
        """Note the learner's name and lessons, unless the progress file has them already."""
        events = self.log().events
        same_lessons = list(latest_outline(events).items()) == list(outline.items())
        if not same_lessons or events[-1]["learner"] != self.state().learner:
            self.record("start", lessons=[{"id": i, "exercises": e} for i, e in outline.items()])


def default_learner() -> str:
    try:
        return os.environ.get("JUPYTERHUB_USER") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "learner"


def default_folder(course_id: str) -> Path:
    return Path.home() / "tdtutor-workspace" / course_id


def enclosing_workspace(start: Path) -> Workspace | None:
    candidates = map(Workspace, (start, *start.parents))
    return next((workspace for workspace in candidates if workspace.exists), None)
