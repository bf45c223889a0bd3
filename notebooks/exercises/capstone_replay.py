import torch
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage, ReplayBuffer, SamplerWithoutReplacement

from tdtutor.checking import WrongAnswer, case, same, unchanged

HINTS = [
    "The buffer hands out `size` rows at a time. What does it take one row to be?",
    "Print `len(buffer)` after the write, and `show(buffer[0])`. Compare them with the picture.",
    "`extend` cuts along the first dim only, so each row is one robot's whole trajectory. "
    "Flatten the batch before it goes in, and not after it comes out.",
]

DEBRIEF = (
    "The buffer held 64 trajectories, not 1280 frames, so one sample took all. Each round made one "
    "update where it should have made 16, and the reshape on the way out hid the evidence. As "
    "in lesson 10, `extend` makes rows of the first dim only."
)


def minibatches(batch, size):
    buffer = ReplayBuffer(
        storage=LazyTensorStorage(batch.numel()),
        sampler=SamplerWithoutReplacement(),
        batch_size=size,
    )
    buffer.extend(batch.reshape(-1))
    return list(buffer)


SOLUTION = minibatches


def numbered(robots, steps):
    frame = torch.arange(robots * steps).reshape(robots, steps)
    leaves = {
        "frame": frame,
        "observation": torch.stack([frame + 0.25, frame + 0.5], dim=-1),
        "next": {"reward": -frame.unsqueeze(-1).float(), "done": frame.unsqueeze(-1) % 3 == 0},
    }
    return TensorDict(leaves, [robots, steps])


def check(answer):
    small = [(2, 2, 2), (3, 4, 6), (3, 5, 4), (1, 7, 3), (5, 1, 2), (2, 3, 8), (1, 1, 1)]
    for robots, steps, size in [*small, (101, 103, 4000)]:
        batch, count = numbered(robots, steps), robots * steps
        frames = batch.reshape(-1).clone()
        with case(f"robots={robots}, steps={steps}, size={size}", batch=batch):
            with unchanged(batch=batch):
                parts = list(answer(batch, size))
            got = [list(part.batch_size) for part in parts]
            wanted = [list(part.batch_size) for part in frames.split(size)]
            if got != wanted:
                raise WrongAnswer(
                    f"The minibatches have the wrong batch sizes.\nyours:    {got}\n"
                    f"expected: {wanted}"
                )
            order = torch.cat([part["frame"] for part in parts])
            if sorted(order.tolist()) != list(range(count)):
                raise WrongAnswer("Some frames come twice, and others never.")
            for index, part in enumerate(parts):
                own = part.select(*frames.keys(), strict=False)
                same(own, frames[part["frame"]], f"minibatches[{index}]")
    with case("robots=8, steps=10, size=20, called twice"):
        first, second = (
            torch.stack([part["frame"] for part in answer(numbered(8, 10), 20)]) for _ in range(2)
        )
        if torch.equal(first.sort().values, second.sort().values):
            raise WrongAnswer("Both calls made the same groups, but each should shuffle afresh.")
        robots, steps = (first[0] // 10).unique(), (first[0] % 10).unique()
        if len(robots) <= 3 or len(steps) <= 3:
            raise WrongAnswer("The first minibatch holds frames that were neighbours in the batch.")


def in_order(batch, size):
    return batch.reshape(-1).split(size)


def shuffle_the_robots_only(batch, size):
    return batch[torch.randperm(len(batch))].reshape(-1).split(size)


def cut_the_draws_afterwards(batch, size):
    draws = batch[torch.randperm(len(batch))].split(max(1, size // batch.shape[1]))
    return [draw.reshape(-1) for draw in draws]


def drop_the_short_one(batch, size):
    return [part for part in minibatches(batch, size) if len(part) == size]


def with_replacement(batch, size):
    buffer = ReplayBuffer(storage=LazyTensorStorage(batch.numel()))
    buffer.extend(batch.reshape(-1))
    return [buffer.sample(len(part)) for part in in_order(batch, size)]


def the_same_shuffle_each_time(batch, size):
    order = torch.randperm(batch.numel(), generator=torch.Generator().manual_seed(0))
    return batch.reshape(-1)[order].split(size)


def shuffle_within_each_minibatch(batch, size):
    return [part[torch.randperm(len(part))] for part in the_same_shuffle_each_time(batch, size)]


def fix_the_capacity(batch, size):
    storage = LazyTensorStorage(1280)
    buffer = ReplayBuffer(storage=storage, sampler=SamplerWithoutReplacement(), batch_size=size)
    buffer.extend(batch.reshape(-1))
    return list(buffer)


WRONG = [
    in_order,
    shuffle_the_robots_only,
    cut_the_draws_afterwards,
    drop_the_short_one,
    with_replacement,
    the_same_shuffle_each_time,
    shuffle_within_each_minibatch,
    fix_the_capacity,
]
