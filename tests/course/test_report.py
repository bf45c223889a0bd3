import csv
import io
import json
import shutil
import time

import pytest
from bs4 import BeautifulSoup

from tdtutor.course.workspace import State, Workspace

OUTLINE = {"first": ["first"], "second": ["second"]}


def learner(folder, name, *results, course="team"):
    workspace = Workspace(folder)
    workspace.save(State(id=folder.name, course=course, learner=name))
    workspace.announce(OUTLINE)
    for lesson, passed in results:
        workspace.record("check", lesson=lesson, exercise=lesson, passed=passed)
    return workspace


@pytest.fixture
def room(tmp_path):
    learner(tmp_path / "room" / "a", "学习者一", ("first", True), ("second", True))
    stuck = learner(tmp_path / "room" / "b", "learner 2", ("first", True), *[("second", False)] * 3)
    stuck.record("hint", lesson="second", exercise="second", number=1)
    stuck.record("predict", lesson="second", question="How many?", correct=False)
    return tmp_path / "room"


@pytest.fixture
def report(cli, tmp_path):
    def run(*paths, format="json"):
        output = tmp_path / "report"
        assert cli("report", *paths, "--format", format, "--output", output)[0] == 0
        text = output.read_bytes().decode()
        return json.loads(text) if format == "json" else text

    return run


def test_the_terminal_shows_where_the_room_is_stuck(cli, room):
    status, said = cli("report", room)
    rows = [" ".join(line.split()) for line in said.splitlines()]
    assert status == 0
    assert "learner 2 ✓ ! 3a 1h" in rows
    assert "2 second 1 1 1 4 1 1 of 1" in rows
    assert "The room is most stuck on second: learner 2." in rows
    assert "Most missed in second: How many?" in rows


def test_the_same_learner_counts_once(report, room):
    shutil.copy(room / "a" / "progress.jsonl", room / "progress (1).jsonl")
    Workspace(room / "a").record("solution", lesson="first", exercise="first")
    (room / "link").symlink_to(room)
    data = report(room, room / "a", room / "b" / ".." / "a" / "progress.jsonl")
    assert [who["name"] for who in data["learners"]] == ["learner 2", "学习者一"]
    assert data["lessons"][1]["attempts"] == 4


def test_two_learners_with_one_name_stay_two(report, tmp_path):
    folders = [learner(tmp_path / name, "root").folder for name in "ab"]
    assert [who["name"] for who in report(*folders)["learners"]] == ["root (a)", "root (b)"]


def test_files_joined_into_one_are_told_apart(report, room, tmp_path):
    joined = b"".join(path.read_bytes() for path in room.glob("*/progress.jsonl"))
    (tmp_path / "all.txt").write_bytes(joined)
    assert len(report(tmp_path / "all.txt")["learners"]) == 2


def test_damaged_and_foreign_files_are_named_and_skipped(report, room):
    (room / "photo.png").write_bytes(b"\x89PNG\xff\x00")
    (room / "other.jsonl").write_text('{"event": "login"}\n')
    learner(room / "c", "learner 3", course="another")
    path = room / "b" / "progress.jsonl"
    path.write_bytes(path.read_bytes()[20:])
    data = report(room, room / "missing.jsonl")
    assert [who["lessons"]["first"]["status"] for who in data["learners"]] == ["solved"] * 2
    for part in ("photo.png", "other.jsonl", "'another'", "missing.jsonl", "1 damaged"):
        assert any(part in note for note in data["notes"])


@pytest.mark.parametrize(
    ("name", "in_csv"),
    [
        ("متعلم", "متعلم"),
        ('a, "b"', 'a, "b"'),
        ("<script>x</script>", "<script>x</script>"),
        ("=1+1", "'=1+1"),
        ("@SUM(A1)", "'@SUM(A1)"),
        ("a;=1+1", "a;'=1+1"),
        ("007", "'007"),
    ],
)
def test_names_stay_text(report, tmp_path, name, in_csv):
    folder = learner(tmp_path / "a", name).folder
    table = report(folder, format="csv")
    assert table.startswith("\ufefflearner,first,second,")
    assert list(csv.reader(io.StringIO(table)))[1][:2] == [in_csv, "not started"]
    page = BeautifulSoup(report(folder, format="html"), "html.parser")
    assert (page.bdi.text, page.script) == (name, None)


def test_watch_picks_up_new_progress(cli, room, monkeypatch):
    def wait(_seconds):
        if (room / "c").exists():
            raise KeyboardInterrupt
        learner(room / "c", "latecomer")

    monkeypatch.setattr(time, "sleep", wait)
    status, said = cli("report", room, "--watch", 5, "--format", "html", "-o", room / "room.html")
    page = (room / "room.html").read_text(encoding="utf-8")
    assert (status, "Skipped" in said) == (0, False)
    assert "latecomer" in page
    assert 'http-equiv="refresh" content="5"' in page


def test_refusals(cli, room, tmp_path):
    (tmp_path / "empty").mkdir()
    assert "No progress was found" in cli("report", tmp_path / "empty")[1]
    assert "holds a learner's progress" in cli("report", room, "-o", room / "a/progress.jsonl")[1]
    assert "above 0" in cli("report", room, "--watch", 0)[1]
