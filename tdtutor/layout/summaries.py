"""Values as short text that is the same on every run and changes when the value does."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any

from tdtutor.layout.describing import DEEPEST, family_of
from tdtutor.render.plain import shape_text

DIGITS = 4
LONGEST = 600
LONGEST_LINE = 96
MOST_ELEMENTS = 200

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def summary_of(value: object) -> str:
    """Floats keep DIGITS significant digits, so that rounding noise is no change."""
    try:
        return bounded(value if isinstance(value, str) else _text(value, ()))
    except Exception:  # a broken repr is no failure of the run
        return f"a {type(value).__name__} that cannot be printed"


def bounded(text: str, longest: int = LONGEST) -> str:
    """A cut text ends with a digest of the whole, so a change in the cut part still shows."""
    text = _ADDRESS.sub("", text)
    if len(text) <= longest:
        return text
    return f"{text[:longest]}… [cut; digest {_digest(text.encode(errors='replace'))}]"


def message_of(error: BaseException) -> str:
    try:
        return bounded(str(error).strip())
    except Exception:
        return "(its message cannot be printed)"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:8]


def _text(value: Any, ancestors: tuple[int, ...]) -> str:
    if id(value) in ancestors or len(ancestors) > DEEPEST:
        return "…"
    inside = (*ancestors, id(value))
    family = family_of(value)
    if isinstance(value, float):
        return _number(value)
    if family == "tensor":
        return _tensor(value, inside)
    if family == "array":
        return _array(value, value.dtype.name, inside)
    if family == "non_tensor":
        return _text(value.tolist(), inside)
    if family == "lazy":
        return _joined("lazy stack [", [_text(td, inside) for td in value.tensordicts], "]")
    if family in ("tensordict", "tensorclass"):
        opening = f"{type(value).__name__} {shape_text(value.batch_size)} {{"
        return _joined(opening, sorted(_pairs(value, inside)), "}")
    if family in ("dict", "user_dict"):
        return _joined("{", list(_pairs(value, inside)), "}")
    if family == "sequence":
        opening, closing = "[]" if isinstance(value, list) else "()"
        return _joined(opening, [_text(item, inside) for item in value], closing)
    if isinstance(value, set | frozenset):
        return _joined("{", sorted(_text(item, inside) for item in value), "}")
    if is_dataclass(value) and not isinstance(value, type):
        parts = [f"{f.name}={_text(getattr(value, f.name), inside)}" for f in fields(value)]
        return _joined(f"{type(value).__name__}(", parts, ")")
    return repr(value)


def _pairs(mapping: Any, inside: tuple[int, ...]) -> Iterator[str]:
    for key, item in mapping.items():
        yield f"{key}: {_text(item, inside)}"


def _joined(opening: str, parts: list[str], closing: str) -> str:
    flat = opening + ", ".join(parts) + closing
    if "\n" not in flat and (len(flat) <= LONGEST_LINE or all(len(p) < 16 for p in parts)):
        return flat
    body = "".join("\n  " + part.replace("\n", "\n  ") for part in parts)
    return f"{opening}{body}\n{closing}"


def _number(value: float) -> str:
    rounded = float(f"{value:.{DIGITS}g}") + 0.0  # adding zero drops the sign of -0.0
    return repr(float(value) + 0.0 if value.is_integer() else rounded)


def _tensor(tensor: Any, inside: tuple[int, ...]) -> str:
    if tensor.is_nested:
        return _joined("nested [", [_text(part, inside) for part in tensor.unbind()], "]")
    dtype = str(tensor.dtype).removeprefix("torch.")
    if tensor.is_meta:
        return f"{dtype} {shape_text(tensor.shape)} on meta"
    dense = tensor.detach().to_dense().resolve_conj().cpu()
    return _array((dense.double() if dense.is_floating_point() else dense).numpy(), dtype, inside)


def _array(array: Any, dtype: str, inside: tuple[int, ...]) -> str:
    import numpy as np

    label = f"({dtype}, shape {shape_text(array.shape)})"
    if array.size <= MOST_ELEMENTS or array.dtype.hasobject:
        return f"{_text(array.tolist(), inside)} {label}"
    start = _text(array.ravel()[:6].tolist(), inside)[:-1]
    if array.dtype.kind == "f":
        fraction, exponent = np.frexp(array)
        array = np.ldexp(fraction.round(DIGITS), exponent) + 0.0
    return f"{start}, …] {label} digest {_digest(array.tobytes())}"
