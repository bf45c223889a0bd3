"""Name a value as its user would: by the key that holds it, or by their own variable."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from tdtutor.adapters import numpy, torch
from tdtutor.adapters.objects import UNKNOWN, is_a, items_of, state_of, type_name
from tdtutor.adapters.tensordict import declared_keys, is_tensordict, key_in_hand
from tdtutor.adapters.torchrl import OBJECTIVES, batch_of
from tdtutor.diagnosis.operations import Operand
from tdtutor.diagnosis.scene import Scene
from tdtutor.diagnosis.wording import code, describe, key_code, keys_code, listing, source_of
from tdtutor.layout.values import is_array, is_tensor
from tdtutor.layout.walking import MOST_SEARCHED, Budget, lookup, walk
from tdtutor.records import KeyPath, as_key

_PLAIN_ROLES = {"input", "target", "weight", "bias", "index", "mask", "value", "hidden state"}
_PLAIN_ROLES |= {"action", "reward", "done", "terminated", "advantage", "observation", "data"}
_MOST_ATTRIBUTES = 2_000


@dataclass(frozen=True, slots=True)
class Name:
    text: str
    key: str | KeyPath | None = None


def name_of(scene: Scene, value: Any, node: ast.AST | None = None, fallback: str = "") -> Name:
    """`node` is the user's own expression for the value, where the failing line has one."""
    path = key_holding(scene, value)
    # Attributes are searched only for a value that the user's line does not name.
    named = _named_values(scene, depth=3 if node is None else 0) if _has_identity(value) else ()
    variables = [name for name, held in named if held is value]
    if node is None or isinstance(node, ast.Constant):
        written = variables[0] if variables else _argument_for(scene, value)
    else:
        written = source_of(node)
    if written is None:
        return Name(key_code(path) if path else fallback, as_key(path))
    others = [code(name) for name in variables if name != written and "." not in name][:1]
    if path and path[-1] not in written:
        others = [f"the key {key_code(path)}"]
    text = code(written) + "".join(f" ({other})" for other in others)
    return Name(text, as_key(path) or (written if written.isidentifier() else None))


def name_operand(scene: Scene, operand: Operand) -> Name:
    role = operand.role.strip("_")
    unnamed = f"the {role}" if role in _PLAIN_ROLES else "a tensor computed on the way"
    if len(role) > 4 and role not in _PLAIN_ROLES and operand.role[0] != "_" and role != "other":
        unnamed = f"the library's {code(role)}"
    return name_of(scene, operand.value, operand.node, unnamed)


def _has_identity(value: object) -> bool:
    return value is not UNKNOWN and not is_a(value, "int", "float", "str", "NoneType")


def place_of(value: object) -> tuple[int, int]:
    """The address of the memory that a tensor or array uses, or 0, and its offset there."""
    if is_tensor(value):
        return torch.place_of(value)
    return (numpy.address_of(value), 0) if is_array(value) else (0, 0)


def key_holding(scene: Scene, value: object) -> KeyPath:
    """The fullest key under which some container in the frames holds this value, or its memory."""
    keyed = scene.once(_keyed_values) if _has_identity(value) else []
    same = [path for path, held in keyed if held is value]
    if not same and (place := place_of(value))[0]:
        views = [(path, at) for path, held in keyed if (at := place_of(held))[0] == place[0]]
        # The leaves of a consolidated TensorDict all share one storage.
        is_one_leaf = len({path[-1] for path, _ in views}) == 1
        same = [path for path, at in views if is_one_leaf or at == place]
    return max((path for path in same if path[-len(same[0]) :] == same[0]), key=len, default=())


def _keyed_values(scene: Scene) -> list[tuple[KeyPath, Any]]:
    containers = {}
    # A launcher that runs a script with `exec` holds its variables in a dict, but they are no keys.
    namespaces = {id(frame.entry.tb_frame.f_globals) for frame in scene.frames}
    for frame in reversed(scene.frames):
        if not frame.is_user or frame in scene.user_frames:
            for held in (frame.variables if frame.is_user else frame.locals).values():
                is_data = is_tensordict(held) or (frame.is_user and is_a(held, "dict", "UserDict"))
                if is_data and id(held) not in namespaces and not is_a(held, "TensorDictParams"):
                    containers[id(held)] = held
    budget = Budget(MOST_SEARCHED)
    return [
        (path, held)
        for container in containers.values()
        for path, held in walk(container, budget=budget)
        if held is not container
    ]


def attributes_of(owner: object) -> dict[str, Any]:
    """The public attributes that an object of the user's stores."""
    if is_a(owner, "module", "type", "function") or is_tensordict(owner):
        return {}
    pairs = (
        *islice(state_of(owner).items(), _MOST_ATTRIBUTES),
        *torch.module_members(owner).items(),
    )
    return {name: held for name, held in pairs if type(name) is str and not name.startswith("_")}


def _named_values(scene: Scene, depth: int) -> Iterator[tuple[str, Any]]:
    """The user's variables, innermost first, then the attributes of their objects."""
    named = [pair for frame in scene.user_frames for pair in frame.variables.items()]
    yield from named
    for _ in range(depth):
        inner = (
            (f"{name}[{field}]" if field.isdigit() else f"{name}.{field}", held)
            for name, owner in named
            for field, held in attributes_of(owner).items()
            if _has_identity(held)
        )
        named = list(islice(inner, _MOST_ATTRIBUTES))
        yield from named


def _argument_for(scene: Scene, value: object) -> str | None:
    """The expression in the user's call that handed this value to the library."""
    if scene.user is None or not scene.library or not _has_identity(value):
        return None
    entered, call = scene.library[0], scene.user.call
    receiver = getattr(call.func if call else scene.user.node, "value", None)
    if entered.owner is value and isinstance(receiver, ast.Attribute | ast.Subscript):
        return source_of(receiver)
    if call is None:
        return None
    passed = [*entered.arguments.values(), *(items_of(entered.local("args")) or ())]
    pairs = [*zip(call.args, passed, strict=False)]
    pairs += [(keyword.value, entered.local(keyword.arg or "")) for keyword in call.keywords]
    for node, held in pairs:
        if held is value and not isinstance(node, ast.Starred | ast.Dict | ast.List):
            return source_of(node)
    return None


def surroundings(scene: Scene, said: str = "") -> list[str]:
    """Sentences on the keys and variables in use that `said` leaves out, the most telling first."""
    sentences = list(islice(_keys_in_use(scene, said), 1))
    for frame in scene.user_frames[: 1 if scene.graph else 2]:  # An origin says more than a caller.
        said, facts = " ".join([said, *sentences]), []
        nodes = ast.walk(frame.node) if frame.node else ()
        for node in (
            each for each in nodes if isinstance(each, ast.Name | ast.Attribute | ast.Subscript)
        ):
            if is_array(held := scene.read(frame, node)) and code(node) not in said:
                name = name_of(scene, held, node)
                if not name.key or f'"{name.key}"`' not in said:
                    facts.append(f"{name.text} is {describe(held)}")
        if facts:
            where = "Here" if frame is scene.user else "In the caller,"
            sentences.append(f"{where} {listing(list(dict.fromkeys(facts)), 3)}.")
    return sentences


def _keys_in_use(scene: Scene, said: str) -> Iterator[str]:
    for frame in scene.inside("TensorDictModuleBase", "Transform"):
        if is_a(frame.owner, *OBJECTIVES):
            # They read nearly every key, but these are the ones that come in several forms.
            facts = [
                f"{key_code(key)} is {describe(leaf)}"
                for key in (("action",), ("next", "reward"), ("next", "done"))
                if is_array(leaf := lookup(batch_of(frame), key)) and key[-1] not in said
            ]
            yield from [f"In the batch, {listing(facts)}."] * bool(facts)
        elif keys := declared_keys(frame.owner, "in_keys"):
            keys = [key_in_hand(frame)] if key_in_hand(frame) in keys else keys
            is_said = all(key[-1] in said for key in keys)
            yield (
                ""
                if is_said
                else f"The {code(type_name(frame.owner))} was reading {keys_code(keys)}."
            )
