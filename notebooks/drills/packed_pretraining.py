"""Pretraining on packed rows: several short documents share each row of a small transformer."""

import torch
import torch.nn.functional as F
from torch import nn

from tdtutor import mark

TOPICS = 5
FILLERS = 7
ROWS = 16
LENGTH = 14
WIDTH = 24
STEPS = 30
IGNORE = -100


def draw_rows(count, new_document_probability):
    """Every third token of a document is its topic, and the others are random fillers."""
    first = torch.rand(count, LENGTH) < new_document_probability
    first[:, 0] = True
    topics = torch.randint(TOPICS, (count, LENGTH + 1)).gather(1, first.cumsum(dim=1))
    fillers = TOPICS + torch.randint(FILLERS, (count, LENGTH))
    since_start = torch.arange(LENGTH) - torch.where(first, torch.arange(LENGTH), 0).cummax(1)[0]
    return torch.where(since_start % 3 == 0, topics, fillers), first


def layout_of(first):
    """Each token's position in its document, and the tokens that it may attend to."""
    steps = torch.arange(first.shape[1]).expand_as(first)
    positions = steps - (steps * first).cummax(dim=1).values
    documents = first.cumsum(dim=1)
    visible = (documents.unsqueeze(2) == documents.unsqueeze(1)).tril()
    return positions, visible


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(TOPICS + FILLERS, WIDTH)
        self.positions = nn.Embedding(LENGTH, WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, TOPICS + FILLERS)

    def forward(self, tokens, first):
        positions, visible = layout_of(first)
        features = self.words(tokens) + self.positions(positions)
        queries, keys, values = self.qkv(features).chunk(3, dim=-1)
        attended = F.scaled_dot_product_attention(queries, keys, values, attn_mask=visible)
        return self.head(self.norm(features + attended))


def next_token_loss(model, tokens, first):
    """No token is asked to predict the start of another document."""
    logits = model(tokens, first)
    labels = tokens[:, 1:].masked_fill(first[:, 1:], IGNORE)
    return F.cross_entropy(logits[:, :-1].flatten(0, 1), labels.flatten(), ignore_index=IGNORE)


def update(model, optimizer, scaler, loss):
    """The scaler is for float16 on a GPU. On the CPU it scales float32 in the same way."""
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()


@torch.no_grad()
def evaluate(model, tokens, first):
    """As in serving, each document is alone. After three tokens, its topic is due again."""
    probabilities = model(tokens[:, :3], first[:, :3])[:, -1].softmax(dim=-1)
    return probabilities.gather(1, tokens[:, :1]).mean().item()


def main(seed):
    torch.manual_seed(seed)
    model = Transformer()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.6, momentum=0.8)
    scaler = torch.amp.GradScaler("cpu")
    held_out = draw_rows(40, 0.0)
    losses, recalls = [], []
    for _ in range(STEPS):
        tokens, first = draw_rows(ROWS, 0.2)
        mark(tokens, first, ends=first.roll(-1, dims=1), causal=True)
        loss = next_token_loss(model, tokens, first)
        update(model, optimizer, scaler, loss)
        losses.append(loss.item())
        recalls.append(evaluate(model, *held_out))
    return {"probability of the topic": recalls, "training loss": losses}
