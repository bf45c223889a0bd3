"""GRPO: a small policy learns to repeat its prompt's word, from groups of sampled replies."""

import copy

import torch
from torch import nn

from tdtutor import mark

PROMPTS = 7
GROUP_SIZE = 6
END = 0
WORDS = 4
LONGEST = 5
STEPS = 24
BETA = 0.05


class Writer(nn.Module):
    def __init__(self):
        super().__init__()
        self.prompt = nn.Embedding(WORDS, 16)
        self.position = nn.Embedding(LONGEST, 16)
        self.head = nn.Linear(16, WORDS)

    def forward(self, prompts):
        """Log-probabilities, as [rows, positions, words]."""
        features = self.prompt(prompts).unsqueeze(1) + self.position.weight
        return self.head(features.tanh()).log_softmax(dim=-1)


@torch.no_grad()
def sample_replies(writer, prompts):
    """A group of replies to each prompt. A reply runs up to its first END, which counts."""
    log_probs = writer(prompts).repeat_interleave(GROUP_SIZE, dim=0)
    replies = torch.distributions.Categorical(logits=log_probs).sample()
    ended = (replies == END).long()
    mask = ended.cumsum(dim=1) - ended == 0
    return replies.masked_fill(~mask, END), mask


def score(prompts, replies, mask):
    """The share of a reply's tokens that are the prompt's word."""
    wanted = prompts.repeat_interleave(GROUP_SIZE)
    hits = (replies == wanted.unsqueeze(1)).double()
    return (hits * mask).sum(dim=1) / mask.sum(dim=1)


def advantages_of(rewards):
    """Each reply's reward, against the other replies to its prompt."""
    groups = rewards.view(-1, GROUP_SIZE)
    centered = groups - groups.mean(dim=1, keepdim=True)
    return (centered / (groups.std(dim=1, keepdim=True) + 1e-5)).flatten()


def token_log_probs(writer, prompts, replies):
    log_probs = writer(prompts.repeat_interleave(GROUP_SIZE))
    return log_probs.gather(2, replies.unsqueeze(2)).squeeze(2)


def grpo_loss(log_probs, reference_log_probs, advantages, mask):
    """The loss, in which each reply counts the same, and the mean divergence of a real token."""
    gap = reference_log_probs - log_probs
    divergence = gap.exp() - gap - 1
    losses = BETA * divergence - log_probs * advantages.unsqueeze(1)
    loss = ((losses * mask).sum(dim=1) / mask.sum(dim=1)).mean()
    return loss, (divergence * mask).sum() / mask.sum()


def main(seed):
    torch.manual_seed(seed)
    writer = Writer()
    reference = copy.deepcopy(writer).requires_grad_(False)
    optimizer = torch.optim.Adam(writer.parameters(), lr=0.03)
    mean_rewards, divergences, lengths = [], [], []
    for _ in range(STEPS):
        prompts = mark(torch.randint(1, WORDS, (PROMPTS,)))
        replies, mask = sample_replies(writer, prompts)
        mark(replies, prompts, mask=mask, groups=torch.arange(len(mask)) // GROUP_SIZE)
        rewards = score(prompts, replies, mask)
        log_probs = token_log_probs(writer, prompts, replies)
        reference_log_probs = token_log_probs(reference, prompts, replies)
        loss, divergence = grpo_loss(log_probs, reference_log_probs, advantages_of(rewards), mask)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        mean_rewards.append(rewards.mean().item())
        divergences.append(divergence.item())
        lengths.append(mask.sum().item() / len(mask))
    return {"reward": mean_rewards, "KL divergence": divergences, "reply length": lengths}
