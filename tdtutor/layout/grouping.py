"""Sort entries into groups that share a layout, so that only one of each group is described.

It goes leaf by leaf across all entries, which keeps the loops over entries out of Python.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain
from operator import attrgetter, countOf, itemgetter
from typing import Any

from tdtutor.adapters.objects import is_a
from tdtutor.adapters.tensordict import BATCH_SIZE, ENTRIES
from tdtutor.layout.walking import Budget

_DEEPEST = 6
_PLAIN = frozenset({str, int, float, bool, type(None)})
_SHAPE, _DTYPE, _DEVICE, _IS_CPU = map(attrgetter, ("shape", "dtype", "device", "is_cpu"))
_BATCH_SIZE, _ENTRIES = attrgetter(BATCH_SIZE), attrgetter(ENTRIES)
_Facts = list[Sequence[object]]  # each holds one fact, such as a shape, for every entry


def alike_groups(values: Sequence[Any], only: str | None, budget: Budget) -> list[Sequence[int]]:
    """Positions whose values surely share a layout. With `only`, other keys' tensors may differ."""
    return _grouped(_differences(values, only, budget, 0), len(values))


def _grouped(facts: _Facts, total: int) -> list[Sequence[int]]:
    """The positions that agree on every fact."""
    if not facts:
        return [range(total)] if total else []
    groups: dict[object, list[int]] = defaultdict(list)
    for at, key in enumerate(facts[0] if len(facts) == 1 else zip(*facts, strict=True)):
        groups[key].append(at)
    return list(groups.values())


def _differences(values: Sequence[Any], only: str | None, budget: Budget, depth: int) -> _Facts:
    """The facts on which values differ. Only exact library types are read, never a subclass."""
    if len(values) < 2:
        return []
    if depth > _DEEPEST:
        return _identities(values)
    if kinds := _varying(values, type):
        return _within_groups(kinds, values, only, budget, depth)
    cls = type(values[0])
    if cls in _PLAIN:
        return []
    if cls is getattr(sys.modules.get("torch"), "Tensor", None):
        try:
            devices = [] if all(map(_IS_CPU, values)) else _varying(values, _DEVICE)
            return devices + _varying(values, _SHAPE) + _varying(values, _DTYPE)
        except RuntimeError:  # a nested tensor has no shape
            return _identities(values)
    if cls is getattr(sys.modules.get("numpy"), "ndarray", None):
        return _varying(values, _SHAPE) + _varying(values, _DTYPE)
    if cls is list and _PLAIN.issuperset(map(type, chain.from_iterable(values))):
        return _varying(values, len)
    if cls is getattr(sys.modules.get("tensordict"), "TensorDict", None):
        entries = list(map(_ENTRIES, values))
        if set(map(type, entries)) == {dict}:
            return _varying(values, _BATCH_SIZE) + _within(entries, only, budget, depth)
    elif cls is tuple or (cls is dict and {str}.issuperset(map(type, chain.from_iterable(values)))):
        return _within(values, only, budget, depth)
    return _identities(values)


def _within(containers: Sequence[Any], only: str | None, budget: Budget, depth: int) -> _Facts:
    first, facts = containers[0], []
    if keys := _varying(containers, len if type(first) is tuple else tuple):
        return _within_groups(keys, containers, only, budget, depth)
    if not budget.allows(first, len(first)):
        return _identities(containers)
    for name in range(len(first)) if type(first) is tuple else first:
        if only in (None, name) or not is_a(first[name], "Tensor"):
            children = list(map(itemgetter(name), containers))
            facts += _differences(children, None if name == only else only, budget, depth + 1)
    return facts


def _identities(values: Sequence[Any]) -> _Facts:
    """Where nothing else is known, a value is only like itself."""
    return [list(map(id, values))]


def _varying(values: Sequence[Any], read: Callable[[Any], object]) -> _Facts:
    is_uniform = countOf(map(read, values), read(values[0])) == len(values)
    return [] if is_uniform else [list(map(read, values))]


def _within_groups(
    facts: _Facts, values: Sequence[Any], only: str | None, budget: Budget, depth: int
) -> _Facts:
    leaders = [0] * len(values)
    for group in _grouped(facts, len(values)):
        inner = _differences([values[at] for at in group], only, budget, depth + 1)
        for alike in _grouped(inner, len(group)):
            for at in alike:
                leaders[group[at]] = group[alike[0]]
    return [leaders]
