"""Reductions, losses, and the calls that run along one dim: softmax, scans and sorts."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from tdtutor.trace.elements import labels as ch
from tdtutor.trace.elements.events import SHARED, STRONG, Kind
from tdtutor.trace.elements.flow import Flow
from tdtutor.trace.elements.labels import Labels
from tdtutor.trace.elements.rules.elementwise import elementwise, operand
from tdtutor.trace.elements.rules.moves import gathered
from tdtutor.trace.elements.rules.table import (
    dims_of,
    flags,
    nonzero,
    rule,
    without,
    without_zero_padding,
)

_EXTREMES = ("max", "min", "amax", "amin")
_FEWEST_TARGETS = 4  # that all equal the latest token read, before it is no coincidence


def _shaped(labels: Labels, dims: tuple[int, ...], keepdim: bool, out: Any) -> Any:
    labels = labels if keepdim else without(labels, dims)
    return (labels,) * len(out) if isinstance(out, tuple) else labels


def summed(flow: Flow, labels: Labels, tensor: Tensor, dims: tuple[int, ...]) -> Labels:
    if not any(labels.shape[dim + 1] > 1 for dim in dims):
        return labels
    if any(ch.varies(labels[ch.PADDING][None], dim) for dim in dims):
        labels = without_zero_padding(labels, tensor)
    pooled = flow.pool(labels, dims)
    code = int(pooled[ch.POOLED].max())
    if code >= STRONG and flow.events.of(code).kind is Kind.SUM and _is_count(tensor):
        return ch.with_channel(pooled, ch.POOLED, SHARED * (pooled[ch.POOLED] > 0))
    return pooled


def _is_count(tensor: Tensor) -> bool:
    """Lengths, or a mask that was given as floats."""
    if not tensor.is_floating_point():
        return True
    return not tensor.requires_grad and bool(((tensor == 0) | (tensor == 1)).all())


@rule("sum nansum count_nonzero")
def total(
    flow: Flow, out: Any, input: Tensor, dim: Any = None, keepdim: bool = False, **kwargs: Any
) -> Any:
    dims = dims_of(dim, input.ndim)
    return _shaped(summed(flow, flow.of(input), input, dims), dims, keepdim, out)  # type: ignore[arg-type]


@rule("linalg_vector_norm norm linalg__powsum")
def norm(flow: Flow, out: Any, input: Tensor, order: Any = 2, *args: Any, **kwargs: Any) -> Any:
    return (statistic if order in (np.inf, -np.inf) else total)(flow, out, input, *args, **kwargs)


@rule("prod")
def product(
    flow: Flow, out: Any, input: Tensor, dim: Any = None, keepdim: bool = False, **kwargs: Any
) -> Any:
    dims = dims_of(dim, input.ndim)
    return _shaped(flow.pool(flow.of(input), dims), dims, keepdim, out)  # type: ignore[arg-type]


@rule("logsumexp")
def logsumexp(
    flow: Flow, out: Any, input: Tensor, dim: Any, keepdim: bool = False, **_: Any
) -> Any:
    dims, labels = dims_of(dim, input.ndim), flow.of(input)
    assert labels is not None
    if any(labels.shape[dim + 1] > 1 for dim in dims):
        values = input.detach().float()
        labels = ch.only(labels, nonzero((values - values.amax(dims, keepdim=True)).exp()))
    return _shaped(flow.pool(labels, dims), dims, keepdim, out)


@rule("mean amax amin max min argmax argmin any all median nanmedian mode aminmax")
def statistic(
    flow: Flow, out: Any, input: Tensor, dim: Any = None, keepdim: bool = False, **kwargs: Any
) -> Any:
    if isinstance(dim, Tensor):  # `max(a, b)`
        return elementwise(flow, out, input, dim)
    dims, labels = dims_of(dim, input.ndim), flow.of(input)
    assert labels is not None
    kind = Kind.PART if _crosses_groups(flow, input, dims) else Kind.STATISTIC
    if flow.operation in ("any", "all", *_EXTREMES) and not labels[ch.STEP].any():
        if flow.operation == "any" and flow.batch.pieces.ends is not None and not out.ndim:
            whole = ch.over(labels, dims)  # `done.any()`, which is a leak if it then masks data
            return without(flow.note(whole, ch.mixes_rows(whole), Kind.ALONG), dims)
        kind = Kind.SUM  # bookkeeping on flags, which `pool` lets go
    pooled = flow.pool(labels, dims, kind, doubtful_in=_doubts(flow, input, dims))
    return _shaped(pooled, dims, keepdim, out)


def _doubts(flow: Flow, input: Tensor, dims: tuple[int, ...]) -> tuple[str, ...]:
    """Centring and scaling are what a statistic is for, unless its `dim` seems to be missing."""
    name, batch = flow.operation, flow.batch
    has_features = input.numel() > batch.pieces.real.size
    is_strict = batch.doubts_statistics and has_features and not name.startswith(("std", "var"))
    found = ("sub", "div") if is_strict or (name == "mean" and input.requires_grad) else ()
    # As when a TD target takes the best value over the rows, not over the actions.
    return (*found, "add") if name in ("max", "amax") and len(dims) < input.ndim else found


def _crosses_groups(flow: Flow, input: Tensor, dims: tuple[int, ...]) -> bool:
    """Of one value a row. A mean over groups that have not been centred is a wrong baseline."""
    pieces, labels = flow.batch.pieces, flow.of(input)
    if not pieces.group_names or input.numel() != pieces.rows or labels is None:
        return False
    is_of_all = all(input.shape[dim] == 1 or dim in dims for dim in range(input.ndim))
    if flow.operation != "mean":
        return not is_of_all  # It is of some rows of each group.
    if is_of_all and not flow.batch.baseline_is_per_group:
        return False
    owners = np.broadcast_to(labels[ch.HIGHEST], input.shape).ravel()
    values = input.detach().cpu().double().numpy().ravel()
    sums = np.bincount(owners, values)
    return bool(np.abs(sums).max() > 1e-2 * np.abs(values).max())


@rule("var std var_mean std_mean")
def deviation(
    flow: Flow, out: Any, input: Tensor, dim: Any = None, *args: Any, **kwargs: Any
) -> Any:
    keepdim = args[1] if len(args) > 1 else kwargs.get("keepdim", False)
    labels = statistic(flow, out, input, None if isinstance(dim, bool) else dim, keepdim)
    first = labels[0] if isinstance(labels, tuple) else labels
    flow.batch.has_deviation |= bool(first[ch.POOLED].any())
    return labels


@rule("kthvalue")
def kth(flow: Flow, out: Any, input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    return statistic(flow, out, input, dim, keepdim)


@rule("quantile nanquantile")
def quantile(
    flow: Flow, out: Any, input: Tensor, q: Any, dim: Any = None, keepdim: bool = False, **_: Any
) -> Any:
    return statistic(flow, out, input, dim, keepdim)


@rule("trace")
def trace(flow: Flow, out: Any, input: Tensor) -> Any:
    return total(flow, out, input.diagonal()) if flow.of(input.diagonal()) is not None else None


def _loss(flow: Flow, labels: Labels | None, reduction: int) -> Labels | None:
    if labels is None or not reduction:
        return labels
    dims = range(labels.ndim - 1)
    return without(flow.pool(labels, dims, Kind.STATISTIC if reduction == 1 else Kind.SUM), dims)


def _paired(flow: Flow, input: Tensor, target: Tensor, *weights: Any) -> Labels | None:
    labels = flow.combine(*(operand(flow, each) for each in (input, target, *weights)))
    predicted, wanted = flow.of(input), flow.of(target)
    if labels is not None and predicted is not None and wanted is not None and input.requires_grad:
        ndim = labels.ndim - 1
        if ch.compact(wanted[ch.STEP][None]).size > 1:
            labels = flow.reads_future(labels, ch.lift(wanted, ndim), ch.lift(predicted, ndim))
    return labels


@rule("mse_loss smooth_l1_loss huber_loss soft_margin_loss")
def distance(
    flow: Flow, out: Any, input: Tensor, target: Tensor, reduction: int = 1, *args: Any, **_: Any
) -> Any:
    return _loss(flow, _paired(flow, input, target), reduction)


@rule("binary_cross_entropy binary_cross_entropy_with_logits")
def binary_cross_entropy(
    flow: Flow, out: Any, input: Tensor, target: Tensor, weight: Any = None, *args: Any, **_: Any
) -> Any:
    rest = args[1:] if flow.operation.endswith("logits") else args
    labels = _paired(flow, input, target, weight)
    if labels is not None and weight is not None:
        labels = ch.only(labels, nonzero(weight))
    return _loss(flow, labels, rest[0] if rest else 1)


@rule("nll_loss_forward nll_loss2d_forward")
def nll_loss(
    flow: Flow, out: Any, input: Tensor, target: Tensor, weight: Any, reduction: int, ignored: int
) -> Any:
    counted, dim = target != ignored, min(1, input.ndim - 1)
    picked, wanted = flow.of(input), flow.of(target)
    if picked is not None:
        index = (target * counted).long().unsqueeze(dim)
        picked = without(gathered(picked, input, dim, index), [dim])
    kept = flags(counted)
    flow.has_masked |= not kept.all()
    picked, wanted = (None if each is None else ch.only(each, kept) for each in (picked, wanted))
    labels = flow.combine(picked, wanted)
    if labels is not None and picked is not None and wanted is not None:
        labels = _reads_target(flow, labels, picked, wanted, target)
    return _loss(flow, labels, reduction), None


def _reads_target(
    flow: Flow, labels: Labels, logits: Labels, wanted: Labels, target: Tensor
) -> Any:
    """In a causal model, logits must not have read their target, or any step after it."""
    if not flow.batch.pieces.is_causal or ch.compact(wanted[ch.STEP][None]).size < 2:
        return labels
    labels = flow.reads_future(labels, wanted, logits)
    level = (logits[ch.STEP] == wanted[ch.STEP]) & ch.is_real(wanted) & (labels[ch.LEAK] < STRONG)
    level = np.broadcast_to(level, target.shape)
    tokens = flow.batch.tokens
    if tokens is None or level.sum() < _FEWEST_TARGETS:
        return labels
    rows, steps = (np.broadcast_to(wanted[c], target.shape)[level] for c in (ch.HIGHEST, ch.STEP))
    given = target.cpu().numpy()[level]
    if len(np.unique(given)) > 1 and np.isin(token_keys(rows, steps, given), tokens).all():
        return flow.note(labels, level, Kind.TARGET)
    return labels


def token_keys(rows: Any, steps: Any, tokens: Any) -> Any:
    return (rows.astype(np.int64) * 1_000_003 + steps) * 1_000_003 + tokens


@rule("_softmax _log_softmax _safe_softmax")
def softmax(flow: Flow, out: Tensor, input: Tensor, dim: int, *args: Any, **kwargs: Any) -> Any:
    labels, dims = flow.of(input), dims_of(dim, input.ndim)
    assert labels is not None
    if not any(ch.varies(labels, dim) for dim in dims):
        return labels
    is_log = flow.operation == "_log_softmax"
    # A weight that only underflowed is no mask, but a masked score has lost its labels already.
    counts = flags(input.detach() > -torch.inf)
    own = ch.only(labels, counts)
    labels = flow.spread(own, ch.over(own, dims), dims)
    return labels if is_log else ch.only(labels, nonzero(out) | (own[ch.STEP] > 0))


@rule("cumsum cumprod logcumsumexp cummax cummin")
def scan(flow: Flow, out: Any, input: Tensor, dim: int, **kwargs: Any) -> Any:
    labels, dims = flow.of(input), dims_of(dim, input.ndim)
    assert labels is not None
    if dims and ch.varies(labels, dims[0]):
        terms = without_zero_padding(labels, input) if flow.operation == "cumsum" else labels
        reached = np.maximum.accumulate(terms, dims[0] + 1)
        if flow.operation == "cumprod":  # Nothing gets past a zero.
            reached = ch.only(reached, nonzero(input.detach().cumprod(dim)))
        labels = flow.spread(labels, reached, dims)
    return (labels, labels) if isinstance(out, tuple) else labels


@rule("sort topk")
def sort(flow: Flow, out: Any, input: Tensor, *args: Any, **kwargs: Any) -> Any:
    rest = args[1:] if flow.operation == "topk" else args
    labels, dims = flow.of(input), dims_of(rest[0] if rest else kwargs.get("dim", -1), input.ndim)
    assert labels is not None
    if not dims or not ch.varies(labels, dims[0]):
        return labels, labels
    return gathered(labels, input, dims[0], out[1]), _routing(labels, dims[0])


def _routing(labels: Labels, dim: int) -> Labels | None:
    """Indices among pieces only say where each goes. Those within a row are still the row's."""
    return None if ch.varies(labels[:2], dim) else ch.over(ch.as_flags(labels), [dim])


@rule("multinomial")
def multinomial(flow: Flow, out: Any, input: Tensor, *args: Any, **kwargs: Any) -> Any:
    labels, dim = flow.of(input), input.ndim - 1
    assert labels is not None
    if input.ndim == 1 and ch.varies(labels, dim):
        return _routing(labels, dim)
    return flow.pool(labels, [dim])


@rule("searchsorted")
def searchsorted(flow: Flow, out: Any, edges: Tensor, values: Any, **kwargs: Any) -> Any:
    labels = flow.of(edges)
    if labels is not None and ch.varies(labels, edges.ndim - 1):
        labels = _routing(labels, edges.ndim - 1)
    return flow.combine(labels, flow.of(values))
