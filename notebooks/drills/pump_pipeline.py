"""A data pipeline with a collator: predict a pump's wear from its vibration logs."""

import numpy as np
import torch
from tensordict import TensorDict
from torch import nn
from torch.utils.data import DataLoader, Dataset

BATCH_SIZE = 16
CHANNELS = 3
WINDOW = 12
EPOCHS = 6


def read_logs(count, rng):
    """Records as the plant exports them, from several generations of logger."""
    records = []
    for _ in range(count):
        wear = rng.uniform(0, 4)
        trend = np.linspace(0, wear, WINDOW + rng.choice([0, 3], p=[0.93, 0.07]))
        sensors = rng.choice([CHANNELS, 1], p=[0.93, 0.07])
        signal = (trend[:, None] + rng.normal(0, 0.3, (len(trend), sensors))).astype(np.float32)
        record = {"signal": signal, "wear": wear, "load": [wear / 4 + rng.normal(0, 0.2)]}
        if rng.random() < 0.08:
            record["signal"] = signal.astype(np.float64)
        if rng.random() < 0.08:
            record["load"] = record["load"][0]
        if rng.random() < 0.9:
            record["repairs"] = int(rng.integers(3))
        records.append(record)
    return records


class Pumps(Dataset):
    """The latest readings of each pump. A lone sensor stands for all; repairs default to none."""

    def __init__(self, records):
        self.records = records

    def __len__(self):
        return len(self.records)

    def __getitem__(self, index):
        record = self.records[index]
        signal = torch.tensor(record["signal"][-WINDOW:], dtype=torch.float32)
        return {
            "signal": signal.expand(-1, CHANNELS),
            "load": torch.tensor(record["load"], dtype=torch.float32).reshape(1),
            "repairs": torch.tensor([record.get("repairs", 0)]),
            "wear": torch.tensor(record["wear"]),
        }


def collate(samples):
    columns = {key: torch.stack([sample[key] for sample in samples]) for key in samples[0]}
    return TensorDict(columns, batch_size=[len(samples)])


class WearModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.filters = nn.Conv1d(CHANNELS, 8, kernel_size=3)
        self.attention = nn.Conv1d(8, 1, kernel_size=1)
        self.head = nn.Linear(8 + 2, 1)

    def forward(self, signal, load, repairs):
        features = self.filters(signal.transpose(1, 2)).tanh()
        weights = self.attention(features).softmax(dim=-1)
        pooled = (features * weights).sum(dim=-1)
        return self.head(torch.cat([pooled, load, repairs], dim=1)).squeeze(-1)


def errors_of(model, batch):
    return model(batch["signal"], batch["load"], batch["repairs"]) - batch["wear"]


def train_epoch(model, loader, optimizer):
    """Gives the mean squared error over the pumps."""
    total, seen = 0.0, 0
    for batch in loader:
        loss = errors_of(model, batch).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item() * len(batch)
        seen += len(batch)
    return total / seen


@torch.no_grad()
def evaluate(model, loader):
    """Gives the mean absolute error over the pumps, and the largest."""
    total, worst = 0.0, 0.0
    for batch in loader:
        errors = errors_of(model, batch).abs()
        total += errors.mean().item() * len(batch)
        worst = max(worst, errors.max().item())
    return total / len(loader.dataset), worst


def main(seed):
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    training = Pumps(read_logs(65 + seed % 7, rng))
    held_out = Pumps(read_logs(17 + seed % 5, rng))
    train_loader = DataLoader(training, BATCH_SIZE, shuffle=True, collate_fn=collate)
    test_loader = DataLoader(held_out, BATCH_SIZE, collate_fn=collate)
    model = WearModel()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.04)
    losses, scores = [], []
    for _ in range(EPOCHS):
        losses.append(train_epoch(model, train_loader, optimizer))
        scores.append(evaluate(model, test_loader))
    error, worst = zip(*scores, strict=True)
    return {"training loss": losses, "held-out error": error, "worst held-out error": worst}
