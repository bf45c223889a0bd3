"""Each test breaks a course in one way, and sees `tdtutor author check` fail for that reason."""

import json
import re
from contextlib import chdir
from xml.etree import ElementTree

import pytest
from nbformat.v4 import new_output
from support.editing import cell_with, editing, rewrite_cell, rewrite_file

from tdtutor.authoring import kernels, scaffold, validation
from tdtutor.authoring.differences import was_and_now
from tdtutor.authoring.junit import write_junit
from tdtutor.authoring.predictions import COVER
from tdtutor.authoring.problems import Problem, Result
from tdtutor.lesson.widgets import WIDGET_VIEW
from tdtutor.render.facts import FACTS_MIME

LESSON = "01_first.ipynb"
ONLY_A_REFRESH = "`tdtutor author refresh` is all that is needed"


@pytest.fixture
def check(cli, course):
    def run(*args):
        status, said = cli("author", "check", course, *args)
        assert status == 1, said
        return said

    return run


@pytest.fixture
def no_kernel(monkeypatch):
    """For faults in the stored files, which the run of the notebook has no part in finding."""
    monkeypatch.setattr(validation, "live_problems", lambda *_: [])


def kinds(said):
    return set(re.findall(r"\[([a-z-]+)\]$", said, re.MULTILINE))


def test_a_new_course_passes_and_takes_a_second_lesson(cli, course, tmp_path):
    manifest = course / "course.toml"
    manifest.write_bytes(manifest.read_text("utf-8").replace("\n", "\r\n").encode("utf-8-sig"))
    assert cli("author", "new", course, "second")[0] == 0
    status, said = cli("author", "check", course, "--junit-xml", tmp_path / "out" / "junit.xml")
    assert (status, "4 passed, 0 failed" in said) == (0, True), said
    assert ElementTree.parse(tmp_path / "out" / "junit.xml").getroot().attrib["failures"] == "0"
    assert "02_second.ipynb" in (course / "00_start_here.ipynb").read_text(encoding="utf-8")


@pytest.mark.parametrize(("name", "said"), [("First", "already has"), ("../x", "must be")])
def test_new_refuses_a_bad_id(cli, course, name, said):
    assert said in cli("author", "new", course, name)[1]


def test_refresh_changes_nothing_in_a_fresh_course(cli, course):
    assert cli("author", "refresh", course, "--lesson", "first")[1] == f"Unchanged {LESSON}\n"


def test_refresh_leaves_a_failing_notebook_alone(cli, course):
    rewrite_cell(course / LESSON, "batch.shape", "batch.shap")
    before = (course / LESSON).read_bytes()
    status, said = cli("author", "refresh", course, "--lesson", "first")
    assert (status, "cell 6 (batch.shap) raised AttributeError" in said) == (2, True)
    assert (course / LESSON).read_bytes() == before


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ({"execution_count": None, "outputs": []}, "never-run"),
        ({"metadata": {"tags": ["nbval-skip"]}}, "never-run"),
        ({"source": "# NBVAL_IGNORE_OUTPUT\nbatch.shape"}, "ignored"),
        ({"metadata": {"tags": ["raises-exception"]}}, "error-gone"),
    ],
)
def test_a_cell_that_nbval_would_not_compare(check, course, no_kernel, change, kind):
    with editing(course / LESSON) as notebook:
        cell_with(notebook, "batch.shape").update(change)
    said = check()
    assert kinds(said) == {kind}
    assert f"FAIL  first ({LESSON})\n      cell 6 (" in said


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        ({WIDGET_VIEW: {"model_id": "a"}}, "widget-view"),
        ({"text/plain": "saved to /home/someone/run.pt"}, "machine-path"),
        ({"text/plain": "\x1b[32m/Users/someone/x.py"}, "machine-path"),
        ({"text/html": "<b>C:\\Users\\someone\\x.py</b>"}, "machine-path"),
    ],
)
def test_an_output_that_must_not_be_stored(check, course, no_kernel, data, kind):
    with editing(course / LESSON) as notebook:
        cell_with(notebook, "batch.shape")["outputs"][0]["data"].update(data)
    assert kinds(check()) == {kind}


@pytest.mark.parametrize(
    "link",
    ["[x](02_gone.ipynb)", "[x](00_start_here.ipynb#Gone)", '<img src="gone.svg">', "[x](../)"],
)
def test_a_broken_link(check, course, no_kernel, link):
    good = "[a](00_start_here.ipynb#Start-here) [b](#Find-the-cause) `[c](code.ipynb)`"
    rewrite_cell(course / LESSON, "[All lessons]", f"{good} {link} [All lessons]")
    assert check().count("[broken-link]") == 1


@pytest.mark.parametrize(
    ("break_it", "said"),
    [
        (lambda c: (c / LESSON).rename(c / "01_renamed.ipynb"), "is missing"),
        (lambda c: (c / "stray.ipynb").write_text("{}"), "stray.ipynb is not in"),
        (lambda c: (c / "exercises" / "old.py").touch(), "old.py is not in"),
        (lambda c: rewrite_cell(c / LESSON, "# First", "# Other"), "the notebook's heading"),
        (lambda c: rewrite_cell(c / LESSON, 'exercise("first', 'exercise("x'), "exercise 'x'"),
        (lambda c: rewrite_file(c / "course.toml", "= 10", "= 12"), "[stale-page]"),
        (lambda c: rewrite_file(c / "course.toml", "= 10", '= "x"'), "field `minutes`"),
        (lambda c: rewrite_cell(c / LESSON, "is invalid for", "is no good for"), "[symptom]"),
    ],
)
def test_a_manifest_or_page_that_disagrees_with_the_files(check, course, no_kernel, break_it, said):
    break_it(course)
    assert said in check()


def test_a_fixed_bug_names_the_lesson_and_the_versions(check, course, tmp_path):
    rewrite_cell(course / LESSON, "arange(21.0).reshape(7, 3)", "arange(24.0).reshape(8, 3)")
    with editing(course / LESSON) as notebook:
        notebook["metadata"]["tdtutor"]["versions"]["torchrl"] = "0.1.0"
    said = check("--lesson", "first", "--junit-xml", tmp_path / "junit.xml")
    assert "error-gone" in kinds(said)
    assert re.search(r"torchrl \(recorded 0.1.0, installed \d", said)
    case = ElementTree.parse(tmp_path / "junit.xml").find(".//testcase")
    assert case.attrib["name"] == "first"
    assert "no longer comes" in case.find("failure").attrib["message"]


def test_a_reworded_error_and_a_change_in_a_toggles_last_state(check, course, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "--nbval-lax")
    with editing(course / LESSON) as notebook:
        cell_with(notebook, "readings = ")["outputs"][0]["evalue"] = "an older wording"
    rewrite_cell(course / LESSON, "    return result", "    return result + (rows == 7)")
    said = check("--lesson", "first")
    assert kinds(said) == {"error-changed", "output-changed", "versions"}
    assert "was: RuntimeError: an older wording" in said
    assert "`fixed` at rows=7:\n        was: {'status': 'ok', 'text': '[1.0, 1.0, 1.0]" in said
    assert ONLY_A_REFRESH not in said


def test_tdtutors_own_wording_is_not_held_against_a_course(cli, course):
    with editing(course / LESSON) as notebook:
        for code in ("diagnose()", "compare(last_batch", "task.check"):
            data = cell_with(notebook, code)["outputs"][-1]["data"]
            data["text/html"] = "<p>An older layout</p>"
            data["text/plain"] = re.sub(
                "(Cause|diagnose): ", r"\1: Once, ", "".join(data["text/plain"])
            )
    status, said = cli("author", "check", course, "--lesson", "first")
    assert (status, "In 3 cells" in said, ONLY_A_REFRESH in said) == (0, True, True), said


def test_a_course_stored_without_facts_is_not_given_the_benefit_of_the_doubt(check, course):
    with editing(course / LESSON) as notebook:
        for output in (each for cell in notebook["cells"] for each in cell.get("outputs", [])):
            output.get("data", {}).pop(FACTS_MIME, None)
        cell_with(notebook, "task.check")["outputs"][-1]["data"]["text/plain"] = "An older text"
    said = check("--lesson", "first")
    assert kinds(said) == {"no-facts", "versions"} and said.count("nbval's Cell") == 1
    assert "`tdtutor author refresh` once" in said and ONLY_A_REFRESH not in said


def test_junit_replaces_only_its_own_kind_of_file(cli, course, no_kernel, tmp_path):
    for name, text in [("train.py", "print(1)"), ("pom.xml", '<?xml version="1.0"?><project/>')]:
        (tmp_path / name).write_text(text)
        status, said = cli("author", "check", course, "--junit-xml", tmp_path / name)
        assert (status, "passed" in said, (tmp_path / name).read_text()) == (2, False, text)
    for _ in range(2):
        assert cli("author", "check", course, "--junit-xml", tmp_path / "junit.xml")[0] == 0


def test_refresh_stores_no_secret_of_the_environment(cli, course, monkeypatch):
    def execute(notebook, _):
        notebook.cells[1].outputs = [new_output("stream", text="{'token': 'mock-0123456789'}")]

    monkeypatch.setattr(kernels, "execute", execute)
    monkeypatch.setenv("HUB_TOKEN", "mock-0123456789")
    status, said = cli("author", "refresh", course, "--lesson", "first")
    assert (status, "HUB_TOKEN" in said) == (2, True)
    assert "mock-01" not in said + (course / LESSON).read_text(encoding="utf-8")


def test_new_keeps_a_save_made_while_it_ran(cli, course, monkeypatch):
    def run_and_save(*_):
        rewrite_file(course / "course.toml", "minutes = 10", "minutes = 25")

    monkeypatch.setattr(scaffold, "refresh_notebook", run_and_save)
    monkeypatch.setattr(scaffold, "_update_page", lambda *_: None)
    status, said = cli("author", "new", course, "second")
    assert (status, "saved meanwhile" in said, list(course.glob("02*"))) == (2, True, [])
    assert "minutes = 25" in (course / "course.toml").read_text(encoding="utf-8")


def test_a_long_message_is_shown_where_it_changed():
    shown = was_and_now("x " * 500 + "size 9", "x " * 500 + "size 12")
    assert "size 9\n" in shown and shown.endswith("size 12") and len(shown) < 200


def test_junit_holds_only_what_xml_allows(tmp_path):
    write_junit(tmp_path / "j.xml", [Result("a", "a", (Problem("k", "x\uffff\ufffe\x00\ud800"),))])
    assert r"x\uffff\ufffe\x00" in ElementTree.parse(tmp_path / "j.xml").find(".//failure").text


@pytest.mark.parametrize(
    "source",
    [
        'predict("How many?", ["Four", "Three"], answer="Three")',
        'predict("How many?", ["Four", "Three"], 1)',
        'right = "Three"\npredict("How many?", ["Four", "Three"], right)',
        '# It is Three.\npredict(\n"How many?", ["Four", "Three"], answer="Three")',
    ],
)
def test_a_prediction_that_gives_itself_away(cli, check, course, no_kernel, monkeypatch, source):
    with editing(course / LESSON) as notebook:
        cell_with(notebook, "predict(\n").update(
            source=source, metadata={"jupyter": {"source_hidden": True}}
        )
        del notebook["cells"][3:]
    assert kinds(check("--lesson", "first")) == {"spoiler"}
    monkeypatch.setattr(kernels, "execute", lambda *_: None)
    for _ in range(2):
        cli("author", "refresh", course, "--lesson", "first")
    cell = json.loads((course / LESSON).read_bytes())["cells"][2]
    assert cell["metadata"]["tags"] == ["pause"]
    assert "".join(cell["source"]).partition("\n")[::2] == (COVER, source)
    assert "spoiler" not in kinds(check("--lesson", "first"))


def test_refresh_keeps_other_metadata_and_a_save_made_while_it_ran(cli, course, monkeypatch):
    with editing(course / LESSON) as notebook:
        del notebook["cells"][3:]
        notebook["metadata"]["jupytext"] = {"formats": "ipynb,py"}
    monkeypatch.setattr(kernels, "execute", lambda *_: None)
    assert cli("author", "refresh", course, "--lesson", "first")[0] == 0
    assert "jupytext" in json.loads((course / LESSON).read_bytes())["metadata"]

    monkeypatch.setattr(
        kernels, "execute", lambda *_: rewrite_cell(course / LESSON, "A job", "My edit")
    )
    status, said = cli("author", "refresh", course, "--lesson", "first")
    assert (status, "saved while it ran" in said) == (2, True)
    assert "My edit" in (course / LESSON).read_text(encoding="utf-8")


def test_the_placeholder_source_fails_once_the_story_is_the_authors(cli, check, course, no_kernel):
    status, said = cli("author", "check", course)
    assert (status, "still the placeholder" in said) == (0, True)
    rewrite_cell(course / LESSON, "This is a small complete lesson.", "Our outage.")
    assert kinds(check()) == {"todo"}


def test_drills_are_proved_unless_one_lesson_is_asked_for(cli, check, course, no_kernel):
    (course / "drills").mkdir()
    (course / "drills" / "unfit.py").write_text("open('best.pt', 'w').close()\n")
    with chdir(course):
        assert kinds(check()) == {"drill"}
    assert not (course / "best.pt").exists()
    assert cli("author", "check", course, "--lesson", "first")[0] == 0


@pytest.mark.parametrize(
    ("code", "kind"), [("table.mean(0)", "starter-passes"), ("tabel.sum(0)", "starter-broken")]
)
def test_a_refresh_does_not_excuse_a_bad_starter(cli, check, course, code, kind):
    rewrite_cell(course / LESSON, "table.sum(0) / 4", code)
    assert cli("author", "refresh", course, "--lesson", "first")[0] == 0
    said = check("--lesson", "first")
    assert kinds(said) == {kind}
    assert "cell 12 (def centre(table):)" in said


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ("SOLUTION = centre", "def guess(t):\n    return t\nSOLUTION = guess", "solution-fails"),
        (
            "table - table.mean(0)\n",
            "table - mean(table, 0)\nmean = torch.mean\n",
            "solution-fails",
        ),
        ("WRONG = [", "WRONG = [lambda table: table - table.mean(0), ", "wrong-accepted"),
        ("WRONG = [", "WRONG = [lambda table: tabel, ", "exercise-file"),
    ],
    ids=["fails", "fails-when-pasted", "accepted", "typo"],
)
def test_an_exercise_that_grades_wrongly(check, course, old, new, kind):
    rewrite_file(course / "exercises" / "first.py", old, new)
    assert kinds(check("--lesson", "first")) == {kind}
