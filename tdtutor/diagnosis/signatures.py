"""What a function or class accepts, read from code objects: `inspect` would run descriptors."""

import inspect
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from tdtutor.adapters.objects import bases_of, class_name, is_a, members_of, module_of

_BATCH_LIBRARIES = (
    "torchrl",
    "tensordict",
    "gymnasium",
    "transformers",
    "torch.utils.data",
    "torch.distributions",
)
_MOST_WRAPPERS = 10


@dataclass(frozen=True, slots=True)
class Signature:
    name: str
    is_for_batches: bool  # whether it belongs to a library for batched data
    positional: tuple[str, ...]
    required: tuple[str, ...]
    accepted: tuple[str, ...]  # with those of the bases that `**kwargs` may reach
    takes_any_keyword: bool
    takes_any_position: bool


def signature_of(callee: Any) -> Signature | None:
    if is_a(callee, "type"):
        found = [members_of(base).get("__init__") for base in bases_of(callee)]
    else:
        found = [callee.__func__ if is_a(callee, "method") else callee]
    functions = [_unwrapped(each) for each in found if type(each) is FunctionType]
    if not functions:
        return None
    first, accepted = functions[0], []
    for function in functions:
        accepted += _parameters(function)
        if not function.__code__.co_flags & inspect.CO_VARKEYWORDS:
            break
    names = first.__code__.co_varnames[: first.__code__.co_argcount]
    optional = {*names[len(names) - len(first.__defaults__ or ()) :], *(first.__kwdefaults__ or ())}
    return Signature(
        name=class_name(callee) if is_a(callee, "type") else first.__name__,
        is_for_batches=any(
            module_of(each).startswith(_BATCH_LIBRARIES) for each in (callee, first)
        ),
        positional=names[is_a(callee, "type", "method") :],
        required=tuple(each for each in _parameters(first) if each not in optional),
        accepted=tuple(dict.fromkeys(accepted)),
        takes_any_keyword=bool(first.__code__.co_flags & inspect.CO_VARKEYWORDS),
        takes_any_position=bool(first.__code__.co_flags & inspect.CO_VARARGS),
    )


def _unwrapped(function: FunctionType) -> FunctionType:
    for _ in range(_MOST_WRAPPERS):
        inner = vars(function).get("__wrapped__")
        function = inner if type(inner) is FunctionType else function
    return function


def _parameters(function: FunctionType) -> list[str]:
    body = function.__code__
    names = body.co_varnames[: body.co_argcount + body.co_kwonlyargcount]
    return [name for name in names if name not in ("self", "cls")]
