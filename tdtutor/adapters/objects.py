"""Read any Python object without running its code: no property, `__getitem__` or `__repr__`.

Types are recognised by name. Even `isinstance` is avoided, as it may call a `__class__` property.
"""

import weakref
from collections import deque
from itertools import islice
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, MethodType
from typing import Any

Shape = tuple[int, ...]

UNKNOWN: Any = object()  # a value that is gone, or that only the user's code could give
LIBRARIES = frozenset(
    {"builtins", "_pickle", "collections", "enum", "gym", "gymnasium", "numpy"}
    | {"tensordict", "torch", "torchrl", "transformers"}
)
# By the class's id, so that no metaclass is asked for a hash and no class is kept alive.
_library_bases: dict[int, tuple[frozenset[str], weakref.ref[type]]] = {}


def bases_of(cls: type) -> tuple[type, ...]:
    return vars(type)["__mro__"].__get__(cls)


def members_of(cls: type) -> Any:
    return vars(type)["__dict__"].__get__(cls)


def class_name(cls: type) -> str:
    return vars(type)["__name__"].__get__(cls)


def type_name(value: object) -> str:
    return class_name(type(value))


def module_of(definition: Any) -> str:
    """The module that a class or function comes from."""
    if issubclass(type(definition), type):
        module = vars(type)["__module__"].__get__(definition)
    else:
        module = definition.__module__ if is_routine(definition) else None
    return module if type(module) is str else ""


def package_of(definition: Any) -> str:
    return module_of(definition).partition(".")[0]


def definer_of(cls: type, name: str) -> Any:
    """The base class whose method or attribute of this name is the one in use, or None."""
    return next((base for base in bases_of(cls) if name in members_of(base)), None)


def is_a(value: object, *names: str) -> bool:
    """Whether a library class with one of these names is among the value's bases."""
    key = id(type(value))
    if key not in _library_bases:
        bases = (base for base in bases_of(type(value)) if package_of(base) in LIBRARIES)
        forget = _library_bases.pop
        reference = weakref.ref(type(value), lambda _: forget(key, None))
        _library_bases[key] = frozenset(map(class_name, bases)), reference
    return not _library_bases[key][0].isdisjoint(names)


def is_routine(value: object) -> bool:
    return type(value) is FunctionType or type(value) is type(len)


def state_of(value: object) -> dict[str, Any]:
    """The instance's own `__dict__`."""
    for base in bases_of(type(value)):
        slot = members_of(base).get("__dict__")
        if type(slot) in (GetSetDescriptorType, MemberDescriptorType):
            state = slot.__get__(value)
            return state if type(state) is dict else {}
    return {}


def attribute(value: Any, name: str) -> Any:
    """`value.name`, or UNKNOWN where reading it would run code."""
    is_class = is_a(value, "type")
    own, base = state_of(value), definer_of(value if is_class else type(value), name)
    found = UNKNOWN if base is None else members_of(base)[name]
    if issubclass(type(found), property):
        # These libraries keep a property's value under its name with an underscore.
        is_stored = package_of(base) in LIBRARIES
        return own.get(f"_{name}", own.get(name, UNKNOWN)) if is_stored else UNKNOWN
    if name in own:
        return own[name]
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
    return UNKNOWN if definer_of(type(found), "__get__") is not None else found


def as_dict(value: Any) -> dict[Any, Any]:
    """What a dict holds, or nothing. A plain dict is not copied, so do not change it."""
    if type(value) is dict:
        return value
    return dict(dict.items(value)) if issubclass(type(value), dict) else {}


def items_of(value: Any, most: int | None = None) -> list[Any] | None:
    """The items of a list, tuple or deque. A plain list is not copied, so do not change it."""
    if type(value) is list and most is None:
        return value
    for cls in (list, tuple, deque):
        if issubclass(type(value), cls):
            return list(islice(cls.__iter__(value), most))
    return None


def sizes_in(value: Any) -> Shape | None:
    """A shape however it was written: `4`, `[4, 2]`, or `((4, 2),)` as `*args` holds it."""
    items = [value] if type(value) is int else items_of(value)
    if items is not None and len(items) == 1 and items_of(items[0]) is not None:
        items = items_of(items[0])
    if items is None or not all(type(item) is int for item in items):
        return None
    return tuple(items)
