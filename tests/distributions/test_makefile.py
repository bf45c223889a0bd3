import os
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix" or not shutil.which("make"), reason="needs make")


def set_up(folder, conda):
    command = ["make", "setup", f"ENV_DIR={folder}", f"CONDA={conda}"]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


def test_a_folder_of_the_user_s_is_not_handed_to_conda(tmp_path):
    (tmp_path / "notes.txt").touch()
    done = set_up(tmp_path, "echo")
    assert done.returncode and "Give ENV_DIR a new folder" in done.stderr
    assert "env create" not in done.stdout


def test_a_set_up_that_failed_can_be_run_again(tmp_path):
    folder = tmp_path / "env"
    assert set_up(folder, "false").returncode and not (folder / ".ready").exists()
    (folder / "half").touch()
    assert set_up(folder, "true").returncode == 0 and (folder / ".ready").exists()
