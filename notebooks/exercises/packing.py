import torch

from tdtutor.checking import case, hints, same, unchanged

HINTS = [
    "First mark the steps at which a session starts. All three results follow from that.",
    "A session starts at step 0, where the shopper changes, and at each step of padding.",
]

HINTS_FOR = {
    "allowed": [
        HINTS[0],
        HINTS[1] + " A shopper's id does not name a session, but a running count of starts does.",
        "With `session = starts.cumsum(1)`, use `(session[:, :, None] == session[:, None, :])"
        ".tril()`.",
    ],
    "positions": [
        "A step's position is the number of earlier steps in its session.",
        "Each row of `allowed` has counted them already: use `allowed.sum(2) - 1`.",
    ],
    "targets": [
        "These targets are already shifted. Which step of a session has no next item?",
        "A step is its session's last if the next step is a start, or if the row ends.",
        "Put -100 on the items at the starts, and then roll them left by one.",
    ],
}

DEBRIEF = (
    "One tensor of starts gives the mask, the positions and the targets, so they cannot disagree. "
    "Before the shift, -100 goes on a session's first step, and after it, on its last. Padding "
    "attends to itself, since a softmax over no keys at all is NaN."
)


def prepare(items, shopper):
    starts = (shopper != shopper.roll(1, dims=1)) | (shopper == -1)
    starts[:, 0] = True
    session = starts.cumsum(1)
    allowed = (session[:, :, None] == session[:, None, :]).tril()
    positions = allowed.sum(2) - 1
    targets = items.masked_fill(starts, -100).roll(-1, dims=1)
    return allowed, positions, targets


SOLUTION = prepare

CASES = [
    ("two sessions", [[7, 7, 3, 3]]),
    ("one session", [[5, 5, 5]]),
    ("a shopper who comes back", [[7, 3, 7, 7]]),
    ("padding", [[0, 0, -1, -1]]),
    ("a shopper at the end of one row and the start of the next", [[2, 4, 4], [4, 4, 9]]),
    ("several rows", [[1, 1, 1, 0, 0, 1], [8, 6, 6, 8, -1, -1], [3, -1, -1, -1, -1, -1]]),
    ("one step", [[2], [2]]),
]


def by_hand(items, shopper):
    rows, steps = items.shape
    allowed = torch.zeros(rows, steps, steps, dtype=torch.bool)
    positions, targets = torch.zeros_like(items), torch.full_like(items, -100)
    for row, shoppers in enumerate(shopper.tolist()):
        start = 0
        for step, who in enumerate(shoppers):
            if step and who == shoppers[step - 1] != -1:
                targets[row, step - 1] = items[row, step]
            else:
                start = step
            allowed[row, step, start : step + 1] = True
            positions[row, step] = step - start
    return {"allowed": allowed, "positions": positions, "targets": targets}


def same_keys(got, wanted):
    """Names the first wrong query, which is easier to read than two whole masks."""
    if isinstance(got, torch.Tensor) and (got.shape, got.dtype) == (wanted.shape, wanted.dtype):
        for row, query in (got != wanted).any(2).nonzero().tolist():
            same(got[row, query], wanted[row, query], f"allowed[{row}, {query}]")


def check(answer):
    for label, rows in CASES:
        shopper = torch.tensor(rows)
        items = 10 + torch.arange(shopper.numel()).view_as(shopper)
        expected = by_hand(items, shopper)
        with case(label, items=items, shopper=shopper), unchanged(items=items, shopper=shopper):
            result = answer(items, shopper)
            is_triple = isinstance(result, tuple | list) and len(result) == 3
            assert is_triple, "Return three tensors: `allowed, positions, targets`."
            for got, (name, wanted) in zip(result, expected.items(), strict=True):
                with hints(*HINTS_FOR[name]):
                    if name == "allowed":
                        same_keys(got, wanted)
                    same(got, wanted, name)


def take_a_shopper_for_a_session(items, shopper):
    return (shopper[:, :, None] == shopper[:, None, :]).tril(), *prepare(items, shopper)[1:]


def forget_the_causal_mask(items, shopper):
    allowed, positions, targets = prepare(items, shopper)
    return allowed | allowed.mT, positions, targets


def let_padding_attend_to_nothing(items, shopper):
    allowed, positions, targets = prepare(items, shopper)
    return allowed & (shopper != -1)[:, None, :], positions, targets


def take_the_padding_for_one_session(items, shopper):
    return prepare(items, shopper + 2)


def count_on_through_the_row(items, shopper):
    allowed, _, targets = prepare(items, shopper)
    return allowed, torch.arange(items.shape[1]).expand_as(items), targets


def leave_the_targets_unshifted(items, shopper):
    allowed, positions, _ = prepare(items, shopper)
    return allowed, positions, items.masked_fill(positions == 0, -100)


def mask_the_first_step_after_the_shift(items, shopper):
    allowed, positions, _ = prepare(items, shopper)
    return allowed, positions, items.roll(-1, dims=1).masked_fill(positions == 0, -100)


def wrap_round_the_row(items, shopper):
    allowed, positions, _ = prepare(items, shopper)
    last = (shopper != shopper.roll(-1, dims=1)) | (shopper == -1)
    return allowed, positions, items.roll(-1, dims=1).masked_fill(last, -100)


WRONG = [
    take_a_shopper_for_a_session,
    forget_the_causal_mask,
    let_padding_attend_to_nothing,
    take_the_padding_for_one_session,
    count_on_through_the_row,
    leave_the_targets_unshifted,
    mask_the_first_step_after_the_shift,
    wrap_round_the_row,
]
