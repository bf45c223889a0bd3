"""What a record keeps of a call's arguments, an optimizer's settings and a function's result."""

import dataclasses
import zlib
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
import torch

from tdtutor.layout.describing import family_of
from tdtutor.trace.operations import CONVERSIONS, names

RANDOM = names("""
    rand randn randint randperm rand_like randn_like randint_like random uniform normal bernoulli
    multinomial poisson exponential gumbel_softmax dropout dropout1d dropout2d dropout3d
    alpha_dropout kaiming_uniform kaiming_normal xavier_uniform xavier_normal trunc_normal
    _standard_gamma _sample_dirichlet binomial
""")
_MOST_ITEMS = 6
_DEEPEST = 8
_MOST_LEAVES = 20_000
# These choose a kernel, and change nothing but the rounding.
_KERNELS = ("foreach", "fused", "capturable", "differentiable")


def constants_of(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    """Such as "dim=-1". Data on its way into a tensor is left out, and so is a list of indices."""
    if name in CONVERSIONS or name.endswith("Tensor"):
        return ""
    if name in ("__getitem__", "__setitem__"):
        index = args[1] if type(args[1]) is tuple else (args[1],)
        args = tuple(part for part in index if type(part) is not list)
    given = [text for value in args if (text := _constant(value))]
    given += [f"{key}={text}" for key, value in kwargs.items() if (text := _constant(value))]
    return ", ".join(given)


def digest_of_data(args: tuple[Any, ...]) -> int:
    """Of the lists and arrays of numbers that a call takes beside a tensor, such as indices."""
    digest = 0
    for given in args[1:]:
        for part in given if type(given) is tuple else (given,):
            is_numbers = type(part) is list and part and type(part[0]) in (int, float, bool)
            if is_numbers or type(part) is np.ndarray or isinstance(part, np.integer):
                digest = zlib.crc32(np.asarray(part).tobytes(), digest) or 1
    return digest


def _constant(value: Any) -> str:
    kind = type(value)
    if kind is float or kind is np.float64:
        return f"{value:.7g}"
    if kind in (int, bool, torch.dtype) or (kind is str and len(value) <= 24):
        return repr(value)
    if kind is slice:
        return ":".join(map(_constant, (value.start, value.stop, value.step))).removesuffix(":")
    if kind in (tuple, list, torch.Size) and len(value) <= _MOST_ITEMS:
        parts = [_constant(part) for part in value]
        return f"({', '.join(parts)})" if any(parts) else ""
    return ""


def settings_of(group: dict[str, Any]) -> str:
    """Such as "lr=0.001 betas=(0.9,0.999)"."""
    given = (
        (key, float(value) if key == "lr" and value is not None else value)
        for key, value in group.items()
        if key not in ("params", "param_names", *_KERNELS)
    )
    texts = ((key, _constant(value).replace(" ", "")) for key, value in given)
    return " ".join(f"{key}={text}" for key, text in texts if text)


def leaves_of(value: object) -> Iterator[tuple[str, Any]]:
    """What a result holds, each with its path."""
    return islice(_leaves(value, "", 0), _MOST_LEAVES)


def _leaves(value: Any, path: str, depth: int) -> Iterator[tuple[str, Any]]:
    items: Any
    if isinstance(value, torch.nn.Module):
        items = [*value.named_parameters(), *value.named_buffers()]
    elif isinstance(value, Mapping) or family_of(value) in ("tensordict", "tensorclass", "lazy"):
        items = value.items()
    elif isinstance(value, list | tuple):
        items = enumerate(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        items = ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    else:
        yield path, value
        return
    for key, item in items if depth < _DEEPEST else ():
        yield from _leaves(item, f"{path}/{key}", depth + 1)
