"""Read live values without running the user's code: no property, `__getitem__` or `__repr__`.

Types are recognised by name, so no library is imported. Even `isinstance` is avoided, because it
may call a `__class__` property.
"""

import sys
from collections import deque
from collections.abc import Iterator
from itertools import islice
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, MethodType
from typing import Any
from weakref import WeakKeyDictionary

from tdtutor.records import KeyPath

Shape = tuple[int, ...]

UNKNOWN: Any = object()  # a value that is gone, or that only the user's code could give
_PACKAGES = frozenset(
    {"builtins", "collections", "enum", "gym", "gymnasium", "numpy"}
    | {"tensordict", "torch", "torchrl", "transformers"}
)
_DEEPEST = 8
MOST_ITEMS = 20_000  # of a list that is read item by item
_MOST_KEYS = 2_000  # a dict with more is a table, and no batch
_MOST_MEMBERS = 200  # of a lazy stack, when its keys are gathered
_CHILDLESS = (int, float, bool, str, list, tuple, type(None))
_TENSOR_FACTS = ("shape", "dtype", "device", "ndim", "T", "mT", "data", "requires_grad")
_ancestries: WeakKeyDictionary[type, frozenset[str]] = WeakKeyDictionary()


def bases_of(cls: type) -> tuple[type, ...]:
    return vars(type)["__mro__"].__get__(cls)


def members_of(cls: type) -> Any:
    return vars(type)["__dict__"].__get__(cls)


def package_of(definition: Any) -> str:
    """The top-level package that a class or function comes from."""
    if is_a(definition, "type"):
        return _module_name(definition).partition(".")[0]
    module = definition.__module__ if is_routine(definition) else None
    return module.partition(".")[0] if type(module) is str else ""


def _module_name(cls: type) -> str:
    module = vars(type)["__module__"].__get__(cls)
    return module if type(module) is str else ""


def class_name(cls: type) -> str:
    return vars(type)["__name__"].__get__(cls)


def type_name(value: object) -> str:
    return class_name(type(value))


def is_a(value: object, *names: str) -> bool:
    """Whether a library class with one of these names is among the value's bases."""
    cls = type(value)
    known = _ancestries.get(cls)
    if known is None:
        known = _ancestries[cls] = frozenset(
            class_name(base)
            for base in bases_of(cls)
            if _module_name(base).partition(".")[0] in _PACKAGES
        )
    return not known.isdisjoint(names)


def is_routine(value: object) -> bool:
    return is_a(value, "function", "builtin_function_or_method")


def is_tensor(value: object) -> bool:
    return is_a(value, "Tensor")


def is_array(value: object) -> bool:
    return is_a(value, "Tensor", "ndarray")


def is_tensordict(value: object) -> bool:
    """True for lazy stacks and tensorclasses too."""
    if is_a(value, "TensorDictBase"):
        return True
    if type(value) in _CHILDLESS or type(value) is dict:
        return False
    return is_a(state_of(value).get("_tensordict"), "TensorDictBase") and not is_a(
        value, "NonTensorDataBase"
    )


def state_of(value: object) -> dict[str, Any]:
    """The instance's own `__dict__`."""
    for base in bases_of(type(value)):
        slot = members_of(base).get("__dict__")
        if type(slot) in (GetSetDescriptorType, MemberDescriptorType):
            state = slot.__get__(value)
            return state if type(state) is dict else {}
    return {}


def attributes_of(value: object) -> dict[str, Any]:
    """Instance attributes, with those that an `nn.Module` files away."""
    state = state_of(value)
    if not is_a(value, "Module"):
        return state
    filed = (children_of(state.get(name)) for name in ("_parameters", "_buffers", "_modules"))
    return {name: item for part in (state, *filed) for name, item in part.items()}


def attribute(value: Any, name: str) -> Any:
    """`value.name`, or UNKNOWN where reading it would run code."""
    if is_array(value):
        return _array_fact(value, name) if name in _TENSOR_FACTS else UNKNOWN
    if is_tensordict(value):
        if name in ("shape", "batch_size"):
            return shape_of(value)
        if not is_a(value, "TensorDictBase") and name in children_of(value):
            return children_of(value)[name]
    if is_a(value, "tuple") and name in children_of(value):
        return children_of(value)[name]
    own = attributes_of(value)
    if name in own:
        return own[name]
    is_class = is_a(value, "type")
    for base in bases_of(value if is_class else type(value)):
        found = members_of(base).get(name, UNKNOWN)
        if found is UNKNOWN:
            continue
        if type(found) is MemberDescriptorType and not is_class:
            try:
                return found.__get__(value)
            except AttributeError:
                return UNKNOWN
        if type(found) is FunctionType:
            return found if is_class else MethodType(found, value)
        if type(found) is classmethod:
            return MethodType(found.__func__, value)
        if type(found) is staticmethod:
            return found.__func__
        if type(found) is property and package_of(base) in _PACKAGES:
            return own.get(f"_{name}", UNKNOWN)  # where these libraries keep a property's value
        is_computed = any("__get__" in members_of(cls) for cls in bases_of(type(found)))
        return UNKNOWN if is_computed else found
    return UNKNOWN


def _array_fact(value: Any, name: str) -> Any:
    base = sys.modules["torch"].Tensor if is_tensor(value) else sys.modules["numpy"].ndarray
    try:
        return getattr(base, name).__get__(value)
    except (AttributeError, RuntimeError, ValueError):  # nested and uninitialised tensors
        return UNKNOWN


def items_of(value: Any) -> list[Any] | None:
    """The items of a list, tuple or deque. A plain list is not copied, so do not change it."""
    if type(value) is list:
        return value
    for cls in (list, tuple, deque):
        if issubclass(type(value), cls):
            return list(cls.__iter__(value))
    return None


def first_items(value: Any, most: int) -> list[Any]:
    """For a search among the user's variables, any of which may be a whole dataset."""
    for cls in (list, tuple, deque):
        if issubclass(type(value), cls):
            return list(islice(cls.__iter__(value), most))
    return []


def lazy_members(value: object) -> list[Any]:
    if not is_a(value, "LazyStackedTensorDict") or is_a(value, "NonTensorStack"):
        return []
    return items_of(state_of(value).get("tensordicts")) or []


def children_of(value: Any) -> dict[Any, Any]:
    """What a dict, TensorDict, composite spec or space holds. A lazy stack shows its members'."""
    if is_a(value, "dict"):
        pairs = dict.items(value) if dict.__len__(value) <= _MOST_KEYS else ()
        return {key: item for key, item in pairs if type(key) is str or is_plain_key(key)}
    if type(value) in _CHILDLESS or is_array(value):
        return {}
    if is_a(value, "tuple"):
        fields = items_of(attribute(type(value), "_fields")) or ()
        return dict(zip(fields, tuple.__iter__(value), strict=False))
    if members := lazy_members(value)[:_MOST_MEMBERS]:
        return {key: item for each in members[::-1] for key, item in children_of(each).items()}
    state = state_of(value)
    if is_tensordict(value):
        inner = (state.get(name) for name in ("_tensordict", "_param_td", "_non_tensordict"))
        return {key: item for part in inner for key, item in children_of(part).items()}
    for family, name in (("Composite", "_specs"), ("Space", "spaces"), ("UserDict", "data")):
        if is_a(value, family):
            return children_of(state.get(name))
    return {}


def is_plain_key(key: Any) -> bool:
    return type(key) in (str, int) or (type(key) is tuple and all(map(is_plain_key, key)))


def as_path(key: Any) -> KeyPath:
    """A TensorDict key, however nested, as a flat path. Empty if it is no key."""
    if type(key) is str:
        return (key,)
    parts = [as_path(part) for part in key] if type(key) is tuple else []
    return sum(parts, ()) if all(parts) else ()


def paths_in(keys: Any) -> list[KeyPath]:
    return [path for key in items_of(keys) or () if (path := as_path(key))]


def walk(value: object, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Everything below a container, with its key path, shallowest first, up to a limit."""
    queue, seen = deque([(path, value)]), {id(value)}
    left = _MOST_KEYS
    while queue and left > 0:
        above, container = queue.popleft()
        for key, child in children_of(container).items():
            below = above + (as_path(key) or (str(key),))
            yield below, child
            left -= 1
            if len(below) < _DEEPEST and id(child) not in seen:
                seen.add(id(child))
                queue.append((below, child))


def leaves_of(value: object) -> dict[KeyPath, Any]:
    return {path: child for path, child in walk(value) if not children_of(child)}


def lookup(value: Any, path: KeyPath) -> Any:
    for key in path:
        value = children_of(value).get(key, UNKNOWN)
    return value


def shape_of(value: Any) -> Shape | None:
    """The shape of a tensor, array, spec or space, or the batch size of a TensorDict."""
    if is_array(value):
        shape = _array_fact(value, "shape")
    elif is_a(value, "generic"):
        return ()
    elif is_a(value, "TensorSpec", "Space"):
        shape = state_of(value).get("_shape", state_of(value).get("shape"))
    elif is_tensordict(value):
        state = state_of(value)
        shape = state.get("_batch_size")
        if shape is None:
            return shape_of(state.get("_tensordict", state.get("_param_td")))
    else:
        return None
    sizes = items_of(shape)
    return None if sizes is None else tuple(size if type(size) is int else -1 for size in sizes)


def env_batch_of(env: object) -> Shape | None:
    return sizes_in(state_of(env).get("_batch_size")) if is_a(env, "EnvBase") else None


def dtype_of(value: Any) -> str:
    dtype = attribute(value, "dtype")
    return str(dtype).removeprefix("torch.") if is_a(dtype, "dtype") else ""


def device_of(value: Any) -> str:
    device = attribute(value, "device")
    return str(device) if is_a(device, "device") else ""


def sizes_in(value: Any) -> Shape | None:
    """A shape however it was written: `4`, `[4, 2]`, or `((4, 2),)` as `*args` holds it."""
    items = [value] if type(value) is int else items_of(value)
    if items is not None and len(items) == 1 and items_of(items[0]) is not None:
        items = items_of(items[0])
    if items is None or not all(type(item) is int for item in items):
        return None
    return tuple(items)


def holds_arrays(value: object) -> bool:
    """Whether this is batch data: an array, a TensorDict, or a container with one inside."""
    if is_array(value) or is_tensordict(value):
        return True
    inside = [child for _, child in walk(value)] or first_items(value, 20)
    return any(
        is_array(child) or is_tensordict(child) or any(map(is_array, children_of(child).values()))
        for child in inside
    )


def address_of(value: Any) -> int:
    """The same for views of one storage, and 0 for what has none."""
    if is_a(value, "ndarray"):
        return vars(sys.modules["numpy"].ndarray)["__array_interface__"].__get__(value)["data"][0]
    if not is_tensor(value):
        return 0
    try:
        return sys.modules["torch"].Tensor.untyped_storage(value).data_ptr()
    except (RuntimeError, ValueError):  # sparse, or wrapped by vmap
        return 0


def offset_of(value: Any) -> int:
    """Where a tensor starts in its storage."""
    return sys.modules["torch"].Tensor.storage_offset(value) if is_tensor(value) else 0


def is_drawable(value: object) -> bool:
    """Whether a picture of it would be of a modest size."""
    inside: list[Any] = [value, *(child for _, child in walk(value))]
    sizes = (
        dict.__len__(each)
        if is_a(each, "dict")
        else len(lazy_members(each) or items_of(each) or ())
        for each in inside
    )
    return sum(sizes) <= _MOST_KEYS


def is_nested(value: Any) -> bool:
    return is_tensor(value) and _array_fact(value, "is_nested") is True
