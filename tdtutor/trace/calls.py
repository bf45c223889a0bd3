"""A torch call with its arguments bound to their names, as torch's own schemas give them."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from types import FunctionType
from typing import Any, NamedTuple

from tdtutor.trace.operations import Op, op_of

_ALIASES = {"self": "input", "tensor": "input", "axis": "dim", "keepdims": "keepdim"}
_INDEXING = {"__getitem__": ("input", "index"), "__setitem__": ("input", "index", "value")}
# Whether a value of this Python type can stand for a parameter of a schema's type.
_TAKES: dict[str, tuple[type, ...]] = {
    "bool": (bool,),
    "str": (str,),
    "int": (int,),
    "float": (int, float),
    "number": (int, float, bool),
}
_PLAIN = (int, float, bool, str)


@dataclass(frozen=True, slots=True, eq=False)
class TorchCall:
    """One call of a torch function, with its live arguments."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def name(self) -> str:
        """The same for every spelling: "add" for `a + b`, `a.add(b)` and `torch.add(a, b)`."""
        return op_of(self.function).name

    @property
    def arguments(self) -> dict[str, Any]:
        return bind(self.function, self.args, self.kwargs)


class _Parameter(NamedTuple):
    name: str
    kind: str = ""  # a schema's type, such as "List[int]"; "*" takes all the rest
    is_required: bool = False


def bind(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments that were given, by name. The first tensor is "input", however it is spelled.

    Where no signature fits, the later ones are named "arg1", "arg2" and so on.
    """
    named = {_ALIASES.get(name, name): value for name, value in kwargs.items()}
    for parameters in _signatures(function, op_of(function)):
        if (bound := _match(parameters, args, named)) is not None:
            return bound | named
    return {f"arg{at}" if at else "input": value for at, value in enumerate(args)} | named


def _signatures(function: Any, op: Op) -> list[list[_Parameter]]:
    if op.name in _INDEXING:
        return [[_Parameter(name) for name in _INDEXING[op.name]]]
    is_python = type(function) is FunctionType and type(inspect.unwrap(function)) is FunctionType
    if is_python and not function.__name__.startswith("__"):
        given = inspect.signature(function).parameters.values()
        return [
            [
                _Parameter(
                    _ALIASES.get(each.name, each.name), "*" * (each.kind == each.VAR_POSITIONAL)
                )
                for each in given
                if each.kind not in (each.KEYWORD_ONLY, each.VAR_KEYWORD)
            ]
        ]
    return _schemas(op.name)


@lru_cache(maxsize=1024)
def _schemas(name: str) -> list[list[_Parameter]]:
    import torch

    schemas = torch._C._jit_get_schemas_for_operator(f"aten::{name}") if name.isidentifier() else ()
    return [
        [
            _Parameter(
                _ALIASES.get(each.name, each.name), str(each.type), not each.has_default_value()
            )
            for each in schema.arguments
            if not each.kwarg_only
        ]
        for schema in schemas
        if any("Tensor" in str(each.type) for each in schema.returns)
    ]


def _match(
    parameters: list[_Parameter], args: tuple[Any, ...], named: dict[str, Any]
) -> dict[str, Any] | None:
    bound: dict[str, Any] = {}
    for at, (name, kind, is_required) in enumerate(parameters):
        # `x.view(2, 3)` spreads out a last parameter that is a list.
        is_spread = kind == "List[int]" and at == len(parameters) - 1 and at < len(args)
        if kind == "*" or (is_spread and _accepts("int", args[at])):
            return bound | {name: tuple(args[at:])}
        if at < len(args):
            if not _accepts(kind, args[at]):
                return None
            bound[name] = args[at]
        elif is_required and name not in named:
            return None
    return bound if len(args) <= len(parameters) else None


def _accepts(kind: str, value: Any) -> bool:
    if kind.startswith("Optional["):
        return value is None or _accepts(kind[9:-1], value)
    is_list = issubclass(type(value), list | tuple)
    if kind.startswith("List["):
        return (
            all(_accepts(kind[5:-1], each) for each in value[:1]) if is_list else type(value) is int
        )
    if kind == "Tensor":
        return not is_list and value is not None and type(value) not in _PLAIN
    return type(value) in _TAKES[kind] if kind in _TAKES else True
