import errno
import json
import os
import re
from urllib.parse import unquote

import pytest

from tdtutor.course import files
from tdtutor.course.backups import back_up_unsaved
from tdtutor.course.notebooks import read_notebook, text_of
from tdtutor.course.workspace import Workspace

LESSON = "01_first.ipynb"


def draw(workspace, picture, link="![](my%20plot.svg)"):
    (workspace / "my plot.svg").write_text(picture)
    notebook = read_notebook(workspace / LESSON)
    notebook["cells"].append({"cell_type": "markdown", "metadata": {}, "source": link})
    (workspace / LESSON).write_text(json.dumps(notebook))
    return notebook


def shown_by(backup):
    [link] = re.findall(
        r"my%20plot[\w-]*\.svg", text_of(read_notebook(backup)["cells"][-1]["source"])
    )
    return (backup.parent / unquote(link)).read_text()


@pytest.mark.parametrize(
    "link", ["![a](my%20plot.svg) é", '<img src="./my%20plot.svg">', "![][p]\n\n[p]: my%20plot.svg"]
)
def test_each_backup_keeps_the_picture_that_it_showed(cli, workspace, link):
    pictures = ["first", "second", "first", "third"]
    for picture in pictures:
        draw(workspace, picture, link)
        assert cli("reset", "first", "--workspace", workspace)[0] == 0
    assert sorted(map(shown_by, workspace.glob("backups/*.ipynb"))) == sorted(pictures)
    assert len(list(workspace.glob("backups/*.svg"))) == 3


def test_unsaved_work_is_kept_once_for_each_picture(workspace):
    notebook, kept = draw(workspace, ""), []
    for picture in ("first", "second", "second"):
        (workspace / "my plot.svg").write_text(picture)
        kept.append(back_up_unsaved(Workspace(workspace), LESSON, notebook))
    assert [*map(shown_by, kept)] == ["first", "second", "second"] and kept[1] == kept[2]


@pytest.mark.parametrize("fails_at", [0, 1])
def test_a_full_disk_leaves_the_lesson_and_no_cut_short_backup(
    cli, workspace, monkeypatch, fails_at
):
    draw(workspace, "mine")
    before, room = (workspace / LESSON).read_bytes(), iter(range(fails_at, -9, -1))

    def sync(_):
        if next(room) <= 0:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(files.os, "fsync", sync)
    status, said = cli("reset", "first", "--workspace", workspace)
    assert status == 2 and "Free some" in said
    assert (workspace / LESSON).read_bytes() == before
    assert [path.read_text() for path in (workspace / "backups").iterdir()] == ["mine"] * fails_at
