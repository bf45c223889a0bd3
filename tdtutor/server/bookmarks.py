"""`.tdtutor/bookmarks.json`: how far the learner has read, whether or not they saved."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tdtutor.course.files import read_whole, write_whole
from tdtutor.course.workspace import PRIVATE, Workspace

FORMAT = 1


@dataclass
class Bookmark:
    """One notebook. Cells are named by their ids."""

    copy: str = ""  # from the notebook's stamp: a fresh copy starts folded again
    passed: list[str] = field(default_factory=list)  # pauses that were answered or skipped
    answered: list[str] = field(default_factory=list)
    everything: bool = False
    place: str = ""  # the furthest cell that was run

    @classmethod
    def parse(cls, fields: Any) -> "Bookmark":
        match fields:
            case {
                "copy": str(copy),
                "passed": list(passed),
                "answered": list(answered),
                "everything": bool(everything),
                "place": str(place),
            }:
                return cls(copy, [*map(str, passed)], [*map(str, answered)], everything, place)
        raise ValueError(f"a bookmark has the fields {', '.join(asdict(cls()))}")


@dataclass
class Bookmarks:
    notebooks: dict[str, Bookmark] = field(default_factory=dict)
    last_lesson: str = ""  # the notebook of the lesson that was last worked in
    path: str = ""  # the title of the chosen path; empty for all lessons

    @classmethod
    def of(cls, workspace: Workspace) -> "Bookmarks":
        try:
            stored = json.loads(read_whole(bookmarks_file(workspace)))
            notebooks = {name: Bookmark.parse(one) for name, one in stored["notebooks"].items()}
            return cls(notebooks, str(stored["last_lesson"]), str(stored["path"]))
        except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            return cls()  # lessons fold again, and no work is lost

    def save(self, workspace: Workspace) -> None:
        stored = {"format": FORMAT, **asdict(self)}
        write_whole(bookmarks_file(workspace), json.dumps(stored).encode())


def bookmarks_file(workspace: Workspace) -> Path:
    return workspace.folder / PRIVATE / "bookmarks.json"
