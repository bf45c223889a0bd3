import json

import pytest


def assert_holds(now, before):
    """Later releases may add fields and lessons, and may not drop or change any."""
    if isinstance(before, dict):
        for key, value in before.items():
            assert_holds(now[key], value)
    elif isinstance(before, list):
        assert len(now) >= len(before)
        for item_now, item_before in zip(now, before, strict=False):
            assert_holds(item_now, item_before)
    else:
        assert now == before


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
    listed = json.loads(cli("list", "--json", "--workspace", "workspace")[1])
    fields = ("id", "notebook", "exercises", "status", "attempts", "hints")
    assert_holds(listed, [{key: each[key] for key in fields} for each in released("list")])
    assert [set(each) >= set(released("list")[0]) for each in listed] == [True] * len(listed)

    report, before = (
        json.loads(cli("report", "workspace", "--format", "json")[1]),
        released("report"),
    )
    for lesson in before["lessons"]:
        lesson["stuck"] = []  # It depends on the time that has passed since.
    assert_holds(report, before)


def test_reset_backs_up_a_released_edit(stored, cli):
    assert cli("reset", "last_batch", "--workspace", stored / "workspace")[0] == 0
    [backup] = (stored / "workspace" / "backups").rglob("*.ipynb")
    assert "My own note." in backup.read_text()


def test_a_teams_course_passes_or_needs_only_a_refresh(stored, cli):
    course = stored / "team_course"
    status, said = cli("author", "check", course)
    if status != 0:
        assert "`tdtutor author refresh` is all that is needed" in said
        assert cli("author", "refresh", course)[0] == 0
        assert cli("author", "check", course)[0] == 0
    notebook = (course / "01_first.ipynb").read_text()
    assert "('scan', 'depth') 2 [2] [3] collector_stacking torch.stack(steps)" in notebook
    assert "1 silent_broadcast 2" in notebook


def test_a_teams_course_exports(stored, cli):
    assert cli("export", stored / "site", "--course", stored / "team_course")[0] == 0
    assert "The rest of the toolkit" in (stored / "site" / "01_first.html").read_text()
