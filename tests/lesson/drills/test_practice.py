import base64
import json
import subprocess
import sys
from collections import Counter
from itertools import pairwise
from pathlib import Path

import nbformat
import pytest

import tdtutor
from tdtutor.course.manifest import builtin_folder, load_course
from tdtutor.course.strength import drill_attempts, strengths
from tdtutor.course.workspace import Workspace
from tdtutor.errors import UserError
from tdtutor.lesson.drills import behaviour, catalogue, choosing, notebook

BUILTIN = load_course(builtin_folder())


@pytest.fixture
def new_drill(cli, tmp_path):
    def write(*args, workspace="mine"):
        status, printed = cli("drill", "--workspace", tmp_path / workspace, *args)
        assert status == 0, printed
        return Path(printed.splitlines()[-1])

    return write


@pytest.fixture
def learner(tmp_path):
    (tmp_path / "mine").mkdir()
    return Workspace(tmp_path / "mine")


@pytest.fixture
def drill(course, program, new_drill, monkeypatch):
    monkeypatch.chdir(new_drill("--course", course).parent)
    return catalogue.read_drills(program)[0]


def solve(workspace, *lessons):
    for lesson in lessons:
        workspace.record("check", lesson=lesson, exercise=lesson, passed=True)


def main_of(source):
    return behaviour.load(source)["main"]


def steps(tmp_path):
    return [each["step"] for each in Workspace(tmp_path / "mine").log().events if "step" in each]


def test_a_seed_gives_the_same_notebook_whatever_the_progress(new_drill, tmp_path):
    first = new_drill("--seed", 7)
    solve(Workspace(tmp_path / "mine"), "aliasing")
    again, elsewhere = new_drill("--seed", 7), new_drill("--seed", 7, workspace="yours")
    assert first.read_bytes() == again.read_bytes() == elsewhere.read_bytes()
    assert new_drill("--seed", 8).read_bytes() != first.read_bytes()


def test_a_learners_notebook_is_never_overwritten(new_drill):
    first, second = new_drill(), new_drill()
    first.unlink()
    second.write_text("my work")
    assert new_drill() != second and second.read_text() == "my work"


def test_the_command_loads_no_torch(tmp_path):
    script = "import sys, tdtutor.cli as c; c.main(sys.argv[1:]); assert 'torch' not in sys.modules"
    command = [sys.executable, "-c", script, "drill", "--workspace", tmp_path / "mine"]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert json.loads(Path(printed.splitlines()[-1]).read_bytes())["cells"]


def test_a_kind_is_named_by_its_family_or_its_lesson(learner):
    by_family = choosing.choose(BUILTIN, learner, 3, "alias")
    assert by_family.bug.kind == "alias"
    assert choosing.choose(BUILTIN, learner, 3, "aliasing") == by_family
    with pytest.raises(UserError, match="Did you mean 'padding'"):
        choosing.choose(BUILTIN, learner, None, "pading")


def test_a_course_without_drills_says_how_to_add_them(cli, course, tmp_path):
    status, printed = cli("drill", "--course", course, "--workspace", tmp_path / "mine")
    assert status == 2 and "drills/ folder" in printed and not (tmp_path / "mine").exists()


def test_drills_come_from_solved_lessons_and_favour_missed_kinds(learner, monkeypatch):
    monkeypatch.setattr(choosing, "random", choosing.random.Random(0))

    def kinds(draws):
        return Counter(choosing.choose(BUILTIN, learner, None, None).bug.kind for _ in range(draws))

    assert set(kinds(15)) <= {"batch-size", "last-batch", "api"}
    solve(learner, "aliasing", "silent_broadcast")
    learner.record("drill", drill="a", kind="alias", step="solution")
    learner.record("drill", drill="b", kind="broadcast", step="passed")
    drawn = kinds(40)
    assert set(drawn) == {"alias", "broadcast"} and drawn["alias"] > 2 * drawn["broadcast"]


def test_no_program_returns_while_another_is_unseen(learner):
    opening = {"batch-size", "last-batch", "api"}
    drills = catalogue.course_drills(BUILTIN)[0]
    programs = {drill.program for drill in drills if drill.bug.kind in opening}
    given = []
    for _ in programs:
        given.append(choosing.choose(BUILTIN, learner, None, None))
        catalogue.keep(given[-1], learner)
    assert len(programs) >= 5 and {drill.program for drill in given} == programs
    assert given[0].is_silent


def test_most_drills_are_silent_and_no_kind_comes_twice_running(learner, monkeypatch):
    monkeypatch.setattr(choosing, "random", choosing.random.Random(0))
    solve(learner, *(lesson.id for lesson in BUILTIN.lessons))
    given = []
    for _ in range(12):
        given.append(choosing.choose(BUILTIN, learner, None, None))
        catalogue.keep(given[-1], learner)
    assert sum(drill.is_silent for drill in given) >= 9
    assert all(one.bug.kind != other.bug.kind for one, other in pairwise(given))


def test_the_notebook_opens_with_the_curve(drill):
    [path] = Path().glob("*.ipynb")
    first = nbformat.read(path, 4).cells[0]
    assert "the **loss** used to end at" in first.source
    assert "(attachment:symptom.png)" in first.source
    assert base64.b64decode(first.attachments["symptom.png"]["image/png"]).startswith(b"\x89PNG")


def test_a_notebooks_summary_says_whether_it_is_solved(drill, tmp_path):
    workspace = Workspace(tmp_path / "mine")
    Path("Untitled.ipynb").touch()
    [path] = notebook.notebooks_in(workspace)
    assert notebook.summary_of(path, workspace, {}) == "line · not solved yet"
    tdtutor.drill(drill.id).check(main_of(drill.source))
    attempts = drill_attempts(workspace.log().events)
    assert notebook.summary_of(path, workspace, attempts) == "line · solved"


def test_a_shrunk_run_is_compared_at_its_own_sizes_and_checked_at_the_usual_ones(drill):
    names = behaviour.load(drill.source) | {"drill": tdtutor.drill(drill.id), "STEPS": 2}
    exec(drill.source.replace("STEPS = 10", ""), names)
    _, before, now = repr(eval("drill.compare(main(0))", names)).splitlines()
    assert before.split()[2:] == now.split()[1:] and len(now.split()) == 3
    assert names["drill"].check(names["main"]) and names["STEPS"] == 2


def test_a_functions_inputs_can_be_had(drill):
    program = behaviour.load(drill.planted)
    inputs = tdtutor.drill(drill.id).inputs(program["loss_of"])
    assert list(inputs) == ["model", "inputs", "targets"] and inputs["inputs"].shape == (8, 2)
    with pytest.raises(UserError, match="one of the program's functions"):
        tdtutor.drill(drill.id).inputs(3)


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ("assert helper() == 0", "✓ The test passes now"),
        ("assert helper() >= 0", "passes even with the bug"),
        ("assert helper() == 1", "fails on your program"),
    ],
)
def test_a_kept_test_must_fail_with_the_bug(drill, body, verdict):
    names = behaviour.load(drill.source)
    exec("def helper():\n return loss_of(abs, torch.eye(2)[:, :1], torch.eye(2)[0])", names)
    exec(f"def test():\n {body}", names)
    assert verdict in repr(tdtutor.drill(drill.id).check_test(names["test"]))


def test_a_drill_from_first_check_to_debrief(drill, tmp_path):
    practice = tdtutor.drill(drill.id)
    untouched = practice.check(main_of(drill.planted))
    assert not untouched and "still behaves as reported" in repr(untouched)
    assert steps(tmp_path) == []

    deleted = practice.check(main_of(drill.planted.replace("optimizer.step()", "pass")))
    assert not deleted and "last week" in repr(deleted)
    assert "loss_of" not in repr(practice.hint())
    assert "`loss_of`" in repr(practice.hint())
    assert drill.bug.planted.strip() in repr(tdtutor.drill(drill.id).hint())

    fixed = practice.check(main_of(drill.planted.replace("- targets", "- targets[:, None]")))
    assert fixed and f"+ {drill.bug.sound.strip()}" in repr(fixed)
    assert "names the faulty line:\nwith watch(values=True) as seen:" in repr(fixed)
    assert 'href="../01_first.ipynb"' in fixed.html()
    assert steps(tmp_path) == ["failed", "hint", "hint", "hint", "passed"]
    assert strengths(Workspace(tmp_path / "mine").log().events)["broadcast"].solved == 1


@pytest.mark.parametrize(
    ("program", "sound", "shown"),
    [
        ("world_model_kiln", '"gas": torch.tensor([0.0])', "Print `row['gas']` after that line"),
        ("packed_pretraining", "unscale_", "Print the gradient's norm"),
        ("dqn_warehouse", "keepdim=True", "With the bug"),
    ],
)
def test_a_debrief_shows_an_experiment_and_the_data(program, sound, shown):
    drills = catalogue.read_drills(BUILTIN.folder / "drills" / f"{program}.py")
    drill = next(each for each in drills if sound in each.bug.sound)
    assert shown in repr(tdtutor.drill(drill.id).solution())


def test_a_failed_check_names_the_learners_error(drill):
    verdict = tdtutor.drill(drill.id).check(main_of(drill.planted.replace("- targets", "- goals")))
    assert "fails in `loss_of`" in repr(verdict) and "NameError" in repr(verdict)


def test_a_drill_outlives_its_program(drill, tmp_path):
    (tmp_path / "mine" / "drills" / "line.py").unlink()
    assert tdtutor.drill(drill.id).check(main_of(drill.source))
    with pytest.raises(UserError, match="has no drill"):
        tdtutor.drill("0123456789ab")
