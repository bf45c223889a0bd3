"""Training can grow a harmless difference, such as another epsilon, until the curves part."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from tdtutor.lesson.drills import behaviour
from tdtutor.lesson.drills.behaviour import Difference, Main

TOLERANCE = 0.01  # of a gradient's norm


@dataclass(frozen=True)
class _Step:
    settings: list[object]
    gradient: torch.Tensor
    weights: list[torch.Tensor]


def first_real_difference(main: Main, source: str) -> Difference | None:
    for case in behaviour.cases(source, main):
        difference = behaviour.difference_on(case, main, source)
        if difference and (difference.actual.error or not _is_drift(difference, main, source)):
            return difference
    return None


def _is_drift(difference: Difference, main: Main, source: str) -> bool:
    """Whether all gradients and figures agree when each step starts from the sound weights."""
    case = difference.case
    sound: list[_Step] = []
    agreed: list[object] = []

    def hold(optimizer: torch.optim.Optimizer, *_: Any) -> None:
        own, step = _step_of(optimizer), sound[len(agreed)]
        error = (own.gradient - step.gradient).norm()
        agreed.append(
            own.settings == step.settings and error <= TOLERANCE * step.gradient.norm() + 1e-6
        )
        for parameter, weight in zip(_parameters(optimizer), step.weights, strict=True):
            parameter.data.copy_(weight)

    with register_optimizer_step_post_hook(lambda optimizer, *_: sound.append(_step_of(optimizer))):
        behaviour.run(behaviour.load(source)["main"], case.seed, sizes=case.sizes)
    with register_optimizer_step_post_hook(hold):  # It raises if the steps cannot be paired.
        held = behaviour.run(
            main, case.seed, behaviour.patience_for(difference.expected), case.sizes
        )
    is_alike = not held.error and not behaviour.differing(difference.expected.figures, held.figures)
    return is_alike and len(agreed) == len(sound) and all(agreed)


def _parameters(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    return [each for group in optimizer.param_groups for each in group["params"]]


def _step_of(optimizer: torch.optim.Optimizer) -> _Step:
    parameters = _parameters(optimizer)
    grads = [0 * each.detach() if each.grad is None else each.grad for each in parameters]
    settings = [group | {"params": len(group["params"])} for group in optimizer.param_groups]
    gradient = torch.cat([each.to_dense().flatten() for each in grads])
    return _Step(
        [type(optimizer), *settings], gradient, [each.detach().clone() for each in parameters]
    )
