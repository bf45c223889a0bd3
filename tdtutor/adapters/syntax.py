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


def name_at(code: CodeType, offset: int) -> str:
    """The name that an import or attribute instruction refers to."""
    return next(str(each.argval) for each in dis.get_instructions(code) if each.offset == offset)


def ancestry_at(code: CodeType, offset: int, whole_file: bool) -> Ancestry:
    """Empty when the source is missing, or has changed since it was compiled."""
    return _ancestry(code, offset, True) if whole_file else _library_ancestry(code, offset)


@lru_cache(maxsize=256)
def _library_ancestry(code: CodeType, offset: int) -> Ancestry:
    """Unlike the user's files, a library's do not change while it is loaded."""
    return _ancestry(code, offset, whole_file=False)


def _ancestry(code: CodeType, offset: int, whole_file: bool) -> Ancestry:
    positions = islice(code.co_positions(), max(offset, 0) // 2, None)
    line, end_line, column, end_column = next(positions, (None,) * 4)
    lines = linecache.getlines(code.co_filename)
    if not lines or line is None or end_line is None or column is None:
        return ()
    tree = None if whole_file else _parse(_function_text(code, lines))
    tree = tree or _parse("".join(lines))
    if tree is None:
        return ()
    ending_here = [
        ancestry
        for ancestry in _spanning(tree, end_line)
        if _span(ancestry[-1])[2:] == (end_line, end_column)
    ]
    exact = [found for found in ending_here if _span(found[-1])[:2] == (line, column)]
    # A method call that spans lines is placed at the method's name, not at its receiver.
    moved = [found for found in ending_here if isinstance(found[-1], ast.Call | ast.Attribute)]
    return (exact or moved or [()])[-1]


def _span(node: ast.AST) -> tuple[int | None, ...]:
    fields = ("lineno", "col_offset", "end_lineno", "end_col_offset")
    return tuple(getattr(node, field, None) for field in fields)


def _spanning(tree: ast.AST, line: int) -> Iterator[Ancestry]:
    pending: list[Ancestry] = [(tree,)]
    while pending:
        ancestry = pending.pop()
        first, _, last, _ = _span(ancestry[-1])
        for decorator in getattr(ancestry[-1], "decorator_list", ())[:1]:
            first = decorator.lineno
        if first is None or last is None or first <= line <= last:
            yield ancestry
            pending += [(*ancestry, child) for child in ast.iter_child_nodes(ancestry[-1])][::-1]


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
    except (SyntaxError, ValueError, RecursionError):
        return None


def called_name(node: ast.AST | None) -> str:
    """`stack` for both `torch.stack(...)` and `stack(...)`; empty for what is no call."""
    if not isinstance(node, ast.Call):
        return ""
    return getattr(node.func, "attr", None) or getattr(node.func, "id", "")


def receiver_of(node: ast.AST | None) -> ast.expr | None:
    """`env` in `env.step(action)`."""
    is_method_call = isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
    return node.func.value if is_method_call else None  # type: ignore[union-attr]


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


def assignments_to(ancestry: Ancestry, name: str) -> list[ast.Assign]:
    """Every assignment to a name in the running function or module.

    The text cannot tell which of them ran last, so a caller must allow for any.
    """
    scopes = ast.FunctionDef | ast.AsyncFunctionDef | ast.Module
    scope = next((node for node in reversed(ancestry) if isinstance(node, scopes)), ast.Pass())
    return [
        statement
        for statement in _statements_in(scope)
        if isinstance(statement, ast.Assign)
        if any(
            isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store)
            for target in statement.targets
            for node in ast.walk(target)
        )
    ]


def _statements_in(scope: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(scope):
        if isinstance(child, ast.stmt):
            yield child
        if not isinstance(child, ast.expr | ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield from _statements_in(child)
