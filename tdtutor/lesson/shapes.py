"""The shapes and values that the statements of one variant made in one run.

The recorder gives the torch calls that a statement makes itself. What the statement assigns or
returns may be a TensorDict or a numpy array, so a trace function reads that.
"""

import ast
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

from tdtutor.checks.diff.arguments import leaves_of
from tdtutor.course.sources import Source
from tdtutor.layout.describing import family_of
from tdtutor.records import Fingerprint
from tdtutor.render.listings import RAISES
from tdtutor.render.plain import shape_text
from tdtutor.trace.callers import route_to
from tdtutor.trace.fingerprints import combined, fingerprint
from tdtutor.trace.frames import traceback_entries
from tdtutor.trace.graph import CallSite
from tdtutor.trace.operations import UNINITIALISED

MOST_SHOWN = 3  # steps of one statement, different runs of it, or items of a tuple

_MOST_VALUES = 200  # runs of one statement
_SIMPLE = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Return, ast.Expr, ast.Raise)


class SourceShapes:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._is_lambda = source.text.startswith("lambda")
        self._statements = _statements_by_line(source)
        self._running: dict[FrameType, ast.stmt | None] = {}
        self._steps: defaultdict[ast.stmt, list[str]] = defaultdict(list)  # of its present run
        self._notes: defaultdict[int, list[str]] = defaultdict(list)  # by the index of a line
        self._values: list[tuple[int, Fingerprint]] = []  # in the order in which they were made
        self._counts: Counter[ast.stmt] = Counter()
        self._stored: dict[ast.stmt, Any] = {}  # what its present run wrote, as to `buffer[t]`

    def by_line(self, first_runs_only: bool) -> tuple[tuple[int, str], ...]:
        lines = sorted(self._notes.items())
        return tuple((at, notes[0] if first_runs_only else _runs(notes)) for at, notes in lines)

    def values(self, first_runs_only: bool) -> tuple[tuple[int, Fingerprint], ...]:
        firsts: dict[int, Fingerprint] = {}
        for at, value in self._values:
            firsts.setdefault(at, value)
        return tuple(firsts.items() if first_runs_only else self._values)

    @contextmanager
    def traced(self) -> Iterator[None]:
        # A debugger's or a coverage tool's trace function comes first.
        is_free = sys.gettrace() is None and bool(self._statements)
        if is_free:
            sys.settrace(self._on_call)
        try:
            yield
        except Exception as error:
            self._note_error(error)
            raise
        finally:
            if is_free:
                sys.settrace(None)

    def observe(self, function: Any, args: Any, kwargs: Any, result: Any, site: CallSite) -> None:
        """The recorder calls this after each torch call."""
        statement = self._statement_at(*site.place)
        if statement and getattr(function, "__name__", "") == "__setitem__":
            self._stored[statement] = args[2]
        if statement is None or family_of(result) != "tensor":
            return
        frame: Any = sys._getframe()
        while (frame.f_code.co_filename, frame.f_lineno) != site.place:
            frame = frame.f_back
        steps, shape = self._steps[statement], _shape(result)
        if route_to(frame).is_direct and shape not in steps[-1:]:
            steps[:] = [*steps, shape][-MOST_SHOWN:]

    def _statement_at(self, filename: str, number: int) -> ast.stmt | None:
        return self._statements.get(number) if filename == self._source.filename else None

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        code = frame.f_code
        if code.co_filename != self._source.filename:
            return None
        at = code.co_firstlineno - self._source.first_line
        # Comprehensions and inner lambdas are part of the statement that holds them.
        is_whole = code.co_name.isidentifier() or (self._is_lambda and code.co_name == "<lambda>")
        return self._on_event if is_whole and 0 <= at <= self._source.text.count("\n") else None

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> Any:
        ran = self._running.pop(frame, None)
        if event == "line":
            self._running[frame] = self._statements.get(frame.f_lineno)
        if ran and event == "exception":
            self._steps.pop(ran, None)
        elif ran and ran is not self._running.get(frame):
            with suppress(Exception):  # An exotic value must not stop the user's code.
                is_returned = event == "return" and isinstance(ran, ast.Return | ast.Expr)
                self._finish(ran, argument if is_returned else _assigned(ran, frame))
        return self._on_event

    def _finish(self, statement: ast.stmt, value: Any) -> None:
        steps, result = self._steps.pop(statement, []), _described(value)
        if result and type(value) is tuple:
            steps = [result]  # The steps were its items, which do not lead one to another.
        elif result:
            is_last_step = family_of(value) == "tensor" and _shape(value) in steps[-1:]
            steps = [*(steps[:-1] if is_last_step else steps), result]
        if note := " → ".join(steps):
            notes = self._notes[statement.lineno - 1]
            if note not in notes and len(notes) <= MOST_SHOWN:
                notes.append(note)
        stored = self._stored.pop(statement, None)
        self._note_value(statement, value if result else stored)

    def _note_value(self, statement: ast.stmt, value: Any) -> None:
        if value is None or self._counts[statement] >= _MOST_VALUES or _allocates(statement):
            return
        self._counts[statement] += 1
        leaves = [leaf for _, leaf in leaves_of(value) if family_of(leaf) in ("tensor", "array")]
        if parts := list(filter(None, map(fingerprint, leaves))):
            self._values.append((statement.lineno - 1, combined(parts)))

    def _note_error(self, error: BaseException) -> None:
        places = [
            (each.tb_frame.f_code.co_filename, each.tb_lineno) for each in traceback_entries(error)
        ]
        for filename, number in reversed(places):
            if statement := self._statement_at(filename, number):
                notes = self._notes[statement.lineno - 1]
                notes[MOST_SHOWN - 1 :] = [RAISES]
                return


def _allocates(statement: ast.stmt) -> bool:
    """What `empty` gives is whatever the memory held."""
    return any(getattr(node, "attr", "") in UNINITIALISED - {"set"} for node in ast.walk(statement))


def _runs(notes: list[str]) -> str:
    return ", then ".join(notes[:MOST_SHOWN]) + " …" * (len(notes) > MOST_SHOWN)


def _statements_by_line(source: Source) -> dict[int, ast.stmt]:
    """By the number of each line in the file that a simple statement covers."""
    try:
        tree = ast.parse(source.text if source.filename else "")
    except SyntaxError:  # a lambda whose lines were held together by brackets around it
        return {}
    return {
        source.first_line + number - 1: node
        for node in ast.walk(tree)
        if isinstance(node, _SIMPLE)
        for number in range(node.lineno, (node.end_lineno or 0) + 1)
    }


def _assigned(statement: ast.stmt, frame: FrameType) -> Any:
    targets = getattr(statement, "targets", None) or [getattr(statement, "target", None)]
    if isinstance(targets[0], ast.Tuple):
        return tuple(_named(part, frame) for part in targets[0].elts)
    return _named(targets[0], frame)


def _named(target: ast.expr | None, frame: FrameType) -> Any:
    return frame.f_locals.get(target.id) if isinstance(target, ast.Name) else None


def _described(value: Any) -> str:
    """Empty for a value that has no shape."""
    if type(value) not in (list, tuple):
        return _leaf(value)
    items = [_leaf(item) for item in value[:MOST_SHOWN]]
    if not any(items):
        return ""
    if len(value) > MOST_SHOWN:
        return f"{type(value).__name__} of {len(value)}"
    shown = ", ".join(item or "…" for item in items)
    return f"list of {shown}" if type(value) is list else shown


def _leaf(value: Any) -> str:
    family = family_of(value)
    if family in ("tensor", "array"):
        dtype = str(value.dtype).removeprefix("torch.")
        return _shape(value) if dtype == "float32" else f"{_shape(value)} {dtype}"
    if family in ("tensordict", "tensorclass", "lazy"):
        return f"{'lazy, ' * (family == 'lazy')}batch_size {shape_text(value.batch_size)}"
    return ""


def _shape(array: Any) -> str:
    if getattr(array, "is_nested", False):
        return f"nested [{array.size(0)}, …]"
    return shape_text(array.shape)
