"""A room's totals over the whole course, by lesson and by kind of drill."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from tdtutor.room.learners import Learner, Place


@dataclass(frozen=True)
class KindSummary:
    """The room at one kind of drill."""

    kind: str
    drills: int
    solved: int
    unaided: int
    strong: int
    fair: int
    weak: tuple[str, ...]  # their names


@dataclass(frozen=True)
class LessonSummary:
    id: str
    solved: int
    started: int  # and not solved
    working: int  # those of them who are not stuck
    stuck: tuple[str, ...]  # the names of the others
    attempts: int
    hints: int
    solutions_read: int
    predictions: int
    missed_predictions: int
    most_missed: str


def lesson_totals(learners: list[Learner]) -> list[LessonSummary]:
    ids = dict.fromkeys(lesson for who in learners for lesson in who.lessons)
    return [_summary(lesson, learners) for lesson in ids]


def kind_totals(learners: list[Learner]) -> list[KindSummary]:
    """The weakest kind comes first."""
    by_kind = defaultdict(list)
    for learner in learners:
        for kind, strength in learner.strengths.items():
            by_kind[kind].append((learner.name, strength))
    summaries = [
        KindSummary(
            kind=kind,
            drills=sum(each.drills for _, each in column),
            solved=sum(each.solved for _, each in column),
            unaided=sum(each.unaided for _, each in column),
            strong=sum(each.level == "strong" for _, each in column),
            fair=sum(each.level == "fair" for _, each in column),
            weak=tuple(name for name, each in column if each.level == "weak"),
        )
        for kind, column in by_kind.items()
    ]
    return sorted(summaries, key=lambda each: (-len(each.weak), -each.fair, each.kind))


def _summary(lesson_id: str, learners: list[Learner]) -> LessonSummary:
    column = [learner.standing(lesson_id) for learner in learners]
    missed = Counter(question for standing in column for question in standing.missed)
    started = sum(standing.status == "started" for standing in column)
    stuck = tuple(who.name for who in learners if Place("lesson", lesson_id) in who.snags)
    return LessonSummary(
        id=lesson_id,
        solved=sum(standing.status == "solved" for standing in column),
        started=started,
        working=started - len(stuck),
        stuck=stuck,
        attempts=sum(standing.attempts for standing in column),
        hints=sum(len(standing.hints) for standing in column),
        solutions_read=sum(len(standing.solutions) for standing in column),
        predictions=sum(len(standing.predictions) for standing in column),
        missed_predictions=missed.total(),
        most_missed=next((question for question, _ in missed.most_common(1)), ""),
    )
