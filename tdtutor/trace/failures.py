"""What an error that was raised under the recorder carries with it."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tdtutor.trace.frames import chain_of, steps_of
from tdtutor.trace.history import History
from tdtutor.trace.operations import operation_of

_RECORDER = os.path.join(os.path.dirname(__file__), "recorder.py")
_ATTRIBUTE = "_tdtutor_history"


@dataclass(frozen=True, slots=True, eq=False)
class Call:
    """One call of a torch function, with its live arguments."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def name(self) -> str:
        """The same for every spelling: "add" for `a + b`, `a.add(b)` and `torch.add(a, b)`."""
        return operation_of(self.function).name


def failed_call(error: BaseException) -> Call | None:
    """The torch call that raised this error under `watch`. Only its traceback keeps it alive."""
    if given := _recorder_locals(error):
        return Call(given["func"], tuple(given["args"]), dict(given["kwargs"] or {}))
    return None


def was_watched(error: BaseException) -> bool:
    return history_of(error) is not None


def history_of(error: BaseException) -> History | None:
    """The history of the run that raised this error, or else of the one going on now."""
    for link in chain_of(error):
        if given := _recorder_locals(link):
            return given["self"].history
        if isinstance(history := _attributes(link).get(_ATTRIBUTE), History):
            return history
    return History.active()[-1] if History.active() else None


def attach(history: History, error: BaseException) -> None:
    """Keep the history for as long as the error. A pickled or copied error goes without it."""
    _attributes(error).setdefault(_ATTRIBUTE, history)


def _attributes(error: BaseException) -> dict[str, Any]:
    return vars(BaseException)["__dict__"].__get__(error)


def _recorder_locals(error: BaseException) -> dict[str, Any] | None:
    for step in steps_of(error):
        code = step.tb_frame.f_code
        if code.co_filename == _RECORDER and code.co_name == "__torch_function__":
            given = dict(step.tb_frame.f_locals)
            return given if "func" in given else None  # the frames may have been cleared
    return None
