import torch

from tdtutor.checking import case, same, unchanged

HINTS = [
    "Micro-batches only save memory, so the gradient should not depend on `size`. In your "
    "experiment cell, compare `losses.grad` for sizes 4 and 2.",
    "One micro-batch has 10 tokens and the other has 2, yet each makes half of the gradient. "
    "How much does one token count in each?",
    "Divide every micro-batch's summed loss by the tokens of the whole batch, `lengths.sum()`, "
    "and by nothing else.",
]

DEBRIEF = (
    "A mean of means is the mean only if the parts are of equal size. Here the four shortest "
    "replies had a micro-batch to themselves, and so a quarter of every update. With `size=16` in "
    "`one_round` the bug costs only a few points, which is how it gets past people."
)


def accumulate(losses_of, lengths, size):
    for rows in lengths.argsort(descending=True, stable=True).split(size):
        (losses_of(rows).sum() / lengths.sum()).backward()


SOLUTION = accumulate


class Batch:
    """One weight for each row, so that the gradient shows how much each row counted."""

    def __init__(self, losses, size):
        self.losses, self.size = losses, size
        self.weights = torch.ones(len(losses), requires_grad=True)
        self.weights.register_hook(self.note_backward)
        self.rows_seen, self.awaits_backward = [], False

    def note_backward(self, gradient):
        self.awaits_backward = False

    def losses_of(self, rows):
        assert len(rows) <= self.size, f"{len(rows)} rows went through `losses_of` at once."
        assert not self.awaits_backward, "Call `backward()` before the next micro-batch starts."
        self.awaits_backward = True
        self.rows_seen += torch.as_tensor(rows).tolist()
        return (self.weights * self.losses)[rows]


def check(answer):
    batches = [
        ([6, 4, 1, 1], [1, 1, 1, 1], 4),
        ([6, 4, 1, 1], [1, 1, 1, 1], 2),
        ([2, 2, 2, 2, 2], [1, 1, 1, 1, 1], 2),
        ([1, 7, 3, 2, 7, 1, 4], [2, -3, 0, 5, 1, -1, 4], 3),
        ([3, 1], [-2, 6], 1),
        ([5], [3], 20),
    ]
    for counts, values, size in batches:
        lengths, losses = torch.tensor(counts), torch.tensor(values, dtype=torch.float32)
        batch = Batch(losses, size)
        label = f"size={size}, where a row's loss is its own weight times its entry of `losses`"
        with case(label, lengths=lengths, losses=losses), unchanged(lengths=lengths):
            answer(batch.losses_of, lengths, size)
            seen = sorted(batch.rows_seen)
            assert seen == list(range(len(counts))), f"Each row should go through once: {seen}."
            assert batch.weights.grad is not None, "There is no gradient. Call `backward()`."
            same(batch.weights.grad, losses / sum(counts), "gradient of the weights")


def in_order(lengths, size):
    return torch.arange(len(lengths)).split(size)


def stop_sorting(losses_of, lengths, size):
    parts = in_order(lengths, size)
    for rows in parts:
        (losses_of(rows).sum() / lengths[rows].sum() / len(parts)).backward()


def weigh_by_rows(losses_of, lengths, size):
    for rows in in_order(lengths, size):
        (losses_of(rows).sum() / lengths[rows].sum() * len(rows) / len(lengths)).backward()


def still_divide_by_the_count(losses_of, lengths, size):
    parts = in_order(lengths, size)
    for rows in parts:
        (losses_of(rows).sum() / lengths.sum() / len(parts)).backward()


def average_each_row_first(losses_of, lengths, size):
    for rows in in_order(lengths, size):
        ((losses_of(rows) / lengths[rows]).sum() / len(lengths)).backward()


def take_all_at_once(losses_of, lengths, size):
    accumulate(losses_of, lengths, len(lengths))


def keep_every_graph(losses_of, lengths, size):
    (sum(losses_of(rows).sum() for rows in in_order(lengths, size)) / lengths.sum()).backward()


def drop_the_short_micro_batch(losses_of, lengths, size):
    accumulate(losses_of, lengths[: max(size, len(lengths) // size * size)], size)


WRONG = [
    stop_sorting,
    weigh_by_rows,
    still_divide_by_the_count,
    average_each_row_first,
    take_all_at_once,
    keep_every_graph,
    drop_the_short_micro_batch,
]
