"""Shared by the benchmarks: every target is a ratio of two things timed in one run."""

import gc
import time
from collections.abc import Callable


def best_times(*calls: Callable[[], object], repeats: int = 7) -> list[float]:
    """Interleaved, so that a busy moment of the machine falls on all of them."""
    best = [float("inf")] * len(calls)
    for _ in range(repeats):
        for index, call in enumerate(calls):
            gc.collect()  # so that no call pays for the garbage of the one before
            started = time.perf_counter()
            call()
            best[index] = min(best[index], time.perf_counter() - started)
    return best


def meets(what: str, figure: float, limit: float) -> bool:
    print(f"{'ok' if figure <= limit else 'MISS':<4}  {what}: {figure:.2f} (limit {limit})")
    return figure <= limit
