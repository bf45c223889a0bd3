"""Find the syntax that a frame was running, from the positions in its bytecode.

Only the function itself is parsed for a library frame: whole files there run to 10,000 lines.
"""

import ast
import dis
import linecache
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from types import CodeType

# The running node comes last, after every node that encloses it.
Ancestry = tuple[ast.AST, ...]


def opname_at(code: CodeType, offset: int) -> str:
    instructions = code.co_code
    while offset > 0 and dis.opname[instructions[offset]] == "CACHE":
        offset -= 2
    return dis.opname[instructions[offset]] if offset >= 0 else ""


def ancestry_at(code: CodeType, offset: int, whole_file: bool) -> Ancestry:
    """Empty when the source is missing, or has changed since it was compiled."""
    if whole_file:
        return _ancestry(code, offset, whole_file=True)
    return _library_ancestry(code, offset)


@lru_cache(maxsize=256)
def _library_ancestry(code: CodeType, offset: int) -> Ancestry:
    """Unlike the user's files, a library's do not change while it is loaded."""
    return _ancestry(code, offset, whole_file=False)


def _ancestry(code: CodeType, offset: int, whole_file: bool) -> Ancestry:
    line, end_line, column, end_column = next(islice(code.co_positions(), offset // 2, None))
    lines = linecache.getlines(code.co_filename)
    if not lines or line is None or end_line is None or column is None:
        return ()
    tree = None if whole_file else _parse(_function_text(code, lines))
    tree = tree or _parse("".join(lines))
    if tree is None:
        return ()
    ending_here = [
        ancestry
        for ancestry in _spanning(tree, end_line, ())
        if _span(ancestry[-1])[2:] == (end_line, end_column)
    ]
    exact = [found for found in ending_here if _span(found[-1])[:2] == (line, column)]
    # A method call that spans lines is placed at the method's name, not at its receiver.
    moved = [found for found in ending_here if isinstance(found[-1], ast.Call | ast.Attribute)]
    return (exact or moved or [()])[-1]


def _span(node: ast.AST) -> tuple[int | None, ...]:
    fields = ("lineno", "col_offset", "end_lineno", "end_col_offset")
    return tuple(getattr(node, field, None) for field in fields)


def _spanning(node: ast.AST, line: int, above: Ancestry) -> Iterator[Ancestry]:
    first, last = getattr(node, "lineno", None), getattr(node, "end_lineno", None)
    if first is None or last is None or first <= line <= last:
        yield (*above, node)
        for child in ast.iter_child_nodes(node):
            yield from _spanning(child, line, (*above, node))


def _function_text(code: CodeType, lines: list[str]) -> str:
    first = code.co_firstlineno
    last = max(end or first for _, end, _, _ in code.co_positions())
    body = "".join(lines[first - 1 : last])
    if body[:1].isspace():
        return "\n" * (first - 2) + "if True:\n" + body
    return "\n" * (first - 1) + body


@lru_cache(maxsize=64)
def _parse(text: str) -> ast.Module | None:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError):
        return None


def called_name(call: ast.Call) -> str:
    """`stack` for both `torch.stack(...)` and `stack(...)`."""
    if isinstance(call.func, ast.Attribute):
        return call.func.attr
    return call.func.id if isinstance(call.func, ast.Name) else ""


def words_in(node: ast.AST) -> set[str]:
    """The names, attributes and strings that a piece of code mentions."""
    words = set()
    for part in ast.walk(node):
        if isinstance(part, ast.Name):
            words.add(part.id)
        elif isinstance(part, ast.Attribute):
            words.add(part.attr)
        elif isinstance(part, ast.Constant) and isinstance(part.value, str):
            words.add(part.value)
    return words


@lru_cache(maxsize=16)
def words_in_file(tree: ast.AST) -> set[str]:
    return words_in(tree)


def last_assignment(ancestry: Ancestry, use: ast.Name) -> ast.Assign | None:
    """The last statement before a use, in the same function or else its module, to bind a name."""
    name, place = use.id, (use.lineno, use.col_offset)
    for scope in reversed(ancestry):
        if not isinstance(scope, ast.FunctionDef | ast.AsyncFunctionDef | ast.Module):
            continue
        found = [
            statement
            for statement in statements_in(scope)
            if _binds(statement, name) and _binding_end(statement) <= place
        ]
        if found:
            return found[-1] if isinstance(found[-1], ast.Assign) else None
        if not isinstance(scope, ast.Module) and any(
            isinstance(node, ast.arg) and node.arg == name for node in ast.walk(scope.args)
        ):
            return None
    return None


def statements_in(scope: ast.AST) -> Iterator[ast.stmt]:
    """The statements of one scope in source order, without those of functions inside it."""
    for child in ast.iter_child_nodes(scope):
        if isinstance(child, ast.stmt):
            yield child
        if not isinstance(child, ast.expr | ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield from statements_in(child)


def _binding_end(statement: ast.stmt) -> tuple[int, int]:
    node = statement.iter if isinstance(statement, ast.For) else statement
    return node.end_lineno or 0, node.end_col_offset or 0


def _binds(statement: ast.stmt, name: str) -> bool:
    if isinstance(statement, ast.Assign):
        targets = statement.targets
    else:
        targets = [statement.target] if isinstance(statement, ast.For) else []
    return any(
        isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store)
        for target in targets
        for node in ast.walk(target)
    )


def name_at(code: CodeType, offset: int) -> str:
    """The name that an import or attribute instruction refers to."""
    return next(str(each.argval) for each in dis.get_instructions(code) if each.offset == offset)


@lru_cache(maxsize=16)
def function_tree(code: CodeType) -> ast.Module:
    """A function's own syntax; empty with no source."""
    text = _function_text(code, linecache.getlines(code.co_filename))
    return _parse(text) or ast.Module(body=[], type_ignores=[])
