"""tensordict's containers, and what its frames were doing."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tdtutor.adapters.frames import Frame, Stack
from tdtutor.adapters.objects import (
    UNKNOWN,
    Shape,
    as_dict,
    attribute,
    is_a,
    items_of,
    sizes_in,
    state_of,
)
from tdtutor.adapters.torch import module_members
from tdtutor.records import KeyPath

# Its functions that take a list of entries, without their underscores.
JOINS = ("dense_stack_tds", "lazy_stack", "maybe_dense_stack", "stack_onto", "flip_list")
# The attributes of a plain `TensorDict`, for reading many at once with `attrgetter`.
BATCH_SIZE, ENTRIES = "_batch_size", "_tensordict"

_MOST_MEMBERS = 200  # of a lazy stack, when its keys are gathered
_KEY_ROLES = ("key", "index", "in_key", "old_key", "item", "idx", "name")
_WRITES = ("set_", "update_", "copy_", "set_at_", "update_at_", "_set_at_str", "_setitem_index")
_MAYBE_IN_PLACE = ("set", "update", "_set_str")


def is_tensorclass(value: object) -> bool:
    if is_a(value, "TensorDictBase", "NonTensorDataBase", "Tensor", "dict", "list", "str", "int"):
        return False
    return is_a(state_of(value).get(ENTRIES), "TensorDictBase")


def is_tensordict(value: object) -> bool:
    """True for lazy stacks and tensorclasses too."""
    return is_a(value, "TensorDictBase") or is_tensorclass(value)


def unwrapped(value: Any) -> Any:
    """The TensorDict inside a tensorclass or a `TensorDictParams`, or else the value itself."""
    state = state_of(value)
    inner = state.get("_param_td", state.get(ENTRIES))
    return inner if is_a(inner, "TensorDictBase") else value


def batch_size_of(value: object) -> Shape | None:
    return sizes_in(state_of(unwrapped(value)).get(BATCH_SIZE))


def entries_of(value: object) -> dict[str, Any] | None:
    """What a TensorDict stores. None for one that computes its entries, as a view or a file does.

    A lazy stack shows its members' entries: reading its own would stack them, and may raise.
    """
    inner = unwrapped(value)
    if members := lazy_members(inner):
        parts = [entries_of(member) or {} for member in members[:_MOST_MEMBERS]]
        return {key: entry for part in parts[::-1] for key, entry in part.items()}
    stored = state_of(inner).get(ENTRIES)
    if not is_a(stored, "dict"):
        return None
    plain = as_dict(state_of(value).get("_non_tensordict"))
    return as_dict(stored) | plain if plain else as_dict(stored)


def lazy_members(value: object) -> list[Any]:
    if not is_a(value, "LazyStackedTensorDict") or is_a(value, "NonTensorStack"):
        return []
    return items_of(state_of(value).get("tensordicts")) or []


def stack_axis(lazy: object) -> int:
    return state_of(lazy).get("stack_dim", 0)


def non_tensor_data(value: object) -> Any:
    return as_dict(state_of(value).get("_non_tensordict")).get("data", UNKNOWN)


def is_locked(value: object) -> bool:
    """For a TensorDict, and for torchrl's `Composite`, which locks in the same way."""
    inner = unwrapped(value)
    return any(
        state_of(each).get("_is_locked") is True for each in (inner, *lazy_members(inner)[:1])
    )


def locking_call(value: object) -> str:
    """The method that locked a TensorDict as a side effect, if one did."""
    state = state_of(unwrapped(value))
    if state.get("_is_memmap") is True:
        return "memmap_()"
    if state.get("_is_shared") is True:
        return "share_memory_()"
    return "consolidate()" if "_consolidated" in state else ""


def as_path(key: Any) -> KeyPath:
    """A TensorDict key, however nested, as a flat path. Empty if it is no key."""
    if type(key) is str:
        return (key,)
    parts = [as_path(part) for part in key] if type(key) is tuple and len(key) < 100 else []
    return sum(parts, ()) if all(parts) else ()


def paths_in(keys: Any) -> list[KeyPath]:
    return [path for key in items_of(keys) or () if (path := as_path(key))]


def declared_keys(module: object, name: str) -> list[KeyPath]:
    """The `in_keys` or `out_keys` of a module or a transform."""
    state = state_of(module)
    return paths_in(state.get(f"_{name}", state.get(name)))


def key_in_hand(frame: Frame) -> KeyPath:
    """The key that a library's frame is at work on."""
    return () if frame.is_user else as_path(frame.local("in_key", "key", "k"))


def keys_in_hand(stack: Stack) -> list[KeyPath]:
    """Innermost first."""
    return [path for frame in reversed(stack.library) if (path := key_in_hand(frame))]


def methods(stack: Stack) -> list[Frame]:
    """tensordict's frames that work on a TensorDict, outermost first."""
    return [f for f in stack.library if f.package == "tensordict" and is_tensordict(subject_of(f))]


def subject_of(frame: Frame) -> Any:
    return frame.local("self", "_self", "input")


class LeafCheck(NamedTuple):
    holder: Any
    batch_size: Shape
    leaf: Any
    path: KeyPath
    source: Any  # the container that the leaf came with


def leaf_checks(stack: Stack) -> Iterator[LeafCheck]:
    """A leaf being checked against a batch size, on `set` or when the batch size changes."""
    frames = methods(stack)
    if not frames or stack.running("_setitem_index"):
        return
    frame = frames[-1]
    sources = (each.local("source", "input_dict_or_td") for each in frames)
    if frame.name == "_check_new_batch_size":
        batch, leaf, source = sizes_in(frame.local("new_size")), frame.local("tensor"), frame.owner
    elif frame.name.startswith("_validate_value"):
        batch, leaf = batch_size_of(frame.owner), frame.local("value")
        source = next((each for each in sources if each is not UNKNOWN), None)
    else:
        return
    keys: dict[int, KeyPath] = {}
    for each in frames:
        if key := as_path(each.local("key")) or as_path(each.local("index")):
            keys[id(each.owner)] = key[-1:] if each is frame else key[:1]
    if batch is not None:
        yield LeafCheck(frame.owner, batch, leaf, sum(keys.values(), ()), source)


class Write(NamedTuple):
    target: Any
    index: Any  # `...` for the whole
    key: KeyPath
    source: Any
    is_in_place: bool
    was_refused: bool  # by this method's own check


def writes(stack: Stack) -> Iterator[Write]:
    assigning = stack.running("__setitem__")  # it has the user's value, before any copy
    for frame in methods(stack):
        if frame.name in (*_WRITES, *_MAYBE_IN_PLACE):
            index, key = frame.local("index", "idx"), as_path(frame.local("key"))
            source = frame.local("value", "item", "input_dict_or_td", "tensordict")
            if assigning and frame.name == "_setitem_index" and frame.owner is assigning.owner:
                given = assigning.local("value")
                source = given if is_tensordict(given) else source
            is_in_place = frame.name in _WRITES or frame.local("inplace") is True
            was_refused = any(f.is_raising and f.name == frame.name for f in stack.library)
            index = ... if index is UNKNOWN else index
            yield Write(frame.owner, index, key, source, is_in_place, was_refused)


class BatchOperation(NamedTuple):
    data: Any
    method: str  # without underscores
    index: Any
    axes: list[Any]
    sizes: Shape | None
    other: Any


def batch_operations(stack: Stack) -> Iterator[BatchOperation]:
    """Each method that is running on a TensorDict, with what it was asked for."""
    for frame in methods(stack):
        roles = ("dim", "dim0", "dim1", "start_dim", "end_dim")
        sizes = frame.local("shape", "size", "dims_list", "unflattened_size", "split_size", "args")
        yield BatchOperation(
            subject_of(frame),
            frame.name.strip("_"),
            frame.local("index"),
            [frame.arguments[role] for role in roles if role in frame.arguments],
            sizes_in(sizes),
            frame.local("other", "mask", "condition", "index"),
        )


def keys_asked(frame: Frame) -> list[KeyPath]:
    """The keys that a frame of tensordict or torchrl is reading."""
    is_writing = frame.name.strip("_").startswith(("set", "update")) and frame.name != "set_"
    if frame.package not in ("tensordict", "torchrl") or (is_writing and not frame.is_raising):
        return []
    selected = items_of(frame.local("keys")) if frame.name in ("select", "_select") else None
    return paths_in([*map(frame.local, _KEY_ROLES), *(selected or ())])


def is_descending(frame: Frame) -> bool:
    """Whether the frame follows a nested key, which fails as a `ValueError` at a leaf."""
    return frame.name == "_get_tuple"


class Pairing(NamedTuple):
    first: Any
    second: Any
    is_write: bool  # a write needs only the second's keys in the first


def pairings(stack: Stack) -> Iterator[Pairing]:
    """Two containers that a method goes through key by key."""
    for frame in methods(stack):
        if (other := frame.local("other", "input_dict_or_td")) is not UNKNOWN:
            yield Pairing(frame.owner, other, "other" not in frame.locals)


class LockedChange(NamedTuple):
    target: Any
    keys: list[KeyPath]
    incoming: list[Any]  # containers whose keys were to be written
    was_refused: bool
    parent: Any  # the locked container that keeps the target from being unlocked, or UNKNOWN


def locked_changes(stack: Stack) -> Iterator[LockedChange]:
    """The innermost method that is running on a locked TensorDict or `Composite`."""
    frames = [f for f in stack.library if is_tensordict(f.owner) or is_a(f.owner, "TensorSpec")]
    if stack.last.name == "_check_unlock":
        yield LockedChange(stack.last.owner, [], [], True, stack.last.local("obj"))
    elif frame := next((f for f in reversed(frames) if is_locked(f.owner)), None):
        passed = [
            held
            for each in frames
            for held in (
                each.local("key", "index", "old_key", "name", "input_dict_or_td"),
                *(items_of(each.local("args", "keys")) or ()),
            )
        ]
        was_refused = frame is stack.last and frame.is_raising and "lock" in stack.message.lower()
        yield LockedChange(frame.owner, paths_in(passed)[:1], passed, was_refused, UNKNOWN)


def keywords_read_as_entries(stack: Stack) -> tuple[dict[str, Any], list[str]]:
    """The keywords that made `TensorDict(...)` fail by becoming entries, and its parameters."""
    for frame in stack.below("TensorDictBase"):
        if frame.name == "__init__" and (extra := as_dict(frame.local("kwargs"))):
            key = frame.local("key")
            if frame.is_raising and "source" in frame.guard:
                return extra, list(frame.arguments)
            if type(key) is str and key.startswith("_") and key in extra:
                return {key: extra[key]}, list(frame.arguments)
    return {}, []


class ModuleCall(NamedTuple):
    module: Any
    network: Any
    data: Any
    stage: str  # "call", "write", "distribution", or "" for any other
    tensors: list[Any] | None  # what the network is given or, in "write", what it returned
    has_named_inputs: bool


def module_calls(stack: Stack) -> Iterator[ModuleCall]:
    """The `TensorDictModule`s that are running, innermost first."""
    stages = {"_call_module": "call", "_write_to_tensordict": "write", "get_dist": "distribution"}
    for frame in stack.inside("TensorDictModuleBase"):
        module, stage = frame.owner, stages.get(frame.name, "") if frame in stack.library else ""
        network = module_members(module).get("module", attribute(module, "module"))
        tensors = items_of(frame.local("tensors"))
        is_named = bool(as_dict(state_of(module).get("_kwargs")))
        yield ModuleCall(module, network, frame.local("tensordict"), stage, tensors, is_named)


def has_output_buffer(stack: Stack) -> bool:
    """Whether a failing stack writes into a buffer, and so cannot promote dtypes."""
    out = stack.last.local("out") if stack.library else None
    return out is not None and out is not UNKNOWN
