"""Notice when something that an env has returned changes afterwards."""

from collections import deque
from typing import Any

import numpy as np
import torch

from tdtutor.checks.env.moments import Moment, When, numbers_in
from tdtutor.records import Finding, KeyPath, as_key

_RECENT = 3


class SharedBuffers:
    """Holds the latest outputs beside copies, and the first, in case buffers take turns."""

    def __init__(self) -> None:
        self._findings: dict[KeyPath, Finding] = {}
        self._first: list[tuple[Moment, dict[KeyPath, Any]]] = []
        self._recent: deque[tuple[Moment, dict[KeyPath, Any]]] = deque(maxlen=_RECENT)

    def see(self, moment: Moment, leaves: dict[KeyPath, Any]) -> None:
        for earlier, copies in (*self._first, *self._recent):
            now = earlier.read()
            for path, copy in copies.items():
                if path not in self._findings and _content(now.get(path)) not in (
                    None,
                    copy.content,
                ):
                    in_place = _content(copy.original) != copy.content
                    self._findings[path] = _finding(path, copy, earlier.when, moment.when, in_place)
        copies = {path: copy for path, value in leaves.items() if (copy := _Copy(value)).content}
        (self._first if len(self._first) < 2 else self._recent).append((moment, copies))

    def findings(self) -> list[Finding]:
        return list(self._findings.values())


class _Copy:
    def __init__(self, value: Any) -> None:
        self.original = value
        self.content = _content(value)


def _content(value: Any) -> bytes | None:
    """Bytes, so that NaN equals NaN."""
    is_flat_list = isinstance(value, list) and all(map(np.isscalar, value))
    numbers = numbers_in(np.array(value) if is_flat_list else value)
    return None if numbers is None else numbers.tobytes()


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
        rule="alias/env-buffer",
        key=key,
        step=changed.step,
        expected="a value of its own on each step",
        actual="a buffer shared between steps",
    )
