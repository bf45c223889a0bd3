"""Compare each leaf's shape, dtype and presence with its spec or, with none, with itself."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from tdtutor.checks.env.moments import Moment, When
from tdtutor.layout.describing import lineup_of
from tdtutor.layout.specs import misfits
from tdtutor.records import Finding, KeyPath, Lineup, as_key


@dataclass(slots=True)
class _Drift:
    expected: str
    actual: str
    reference: When | None  # where the expected form was seen, if no spec declares it
    picture: Lineup | None
    times: list[When] = field(default_factory=list)
    actuals: set[str] = field(default_factory=set)


class Forms:
    def __init__(self, declaration: str) -> None:
        self._declaration = declaration  # "spec" or "space"
        self._drifts: dict[tuple[KeyPath, str], _Drift] = {}
        self._first_seen: dict[KeyPath, tuple[Any, When]] = {}
        self._chances: dict[KeyPath, int] = {}

    def see(self, moment: Moment, leaves: dict[KeyPath, Any]) -> None:
        when, specs = moment.when, {**moment.optional, **moment.required}
        for path in {**moment.required, **leaves}:
            self._chances[path] = self._chances.get(path, 0) + 1
            if path not in leaves:
                self._note(path, "missing", when, _Drift("present", "missing", None, None))
                continue
            leaf, spec, reference = leaves[path], specs.get(path), None
            if path not in specs:
                spec, reference = self._first_seen.setdefault(path, (leaf, when))
                if path[:1] != moment.free:
                    absent = f"not in the {self._declaration}"
                    self._note(path, "undeclared", when, _Drift(absent, "present", None, None))
                elif not isinstance(leaf, np.ndarray | torch.Tensor):
                    continue  # Lists in an info dict are free to grow.
            for aspect, actual, expected in misfits(leaf, spec):
                drift = _Drift(expected, actual, reference, None)
                if aspect == "shape" and (path, aspect) not in self._drifts:
                    labels = [str(reference or self._declaration), str(when)]
                    drift.picture = lineup_of(
                        [_under(path, spec), _under(path, leaf)], labels=labels
                    )
                self._note(path, aspect, when, drift)

    def findings(self) -> list[Finding]:
        return [self._finding(path, kind, drift) for (path, kind), drift in self._drifts.items()]

    def _note(self, path: KeyPath, kind: str, when: When, seen: _Drift) -> None:
        drift = self._drifts.setdefault((path, kind), seen)
        drift.times.append(when)
        drift.actuals.add(seen.actual)

    def _finding(self, path: KeyPath, kind: str, drift: _Drift) -> Finding:
        key, first, spec = as_key(path), drift.times[0], self._declaration
        expected, actual, rule = drift.expected, drift.actual, f"spec/env-{kind}"
        source = f"{drift.reference} gave" if drift.reference else f"its {spec} declares"
        if kind == "missing":
            cause = f"`{key}` is missing at {first}, but the env's {spec} declares it."
            fix = f"Return `{key}` every time. Where it has no value, return a flag beside it "
            fix += "that says so."
        elif kind == "undeclared":
            cause = f"The env returns `{key}` at {first}, but no {spec} declares it, so buffers "
            cause += f"built from the {spec} have no place for it."
            fix = f"Add `{key}` to the observation {spec} and return it every time, or drop it."
        elif kind == "dtype":
            cause = f"`{key}` is {actual} at {first}, but {source} {expected}."
            fix = f"Build `{key}` as {expected} in the env."
            if actual.startswith("float") and not expected.startswith("float"):
                fix = f"Check whether `{key}` can hold fractions, which a cast would cut off."
        else:
            cause = f"`{key}` has shape {actual} at {first}, but {source} {expected}."
            fix = f"Check which of the two is meant: the {spec}, or what the env builds."
            if len(drift.times) < self._chances[path] or len(drift.actuals) > 1:
                rule = "rollout/env-shape-changes"
                fix = (
                    f"Check what builds `{key}` at that moment. It must have one shape throughout."
                )
        if kind != "undeclared":
            cause += _pattern(drift.times, self._chances[path])
        return Finding(
            cause,
            fix,
            key=key,
            expected=expected,
            actual=actual,
            picture=drift.picture,
            step=first.step,
            rule=rule,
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


def _under(path: KeyPath, leaf: Any) -> Any:
    for key in reversed(path):
        leaf = {key: leaf}
    return leaf
