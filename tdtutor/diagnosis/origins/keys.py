"""For a key or a spec that an error names, the user's lines that write, drop or declare it."""

import ast
import re
from collections.abc import Iterator
from difflib import SequenceMatcher

from tdtutor.diagnosis.origins.crash import Crash
from tdtutor.diagnosis.origins.leads import LIKELY, POSSIBLE, STRONG, Lead, fed_by
from tdtutor.records import Finding, KeyPath
from tdtutor.trace.source import enclosing, line_of, tree_of

_DROPPING = (
    "exclude",
    "pop",
    "del_",
    "rename_key_",
    "remove_columns",
    "ExcludeTransform",
    "CatTensors",
    "RenameTransform",
)
_RENAMING = ("rename_key_", "RenameTransform", "CatTensors")  # their second argument is written
_KEEPING = ("select", "SelectTransform")
_BUILDING = ("TensorDict", "dict", "Composite", "update")
_QUOTED_KEY = re.compile(r"""key ["'](\w+)["'] not found""")
_MOST_FILES = 20


def key_of(crash: Crash, findings: list[Finding]) -> KeyPath:
    if findings and (key := findings[0].key):
        return key if isinstance(key, tuple) else (key,)
    return tuple(_QUOTED_KEY.findall(crash.message)[:1])


def missing_key_leads(crash: Crash, key: KeyPath) -> Iterator[Lead]:
    mentions = list(_mentions(crash))
    is_written = any(path == key and use == "write" for _, _, path, use in mentions)
    kept = {node.lineno for _, node, path, use in mentions if use == "keep" and path[0] in key}
    for filename, node, path, use in mentions:
        line, name = line_of(filename, node), _spelling(path)
        if use == "drop" and key in (path, ("next", *path)):
            yield Lead(line, STRONG, f"{{}} removes or renames {name}.")
        elif use == "keep" and node.lineno not in kept:
            yield Lead(line, LIKELY * 1.1, f"{{}} keeps some keys only, and not {_spelling(key)}.")
        elif path == key and use == "write":
            yield Lead(line, LIKELY * 0.8, f"{{}} writes {name}.")
        elif path == key:
            yield Lead(line, POSSIBLE * (0.9 if is_written else 1.4), f"{{}} asks for {name}.")
        elif use == "write" and (likeness := _likeness(path, key)) > 0.7:
            weight = STRONG * likeness * (0.5 if is_written else 0.9)
            yield Lead(line, weight, f"{{}} writes {name}, and not {_spelling(key)}.")


def writer_leads(crash: Crash, key: KeyPath) -> Iterator[Lead]:
    for filename, node, path, use in _mentions(crash) if key else ():
        if path[-1] == key[-1] and use == "write":
            yield Lead(line_of(filename, node), POSSIBLE * 0.85)


def declaration_leads(crash: Crash, weight: float) -> Iterator[Lead]:
    for filename in _files(crash):
        for node in ast.walk(tree_of(filename)):
            name = getattr(node, "attr", None) or getattr(node, "id", "")
            is_bound = isinstance(getattr(node, "ctx", None), ast.Store)
            if is_bound and name.endswith(("_spec", "_space")):
                is_named = name.rpartition("_")[0].removeprefix("full_") in crash.message
                share = 1.0 if is_named or "observation" in name else 0.6
                statement = enclosing(node, ast.stmt) or node
                yield Lead(line_of(filename, statement), weight * share)
                yield from fed_by(statement, filename, weight * share * 0.7)


def _likeness(path: KeyPath, key: KeyPath) -> float:
    first, second = path[-1], key[-1]
    if first != second and (first.startswith(second) or second.startswith(first)):
        return 0.85 if min(len(first), len(second)) > 2 else 0.0
    return SequenceMatcher(None, first, second).ratio()


def _spelling(path: KeyPath) -> str:
    quoted = ", ".join(f'"{part}"' for part in path)
    return f"`{quoted}`" if len(path) == 1 else f"`({quoted})`"


def _files(crash: Crash) -> list[str]:
    """The user's files that took part in the run."""
    stack = [step.tb_frame.f_code.co_filename for step in reversed(crash.user_steps)]
    recorded = [site.filename for site in crash.graph.sites.values()]
    return list(dict.fromkeys(stack + recorded))[:_MOST_FILES]


def _mentions(crash: Crash) -> Iterator[tuple[str, ast.expr | ast.keyword, KeyPath, str]]:
    for filename in _files(crash):
        for node in ast.walk(tree_of(filename)):
            if isinstance(node, ast.keyword) and node.arg and _callee(node) in _BUILDING:
                yield filename, node, (node.arg,), "write"
            elif isinstance(node, ast.expr) and not _path_of(getattr(node, "parent", node)):
                yield from (
                    (filename, node, path, _use_of(node)) for path in [_path_of(node)] if path
                )


def _path_of(node: ast.AST) -> KeyPath:
    parts = node.elts if isinstance(node, ast.Tuple) else [node]
    texts = tuple(part.value for part in parts if isinstance(part, ast.Constant))
    is_key = len(texts) == len(parts) and all(type(text) is str for text in texts)
    return tuple(map(str, texts)) if is_key else ()


def _callee(node: ast.AST) -> str:
    function = getattr(enclosing(node, ast.Call), "func", None)
    return getattr(function, "attr", None) or getattr(function, "id", "")


def _use_of(node: ast.expr) -> str:
    """ "write", "drop", "keep" or "read"."""
    parent, callee = getattr(node, "parent", None), _callee(node)
    if isinstance(parent, ast.Subscript):
        return {ast.Store: "write", ast.Del: "drop"}.get(type(parent.ctx), "read")
    if isinstance(parent, ast.Dict) or callee in ("set", "set_"):
        return "write"
    argument = parent if isinstance(parent, ast.List) else node
    holder = getattr(argument, "parent", None)
    position = getattr(holder, "args", [])
    at = position.index(argument) if argument in position else -1
    if getattr(holder, "arg", "") == "out_keys" or (callee == "TensorDictModule" and at == 2):
        return "write"
    if getattr(holder, "arg", "") == "out_key" or (callee in _RENAMING and at == 1):
        return "write"
    return "drop" if callee in _DROPPING else "keep" if callee in _KEEPING else "read"
