import json
import sys
import textwrap

import pytest
from support.programs import DIAGNOSIS, FAILURE, FAR_AWAY, SILENT, outcome

TESTS = f"""\
import pytest
def fail():
{textwrap.indent(FAILURE, "    ")}
@pytest.fixture
def batch():
    fail()
def test_call():
    fail()
def test_setup(batch):
    pass
@pytest.mark.xfail
def test_expected():
    fail()
def test_unrelated():
    assert 1 == 2
"""


@pytest.mark.parametrize("options", [["--show-capture=no"], ["-n", "1"]])
def test_pytest_reports_calls_fixtures_and_imports(tmp_path, options):
    (tmp_path / "test_job.py").write_text(TESTS)
    (tmp_path / "test_import.py").write_text(FAILURE)
    command = [sys.executable, "-m", "pytest", "--tdtutor", "--continue-on-collection-errors"]
    code, output, _ = outcome([*command, *options], tmp_path)
    assert code == 1 and "2 failed, 1 xfailed, 2 errors" in output
    assert output.count("- tdtutor diagnosis -") == output.count(DIAGNOSIS) == 3


def test_pytest_without_the_flag_loads_nothing(tmp_path):
    (tmp_path / "test_job.py").write_text(
        "import sys\ndef test_fails():\n    1 / 0\n"
        "def test_light():\n    assert not {'torch', 'tdtutor.diagnosis'} & set(sys.modules)\n"
        "    assert 'tdtutor.pytest_plugin' in sys.modules\n"
    )
    _, output, _ = outcome([sys.executable, "-m", "pytest"], tmp_path)
    assert "1 failed, 1 passed" in output and "tdtutor diagnosis" not in output


STRICT = f"""\
def test_silent():
{textwrap.indent(SILENT, "    ")}
def test_far_away():
{textwrap.indent(FAR_AWAY, "    ")}
def test_sound():
    import torch
    torch.ones(3).sum()
"""


@pytest.mark.parametrize("options", [[], ["-n", "1"]])
def test_strict_fails_a_test_on_a_finding(tmp_path, options):
    (tmp_path / "test_job.py").write_text(STRICT)
    command = [sys.executable, "-m", "pytest", "--tdtutor-strict", "--tdtutor-json=found.json"]
    code, output, _ = outcome([*command, *options], tmp_path)
    assert code == 1 and "2 failed, 1 passed" in output, output
    assert "Origin: return scores.amax(0)" in output and "in 3 tests: 2 findings" in output
    runs = json.loads((tmp_path / "found.json").read_text())["runs"]
    tools = [[each["tool"] for each in run["findings"]] for run in runs]
    assert tools == [["watch"], ["diagnose"], []]


def test_a_strict_run_that_saw_nothing_fails(tmp_path):
    (tmp_path / "test_job.py").write_text("def test_plain():\n    assert 1\n")
    code, output, _ = outcome([sys.executable, "-m", "pytest", "--tdtutor-strict"], tmp_path)
    assert code == 1 and "1 passed" in output and "--tdtutor-include" in output


SUBTESTS = """\
import unittest, torch
def work(name):
    if name == "silent":
        torch.rand(5, 1) - torch.rand(5)
    best = torch.ones(16, 3).amax(0)
    if name == "loud":
        torch.ones(16) + best
    if name == "skipped":
        raise unittest.SkipTest
def test_fixture(subtests):
    for name in ("sound", "silent", "sound"):
        with subtests.test(name):
            work(name)
def test_after(subtests):
    with subtests.test():
        work("sound")
    work("silent")
def test_sound(subtests):
    with subtests.test():
        work("sound")
class Case(unittest.TestCase):
    def test_method(self):
        for name in ("sound", "silent", "skipped"):
            with self.subTest(name):
                work(name)
    def test_loud(self):
        for name in ("sound", "loud"):
            with self.subTest(name):
                work(name)
"""


def test_strict_sees_every_subtest(tmp_path):
    (tmp_path / "test_job.py").write_text(SUBTESTS)
    command = [sys.executable, "-m", "pytest", "--tdtutor-strict", "--tdtutor-json=found.json"]
    code, output, _ = outcome(command, tmp_path)
    runs = json.loads((tmp_path / "found.json").read_text())["runs"]
    found = [run["name"].rpartition(":")[2] for run in runs for _ in run["findings"]]
    assert code == 1 and sorted(found) == ["test_after", "test_fixture", "test_loud", "test_method"]
    for name in ("test_after", "test_fixture", "Case::test_method"):
        assert f"FAILED test_job.py::{name}" in output
    assert "FAILED test_job.py::test_sound" not in output and "Origin: best =" in output


def test_the_json_flag_does_not_replace_a_test_file(tmp_path):
    (tmp_path / "test_job.py").write_text(STRICT)
    command = [sys.executable, "-m", "pytest", "--tdtutor-json", "test_job.py"]
    code, _, said = outcome(command, tmp_path)
    assert code == pytest.ExitCode.USAGE_ERROR and "--tdtutor-json would overwrite" in said
    assert (tmp_path / "test_job.py").read_text() == STRICT
