"""Which of the user's functions and classes a value leans on, and which have since been edited."""

import functools
import inspect
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from types import CodeType, FunctionType, MethodType
from typing import Any

from tdtutor.course.sources import fingerprints, source_of

MOST_VISITED = 2000
MOST_ITEMS = 50  # of one container

Namespace = dict[str, Any]


def definitions_behind(values: Iterable[Any], leaving_out: Collection[Any] = ()) -> list[Any]:
    """The named functions and classes that these values are, hold or mention, however indirectly.

    Only those of the notebook, or of the values' own modules, are followed.
    """
    pending = list(values)
    modules = {"__main__", *(_module_of(value) for value in pending)}
    seen = {id(value): value for value in leaving_out}
    found = []
    while pending and len(seen) < MOST_VISITED:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if _is_definition(value) and value.__module__ in modules and _is_top_level(value):
            found.append(value)
        pending += [part for part in _parts(value, modules) if type(part) not in (int, float, str)]
    return found


def edited_version(definition: Any) -> Any | None:
    """What the definition's name means now, if that is a definition with other code."""
    if not (_is_definition(definition) and _is_top_level(definition)):
        return None
    now: Any = _namespace(definition).get(definition.__name__)
    if now is definition or not _is_definition(now) or now.__qualname__ != definition.__qualname__:
        return None
    return now if fingerprint_of(now) != fingerprint_of(definition) else None


def with_latest_edits(variants: dict[str, Any]) -> dict[str, Any]:
    """Swap in the edited version of each variant that a dict captured before the edit.

    An old version stays where it may be meant: if it has been given a name of its own, if another
    variant is also a version of it, or if the variants use the new one too.
    """
    bare = [_unbound(variant) for variant in variants.values()]
    in_use = definitions_behind(variants.values())
    latest = dict(variants)
    for (name, variant), old in zip(variants.items(), bare, strict=True):
        new = edited_version(old)
        if new is None or any(used is new for used in in_use) or _has_own_name(old):
            continue
        if any(other is not old and edited_version(other) is new for other in bare):
            continue
        if isinstance(variant, functools.partial):
            new = functools.partial(new, *variant.args, **variant.keywords)
        latest[name] = new
    return latest


def outdated_names(definitions: Iterable[Any], variants: Iterable[Any]) -> list[str]:
    """The names that have been edited since, unless the edit is itself one of the variants."""
    compared = {id(_unbound(variant)) for variant in variants}
    edits = filter(None, map(edited_version, definitions))
    return sorted({new.__name__ for new in edits if id(new) not in compared})


def failed_edits(definitions: Iterable[Any], cells: Sequence[tuple[str, str]]) -> list[str]:
    """The names that still mean their old code, since the cell with their edit failed.

    `cells` are those that were run, oldest first, each as typed and as plain Python.
    """
    names = set()
    for definition in definitions:
        name = definition.__name__
        header = re.compile(rf"^(def|class) +{re.escape(name)}\b", re.MULTILINE)
        versions = [cell for cell in cells if header.search(cell[0])]
        if len(versions) < 2 or _namespace(definition).get(name) is not definition:
            continue
        typed, latest = versions[-1]
        if typed.lstrip().startswith("%%"):  # its Python is one string, which a magic runs
            continue
        in_use = fingerprint_of(definition) or ""
        if in_use not in fingerprints(latest) and any(
            in_use in fingerprints(earlier) for _, earlier in versions[:-1]
        ):
            names.add(name)
    return sorted(names)


def fingerprint_of(definition: Any) -> str | None:
    return next(fingerprints(source_of(definition) or ""), None)


def _is_definition(value: Any) -> bool:
    return type(value) is FunctionType or issubclass(type(value), type)


def _is_top_level(definition: Any) -> bool:
    return bool(definition.__qualname__.isidentifier())


def _unbound(variant: Any) -> Any:
    return variant.func if isinstance(variant, functools.partial) else variant


def _module_of(value: Any) -> str | None:
    value = _unbound(value)
    return value.__module__ if _is_definition(value) else None


def _namespace(definition: Any) -> Namespace:
    if type(definition) is FunctionType:
        return getattr(inspect.unwrap(definition), "__globals__", {})
    return getattr(sys.modules.get(definition.__module__), "__dict__", {})


def _has_own_name(definition: Any) -> bool:
    # IPython keeps results under names that start with an underscore.
    names = [name for name, value in _namespace(definition).items() if value is definition]
    return any(not name.startswith("_") for name in names)


def _parts(value: Any, modules: set[str | None]) -> Iterator[Any]:
    """What a value holds or mentions, read without running any of the user's code."""
    cls = type(value)
    if cls is FunctionType:
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # not assigned yet
                yield cell.cell_contents
        yield from (value.__defaults__, value.__kwdefaults__, vars(value).get("__wrapped__"))
        if value.__globals__.get("__name__") in modules:
            yield from map(value.__globals__.get, _names_in(value.__code__))
    elif issubclass(cls, type):
        if value.__module__ in modules:
            yield from (*value.__bases__, *vars(value).values())
    elif cls is functools.partial:
        yield from (value.func, value.args, value.keywords)
    elif cls is MethodType:
        yield from (value.__func__, value.__self__)
    elif cls in (staticmethod, classmethod, property):
        yield value.fget if cls is property else value.__func__
    elif cls in (dict, list, tuple):
        yield from islice(value.values() if cls is dict else value, MOST_ITEMS)
    elif cls.__module__ in modules:
        yield cls
        with suppress(AttributeError):  # it has slots
            yield object.__getattribute__(value, "__dict__")
    elif cls.__name__ == "_lru_cache_wrapper":
        yield value.__wrapped__


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
