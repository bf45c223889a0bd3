"""Notice when something that an env has returned changes afterwards."""

from collections import deque
from typing import Any

import numpy as np
import torch

from tdtutor.checks.env.moments import Moment, When
from tdtutor.records import Finding, KeyPath, as_key

_RECENT = 3


class SharedBuffers:
    """Holds the latest outputs beside copies, and the first, in case buffers take turns."""

    def __init__(self) -> None:
        self.findings: dict[KeyPath, Finding] = {}
        self._first: list[tuple[Moment, dict[KeyPath, Any]]] = []
        self._recent: deque[tuple[Moment, dict[KeyPath, Any]]] = deque(maxlen=_RECENT)

    def see(self, moment: Moment, leaves: dict[KeyPath, Any]) -> None:
        for earlier, copies in (*self._first, *self._recent):
            now = earlier.read()
            for path, copy in copies.items():
                if path not in self.findings and not _is_unchanged(now.get(path), copy):
                    in_place = _content(copy.original) != copy.content
                    self.findings[path] = _finding(path, copy, earlier.when, moment.when, in_place)
        copies = {path: _Copy(value) for path, value in leaves.items() if _can_copy(value)}
        (self._first if len(self._first) < 2 else self._recent).append((moment, copies))


class _Copy:
    def __init__(self, value: Any) -> None:
        self.original = value
        self.content = _content(value)


def _can_copy(value: object) -> bool:
    if isinstance(value, torch.Tensor):
        return value.layout is torch.strided and not (value.is_nested or value.is_meta)
    if isinstance(value, list):
        return all(isinstance(item, int | float | np.generic) for item in value)
    return isinstance(value, np.ndarray | np.generic | int | float)


def _content(value: Any) -> bytes:
    """Bytes, so that NaN equals NaN."""
    if isinstance(value, torch.Tensor):
        fresh = torch.empty(value.shape, dtype=value.dtype, device="cpu").copy_(value.detach())
        return fresh.view(-1).view(torch.uint8).numpy().tobytes() if fresh.numel() else b""
    return np.asarray(value).tobytes()


def _is_unchanged(value: object, copy: _Copy) -> bool:
    return not _can_copy(value) or _content(value) == copy.content


def _finding(path: KeyPath, copy: _Copy, returned: When, changed: When, in_place: bool) -> Finding:
    key = as_key(path)
    if in_place:
        method = "clone" if isinstance(copy.original, torch.Tensor) else "copy"
        how = "the env hands out its own buffer and later changes it in place"
        fix = f"Return a `.{method}()` of the buffer for `{key}`, from both reset and step."
    else:
        how = "the env hands out the same container again, with new contents"
        fix = "Build a new dict or TensorDict on every reset and step."
    return Finding(
        cause=f"What {returned} returned for `{key}` was overwritten by {changed}: {how}. "
        "Stored steps share that memory, so they all end up showing the latest value.",
        fix=fix,
        lesson="aliasing",
        key=key,
        step=changed.step,
        expected="a value of its own on each step",
        actual="a buffer shared between steps",
    )
