import subprocess
import sys
import textwrap

import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config

TDTUTOR = [sys.executable, "-c", "import sys, tdtutor.cli as c; sys.exit(c.main())"]
FAILURE = """\
import torch
rows = [{"pixels": torch.zeros(size)} for size in (3, 3, 4)]
torch.utils.data.default_collate(rows)
"""
DIAGNOSIS = "Lesson: odd_sample"


def outcome(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    return done.returncode, done.stdout, done.stderr


def both_ways(folder, source, *arguments):
    (folder / "jobs").mkdir()
    (folder / "jobs" / "job.py").write_text(source)
    command = ["jobs/job.py", *arguments]
    return outcome([*TDTUTOR, "run", *command], folder), outcome([sys.executable, *command], folder)


SPAWNING = """\
import multiprocessing
def double(x):
    return 2 * x
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map(double, [1, 2]))
"""


@pytest.mark.parametrize(
    "source",
    [
        "import sys; print(sys.path[0], __name__, __file__, __spec__, __package__)",
        "def fail():\n    1 / 0\ntry:\n    fail()\nexcept Exception:\n    raise OSError('x')",
        "raise SystemExit(7)",
        "raise SystemExit('a message')",
        "import atexit; atexit.register(print, 'bye'); raise KeyboardInterrupt",
        "def broken(:\n",
        "import sys; sys.excepthook = lambda *error: print(error[0], sys.exception()); 1 / 0",
        SPAWNING,
    ],
)
def test_run_behaves_as_python_does(tmp_path, source):
    ours, pythons = both_ways(tmp_path, source)
    assert ours == pythons


@pytest.mark.parametrize("arguments", [["--help"], ["--", "-h", "--"], ["--version", "a b", ""]])
def test_run_passes_every_argument_on(tmp_path, arguments):
    ours, _ = both_ways(tmp_path, "import sys; print(sys.argv)", *arguments)
    assert ours == (0, f"{['jobs/job.py', *arguments]}\n", "")


def test_run_adds_the_finding_under_the_traceback(tmp_path):
    (code, output, errors), pythons = both_ways(tmp_path, FAILURE)
    assert (code, output) == pythons[:2] and errors.startswith(pythons[2])
    added = errors.removeprefix(pythons[2])
    assert DIAGNOSIS in added and "pixels" in added and "job.py, line 3" in added


def test_run_explains_an_error_that_the_script_turned_into_an_exit(tmp_path):
    source = f"try:\n{textwrap.indent(FAILURE, '    ')}except Exception:\n    raise SystemExit(3)"
    (tmp_path / "job.py").write_text(source)
    code, _, errors = outcome([*TDTUTOR, "run", "job.py"], tmp_path)
    assert code == 3 and DIAGNOSIS in errors


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [([], "Name the script"), (["no.py"], "no.py"), (["."], "folder"), (["a.ipynb"], "load_ext")],
)
def test_run_refuses_what_is_not_a_script(tmp_path, arguments, advice):
    code, _, errors = outcome([*TDTUTOR, "run", *arguments], tmp_path)
    assert code == 2 and advice in errors and "Traceback" not in errors


@pytest.fixture
def run_cell(monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    for name in ("last_exc", "last_value", "last_type", "last_traceback"):
        monkeypatch.setattr(sys, name, None, raising=False)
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
