"""The source text of functions and classes, those defined in notebook cells included."""

import ast
import functools
import hashlib
import inspect
import linecache
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Source:
    text: str
    filename: str = ""
    first_line: int = 0


NO_SOURCE = Source("")


def locate(value: Any) -> Source | None:
    if isinstance(value, functools.partial):
        return locate(value.func)
    try:
        if inspect.isclass(value):
            return _class_source(value) or _inspected(value)
        if inspect.isroutine(value):
            return _lambda_source(value) or _inspected(inspect.unwrap(value))
    except (OSError, TypeError, SyntaxError):
        pass
    return None


def source_of(value: Any) -> str | None:
    source = locate(value)
    return source.text if source else None


def fingerprints(source: str) -> Iterator[str]:
    """One for each definition at the top of `source`, blind to comments and formatting."""
    try:
        body = ast.parse(source).body
    except (SyntaxError, ValueError):
        return
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield hashlib.sha256(ast.unparse(node).encode()).hexdigest()[:16]


def _inspected(value: Any) -> Source:
    lines, first = inspect.getsourcelines(value)
    return Source(textwrap.dedent("".join(lines)).rstrip(), inspect.getfile(value), first)


def _class_source(cls: type) -> Source | None:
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
                text = textwrap.dedent("".join(lines[first - 1 : node.end_lineno])).rstrip()
                return Source(text, code.co_filename, first)
    return None


def _lambda_source(function: Any) -> Source | None:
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
    segment = ast.get_source_segment(text, candidates[-1]) if candidates else None
    return Source(segment, code.co_filename, code.co_firstlineno) if segment else None
