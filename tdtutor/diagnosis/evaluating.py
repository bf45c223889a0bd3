"""Work out what an expression held, calling nothing but pure functions of torch, numpy and Python.

The operands of a failed operation are often temporaries, such as `x.mean(1)`, and are gone by now.
"""

import ast
import builtins
import operator
import sys
from collections import ChainMap
from collections.abc import Iterator, Mapping
from itertools import islice
from math import inf
from typing import Any

from tdtutor.diagnosis import recomputing, syntax, values
from tdtutor.diagnosis.costs import PYTHON_STEP, TooCostly, is_inert, size_of, spend
from tdtutor.diagnosis.stand_ins import hollow
from tdtutor.diagnosis.values import MOST_ITEMS, UNKNOWN, is_a, is_array, items_of, shape_of

Scope = Mapping[str, Any]

OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_KEEPS_SHAPE = ("ReLU", "Tanh", "Sigmoid", "GELU", "ELU", "SiLU", "Dropout", "LayerNorm", "Softmax")


def evaluate(node: ast.AST, scope: Scope) -> Any:
    """The expression's value, or UNKNOWN. A list may hold UNKNOWN items."""
    try:
        return _evaluate(node, scope)
    except Exception:
        return UNKNOWN


def truth_of(test: ast.expr, scope: Scope) -> bool | None:
    """None if unknown, as it is after a random draw."""
    if any(word.startswith("rand") for word in syntax.words_in(test)):
        return None
    answer = evaluate(test, scope)
    return bool(answer) if is_inert(answer, 1) and size_of(answer) else None


def bindings(generators: list[ast.comprehension], scope: Scope, most: int) -> list[Scope]:
    """The scopes of a comprehension's first rounds. None at all if any part of it is unknown."""
    try:
        return list(islice(_bindings(generators, scope), most))
    except Exception:
        return []


def _bindings(generators: list[ast.comprehension], scope: Scope) -> Iterator[Scope]:
    if not generators:
        yield scope
        return
    for item in _iterate(_evaluate(generators[0].iter, scope)):
        spend(PYTHON_STEP)
        inner = ChainMap(_bind(generators[0].target, item), scope)  # type: ignore[arg-type]
        if all(_known(_evaluate(test, inner)) for test in generators[0].ifs):
            yield from _bindings(generators[1:], inner)


def _bind(target: ast.expr, value: Any) -> dict[str, Any]:
    if isinstance(target, ast.Name):
        return {target.id: value}
    assert isinstance(target, ast.Tuple | ast.List)
    pairs = zip(target.elts, _iterate(value), strict=True)
    return {name: item for part, held in pairs for name, item in _bind(part, held).items()}


def _known(value: Any) -> Any:
    if not is_inert(value):
        raise LookupError
    return value


def _iterate(value: Any) -> list[Any]:
    if is_a(value, "dict") and _is_stock(value, "__iter__"):
        return _few(dict.keys(value))
    if (items := items_of(value)) is not None and _is_stock(value, "__iter__"):
        return items
    return _few(value if type(value) is range or is_inert(value, inf) else None)


def _few(items: Any) -> list[Any]:
    if len(items) > MOST_ITEMS:
        raise TooCostly
    spend(100 * len(items))
    return list(items)


def _is_stock(value: object, method: str) -> bool:
    """Whether the method is a library's own, so that reading the container directly agrees."""
    owner = next(b for b in values.bases_of(type(value)) if method in values.members_of(b))
    return values.package_of(owner) in ("builtins", "collections", "tensordict", "torch") or is_a(
        value, "BatchEncoding", "Composite", "Space"
    )


def _spread(nodes: list[ast.expr], scope: Scope) -> list[Any]:
    items = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            items += _few(_iterate(_evaluate(node.value, scope)))
        else:
            items.append(evaluate(node, scope))
    return items


def _evaluate(node: ast.AST, scope: Scope) -> Any:
    match node:
        case ast.Constant(value=constant):
            return constant
        case ast.Name(id=name):
            return scope[name] if name in scope else vars(builtins)[name]
        case ast.Attribute(value=owner, attr=name):
            return values.attribute(_evaluate(owner, scope), name)
        case ast.Subscript(value=owner, slice=index):
            return _subscript(_evaluate(owner, scope), _evaluate(index, scope))
        case ast.Slice(lower=lower, upper=upper, step=step):
            return slice(*(part and _evaluate(part, scope) for part in (lower, upper, step)))
        case ast.List(elts=parts):
            return _spread(parts, scope)
        case ast.Tuple(elts=parts):
            return tuple(_spread(parts, scope))
        case ast.Dict(keys=keys, values=items):
            pairs = zip(keys, items, strict=True)
            return {_known(_evaluate(k, scope)): evaluate(v, scope) for k, v in pairs if k}
        case ast.ListComp(elt=item) | ast.GeneratorExp(elt=item):
            return [evaluate(item, inner) for inner in _bindings(node.generators, scope)]
        case ast.IfExp(test=test, body=body, orelse=otherwise):
            answer = truth_of(test, scope)
            return UNKNOWN if answer is None else _evaluate(body if answer else otherwise, scope)
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            answer = truth_of(operand, scope)
            return UNKNOWN if answer is None else not answer
        case ast.UnaryOp(op=op, operand=operand):
            return _operate(type(op), [_evaluate(operand, scope)])
        case ast.Compare(left=left, ops=[ast.Is() | ast.IsNot() as op], comparators=[right]):
            pair = _evaluate(left, scope), _evaluate(right, scope)
            if pair[0] is UNKNOWN or pair[1] is UNKNOWN:
                return UNKNOWN
            return (pair[0] is pair[1]) == isinstance(op, ast.Is)
        case ast.Compare(left=left, ops=[ast.In() | ast.NotIn() as op], comparators=[right]):
            member, among = _evaluate(left, scope), _iterate(_evaluate(right, scope))
            if not is_inert([member, among], 1):
                return UNKNOWN
            return (member in among) == isinstance(op, ast.In)
        case ast.BinOp() | ast.Compare(ops=[_]):
            sign, left, right = binary_parts(node)
            return _operate(sign, [_evaluate(left, scope), _evaluate(right, scope)])
        case ast.Call():
            return _call(node, scope)
    return UNKNOWN


def _operate(sign: type, operands: list[Any]) -> Any:
    function = OPERATORS[sign]
    if sign is not ast.Pow and all(type(each) in (int, float) for each in operands):
        return function(*operands)
    return recomputing.apply(function.__name__, function, operands, {})


def binary_parts(node: ast.BinOp | ast.Compare | ast.AugAssign) -> tuple[type, ast.expr, ast.expr]:
    if isinstance(node, ast.Compare):
        return type(node.ops[0]), node.left, node.comparators[0]
    if isinstance(node, ast.AugAssign):
        return type(node.op), node.target, node.value
    return type(node.op), node.left, node.right


def _subscript(owner: Any, index: Any) -> Any:
    if is_array(owner):
        return recomputing.select(owner, index)
    if not _is_stock(owner, "__getitem__"):
        return UNKNOWN
    if (items := owner if type(owner) in (list, tuple) else items_of(owner)) is not None:
        return items[_known(index)]
    if is_a(owner, "Sequential", "ModuleList"):
        return list(values.state_of(owner)["_modules"].values())[_known(index)]
    if is_a(owner, "dict"):
        return dict.get(owner, index, UNKNOWN) if values.is_plain_key(index) else UNKNOWN
    for key in values.as_path(index) or [None]:
        child = values.children_of(owner)[key]
        owner = UNKNOWN if values.lazy_members(owner) else child
    return owner


def _call(call: ast.Call, scope: Scope) -> Any:
    arguments = _spread(call.args, scope)
    keywords = {keyword.arg or "": evaluate(keyword.value, scope) for keyword in call.keywords}
    if isinstance(call.func, ast.Attribute):
        owner, name = evaluate(call.func.value, scope), call.func.attr
        if is_array(owner) or (is_a(owner, "module") and recomputing.is_numeric_module(owner)):
            return recomputing.call_library(owner, name, arguments, keywords)
        if owner is sys.modules.get("numpy.random") or is_a(owner, "Generator", "RandomState"):
            return recomputing.numpy_draw(name, arguments, keywords)
        if name == "get" and _is_stock(owner, "get"):
            return _subscript(owner, arguments[0])
        if name in ("keys", "values", "items") and is_a(owner, "dict") and _is_stock(owner, name):
            return _few(getattr(dict, name)(owner))
    function = _evaluate(call.func, scope)
    if is_a(function, "Module"):
        return _layer_output(function, *arguments)
    if function is dict and not arguments and "" not in keywords:
        return keywords
    if function is len:
        shape = shape_of(arguments[0])
        return shape[0] if shape else len(_iterate(arguments[0]))
    if function is list or function is tuple:
        return function(_few(_iterate(*arguments)))
    if function is zip:
        return list(zip(*(_few(_iterate(each)) for each in arguments), strict=False))
    if function is enumerate and not keywords:
        return list(enumerate(_few(_iterate(*arguments))))
    if function is abs:
        return recomputing.apply("abs", abs, arguments, {})
    if any(function is pure for pure in (range, int, float, min, max, slice)):
        return function(*arguments) if is_inert(arguments, 100) and not keywords else UNKNOWN
    return UNKNOWN


def _layer_output(layer: Any, tensor: Any) -> Any:
    """Zeros in the shape that one of torch's own simple layers gives. The layer is not run."""
    shape, name, state = shape_of(tensor), values.type_name(layer), values.state_of(layer)
    if values.package_of(type(layer)) != "torch" or shape is None or state["_forward_hooks"]:
        return UNKNOWN
    if name == "Sequential":
        for inner in state["_modules"].values():
            tensor = _layer_output(inner, tensor)
        return tensor
    if name == "Linear":
        shape = (*shape[:-1], state["out_features"])
    elif name == "Embedding":
        shape, tensor = (*shape, state["embedding_dim"]), state["_parameters"]["weight"]
    elif name not in _KEEPS_SHAPE:
        return UNKNOWN
    return hollow(tensor, shape) if is_inert(tensor, inf) else UNKNOWN
