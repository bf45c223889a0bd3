"""Fine-tuning with masks: a small language model learns to count on from a prompt."""

import torch
import torch.nn.functional as F
from transformers import GPT2Config, GPT2LMHeadModel

from tdtutor import mark

PAD, SEPARATOR, VOCABULARY = 0, 1, 12
BATCH_SIZE = 14
LONGEST = 10
EPOCHS = 6


def make_examples(count):
    """Each is its tokens, and how many are prompt. A long prompt leaves no room for a reply."""
    examples = []
    for _ in range(count):
        start = int(torch.randint(10, ()))
        asked = int(torch.randint(1, LONGEST + 1, ()) if start < 3 else torch.randint(1, 4, ()))
        numbers = (start + torch.arange(asked + int(torch.randint(2, 6, ())))) % 10 + 2
        tokens = torch.cat([numbers[:asked], torch.tensor([SEPARATOR]), numbers[asked:]])
        examples.append((tokens[:LONGEST], asked + 1))
    return examples


def collate(examples):
    rows = [tokens for tokens, _ in examples]
    tokens = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_side="left")
    attention_mask = tokens != PAD
    prompt_lengths = torch.tensor([length for _, length in examples])
    reply_mask = attention_mask.cumsum(dim=1) > prompt_lengths.unsqueeze(1)
    return tokens, attention_mask, reply_mask


def logits_of(model, tokens, attention_mask):
    seen = attention_mask.cumsum(dim=1)
    return model(tokens, attention_mask=attention_mask, position_ids=(seen - 1).clamp(min=0)).logits


def reply_loss(logits, tokens, reply_mask):
    """Each example's mean loss over the tokens of its reply, or 0 if it has none."""
    mask = reply_mask[:, 1:]
    losses = F.cross_entropy(logits[:, :-1].transpose(1, 2), tokens[:, 1:], reduction="none")
    return (losses * mask).sum(dim=1) / mask.sum(dim=1).clamp(min=1)


def train_epoch(model, examples, optimizer):
    total = 0.0
    for start in range(0, len(examples), BATCH_SIZE):
        tokens, attention_mask, reply_mask = collate(examples[start : start + BATCH_SIZE])
        mark(tokens, reply_mask, mask=attention_mask, causal=True)
        loss = reply_loss(logits_of(model, tokens, attention_mask), tokens, reply_mask).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item() * len(tokens)
    return total / len(examples)


@torch.no_grad()
def evaluate(model, examples):
    """Over all reply tokens: the mean probability of the right one, and the mean entropy."""
    tokens, attention_mask, reply_mask = collate(examples)
    mark(tokens, reply_mask, mask=attention_mask, causal=True)
    probabilities = logits_of(model, tokens, attention_mask)[:, :-1].softmax(dim=-1)
    right = probabilities.gather(2, tokens[:, 1:].unsqueeze(2)).squeeze(2)
    entropy = torch.special.entr(probabilities).sum(dim=-1)
    mask = reply_mask[:, 1:]
    return (right * mask).sum() / mask.sum(), (entropy * mask).sum() / mask.sum()


def main(seed):
    torch.manual_seed(seed)
    sizes = {"n_positions": LONGEST, "n_embd": 16, "n_layer": 1, "n_head": 2}
    config = GPT2Config(vocab_size=VOCABULARY, bos_token_id=None, eos_token_id=None, **sizes)
    model = GPT2LMHeadModel(config).eval()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.015)
    training, held_out = make_examples(51 + seed % 5), make_examples(24)
    losses, scores = [], []
    for _ in range(EPOCHS):
        losses.append(train_epoch(model, training, optimizer))
        scores.append(evaluate(model, held_out))
    right, entropy = zip(*scores, strict=True)
    return {"training loss": losses, "probability of the right token": right, "entropy": entropy}
