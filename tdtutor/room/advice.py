"""What the facts mean for the lead, in sentences that every view shares."""

from datetime import datetime

from tdtutor.render.markup import clip
from tdtutor.render.plain import count
from tdtutor.room.facts import Poll, Room
from tdtutor.room.learners import Learner, Place, Snag

MOST_NAMES = 12
# Peer instruction's rule of thumb: argument helps when the room is split.
ARGUE_FROM, ARGUE_UP_TO = 0.3, 0.7
MOST_OF_THE_ROOM = 0.75
SELF_REPORTED = "Progress is self-reported: it comes from files that the learners can edit."


def title(room: Room) -> str:
    return f"{room.course or 'No course yet'}: {count(len(room.learners), 'learner')}"


def headline(room: Room) -> str:
    if room.most_stuck:
        place, learners = room.most_stuck
        return f"The room is most stuck on {short_name(room, place)}: {names(learners)}."
    return "Nobody is stuck now." if room.left_behind else "Nobody is stuck."


def next_steps(room: Room) -> list[str]:
    """The most pressing first."""
    steps = []
    if room.most_stuck:
        place, stuck = room.most_stuck
        if len(stuck) > 1 and 3 * len(stuck) >= len(room.present):
            share = f"{len(stuck)} of {len(room.present)} are stuck in one place"
            steps.append(f"{share}. Stop the room, and give the hint aloud.")
    if room.hands:
        steps.append(f"{count(len(room.hands), 'hand')} up. Go to {names(room.hands[:1])}.")
    steps += [_vote_step(room, poll) for poll in room.held]
    if room.focus:
        progress = room.progress(room.focus)
        done = progress["solved"] + progress["gave up"]
        if done and done >= MOST_OF_THE_ROOM * len(room.present):
            steps.append(f"{done} of {len(room.present)} have finished. Sum up, and move on.")
    return steps


def _vote_step(room: Room, poll: Poll) -> str:
    votes, people = poll.latest.total(), len(room.present)
    turnout = f"{votes} of {people} have voted" + " again" * (poll.round == 2)
    if room.focus != Place("lesson", poll.question.lesson):
        return f"You are holding an answer in {poll.question.lesson}. {turnout}."
    if not votes or votes < MOST_OF_THE_ROOM * people or not poll.question.answer:
        return f"You are holding an answer. {turnout}."
    right = poll.latest[poll.question.answer] / votes
    if poll.round == 2 or right > ARGUE_UP_TO:
        step = "Reveal the answer."
    elif right >= ARGUE_FROM:
        step = "Let pairs argue, then press Vote again."
    else:
        step = "Explain the idea, then press Vote again."
    return f"{turnout}, and {right:.0%} are right. {step}"


def attendance(room: Room) -> dict[str, int]:
    """Each learner once, under the word that `presence` gives them."""
    words = [presence(room, who) or "here" for who in room.learners]
    counts = {word: words.count(word) for word in ("here", "quiet", "offline", "left")}
    return {word: number for word, number in counts.items() if number or word == "here"}


def presence(room: Room, who: Learner) -> str:
    if who.has_left:
        return "left"
    return "offline" if who.file in room.offline else "quiet" * room.is_quiet(who)


def short_name(room: Room, place: Place) -> str:
    if place.kind == "lesson":
        return place.id
    attempts = (who.drills[place.id] for who in room.learners if place.id in who.drills)
    return next((f"the {attempt.kind} drill" for attempt in attempts), "a drill")


def where(room: Room, snag: Snag) -> str:
    is_plain = snag.exercise in ("", snag.place.id)
    return short_name(room, snag.place) + f": {snag.exercise}" * (not is_plain)


def names(learners: list[Learner]) -> str:
    return listed(tuple(who.name for who in learners))


def listed(all_names: tuple[str, ...]) -> str:
    more = len(all_names) - MOST_NAMES
    shown = ", ".join(clip(name, 40) for name in all_names[:MOST_NAMES])
    return shown + (f" and {more:,} more" if more > 0 else "")


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")


def ago(room: Room, seconds: float) -> str:
    minutes = max(int(room.now - seconds) // 60, 0)
    if minutes < 120:
        return f"{minutes} min ago" if minutes else "just now"
    return f"{minutes // 60} h ago" if minutes < 48 * 60 else f"{minutes // (24 * 60):,} days ago"
