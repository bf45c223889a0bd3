"""Stand between the user's code and torch, to make each call in another way."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch.overrides import TorchFunctionMode, _get_current_function_mode, _pop_mode_temporarily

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
    with ExitStack() as stack:
        while isinstance(_get_current_function_mode(), Recorder):
            stack.enter_context(_pop_mode_temporarily())
        yield
