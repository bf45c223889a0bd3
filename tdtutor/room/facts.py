"""The facts of a room, which the report, the lead's page and the projector all show."""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property

from tdtutor.render.lessons import letter
from tdtutor.room.learners import Learner, Place, Snag, State
from tdtutor.room.material import Material, Question
from tdtutor.room.steering import Steering
from tdtutor.room.totals import KindSummary, LessonSummary, kind_totals, lesson_totals

QUIET_AFTER = 10 * 60  # seconds with no event
AWAY_AFTER = 30 * 60  # seconds behind the rest of the room, when a learner's place is old news
OFFER_LEADS_FOR = 5 * 60  # seconds; after that, the page goes where most learners are
VOTES_SHOW_FOR = 2 * 60  # on the projector, after the last vote or the reveal


@dataclass(frozen=True)
class StuckGroup:
    """Those who fail the same case in the same way."""

    place: Place
    exercise: str
    case: str
    hint: str
    learners: list[Learner]


@dataclass(frozen=True)
class Poll:
    question: Question
    first: Counter[str]  # votes, by letter
    second: Counter[str]
    round: int  # while the answer is held; otherwise 0
    is_revealed: bool
    last_vote: float

    @property
    def letters(self) -> list[str]:
        offered = map(letter, range(len(self.question.options)))
        return sorted({*offered, *self.first, *self.second})

    @property
    def latest(self) -> Counter[str]:
        return self.second if self.round == 2 or (self.second and not self.round) else self.first


@dataclass
class Room:
    course: str = ""
    learners: list[Learner] = field(default_factory=list)
    material: Material = field(default_factory=lambda: Material(None))
    notes: list[str] = field(default_factory=list)  # what was skipped, and why
    steering: Steering = field(default_factory=Steering)
    offline: frozenset[str] = frozenset()  # the files of those whom a live room does not hear
    now: float = field(default_factory=time.time)

    @cached_property
    def lessons(self) -> list[LessonSummary]:
        return lesson_totals(self.learners)

    @cached_property
    def kinds(self) -> list[KindSummary]:
        return kind_totals(self.learners)

    @cached_property
    def present(self) -> list[Learner]:
        return [who for who in self.learners if not who.has_left]

    @cached_property
    def places(self) -> dict[Place, list[Learner]]:
        """Who is where now. The fullest place comes first, and of equals the livelier."""
        # Measured from the last event of all, so that files sent in afterwards still tell.
        last = min(max((who.last_seen for who in self.learners), default=0), self.now)
        places = defaultdict(list)
        for who in self.present:
            if who.place and who.last_worked > last - AWAY_AFTER:
                places[who.place].append(who)

        def liveliness(place: Place) -> tuple[int, float]:
            return len(places[place]), max(who.last_worked for who in places[place])

        return {place: places[place] for place in sorted(places, key=liveliness, reverse=True)}

    @cached_property
    def focus(self) -> Place | None:
        """The current lesson or drill."""
        steering = self.steering
        if steering.offer and self.now - steering.offered_at < OFFER_LEADS_FOR:
            return steering.offer
        held = (Place("lesson", hold.lesson) for hold in reversed(steering.holds.values()))
        return next(iter(self.places), None) or steering.offer or next(held, None)

    @cached_property
    def hands(self) -> list[Learner]:
        """The longest waiting first."""
        return sorted((who for who in self.present if who.hand), key=lambda who: who.hand or 0)

    @cached_property
    def groups(self) -> list[StuckGroup]:
        """Those who are stuck where they are now. The largest group comes first."""
        groups: dict[tuple[Place, str, str, str], StuckGroup] = {}
        for place, learners in self.places.items():
            for who in learners:
                if snag := who.snags.get(place):
                    key = place, snag.exercise, snag.case, self.material.hint(snag)
                    groups.setdefault(key, StuckGroup(*key, [])).learners.append(who)
        return sorted(groups.values(), key=lambda group: -len(group.learners))

    @cached_property
    def most_stuck(self) -> tuple[Place, list[Learner]] | None:
        stuck = [
            (place, [who for who in learners if place in who.snags])
            for place, learners in self.places.items()
        ]
        return max((pair for pair in stuck if pair[1]), key=lambda p: len(p[1]), default=None)

    @cached_property
    def left_behind(self) -> list[tuple[Learner, Snag]]:
        """What learners were stuck on when they moved on or stopped. The latest comes first."""
        stuck_now = {(id(who), group.place) for group in self.groups for who in group.learners}
        snags = [(who, snag) for who in self.learners for snag in who.snags.values()]
        earlier = [(who, snag) for who, snag in snags if (id(who), snag.place) not in stuck_now]
        return sorted(earlier, key=lambda pair: -pair[1].last_tried)

    def is_quiet(self, who: Learner) -> bool:
        return self.now - who.last_seen > QUIET_AFTER

    def progress(self, place: Place) -> Counter[State]:
        """Of those who are there, or have finished there."""
        there = set(map(id, self.places.get(place, [])))
        states = ((who, who.state_in(place)) for who in self.present)
        return Counter(
            state for who, state in states if id(who) in there or state in ("solved", "gave up")
        )

    def polls(self, place: Place) -> list[Poll]:
        if place.kind != "lesson":
            return []
        questions = {each.text: each for each in self.material.questions(place.id)}
        for who in self.learners:
            for lesson, text in who.ballots:
                if lesson == place.id and text not in questions:
                    questions[text] = Question(lesson, text)
        return [self.poll(question) for question in questions.values()]

    def poll(self, question: Question) -> Poll:
        key = question.lesson, question.text
        ballots = [who.ballots[key] for who in self.learners if key in who.ballots]
        if not question.answer:
            right = (ballot.replied_to for ballot in ballots if ballot.is_right)
            question = replace(question, answer=max(right, default=""))
        hold = self.steering.holds.get(question.key)
        return Poll(
            question,
            first=Counter(ballot.first for ballot in ballots if ballot.first),
            second=Counter(ballot.second for ballot in ballots if ballot.second),
            round=hold.round if hold else 0,
            is_revealed=question.key in self.steering.revealed,
            last_vote=max((ballot.time for ballot in ballots), default=0.0),
        )

    @cached_property
    def held(self) -> list[Poll]:
        holds = self.steering.holds.items()
        questions = (self.material.question(hold.lesson, key) for key, hold in holds)
        return [self.poll(question) for question in questions if question]

    @cached_property
    def spotlight(self) -> Poll | None:
        """For the projector: the question that is held, or was just revealed or answered."""
        polls = self.polls(self.focus) if self.focus else []

        def urgency(poll: Poll) -> tuple[bool, float]:
            key, steering = poll.question.key, self.steering
            steered = steering.holds[key].since if poll.round else steering.revealed.get(key, 0)
            is_led = bool(poll.round) or self.now - steered < VOTES_SHOW_FOR
            return is_led, steered if is_led else poll.last_vote

        poll = max(polls, key=urgency, default=None)
        is_current = poll and (urgency(poll)[0] or self.now - poll.last_vote < VOTES_SHOW_FOR)
        return poll if is_current else None
