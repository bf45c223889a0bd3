"""A room's folder: its secrets and steering, and a progress file for each learner."""

import hashlib
import json
import secrets
import time
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from tdtutor.course.files import write_whole
from tdtutor.course.manifest import MANIFEST, Course, builtin_folder, load_course
from tdtutor.course.membership import GONE_AFTER, raised_hand
from tdtutor.course.progress import (
    PROGRESS,
    Event,
    append_events,
    format_for,
    is_whole,
    own_fields,
    read_log,
)
from tdtutor.course.sender import LONGEST_NAME, PROTOCOL
from tdtutor.course.workspace import PRIVATE
from tdtutor.errors import UserError
from tdtutor.room.facts import Room
from tdtutor.room.gathering import distinct_names
from tdtutor.room.learners import Learner, by_name, learner_of, seconds
from tdtutor.room.material import Material
from tdtutor.room.steering import Steering

FORMAT = 1
SETTINGS = ".room/room.json"
MOST_LEARNERS = 500
MOST_BYTES = 2_000_000  # of events, for each learner
MOST_REQUESTS = 100  # from one learner, in each WINDOW
WINDOW = 10.0  # seconds
_CLOCK_SLACK = 10.0  # seconds that a laptop's clock may seem off before its times are corrected
_HELPED = "-helped"  # after a raised hand's id, the id of the event with which the lead lowers it


class Refusal(UserError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def _typeable_code() -> str:
    """59 bits, with no letter that reads as another from the back of a room."""
    letters = "abcdefghjkmnpqrstuvwxyz23456789"
    return "-".join("".join(secrets.choice(letters) for _ in range(4)) for _ in range(3))


@dataclass
class Settings:
    """Kept, so that a room that is started again has the same addresses."""

    course: str = ""  # its folder; empty for the built-in course
    port: int = 0
    lead: str = field(default_factory=lambda: secrets.token_hex(16))
    projector: str = field(default_factory=lambda: secrets.token_hex(16))
    join: str = field(default_factory=_typeable_code)
    steering: Steering = field(default_factory=Steering)

    @classmethod
    def of(cls, folder: Path) -> "Settings":
        path = folder / SETTINGS
        if not path.exists():
            return cls()
        try:
            stored = json.loads(path.read_bytes())
            if stored.pop("format") > FORMAT:
                raise UserError(f"{folder} is a room of a newer tdtutor. Upgrade tdtutor.")
            return cls(**stored | {"steering": Steering.parse(stored["steering"])})
        except (ValueError, KeyError, TypeError, AttributeError):
            raise UserError(
                f"{path} is damaged. Delete it: the progress stays, and learners join again at "
                "the new address."
            ) from None

    def load_course(self) -> Course:
        return load_course(Path(self.course) if self.course else builtin_folder())


@dataclass
class _Member:
    folder: Path
    events: list[Event] = field(default_factory=list)
    ids: set[str] = field(default_factory=set)
    size: int = 0
    heard: float = 0.0
    window: tuple[float, int] = (0.0, 0)  # when it began, and the requests since
    helped: str = ""  # the id of a raised hand that the lead has lowered
    learner: Learner | None = None  # worked out again after each new event

    def remember(self, events: list[Event]) -> None:
        self.events += events
        self.ids.update(event["id"] for event in events)
        self.size, self.learner = (self.folder / PROGRESS).stat().st_size, None
        for event in events:
            if event["event"] == "hand":
                is_helped = event["id"].endswith(_HELPED)
                self.helped = event["id"].removesuffix(_HELPED) if is_helped else ""

    def add(self, events: list[Event]) -> None:
        append_events(self.folder / PROGRESS, events)
        self.remember(events)


class Store:
    def __init__(self, folder: Path, course: Course | None = None) -> None:
        """With no `course`, the one that the room had before, or else the built-in one."""
        from filelock import FileLock, Timeout

        if folder.is_file() or any((folder / mark).exists() for mark in (MANIFEST, PRIVATE)):
            raise UserError(f"{folder} is a file, a course or a workspace. Name a new folder.")
        self.folder = folder
        (folder / SETTINGS).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock = FileLock((folder / SETTINGS).with_name("lock"), thread_local=False)
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            raise UserError(f"A room is running in {folder}. Stop it, or name another.") from None
        self.settings = Settings.of(folder)
        self.course = course or self.settings.load_course()
        is_builtin = self.course.folder == builtin_folder()
        self.settings.course = "" if is_builtin else str(self.course.folder)
        self.material = Material(self.course)
        self._members: dict[str, _Member] = {}
        for key_file in folder.glob("learners/*/.key"):
            member = self._members[key_file.read_text()] = _Member(key_file.parent)
            if events := read_log(member.folder / PROGRESS).events:
                member.remember(events)
                if (other := events[-1]["course"]) != self.course.id:
                    raise UserError(f"{folder} is a room of the course {other!r}. Name a new one.")

    def close(self) -> None:
        self._lock.release()

    def save(self) -> None:
        stored = {"format": FORMAT, **asdict(self.settings)}
        write_whole(self.folder / SETTINGS, json.dumps(stored).encode())

    def room(self) -> Room:
        members = [member for member in self._members.values() if member.events]
        names = distinct_names([(one.events[-1]["learner"], one.folder.name) for one in members])
        learners, offline, outline = [], set(), self.course.outline
        for member, name in zip(members, names, strict=True):
            if member.learner is None or member.learner.name != name:
                member.learner = learner_of(name, member.folder.name, member.events, outline)
            learners.append(member.learner)
            if time.time() - member.heard > GONE_AFTER:
                offline.add(member.learner.file)
        learners.sort(key=by_name)
        steering = self.settings.steering
        return Room(self.course.id, learners, self.material, [], steering, frozenset(offline))

    def lower_hand(self, file: str) -> None:
        for member in self._members.values():
            if member.folder.name == file and (hand := raised_hand(member.events)):
                lowered = {"id": hand["id"] + _HELPED, "raised": False}
                member.add([hand | lowered | {"learner": member.events[-1]["learner"]}])

    def receive(self, request: Any) -> dict[str, Any]:
        """Keep a learner's new events. The reply holds nothing of any other learner's."""
        self._check(request)
        key = hashlib.sha256(request["key"].encode(errors="replace")).hexdigest()
        if key not in self._members and len(self._members) >= MOST_LEARNERS:
            raise Refusal(403, f"It is full, at {MOST_LEARNERS} learners. Tell the lead.")
        member = self._members.get(key) or _Member(self.folder)
        _count_request(member)
        has_gap = bool(request["after"]) and request["after"] not in member.ids
        if not has_gap and (events := self._new_events(request, member)):
            if member.size + len(json.dumps(events)) > MOST_BYTES:
                raise Refusal(413, f"It keeps {MOST_BYTES:,} bytes a learner, and you have more.")
            if key not in self._members:
                member.folder = self._new_folder(key)
                self._members[key] = member
            member.add(events)
        steering = self.settings.steering
        offer = {steering.offer.kind: steering.offer.id} if steering.offer else {}
        holds = {key: hold.round for key, hold in steering.holds.items()}
        reply = {"has_gap": has_gap, "holds": holds, "helped": member.helped}
        return reply | {"lesson": "", "drill": ""} | offer

    def _check(self, request: Any) -> None:
        match request:
            case {"protocol": int(protocol)} if protocol != PROTOCOL:
                who = "you" if protocol < PROTOCOL else "the lead"
                raise Refusal(409, f"Its tdtutor differs from yours, and {who} must upgrade.")
            case {"course": str(course)} if course != self.course.id:
                raise Refusal(
                    409,
                    f"It is for the course {self.course.id!r}, and you are in {course[:64]!r}. "
                    "Give `tdtutor start` and `tdtutor room` the same --course.",
                )
            case {
                "protocol": int(),
                "course": str(),
                "key": str(),
                "learner": str(name),
                "workspace": str(workspace),
                "now": float(now) | int(now),
                "after": str(),
                "events": list(),
            } if 0 <= now < 1e11:
                if not 0 < len(name) <= LONGEST_NAME or len(workspace) > LONGEST_NAME:
                    raise Refusal(400, f"A name has 1 to {LONGEST_NAME} characters.")
            case _:
                raise Refusal(400, "That is no request of tdtutor's. Use `tdtutor start --join`.")

    def _new_events(self, request: dict[str, Any], member: _Member) -> list[Event]:
        """A damaged event is dropped, as in a file, so that it holds up none behind it."""
        identity = {name: request[name] for name in ("workspace", "course", "learner")}
        if member.events:
            identity["workspace"] = member.events[0]["workspace"]
        now = time.time()
        behind = now - request["now"] if abs(now - request["now"]) > _CLOCK_SLACK else 0
        events: dict[str, Event] = {}
        for sent in request["events"]:
            if isinstance(sent, dict) and is_whole(sent | identity):
                moment = datetime.fromtimestamp(min(max(seconds(sent) + behind, 0), now), UTC)
                event = {"format": format_for(sent), "id": sent["id"]}
                event |= {"time": moment.isoformat(timespec="seconds"), **identity}
                event |= {"event": sent["event"], **own_fields(sent)}
                if "question" in event:
                    asked = self.material.question(event["lesson"], event["question"])
                    unknown = f"A question that the room's course lacks ({event['question'][:6]})"
                    event["question"] = asked.text if asked else unknown
                events[event["id"]] = event
        return [event for event in events.values() if event["id"] not in member.ids]

    def _new_folder(self, key: str) -> Path:
        (self.folder / "learners").mkdir(mode=0o700, exist_ok=True)
        number = len(self._members) + 1
        while (folder := self.folder / "learners" / str(number)).exists():
            number += 1
        write_whole(folder / ".key", key.encode())
        return folder


def _count_request(member: _Member) -> None:
    member.heard = time.time()
    began, requests = member.window
    member.window = (began, requests + 1) if member.heard - began < WINDOW else (member.heard, 1)
    if member.window[1] > MOST_REQUESTS:
        raise Refusal(429, f"It takes {MOST_REQUESTS} requests in {WINDOW:.0f} s. Wait a moment.")
