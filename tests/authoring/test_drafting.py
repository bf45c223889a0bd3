"""`tdtutor author new --buggy --fixed`."""

import json
import os
import re
import sys
import tempfile
from pathlib import Path

import pytest
from support.editing import cell_with, rewrite_cell

from tdtutor.authoring import kernels, trials, validation
from tdtutor.authoring.drafting import drafted_notebook
from tdtutor.authoring.incident import Incident
from tdtutor.authoring.questions import question_about
from tdtutor.course.notebooks import asks_prediction
from tdtutor.lesson.grading import grade, load_definition
from tdtutor.lesson.predicting import PREDICTION_MIME

RAISING = """\
import torch

WIDTH = 3


def row_totals(table):
    # One number for each row.
    return table.view(4, WIDTH).sum(1)


if __name__ == "__main__":
    table = torch.rand(5, WIDTH)
    torch.manual_seed(0)  # Its value holds an address.
    row_totals(table)
"""

SILENT = '''\
import torch

NOTE = """Returns are a column,
and values are not."""
steps = 0


def count():
    global steps
    steps += 1


values = torch.rand(4); returns = values[:, None]
count()
print(NOTE, steps, (returns - values).abs().mean().item())
'''

TRAINING = """\
import torch
from torch import nn


class Critic(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 1)

    def forward(self, rows):
        return self.layer(rows).view(4)


def train(critic):
    for size in (4, 3):
        (critic(torch.rand(size, 3)) - torch.rand(size)).pow(2).mean().backward()


train(Critic())
"""


@pytest.fixture
def scripts(tmp_path):
    def write(buggy, fixed):
        paths = tmp_path / "buggy.py", tmp_path / "fixed.py"
        for path, source in zip(paths, (buggy, fixed), strict=True):
            path.write_text(source, encoding="utf-8")
        return paths

    return write


@pytest.fixture
def in_this_process(monkeypatch):
    """Saves importing torch again for each pair of scripts."""

    def run(command, cwd, **_):
        with monkeypatch.context() as patch:
            patch.chdir(cwd)
            patch.setattr(tempfile, "tempdir", None)
            patch.setattr(sys, "argv", ["script"])
            patch.setitem(sys.modules, "__main__", sys.modules["__main__"])
            trials._main(*command[3:])

    monkeypatch.setattr(trials.subprocess, "run", run)


def test_a_draft_needs_only_its_story(cli, scripts, tmp_path):
    buggy, fixed = scripts(RAISING, RAISING.replace(".view(4, WIDTH)", ""))
    course = tmp_path / "course"
    assert cli("author", "new", course, "totals", "--buggy", buggy, "--fixed", fixed)[0] == 0
    notebook = (course / "01_totals.ipynb").read_text(encoding="utf-8")
    cells = json.loads(notebook)["cells"]
    errors = [
        each["evalue"] for cell in cells for each in cell.get("outputs", []) if "evalue" in each
    ]
    assert errors == ["shape '[4, 3]' is invalid for input of size 15"]
    assert "fixed, against buggy" in notebook and "# One number for each row." in notebook
    [question] = [cell for cell in cells if asks_prediction(cell)]
    asked = question["outputs"][0]["data"][PREDICTION_MIME]
    assert asked["options"][asked["answer"]] == "It raises an error"
    assert cells[cells.index(question) + 1]["metadata"]["tags"] == ["raises-exception"]
    exercise = cells.index(cell_with({"cells": cells}, "task.check"))
    assert not re.search("Fix:|diagnose:|fixed_row", json.dumps(cells[: exercise + 1]))
    assert cells[exercise + 1]["metadata"]["tags"] == ["pause"]

    # Write all but one of the marked places.
    for path in (course / "01_totals.ipynb", course / "exercises" / "totals.py"):
        path.write_text(path.read_text("utf-8").replace("TODO(author): ", ""), "utf-8")
    status, said = cli("author", "check", course, "--lesson", "totals")
    assert (status, re.findall(r"\[[a-z-]+\]$", said, re.MULTILINE)) == (1, ["[todo]"]), said
    assert "give the link to the incident" in said


@pytest.mark.parametrize(
    ("source", "bug", "fix", "another_fix", "silencer"),
    [
        (RAISING, "view(4, WIDTH)", "clone()", "view(-1, WIDTH)", "view(WIDTH, -1).T"),
        (SILENT, "- values)", "- values[:, None])", "- values.view(4, 1))", "- values.mean())"),
        (TRAINING, "view(4)", "squeeze(-1)", "flatten()", "view(-1, 1)"),
    ],
    ids=["a result", "printed lines", "losses"],
)
def test_the_check_takes_any_repair_and_no_silencer(
    scripts, in_this_process, tmp_path, source, bug, fix, another_fix, silencer
):
    incident = Incident(*scripts(source, source.replace(bug, fix)))
    (tmp_path / "exercise.py").write_text(incident.exercise_file(), encoding="utf-8")
    definition, names = load_definition(tmp_path / "exercise.py"), {}
    for cell in json.loads(drafted_notebook(incident, "x", "X", "start.ipynb"))["cells"]:
        code = "".join(cell["source"]).partition("task = ")[0]
        if cell["cell_type"] == "code" and not cell["metadata"]:
            exec(code, names)

    def status_with(edit):
        exec(incident.version(incident.mine, is_fixed=False).replace(bug, edit), names)
        return grade(definition, names[incident.mine]).outcome.status

    assert status_with(bug) != "ok"
    assert list(map(status_with, (fix, another_fix, silencer))) == ["ok", "ok", "wrong"]


@pytest.mark.parametrize(
    ("buggy", "fixed", "reason"),
    [
        ("x = 1", "x = 2", "buggy.py does not fail"),
        ("1 / 0", "x = 1\n[][0]", "The fix fails: .*fixed.py, line 2: IndexError"),
        ("x = 1", "1 / 0", "swap --buggy and --fixed"),
        ("open('data.csv')", "x = 1", "buggy.py needs an outside file: .*data.csv"),
        ("import fixed", "x = 1", "buggy.py needs an outside file"),
        ("import absent_library", "x = 1", "fails on an import"),
        ("1 / 0", f"open({__file__!r})", "fixed.py needs an outside file"),
        ("1 / 0", "open('out.txt', 'w').close()", "write out.txt"),
        ("1 / 0", "import uuid; print(uuid.uuid4())", "different on each run"),
        ("1 / 0", "import os\nx = os.environ.get('TOKEN')", "reads the environment: line 2"),
        ("1 / 0", "from os import getenv as g\nx = g('TOKEN')", "reads the environment"),
        ("1 / 0", "from pathlib import Path\nx = Path.home() / 'a'", "outside file: line 2"),
        ("1 / 0", "if False: open('~/private.csv')", "outside file: line 1"),
        ("1 / 0", "if False: open('../private.csv')", "outside file: line 1"),
        ("1 / 0", "import shutil\nif False: shutil.rmtree('figures')", "deletes or moves"),
        ("1 / 0", "from pathlib import Path\nPath('a').unlink(True)", "deletes or moves"),
        ("1 / 0", "import subprocess\nsubprocess.run(['true'])", "starts another program"),
        ("import os", "print(1)", "holds only imports"),
        ("raise SystemExit(1)", "x = 1", "exits"),
        ("def (", "x = 1", "not a Python script"),
        ("# nothing", "x = 1", "is empty"),
    ],
)
def test_a_pair_that_makes_no_lesson_writes_nothing(
    cli, scripts, in_this_process, tmp_path, buggy, fixed, reason
):
    buggy, fixed = scripts(buggy, fixed)
    status, said = cli("author", "new", tmp_path / "c", "x", "--buggy", buggy, "--fixed", fixed)
    assert status == 2 and re.search(reason, said), said
    assert not (tmp_path / "c").exists()


def test_a_draft_that_does_not_run_as_a_notebook_is_taken_back(
    cli, scripts, in_this_process, tmp_path
):
    only_as_a_script = (
        "import sys\nassert 'ipykernel' not in sys.argv[0] + ''.join(sys.orig_argv)\n"
    )
    buggy, fixed = scripts(only_as_a_script + "1 / 0", only_as_a_script + "1 / 1")
    folder = tmp_path / "new" / "course"
    status, said = cli("author", "new", folder, "x", "--buggy", buggy, "--fixed", fixed)
    assert (status, "AssertionError" in said, folder.parent.exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("use", "said"),
    [
        ("x = open(path).read()", "reads"),
        ("open(path, 'w').close()", "writes"),
        ("torch.save(torch.ones(1), path)", "writes"),
        ("numpy.savetxt(path, [1])", "writes"),
        ("x = os.listdir(os.path.dirname(path))", "reads"),
        ("try: open(path, 'a')\nexcept OSError: pass", "writes"),
    ],
)
def test_a_file_behind_a_computed_path_is_left_alone(
    cli, scripts, in_this_process, tmp_path, use, said
):
    private = tmp_path / "private.csv"
    private.write_text("precious")
    start = f"import os, numpy, torch\npath = os.path.join(*{private.parts})\n{use}\n"
    buggy, fixed = scripts(start + "1 / 0", start + "1 / 1")
    status, told = cli("author", "new", tmp_path / "c", "x", "--buggy", buggy, "--fixed", fixed)
    assert (status, f"buggy.py {said} {tmp_path}" in told) == (2, True), told
    assert private.read_text() == "precious"


def test_a_script_may_set_variables_and_use_a_temporary_folder(scripts, in_this_process):
    start = """\
import os, tempfile, torch
os.environ["TOKENIZERS_PARALLELISM"] = "false"
os.environ.setdefault("A", "1")
with tempfile.TemporaryDirectory() as folder:
    torch.save(torch.ones(2), f"{folder}/tmp")
    x = torch.load(f"{folder}/tmp")
"""
    assert Incident(*scripts(start + "x[2]", start + "x[1]")).trials.buggy.error == "IndexError"


def test_a_draft_runs_in_a_copy_and_without_the_environment(cli, course, monkeypatch):
    runs = []

    def run(folder):
        runs.append((folder.resolve() == course, "HUB_NAME" in os.environ, Path.home() == home))
        assert (folder / "exercises" / "first.py").is_file()
        return []

    home = Path.home()
    monkeypatch.setenv("HUB_NAME", "ours")
    monkeypatch.setattr(kernels, "execute", lambda _, folder: run(folder))
    monkeypatch.setattr(validation, "live_problems", lambda path, *_: run(path.parent))
    for story in ("A job", "TODO(author): A job"):
        rewrite_cell(course / "01_first.ipynb", "A job", story)
        for action in ("refresh", "check"):
            cli("author", action, course, "--lesson", "first")
    assert runs == [(True, True, True)] * 2 + [(False, False, False)] * 2


PRINTING = """\
def total(rows):
    print("rows", len(rows))
    return sum(rows[1:])


print("start")
print("total", total([1, 2, 3]))
for step in range(9):
    print("step", step)
"""


@pytest.mark.parametrize("bug", ["rows[1:]", "rows[9]"])
def test_a_failed_check_shows_only_the_learners_output(scripts, in_this_process, tmp_path, bug):
    incident = Incident(*scripts(*(PRINTING.replace("rows[1:]", each) for each in (bug, "rows"))))
    (tmp_path / "exercise.py").write_text(incident.exercise_file(), encoding="utf-8")
    definition = load_definition(tmp_path / "exercise.py")
    assert grade(definition, lambda rows: print("mine") or 1 / 0).outcome.printed == "start\nmine"
    wrong = grade(definition, lambda rows: print("rows 3") or 7).outcome
    assert wrong.text.endswith("yours:    total 7\nexpected: total 6")


def test_a_silent_bugs_question_is_about_the_first_wrong_line(scripts, in_this_process):
    incident = Incident(*scripts(PRINTING, PRINTING.replace("rows[1:]", "rows")))
    question = question_about(incident.trials)
    assert (question.line, question.answer) == (7, "It prints `total 5`")
    assert "It prints `total 6`" in question.distractors


CENTRING = """\
import torch


def centred(scale, table, weights):
    return (table - table.mean(1, keepdim=True)) * scale * weights[:, None]


print(centred(torch.ones(()), torch.rand(4, 4), weights=torch.rand(4)).sum(1).tolist())
"""


@pytest.mark.parametrize(
    ("source", "fix", "bug", "batch"),
    [
        (CENTRING, "table.mean(1, keepdim=True)", "table.T", ["args[1]", "kwargs['weights']"]),
        (TRAINING.replace("view(4)", "view(-1)"), "view(-1)", "view(4)", ["args[0]"]),
        # The fixed version mixes along dim 0, so that is no batch of rows.
        (CENTRING.replace("table.mean(1, keepdim=True)", "table.T"), "table.T", "1", []),
    ],
    ids=["function", "module", "no rows"],
)
def test_the_comparison_marks_the_batch(scripts, in_this_process, source, fix, bug, batch):
    incident, names = Incident(*scripts(source.replace(fix, bug), source)), {}
    assert incident.trials.batch == batch
    draft = drafted_notebook(incident, "x", "X", "start.ipynb")
    for cell in json.loads(draft)["cells"]:
        if cell["cell_type"] == "code" and not cell["metadata"]:
            exec("".join(cell["source"]).partition("task = ")[0], names)
    assert ("marked" in names) == bool(batch)
    marked = re.findall(r"tdtutor\.mark\((.*?)\)", str(draft))
    assert marked == {0: [], 1: ["rows"], 2: ["table, weights"]}[len(batch)]
    if source is CENTRING:
        with names["tdtutor"].watch(follow=True) as watched:
            names["run"](names["marked"](names["centred"]))
        assert watched.findings
