import itertools
import math
import statistics

import torch

from tdtutor.checking import case, hints, same, unchanged

HINTS = [
    "Work out the failing row by hand, without its padding. Where does your code let padding in?",
    "Each of the three results needs padding that cannot affect it, and not all need the same.",
    "`degrees.masked_fill(~mask, value)` gives a copy with `value` in place of the padding.",
]

HINTS_FOR = {
    "mean": [
        "Look at the sum and at the divisor. Does the padding reach either?",
        "Divide by the count of real readings. And NaN times 0 is NaN, so multiplying by the mask "
        "does not clear every kind of padding.",
        "Use `degrees.masked_fill(~mask, 0).sum(1) / mask.sum(1)`.",
    ],
    "warmest": [
        "Which entry of the row won the maximum? Is it a reading?",
        "In a freezer, 0 degrees is warm. A maximum needs padding that can never win.",
        "Use `degrees.masked_fill(~mask, -torch.inf).amax(1)`.",
    ],
    "drift": [
        "Write the row's changes under its readings. Which of them did you count?",
        "A change is real only if the readings at both of its ends are. Clear the padding before "
        "you subtract, since NaN times 0 is NaN.",
        "Take the changes of `degrees.masked_fill(~mask, 0)`, and multiply them by "
        "`mask[:, 1:] & mask[:, :-1]`.",
    ],
}

DEBRIEF = (
    "No one value makes padding harmless: a sum needs 0, and a maximum needs minus infinity. And "
    "when you shift the data by one place, think again about its mask. `mask[:, :-1]` is right "
    "for padding on the left, and `mask[:, 1:]` for padding on the right. A language model's loss "
    "has the same shift, between each position and the token that it predicts."
)


def summarise(degrees, mask):
    readings = degrees.masked_fill(~mask, 0)
    mean = readings.sum(1) / mask.sum(1)
    warmest = degrees.masked_fill(~mask, -torch.inf).amax(1)
    changes = (readings[:, 1:] - readings[:, :-1]).abs()
    drift = (changes * (mask[:, 1:] & mask[:, :-1])).sum(1)
    return mean, warmest, drift


SOLUTION = summarise

# None stands for padding.
ON_THE_RIGHT = [[-18, -20, -16], [-10, -14, None]]
ON_THE_LEFT = [[-18, -20, -16], [None, -10, -14]]
ANYWHERE = [
    [None, -2, 0, 3.5, None],
    [None, None, -150, None, None],
    [0, 0, -1, None, None],
    [None, None, None, -196, -190],
]
CASES = [
    ("no padding", ON_THE_RIGHT[:1], 0),
    ("padding on the right", ON_THE_RIGHT, 0),
    ("padding on the left", ON_THE_LEFT, 0),
    ("padding on both sides, and real readings of 0", ANYWHERE, 0),
    ("padding that holds 99", ANYWHERE, 99),
    ("padding that holds NaN", ANYWHERE, math.nan),
    ("padding that holds infinity", ON_THE_LEFT, math.inf),
    ("one reading each", [[-18], [4]], 0),
]


def check(answer):
    for label, rows, padding in CASES:
        mask = torch.tensor([[value is not None for value in row] for row in rows])
        degrees = torch.tensor([[padding if v is None else v for v in row] for row in rows]).float()
        logs = [[value for value in row if value is not None] for row in rows]
        wanted = {
            "mean": [statistics.mean(log) for log in logs],
            "warmest": [max(log) for log in logs],
            "drift": [sum(abs(b - a) for a, b in itertools.pairwise(log)) for log in logs],
        }
        with case(label, degrees=degrees, mask=mask), unchanged(degrees=degrees, mask=mask):
            result = answer(degrees, mask)
            is_triple = isinstance(result, tuple | list) and len(result) == 3
            assert is_triple, "Return three tensors: `mean, warmest, drift`."
            for got, (name, values) in zip(result, wanted.items(), strict=True):
                with hints(*HINTS_FOR[name]):
                    same(got, torch.tensor(values).float(), name)


def with_changes_masked_by(counted, degrees, mask):
    mean, warmest, _ = summarise(degrees, mask)
    return mean, warmest, (degrees.masked_fill(~mask, 0).diff().abs() * counted).sum(1)


def shift_the_mask_the_other_way(degrees, mask):
    return with_changes_masked_by(mask[:, 1:], degrees, mask)


def leave_the_mask_of_the_changes(degrees, mask):
    return with_changes_masked_by(mask[:, :-1], degrees, mask)


def take_zeros_for_padding(degrees, mask):
    return summarise(degrees, mask & (degrees != 0))


def multiply_by_the_mask(degrees, mask):
    _, warmest, drift = summarise(degrees, mask)
    return (degrees * mask).sum(1) / mask.sum(1), warmest, drift


def replace_only_nan(degrees, mask):
    _, warmest, drift = summarise(degrees, mask)
    return degrees.nan_to_num().sum(1) / mask.sum(1), warmest, drift


def fill_with_a_cold_number(degrees, mask):
    mean, _, drift = summarise(degrees, mask)
    return mean, degrees.masked_fill(~mask, -100).amax(1), drift


def cut_each_row_at_its_length(degrees, mask):
    return summarise(degrees, torch.arange(mask.shape[1]) < mask.sum(1, keepdim=True))


def fill_in_place(degrees, mask):
    return summarise(degrees.masked_fill_(~mask, 0), mask)


WRONG = [
    shift_the_mask_the_other_way,
    leave_the_mask_of_the_changes,
    take_zeros_for_padding,
    multiply_by_the_mask,
    replace_only_nan,
    fill_with_a_cold_number,
    cut_each_row_at_its_length,
    fill_in_place,
]
