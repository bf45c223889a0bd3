"""Which `nn.Module` a torch call ran in, and which of the user's lines built that module."""

import sys
import threading
import weakref
from collections.abc import Callable
from functools import wraps
from types import FrameType
from typing import Any

import torch
from torch.nn import Module

from tdtutor.adapters.objects import bases_of, is_a, members_of, type_name
from tdtutor.trace.frames import is_user_code
from tdtutor.trace.graph import BuiltModule, Graph

_ENTRY_POINTS = frozenset(("_call_impl", "_call", "_reset", "_step"))  # transforms skip `forward`
_KEY_WRITERS = ("TensorDictModuleBase", "Transform")
_DEEPEST = 200
_lock = threading.Lock()
_wrapped: dict[str, tuple[Any, Any]] = {}  # by name: torch's method, and ours
_users = 0


def modules_running(user: FrameType, graph: Graph) -> tuple[BuiltModule | None, BuiltModule | None]:
    """The innermost module below the user's line, and the innermost that writes keys."""
    layer, is_below = None, True
    frame: FrameType | None = sys._getframe(1)
    for _ in range(_DEEPEST if graph.modules else 0):
        if frame is None:
            break
        is_below = is_below and frame is not user
        code = frame.f_code
        if code.co_name in _ENTRY_POINTS and not is_user_code(code.co_filename):
            module = frame.f_locals.get("self")
            if built := graph.built(module):
                layer = layer or (built if is_below else None)
                if is_a(module, *_KEY_WRITERS):
                    return layer, built
        frame = frame.f_back
    return layer, None


def _note_built(module: Module, frame: FrameType | None) -> None:
    """The first line of the user's above the module's own constructors."""
    inits = (members_of(base).get("__init__") for base in bases_of(type(module)))
    own = {id(getattr(init, "__code__", None)) for init in inits}
    while frame and (id(frame.f_code) in own or not is_user_code(frame.f_code.co_filename)):
        frame = frame.f_back
    for graph in Graph.active() if frame else ():
        assert frame is not None
        site, has_keys = graph.site_of(frame), is_a(module, *_KEY_WRITERS, "EnvBase")
        graph.add_module(
            module, BuiltModule(type_name(module), site, weakref.ref(module), has_keys)
        )


def _note_copied(module: Module, frame: FrameType) -> None:
    """Losses and collectors work on deep copies, which count as built where the original was."""
    if frame.f_code.co_name == "_reconstruct" and frame.f_globals.get("__name__") == "copy":
        for graph in Graph.active():
            if original := graph.built(frame.f_locals.get("x")):
                graph.add_module(module, original._replace(module=weakref.ref(module)))


def _noting(method: Any, note: Callable[[Module, FrameType], None]) -> Any:
    @wraps(method)
    def noted(self: Module, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if not torch.compiler.is_dynamo_compiling():
            note(self, sys._getframe(1))
        return method(self, *args, **kwargs)

    return noted


def install() -> None:
    """`torch.compile` wraps the same two methods, so ours go around whatever is there now."""
    global _users
    with _lock:
        _users += 1
        for name, note in (("__init__", _note_built), ("__setstate__", _note_copied)):
            if name not in _wrapped:
                method = getattr(Module, name)
                _wrapped[name] = method, _noting(method, note)
                setattr(Module, name, _wrapped[name][1])


def remove() -> None:
    global _users
    with _lock:
        _users -= 1
        for name, (method, ours) in [] if _users else list(_wrapped.items()):
            if getattr(Module, name) is ours:
                setattr(Module, name, method)
                del _wrapped[name]
