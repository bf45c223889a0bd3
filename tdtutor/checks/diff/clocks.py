"""Which values of a print come from a clock, as read from the user's source."""

import ast
import linecache
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import PurePath

# What is read from these differs from run to run, and says nothing about the training.
_CLOCKS = frozenset(
    ("time", "timeit", "datetime", "psutil", "resource", "tracemalloc", "uuid", "tempfile")
)
_GAUGES = re.compile(
    r"(perf_counter|monotonic|process_time)(_ns)?|default_timer|getpid|elapsed_time"
    r"|(max_)?memory_(allocated|reserved)|mem_get_info"
)


def timeless_labels(is_users: Callable[[str], bool]) -> tuple[str, ...] | None:
    """None if no clock reaches this print. Otherwise, the words before each value that has none."""
    places, frame = [], sys._getframe().f_back
    while frame:
        if is_users(frame.f_code.co_filename):
            places.append((frame.f_code.co_filename, frame.f_lineno or 0))
        frame = frame.f_back
    files = {name for name, _ in places} | _user_files(len(sys.modules), is_users)
    return _labels_at(tuple(places), frozenset((name, _source_id(name)) for name in files))


def _source_id(filename: str) -> int:
    """Code with no source gets a new empty list each time, which must not count as an edit."""
    return id(linecache.getlines(filename) or None)


@lru_cache(maxsize=1)
def _user_files(count: int, is_users: Callable[[str], bool]) -> frozenset[str]:
    return frozenset(user_files(is_users))


def user_files(is_users: Callable[[str], bool]) -> list[str]:
    """The source of each module of the user's that has been imported."""
    modules = (each for each in list(sys.modules.values()) if issubclass(type(each), type(sys)))
    files = (object.__getattribute__(module, "__dict__").get("__file__") for module in modules)
    found = (name for name in files if type(name) is str and name.endswith(".py"))
    return sorted({name for name in found if is_users(name) and linecache.getlines(name)})


@lru_cache(maxsize=1_024)
def _labels_at(
    places: tuple[tuple[str, int], ...], files: frozenset[tuple[str, int]]
) -> tuple[str, ...] | None:
    trees, timed = _timed_names(frozenset(name for name, _ in places), files)
    labels: list[str] | None = None
    for filename, number in places:
        if filename not in trees:
            continue
        calls = (node for node in ast.walk(trees[filename]) if isinstance(node, ast.Call))
        for call in calls:
            if call.lineno <= number <= (call.end_lineno or 0) and _is_timed(call, timed):
                labels = [*(labels or ()), *_labels_in(call, timed)]
        if labels is not None:
            return tuple(labels)
    return None


def _labels_in(call: ast.Call, timed: set[str]) -> Iterator[str]:
    """From `f"loss {loss}"` and `print("loss", loss)`."""
    runs = [call.args, *(n.values for n in ast.walk(call) if isinstance(n, ast.JoinedStr))]
    for parts in runs:
        for label, value in zip(parts, parts[1:], strict=False):
            text = str(label.value) if isinstance(label, ast.Constant) else ""
            if re.search(r"[^\W\d]", text) and not _is_timed(value, timed):
                yield text.strip()


def _with_imports(running: frozenset[str], files: list[str]) -> dict[str, ast.AST]:
    """The running files, and those that they import. Names in any other mean something else."""
    trees: dict[str, ast.AST] = {}
    queue = list(running)
    for name in queue:
        with suppress(SyntaxError, ValueError):
            trees[name] = ast.parse("".join(linecache.getlines(name)))
            imports = (e for e in ast.walk(trees[name]) if type(e) in (ast.Import, ast.ImportFrom))
            words = {word for each in imports for word in re.findall(r"\w+", ast.unparse(each))}
            queue += [each for each in files if _module_name(each) in words and each not in queue]
    return trees


def _module_name(filename: str) -> str:
    path = PurePath(filename)
    return path.parent.name if path.stem == "__init__" else path.stem


@lru_cache(maxsize=16)
def _timed_names(
    running: frozenset[str], files: frozenset[tuple[str, int]]
) -> tuple[dict[str, ast.AST], set[str]]:
    """The names that a clock's reading is assigned to, at any remove."""
    trees = _with_imports(running, [name for name, _ in files])
    timed = set(_CLOCKS)
    flows = [flow for name, tree in trees.items() for flow in _keep_apart(name, tree)]
    for node in (node for tree in trees.values() for node in ast.walk(tree)):
        match node:
            case ast.ImportFrom(module=module) if module in _CLOCKS:
                timed |= {alias.asname or alias.name for alias in node.names}
            case ast.alias(name=name, asname=str(alias)) if name in _CLOCKS:
                timed.add(alias)
            case ast.Assign(targets=[*_, target], value=value) | (
                ast.AugAssign(target=target, value=value)
                | ast.AnnAssign(target=target, value=ast.expr() as value)
                | ast.NamedExpr(target=target, value=value)
                | ast.For(target=target, iter=value)
                | ast.comprehension(target=target, iter=value)
                | ast.withitem(optional_vars=ast.expr() as target, context_expr=value)
                | ast.Call(func=ast.Attribute(target, "append" | "update"), args=[value])
            ):
                flows.append((_targets(target), _names(value)))
            case ast.FunctionDef():
                returns = (each for each in ast.walk(node) if isinstance(each, ast.Return))
                flows += [({node.name}, _names(each)) for each in returns]
    while more := {n for to, sources in flows if _any_timed(sources, timed) for n in to} - timed:
        timed |= more
    return trees, timed


def _keep_apart(filename: str, tree: ast.AST) -> list[tuple[set[str], set[str]]]:
    """Rename a file's own variables, so that another file's `total` of seconds is not its `total`.

    Each still flows to its plain name, by which an import or a parameter may get its value.
    """
    nodes = list(ast.walk(tree))
    variables = [node for node in nodes if isinstance(node, ast.Name)]
    own = {node.id for node in variables if isinstance(node.ctx, ast.Store)}
    own -= {node.arg for node in nodes if isinstance(node, ast.arg)}
    own -= {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
    own -= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    for node in (node for node in variables if node.id in own):
        node.id += f" in {filename}"
    return [({name}, {f"{name} in {filename}"}) for name in own]


def _targets(node: ast.AST) -> set[str]:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return {name}
        case ast.Subscript(value=inner) | ast.Starred(value=inner):
            return _targets(inner)
    return {name for part in getattr(node, "elts", ()) for name in _targets(part)}


def _names(node: ast.AST) -> set[str]:
    parts = (each for each in ast.walk(node) if isinstance(each, ast.Name | ast.Attribute))
    return {each.id if isinstance(each, ast.Name) else each.attr for each in parts}


def _any_timed(names: set[str], timed: set[str]) -> bool:
    return not names.isdisjoint(timed) or any(map(_GAUGES.fullmatch, names))


def _is_timed(node: ast.AST, timed: set[str]) -> bool:
    return _any_timed(_names(node), timed)
