"""What the views say of a room, from progress files alone."""

import json
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from support.room import QUESTION, write_room_course

from tdtutor.course.hints import digest
from tdtutor.course.manifest import builtin_folder, load_course
from tdtutor.course.progress import append_events, format_for
from tdtutor.room import advice
from tdtutor.room.gathering import gather
from tdtutor.room.learners import Place
from tdtutor.room.material import Material

FIRST = {"lesson": "first", "exercise": "first"}
FAILED_DRILL = {"event": "drill", "drill": "d1", "kind": "broadcast", "step": "failed"}


def failed(case="the number 3", **more):
    return {"event": "check", **FIRST, "passed": False, "case": case, **more}


def chose(option, round=0):
    kind = {"event": "vote", "round": round} if round else {"event": "predict"}
    correct = {} if round else {"correct": option == "B"}
    return {**kind, "lesson": "first", "question": QUESTION, "option": option, **correct}


@pytest.fixture
def course(tmp_path):
    return write_room_course(tmp_path / "course")


@pytest.fixture
def did(tmp_path):
    def write(name, *events, minutes_ago=0):
        time = (datetime.now(UTC) - timedelta(minutes=minutes_ago)).isoformat()
        common = {"time": time, "workspace": name, "course": "team", "learner": name}
        lines = [{"format": format_for(e), "id": uuid.uuid4().hex} | common | e for e in events]
        (tmp_path / "sent").mkdir(exist_ok=True)
        append_events(tmp_path / "sent" / f"{name}.jsonl", lines)

    return write


@pytest.fixture
def facts(tmp_path, course):
    return lambda: gather([tmp_path / "sent"], course=load_course(course))


@pytest.fixture
def report(cli, tmp_path, course):
    return lambda *args: cli("report", tmp_path / "sent", "--course", course, *args)[1]


def test_failing_a_drill_is_being_stuck_until_it_ends(did, report):
    did("a", *[FAILED_DRILL] * 3)
    assert "The room is most stuck on the broadcast drill: a." in report()
    did("a", FAILED_DRILL | {"step": "passed"})
    assert "Nobody is stuck." in report()


@pytest.mark.parametrize("later", [[], [{"event": "open", "lesson": "second"}]])
def test_the_headline_is_about_where_the_room_is_now(did, report, later):
    for number in range(8):
        did(f"early{number}", failed(), failed(), *later, minutes_ago=90)
    for number in range(3):
        did(f"now{number}", FAILED_DRILL, FAILED_DRILL)
    assert "most stuck on the broadcast drill: now0, now1, now2." in report()
    assert "most stuck on the broadcast drill: now0, now1, now2." in report("--format", "html")
    data = json.loads(report("--format", "json"))
    assert data["now"] == {"kind": "drill", "id": "d1"}
    assert [who["is_quiet"] for who in data["learners"]] == [True] * 8 + [False] * 3


def test_files_sent_in_the_next_day_still_say_who_was_stuck(did, report):
    did("a", failed(), failed(), minutes_ago=24 * 60)
    assert "most stuck on first: a." in report()


def test_the_stuck_are_grouped_by_their_last_case_with_its_hint(did, facts, report):
    sign = failed("the number -2", hint=digest("Keep the sign."))
    did("a", failed(), sign)
    did("b", sign, sign)
    did("c", failed(), {"event": "hint", **FIRST, "number": 1})
    did("d", failed())
    assert [(g.case, g.hint, advice.names(g.learners)) for g in facts().groups] == [
        ("the number -2", "Keep the sign.", "a, b"),
        ("the number 3", "Multiply.", "c"),
    ]
    for view in (report(), report("--format", "html")):
        for fact in ("the number -2", "Keep the sign.", "Why two?", "3 of 4 are stuck"):
            assert fact in view


def test_a_vote_can_change_within_its_round_and_an_answer_cannot(did, facts):
    did("early", chose("A"), chose("B"))
    did("a", chose("B", 1), chose("A", 1), chose("B", 2), chose("B"))
    did("late", chose("A", 2), chose("A"))
    [poll] = facts().polls(Place("lesson", "first"))
    assert (poll.first, poll.second) == ({"A": 2}, {"A": 1, "B": 1})


@pytest.mark.parametrize(
    ("votes", "step"),
    [("AB", "2 of 4 have voted."), ("AAAB", "Explain"), ("AABB", "argue"), ("ABBB", "Reveal")],
)
def test_the_advice_follows_the_share_who_are_right(did, facts, votes, step):
    for number in range(4):
        did(f"l{number}", {"event": "join"}, *(chose(one, 1) for one in votes[number:][:1]))
    room = facts()
    room.steering.hold(room.material.questions("first")[0])
    assert step in advice.next_steps(room)[0]


def test_an_old_offer_gives_way_to_where_the_room_is(did, facts):
    did("a", failed())
    new, old = facts(), facts()
    for room in (new, old):
        room.steering.set_offer(Place("lesson", "second"))
    old.steering.offered_at -= 3600
    assert (new.focus.id, old.focus.id) == ("second", "first")


def test_every_built_in_lesson_has_notes_and_questions_with_options():
    material = Material(load_course(builtin_folder()))
    for lesson in material.lessons:
        assert material.notes(Place("lesson", lesson)), f"facilitator.md lacks {lesson}"
        assert all(each.option(each.answer) for each in material.questions(lesson))
