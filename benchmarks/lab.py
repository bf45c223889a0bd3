"""Opening a lesson with and without the extension, and how soon the panel shows progress."""

import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any

from timing import meets

from tdtutor.course.manifest import builtin_folder, load_course
from tdtutor.course.workspace import Workspace

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.lab import Lab, open_browser, serve  # noqa: E402

COURSE = load_course(builtin_folder())
OPENINGS = 15
SOLVED = 8
# With its server half off, the extension is loaded by the page and does nothing.
WITHOUT = ["--ServerApp.jpserver_extensions=tdtutor.server=False"]
# No kernel starts: that would add the same second to both sides, and hide a difference.
OPEN_AND_CLOSE = """async path => {
    const started = performance.now();
    const panel = await window.jupyterapp.commands.execute("docmanager:open", {
        path, kernelPreference: { shouldStart: false, canStart: false } });
    await panel.revealed;
    const secondsUntil = async isDrawn => {
        while (!isDrawn()) {
            if (performance.now() - started > 30000) throw new Error("The lesson did not open.");
            await new Promise(requestAnimationFrame);
        }
        await new Promise(requestAnimationFrame);
        return (performance.now() - started) / 1000;
    };
    const isWaiting = cell => cell.isPlaceholder() || (cell.model.type === "markdown"
        && !cell.node.querySelector(".jp-RenderedMarkdown > *"));
    const cells = panel.content.widgets;
    const endsScreen = ({ node }) => node.getBoundingClientRect().bottom >= window.innerHeight;
    const isScreenFull = () => {
        const last = cells.findIndex(cell => isWaiting(cell) || endsScreen(cell));
        return !isWaiting(cells[last]);
    };
    const seconds = await Promise.all([
        secondsUntil(() => panel.node.querySelector(".jp-RenderedMarkdown h1")),
        secondsUntil(isScreenFull),
    ]);
    await new Promise(resolve => requestIdleCallback(resolve, { timeout: 2000 }));
    panel.dispose();
    return seconds;
}"""


def start_lab(stack: ExitStack, browser: Any, folder: Path, lab_args: list[str]) -> Any:
    folder.mkdir()
    address, token = stack.enter_context(serve(folder, lab_args=lab_args))
    lab = Lab(browser.new_page(viewport={"width": 1280, "height": 800}))
    lab.page.goto(f"{address}/?token={token}")
    lab.wait_for(COURSE.start)
    return lab


def opening_times(ours: Any, plain: Any) -> list[list[float]]:
    """For each side, the median seconds until the title is drawn, and the whole first screen."""
    assert ours.page.locator("#tdtutor-course").count()
    assert not plain.page.locator("#tdtutor-course").count()
    path = COURSE.lessons[0].notebook
    pairs = [
        [lab.page.evaluate(OPEN_AND_CLOSE, path) for lab in (ours, plain)] for _ in range(OPENINGS)
    ]
    return [[median(pair[side][mark] for pair in pairs) for mark in (0, 1)] for side in (0, 1)]


def longest_wait_for_the_panel(lab: Any, workspace: Workspace) -> float:
    """From the line that a passed check writes, to the panel's new count."""
    waits = []
    for number, lesson in enumerate(COURSE.lessons[:SOLVED], 1):
        for exercise in lesson.exercises:
            workspace.record("check", lesson=lesson.id, exercise=exercise, passed=True)
        started = time.perf_counter()
        lab.page.wait_for_function(
            "text => document.querySelector('.tdtutor-tally').innerText.startsWith(text)",
            arg=f"{number} of",
        )
        waits.append(time.perf_counter() - started)
    return max(waits)


def main() -> int:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        browser = stack.enter_context(open_browser())
        ours = start_lab(stack, browser, folder / "with", [])
        opens, plain = opening_times(ours, start_lab(stack, browser, folder / "without", WITHOUT))
        wait = longest_wait_for_the_panel(ours, Workspace(folder / "with" / "workspace"))
    results = [
        meets(f"{what} ({a * 1e3:.0f} ms) against no extension ({b * 1e3:.0f} ms)", a / b, 1.1)
        for what, a, b in zip(("a lesson's title", "its first screen"), opens, plain, strict=True)
    ]
    results.append(meets(f"seconds until the panel shows progress, worst of {SOLVED}", wait, 2))
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
