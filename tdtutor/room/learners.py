"""One learner, as their events show them: where they are, how they voted, and what stops them."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

from tdtutor.course.membership import raised_hand
from tdtutor.course.progress import Event, Standing, latest_outline, standings
from tdtutor.course.strength import Attempt, Strength, drill_attempts, strengths

STUCK_AFTER = 2  # failed attempts and hints together, at one unsolved exercise or drill

State = Literal["solved", "working", "stuck", "gave up"]


class Place(NamedTuple):
    kind: str  # "lesson" or "drill"
    id: str


@dataclass(frozen=True)
class Snag:
    """Where a learner is stuck."""

    place: Place
    exercise: str  # empty in a drill
    failures: int
    hints: int
    case: str  # that failed last
    hint: str  # names the hint that was written for that failure
    last_tried: float


@dataclass
class Ballot:
    """The letters that one learner chose at one question."""

    first: str = ""
    second: str = ""  # after the lead asked for another vote
    is_right: bool | None = None  # the first answer that they got a reply to
    replied_to: str = ""
    time: float = 0.0


@dataclass(frozen=True)
class Learner:
    name: str
    file: str
    last_active: str
    lessons: dict[str, Standing]
    drills: dict[str, Attempt]
    strengths: dict[str, Strength]  # at drills, by kind
    place: Place | None  # the last that they worked in
    last_worked: float
    last_seen: float
    hand: float | None  # since when it has been up
    has_left: bool
    ballots: dict[tuple[str, str], Ballot]  # by lesson and question
    snags: dict[Place, Snag] = field(default_factory=dict)

    def standing(self, lesson: str) -> Standing:
        return self.lessons.get(lesson) or Standing()

    def state_in(self, place: Place) -> State:
        if place in self.snags:
            return "stuck"
        if place.kind == "lesson":
            return "solved" if self.standing(place.id).status == "solved" else "working"
        ending = self.drills[place.id].ending if place.id in self.drills else ""
        return "solved" if ending == "passed" else "gave up" if ending else "working"


def learner_of(name: str, file: str, events: list[Event], outline: dict[str, list[str]]) -> Learner:
    """`outline` stands in for the learner's own list of lessons, if that line was damaged."""
    lessons = standings(events, outline | latest_outline(events))
    drills = drill_attempts(events)
    worked = next((event for event in reversed(events) if place_of(event)), None)
    # The lead lowers a hand, which is no sign of life in the learner.
    acted = next((each for each in reversed(events) if each.get("raised", True)), events[-1])
    door = next((each for each in reversed(events) if each["event"] in ("join", "leave")), {})
    hand = raised_hand(events)
    return Learner(
        name=name,
        file=file,
        last_active=acted["time"],
        lessons=lessons,
        drills=drills,
        strengths=strengths(events),
        place=place_of(worked) if worked else None,
        last_worked=seconds(worked) if worked else 0.0,
        last_seen=seconds(acted),
        hand=seconds(hand) if hand else None,
        has_left=door is acted and door["event"] == "leave",
        ballots=_ballots(events),
        snags={snag.place: snag for snag in _snags(events, lessons, drills)},
    )


def by_name(who: Learner) -> tuple[str, str]:
    """A sort key that puts learner2 before learner10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(6), who.name.casefold()), who.file


def place_of(event: Event) -> Place | None:
    kind = "drill" if "drill" in event else "lesson"
    return Place(kind, event[kind]) if isinstance(event.get(kind), str) else None


def seconds(event: Event) -> float:
    try:
        return datetime.fromisoformat(event["time"]).timestamp()
    except (ValueError, OverflowError, OSError):
        return 0.0


def _ballots(events: list[Event]) -> dict[tuple[str, str], Ballot]:
    """A vote can be changed while its round lasts. An answer that got its reply cannot."""
    ballots: dict[tuple[str, str], Ballot] = {}
    for event in events:
        if event["event"] not in ("vote", "predict"):
            continue
        ballot = ballots.setdefault((event["lesson"], event["question"]), Ballot())
        option = event.get("option", "")
        if event["event"] == "vote":
            setattr(ballot, "first" if event["round"] == 1 else "second", option)
            ballot.time = seconds(event)
        elif ballot.is_right is None:
            ballot.is_right, ballot.replied_to = event["correct"], option
            if not (ballot.first or ballot.second):
                ballot.first, ballot.time = option, seconds(event)
    return ballots


def _snags(
    events: list[Event], lessons: dict[str, Standing], drills: dict[str, Attempt]
) -> Iterator[Snag]:
    """In the order last tried, so that of a lesson's exercises the one in hand comes last."""
    struggles = {
        (Place("drill", drill), ""): (attempt.failed_checks, attempt.hints)
        for drill, attempt in drills.items()
        if not attempt.ending
    }
    for lesson, standing in lessons.items():
        if standing.status == "started":
            hints = Counter(exercise for exercise, _ in standing.hints)
            for name in (standing.failures + hints).keys() - standing.solved:
                struggles[Place("lesson", lesson), name] = standing.failures[name], hints[name]
    if not (hard := {key: pair for key, pair in struggles.items() if sum(pair) >= STUCK_AFTER}):
        return
    failed: dict[tuple[Place, str], Event] = {}
    tried: dict[tuple[Place, str], Event] = {}
    for event in events:
        if event["event"] in ("check", "hint", "drill") and (place := place_of(event)):
            key = place, event["exercise"] if event["event"] != "drill" else ""
            tried.pop(key, None)
            tried[key] = event
            if event["event"] == "check" or event.get("step") == "failed":
                failed[key] = event
    for key, event in tried.items():
        if key in hard:
            case, hint = (str(failed.get(key, {}).get(name, "")) for name in ("case", "hint"))
            yield Snag(*key, *hard[key], case, hint, seconds(event))
