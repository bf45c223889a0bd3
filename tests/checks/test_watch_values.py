"""What `watch` says of NaN and of overwritten tensors."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tensordict import TensorDict

from tdtutor import watch

OPEN = torch.tensor([[True, True, False], [True, False, False]])


def findings_of(code, **options):
    with watch(**options) as w:
        code()
    return w.findings


def equal_rewards():
    rewards = torch.tensor([[0.0, 1.0], [1.0, 1.0], [2.0, 0.0]])
    edge = (rewards - rewards.mean(1, keepdim=True)) / rewards.std(1, keepdim=True)
    return (edge * 2).mean()


def test_the_first_nan_is_found_once_with_its_row():
    (finding,) = findings_of(equal_rewards, values=True)
    assert finding.origin.text.startswith("edge =") and finding.entry == 1
    assert "0 by 0" in finding.cause and finding.rule == "nan/first"
    assert findings_of(equal_rewards) == []


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (lambda: torch.tensor([1.0, 200.0]).exp(), "overflowed"),
        (lambda: torch.ones(3)[torch.zeros(3, dtype=torch.bool)].mean(), "is empty"),
        (lambda: torch.zeros(2, 3).masked_fill(OPEN[:1, :1], -math.inf).softmax(-1), "masked"),
        (lambda: torch.zeros(2, 3).masked_fill(~OPEN, -math.inf).log_softmax(-1) * OPEN, "0 by an"),
        (lambda: torch.from_numpy(np.array([1.0, np.nan])) * 2, "already holds NaN"),
        (lambda: torch.zeros(2, requires_grad=True).sqrt().sum().backward(), "gradient of `sqrt`"),
        (
            lambda: (
                torch.where(OPEN, torch.ones(2, 3, requires_grad=True) / OPEN, 0).sum().backward()
            ),
            "gradient of `div`",
        ),
    ],
)
def test_each_way_to_go_bad_is_named(code, words):
    (finding,) = findings_of(code, values=True)
    assert words in finding.cause


def filled_in_later():
    table = torch.full((2, 3), math.nan)
    table[0] = 1.0
    return table[0].sum()


@pytest.mark.parametrize(
    "code",
    [
        lambda: torch.zeros(2, 3).masked_fill(~OPEN, -math.inf).softmax(-1),
        lambda: torch.distributions.Categorical(logits=torch.where(OPEN, 0, -math.inf)).entropy(),
        lambda: (torch.zeros(2, 3) + OPEN.float().log()).log_softmax(-1),
        lambda: F.softmax(torch.rand(3, 3) + torch.full((3, 3), -math.inf).triu(1), dim=-1),
        lambda: torch.where(OPEN, torch.zeros(2, 3) / OPEN, 0),
        lambda: (torch.zeros(3) / 0).nan_to_num(),
        lambda: torch.tensor([1.0, math.nan]).nanmean(),
        lambda: torch.full((4,), 60_000, dtype=torch.float16) * 1,
        lambda: torch.empty(1000).view(10, 100)[:5].clone(),
        filled_in_later,
    ],
)
def test_masks_and_handled_values_are_no_finding(code):
    assert findings_of(code, values=True) == []


def collect(keep):
    view, history = torch.zeros(2, 3), []
    for _ in range(4):
        history.append(keep(view))
        view.copy_(torch.randn(2, 3))
    return torch.stack(history)


def collect_from_numpy(keep):
    screen, frames = np.zeros(3), []
    for step in range(4):
        screen[:] = step
        frames.append(torch.from_numpy(keep(screen)))
    return torch.stack(frames)


@pytest.mark.parametrize(
    ("loop", "keep", "copy"),
    [
        (collect, lambda x: x, torch.clone),
        (collect, torch.detach, torch.clone),
        (collect, lambda x: TensorDict(x=x), lambda x: TensorDict(x=x).clone()),
        (collect_from_numpy, lambda x: x, np.copy),
    ],
)
def test_a_stored_tensor_that_is_overwritten(loop, keep, copy):
    (finding,) = findings_of(lambda: loop(keep))
    assert finding.rule == "alias/overwritten" and ".append(" in finding.origin.text
    assert findings_of(lambda: loop(copy)) == []


def test_repeating_a_tensor_on_purpose_is_no_finding():
    with watch() as w:
        total, goals, goal = torch.zeros(3), [], torch.ones(3)
        for _ in range(4):
            total += 1
            goals.append(goal)
        torch.stack([total] * 3), torch.stack(goals), torch.stack([TensorDict(x=total)] * 3)
    assert w.findings == []
