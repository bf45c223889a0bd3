"""Elementwise calls. Masks work by value: what is multiplied by zero, or not chosen, is gone."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from tdtutor.trace.elements import labels as ch
from tdtutor.trace.elements.events import SHARED, STRONG, Kind
from tdtutor.trace.elements.flow import Flow, Operand
from tdtutor.trace.elements.labels import Labels
from tdtutor.trace.elements.rules.table import (
    flags,
    rule,
    tensors_in,
    without,
    without_zero_padding,
)

MASKING = -1e4  # an additive mask's "minus infinity" is this or less


def operand(flow: Flow, value: Any, labels: Labels | None = None) -> Operand | None:
    labels = flow.of(value) if labels is None else labels
    if labels is None:
        return None
    sizes = zip(value.shape, value.stride(), strict=True)
    return Operand(labels, tuple([size if stride else 1 for size, stride in sizes]))


def _masked(flow: Flow, value: Any, kept: Any) -> Operand | None:
    """An operand's labels, where `kept()` is true."""
    if (labels := flow.of(value)) is None:
        return None
    left = ch.only(labels, np.asarray(kept()))
    flow.has_masked |= left is not labels
    return operand(flow, value, left)


@rule("""
    _to_copy clone contiguous lift_fresh_copy alias_copy detach_copy _conj_physical resolve_conj
    resolve_neg hardswish hardsigmoid hardtanh hardshrink softshrink softplus leaky_relu elu celu
    gelu mish threshold _prelu_kernel rrelu_with_noise floor_divide complex polar normal bernoulli
    poisson binomial _standard_gamma __and__ __or__ __xor__ __iand__ __ior__ __ixor__ __lshift__
    __rshift__ isnan isinf isclose special_entr special_xlog1py special_ndtri special_log_ndtr
    special_erfcx special_i0e special_i1 special_i1e special_zeta heaviside gcd lcm _pin_memory
    log_sigmoid_forward native_dropout _fused_dropout igamma igammac mvlgamma
""")
def elementwise(flow: Flow, out: Any, *args: Any, **kwargs: Any) -> Any:
    kwargs.pop("out", None)
    labels = flow.combine(*(operand(flow, each) for each in tensors_in((*args, *kwargs.values()))))
    return (labels, None) if isinstance(out, tuple) else labels


@rule("isin")
def first_operand(flow: Flow, out: Any, input: Any, *args: Any, **kwargs: Any) -> Labels | None:
    labels = flow.of(input)
    return None if labels is None else ch.as_flags(labels)


@rule("bucketize")
def bucketize(flow: Flow, out: Any, input: Any, boundaries: Tensor, **kwargs: Any) -> Any:
    edges = flow.of(boundaries)
    return flow.combine(flow.of(input), None if edges is None else flow.pool(edges, [0])[:, 0])


@rule("copy fill")
def copy(flow: Flow, out: Any, target: Tensor, source: Any, *args: Any, **kwargs: Any) -> Any:
    labels = flow.of(source)
    extra = 0 if labels is None else labels.ndim - 1 - target.ndim
    return without(labels, range(extra)) if labels is not None else None


@rule("""
    zero uniform random exponential cauchy log_normal geometric zeros_like ones_like empty_like
    full_like rand_like randn_like randint_like new_zeros new_ones new_empty new_full
    new_empty_strided _local_scalar_dense equal allclose is_same_size is_nonzero _assert_async
    _assert_tensor_metadata _is_all_true _is_any_true nonzero nonzero_static argwhere _unique2
    unique_dim unique_consecutive unique_dim_consecutive _unique bincount histc histogram
    record_stream is_pinned _nested_tensor_from_mask_left_aligned _linalg_check_errors
""")
def no_data(flow: Flow, out: Any, *args: Any, **kwargs: Any) -> None:
    """Fresh values, answers to Python, and indices or counts by which a program routes its rows."""


@rule("eq ne lt le gt ge")
def comparison(flow: Flow, out: Any, left: Any, right: Any, **kwargs: Any) -> Labels | None:
    labels = flow.combine(operand(flow, left), operand(flow, right))
    is_constant = flow.of(right) is None and (not isinstance(right, Tensor) or right.numel() == 1)
    # `ids != pad_id` and `ids == eos_id` are about the padding and the ends, and part of neither.
    return ch.as_flags(labels) if labels is not None and is_constant else labels


@rule("mul logical_and bitwise_and")
def product(flow: Flow, out: Any, left: Any, right: Any, **kwargs: Any) -> Labels | None:
    first, second = flow.of(left), flow.of(right)
    if first is not None and second is not None and np.array_equal(first, second):
        return first
    return flow.combine(
        _masked(flow, left, lambda: _lets_through(right, second, left)),
        _masked(flow, right, lambda: _lets_through(left, first, right)),
    )


def _lets_through(factor: Any, labels: Labels | None, other: Tensor) -> Any:
    if not isinstance(factor, Tensor):
        return factor != 0 or flags(~other.detach().isfinite())
    if isinstance(factor, torch.nn.Parameter) or bool(factor.detach().all()):
        return True  # A weight that starts at zero will not stay there.
    kept = flags(factor.detach() != 0)
    if factor.requires_grad and labels is not None:
        kept = kept | (labels[ch.STEP] > 0)  # The product is zero, but its gradient is not.
    if other.is_floating_point() and not bool(other.detach().sum().isfinite()):
        kept = kept | flags(~other.detach().isfinite())
    return kept


@rule("where")
def where(flow: Flow, out: Any, condition: Tensor, yes: Any, no: Any, **kwargs: Any) -> Any:
    chosen, asked = flags(condition != 0), flow.of(condition)
    return flow.combine(
        _masked(flow, yes, lambda: chosen),
        _masked(flow, no, lambda: ~chosen),
        None if asked is None else ch.as_flags(asked),
    )


@rule("masked_fill")
def masked_fill(
    flow: Flow, out: Any, input: Tensor, mask: Tensor, value: Any, **kwargs: Any
) -> Any:
    return where(flow, out, mask, value, input)


@rule("lerp")
def lerp(flow: Flow, out: Any, start: Tensor, end: Tensor, weight: Any, **kwargs: Any) -> Any:
    share = torch.as_tensor(weight).detach()
    return flow.combine(
        _masked(flow, start, lambda: flags(share != 1)),
        _masked(flow, end, lambda: flags(share != 0)),
        operand(flow, weight),
    )


@rule("addcmul")
def addcmul(flow: Flow, out: Any, input: Tensor, left: Tensor, right: Tensor, **kwargs: Any) -> Any:
    return flow.combine(operand(flow, input), product(flow, out, left, right))


@rule("add sub rsub")
def add(flow: Flow, out: Any, left: Any, right: Any, alpha: Any = 1, **kwargs: Any) -> Any:
    first, second = flow.of(left), flow.of(right)
    is_sum = flow.operation == "add"
    if first is None or second is None or not (first[ch.STEP].any() and second[ch.STEP].any()):
        sign = alpha if is_sum else -alpha
        labels = flow.combine(
            _masked(flow, left, lambda: _is_above_mask(right, second, sign)),
            _masked(flow, right, lambda: _is_above_mask(left, first, 1)),
        )
        start = left if first is None else right
        if is_sum and labels is not None and isinstance(start, Tensor) and start.ndim:
            labels = flow.as_shared(labels)  # as in a running mean
        if is_sum and labels is not None and labels.ndim <= 2 and _is_zero(start):
            labels = labels.copy()
            flow.batch.total = labels
        return labels
    if is_sum and (first is flow.batch.total or left.numel() == right.numel() == 1):
        return _add_to_total(flow, first, second)
    if np.array_equal(first, second):
        return first
    if is_sum and left.shape == right.shape:
        first, second = _beside(first, left, second), _beside(second, right, first)
    labels = flow.combine(operand(flow, left, first), operand(flow, right, second))
    return _against_time(flow, labels, first, second)


def _is_above_mask(value: Any, labels: Labels | None, sign: float) -> Any:
    if not isinstance(value, Tensor) or not value.is_floating_point() or value.requires_grad:
        return True
    if value.numel() < 2 or (labels is not None and labels[ch.STEP].any()):
        return True
    return ~flags(value * sign <= MASKING * 0.99)


def _is_zero(value: Any) -> bool:
    return value.ndim <= 1 and not bool(value.any()) if isinstance(value, Tensor) else value == 0


def _add_to_total(flow: Flow, total: Labels, term: Labels) -> Labels:
    """`total += loss` in a loop is a sum, like any other reduction."""
    ndim = max(total.ndim, term.ndim) - 1
    both = np.stack(np.broadcast_arrays(ch.lift(total, ndim), ch.lift(term, ndim)), 1)
    if both[ch.POOLED].all():
        return both.max(1)
    flow.batch.total = flow.pool(both, [0])[:, 0]
    return flow.batch.total


def _beside(labels: Labels, tensor: Tensor, other: Labels) -> Labels:
    """Zero padding that is added to real data leaves it as it was."""
    if not ((labels[ch.PADDING] > 0) & ch.is_real(other)).any():
        return labels
    return np.where(ch.is_real(other), without_zero_padding(labels, tensor), labels)


def _against_time(flow: Flow, labels: Labels | None, *operands: Labels | None) -> Labels | None:
    """One value for all steps, as from a mean over time, has read the later ones."""
    if labels is None or not flow.batch.pieces.is_causal:
        return labels
    given = [ch.lift(each, labels.ndim - 1) for each in operands if each is not None]
    for own, other in (given, given[::-1]) if len(given) == 2 else ():
        if own[ch.STEP].size > ch.compact(other[ch.STEP][None]).size:
            steps = [d for d in range(own.ndim - 1) if ch.varies(own[ch.STEP][None], d)]
            if steps and not any(ch.varies(other[ch.STEP][None], dim) for dim in steps):
                labels = flow.reads_future(labels, own, other * (other[ch.POOLED] == 0))
    return labels


@rule("div true_divide")
def div(flow: Flow, out: Any, left: Any, right: Any, **kwargs: Any) -> Labels | None:
    top, bottom = flow.of(left), flow.of(right)
    labels = flow.combine(operand(flow, left, top), operand(flow, right, bottom))
    if labels is None or top is None or (code := int(top[ch.POOLED].max())) < STRONG:
        return _against_time(flow, labels, top, bottom)
    # A sum of the whole batch, divided by a count, is a mean.
    total = flow.events.of(code)
    is_one_count = not isinstance(right, Tensor) or right.numel() <= left.numel()
    if total.kind is not Kind.SUM or not is_one_count or not labels[ch.POOLED].any():
        return labels
    pooled = labels[ch.POOLED] > 0
    if left.numel() == 1:
        return ch.with_channel(labels, ch.POOLED, SHARED * pooled)
    return flow.pooling(labels, pooled, Kind.STATISTIC, dims=total.dims)


@rule("sqrt rsqrt")
def root(flow: Flow, out: Any, input: Tensor, **kwargs: Any) -> Labels | None:
    labels = flow.of(input)
    flow.batch.has_deviation |= labels is not None and bool(labels[ch.POOLED].any())
    return labels
