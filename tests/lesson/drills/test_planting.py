import ast
import subprocess
import sys

import pytest

from tdtutor.course.manifest import builtin_folder, load_course
from tdtutor.lesson.drills import catalogue
from tdtutor.lesson.drills.notebook import notebook_of, program_cells
from tdtutor.lesson.drills.operators import KINDS
from tdtutor.lesson.drills.planting import possible_bugs

COURSE = load_course(builtin_folder())
DRILLS, LEFT_OUT = catalogue.course_drills(COURSE)


def planted(body, kind, arguments="x, y"):
    source = f"def f({arguments}):\n    {body}\n"
    return [bug.planted.strip() for _, bug in possible_bugs(source) if bug.kind == kind]


@pytest.mark.parametrize(
    ("arguments", "body", "kind", "expected"),
    [
        ("x", "return F.softmax(x,  axis=-1)", "axis", "return F.softmax(x,  axis=0)"),
        (
            "x, n",
            "return 'é', (x + 1).repeat_interleave(n)",
            "group",
            "return 'é', (x + 1).repeat(n)",
        ),
        (
            "x, pad_mask",
            "return (pad_mask * x).sum(1), pad_mask",
            "padding",
            "return x.sum(1), pad_mask",
        ),
        ("x, y", "return x / (y.std() + 1e-8)", "nan", "return x / y.std()"),
        ("x, y", "return 2 * (x - y).squeeze(-1)", "broadcast", "return 2 * (x - y)"),
        (
            "x, batch_size",
            "return x[range(len(x))], batch_size",
            "last-batch",
            "return x[range(batch_size)], batch_size",
        ),
        ("h, dones", "h = h * (1 - dones)\n    return h, dones", "recurrent", ""),
    ],
)
def test_an_operator_bites_on_other_peoples_spelling(arguments, body, kind, expected):
    assert expected in planted(body, kind, arguments)


@pytest.mark.parametrize(
    ("arguments", "body", "kind"),
    [
        ("x, mask", "return x * mask", "padding"),
        ("x", "return x.clone()  # the env reuses it", "alias"),
        ("x", "# The env reuses it.\n    return x.clone()", "alias"),
        ("td", 'done = td["done"]\n    return done', "episode"),
    ],
)
def test_an_edit_that_would_leave_a_trace_is_not_made(arguments, body, kind):
    assert planted(body, kind, arguments) == []


def test_the_course_has_enough_drills_of_every_kind():
    assert LEFT_OUT == []
    assert len({drill.planted for drill in DRILLS}) == len(DRILLS) >= 150
    assert sum(drill.is_silent for drill in DRILLS) >= len(DRILLS) / 2
    taught = {rule.partition("/")[0] for lesson in COURSE.lessons for rule in lesson.rules}
    assert {drill.bug.kind for drill in DRILLS} == set(KINDS) >= taught
    lengths = [source.count("\n") for source in {drill.source for drill in DRILLS}]
    assert len(lengths) >= 8 and 60 <= min(lengths) <= max(lengths) <= 200


@pytest.mark.parametrize("program", catalogue.programs(COURSE), ids=lambda path: path.stem)
def test_each_stored_bug_is_one_that_the_operators_plant(program):
    possible = {bug for _, bug in possible_bugs(catalogue.read_program(program))}
    assert {drill.bug for drill in catalogue.read_drills(program)} <= possible


def test_no_planted_line_stands_out_to_a_linter_or_a_formatter(tmp_path):
    pytest.importorskip("ruff")
    for drill in DRILLS:
        (tmp_path / f"{drill.program}_{drill.id}.py").write_text(drill.planted, encoding="utf-8")
    for job in (["check", "--select", "E,F,B"], ["format", "--diff"]):
        command = [sys.executable, "-m", "ruff", *job, "--isolated", "--line-length=100", "-n", "."]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout


def test_notebooks_of_one_program_differ_only_in_symptom_id_and_planted_cell():
    first_of = {}
    for drill in DRILLS:
        cells = program_cells(drill.planted)
        assert ast.dump(ast.parse("\n".join(cells))) == ast.dump(
            ast.Module(ast.parse(drill.planted).body[1:], [])
        )
        notebook = notebook_of(drill)
        first = first_of.setdefault(drill.program, notebook)
        assert notebook["metadata"] == first["metadata"]
        others = list(zip(notebook["cells"], first["cells"], strict=True))[2:]
        assert sum(one != other for one, other in others) <= 2
        assert "site-packages" not in str(notebook)
