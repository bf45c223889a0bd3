"""A kept lesson keeps its own check, and stays on offer for the update."""

import json
import shutil
from pathlib import Path

import pytest
from support.editing import cell_with, editing, rewrite_cell, rewrite_file
from support.small_course import write_course

from tdtutor.course.current import current_course, current_workspace, record
from tdtutor.course.workspace import IN_USE, Workspace

RELEASED = Path(__file__).parents[1] / "released" / "f93b44d" / "stored.tar.xz"


class Room:
    """A lead's course, and one learner's workspace."""

    def __init__(self, cli, course, workspace, lesson):
        self.cli, self.course, self.workspace = cli, course, workspace
        self.notebook, self.check = workspace / lesson, workspace / "exercises" / "first.py"
        self.start()

    def start(self):
        where = ("--course", self.course, "--workspace", self.workspace)
        status, said = self.cli("start", "--prepare-only", *where)
        assert status == 0, said
        return said

    def revise(self):
        append(self.course / self.notebook.name, " A new task.")
        with (self.course / "exercises" / "first.py").open("a") as file:
            file.write("# the new check\n")

    @property
    def has_new_check(self):
        return "the new check" in self.check.read_text()


def append(path, text):
    with editing(path) as notebook:
        notebook["cells"][0]["source"] = "".join(notebook["cells"][0]["source"]) + text


@pytest.fixture(params=["new", "released"])
def room(request, cli, tmp_path):
    if request.param == "new":
        return Room(cli, write_course(tmp_path / "c", ["first"]), tmp_path / "w", "first.ipynb")
    shutil.unpack_archive(RELEASED, tmp_path, filter="data")
    course, workspace = tmp_path / "team_course", tmp_path / "team_workspace"
    shutil.copy(course / "01_first.ipynb", workspace)  # without its learner's edit
    with pytest.MonkeyPatch.context() as patch:  # the course changes before this version sees it
        patch.setattr(Room, "start", lambda self: None)
        return Room(cli, course, workspace, "01_first.ipynb")


def test_an_edited_lesson_keeps_its_check_until_it_is_reset(room):
    append(room.notebook, " Mine.")
    room.revise()
    for _ in range(2):
        assert "newer one" in room.start()
        assert not room.has_new_check
    assert room.cli("reset", "first", "--workspace", room.workspace)[0] == 0
    assert room.has_new_check
    assert [path.suffix for path in room.workspace.glob("backups/*.*")] == [".ipynb"]
    assert "up to date" in room.start()


def test_a_mended_check_reaches_an_edited_lesson_whose_text_is_current(room):
    append(room.notebook, " Mine.")
    rewrite_file(room.course / "exercises" / "first.py", "HINTS", "# the new check\nHINTS")
    room.start()
    assert room.has_new_check


@pytest.mark.parametrize("edit", ["", " Mine."])
def test_an_old_version_that_an_editor_writes_back_is_still_old(room, edit):
    in_the_editor = room.notebook.read_bytes()
    room.revise()
    assert "Refreshed" in room.start() and room.has_new_check
    room.notebook.write_bytes(in_the_editor)
    append(room.notebook, edit)
    said = room.start()
    assert ("newer one" if edit else f"Refreshed {room.notebook.name}") in said
    assert room.has_new_check == (not edit)


def test_a_kept_lesson_can_be_solved_after_its_exercise_was_renamed(room, monkeypatch):
    append(room.notebook, " Mine.")
    room.revise()
    (room.course / "exercises" / "first.py").rename(room.course / "exercises" / "second.py")
    rewrite_file(room.course / "course.toml", "minutes =", 'exercises = ["second"]\nminutes =')
    room.start()
    monkeypatch.chdir(room.workspace)
    assert current_course().outline == {"first": ["first"]} and not room.has_new_check
    record(current_workspace(), "check", lesson="first", exercise="first", passed=True)
    assert "1 of 1 lesson solved" in room.cli("list")[1]
    room.cli("reset", "first")
    assert current_course().outline == {"first": ["second"]}


def test_a_new_tag_reaches_an_untouched_lesson(room):
    with editing(room.course / room.notebook.name) as notebook:
        notebook["cells"][0]["metadata"]["tags"] = ["pause"]
    assert "Refreshed" in room.start()
    assert json.loads(room.notebook.read_bytes())["cells"][0]["metadata"]["tags"] == ["pause"]


def test_a_reset_leaves_other_notebooks_and_drills_alone(cli, tmp_path):
    course = write_course(tmp_path / "c", ["first", "second"])
    room = Room(cli, course, tmp_path / "w", "first.ipynb")
    drill = room.workspace / "practice" / "drill_001.ipynb"
    drill.parent.mkdir()
    drill.write_text("mine")
    room.revise()
    (course / "data.csv").write_text("1")
    cli("reset", "second", "--workspace", room.workspace)
    assert "A new task" not in room.notebook.read_text() and not room.has_new_check
    assert (room.workspace / "data.csv").exists()
    assert "Refreshed first.ipynb" in room.start() and room.has_new_check
    assert drill.read_text() == "mine"


def test_a_backup_takes_the_workspaces_figures_and_nothing_else(cli, tmp_path):
    room = Room(cli, write_course(tmp_path / "c", ["first"]), tmp_path / "w", "first.ipynb")
    rewrite_cell(room.notebook, "# About", "![](../c/course.toml) ![](gone.png)\n# About")
    with editing(room.notebook) as notebook:
        cell_with(notebook, "six")["source"] = "six = 7"
    mine = room.notebook.read_bytes()
    cli("reset", "first", "--workspace", room.workspace)
    files = {path.suffix: path for path in room.workspace.glob("backups/**/*.*")}
    assert files.keys() == {".ipynb", ".svg"} and files[".ipynb"].read_bytes() == mine
    assert files[".svg"] == room.workspace / "backups" / "figures" / "figure.svg"


def test_a_project_folder_is_refused_and_left_as_it_was(cli, tmp_path):
    (tmp_path / "progress.jsonl").write_text('{"epoch": 1}\n')
    status, said = cli("start", "--prepare-only", "--workspace", tmp_path)
    assert (status, "new or empty folder" in said) == (2, True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{"epoch": 1}\n']
    assert cli("start", "--prepare-only", "--workspace", said.split()[-1].rstrip("."))[0] == 0


def test_a_copy_without_the_hidden_folder_records_progress(room, tmp_path, monkeypatch):
    copy = shutil.copytree(room.workspace, tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    monkeypatch.chdir(copy)
    assert record(current_workspace(), "solution", lesson="first", exercise="first") == ""
    first, *_, last = Workspace(copy).log().events
    assert (last["event"], last["workspace"]) == ("solution", first["workspace"])


def test_commands_in_labs_terminal_act_on_its_workspace(room, tmp_path, monkeypatch):
    room.start()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv(IN_USE, str(room.workspace))
    assert [lesson["id"] for lesson in json.loads(room.cli("list", "--json")[1])] == ["first"]
    assert str(room.workspace) in room.cli("reset", "1", "--course", room.course)[1]
