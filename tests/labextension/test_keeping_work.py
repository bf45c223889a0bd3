"""Reset, update, the terminal, the field guide and drills, in real JupyterLab."""

import shutil

from support.editing import rewrite_cell, rewrite_file
from support.lab import PANEL, wait_until

from tdtutor.course.manifest import builtin_folder

LESSONS = ["button", "terminal", "reloaded", "updated", "refreshed", "saved", "reopened"]


def type_unsaved(lab, name, text):
    lab.open(name)
    lab.notebook().get_by_text("six = 6").click()
    lab.page.keyboard.press("End")
    lab.page.keyboard.type(f"  # {text}")
    assert lab.page.evaluate(f"{PANEL}.context.model.dirty")


def wait_until_gone(lab, text):
    wait_until(lambda: (sources := lab.sources()) and text not in "".join(sources))


def backups_with(site, text):
    return [path for path in site.workspace.glob("backups/*.ipynb") if text in path.read_text()]


def test_a_cell_that_was_run_is_saved_even_if_it_fails_or_never_ends(site, lab):
    def is_saved(text):
        return text in (site.workspace / "saved.ipynb").read_text()

    type_unsaved(lab, "saved.ipynb", "mine")
    lab.page.keyboard.press("Shift+Enter")
    wait_until(lambda: is_saved("# mine") and is_saved('"execution_count": 1'), seconds=60)
    lab.rewrite_and_run("six = 6", "six = 6 +")
    wait_until(lambda: is_saved("six = 6 +") and is_saved("SyntaxError"), seconds=60)
    saves = f"Promise.all([1, 2, 3].map(() => {PANEL}.context.save())).then(() => true)"
    lab.page.evaluate(f"() => {{ {saves}.then(done => {{ window.allSaved = done }}) }}")
    lab.page.wait_for_function("window.allSaved")  # none of them asked whether to overwrite
    lab.rewrite_and_run("six = 6", "import time; time.sleep(600)")
    wait_until(lambda: is_saved("sleep(600)"), seconds=60)
    lab.shut_down_kernel()


def test_a_lesson_that_reopens_before_its_bookmark_is_stored_keeps_its_place(lab):
    lab.open("reopened.ipynb")
    held = []
    lab.page.route("**/tdtutor/bookmark*", lambda route: held.append(route), times=1)
    lab.notebook().get_by_role("button", name="Skip and go on").click()
    wait_until(lambda: lab.shown_cells() == 5 and held)
    for _ in range(2):  # the page has taken in the first reply by the second
        lab.page.wait_for_event("response", lambda reply: "tdtutor/status" in reply.url)
    lab.reopen("reopened.ipynb")
    try:
        wait_until(lambda: lab.shown_cells() == 5, seconds=30)
    finally:
        held[0].continue_()
    lab.shut_down_kernel()


def test_reset_saves_backs_up_replaces_and_reloads(site, lab):
    type_unsaved(lab, "button.ipynb", "my idea")
    lab.notebook().get_by_role("button", name="Skip and go on").click()
    lab.bar().get_by_role("button", name="Reset…").click()
    lab.page.get_by_role("dialog").get_by_role("button", name="Reset").click()
    wait_until_gone(lab, "my idea")
    wait_until(lambda: lab.shown_cells() == 3)
    [backup] = backups_with(site, "my idea")

    lab.page.get_by_role("button", name="Open my copy").click()
    lab.wait_for(f"backups/{backup.name}")
    figure = lab.notebook().get_by_alt_text("A figure")
    wait_until(lambda: figure.evaluate("image => image.naturalWidth") == 40)
    wait_until(lambda: lab.shown_cells() == 10)


def test_reset_typed_in_the_terminal_keeps_unsaved_edits(site, lab):
    type_unsaved(lab, "terminal.ipynb", "not saved yet")
    lab.command("terminal:create-new")
    lab.page.locator(".jp-Terminal .xterm-screen").click()
    lab.page.keyboard.type("pwd > began; cd /; tdtutor reset terminal\n")
    wait_until(lambda: backups_with(site, "not saved yet"))
    assert (site.workspace / "began").read_text().strip() == str(site.workspace)
    lab.open("terminal.ipynb")
    wait_until_gone(lab, "not saved yet")


def test_a_reload_straight_after_a_reset_keeps_them_too(site, lab, cli):
    type_unsaved(lab, "reloaded.ipynb", "in a hurry")
    held = []
    lab.page.route("**/tdtutor/status*", lambda route: held.append(route))
    wait_until(lambda: lab.page.evaluate("true") and held)  # the panel hears nothing from now on
    lab.page.route("**/tdtutor/status*", lambda route: route.continue_())
    assert cli("reset", "reloaded", "--workspace", site.workspace)[0] == 0
    lab.start("docmanager:reload")
    lab.page.get_by_role("dialog").get_by_role("button", name="Reload").click()
    wait_until_gone(lab, "in a hurry")
    held[0].continue_()
    lab.page.unroute("**/tdtutor/status*")
    assert backups_with(site, "in a hurry")


def test_a_newer_lesson_says_so_and_updates_with_its_check(site, lab):
    type_unsaved(lab, "updated.ipynb", "on the old text")
    rewrite_file(site.course / "exercises" / "updated.py", "answer(3) == 6", "answer(4) == 8")
    rewrite_cell(site.course / "updated.ipynb", "A figure", "A better figure")
    lab.bar().get_by_text("newer version").wait_for()
    lab.page.get_by_role("button", name="About updated 13 min · newer version").wait_for()
    lab.bar().get_by_role("button", name="Update…").click()
    lab.page.get_by_role("dialog").get_by_role("button", name="Update").click()
    lab.notebook().get_by_alt_text("A better figure").wait_for()
    lab.bar().get_by_role("button", name="Reset…").wait_for()
    assert "answer(4)" in (site.workspace / "exercises" / "updated.py").read_text()
    assert backups_with(site, "on the old text")


def test_a_changed_exercise_alone_is_offered_in_the_panel(site, lab):
    rewrite_file(site.course / "exercises" / "button.py", "Multiply", "Times")
    offer = lab.page.locator("#tdtutor-course").get_by_role("button", name="Get the update")
    lab.page.get_by_role("alert").get_by_text("a newer exercise").wait_for()
    offer.click()
    offer.wait_for(state="hidden")
    assert "Times" in (site.workspace / "exercises" / "button.py").read_text()


def test_an_open_lesson_follows_start_with_no_needless_backup(site, lab, cli):
    lab.open("refreshed.ipynb")
    rewrite_cell(site.course / "refreshed.ipynb", "A figure", "A new figure")
    assert "Refreshed" in cli("start", "--prepare-only", "--workspace", site.workspace)[1]
    lab.notebook().get_by_alt_text("A new figure").wait_for()
    assert not backups_with(site, "About refreshed")


def test_the_guide_is_searched_with_ctrl_f_and_links_to_lessons(lab):
    lab.open("guide.ipynb")
    lab.notebook().locator("th").click()
    lab.page.keyboard.press("Control+f")
    guide = lab.page.locator("#tdtutor-guide")
    guide.get_by_text("All that the lessons cover").wait_for()
    lab.page.keyboard.insert_text(
        'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\n'
        "ValueError: the terminal feed has 12 gaps"
    )
    wait_until(lambda: guide.locator("td").count() == 4)
    assert "A <sensor> of terminal slept" in guide.inner_text()
    guide.get_by_role("textbox").fill("mat1 and mat2 shapes cannot be multiplied (4x3 and 5x2)")
    guide.get_by_text("What it means").wait_for()
    guide.get_by_role("textbox").fill("terminal readings drifting")
    guide.get_by_role("button", name="2. About terminal").click()
    lab.page.wait_for_function(f"{PANEL}.context?.path === 'terminal.ipynb'")


def test_new_drill_opens_a_notebook_that_the_panel_then_lists(site, lab, cli):
    shutil.copytree(builtin_folder() / "drills", site.course / "drills")
    rewrite_file(site.course / "course.toml", "button/*", "broadcast/*")
    cli("start", "--prepare-only", "--workspace", site.workspace)
    panel = lab.page.locator("#tdtutor-course")
    panel.get_by_role("button", name="New drill").click()
    lab.page.wait_for_function(f"{PANEL}.context?.path === 'practice/drill_001.ipynb'")
    panel.get_by_role("button", name="drill_001").wait_for()
