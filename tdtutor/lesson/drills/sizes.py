"""A program's sizes, and how to run it at others: a wrong fix often works at one size only."""

import ast
import inspect
import linecache
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

Sizes = tuple[tuple[str, int], ...]
Namespace = dict[str, Any]

_ARITHMETIC = ast.Name | ast.Constant | ast.BinOp | ast.UnaryOp | ast.Tuple | ast.List


@cache
def sizes_of(source: str) -> Sizes:
    """Constants such as `BATCH_SIZE = 32`. A 0 or a 1 is more likely a token or a switch."""
    found = {}
    for statement in ast.parse(source).body:
        match statement:
            case ast.Assign([ast.Name(name)], ast.Constant(int(size))):
                if name.isupper() and size > 1:
                    found[name] = size
    return tuple(found.items())


def grown(sizes: Sizes, by: int) -> Sizes:
    """All larger, no two alike, and in the same order."""
    new, last = {}, 0
    for name, size in sorted(sizes, key=lambda item: item[1]):
        last = new[name] = max(size + by, last + 1)
    return tuple((name, new[name]) for name, _ in sizes)


def sizes_in(namespace: Namespace, source: str) -> Sizes:
    """The program's sizes as a learner has them now."""
    now = ((name, namespace.get(name), size) for name, size in sizes_of(source))
    return tuple((name, own if type(own) is int else size) for name, own, size in now)


def globals_of(function: Any) -> Namespace:
    return getattr(inspect.unwrap(function), "__globals__", {})


@contextmanager
def resized(main: Any, sizes: Sizes) -> Iterator[None]:
    """Sets the sizes in `main`'s globals, with the constants and defaults worked out from them."""
    namespace = globals_of(main)
    old = dict(namespace)
    new = {name: size for name, size in sizes if name in old}
    defaults: dict[Any, Any] = {}

    def again(node: ast.expr, value: Any) -> Any:
        """Only if the text still gives the value, since a cell may have been edited since."""
        parts = [each for each in ast.walk(node) if isinstance(each, ast.expr)]
        names = {each.id for each in parts if isinstance(each, ast.Name)}
        if names & new.keys() and all(isinstance(each, _ARITHMETIC) for each in parts):
            with suppress(Exception):
                if eval(ast.unparse(node), dict(old)) == value:
                    return eval(ast.unparse(node), old | new)
        return value

    is_changed = any(old[name] != size for name, size in new.items())
    for statement in _statements(main) if is_changed else ():
        match statement:
            case ast.Assign([ast.Name(name)], node) if name in old and name not in new:
                if (value := again(node, old[name])) is not old[name]:
                    new[name] = value
            case ast.FunctionDef(name, args) if inspect.isfunction(old.get(name)):
                function = inspect.unwrap(old[name])
                values = defaults.get(function, function.__defaults__)
                if values and len(values) == len(args.defaults):
                    defaults[function] = values
                    function.__defaults__ = tuple(map(again, args.defaults, values))
    namespace.update(new)
    try:
        yield
    finally:
        namespace.update({name: old[name] for name in new})
        for function, values in defaults.items():
            function.__defaults__ = values


def _statements(main: Any) -> Iterator[ast.stmt]:
    """Of `main`'s file, or of all the cells that its kernel has run."""
    file = inspect.unwrap(main).__code__.co_filename
    for text in ("".join(linecache.getlines(file)), *globals_of(main).get("_ih", ())):
        with suppress(SyntaxError):
            yield from ast.parse(text).body
