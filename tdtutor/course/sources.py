"""The source text of functions and classes, those defined in notebook cells included."""

import ast
import functools
import hashlib
import inspect
import linecache
import textwrap
from collections.abc import Iterator
from typing import Any


def source_of(value: Any) -> str | None:
    if isinstance(value, functools.partial):
        return source_of(value.func)
    try:
        if inspect.isclass(value):
            return _class_source(value)
        if inspect.isroutine(value):
            return _lambda_source(value) or textwrap.dedent(inspect.getsource(value)).rstrip()
    except (OSError, TypeError, SyntaxError):
        pass
    return None


def fingerprints(source: str) -> Iterator[str]:
    """One for each definition at the top of `source`, blind to comments and formatting."""
    try:
        body = ast.parse(source).body
    except (SyntaxError, ValueError):
        return
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield hashlib.sha256(ast.unparse(node).encode()).hexdigest()[:16]


def _class_source(cls: type) -> str:
    """`inspect` cannot find a class from a cell, but its methods know where they were written."""
    for member in vars(cls).values():
        code = getattr(getattr(member, "__func__", member), "__code__", None)
        if code is None:
            continue
        lines = linecache.getlines(code.co_filename)
        for node in ast.walk(ast.parse("".join(lines))):
            if not isinstance(node, ast.ClassDef) or node.name != cls.__name__:
                continue
            if node.lineno <= code.co_firstlineno <= (node.end_lineno or 0):
                first = min([node.lineno, *(part.lineno for part in node.decorator_list)])
                return textwrap.dedent("".join(lines[first - 1 : node.end_lineno])).rstrip()
    return textwrap.dedent(inspect.getsource(cls)).rstrip()


def _lambda_source(function: Any) -> str | None:
    """Just the lambda, where `inspect` gives its whole line and the other lambdas on it."""
    code = getattr(function, "__code__", None)
    if code is None or code.co_name != "<lambda>":
        return None
    text = "".join(linecache.getlines(code.co_filename))
    starts = [(row, column) for row, _, column, end in code.co_positions() if row and end]
    candidates = [
        node
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Lambda)
        and node.lineno == code.co_firstlineno
        and all(
            (node.lineno, node.col_offset) <= start <= (node.end_lineno, node.end_col_offset)
            for start in starts
        )
    ]
    return ast.get_source_segment(text, candidates[-1]) if candidates else None
