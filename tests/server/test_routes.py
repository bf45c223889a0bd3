"""The routes of a real server, and what they say of a workspace."""

import json
import shutil

import pytest
import requests
from support.editing import rewrite_cell, rewrite_file
from support.lab import serve
from support.small_course import write_course

from tdtutor.course.manifest import builtin_folder, load_course
from tdtutor.course.workspace import Workspace
from tdtutor.errors import UserError
from tdtutor.server.guide import search_html
from tdtutor.server.routes import Actions

BOOKMARK = {"copy": "", "passed": [], "answered": [], "everything": False, "place": ""}
POSTS = ("bookmark", "path", "reset", "update", "unsaved", "search", "drill")


def client(token=None):
    session = requests.Session()
    session.trust_env = False
    session.headers.update({"Authorization": f"token {token}"} if token else {})
    return session


@pytest.fixture
def team(cli, tmp_path):
    course, folder = write_course(tmp_path / "course", ["first", "second"]), tmp_path / "workspace"
    cli("start", "--prepare-only", "--course", course, "--workspace", folder)
    return course, Workspace(folder), Actions(Workspace(folder))


def test_routes_need_the_login_and_stay_in_the_workspace(team, tmp_path):
    course, workspace, _ = team
    notebook = json.loads((course / "first.ipynb").read_bytes())
    with serve(tmp_path) as (address, token):
        stranger, learner = client(), client(token)
        assert stranger.get(f"{address}/tdtutor/status").status_code == 403
        stranger.cookies["_xsrf"] = stranger.headers["X-XSRFToken"] = "abcd"
        for route in POSTS:
            assert stranger.post(f"{address}/tdtutor/{route}", json={}).status_code == 403
            assert learner.post(f"{address}/tdtutor/{route}", json=[1]).status_code == 400
        for path in ("../course/first.ipynb", str(course / "first.ipynb"), "none.ipynb", 3):
            body = {"path": path, "notebook": notebook, "bookmark": BOOKMARK}
            for route in ("bookmark", "reset", "unsaved"):
                reply = learner.post(f"{address}/tdtutor/{route}", json=body)
                assert (reply.status_code, bool(reply.json()["message"])) == (400, True)
        assert "first.ipynb" in learner.get(f"{address}/tdtutor/status").json()["notebooks"]
    assert not (workspace.folder / "backups").exists()


def test_outside_a_workspace_there_are_no_routes_and_the_extension_is_off(tmp_path):
    course = write_course(tmp_path / "course", ["first"])
    before = set(course.rglob("*"))
    elsewhere = [f"--ServerApp.root_dir={course}"]
    with serve(tmp_path, "--course", str(course), lab_args=elsewhere) as (address, token):
        assert client(token).get(f"{address}/tdtutor/status").status_code == 404
        page = client(token).get(f"{address}/lab").text
    assert '"name": "tdtutor"' in page and "tdtutorWorkspace" not in page
    assert set(course.rglob("*")) == before


def test_the_panel_outlasts_a_broken_course_and_names_a_broken_copy(team):
    course, workspace, actions = team
    (course / "first.ipynb").write_text("half saved")
    (workspace.folder / ".tdtutor" / "bookmarks.json").write_text("[")
    assert "newer" not in actions.status()["panel"]
    with pytest.raises(UserError, match="not a readable notebook"):
        actions.reset({"path": "first.ipynb"})
    rewrite_file(course / "course.toml", "format = 2", "format =")
    assert "About second" in actions.status()["panel"]
    shutil.rmtree(course)
    with pytest.raises(UserError, match="course folder was not found"):
        actions.reset({"path": "first.ipynb"})
    (workspace.folder / "course.toml").write_text("?")
    assert "cannot be read" in actions.status()["panel"]


def test_a_lesson_is_started_once_a_cell_of_it_has_run(team):
    *_, actions = team
    actions.bookmark({"path": "second.ipynb", "bookmark": BOOKMARK})
    assert "· started" not in actions.status()["panel"]
    actions.bookmark({"path": "second.ipynb", "bookmark": BOOKMARK | {"place": "a"}})
    assert "11 min · started" in actions.status()["panel"]
    assert "… started" in actions.status()["overview"]


def test_a_changed_exercise_is_offered_once_and_never_replaces_the_learners_own(team):
    course, workspace, actions = team
    assert not actions.status()["update"]
    rewrite_file(workspace.folder / "exercises" / "second.py", "Multiply", "Mine")
    for name in ("first", "second"):
        rewrite_file(course / "exercises" / f"{name}.py", "Multiply", "Times")
    assert "a newer exercise in 1 lesson (About first)." in actions.status()["panel"]
    actions.update({})
    assert not actions.status()["update"]
    assert "Times" in (workspace.folder / "exercises" / "first.py").read_text()
    assert "Mine" in (workspace.folder / "exercises" / "second.py").read_text()
    (course / "figures" / "more.svg").touch()
    assert actions.status()["update"].endswith(": 1 new or changed file.")


def test_a_new_lesson_is_offered_when_whole_and_leaves_open_notebooks_alone(team, tmp_path):
    course, workspace, actions = team
    before = (workspace.folder / "first.ipynb").read_bytes()
    larger = write_course(tmp_path / "larger", ["first", "second", "third"])
    shutil.copy(larger / "course.toml", course)
    assert not actions.status()["update"]
    shutil.copytree(larger, course, dirs_exist_ok=True)
    rewrite_cell(course / "first.ipynb", "A figure", "A better figure")
    rewrite_file(course / "exercises" / "first.py", "Multiply", "Times")
    assert actions.status()["update"].endswith(": 1 new lesson (About third).")
    actions.update({})
    status = actions.status()
    assert not status["update"] and "About third" in status["panel"]
    assert status["notebooks"]["first.ipynb"]["isOutdated"]
    assert (workspace.folder / "first.ipynb").read_bytes() == before
    assert "Multiply" in (workspace.folder / "exercises" / "first.py").read_text()


def test_each_workspace_keeps_its_own_tabs(team, tmp_path):
    with serve(tmp_path) as (address, token):
        layout = {"data": {"open": "first.ipynb"}, "metadata": {"id": "default"}}
        assert client(token).put(f"{address}/lab/api/workspaces/default", json=layout).ok
    [stored] = tmp_path.rglob("*.jupyterlab-workspace")
    assert stored.is_relative_to(team[1].folder / ".tdtutor")


def test_the_panel_shows_strength_by_kind_and_the_learners_drills(team):
    _, workspace, actions = team
    assert "Strength" not in actions.status()["panel"]
    workspace.record("drill", drill="a", kind="second", step="passed")
    (workspace.folder / "practice").mkdir()
    for number in range(1, 8):
        (workspace.folder / "practice" / f"drill_{number:03}.ipynb").touch()
    panel = actions.status()["panel"]
    assert "second <small>strong · 1 of 1 solved" in panel
    assert "practice/drill_007.ipynb" in panel and 'data-path="practice">All 7' in panel
    assert "New drill" not in panel  # this course has no programs


@pytest.mark.parametrize(
    "message",
    [
        "The size of tensor a must match",
        "is invalid for input of size",
        "mat1 and mat2 shapes",
        "Expected hidden size",
        "Expected more than 1 value per channel",
        "Sizes of tensors must match",
        "zero-dimensional tensor",
        "not found in TensorDict",
        "Dimension out of range",
        "Using a target size",
    ],
)
def test_the_search_explains_everyday_messages(message):
    html = search_html(message, load_course(builtin_folder()))
    assert html.startswith("<article>") and "What it means" in html and "What to check" in html


def test_the_search_links_lessons_finds_symptoms_and_says_when_it_has_nothing():
    course = load_course(builtin_folder())
    paste = "RuntimeError: stack expects each tensor to be equal size, but got [3] at entry 0 and"
    html = search_html(f"<img src=x> {paste} [2] at entry 5 <b>", course)
    assert "Possible causes" in html and "<img" not in html
    assert {"04_collector_stacking.ipynb", "09_odd_sample.ipynb"} <= set(html.split('"'))
    assert "07_silent_broadcast.ipynb" in search_html("my predictions are all the mean", course)
    assert "Nothing matches" in search_html("PermissionError: the disk is read-only", course)
    with pytest.raises(UserError, match="too long"):
        search_html("x" * 3_000_000, course)
