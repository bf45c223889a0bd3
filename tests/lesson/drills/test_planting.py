import ast
import subprocess
import sys
from collections import Counter

import pytest

from tdtutor.course.manifest import builtin_folder, load_course
from tdtutor.lesson.drills import catalogue
from tdtutor.lesson.drills.notebook import notebook_of, program_cells
from tdtutor.lesson.drills.operators import KINDS
from tdtutor.lesson.drills.planting import possible_bugs
from tdtutor.lesson.drills.sizes import sizes_of
from tdtutor.lesson.drills.symptoms import complaints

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
        ("opt", "opt.zero_grad()\n    opt.step()", "diff", ""),
        ("input_ids", "return input_ids[:, 1:]", "shift", "return input_ids[:, :-1]"),
        ("td", 'return td["next", "obs"]', "key", 'return td["obs"]'),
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
        ("td", 'mark(td, ends=td["next", "done"])', "episode"),
    ],
)
def test_an_edit_that_would_leave_a_trace_is_not_made(arguments, body, kind):
    assert planted(body, kind, arguments) == []


def test_the_course_has_enough_drills_of_every_kind():
    assert LEFT_OUT == []
    assert len({drill.planted for drill in DRILLS}) == len(DRILLS) >= 150
    assert sum(drill.is_silent for drill in DRILLS) >= len(DRILLS) / 2
    rules = [rule for lesson in COURSE.lessons for rule in lesson.rules]
    taught = {rule.removesuffix("/*") for rule in rules if rule.endswith("/*")}
    assert {drill.bug.kind for drill in DRILLS} == set(KINDS) >= taught
    lengths = [source.count("\n") for source in {drill.source for drill in DRILLS}]
    assert len(lengths) >= 8 and 60 <= min(lengths) <= max(lengths) <= 200


def test_each_kind_comes_from_three_programs():
    programs = Counter(kind for kind, _ in {(drill.bug.kind, drill.program) for drill in DRILLS})
    assert {kind: count for kind, count in programs.items() if count < 3} == {}


def test_a_programs_sizes_all_differ():
    for source in {drill.source for drill in DRILLS}:
        sizes = [size for _, size in sizes_of(source)]
        assert len(set(sizes)) == len(sizes) >= 3


def test_each_silent_symptom_is_a_curve():
    assert all(len(drill.symptom.now) >= 3 for drill in DRILLS if drill.is_silent)


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        ({"reward": [0.5]}, ["reward"]),
        ({"reward": [2.0]}, []),
        ({"reward": [2.0], "length": [2.0]}, []),
        ({"loss": [0.1]}, []),
        ({"loss": [0.1], "reward": [0.5]}, ["reward"]),
        ({"loss": [float("nan")]}, ["loss"]),
        ({"length": [2.0]}, ["length"]),
    ],
)
def test_a_symptom_is_a_change_for_the_worse(now, expected):
    before = {"reward": [1.0], "loss": [1.0], "length": [1.0]}
    assert complaints(before, before | now) == expected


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


def test_notebooks_of_one_program_differ_only_in_symptom_id_and_planted_cell(monkeypatch):
    monkeypatch.setattr("tdtutor.lesson.drills.complaint._curves", lambda symptom: "")
    first_of = {}
    for drill in DRILLS:
        cells = program_cells(drill.planted)
        assert ast.dump(ast.parse("\n".join(cells))) == ast.dump(
            ast.Module(ast.parse(drill.planted).body[1:], [])
        )
        notebook = notebook_of(drill)
        first = first_of.setdefault((drill.program, drill.is_silent), notebook)
        assert notebook["metadata"] == first["metadata"]
        others = list(zip(notebook["cells"], first["cells"], strict=True))[2:]
        assert sum(one != other for one, other in others) <= 2
        assert "site-packages" not in str(notebook)
