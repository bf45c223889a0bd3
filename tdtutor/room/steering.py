"""What the lead has offered, held and revealed."""

import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tdtutor.room.learners import Place
from tdtutor.room.material import Question


class Hold(NamedTuple):
    lesson: str
    round: int
    since: float


@dataclass
class Steering:
    offer: Place | None = None
    offered_at: float = 0.0
    holds: dict[str, Hold] = field(default_factory=dict)  # by the question's key
    revealed: dict[str, float] = field(default_factory=dict)  # when, by the question's key

    @classmethod
    def parse(cls, stored: dict[str, Any]) -> "Steering":
        offer = stored["offer"] and Place(*stored["offer"])
        holds = {key: Hold(*hold) for key, hold in stored["holds"].items()}
        return cls(offer, stored["offered_at"], holds, dict(stored["revealed"]))

    def set_offer(self, place: Place | None) -> None:
        self.offer, self.offered_at = place, time.time()

    def hold(self, question: Question, round: int = 1) -> None:
        self.revealed.pop(question.key, None)
        self.holds[question.key] = Hold(question.lesson, round, time.time())

    def reveal(self, question: Question) -> None:
        self.holds.pop(question.key, None)
        self.revealed[question.key] = time.time()
