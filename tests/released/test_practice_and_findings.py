"""What was first stored at ac4760a: drills, bookmarks, editions, and the findings' JSON."""

import json
import re
import shutil
import subprocess
import sys
from itertools import takewhile

import pytest
from released.comparing import assert_holds, assert_same_figures

import tdtutor
from tdtutor.course.workspace import Workspace
from tdtutor.server.routes import Actions

pytestmark = pytest.mark.parametrize("release", ["ac4760a"])
WORKSPACES = pytest.mark.parametrize("folder", ["workspace", "team_workspace"])


@pytest.fixture
def start(stored, cli):
    def start(folder):
        status, said = cli("start", "--prepare-only", "--workspace", stored / folder)
        assert status == 0, said
        return stored / folder

    return start


def code_cells(path):
    cells = json.loads(path.read_bytes())["cells"]
    return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]


def drill_and_program(notebook):
    setup, *program = takewhile(lambda cell: "drill.compare(" not in cell, code_cells(notebook))
    return tdtutor.drill(re.search(r'drill\("(\w+)"\)', setup)[1]), "\n".join(program)


def main_of(program):
    exec(program, names := {"__name__": "__main__"})
    return names["main"]


@WORKSPACES
def test_drills_and_backups_are_left_alone(stored, start, folder):
    own = [*(stored / folder).glob("practice/*"), *(stored / folder).glob("backups/**/*.*")]
    before = {path: path.read_bytes() for path in own}
    start(folder)
    assert before and {path: path.read_bytes() for path in own} == before


@WORKSPACES
def test_an_edited_lesson_opens_at_its_bookmark(stored, start, folder):
    before = json.loads((stored / folder / ".tdtutor" / "bookmarks.json").read_bytes())
    status = Actions(Workspace(start(folder))).status()
    assert_holds(status["bookmarks"], before["notebooks"])
    lesson = before["last_lesson"]
    assert status["notebooks"][lesson]["copy"] == before["notebooks"][lesson]["copy"]
    assert not status["isNew"] and "practice/drill_001.ipynb" in status["panel"]
    assert re.search(f"selected[^<>]*>{before['path']}", status["panel"])


def test_a_teams_figures_hold_with_their_drills(stored, cli, released, monkeypatch):
    monkeypatch.chdir(stored)
    assert_same_figures(cli, "team_workspace", released("team_list"), released("team_report"))


def test_a_kept_edition_has_its_own_check_until_it_is_reset(start, cli, monkeypatch):
    """The lead renamed the exercise from `first` to `centring` after the learner's edit."""
    monkeypatch.chdir(workspace := start("team_workspace"))
    assert Actions(Workspace(workspace)).status()["notebooks"]["01_first.ipynb"]["isOutdated"]
    task = tdtutor.exercise("first")
    assert task.check(lambda table: table - table.mean(0)).passed
    assert not task.check(lambda table: table - table.mean()).passed
    assert cli("reset", "first")[0] == 0
    assert json.loads(cli("list", "--json")[1])[0]["exercises"] == ["centring"]


def test_a_drill_is_checked_after_its_program_has_changed(start, monkeypatch):
    monkeypatch.chdir(practice := start("team_workspace") / "practice")
    drill, program = drill_and_program(practice / "drill_001.ipynb")
    assert not drill.check(main_of(program)).passed
    assert drill.check(main_of(program.replace("model(inputs)", "model(inputs)[:, 0]"))).passed


def test_an_unfinished_drill_goes_on_from_its_last_hint(start, monkeypatch):
    monkeypatch.chdir(practice := start("workspace") / "practice")
    [kept] = practice.parent.glob(".tdtutor/drills/*.json")
    function = json.loads(kept.read_bytes())["bug"]["function"]
    assert function in repr(drill_and_program(practice / "drill_001.ipynb")[0].hint())


def test_a_teams_planted_drills_need_no_refresh(stored, cli, monkeypatch):
    status, said = cli("drill", "--course", stored / "team_course", "--workspace", stored / "new")
    assert status == 0 and "Left out" not in said, said
    monkeypatch.chdir(practice := stored / "new" / "practice")
    drill, program = drill_and_program(practice / "drill_001.ipynb")
    assert drill.check(main_of(program.replace("model(inputs)", "model(inputs)[:, 0]"))).passed


def assert_same_fields(now, before):
    """A finding's words and lines may improve. Its fields and their types may not change."""
    if isinstance(before, dict):
        for key, value in before.items():
            assert_same_fields(now[key], value)
    elif isinstance(before, list):
        assert isinstance(now, list)
        for item_now, item_before in zip(now, before, strict=False):
            assert_same_fields(item_now, item_before)
    else:
        assert now is None or before is None or type(now) is type(before)


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("run", "tdtutor run --watch --values --include json --json"),
        (
            "pytest",
            "pytest --tdtutor --tdtutor-strict --tdtutor-values --tdtutor-include json"
            " --tdtutor-json",
        ),
    ],
)
def test_findings_replace_a_released_file_and_keep_its_fields(
    release_folder, released, tmp_path, name, command
):
    shutil.copy(release_folder / "train.txt", tmp_path / "train.py")
    output = shutil.copy(release_folder / f"{name}.json", tmp_path / "found.json")
    output.write_text(output.read_text().replace("train.py", "earlier.py"))
    arguments = [sys.executable, "-m", *command.split(), "found.json", "train.py"]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    now, before = json.loads(output.read_bytes()), released(name)
    assert_same_fields(now, before)

    def places(report):
        [run] = report["runs"]
        return run["name"], [(each["tool"], each["line"]["number"]) for each in run["findings"]]

    assert places(now) == places(before)
