"""What a learner and a lead see, in a real browser."""

import json
import urllib.error
import urllib.request

import nbformat
import pytest
from support.lab import PANEL, Lab, open_browser, serve, wait_until

LESSON = "01_first.ipynb"
VARIANT = "def pick(rows):\n    return rows[:{}]"
PICKS = 'picks = {"buggy": pick, "fixed": torch.clone, "all keywords": abs, "store the list": list}'
WIDE = """def count(pick, through, replies):
    picked = pick(torch.ones(int(replies.split()[-1])))
    assert len(picked) == int(replies.split()[-1]), f"it kept {len(picked)} rows"

compare(count, picks, through=["_step by hand", "env.step"], replies=["4 and 8", "4 and 81"])"""
SLOW = """import time
compare(lambda seconds, n: time.sleep(seconds), {"quick": 0, "slow": 600}, n=[1, 2])"""


def try_the_map(lab):
    toggle = lab.cell("compare(count")
    cells = toggle.locator(".tdtutor-map button")
    toggle.get_by_text("it kept 8 rows").wait_for()
    assert cells.all_inner_texts().count("?") == 15
    assert toggle.locator(".tdtutor-map").evaluate("map => map.scrollWidth <= map.clientWidth")
    assert toggle.locator(".tdtutor-map b").all_inner_texts()[:3] == ["through", "replies", "buggy"]

    cells.nth(9).click()
    toggle.get_by_text("fixed, against buggy").wait_for()
    chosen = toggle.locator(".widget-toggle-button.mod-active").all_inner_texts()
    assert [label.strip() for label in chosen] == ["fixed", "env.step", "4 and 8"]
    lab.page.keyboard.press("Tab")
    lab.page.keyboard.press("Enter")
    toggle.get_by_text("all keywords, against buggy").wait_for()
    toggle.get_by_role("button", name="buggy", exact=True).click()
    wait_until(lambda: cells.all_inner_texts().count("?") == 12)
    toggle.get_by_role("button", name="Reveal all").click()
    wait_until(lambda: cells.all_inner_texts().count("✓ ok") == 14)


def edit_a_variant(lab):
    lab.rewrite_and_run("def pick", VARIANT.format(9))
    lab.cell("compare(count").get_by_text("changed after this ran").wait_for()
    toggle = lab.rewrite_and_run("compare(count", WIDE)
    toggle.get_by_text("runs your latest edit").wait_for()
    chosen = toggle.locator(".widget-toggle-button.mod-active").all_inner_texts()
    assert [label.strip() for label in chosen] == ["buggy", "env.step", "4 and 8"]
    toggle.get_by_role("button", name="4 and 81", exact=True).click()
    toggle.get_by_text("it kept 9 rows").wait_for()


def solve_the_exercise(lab):
    task = lab.cell("task.check")
    task.get_by_text("Not started").wait_for()
    task.get_by_role("button", name="Hint").click()
    task.get_by_text("Hint 1 of 2").wait_for()
    task = lab.rewrite_and_run("task.check", "task.check(lambda table: table - table.mean(0))")
    task.get_by_text("✓ Solved").wait_for()


def interrupt_a_slow_state(lab):
    slow = lab.rewrite_and_run("diagnose()", SLOW)
    slow.get_by_text("Running 2 of 4: slow").wait_for()
    lab.command("notebook:interrupt-kernel")
    slow.get_by_text("1 of 4 states have run").wait_for()
    slow.get_by_role("button", name="slow").click()
    slow.get_by_text("Running…").wait_for()
    lab.command("notebook:interrupt-kernel")
    slow.get_by_text("Interrupted.").wait_for()


def test_a_lessons_widgets_in_a_900_px_window(course, tmp_path, cli):
    lesson = nbformat.read(course / LESSON, as_version=4)
    lesson.cells += map(nbformat.v4.new_code_cell, [VARIANT.format(8), PICKS, WIDE])
    nbformat.write(lesson, course / LESSON)
    workspace = tmp_path / "workspace"
    with open_browser() as browser, serve(tmp_path, "--course", str(course)) as (address, token):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with pytest.raises(urllib.error.HTTPError, match="403"):
            direct.open(f"{address}/api/contents")

        page = browser.new_page(viewport={"width": 900, "height": 1200})
        lab = Lab(page)
        page.goto(f"{address}/lab/tree/{LESSON}?token={token}")
        lab.wait_for(LESSON)
        lab.command("notebook:run-all-cells")
        question = lab.cell("Seven rows")
        question.get_by_role("button", name="A", exact=True).click()
        question.locator(".tdtutor-answered").get_by_text("You chose A").wait_for()

        try_the_map(lab)
        edit_a_variant(lab)
        solve_the_exercise(lab)
        interrupt_a_slow_state(lab)

        page.evaluate(f"() => {PANEL}.sessionContext.restartKernel()")
        lab.cell("compare(count").get_by_role("button", name="fixed").wait_for(state="hidden")

        lab.command("docmanager:save")
        wait_until(lambda: "Solved" in (workspace / LESSON).read_text(encoding="utf-8"))
        assert "widget-view" not in (workspace / LESSON).read_text(encoding="utf-8")
        lab.shut_down_kernel()
        page.goto(f"{address}/lab/tree/{LESSON}?reset")
        lab.wait_for(LESSON)
        stored = lab.cell("compare(count")
        stored.get_by_text("Show every state").click()
        stored.get_by_text("store the list, against buggy").first.wait_for()
        assert "model not found" not in lab.notebook().inner_text()

    first = json.loads(cli("list", "--workspace", workspace, "--json")[1])[0]
    facts = [first[name] for name in ("status", "attempts", "hints", "missed_predictions")]
    assert facts == ["solved", 1, 1, 1]


def test_the_report_shows_every_lesson_without_scrolling_sideways(tmp_path, cli):
    workspace, report = tmp_path / "workspace", tmp_path / "room.html"
    cli("start", "--prepare-only", "--workspace", workspace, "--name", "learner1")
    cli("report", workspace, "--format", "html", "--output", report)
    with open_browser() as browser:
        page = browser.new_page(viewport={"width": 1024, "height": 768})
        page.goto(report.as_uri())
        last = page.locator(".grid").get_by_text("llm_capstone").bounding_box()
    assert last["x"] + last["width"] < 1024
