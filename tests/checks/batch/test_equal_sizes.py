"""Axes are told by size, and sizes can agree by chance."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tdtutor import check_batch

MASK = torch.arange(6) < torch.tensor([2, 6, 4])[:, None]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def reply_scorer(length_of):
    embed, gru = nn.Embedding(28, 5), nn.GRU(5, 1, batch_first=True)

    def score(prompt, reply, real):
        states = gru(embed(torch.cat([prompt, reply], 1)))[0][:, prompt.shape[1] :, 0]
        return (states * real).sum(1) / length_of(real)

    return score


@pytest.mark.parametrize(
    ("length_of", "rules"),
    [(lambda real: real.sum(1), []), (lambda real: real.shape[1], ["padding/leaks"])],
)
def test_a_prompt_as_wide_as_the_reply_is_not_taken_for_padded(length_of, rules):
    prompt, reply = torch.randint(1, 28, (2, 3, 6))
    checked = check_batch(reply_scorer(length_of), prompt, reply * MASK, MASK, mask=MASK)
    assert [finding.rule for finding in checked.findings] == rules


def test_tokens_with_any_ids_in_their_padding_are_still_padded():
    embed, tokens = nn.Embedding(28, 5), torch.randint(1, 28, (3, 6))
    checked = check_batch(lambda ids: embed(ids).mean(1), tokens, mask=MASK)
    assert [finding.rule for finding in checked.findings] == ["padding/leaks"]


def test_a_finding_says_that_an_input_may_be_shared():
    checked = check_batch(lambda x, w: F.linear(x, w), torch.randn(8, 8), torch.randn(8, 8))
    assert "keep it in a closure" in checked.findings[0].fix


def test_a_leak_that_no_shared_input_explains_is_stated_plainly():
    checked = check_batch(lambda x, y: x.softmax(0) * y, torch.randn(4, 4), torch.randn(4, 4))
    assert "share" not in checked.findings[0].fix
