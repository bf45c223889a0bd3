"""What no comparison of numbers could settle: large batches, low precision, gradients, time."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tdtutor import check_batch

MASK = torch.arange(6) >= torch.tensor([0, 2, 3, 1])[:, None]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def rules(checked):
    return [finding.rule for finding in checked.findings]


@pytest.mark.parametrize(("rows", "is_half"), [(1024, False), (64, True)])
@pytest.mark.parametrize("dim", [0, 1])
def test_a_softmax_over_the_rows_inside_a_loss(rows, is_half, dim):
    net, labels = nn.Linear(5, 10), torch.randint(10, (rows,))
    with torch.autocast("cpu", torch.bfloat16, enabled=is_half):
        checked = check_batch(
            lambda x, y: F.nll_loss(net(x).log_softmax(dim), y), torch.randn(rows, 5), labels
        )
    assert (rules(checked), checked.judged) == (["axis/rows-mix"] * (dim == 0), True)


@pytest.mark.parametrize("x", [torch.randn(64, 5) * 1e-7, 1.7e9 + torch.arange(64.0).double()])
def test_rows_that_differ_by_next_to_nothing(x):
    assert rules(check_batch(lambda x: x.flip(0), x)) == ["axis/rows-moved"]


def test_padding_that_moves_only_the_gradient():
    embed = nn.Embedding(9, 1)

    def loss(ids, mask, advantage):
        log_probs = embed(ids)[..., 0].cumsum(1).tanh()
        return ((log_probs - log_probs.detach()).exp() * advantage[:, None] * mask).sum()

    ids = torch.randint(1, 9, (4, 6)) * MASK
    assert rules(check_batch(loss, ids, MASK, torch.randn(4), mask=MASK)) == ["padding/leaks"]


def test_a_pooled_result_beside_one_for_each_row():
    x, y = torch.randn(7, 3), torch.randn(7)
    assert check_batch(lambda x: (x.tanh(), x.sum(0, True).sum(1, True)), x).findings
    assert check_batch(lambda x, y: (x.tanh(), (x.sum(1, True) - y).mean()), x, y).findings
    assert not check_batch(lambda x, y: (x.tanh(), (x.sum(1) - y).sum()), x, y).findings


@pytest.mark.parametrize("is_causal", [False, True])
def test_a_step_may_not_read_a_later_one(is_causal):
    def attend(x):
        return F.scaled_dot_product_attention(x, x, x, is_causal=is_causal)

    checked = check_batch(attend, torch.randn(4, 3, 8), causal=True)
    assert rules(checked) == ["causal/reads-future"] * (not is_causal)
    assert repr(checked.influence).count("✗") == 1 + 3 * (not is_causal)
    assert not check_batch(attend, torch.randn(4, 3, 8)).findings


def test_a_failure_on_one_row_is_a_finding():
    critic = nn.Linear(3, 1)

    def function(x, cost):
        return torch.stack([critic(x).squeeze(), cost], dim=-1)

    assert rules(check_batch(function, torch.randn(5, 3), torch.randn(5))) == ["last-batch/one-row"]


def test_a_branch_on_another_rows_flag():
    cell, ends = nn.GRUCell(3, 6), torch.eye(4, 7).bool()

    def states(x, done):
        state, kept = torch.zeros(len(x), 6), []
        for t in range(x.shape[1]):
            kept.append(state := cell(x[:, t], state))
            if done[:, t].any():
                state = torch.zeros_like(state)
        return torch.stack(kept, 1)

    [finding] = check_batch(states, torch.randn(4, 7, 3), ends, ends=ends).findings
    assert finding.origin.text == "if done[:, t].any():"
    assert finding.lesson == "recurrent_state"


def test_rounding_as_coarse_as_tf32_is_no_leak():
    net = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(36, 2))
    checked = check_batch(lambda x: net(x * (1 + 2**-11 * (len(x) > 1))), torch.randn(6, 1, 5, 5))
    assert (checked.findings, checked.judged) == ([], True)


def test_a_group_that_runs_alone_has_ids_from_zero():
    def advantages(rewards, ids):
        totals = torch.zeros(len(ids.unique())).index_add(0, ids, rewards)
        return (rewards - totals[ids] / 4) / rewards.new_ones(())

    ids = torch.arange(12) // 4
    checked = check_batch(advantages, torch.randn(12), ids, groups=ids)
    assert (checked.findings, checked.judged) == ([], True)


@pytest.mark.parametrize("copy", [torch.Tensor.repeat_interleave, torch.Tensor.repeat])
def test_an_input_with_one_row_for_each_group(copy):
    prompts, replies, groups = torch.randn(3), torch.randn(12), torch.arange(12) // 4
    checked = check_batch(lambda p, r: r - copy(p, 4), prompts, replies, groups=groups)
    assert rules(checked) == ["group/copies-misplaced"] * (copy is torch.Tensor.repeat)
    assert checked.judged


def test_one_mask_for_a_prompt_and_a_completion():
    mask = torch.ones(4, 12, dtype=torch.bool)
    mask[1, :2] = mask[2, -3:] = False
    prompt, completion = torch.rand(4, 12).split([5, 7], 1)

    def total(prompt, completion, mask):
        return (torch.cat([prompt, completion], 1) * mask).sum(1)

    mask_parts = mask.split([5, 7], 1)
    sound = check_batch(
        lambda p, c, a, b: total(p, c, torch.cat([a, b], 1)),
        prompt,
        completion,
        *mask_parts,
        mask=mask,
    )
    assert (sound.findings, sound.judged) == ([], True)
    assert check_batch(lambda p, c: total(p, c, 1), prompt, completion, mask=mask).findings


def test_a_batch_that_is_described_wrongly_is_told_how():
    ids, layer = torch.randint(1, 50, (4, 6)), nn.GRU(3, 5)
    [finding] = check_batch(lambda ids: ids.float().cumsum(1), ids, mask=MASK).findings
    assert "give the attention mask" in finding.fix
    [finding] = check_batch(
        lambda x: layer(x.view(-1, 4, 3))[0].flatten(0, 1), torch.randn(24, 3)
    ).findings
    assert "flattened [T * N] batch" in finding.fix
