"""A lesson's `compare` comes into view, waits to be tried, and keeps its place."""

from nbformat.v4 import new_code_cell, new_markdown_cell
from support.lab import PANEL, wait_until
from support.small_course import write_notebook

LESSONS = ["toggling", "linked"]
FIXED = "def fixed(n):\n    return {}"
# Taller than the window, as with a picture, under code that is taller too.
DRIVER = """from tdtutor import compare
from tdtutor.records import Finding, LessonLink
from tdtutor.render.findings import Findings

def drive(variant, n):
    link = LessonLink("About linked", "linked.ipynb")
    return Findings([Finding(f"got {variant(n)}", "None.", link=link)] * 8)
"""
COMPARE = DRIVER + "\n" * 40 + 'compare(drive, {"buggy": abs, "fixed": fixed}, n=[1, 2, 3])'
ANSWERS = "The answers follow."


def test_the_toggle_is_a_stop_and_an_edit_keeps_the_place(site, lab, cli):
    cells = [*map(new_code_cell, [FIXED.format("10 * n"), COMPARE]), new_markdown_cell(ANSWERS)]
    write_notebook(site.course / "toggling.ipynb", cells)
    cli("start", "--prepare-only", "--workspace", site.workspace)
    lab.open("toggling.ipynb")
    press, notebook = lab.page.keyboard.press, lab.notebook()
    toggle, states = notebook.locator(".tdtutor-toggle"), notebook.locator(".tdtutor-map button")

    def is_in_view():
        box, bar = toggle.bounding_box(), lab.bar().bounding_box()
        return box and 0 <= box["y"] - bar["y"] - bar["height"] < 60

    def run_again():
        old = toggle.element_handle()
        lab.cell("compare(")
        lab.start("notebook:run-cell-and-select-next")
        old.wait_for_element_state("hidden")
        wait_until(is_in_view)

    lab.cell("def fixed").click()
    press("Shift+Enter")
    press("Shift+Enter")
    toggle.get_by_text("got 1").first.wait_for()
    wait_until(is_in_view)
    press("Enter")  # to the first button
    press("Tab")
    press("Enter")
    toggle.get_by_text("got 10").first.wait_for()
    states.nth(2).click()
    toggle.get_by_text("got 2").first.wait_for()
    assert notebook.get_by_text(ANSWERS).first.is_hidden()
    states.nth(3).click()
    wait_until(lambda: lab.page.evaluate(f"!{PANEL}.content.widgets[2].hasClass('tdtutor-ahead')"))
    assert is_in_view()

    lab.rewrite_and_run("def fixed", FIXED.format("100 * n +")).get_by_text(
        "SyntaxError"
    ).wait_for()
    run_again()
    toggle.get_by_text("the cell with your edit failed").wait_for()
    lab.rewrite_and_run("def fixed", FIXED.format("100 * n"))
    run_again()
    toggle.get_by_text("got 200").first.wait_for()
    assert states.all_inner_texts().count("?") == 2
    assert "your edit failed" not in toggle.inner_text()

    link = toggle.get_by_role("link", name="About linked").first
    colour = "node => getComputedStyle(node).color"
    assert link.evaluate(colour) != link.locator("..").evaluate(colour)
    link.click()
    lab.wait_for("linked.ipynb")
    assert lab.page.get_by_role("tab", name="toggling.ipynb").is_visible()
