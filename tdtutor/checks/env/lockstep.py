"""Notice sub-envs that draw the same random numbers, and so collect the same experience."""

from collections import defaultdict
from typing import Any

import numpy as np

from tdtutor.checks.env.moments import Moment, numbers_in
from tdtutor.records import Finding, KeyPath, as_key

_FEWEST_GAPS = 3
_FIRST_STEPS = 12
_FIX = (
    "Check where each sub-env's random generator is seeded. Each needs a seed of its own, once: "
    "not a constant, and not again on every reset."
)


class Lockstep:
    def __init__(self) -> None:
        self._generators: tuple[str, ...] = ()
        self._starts: dict[int, list[np.ndarray]] = defaultdict(list)
        self._first_steps: dict[KeyPath, list[np.ndarray]] = defaultdict(list)

    def see(self, moment: Moment, leaves: dict[KeyPath, Any]) -> None:
        self._generators = self._generators or moment.generators
        rows = len(self._starts) or len(moment.starts)
        floats = {
            path: numbers
            for path in (moment.required if rows > 1 else ())
            if (numbers := numbers_in(leaves.get(path))) is not None
            and numbers.dtype.kind == "f"
            and numbers.shape[:1] == (rows,)
        }
        for row in np.flatnonzero(moment.starts).tolist():
            state = [each[row].ravel() for path, each in floats.items() if path[-1] != "reward"]
            self._starts[row].append(np.concatenate([[], *state]))
        if not moment.when.is_reset and moment.when.step <= _FIRST_STEPS:
            for path, numbers in floats.items():
                self._first_steps[path].append(numbers)

    def findings(self) -> list[Finding]:
        cause = self._shared_generator() or self._shared_starts() or self._shared_noise()
        if not cause:
            return []
        return [Finding(f"Sub-envs move in step. {cause}", _FIX, step=0, rule="env/lockstep")]

    def _shared_generator(self) -> str:
        for row, state in enumerate(self._generators):
            if (first := self._generators.index(state)) != row:
                return f"The `np_random` of sub-envs {first} and {row} are in the same state."
        return ""

    def _shared_starts(self) -> str:
        for row in range(1, len(self._starts)):
            pairs = list(zip(self._starts[row - 1], self._starts[row], strict=False))
            if len({start.shape for pair in pairs for start in pair}) != 1:
                continue
            one, other = np.stack(pairs, axis=1)
            # A fixed start, or one that counts the episodes, is not a random one.
            if (one == other).all() and len(
                np.unique(np.diff(one, axis=0), axis=0)
            ) >= _FEWEST_GAPS:
                return (
                    f"The first state varies between episodes, but sub-envs {row - 1} and {row} "
                    f"start their first {len(pairs)} episodes alike."
                )
        return ""

    def _shared_noise(self) -> str:
        for path, steps in self._first_steps.items():
            if len(steps) < _FIRST_STEPS or len({each.shape for each in steps}) > 1:
                continue
            series = np.stack(steps).reshape(_FIRST_STEPS, len(steps[0]), -1)
            # A clock or a smooth signal is the same in every sub-env too, but it seldom turns.
            turns = (np.diff(np.sign(np.diff(series[:, 0], axis=0)), axis=0) != 0).sum(0)
            distinct = np.array([len(np.unique(column)) for column in series[:, 0].T])
            is_noise = (turns >= _FIRST_STEPS // 3) & (distinct > _FIRST_STEPS // 2)
            if (is_noise & (series == series[:, :1]).all((0, 1))).any():
                return (
                    f"`{as_key(path)}` jumps about as noise does, yet is the same in all of them "
                    f"for {_FIRST_STEPS} steps. That is fine only if they are meant to share it."
                )
        return ""
