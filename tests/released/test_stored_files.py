import json

import pytest
from released.comparing import assert_same_figures

# What each release's lesson prints from the tools' results.
PRINTED = {
    "f93b44d": [
        "('scan', 'depth') 2 [2] [3] collector_stacking torch.stack(steps)",
        "1 silent_broadcast 2",
    ],
    "ac4760a": ["True 1 1 first"],
}


@pytest.mark.parametrize(
    ("folder", "edited"),
    [
        ("workspace", ["01_batch_dims.ipynb", "02_last_batch.ipynb"]),
        ("team_workspace", ["01_first.ipynb"]),
    ],
)
def test_start_keeps_edits_and_progress(stored, cli, folder, edited):
    workspace = stored / folder
    before = {name: (workspace / name).read_bytes() for name in [*edited, "progress.jsonl"]}
    assert cli("start", "--prepare-only", "--workspace", workspace)[0] == 0
    assert (workspace / "progress.jsonl").read_bytes().startswith(before.pop("progress.jsonl"))
    assert {name: (workspace / name).read_bytes() for name in edited} == before
    first = json.loads(cli("list", "--json", "--workspace", workspace)[1])[0]
    assert (first["status"], first["attempts"], first["hints"]) == ("solved", 2, 1)


def test_list_and_report_give_the_released_figures(stored, cli, released, monkeypatch):
    monkeypatch.chdir(stored)
    assert_same_figures(cli, "workspace", released("list"), released("report"))


def test_reset_backs_up_a_released_edit(stored, cli):
    assert cli("reset", "last_batch", "--workspace", stored / "workspace")[0] == 0
    [backup] = (stored / "workspace" / "backups").rglob("02_*.ipynb")
    assert "My own note." in backup.read_text()


def test_a_teams_course_passes_or_needs_only_a_refresh(stored, cli, release):
    course = stored / "team_course"
    status, said = cli("author", "check", course)
    if status != 0:
        assert "tdtutor author refresh" in said
        assert cli("author", "refresh", course)[0] == 0
        assert cli("author", "check", course)[0] == 0
    notebook = (course / "01_first.ipynb").read_text()
    assert [line for line in PRINTED[release] if line not in notebook] == []


def test_a_teams_course_exports(stored, cli):
    assert cli("export", stored / "site", "--course", stored / "team_course")[0] == 0
    assert "Take away" in (stored / "site" / "01_first.html").read_text()
