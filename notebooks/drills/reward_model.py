"""A reward model: learn which of several replies to a prompt the raters liked best."""

import torch
import torch.nn.functional as F
from tensordict import TensorDict
from torch import nn

from tdtutor import mark

VOCABULARY = 10
GROUP_SIZE = 4
BATCH_SIZE = 6 * GROUP_SIZE
WIDTH = 12
EPOCHS = 3


def rated_replies(prompts):
    """A row for each reply, prompt by prompt. Replies differ in length; 0 is a word too."""
    rows = []
    for topic in torch.randint(2, (prompts,)):
        for _ in range(GROUP_SIZE):
            tokens = torch.randint(VOCABULARY, (int(torch.randint(2, 9, ())),))
            rating = (2 * topic - 1) * tokens.float().mean()
            rows.append(TensorDict({"topic": topic, "tokens": tokens, "rating": rating}))
    return TensorDict.lazy_stack(rows)


def to_batch(replies):
    rows = replies.get("tokens", as_list=True)
    lengths = torch.tensor([len(row) for row in rows])
    tokens = nn.utils.rnn.pad_sequence(rows, batch_first=True)
    mask = torch.arange(tokens.shape[1]) < lengths.unsqueeze(1)
    columns = {"tokens": tokens, "mask": mask, "rating": replies["rating"]}
    return TensorDict(columns, batch_size=[len(rows)]), replies["topic"][::GROUP_SIZE]


class Judge(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, WIDTH)
        self.topics = nn.Embedding(2, WIDTH)
        self.reader = nn.GRU(WIDTH, WIDTH, batch_first=True)

    def forward(self, tokens, mask, topics):
        """A score for each reply, from its mean word and from the reader's state at its end."""
        words = self.words(tokens)
        mean = (words * mask.unsqueeze(-1)).sum(dim=1) / mask.sum(dim=1, keepdim=True)
        states, _ = self.reader(words)
        last = states[torch.arange(len(tokens)), mask.sum(dim=1) - 1]
        return ((mean + last) * self.topics(topics).repeat_interleave(GROUP_SIZE, dim=0)).sum(-1)


def ranking_loss(judge, replies):
    batch, topics = to_batch(replies)
    mark(batch, topics, mask=batch["mask"], groups=torch.arange(len(batch)) // GROUP_SIZE)
    scores = judge(batch["tokens"], batch["mask"], topics).view(-1, GROUP_SIZE)
    best = batch["rating"].view(-1, GROUP_SIZE).argmax(dim=1)
    return F.cross_entropy(scores, best)


def length_of_best(replies):
    """The mean length of the raters' favourite replies."""
    lengths = torch.tensor([len(row) for row in replies.get("tokens", as_list=True)])
    best = replies["rating"].view(-1, GROUP_SIZE).argmax(dim=1, keepdim=True)
    return lengths.view(-1, GROUP_SIZE).gather(1, best).float().mean().item()


def share_of_zeros(replies):
    """How much of the text is the word 0, which the raters were told to watch for."""
    words = torch.cat(list(replies.get("tokens", as_list=True)))
    return (words == 0).float().mean().item()


def main(seed):
    torch.manual_seed(seed)
    training, held_out = rated_replies(44 + seed % 3), rated_replies(13)
    judge = Judge()
    optimizer = torch.optim.Adam(judge.parameters(), lr=0.02)
    losses, held_out_losses, lengths, zeros = [], [], [], []
    for _ in range(EPOCHS):
        for start in range(0, len(training), BATCH_SIZE):
            replies = training[start : start + BATCH_SIZE]
            loss = ranking_loss(judge, replies)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
            lengths.append(length_of_best(replies))
            zeros.append(share_of_zeros(replies))
        held_out_losses.append(ranking_loss(judge, held_out).item())
    return {
        "training loss": losses,
        "held-out loss": held_out_losses,
        "length of the best replies": lengths,
        "share of zeros": zeros,
    }
