import math

import torch

from tdtutor.checking import case, same, unchanged

END, PAD = 9, 10

HINTS = [
    "Give it one reply with no padding, and then the same reply with a `PAD` after it. "
    "Should the result change?",
    "Column `j` of `per_token` is about token `j + 1`. Print `ids[:, 1:]` above the mask that "
    "`per_token` is multiplied by. Which tokens are counted?",
    "The mask must be shifted like the tokens that it is about: `in_reply[:, 1:]`.",
]

DEBRIEF = (
    "The mask was off by one, as in lesson 14's exercise. It left out each reply's first "
    "token, which was never rewarded. Where it could, it counted a `PAD` instead, so in most rows "
    "even the number of tokens was right."
)


def log_probs(policy, prompts, replies):
    ids = torch.cat([prompts, replies], dim=1)
    in_reply = ids != PAD
    in_reply[:, : prompts.shape[1]] = False
    all_log_probs = policy(ids)[:, :-1].log_softmax(-1)
    per_token = all_log_probs.gather(-1, ids[:, 1:, None]).squeeze(-1)
    return (per_token * in_reply[:, 1:]).sum(1)


SOLUTION = log_probs


class TablePolicy(torch.nn.Module):
    """Its logits at a position are the sum of a table's rows for the real tokens so far."""

    def __init__(self):
        super().__init__()
        self.table = torch.nn.Parameter(torch.arange(121.0).square().sin().view(11, 11))

    def forward(self, ids):
        return (self.table[ids] * (ids != PAD).unsqueeze(-1)).cumsum(1)


def token_by_token(policy, prompt, reply):
    so_far, total = [token for token in prompt if token != PAD], 0
    for token in reply:
        if token != PAD:
            total = total + policy(torch.tensor([so_far]))[0, -1].log_softmax(0)[token]
            so_far.append(token)
    return total


def same_everywhere(ids):
    """Logits that give token 3 a log-prob of -1, END one of -2, and each other token -2.9."""
    probs = torch.full((11,), (1 - math.exp(-1) - math.exp(-2)) / 9)
    probs[3], probs[END] = math.exp(-1), math.exp(-2)
    return probs.log().expand(*ids.shape, 11)


def check(answer):
    label = "a policy whose log-probs are always -1 for token 3, -2 for END (9), and else -2.9"
    for reply in ([3, END], [3, END, PAD]):
        prompts, replies = torch.tensor([[3, 8]]), torch.tensor([reply])
        with case(label, prompts=prompts, replies=replies):
            same(answer(same_everywhere, prompts, replies), torch.tensor([-3.0]))

    batches = {
        "three replies: a whole one, an empty one, and one that was cut off": (
            [[PAD, 5, 0, 8], [PAD, PAD, 2, 8], [7, 1, 4, 8]],
            [[0, 5, END], [END, PAD, PAD], [1, 8, 4]],
        ),
        "two replies of one token": ([[PAD, 6, 8], [2, 1, 8]], [[6], [END]]),
    }
    for label, rows in batches.items():
        policy = TablePolicy()
        prompts, replies = map(torch.tensor, rows)
        wanted = torch.stack([token_by_token(policy, *row) for row in zip(*rows, strict=True)])
        inputs = {"prompts": prompts, "replies": replies}
        with case(f"{label} (END is 9, and PAD is 10)", **inputs), unchanged(**inputs):
            result = answer(policy, prompts, replies)
            same(result, wanted, tolerance=1e-4)
            assert result.requires_grad, "The result has no gradient, so nothing can learn from it."
            got, right = (torch.autograd.grad(x.sum(), policy.table)[0] for x in (result, wanted))
            same(got, right, "gradient", tolerance=1e-4)


def terms(policy, prompts, replies):
    ids = torch.cat([prompts, replies], dim=1)
    per_token = policy(ids)[:, :-1].log_softmax(-1).gather(-1, ids[:, 1:, None]).squeeze(-1)
    return per_token[:, prompts.shape[1] - 1 :]


def drop_the_mask(policy, prompts, replies):
    return terms(policy, prompts, replies).sum(1)


def mask_both_ends(policy, prompts, replies):
    return (terms(policy, prompts, replies) * (replies != PAD))[:, 1:].sum(1)


def leave_out_the_end(policy, prompts, replies):
    return (terms(policy, prompts, replies) * (replies < END)).sum(1)


def shift_nothing(policy, prompts, replies):
    logits = policy(torch.cat([prompts, replies], dim=1))[:, prompts.shape[1] :]
    per_token = logits.log_softmax(-1).gather(-1, replies[..., None]).squeeze(-1)
    return (per_token * (replies != PAD)).sum(1)


def count_the_prompt_too(policy, prompts, replies):
    return log_probs(policy, prompts[:, :1], torch.cat([prompts[:, 1:], replies], dim=1))


def take_the_mean(policy, prompts, replies):
    return log_probs(policy, prompts, replies) / (replies != PAD).sum(1)


def lose_the_gradient(policy, prompts, replies):
    return log_probs(policy, prompts, replies).detach()


WRONG = [
    drop_the_mask,
    mask_both_ends,
    leave_out_the_end,
    shift_nothing,
    count_the_prompt_too,
    take_the_mean,
    lose_the_gradient,
]
