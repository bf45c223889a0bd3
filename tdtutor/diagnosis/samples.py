"""A dataset's length and samples, read from its source. Its methods are never called.

Their statements are followed as far as they are pure; whatever is not comes out as UNKNOWN.
"""

import ast
from collections import ChainMap
from collections.abc import MutableMapping
from typing import Any

from tdtutor.diagnosis import syntax, values
from tdtutor.diagnosis.evaluating import evaluate, truth_of
from tdtutor.diagnosis.values import UNKNOWN, is_a, state_of

_Scope = MutableMapping[str, Any]
_CARRY_ON: Any = object()


def length_of(dataset: Any) -> int | None:
    if _is_subset(dataset):
        return length_of(state_of(dataset)["indices"])
    if is_a(dataset, "TensorDataset") and values.package_of(type(dataset)) == "torch":
        return length_of(state_of(dataset)["tensors"][0])
    if type(dataset) in (list, tuple, range):
        return len(dataset)
    if shape := values.shape_of(dataset):
        return shape[0]
    length = _result_of(dataset, "__len__")
    return length if type(length) is int else None


def sample_at(dataset: Any, row: int) -> Any:
    if _is_subset(dataset):
        row = sample_at(state_of(dataset)["indices"], row)
        return sample_at(state_of(dataset)["dataset"], row) if type(row) is int else UNKNOWN
    if type(dataset) in (list, tuple, range):
        return dataset[row]
    if values.attribute(dataset, "__getitems__") is not UNKNOWN:
        return UNKNOWN
    return _result_of(dataset, "__getitem__", row)


def _is_subset(dataset: object) -> bool:
    return values.type_name(dataset) == "Subset" and values.package_of(type(dataset)) == "torch"


def _result_of(owner: object, name: str, *arguments: int) -> Any:
    method = values.attribute(owner, name)
    if not is_a(method, "method"):
        return UNKNOWN
    function = method.__func__
    body = function.__code__
    definitions = ast.walk(syntax.function_tree(body))
    definition = next((each for each in definitions if isinstance(each, ast.FunctionDef)), None)
    if definition is None or definition.decorator_list or type(function.__globals__) is not dict:
        return UNKNOWN
    own = dict.fromkeys((*body.co_varnames, *body.co_cellvars), UNKNOWN)
    own |= zip(body.co_freevars, (c.cell_contents for c in function.__closure__ or ()), strict=True)
    own |= zip(body.co_varnames, (owner, *arguments), strict=False)
    result = _follow(definition.body, ChainMap(own, function.__globals__))
    return UNKNOWN if result is _CARRY_ON else result


def _follow(statements: list[ast.stmt], scope: _Scope) -> Any:
    for statement in statements:
        match statement:
            case ast.Return(value=ast.expr() as returned):
                return evaluate(returned, scope)
            case ast.Assign(targets=[target], value=source):
                _assign(target, evaluate(source, scope), scope)
            case ast.If(test=test) if (answer := truth_of(test, scope)) is not None:
                result = _follow(statement.body if answer else statement.orelse, scope)
                if result is not _CARRY_ON:
                    return result
            case _ if any(isinstance(node, ast.Return) for node in ast.walk(statement)):
                return UNKNOWN
            case _:
                _forget(statement, scope)
    return _CARRY_ON


def _assign(target: ast.expr, value: Any, scope: _Scope) -> None:
    items = values.items_of(value)
    match target:
        case ast.Name(id=name):
            scope[name] = value
        case ast.Tuple(elts=parts) if items is not None and len(items) == len(parts):
            for part, item in zip(parts, items, strict=True):
                _assign(part, item, scope)
        case ast.Subscript(value=ast.Name(id=name), slice=ast.Constant(value=str() as key)):
            held = scope.get(name)  # it may be the dataset's own, so it is not written to
            scope[name] = held | {key: value} if type(held) is dict else UNKNOWN
        case ast.Subscript(value=owner) if values.is_array(evaluate(owner, scope)):
            pass  # the layout stays as it is
        case _:
            _forget(target, scope)


def _forget(node: ast.AST, scope: _Scope) -> None:
    """Drop what a statement that cannot be followed may have rebound or changed."""
    for name in ast.walk(node):
        if isinstance(name, ast.Name):
            is_mutable = is_a(scope.get(name.id), "list", "dict", "TensorDictBase")
            if is_mutable or not isinstance(name.ctx, ast.Load):
                scope[name.id] = UNKNOWN
