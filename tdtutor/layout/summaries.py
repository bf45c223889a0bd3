"""Values as short text that is the same on every run and changes when the value does."""

import hashlib
import math
import re
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any

from tdtutor.layout.describing import DEEPEST, family_of
from tdtutor.render.outcomes import digest_mark
from tdtutor.render.plain import shape_text

DIGITS = 4
LONGEST = 600
LONGEST_LINE = 96
MOST_ELEMENTS = 200
CHUNK = 1 << 18  # elements converted at a time, so that a large tensor is never copied whole

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


class Summary:
    """Floats keep DIGITS significant digits, so that rounding noise is no change."""

    def __init__(self, value: object) -> None:
        self.has_nan = False
        self._ancestors: list[int] = []
        try:
            self.text = bounded(value if isinstance(value, str) else self._text(value))
        except Exception:  # a broken repr is no failure of the run
            self.text = f"a {type(value).__name__} that cannot be printed"

    def _text(self, value: Any) -> str:
        if id(value) in self._ancestors or len(self._ancestors) > DEEPEST:
            return "…"
        self._ancestors.append(id(value))
        text = self._text_by_family(value)
        self._ancestors.pop()
        return text

    def _text_by_family(self, value: Any) -> str:
        if isinstance(value, float):
            self.has_nan |= math.isnan(value)
            return _number(value)
        family = family_of(value)
        if family == "tensor":
            return self._tensor(value)
        if family == "array":
            return self._dense(value, value.dtype.name, value.strides)
        if family == "non_tensor":
            return self._text(value.tolist())
        if family == "lazy":
            return _joined("lazy stack [", [self._text(td) for td in value.tensordicts], "]")
        if family in ("tensordict", "tensorclass"):
            opening = f"{type(value).__name__} {shape_text(value.batch_size)} {{"
            return _joined(opening, sorted(self._pairs(value)), "}")
        if family in ("dict", "user_dict"):
            return _joined("{", self._pairs(value), "}")
        if family == "sequence":
            opening, closing = "[]" if isinstance(value, list) else "()"
            return _joined(opening, [self._text(item) for item in value], closing)
        if isinstance(value, set | frozenset):
            return _joined("{", sorted(self._text(item) for item in value), "}")
        if is_dataclass(value) and not isinstance(value, type):
            parts = [f"{f.name}={self._text(getattr(value, f.name))}" for f in fields(value)]
            return _joined(f"{type(value).__name__}(", parts, ")")
        return repr(value)

    def _pairs(self, mapping: Any) -> list[str]:
        return [f"{key}: {self._text(item)}" for key, item in mapping.items()]

    def _tensor(self, tensor: Any) -> str:
        if tensor.is_nested:
            return _joined("nested [", [self._text(part) for part in tensor.unbind()], "]")
        dtype = str(tensor.dtype).removeprefix("torch.")
        if tensor.is_meta:
            return f"{dtype} {shape_text(tensor.shape)} on meta"
        tensor = tensor.detach()
        if "sparse" in str(tensor.layout) and tensor.numel() > MOST_ELEMENTS:
            sparse = tensor.to_sparse_coo().coalesce()
            parts = self._pairs({"indices": sparse.indices(), "values": sparse.values()})
            return _joined(f"sparse {shape_text(tensor.shape)} {{", parts, "}")
        dense = tensor.to_dense()
        return self._dense(dense, dtype, dense.stride())

    def _dense(self, array: Any, dtype: str, strides: tuple[int, ...]) -> str:
        """A tensor or a numpy array: all of its values, or the first few and a digest."""
        import numpy as np

        label = f"({dtype}, shape {shape_text(array.shape)})"
        if math.prod(array.shape) <= MOST_ELEMENTS or dtype == "object":
            return f"{self._text(array.tolist())} {label}"
        first = [array[np.unravel_index(at, array.shape)].item() for at in range(6)]
        # An expanded axis repeats one slice, and may be far larger than memory.
        stored = array[tuple(slice(None if stride else 1) for stride in strides)]
        digest = hashlib.sha256()
        for chunk in _chunks(stored):
            if chunk.dtype.kind in "fc":
                self.has_nan |= bool(np.isnan(chunk).any())
            if chunk.dtype.kind == "f":
                fraction, exponent = np.frexp(chunk)
                chunk = np.ldexp(fraction.round(DIGITS), exponent) + 0.0
            digest.update(chunk.tobytes())
        return f"{self._text(first)[:-1]}, …] {label}{digest_mark(digest.hexdigest())}"


def summary_of(value: object) -> str:
    return Summary(value).text


def literal_of(value: object) -> str:
    """The summary, with a string in quotes."""
    return bounded(repr(value)) if isinstance(value, str) else summary_of(value)


def without_addresses(text: str) -> str:
    return _ADDRESS.sub("", text)


def bounded(text: str, longest: int = LONGEST) -> str:
    """A cut text ends with a digest of the whole, so a change in the cut part still shows."""
    text = without_addresses(text)
    if len(text) <= longest:
        return text
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()
    return f"{text[:longest]}… [cut;{digest_mark(digest)}]"


def message_of(error: BaseException) -> str:
    try:
        message = str(error).strip()
    except Exception:
        return "(its message cannot be printed)"
    # An error from a worker process quotes its traceback, which ends with what went wrong.
    before, quoted, traceback = message.partition("Traceback (most recent call last):")
    if quoted:
        last = re.split(r"\n  .*(?=\n\S)", traceback)[-1]
        message = before.removesuffix("Original ").rstrip() + last
    return bounded(message.strip())


def _chunks(array: Any) -> Iterator[Any]:
    """The elements in order, as numpy arrays of at most CHUNK elements."""
    size = math.prod(array.shape)
    if size > CHUNK and size // len(array) > CHUNK:
        for row in array:
            yield from _chunks(row)
    elif size > CHUNK:
        rows = CHUNK // (size // len(array))
        for start in range(0, len(array), rows):
            yield from _chunks(array[start : start + rows])
    elif family_of(array) == "tensor":
        yield (array.cpu().double() if array.is_floating_point() else array).numpy(force=True)
    else:
        yield array


def _joined(opening: str, parts: list[str], closing: str) -> str:
    flat = opening + ", ".join(parts) + closing
    if "\n" not in flat and (len(flat) <= LONGEST_LINE or all(len(p) < 16 for p in parts)):
        return flat
    body = "".join("\n  " + part.replace("\n", "\n  ") for part in parts)
    return f"{opening}{body}\n{closing}"


def _number(value: float) -> str:
    rounded = float(f"{value:.{DIGITS}g}") + 0.0  # adding zero drops the sign of -0.0
    return repr(float(value) + 0.0 if value.is_integer() else rounded)
