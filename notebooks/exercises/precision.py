import torch

from tdtutor.checking import case, hints, same, unchanged

HINTS = [
    "How large is one update, beside the gap between two floats near the average?",
    "The average is a running sum, like the weights in the lesson. In which dtype is it stored?",
    "Store the average in float32, from `__init__` on.",
]

PRODUCT_HINTS = [
    "Go through `update` one operation at a time. What is the dtype of each result?",
    "A Python number times a 16-bit tensor is a 16-bit tensor. It is rounded before it is added.",
    "Convert the weights with `.float()` before you multiply them.",
]

ALIAS_HINTS = [
    "What does `.float()` return when the tensor is float32 already?",
    "Neither `.float()` nor `.detach()` makes a copy there, so the average is the weights.",
    "Start from `weights.detach().float().clone()`.",
]

DEBRIEF = (
    "An average with a decay of 0.999 moves by a thousandth of the difference, which bfloat16 "
    "rounds away. So the state is float32, and the weights are converted before any arithmetic. "
    "The same holds for a target network's soft update, Adam's moments and a running total of "
    "the loss."
)


class MovingAverage:
    def __init__(self, weights, decay):
        self.average = weights.detach().float().clone()
        self.decay = decay

    def update(self, weights):
        self.average = self.decay * self.average + (1 - self.decay) * weights.detach().float()

    def value(self):
        return self.average


SOLUTION = MovingAverage

CASES = [
    (torch.bfloat16, [1.0], [2.0], 0.999, 1, HINTS),
    (torch.bfloat16, [1.0, -0.5], [2.0, 0.0], 0.999, 300, HINTS),
    (torch.float16, [1.0, -0.5], [2.0, 0.0], 0.9999, 100, HINTS),
    (torch.bfloat16, [[0.0, 1.0], [2.0, -1.0]], [[1.75, 1.25], [0.5, 2.0]], 0.9, 20, PRODUCT_HINTS),
    (torch.float32, [1.0, -0.5], [2.0, 0.1], 0.9, 3, ALIAS_HINTS),
]


def check(answer):
    for dtype, first, later, decay, updates, advice in CASES:
        first, later = torch.tensor(first, dtype=dtype), torch.tensor(later, dtype=dtype)
        weights = first.clone().requires_grad_()
        label = f"decay = {decay}, and {updates} × update(later)"
        with case(label, first=first, later=later), hints(*advice):
            average = answer(weights, decay)
            for _ in range(updates):
                weights.detach().copy_(later)
                with unchanged(weights=weights):
                    average.update(weights)
            value, kept = average.value(), decay**updates
            exact = kept * first.double() + (1 - kept) * later.double()
            same(value, exact.float(), "value()", tolerance=1e-4)
            with hints("Detach the weights, both in `__init__` and in `update`."):
                assert not value.requires_grad, "The average requires grad, so it keeps a graph."


class RoundAfterEachUpdate(MovingAverage):
    def update(self, weights):
        super().update(weights)
        self.average = self.average.to(weights.dtype).float()


class StoreInFloat16(MovingAverage):
    def update(self, weights):
        super().update(weights)
        self.average = self.average.half().float()


class MultiplyBeforeConverting(MovingAverage):
    def update(self, weights):
        self.average = self.decay * self.average + (1 - self.decay) * weights.detach()


class StartWithoutACopy(MovingAverage):
    def __init__(self, weights, decay):
        self.average, self.decay = weights.detach().float(), decay


class KeepTheGraph(MovingAverage):
    def update(self, weights):
        self.average = self.average.lerp(weights.float(), 1 - self.decay)


class SwapTheShares(MovingAverage):
    def update(self, weights):
        self.average = self.average.lerp(weights.detach().float(), self.decay)


WRONG = [
    RoundAfterEachUpdate,
    StoreInFloat16,
    MultiplyBeforeConverting,
    StartWithoutACopy,
    KeepTheGraph,
    SwapTheShares,
]
