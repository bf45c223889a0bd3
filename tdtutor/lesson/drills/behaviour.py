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
    random_state: bytes = b""  # torch's, at the end


@dataclass(frozen=True)
class Difference:
    """The first input on which a program does not behave like the sound one."""

    seed: int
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


def run(main: Main, seed: int, patience: float = 6 * LEAST_PATIENCE) -> Run:
    started = time.perf_counter()
    try:
        with quiet():
            figures = figures_of(_call_within(patience, main, seed))
            random_state = torch.get_rng_state().numpy().tobytes()
    except (Exception, SystemExit, TooSlow) as error:
        return Run(error=error, seconds=time.perf_counter() - started)
    return Run(figures, None, time.perf_counter() - started, random_state)


@cache
def sound_run(source: str, seed: int) -> Run:
    return run(load(source)["main"], seed)


def patience_for(source: str, seed: int) -> float:
    return max(LEAST_PATIENCE, PATIENCE * min(sound_run(source, seed).seconds, 2))


def first_difference(main: Main, source: str) -> Difference | None:
    for seed in SEEDS:
        expected = sound_run(source, seed)
        actual = run(main, seed, patience_for(source, seed))
        if actual.error or differing(expected.figures, actual.figures):
            return Difference(seed, expected, actual)
    return None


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
