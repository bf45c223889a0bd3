"""Name a value as its user would: by the key that holds it, or by their own variable."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from tdtutor.diagnosis import syntax, values
from tdtutor.diagnosis.operations import Operand
from tdtutor.diagnosis.scene import Frame, Scene
from tdtutor.diagnosis.values import UNKNOWN, is_a, is_array, is_tensordict
from tdtutor.diagnosis.wording import code, describe, key_code, keys_code, listing
from tdtutor.records import KeyPath, as_key

_PLAIN_ROLES = {"input", "target", "weight", "bias", "index", "mask", "value", "hidden state"}
_PLAIN_ROLES |= {"action", "reward", "done", "terminated", "advantage", "observation", "data"}
_MOST_SEARCHED = 2_000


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
        written = ast.unparse(node).replace("'", '"')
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
    return value is not UNKNOWN and type(value) not in (int, bool, float, str, type(None))


def key_holding(scene: Scene, value: object) -> KeyPath:
    """The fullest key under which some container in the frames holds this value, or its memory."""
    if not _has_identity(value):
        return ()
    keyed = scene.once(_keyed_values)
    same = [path for path, held in keyed if held is value]
    address = 0 if same else values.address_of(value)
    views = [pair for pair in keyed if address and values.address_of(pair[1]) == address]
    sharing = [path for path, _ in views]
    starting = [path for path, held in views if values.offset_of(held) == values.offset_of(value)]
    # The leaves of a consolidated TensorDict all share one storage.
    if not same and len({path[-1] for path in sharing}) == 1:
        same = sharing
    same = same or starting
    return max((p for p in same if p[-len(same[0]) :] == same[0]), key=len, default=())


def _keyed_values(scene: Scene) -> list[tuple[KeyPath, Any]]:
    everything = (pair for container in _containers(scene) for pair in values.walk(container))
    return list(islice(everything, 5 * _MOST_SEARCHED))


def _containers(scene: Scene) -> Iterator[Any]:
    seen = set()
    for frame in reversed(scene.frames):
        if frame.is_user and frame not in scene.user_frames:
            continue
        for held in (frame.variables if frame.is_user else frame.locals).values():
            is_data = is_tensordict(held) or (frame.is_user and is_a(held, "dict", "UserDict"))
            if is_data and id(held) not in seen and not is_a(held, "TensorDictParams"):
                seen.add(id(held))
                yield held


def _named_values(scene: Scene, depth: int) -> Iterator[tuple[str, Any]]:
    """The user's variables, innermost first, then the attributes of their objects."""
    named = [pair for frame in scene.user_frames for pair in frame.variables.items()]
    yield from named
    for _ in range(depth):
        named = list(islice(_attributes(named), _MOST_SEARCHED))
        yield from named


def _attributes(named: list[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    for name, owner in named:
        if is_a(owner, "module", "type", "function") or is_tensordict(owner):
            continue
        for field, held in values.attributes_of(owner).items():
            if type(field) is str and not field.startswith("_") and _has_identity(held):
                yield f"{name}[{field}]" if field.isdigit() else f"{name}.{field}", held


def _argument_for(scene: Scene, value: object) -> str | None:
    """The expression in the user's call that handed this value to the library."""
    if scene.user is None or not scene.library or not _has_identity(value):
        return None
    entered, call = scene.library[0], scene.user.call
    receiver = getattr(call.func if call else scene.user.node, "value", None)
    if entered.get("self", "_self") is value and isinstance(
        receiver, ast.Attribute | ast.Subscript
    ):
        return ast.unparse(receiver).replace("'", '"')
    if call is None:
        return None
    passed = [*entered.arguments.values(), *(values.items_of(entered.get("args")) or ())]
    pairs = [*zip(call.args, passed, strict=False)]
    pairs += [(keyword.value, entered.get(keyword.arg or "")) for keyword in call.keywords]
    for node, held in pairs:
        if held is value and not isinstance(node, ast.Starred | ast.Dict | ast.List):
            return ast.unparse(node).replace("'", '"')
    return None


def origins(frame: Frame, node: ast.AST | None, depth: int = 2) -> list[ast.Assign]:
    """The assignments that made the data in an expression, nearest first."""
    found: list[ast.Assign] = []
    reads = [] if node is None else [node]
    for _ in range(depth):
        made = [
            syntax.last_assignment(frame.ancestry, name)
            for read in reads
            for name in ast.walk(read)
            if isinstance(name, ast.Name) and _is_data(frame.value(name))
        ]
        fresh = [each for each in dict.fromkeys(made) if each and each not in found]
        found += fresh
        reads = [assignment.value for assignment in fresh]
    return found


def _is_data(value: object) -> bool:
    return is_array(value) or value is None or type(value) in (list, tuple, float)


def trail(scene: Scene, said: str = "") -> Iterator[str]:
    """Sentences on where the failing data came from, the most telling first."""
    for frame in scene.inside("TensorDictModuleBase", "Transform"):
        if is_a(frame.owner, "LossModule", "ValueEstimatorBase"):
            # They read nearly every key, but these are the ones that come in several forms.
            batch = frame.get("tensordict")
            facts = [
                f"{key_code(key)} is {describe(leaf)}"
                for key in (("action",), ("next", "reward"), ("next", "done"))
                if is_array(leaf := values.lookup(batch, key)) and key[-1] not in said
            ]
            if facts:
                yield f"In the batch, {listing(facts)}."
                break
            continue
        state = values.state_of(frame.owner)
        keys = values.paths_in(state.get("_in_keys", state.get("in_keys")))
        if current := values.as_path(frame.get("in_key", "key")):
            keys = [current] if current in keys else keys
        if keys:
            if not all(key[-1] in said for key in keys):
                said += keys_code(keys)
                yield f"The {code(values.type_name(frame.owner))} was reading {keys_code(keys)}."
            break
    for frame in scene.user_frames[:2]:
        if frame.node is None:
            continue
        facts = []
        for read in dict.fromkeys(n.id for n in ast.walk(frame.node) if isinstance(n, ast.Name)):
            if f"`{read}`" not in said and is_array(held := frame.scope.get(read)):
                name = name_of(scene, held, ast.Name(read))
                if f'"{name.key}"' not in said:
                    facts.append(f"{name.text} is {describe(held)}")
        if facts:
            said += " ".join(facts)
            yield f"{'Here' if frame is scene.user else 'In the caller,'} {listing(facts, 3)}."
        for assignment in origins(frame, frame.node):
            if not is_made_afresh(assignment.value):
                yield f"Earlier: {code(assignment)}."


def is_made_afresh(node: ast.expr) -> bool:
    """Whether it is made from constants alone, so that its shape already says everything."""
    return all(n.id in ("torch", "np") for n in ast.walk(node) if isinstance(n, ast.Name))
