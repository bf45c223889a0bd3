"""Time `diagnose` on a failed stack, beside IPython's `%xmode Verbose`. Exits 1 on a miss."""

import sys
from collections.abc import Callable
from functools import partial
from time import process_time
from timeit import timeit

import torch
from IPython.core.ultratb import VerboseTB
from tensordict import TensorDict

from tdtutor import diagnose

ENTRIES, LEAVES, REPEATS = 1_000, 10, 5
LEAST_SPEEDUP = 20
MOST_GROWTH = 15  # at ten times the entries: linear, with room for noise
VERBOSE = VerboseTB(include_vars=True)


def failed_stack(count: int) -> Exception:
    entries = [
        TensorDict({f"leaf_{at}": torch.zeros(3) for at in range(LEAVES)}) for _ in range(count)
    ]
    entries[count // 2]["leaf_7"] = torch.zeros(4)
    try:
        torch.stack(entries)
    except RuntimeError as error:
        return error
    raise SystemExit("the stack did not fail")


def best(*works: tuple[int, Callable[[Exception], object]]) -> list[float]:
    """Each is timed on an error that it has never seen, and in turn, to share any noise."""
    times: list[list[float]] = [[] for _ in works]
    for _ in range(REPEATS):
        for taken, (count, work) in zip(times, works, strict=True):
            # CPU time, so that other work on the machine does not count.
            taken.append(timeit(partial(work, failed_stack(count)), timer=process_time, number=1))
    return [min(taken) for taken in times]


def diagnosis(error: Exception) -> str:
    return repr(diagnose(error))


def verbose(error: Exception) -> str:
    return VERBOSE.text(type(error), error, error.__traceback__)


def main() -> int:
    if diagnose(failed_stack(10 * ENTRIES)).findings[0].entry != 5 * ENTRIES:
        raise SystemExit("diagnose named the wrong entry")
    peer, ours, larger = best((ENTRIES, verbose), (ENTRIES, diagnosis), (10 * ENTRIES, diagnosis))

    print(f"%xmode Verbose, {ENTRIES:,} entries: {peer * 1000:.0f} ms")
    print(f"diagnose, {ENTRIES:,} entries: {ours * 1000:.1f} ms")
    print(f"diagnose, {10 * ENTRIES:,} entries: {larger * 1000:.1f} ms")
    print(f"speed-up {peer / ours:.1f} (at least {LEAST_SPEEDUP})")
    print(f"growth {larger / ours:.1f} (at most {MOST_GROWTH})")
    return int(peer / ours < LEAST_SPEEDUP or larger / ours > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
