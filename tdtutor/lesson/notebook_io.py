"""Showing things in whatever runs the code: JupyterLab, a notebook runner, or a terminal."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tdtutor.render.view import View

QUIET_SECONDS = 0.5


def kernel() -> Any:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return getattr(shell, "kernel", None)


def has_audience() -> bool:
    """Whether a person is watching. nbval and nbclient run cells with input forbidden."""
    running = kernel()
    return bool(running and running.get_parent().get("content", {}).get("allow_stdin"))


def display_now(view: View) -> None:
    if kernel():
        sys.modules["IPython"].display.display(view)
    else:
        print(repr(view))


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
