"""How a learner does at drills, by kind of bug.

A `drill` event names the `drill`, its `kind`, and a `step`: "failed" or "passed" for a check,
"hint", or "solution".
"""

from collections import defaultdict
from dataclasses import dataclass

from tdtutor.course.progress import Event

HINT_COST = 0.25
FAILED_CHECK_COST = 0.1
LEAST_FOR_A_PASS = 0.2
STRONG_FROM = 0.75
WEAK_BELOW = 0.4


@dataclass(frozen=True)
class Strength:
    """One learner at one kind."""

    kind: str
    drills: int
    solved: int  # without reading the solution first
    unaided: int  # solved with no hint either
    score: float  # 0 to 1; the latest drill counts as much as the score before it

    @property
    def level(self) -> str:
        if self.score < WEAK_BELOW:
            return "weak"
        return "strong" if self.score >= STRONG_FROM else "fair"


@dataclass
class Attempt:
    kind: str
    hints: int = 0
    failed_checks: int = 0
    ending: str = ""  # "passed" or "solution", whichever came first

    @property
    def score(self) -> float:
        if self.ending != "passed":
            return 0.0
        cost = HINT_COST * self.hints + FAILED_CHECK_COST * self.failed_checks
        return max(1 - cost, LEAST_FOR_A_PASS)


def drill_attempts(events: list[Event]) -> dict[str, Attempt]:
    """By the drill's id."""
    attempts: dict[str, Attempt] = {}
    for event in {event["id"]: event for event in events if event["event"] == "drill"}.values():
        attempt = attempts.setdefault(event["drill"], Attempt(event["kind"]))
        if attempt.ending:
            continue
        step = event["step"]
        attempt.hints += step == "hint"
        attempt.failed_checks += step == "failed"
        if step in ("passed", "solution"):
            attempt.ending = step
    return attempts


def strengths(events: list[Event]) -> dict[str, Strength]:
    """By kind, weakest first, for the kinds that were tried.

    The drill in hand is left out until it ends, since its row would give its kind away. One that
    was left for another counts as missed.
    """
    in_hand = next((each["drill"] for each in reversed(events) if each["event"] == "drill"), "")
    by_kind = defaultdict(list)
    for drill, attempt in drill_attempts(events).items():
        if attempt.ending or drill != in_hand:
            by_kind[attempt.kind].append(attempt)
    rows = sorted(map(_strength, by_kind.values()), key=lambda row: (row.score, row.kind))
    return {row.kind: row for row in rows}


def _strength(attempts: list[Attempt]) -> Strength:
    score = attempts[0].score
    for attempt in attempts[1:]:
        score = (score + attempt.score) / 2
    solved = [attempt for attempt in attempts if attempt.ending == "passed"]
    unaided = sum(not attempt.hints for attempt in solved)
    return Strength(attempts[0].kind, len(attempts), len(solved), unaided, round(score, 2))
