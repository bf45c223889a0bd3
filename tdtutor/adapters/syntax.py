"""The one source lookup: the syntax that an instruction runs, found through `executing`."""

import ast
import dis
import linecache
from collections.abc import Iterator
from types import CodeType, SimpleNamespace
from typing import Any, TypeVar

import executing

# The running node comes last, after every node that encloses it.
Ancestry = tuple[ast.AST, ...]
_Syntax = TypeVar("_Syntax", bound=ast.AST)

# `executing` gives no node for these, so their statement stands in.
_TESTS = ("TO_BOOL", "POP_JUMP", "JUMP_IF", "COMPARE_OP")
_BY_STATEMENT = ("RAISE_VARARGS", "GET_ITER", "FOR_ITER", "IMPORT_", "UNPACK", *_TESTS)


class _OneFunction(executing.Source):
    """Only the running function of a library is parsed: whole files there run to 10,000 lines."""

    @classmethod
    def for_frame(cls, frame: Any, use_cache: bool = True) -> "_OneFunction":
        code = frame.f_code
        lines, first = linecache.getlines(code.co_filename), code.co_firstlineno
        body = lines[first - 1 : max(end or first for _, end, _, _ in code.co_positions())]
        above = ["\n"] * (first - 1)
        if body and body[0][:1].isspace():
            above[-1] = "if True:\n"
        source = cls(code.co_filename, above + body)
        return source if source.tree else cls(code.co_filename, lines)


def syntax_at(code: CodeType, offset: int, line: int, whole_file: bool = True) -> ast.AST | None:
    """None when the source is missing, or has changed since it was compiled."""
    if opname_at(code, offset) == "PRECALL":
        # Python 3.11 calls a builtin from here once the code is hot. `executing` knows only CALL.
        later = (each for each in dis.get_instructions(code) if each.offset > offset)
        offset = next(each.offset for each in later if each.opname == "CALL")
    frame: Any = SimpleNamespace(f_code=code, f_lasti=offset, f_lineno=line, f_globals={})
    found = (executing.Source if whole_file else _OneFunction).executing(frame)
    opname = opname_at(code, offset)
    if found.node is not None or not opname.startswith(_BY_STATEMENT):
        return found.node
    statement = max(found.statements or (), key=lambda each: len(ancestry_of(each)), default=None)
    if opname.startswith("UNPACK"):
        return getattr(statement, "targets", [getattr(statement, "target", None)])[0]
    return statement


def source_of_file(filename: str) -> executing.Source:
    return executing.Source.for_filename(filename)


def parent_of(syntax: ast.AST | None) -> ast.AST | None:
    return getattr(syntax, "parent", None)  # set by `executing`


def ancestry_of(syntax: ast.AST | None) -> Ancestry:
    found = []
    while syntax is not None:
        found.append(syntax)
        syntax = parent_of(syntax)
    return tuple(reversed(found))


def enclosing(syntax: ast.AST | None, *kinds: type[_Syntax]) -> _Syntax | None:
    """The node itself, or else the nearest around it, of one of these types."""
    while syntax is not None and not isinstance(syntax, kinds):
        syntax = parent_of(syntax)
    return syntax


def opname_at(code: CodeType, offset: int) -> str:
    instructions = code.co_code
    while offset > 0 and dis.opname[instructions[offset]] == "CACHE":
        offset -= 2
    return dis.opname[instructions[offset]] if offset >= 0 else ""


def name_at(code: CodeType, offset: int) -> str:
    """The name that an import or attribute instruction refers to."""
    return next(str(each.argval) for each in dis.get_instructions(code) if each.offset == offset)


def called_name(node: ast.AST | None) -> str:
    """`stack` for both `torch.stack(...)` and `stack(...)`; empty for what is no call."""
    if not isinstance(node, ast.Call):
        return ""
    return getattr(node.func, "attr", None) or getattr(node.func, "id", "")


def receiver_of(node: ast.AST | None) -> ast.expr | None:
    """`env` in `env.step(action)`."""
    is_method_call = isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
    return node.func.value if is_method_call else None  # type: ignore[union-attr]


def calls_in(node: ast.AST) -> set[str]:
    """The names of the functions and methods that a piece of code calls."""
    return set(map(called_name, ast.walk(node)))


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
