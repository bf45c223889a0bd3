"""Stand between the user's code and torch, to make each call in another way."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack

from tdtutor.trace import modes
from tdtutor.trace.recorder import Recorder

Hook = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


class Interception(TorchFunctionMode):
    """Inside it, `hook(function, args, kwargs)` makes every torch call and returns the result."""

    def __init__(self, hook: Hook) -> None:
        super().__init__()
        self._hook = hook

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        return self._hook(func, args, kwargs or {})


@contextmanager
def unrecorded() -> Iterator[None]:
    """Hide our own experiments from a `watch` around them, which would take them for bugs."""
    recorders = [mode for mode in _get_current_function_mode_stack() if isinstance(mode, Recorder)]
    try:
        for recorder in recorders:
            modes.leave(recorder)
        yield
    finally:
        for recorder in recorders:
            modes.leave(recorder)  # in case an interrupt came before it had left
            modes.enter(recorder)
