import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.editing import editing, rewrite_cell, rewrite_file

from tdtutor.cli.start import lab_command
from tdtutor.lesson.widgets import WIDGET_VIEW
from tdtutor.server import strip_views

LESSON = "01_first.ipynb"


@pytest.fixture
def start(cli, workspace):
    return lambda: cli("start", "--workspace", workspace, "--prepare-only")


def test_the_copy_has_no_outputs(course, workspace):
    assert "execute_result" in (course / LESSON).read_text(encoding="utf-8")
    cells = json.loads((workspace / LESSON).read_text(encoding="utf-8"))["cells"]
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


def test_an_update_refreshes_the_untouched_and_keeps_the_edited(course, workspace, start):
    rewrite_cell(workspace / LESSON, "table.sum(0) / 4", "my_answer")
    mine = (workspace / LESSON).read_bytes()
    rewrite_cell(course / LESSON, "for weeks", "for months")
    rewrite_cell(course / "00_start_here.ipynb", "Start here", "Welcome")
    _, said = start()
    assert "Refreshed 00_start_here.ipynb" in said
    assert f"Kept your edited {LESSON}" in said
    assert "tdtutor reset first" in said
    assert "Welcome" in (workspace / "00_start_here.ipynb").read_text(encoding="utf-8")
    assert (workspace / LESSON).read_bytes() == mine
    assert "newer one" in start()[1]


def test_running_a_notebook_is_no_edit(course, workspace, start):
    shutil.copy(course / LESSON, workspace / LESSON)
    with editing(workspace / LESSON) as notebook:
        notebook["cells"].append({"cell_type": "code", "source": "", "metadata": {}, "outputs": []})
    assert "up to date" in start()[1]
    assert "execute_result" in (workspace / LESSON).read_text(encoding="utf-8")
    rewrite_cell(course / LESSON, "for weeks", "for months")
    assert f"Refreshed {LESSON}" in start()[1]


@pytest.mark.parametrize("state", [None, b"{", b"[]", b'{"format": 1, "files": 3}'])
def test_edits_survive_a_lost_state_and_a_damaged_notebook(cli, course, workspace, state):
    (workspace / LESSON).write_text('{"cells": [half my work')
    path = workspace / ".tdtutor" / "workspace.json"
    path.unlink() if state is None else path.write_bytes(state)
    assert cli("start", "--course", course, "--workspace", workspace, "--prepare-only")[0] == 0
    assert (workspace / LESSON).read_text() == '{"cells": [half my work'


def test_a_deleted_file_comes_back_and_a_retired_one_stays(course, workspace, start):
    (course / "data.csv").write_text("1")
    start()
    (course / "data.csv").unlink()
    (workspace / LESSON).unlink()
    _, said = start()
    assert f"Added {LESSON}" in said
    assert "Kept data.csv" in said
    assert (workspace / "data.csv").exists()


def test_each_reset_keeps_its_own_backup(cli, workspace):
    for answer in ("first_try", "second_try"):
        rewrite_cell(workspace / LESSON, "table.sum(0) / 4", answer)
        assert cli("reset", "first", "--workspace", workspace)[0] == 0
    backups = [path.read_text() for path in (workspace / "backups").iterdir()]
    assert sorted("first_try" in text for text in backups) == [False, True]
    assert "_try" not in (workspace / LESSON).read_text(encoding="utf-8")


def test_commands_find_the_workspace_that_they_are_in(cli, workspace, monkeypatch):
    monkeypatch.chdir(workspace / "exercises")
    assert [lesson["id"] for lesson in json.loads(cli("list", "--json")[1])] == ["first"]
    assert cli("reset", "1")[0] == 0


def test_a_workspace_outlives_its_course_folder(cli, course, workspace, start):
    shutil.rmtree(course)
    assert start()[0] == 0
    assert "first" in cli("list", "--workspace", workspace)[1]


def test_refusals_name_the_cause(cli, course, workspace, tmp_path):
    def refusal(*args):
        status, said = cli(*args)
        assert status == 2
        return said

    prepare = ("start", "--prepare-only", "--course", course, "--workspace")
    assert "the course itself" in refusal(*prepare, course)
    assert "is a file" in refusal(*prepare, course / "course.toml")
    assert "Did you mean 'first'" in refusal("reset", "frist", "--workspace", workspace)
    assert "no workspace" in refusal("reset", "1", "--workspace", tmp_path / "nowhere")
    rewrite_file(course / "course.toml", 'id = "équipe-rl-course"', 'id = "other"')
    assert "holds the course" in refusal(*prepare, workspace)
    (workspace / ".tdtutor" / "workspace.json").write_text('{"format": 2}')
    assert "Upgrade tdtutor" in refusal(*prepare, workspace)


@pytest.mark.posix
def test_a_link_out_of_the_course_is_refused(cli, course, tmp_path):
    (tmp_path / "private.txt").write_text("x")
    (course / "notes.txt").symlink_to(tmp_path / "private.txt")
    status, said = cli("start", "--prepare-only", "--course", course, "--workspace", tmp_path / "w")
    assert (status, "links outside" in said) == (2, True)


def test_lab_keeps_its_own_address_and_token():
    command = " ".join(lab_command(Path("work"), "a b.ipynb", ["--port=9000"])[1:])
    assert "--port=9000" in command
    assert "/lab/tree/a%20b.ipynb" in command
    assert not any(word in command for word in ("token", "--ip", "App.ip", "password"))


def test_saving_strips_our_widget_views_and_no_others():
    ours = {"text/html": "<b>", WIDGET_VIEW: {"model_id": "a", "tdtutor": True}}
    theirs = {"text/html": "<b>", WIDGET_VIEW: {"model_id": "b"}}
    cells = [{"outputs": [{"data": ours}, {"data": theirs}]}]
    strip_views(model={"type": "notebook", "content": {"cells": cells}})
    assert (WIDGET_VIEW in ours, WIDGET_VIEW in theirs) == (False, True)


def test_listing_loads_no_torch_and_runs_no_course_code(course, tmp_path):
    (course / "exercises" / "first.py").write_text("raise SystemExit('course code ran')")
    program = (
        "import sys, tdtutor.cli\n"
        "assert tdtutor.cli.main(sys.argv[1:]) == 0\n"
        "assert not {'torch', 'numpy', 'IPython'} & set(sys.modules)"
    )
    arguments = ["list", "--course", course, "--workspace", tmp_path / "w"]
    done = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True)
    assert (done.returncode, b"first" in done.stdout) == (0, True), done.stderr
    assert not (tmp_path / "w").exists()


def test_doctor_passes_here_and_names_a_broken_library(cli, workspace, monkeypatch):
    assert cli("doctor", "--workspace", workspace)[0] == 0
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    status, said = cli("doctor", "--workspace", workspace)
    assert (status, "FAIL  gymnasium does not import" in said) == (1, True)
