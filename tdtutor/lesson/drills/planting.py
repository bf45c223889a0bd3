"""Apply the operators to a program's syntax tree, changing no other character of its text."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, product

from tdtutor.lesson.drills import patterns
from tdtutor.lesson.drills.operators import KINDS, Operator

WIDEST_LINE = 100


@dataclass(frozen=True)
class Bug:
    """Whole lines of a program, from `line` on, and what stands in their place."""

    kind: str
    function: str  # with its class, as in "Harbour._step"
    line: int
    sound: str
    planted: str  # empty where a statement was taken out

    def plant(self, source: str) -> str:
        lines = source.split("\n")
        before = "".join(f"{line}\n" for line in lines[: self.line - 1])
        return before + self.planted + source[len(before) + len(self.sound) :]


@dataclass(frozen=True)
class _Site:
    node: ast.AST
    above: tuple[ast.AST, ...]  # from the module down to its parent

    @property
    def scopes(self) -> list[ast.FunctionDef | ast.ClassDef]:
        return [each for each in self.above if isinstance(each, ast.FunctionDef | ast.ClassDef)]

    @property
    def statement(self) -> ast.stmt:
        return [each for each in (*self.above, self.node) if isinstance(each, ast.stmt)][-1]

    @property
    def callee(self) -> str:
        """The name of the call that this is an argument of."""
        match self.above:
            case (*_, ast.Call(func=func), ast.keyword(arg="dim" | "axis" | "dtype")):
                return ast.unparse(func).rpartition(".")[2]
            case (*_, ast.Call(func=func)) if func is not self.node:
                return ast.unparse(func).rpartition(".")[2]
        return ""


def possible_bugs(source: str) -> Iterator[tuple[Operator, Bug]]:
    """Every edit that an operator can make and that leaves no trace. Many change nothing."""
    tree = ast.parse(source)
    sites = [site for site in _sites(tree, ()) if site.scopes and hasattr(site.node, "lineno")]
    seen = {source}
    for kind, details in KINDS.items():
        for operator, site in product(details.operators, sites):
            holes = patterns.match(operator.find, site.node)
            if holes is None or not _applies(operator, site, source):
                continue
            edited = _rewritten(source, site, operator.put, holes)
            if edited is None or edited in seen:
                continue
            seen.add(edited)
            bug = _as_bug(kind, site, source, edited)
            if not _stands_out(bug, site, source):
                yield operator, bug


def _sites(node: ast.AST, above: tuple[ast.AST, ...]) -> Iterator[_Site]:
    yield _Site(node, above)
    # Positions inside an f-string differ between versions of Python.
    if not isinstance(node, ast.JoinedStr) and not _is_mark(node):
        for child in ast.iter_child_nodes(node):
            yield from _sites(child, (*above, node))


def _is_mark(node: ast.AST) -> bool:
    """A learner takes what `mark` says of a batch on trust."""
    match node:
        case ast.Call(func=ast.Name("mark") | ast.Attribute(attr="mark")):
            return True
    return False


def _applies(operator: Operator, site: _Site, source: str) -> bool:
    is_negated = isinstance(site.node, ast.Constant) and isinstance(site.above[-1], ast.UnaryOp)
    return bool(
        not is_negated
        and (not operator.call or re.fullmatch(operator.call, site.callee))
        and re.search(operator.line, ast.unparse(site.statement))
        and re.search(operator.place, _labels(site, source))
    )


def _labels(site: _Site, source: str) -> str:
    """What the code around a site is for, such as "env _reset branch"."""
    outer, inner = site.scopes[0], site.scopes[-1]
    methods = {each.name for each in outer.body if isinstance(each, ast.FunctionDef)}
    buffer = patterns.ROLES["BUFFER"]
    writes = re.finditer(rf"({buffer})\.(add|extend)\((?P<name>\w+)", source)
    written = [write["name"] for write in writes]
    is_stored = outer.name in written or any(f"{x} = {outer.name}(" in source for x in written)
    labels = {
        "env": bool(methods & {"step", "_step"}),
        inner.name: inner.name.startswith("_") or inner.name == "forward",
        "dataset": "__getitem__" in methods,
        "stored": is_stored,
        "branch": any(isinstance(each, ast.If) for each in site.above),
        "packed": bool(re.search(r"\bpack(ed|ing)?\b", source, re.IGNORECASE)),
        "ranks": bool(re.search(rf"\b({patterns.ROLES['WORLD']})\b", source, re.IGNORECASE)),
        "agents": bool(re.search(r"\b(n_|num_)?agents\b", source, re.IGNORECASE)),
    }
    return " ".join(label for label, holds in labels.items() if holds)


def _rewritten(source: str, site: _Site, put: str, holes: patterns.Holes) -> str | None:
    start, end = _span(source, site.node)
    if not put and isinstance(site.above[-1], ast.Expr):
        edited = source[:start].rstrip(" ") + source[end:].removeprefix("\n")
        return edited if _meaning(edited) else None
    if not put:
        before = re.sub(r",\s*$", "", source[:start])
        return before + (source[end:] if len(before) < start else source[end:].lstrip(", "))

    texts = {name: source[slice(*_span(source, node))] for name, node in holes.items()}
    for role in set(filter(patterns.is_hole, re.findall(r"\w+", put))) - holes.keys():
        if not (name := _name_in_scope(role, site)):
            return None
        texts[role] = name

    def fill(bracketed: tuple[bool, ...]) -> str:
        pairs = zip(texts.items(), bracketed, strict=True)
        spelled = {name: f"({text})" if wrap else text for (name, text), wrap in pairs}
        return re.sub(r"\w+", lambda word: spelled.get(word[0], word[0]), put)

    # Brackets around everything give the meaning. Keep the shortest text that has it.
    frames = [(source[:start], source[end:])]
    if isinstance(site.node, ast.expr):
        frames.append((source[:start] + "(", ")" + source[end:]))
        if source[start - 1] + source[end] == "()":
            frames.insert(0, (source[: start - 1], source[end + 1 :]))
    fillings = product((False, True), repeat=len(texts))
    spellings = [fill(each).join(frame) for frame, each in product(frames, fillings)]
    if not (meaning := _meaning(spellings[-1])):
        return None
    edited = next(text for text in sorted(spellings, key=len) if _meaning(text) == meaning)
    # `x = x` is what is left of a step that someone forgot.
    edited = re.sub(r"(?m)^ +([\w.]+) = \1\n", "", edited)
    return edited if _meaning(edited) else None


def _meaning(source: str) -> str:
    try:
        return ast.dump(ast.parse(source))
    except SyntaxError:
        return ""


def _span(source: str, node: ast.AST) -> tuple[int, int]:
    """In characters; the tree counts columns in UTF-8 bytes."""
    assert isinstance(node, ast.expr | ast.stmt | ast.keyword)
    lines = source.split("\n")
    starts = [0, *accumulate(len(line) + 1 for line in lines)]

    def offset(number: int, column: int | None) -> int:
        return starts[number - 1] + len(lines[number - 1].encode()[:column].decode())

    last = node.end_lineno or node.lineno
    return offset(node.lineno, node.col_offset), offset(last, node.end_col_offset)


def _name_in_scope(role: str, site: _Site) -> str | None:
    module = site.above[0]
    assert isinstance(module, ast.Module)
    constants = [each for each in module.body if isinstance(each, ast.Assign)]
    local = _bound(site.scopes[-1], before=site.statement.lineno)
    names = [*sorted(local), *sorted(name for each in constants for name in _bound(each))]
    return next((name for name in names if patterns.plays(role, name)), None)


def _bound(scope: ast.AST, before: float = float("inf")) -> set[str]:
    names = set()
    for node in ast.walk(scope):
        match node:
            case ast.Name(name, ast.Store()) | ast.arg(name) if node.lineno < before:
                names.add(name)
            case ast.alias(name, alias):
                names.add(alias or name.partition(".")[0])
            case ast.FunctionDef(name) | ast.ClassDef(name):
                names.add(name)
    return names


@lru_cache(maxsize=2)
def _unused(source: str) -> set[tuple[int, str]]:
    """Names that a scope binds and never reads."""
    tree = ast.parse(source)
    scopes = [tree, *(each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef))]
    unused = set()
    for number, scope in enumerate(scopes):
        names = [each for each in ast.walk(scope) if isinstance(each, ast.Name)]
        read = {each.id for each in names if isinstance(each.ctx, ast.Load)}
        unused |= {(number, name) for name in _bound(scope) - read - {"_"}}
    return unused


def _as_bug(kind: str, site: _Site, source: str, edited: str) -> Bug:
    old, new = source.split("\n"), edited.split("\n")
    first = next(at for at, line in enumerate(old) if new[at] != line)
    old, new = old[first:], new[first:]
    while old and new and old[-1] == new[-1]:
        del old[-1], new[-1]
    sound, planted = ("".join(f"{line}\n" for line in lines) for lines in (old, new))
    return Bug(kind, ".".join(scope.name for scope in site.scopes), first + 1, sound, planted)


def _stands_out(bug: Bug, site: _Site, source: str) -> bool:
    """Whether a reader could spot the edit without understanding the program."""
    lines = source.split("\n")
    widest = max(WIDEST_LINE, *map(len, lines))
    is_commented = "#" in bug.sound or lines[site.statement.lineno - 2].lstrip().startswith("#")
    is_cancelled = re.search(r"(?<![\w.])(\w+\[[^]]+\]) - \1", bug.planted)  # x[k] - x[k]
    # As in `terminated = td["done"]`, where the name still says what the line did.
    label = re.match(r"\s*\"?(\w+)\"?(?: =|:) ", bug.planted)
    is_misnamed = label and f'"{label[1]}"]' in bug.sound and f'"{label[1]}"]' not in bug.planted
    return bool(
        is_commented
        or is_misnamed
        or is_cancelled
        or any(len(line) > widest for line in bug.planted.split("\n"))
        or _unused(bug.plant(source)) - _unused(source)
    )
