"""Read what an expression refers to: names, stored attributes, items of containers, and sizes.

Nothing is computed again. The result of any other call or operator is gone, and reads as UNKNOWN.
"""

import ast
import builtins
import operator
from collections import ChainMap
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from tdtutor.adapters.objects import UNKNOWN, attribute, definer_of, is_a, items_of, package_of
from tdtutor.adapters.syntax import called_name, receiver_of
from tdtutor.adapters.tensordict import as_path, is_tensorclass, is_tensordict, lazy_members
from tdtutor.adapters.torch import module_members
from tdtutor.layout.values import children_of, is_array, parts_of, shape_of

Scope = Mapping[str, Any]

MOST_ITEMS = 20_000  # of a list that is read item by item
_MOST_ROUNDS = 60_000  # of all comprehensions, in one diagnosis
_ON_SIZES = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_ON_SIZES |= {ast.FloorDiv: operator.floordiv}
_CONVERSIONS = ("tensor", "as_tensor", "from_numpy", "array", "asarray")
_KEEPS_SHAPE = frozenset(
    {"float", "double", "half", "long", "int", "bool", "to", "cpu", "cuda", "astype", "numpy"}
    | {"detach", "clone", "contiguous", "abs", "exp", "log", "sqrt", "sigmoid", "tanh", "relu"}
)


class Reader:
    """Work is counted, not timed, so that a finding does not depend on the machine."""

    def __init__(self) -> None:
        self.rounds_left = _MOST_ROUNDS

    def read(self, node: ast.AST | None, scope: Scope, shapes: bool = False) -> Any:
        """A list may hold UNKNOWN items.

        With `shapes`, a step that surely keeps a shape is skipped: `x.float()` and `2 * x` read as
        `x`, and so nothing but the shape of the result may be used.
        """
        if shapes and (inner := self._of_same_shape(node, scope)):
            return self.read(inner, scope, shapes)
        match node:
            case ast.Constant(value=constant):
                return constant
            case ast.Name(id=name):
                return scope[name] if name in scope else vars(builtins).get(name, UNKNOWN)
            case ast.Attribute(value=owner, attr=name):
                return _attribute(self.read(owner, scope), name)
            case ast.Subscript(value=owner, slice=index):
                return _item(self.read(owner, scope), self.read(index, scope))
            case ast.Slice(lower=lower, upper=upper, step=step):
                return slice(*(part and self.read(part, scope) for part in (lower, upper, step)))
            case ast.List(elts=parts) | ast.Tuple(elts=parts):
                items = self._spread(parts, scope, shapes)
                return (
                    tuple(items) if isinstance(node, ast.Tuple) and items is not UNKNOWN else items
                )
            case ast.ListComp(elt=item) | ast.GeneratorExp(elt=item):
                rounds = self.rounds(node.generators, scope, MOST_ITEMS + 1)
                if 0 < len(rounds) <= MOST_ITEMS:
                    return [self.read(item, ChainMap(names, scope), shapes) for names in rounds]  # type: ignore[arg-type]
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -number if type(number := self.read(operand, scope)) is int else UNKNOWN
            case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _ON_SIZES:
                first, second = self.read(left, scope), self.read(right, scope)
                if (
                    _is_size(first)
                    and _is_size(second)
                    and (second or type(sign) is not ast.FloorDiv)
                ):
                    return _ON_SIZES[type(sign)](first, second)
            case ast.Call(keywords=[]):
                return self._call(node, scope, shapes)
        return UNKNOWN

    def rounds(
        self, loops: list[ast.comprehension], scope: Scope, most: int
    ) -> list[dict[str, Any]]:
        """The names bound in a comprehension's first rounds. Empty if any part is unknown."""
        try:
            return list(islice(self._rounds(loops, scope, {}), most))
        except LookupError:
            return []

    def _rounds(
        self, loops: list[ast.comprehension], scope: Scope, names: dict[str, Any]
    ) -> Iterator[dict[str, Any]]:
        if not loops:
            yield names
            return
        items = _iterated(self.read(loops[0].iter, ChainMap(names, scope)))  # type: ignore[arg-type]
        if items is None or loops[0].ifs:
            raise LookupError
        for item in items:
            self.rounds_left -= 1
            if self.rounds_left < 0:
                raise LookupError
            yield from self._rounds(loops[1:], scope, names | _bound(loops[0].target, item))

    def _spread(self, nodes: list[ast.expr], scope: Scope, shapes: bool = False) -> Any:
        items: list[Any] = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                items.append(self.read(node, scope, shapes))
            elif (inner := _iterated(self.read(node.value, scope))) is None or len(
                inner
            ) > MOST_ITEMS:
                return UNKNOWN
            else:
                items += inner
        return items

    def _call(self, call: ast.Call, scope: Scope, shapes: bool) -> Any:
        name, owner = called_name(call), self.read(receiver_of(call), scope)
        function = self.read(call.func, scope) if isinstance(call.func, ast.Name) else None
        is_builtin = any(function is each for each in (len, range, list, tuple, zip, enumerate))
        if not is_builtin and name not in ("size", "get", "keys", "values", "items"):
            return UNKNOWN
        if (given := self._spread(call.args, scope, shapes)) is UNKNOWN:
            return UNKNOWN
        if name == "size" and is_array(owner) and (shape := shape_of(owner)) is not None:
            return _item(shape, given[0]) if given else shape
        if name == "get" and given and _is_stock(owner, "get"):
            return _item(owner, given[0])
        if name in ("keys", "values", "items") and is_a(owner, "dict") and _is_stock(owner, name):
            return list(getattr(dict, name)(children_of(owner))) or UNKNOWN
        if function is range and 0 < len(given) < 4 and all(map(_is_size, given)):
            return range(*given) if given[2:] != [0] else UNKNOWN
        if function is len and given and (shape := shape_of(given[0])):
            return shape[0]
        lists = [_iterated(each) for each in given] if is_builtin and function is not range else []
        if not lists or any(each is None or len(each) > MOST_ITEMS for each in lists):
            return UNKNOWN
        result = function(*lists) if function is zip else function(lists[0])  # type: ignore[misc]
        return list(result) if function is zip or function is enumerate else result

    def _of_same_shape(self, node: ast.AST | None, scope: Scope) -> ast.AST | None:
        """The part of an expression whose shape its result has."""
        match node:
            case ast.Call(func=ast.Attribute(value=owner, attr=name), args=arguments):
                module = attribute(self.read(owner, scope), "__name__")
                if name in _CONVERSIONS and type(module) is str and module in ("torch", "numpy"):
                    return arguments[0] if arguments else None
                if name in _KEEPS_SHAPE and is_array(self.read(owner, scope, shapes=True)):
                    return owner
            case ast.BinOp(left=left, right=right) | ast.Compare(left=left, comparators=[right]):
                for number, other in ((left, right), (right, left)):
                    if type(self.read(number, scope)) in (int, float):
                        return other if is_array(self.read(other, scope, shapes=True)) else None
            case ast.UnaryOp(op=ast.USub() | ast.Invert(), operand=operand):
                return operand if is_array(self.read(operand, scope, shapes=True)) else None
        return None


def _is_size(value: Any) -> bool:
    return type(value) is int and abs(value) < 2**62


def _is_stock(value: object, method: str) -> bool:
    """Whether the method is a library's own, so that reading the container directly agrees."""
    return package_of(definer_of(type(value), method)) in (
        *("builtins", "collections", "tensordict", "torch", "torchrl", "gymnasium", "transformers"),
    )


def _iterated(value: Any) -> Any:
    """What a loop over a builtin container would give, or None."""
    if type(value) is range:
        return value
    if not _is_stock(value, "__iter__"):
        return None
    return list(children_of(value)) or None if is_a(value, "dict") else items_of(value)


def _bound(target: ast.expr, value: Any) -> dict[str, Any]:
    if isinstance(target, ast.Name):
        return {target.id: value}
    parts, items = getattr(target, "elts", []), items_of(value)
    if items is None or len(parts) != len(items):
        raise LookupError
    pairs = zip(parts, items, strict=True)
    return {name: held for part, item in pairs for name, held in _bound(part, item).items()}


def _attribute(owner: Any, name: str) -> Any:
    if name in ("shape", "batch_size") and (shape := shape_of(owner)) is not None:
        return shape
    if is_array(owner) or owner is UNKNOWN:
        return UNKNOWN
    has_fields = is_tensorclass(owner) or is_a(owner, "tuple")
    fields = children_of(owner) if has_fields else module_members(owner)
    return fields[name] if name in fields else attribute(owner, name)


def _item(owner: Any, index: Any) -> Any:
    if not _is_stock(owner, "__getitem__"):
        return UNKNOWN
    is_layers = is_a(owner, "Sequential", "ModuleList")
    items = list(module_members(owner).values()) if is_layers else items_of(owner)
    if items is not None:
        if type(index) is slice and not is_layers:
            ends = (index.start, index.stop, index.step)
            is_plain = all(end is None or _is_size(end) for end in ends) and index.step != 0
            return (tuple if is_a(owner, "tuple") else list)(items[index]) if is_plain else UNKNOWN
        return items[index] if type(index) is int and -len(items) <= index < len(items) else UNKNOWN
    is_nested_key = is_tensordict(owner) or is_a(owner, "Composite")
    for key in (as_path(index) if is_nested_key else ()) or [index]:
        # A lazy stack makes its entries by stacking.
        is_readable = type(key) in (str, int) and not lazy_members(owner)
        owner = (parts_of(owner) or {}).get(key, UNKNOWN) if is_readable else UNKNOWN
    return owner
