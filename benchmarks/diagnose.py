"""Time `diagnose` on a failed stack, beside IPython's `%xmode Verbose`. Exits 1 on a miss."""

import sys
from collections.abc import Callable
from time import process_time
from timeit import repeat

import torch
from IPython.core.ultratb import VerboseTB
from tensordict import TensorDict

from tdtutor import diagnose

ENTRIES, LEAVES, REPEATS = 1_000, 10, 5
LEAST_SPEEDUP = 20
MOST_GROWTH = 15  # at ten times the entries: linear, with room for noise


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


def best(work: Callable[[], object]) -> float:
    # CPU time, so that other work on the machine does not count.
    return min(repeat(work, timer=process_time, number=1, repeat=REPEATS))


def main() -> int:
    small, large = failed_stack(ENTRIES), failed_stack(10 * ENTRIES)
    if diagnose(large).findings[0].entry != 5 * ENTRIES:
        raise SystemExit("diagnose named the wrong entry")
    verbose = VerboseTB(include_vars=True)
    peer = best(lambda: verbose.text(type(small), small, small.__traceback__))
    ours, larger = best(lambda: repr(diagnose(small))), best(lambda: repr(diagnose(large)))

    print(f"%xmode Verbose, {ENTRIES:,} entries: {peer * 1000:.0f} ms")
    print(f"diagnose, {ENTRIES:,} entries: {ours * 1000:.1f} ms")
    print(f"diagnose, {10 * ENTRIES:,} entries: {larger * 1000:.1f} ms")
    print(f"speed-up {peer / ours:.1f} (at least {LEAST_SPEEDUP})")
    print(f"growth {larger / ours:.1f} (at most {MOST_GROWTH})")
    return int(peer / ours < LEAST_SPEEDUP or larger / ours > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
