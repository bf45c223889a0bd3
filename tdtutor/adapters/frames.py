"""An exception and its frames. They hold live values, so none outlives one diagnosis."""

import ast
import inspect
import sys
from collections import ChainMap
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import islice
from types import FrameType, TracebackType
from typing import Any

from tdtutor.adapters import syntax
from tdtutor.adapters.objects import UNKNOWN, as_dict, is_a, items_of

_MOST_USER_FRAMES = 12
_MOST_UNUSED = 200  # variables that the code of a frame does not mention; the newest count
_SHELL_NAMES = ("In", "Out")


class Frame:
    """One entry of a traceback. `bound` holds names that hide the frame's own."""

    def __init__(self, entry: TracebackType, is_user: bool) -> None:
        self.entry = entry
        self.is_user = is_user
        self.bound: dict[str, Any] = {}
        self.code = entry.tb_frame.f_code
        self.name = self.code.co_name
        module = dict.get(entry.tb_frame.f_globals, "__name__")
        self.module = module if type(module) is str else ""
        self.package = "" if is_user else self.module.partition(".")[0]
        self.opname = syntax.opname_at(self.code, entry.tb_lasti)
        self.is_raising = self.opname == "RAISE_VARARGS"

    @cached_property
    def locals(self) -> dict[str, Any]:
        return _locals_of(self.entry.tb_frame)

    @property
    def scope(self) -> Mapping[str, Any]:
        return ChainMap(dict(self.bound), self.locals, as_dict(self.entry.tb_frame.f_globals))

    @property
    def owner(self) -> Any:
        """The object whose method this is. tensordict's decorators call it `_self`."""
        return self.local("self", "_self")

    def local(self, *names: str) -> Any:
        """The first of these locals that exists. A library's are private: only adapters ask."""
        return next((self.locals[name] for name in names if name in self.locals), UNKNOWN)

    @cached_property
    def arguments(self) -> dict[str, Any]:
        names = self.code.co_varnames[: self.code.co_argcount + self.code.co_kwonlyargcount]
        return {name: self.local(name) for name in names if name not in ("self", "cls")}

    @cached_property
    def variables(self) -> dict[str, Any]:
        """What the user would call this frame's variables, those that its code uses first."""
        newest, scope = list(islice(reversed(self.locals), _MOST_UNUSED)), self.scope
        return {
            name: scope[name]
            for name in (*self.code.co_varnames, *self.code.co_names, *reversed(newest))
            if type(name) is str and name in scope
            if name[:1].isalpha() and name not in _SHELL_NAMES
        }

    @cached_property
    def ancestry(self) -> syntax.Ancestry:
        at = self.entry.tb_lasti, self.entry.tb_lineno or 0
        return syntax.ancestry_of(syntax.syntax_at(self.code, *at, whole_file=self.is_user))

    @property
    def node(self) -> ast.AST | None:
        """The expression or statement that was running."""
        return self.ancestry[-1] if self.ancestry else None

    @property
    def call(self) -> ast.Call | None:
        return self.node if "CALL" in self.opname and isinstance(self.node, ast.Call) else None

    @property
    def conditions(self) -> list[ast.expr]:
        """The tests that led to this frame's `raise`, outermost first."""
        around = self.ancestry if self.is_raising else ()
        tests = [node.test for node in around if isinstance(node, ast.If | ast.Assert)]
        return [test for test in tests if not isinstance(test, ast.Constant)]

    @cached_property
    def guard(self) -> set[str]:
        """The words in the innermost of those tests."""
        return syntax.words_in(self.conditions[-1]) if self.conditions else set()


def _locals_of(frame: FrameType) -> dict[str, Any]:
    variables: Any = frame.f_locals
    if not frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        return as_dict(variables)  # a module's, which may be huge, is not copied
    copy = dict(variables)
    # Before Python 3.13 the frame keeps this snapshot, and with it any tensor that the function
    # deletes later. A debugger writes the snapshot back, so one that is in use must stay.
    is_ours_alone = type(variables) is dict and sys.getrefcount(variables) <= 3
    if is_ours_alone and sys.gettrace() is None and sys.getprofile() is None:
        code = frame.f_code
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            variables.pop(name, None)
    return copy


class Stack:
    """One exception, with the frames that led to it, outermost first."""

    def __init__(self, error: BaseException, frames: list[Frame]) -> None:
        self.error = error
        self.frames = frames
        self.last = frames[-1]
        at = max((at for at, frame in enumerate(frames) if frame.is_user), default=-1)
        self.user = frames[at] if at >= 0 else None  # the user's innermost line
        self.library = frames[at + 1 :]  # what ran below that line
        self.tail = frames[max(at, 0) :]  # both
        self.user_frames = [f for f in reversed(frames) if f.is_user][:_MOST_USER_FRAMES]

    def raised(self, *names: str) -> bool:
        return is_a(self.error, *names)

    @property
    def error_argument(self) -> Any:
        """The error's first argument: its message, or the key of a `KeyError`."""
        return (items_of(vars(BaseException)["args"].__get__(self.error)) or [UNKNOWN])[0]

    @property
    def message(self) -> str:
        return self.error_argument[:2_000] if type(self.error_argument) is str else ""

    def inside(self, *classes: str) -> Iterator[Frame]:
        """The frames that are methods of these classes, innermost first."""
        return (frame for frame in reversed(self.frames) if is_a(frame.owner, *classes))

    def below(self, *classes: str) -> list[Frame]:
        """Those of them that ran below the user's line."""
        return [frame for frame in reversed(self.library) if is_a(frame.owner, *classes)]

    def running(self, *names: str) -> Frame | None:
        """The innermost library function of one of these names, below the user's line."""
        return next((frame for frame in reversed(self.library) if frame.name in names), None)
