"""Put a mode on torch's stack and take it off, leaving the user's own modes as they are.

torch assumes that blocks nest, and a mode's exit pops whatever is on top. Tasks and generators
overlap, and Ctrl-C can strike while a mode is off the stack.
"""

import inspect
from contextlib import suppress
from functools import partial
from operator import call
from types import FrameType
from typing import Any

import torch
from torch.overrides import _get_current_function_mode_stack, _pop_mode_temporarily
from torch.utils._device import DeviceContext

from tdtutor.trace.frames import traceback_entries

_PUTS_BACK = inspect.unwrap(_pop_mode_temporarily).__code__


def is_ours(mode: object) -> bool:
    return type(mode).__module__.startswith("tdtutor.")


def enter(mode: Any) -> None:
    """Go beneath the user's modes, so that each still sees every call and pops itself."""
    stack = _open_modes()
    at = len(stack)
    # torch keeps the default device at the very bottom.
    while at and not (is_ours(stack[at - 1]) or isinstance(stack[at - 1], DeviceContext)):
        at -= 1
    _restack([*stack[:at], mode, *stack[at:]])


def leave(mode: Any, error: BaseException | None = None) -> bool:
    """Take this very mode off. False if it was no longer there."""
    if error is not None:
        _finish_interrupted_calls(error)
    was_there = any(each is mode for each in _get_current_function_mode_stack())
    _restack([each for each in _open_modes() if each is not mode])
    return was_there


def is_from_signal(error: BaseException) -> bool:
    """True if a signal handler raised it, as a timeout does. It is the program's, not ours."""
    return any(_is_handler(node.tb_frame) for node in traceback_entries(error))


def _is_handler(frame: FrameType) -> bool:
    """A handler is given the frame that it interrupted, which is also its caller."""
    if frame.f_back is None or str(frame.f_globals.get("__name__")).startswith("tdtutor."):
        return False
    names = inspect.getargvalues(frame)
    rest = names.locals.get(names.varargs or "")
    given = [*map(names.locals.get, names.args), *(rest if type(rest) is tuple else ())]
    return any(value is frame.f_back for value in given)


def _open_modes() -> list[Any]:
    """Without any of ours whose block ended where it could not be reached, on another thread."""
    stack = _get_current_function_mode_stack()
    return [mode for mode in stack if not (is_ours(mode) and getattr(mode, "has_ended", False))]


def _restack(modes: list[Any]) -> None:
    pops = [torch._C._pop_torch_function_stack] * torch._C._len_torch_function_stack()
    pushes = [partial(torch._C._push_on_torch_function_stack, mode) for mode in modes]
    calls: list[Any] = [*pops, *pushes]
    list(map(call, calls))  # No Python code runs in this, so Ctrl-C cannot split it.


def _finish_interrupted_calls(error: BaseException) -> None:
    """A generator of torch's that was cut off would push its mode back whenever it is collected."""
    for node in reversed(list(traceback_entries(error))):
        if node.tb_frame.f_globals.get("__name__") == "contextlib":
            generator: Any = getattr(node.tb_frame.f_locals.get("self"), "gen", None)
            if getattr(generator, "gi_code", None) is _PUTS_BACK:
                with suppress(ValueError):  # It is running.
                    generator.close()
