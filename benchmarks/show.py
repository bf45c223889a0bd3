"""`show` on 10,000 leaves, displayed as a notebook does it, beside TensorDict's own HTML."""

import json
import sys

import torch
from IPython.core.formatters import DisplayFormatter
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
    formatter = DisplayFormatter()
    theirs, ours, tenfold = best_times(
        small._repr_html_,
        lambda: formatter.format(show(small)),
        lambda: formatter.format(show(large)),
    )
    print(f"_repr_html_ {theirs * 1e3:.0f} ms; show, through IPython, {ours * 1e3:.0f} ms")
    size = len(json.dumps(formatter.format(show(small))[0], ensure_ascii=False).encode())
    results = [
        meets("time against _repr_html_", ours / theirs, 1),
        meets("size in kB", size / 1000, 50),
        meets("time for each leaf at ten times the leaves", tenfold / ours / 10, 2),
    ]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
