"""Reduce a tensor to a few numbers, from which its distance to another can be estimated."""

import hashlib
import math
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tdtutor.records import Fingerprint
from tdtutor.trace.nonfinite import Undispatched, is_readable

_WIDTH = 4_096
_ROWS = 512  # of a chunk, so that a huge tensor needs little more memory
_HUGE = 1e15  # Masks use numbers like `finfo.min`, beside which no other would count.
_FOR_HUGE, _FOR_NAN = 1.2345, 0.54321
_MASK = 2**32 - 1


def _weights(name: bytes, count: int) -> np.ndarray:
    """Of variance 1. They come from a hash, which no upgrade of a library changes."""
    bits = np.frombuffer(hashlib.shake_128(name).digest(2 * count), "<i2")
    return (bits * (math.sqrt(3) / 2**15)).astype(np.float32)


_PROJECTIONS = np.ones((_WIDTH, 4))
_PROJECTIONS[:, 1:] = _weights(b"columns", 3 * _WIDTH).reshape(-1, 3)
_CHUNK_WEIGHTS = _weights(b"chunks", _WIDTH).tolist()


@cache
def _row_weights(device: torch.device) -> Tensor:
    return torch.tensor(_weights(b"rows", _ROWS).tolist(), dtype=torch.float32, device=device)


def fingerprint(value: Any) -> Fingerprint | None:
    """Of a tensor, an array or a number, in the order of `flatten`. None if it cannot be read."""
    with torch._C.DisableTorchFunction(), Undispatched():
        if type(value) in (int, float, bool) or isinstance(value, np.ndarray | np.generic):
            if (array := np.asarray(value)).dtype.kind not in "biuf":
                return None
            with np.errstate(over="ignore"):
                value = torch.as_tensor(array.astype(np.float32, order="C"))
        if not isinstance(value, Tensor) or not is_readable(value) or value.is_quantized:
            return None
        data = value.detach()
        if data.is_complex():
            data = torch.view_as_real(data.resolve_conj())
        measure = _small if data.numel() <= _WIDTH else _large
        found = measure(data)
        if found.norm < _HUGE:
            return found
        data = data.float()
        tame = data.where(data.abs() < _HUGE, data.sign() * _FOR_HUGE)
        return measure(tame.masked_fill(data.isnan(), _FOR_NAN))._replace(total=found.total)


def _small(data: Tensor) -> Fingerprint:
    # A copy, since a tensor that numpy has seen can no longer be resized.
    flat = data.to("cpu", torch.float32, copy=True).numpy().ravel()
    checksum = int(np.add.reduce(flat.view(np.uint32), dtype=np.uint32))
    with np.errstate(all="ignore"):
        wide = flat.astype(np.float64)
        total, *projections = wide.dot(_PROJECTIONS[: flat.size]).tolist()
        return Fingerprint(flat.size, checksum, total, math.sqrt(wide.dot(wide)), *projections)


def _large(data: Tensor) -> Fingerprint:
    """Folds the rows into one, on the tensor's device. Autocast and TF32 touch no call here."""
    checksum, total, squares, folded = 0, 0.0, 0.0, np.zeros(_WIDTH)
    weights = _row_weights(data.device)
    with np.errstate(all="ignore"):
        for at, chunk in enumerate(data.reshape(-1).split(_ROWS * _WIDTH)):
            chunk = chunk.float().resolve_neg()
            checksum += int(chunk.view(torch.int32).sum(dtype=torch.int32))
            total += float(chunk.sum())
            squares += float(torch.linalg.vector_norm(chunk)) ** 2
            rows, rest = divmod(len(chunk), _WIDTH)
            row = (chunk[: rows * _WIDTH].view(rows, _WIDTH) * weights[:rows, None]).sum(0)
            if rest:
                row[:rest] += chunk[-rest:] * weights[rows]
            folded += row.cpu().numpy() * (_CHUNK_WEIGHTS[at % _WIDTH] if at else 1.0)
        projections = folded.dot(_PROJECTIONS)[1:].tolist()
    return Fingerprint(data.numel(), checksum & _MASK, total, math.sqrt(squares), *projections)


def combined(parts: Iterable[Fingerprint]) -> Fingerprint:
    """Of several tensors as one, in whatever order they are given."""
    sizes, checksums, totals, norms, *projections = zip(Fingerprint(), *parts, strict=True)
    sums = map(math.fsum, projections)
    return Fingerprint(sum(sizes), sum(checksums) & _MASK, sum(totals), math.hypot(*norms), *sums)


def hashed(value: Fingerprint) -> Fingerprint:
    """Tells only whether two tensors are the very same. Its norm is zero."""
    digest = hashlib.shake_128(f"{value.checksum} {value.first:.7g}".encode()).digest(8)
    checksum, number = np.frombuffer(digest, "<u4").tolist()
    return Fingerprint(value.size, checksum, first=1.0 + number)
