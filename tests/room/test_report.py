import csv
import io
import json
import os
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
    assert "2 second 1 0 1 4 1 1 of 1" in rows
    assert "The room is most stuck on second: learner 2." in rows
    assert rows[5].startswith("learner 2 second 3 1 ")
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


def test_a_page_warns_once_its_watch_has_stopped(cli, room, tmp_path, monkeypatch):
    target, hidden = tmp_path / "room.html", []

    def note_the_warning():
        page = BeautifulSoup(target.read_text(encoding="utf-8"), "html.parser")
        hidden.append(page.find(id="stale").has_attr("hidden"))

    def stop(_seconds):
        note_the_warning()
        raise KeyboardInterrupt

    monkeypatch.setattr(time, "sleep", stop)
    cli("report", room, "--watch", "--format", "html", "-o", target)
    note_the_warning()
    assert hidden == [True, False]


def test_a_watch_outlasts_a_target_that_cannot_be_written(cli, room, tmp_path, monkeypatch):
    target = tmp_path / "room.txt"
    steps = iter([lambda: (target.unlink(), target.mkdir()), target.rmdir])

    def wait(_seconds):
        if not (step := next(steps, None)):
            raise KeyboardInterrupt
        step()

    monkeypatch.setattr(time, "sleep", wait)
    status, said = cli("report", room, "--watch", "-o", target)
    assert (status, "will try again" in said) == (0, True)
    assert "learner 2" in target.read_text(encoding="utf-8")


@pytest.mark.skipif(os.name == "nt", reason="needs links, pipes and modes")
def test_the_output_is_written_through_a_link_or_a_pipe(cli, room, tmp_path):
    private, link, pipe = (tmp_path / name for name in ("private", "link", "pipe"))
    private.touch(mode=0o600)
    link.symlink_to(private)
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        assert [cli("report", room, "-o", target)[0] for target in (link, pipe)] == [0, 0]
        assert b"learner 2" in reader.read() and b"learner 2" in private.read_bytes()
    assert link.is_symlink() and pipe.is_fifo() and private.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("names", "shown"), [(["one", "two"], ["one", "two"]), (["x", "x"], ["x (all)", "x (all) 2"])]
)
def test_copies_of_one_workspace_joined_into_one_file_stay_two(report, tmp_path, names, shown):
    prepared, joined = learner(tmp_path / "prepared", "lead").folder, b""
    for lesson, name in zip(OUTLINE, names, strict=True):
        copy = Workspace(shutil.copytree(prepared, tmp_path / lesson))
        copy.save(State(id="prepared", course="team", learner=name))
        copy.record("check", lesson=lesson, exercise=lesson, passed=True)
        joined += (copy.folder / "progress.jsonl").read_bytes()
    (tmp_path / "all.jsonl").write_bytes(joined)
    data = report(tmp_path / "all.jsonl")
    assert [who["name"] for who in data["learners"]] == shown
    assert [lesson["solved"] for lesson in data["lessons"]] == [1, 1]


def test_struggles_at_solved_exercises_do_not_make_a_learner_stuck(cli, report, tmp_path):
    workspace = learner(tmp_path / "a", "learner 1")
    workspace.announce({"capstone": list("abcd")})
    for stage in "abc":
        workspace.record("hint", lesson="capstone", exercise=stage, number=1)
        workspace.record("check", lesson="capstone", exercise=stage, passed=True)
    assert "… 3/4 3h" in cli("report", workspace.folder)[1]
    assert report(workspace.folder)["lessons"][0]["stuck"] == []
    for _ in range(2):
        workspace.record("check", lesson="capstone", exercise="d", passed=False)
    assert "capstone: d" in cli("report", workspace.folder)[1]


def test_strength_by_kind(cli, report, room):
    Workspace(room / "a").record("drill", drill="x", kind="axis", step="passed")
    Workspace(room / "b").record("drill", drill="x", kind="axis", step="solution")
    assert "axis 2 1 1 1 0 1: learner 2" in " ".join(cli("report", room)[1].split())
    assert [who["drills"]["axis"]["level"] for who in report(room)["learners"]] == [
        "weak",
        "strong",
    ]
    table = csv.reader(io.StringIO(report(room, format="csv")))
    assert [row[-1] for row in table] == ["drill_axis", "weak", "strong"]


def test_an_exported_site_in_the_folder_is_passed_over(cli, report, room, course):
    assert cli("export", room / "site", "--course", course)[0] == 0
    assert report(room)["notes"] == []


def test_another_encoding_is_named_as_the_cause_and_can_be_given(cli, room):
    path = room / "a" / "progress.jsonl"
    path.write_bytes(path.read_text(encoding="utf-8").encode("gbk"))
    assert "--encoding" in cli("report", room)[1]
    said = cli("report", room, "--encoding", "gbk")[1]
    assert "学习者一" in said and "--encoding" not in said


@pytest.mark.parametrize("format", ["text", "csv", "json", "html"])
def test_the_output_replaces_a_report_and_no_other_file(cli, room, tmp_path, format):
    others = {
        "lesson.ipynb": '{"cells": [], "nbformat": 4}',
        "roster.csv": "learner,desk\nlearner 1,4\n",
        "index.html": "<!doctype html>\n<title>Our team</title>",
        "progress.jsonl": (room / "a" / "progress.jsonl").read_text(encoding="utf-8"),
    }
    for name, content in others.items():
        (tmp_path / name).write_text(content, encoding="utf-8")
        status, said = cli("report", room, "--format", format, "-o", tmp_path / name)
        assert (status, "is not a report" in said) == (2, True)
        assert (tmp_path / name).read_text(encoding="utf-8") == content
    for _ in range(2):
        assert cli("report", room, "--format", format, "-o", tmp_path / "report")[0] == 0


def test_refusals(cli, room, tmp_path):
    (tmp_path / "empty").mkdir()
    assert "No progress was found" in cli("report", tmp_path / "empty")[1]
    assert "above 0" in cli("report", room, "--watch", 0)[1]
