import json
import os
import shutil
import sys
import sysconfig
import textwrap

import pytest
from support.programs import DIAGNOSIS, FAILURE, FAR_AWAY, SILENT, TDTUTOR, outcome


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


def test_a_module_runs_as_python_runs_it(tmp_path):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs" / "job.py").write_text(
        "import sys; print(sys.argv, sys.path[0], __name__, __package__); sys.exit(3)"
    )
    command = ["-m", "jobs.job", "--watch", "--", "-m"]
    ours = outcome([*TDTUTOR, "run", *command], tmp_path)
    assert ours == outcome([sys.executable, *command], tmp_path)
    code, _, said = outcome([*TDTUTOR, "run", "-m", "absent.job"], tmp_path)
    assert code == 2 and "no module absent.job" in said


def test_a_watched_traceback_reads_as_under_python(tmp_path):
    (tmp_path / "job.py").write_text(FAR_AWAY)
    _, _, plain = outcome([sys.executable, "job.py"], tmp_path)
    _, _, said = outcome([*TDTUTOR, "run", "--watch", "job.py"], tmp_path)
    assert said.startswith(plain) and "Origin:" in said


def test_watch_leads_to_the_origin_and_each_rank_has_its_own_file(tmp_path):
    (tmp_path / "job.py").write_text(FAR_AWAY)
    command = [*TDTUTOR, "run", "--watch", "--json", "found.json", "job.py"]
    code, _, said = outcome(command, tmp_path, env=os.environ | {"RANK": "1", "WORLD_SIZE": "2"})
    assert code == 1 and "Origin: return scores.amax(0)" in said and "rank 1" in said
    [run] = json.loads((tmp_path / "found.rank1.json").read_text())["runs"]
    assert [(each["origin"]["number"], each["rank"]) for each in run["findings"]] == [(3, 1)]


@pytest.mark.parametrize(
    ("flag", "source", "code", "words"),
    [
        ("--watch", SILENT, 0, "Lesson: silent_broadcast"),
        ("--strict", SILENT + "raise SystemExit(0)", 1, "Lesson: silent_broadcast"),
        ("--strict", SILENT[:-1] + "  # tdtutor: ignore", 0, "silenced 1 line"),
        ("--strict", "print(1)", 1, "checked nothing"),
    ],
    ids=["reports", "fails", "silenced", "saw nothing"],
)
def test_only_strict_changes_the_exit_status(tmp_path, flag, source, code, words):
    (tmp_path / "job.py").write_text(source)
    status, _, said = outcome([*TDTUTOR, "run", flag, "job.py"], tmp_path)
    assert (status, words in said) == (code, True), said


SETTINGS = """\
import os, sys
print(sorted({"numpy", "torch"} & set(sys.modules)))
os.environ["OMP_NUM_THREADS"] = "1"
import statistics, signal
import torch
print(torch.get_num_threads(), statistics.MINE, type(torch.__loader__), vars(torch.__loader__))
print([type(finder).__name__ for finder in sys.meta_path], sys.path[0])
torch.ones(3).sum()
"""


def test_a_watched_script_imports_torch_itself_with_its_own_settings(tmp_path):
    (tmp_path / "job.py").write_text(SETTINGS)
    (tmp_path / "statistics.py").write_text("MINE = 1")
    (tmp_path / "executing.py").write_text("raise SystemExit('not the library')")
    env = os.environ | {"OMP_NUM_THREADS": "2"}
    env.pop("MKL_NUM_THREADS", None)
    # The installed command, since `python -c` would put this folder on tdtutor's own path.
    installed = shutil.which("tdtutor", path=sysconfig.get_path("scripts"))
    command = [installed, "run", "--strict", "job.py"]
    code, output, said = outcome(command, tmp_path, env=env)
    assert (code, output) == outcome([sys.executable, "job.py"], tmp_path, env=env)[:2]
    assert output.startswith("[]\n1 1") and "checked 2 operations" in said


@pytest.mark.parametrize("command", [["jobs"], ["-m", "jobs"], ["jobs/__main__.py"]])
def test_main_and_its_neighbours_are_as_under_python(tmp_path, command):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs" / "__main__.py").write_text(
        "import atexit, sys, argparse\n"
        "atexit.register(lambda: print(sys.modules['__main__'].argparse, sys.argv))\n"
        "print(sys.path[0], __spec__ and __spec__.name, hasattr(argparse, 'MINE'))\n"
        "1 / 0"
    )
    (tmp_path / "jobs" / "argparse.py").write_text("MINE = 1")
    ours = outcome([*TDTUTOR, "run", *command], tmp_path)
    assert ours == outcome([sys.executable, *command], tmp_path)


def test_json_replaces_only_a_file_of_findings(tmp_path):
    (tmp_path / "job.py").write_text("print('ran')")
    code, output, said = outcome([*TDTUTOR, "run", "--json", "job.py", "job.py"], tmp_path)
    assert (code, output) == (2, "") and "would overwrite" in said
    assert (tmp_path / "job.py").read_text() == "print('ran')"
    for _ in range(2):
        assert outcome([*TDTUTOR, "run", "--json", "a.json", "job.py"], tmp_path)[0] == 0


def test_an_unknown_include_is_refused_before_the_script_runs(tmp_path):
    (tmp_path / "job.py").write_text("print('ran')")
    code, output, said = outcome([*TDTUTOR, "run", "--include", "absent", "job.py"], tmp_path)
    assert (code, output) == (2, "") and "absent" in said
