"""Variables that may have been assigned again since an error, and so no longer tell of it."""

import ast
import linecache
from collections.abc import Iterable

from tdtutor.adapters.frames import Frame
from tdtutor.adapters.objects import as_dict
from tdtutor.adapters.syntax import enclosing

_MOST_CELLS = 200
_MUTATORS = ("append", "extend", "insert", "pop", "remove", "clear", "update", "set")


def rebound_names(frame: Frame) -> set[str]:
    """Those of the cells that ran later, or of the lines that the frame has run since."""
    in_cells = _assigned_in(_later_cells(frame))
    own = () if frame.name == "<module>" else (*frame.code.co_varnames, *frame.code.co_freevars)
    return in_cells.difference(own) | _assigned_in(_later_statements(frame))


def _later_cells(frame: Frame) -> Iterable[ast.AST]:
    """IPython keeps the source of every cell in `In`."""
    cells = as_dict(frame.entry.tb_frame.f_globals).get("In")
    if frame.name != "<module>" or type(cells) is not list:
        return
    source, recent = (
        "".join(linecache.getlines(frame.code.co_filename)).strip(),
        cells[-_MOST_CELLS:],
    )
    matching = [
        at for at, cell in enumerate(recent) if type(cell) is str and cell.strip() == source
    ]
    for cell in recent[matching[-1] + 1 :] if matching else ():
        try:
            yield ast.parse(cell)
        except (SyntaxError, ValueError, TypeError):
            continue  # It did not run.


def _later_statements(frame: Frame) -> Iterable[ast.AST]:
    """In a frame that caught the error: what stands between the block that it left and now."""
    now = frame.entry.tb_frame.f_lineno or 0
    blocks = (each for each in frame.ancestry if isinstance(each, ast.Try | ast.With))
    ends = [end for each in blocks if (end := each.body[-1].end_lineno or 0) < now]
    if not ends:
        return []
    scope = enclosing(frame.node, ast.FunctionDef, ast.AsyncFunctionDef) or frame.ancestry[0]
    end = max(ends)
    return [
        each
        for each in ast.walk(scope)
        if isinstance(each, ast.stmt) and end < each.lineno <= (each.end_lineno or 0) < now
    ]


def _assigned_in(statements: Iterable[ast.AST]) -> set[str]:
    """Names that are bound, and those whose items, attributes or shape are changed in place."""
    found: set[str] = set()
    pending = list(statements)
    while pending:
        syntax = pending.pop()
        if isinstance(syntax, ast.FunctionDef | ast.ClassDef | ast.Lambda | ast.comprehension):
            continue
        pending += ast.iter_child_nodes(syntax)
        is_stored = isinstance(getattr(syntax, "ctx", None), ast.Store | ast.Del)
        method = getattr(syntax, "attr", "_")
        if is_stored or method in _MUTATORS or (method[-1] == "_" != method[0]):
            while isinstance(syntax, ast.Attribute | ast.Subscript):
                syntax = syntax.value
            found.add(getattr(syntax, "id", ""))
    return found
