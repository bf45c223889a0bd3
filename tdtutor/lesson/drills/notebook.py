"""Write a drill as a notebook. Only the symptom and the planted line tell two of them apart."""

import ast
import re
from contextlib import suppress
from itertools import count, pairwise
from pathlib import Path

from tdtutor.course.files import write_whole
from tdtutor.course.manifest import Course
from tdtutor.course.notebooks import Cell, Notebook, notebook_bytes
from tdtutor.course.strength import Attempt
from tdtutor.course.workspace import Workspace
from tdtutor.errors import UserError
from tdtutor.lesson.drills import catalogue
from tdtutor.lesson.drills.catalogue import Drill
from tdtutor.lesson.drills.choosing import choose
from tdtutor.lesson.drills.complaint import complaint

PRACTICE = "practice"

_TASK = """\
One bug has crept in. The docstrings say what the program is meant to do. Run its cells, but do \
not study them yet: let the six steps below tell you which lines to read."""
_SETUP = """\
import torch
import torchrl.modules

import tdtutor
from tdtutor import check_batch, check_env, diagnose, follow, show, watch

drill = tdtutor.drill("{id}")
torchrl.logger.setLevel("WARNING")
torch.set_num_threads(1)
%xmode Plain
%colors nocolor"""
_REPEAT = """\
## 1. Make it repeat

Run this twice. Does it go wrong in the same way? Which figures changed, and from which step? \
The code behind a figure that did not change is probably sound."""
_SHRINK = """\
## 2. Shrink it

Give a size from the program's first cell a smaller value here, and compare again: last week's \
curves are drawn at your sizes. A cut that keeps the symptom clears the code that it skips, and \
one that loses it is a clue. Running the program's first cell again puts the sizes back."""
_SIGNS = """\
## 3. Read its vital signs

A vital sign is a number whose healthy value you know beforehand. The first loss over `n` \
classes is near `log(n)`. A probability lies between 0 and 1. A loss that falls while held-out \
results get worse has seen the answer. The gradient's norm, below, should not vanish, jump or \
grow at every step."""
_NORMS = """\
from torch.optim.optimizer import register_optimizer_step_pre_hook


def note_norm(optimizer, *_):
    grads = [p.grad for group in optimizer.param_groups for p in group["params"]]
    norms.append(torch.nn.utils.get_total_norm([g for g in grads if g is not None]))


norms = []
with register_optimizer_step_pre_hook(note_norm):
    main(0)
print("The gradient's norm, step by step:", *(f"{norm:.2g}" for norm in norms[:12]))"""
_REPEAT_ERROR = """\
## 1. Make it repeat

Run this, and find the program's last line in the traceback. That is where the bug showed, which \
may be far from where it is. Then run `diagnose()` in a new cell. If you can now say why it \
failed, go to step 6."""
_SHRINK_ERROR = """\
## 2. Shrink it

Give a size from the program's first cell another value here, and run `main(0)` again. Does the \
error stay? A number in its message that moves with a size tells you which dim it is. Running \
the program's first cell again puts the sizes back."""
_SIGNS_ERROR = """\
## 3. Read its vital signs

For an error, these are shapes, dtypes and keys. Write down what the failing function should be \
given, and then look at what it was given last."""
_HYPOTHESIS = """\
## 4. State a hypothesis, and try to refute it

Write down a cause, and a result that would rule it out. Then run the smallest experiment that \
could give that result. `inputs = drill.inputs(f)` gets you a real batch: the arguments that a \
function or method `f` has in `main(0)`, by name.

| If you suspect that | Try |
|:--|:--|
| A shape broadcasts, a NaN appears, or rows meet somewhere | \
`with watch(values=True, follow=True) as seen: main(0)`, then `seen` |
| `f` lets one row affect another | `check_batch(f, *inputs.values())` |
| Padding counts | Add `mask=inputs["mask"]`, or whichever is true on real positions |
| Something crosses the end of an episode or document | Add `ends=`, true on each last step |
| Groups are mixed up | Add `groups=torch.arange(rows) // group_size` |
| A step reads a later one | Add `causal=True` |
| An env breaks its specs, or reuses an array | `check_env(env)` |
| `f` computes the wrong thing | Call it on two or three rows that you can work out by hand |"""
_BISECT = """\
## 5. Bisect

No suspect yet? Pick a function halfway between the data and the symptom, and look at \
`drill.inputs(f)`, or at `show(drill.inputs(f))` for the shapes. If they are right, the bug comes \
later. Halve again, down to one line."""
_FIX = """\
## 6. Fix it, and keep a test

Edit the program's cell, and run that cell again. The check runs your `main` on other seeds and \
at other sizes, against last week's. If you are stuck, it offers hints."""
_KEEP = """\
Now turn your experiment into a test with an `assert`. It should pass with your fix, and fail \
when the bug is put back."""
_TEST = """\
def test_the_fix():
    pass


drill.check_test(test_the_fix)"""
_FOR_A_CURVE = [
    ("markdown", _REPEAT),
    ("code", "drill.compare(main(0))"),
    ("markdown", _SHRINK),
    ("code", "# Set a size, and then: drill.compare(main(0))"),
    ("markdown", _SIGNS),
    ("code", _NORMS),
]
_FOR_AN_ERROR = [
    ("markdown", _REPEAT_ERROR),
    ("code", "drill.compare(main(0))"),
    ("markdown", _SHRINK_ERROR),
    ("code", "# Set a size, and then: main(0)"),
    ("markdown", _SIGNS_ERROR),
    ("code", "# show(drill.inputs(the_failing_function))"),
]
_FOR_BOTH = [
    ("markdown", _HYPOTHESIS),
    ("code", "# Hypothesis:\n# It is refuted if:"),
    ("markdown", _BISECT),
    ("code", ""),
    ("markdown", _FIX),
    ("code", "drill.check(main)"),
    ("markdown", _KEEP),
    ("code", _TEST),
]


def write_drill(
    course: Course, workspace: Workspace, seed: int | None = None, kind: str | None = None
) -> Path:
    return write_notebook(choose(course, workspace, seed, kind), workspace)


def notebooks_in(workspace: Workspace) -> list[Path]:
    """Oldest first."""
    paths = (workspace.folder / PRACTICE).glob("drill_*.ipynb")
    return sorted(paths, key=lambda path: (len(path.name), path.name))


def summary_of(path: Path, workspace: Workspace, attempts: dict[str, Attempt]) -> str:
    """A notebook's program, and how far the learner got. It does not give the kind away."""
    with suppress(OSError, UserError):
        found = re.search(rb'tdtutor\.drill\(\\"(\w+)', path.read_bytes())
        if found and (drill := catalogue.kept(found[1].decode(), workspace)):
            ending = attempts[drill.id].ending if drill.id in attempts else ""
            state = {"passed": "solved", "solution": "gave up"}.get(ending, "not solved yet")
            return f"{drill.program} · {state}"
    return ""


def notebook_for(drill: Drill, workspace: Workspace) -> Path:
    """The notebook in which the learner has this drill already, or else a new one."""
    paths = reversed(notebooks_in(workspace))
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
    message, attachments = complaint(drill.symptom)
    texts = [
        ("markdown", f"# Drill\n\n{about}\n\n{message}\n\n{_TASK}"),
        ("code", _SETUP.format(id=drill.id)),
        ("markdown", "## The program"),
        *(("code", cell) for cell in program_cells(drill.planted)),
        *(_FOR_A_CURVE if drill.is_silent else _FOR_AN_ERROR),
        *_FOR_BOTH,
    ]
    first, *rest = (_cell(number, *text) for number, text in enumerate(texts))
    kernel = {"display_name": "Python 3", "language": "python", "name": "python3"}
    return {
        "cells": [first | attachments, *rest],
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


def _cell(number: int, cell_type: str, source: str) -> Cell:
    cell: Cell = {"cell_type": cell_type, "id": f"cell-{number}", "metadata": {}}
    cell["source"] = source.splitlines(keepends=True)
    return cell | ({"execution_count": None, "outputs": []} if cell_type == "code" else {})
