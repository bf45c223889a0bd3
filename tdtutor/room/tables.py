"""The report's tables, as rows of text. The first row holds the headings."""

from tdtutor.render.markup import clip
from tdtutor.room import advice
from tdtutor.room.facts import Room, StuckGroup
from tdtutor.room.learners import Learner, Place, Snag

MOST_SNAGS = 30
LEGEND = (
    "✓ solved   … working   ! stuck   · not started   3/4 exercises solved   3a attempts   "
    "2h hints   s read a solution"
)


def state_of(who: Learner, lesson: str) -> str:
    """Empty in a lesson that is not started."""
    is_started = who.standing(lesson).status != "not started"
    return who.state_in(Place("lesson", lesson)) if is_started else ""


def mark(who: Learner, lesson: str) -> str:
    standing = who.standing(lesson)
    sign = {"solved": "✓", "working": "…", "stuck": "!"}.get(state_of(who, lesson), "·")
    attempts = f" {standing.attempts}a" if standing.attempts > len(standing.solved) else ""
    hints = f" {len(standing.hints)}h" if standing.hints else ""
    is_partly_solved = standing.solved and standing.status == "started"
    done = len(standing.solved & standing.exercises)
    share = f" {done}/{len(standing.exercises)}" if is_partly_solved else ""
    return sign + share + attempts + hints + " s" * bool(standing.solutions)


def case_of(group: StuckGroup) -> str:
    has_failed = any(who.snags[group.place].failures for who in group.learners)
    return group.case or ("A case with no name" if has_failed else "Hints read, and no attempt yet")


def stuck_rows(room: Room) -> list[list[str]]:
    snags = [(who, who.snags[group.place]) for group in room.groups for who in group.learners]
    return _snag_rows(room, "stuck", snags)


def earlier_rows(room: Room) -> list[list[str]]:
    return _snag_rows(room, "moved on or stopped", room.left_behind)


def _snag_rows(room: Room, heading: str, snags: list[tuple[Learner, Snag]]) -> list[list[str]]:
    rows = [[heading, "on", "failed attempts", "hints", "last tried", "case"]] * bool(snags)
    for who, snag in snags[:MOST_SNAGS]:
        figures = str(snag.failures), str(snag.hints), advice.ago(room, snag.last_tried)
        rows.append([clip(who.name, 40), advice.where(room, snag), *figures, snag.case])
    more = len(snags) - MOST_SNAGS
    return rows + [[f"and {more:,} more", *[""] * 5]] * (more > 0)


def lesson_rows(room: Room) -> list[list[str]]:
    rows = [["", "lesson", "solved", "working", "stuck", "attempts", "hints", "missed predictions"]]
    for number, one in enumerate(room.lessons, 1):
        figures = (number, one.id, one.solved, one.working, len(one.stuck), one.attempts, one.hints)
        rows.append([*map(str, figures), f"{one.missed_predictions} of {one.predictions}"])
    return rows


def kind_rows(room: Room) -> list[list[str]]:
    headings = ["kind of drill", "tried", "solved", "with no hint", "strong", "fair", "weak"]
    rows = [headings] * bool(room.kinds)
    for one in room.kinds:
        weak = f"{len(one.weak)}: {advice.listed(one.weak)}" if one.weak else "0"
        figures = (one.drills, one.solved, one.unaided, one.strong, one.fair)
        rows.append([one.kind, *map(str, figures), weak])
    return rows


def most_missed(room: Room) -> list[str]:
    missed = sorted(room.lessons, key=lambda lesson: -lesson.missed_predictions)[:3]
    return [f"Most missed in {one.id}: {one.most_missed}" for one in missed if one.most_missed]
