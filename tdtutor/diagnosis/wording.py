"""Put names, keys and layouts into words."""

import ast
from collections.abc import Iterable, Sequence

from tdtutor.adapters.objects import UNKNOWN, is_a, items_of, type_name
from tdtutor.adapters.tensordict import is_tensordict
from tdtutor.layout.values import dtype_of, is_array, shape_of
from tdtutor.records import KeyPath, Mismatch
from tdtutor.render.plain import noun_for, shape_text

_LONGEST_CODE, _LONGEST_QUOTE = 90, 170
_KINDS = {"int": "an int", "float": "a float", "str": "a str"}


def source_of(node: ast.AST) -> str:
    return ast.unparse(node).replace("'", '"')


def code(source: str | ast.AST) -> str:
    text = (source if isinstance(source, str) else source_of(source)).replace("`", "'")
    return f"`{text if len(text) <= _LONGEST_CODE else text[: _LONGEST_CODE - 1] + '…'}`"


def quoted(message: str) -> str:
    """A library's own words, on one line."""
    text = " ".join(message.replace("`", "'").split()).rstrip(".")
    return f"“{text if len(text) <= _LONGEST_QUOTE else text[: _LONGEST_QUOTE - 1] + '…'}”"


def key_source(path: KeyPath) -> str:
    """A key as one would type it."""
    parts = ", ".join(f'"{part}"' for part in path)
    return parts if len(path) == 1 else f"({parts})"


def key_code(path: KeyPath) -> str:
    return code(key_source(path))


def field_words(path: KeyPath) -> str:
    """A key, or a position in a tuple."""
    is_position = all(part.isdigit() for part in path)
    return "" if not path else f"item {'.'.join(path)}" if is_position else key_code(path)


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
    return f"{'an' if name[:1] in 'aeioAEIO' else 'a'} {name}"


def mismatch_words(subject: str, mismatch: Mismatch, noun: str = "entry") -> str:
    """One disagreement as a sentence. `subject` names what disagrees."""
    odd, agreeing = f"{noun} {mismatch.entry}", mismatch.total - mismatch.differing
    rest = f"{noun} {mismatch.reference}"
    if mismatch.has_majority:
        rest = f"{agreeing} of the {mismatch.total}" if mismatch.differing > 1 else "all the others"
    verbs = {"presence": "is", "kind": "is", "device": "is on device"}
    verb = verbs.get(mismatch.aspect, f"has {mismatch.aspect}")
    actual, expected = (_KINDS.get(text, text) for text in (mismatch.actual, mismatch.expected))
    return f"{subject} {verb} {actual} in {odd}, but {expected} in {rest}."
