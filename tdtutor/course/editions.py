"""Which version of a lesson a learner's notebook is, and which checks belong to that version.

An edition is named by the digest of its notebook's text as delivered. The notebook carries that
name itself, since an editor that had it open can write an older edition back at any time.
"""

import json
import re
import uuid
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from tdtutor.course import notebooks
from tdtutor.course.files import read_whole, write_whole
from tdtutor.course.manifest import Course
from tdtutor.course.notebooks import Notebook
from tdtutor.course.workspace import PRIVATE, Workspace

FORMAT = 1


@dataclass(frozen=True)
class Stamp:
    edition: str = ""
    copy: str = ""  # new at each delivery, so that an editor can tell that its file was replaced


def stamp_of(notebook: Notebook) -> Stamp:
    match notebook["metadata"]:
        case {"tdtutor": {"edition": str(edition), "copy": str(copy)}}:
            return Stamp(edition, copy)
    return Stamp()


def stamped(notebook: Notebook) -> Notebook:
    stamp = Stamp(notebooks.writing_digest(notebook), uuid.uuid4().hex[:16])
    ours = notebook["metadata"].get("tdtutor", {}) | asdict(stamp)
    return notebook | {"metadata": notebook["metadata"] | {"tdtutor": ours}}


@dataclass
class Editions:
    """`.tdtutor/editions/`: an index, and a folder of exercise files for each edition."""

    folder: Path
    unstamped: dict[str, str] = field(default_factory=dict)  # editions of notebooks with no stamp
    kept: dict[str, list[str]] = field(default_factory=dict)  # exercises of outdated lessons

    @classmethod
    def of(cls, workspace: Workspace) -> "Editions":
        folder = workspace.folder / PRIVATE / "editions"
        try:
            stored = json.loads(read_whole(folder / "index.json"))
            kept = {lesson: list(map(str, names)) for lesson, names in stored["kept"].items()}
            return cls(folder, dict(stored["unstamped"]), kept)
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return cls(folder)  # the next delivery writes it again

    def save(self) -> None:
        index = {"format": FORMAT, "unstamped": self.unstamped, "kept": self.kept}
        write_whole(self.folder / "index.json", json.dumps(index).encode())

    def edition(self, name: str, stamp: Stamp, delivered: Mapping[str, str]) -> str:
        """The edition that the notebook `name` began as, or "" if nothing says."""
        return stamp.edition or self.unstamped.get(name) or delivered.get(name, "")

    def checks(self, edition: str) -> dict[str, Path]:
        """An edition's exercise files, by exercise id."""
        files = (self.folder / edition).glob("*.py") if _is_digest(edition) else ()
        return {path.stem: path for path in sorted(files)}

    def store_checks(self, edition: str, files: list[Path]) -> None:
        if not _is_digest(edition):
            return
        stored = self.checks(edition)
        for path in filter(Path.is_file, files):
            data, before = path.read_bytes(), stored.pop(path.stem, None)
            if before is None or before.read_bytes() != data:
                write_whole(self.folder / edition / path.name, data)
        for dropped in stored.values():
            dropped.unlink()

    def as_kept(self, course: Course) -> Course:
        """The course in which each outdated lesson has the exercises that its own text names."""
        lessons = (
            replace(lesson, exercises=tuple(self.kept.get(lesson.id) or lesson.exercises))
            for lesson in course.lessons
        )
        return replace(course, lessons=tuple(lessons))


def _is_digest(text: str) -> bool:
    """A stamp can be edited, and is about to become part of a path."""
    return bool(re.fullmatch(r"[0-9a-f]{64}", str(text)))
