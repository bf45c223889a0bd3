"""`follow` against one call, and `watch(follow=True)` against plain `watch`."""

import sys
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from timing import best_times, meets
from torch import nn
from transformers import GPT2Config, GPT2LMHeadModel

from tdtutor import follow, mark, watch

Case = tuple[Callable[..., Any], tuple[torch.Tensor, ...], dict[str, Any]]


def mlp(rows: int) -> Case:
    net = nn.Sequential(nn.Linear(256, 256), nn.Tanh(), nn.Linear(256, 256), nn.Tanh())
    return net, (torch.randn(rows, 256),), {}


def gpt2(rows: int) -> Case:
    sizes = {"n_embd": 128, "n_layer": 2, "n_head": 4, "bos_token_id": 0, "eos_token_id": 0}
    model = GPT2LMHeadModel(GPT2Config(vocab_size=1000, **sizes)).eval()
    mask = torch.arange(32) < torch.randint(8, 33, (rows, 1))

    def logits(ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return model(ids, attention_mask=mask).logits

    return logits, (torch.randint(1000, (rows, 32)), mask), {"mask": mask, "causal": True}


def train(steps: int, follows: bool) -> None:
    with watch(follow=follows):
        net = nn.Sequential(nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 1))
        optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
        for _ in range(steps):
            x, y = torch.randn(32, 16), torch.randn(32)
            mark(x, y)
            loss = F.mse_loss(net(x).squeeze(-1), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()


def peak(run: Callable[[], Any]) -> int:
    """Of Python's and numpy's memory, which is where the labels are."""
    tracemalloc.start()
    run()
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return most


def main() -> int:
    met = []
    for build, rows in ((mlp, 256), (gpt2, 8)):
        name, (function, inputs, options) = build.__name__, build(rows)
        large_function, large_inputs, large_options = build(10 * rows)
        small = partial(follow, function, *inputs, **options)
        large = partial(follow, large_function, *large_inputs, **large_options)
        assert small().judged and not small().findings
        one, followed, tenfold = best_times(partial(function, *inputs), small, large)
        met.append(meets(f"{name}: {rows} rows, against one call", followed / one, 5))
        met.append(meets(f"{name}: time for each row at ten times", tenfold / followed / 10, 1.5))
        growth = peak(large) / peak(small) / 10
        met.append(meets(f"{name}: memory for each row at ten times", growth, 1.5))
        size = len(large().html().encode())
        met.append(meets(f"{name}: the picture at ten times, over 100 kB", size / 100_000, 1))
    plain, followed = best_times(partial(train, 2000, False), partial(train, 2000, True))
    met.append(meets("2,000 steps: follow=True against watch", followed / plain, 1.2))
    growth = peak(partial(train, 4000, True)) / peak(partial(train, 2000, True))
    met.append(meets("memory at twice the steps", growth, 1.2))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
