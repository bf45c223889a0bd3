import contextlib
import itertools

import torch
from torch.utils.data import DistributedSampler

from tdtutor.checking import WrongAnswer, case, hints, same, unchanged

HINTS = [
    "Work out the rate by hand, from all the clips. Does each word count equally in yours?",
    "A mean of the ranks' rates is a mean of means. Divide last.",
    "Call `total` on the sum of the errors and on the sum of the words, and divide the two.",
]

PADDING_HINTS = [
    "The shards hold more clips than the dataset. Which entries are the repeats?",
    "The sampler pads the end of its list, and then deals it out in turn. Which place in that "
    "list did this rank's entry `i` have?",
    "Entry `i` had the place `rank + i * world_size`. It is real if that is less than `size`.",
]

HANG_HINTS = [
    "Can one rank take a path through your code that another does not?",
    "A rank with no real clips must still join each `total`, with sums of 0.",
]

# A picture of one call would show the stand-in's replays, and not the ranks.
DIAGNOSE = False

DEBRIEF = (
    "The padding is at the end of the sampler's list whether or not it shuffles, so each rank can "
    "drop its own repeats without an id. Sums and counts can be added over ranks in any split, "
    "and rates cannot. And a rank with nothing to add must still call the collective."
)


def word_error_rate(errors, words, rank, world_size, size, total):
    real = rank + torch.arange(len(errors)) * world_size < size
    return (total(errors[real].sum()) / total(words[real].sum())).item()


SOLUTION = word_error_rate

# Two clips have equal counts, so that a repeat cannot be told by its values.
ERRORS = torch.tensor([3, 1, 0, 1, 5, 2, 7])
WORDS = torch.tensor([4, 10, 6, 10, 25, 3, 12])
CASES = [(4, 2, False), (3, 1, False), (3, 2, False), (7, 3, True), (5, 4, True), (2, 5, True)]


class Waiting(BaseException):
    """Stops a rank at a `total` that the others have not reached yet."""


def run_ranks(answer, shards, size):
    """Runs every rank up to its next `total`, adds up what they sent, and starts them again."""
    sums = []
    for _ in range(100):
        sent, results = {}, {}
        for rank, (errors, words) in enumerate(shards):
            total = stand_in(sums, sent, rank)
            with unchanged(errors=errors, words=words), contextlib.suppress(Waiting):
                results[rank] = answer(errors, words, rank, len(shards), size, total)
        if not sent:
            return results
        with hints(*HANG_HINTS):
            if results:
                raise WrongAnswer(
                    f"This would hang: rank {min(sent)} waits in `total`, and rank {min(results)} "
                    "has returned without that call."
                )
        if len({(tensor.shape, tensor.dtype) for tensor in sent.values()}) > 1:
            raise WrongAnswer("Every rank must give `total` a tensor of the same shape and dtype.")
        sums.append(sum(sent.values()))
    raise WrongAnswer("Your code calls `total` 100 times or more. Once or twice is enough.")


def stand_in(sums, sent, rank):
    calls = itertools.count()

    def total(tensor):
        if not isinstance(tensor, torch.Tensor):
            raise WrongAnswer(f"`total` takes a tensor, and was given {type(tensor).__name__}.")
        if (call := next(calls)) < len(sums):
            return sums[call].clone()
        sent[rank] = tensor.clone()
        raise Waiting

    return total


def check(answer):
    for size, world_size, shuffle in CASES:
        indices = [
            list(DistributedSampler(range(size), world_size, rank, shuffle=shuffle))
            for rank in range(world_size)
        ]
        expected = (ERRORS[:size].sum() / WORDS[:size].sum()).item()
        shards = [(ERRORS[mine], WORDS[mine]) for mine in indices]
        errors, words = (torch.stack(counts) for counts in zip(*shards, strict=True))
        label = f"size = {size}, world_size = {world_size}" + ", shuffled" * shuffle
        with (
            case(f"{label} (one row for each rank)", errors=errors, words=words),
            hints(*(PADDING_HINTS if size % world_size else HINTS)),
        ):
            for rank, rate in run_ranks(answer, shards, size).items():
                same(rate, expected, f"rates[{rank}]")


def count_the_repeats(errors, words, rank, world_size, size, total):
    return (total(errors.sum()) / total(words.sum())).item()


def drop_the_last_round(errors, words, rank, world_size, size, total):
    kept = size // world_size
    return (total(errors[:kept].sum()) / total(words[:kept].sum())).item()


def trim_only_the_last_rank(errors, words, rank, world_size, size, total):
    kept = len(errors) - (rank == world_size - 1 and size % world_size > 0)
    return (total(errors[:kept].sum()) / total(words[:kept].sum())).item()


def take_the_shards_for_blocks(errors, words, rank, world_size, size, total):
    real = rank * len(errors) + torch.arange(len(errors)) < size
    return (total(errors[real].sum()) / total(words[real].sum())).item()


def average_the_rates_of_the_clips(errors, words, rank, world_size, size, total):
    real = rank + torch.arange(len(errors)) * world_size < size
    return total((errors / words)[real].sum()).item() / size


def leave_when_there_is_no_real_clip(errors, words, rank, world_size, size, total):
    if rank >= size:
        return 0.0
    return word_error_rate(errors, words, rank, world_size, size, total)


def return_only_on_rank_zero(errors, words, rank, world_size, size, total):
    rate = word_error_rate(errors, words, rank, world_size, size, total)
    return rate if rank == 0 else None


WRONG = [
    count_the_repeats,
    drop_the_last_round,
    trim_only_the_last_rank,
    take_the_shards_for_blocks,
    average_the_rates_of_the_clips,
    leave_when_there_is_no_real_clip,
    return_only_on_rank_zero,
]
