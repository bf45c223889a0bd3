"""Supervised fine-tuning of a small Llama: chats are packed end to end, on two simulated ranks."""

import torch
from torch.utils.data import Dataset
from transformers import LlamaConfig, LlamaForCausalLM

from tdtutor import mark

END, ASSISTANT, SYSTEM = 0, 1, 2
WORDS = 4
WORLD_SIZE = 2
BATCH_SIZE = 10
STEPS = 12
IGNORE = -100


def read_chats(count):
    """The user says a word, and the assistant says it back. Most chats have a system prompt."""
    records = []
    for _ in range(count):
        word = 3 + int(torch.randint(WORDS, ()))
        record = {"user": [word] * int(torch.randint(1, 4, ())), "assistant": [word]}
        if torch.rand(()) < 0.9:
            record["system"] = [SYSTEM]
        records.append(record)
    return records


class Chats(Dataset):
    """Only the assistant's reply, and the END that closes it, are learned."""

    def __init__(self, records):
        self.records = records

    def __len__(self):
        return len(self.records)

    def __getitem__(self, index):
        record = self.records[index]
        system = torch.tensor(record.get("system", []), dtype=torch.long)
        prompt = torch.cat([system, torch.tensor([*record["user"], ASSISTANT])])
        reply = torch.tensor([*record["assistant"], END])
        ignored = torch.full_like(prompt, IGNORE)
        return torch.cat([prompt, reply]), torch.cat([ignored, reply])


def pack(samples):
    """One row with no padding. The model tells the chats apart by their positions."""
    tokens = torch.cat([chat for chat, _ in samples])
    labels = torch.cat([labels for _, labels in samples])
    positions = torch.cat([torch.arange(len(chat)) for chat, _ in samples])
    return tokens[None], labels[None], positions[None]


def summed_loss(model, tokens, labels, pos):
    """The loss summed over the row's labels, and their number."""
    output = model(tokens, position_ids=pos, labels=labels)
    count = (labels != IGNORE).sum()
    return output.loss * count, count


def train_step(model, optimizer, samples):
    """The ranks run in turn, in this process. Gives the mean loss of a label over all ranks."""
    sums, counts = [], []
    for rank in range(WORLD_SIZE):
        tokens, labels, positions = pack(samples[rank::WORLD_SIZE])
        mark(tokens, labels, ends=tokens == END, causal=True)
        total, count = summed_loss(model, tokens, labels, positions)
        sums.append(total)
        counts.append(count)
    loss = sum(sums) / sum(counts)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


@torch.no_grad()
def evaluate(model):
    """As in serving, each prompt is alone, on one of the ranks. Gives the reply's probability."""
    words = 3 + torch.arange(WORDS * WORLD_SIZE) % WORDS
    prompts = torch.tensor([[SYSTEM, word, word, ASSISTANT] for word in words])
    shards = [model(prompts[rank::WORLD_SIZE]).logits[:, -1] for rank in range(WORLD_SIZE)]
    logits = torch.stack(shards, dim=1).flatten(0, 1)
    return logits.softmax(dim=-1)[torch.arange(len(words)), words].mean().item()


def main(seed):
    torch.manual_seed(seed)
    chats = Chats(read_chats(STEPS * BATCH_SIZE))
    sizes = {"hidden_size": 16, "intermediate_size": 8, "initializer_range": 0.2}
    layers = {"num_hidden_layers": 1, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=3 + WORDS, use_cache=False, **sizes, **layers)
    model = LlamaForCausalLM(config)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.04, betas=(0.7, 0.99))
    losses, replies = [], []
    for rows in torch.arange(len(chats)).split(BATCH_SIZE):
        losses.append(train_step(model, optimizer, [chats[row] for row in rows]))
        replies.append(evaluate(model))
    return {"probability of the right reply": replies, "training loss": losses}
