"""Each rule against an oracle that has no labels: change one piece, and see what moves."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F  # noqa: F401 (the cases use it)
from torch import nn
from torch.nn.utils import rnn

from tdtutor.checks.follow.session import Following
from tdtutor.trace.elements import labels as ch
from tdtutor.trace.elements.marking import leaves
from tdtutor.trace.elements.pieces import Description
from tdtutor.trace.recorder import Recorder

B, T, D = 3, 5, 4
ENDS = torch.tensor([[0, 1, 0, 0, 0], [0, 0, 0, 1, 0], [1, 0, 1, 0, 0]]).bool()
LAYOUTS = {
    "rows": Description(),
    "episodes": Description(ends=ENDS),
    "time-major": Description(batch_axis=1),
    "last dim": Description(batch_axis=2),
}

torch.manual_seed(0)
W, V = torch.randn(D, D), torch.randn(D)
KEEP = torch.rand(B, T, D) < 0.6
CAUSAL = torch.ones(T, T).tril().bool()
KEYS = torch.arange(T) >= torch.tensor([5, 3, 4])[:, None]
ORDER, PICKS = torch.tensor([2, 0, 1]), torch.randint(T, (B, 2, D))
CLASSES = torch.tensor([[0, 1, -100, 2, 3], [3, -100, 1, 0, 0], [2, 2, 1, 0, -100]])
LENGTHS = torch.tensor([3, 5, 2])
LAYERS = {
    "linear": nn.Linear(D, 6),
    "bilinear": nn.Bilinear(D, D, 2),
    "lstm": nn.LSTM(D, 3, batch_first=True),
    "bilstm": nn.LSTM(D, 3, batch_first=True, bidirectional=True),
    "deep": nn.GRU(D, 3, 2, bidirectional=True),
    "rnn": nn.RNN(D, 3),
    "cell": nn.LSTMCell(D, D),
    "attention": nn.MultiheadAttention(D, 2, batch_first=True),
    "encoder": nn.TransformerEncoderLayer(D, 2, 8, 0.0, batch_first=True),
    "fused": nn.TransformerEncoderLayer(D, 2, 8, 0.0, batch_first=True).eval(),
    "fused attention": nn.MultiheadAttention(D, 2, batch_first=True).eval(),
    "decoder": nn.TransformerDecoderLayer(D, 2, 8, 0.0),
    "conv": nn.Conv1d(D, 2, 3, padding=1),
    "strided": nn.Conv1d(D, 2, 2, stride=2, dilation=2, padding=1),
    "depthwise": nn.Conv1d(D, D, 3, groups=D),
    "conv2d": nn.Conv2d(1, 2, (2, 3), padding=(1, 0)),
    "group norm": nn.GroupNorm(2, D),
    "embedding": nn.Embedding(500, 2),
    "bag": nn.EmbeddingBag(500, 2),
    "prelu": nn.PReLU(),
}


def written(x, write):
    target = torch.zeros(B, T, D)
    write(target, x)
    return target


def packed(x):
    sequence = rnn.pack_padded_sequence(x, LENGTHS, batch_first=True, enforce_sorted=False)
    return rnn.pad_packed_sequence(LAYERS["bilstm"](sequence)[0], batch_first=True)[0]


def by_hand(x):
    scores = (x @ x.mT / 4).masked_fill(~CAUSAL, -torch.inf)
    return scores.softmax(-1) @ x


def tokens(x):
    return (x[..., 0].abs() * 100).long().clamp(max=499)


def no_grad(function):
    return torch.no_grad()(function)


# Whatever these label, moves. The others may label more, as a `max` does.
EXACT = """
x; x.view(T, B, D); x.reshape(-1); x.transpose(0, 1).contiguous(); x.permute(2, 0, 1).flatten(1)
x[1]; x[:, -1]; x[..., ::2]; x[ORDER]; x[:, [4, 0]]; x[KEEP]; x[KEEP[..., 0]]; x[ORDER, :, ORDER]
x[ORDER[:, None], ORDER]; x.flip(0); x.flip(1, 2); x.roll(1, 1); x.roll(3); x.repeat(2, 1, 1)
x.repeat_interleave(2, 0); x.repeat_interleave(LENGTHS, 0); x.tile(2); x[None].expand(2, -1, -1, -1)
torch.cat([x, x.flip(0)], 1); torch.cat([x, torch.ones(B, T, 1)], -1); torch.stack(x.unbind(1))
torch.stack([x, x.flip(1)], -1); torch.hstack(x.split(1)); x.chunk(2, 1)[1]; x.unfold(1, 2, 2)
x.gather(1, PICKS); x.index_select(0, ORDER); x.take(ORDER * 9); x.masked_select(KEEP); x.tril()
x.diagonal(0, 0, 1); torch.diag_embed(x); F.pad(x, (1, 0, 2, 1)); F.pad(x, (1, 2), "reflect")
F.interpolate(x, scale_factor=2.0); x.rot90(1, (0, 1))
F.pixel_shuffle(x.permute(0, 2, 1)[..., None], 2); rnn.pad_sequence([x[0, :2], x[1], x[2, :3]])
x.as_strided((4, 3), (7, 2), 1); x.double(); x.clone(); written(x, lambda y, x: y[1:].copy_(x[:2]))
written(x, lambda y, x: y.__setitem__(ORDER, x)); written(x, lambda y, x: y[:, 2].add_(x[:, 0]))
written(x, lambda y, x: y.__setitem__(KEEP, x[KEEP]))
written(x, lambda y, x: y.index_copy_(0, ORDER, x))
written(x, lambda y, x: y.masked_scatter_(KEEP, x))
written(x, lambda y, x: y.index_add_(0, ORDER // 2, x))
written(x, lambda y, x: y.scatter_add_(1, PICKS, x))
written(x, lambda y, x: y.index_put_((ORDER // 2,), x, accumulate=True))
x.clone().index_fill_(1, ORDER, 0); written(x, lambda y, x: torch.add(x, x.flip(1), out=y))
written(x, lambda y, x: y.copy_(x)[0].zero_()); written(x, lambda y, x: y.copy_(x).mul_(KEEP))
written(x, lambda y, x: y.copy_(x).transpose_(0, 1).tanh_()); x + x.flip(0); x - 2 * x[:1]
x * x.roll(1, 1); x / (x.flip(2) + 9); 2 - x; 1 / (x + 9); x**2; -x; x * 0; x * KEEP
x.masked_fill(KEEP, 1.0); torch.where(KEEP, x, x.flip(0)); torch.lerp(x, x.flip(1), KEEP * 1.0)
torch.addcmul(x, x.flip(0), KEEP * 1.0); torch.atan2(x, x.flip(1) + 1); x.sin(); F.gelu(x)
F.softplus(x); F.logsigmoid(x); F.glu(x); x.sum(); x.sum(0); x.sum((0, 2)); x.mean(1, keepdim=True)
x.std(1); x.var(0); x.norm(dim=-1); x.prod(1); x.logsumexp(1); x.cumsum(1); x.cumsum(0)
x.logcumsumexp(2); x[0].trace(); x.softmax(0); x.log_softmax(1); x.softmax(-1)
F.normalize(x, dim=1); F.cosine_similarity(x, x.roll(1, 0), -1); x @ W; x @ V; x @ x.mT; x.mT @ x
x[0] @ x[1].T; CAUSAL.float() @ x; x[0, 0] @ x[1, 1]; torch.outer(x[0, 0], x[1, 2])
torch.einsum("btd,bsd->bts", x, x); torch.einsum("btd,ctd->bc", x, x)
torch.baddbmm(x, x, W.expand(B, D, D)); torch.cdist(x, x.roll(1, 0)); LAYERS["linear"](x)
LAYERS["bilinear"](x, x.flip(0)); LAYERS["prelu"](x); F.layer_norm(x, [D]); F.layer_norm(x, [T, D])
F.rms_norm(x, [D]); F.instance_norm(x.mT); F.dropout(x, 0.0); LAYERS["lstm"](x)[0]
LAYERS["bilstm"](x)[0]; LAYERS["deep"](x)[0]; LAYERS["rnn"](x)[0]; LAYERS["lstm"](x)[1][1]
LAYERS["cell"](x[:, 0], (x[:, 3], x[:, 1].flip(0)))[0]; packed(x); by_hand(x)
F.scaled_dot_product_attention(x, x, x); F.scaled_dot_product_attention(x, x, x, is_causal=True)
F.scaled_dot_product_attention(x, x.flip(0), x, ~KEYS[:, None])
LAYERS["attention"](x, x, x, KEYS)[0]
LAYERS["attention"](x, x, x, attn_mask=~CAUSAL, need_weights=False)[0]
LAYERS["encoder"](x, ~CAUSAL); no_grad(LAYERS["fused"])(x, src_key_padding_mask=KEYS)
no_grad(LAYERS["fused"])(x, ~CAUSAL); no_grad(LAYERS["fused attention"])(x, x, x, KEYS)[0]
LAYERS["decoder"](x, x.flip(0)); LAYERS["conv"](x.mT); LAYERS["strided"](x.mT)
LAYERS["depthwise"](x.mT); LAYERS["conv2d"](x[:, None]); F.avg_pool1d(x.mT, 2)
F.avg_pool2d(x, 2, 1, 1); F.adaptive_avg_pool1d(x.mT, 1)
F.mse_loss(x, x.roll(1, 0), reduction="none"); F.mse_loss(x, W[0].expand_as(x)); F.l1_loss(x, x * 2)
F.huber_loss(x, x * 3, reduction="sum"); F.cross_entropy(x.mT, CLASSES, reduction="none")
F.cross_entropy(x.flatten(0, 1), CLASSES.flatten(), reduction="none", label_smoothing=0.1)
F.nll_loss(x.mT, CLASSES); F.binary_cross_entropy_with_logits(x, KEEP * 1.0, reduction="none")
F.kl_div(x, x.roll(1, 0), reduction="none", log_target=True)
torch.distributions.Normal(x, 1.0).log_prob(x.roll(1, 0)); torch.vmap(LAYERS["linear"], 1)(x)
torch.vmap(lambda row: row.cumsum(0) @ W)(x); __import__("copy").deepcopy(x.detach())
"""
COVERING = """
x.amax(1); x.max(0).values; x.max(); x.argmin(2); x.median(1).values; x.kthvalue(2, 0).values
x.quantile(0.3, 1); torch.maximum(x, x.flip(0)); x.clamp(min=x.flip(1)); x.relu(); x > x.flip(0)
x.cummax(1).values; x.cumprod(1); F.max_pool1d(x.mT, 2); F.max_pool2d(x, 2, 1)
LAYERS["group norm"](x.mT); LAYERS["embedding"](tokens(x)); LAYERS["bag"](tokens(x))
F.one_hot(tokens(x), 500); LAYERS["deep"](x)[1]; torch.fft.rfft(x, dim=1).real
torch.linalg.cross(x[..., :3], x.flip(0)[..., 1:]); torch.normal(x, 1.0)
torch.bernoulli(x.sigmoid()); x.flatten(0, 1).softmax(-1).multinomial(1); F.gumbel_softmax(x)
x.scatter(1, PICKS, x[:, :2]); x.scatter_reduce(1, PICKS, x[:, :2], "amax"); F.dropout(x, 0.5)
torch.arange(500.0)[tokens(x)]; torch.bucketize(x, V.sort().values); LAYERS["bilstm"](x)[1][0]
torch.view_as_real(torch.view_as_complex(x.view(B, T, 2, 2)) * 1j)
x.gather(2, (tokens(x) % D)[..., None]); no_grad(LAYERS["fused attention"])(x, x, x, KEYS)[1]
"""


def cases(text):
    return [each.strip() for line in text.splitlines() for each in line.split(";") if each.strip()]


def run(source, x):
    torch.manual_seed(1)
    return eval(source, globals(), {"x": x})


def follow(source, x, said, context=torch.enable_grad):
    recorder = Recorder()
    with Following(recorder, is_whole_program=False, is_drawn=True) as following:
        batch = following.follower.mark(list(leaves(x)), said)
        with recorder, context():
            result = run(source, x)
        found = following.follower.labels_of(result)
        shape = (batch.pieces.size, *result.shape)
        reached = np.broadcast_to(found[0][ch.CHANNELS :], shape) if found else np.zeros(shape)
        return result, reached > 0, batch.pieces, following.gaps


def moved_by_each_piece(source, x, pieces):
    owners = np.broadcast_to(pieces.finest, (pieces.rows, T if pieces.time_dim else 1))
    place = [1, 1, 1]
    place[pieces.row_dim] = pieces.rows
    owners = (
        torch.tensor(owners).reshape(*owners.shape, 1)
        if pieces.time_dim
        else torch.tensor(owners).view(place)
    )
    noise = torch.rand(x.shape, generator=torch.Generator().manual_seed(2)) + 0.2
    before = run(source, x.clone())
    for piece in range(pieces.size):
        yield (run(source, x + noise * (owners == piece)) != before).numpy()


@pytest.mark.usefixtures("nothing_compiled")
@pytest.mark.parametrize("source", cases(EXACT) + cases(COVERING))
def test_what_moves_carries_the_label(source):
    x = torch.randn(B, T, D, generator=torch.Generator().manual_seed(3))
    for name, said in LAYOUTS.items():
        result, reached, pieces, gaps = follow(source, x.clone(), said)
        assert torch.equal(result, run(source, x.clone())), name
        assert not gaps, name
        for piece, moved in enumerate(moved_by_each_piece(source, x, pieces)):
            assert not (moved & ~reached[piece]).any(), f"{name}: piece {piece} is missing"
            if source in cases(EXACT) and name in ("rows", "episodes"):
                assert not (reached[piece] & ~moved).any(), f"{name}: piece {piece} did not flow"


@pytest.mark.parametrize("source", cases(EXACT)[::3])
def test_inference_mode_gives_the_same_labels(source):
    x = torch.randn(B, T, D, generator=torch.Generator().manual_seed(3))
    _, usual, *_ = follow(source, x.clone(), LAYOUTS["episodes"], torch.no_grad)
    _, reached, _, gaps = follow(source, x.clone(), LAYOUTS["episodes"], torch.inference_mode)
    assert not gaps
    assert np.array_equal(reached, usual)


@pytest.mark.parametrize("source", cases(EXACT)[::2] + cases(COVERING))
def test_gradients_and_random_numbers_are_as_without_following(source):
    seen = []
    for is_followed in (False, True):
        x = torch.randn(B, T, D, generator=torch.Generator().manual_seed(3), requires_grad=True)
        try:
            result = follow(source, x, LAYOUTS["episodes"])[0] if is_followed else run(source, x)
        except RuntimeError as error:  # as for `out=`
            seen.append((str(error), None, None))
            continue
        if result.requires_grad:
            result.square().sum().backward()
        seen.append(
            (result.tolist(), x.grad is not None and x.grad.tolist(), torch.rand(3).tolist())
        )
    assert seen[0] == seen[1]


@pytest.mark.parametrize(
    "source",
    [
        "F.interpolate(x.mT, size=9, mode='linear')",
        "x.to_sparse()",
        "torch.linalg.eigvals(x[:, :4])",
    ],
)
def test_a_call_with_no_rule_is_noted_and_not_guessed(source):
    x = torch.randn(B, T, D)
    recorder = Recorder()
    with Following(recorder, is_whole_program=False) as following:
        following.follower.mark(list(leaves(x)), LAYOUTS["episodes"])
        with recorder:
            result = run(source, x)
        assert following.follower.labels_of(result) is None
        assert "Not followed" in following.gaps[0]
