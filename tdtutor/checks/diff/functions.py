"""`diff`: run two functions under one seed, and find where their numbers first part."""

import functools
import inspect
import io
from collections.abc import Callable
from contextlib import redirect_stdout
from types import CodeType

import torch

from tdtutor.checks.diff.edits import note_code
from tdtutor.checks.diff.findings import Difference, compare_records, not_repeatable
from tdtutor.checks.diff.record import Record
from tdtutor.checks.diff.recording import Recording
from tdtutor.checks.seeding import seeded
from tdtutor.errors import UserError
from tdtutor.render.findings import FindingList
from tdtutor.trace.graph import CallSite
from tdtutor.trace.interception import unrecorded

_REPEAT = (
    "Build the model, the optimizer and the data inside the function, and seed each generator "
    "of its own, such as `default_rng(0)` or `env.reset(seed=0)`. Then compare again."
)


def diff(old: Callable[[], object], new: Callable[[], object]) -> Difference:
    """Run two functions of no arguments under one seed, and find where their numbers first part.

    It compares gradients, weights, and what is printed, logged or returned. Code that was
    rewritten and keeps the numbers gives no finding. If the runs differ, each function is called
    once more, to see that it repeats. Read `.findings`, or display the result.
    """
    functions = {"old": old, "new": new}
    for name, function in functions.items():
        _check(name, function)
    records = {name: _record(function) for name, function in functions.items()}
    result = compare_records(records["old"], records["new"])
    for name, function in functions.items() if result.findings else ():
        if varying := compare_records(records[name], _record(function)).findings:
            opening = f"`{name}` does not repeat under one seed, so the two cannot be compared."
            result.findings = FindingList([not_repeatable(varying[0], opening, _REPEAT)])
            break
    return result


def _check(name: str, function: Callable[[], object]) -> None:
    example = "as in diff(lambda: train(lr=0.1), lambda: train(lr=0.2))"
    if not callable(function):
        raise UserError(
            f"diff's `{name}` is a {type(function).__name__}. Give it a function that has not "
            f"been called yet, {example}."
        )
    try:
        inspect.signature(function).bind()
    except TypeError as error:
        raise UserError(
            f"diff calls `{name}` with no arguments: {error}. Wrap it, {example}."
        ) from None
    except ValueError:  # a builtin with no signature
        pass


class _Discard(io.TextIOBase):
    def write(self, text: str) -> int:
        return len(text)


def _record(function: Callable[[], object]) -> Record:
    recording, code = Recording(), _code_of(function)
    with unrecorded(), seeded(), redirect_stdout(_Discard()), recording.running():
        result = function()
        last = max((number or 0 for *_, number in code.co_lines()), default=code.co_firstlineno)
        site = CallSite(code, 0, last, CallSite(code, 0, last, "").line().text)
        with torch._C.DisableTorchFunction():
            recording.add_result(site, "returned", result)
    for each in dict.fromkeys([code, *(site.code for site in recording.sites)]):
        numbers = (number for *_, number in each.co_lines() if number)
        note_code(recording.record, each.co_filename, numbers)
    return recording.record


def _code_of(function: object) -> CodeType:
    while isinstance(function, functools.partial):
        function = function.func
    function = inspect.unwrap(function)  # type: ignore[arg-type]
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return code or compile("", "<builtin>", "exec")
