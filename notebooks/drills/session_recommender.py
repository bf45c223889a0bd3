"""A next-item recommender: sessions are packed into rows, and scored on simulated ranks."""

import copy

import torch
import torch.nn.functional as F
from tensordict import TensorDict
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn

from tdtutor import mark

ITEMS = 7
SHOPPERS = 18
CLICKS = 11
WIDTH = 16
WORLD_SIZE = 3
STEPS = 24
PAUSE = 600.0
IGNORE = -100


def read_clicks(count):
    """A session goes up or down the catalogue, from a random item. Times are seconds this week."""
    first = torch.rand(count, CLICKS) < 0.25
    first[:, 0] = True
    sessions = first.cumsum(dim=1)
    direction = (2 * torch.randint(2, (count, CLICKS + 1)) - 1).gather(1, sessions)
    moves = torch.where(first, torch.randint(ITEMS, (count, CLICKS)), direction)
    waits = torch.where(first, 900, torch.randint(5, 60, (count, CLICKS)))
    return moves.cumsum(dim=1) % ITEMS, 400_000 + waits.cumsum(dim=1)


def to_batch(items, times):
    """A long pause starts a new session. A session's last click has no label."""
    seconds = times.float()
    first = seconds.diff(dim=1, prepend=torch.zeros_like(seconds[:, :1])) > PAUSE
    last = first.roll(-1, dims=1)
    labels = items.roll(-1, dims=1).masked_fill(last, IGNORE)
    columns = {"items": items, "first": first, "last": last, "labels": labels}
    return TensorDict(columns, batch_size=items.shape)


class History(nn.Module):
    """Features of each click, and of the click before it in its session."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(ITEMS, WIDTH)

    def forward(self, items, first):
        current = self.embedding(items)
        return current, current.roll(1, dims=1).masked_fill(first.unsqueeze(-1), 0.0)


class Ranker(nn.Module):
    def __init__(self):
        super().__init__()
        self.current = nn.Linear(WIDTH, ITEMS)
        self.previous = nn.Linear(WIDTH, ITEMS)

    def forward(self, current, previous):
        return self.current(current) + self.previous(previous)


def make_model():
    history = TensorDictModule(History(), in_keys=["items", "first"], out_keys=["now", "before"])
    ranker = TensorDictModule(Ranker(), in_keys=["now", "before"], out_keys=["logits"])
    return TensorDictSequential(history, ranker)


@torch.no_grad()
def update_average(average, model):
    """The model that is served is a moving average of the weights."""
    for kept, weight in zip(average.parameters(), model.parameters(), strict=True):
        kept.lerp_(weight, 0.4)


@torch.no_grad()
def evaluate(model, items):
    """Two clicks in, the probability of the third. The ranks run in turn, in this process."""
    first = torch.tensor([True, False]).expand(len(items), 2)
    prefixes = TensorDict({"items": items[:, :2], "first": first}, batch_size=[len(items)])
    shards = [model(prefixes[rank::WORLD_SIZE].clone())["logits"] for rank in range(WORLD_SIZE)]
    logits = torch.stack(shards, dim=1).flatten(0, 1)
    return logits[:, -1].softmax(dim=-1).gather(1, items[:, 2:]).mean().item()


def main(seed):
    torch.manual_seed(seed)
    model = make_model()
    average = copy.deepcopy(model)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.06)
    direction = 2 * torch.randint(2, (10 * WORLD_SIZE, 1)) - 1
    held_out = (torch.randint(ITEMS, direction.shape) + direction * torch.arange(3)) % ITEMS
    losses, hits = [], []
    for _ in range(STEPS):
        batch = to_batch(*read_clicks(SHOPPERS))
        mark(batch, ends=batch["last"], causal=True)
        logits = model(batch)["logits"].flatten(0, 1)
        loss = F.cross_entropy(logits, batch["labels"].flatten(), ignore_index=IGNORE)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        update_average(average, model)
        losses.append(loss.item())
        hits.append(evaluate(average, held_out))
    return {"probability of the next item": hits, "training loss": losses}
