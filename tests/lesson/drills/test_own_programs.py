import pytest

from tdtutor.course.manifest import load_course
from tdtutor.lesson.drills import catalogue, proving


def problems(job, course):
    return list(job(load_course(course)))


def test_a_teams_program_gives_drills_that_are_proved(course, program):
    drill, other = catalogue.read_drills(program)
    assert (other.bug.kind, other.bug.sound.strip()) == ("diff", "optimizer.zero_grad()")
    assert (drill.bug.kind, drill.bug.function, drill.bug.line) == ("broadcast", "loss_of", 9)
    assert problems(proving.prove, course) == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_saving_it_on_windows_changes_no_drill(program, encoding):
    before = catalogue.read_drills(program)
    program.write_text(program.read_text(), encoding=encoding, newline="\r\n")
    assert catalogue.read_drills(program) == before


@pytest.mark.parametrize(
    ("old", "new", "advice"),
    [
        ('"""Fit a line."""', "", "no docstring"),
        ("STEPS = 10", "STEPS = (", "does not load"),
        ("import torch", "import torch, nothing_like_it", "nothing_like_it"),
        ("def main", "def train", "must define `main(seed)`"),
        ("main(seed)", "main()", "`main(0)` must work"),
        ('{"loss": losses}', "losses", "dict of named figures"),
        ('{"loss": losses}', '{"loss": "low"}', "number or a list of numbers"),
        ('{"loss": losses}', '{"loss": float("nan")}', "non-finite"),
        ("manual_seed(seed)", "manual_seed(0)", "same for every seed"),
        ("torch.manual_seed(seed)", "torch.seed()", "one seed differ"),
        ('{"loss": losses}', '{"loss": inputs.sum()}', "No planted bug changes"),
        ('{"loss": losses}', '{"loss": [hash(each) % 97 for each in losses]}', "Rounding errors"),
        ("STEPS = 10", 'STEPS = 10\nif __name__ == "__main__":\n    pass', "`if __name__`"),
    ],
)
def test_an_unfit_program_is_told_why(course, program, old, new, advice):
    program.write_text(program.read_text().replace(old, new))
    ((file, message),) = problems(proving.refresh, course)
    assert file == "drills/line.py" and advice in message


def test_an_edited_program_must_be_refreshed(course, program, cli, tmp_path):
    program.write_text(program.read_text().replace("STEPS = 10", "STEPS = 12"))
    assert "has changed since" in problems(proving.prove, course)[0][1]
    status, printed = cli("drill", "--course", course, "--workspace", tmp_path / "mine")
    assert status == 2 and "tdtutor author refresh" in printed


def test_a_stored_bug_that_changes_nothing_is_disproved(course, program):
    stored = catalogue.planted_file(program)
    stored.write_text(stored.read_text().replace("model(inputs) -", "model(inputs)[:, 0] -"))
    assert "no longer changes" in problems(proving.prove, course)[0][1]


def test_a_damaged_list_of_bugs_is_named(course, program):
    catalogue.planted_file(program).write_text("<<<<<<< HEAD")
    assert "is damaged" in problems(proving.prove, course)[0][1]
