"""Which axis is which: one table says where each dim of each operation's result came from.

Axes are worked out when they are asked for, so recording costs nothing more. An operation that
has no row gives axes whose source is unknown.
"""

from collections.abc import Sequence
from functools import lru_cache

from tdtutor.trace import axis_rules as rules
from tdtutor.trace import operations as ops
from tdtutor.trace.axis_rules import Axis, AxisRule, AxisSource, How
from tdtutor.trace.graph import ARRIVAL, UNSEEN, TensorNode
from tdtutor.trace.operations import names

__all__ = ["AXIS_RULES", "Axis", "AxisSource", "How", "axis_path", "axis_sources", "grows"]

_LIKE = names("zeros_like ones_like full_like empty_like rand_like randn_like randint_like")
_KEEPING = names("""
    softmax log_softmax gumbel_softmax cumsum cumprod logcumsumexp cummax cummin flip roll sort
    argsort tril triu normalize dropout dropout1d dropout2d layer_norm batch_norm group_norm
    rms_norm instance_norm relu relu6 elu selu celu gelu silu mish leaky_relu prelu softplus
    softsign hardtanh log_sigmoid scatter scatter_add scatter_reduce index_add index_copy
    index_fill index_put invert masked_scatter bernoulli poisson zero fill uniform requires_grad
    share_memory bucketize isin Parameter __setitem__ copy
""")
_POOLS = [
    f"{kind}_pool{rank}d"
    for kind in ("max", "avg", "adaptive_max", "adaptive_avg")
    for rank in "123"
]
_CONVOLUTIONS = [f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in "123"]

_ROWS: list[tuple[frozenset[str], AxisRule]] = [
    (ops.FACTORIES | {UNSEEN, "from_numpy", "new_tensor"}, rules.created),
    (names("tensor as_tensor asarray"), rules.converted),
    (ops.CASTS | ops.COPIES | _LIKE | _KEEPING | {ARRIVAL}, rules.like_input),
    (names("set view_as reshape_as"), rules.like_last),
    (
        ops.BROADCASTING | ops.LOSSES | names("expand expand_as broadcast_to normal"),
        rules.elementwise,
    ),
    (names("binary_cross_entropy binary_cross_entropy_with_logits"), rules.elementwise),
    (names("broadcast_tensors"), rules.each_broadcast),
    (ops.REDUCTIONS | names("std_mean var_mean"), rules.reduction),
    (names("select unbind vmap_input"), rules.without_dim),
    (ops.REORDERINGS | {"moveaxis"}, rules.reordering),
    (names("squeeze"), rules.squeeze),
    (names("unsqueeze"), rules.unsqueeze),
    (names("view reshape unflatten ravel"), rules.reshape),
    (names("flatten"), rules.flatten),
    (names("repeat tile"), rules.repeat),
    (names("repeat_interleave"), rules.repeat_interleave),
    (
        ops.SPLITS | names("split_with_sizes narrow pad diff interpolate glu") | {*_POOLS},
        rules.resized,
    ),
    (names("cat hstack vstack"), rules.cat),
    (names("stack"), rules.stack),
    (names("pad_sequence"), rules.pad_sequence),
    (names("__getitem__"), rules.indexing),
    (names("gather"), rules.gather),
    (names("take_along_dim"), rules.take_along_dim),
    (names("index_select"), rules.index_select),
    (names("masked_select"), rules.masked_select),
    (names("topk multinomial"), rules.drawn),
    (names("one_hot"), rules.one_hot),
    (names("embedding"), rules.embedding),
    (names("linear"), rules.linear),
    (names("matmul mm bmm mv addmm baddbmm"), rules.matmul),
    (names("einsum"), rules.einsum),
    (names("scaled_dot_product_attention multi_head_attention_forward"), rules.attention),
    (frozenset(_CONVOLUTIONS), rules.convolution),
    (names("lstm gru rnn_tanh rnn_relu"), rules.recurrent),
    (names("lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell"), rules.cell),
    (names("cross_entropy nll_loss"), rules.class_loss),
    (names("vmap_output"), rules.vmap_output),
]
AXIS_RULES = {name: rule for group, rule in _ROWS for name in group}


def axis_sources(node: TensorNode) -> list[AxisSource]:
    """One for each dim of the node."""
    rule = AXIS_RULES.get(node.name) or (rules.elementwise if _is_pointwise(node.name) else None)
    try:
        sources = rule(node, node.arguments) if rule else []
    except (LookupError, TypeError, ValueError, AttributeError, ZeroDivisionError):
        sources = []  # a form of the call that its rule does not know
    if len(sources) == len(node.shape) and all(
        axis.size == size
        for source, size in zip(sources, node.shape, strict=True)
        for axis in source.inputs
        if source.how is How.SAME
    ):
        return sources
    return [AxisSource(How.UNKNOWN)] * len(node.shape)


@lru_cache(maxsize=1024)
def _is_pointwise(name: str) -> bool:
    """torch tags its own elementwise operations."""
    import torch

    packet = None if name.startswith("__") else getattr(torch.ops.aten, name, None)
    overloads = (getattr(packet, each) for each in getattr(packet, "overloads", list)())
    return any(torch.Tag.pointwise in each.tags for each in overloads)


def axis_path(axis: Axis) -> list[Axis]:
    """The axis in each tensor that carried it, by first inputs, back to the call that sized it."""
    path = [axis]
    while (source := axis_sources(path[-1].node)[path[-1].dim]).how is How.SAME:
        path.append(source.inputs[0])
    return path


def grows(column: Sequence[int], flat: Sequence[int]) -> bool:
    """True if `column` is `flat` plus trailing ones, and the two broadcast to more elements."""
    rank = len(flat)
    return (
        len(column) > rank
        and tuple(column[:rank]) == tuple(flat)
        and all(size == 1 for size in column[rank:])
        and any(size > 1 for size in flat)
        and 0 not in flat
    )
