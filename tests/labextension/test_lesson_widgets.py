"""What a learner and a lead see, in a real browser."""

import json
import urllib.error
import urllib.request

import pytest
from support.lab import Lab, open_browser, serve, wait_until

from tdtutor.course.manifest import builtin_folder
from tdtutor.lesson.grading import load_definition

LESSON = "01_batch_dims.ipynb"
START = "00_start_here.ipynb"
SLOW = """import time
compare(lambda seconds, n: time.sleep(seconds), {"quick": 0, "slow": 600}, n=[1, 2])"""


def test_a_lesson_from_the_start_page_to_a_solved_exercise(tmp_path, cli):
    workspace = tmp_path / "workspace"
    solution = load_definition(builtin_folder() / "exercises" / "batch_dims.py").solution_source
    with open_browser() as browser, serve(tmp_path) as (address, token):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with pytest.raises(urllib.error.HTTPError, match="403"):
            direct.open(f"{address}/api/contents")

        page = browser.new_page(viewport={"width": 1200, "height": 1200})
        lab = Lab(page)
        page.goto(f"{address}/?token={token}")
        lab.wait_for(START)
        page.get_by_role("link", name="Which axes are the batch?").first.click()
        lab.wait_for(LESSON)
        lab.command("notebook:run-all-cells")

        question = lab.cell("Every leaf of")
        question.get_by_role("button", name="A", exact=True).click()
        question.get_by_text("You chose A").wait_for()

        toggles = lab.cell("compare(")
        toggles.get_by_text("✗ Raises").wait_for()
        toggles.get_by_role("button", name="fixed").click()
        toggles.get_by_text("batch_size is [2, 3]").wait_for()

        toggles.get_by_role("button", name="by key").click()
        toggles.get_by_role("button", name="buggy").click()
        toggles.get_by_text("batch_size is []").wait_for()

        task = lab.cell("task.check")
        task.get_by_role("button", name="Hint").click()
        task.get_by_text("Hint 1 of 3").wait_for()
        task = lab.rewrite_and_run("task.check", f"{solution}\ntask.check(pack)")
        task.get_by_text("✓ Solved").wait_for()

        slow = lab.rewrite_and_run("diagnose()", SLOW)
        slow.get_by_text("Running 2 of 4: slow").wait_for()
        lab.command("notebook:interrupt-kernel")
        slow.get_by_text("1 of 4 states have run").wait_for()
        slow.get_by_role("button", name="slow").click()
        slow.get_by_text("Running…").wait_for()
        page.wait_for_timeout(2000)
        lab.command("notebook:interrupt-kernel")
        slow.get_by_text("Interrupted.").wait_for()

        lab.command("docmanager:save")
        wait_until(lambda: "Solved" in (workspace / LESSON).read_text(encoding="utf-8"))
        assert "widget-view" not in (workspace / LESSON).read_text(encoding="utf-8")
        lab.shut_down_kernel()
        page.goto(f"{address}/lab/tree/{LESSON}?reset")
        lab.wait_for(LESSON)
        lab.cell("first_env,").get_by_text("let it guess, against buggy").wait_for()
        assert "model not found" not in lab.notebook().inner_text()

        lab.open(START)
        lab.command("notebook:run-all-cells")
        lab.cell("overview()").get_by_text("1 of 12 lessons solved").wait_for()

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
        last = page.get_by_role("table").last.get_by_text("capstone").bounding_box()
    assert last["x"] + last["width"] < 1024
