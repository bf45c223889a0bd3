"""Keys that are asked for and are not there."""

import ast
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from typing import Any

from tdtutor.diagnosis import syntax, values
from tdtutor.diagnosis.provenance import key_holding, name_of
from tdtutor.diagnosis.rules.renames import KEY_SOURCES
from tdtutor.diagnosis.rules.stacking import mismatch_words
from tdtutor.diagnosis.scene import Frame, Scene
from tdtutor.diagnosis.values import UNKNOWN, as_path, is_a, is_tensordict, lookup, state_of
from tdtutor.diagnosis.wording import code, finding, key_code, key_source, keys_code
from tdtutor.layout.describing import layout_of, lineup_of
from tdtutor.records import Finding, KeyPath, Lineup, Mismatch, as_key

Miss = tuple[Any, KeyPath]

_KEY_ROLES = ("key", "index", "in_key", "old_key", "item", "idx", "name")
_STOCK_KEYS = {"done", "terminated", "truncated", "collector", "index", "step_count", "is_init"}


def _is_keyed(value: object) -> bool:
    return is_tensordict(value) or is_a(value, "Composite")


def _is_absent(container: Any, path: KeyPath) -> bool:
    return bool(path) and lookup(container, path) is UNKNOWN


def _entries_around(scene: Scene, frame: Frame, node: ast.expr) -> Iterator[list[Any]]:
    """The lists that a value is one entry of: a comprehension's rounds, or a variable."""
    yield frame.rounds(node)
    failing = frame.value(node)
    for held in (held for each in scene.user_frames for held in each.variables.values()):
        entries = values.first_items(held, values.MOST_ITEMS + 1)
        is_whole = len(entries) <= values.MOST_ITEMS
        if is_whole and failing is not UNKNOWN and any(entry is failing for entry in entries):
            yield entries


def uneven_key(
    scene: Scene, accepts: Callable[[list[Any]], bool]
) -> tuple[Mismatch, Lineup] | None:
    """A key that the user's own loop reads from every entry, and that some entries lack."""
    frame, node = scene.user, scene.user.node if scene.user else None
    if not frame or not scene.raised("KeyError") or not isinstance(node, ast.Subscript):
        return None
    path = as_path(frame.value(node.slice)) or as_path(scene.error_arguments[0])
    for entries in _entries_around(scene, frame, node.value):
        if not accepts(entries):
            continue
        lineup = lineup_of(entries)
        for mismatch in lineup.mismatches:
            if mismatch.aspect == "presence" and mismatch.path == path:
                return mismatch, lineup
    return None


def missing_from_some_entries(scene: Scene) -> Iterator[Finding]:
    if found := uneven_key(scene, lambda entries: any(map(values.holds_arrays, entries[:20]))):
        mismatch, lineup = found
        cause = mismatch_words(key_code(mismatch.path), mismatch)
        fix = "Give every entry the same keys, or read it with `get` and a default."
        facts = {"key": as_key(mismatch.path), "entry": mismatch.entry, "picture": lineup}
        yield finding(cause, fix, "odd_sample", **facts)


def missing_key(scene: Scene) -> Iterator[Finding]:
    if not scene.is_data_error and not scene.raised("AttributeError"):
        return
    for container, path in _misses(scene):
        yield _explain(scene, container, path)
        return


def _misses(scene: Scene) -> Iterator[Miss]:
    is_key_error = scene.raised("KeyError")
    for frame in scene.inside("TensorDictModuleBase"):
        data = frame.get("tensordict")
        is_leaf_module = is_key_error or any(
            t is None for t in values.items_of(frame.get("tensors")) or ()
        )
        if is_tensordict(data) and is_leaf_module and "tensors" in frame.locals:
            wanted = values.paths_in(values.attribute(frame.owner, "in_keys"))
            yield from (
                (data, path) for path in wanted if _is_absent(data, path) and path != ("_",)
            )
    if is_key_error or scene.last.is_raising:
        yield from _library_misses(scene, is_key_error)
    if scene.last.is_raising and is_a(scene.last.owner, "Transform"):
        wanted = values.paths_in(values.attribute(scene.last.owner, "in_keys"))
        data = next(filter(_is_keyed, scene.last.arguments.values()), None)
        if data is not None and scene.last.guard & {"in_keys", "keys", "values", "in_key"}:
            yield from ((data, path) for path in wanted if _is_absent(data, path))
    if scene.last.is_user and is_key_error:
        yield from _dict_miss(scene)
    for frame in reversed(scene.frames):
        if frame.is_user or frame.package == "torchrl":
            yield from _none_from_get(frame)
        if frame is scene.user:
            break


def _library_misses(scene: Scene, is_key_error: bool) -> Iterator[Miss]:
    """Innermost last: an outer frame has the whole path, where an inner one has its tail."""
    frames = scene.library if is_key_error else scene.library[-1:]
    for frame in frames:
        if frame.package not in ("tensordict", "torchrl"):
            continue
        is_writing = frame.name.strip("_").startswith(("set", "update")) and frame.name != "set_"
        if is_writing and not frame.is_raising:
            continue
        asked = [frame.get(role) for role in _KEY_ROLES]
        if frame.name in ("select", "_select"):
            asked += values.items_of(frame.get("keys")) or []
        if _is_keyed(frame.owner) and (is_key_error or frame.name == "_get_tuple"):
            holders = [frame.owner]
        elif frame is scene.last and frame.is_raising:
            tested = frame.guard
            if not is_key_error and not tested & {"keys", "missing_tolerance"}:
                continue
            holders = [held for held in frame.locals.values() if _is_keyed(held)][:1]
            named = [
                frame.value(n)
                for n in ast.walk(frame.node or ast.Pass())
                if isinstance(n, ast.FormattedValue)
                for n in [n.value]
            ]
            asked += [
                key for each in named for key in (each if type(each) in (list, set) else [each])
            ]
        else:
            continue
        for holder in holders:
            yield from (
                (holder, path) for path in values.paths_in(asked) if _is_absent(holder, path)
            )


def _dict_miss(scene: Scene) -> Iterator[Miss]:
    """Only for a dict that is a batch: a config or a checkpoint is not."""
    node = scene.last.node
    if isinstance(node, ast.Subscript):
        for held in [scene.last.value(node.value), *scene.last.rounds(node.value)[:1]]:
            leaves = values.leaves_of(held).values()
            rows = {
                (values.shape_of(leaf) or (None,))[0] for leaf in leaves if values.is_array(leaf)
            }
            is_state = is_a(held, "OrderedDict") or any(
                is_a(c, "OrderedDict") for c in values.children_of(held).values()
            )
            if len(rows) == 1 and None not in rows and not is_state:
                path = as_path(scene.last.value(node.slice)) or as_path(scene.error_arguments[0])
                if _is_absent(held, path):
                    yield held, path


def _none_from_get(frame: Frame) -> Iterator[Miss]:
    """`get` returns None for a missing key, and the error comes where that None is used."""
    if frame.node is None:
        return
    read = frame.node
    if frame.is_raising:
        read = next((n.test for n in reversed(frame.ancestry) if isinstance(n, ast.If)), read)
    for node in ast.walk(read):
        source: ast.AST | None = node
        if isinstance(node, ast.Name) and frame.value(node) is None:
            source = getattr(syntax.last_assignment(frame.ancestry, node), "value", None)
        if not isinstance(source, ast.Call) or not isinstance(source.func, ast.Attribute):
            continue
        has_default = len(source.args) > 1 or source.keywords
        if source.func.attr == "get" and source.args and (source is not node or not has_default):
            holder, path = frame.value(source.func.value), as_path(frame.value(source.args[0]))
            if is_tensordict(holder) and _is_absent(holder, path):
                yield holder, path


def _explain(scene: Scene, container: Any, path: KeyPath) -> Finding:
    above = key_holding(scene, container)
    wanted, name = above + path, "" if above else name_of(scene, container).text
    name = name or ("the spec" if is_a(container, "Composite") else "the data")
    held = _telling_keys([above + leaf for leaf in values.leaves_of(container)], wanted)
    reader, remedy = _reader(scene, wanted)
    cause = f"{name} has no key {key_code(wanted)}."
    if reader:
        cause = f"{reader} reads {key_code(wanted)}, but {name} has no such key."
    elif not scene.raised("KeyError") and scene.last.is_user:
        cause += " `get` returns None for a missing key."
    hints = list(_hints(scene, container, wanted, held))
    fix = " ".join([*hints, remedy] if reader or not hints else hints)
    cause += f" It holds {keys_code(held, 8 if len(cause + fix) < 300 else 4)}."
    picture = layout_of(container) if values.is_drawable(container) else None
    return finding(cause, fix, "batch_dims", key=as_key(wanted), picture=picture)


def _telling_keys(held: list[KeyPath], wanted: KeyPath) -> list[KeyPath]:
    """The user's own keys first, and none twice over for being under "next" too."""
    is_echo = {key: key[0] == "next" and key[1:] in held and key[-1] != wanted[-1] for key in held}
    return sorted((key for key in held if not is_echo[key]), key=lambda k: k[-1] in _STOCK_KEYS)


def _reader(scene: Scene, path: KeyPath) -> tuple[str, str]:
    """Who wants the key, and how to tell it to read another."""
    for frame in reversed(scene.library):
        name = f"The {code(values.type_name(frame.owner))}"
        if is_a(frame.owner, "LossModule", "ValueEstimatorBase"):
            roles = state_of(state_of(frame.owner).get("_tensor_keys"))
            role = next((r for r, key in roles.items() if as_path(key)[-1:] == path[-1:]), "role")
            return name, f"If yours has another name, call {code(f'set_keys({role}=...)')}."
        if is_a(frame.owner, "TensorDictModuleBase", "Transform"):
            return name, "Its `in_keys` must name keys that exist by the time it runs."
        if is_a(frame.owner, "EnvBase"):
            return "The env", "The keys must match the env's specs."
    return "", "Use a key that is there, or write this one first."


def _hints(scene: Scene, container: Any, path: KeyPath, held: list[KeyPath]) -> Iterator[str]:
    if len(path) > 1 and values.is_array(lookup(container, path[:1])):
        yield f"{key_code(path[:1])} is a tensor, with no keys below it."
    if _is_next_step(scene, path):
        yield f"It ran on the next step, so the batch needs {key_code(('next', *path))}."
    everywhere = [*held, *(p for p, _ in values.walk(container))]
    namesakes = [other for other in everywhere if other[-1] == path[-1] and other != path]
    if len(path) == 1:
        namesakes += [
            other for other in everywhere if path[0] in (".".join(other), "_".join(other))
        ]
    if namesakes:
        yield f"It is there as {key_code(namesakes[0])}; nested keys are tuples."
    elif path[-1] in KEY_SOURCES:
        yield KEY_SOURCES[path[-1]]
    sources = {key_source(other[-1:]): other for other in reversed(held) if other[-1] != path[-1]}
    if not namesakes and (close := get_close_matches(key_source(path[-1:]), sources, 1, 0.7)):
        yield f"Did you mean {key_code(sources[close[0]])}?"
    for frame in scene.inside("TensorDictSequential"):
        for at, module in enumerate(
            values.attributes_of(values.attribute(frame.owner, "module"))
            .get("_modules", {})
            .values()
        ):
            if path in values.paths_in(
                values.attribute(module, "out_keys")
            ) and module is not frame.get("module"):
                yield f"Module {at} of the sequence writes it: put that one first."
                return


def unlike_key_sets(scene: Scene) -> Iterator[Finding]:
    """Two TensorDicts that an operation pairs up key by key."""
    if not scene.raised("KeyError") or scene.last.package != "tensordict":
        return
    for frame in scene.library:
        other = frame.get("other", "input_dict_or_td")
        if not is_tensordict(frame.owner) or not values.children_of(other):
            continue
        ours, theirs = values.leaves_of(frame.owner), values.leaves_of(other)
        names = [name_of(scene, frame.owner, fallback="the first TensorDict").text]
        names.append(name_of(scene, other, fallback="the other").text)
        only = [path for path in theirs if path not in ours]
        fix = "Give both the same keys with `select`, or pass a `default`."
        if "other" not in frame.locals:
            fix = "A write in place cannot add keys: use `update`, or `select` the shared ones."
        elif not only:
            only, names = [path for path in ours if path not in theirs], names[::-1]
        if only:
            cause = f"{names[1]} has {keys_code(only)}, which {names[0]} lacks."
            yield finding(cause, fix, "batch_dims", key=as_key(only[0]))
            return


def _is_next_step(scene: Scene, path: KeyPath) -> bool:
    """Whether a loss has the key at the root of its batch, and lacks it under "next"."""
    for frame in scene.inside("LossModule", "ValueEstimatorBase"):
        batch = frame.get("tensordict")
        if not _is_absent(batch, path) and _is_absent(batch, ("next", *path)):
            return True
    return False
