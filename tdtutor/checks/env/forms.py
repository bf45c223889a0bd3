"""Compare each leaf's shape, dtype and presence with its spec or, with none, with itself."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch

from tdtutor.checks.env.moments import Form, Moment, When, form_of
from tdtutor.layout.describing import lineup_of
from tdtutor.records import Finding, KeyPath, Lineup, as_key

Kind = Literal["shape", "dtype", "missing", "undeclared"]


@dataclass(slots=True)
class _Drift:
    expected: Form
    actual: Form
    reference: When | None  # where the expected form was seen, if no spec declares it
    times: list[When] = field(default_factory=list)
    actuals: set[Form] = field(default_factory=set)


class Forms:
    def __init__(self, declaration: str) -> None:
        self._declaration = declaration  # "spec" or "space"
        self._drifts: dict[tuple[KeyPath, Kind], _Drift] = {}
        self._first_seen: dict[KeyPath, tuple[Form, When]] = {}
        self._chances: dict[KeyPath, int] = {}

    def see(self, moment: Moment, leaves: dict[KeyPath, Any]) -> None:
        when = moment.when
        for path in {**moment.required, **leaves}:
            self._chances[path] = self._chances.get(path, 0) + 1
            expected = moment.required.get(path) or moment.optional.get(path)
            if path not in leaves:
                self._note(path, "missing", when, moment.required[path], Form())
                continue
            actual, reference = form_of(leaves[path]), None
            if expected is None:
                expected, reference = self._first_seen.setdefault(path, (actual, when))
                if path[:1] != moment.free:
                    self._note(path, "undeclared", when, Form(), actual)
                elif not isinstance(leaves[path], np.ndarray | torch.Tensor):
                    continue  # Lists in an info dict are free to grow.
            if not expected.allows_shape(actual):
                self._note(path, "shape", when, expected, actual, reference)
            if not expected.allows_dtype(actual):
                self._note(path, "dtype", when, expected, actual, reference)

    def findings(self) -> list[Finding]:
        return [self._finding(path, kind, drift) for (path, kind), drift in self._drifts.items()]

    def _note(
        self,
        path: KeyPath,
        kind: Kind,
        when: When,
        expected: Form,
        actual: Form,
        reference: When | None = None,
    ) -> None:
        drift = self._drifts.setdefault((path, kind), _Drift(expected, actual, reference))
        drift.times.append(when)
        drift.actuals.add(actual)

    def _finding(self, path: KeyPath, kind: Kind, drift: _Drift) -> Finding:
        key, first, spec = as_key(path), drift.times[0], self._declaration
        is_constant = len(drift.times) == self._chances[path] and len(drift.actuals) == 1
        source = f"{drift.reference} gave" if drift.reference else f"its {spec} declares"
        lesson, picture = "env_specs", None
        if kind == "missing":
            expected, actual = "present", "missing"
            cause = f"`{key}` is missing at {first}, but the env's {spec} declares it."
            fix = f"Return `{key}` every time, with a placeholder where it has no value, or "
            fix += f"take it out of the {spec}."
        elif kind == "undeclared":
            expected, actual = f"not in the {spec}", "present"
            cause = f"The env returns `{key}` at {first}, but no {spec} declares it, so buffers "
            cause += f"built from the {spec} have no place for it."
            fix = f"Add `{key}` to the observation {spec} and return it every time, or drop it."
        elif kind == "dtype":
            expected, actual = str(drift.expected.dtype), str(drift.actual.dtype)
            cause = f"`{key}` is {actual} at {first}, but {source} {expected}."
            fix = f"Cast `{key}` to {expected} where the env builds it"
            fix += f", or declare {actual} in the {spec}." if is_constant else "."
        else:
            expected, actual = (str(list(f.shape or ())) for f in (drift.expected, drift.actual))
            cause = f"`{key}` has shape {actual} at {first}, but {source} {expected}."
            fix = f"Return `{key}` with shape {expected} from every reset and step"
            fix += f", or declare {actual} in the {spec}." if is_constant else "."
            if not is_constant:
                lesson = "collector_stacking"
            picture = _picture(path, drift, str(drift.reference or spec))
        if kind != "undeclared":
            cause += _pattern(drift.times, self._chances[path])
        return Finding(
            cause, fix, lesson, key, None, expected, actual, picture=picture, step=first.step
        )


def _pattern(times: list[When], chances: int) -> str:
    if chances == 1:
        return ""
    if len(times) == chances:
        return " This happens on every reset and step."
    count = f"{len(times)} of {chances} outputs"
    if all(when.ends for when in times):
        return f" This happens only on a step that ends an episode ({count})."
    if all(when.is_reset for when in times):
        which = "a reset after an episode has ended" if times[0].step else "a reset"
        return f" This happens only on {which} ({count})."
    return f" This happens in {count}."


def _picture(path: KeyPath, drift: _Drift, reference: str) -> Lineup | None:
    entries = []
    for form in (drift.expected, drift.actual):
        if form.shape is None or any(size < 0 for size in form.shape):
            return None
        dtype = getattr(torch, form.dtype or drift.expected.dtype or "", torch.int64)
        entry: Any = torch.zeros((), dtype=dtype, device="cpu").expand(form.shape)
        for key in reversed(path):
            entry = {key: entry}
        entries.append(entry)
    return lineup_of(entries, labels=[reference, str(drift.times[0])])
