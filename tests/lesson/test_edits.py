"""A learner edits a cell and runs it again: `compare` and the attempt count must notice."""

import json
import linecache
import sys
import types
from contextlib import suppress
from itertools import count

import pytest
from support.editing import cell_with
from support.panels import Panel

from tdtutor import compare, exercise
from tdtutor.lesson import comparing, notebook_io
from tdtutor.lesson.definitions import failed_edits
from tdtutor.lesson.places import Place

CELL_NUMBERS = count()
OLD, NEW = "def pick():\n    return 'old'\n", "def pick():\n    return 'new'\n"


@pytest.fixture
def run(monkeypatch):
    """Runs a cell as IPython does, and returns the notebook's names."""
    notebook = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", notebook)

    def run_cell(source):
        name = f"<ipython-input-{next(CELL_NUMBERS)}>"
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
        exec(compile(source, name, "exec"), vars(notebook))
        return notebook

    return run_cell


def call(variant):
    return variant()


@pytest.mark.parametrize("capture", ["pick", "functools.partial(pick)"])
def test_a_variant_that_a_dict_captured_runs_as_edited(run, capture):
    run(f"import functools\n{OLD}picks = {{'buggy': {capture}}}")
    comparison = compare(call, run(NEW).picks)
    assert comparison.outcome("buggy").text == "new"
    assert "latest edit" in Panel(comparison).html


def test_a_class_that_a_dict_captured_runs_as_edited(run):
    source = "class Env:\n    def step(self):\n        return {}\n"
    run(source.format(1) + "envs = {'buggy': Env}")
    assert (
        compare(lambda env: env().step(), run(source.format(2)).envs).outcome("buggy").text == "2"
    )


@pytest.mark.parametrize(
    "capture",
    [
        "(lambda inner: lambda: inner())(pick)",
        "lambda inner=pick: inner()",
        "lambda: table['pick']()",
        "Holder(pick).inner_call",
    ],
)
def test_an_old_version_that_cannot_be_swapped_is_flagged(run, capture):
    run("class Holder:\n    def __init__(self, f): self.f = f\n    def inner_call(s): return s.f()")
    run(f"{OLD}table = {{'pick': pick}}\npicks = {{'buggy': {capture}}}")
    assert "earlier version" not in repr(compare(call, run(OLD).picks))
    comparison = compare(call, run(NEW).picks)
    assert comparison.outcome("buggy").text == "old"
    assert "earlier version of `pick`" in repr(comparison)


def test_two_versions_of_one_name_can_be_compared_on_purpose(run):
    before = run(OLD).pick
    comparison = compare(call, {"before": before, "after": run(NEW).pick})
    assert [each.text for each in comparison.outcomes().values()] == ["old", "new"]
    assert "⚠" not in repr(comparison)


def test_a_toggle_says_when_its_code_has_changed_since(run):
    panel = Panel(compare(call, run(f"{OLD}picks = {{'a': lambda: pick(), 'b': list}}").picks))
    panel.controls[0].value = "b"
    assert "changed after this ran" not in panel.html
    run(NEW)
    panel.controls[0].value = "a"
    assert "changed after this ran" in panel.html


def test_editing_only_a_helper_is_an_attempt(run, course, cli, tmp_path, monkeypatch):
    starter = "def mean(table):\n    return 1\ndef centre(table):\n    return table - mean(table)\n"
    path, workspace = course / "01_first.ipynb", tmp_path / "workspace"
    lesson = json.loads(path.read_text(encoding="utf-8"))
    cell_with(lesson, "task.check")["source"] = f"{starter}exercise('first').check(centre)"
    path.write_text(json.dumps(lesson), encoding="utf-8")
    cli("start", "--course", course, "--workspace", workspace, "--prepare-only")
    monkeypatch.chdir(workspace)

    def attempts_after(source):
        exercise("first").check(run(source).centre)
        return json.loads(cli("list", "--workspace", workspace, "--json")[1])[0]["attempts"]

    assert attempts_after(starter + "def unrelated(): pass") == 0
    assert attempts_after("def mean(table):\n    return 2") == 1


@pytest.mark.parametrize(
    ("edit", "failed"),
    [
        (NEW + "    +", ["pick"]),
        (OLD.replace(":", ""), ["pick"]),
        ("1 / 0\n" + NEW, ["pick"]),
        (NEW, []),
        (OLD + "1 / 0", []),
        ("def picked(:", []),
    ],
)
def test_an_edit_whose_cell_failed_is_named(run, edit, failed):
    notebook = run(OLD)
    with suppress(SyntaxError, ZeroDivisionError):
        run(edit)
    assert failed_edits([notebook.pick], [(OLD, OLD), (edit, edit)]) == failed


def test_a_rerun_keeps_the_place_by_its_labels(monkeypatch):
    monkeypatch.setattr(notebook_io, "in_lesson", lambda: True)
    place = Place()
    monkeypatch.setattr(comparing, "place_in", lambda *_: place)

    def toggle(*values):
        return Panel(compare(lambda f, n: f(n), {"buggy": abs, "fixed": str}, n=values))

    toggle(1, 2).cells[3].click()
    again = toggle(0, 1, 2)
    assert [control.value for control in again.controls] == ["fixed", "2"]
    assert again.marks == ["?", "?", "✓ ok", "?", "?", "✓ ok"]
    again.buttons["Reveal all"].click()
    without_it = toggle(0, 1)
    assert [control.value for control in without_it.controls] == ["buggy", "0"]
    assert "?" not in without_it.marks
