"""What `watch()` costs in time and in memory, beside no mode and a mode that does nothing."""

import gc
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from timing import meets
from torch import nn
from torch.overrides import TorchFunctionMode

from tdtutor import watch

Context = Callable[[], AbstractContextManager[Any]]
REPEATS = 15
ITERATIONS = 50_000


class DoNothing(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return func(*args, **(kwargs or {}))


def seconds_a_step(context: Context, width: int, rows: int, steps: int) -> float:
    """An actor-critic. When it is narrow, no arithmetic hides the cost of the calls."""
    torch.manual_seed(0)
    hidden = [nn.Linear(width, width), nn.Tanh()] if width > 32 else []
    net = nn.Sequential(nn.Linear(8, width), nn.Tanh(), *hidden, nn.Linear(width, 5))
    optimiser = torch.optim.Adam(net.parameters())
    states, returns, actions = torch.randn(rows, 8), torch.randn(rows), torch.randint(4, (rows,))
    start = time.process_time()
    with context():
        for _ in range(steps):
            output = net(states)
            values = output[:, 4:].squeeze(-1)
            log_probs = output[:, :4].log_softmax(-1).gather(1, actions.unsqueeze(1)).squeeze(-1)
            advantages = returns - values.detach()
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
            loss = nn.functional.mse_loss(values, returns) - (log_probs * advantages).mean()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    return (time.process_time() - start) / steps


def timings(width: int, rows: int, steps: int) -> dict[str, float]:
    contexts: dict[str, Context] = {
        "no mode": nullcontext,
        "a mode that does nothing": DoNothing,
        "watch()": watch,
        "watch(values=True)": partial(watch, values=True),
        "detect_anomaly": partial(torch.autograd.set_detect_anomaly, True),
    }
    rounds = [
        [seconds_a_step(context, width, rows, steps) for context in contexts.values()]
        for _ in range(REPEATS)
    ]
    best = dict(zip(contexts, map(min, zip(*rounds, strict=True)), strict=True))
    print(f"{width} wide, {rows} rows")
    for name, seconds in best.items():
        print(f"  {name:26}{seconds * 1e6:7.0f} µs a step")
    return best


def memory_growth(is_recurrent: bool) -> float:
    """Python's allocated blocks gained per iteration, after the first tenth of the run."""
    cell, state, total = nn.Linear(8, 4), torch.zeros(2, 4), torch.zeros(())
    blocks = []
    with torch.no_grad(), watch():
        for iteration in range(ITERATIONS + 1):
            carried = state if is_recurrent else torch.zeros(2, 4)
            state = cell(torch.cat([torch.randn(2, 4), carried], dim=1)).tanh()
            total = total + state.sum() if is_recurrent else state.sum()
            if iteration in (ITERATIONS // 10, ITERATIONS):
                gc.collect()
                blocks.append(sys.getallocatedblocks())
    return (blocks[1] - blocks[0]) / (0.9 * ITERATIONS)


def main() -> int:
    torch.set_num_threads(1)
    small, wide = timings(32, 32, 100), timings(512, 64, 25)
    met = [
        meets(
            "small, over an idle mode", small["watch()"] / small["a mode that does nothing"], 1.4
        ),
        meets("wide, over no mode", wide["watch()"] / wide["no mode"], 1.3),
    ]
    for name, best in (("small", small), ("wide", wide)):
        ratio = best["watch(values=True)"] / best["detect_anomaly"]
        met.append(meets(f"{name}, values=True over detect_anomaly", ratio, 1.0))
    # Python's own caches move the count by up to 0.1. Any leak would add at least 1.
    for name, is_recurrent in (("plain", False), ("recurrent", True)):
        met.append(meets(f"{name} loop, blocks kept a step", memory_growth(is_recurrent), 0.2))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
