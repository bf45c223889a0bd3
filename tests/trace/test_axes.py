"""The table of axis rules, against torch itself.

Each example takes four sizes. Torch tells which of them each dim of the result depends on: change
one, and see which dims move. The table must say the same, also when all four sizes are equal.
"""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from tdtutor import watch
from tdtutor.trace.axes import AXIS_RULES, Axis, How, axis_sources
from tdtutor.trace.graph import Graph

LIBRARY = {"torch": torch, "F": F, "nn": nn, "pad_sequence": pad_sequence}
DIFFERENT, EQUAL = {"a": 4, "b": 6, "c": 10, "d": 14}, dict.fromkeys("abcd", 6)

# `t("ab")` is a tensor of shape [a, b], and `i("ab")` holds indices. "1" and "2" are themselves.
EXAMPLES = """
t("abc").float().clone().softmax(1).relu()
torch.zeros_like(t("ab"))
torch.as_tensor(t("ab"))
t("ab").to(t("cd"))
t("a1c") + t("b1")
torch.where(t("a1") > 0, t("b"), 0.0)
torch.max(t("a1"), t("b"))
t("ab").erf().tanh().square()
F.mse_loss(t("ab"), t("b"), reduction="none")
t("a1").expand_as(t("1b").expand(t.a, -1))
t("a1c").expand(-1, 3, -1)
torch.broadcast_tensors(t("a1"), t("b"))[1]
t("abc").sum(1)
t("abc").mean(dim=(0, -1), keepdim=True)
t("abc").max(-2).indices
t("abc").std(0)
t("abc").norm(2, 1)
torch.linalg.vector_norm(t("abc"), dim=0)
t("abc").sum(axis=0)
t("abc").select(1, 0)
t("abc").unbind(-1)[1]
t("abc").permute(2, 0, 1)
t("abc").permute((1, 0, 2))
t("abc").transpose(0, -1)
t("abc").swapaxes(0, 1)
t("abc").movedim(0, -1)
t("abc").mT
t("ab").T
t("a1b1").squeeze()
t("a1b1").squeeze(-1)
t("ab").unsqueeze(1)
t("abc").reshape(-1, t.c)
t("abc").view(t.a, 1, -1)
t("abc").view(t.a, t.b, 2, -1)[:, :, 0]
t("ab").unflatten(0, (-1, 2))[:, 0]
t("ab").view_as(t("ab"))
t("abcd").flatten(1, 2)
t("ab").repeat(3, 1, 2)
t("ab").repeat_interleave(3, dim=1)
t("ab").repeat_interleave(2)
t("ab").chunk(2, 1)[0]
F.pad(t("ab"), (1, 0))
t("ab").diff(dim=0)
F.max_pool2d(t("abcd"), 2)
torch.cat([t("ab"), t("ac")], 1)
torch.cat((t("ab"), t("cb")))
torch.stack([t("ab"), t("ab")], dim=-2)
torch.stack([t("ab")] * 20, 1)
pad_sequence([t("ab"), t("ab")])
pad_sequence([t("ab"), t("ab")], batch_first=True)
t("abc")[0]
t("abc")[:, -1]
t("abc")[..., 1:, None]
t("abc")[None, :, 0, 1:]
t("abc")[i("d")]
t("abc")[:, i("d2")]
t("abc")[i("d"), :, i("d")]
t("abc")[:, i("d1"), i("2")]
t("abc")[0, :, i("d")]
t("abc")[t("ab") > -1]
t("ab").gather(1, i("ac"))
t("abc").take_along_dim(i("1d1"), 1)
t("ab").index_select(0, i("c"))
t("ab").masked_select(t("ab") > -1)
t("ab").topk(2, dim=0).values
torch.multinomial(t("ab"), 1)
F.one_hot(i("ab"), 3)
F.embedding(i("ab"), t("cd"))
F.linear(t("abc"), t("dc"))
t("abc") @ t("cd")
t("ab") @ t("b")
torch.bmm(t("abc"), t("acd"))
torch.einsum("...bc,dc->d...b", t("abc"), t("dc"))
F.scaled_dot_product_attention(t("ab2"), t("ac2"), t("acd"))
F.conv1d(t("abc"), t("db2"))
F.conv_transpose1d(t("abc"), t("bd2"))
nn.GRU(2, 3)(t("ab2"))[0]
nn.GRU(2, 3)(t("ab2"))[1]
nn.LSTM(2, 3, batch_first=True)(t("ab2"))[1][1]
nn.GRUCell(2, 3)(t("a2"))
F.cross_entropy(t("abc"), i("ac"), reduction="none")
torch.vmap(lambda row: row.T, in_dims=1)(t("a2c")) + 1
""".strip().splitlines()


def run(example, sizes):
    """The result's node, and the letters of each tensor that the example made."""
    letters = {}

    def tensors(spelling, source="torch.rand(shape)"):
        # Each is made by new code: calls at one place, with one shape, would share a node.
        shape = [sizes.get(letter) or int(letter) for letter in spelling]
        tensor = eval(source, {"torch": torch, "shape": shape})
        letters[graph.node_of(tensor)] = spelling
        return tensor

    def indices(spelling):
        return tensors(spelling, "torch.zeros(shape, dtype=torch.long)")

    vars(tensors).update(sizes)
    with watch():
        graph = Graph.active()[-1]
        result = eval(example, LIBRARY | {"t": tensors, "i": indices})
    return graph.node_of(result), letters


def by_table(example, sizes):
    node, letters = run(example, sizes)

    def behind(axis):
        if axis.node in letters:
            return set(letters[axis.node][axis.dim]) & set(sizes)
        source = axis_sources(axis.node)[axis.dim]
        assert source.how is not How.UNKNOWN, axis.node.name
        return set().union(*map(behind, source.inputs))

    return [behind(Axis(node, dim)) for dim in range(len(node.shape))]


def by_torch(example):
    shape = run(example, DIFFERENT)[0].shape
    moved = {x: run(example, DIFFERENT | {x: DIFFERENT[x] + 12})[0].shape for x in DIFFERENT}
    return [{x for x in moved if moved[x][dim] != size} for dim, size in enumerate(shape)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("example", EXAMPLES)
def test_the_table_agrees_with_torch(example):
    assert by_table(example, DIFFERENT) == by_table(example, EQUAL) == by_torch(example)


@pytest.mark.filterwarnings("ignore")
def test_every_rule_has_an_example():
    nodes = (node for each in EXAMPLES for node, _ in run(each, DIFFERENT)[0].ancestors())
    assert {AXIS_RULES.get(node.name) for node in nodes} >= set(AXIS_RULES.values())


def test_an_operation_with_no_row_gives_unknown_axes():
    node, _ = run('torch.kron(t("ab"), t("11"))', DIFFERENT)
    assert [source.how for source in axis_sources(node)] == [How.UNKNOWN] * 2


def test_arguments_are_bound_by_name_however_the_call_is_spelled():
    for example in ('t("ab").sum(1, True)', 'torch.sum(keepdim=True, input=t("ab"), dim=1)'):
        node, _ = run(example, DIFFERENT)
        assert node.arguments == {"input": node.parents[0], "dim": 1, "keepdim": True}
