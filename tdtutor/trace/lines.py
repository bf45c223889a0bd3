"""Hear the lines of a few chosen functions run, at no cost to any other code.

`sys.settrace` slows every call in the process, and has one slot, which a debugger or a coverage
tool may hold. It serves only on Python 3.11, which lacks `sys.monitoring`.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from threading import get_ident
from types import CodeType, FrameType
from typing import Any

Hearer = Callable[[FrameType, str, Any], None]  # "call", "line" or "return", and what is returned

_monitoring: Any = getattr(sys, "monitoring", None)
_TOOLS = (4, 3, 2)  # The others are reserved for debuggers, coverage and optimizers.
_EVENTS = {"PY_START": "call", "LINE": "line", "PY_RETURN": "return"}


class Lines:
    def __init__(self, hear: Hearer) -> None:
        self._hear, self._thread = hear, get_ident()
        self._codes: dict[int, CodeType] = {}  # Two cells' functions may be equal.
        self._tool: int | None = None
        self._is_tracing = False
        self._earlier: Any = None

    def add(self, code: CodeType, frame: FrameType | None = None) -> None:
        """`frame` is one that is already running this code."""
        if not self._codes:
            self._open()
        if id(code) not in self._codes and self._tool is not None:
            events = sum(getattr(_monitoring.events, name) for name in _EVENTS)
            _monitoring.set_local_events(self._tool, code, events)
        self._codes[id(code)] = code
        if frame and self._is_tracing and not isinstance(frame.f_trace, partial):
            frame.f_trace = partial(self._on_event, frame.f_trace)

    def close(self) -> None:
        if self._tool is not None:
            for code in self._codes.values():
                _monitoring.set_local_events(self._tool, code, 0)
            for name in _EVENTS:
                _monitoring.register_callback(self._tool, getattr(_monitoring.events, name), None)
            _monitoring.free_tool_id(self._tool)
        if self._is_tracing:
            sys.settrace(self._earlier)
        self._tool, self._is_tracing = None, False

    def _open(self) -> None:
        if _monitoring is None:
            # A debugger's trace function comes first. One of ours, as in `compare`, hears too.
            self._earlier = earlier = sys.gettrace()
            module = getattr(earlier, "__module__", "")
            self._is_tracing = earlier is None or module.startswith("tdtutor.")
            if self._is_tracing:
                sys.settrace(self._on_call)
            return
        for tool in _TOOLS:
            with suppress(ValueError):  # It is in use.
                _monitoring.use_tool_id(tool, "tdtutor")
                self._tool = tool
                for name, event in _EVENTS.items():
                    number = getattr(_monitoring.events, name)
                    _monitoring.register_callback(tool, number, self._callback(event))
                return

    def _callback(self, event: str) -> Callable[..., None]:
        def heard(code: CodeType, place: int, value: Any = None) -> None:
            if get_ident() == self._thread:
                self._hear(sys._getframe(1), event, value)

        return heard

    def _on_call(self, frame: FrameType, event: str, value: Any) -> Any:
        theirs = self._earlier and self._earlier(frame, event, value)
        if id(frame.f_code) not in self._codes:
            return theirs
        self._hear(frame, event, value)
        return partial(self._on_event, theirs)

    def _on_event(self, theirs: Any, frame: FrameType, event: str, value: Any) -> None:
        if theirs:
            theirs(frame, event, value)
        is_unwinding = event == "return" and frame.f_code.co_code[frame.f_lasti] != _RETURN
        if self._is_tracing and event != "exception" and not is_unwinding:
            self._hear(frame, event, value)


_RETURN = (lambda value: value).__code__.co_code[-2]
