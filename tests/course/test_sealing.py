"""A learner's copy holds no answer, and still asks, marks and updates as the author's does."""

import json
import re

import pytest
from support.editing import cell_with, editing, rewrite_cell
from support.panels import Panel

import tdtutor
from tdtutor.course import notebooks
from tdtutor.course.manifest import builtin_folder
from tdtutor.errors import UserError
from tdtutor.lesson.predicting import PREDICTION_MIME

LESSON = "01_first.ipynb"


def seal(source):
    cell = {"cell_type": "code", "source": source, "metadata": {}}
    return notebooks.with_answers_sealed({"cells": [cell]})["cells"][0]


def run(source):
    names = {"predict": tdtutor.predict, "tdtutor": tdtutor}
    exec(re.sub(r"(?m)^((tdtutor\.)?predict\()", r"asked = \1", source), names)
    return names["asked"]


def ask(workspace):
    return run(
        "".join(cell_with(notebooks.read_notebook(workspace / LESSON), "predict(")["source"])
    )


@pytest.mark.parametrize(
    "source",
    [
        'predict("Q?", ["a", "b"], answer="b", why="Secret.")',
        'tdtutor.predict("Où ≠ là?", ["a", "b"], 1, "Secret é.")',
        'predict(why="Secret.", options=["a", "b"], answer = "b", question="Q?")',
        'predict(\r\n  "Q?", ["a", "b"],\r\n  ("b"),\r\n  ("Secret, "\r\n  "too."),\r\n)',
        'predict("Q?", ["a", "b"], answer=1, why=(  # Secret\n"""Secret\n% of it"""\n))',
        'o = ["a", "b"]\npredict("Q?", o, answer=o[1], why=f"Secret {[x for x in o]}")',
    ],
)
def test_every_spelling_is_sealed_replies_alike_and_reads_back(source):
    cell = seal(source)
    text = "".join(cell["source"])
    assert not re.search(r"Secret|answer *=|o\[1\]", text)
    assert repr(run(text).choose("A")) == repr(run(source).choose("A"))
    assert notebooks.writing_of(cell) == source
    assert seal(text)["source"] == text


def test_a_damaged_seal_says_what_to_do():
    with pytest.raises(UserError, match="reset the lesson"):
        tdtutor.predict("Q?", ["a", "b"], sealed="eJwrLs")


def test_no_delivered_lesson_holds_an_answer(cli, tmp_path):
    cli("start", "--prepare-only", "--workspace", tmp_path)
    asked = 0
    for path in tmp_path.glob("*.ipynb"):
        mine, theirs = map(notebooks.read_notebook, (path, builtin_folder() / path.name))
        assert notebooks.writing_digest(mine) == notebooks.writing_digest(theirs)
        for call in (
            call for cell in mine["cells"] for call in notebooks.calls_of(cell, "predict")
        ):
            asked += 1
            assert len(call.args) <= 2
            assert not {"answer", "why"} & {keyword.arg for keyword in call.keywords}
    assert asked >= 20
    assert "up to date" in cli("start", "--prepare-only", "--workspace", tmp_path)[1]


@pytest.mark.parametrize("is_sealed", [True, False])
def test_a_copy_with_or_without_seals_counts_as_unedited(course, workspace, cli, is_sealed):
    if not is_sealed:
        with editing(workspace / LESSON) as notebook:
            for cell in notebook["cells"]:
                cell["source"] = notebooks.writing_of(cell)
    start = ("start", "--prepare-only", "--workspace", workspace)
    assert "up to date" in cli(*start)[1]
    rewrite_cell(course / LESSON, 'why="', 'why="Newly put: ')
    assert f"Refreshed {LESSON}" in cli(*start)[1]
    assert "Newly put" not in (workspace / LESSON).read_text(encoding="utf-8")


def test_a_choice_outlives_the_kernel_but_not_a_reset(workspace, cli, monkeypatch):
    monkeypatch.chdir(workspace)
    assert PREDICTION_MIME not in ask(workspace)._repr_mimebundle_()
    assert not Panel(ask(workspace)).screen.value
    reply = ask(workspace).choose("A")
    assert Panel(ask(workspace)).screen.value == reply.html()
    events = [*map(json.loads, (workspace / "progress.jsonl").read_text().splitlines())]
    assert [event["option"] for event in events if event["event"] == "predict"] == ["A"]
    same_words = tdtutor.predict(events[-1]["question"], ["yes", "no"], answer="no")
    assert not Panel(same_words).screen.value
    cli("reset", "first")
    assert not Panel(ask(workspace)).screen.value
