"""Keys that are asked for and are not there."""

import ast
import re
from collections.abc import Iterator
from difflib import get_close_matches
from itertools import islice
from typing import Any

from tdtutor.adapters import tensordict, torchrl
from tdtutor.adapters.frames import Frame
from tdtutor.adapters.objects import UNKNOWN, is_a, items_of, type_name
from tdtutor.adapters.syntax import assignments_to, called_name, receiver_of
from tdtutor.adapters.tensordict import Pairing, as_path, declared_keys, is_tensordict
from tdtutor.adapters.torch import module_members
from tdtutor.diagnosis.conflicts import (
    KeyConflict,
)
from tdtutor.diagnosis.explanations import Explanation
from tdtutor.diagnosis.naming import key_holding, name_of
from tdtutor.diagnosis.reading import MOST_ITEMS
from tdtutor.diagnosis.registry import Priority, rule
from tdtutor.diagnosis.rules.installed.renames import KEY_SOURCES
from tdtutor.diagnosis.scene import Scene
from tdtutor.diagnosis.wording import code, key_code, key_source, keys_code, mismatch_words
from tdtutor.layout.describing import layout_of, lineup_of
from tdtutor.layout.values import children_of, is_array, parts_of, shape_of
from tdtutor.layout.walking import holds_arrays, is_small, leaves_of, lookup, walk
from tdtutor.records import KeyPath

Read = tuple[Any, KeyPath]  # a container, and a key that is read from it
_STOCK_KEYS = {"done", "terminated", "truncated", "collector", "index", "step_count", "is_init"}


def own_reads(scene: Scene) -> Iterator[Read]:
    """The user's `container[key]` that raised a `KeyError`."""
    frame = scene.user
    if frame and scene.raised("KeyError") and isinstance(frame.node, ast.Subscript):
        path = as_path(scene.read(frame, frame.node.slice)) or as_path(scene.error_argument)
        yield from [(scene.read(frame, frame.node.value), path)] * bool(path)


def entries_around(scene: Scene, failing: Any) -> Iterator[list[Any]]:
    """The lists that the user reads a key from: a comprehension's rounds, or a variable."""
    frame = scene.user
    assert frame is not None and isinstance(frame.node, ast.Subscript)
    for outer in [node for node in frame.ancestry if hasattr(node, "generators")][-1:]:
        rounds = scene.read(frame, ast.ListComp(frame.node.value, outer.generators))
        yield from [rounds] * (rounds is not UNKNOWN and UNKNOWN is not rounds[0])
    for held in (held for each in scene.user_frames for held in each.variables.values()):
        entries = items_of(held, MOST_ITEMS + 1) or []
        if len(entries) <= MOST_ITEMS and id(failing) in map(id, entries):
            yield entries


def uneven_key(entries: list[Any], path: KeyPath, cause_end: str, fix: str) -> Explanation | None:
    lineup = lineup_of(entries)
    for mismatch in lineup.mismatches:
        if mismatch.aspect == "presence" and mismatch.path == path:
            cause = mismatch_words(key_code(path), mismatch) + cause_end
            return Explanation(
                cause,
                fix,
                path,
                mismatch.entry,
                mismatch.expected,
                mismatch.actual,
                lineup,
                conflicts=[KeyConflict(entries[mismatch.entry], path)],
            )
    return None


@rule("sample/missing-key", Priority.DECLARATION, at=own_reads)
def missing_from_some(scene: Scene, read: Read) -> Explanation | None:
    """A key that the user's own loop reads from every entry, and that some entries lack.

    Example:
        rows = [{"depth": torch.ones(1)}, {"dpeth": torch.ones(1)}, {"depth": torch.ones(1)}]
        [row["depth"] for row in rows]
    """
    fix = "Find why the entries differ. A default value would pass for real data."
    lists = (entries for entries in entries_around(scene, read[0]) if holds_arrays(entries))
    return next(filter(None, (uneven_key(entries, read[1], "", fix) for entries in lists)), None)


@rule("key/unlike-sets", Priority.DECLARATION, at=tensordict.pairings)
def unlike_key_sets(scene: Scene, pair: Pairing) -> Explanation | None:
    """Two TensorDicts that an operation pairs up key by key.

    Example:
        totals, step = TensorDict(loss=torch.ones(1)), TensorDict(entropy=torch.ones(1))
        totals.update_(step)
    """
    if (
        not scene.raised("KeyError")
        or scene.last.package != "tensordict"
        or not children_of(pair.second)
    ):
        return None
    names = [
        name_of(scene, pair.first, fallback="the first TensorDict"),
        name_of(scene, pair.second, fallback="the other"),
    ]
    ours, theirs = leaves_of(pair.first), leaves_of(pair.second)
    only = [path for path in theirs if path not in ours]
    if not only and not pair.is_write:
        only, names = [path for path in ours if path not in theirs], names[::-1]
    fix = (
        "Check whether both should have it."
        + " A write in place adds no keys; `update` does." * pair.is_write
    )
    return (
        Explanation(
            f"{names[1].text} has {keys_code(only)}, which {names[0].text} lacks.",
            fix,
            only[0],
            conflicts=[KeyConflict(pair.second if only[0] in ours else pair.first, only[0])],
        )
        if only
        else None
    )


def _is_keyed(value: object) -> bool:
    return (is_tensordict(value) or is_a(value, "Composite")) and parts_of(value) is not None


def _reads(scene: Scene) -> Iterator[Read]:
    """Every read that the error may be about, the most certain first."""
    last, is_key_error = scene.last, scene.raised("KeyError")
    for call in tensordict.module_calls(scene):
        is_unfilled = call.tensors is not None and (
            is_key_error or any(t is None for t in call.tensors)
        )
        if is_unfilled and _is_keyed(call.data):
            yield from (
                (call.data, key) for key in declared_keys(call.module, "in_keys") if key != ("_",)
            )
    for call in islice(tensordict.module_calls(scene), 1):
        # A module of the library's may name the key itself, or trip over the None that `get` gave.
        is_none = "NoneType" in scene.message and not scene.last.is_user
        is_none = is_none and not is_a(call.module, "LSTMModule", "GRUModule")
        is_plain = _is_keyed(call.data) and not is_a(call.module, *torchrl.OBJECTIVES)
        named = re.findall(r"\w+", scene.message.partition("TensorDict")[0]) * is_key_error
        for key in declared_keys(call.module, "in_keys") if is_plain else ():
            if is_none or key[-1] in named:
                yield call.data, key
    # Outermost first: an outer frame has the whole path, where an inner one has its tail.
    for frame in scene.library if is_key_error else scene.library[-1:] * last.is_raising:
        if _is_keyed(frame.owner) and (is_key_error or tensordict.is_descending(frame)):
            yield from ((frame.owner, path) for path in tensordict.keys_asked(frame))
        elif frame is last and frame.is_raising and frame.package in ("tensordict", "torchrl"):
            yield from _reads_before_raise(scene, frame)
    if last.is_user:
        yield from (read for read in own_reads(scene) if _is_batch(read[0]))
    for frame in reversed(scene.tail):
        if frame.node and (frame.is_user or frame.package == "torchrl"):
            yield from _reads_with_get(scene, frame)


def _reads_before_raise(scene: Scene, frame: Frame) -> Iterator[Read]:
    """A library that tested for a key names it in its message, or has it among its `in_keys`."""
    holder = next(filter(_is_keyed, [*frame.arguments.values(), *frame.locals.values()]), None)
    is_about_keys = scene.raised("KeyError") or frame.guard & {"keys", "missing_tolerance"}
    if holder is not None and is_about_keys:
        shown = (
            n.value for n in ast.walk(frame.node or ast.Pass()) if isinstance(n, ast.FormattedValue)
        )
        for held in (scene.read(frame, node) for node in shown):
            keys = list(held) if type(held) in (list, set) else [held]
            yield from ((holder, path) for path in tensordict.paths_in(keys))
        yield from ((holder, path) for path in tensordict.keys_asked(frame))
    if (
        holder is not None
        and is_a(frame.owner, "Transform")
        and frame.guard & {"in_keys", "keys", "values", "in_key"}
    ):
        yield from ((holder, path) for path in declared_keys(frame.owner, "in_keys"))


def _is_batch(held: Any) -> bool:
    """Whether a dict's arrays share their rows, as those of a config or a checkpoint do not."""
    rows = {(shape_of(leaf) or [None])[0] for leaf in leaves_of(held).values() if is_array(leaf)}
    is_state = any(is_a(each, "OrderedDict") for each in (held, *children_of(held).values()))
    return len(rows) == 1 and None not in rows and not is_state


def _reads_with_get(scene: Scene, frame: Frame) -> Iterator[Read]:
    """`get` returns None for a missing key, and the error comes where that None is used."""
    for node in ast.walk(frame.conditions[-1] if frame.conditions else frame.node or ast.Pass()):
        calls: list[Any] = (
            [node] if isinstance(node, ast.Call) and len([*node.args, *node.keywords]) == 1 else []
        )
        if isinstance(node, ast.Name) and scene.read(frame, node) is None:
            calls = [each.value for each in assignments_to(frame.ancestry, node.id)]
        for call in calls:
            if called_name(call) == "get" and call.args:
                holder, path = (
                    scene.read(frame, receiver_of(call)),
                    as_path(scene.read(frame, call.args[0])),
                )
                yield from [(holder, path)] * bool(path and _is_keyed(holder))


@rule("key/missing", Priority.CONTAINER, at=_reads, also=("AttributeError",))
def missing_key(scene: Scene, read: Read) -> Explanation | None:
    """A missing key: who reads it, what is there, and what would write it.

    Example:
        rollout = GymEnv("Pendulum-v1").rollout(3)
        rollout["reward"]
    """
    container, path = read
    if lookup(container, path) is not UNKNOWN:
        return None
    above = key_holding(scene, container)
    wanted, name = above + path, "" if above else name_of(scene, container).text
    name = name or ("the spec" if is_a(container, "Composite") else "the data")
    held = _telling_keys([above + leaf for leaf in leaves_of(container)], wanted)
    reader, fix = _reader(scene, wanted)
    cause = f"{name} has no key {key_code(wanted)}."
    if reader:
        cause = f"{reader} reads {key_code(wanted)}, but {name} has no such key."
    elif not scene.raised("KeyError") and scene.last.is_user:
        cause += " `get` returns None for a missing key."
    hints = list(_hints(scene, container, wanted, held))
    fix = " ".join([*hints[:2], fix] if reader or not hints else hints[:2])
    cause += f" It holds {keys_code(held, 8 if len(cause + fix) < 300 else 4)}."
    picture = layout_of(container) if is_small(container) else None
    return Explanation(
        cause, fix, wanted, picture=picture, conflicts=[KeyConflict(container, path)]
    )


def _telling_keys(held: list[KeyPath], wanted: KeyPath) -> list[KeyPath]:
    """The user's own keys first, and none twice over for being under "next" too."""
    known = set(held)
    kept = (
        key for key in held if key[0] != "next" or key[1:] not in known or key[-1] == wanted[-1]
    )
    return sorted(kept, key=lambda key: key[-1] in _STOCK_KEYS)


def _reader(scene: Scene, path: KeyPath) -> tuple[str, str]:
    """Who wants the key, and what to check about that."""
    for frame in scene.below(*torchrl.OBJECTIVES, "TensorDictModuleBase", "Transform", "EnvBase")[
        :1
    ]:
        name = f"The {code(type_name(frame.owner))}"
        if is_a(frame.owner, *torchrl.OBJECTIVES):
            roles = torchrl.key_roles(frame.owner).items()
            role = next((role for role, key in roles if key[-1] == path[-1]), "role")
            return name, f"Check its name: {code(f'set_keys({role}=...)')} sets another."
        if is_a(frame.owner, "EnvBase"):
            return "The env", "Check the keys against the env's specs."
        return name, "Check that its `in_keys` exist by the time it runs."
    return "", "Check the key's spelling, and the line that should write it."


def _hints(scene: Scene, container: Any, path: KeyPath, held: list[KeyPath]) -> Iterator[str]:
    if len(path) > 1 and is_array(lookup(container, path[:1])):
        yield f"Check {key_code(path[:1])}: it is a tensor, with no keys below it."
    batches = [torchrl.batch_of(frame) for frame in scene.inside(*torchrl.OBJECTIVES)]
    if any(
        lookup(b, path) is not UNKNOWN and lookup(b, ("next", *path)) is UNKNOWN for b in batches
    ):
        yield f"Check that the batch has {key_code(('next', *path))}: it ran on the next step."
    for frame in scene.inside("TensorDictSequential"):
        for at, module in enumerate(module_members(torchrl.member(frame.owner, "module")).values()):
            if path in declared_keys(module, "out_keys") and not any(
                f.owner is module for f in scene.frames
            ):
                yield f"Check the order of the sequence: module {at} writes it."
    others = [other for other in (*held, *(p for p, _ in walk(container))) if other != path]
    namesakes = [o for o in others if o[-1] == path[-1] or path in ((".".join(o),), ("_".join(o),))]
    spellings = {key_source(other[-1:]): other for other in reversed(held)}
    if namesakes:
        yield f"Check whether {key_code(namesakes[0])} is the same value; nested keys are tuples."
    elif path[-1] in KEY_SOURCES:
        yield KEY_SOURCES[path[-1]]
    elif close := get_close_matches(key_source(path[-1:]), spellings, 1, 0.7):
        yield f"Check whether you mean {key_code(spellings[close[0]])}."
