"""Judge a fix that draws its random numbers in another order, and so cannot repeat the figures."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils._python_dispatch import TorchDispatchMode

from tdtutor.lesson.drills import behaviour
from tdtutor.lesson.drills.behaviour import Case, Difference, Figures, Main, Run
from tdtutor.lesson.drills.catalogue import Drill

ROUNDS, SEEDS_A_ROUND = 4, 24
STANDARD_ERRORS = 4.5  # with 24 seeds, chance alone gives a mean this far out once in 6,000

Scores = dict[tuple[str, int], float]


@dataclass(frozen=True)
class _Draw:
    call: tuple[object, ...]  # what was called, and the shape that it gave
    inputs: np.ndarray  # such as the probabilities
    steps: int  # of an optimizer, before it


@dataclass
class _Log:
    draws: list[_Draw] = field(default_factory=list)
    gradients: list[float] = field(default_factory=list)

    def draw(self, name: str, result: Any, inputs: Any) -> None:
        numeric = (torch.Tensor, np.ndarray, int, float)
        arrays = [_flat(each) for each in inputs if isinstance(each, numeric)]
        call = name, tuple(getattr(result, "shape", ())), *map(len, arrays)
        self.draws.append(_Draw(call, np.concatenate([[], *arrays]), len(self.gradients)))

    def step(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        grads = [each.grad for group in optimizer.param_groups for each in group["params"]]
        self.gradients.append(sum(float(each.norm()) for each in grads if each is not None))


def _flat(value: Any) -> np.ndarray:
    is_tensor = isinstance(value, torch.Tensor)
    return np.ravel(value.detach().double().tolist() if is_tensor else value)


class _TorchDraws(TorchDispatchMode):
    def __init__(self, log: _Log) -> None:
        super().__init__()
        self.log = log

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.nondeterministic_seeded not in func.tags:
            return func(*args, **kwargs or {})
        generator = (kwargs or {}).get("generator") or torch.default_generator
        state = generator.get_state()
        result = func(*args, **kwargs or {})
        if not state.equal(generator.get_state()):  # Attention draws only with dropout.
            is_filled = func.__name__.partition(".")[0].endswith(("_", "_like"))
            self.log.draw(func.__name__, result, args[is_filled:])
        return result


@contextmanager
def _logging(log: _Log) -> Iterator[None]:
    class Generator(np.random.Generator):
        def __getattribute__(self, name: str) -> Any:
            method = super().__getattribute__(name)

            def logged(*args: Any, **kwargs: Any) -> Any:
                log.draw(name, result := method(*args, **kwargs), args)
                return result

            return logged if callable(method) and not name.startswith("_") else method

    def logged_rng(seed: Any = None, make: Any = np.random.default_rng) -> Generator:
        log.draw("default_rng", None, [seed])
        return Generator(make(seed).bit_generator)

    numpy_draws = patch.object(np.random, "default_rng", logged_rng)
    with numpy_draws, _TorchDraws(log), register_optimizer_step_pre_hook(log.step):
        yield


def draws_differently(main: Main, source: str, case: Case) -> bool:
    """Whether the runs agree until a draw is added, moved, or given its rows in another order."""
    sound, own = _Log(), _Log()
    for log, function in ((sound, behaviour.load(source)["main"]), (own, main)):
        with _logging(log):
            behaviour.run(function, case.seed, sizes=case.sizes)
    for one, other in zip(sound.draws, own.draws, strict=False):
        if one.call == other.call:
            if _close(one.inputs, other.inputs):
                continue
            if not _close(np.sort(one.inputs), np.sort(other.inputs)):
                return False
        steps = min(one.steps, other.steps)
        return _close(sound.gradients[:steps], own.gradients[:steps])
    return False


def _close(one: Any, other: Any) -> bool:
    return np.allclose(one, other, rtol=behaviour.TOLERANCE, atol=1e-5, equal_nan=True)


@dataclass(frozen=True)
class Averages:
    """Over many seeds. With no `difference`, `is_decided` says that the bug's effect is gone."""

    seeds: int
    difference: Difference | None = None
    is_decided: bool = True


def compare_averages(main: Main, drill: Drill) -> Averages:
    """A fix passes if its curves lie with the sound program's, and apart from the bug's."""
    sound, planted = (behaviour.load(text)["main"] for text in (drill.source, drill.planted))
    sizes = [case.sizes for case in behaviour.cases(drill.source, main)]
    expected: list[Run] = []
    actual: list[Run] = []
    faulty: list[Run] = []
    for number in range(ROUNDS * SEEDS_A_ROUND):
        case = Case(100 + number, sizes[number % len(sizes)])
        if not _is_finite(good := behaviour.run(sound, case.seed, sizes=case.sizes)):
            continue
        own = behaviour.run(main, case.seed, behaviour.patience_for(good), case.sizes)
        if not _is_finite(own) or good.figures.keys() - own.figures.keys():
            return Averages(0, Difference(case, good, own))
        expected.append(good)
        actual.append(own)
        if all(map(_is_finite, faulty)):
            faulty.append(behaviour.run(planted, case.seed, sizes=case.sizes))
        if len(actual) % SEEDS_A_ROUND:
            continue
        if _apart(expected, actual):
            return Averages(len(actual), Difference(case, _mean(expected), _mean(actual)))
        if not all(map(_is_finite, faulty)) or _apart(faulty, actual) & _apart(faulty, expected):
            return Averages(len(actual))
    return Averages(len(actual), is_decided=False)


def _is_finite(run: Run) -> bool:
    curves = run.figures.values()
    return not run.error and all(each and all(map(math.isfinite, each)) for each in curves)


def _apart(runs: list[Run], others: list[Run]) -> set[tuple[str, int]]:
    """A paired t-test on each third of each curve."""
    pairs = [(_thirds(a.figures), _thirds(b.figures)) for a, b in zip(runs, others, strict=True)]
    found = set()
    for key in pairs[0][0]:
        gaps = [other[key] - one[key] for one, other in pairs]
        rounding = behaviour.TOLERANCE * fmean(abs(one[key]) for one, _ in pairs) + 1e-7
        if abs(fmean(gaps)) > STANDARD_ERRORS * stdev(gaps) / math.sqrt(len(gaps)) + rounding:
            found.add(key)
    return found


def _thirds(figures: Figures) -> Scores:
    return {
        (name, at): fmean(values[at * len(values) // 3 : math.ceil((at + 1) * len(values) / 3)])
        for name, values in figures.items()
        for at in range(3)
    }


def _mean(runs: list[Run]) -> Run:
    def curve(name: str) -> list[float]:
        return list(map(fmean, zip(*(run.figures.get(name, []) for run in runs), strict=False)))

    return Run({name: curve(name) for name in runs[0].figures})
