"""Attention that runs as one call. Attention that is written out needs no rule of its own."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from tdtutor.trace.elements import labels as ch
from tdtutor.trace.elements.flow import Flow
from tdtutor.trace.elements.labels import Flags, Labels
from tdtutor.trace.elements.rules.elementwise import MASKING
from tdtutor.trace.elements.rules.products import features, weighted
from tdtutor.trace.elements.rules.table import filled, flags, rule


def attend(flow: Flow, query: Labels | None, sources: list[Labels | None], counts: Flags) -> Any:
    """`query` is [..., queries, 1], each source [..., keys, 1], `counts` [..., queries, keys]."""
    given = [each for each in sources if each is not None]
    flow.has_masked |= not counts.all()
    if not given:
        return query
    keys = flow.combine(*given)
    assert keys is not None
    if query is None or not query[ch.STEP].any():  # a learned query, which pools its keys
        return flow.combine(query, flow.pool(keys, (), gather=lambda each: weighted(each, counts)))
    # What reached a padded key does not say how that key came to count.
    keys = ch.with_channel(keys, ch.PADDING_LEAK, keys[ch.PADDING_LEAK] * (keys[ch.PADDING] == 0))
    reached = weighted(keys, counts)
    ndim = max(query.ndim, reached.ndim) - 1
    return flow.spread(ch.lift(query, ndim), ch.lift(reached, ndim), [ndim - 2])


def _allowed(mask: Tensor | None) -> Flags:
    if mask is None:
        return np.ones((1, 1), bool)
    if mask.dtype is torch.bool:
        return np.atleast_2d(flags(mask))
    scores = torch.atleast_2d(mask.detach())
    # Where every key is masked with one finite number, the query attends to them all.
    return flags((scores - scores.amax(-1, keepdim=True)).nan_to_num(-np.inf) > MASKING * 0.99)


@rule("scaled_dot_product_attention")
def attention(
    flow: Flow,
    out: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *args: Any,
    **kwargs: Any,
) -> Any:
    counts = _allowed(attn_mask)
    if is_causal:
        counts = counts & np.tri(query.shape[-2], key.shape[-2], dtype=bool)
    sources = [features(flow, key), features(flow, value)]
    if key.ndim > 2 and query.ndim > 2 and 1 < key.shape[-3] < query.shape[-3]:
        sources = [None if each is None else ch.over(each, [key.ndim - 3]) for each in sources]
    labels = attend(flow, features(flow, query), sources, counts)
    if (mask := flow.of(attn_mask)) is not None and attn_mask is not None:
        mask = ch.lift(mask, max(attn_mask.ndim, 2))
        # A bias made from data, as from distances, counts only where it is not masked.
        mask = ch.only(mask, counts | (mask[ch.STEP] == 0))
        labels = flow.combine(labels, ch.over(mask, [mask.ndim - 2]))
    return (labels, *[None] * (len(out) - 1)) if isinstance(out, tuple) else labels


@rule("_scaled_dot_product_flash_attention_for_cpu _scaled_dot_product_flash_attention")
def flash(flow: Flow, out: Any, q: Tensor, k: Tensor, v: Tensor, *args: Any, **kwargs: Any) -> Any:
    return attention(flow, out, q, k, v, kwargs.get("attn_mask"), *args[:2])


@rule("_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention")
def efficient(flow: Flow, out: Any, *args: Any, **kwargs: Any) -> Any:
    return attention(flow, out, *args[:4], *args[5:7])


def _fused_counts(mask: Tensor | None, mask_type: int | None) -> Flags:
    """The fused layers' masks are true where attention is forbidden. Type 1 is over keys."""
    if mask is None:
        return np.ones((1, 1), bool)
    counts = flags(mask == 0)
    return counts[:, None] if mask_type == 1 else counts.any(1) if counts.ndim == 4 else counts


@rule("_native_multi_head_attention")
def multi_head(flow: Flow, out: Any, q: Tensor, k: Tensor, v: Tensor, *args: Any) -> Any:
    mask, _, averages, mask_type = filled(args[6:], None, True, True, None)
    counts, query, keys = _fused_counts(mask, mask_type), features(flow, q), features(flow, k)
    weights = attend(flow, query, [keys], counts)
    weights = weights if weights is None or averages else weights[:, :, None]
    return attend(flow, query, [keys, features(flow, v)], counts), weights


@rule("_transformer_encoder_layer_fwd")
def encoder_layer(flow: Flow, out: Any, source: Tensor, *args: Any) -> Any:
    mask, mask_type = filled(args[17:], None, None)
    labels = features(flow, source)
    return attend(flow, labels, [labels], _fused_counts(mask, mask_type))
