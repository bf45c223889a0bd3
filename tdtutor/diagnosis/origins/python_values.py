"""Evidence about what no torch call made: arrays, lists, numbers, specs and batch sizes.

The trace does not see these, so the slice follows assignments in the user's source.
"""

import ast
from collections.abc import Iterator

from tdtutor.adapters.syntax import called_name, enclosing
from tdtutor.diagnosis.origins.evidence import Evidence, Suspect
from tdtutor.diagnosis.scene import Scene
from tdtutor.trace.graph import CallSite, DataSource
from tdtutor.trace.source import (
    assignments_behind,
    expression_at,
    function_of,
    line_of,
    returns_of,
    tree_of,
)

_MOST_FILES = 20
# numpy's factories give float64 unless told otherwise. Each takes its dtype at this position.
_DTYPE_POSITION = {"zeros": 1, "ones": 1, "empty": 1, "eye": 3, "linspace": 5}


def user_files(scene: Scene) -> list[str]:
    """The user's files that took part in the run, those of the traceback first."""
    running = [frame.code.co_filename for frame in scene.user_frames]
    recorded = [site.filename for site in scene.graph.sites.values()] if scene.graph else []
    return list(dict.fromkeys(running + recorded))[:_MOST_FILES]


def inputs_of(site: CallSite, evidence: Evidence) -> Iterator[Suspect]:
    """The lines that can have given a call the arrays, lists or numbers that it used."""
    return fed_by(expression_at(site), site.filename, evidence)


def fed_by(syntax: ast.AST | None, filename: str, evidence: Evidence) -> Iterator[Suspect]:
    """Only the nearest assignments that compute something count as `evidence`."""
    for found in assignments_behind(syntax, filename):
        is_source = found.distance == 1 and not found.only_hands_on
        yield Suspect(
            line_of(filename, found.statement), evidence if is_source else Evidence.CARRIED
        )


def is_from_env(site: CallSite) -> bool:
    """Whether a call's arguments may be what an env's `reset` or `step` returned."""
    behind = assignments_behind(expression_at(site), site.filename)
    return any(
        called_name(getattr(e.statement, "value", None)) in ("reset", "step") for e in behind
    )


def returned_values(source: DataSource) -> Iterator[tuple[str, str, ast.expr]]:
    """The file, the method's name and the expression of each value that it may return."""
    for code in source.methods:
        name = ".".join(code.co_qualname.split(".")[-2:])
        for value in returns_of(function_of(code)):
            yield code.co_filename, name, _field_of(value, source.field)


def returns(source: DataSource, evidence: Evidence) -> Iterator[Suspect]:
    """Where the user's dataset or env returns the data that a library then took."""
    what = f'`"{source.field}"`' if isinstance(source.field, str) else "the data"
    for filename, method, value in returned_values(source):
        line, fact = (
            line_of(filename, enclosing(value, ast.stmt) or value),
            f"`{method}` returns {what}",
        )
        behind = list(fed_by(value, filename, evidence))
        if isinstance(value, ast.Name):  # The line that computes it says more than the `return`.
            yield from (
                Suspect(e.line, e.evidence, f"{fact} from here")
                for e in behind
                if e.evidence is evidence
            )
        yield Suspect(line, evidence, fact)
        yield from (each.at_most(Evidence.CARRIED) for each in behind)


def _field_of(value: ast.expr, field: str | int | None) -> ast.expr:
    for part in ast.walk(value) if isinstance(field, str) else ():
        if isinstance(part, ast.keyword) and part.arg == field:
            return part.value
        for key, item in zip(getattr(part, "keys", ()), getattr(part, "values", ()), strict=False):
            if getattr(key, "value", None) == field:
                return item
    if isinstance(value, ast.Tuple) and not isinstance(field, str):
        return value.elts[field or 0] if (field or 0) < len(value.elts) else value
    return value


def declared(scene: Scene, group: str) -> Iterator[tuple[str, ast.stmt]]:
    """The statements that set an env's spec or space for this group, such as "action"."""
    attributes = (
        f"{group}_spec",
        f"full_{group}_spec",
        f"{group}_spec_unbatched",
        f"{group}_space",
    )
    for filename in user_files(scene):
        for target in ast.walk(tree_of(filename)):
            in_class = isinstance(enclosing(target, ast.FunctionDef, ast.ClassDef), ast.ClassDef)
            name = getattr(target, "attr", getattr(target, "id", "") if in_class else "")
            if name in attributes and isinstance(getattr(target, "ctx", None), ast.Store):
                yield from ((filename, each) for each in [enclosing(target, ast.stmt)] if each)


def declarations(scene: Scene, group: str, evidence: Evidence) -> Iterator[Suspect]:
    for filename, statement in declared(scene, group):
        yield Suspect(line_of(filename, statement), evidence, f"the env declares its {group} here")
        yield from fed_by(statement, filename, Evidence.CARRIED)


def with_dtype(syntax: ast.AST | None, filename: str, dtype: str) -> Iterator[Suspect]:
    """Among the assignments behind an expression, the calls that make an array of this dtype."""
    evidence = Evidence.DTYPE_SET
    for found in assignments_behind(syntax, filename, depth=4):
        if fact := dtype_fact(found.statement, dtype):
            yield Suspect(line_of(filename, found.statement), evidence, fact)
            evidence = Evidence.COMPUTED  # Those further back only feed the nearest.


def dtype_fact(statement: ast.AST, dtype: str) -> str:
    body = [] if hasattr(statement, "body") else ast.walk(statement)
    for call in (each for each in body if isinstance(each, ast.Call)):
        given = [*call.args, *(keyword.value for keyword in call.keywords)]
        if any(getattr(each, "attr", getattr(each, "value", None)) == dtype for each in given):
            return f"`{called_name(call)}` is given {dtype}"
        has_dtype = any(keyword.arg in ("dtype", None) for keyword in call.keywords)
        is_bare = len(call.args) <= _DTYPE_POSITION.get(called_name(call), -1) and not has_dtype
        if dtype == "float64" and is_bare:
            return f"`{called_name(call)}` is given no dtype, and numpy's default is float64"
    return ""


def batch_size_setters(statements: list[ast.stmt], filename: str) -> Iterator[Suspect]:
    """Those that build a TensorDict, or set the `batch_size` of one."""
    for statement in filter(sets_batch_size, statements):
        fact = "a TensorDict gets its `batch_size` here"
        yield Suspect(line_of(filename, statement), Evidence.COMPUTED, fact)


def sets_batch_size(syntax: ast.AST) -> bool:
    return not hasattr(syntax, "body") and any(
        called_name(part) == "TensorDict"
        or (
            getattr(part, "attr", "") == "batch_size"
            and isinstance(getattr(part, "ctx", None), ast.Store)
        )
        for part in ast.walk(syntax)
    )
