"""Each folder here holds what that release wrote. It is never edited or written again.

`stored.tar.xz` has a team's course whose lesson calls the tools, a workspace of that course, and a
workspace of the built-in course. `store.py` shows what was done in them.
"""

import json
import shutil
from pathlib import Path

import pytest


@pytest.fixture(params=["f93b44d", "ac4760a"])
def release(request):
    return request.param


@pytest.fixture
def release_folder(release):
    return Path(__file__).parent / release


@pytest.fixture
def stored(release_folder, tmp_path):
    shutil.unpack_archive(release_folder / "stored.tar.xz", tmp_path, filter="data")
    state = tmp_path / "team_workspace" / ".tdtutor" / "workspace.json"
    course = json.dumps(str(tmp_path / "team_course"))
    state.write_text(state.read_text().replace('"COURSE_FOLDER"', course))
    return tmp_path


@pytest.fixture
def released(release_folder):
    return lambda name: json.loads((release_folder / f"{name}.json").read_text())
