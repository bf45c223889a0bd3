"""Cut a buggy script and its fixed twin into what they share and the part that differs."""

import ast
import symtable
from dataclasses import dataclass, replace
from pathlib import Path

from tdtutor.course.files import decode_source
from tdtutor.errors import UserError

MOST_LINES = 1000
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_SCOPES = (*_DEFINITIONS, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_EXERCISE_NAMES = {"check", "HINTS", "DEBRIEF", "SOLUTION", "WRONG"}


@dataclass(frozen=True)
class Statement:
    """One top-level statement, with the comments above it."""

    text: str
    node: ast.stmt  # its positions are those in the script

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)

    @property
    def is_definition(self) -> bool:
        return isinstance(self.node, _DEFINITIONS)

    @property
    def code(self) -> str:
        """Without comments or layout."""
        return ast.unparse(self.node)

    def renamed(self, name: str) -> str:
        """A definition's text under another name."""
        definition = ast.parse(self.text).body[0]
        assert isinstance(definition, _DEFINITIONS)
        lines = self.text.split("\n")
        keyword, _, rest = lines[definition.lineno - 1].partition(f" {definition.name}")
        lines[definition.lineno - 1] = f"{keyword} {name}{rest}"
        return "\n".join(lines)

    def led_by(self, words: str) -> "Statement":
        """With words such as `return` in front, below its comments."""
        lines = self.text.split("\n")
        at = ast.parse(self.text).body[0].lineno - 1
        return replace(
            self, text="\n".join([*lines[:at], f"{words} {lines[at]}", *lines[at + 1 :]])
        )


@dataclass(frozen=True)
class Script:
    path: Path
    source: str
    statements: tuple[Statement, ...]  # with the body of `if __name__ == "__main__"` among them


@dataclass(frozen=True)
class Pair:
    """Apart from `imports` and `shared`, each script is its `rest`."""

    imports: list[Statement]
    shared: list[Statement]  # constants and definitions that nothing in a run changes
    buggy_rest: list[Statement]
    fixed_rest: list[Statement]
    # Where the scripts differ in one definition that needs only what is shared: its two versions.
    unit: tuple[Statement, Statement] | None


def read_script(path: Path) -> Script:
    try:
        source = decode_source(path.read_bytes(), "strict")
        if source.count("\n") > MOST_LINES:
            raise UserError(f"{path} has over {MOST_LINES:,} lines. Cut it down to the failure.")
        body = ast.parse(source).body
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8, and has no coding line. Save it as UTF-8.") from None
    except (SyntaxError, ValueError) as error:
        raise UserError(f"{path} is not a Python script: {error}.") from None
    if not body:
        raise UserError(f"{path} is empty. Give a script that shows the failure.")
    return Script(path, source, tuple(_statements(body, source.split("\n"), 0)))


def split(buggy: Script, fixed: Script) -> Pair:
    scripts = (buggy.statements, fixed.statements)
    imports = {each.code: each for script in scripts for each in script if each.is_import}
    old, new = ([each for each in script if not each.is_import] for script in scripts)
    in_both = {each.code for each in old} & {each.code for each in new}
    shared = [each for each in old if each.code in in_both and _is_fixture(each, old, new)]
    while True:
        codes = {each.code for each in shared}
        rests = [[each for each in script if each.code not in codes] for script in (old, new)]
        varying = {name for rest in rests for each in rest for name in bound_names(each.node)}
        if not (leaning := [each for each in shared if _global_names(each) & varying]):
            break
        shared = [each for each in shared if each not in leaning]
    return Pair(
        list(imports.values()), shared, rests[0], rests[1], _unit(rests[0], rests[1], varying)
    )


def bound_names(node: ast.AST) -> list[str]:
    """The top-level names that a statement assigns, in order."""
    if isinstance(node, _SCOPES):
        declared = [
            name for each in ast.walk(node) if isinstance(each, ast.Global) for name in each.names
        ]
        return [node.name, *declared] if isinstance(node, _DEFINITIONS) else []
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return [node.id]
    return [name for child in ast.iter_child_nodes(node) for name in bound_names(child)]


def joined(statements: list[Statement], gap: int = 2) -> str:
    """With `gap` blank lines around definitions, and one where the script had any."""
    text = ""
    for before, each in zip([None, *statements], statements, strict=False):
        if before is not None:
            first_line = (each.node.end_lineno or 0) - each.text.count("\n")
            is_apart = first_line > (before.node.end_lineno or 0) + 1
            text += "\n" * (1 + (gap if before.is_definition or each.is_definition else is_apart))
        text += each.text
    return text


def shifted(code: str, add: str = "", remove: int = 0) -> str:
    """Indent or dedent, leaving the inside of multi-line strings alone."""
    head = "if True:\n" * bool(remove)
    strings = [
        n for n in ast.walk(ast.parse(head + code)) if isinstance(n, ast.Constant | ast.JoinedStr)
    ]
    lines = (head + code).split("\n")
    inside = {
        number
        for node in strings
        if any(
            quotes in (ast.get_source_segment(head + code, node) or "") for quotes in ('"""', "'''")
        )
        for number in range(node.lineno, node.end_lineno or 0)
    }
    moved = [
        line
        if number in inside or not line.strip()
        else add + line[:remove].lstrip() + line[remove:]
        for number, line in enumerate(lines)
    ]
    return "\n".join(moved[bool(head) :])


def _statements(body: list[ast.stmt], lines: list[str], after: int) -> list[Statement]:
    statements = []
    for node, following in zip(body, [*body[1:], None], strict=True):
        end = node.end_lineno or node.lineno
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
            statements += _statements(node.body, lines, node.lineno)
        elif node.lineno <= after or (following and following.lineno == end):  # a; b
            statements.append(Statement(ast.unparse(node), node))
        elif not is_docstring:
            own = "\n".join(line for line in lines[after:end] if not line.startswith("#!"))
            statements.append(Statement(shifted(own, remove=node.col_offset).lstrip("\n"), node))
        after = end
    return statements


def _is_fixture(statement: Statement, *scripts: list[Statement]) -> bool:
    """A definition, or a constant that cannot be changed in place, whose name is given once."""
    node, names = statement.node, bound_names(statement.node)
    parts = (
        ast.Constant,
        ast.Tuple,
        ast.Name,
        ast.BinOp,
        ast.UnaryOp,
        ast.expr_context,
        ast.operator,
        ast.unaryop,
    )
    is_constant = isinstance(node, ast.Assign) and all(
        isinstance(part, parts) for child in ast.iter_child_nodes(node) for part in ast.walk(child)
    )
    everywhere = [
        [name for each in script for name in bound_names(each.node)] for script in scripts
    ]
    is_once = all(given.count(name) == 1 for given in everywhere for name in names)
    return (statement.is_definition or is_constant) and is_once and not _EXERCISE_NAMES & set(names)


def _global_names(statement: Statement) -> set[str]:
    tables, names = [symtable.symtable(statement.code, "script", "exec")], set()
    while tables:
        table = tables.pop()
        tables += table.get_children()
        names |= {s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced()}
    return names


def _unit(
    old: list[Statement], new: list[Statement], varying: set[str]
) -> tuple[Statement, Statement] | None:
    differing = [(a, b) for a, b in zip(old, new, strict=False) if a.code != b.code]
    if len(old) != len(new) or len(differing) != 1:
        return None
    names = {name for version in differing[0] for name in bound_names(version.node)}
    stands_alone = all(
        each.is_definition and not _global_names(each) & varying for each in differing[0]
    )
    return differing[0] if stands_alone and len(names) == 1 else None
