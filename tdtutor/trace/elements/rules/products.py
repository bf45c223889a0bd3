"""Matrix products and pairwise distances."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from tdtutor.trace.elements import labels as ch
from tdtutor.trace.elements.events import Kind
from tdtutor.trace.elements.flow import Flow, Operand
from tdtutor.trace.elements.labels import Flags, Labels
from tdtutor.trace.elements.rules.elementwise import operand, product
from tdtutor.trace.elements.rules.reductions import summed
from tdtutor.trace.elements.rules.table import nonzero, rule, without, without_zero_padding

_MOST_TERMS = 1 << 26


def weighted(labels: Labels, counts: Flags) -> Labels:
    """For labels [..., k, j] and flags [..., i, k]: what reaches each [..., i, j]."""
    ndim = max(labels.ndim - 1, counts.ndim)
    labels, counts = ch.lift(labels, ndim), ch.lift(ch.compact(counts[None]), ndim)[0]
    if counts.all():
        return ch.over(labels, [ndim - 2])
    reached = ch.over(labels, [ndim - 2]) * counts.any(-1, keepdims=True)
    for at in np.flatnonzero((labels != labels[..., :1, :]).reshape(len(labels), -1).any(1)):
        channel = ch.compact(labels[at][None])[0]
        if np.broadcast(counts[..., None], channel[..., None, :, :]).size > _MOST_TERMS:
            raise ch.Lost(f"has more than {_MOST_TERMS:,} terms to tell apart")
        terms = (counts[..., None] * channel[..., None, :, :]).max(-2)
        reached = ch.with_channel(reached, int(at), terms)
    return ch.compact(reached)


def _side(flow: Flow, labels: Labels | None, own: Tensor, other: Tensor) -> Labels | None:
    """What one factor, as [..., k, j], gives the product. The other is [..., i, k]."""
    if labels is None or not ch.varies(labels, labels.ndim - 3):
        return None if labels is None else ch.over(labels, [labels.ndim - 3])
    if ch.varies(labels[ch.PADDING][None], labels.ndim - 3):
        labels = without_zero_padding(labels, own)
    is_weight = isinstance(other if other._base is None else other._base, torch.nn.Parameter)
    counts = np.ones((1, 1), bool) if is_weight else nonzero(other)
    flow.has_masked |= not counts.all()
    return flow.pool(labels, (), Kind.SUM, lambda each: weighted(each, counts))


def matrix_product(flow: Flow, left: Tensor, right: Tensor) -> Labels | None:
    first, second = flow.of(left), flow.of(right)
    rows = _side(flow, None if first is None else first.swapaxes(-1, -2), left.mT, right.mT)
    rows = None if rows is None else rows.swapaxes(-1, -2)
    columns = _side(flow, second, right, left)
    labels = flow.combine(
        None if rows is None else Operand(rows, (*left.shape[:-1], 1)),
        None if columns is None else Operand(columns, (*right.shape[:-2], 1, right.shape[-1])),
    )
    if labels is None or first is None or second is None:
        is_layer = second is None and right.requires_grad and labels is not None
        return flow.into_layer(labels) if is_layer else labels  # type: ignore[arg-type]
    if first.shape[-2] == second.shape[-1] == 1 and first.shape[-1] > 1 and left.shape[-2] == 1:
        # In a dot product, each term must be one piece's.
        terms = flow.combine(first.swapaxes(-1, -2), second)
        assert terms is not None
        leaks = ch.keeping(terms, ch.LEAK)
        labels = np.maximum(labels, weighted(leaks, nonzero(left)))
    return labels


@rule("mm bmm _int_mm")
def mm(flow: Flow, out: Any, left: Tensor, right: Tensor, *args: Any, **kwargs: Any) -> Any:
    return matrix_product(flow, left, right)


@rule("addmm baddbmm _addmm_activation")
def addmm(
    flow: Flow, out: Any, bias: Tensor, left: Tensor, right: Tensor, beta: Any = 1, **kwargs: Any
) -> Any:
    labels, added = matrix_product(flow, left, right), operand(flow, bias) if beta else None
    if labels is not None and beta and bias.is_floating_point() and not bias.requires_grad:
        labels = ch.only(labels, nonzero(bias > -9.9e3))  # an attention mask
    return flow.combine(labels, added)


@rule("mv")
def mv(flow: Flow, out: Any, matrix: Tensor, vector: Tensor, **kwargs: Any) -> Any:
    labels = matrix_product(flow, matrix, vector.unsqueeze(-1))
    return None if labels is None else labels[..., 0]


@rule("addmv")
def addmv(flow: Flow, out: Any, bias: Tensor, matrix: Tensor, vector: Tensor, **kwargs: Any) -> Any:
    return flow.combine(mv(flow, out, matrix, vector), operand(flow, bias))


@rule("dot vdot")
def dot(flow: Flow, out: Any, left: Tensor, right: Tensor, **kwargs: Any) -> Any:
    terms = product(flow, out, left, right)
    if terms is None:
        return None
    return without(summed(flow, terms, left.detach() * right.detach(), (0,)), [0])


@rule("linear")
def linear(flow: Flow, out: Any, input: Tensor, weight: Tensor, bias: Any = None) -> Any:
    labels = flow.of(input)
    if labels is not None and labels.shape[-1] == 1 and flow.of(weight) is None:
        labels = flow.into_layer(labels)
    elif weight.ndim == 1:
        labels = mv(flow, out, input.unsqueeze(0), weight)
        labels = None if labels is None else labels[:, 0]
    else:
        labels = matrix_product(flow, input.unsqueeze(0), weight.t().unsqueeze(0))
        labels = None if labels is None else without(labels, range(labels.ndim - 1 - input.ndim))
    return flow.combine(labels, operand(flow, bias))


@rule("_grouped_mm")
def grouped_mm(flow: Flow, out: Any, tokens: Tensor, experts: Tensor, *args: Any, **_: Any) -> Any:
    """A mixture of experts: each token meets only its expert's weights."""
    if flow.of(experts) is not None or experts.ndim != 3:
        raise ch.Lost("has data in its weights")
    return features(flow, tokens)


def features(flow: Flow, tensor: Any) -> Labels | None:
    """The labels of a layer's input, pooled over its last dim."""
    labels = flow.of(tensor)
    return None if labels is None else flow.pool(labels, [tensor.ndim - 1])


@rule("bilinear")
def bilinear(flow: Flow, out: Any, left: Tensor, right: Tensor, *args: Any, **kwargs: Any) -> Any:
    return flow.combine(features(flow, left), features(flow, right))


@rule("_cdist_forward _euclidean_dist")
def distances(flow: Flow, out: Any, left: Tensor, right: Tensor, *args: Any) -> Any:
    columns = features(flow, right)
    return flow.combine(features(flow, left), None if columns is None else columns.swapaxes(-1, -2))
