"""Real failures: partial batches."""

import torch
import torch.nn.functional as F
from diagnosis.programs.common import expects, rows_of
from tensordict import TensorDict
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split
from torchrl.data import LazyTensorStorage, ReplayBuffer, SamplerWithoutReplacement


@expects("last-batch/short", "range(n)", "4 rows")
def last_batch_index():
    def loss(log_prob, actions, n=8):
        return log_prob[range(n), actions]

    for log_prob in torch.rand(12, 2).split(8):
        loss(log_prob, torch.zeros(len(log_prob)).long())


@expects("operand/index", "range(batch_size)")
def a_name_does_not_make_a_last_batch():
    def loss(log_prob, actions, batch_size):
        return log_prob[range(batch_size), actions]

    loss(torch.rand(4, 2), torch.zeros(4).long(), 8)


@expects("last-batch/short", "carry", "last batch")
def last_batch_hidden():
    rnn = nn.LSTM(3, 5, batch_first=True)
    carry = (torch.zeros(1, 4, 5), torch.zeros(1, 4, 5))
    for x in DataLoader(torch.rand(10, 7, 3), batch_size=4):
        out, carry = rnn(x, carry)


@expects("last-batch/short", "real_labels", "last batch")
def last_batch_gan():
    real_labels = torch.ones(4, 1)
    d = nn.Sequential(nn.Linear(3, 1), nn.Sigmoid())
    crit = nn.BCELoss()
    for x in DataLoader(torch.rand(10, 3), batch_size=4):
        crit(d(x), real_labels)


@expects("last-batch/short", "squeeze")
def last_batch_squeeze():
    d = nn.Linear(3, 1)
    for x, y in DataLoader(TensorDataset(torch.rand(9, 3), torch.rand(9)), batch_size=4):
        F.binary_cross_entropy_with_logits(d(x).squeeze(), y)


@expects("last-batch/short", "squeeze")
def last_batch_extend():
    d = nn.Linear(3, 1)
    preds = []
    for x in DataLoader(torch.rand(9, 3), batch_size=4):
        preds.extend(d(x).squeeze().tolist())


@expects("last-batch/short-entry", "outs", "cat", entry=2)
def last_batch_stack():
    outs = [x * 2 for x in DataLoader(torch.rand(10, 3), batch_size=4)]
    torch.stack(outs)


@expects("last-batch/short", "feat", "last batch")
def last_batch_td():
    for x in DataLoader(torch.rand(10, 3), batch_size=4):
        TensorDict(feat=x, batch_size=[4])


@expects("last-batch/short", "store")
def last_batch_buf():
    store = torch.zeros(3, 4, 3)
    for i, x in enumerate(DataLoader(torch.rand(10, 3), batch_size=4)):
        store[i] = x


@expects("last-batch/short", "noise")
def last_batch_noise():
    data = torch.rand(10, 3)
    for i in range(0, 10, 4):
        noise = torch.randn(4, 3)
        y = data[i : i + 4] + noise


@expects("operand/refused-shapes", "kept")
def last_batch_empty():
    x = torch.rand(4)
    kept = x[x > 2]
    kept.max()


@expects("operand/reshape", "rollout_obs")
def minibatch():
    rollout_obs = torch.rand(50, 3)
    n = 4
    rollout_obs.view(n, -1, 3)


@expects("broadcast/unlike-shapes", "weights")
def buffer_last():

    rb = ReplayBuffer(
        storage=LazyTensorStorage(10), sampler=SamplerWithoutReplacement(), batch_size=4
    )
    rb.extend(rows_of(10, x=torch.rand(10)))
    weights = torch.ones(4)
    for _ in range(3):
        b = rb.sample()
        b["x"] * weights


@expects("last-batch/short", "eye_mask")
def contrast():
    class L(nn.Module):
        def __init__(self, n):
            super().__init__()
            self.eye_mask = torch.eye(n).bool()

        def forward(self, z):
            return (z @ z.T)[self.eye_mask]

    loss = L(4)
    for x in DataLoader(torch.rand(10, 2), batch_size=4):
        loss(x)


@expects("operand/portion", "scores")
def topk_misuse():
    for x in DataLoader(torch.rand(10), batch_size=4):
        scores = x * 2
        scores.topk(3)


@expects("last-batch/uneven-pieces", "lengths")
def rsplit():
    random_split(TensorDataset(torch.rand(11)), [8, 2])


@expects("operand/portion", "logits")
def split_sizes():
    logits = torch.rand(4, 5)
    logits.split([2, 2], dim=-1)


@expects("last-batch/short", "zipped", "out of step")
def zipped_loaders_of_unlike_lengths():
    loaders = DataLoader(torch.rand(8, 2), batch_size=4), DataLoader(torch.rand(7, 2), batch_size=4)
    for first, second in zip(loaders[0], loaders[1]):
        first - second


@expects("last-batch/short", "Take the row count", key="heights")
def grid_built_for_a_full_batch():
    east, north = torch.zeros(4, 2), torch.zeros(4, 2)
    for heights in DataLoader(torch.rand(6, 2), batch_size=4):
        torch.stack([east, north, heights])
