"""The package as users get it, away from the checkout."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[2]


def test_a_wheel_holds_all_that_start_and_author_new_need(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        archive.extractall(tmp_path / "site")
    assert any(name.endswith("jupyter_server_config.d/tdtutor.json") for name in names)
    assert any(name.endswith("labextensions/tdtutor/package.json") for name in names)
    assert "tdtutor/authoring/template/lesson.ipynb" in names

    def run(*args):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        # With -S, the checkout's own installation is out of reach.
        command = [sys.executable, "-S", "-m", "tdtutor", *args, "--workspace", "mine"]
        libraries = os.pathsep.join(entry for entry in sys.path if entry.endswith("-packages"))
        environment["PYTHONPATH"] += os.pathsep + libraries
        return subprocess.check_output(command, cwd=tmp_path, env=environment)

    run("start", "--prepare-only")
    lessons = json.loads(run("list", "--json"))
    assert len(lessons) == len(list((ROOT / "notebooks").glob("[0-9][0-9]_*.ipynb"))) - 1
    assert all((tmp_path / "mine" / lesson["notebook"]).is_file() for lesson in lessons)
    assert (tmp_path / "mine" / "figures" / "batch_dims_stacks.svg").is_file()
