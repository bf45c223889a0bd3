"""From a click to the painted result: `compare` beside a bare ToggleButtons that swaps one line.

Each pair has a notebook of its own, in real JupyterLab, so that one toggle does not pay for
moving another's picture down the page. It needs Chromium.
"""

import statistics
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import nbformat
from timing import meets

LIMIT = 1.2
LIMIT_WITH_PICTURE = 1.5
CLICKS = 100

BARE = """
import ipywidgets as ui
buttons, screen = ui.ToggleButtons(options=["buggy", "fixed"]), ui.HTML("bare result: buggy")
buttons.observe(lambda change: setattr(screen, "value", f"bare result: {change.new}"), "value")
ui.VBox([buttons, screen])
"""
COMPARE = """
import torch
from tdtutor import compare

def buggy(values, returns):
    errors = values - returns
    return errors.square().mean()

def fixed(values, returns):
    errors = values.squeeze(-1) - returns
    return errors.square().mean()

def driver(loss, rows, scale):
    returns = scale * torch.arange(float(rows))
    assert loss(returns[:, None], returns) == 0, "a perfect critic has a loss"

compare(driver, {"buggy": buggy, "fixed": fixed}, rows=[4, 1], scale=[1, 0])
"""
DRAWN = """
import torch
from tdtutor import compare, mark

def unmasked(x, mask):
    kept = x.tanh()
    return kept.sum(1) / mask.sum(1)

def masked(x, mask):
    kept = x.tanh() * mask
    return kept.sum(1) / mask.sum(1)

def pooling(pool):
    mask = torch.arange(6) < torch.tensor([[6], [3], [1], [4]])
    x = mark(torch.where(mask, torch.rand(4, 6), 9), mask=mask)
    assert pool(x, mask).max() < 1, "padding counts"

compare(pooling, {"buggy": unmasked, "fixed": masked})
"""
# Milliseconds from a click on the variant that is not chosen to the frame after the text changes.
CLICK = """cell => new Promise(resolve => {
    const screen = [...cell.querySelectorAll('.widget-html-content')].at(-1);
    const observer = new MutationObserver(() => {
        observer.disconnect();
        requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - started)));
    });
    observer.observe(screen, {childList: true});
    const started = performance.now();
    cell.querySelector('.widget-toggle-button:not(.mod-active)').click();
})"""


def milliseconds(source: str) -> list[float]:
    """The median click on the toggle that `source` makes, and on the bare buttons."""
    support = import_module("support.lab")
    name = "02_last_batch.ipynb"  # a lesson's name, so that the map is a lesson's
    with (
        tempfile.TemporaryDirectory() as folder,
        support.open_browser() as browser,
        support.serve(Path(folder)) as (address, token),
    ):
        notebook = nbformat.v4.new_notebook()
        notebook.cells = [nbformat.v4.new_code_cell(each) for each in (source, BARE)]
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
        nbformat.write(notebook, Path(folder, "workspace", name))
        page = browser.new_page(viewport={"width": 1280, "height": 1600})
        lab = support.Lab(page)
        page.goto(f"{address}/lab/tree/{name}?token={token}")
        lab.wait_for(name)
        lab.command("notebook:run-all-cells")
        cells = [lab.cell("compare("), lab.cell("bare result")]
        for cell in cells:
            cell.locator(".widget-html-content").last.wait_for()
        times: list[list[float]] = [[], []]
        for click in range(CLICKS):
            for cell, taken in zip(cells, times, strict=True):
                page.wait_for_timeout(150 + click % 17)  # at every phase of the frame clock
                taken.append(cell.evaluate(CLICK))
    return list(map(statistics.median, times))


def main() -> int:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    met = []
    for name, source, limit in (
        ("a toggle", COMPARE, LIMIT),
        ("a toggle with its picture", DRAWN, LIMIT_WITH_PICTURE),
    ):
        taken, bare = milliseconds(source)
        met.append(meets(f"{name}, {taken:.0f} ms over {bare:.0f} ms", taken / bare, limit))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
