"""What recording a run for `diff` costs, in time and in memory."""

import gc
import sys
import tracemalloc
from contextlib import AbstractContextManager, nullcontext

import torch
from timing import meets
from watch import seconds_a_step

from tdtutor.checks.diff import recording
from tdtutor.checks.diff.record import LARGEST

REPEATS = 9
ITERATIONS = 40_000


def recorded() -> AbstractContextManager[None]:
    return recording.Recording().running()


def slowdown(width: int, rows: int, steps: int) -> float:
    rounds = [
        [seconds_a_step(context, width, rows, steps) for context in (nullcontext, recorded)]
        for _ in range(REPEATS)
    ]
    plain, slow = map(min, zip(*rounds, strict=True))
    print(f"{width} wide, {rows} rows: {plain * 1e6:.0f} µs a step, {slow * 1e6:.0f} recorded")
    return slow / plain


def memory() -> tuple[float, int]:
    """Bytes gained per iteration once the record is full, and the record's size."""
    weight = torch.zeros(4, requires_grad=True)
    optimiser, run = torch.optim.SGD([weight], lr=0.01), recording.Recording()
    with run.running():
        for iteration in range(ITERATIONS + 4_000):
            if iteration == ITERATIONS:
                tracemalloc.start()
            elif iteration == ITERATIONS + 2_000:
                gc.collect()
                before = tracemalloc.get_traced_memory()[0]
            loss = (weight - torch.randn(4)).square().sum()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            loss.item()
        gc.collect()
        gained = tracemalloc.get_traced_memory()[0] - before
    tracemalloc.stop()
    return gained / 2_000, len(run.record.to_bytes())


def main() -> int:
    torch.set_num_threads(1)
    slowdown(32, 32, 100)
    met = [meets("wide, recorded over plain", slowdown(512, 64, 25), 3.0)]
    growth, size = memory()
    # Tables that are swept now and then move the count. One more entry a step would add 91.
    met.append(meets("bytes kept a step, past the limit", growth, 80))
    met.append(meets("a full record's file, over its limit", size / LARGEST, 1.0))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
