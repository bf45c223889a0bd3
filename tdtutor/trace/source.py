"""Follow assignments in the user's source, for what no torch call made: arrays, lists, numbers."""

import ast
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

from tdtutor.adapters.syntax import ancestry_of, called_name, enclosing, parent_of, source_of_file
from tdtutor.records import SourceLine
from tdtutor.trace.frames import line_at
from tdtutor.trace.graph import CallSite

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_COMPREHENSIONS = (ast.ListComp, ast.DictComp, ast.GeneratorExp)
_ADDERS = ("append", "appendleft", "extend", "insert", "add")
# A library's `step` or `reset` calls these in the user's env or wrapper.
_HOOKS = {"step": ("step", "_step", "observation"), "reset": ("reset", "_reset", "observation")}
_MOST_INPUTS, _MOST_FOUND = 12, 24


def tree_of(filename: str) -> ast.AST:
    return source_of_file(filename).tree or ast.Module([], [])


def statement_at(filename: str, number: int) -> ast.stmt | None:
    """The innermost statement that covers a line."""
    found = source_of_file(filename).statements_at_line(number)
    statements = [each for each in found if isinstance(each, ast.stmt)]
    return max(statements, key=lambda each: len(ancestry_of(each)), default=None)


def expression_at(site: CallSite) -> ast.AST | None:
    """What the user's line was evaluating, or else its whole statement."""
    is_read = not isinstance(getattr(site.syntax, "ctx", None), ast.Store)
    return site.syntax if site.syntax and is_read else statement_at(*site.place)


def line_of(filename: str, node: ast.AST, note: str = "") -> SourceLine:
    function = getattr(enclosing(node, *_FUNCTIONS), "name", "")
    return line_at(filename, getattr(node, "lineno", 0), function, note=note)


def _scope_of(variable: ast.expr, filename: str) -> Iterator[ast.AST]:
    """The nodes that can mean the same thing by this name, or by this attribute."""
    here = statement_at(filename, variable.lineno)
    if isinstance(variable, ast.Attribute):
        is_own = _is_instance(variable.value)
        yield from ast.walk((is_own and enclosing(here, ast.ClassDef)) or tree_of(filename))
        return
    function = enclosing(here, *_FUNCTIONS)
    if function and not any(_binds(node, variable) for node in ast.walk(function)):
        function = None
    for node in ast.walk(function or tree_of(filename)):
        if enclosing(node, *_FUNCTIONS) is function:
            yield node


def _is_instance(syntax: ast.AST) -> bool:
    """Whether this is the first parameter of a method."""
    method = enclosing(syntax, *_FUNCTIONS)
    if not isinstance(syntax, ast.Name) or not isinstance(parent_of(method), ast.ClassDef):
        return False
    return [syntax.id] == [each.arg for each in method.args.args[:1]]  # type: ignore[union-attr]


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


def _item_writes_to(variable: ast.expr, filename: str) -> list[ast.expr]:
    """The values that `variable[...] = value` puts into it."""
    statements = (node for node in _scope_of(variable, filename) if isinstance(node, ast.Assign))
    return [
        each.value
        for each in statements
        if isinstance(target := each.targets[0], ast.Subscript) and _is_same(target.value, variable)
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
        if not _is_instance(each)
    ]


class Assignment(NamedTuple):
    """A statement that binds a variable, adds to it, returns it or passes it."""

    statement: ast.stmt
    distance: int  # in statements that compute something
    only_hands_on: bool


def assignments_behind(syntax: ast.AST | None, filename: str, depth: int = 3) -> list[Assignment]:
    """The static backward slice of an expression within its file, nearest first."""
    found: list[Assignment] = []
    pending, seen = deque([(syntax, 1)] if syntax else []), {enclosing(syntax, ast.stmt)}
    while pending:
        reader, distance = pending.popleft()
        inputs = variables_in(reader)[:_MOST_INPUTS]
        for statement, value in (each for name in inputs for each in _sources_of(name, filename)):
            if statement not in seen and len(seen) < _MOST_FOUND:
                seen.add(statement)
                given = getattr(value, "value", None) if value is statement else value
                found.append(Assignment(statement, distance, _hands_on(given, filename)))
                if found[-1].only_hands_on:
                    pending.appendleft((value, distance))
                elif distance < depth:
                    pending.append((value, distance + 1))
    return found


def _hands_on(syntax: ast.AST | None, filename: str) -> bool:
    """True for a bare variable, or a call of the object itself, an env or the file's own code."""
    if isinstance(syntax, ast.ListComp):
        syntax = syntax.elt
    if isinstance(syntax, ast.Subscript) and isinstance(syntax.slice, ast.Name):
        syntax = syntax.value
    if not isinstance(syntax, ast.Call):
        return isinstance(syntax, ast.Name | ast.Attribute)
    name, owner = called_name(syntax), getattr(syntax.func, "value", syntax.func)
    is_own = not _returns_by_name(tree_of(filename)).keys().isdisjoint(_HOOKS.get(name, (name,)))
    return is_own or _is_instance(owner) or called_name(owner) == "super"


def measures_a_tensor(site: CallSite) -> bool:
    """Whether a call reads a size off a tensor, as `zeros(len(x))` does."""
    return any(
        called_name(part) in ("len", "size") or getattr(part, "attr", "") == "shape"
        for part in ast.walk(site.syntax or ast.Pass())
    )


def _returns_named(name: str, filename: str) -> list[ast.expr]:
    """What a call of this name may return, from the file's own functions."""
    names = _HOOKS.get(name, (name,))
    return [each for hook in names for each in _returns_by_name(tree_of(filename)).get(hook, ())]


@lru_cache(maxsize=32)
def _returns_by_name(tree: ast.AST) -> dict[str, list[ast.expr]]:
    found: dict[str, list[ast.expr]] = {}
    for node in ast.walk(tree):
        if isinstance(node, _FUNCTIONS):
            found.setdefault(node.name, []).extend(returns_of(node))
    return found


def _sources_of(variable: ast.expr, filename: str) -> Iterator[tuple[ast.stmt, ast.AST]]:
    """Assignments to it, what the function of its name returns, and what callers pass for it."""
    name, tree = getattr(variable, "id", None) or getattr(variable, "attr", ""), tree_of(filename)
    made: list[ast.AST] = [*assignments_to(variable, filename), *additions_to(variable, filename)]
    made += _item_writes_to(variable, filename)
    if getattr(getattr(variable, "parent", None), "func", None) is variable:
        made = [*(_returns_named(name, filename) or _returns_of_object(variable, filename))]
    function = enclosing(variable, *_FUNCTIONS)
    if isinstance(variable, ast.Name) and isinstance(function, _FUNCTIONS):
        made += _arguments_for(name, function, tree)
    for node in made:
        if isinstance(statement := enclosing(node, ast.stmt), ast.stmt):
            yield statement, node


def _returns_of_object(variable: ast.expr, filename: str) -> list[ast.expr]:
    """What `__call__` returns, for a class of the file's or a parameter that may hold one."""
    name, function = getattr(variable, "id", None), enclosing(variable, *_FUNCTIONS)
    is_given = function is not None and any(_binds(node, variable) for node in ast.walk(function))
    found = _returns_named("__call__", filename)
    return [
        each
        for each in found
        if is_given or getattr(enclosing(each, ast.ClassDef), "name", "") == name
    ]


def _arguments_for(
    name: str, function: ast.FunctionDef | ast.AsyncFunctionDef, tree: ast.AST
) -> Iterator[ast.expr]:
    parameters = [each.arg for each in function.args.args][
        isinstance(parent_of(function), ast.ClassDef) :
    ]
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
