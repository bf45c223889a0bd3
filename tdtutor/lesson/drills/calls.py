"""Look inside a run of a drill's program: what a function is given, and what its lines make."""

import ast
import copy
import inspect
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import reduce
from types import CodeType, FrameType
from typing import Any

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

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
    """The arguments of a full batch in `main(0)`, or the last before that fails.

    The batch is from a third of the way in: a model's first outputs may be all alike, and so may
    its last.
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
    return calls[-1] if error else max(calls[len(calls) // 3 :], key=_elements)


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

    name: str  # such as `row["gas"]`; what the function returns is `result`
    number: int  # of the pass through the line, from 1
    faulty: Any
    fixed: Any


def first_parting(drill: Drill) -> Parting | None:
    bug = drill.bug
    if not bug.planted or not bug.sound:
        return None
    written = _written(_statement(drill.source, bug.line))
    faulty = _made(drill.planted, bug.function, bug.line, written)
    fixed = _made(drill.source, bug.function, bug.line, written)
    for number, (one, other) in enumerate(zip(faulty, fixed, strict=False), 1):
        for name in filter(other.__contains__, one):
            if not _is_same(one[name], other[name]):
                return Parting(name, number, one[name], other[name])
    return None


def gradient_norms(source: str) -> list[float]:
    norms = []

    def note(optimizer: torch.optim.Optimizer, *_: object) -> None:
        grads = [each.grad for group in optimizer.param_groups for each in group["params"]]
        norms.append(sum(float(each.norm()) ** 2 for each in grads if each is not None) ** 0.5)

    with register_optimizer_step_pre_hook(note):
        behaviour.run(behaviour.load(source)["main"], SHOWN_SEED)
    return norms


def _statement(source: str, line: int) -> ast.stmt:
    nodes = (each for each in ast.walk(ast.parse(source)) if isinstance(each, ast.stmt))
    return [each for each in nodes if each.lineno <= line <= (each.end_lineno or 0)][-1]


def _written(statement: ast.stmt) -> list[str]:
    """The variables that it assigns, or calls a method of."""
    match statement:
        case ast.Return():
            return ["result"]
        case ast.Assign([target, *_]) | ast.AugAssign(target) | ast.Expr(ast.Call(target)):
            parts = target.elts if isinstance(target, ast.Tuple) else [target]
            return [re.split(r"\W", ast.unparse(each))[0] for each in parts]
    return []


def _made(source: str, name: str, line: int, written: list[str]) -> list[dict[str, Any]]:
    """For each pass through the line, the numbers in those variables just after it."""
    program, statement = behaviour.load(source), _statement(source, line)
    lines = range(statement.lineno, (statement.end_lineno or 0) + 1)
    passes: list[dict[str, Any]] = []
    waiting: set[FrameType] = set()

    def on_line(frame: FrameType, event: str, result: Any) -> Any:
        if event == "exception":
            waiting.discard(frame)
        elif event == "line" and frame.f_lineno in lines:
            waiting.add(frame)
        elif frame in waiting and len(passes) < MOST_PASSES:
            waiting.remove(frame)
            values = dict(frame.f_locals) | ({"result": result} if event == "return" else {})
            passes.append(dict(_numbers({key: values.get(key) for key in written})))
        return on_line

    with _tracing(inspect.unwrap(function_in(program, name)).__code__, lambda *_: on_line):
        behaviour.run(program["main"], SHOWN_SEED)
    return passes


def _numbers(values: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if type(value) is tuple:
            yield from _numbers({f"{name}[{at}]": each for at, each in enumerate(value)})
        elif isinstance(value, Mapping):
            yield from _numbers({f"{name}[{key!r}]": each for key, each in value.items()})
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
