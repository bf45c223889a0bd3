"""`%load_ext tdtutor`: show the diagnosis under the traceback of any failing cell."""

import sys
from typing import Any

from IPython.display import display

from tdtutor.diagnosis import diagnose

_EVENT = "post_run_cell"


class _AfterCell:
    def __init__(self) -> None:
        self._seen = _last_shown_error()

    def __call__(self, result: Any) -> None:
        # Magics such as %run print a traceback themselves, and the cell then counts as a success.
        last = _last_shown_error()
        error = getattr(result, "error_in_exec", None)
        if error is None and last is not self._seen:
            error = last
        self._seen = last
        if isinstance(error, Exception) and (found := diagnose(error)).findings:
            display(found)


def load(shell: Any) -> None:
    unload(shell)
    shell.events.register(_EVENT, _AfterCell())


def unload(shell: Any) -> None:
    for callback in list(shell.events.callbacks[_EVENT]):
        # By module, since %autoreload may have replaced the class.
        if type(callback).__module__ == __name__:
            shell.events.unregister(_EVENT, callback)


def _last_shown_error() -> BaseException | None:
    return getattr(sys, "last_value", None)
