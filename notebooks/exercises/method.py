import torch
from torch import nn
from torch.nn.functional import cross_entropy

from tdtutor.checking import WrongAnswer, case, hints

HINTS = [
    "You know what a correct version must equal: one forward and backward pass on all the rows.",
    "Compute that loss and its gradients yourself, then compare both with `torch.allclose`.",
]

DEBRIEF = (
    "Your test has a reference that is too simple to be wrong, compares gradients as well as the "
    "loss, and allows for rounding. Its input leaves a bug nowhere to hide: several "
    "micro-batches, a short last one, and gradients left over from before."
)

# It is the test that is judged, and a finding in a hidden version would give that version away.
DIAGNOSE = False


def is_correct(accumulate):
    model = nn.Linear(3, 4)
    inputs, labels = torch.randn(11, 3), torch.arange(11) % 4
    expected = nn.functional.cross_entropy(model(inputs), labels)
    expected.backward()  # this also leaves old gradients for `accumulate` to replace
    gradients = [weight.grad.clone() for weight in model.parameters()]
    loss = accumulate(model, inputs, labels, micro_batch=4)
    return abs(loss - expected.item()) < 1e-5 and all(
        torch.allclose(weight.grad, gradient, atol=1e-5)
        for weight, gradient in zip(model.parameters(), gradients, strict=True)
    )


SOLUTION = is_correct


def version(fault=None, backwards=False, rounding=0.0):
    def accumulate(model, inputs, labels, micro_batch):
        if fault != "keeps old gradients":
            model.zero_grad()
        parts = list(zip(inputs.split(micro_batch), labels.split(micro_batch), strict=True))
        if fault == "drops the short one" and len(parts) > 1:
            parts = parts[: len(inputs) // micro_batch]
        rows, total = sum(len(part) for part, _ in parts), 0.0
        for part, targets in reversed(parts) if backwards else parts:
            if fault == "clears each time":
                model.zero_grad()
            loss = cross_entropy(model(part), targets) * (1 + rounding)
            share = 1 / len(parts) if fault == "mean of means" else len(part) / rows
            (loss * (1 if fault == "sums the gradients" else share)).backward()
            total += loss.item() * share
        return loss.item() if fault == "returns the last loss" else total

    return accumulate


SEVERAL = "With a single micro-batch nothing is accumulated. Make `micro_batch` less than the rows."
UNEVEN = "Choose a number of rows that `micro_batch` does not divide, and random weights."

# Each fault: what a colleague would see, and the hints that fit it.
FAULTS = {
    "clears each time": (
        "Its loss is right, but training is as noisy as with a much smaller batch.",
        [*HINTS, SEVERAL],
    ),
    "sums the gradients": (
        "Its loss is right, but SGD diverges as the micro-batches get smaller.",
        ["Compare the size of the gradients as well as their direction.", SEVERAL],
    ),
    "mean of means": (
        "It is right at some batch sizes, and slightly off at others.",
        ["Are all of your micro-batches the same size?", UNEVEN],
    ),
    "drops the short one": (
        "At some batch sizes, a few rows are never learned.",
        ["Are all of your micro-batches the same size?", UNEVEN],
    ),
    "keeps old gradients": (
        "Its first step is right, and every later one is wrong.",
        [
            "What is in `.grad` when your test calls it? And in the second step of a real run?",
            "Call it twice, or run a backward pass of your own on the model first.",
        ],
    ),
    "returns the last loss": (
        "It trains well, but the logged loss is noisier than it was.",
        [
            "A correct version has two duties. Does your test check both?",
            "Compare the returned loss too. Use random weights: at zero, every row has one loss.",
        ],
    ),
}

CORRECT = {
    "a correct version": version(),
    "a correct version that adds in another order": version(backwards=True),
    "a correct version that rounds differently": version(rounding=2e-7),
}


def verdict(answer, accumulate):
    try:
        result = answer(accumulate)
    except AssertionError as error:
        raise WrongAnswer(
            "Your test raised an `AssertionError`, where it should return False. "
            "`torch.allclose` returns a bool."
        ) from error
    if getattr(result, "shape", ()) != () or result not in (True, False):
        raise WrongAnswer(f"`is_correct` should return True or False, but returned {result!r}.")
    return bool(result)


def check(answer):
    for label, accumulate in CORRECT.items():
        with (
            case(label),
            hints(
                "Sums in another order round differently. Do you compare exactly?",
                "Use `torch.allclose(..., atol=1e-5)`. Your reference needs the same weights, the "
                "mean over all rows, and a `.clone()` of gradients that started from zero.",
            ),
        ):
            if not verdict(answer, accumulate):
                raise WrongAnswer("Your test fails it, so bisecting would blame a good commit.")
    for number, (fault, (symptom, advice)) in enumerate(FAULTS.items(), 1):
        with case(f"faulty version {number} of {len(FAULTS)}"), hints(*advice):
            if verdict(answer, version(fault)):
                raise WrongAnswer(f"Your test passes it. {symptom}")


def experiment(rows=11, micro_batch=4, loss=True, gradients=True, stale=True, close=torch.allclose):
    def is_correct(accumulate):
        model = nn.Linear(3, 4)
        inputs, labels = torch.randn(rows, 3), torch.arange(rows) % 4
        expected = cross_entropy(model(inputs), labels)
        expected.backward()
        wanted = model.weight.grad.clone()
        if not stale:
            model.zero_grad()
        got = torch.tensor(accumulate(model, inputs, labels, micro_batch))
        loss_agrees = torch.allclose(got, expected, atol=1e-5)
        gradients_agree = close(model.weight.grad, wanted, atol=1e-5)
        return (loss_agrees or not loss) and (gradients_agree or not gradients)

    return is_correct


def same_direction(got, wanted, atol):
    return torch.allclose(got / got.norm(), wanted / wanted.norm(), atol=atol)


def fail_everything(accumulate):
    return False


def forget_to_return(accumulate):
    is_correct(accumulate)


WRONG = [
    experiment(micro_batch=11),
    experiment(rows=12),
    experiment(loss=False),
    experiment(gradients=False),
    experiment(stale=False),
    experiment(close=same_direction),
    experiment(close=lambda got, wanted, atol: torch.equal(got, wanted)),
    fail_everything,
    forget_to_return,
]
