import io
import json
from contextlib import redirect_stdout

import pytest
from support.editing import cell_with
from support.panels import Panel

from tdtutor import compare, exercise, overview, predict
from tdtutor.errors import UserError

QUESTION = "Seven rows are split into batches of four. How many rows has the last batch?"
SPECIAL_HINTS = """
from tdtutor.checking import hints

def check(answer):
    with case("one row"), hints("Keep the axis.", "Try keepdim."):
        same(answer(torch.zeros(1, 3)), torch.zeros(1, 3))
    with case("two rows"):
        same(answer(torch.ones(2, 3)), torch.zeros(2, 3))
"""


def centre(table):
    return table - table.sum(0) / 4  # the starter, to the letter but for this comment


@pytest.fixture
def task(workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    return exercise("first")


@pytest.fixture
def standing(cli, workspace):
    return lambda: json.loads(cli("list", "--workspace", workspace, "--json")[1])[0]


def test_a_wrong_answer_names_its_input_and_raises_nothing(task):
    verdict = task.check(lambda table: (table - table.mean(0)).squeeze())
    assert not verdict.passed
    assert "a table of shape [1, 3]" in repr(verdict)
    assert "should have rows and columns" in repr(verdict)


def test_an_error_shows_the_learners_line_and_prints(task):
    def answer(table):
        print("debugging <b>")
        return table - table.new_ones(7)

    verdict = task.check(answer)
    assert "in answer: return table - table.new_ones(7)" in repr(verdict)
    assert "diagnose:" in repr(verdict)
    assert "debugging &lt;b&gt;" in verdict.html()


def test_progress_counts_attempts_but_not_the_starter(task, standing):
    assert not task.check(centre)
    assert repr(task.check(centre)).startswith("○ Not started")
    assert standing()["status"] == "not started"
    task.check(lambda table: table)
    assert standing()["status"] == "started"
    assert "The 4 was right" in repr(task.check(lambda table: table - table.mean(0)))
    task.check(lambda table: table)
    assert (standing()["status"], standing()["attempts"]) == ("solved", 2)
    assert "1 of 1 lesson solved" in repr(overview())


def test_hints_come_one_at_a_time(task, standing):
    assert "table.mean" not in repr(task.hint())
    assert "table.mean" in repr(exercise("first").hint())
    assert "last hint" in repr(task.hint())
    assert standing()["hints"] == 2


def test_the_solution_shows_only_on_request(task, standing):
    assert "table.mean" not in str(task.check(centre)._repr_mimebundle_())
    assert task.check(task.reference)
    assert standing()["solutions_read"] == 0
    assert "return table - table.mean(0)" in repr(task.solution())


def test_a_failure_to_save_progress_does_not_cost_the_verdict(task, workspace):
    (workspace / "progress.jsonl").unlink()
    (workspace / "progress.jsonl").mkdir()
    verdict = task.check(task.reference)
    assert verdict.passed
    assert "not saved" in repr(verdict)


def test_the_course_folder_gets_no_progress(course, monkeypatch):
    monkeypatch.chdir(course)
    before = sorted(course.rglob("*"))
    assert exercise("first").check(exercise("first").reference)
    assert sorted(course.rglob("*")) == before


def test_mistakes_are_explained(task):
    with pytest.raises(UserError, match="Did you mean 'first'"):
        exercise("frist")
    with pytest.raises(UserError, match="no brackets"):
        task.check(3)


def test_only_the_first_answer_to_a_prediction_counts(task, standing):
    question = predict(QUESTION, ["Four", "Three"], answer="Three", why="It is what is left.")
    assert "what is left" not in repr(question) + question.html() + Panel(question).html
    assert "tdtutor-answered" not in Panel(question).html
    assert "tdtutor-answered" in question.choose("A").html()
    assert "You chose A. It is B" in repr(question.choose("A"))
    assert "Yes" in repr(question.choose("Three"))
    assert (standing()["predictions"], standing()["missed_predictions"]) == (1, 1)


def test_a_predictions_code_is_folded_in_the_workspace(workspace):
    notebook = json.loads((workspace / "01_first.ipynb").read_text(encoding="utf-8"))
    assert cell_with(notebook, "predict(")["metadata"]["jupyter"] == {"source_hidden": True}


def test_an_answer_may_be_an_index_and_must_exist():
    assert "Yes" in repr(predict("?", ["a", "<b>"], answer=1).choose("<b>"))
    assert "&lt;b&gt;" in predict("?", ["a", "<b>"], answer=1).html()
    with pytest.raises(UserError, match="not among the options"):
        predict("?", ["a", "b"], answer="c")


def test_the_failing_case_shows_its_inputs_as_they_were_before_the_answer_ran(task):
    seen = []

    def answer(table):
        seen.append(table.tolist())
        return table.zero_()

    verdict = task.check(answer)
    assert f"table = {seen[0]}" in repr(verdict)
    assert "30.0" in verdict.html()


def test_prints_are_kept_on_a_pass(task):
    verdict = task.check(lambda table: print("rows:", len(table)) or task.reference(table))
    assert verdict.passed
    assert "rows: 5" in verdict.html()
    assert "rows: 5" in repr(verdict)


def test_hints_fit_the_failing_case(task, workspace, standing):
    path = workspace / "exercises" / "first.py"
    path.write_text(path.read_text() + SPECIAL_HINTS)
    task = exercise("first")
    task.check(lambda table: table.squeeze())
    assert "Keep the axis" in repr(task.hint())
    assert "keepdim" in repr(task.hint())
    task.check(lambda table: table)
    assert "1. Which number" in repr(task.hint())
    assert standing()["hints"] == 3


def test_an_exercise_file_is_read_in_its_own_encoding(task, workspace):
    path = workspace / "exercises" / "first.py"
    source = path.read_text() + 'HINTS = ["Подсказка"]'
    path.write_bytes(f"# coding: cp1251\r\n{source}".encode("cp1251"))
    assert "Подсказка" in repr(exercise("first").hint())
    path.write_bytes(source.encode("cp1251"))
    with pytest.warns(match="Save it as UTF-8"):
        assert exercise("first").check(task.reference).passed
    path.write_bytes(source.encode("utf-16"))
    assert "Подсказка" in repr(exercise("first").hint())


def test_displays_print_to_a_cp1252_stream(task):
    stream = io.TextIOWrapper(io.BytesIO(), encoding="cp1252", write_through=True)
    with redirect_stdout(stream):
        print(task.check(centre), task.check(task.reference), compare(abs, {"a": 1, "b": "x"}))
    assert all(word in stream.buffer.getvalue() for word in (b"Not started", b"Solved", b"x error"))


def test_an_exercise_can_keep_the_diagnosis_back(task, workspace):
    def answer(table):
        return table - table.new_ones(7)

    assert "diagnose:" in repr(task.check(answer))
    path = workspace / "exercises" / "first.py"
    path.write_text(path.read_text() + "DIAGNOSE = False\n")
    verdict = repr(exercise("first").check(answer))
    assert "RuntimeError" in verdict
    assert "diagnose:" not in verdict


def test_a_wrong_answer_is_drawn_on_its_failing_case_and_the_starter_is_not(task):
    def off_by_one(table):
        centred = table - table.mean(0)
        return centred + 1

    verdict = task.check(off_by_one)
    assert repr(verdict).count("centred = table - table.mean(0)") == 1
    assert "A = row 0" in repr(verdict) and "tdtutor-elements" in verdict.html()
    assert "tdtutor-elements" not in task.check(centre).html()
