"""The one walk over nested containers, and the budget that keeps it linear."""

from collections.abc import Callable, Iterator
from math import inf
from typing import Any

from tdtutor.adapters.objects import UNKNOWN, is_a, items_of, state_of, type_name
from tdtutor.adapters.tensordict import is_tensordict
from tdtutor.layout.values import is_array, parts_of
from tdtutor.records import KeyPath

DEEPEST = 40
MOST_SEARCHED = 20_000  # values, in a search among the user's variables
_SPARE_VISITS, _VISITS_EARNED = 5_000, 4

Parts = dict[Any, Any] | list[Any] | None
# A path, the value there, its parent, and why it was not entered if it has parts.
Visit = tuple[KeyPath, Any, Any, str]


class Budget:
    """How many values a walk may visit: `most` in all, and only a few times each.

    A container met for the first time earns some more visits, and one met again spends them. So
    shared parts are walked wherever they occur, but dicts that refer to each other cannot make
    the work grow faster than the data.
    """

    def __init__(self, most: float = inf) -> None:
        self.left = most
        self.spare = _SPARE_VISITS
        self.seen: dict[int, object] = {}  # the container is kept so that its id is not reused

    def allows(self, container: object, size: int) -> bool:
        is_new = id(container) not in self.seen
        if size > self.left or (size > self.spare and not is_new):
            return False
        self.seen[id(container)] = container
        self.left -= size
        self.spare += _VISITS_EARNED * size if is_new else -size
        return True


def visits(value: object, parts: Callable[[Any], Parts], budget: Budget) -> Iterator[Visit]:
    """The value and all below it, each parent before its children."""
    levels: list[tuple[KeyPath, Any, Iterator[Any]]] = [((), None, iter([(None, value)]))]
    while levels:
        above, parent, children = levels[-1]
        for key, child in children:
            path = (*above, key if type(key) is str else _key_name(key)) if len(levels) > 1 else ()
            inner = parts(child)
            if not inner:
                yield path, child, parent, ""
            elif any(child is ancestor for _, ancestor, _ in levels):
                yield path, child, parent, "contains itself"
            elif len(path) > DEEPEST:
                yield path, child, parent, "nested too deep to draw"
            elif not budget.allows(child, len(inner)):
                yield path, child, parent, "not drawn again"
            else:
                yield path, child, parent, ""
                pairs = enumerate(inner) if isinstance(inner, list) else inner.items()
                levels.append((path, child, iter(list(pairs))))  # a thread may be adding to it
                break
        else:
            levels.pop()


def _key_name(key: Any) -> str:
    if type(key) is tuple:
        return f"({', '.join(map(_key_name, key))})"
    name = state_of(key).get("_name_") if is_a(key, "Enum") else preview(key)
    return name or type_name(key)


def preview(value: object) -> str:
    """A short `repr`, for builtins only: any other is the user's code, or holds an address."""
    if type(value) is str:
        return repr(value if len(value) <= 40 else value[:39] + "…")
    if type(value) is float:
        return f"{value:.4g}"
    if type(value) is bool or (type(value) is int and value.bit_length() <= 64):
        return repr(value)
    return ""


def parts_or_items(value: Any) -> Parts:
    return parts_of(value) or items_of(value)


def walk(
    value: object, sequences: bool = False, budget: Budget | None = None
) -> Iterator[tuple[KeyPath, Any]]:
    """Everything below a container, with its path. `sequences` enters lists and tuples too."""
    found = visits(
        value, parts_or_items if sequences else parts_of, budget or Budget(MOST_SEARCHED)
    )
    return ((path, child) for path, child, _, _ in found if path)


def leaves_of(value: object, sequences: bool = False) -> dict[KeyPath, Any]:
    parts = parts_or_items if sequences else parts_of
    return {path: child for path, child in walk(value, sequences) if not parts(child)}


def lookup(value: Any, path: KeyPath) -> Any:
    """The value at a path, or UNKNOWN. A position in a list or tuple is written as a string."""
    for key in path:
        parts = parts_or_items(value) or {}
        if isinstance(parts, list):
            value = parts[int(key)] if key.isdecimal() and int(key) < len(parts) else UNKNOWN
        else:
            value = parts.get(key, UNKNOWN)
    return value


def holds_arrays(value: object) -> bool:
    """Whether this is batch data: an array, a TensorDict, or a container with one inside."""
    found = visits(value, lambda each: parts_of(each) or items_of(each, 20), Budget(2_000))
    return any(is_array(each) or is_tensordict(each) for _, each, _, _ in found)


def is_small(value: object, most: int = 2_000) -> bool:
    """Whether everything in it can be visited within so many steps."""
    return not any(
        cut == "not drawn again" for *_, cut in visits(value, parts_or_items, Budget(most))
    )
