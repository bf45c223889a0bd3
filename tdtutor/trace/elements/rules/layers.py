"""Embeddings, normalisation, convolutions, pooling, and calls that work on each matrix or image."""

from itertools import product
from math import prod
from typing import Any

import numpy as np
from torch import Tensor

from tdtutor.trace.elements import labels as ch
from tdtutor.trace.elements.events import Kind
from tdtutor.trace.elements.flow import Flow
from tdtutor.trace.elements.labels import Labels
from tdtutor.trace.elements.rules.elementwise import operand
from tdtutor.trace.elements.rules.reductions import token_keys
from tdtutor.trace.elements.rules.table import (
    RULES,
    filled,
    flags,
    rule,
    tensors_in,
    without_zero_padding,
)


@rule("dropout dropout1d dropout2d dropout3d alpha_dropout feature_alpha_dropout __deepcopy__")
def unchanged(flow: Flow, out: Any, input: Tensor, *args: Any, **kwargs: Any) -> Labels | None:
    """What dropout removes now, it will keep on another call."""
    return flow.of(input)


@rule("embedding")
def embedding(flow: Flow, out: Any, weight: Tensor, ids: Tensor, *args: Any, **kwargs: Any) -> Any:
    table, labels = flow.of(weight), flow.of(ids)
    if table is not None:
        table = ch.compact(ch.widened(table, 0, len(weight))[:, ids.cpu().numpy()])
    if labels is None:
        return table
    if flow.batch.pieces.is_causal and flow.batch.tokens is None and labels[ch.STEP].max() > 1:
        rows, steps = (np.broadcast_to(labels[c], ids.shape) for c in (ch.HIGHEST, ch.STEP))
        flow.batch.tokens = token_keys(rows, steps, ids.cpu().numpy()).ravel()
    return flow.combine(table, labels[..., None])


@rule("_embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    flow: Flow, out: Any, weight: Tensor, ids: Tensor, starts: Tensor, *args: Any
) -> Any:
    weights, _, padding_id = filled(args[3:], None, False, -1)
    labels = flow.combine(flow.of(ids), flow.of(weights))
    if labels is None or flow.of(weight) is not None:
        raise ch.Lost("looks up a table that was made from the batch")
    counts = (ids != padding_id) if weights is None else (ids != padding_id) & (weights != 0)
    labels = ch.only(labels, flags(counts))
    bags = np.searchsorted(starts.cpu().numpy()[: len(out[0])], np.arange(len(ids)), "right") - 1

    def gather(each: Labels) -> Labels:
        totals = np.zeros((len(out[0]), len(each)), np.int32)
        np.maximum.at(totals, bags, ch.widened(each, 0, len(ids)).T)
        return totals.T[..., None]

    return flow.pool(labels, (), gather=gather), None, None, None


def _normalised(flow: Flow, input: Tensor, dims: range, *scales: Any) -> Labels | None:
    labels = flow.of(input)
    if labels is not None and any(labels.shape[dim + 1] > 1 for dim in dims):
        labels = flow.spread(labels, ch.over(labels, dims), dims)
    return flow.combine(labels, *(operand(flow, each) for each in scales))


def _first_only(labels: Labels | None, out: Any) -> Any:
    return (labels, *[None] * (len(out) - 1)) if isinstance(out, tuple | list) else labels


@rule("layer_norm native_layer_norm rms_norm _fused_rms_norm")
def layer_norm(flow: Flow, out: Any, input: Tensor, shape: Any, *args: Any, **kwargs: Any) -> Any:
    dims = range(input.ndim - (1 if isinstance(shape, int) else len(shape)), input.ndim)
    scales = tensors_in((*args, *kwargs.values()))
    return _first_only(_normalised(flow, input, dims, *scales), out)


@rule("native_group_norm instance_norm")
def group_norm(flow: Flow, out: Any, input: Tensor, *args: Any, **kwargs: Any) -> Any:
    if flow.operation == "instance_norm":
        uses_input = kwargs.get("use_input_stats", args[4] if len(args) > 4 else True)
        return _normalised(flow, input, range(2, input.ndim if uses_input else 2))
    return _first_only(_normalised(flow, input, range(1, input.ndim)), out)


@rule("""
    native_batch_norm _native_batch_norm_legit cudnn_batch_norm miopen_batch_norm
    _batch_norm_with_update _native_batch_norm_legit_no_training _batch_norm_no_update
""")
def batch_norm(flow: Flow, out: Any, input: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Its mixing of rows is meant. Padding in its statistics is not."""
    labels = flow.of(input)
    is_training = "with_update" in flow.operation or any(each is True for each in args)
    if labels is not None and is_training and labels[ch.PADDING].any():
        reached = ch.over(labels, [dim for dim in range(input.ndim) if dim != 1])
        through = ch.is_real(labels) & (reached[ch.PADDING] > 0)
        shown = ch.with_channel(labels, ch.PADDING, reached[ch.PADDING])
        labels = flow.note(labels, through, Kind.PADDING, shown)
    return _first_only(labels, out)


@rule("glu")
def glu(flow: Flow, out: Any, input: Tensor, dim: int = -1) -> Any:
    return flow.combine(*(flow.of(half) for half in input.chunk(2, dim)))


def _windows(labels: Labels, input: Tensor, out: Tensor, taps: Any, *geometry: Any) -> Labels:
    """All that is under each window. `taps` is true where the kernel has a weight."""
    count = taps.ndim
    stride, padding, dilation = (list(np.resize(each, count)) for each in geometry)
    sizes, reach = (
        out.shape[-count:],
        [d * (n - 1) for d, n in zip(dilation, taps.shape, strict=True)],
    )
    ch.require_room(prod(labels.shape[1:-count]) * prod(input.shape[-count:]))
    full = np.broadcast_to(labels, (*labels.shape[:-count], *input.shape[-count:]))
    margins = [(p, p + r + s) for p, r, s in zip(padding, reach, stride, strict=True)]
    full = np.pad(full, [(0, 0)] * (labels.ndim - count) + margins)
    reached = np.zeros((*labels.shape[:-count], *sizes), np.int32)
    for tap in product(*map(range, taps.shape)):
        if taps[tap]:
            spans = zip(tap, dilation, stride, sizes, strict=True)
            under: Any = (..., *(slice(t * d, t * d + s * n, s) for t, d, s, n in spans))
            np.maximum(reached, full[under], out=reached)
    return reached


def _slid(
    flow: Flow, own: Labels, terms: Labels, input: Tensor, out: Tensor, *window: Any
) -> Labels:
    count = window[0].ndim
    dims = range(input.ndim - count, input.ndim)
    if not any(ch.varies(own, dim) for dim in dims):
        return ch.over(own, dims)
    reached = _windows(terms, input, out, *window)
    if input.shape[-count:] == out.shape[-count:]:
        return flow.spread(own, reached, dims)
    return flow.check(reached, Kind.ALONG, dims)


@rule("convolution")
def convolution(
    flow: Flow, out: Tensor, input: Tensor, weight: Tensor, bias: Any, *args: Any
) -> Any:
    stride, padding, dilation, is_transposed, _, groups = args
    if (labels := flow.of(input)) is None or flow.of(weight) is not None:
        return per_sample(flow, out, input, weight, kept=0)
    terms = without_zero_padding(labels, input)
    if groups > 1 and ch.varies(labels, 1):

        def by_group(each: Labels) -> Labels:
            each = ch.widened(each, 1, input.shape[1])
            split = each.reshape(*each.shape[:2], groups, -1, *each.shape[3:])
            return split.max(3).repeat(out.shape[1] // groups, 2)

        labels, terms = (flow.pool(each, (), gather=by_group) for each in (labels, terms))
    else:
        labels, terms = flow.into_layer(flow.pool(labels, [1])), ch.over(terms, [1])
    if is_transposed:
        return _constant_along(labels, range(2, input.ndim))
    is_masked = not weight.is_leaf or not weight.requires_grad
    taps = flags(weight.detach().ne(0).any(0).any(0)) | (not is_masked)
    taps = np.broadcast_to(taps, weight.shape[2:])
    return _slid(flow, labels, terms, input, out, taps, stride, padding, dilation)


@rule("""
    avg_pool2d avg_pool3d max_pool2d_with_indices max_pool3d_with_indices max_pool2d max_pool3d
    max_pool1d
""")
def pool(flow: Flow, out: Any, input: Tensor, kernel: Any, *args: Any, **kwargs: Any) -> Any:
    count, labels = int(flow.operation.partition("pool")[2][0]), flow.of(input)
    assert labels is not None
    stride, padding, dilation = filled(args, [], 0, 1)
    dilation = dilation if flow.operation.startswith("max") else 1
    first = out[0] if isinstance(out, tuple) else out
    if prod(first.shape[-count:]) == 1:
        return adaptive_pool(flow, out, input)
    taps = np.ones(np.resize(kernel, count), bool)
    labels = _slid(flow, labels, labels, input, first, taps, stride or kernel, padding, dilation)
    return (labels, labels) if isinstance(out, tuple) else labels


@rule("_adaptive_avg_pool2d _adaptive_avg_pool3d adaptive_max_pool2d adaptive_max_pool3d")
def adaptive_pool(flow: Flow, out: Any, input: Tensor, *args: Any, **kwargs: Any) -> Any:
    first, labels = out[0] if isinstance(out, tuple) else out, flow.of(input)
    assert labels is not None
    changed = [dim for dim in range(input.ndim) if input.shape[dim] != first.shape[dim]]
    labels = flow.pool(labels, [dim for dim in changed if first.shape[dim] == 1], Kind.STATISTIC)
    labels = _constant_along(labels, changed)
    return (labels, labels) if isinstance(out, tuple) else labels


def _constant_along(labels: Labels, dims: Any) -> Labels:
    if any(ch.varies(labels, dim) for dim in dims):
        raise ch.Lost("works across pieces or padding in a way that has no rule")
    return ch.over(labels, dims)


def per_sample(flow: Flow, out: Any, *args: Any, kept: int) -> Any:
    """For calls that keep their first `kept` dims apart, and may mix all the others."""
    each = []
    for tensor in tensors_in(args):
        if (labels := flow.of(tensor)) is not None:
            labels = _constant_along(labels, range(kept, tensor.ndim))
            each.append(labels.reshape(labels.shape[: kept + 1]))
    merged = flow.combine(*each)

    def shaped(result: Any) -> Labels | None:
        if merged is None or not isinstance(result, Tensor) or result.ndim < kept:
            return None
        return ch.lift(merged, kept)[(..., *[None] * (result.ndim - kept))]

    return tuple(map(shaped, out)) if isinstance(out, tuple | list) else shaped(out)


@rule("""
    upsample_linear1d upsample_bilinear2d upsample_bicubic2d upsample_trilinear3d col2im
    _upsample_bilinear2d_aa _upsample_bicubic2d_aa grid_sampler_2d grid_sampler_3d max_unpool2d
    max_unpool3d affine_grid_generator cudnn_grid_sampler
""")
def per_image(flow: Flow, out: Any, *args: Any, **kwargs: Any) -> Any:
    return per_sample(flow, out, *args, kept=1)


@rule("""
    linalg_cholesky_ex linalg_inv_ex _linalg_solve_ex linalg_solve_triangular _linalg_det
    _linalg_slogdet _linalg_eigh _linalg_svd linalg_qr linalg_matrix_exp cholesky_solve
    cholesky_inverse linalg_lu_factor_ex linalg_pinv
""")
def per_matrix(flow: Flow, out: Any, matrix: Tensor, *args: Any, **kwargs: Any) -> Any:
    ndim = max(each.ndim for each in tensors_in((matrix, *args)))
    given = [
        each[(None,) * (ndim - each.ndim)] if each.ndim > 1 else each
        for each in tensors_in((matrix, *args))
    ]
    if any(each.ndim != ndim and flow.of(each) is not None for each in given):
        raise ch.Lost("pairs a batch of matrices with one vector")
    return per_sample(flow, out, *given, kept=ndim - 2)


@rule("_fft_r2c _fft_c2r _fft_c2c")
def along_dims(flow: Flow, out: Any, input: Tensor, dims: list[int], *args: Any) -> Any:
    labels = flow.of(input)
    return None if labels is None else flow.check(ch.over(labels, dims), Kind.ALONG, dims)


@rule("_sample_dirichlet linalg_cross")
def along_last(flow: Flow, out: Tensor, *args: Any, dim: int = -1, **kwargs: Any) -> Any:
    labels, dims = RULES["clone"](flow, out, *args), [dim % out.ndim]
    return flow.check(ch.over(ch.lift(labels, out.ndim), dims), Kind.ALONG, dims)
