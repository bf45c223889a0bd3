"""Evidence about a missing key: who removes it, misnames it, should write it, or asks for it."""

import ast
from collections.abc import Iterator
from difflib import SequenceMatcher

from tdtutor.adapters.objects import is_a
from tdtutor.adapters.syntax import called_name, calls_in, enclosing
from tdtutor.adapters.tensordict import declared_keys
from tdtutor.diagnosis.conflicts import KeyConflict
from tdtutor.diagnosis.origins.evidence import Evidence, Suspect
from tdtutor.diagnosis.origins.python_values import user_files
from tdtutor.diagnosis.origins.suspects import key_writers, writer_suspect
from tdtutor.diagnosis.scene import Scene
from tdtutor.diagnosis.wording import key_code
from tdtutor.layout.walking import leaves_of
from tdtutor.records import KeyPath
from tdtutor.trace.graph import BuiltModule
from tdtutor.trace.source import line_of, tree_of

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
# The class of the module whose settings decide whether a key is written.
_WRITTEN_BY = {
    **dict.fromkeys(("action_log_prob", "sample_log_prob"), "ProbabilisticTensorDictModule"),
    **dict.fromkeys(("advantage", "value_target"), "ValueEstimatorBase"),
    **dict.fromkeys(("is_init", "step_count", "episode_reward"), "TransformedEnv"),
    "pixels": "GymLikeEnv",
}
_ALIKE = 0.7  # as `difflib` measures it


def key_suspects(scene: Scene, conflict: KeyConflict) -> Iterator[Suspect]:
    key, held = conflict.key, leaves_of(conflict.operand)
    modules = [*reversed(scene.graph.modules.values())] if scene.graph else []
    running = [
        built for f in reversed(scene.frames) for built in modules if built.module() is f.owner
    ]
    writers = [each for each in modules if _writes(each, key) and each not in running]
    mentions = sorted(_mentions(scene), key=lambda each: each[1].lineno != scene.line.number)
    is_written = bool(writers) or any(path == key and use == "write" for *_, path, use in mentions)
    kept = {node.lineno for _, node, path, use in mentions if use == "keep" and path[0] in key}
    # A key that the program also reads elsewhere is no slip for the missing one.
    read = {path[-1] for *_, path, use in mentions if use == "read"}
    read |= {path[-1] for each in modules for path in declared_keys(each.module(), "in_keys")}
    for filename, node, path, use in mentions:
        line, name = line_of(filename, node), key_code(path)
        if use == "drop" and key in (path, ("next", *path)):
            yield Suspect(line, Evidence.KEY_REMOVED, f"{name} is removed or renamed here")
        elif use == "keep" and node.lineno not in kept:
            yield Suspect(
                line, Evidence.KEY_REMOVED, f"some keys are kept here, but not {key_code(key)}"
            )
        elif use == "write" and path != key and _is_alike(path, key) and _is_held(path, held):
            is_slip = not is_written and (path[-1] == key[-1] or path[-1] not in read)
            evidence = Evidence.KEY_MISNAMED if is_slip else Evidence.CREATED
            yield Suspect(line, evidence, f"this writes {name}, not {key_code(key)}")
        elif path == key and use == "write":
            yield Suspect(line, Evidence.CREATED, f"this writes {name}")
        elif path == key:
            yield Suspect(
                line,
                Evidence.CREATED if is_written else Evidence.KEY_READER,
                f"this asks for {name}",
            )
    for writer in writers[:2]:
        yield writer_suspect(writer, Evidence.CREATED)
    yield from _could_write(modules, running, key, held)
    for reader in running[:1]:
        fact = f"the `{reader.name}` that reads {key_code(key)} is built here"
        yield Suspect(reader.site.line(), Evidence.CREATED, fact)
    for held_node in scene.nodes_in(conflict.operand)[-3:]:
        yield from key_writers(held_node, Evidence.CARRIED)


def _could_write(
    modules: list[BuiltModule],
    running: list[BuiltModule],
    key: KeyPath,
    held: dict[KeyPath, object],
) -> Iterator[Suspect]:
    """Modules of the kind that writes this key, and those that write one which nothing reads."""
    for built in modules:
        if is_a(built.module(), _WRITTEN_BY.get(key[-1], "")):
            is_set = _writes(built, key)
            name, verb = (
                called_name(built.site.syntax) or built.name,
                "would" if is_set else "does not",
            )
            fact = f"the `{name}` built here {verb} write {key_code(key)}"
            yield Suspect(
                built.site.line(), Evidence.CREATED if is_set else Evidence.KEY_WRITER, fact
            )
            return
    if any(_writes(each, key) for each in modules if each not in running):
        return
    read = {path for each in modules for path in declared_keys(each.module(), "in_keys")}
    for built in (each for each in reversed(modules) if is_a(each.module(), "TensorDictModule")):
        written = declared_keys(built.module(), "out_keys")
        if built not in running and any(path in held and path not in read for path in written):
            yield writer_suspect(built, Evidence.KEY_READER)


def _writes(built: BuiltModule, key: KeyPath) -> bool:
    return any(key in (path, ("next", *path)) for path in declared_keys(built.module(), "out_keys"))


def _is_held(path: KeyPath, held: dict[KeyPath, object]) -> bool:
    return any(each[-1] == path[-1] for each in held)


def _is_alike(path: KeyPath, key: KeyPath) -> bool:
    short, long = sorted((path[-1], key[-1]), key=len)
    return (len(short) > 2 and short in long) or SequenceMatcher(None, short, long).ratio() > _ALIKE


def _mentions(scene: Scene) -> Iterator[tuple[str, ast.expr | ast.keyword, KeyPath, str]]:
    for filename in user_files(scene):
        for node in _code_that_ran(scene, filename):
            if isinstance(node, ast.keyword) and node.arg and _callee(node) in _BUILDING:
                yield filename, node, (node.arg,), "write"
            elif isinstance(node, ast.expr) and not _path_of(getattr(node, "parent", node)):
                yield from (
                    (filename, node, path, _use_of(node)) for path in [_path_of(node)] if path
                )


def _code_that_ran(scene: Scene, filename: str) -> Iterator[ast.AST]:
    """All of a file but the functions that were not seen to run, and that no such code calls."""
    sites = scene.graph.sites.values() if scene.graph else ()
    ran = {
        each.code.co_name
        for each in (*sites, *scene.user_frames)
        if each.code.co_filename == filename
    }
    body = getattr(tree_of(filename), "body", [])
    idle = [each for each in body if isinstance(each, ast.FunctionDef) and each.name not in ran]
    pending = [each for each in body if each not in idle]
    for statement in pending:
        yield from ast.walk(statement)
        called = calls_in(statement)
        pending += [each for each in idle if each.name in called]
        idle = [each for each in idle if each.name not in called]


def _path_of(node: ast.AST) -> KeyPath:
    parts = node.elts if isinstance(node, ast.Tuple) else [node]
    texts = tuple(part.value for part in parts if isinstance(part, ast.Constant))
    is_key = len(texts) == len(parts) and all(type(text) is str for text in texts)
    return tuple(map(str, texts)) if is_key else ()


def _callee(node: ast.AST) -> str:
    function = getattr(enclosing(node, ast.Call), "func", None)
    return getattr(function, "attr", None) or getattr(function, "id", "")


def _use_of(node: ast.expr) -> str:
    """What the code does with a key that it spells out: "write", "drop", "keep" or "read"."""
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
