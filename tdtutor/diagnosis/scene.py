"""An exception and its frames, as the rules see them. Nothing here outlives one diagnosis."""

import ast
from collections import ChainMap
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice, pairwise
from types import TracebackType
from typing import Any, TypeVar

from tdtutor.diagnosis import syntax
from tdtutor.diagnosis.evaluating import Scope, bindings, evaluate
from tdtutor.diagnosis.values import UNKNOWN, is_a, items_of
from tdtutor.recording.frames import chain_of, is_user_step, steps_of

# Deep recursion repeats itself, so its middle adds nothing.
_OUTER_FRAMES, _INNER_FRAMES = 40, 80
_MOST_ROUNDS = 200  # of a comprehension, as candidates for the one that failed
_MOST_COMPARED = 5_000  # rounds whose values are lined up
_MOST_USER_FRAMES = 12
_MOST_UNUSED = 200  # variables that the code of a frame does not mention; the newest count
_SHELL_NAMES = ("In", "Out")
_Result = TypeVar("_Result")


def _plain(variables: Any) -> dict[str, Any]:
    """A namespace that is safe to read. A plain one is not copied: it may be huge."""
    if type(variables) is dict:
        return variables
    if is_a(variables, "dict"):
        return dict(dict.items(variables))
    return dict(variables) if is_a(variables, "FrameLocalsProxy") else {}


class Frame:
    def __init__(self, step: TracebackType) -> None:
        self.step = step
        self.round: Scope | None = (
            None  # the scope of one round of the comprehension that was running
        )
        self.code = step.tb_frame.f_code
        self.name = self.code.co_name
        # A tensor subclass only passes on the operation that the line above it asked for.
        self.is_user = is_user_step(step) and self.name != "__torch_function__"
        module = dict.get(step.tb_frame.f_globals, "__name__")
        self.module = module if type(module) is str else ""
        self.package = "" if self.is_user else self.module.partition(".")[0]
        self.opname = syntax.opname_at(self.code, step.tb_lasti)
        self.is_raising = self.opname == "RAISE_VARARGS"
        self._values: dict[ast.AST, Any] = {}
        self._rounds: dict[ast.AST, list[Any]] = {}

    def in_round(self, scope: Scope) -> "Frame":
        frame = Frame(self.step)
        frame.round, frame._rounds = scope, self._rounds
        frame.ancestry = self.ancestry
        return frame

    @cached_property
    def locals(self) -> dict[str, Any]:
        return _plain(self.step.tb_frame.f_locals)

    @cached_property
    def owner(self) -> Any:
        return self.get("self")

    @cached_property
    def scope(self) -> Scope:
        # What goes by a comprehension's names now is some other variable.
        loops = self.generators if self.is_user else []
        targets = (node for each in loops for node in ast.walk(each.target))
        cleared = {node.id: UNKNOWN for node in targets if isinstance(node, ast.Name)}
        outer = _plain(self.step.tb_frame.f_globals)
        return ChainMap(cleared, self.locals, outer) if self.round is None else self.round

    @cached_property
    def generators(self) -> list[ast.comprehension]:
        """The loops of comprehensions that ran in this frame, which clears their variables."""
        if self.name in ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>"):
            return []
        return [
            generator
            for outer, inner in pairwise(self.ancestry)
            if isinstance(outer, ast.ListComp | ast.DictComp | ast.SetComp)
            if not isinstance(inner, ast.comprehension)
            for generator in outer.generators
        ]

    @cached_property
    def variables(self) -> dict[str, Any]:
        """What the user would call this frame's variables, those that its code uses first."""
        newest = list(islice(reversed(self.locals), _MOST_UNUSED))
        used = (*self.code.co_varnames, *self.code.co_names, *reversed(newest))
        return {
            name: self.scope[name]
            for name in used
            if type(name) is str and name in self.scope
            if name[:1].isalpha() and name not in _SHELL_NAMES
        }

    @cached_property
    def arguments(self) -> dict[str, Any]:
        names = self.code.co_varnames[: self.code.co_argcount + self.code.co_kwonlyargcount]
        return {name: self.get(name) for name in names if name not in ("self", "cls")}

    @cached_property
    def ancestry(self) -> syntax.Ancestry:
        return syntax.ancestry_at(self.code, self.step.tb_lasti, whole_file=self.is_user)

    @property
    def node(self) -> ast.AST | None:
        return self.ancestry[-1] if self.ancestry else None

    @property
    def call(self) -> ast.Call | None:
        """The call that was running, if it was a call."""
        return self.node if "CALL" in self.opname and isinstance(self.node, ast.Call) else None

    @cached_property
    def condition(self) -> ast.expr | None:
        """The innermost test around the running statement, as around a `raise`."""
        tests = [node.test for node in self.ancestry if isinstance(node, ast.If | ast.Assert)]
        return tests[-1] if tests and self.is_raising else None

    @cached_property
    def guard(self) -> set[str]:
        """What the test that led to this frame's `raise` looks at."""
        return syntax.words_in(self.condition) if self.condition else set()

    @property
    def outer_guards(self) -> set[str]:
        """What all the tests around the running statement look at."""
        tests = [node.test for node in self.ancestry if hasattr(node, "test")]
        return {word for test in tests for word in syntax.words_in(test)}

    def get(self, *names: str) -> Any:
        """The first of these locals that exists."""
        for name in names:
            if name in self.locals:
                return self.locals[name]
        return UNKNOWN

    def value(self, node: ast.AST) -> Any:
        if node not in self._values:
            self._values[node] = evaluate(node, self.scope)
        return self._values[node]

    def rounds(self, node: ast.AST) -> list[Any]:
        """A node's value in each round of the comprehension around it, whose variables are gone."""
        kinds = ast.ListComp | ast.GeneratorExp | ast.DictComp | ast.SetComp
        around: list[Any] = [outer for outer in self.ancestry if isinstance(outer, kinds)]
        if around and node not in self._rounds:
            scopes = bindings(around[-1].generators, self.scope, _MOST_COMPARED + 1)
            # A part of the rounds would give wrong counts.
            scopes = scopes if len(scopes) <= _MOST_COMPARED else scopes[:1]
            self._rounds[node] = [evaluate(node, scope) for scope in scopes]
        return self._rounds.get(node, [])

    def keywords(self) -> dict[str, Any]:
        """The keyword arguments of the running call, with any `**mapping` spread out."""
        given: dict[str, Any] = {}
        for keyword in self.call.keywords if self.call else ():
            value = self.value(keyword.value)
            if not keyword.arg and isinstance(keyword.value, ast.Call) and keyword.value.args:
                value = self.value(keyword.value.args[0])  # as in `**dict(options)`
            if keyword.arg:
                given[keyword.arg] = value
            elif is_a(value, "dict"):
                given |= {key: item for key, item in dict.items(value) if type(key) is str}
        return given


class Scene:
    """One exception, with the frames that led to it, outermost first."""

    def __init__(self, error: BaseException, frames: list[Frame]) -> None:
        self.error = error
        self.frames = frames
        self.last = frames[-1]
        at = max((at for at, frame in enumerate(frames) if frame.is_user), default=-1)
        self.user = frames[at] if at >= 0 else None
        self.library = frames[at + 1 :]  # what ran below the user's innermost line
        self.tail = frames[max(at, 0) :]
        self.user_frames = [frame for frame in reversed(frames) if frame.is_user]
        del self.user_frames[_MOST_USER_FRAMES:]
        self._results: dict[object, Any] = {}

    def once(self, work: Callable[["Scene"], _Result]) -> _Result:
        """The result of a search that several rules need."""
        if work not in self._results:
            self._results[work] = work(self)
        return self._results[work]

    def raised(self, *names: str) -> bool:
        return is_a(self.error, *names)

    @cached_property
    def is_data_error(self) -> bool:
        """Whether the error is of a type that wrong data can cause."""
        if self.raised("NotImplementedError"):
            return not self.last.is_raising  # torch's kernels raise it for a dtype they lack
        if type(self.error) is Exception:
            return self.last.package == "torchrl"
        return not self.raised("RecursionError", "OutOfMemoryError") and self.raised(
            "RuntimeError", "ValueError", "TypeError", "LookupError", "AssertionError"
        )

    @property
    def user_files(self) -> list[ast.AST]:
        return list(dict.fromkeys(f.ancestry[0] for f in self.user_frames if f.ancestry))

    @property
    def error_arguments(self) -> list[Any]:
        return items_of(vars(BaseException)["args"].__get__(self.error)) or []

    def inside(self, *families: str) -> Iterator[Frame]:
        """The frames that are methods of these classes, innermost first."""
        return (frame for frame in reversed(self.frames) if is_a(frame.owner, *families))

    def running(self, *names: str) -> Frame | None:
        """The innermost library function of one of these names, below the user's line."""
        return next((frame for frame in reversed(self.library) if frame.name in names), None)


def scenes_of(error: BaseException) -> list[Scene]:
    """The error and those that caused it, without any that the user's own `raise` made."""
    scenes: list[Scene] = []
    above: list[Frame] = []
    later: BaseException | None = None
    for link in chain_of(error):
        steps = list(steps_of(link))
        if not steps:
            continue
        if len(steps) > _OUTER_FRAMES + _INNER_FRAMES:
            steps = steps[:_OUTER_FRAMES] + steps[-_INNER_FRAMES:]
        own = [Frame(step) for step in steps]
        if later is not None and not _explains(link, later, own[0], above):
            break
        caught = [at for at, frame in enumerate(above) if frame.step.tb_frame is steps[0].tb_frame]
        above = above[: caught[0] if caught else 0] + own
        later = link
        if not (above[-1].is_user and above[-1].is_raising):
            scenes += [Scene(link, [*above[:-1], last]) for last in _each_round(above[-1])]
    return scenes


def _each_round(frame: Frame) -> list[Frame]:
    """Which round of a comprehension failed is not recorded, so each is a candidate."""
    if not frame.is_user or not frame.generators:
        return [frame]
    rounds = bindings(frame.generators, frame.scope, _MOST_ROUNDS)
    return [frame.in_round(each) for each in rounds] or [frame]


def _explains(
    earlier: BaseException, later: BaseException, catcher: Frame, later_frames: list[Frame]
) -> bool:
    """A handler that rewords an error is explained by it; one that fails on its own is not."""
    if vars(BaseException)["__cause__"].__get__(later) is earlier:
        return True
    last = later_frames[-1]
    if last.is_user:
        is_hidden = vars(BaseException)["__suppress_context__"].__get__(later)
        return last.is_raising and last.step.tb_frame is catcher.step.tb_frame and not is_hidden
    return not catcher.is_user
