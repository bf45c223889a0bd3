"""Notice the first NaN, and the first value outside its spec's bounds."""

from typing import Any

import numpy as np

from tdtutor.checks.env.moments import Moment, numbers_in
from tdtutor.layout.specs import out_of_bounds
from tdtutor.records import Finding, KeyPath, as_key


class Values:
    def __init__(self, declaration: str) -> None:
        self._declaration = declaration  # "spec" or "space"
        self._findings: dict[tuple[KeyPath, str], Finding] = {}

    def see(self, moment: Moment, leaves: dict[KeyPath, Any]) -> None:
        for path, spec in moment.required.items():
            numbers, key, when = numbers_in(leaves.get(path)), as_key(path), moment.when
            if numbers is None:
                continue
            if not np.isfinite(numbers).all():
                rule, expected = "nan/env", "finite numbers"
                actual = "NaN" if np.isnan(numbers).any() else "an infinity"
                cause = f"`{key}` holds {actual} at {when}. Training on it gives NaN."
                fix = f"Check what builds `{key}` there: a log, root or division of a state that "
                fix += "has left its range."
            elif misfit := out_of_bounds(_as_declared(numbers, spec), spec):
                rule, (_, actual, expected) = "spec/env-bounds", misfit
                cause = f"`{key}` has values {actual} at {when}, but its {self._declaration} "
                cause += f"allows {expected}."
                fix = "Check which is wrong, the bounds or what the env computes. Clipping would "
                fix += "hide it from this check and from the policy."
            else:
                continue
            finding = Finding(
                cause, fix, key=key, expected=expected, actual=actual, step=when.step, rule=rule
            )
            self._findings.setdefault((path, rule), finding)

    def findings(self) -> list[Finding]:
        return list(self._findings.values())


def _as_declared(numbers: np.ndarray, spec: Any) -> np.ndarray:
    """A float64 value at the very bound lies outside the same bound in float32."""
    is_narrower = numbers.dtype == np.float64 and str(getattr(spec, "dtype", "")).endswith(
        "float32"
    )
    return numbers.astype(np.float32) if is_narrower else numbers
