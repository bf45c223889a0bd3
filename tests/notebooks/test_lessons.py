"""The built-in course. Strict nbval runs its notebooks; these hold it to its own standard."""

import re
from collections import Counter

import pytest
import torch

from tdtutor.authoring.stored import stored_problems
from tdtutor.course import notebooks
from tdtutor.course.manifest import builtin_folder, load_course
from tdtutor.lesson.grading import grade, load_definition
from tdtutor.lesson.predicting import PREDICTION_MIME

COURSE = load_course(builtin_folder())
LESSONS = [lesson for lesson in COURSE.lessons if "capstone" not in lesson.id]
EXERCISES = [(lesson, name) for lesson in COURSE.lessons for name in lesson.exercises]


def notebook_of(lesson):
    return notebooks.read_notebook(COURSE.folder / lesson.notebook)


@pytest.mark.parametrize("name", COURSE.notebooks)
def test_the_stored_form_is_clean(name):
    assert list(stored_problems(COURSE, name, notebooks.read_notebook(COURSE.folder / name))) == []


@pytest.mark.parametrize(("lesson", "name"), EXERCISES, ids=[name for _, name in EXERCISES])
def test_only_the_solution_passes(lesson, name):
    definition = load_definition(COURSE.exercise_file(name))
    assert grade(definition, definition.solution).passed
    assert len(definition.wrong) >= 3
    assert [wrong for wrong in definition.wrong if grade(definition, wrong).passed] == []
    # nbval proves that the starter really gives this stored verdict.
    cells = notebook_of(lesson)["cells"]
    (cell,) = [
        cell
        for cell in cells
        if name in notebooks.first_arguments(cell, "exercise")
        and ".check(" in notebooks.text_of(cell["source"])
    ]
    assert "Not started" in notebooks.text_of(cell["outputs"][-1]["data"]["text/plain"])


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda lesson: lesson.id)
def test_a_lesson_has_every_part(lesson):
    cells = notebook_of(lesson)["cells"]
    prose = "\n".join(notebooks.text_of(c["source"]) for c in cells if c["cell_type"] == "markdown")

    def calls(function):
        return [cell for cell in cells if list(notebooks.first_arguments(cell, function))]

    assert lesson.source in prose
    assert f"{lesson.minutes} minutes" in prose
    assert lesson.kind in prose
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    is_drawn = any("image/png" in output.get("data", {}) for output in outputs)
    is_drawn |= "tdtutor-elements" in str(outputs)
    assert is_drawn or re.search(r"!\[.{20,}\]\(figures/", prose)
    assert calls("predict")
    assert calls("compare")
    assert any(map(calls, ["diagnose", "watch", "check_env", "check_batch", "diff", "follow"]))
    assert any("symptoms" in notebooks.tags_of(cell) for cell in cells)
    for cell in calls("diagnose"):
        assert notebooks.text_of(cell["outputs"][-1]["data"]["text/plain"]).startswith("Cause:")


def test_the_short_path_fits_an_hour_and_skips_no_prerequisite():
    path = [COURSE.lesson(name) for name in COURSE.short_path]
    assert 0 < sum(lesson.minutes for lesson in path) <= 60
    for place, lesson in enumerate(path):
        assert set(lesson.needs) <= set(COURSE.short_path[:place])


@pytest.mark.parametrize("name", ["capstone", "llm_capstone"])
def test_a_capstone_asks_for_a_suspect_before_each_check(name):
    order = ""
    for cell in notebooks.code_cells(notebook_of(COURSE.lesson(name))):
        source = notebooks.text_of(cell["source"])
        if "suspect" in source and notebooks.PAUSE in notebooks.tags_of(cell):
            order += "?"
        order += "!" * source.count(".check(")
    assert order == "?!" * len(COURSE.lesson(name).exercises)


def test_no_position_holds_most_of_the_right_answers():
    predictions = [
        output["data"][PREDICTION_MIME]
        for lesson in COURSE.lessons
        for cell in notebooks.code_cells(notebook_of(lesson))
        for output in cell["outputs"]
        if PREDICTION_MIME in output.get("data", {})
    ]
    positions = Counter(
        {0: "first", len(each["options"]) - 1: "last"}.get(each["answer"], "between")
        for each in predictions
    )
    assert len(positions) == 3
    assert min(positions.values()) >= len(predictions) / 5


@pytest.mark.parametrize(
    ("mistake", "message", "hint"),
    [
        ("late", "ran on the old state", "top of the loop"),
        ("only h", "`h` was reset and `c` was kept", "two tensors"),
        ("row numbers", "no new call", "no mask"),
    ],
)
def test_the_hidden_state_exercise_tells_its_mistakes_apart(mistake, message, hint):
    def listen(cell, sound, new_call, state, initial):
        def reset(h, c, flags):
            rows = flags if mistake == "row numbers" else flags.bool()
            h, c = h.clone(), c.clone()
            h[rows] = initial[0]
            if mistake != "only h":
                c[rows] = initial[1]
            return h, c

        outputs = []
        for step, flags in zip(sound.unbind(1), new_call.unbind(1), strict=True):
            state = cell(step, state if mistake == "late" else reset(*state, flags))
            outputs.append(state[0])
            if mistake == "late":
                state = reset(*state, flags)
        return torch.stack(outputs, dim=1), [part.detach() for part in state]

    result = grade(load_definition(COURSE.exercise_file("recurrent_state")), listen)
    assert message in result.outcome.text
    assert hint in " ".join(result.hints)
