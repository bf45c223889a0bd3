"""Run a drill's program, and compare what it reports with what the sound program reports."""

import ctypes
import hashlib
import io
import linecache
import logging
import math
import sys
import threading
import time
import types
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from functools import cache
from traceback import walk_stack
from typing import Any

import torch

from tdtutor.checks.seeding import seeded
from tdtutor.lesson.drills.sizes import Sizes, globals_of, grown, resized, sizes_of

Figures = dict[str, list[float]]
Main = Callable[[int], Any]

SHOWN_SEED = 0
# The notebook shows the figures of the first only, so copying those passes nothing.
SEEDS = (SHOWN_SEED, 11, 22, 33)
TOLERANCE = 0.002  # of a figure's largest value: room for sums in another order, or another epsilon
LEAST_PATIENCE = 10.0  # seconds
PATIENCE = 20  # times the sound program's run


class TooSlow(BaseException):
    """Not an Exception, so that the program's own `except Exception` lets it through."""


class BadReport(Exception):
    pass


@dataclass(frozen=True)
class Run:
    figures: Figures = field(default_factory=dict)
    error: BaseException | None = None
    seconds: float = 0.0


@dataclass(frozen=True)
class Case:
    seed: int
    sizes: Sizes


@dataclass(frozen=True)
class Difference:
    """The first input on which a program does not behave like the sound one."""

    case: Case
    expected: Run
    actual: Run


def file_name(source: str) -> str:
    return f"drill_{hashlib.sha256(source.encode()).hexdigest()[:8]}.py"


def load(source: str) -> dict[str, Any]:
    """The program's globals. Its lines can be read back, as a file's can."""
    name = file_name(source)
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    module = sys.modules[name[:-3]] = types.ModuleType(name[:-3])
    try:
        with quiet():
            exec(compile(source, name, "exec", dont_inherit=True), vars(module))
    finally:
        del sys.modules[module.__name__]
    return vars(module)


def run(main: Main, seed: int, patience: float = 6 * LEAST_PATIENCE, sizes: Sizes = ()) -> Run:
    started = time.perf_counter()
    try:
        with quiet(), resized(main, sizes):
            figures = figures_of(_call_within(patience, main, seed))
    except (Exception, SystemExit, TooSlow) as error:
        return Run(error=error, seconds=time.perf_counter() - started)
    return Run(figures, None, time.perf_counter() - started)


def sound_run(source: str, seed: int, sizes: Sizes = ()) -> Run:
    return _sound_run(source, seed, tuple(each for each in sizes if each not in sizes_of(source)))


@cache
def _sound_run(source: str, seed: int, sizes: Sizes) -> Run:
    return run(load(source)["main"], seed, sizes=sizes)


def patience_for(sound: Run) -> float:
    return max(LEAST_PATIENCE, PATIENCE * min(sound.seconds, 2))


def cases(source: str, main: Main) -> list[Case]:
    """Two at the program's own sizes, and two at others: of those that `main` can be given."""
    sizes = tuple(each for each in sizes_of(source) if each[0] in globals_of(main))
    others = (
        _workable(source, seed, grown(sizes, by), sizes) for by, seed in enumerate(SEEDS[2:], 1)
    )
    return list(map(Case, SEEDS, (sizes, sizes, *others)))


def _workable(source: str, seed: int, wanted: Sizes, usual: Sizes) -> Sizes:
    """A program may need one size to divide another, or to match a number in its code."""

    def works(sizes: Sizes) -> bool:
        found = sound_run(source, seed, sizes)
        return not found.error and all(map(math.isfinite, sum(found.figures.values(), [])))

    if works(wanted):
        return wanted
    for at, size in enumerate(wanted):
        if works(trial := (*usual[:at], size, *usual[at + 1 :])):
            usual = trial
    return usual


def difference_on(case: Case, main: Main, source: str) -> Difference | None:
    expected = sound_run(source, case.seed, case.sizes)
    actual = run(main, case.seed, patience_for(expected), case.sizes)
    is_different = actual.error or differing(expected.figures, actual.figures)
    return Difference(case, expected, actual) if is_different else None


def first_difference(main: Main, source: str) -> Difference | None:
    found = (difference_on(case, main, source) for case in cases(source, main))
    return next(filter(None, found), None)


def differing(expected: Figures, actual: Figures) -> list[str]:
    """Figures that only `actual` has are the learner's own, and do not count."""
    return [name for name in expected if not _agree(expected[name], actual.get(name, []))]


def _agree(expected: list[float], actual: list[float]) -> bool:
    room = TOLERANCE * max(filter(math.isfinite, map(abs, expected)), default=0) + 1e-7
    return len(expected) == len(actual) and all(
        abs(one - other) <= room or repr(one) == repr(other)
        for one, other in zip(expected, actual, strict=True)
    )


def figures_of(report: object) -> Figures:
    if not isinstance(report, Mapping) or not report:
        got = "an empty one" if isinstance(report, Mapping) else type(report).__name__
        raise BadReport(f"`main` must return a dict of named figures, but returned {got}")
    figures = {}
    for name, value in report.items():
        try:
            is_curve = isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
            figures[str(name)] = [float(each) for each in (value if is_curve else [value])]
        except (TypeError, ValueError, RuntimeError):
            raise BadReport(f"the figure {name!r} must be a number or a list of numbers") from None
    return figures


@contextmanager
def quiet() -> Iterator[None]:
    """Seeded, on one thread, and with no output."""
    threads, muted, sink = torch.get_num_threads(), logging.root.manager.disable, _Sink()
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    try:
        with seeded(), redirect_stdout(sink), redirect_stderr(sink), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(muted)
        torch.set_num_threads(threads)


class _Sink(io.TextIOBase):
    def write(self, text: str) -> int:
        return len(text)


def _call_within(seconds: float, main: Main, seed: int) -> Any:
    """Raises TooSlow inside `main`. A signal would do on Unix only, and in the main thread."""
    thread, here, finished = threading.get_ident(), sys._getframe(), threading.Event()

    def is_running() -> bool:
        return any(frame.f_back is here for frame, _ in walk_stack(sys._current_frames()[thread]))

    def interrupt() -> None:
        wait = seconds
        while not finished.wait(wait) and is_running():
            raise_in = ctypes.pythonapi.PyThreadState_SetAsyncExc
            raise_in(ctypes.c_ulong(thread), ctypes.py_object(TooSlow))
            wait = 0.05  # and again, in case a bare `except:` swallowed it

    threading.Thread(target=interrupt, daemon=True).start()
    try:
        return main(seed)
    finally:
        finished.set()
