"""`check_batch` against one call of the function that it checks."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from timing import best_times, meets
from torch import nn

from tdtutor import check_batch

Case = tuple[Callable[..., Any], tuple[torch.Tensor, ...], dict[str, Any]]


def mlp(rows: int) -> Case:
    net = nn.Sequential(nn.Linear(256, 256), nn.Tanh(), nn.Linear(256, 256), nn.Tanh())
    return net, (torch.randn(rows, 256),), {}


def encoder(rows: int) -> Case:
    layer = nn.TransformerEncoderLayer(32, 2, 64, dropout=0.0, batch_first=True)
    real = torch.arange(16) < torch.randint(4, 17, (rows, 1))

    def function(words: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
        return layer(words, src_key_padding_mask=~real)

    return function, (torch.randn(rows, 16, 32), real), {"mask": real}


def main() -> int:
    met = []
    for build in (mlp, encoder):
        function, inputs, options = build(256)
        large_function, large_inputs, large_options = build(2560)
        one, check, large = best_times(
            partial(function, *inputs),
            partial(check_batch, function, *inputs, **options),
            partial(check_batch, large_function, *large_inputs, **large_options),
        )
        met.append(meets(f"{build.__name__}: 256 rows, against one call", check / one, 30))
        met.append(
            meets(f"{build.__name__}: time for each row at ten times", large / check / 10, 2)
        )
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
