"""What recording a run for `diff` costs, in time and in memory."""

import gc
import sys
from contextlib import AbstractContextManager, nullcontext

import torch
from timing import meets
from watch import seconds_a_step

from tdtutor.checks.diff import recording
from tdtutor.checks.diff.record import LARGEST

REPEATS = 9
TO_FILL = 41_000
ITERATIONS = 3_000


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
    """Python's blocks and entries gained per iteration once the record is full, and its size."""
    weight = torch.zeros(4, requires_grad=True)
    optimiser, run = torch.optim.SGD([weight], lr=0.01), recording.Recording()
    kept = []
    with run.running():
        for iteration in range(TO_FILL + ITERATIONS + 1):
            if iteration in (TO_FILL, TO_FILL + ITERATIONS):
                # These tables are swept only now and then.
                run._forget_dead()
                run.recorder.graph.forget_dead()
                gc.collect()
                kept.append(sys.getallocatedblocks() + len(run.record))
            loss = (weight - torch.randn(4)).square().sum()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            loss.item()
    return (kept[1] - kept[0]) / ITERATIONS, len(run.record.to_bytes())


def main() -> int:
    torch.set_num_threads(1)
    slowdown(32, 32, 100)
    met = [meets("wide, recorded over plain", slowdown(512, 64, 25), 3.0)]
    growth, size = memory()
    met.append(meets("blocks kept a step, past the limit", growth, 0.2))  # A leak adds at least 1.
    met.append(meets("a full record's file, over its limit", size / LARGEST, 1.0))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
