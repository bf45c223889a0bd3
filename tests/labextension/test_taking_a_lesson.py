"""The panel, unfolding and Resume, in real JupyterLab."""

import json

from support.lab import PANEL, wait_until
from support.small_course import SOLVED

LESSONS = ["keys", "covers", "running", "resuming"]
START = "00_start_here.ipynb"


def bookmark(site, name):
    path = site.workspace / ".tdtutor" / "bookmarks.json"
    return json.loads(path.read_text())["notebooks"].get(name, {}) if path.exists() else {}


def test_the_panel_is_open_at_first_with_parts_lessons_and_paths(lab):
    panel = lab.page.locator("#tdtutor-course")
    panel.get_by_text("0 of 4 solved").wait_for()
    assert panel.locator("h2").inner_text() == "Our <b>incidents"
    assert panel.locator("h3").all_text_contents() == ["Part one", "Part two"]
    assert panel.locator("li").nth(2).inner_text().split() == ["3", "About", "running", "12", "min"]
    assert "Jupyter news" not in lab.page.inner_text("body")

    panel.get_by_role("combobox").select_option("In a hurry")
    panel.get_by_role("button", name="Start 4. About resuming").wait_for()
    assert panel.locator("li").count() == 1
    panel.get_by_role("combobox").select_option("All lessons")
    panel.get_by_text("0 of 4 solved").wait_for()


def test_a_lesson_unfolds_from_the_keyboard_and_is_remembered(site, lab):
    press = lab.page.keyboard.press
    lab.command("tdtutor:show-panel")
    press("Enter")
    lab.wait_for("keys.ipynb")
    wait_until(lambda: lab.shown_cells() == 3)
    for _ in range(3):
        press("Shift+Enter")
    lab.notebook().get_by_role("button", name="A", exact=True).wait_for()
    press("ArrowDown")
    assert (lab.shown_cells(), lab.page.evaluate(f"{PANEL}.content.activeCellIndex")) == (3, 2)
    assert "ZeroDivisionError" not in lab.notebook().text_content()

    press("Enter")  # to the first option
    press("Enter")
    wait_until(lambda: lab.shown_cells() == 5)
    for _ in range(4):  # more than it takes to reach the question
        press("Shift+Enter")
    lab.notebook().get_by_text("ZeroDivisionError").first.wait_for()
    assert lab.shown_cells() == 5
    assert "seven is 7" not in lab.notebook().text_content()

    wait_until(lambda: bookmark(site, "keys.ipynb").get("answered"))
    lab.page.evaluate(f"() => {{ {PANEL}.context.model.dirty = false }}")
    lab.page.on("dialog", lambda dialog: dialog.accept())
    lab.page.goto(f"{site.address}/lab/tree/{START}?reset")
    lab.wait_for(START)
    lab.page.get_by_role("button", name="Continue where I left off 1. About keys").click()
    lab.wait_for("keys.ipynb")
    wait_until(lambda: lab.page.evaluate(f"{PANEL}.content.activeCellIndex") == 3)
    wait_until(lambda: lab.shown_cells() == 5)
    lab.notebook().get_by_role("strong").click()
    press("Enter")
    wait_until(lambda: lab.shown_cells() == 8)
    lab.notebook().get_by_role("button", name="Skip and go on").click()
    wait_until(lambda: lab.shown_cells() == 10)


def test_no_click_or_key_uncovers_an_answer(lab):
    lab.open("covers.ipynb")
    lab.bar().get_by_label("Show everything").check()
    question = lab.notebook().locator(".jp-Cell").nth(2)
    question.get_by_text("A question for you").click()
    lab.page.keyboard.press("Control+Enter")  # before its import: a traceback quotes the line
    wait_until(lambda: "NameError" in question.text_content())
    for reveal in (
        lambda: question.dblclick(position={"x": 200, "y": 15}),
        lambda: question.click(position={"x": 8, "y": 15}),
        lambda: lab.page.keyboard.press("Enter"),
        lambda: lab.command("notebook:enter-edit-mode"),
        lambda: lab.command("notebook:show-all-cell-code"),
        lambda: lab.page.keyboard.press("m"),
        lambda: lab.page.keyboard.press("y"),
        lambda: lab.command("notebook:merge-cell-above"),
    ):
        reveal()
        assert "predict(" not in lab.notebook().inner_text()

    lab.notebook().get_by_text("This code is folded").dblclick()
    assert "six + 1" not in lab.notebook().inner_text()
    lab.notebook().get_by_role("button", name="Show the code").click()
    wait_until(lambda: "six + 1" in lab.notebook().inner_text())


def test_run_all_runs_what_is_hidden_and_the_panel_follows(site, lab):
    lab.open(START)
    lab.command("notebook:run-all-cells")
    lab.notebook().get_by_text("0 of 4 lessons solved").wait_for()
    lab.open("running.ipynb")
    lab.command("notebook:run-all-cells")
    wait_until(lambda: "Not started" in lab.notebook().text_content())
    assert lab.shown_cells() == 3
    lab.notebook().get_by_role("button", name="Skip and go on").click()
    wait_until(lambda: lab.shown_cells() == 5)

    lab.rewrite_and_run("def double", SOLVED.format(id="running"))
    panel = lab.page.locator("#tdtutor-course")
    panel.get_by_role("button", name="About running 12 min · solved").wait_for()
    panel.get_by_role("button", name="Continue where I left off 4. About resuming").wait_for()
    lab.command("docmanager:save")
    saved = json.loads((site.workspace / "running.ipynb").read_text())
    plain = {"tags", "jupyter", "trusted"}
    assert all(set(cell["metadata"]) <= plain for cell in saved["cells"])
    lab.shut_down_kernel()
    lab.open(START)
    lab.notebook().get_by_text("1 of 4 lessons solved").wait_for()


def test_resume_reruns_up_to_the_place_past_planned_errors(site, lab):
    lab.open("resuming.ipynb")
    resume = lab.bar().get_by_role("button", name="Resume")
    assert resume.is_disabled()
    toggle = lab.cell("compare(")
    lab.start("notebook:run-cell")
    toggle.get_by_text("NameError").first.wait_for()
    wait_until(lambda: bookmark(site, "resuming.ipynb").get("place"))

    lab.reopen("resuming.ipynb")
    lab.bar().get_by_text("Resume where you were").wait_for()
    lab.bar().get_by_role("button", name="Resume").click()
    toggle = lab.notebook().locator(".jp-Cell").nth(7)
    toggle.get_by_role("button", name="fixed").first.click()
    toggle.get_by_text("got 7").first.wait_for()
    wait_until(lambda: not lab.bar().get_by_role("status").inner_text())
    assert lab.page.evaluate(f"{PANEL}.content.widgets[8].model.executionCount") is None

    lab.shut_down_kernel()
    toggle.get_by_role("button", name="buggy").first.wait_for(state="hidden")
    lab.page.evaluate(f"{PANEL}.content.widgets[3].model.deleteMetadata('tags')")
    lab.bar().get_by_role("button", name="Resume").click()
    lab.bar().get_by_text("Resume stopped at a cell that failed").wait_for()
    wait_until(lambda: lab.page.evaluate(f"{PANEL}.content.activeCellIndex") == 3)
