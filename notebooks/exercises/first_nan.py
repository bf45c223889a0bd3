import torch

from tdtutor.checking import case, hints, same, unchanged

HINTS = [
    "For a taxi that is not free, what are `p` and `log_p`, and what is their product? "
    "Then think of a batch in which nobody has a free taxi.",
    "0 times minus infinity is NaN, and replacing the product afterwards leaves the NaN in the "
    "gradient. Change `log_p` before it is multiplied. The mean of no callers is NaN too.",
    "Multiply `log_p.exp()` by `log_p.masked_fill(~free, 0)`. Keep only the callers in "
    "`free.any(-1)` before the softmax, and divide the sum by their number, or by 1 if it is 0.",
]

EMPTY_BATCH_HINTS = [
    "What is the mean of no callers?",
    "A sum over no callers is 0, and keeps its graph. Divide that by a count that is never 0.",
    "Divide `entropy[served].sum()` by `served.sum().clamp(min=1)`, where `served = free.any(-1)`.",
]

GRADIENT_HINTS = [
    "The value is right. Is there still a NaN or an infinity on the way to it?",
    "`backward` goes through every operation that ran, even one whose result you replaced. "
    "Make the operation safe by changing its input.",
    HINTS[-1],
]

DEBRIEF = (
    "There were three ways to a NaN: 0 times minus infinity, a softmax over no taxis, and a mean "
    "over no callers. Each is fixed before the operation, not after it. A large negative number "
    "in place of minus infinity is a common fix too, but it must stay below every real logit, "
    "and it makes a caller with no taxi look like a uniform distribution."
)


def mean_entropy(logits, free):
    served = free.any(-1)
    logits, free = logits[served], free[served]
    log_p = logits.masked_fill(~free, -torch.inf).log_softmax(-1)
    entropy = -(log_p.exp() * log_p.masked_fill(~free, 0)).sum(-1)
    return entropy.sum() / served.sum().clamp(min=1)


SOLUTION = mean_entropy

# For each case, the logits and which taxis are free.
CASES = {
    "every taxi is free": ([[0, 0, 0], [1, 2, 0]], [[1, 1, 1], [1, 1, 1]]),
    "one taxi is not free": ([[0, 1, 5]], [[1, 1, 0]]),
    "a caller has one free taxi": ([[0, 1], [2, 1], [3, 0]], [[1, 1], [0, 1], [1, 1]]),
    "a caller has no free taxi": ([[0, 1, 2]] * 3, [[1, 1, 0], [0, 0, 0], [1, 1, 1]]),
    "nobody has a free taxi": ([[0, 1, 2], [1, 0, 3]], [[0, 0, 0], [0, 0, 0]]),
    "a free taxi's probability rounds to 0": ([[200, 199, -200, 0]], [[1, 1, 1, 0]]),
    "a busy taxi has by far the highest logit": ([[0, 1, 500]], [[1, 1, 0]]),
    "the free taxis have very low logits": ([[-900, -901, 1], [1, 0, 2]], [[1, 1, 0], [1, 1, 0]]),
}


def _caller_by_caller(logits, free):
    """The mean entropy and its gradient, from each caller's free taxis alone."""
    logits = logits.detach().double().requires_grad_()
    rows = [row[mask].log_softmax(0) for row, mask in zip(logits, free, strict=True) if mask.any()]
    mean = sum((-(row.exp() * row).sum() / len(rows) for row in rows), start=0 * logits.sum())
    (gradient,) = torch.autograd.grad(mean, logits)
    return mean.detach().float(), gradient.round(decimals=8).float()


def check(answer):
    for label, (scores, flags) in CASES.items():
        logits = torch.tensor(scores, dtype=torch.float32, requires_grad=True)
        free = torch.tensor(flags, dtype=torch.bool)
        entropy, gradient = _caller_by_caller(logits, free)
        with case(label, logits=logits, free=free), unchanged(logits=logits, free=free):
            result = answer(logits, free)
            with hints(*(HINTS if free.any() else EMPTY_BATCH_HINTS)):
                same(result, entropy, "entropy", tolerance=1e-4)
                assert result.requires_grad, (
                    "The value is right, but it is cut off from `logits`, so `backward()` raises."
                )
            with hints(*GRADIENT_HINTS):
                (yours,) = torch.autograd.grad(result, logits, materialize_grads=True)
                same(yours, gradient, "logits.grad", tolerance=1e-4)


def _log_p(logits, free, fill=-torch.inf):
    return logits.masked_fill(~free, fill).log_softmax(-1)


def _mean_over_served(terms, free):
    served = free.any(-1)
    return -terms[served].sum() / served.sum().clamp(min=1)


def replace_the_nan_afterwards(logits, free):
    log_p = _log_p(logits, free)
    return _mean_over_served((log_p.exp() * log_p).nan_to_num(), free)


def choose_with_where_afterwards(logits, free):
    log_p = _log_p(logits, free)
    return _mean_over_served(torch.where(free, log_p.exp() * log_p, 0), free)


def fill_with_too_mild_a_number(logits, free):
    log_p = _log_p(logits, free, fill=-100.0)
    return _mean_over_served(log_p.exp() * log_p, free)


def take_the_log_of_the_probs(logits, free):
    p = _log_p(logits, free).exp()
    return _mean_over_served(p * p.masked_fill(~free, 1).log(), free)


def mask_after_the_softmax(logits, free):
    p = logits.softmax(-1) * free
    p = p / p.sum(-1, keepdim=True).clamp(min=1e-12)
    return _mean_over_served(p * (p + 1e-12).log(), free)


def count_every_caller(logits, free):
    return mean_entropy(logits, free) * free.any(-1).float().mean()


def forget_the_empty_batch(logits, free):
    served = free.any(-1).sum()
    return mean_entropy(logits, free) * served / served


def return_a_constant_for_the_empty_batch(logits, free):
    return mean_entropy(logits, free) if free.any() else torch.tensor(0.0)


def free_every_taxi_when_none_is(logits, free):
    return mean_entropy(logits, free | ~free.any(-1, keepdim=True))


def clamp_the_logits(logits, free):
    return mean_entropy(logits.clamp(-50, 50), free)


WRONG = [
    replace_the_nan_afterwards,
    choose_with_where_afterwards,
    fill_with_too_mild_a_number,
    take_the_log_of_the_probs,
    mask_after_the_softmax,
    count_every_caller,
    forget_the_empty_batch,
    return_a_constant_for_the_empty_batch,
    free_every_taxi_when_none_is,
    clamp_the_logits,
]
