"""Showing things in whatever runs the code: JupyterLab, a notebook runner, or a terminal."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tdtutor.course.manifest import enclosing_course, load_course
from tdtutor.errors import UserError
from tdtutor.render.view import View

QUIET_SECONDS = 0.5


def kernel() -> Any:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return getattr(shell, "kernel", None)


def has_audience() -> bool:
    """Whether a person is watching. nbval and nbclient run cells with input forbidden."""
    running = kernel()
    return bool(running and running.get_parent().get("content", {}).get("allow_stdin"))


def cell_id() -> str:
    """What the editor calls the running cell, or "" if it does not say."""
    return str(kernel().get_parent().get("metadata", {}).get("cellId", "")) if kernel() else ""


def cells_run() -> list[tuple[str, str]]:
    """Each cell that a person has run, failed ones too, as typed and as plain Python."""
    if not has_audience():
        return []
    history = kernel().shell.history_manager
    return list(zip(history.input_hist_raw, history.input_hist_parsed, strict=False))


def in_lesson() -> bool:
    """Whether the code runs in a course's folder, and not in a learner's own notebook there."""
    folder = enclosing_course(Path.cwd())
    notebook = os.environ.get("JPY_SESSION_NAME", "") if has_audience() else ""
    if folder is None or not notebook.endswith(".ipynb"):
        return folder is not None
    with suppress(UserError):
        return Path(notebook).name in {Path(name).name for name in load_course(folder).notebooks}
    return False


def after_each_cell(is_done: Callable[[], bool]) -> None:
    """Call `is_done` whenever a person has run a cell, until it returns true."""
    if not has_audience():
        return
    events = kernel().shell.events

    def callback(_result: object) -> None:
        if is_done():
            events.unregister("post_run_cell", callback)

    events.register("post_run_cell", callback)


def display_now(view: View) -> None:
    if kernel():
        sys.modules["IPython"].display.display(view)
    else:
        print(view)


@contextmanager
def progress_line() -> Iterator[Callable[[str], None]]:
    """A line that is rewritten while work goes on, and leaves nothing behind."""
    if has_audience():
        handle = sys.modules["IPython"].display.display({}, raw=True, display_id=True)

        def write(message: str) -> None:
            handle.update({"text/plain": message} if message else {}, raw=True)

    else:
        started, terminal = time.monotonic(), sys.stderr

        def write(message: str) -> None:
            if terminal.isatty() and time.monotonic() - started > QUIET_SECONDS:
                print(f"\r\x1b[K{message}", end="", file=terminal, flush=True)

    try:
        yield write
    finally:
        write("")
