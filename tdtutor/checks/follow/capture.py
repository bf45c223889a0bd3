"""Note what each of the user's statements made, as a tree of calls, loops and runs."""

import ast
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

from torch import Tensor

from tdtutor.adapters.syntax import called_name, opname_at, syntax_at
from tdtutor.checks.follow import statements as source
from tdtutor.checks.follow.session import Following
from tdtutor.checks.follow.snapshots import Camera, Shot
from tdtutor.checks.follow.statements import Named
from tdtutor.trace import modes
from tdtutor.trace.callers import LIBRARY, TOOL
from tdtutor.trace.elements.carrying import quietly
from tdtutor.trace.elements.events import Event, Kind
from tdtutor.trace.elements.marking import Leaf
from tdtutor.trace.failures import failed_call
from tdtutor.trace.frames import chain_of, traceback_entries
from tdtutor.trace.graph import CallSite
from tdtutor.trace.lines import Lines
from tdtutor.trace.operations import op_of
from tdtutor.trace.recorder import Recorder

_DEEPEST = 12
_MOST_OPEN = 32
_MOST_MIDWAY = 6  # results of one statement's calls in which something met
_MOST_EVENTFUL = 2  # passes of one loop, or calls from one statement, for each kind of event


@dataclass(eq=False)
class Block:
    """One call of a function, or one pass of a loop."""

    number: int = 1
    code: CodeType | None = None
    items: list["Run | Loop"] = field(default_factory=list)
    given: list[Shot] = field(default_factory=list)  # a call's arguments
    kinds: set[Kind] = field(default_factory=set)  # of the events in it
    has_focus: bool = False  # It is, or it calls, the code that the picture is about.


@dataclass(eq=False)
class Repeats:
    """Keeps the first block, the latest, and the first few in which something happened."""

    blocks: list[Block] = field(default_factory=list)
    total: int = 0

    def begin(self, code: CodeType | None = None) -> Block:
        blocks = self.blocks
        if len(blocks) > 2:
            old = blocks[-2]
            alike = [each for each in blocks[:-2] if each.code is old.code]
            seen = (sum(kind in each.kinds for each in alike) for kind in old.kinds)
            is_kept = any(times < _MOST_EVENTFUL for times in seen)
            if alike and not is_kept:
                del blocks[-2]
        self.total += 1
        blocks.append(Block(self.total, code))
        return blocks[-1]


@dataclass(eq=False)
class Loop:
    node: ast.AST
    passes: Repeats = field(default_factory=Repeats)


@dataclass(eq=False)
class Run:
    """One run of one statement."""

    node: ast.AST | None
    shots: list[Shot] = field(default_factory=list)
    marked: list[list[Shot]] = field(default_factory=list)
    calls: Repeats = field(default_factory=Repeats)
    events: list[Event] = field(default_factory=list)
    midway: list[tuple[list[Event], CallSite, str, list[Shot]]] = field(default_factory=list)
    error: str = ""  # the name of what it raised; `shots` are then its operands


@dataclass(eq=False)
class _Open:
    """A call that has not returned."""

    block: Block
    parent: "_Open | None"
    depth: int = 0
    run: Run | None = None
    loops: list[Loop] = field(default_factory=list)
    has_used_torch: bool = False  # in the running statement


class Capture:
    """`focus` is the code that the picture is about. Other functions are found as they use torch.

    `on_enter` hears the arguments of each outermost call of it, and `on_result` what comes back to
    the driver, or else to the caller, from a call that ran it.
    """

    def __init__(self, recorder: Recorder, following: Following, focus: Iterable[CodeType]) -> None:
        self.follower = following.follower
        self.focus = {id(code): code for code in focus if source.is_drawable(code)}
        self.top = Run(None)
        self.marked: list[weakref.ref[Any]] = []  # the tensors of the latest mark
        self.is_on = False
        self.has_driver = False  # The outermost function only sets the scene for the focus.
        self.is_wanted: Callable[[], bool] = lambda: True  # Calls that begin now are drawn.
        self.on_enter: Callable[[list[Named], bool], None] = lambda arguments, is_by_tool: None
        self.on_result: Callable[[Any], None] = lambda result: None
        self._recorder, self._camera = recorder, Camera(self.follower)
        self._lines = Lines(self._hear)
        self._outside: set[FrameType] = set()
        self._open: dict[FrameType, _Open] = {}
        self._seen = 0  # events
        self._observer = recorder.observer
        following.sources.on_mark, self.follower.on_nested = self._marked, self._nested

    def __enter__(self) -> "Capture":
        frame: FrameType | None = sys._getframe(1)
        while frame:
            self._outside.add(frame)
            frame = frame.f_back
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self._lines.close()
        if self.is_on and isinstance(error, Exception):
            with self._safely():
                self._note_error(error)
        self.is_on, self._recorder.observer = False, self._observer
        self._open.clear()
        self._outside.clear()

    def start(self) -> None:
        self.is_on, self._recorder.observer = True, self._observe
        for code in self.focus.values():
            self._lines.add(code)

    def end_with(self, result: Any) -> None:
        """The outermost call has returned this, and it has been judged."""
        self.top.shots = self.shots([Named("", result)])
        self.top.events = self.follower.flow.events[self._seen :]

    def shots(self, values: Iterable[Named]) -> list[Shot]:
        shots: list[Shot] = []
        with self._safely():
            for name, value, under in values:
                shots += self._camera.shots(name, value, under)
        return shots

    @contextmanager
    def _safely(self) -> Iterator[None]:
        try:
            with quietly():
                yield
        except Exception as error:  # An exotic value must not stop the user's code.
            if modes.is_from_signal(error):
                raise

    def _call_at(self, frame: FrameType | None, is_new: bool = False) -> _Open | None:
        """The innermost of the user's calls, which is opened if it has not been seen."""
        is_users = self._recorder.files.is_users
        while frame and frame not in self._open:
            if frame in self._outside:
                return None
            if is_users(frame.f_code.co_filename) and source.is_drawable(frame.f_code):
                break
            frame = frame.f_back
        if frame is None or frame in self._open:
            return frame and self._open[frame]
        parent = self._call_at(frame.f_back)
        if parent is None and not self.is_wanted():
            return None
        if parent and parent.depth >= _DEEPEST:
            return parent
        run = parent.run if parent and parent.run else self.top
        call = _Open(run.calls.begin(frame.f_code), parent, parent.depth + 1 if parent else 0)
        self._open[frame] = call
        self._lines.add(frame.f_code, frame)
        if id(frame.f_code) in self.focus:
            self._enter_focus(call, frame)
        if not is_new:
            self._move(call, source.statement_in(frame.f_code, frame.f_lineno))
        return call

    def _enter_focus(self, call: _Open, frame: FrameType) -> None:
        around = list(_outwards(call.parent))
        if not any(id(each.block.code) in self.focus for each in around):
            arguments = source.arguments_of(frame)
            caller, files = frame.f_back, self._recorder.files
            while caller and files[caller.f_code.co_filename] is LIBRARY:
                caller = caller.f_back
            self.on_enter(arguments, bool(caller and files[caller.f_code.co_filename] is TOOL))
            call.block.given = self.shots(arguments)
        for each in (call, *around):
            each.block.has_focus = True

    def _hear(self, frame: FrameType, event: str, value: Any) -> None:
        if frame in self._outside:
            return
        with self._safely():
            if event == "call":
                self._call_at(frame, is_new=True)
            elif call := self._open.get(frame):
                if event == "return":
                    self._return(call, frame, value)
                    return
                node = source.statement_in(frame.f_code, frame.f_lineno)
                if call.run is None or node is not call.run.node:
                    self._finish(call, frame)
                    self._move(call, node)

    def _return(self, call: _Open, frame: FrameType, value: Any) -> None:
        del self._open[frame]
        node = call.run and call.run.node
        # A `with` or a `finally` runs between a `return` and the return itself.
        runs = (each for each in call.block.items[::-1][:8] if isinstance(each, Run))
        last = next((each for each in runs if isinstance(each.node, ast.Return)), None)
        if isinstance(node, ast.Return | ast.expr) or (last is None and value is not None):
            last = call.run
        else:
            self._finish(call, frame)
        if last:
            last.shots = self.shots(source.with_numbers(source.returned_by(last.node, value)))
        if call.block.has_focus and call.depth == self.has_driver:
            self.on_result(value)
        self._take_events(call)

    def _move(self, call: _Open, node: ast.AST | None) -> None:
        loops, around = call.loops, source.loops_around(node)
        while loops and loops[-1].node not in around:
            loops.pop()
        if loops and _begins_pass(loops[-1], node):
            loops[-1].passes.begin()
        for header in around[len(loops) :]:
            _block_of(call).items.append(loop := Loop(header))
            loop.passes.begin()
            loops.append(loop)
        call.run, call.has_used_torch = Run(node), False
        _block_of(call).items.append(call.run)

    def _finish(self, call: _Open, frame: FrameType) -> None:
        if (run := call.run) is None:
            return
        self._take_events(call)
        if _has_raised(frame, run.node):
            if len(self._open) > _MOST_OPEN:  # Calls that raised never return.
                self._open = {f: each for f, each in self._open.items() if each.depth <= call.depth}
            return
        if isinstance(run.node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Expr):
            written = source.written_by(run.node, frame)
            run.shots = self.shots(source.with_numbers(written) if call.has_used_torch else written)

    def _take_events(self, call: _Open) -> list[Event]:
        events = self.follower.flow.events[self._seen :]
        self._seen += len(events)
        if events and call.run:
            call.run.events += events
            kinds = {event.kind for event in events}
            for each in _outwards(call):
                for block in (each.block, *(loop.passes.blocks[-1] for loop in each.loops)):
                    block.kinds |= kinds
        return events

    def _observe(self, function: Any, args: Any, kwargs: Any, result: Any, site: CallSite) -> None:
        if self._observer:
            self._observer(function, args, kwargs, result, site)
        made = args[0] if result is None else result
        self._camera.note_call(getattr(function, "__name__", ""), args, made)
        frame: Any = sys._getframe(2)
        while frame.f_code is not site.code:
            frame = frame.f_back
        call = self._open.get(frame) or self._call_at(frame)
        if call is None or call.run is None:
            return
        call.has_used_torch = True
        if len(self.follower.flow.events) > self._seen:
            events = self._take_events(call)
            if len(call.run.midway) < _MOST_MIDWAY:
                with self._safely():
                    shots = self._camera.shots("", made)
                    call.run.midway.append((events, site, op_of(function).name, shots))

    def _nested(self, rows: list[Tensor], nested: Tensor) -> None:
        with self._safely():
            self._camera.note_nested(rows, nested)

    def _marked(self, found: list[Leaf], values: tuple[Any, ...]) -> None:
        if not self.is_on:
            self.start()
        if not self.is_wanted():
            return
        self.marked = [weakref.ref(leaf.value) for leaf in found]
        with self._safely():
            call = self._call_at(sys._getframe())
            frame = next((each for each, other in self._open.items() if other is call), None)
            run = call.run if call and call.run else self.top
            known = {id(value): name for name, value in frame.f_locals.items()} if frame else {}
            marks = (n for n in ast.walk(run.node or ast.Pass()) if called_name(n) == "mark")
            spelled = [ast.unparse(each) for each in getattr(next(marks, None), "args", ())]
            if len(spelled) != len(values):
                spelled = [known.get(id(value), "batch") for value in values]
            flags = [leaf for leaf in found if leaf.path in (("mask",), ("ends",))]
            named = [_unflattened(*each, known) for each in zip(spelled, values, strict=True)]
            if type(values[0]) is list and all(leaf.row is None for leaf in found):
                named[:1] = source.unpacked(run.node, Named(spelled[0], tuple(values[0])))
            named += [Named(known.get(id(v), str(path[0])), v) for v, path, *_ in flags]
            run.marked[1:] = [self.shots(named)]  # the first and the latest

    def _note_error(self, error: Exception) -> None:
        entries = [each for each in traceback_entries(error) if self._is_users(each.tb_frame)]
        if not entries or isinstance(error, AssertionError):
            return
        for entry in entries:  # A function that fails in its first call has not been seen.
            call = self._call_at(entry.tb_frame)
        frame = entry.tb_frame
        if call is None:
            return
        node = source.statement_in(frame.f_code, entry.tb_lineno)
        runs = (each for each in _block_of(call).items[::-1] if isinstance(each, Run))
        if (run := next((each for each in runs if each.node is node), None)) is None:
            self._move(call, node)
            run = call.run
        assert run is not None
        run.error, run.shots = type(error).__name__, []
        if failed := next(filter(None, map(failed_call, chain_of(error))), None):
            after = entry.tb_next
            is_direct = after is not None and after.tb_frame.f_code.co_name == "__torch_function__"
            syntax = syntax_at(frame.f_code, entry.tb_lasti, entry.tb_lineno) if is_direct else None
            run.shots = self.shots(source.operands_of(failed, syntax, frame))
        run.shots = run.shots or self.shots(source.read_by(node, frame))

    def _is_users(self, frame: FrameType) -> bool:
        return frame not in self._outside and self._recorder.files.is_users(
            frame.f_code.co_filename
        )


def _unflattened(name: str, value: Any, known: dict[int, str]) -> Named:
    """`mark(x.view(-1), groups=...)` gives each element of `x` an owner, so `x` is drawn."""
    whole = value._base if isinstance(value, Tensor) and value.ndim == 1 else None
    is_named = id(whole) in known or name.endswith(".view(-1)")  # A global is not in `known`.
    if whole is not None and is_named and whole.numel() == value.numel():
        return Named(known.get(id(whole), name.removesuffix(".view(-1)")), whole)
    return Named(name, value)


def _outwards(call: _Open | None) -> Iterator[_Open]:
    while call:
        yield call
        call = call.parent


def _begins_pass(loop: Loop, node: ast.AST | None) -> bool:
    """`while True` has no header to run, so its body's first statement tells."""
    header: Any = loop.node
    if node is not header.body[0] or not isinstance(getattr(header, "test", None), ast.Constant):
        return node is header
    runs = [each for each in loop.passes.blocks[-1].items if getattr(each, "node", None) is node]
    return len(runs) > isinstance(node, ast.With)  # A `with` runs again as it ends.


def _block_of(call: _Open) -> Block:
    return call.loops[-1].passes.blocks[-1] if call.loops else call.block


def _has_raised(frame: FrameType, node: ast.AST | None) -> bool:
    """The next line is a handler's, so the statement assigned nothing."""
    if opname_at(frame.f_code, frame.f_lasti) == "PUSH_EXC_INFO":
        return True
    entry = sys.exc_info()[2]
    if entry is None or entry.tb_frame is not frame:
        return False
    return source.statement_in(frame.f_code, entry.tb_lineno) is node
