"""`f93b44d/` holds what that release wrote. It is never edited or written again.

`stored.tar.xz` has a team's course whose lesson calls every public function, a workspace of that
course, and a workspace of the built-in course. Both workspaces have edits and progress.
"""

import json
import shutil
from pathlib import Path

import pytest

RELEASE = Path(__file__).parent / "f93b44d"


@pytest.fixture
def stored(tmp_path):
    shutil.unpack_archive(RELEASE / "stored.tar.xz", tmp_path, filter="data")
    state = tmp_path / "team_workspace" / ".tdtutor" / "workspace.json"
    course = json.dumps(str(tmp_path / "team_course"))
    state.write_text(state.read_text().replace('"COURSE_FOLDER"', course))
    return tmp_path


@pytest.fixture
def released():
    return lambda name: json.loads((RELEASE / f"{name}.json").read_text())
