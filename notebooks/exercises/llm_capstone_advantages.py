import statistics

import torch

from tdtutor.checking import case, same, unchanged

HINTS = [
    "It is right for one group alone. What should each group's advantages add up to, and do they?",
    "`mean` has one number for each group, and that part is right. Print `mean.repeat(size)` "
    "under the rewards. Does each row get its own group's mean?",
    "`repeat` gives A B A B, and the rows are A A B B. Use `repeat_interleave`, in both places.",
]

DEBRIEF = (
    "This was lesson 17's bug from the other side: the rows were adjacent, and the means were "
    "tiled. Worse, a row could be divided by the standard deviation of a group of equal rewards. "
    "That made an advantage of 10,000, which drowned the rest of the batch."
)


def advantages(rewards, size):
    groups = rewards.view(-1, size)
    std, mean = torch.std_mean(groups, dim=1, keepdim=True)
    return ((groups - mean) / (std + 1e-4)).flatten()


SOLUTION = advantages


def check(answer):
    batches = [
        [[1, 2, 3]],
        [[1, 2, 3], [5, 6, 7]],
        [[1, 0, 0], [1, 1, 0]],
        [[1, 1], [0, 1], [0, 0]],
        [[0, 0, 1], [1, 1, 1], [4, 0.5, -2]],
        [[0.002, 0, 0, 0], [0, 1, 1, 0]],
    ]
    for groups in batches:
        size = len(groups[0])
        rewards = torch.tensor(groups, dtype=torch.float32).flatten()
        wanted = [
            (reward - statistics.mean(group)) / (statistics.stdev(group) + 1e-4)
            for group in groups
            for reward in group
        ]
        with case(f"size={size}", rewards=rewards), unchanged(rewards=rewards):
            same(answer(rewards, size), torch.tensor(wanted))


def fix_only_the_mean(rewards, size):
    std, mean = torch.std_mean(rewards.view(-1, size), dim=1)
    return (rewards - mean.repeat_interleave(size)) / (std.repeat(size) + 1e-4)


def turn_the_view_round(rewards, size):
    std, mean = torch.std_mean(rewards.view(size, -1), dim=0)
    return (rewards - mean.repeat(size)) / (std.repeat(size) + 1e-4)


def use_the_whole_batch(rewards, size):
    return advantages(rewards, len(rewards))


def reorder_the_result(rewards, size):
    return advantages(rewards, size).view(-1, size).T.flatten()


def clamp_the_large_ones(rewards, size):
    std, mean = torch.std_mean(rewards.view(-1, size), dim=1)
    return ((rewards - mean.repeat(size)) / (std.repeat(size) + 1e-4)).clamp(-3, 3)


def drop_the_constant(rewards, size):
    groups = rewards.view(-1, size)
    std, mean = torch.std_mean(groups, dim=1, keepdim=True)
    return ((groups - mean) / std).nan_to_num().flatten()


def work_in_place(rewards, size):
    return rewards.copy_(advantages(rewards, size))


WRONG = [
    fix_only_the_mean,
    turn_the_view_round,
    use_the_whole_batch,
    reorder_the_result,
    clamp_the_large_ones,
    drop_the_constant,
    work_in_place,
]
