"""Look inside a run of a drill's program: what a function is given, and what its lines make."""

import copy
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import reduce
from types import CodeType, FrameType
from typing import Any

import numpy as np
import torch

from tdtutor.errors import UserError
from tdtutor.lesson.drills import behaviour
from tdtutor.lesson.drills.behaviour import SHOWN_SEED
from tdtutor.lesson.drills.catalogue import Drill
from tdtutor.lesson.drills.sizes import Namespace, globals_of
from tdtutor.trace.elements.marking import leaves

MOST_PASSES = 60  # of the faulty line, that are compared with the fixed one's


def function_in(program: Namespace, name: str) -> Any:
    """By a name such as "td_loss" or "Harbour._step"."""
    first, *rest = name.split(".")
    return reduce(getattr, rest, program[first])


def inputs_of(function: Any) -> dict[str, Any]:
    """The arguments of its last full batch in `main(0)`, or of the call in which that fails.

    The last, since a model's first outputs may all be alike.
    """
    function = inspect.unwrap(getattr(function, "__func__", function))
    if not inspect.isfunction(function) or not callable(main := globals_of(function).get("main")):
        raise UserError(
            "`drill.inputs` needs one of the program's functions, with no brackets after its "
            "name. For a method, write the class too, as in `drill.inputs(Model.forward)`."
        )
    names, calls = inspect.signature(function).parameters, []

    def on_call(frame: FrameType, *_: Any) -> None:
        calls.append({name: frame.f_locals[name] for name in names})

    with _tracing(function.__code__, on_call):
        error = behaviour.run(main, SHOWN_SEED).error
    if not calls:
        ending = "fails before it calls" if error else "never calls"
        raise UserError(
            f"`main({SHOWN_SEED})` {ending} `{function.__name__}`. Try another function."
        )
    return calls[-1] if error else max(reversed(calls), key=_elements)


def _elements(inputs: dict[str, Any]) -> int:
    return sum(np.prod(leaf.value.shape) for leaf in leaves(inputs))


@contextmanager
def _tracing(code: CodeType, on_call: Any) -> Iterator[None]:
    def trace(frame: FrameType, *event: Any) -> Any:
        return on_call(frame, *event) if frame.f_code is code else None

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(earlier)


@dataclass(frozen=True)
class Parting:
    """The first value that the faulty line makes, and the fixed line does not."""

    name: str  # a variable's, or "" for what the function returns
    number: int  # of the pass through the line, from 1
    faulty: Any
    fixed: Any


def first_parting(drill: Drill) -> Parting | None:
    bug = drill.bug
    if not bug.planted or not bug.sound:
        return None
    faulty = _made(drill.planted, bug.function, bug.line)
    fixed = _made(drill.source, bug.function, bug.line)
    for number, (one, other) in enumerate(zip(faulty, fixed, strict=False), 1):
        for name in filter(other.__contains__, one):
            if not _is_same(one[name], other[name]):
                return Parting(name, number, one[name], other[name])
    return None


def _made(source: str, name: str, line: int) -> list[dict[str, Any]]:
    """For each pass through the line, the numbers in scope just after it."""
    program = behaviour.load(source)
    passes: list[dict[str, Any]] = []
    waiting: set[FrameType] = set()

    def on_line(frame: FrameType, event: str, result: Any) -> Any:
        if event == "exception":
            waiting.discard(frame)
        elif event == "line" and frame.f_lineno == line and len(passes) < MOST_PASSES:
            waiting.add(frame)
        elif frame in waiting:
            waiting.remove(frame)
            values = dict(frame.f_locals) | ({"": result} if event == "return" else {})
            passes.append(dict(_numbers(values)))
        return on_line

    with _tracing(inspect.unwrap(function_in(program, name)).__code__, lambda *_: on_line):
        behaviour.run(program["main"], SHOWN_SEED)
    return passes


def _numbers(values: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if type(value) is tuple:
            yield from _numbers({f"{name}[{at}]": each for at, each in enumerate(value)})
        elif isinstance(value, torch.Tensor):
            yield name, value.detach().clone()
        elif isinstance(value, np.ndarray | float | int):
            yield name, copy.copy(value)
        elif type(value) is list and all(isinstance(each, float | np.number) for each in value):
            yield name, np.array(value)


def _is_same(one: Any, other: Any) -> bool:
    with suppress(TypeError):  # such as an array of objects
        one, other = torch.as_tensor(one), torch.as_tensor(other)
        is_alike = (one.shape, one.dtype) == (other.shape, other.dtype)
        return is_alike and one.double().allclose(other.double(), 1e-3, 1e-6, equal_nan=True)
    return True
