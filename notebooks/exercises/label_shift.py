import torch
from torch.nn.functional import cross_entropy

from tdtutor.checking import case, hints, same, unchanged

HINTS = [
    "Write one melody out. Under each step, write the note that its logits should predict.",
    "The logits at step `t` predict the note at `t + 1`. Whether a pair counts depends on where "
    "its note is, and not its logits.",
    "Set the label to -100 where `step < given` or `step >= length`. Then score `logits[:, :-1]` "
    "against `labels[:, 1:]`.",
]

SILENCE_HINTS = [
    "Which of these zeros are padding, and which are notes?",
    "A note's value cannot tell you. Compare its step with `length`.",
]

MEAN_HINTS = [
    "The rows have different numbers of notes to predict. Does each note count equally?",
    "Take one mean over all the notes that count, and not a mean of each row's mean.",
]

DEBRIEF = (
    "Mask by position first, and shift second: the mask then moves with the labels. The first "
    "note to count is predicted from the opening's last step. Fine-tuning on a prompt and its "
    "reply needs the same loss, with the end token in the place of the silence."
)


def melody_loss(logits, notes, given, length):
    step = torch.arange(notes.shape[1])
    counts = (step >= given[:, None]) & (step < length[:, None])
    labels = notes.masked_fill(~counts, -100)
    return cross_entropy(logits[:, :-1].mT, labels[:, 1:])


SOLUTION = melody_loss

CASES = [
    ("one note to predict", [[1, 2]], [1], [2], HINTS),
    ("an opening of two notes", [[1, 2, 1, 2]], [2], [4], HINTS),
    ("padding", [[2, 1, 2, 0, 0]], [1], [3], HINTS),
    ("silences, and padding", [[1, 0, 2, 0, 0]], [1], [4], SILENCE_HINTS),
    ("two melodies", [[1, 2, 1, 1, 2], [2, 2, 1, 0, 0]], [1, 2], [5, 3], MEAN_HINTS),
    ("equal sizes", [[0, 2, 0], [2, 1, 0], [1, 0, 2]], [1, 1, 2], [3, 2, 3], HINTS),
]


def check(answer):
    for label, *lists, advice in CASES:
        notes, given, length = map(torch.tensor, lists)
        logits = torch.randint(-3, 4, (*notes.shape, 3)).float().requires_grad_()
        losses = [
            -logits[row, step - 1].log_softmax(0)[notes[row, step]]
            for row in range(len(notes))
            for step in range(given[row], length[row])
        ]
        expected = torch.stack(losses).mean()
        inputs = {"logits": logits, "notes": notes, "given": given, "length": length}
        with case(label, **inputs), unchanged(**inputs), hints(*advice):
            loss = answer(logits, notes, given, length)
            same(loss, expected, "loss")
            with hints("Keep the loss a tensor throughout: no `.item()` and no `.detach()`."):
                assert loss.requires_grad, "The loss has no gradient."
                gradients = [torch.autograd.grad(each, logits)[0] for each in (loss, expected)]
                same(*gradients, "the gradient of the logits")


def labels_of(notes, given, length):
    step = torch.arange(notes.shape[1])
    return notes.masked_fill((step < given[:, None]) | (step >= length[:, None]), -100)


def never_shift(logits, notes, given, length):
    return cross_entropy(logits.mT, labels_of(notes, given, length))


def shift_the_other_way(logits, notes, given, length):
    return cross_entropy(logits[:, 1:].mT, labels_of(notes, given, length)[:, :-1])


def mask_after_the_shift(logits, notes, given, length):
    return cross_entropy(logits[:, :-1].mT, labels_of(notes[:, 1:], given, length))


def score_the_opening_too(logits, notes, given, length):
    return melody_loss(logits, notes, torch.ones_like(given), length)


def take_silence_for_padding(logits, notes, given, length):
    return melody_loss(logits, notes.masked_fill(notes == 0, -100), given, length)


def score_the_first_pad(logits, notes, given, length):
    return melody_loss(logits, notes, given, length + 1)


def average_the_rows(logits, notes, given, length):
    rows = zip(logits.split(1), notes.split(1), given.split(1), length.split(1), strict=True)
    return torch.stack([melody_loss(*row) for row in rows]).mean()


def mask_in_place(logits, notes, given, length):
    return melody_loss(logits, notes.copy_(labels_of(notes, given, length)), given, length)


WRONG = [
    never_shift,
    shift_the_other_way,
    mask_after_the_shift,
    score_the_opening_too,
    take_silence_for_padding,
    score_the_first_pad,
    average_the_rows,
    mask_in_place,
]
