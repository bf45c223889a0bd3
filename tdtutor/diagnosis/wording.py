"""Put names, shapes and findings into words."""

import ast
from collections.abc import Iterable, Sequence
from typing import Any

from tdtutor.diagnosis.values import (
    UNKNOWN,
    dtype_of,
    is_a,
    is_array,
    is_tensordict,
    items_of,
    shape_of,
    type_name,
)
from tdtutor.records import Finding, KeyPath
from tdtutor.render.plain import noun_for, shape_text

LONGEST = 600  # characters of cause and fix together
_LONGEST_CODE = 90


def finding(cause: str, fix: str, lesson: str | None, *, extras: Any = (), **facts: Any) -> Finding:
    """A finding within the length limit. Each of `extras` joins the cause if there is room."""
    fix = _clip(fix, max(LONGEST // 2, LONGEST - len(cause) - 1))
    room = LONGEST - len(fix) - 1
    cause = _clip(cause[:1].upper() + cause[1:], room)
    for extra in extras:
        if extra and extra not in cause and len(cause) + 1 + len(extra) <= room:
            cause += f" {extra}"
    return Finding(cause=cause, fix=fix, lesson=lesson, **facts)


def _clip(text: str, room: int) -> str:
    if len(text) <= room:
        return text
    text = text[: room - 2]
    return text + "…" + "`" * (text.count("`") % 2)


def code(source: str | ast.AST) -> str:
    text = source if isinstance(source, str) else ast.unparse(source).replace("'", '"')
    text = text.replace("`", "'")
    return f"`{text if len(text) <= _LONGEST_CODE else text[: _LONGEST_CODE - 1] + '…'}`"


def key_source(path: KeyPath) -> str:
    """A key as one would type it."""
    quoted = ", ".join(f'"{part}"' for part in path)
    return quoted if len(path) == 1 else f"({quoted})"


def key_code(path: KeyPath) -> str:
    return code(key_source(path))


def keys_code(paths: Iterable[KeyPath], most: int = 6) -> str:
    return listing([key_code(path) for path in paths], most) or "no keys"


def listing(parts: Sequence[str], most: int = 6) -> str:
    if len(parts) > most:
        parts = [*parts[:most], f"{len(parts) - most} more"]
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else "".join(parts)


def count(number: int, noun: str) -> str:
    """With no thousands separator, so that a size reads as it does in a shape."""
    return f"{number} {noun_for(number, noun)}"


def shape_words(value: object) -> str:
    return shape_text(shape_of(value) or ())


def describe(value: object) -> str:
    """A value's layout in a few words, never its contents."""
    if value is None or value is UNKNOWN:
        return "None" if value is None else "unknown"
    if is_tensordict(value):
        return f"a {type_name(value)} of batch size {shape_words(value)}"
    if is_a(value, "ndarray"):
        return f"a numpy array, {dtype_of(value)} {shape_words(value)}"
    if is_array(value) and shape_of(value) is not None:
        return f"{dtype_of(value)} {shape_words(value)}"
    if (items := items_of(value)) is not None:
        return f"a {type_name(value)} of {count(len(items), 'item')}"
    name = type_name(value)
    return f"{'an' if name[0] in 'aeioAEIO' else 'a'} {name}"
