"""Read the user's source, for the values that no torch call made: arrays, lists and numbers."""

import ast
import linecache
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from types import CodeType

from tdtutor.recording.frames import line_at
from tdtutor.recording.history import Site
from tdtutor.records import SourceLine

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_COMPREHENSIONS = (ast.ListComp, ast.DictComp, ast.GeneratorExp)
_SPAN = ("lineno", "end_lineno", "col_offset", "end_col_offset")
_ADDERS = ("append", "appendleft", "extend", "insert", "add")
_MOST_INPUTS, _MOST_FEEDERS = 12, 16


def tree_of(filename: str) -> ast.Module:
    return _parse("".join(linecache.getlines(filename)))


@lru_cache(maxsize=32)
def _parse(text: str) -> ast.Module:
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return ast.Module([], [])
    for node in ast.walk(tree):
        for child in ast.iter_child_nodes(node):
            child.parent = node  # type: ignore[attr-defined]
    return tree


def enclosing(node: ast.AST | None, *kinds: type) -> ast.AST | None:
    while node is not None and not isinstance(node, kinds):
        node = getattr(node, "parent", None)
    return node


def statement_at(filename: str, number: int) -> ast.stmt | None:
    """The innermost statement that covers a line."""
    found = None
    for node in ast.walk(tree_of(filename)):
        if isinstance(node, ast.stmt) and node.lineno <= number <= (node.end_lineno or 0):
            found = node
    return found


def expression_at(site: Site) -> ast.AST | None:
    """What the user's line was evaluating, or else its whole statement."""
    span = next(islice(site.code.co_positions(), max(site.instruction, 0) // 2, None), None)
    statement = statement_at(*site.place)
    for node in ast.walk(statement) if statement else ():
        is_read = isinstance(node, ast.expr) and not isinstance(getattr(node, "ctx", 0), ast.Store)
        if is_read and span == tuple(getattr(node, name) for name in _SPAN):
            return node
    return statement


def line_of(filename: str, node: ast.AST, note: str = "") -> SourceLine:
    function = getattr(enclosing(node, *_FUNCTIONS), "name", "")
    return line_at(filename, getattr(node, "lineno", 0), function, note=note)


def _scope_of(variable: ast.expr, filename: str) -> Iterator[ast.AST]:
    """The nodes that can mean the same thing by this name, or by this attribute."""
    here = statement_at(filename, variable.lineno)
    if isinstance(variable, ast.Attribute):
        is_own = ast.unparse(variable.value) == "self"
        yield from ast.walk((is_own and enclosing(here, ast.ClassDef)) or tree_of(filename))
        return
    function = enclosing(here, *_FUNCTIONS)
    if function and not any(_binds(node, variable) for node in ast.walk(function)):
        function = None
    for node in ast.walk(function or tree_of(filename)):
        if enclosing(node, *_FUNCTIONS) is function:
            yield node


def _is_same(node: ast.AST, variable: ast.expr) -> bool:
    if isinstance(variable, ast.Attribute):
        return isinstance(node, ast.Attribute) and node.attr == variable.attr
    return isinstance(node, ast.Name) and node.id == getattr(variable, "id", None)


def _binds(node: ast.AST, variable: ast.expr) -> bool:
    if isinstance(node, ast.arg):
        return node.arg == getattr(variable, "id", None)
    return _is_same(node, variable) and isinstance(getattr(node, "ctx", None), ast.Store)


def assignments_to(variable: ast.expr, filename: str) -> list[ast.stmt]:
    """Every statement that binds a name or an attribute, in the order of the file."""
    if not isinstance(variable, ast.Name | ast.Attribute):
        return []
    targets = (node for node in _scope_of(variable, filename) if _binds(node, variable))
    found = (enclosing(node, ast.stmt) for node in targets if not isinstance(node, ast.arg))
    return sorted({each for each in found if isinstance(each, ast.stmt)}, key=lambda s: s.lineno)


def additions_to(variable: ast.expr, filename: str) -> list[ast.Call]:
    """The calls that put something into a list or a buffer of this name."""
    return [
        node
        for node in _scope_of(variable, filename)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
        if node.func.attr in _ADDERS and _is_same(node.func.value, variable)
    ]


def variables_in(node: ast.AST) -> list[ast.expr]:
    """The names and attributes that a statement's own line, or an expression, reads."""
    part = getattr(node, "iter", None) or getattr(node, "test", None) or node
    loops = getattr(enclosing(getattr(node, "parent", None), *_COMPREHENSIONS), "generators", [])
    return [
        each
        for whole in [part, *(loop.iter for loop in loops)]
        for each in ast.walk(whole)
        if isinstance(each, ast.Name | ast.Attribute) and isinstance(each.ctx, ast.Load)
        if getattr(each, "id", "") != "self"
    ]


def feeders(node: ast.AST, filename: str, depth: int = 3) -> Iterator[tuple[ast.stmt, int]]:
    """The statements that can have given an expression its inputs, each with its distance."""
    level, seen = [node], {enclosing(node, ast.stmt)}
    for distance in range(1, depth + 1):
        inputs = (variable for each in level for variable in variables_in(each)[:_MOST_INPUTS])
        found = (source for variable in inputs for source in _sources_of(variable, filename))
        level = []
        for statement, value in found:
            if statement not in seen and len(seen) < _MOST_FEEDERS:
                seen.add(statement)
                level.append(value)
                yield statement, distance


def _sources_of(variable: ast.expr, filename: str) -> Iterator[tuple[ast.stmt, ast.AST]]:
    """Assignments to it, what the function of its name returns, and what callers pass for it."""
    name, tree = getattr(variable, "id", None) or getattr(variable, "attr", ""), tree_of(filename)
    made: list[ast.AST] = [*assignments_to(variable, filename), *additions_to(variable, filename)]
    if getattr(getattr(variable, "parent", None), "func", None) is variable:
        defined = (node for node in ast.walk(tree) if isinstance(node, _FUNCTIONS))
        callees = [node for node in defined if node.name == name] or _calls_of(variable, filename)
        made = [each for node in callees for each in returns_of(node)]
    function = enclosing(variable, *_FUNCTIONS)
    if isinstance(variable, ast.Name) and isinstance(function, _FUNCTIONS):
        made += _arguments_for(name, function, tree)
    for node in made:
        if isinstance(statement := enclosing(node, ast.stmt), ast.stmt):
            yield statement, node


def _calls_of(variable: ast.expr, filename: str) -> list[ast.AST]:
    """The file's only `__call__`, for a variable that is called and may hold such an object."""
    function = enclosing(variable, *_FUNCTIONS)
    scope = ast.walk(function or tree_of(filename))
    defined = (node for node in ast.walk(tree_of(filename)) if isinstance(node, _FUNCTIONS))
    found: list[ast.AST] = [node for node in defined if node.name == "__call__"]
    return found if len(found) == 1 and any(_binds(node, variable) for node in scope) else []


def _arguments_for(
    name: str, function: ast.FunctionDef | ast.AsyncFunctionDef, tree: ast.AST
) -> Iterator[ast.expr]:
    parameters = [each.arg for each in function.args.args if each.arg != "self"]
    owner = enclosing(function, ast.ClassDef) if function.name == "__init__" else function
    for call in ast.walk(tree) if name in parameters else ():
        callee = getattr(call, "func", None)
        called = getattr(callee, "id", None) or getattr(callee, "attr", None)
        if isinstance(call, ast.Call) and called == getattr(owner, "name", ""):
            yield from call.args[parameters.index(name) :][:1]
            yield from (keyword.value for keyword in call.keywords if keyword.arg in (name, None))


def returns_of(function: ast.AST | None) -> list[ast.expr]:
    inside = ast.walk(function) if function else ()
    exits = (node for node in inside if isinstance(node, ast.Return | ast.Yield))
    return [node.value for node in exits if node.value]


def function_of(code: CodeType) -> ast.AST | None:
    lines = (number for _, _, number in code.co_lines() if number)
    return enclosing(statement_at(code.co_filename, max(lines, default=0)), *_FUNCTIONS)
