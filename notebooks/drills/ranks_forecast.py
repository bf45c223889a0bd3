"""Data-parallel training on simulated ranks: a causal convolution forecasts each meter's load."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, DistributedSampler

WORLD_SIZE = 2
KERNEL = 3
BATCH_SIZE = 5
HOURS = 12
EPOCHS = 7


def read_meters(count, rng):
    """Hourly loads that rise and fall. A few meters send a longer log, or send float64."""
    records = []
    for _ in range(count):
        hours = np.arange(HOURS + rng.choice([0, 4], p=[0.9, 0.1]))
        load = np.sin(1.2 * hours + rng.uniform(0, 7)) + rng.normal(0, 0.1, len(hours))
        records.append(load.astype(np.float64 if rng.random() < 0.1 else np.float32))
    return records


class Meters(Dataset):
    """The latest hours of each meter."""

    def __init__(self, records):
        self.records = records

    def __len__(self):
        return len(self.records)

    def __getitem__(self, index):
        return torch.tensor(self.records[index][-HOURS:], dtype=torch.float32)


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.filter = nn.Conv1d(1, 1, KERNEL)

    def forward(self, load):
        """For each hour of [meters, hours], a forecast of the next."""
        return self.filter(F.pad(load.unsqueeze(1), (KERNEL - 1, 0))).squeeze(1)


def loaders_for(meters, shuffle):
    """One for each rank. A sampler repeats meters so that all ranks get as many."""
    loaders = []
    for rank in range(WORLD_SIZE):
        sampler = DistributedSampler(meters, WORLD_SIZE, rank=rank, shuffle=shuffle)
        loaders.append(DataLoader(meters, BATCH_SIZE, sampler=sampler))
    return loaders


def forecast_loss(model, load):
    targets = load[:, 1:]
    return (model(load)[:, :-1] - targets).square().mean()


def train_epoch(model, loaders, optimizer, scaler):
    """The ranks run in turn, in this process, and their gradients are averaged.

    The scaler is for float16 on a GPU. On the CPU it scales float32 in the same way.
    """
    total, seen = 0.0, 0
    for batches in zip(*loaders, strict=True):
        optimizer.zero_grad()
        for batch in batches:
            loss = forecast_loss(model, batch)
            scaler.scale(loss / WORLD_SIZE).backward()
            total += loss.item() * len(batch)
            seen += len(batch)
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
    return total / seen


@torch.no_grad()
def evaluate(model, meters):
    """The mean absolute error of each meter's last hour, forecast from the hours before it."""
    shards = []
    for loader in loaders_for(meters, shuffle=False):
        shards.append(torch.cat([model(batch[:, :-1])[:, -1] for batch in loader]))
    forecasts = torch.stack(shards, dim=1).flatten()[: len(meters)]
    actual = torch.stack([meters[index][-1] for index in range(len(meters))])
    return (forecasts - actual).abs().mean().item()


def main(seed):
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    training, held_out = Meters(read_meters(31 + seed % 4, rng)), Meters(read_meters(17, rng))
    loaders = loaders_for(training, shuffle=True)
    model = Forecaster()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    scaler = torch.amp.GradScaler("cpu")
    losses, errors = [], []
    for epoch in range(EPOCHS):
        for loader in loaders:
            loader.sampler.set_epoch(epoch)
        losses.append(train_epoch(model, loaders, optimizer, scaler))
        errors.append(evaluate(model, held_out))
    return {"held-out error": errors, "training loss": losses}
