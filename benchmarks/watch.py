"""The cost of `watch()` on a small training loop, beside a TorchFunctionMode that does nothing."""

import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from tdtutor import watch

LIMIT = 1.25
REPEATS = 40
STEPS = 25


class DoNothing(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return func(*args, **(kwargs or {}))


def seconds_to_train(context: Callable[[], AbstractContextManager[Any]]) -> float:
    """A tiny actor-critic, so that the calls' overhead is not hidden behind arithmetic."""
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 5))
    optimiser = torch.optim.Adam(net.parameters())
    states, returns, actions = torch.randn(32, 8), torch.randn(32), torch.randint(4, (32,))
    start = time.process_time()
    with context():
        for _ in range(STEPS):
            output = net(states)
            values = output[:, 4:].squeeze(-1)
            log_probs = output[:, :4].log_softmax(-1).gather(1, actions.unsqueeze(1)).squeeze(-1)
            advantages = returns - values.detach()
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
            loss = nn.functional.mse_loss(values, returns) - (log_probs * advantages).mean()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    return time.process_time() - start


def main() -> int:
    torch.set_num_threads(1)
    contexts: dict[str, Any] = {
        "no mode": nullcontext,
        "a mode that does nothing": DoNothing,
        "watch()": watch,
    }
    rounds = [[seconds_to_train(context) for context in contexts.values()] for _ in range(REPEATS)]
    best = [min(times) for times in zip(*rounds, strict=True)]
    for name, seconds in zip(contexts, best, strict=True):
        print(f"{name:26}{seconds / STEPS * 1e6:7.0f} µs a step")
    ratio = best[2] / best[1]
    print(f"watch() costs {ratio:.2f} times the mode that does nothing (limit {LIMIT})")
    return 0 if ratio <= LIMIT else 1


if __name__ == "__main__":
    sys.exit(main())
