import subprocess
import sys

import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from support.programs import DIAGNOSIS, FAILURE, FAR_AWAY, SILENT
from traitlets.config import Config


@pytest.fixture
def run_cell(monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    for name in ("last_exc", "last_value", "last_type", "last_traceback"):
        monkeypatch.setitem(vars(sys), name, None)
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))

    def run_cell(source):
        with capture_output(display=False) as captured:
            shell.run_cell(source)
        return captured.stdout

    yield run_cell
    run_cell("%unload_ext tdtutor")
    InteractiveShell.clear_instance()


def test_the_extension_adds_one_finding_under_an_unchanged_traceback(run_cell):
    plain = run_cell(FAILURE)
    assert run_cell("%load_ext tdtutor") == ""
    run_cell("%load_ext tdtutor\n%reload_ext tdtutor")
    run_cell("import tdtutor; tdtutor.load_ipython_extension(get_ipython())")
    extended = run_cell(FAILURE)
    assert extended.startswith(plain) and extended.count(DIAGNOSIS) == 1
    assert run_cell("x = 1") == ""
    run_cell("%unload_ext tdtutor")
    assert run_cell(FAILURE) == plain


def test_the_extension_adds_nothing_without_a_finding(run_cell):
    plain = run_cell("1 / 0")
    run_cell("%load_ext tdtutor")
    assert run_cell("1 / 0") == plain


def test_the_extension_covers_scripts_run_by_a_magic(run_cell, tmp_path):
    (tmp_path / "job.py").write_text(FAILURE)
    run_cell("%load_ext tdtutor")
    assert run_cell(f"%run {tmp_path / 'job.py'}").count(DIAGNOSIS) == 1


def test_a_watched_cell_keeps_its_variables_and_its_value(run_cell):
    run_cell("%load_ext tdtutor")
    said = run_cell(f"%%watch\n{SILENT}len(values) + 38")
    assert "line 4 of its cell" in said and "Lesson: silent_broadcast" in said
    assert said.rstrip().endswith("42")
    assert run_cell("print(values.shape)") == "torch.Size([4, 1])\n"
    assert "Cause:" in run_cell("%%watch --values\nloss = (torch.zeros(2) / 0).sum()")


def test_a_watched_cell_that_fails_gets_its_origin(run_cell):
    run_cell("%load_ext tdtutor")
    assert "Origin: return scores.amax(0)" in run_cell(f"%%watch\n{FAR_AWAY}")


def test_importing_tdtutor_gives_the_watch_magic_and_loads_no_torch():
    program = """
import sys
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
shell.run_cell("import tdtutor")
assert "torch" not in sys.modules
assert shell.run_cell("%%watch\\n1 + 1").result == 2
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_watched_cell_can_follow_its_batch(run_cell):
    cell = "import torch, tdtutor\nprint(tdtutor.mark(torch.rand(3, 2)).softmax(0))"
    run_cell("%load_ext tdtutor")
    assert "meet in `softmax`" in run_cell(f"%%watch --follow\n{cell}")
    assert "meet" not in run_cell(f"%%watch\n{cell}")
