"""Use tdtutor as a lead and a learner do, and keep what it wrote.

Run once at a release, with that release's code on the path: `python store.py NEW_FOLDER`.
"""

import contextlib
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import nbformat

import tdtutor
from tdtutor.cli import main
from tdtutor.course.workspace import Workspace
from tdtutor.server.routes import Actions

NOTE = "My own note."
TOOLKIT_CELL = """\
from tdtutor import check_batch, show, watch

rows = torch.arange(12.0).view(3, 4)
leak = check_batch(lambda x: x.reshape(4, 3).sum(0), rows, groups=["a", "a", "b"])
with watch(values=True) as seen:
    rows[:, 0] - rows[:, :1]
print(leak.judged, len(leak.findings), len(seen.findings), seen.findings[0].lesson)
show([{"x": rows}, {"x": rows}, {"x": rows.T}])"""
DRILL = '''\
"""Fit a line."""

import torch


def loss_of(model, inputs, targets):
    return (model(inputs).squeeze(-1) - targets).square().mean()


def main(seed):
    torch.manual_seed(seed)
    inputs, model = torch.randn(8, 2), torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    losses = []
    for _ in range(10):
        loss = loss_of(model, inputs, inputs[:, 0])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return {"loss": losses}
'''
SCRIPT = """\
import torch


def test_step():
    values, returns = torch.nn.Linear(2, 1)(torch.ones(4, 2)), torch.rand(4)
    errors = values - returns
    best = torch.rand(16, 3).amax(0)
    return errors.mean() + torch.rand(16) + best


if __name__ == "__main__":
    test_step()
"""


def cli(*args):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main(list(args)) == 0, printed.getvalue()
    return printed.getvalue()


def edit(path, change):
    notebook = nbformat.read(path, 4)
    change(notebook.cells)
    nbformat.write(notebook, path)


def add_note(path):
    edit(path, lambda cells: cells.append(nbformat.v4.new_markdown_cell(NOTE)))


def replace_in(path, old, new):
    Path(path).write_text(Path(path).read_text().replace(old, new))


def write_team_course():
    cli("author", "new", "team_course", "first")
    with open("team_course/course.toml", "a") as manifest:
        manifest.write('part = "Basics"\nrules = ["broadcast/*"]\n\n')
        manifest.write('[[paths]]\ntitle = "In a hurry"\nlessons = ["first"]\n')
    cell = nbformat.v4.new_code_cell(TOOLKIT_CELL)
    edit("team_course/01_first.ipynb", lambda cells: cells.insert(-2, cell))
    Path("team_course/drills").mkdir()
    Path("team_course/drills/line.py").write_text(DRILL)
    cli("author", "refresh", "team_course")


def revise_team_course():
    """The exercise gets another id, and the drill another program."""
    Path("team_course/exercises/first.py").rename("team_course/exercises/centring.py")
    replace_in("team_course/01_first.ipynb", r"exercise(\"first\")", r"exercise(\"centring\")")
    replace_in("team_course/course.toml", "minutes =", 'exercises = ["centring"]\nminutes =')
    replace_in("team_course/drills/line.py", "range(10)", "range(12)")
    cli("author", "refresh", "team_course")
    cli("author", "check", "team_course")


def take_lesson(folder, notebook, lesson, path):
    """Answer the first question, fail once, take a hint, pass, and leave a note."""
    cells = nbformat.read(f"{folder}/{notebook}", 4).cells
    pause = next(cell for cell in cells if cell.cell_type == "code" and "predict(" in cell.source)
    with contextlib.chdir(folder):
        eval(pause.source, {"predict": tdtutor.predict}).choose("B")
        task = tdtutor.exercise(lesson)
        task.check(lambda *inputs: None)
        task.hint()
        assert task.check(task.reference).passed
    add_note(f"{folder}/{notebook}")
    server = Actions(Workspace(Path(folder).resolve()))
    bookmark = {"passed": [pause.id], "answered": [pause.id], "everything": False}
    bookmark |= {"copy": server.status()["notebooks"][notebook]["copy"], "place": pause.id}
    server.bookmark({"path": notebook, "bookmark": bookmark})
    server.choose_path({"title": path})


def take_drill(folder, program=None, kind="broadcast"):
    """Take a hint and fail once. With the sound program, then pass."""
    notebook = cli("drill", "--workspace", folder, "--seed", "1", "--kind", kind).splitlines()[-1]
    add_note(notebook)
    drill_id = nbformat.read(notebook, 4).cells[1].source.split('drill("')[1].split('"')[0]
    with contextlib.chdir(Path(notebook).parent):
        drill = tdtutor.drill(drill_id)
        drill.hint()
        drill.check(lambda seed: {"loss": 0})
        if program:
            exec(program, names := {})
            assert drill.check(names["main"]).passed


def write_workspaces():
    cli("start", "--prepare-only", "--workspace", "workspace")
    take_lesson("workspace", "01_batch_dims.ipynb", "batch_dims", "Reinforcement learning")
    add_note("workspace/02_last_batch.ipynb")
    add_note("workspace/03_collate_kwargs.ipynb")
    cli("reset", "collate_kwargs", "--workspace", "workspace")
    take_drill("workspace", kind="padding")

    team = ("start", "--prepare-only", "--workspace", "team_workspace", "--course", "team_course")
    cli(*team)
    take_lesson("team_workspace", "01_first.ipynb", "first", "In a hurry")
    take_drill("team_workspace", DRILL)
    revise_team_course()
    assert "newer one" in cli(*team)


def write_findings(release):
    (release / "train.txt").write_text(SCRIPT)
    Path("train.py").write_text(SCRIPT)
    run = ["tdtutor", "run", "--watch", "--json", release / "run.json", "train.py"]
    test = ["pytest", "--tdtutor-strict", "--tdtutor-json", release / "pytest.json", "train.py"]
    for command in (run, test):
        assert subprocess.run([sys.executable, "-m", *command]).returncode == 1


def anonymous(entry):
    if "__pycache__" in entry.name:
        return None
    return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)


def store(release):
    write_team_course()
    write_workspaces()
    write_findings(release)
    for prefix, folder in [("", "workspace"), ("team_", "team_workspace")]:
        (release / f"{prefix}list.json").write_text(cli("list", "--json", "--workspace", folder))
        (release / f"{prefix}report.json").write_text(cli("report", folder, "--format", "json"))
    course = json.dumps(str(Path("team_course").resolve()))
    replace_in("team_workspace/.tdtutor/workspace.json", course, '"COURSE_FOLDER"')
    with tarfile.open(release / "stored.tar.xz", "w:xz") as archive:
        for folder in ("team_course", "team_workspace", "workspace"):
            archive.add(folder, filter=anonymous)


if __name__ == "__main__":
    release = Path(sys.argv[1]).resolve()
    release.mkdir()
    os.environ["LOGNAME"] = "learner1"
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        store(release)
