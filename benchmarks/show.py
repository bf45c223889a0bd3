"""`show` on 10,000 leaves, beside TensorDict's own HTML."""

import sys

import torch
from tensordict import TensorDict
from timing import best_times, meets

from tdtutor import show


def leaves(count: int) -> TensorDict:
    groups = {
        f"g{g}": {f"k{k}": torch.zeros(4, 3) for k in range(100)} for g in range(count // 100)
    }
    return TensorDict(groups, batch_size=[4])


def main() -> int:
    small, large = leaves(10_000), leaves(100_000)
    theirs, ours, tenfold = best_times(
        small._repr_html_,
        lambda: show(small)._repr_mimebundle_(),
        lambda: show(large)._repr_mimebundle_(),
    )
    print(f"_repr_html_ {theirs * 1e3:.0f} ms; show, as text and HTML, {ours * 1e3:.0f} ms")
    size = sum(len(str(view).encode()) for view in show(small)._repr_mimebundle_().values())
    results = [
        meets("time against _repr_html_", ours / theirs, 1),
        meets("size in kB", size / 1000, 50),
        meets("time for each leaf at ten times the leaves", tenfold / ours / 10, 2),
    ]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
