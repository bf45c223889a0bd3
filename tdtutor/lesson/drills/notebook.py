"""Write a drill as a notebook. Only the symptom and the planted line tell two of them apart."""

import ast
from itertools import count, pairwise
from pathlib import Path

from tdtutor.course.files import write_whole
from tdtutor.course.manifest import Course
from tdtutor.course.notebooks import Cell, Notebook, notebook_bytes
from tdtutor.course.workspace import Workspace
from tdtutor.lesson.drills import catalogue
from tdtutor.lesson.drills.catalogue import Drill, Symptom
from tdtutor.lesson.drills.choosing import choose

PRACTICE = "practice"

_TASK = """\
One bug has crept in. Find it and mend it: edit the program's cell, run that cell again, and run \
the check at the end. The docstrings say what the program is meant to do."""
_SETUP = """\
import torch
import torchrl.modules

import tdtutor
from tdtutor import check_batch, check_env, diagnose, show, watch

drill = tdtutor.drill("{id}")
torchrl.logger.setLevel("WARNING")
torch.set_num_threads(1)
%xmode Plain
%colors nocolor"""
_INVESTIGATE = """\
## Investigate

Add prints, call any function on inputs of your own, or reach for a tool:

| To see | Run |
|:--|:--|
| Why the last error happened | `diagnose()` |
| Shape bugs and NaNs that raise nothing | `with watch(values=True) as seen: main(0)`, then `seen` |
| The keys, shapes and dtypes of a value | `show(value)` |
| Whether rows of a batch affect each other | `check_batch(function, *inputs)` |
| Whether an env keeps to its specs | `check_env(env)` |"""
_CHECK = """\
## Check your repair

The check runs your `main` on several seeds, and compares its figures with those from before the \
bug. Any repair that brings them back passes. If you are stuck, it offers hints."""


def write_drill(
    course: Course, workspace: Workspace, seed: int | None = None, kind: str | None = None
) -> Path:
    return write_notebook(choose(course, workspace, seed, kind), workspace)


def notebook_for(drill: Drill, workspace: Workspace) -> Path:
    """The notebook in which the learner has this drill already, or else a new one."""
    paths = sorted((workspace.folder / PRACTICE).glob("drill_*.ipynb"), reverse=True)
    begun = (path for path in paths if drill.id.encode() in path.read_bytes())
    return next(begun, None) or write_notebook(drill, workspace)


def write_notebook(drill: Drill, workspace: Workspace) -> Path:
    """Always to a new file."""
    catalogue.keep(drill, workspace)
    folder = workspace.folder / PRACTICE
    folder.mkdir(exist_ok=True)
    for number in count(len(list(folder.glob("drill_*.ipynb"))) + 1):
        path = folder / f"drill_{number:03}.ipynb"
        try:
            path.touch(exist_ok=False)  # so that no other process takes the name
            break
        except FileExistsError:
            continue
    try:
        write_whole(path, notebook_bytes(notebook_of(drill)))
    except BaseException:
        path.unlink()
        raise
    return path


def notebook_of(drill: Drill) -> Notebook:
    about = ast.get_docstring(ast.parse(drill.source))
    texts = [
        ("markdown", f"# Drill\n\n{about}\n\n{_report(drill.symptom)}\n\n{_TASK}"),
        ("code", _SETUP.format(id=drill.id)),
        ("markdown", "## The program"),
        *(("code", cell) for cell in program_cells(drill.planted)),
        ("markdown", "## See it go wrong"),
        ("code", "figures = main(0)\ndrill.compare(figures)"),
        ("markdown", _INVESTIGATE),
        ("code", ""),
        ("markdown", _CHECK),
        ("code", "drill.check(main)"),
    ]
    kernel = {"display_name": "Python 3", "language": "python", "name": "python3"}
    return {
        "cells": [_cell(number, *text) for number, text in enumerate(texts)],
        "metadata": {"kernelspec": kernel, "language_info": {"name": "python"}},
        "nbformat": 4,
        "nbformat_minor": 5,
    }


def program_cells(source: str) -> list[str]:
    """A cell for each function and class, and for what lies between them, less the docstring."""
    lines = source.split("\n")
    docstring, *body = ast.parse(source).body
    cuts = {docstring.end_lineno or 0, len(lines)}
    for earlier, later in pairwise(body):
        if any(isinstance(each, ast.FunctionDef | ast.ClassDef) for each in (earlier, later)):
            cuts.add(earlier.end_lineno or 0)
    return ["\n".join(lines[start:end]).strip() for start, end in pairwise(sorted(cuts))]


def _report(symptom: Symptom) -> str:
    if symptom.error:
        quoted = "\n".join(f">     {line}" for line in symptom.error.split("\n"))
        return f"A colleague writes:\n\n> This ran last week. Now it stops with:\n>\n{quoted}"
    rows = {"last week": symptom.before, "now": symptom.now}
    width = max(len(value) for values in rows.values() for value in values) + 2
    table = "\n".join(
        f">     {label:<9}" + "".join(f"{value:>{width}}" for value in values)
        for label, values in rows.items()
    )
    span = ", from the start of a run to its end" if len(symptom.before) > 1 else ""
    return (
        "A colleague writes:\n\n> It runs with no error, but the numbers are off, with the same "
        f"seed and settings. Here is **{symptom.figure}**{span}:\n>\n{table}"
    )


def _cell(number: int, cell_type: str, source: str) -> Cell:
    cell: Cell = {"cell_type": cell_type, "id": f"cell-{number}", "metadata": {}}
    cell["source"] = source.splitlines(keepends=True)
    return cell | ({"execution_count": None, "outputs": []} if cell_type == "code" else {})
