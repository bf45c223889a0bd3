"""`.tdtutor/room/`: which room a workspace has joined, and what was last heard from it.

A cell reads these files and never the network, so a dead room cannot slow it.
"""

import json
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from tdtutor.course.files import write_whole
from tdtutor.course.hints import digest
from tdtutor.course.progress import Event
from tdtutor.course.workspace import PRIVATE, Workspace

FORMAT = 1
GONE_AFTER = 10.0  # seconds of silence, after which either side takes the other to be gone
WHAT_IS_SENT = (
    "The room's lead sees your name and your progress in this course, past and new: which lesson "
    "or drill you are in, the letters that you choose, whether each check passed and the name of "
    "the case that failed, the hints and solutions that you open, and when. "
    "Your code, its output and your data are never sent."
)


@dataclass
class Membership:
    address: str = ""  # empty when the workspace is in no room
    secret: str = ""  # kept after leaving, so that the room knows the learner again

    @classmethod
    def of(cls, workspace: Workspace) -> "Membership":
        return _load(cls, _folder(workspace) / "membership.json")

    def save(self, workspace: Workspace) -> None:
        _save(self, _folder(workspace) / "membership.json")


@dataclass
class News:
    """The outcome of the last exchange. Any of the workspace's processes may have made it."""

    address: str = ""
    tried: float = 0.0
    heard: float = 0.0
    trouble: str = ""
    sent: str = ""  # the id of the last event that the room has
    sent_size: int = -1  # of the progress file, when the room had all of it
    lesson: str = ""  # on offer
    drill: str = ""  # on offer
    holds: dict[str, int] = field(default_factory=dict)  # the round, by `question_key`

    @classmethod
    def of(cls, workspace: Workspace, address: str | None = None) -> "News":
        address = Membership.of(workspace).address if address is None else address
        news = _load(cls, _folder(workspace) / "news.json")
        return news if address and news.address == address else cls(address)

    def save(self, workspace: Workspace) -> None:
        _save(self, _folder(workspace) / "news.json")

    @property
    def is_fresh(self) -> bool:
        return abs(time.time() - self.heard) < GONE_AFTER


def question_key(lesson: str, question: str) -> str:
    """Sent in place of the question, which a learner may have written themselves."""
    return digest(f"{lesson}\n{question}")


def held_round(workspace: Workspace, lesson: str, question: str) -> int:
    """The round of voting, from 1, while the lead holds the answer back. Otherwise 0."""
    news = News.of(workspace)
    return news.holds.get(question_key(lesson, question), 0) if news.is_fresh else 0


def raised_hand(events: list[Event]) -> Event | None:
    last = next((each for each in reversed(events) if each["event"] in ("hand", "leave")), {})
    return last if last.get("raised") else None


_Stored = TypeVar("_Stored", Membership, News)


def _folder(workspace: Workspace) -> Path:
    return workspace.folder / PRIVATE / "room"


def _load(cls: type[_Stored], path: Path) -> _Stored:
    blank: dict[str, Any] = asdict(cls())
    try:
        stored = json.loads(path.read_bytes())
        return cls(**{key: stored[key] for key in blank if type(stored[key]) is type(blank[key])})
    except (OSError, ValueError, KeyError, TypeError):
        return cls()


def _save(record: Membership | News, path: Path) -> None:
    path.parent.mkdir(mode=0o700, exist_ok=True)  # a workspace may lie on a shared drive
    write_whole(path, json.dumps({"format": FORMAT, **asdict(record)}).encode())
