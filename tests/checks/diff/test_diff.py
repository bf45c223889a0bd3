import logging
import os
import sys
import time
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tdtutor import diff
from tdtutor.checks.diff import values
from tdtutor.errors import UserError


def train(loss_of=None, steps=6, optimizer=torch.optim.Adam, after=None, data=None, **settings):
    model = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 1))
    optimiser = optimizer(model.parameters(), **{"lr": 0.01} | settings)
    for _ in range(steps):
        rows = data() if data else torch.randn(32, 6)
        loss = (loss_of or squared_error)(model(rows).squeeze(-1), rows.sum(1))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return after(model) if after else None


def squared_error(guess, target):
    return (guess - target).square().mean()


def only(old, new):
    [finding] = diff(old, new).findings
    return finding


def agree(old, new):
    result = diff(old, new)
    assert not result.findings and result.checked > 0, result
    return result


def test_the_first_line_that_differs_comes_with_both_values():
    def discounted(gamma):
        rewards = torch.ones(4)
        returns = rewards * gamma
        return returns.sum() + 1

    finding = only(lambda: discounted(0.5), lambda: discounted(0.25))
    assert (finding.rule, finding.origin.text) == ("diff/values", "returns = rewards * gamma")
    assert "mean 0.5 " in finding.expected and "mean 0.25 " in finding.actual
    assert "`0.5`" in finding.cause and "`0.25`" in finding.cause


def test_a_bug_is_found_behind_a_refactor():
    def rewritten(guess, target):
        squares = guess * guess - 2 * guess * target + target * target
        total = squares.sum()
        return total / (len(guess) - 1)

    def summed(guess, target):
        return (guess - target).square().sum() / len(guess)

    assert only(partial(train, summed), partial(train, rewritten)).origin.text.startswith("return")


def test_a_detach_that_moves_only_gradients_is_named():
    def loss(guess, target, cut=lambda x: x):
        return squared_error(guess, target) + cut(guess).square().mean()

    def cut(value):
        return value.detach()

    finding = only(partial(train, loss), partial(train, partial(loss, cut=cut)))
    assert (finding.rule, finding.origin.text) == ("diff/gradients", "return value.detach()")
    back = only(partial(train, partial(loss, cut=cut)), partial(train, loss))
    assert "stopped the gradient at `return value.detach()`" in back.cause


@pytest.mark.parametrize("setting", [{"lr": 0.0101}, {"eps": 1e-5}, {"betas": (0.9, 0.99)}])
def test_an_optimizers_setting_is_named(setting):
    finding = only(train, partial(train, **setting))
    assert finding.rule == "diff/weights" and f"`{next(iter(setting))}=" in finding.cause


def test_losses_that_agree_do_not_hide_terms_that_differ():
    def loss(unbiased, guess, target):
        advantages = (target - target.mean()) / target.std(unbiased=unbiased)
        ratio = (guess - guess.detach()).exp()
        return 10 - (advantages * ratio).mean()

    finding = only(*(partial(train, partial(loss, unbiased)) for unbiased in (True, False)))
    assert finding.origin.text.startswith("advantages =")


def test_a_line_that_only_changes_a_shape_is_the_origin_of_the_broadcast():
    def loss(shape, guess, target):
        guess = guess.view(shape)
        return squared_error(guess, target)

    finding = only(*(partial(train, partial(loss, shape)) for shape in [(32,), (32, 1)]))
    assert finding.origin.text == "guess = guess.view(shape)" and "[32, 32]" in finding.actual


def test_the_old_value_is_not_one_that_both_runs_have():
    def run(keys, scale):
        batch = {"obs": torch.full((2, 3), 7.0), "action": torch.ones(2, 3)}
        flat = {key: batch[key] * (scale if key == "action" else 1) for key in keys}
        return flat["obs"] + flat["action"]

    finding = only(partial(run, ["obs", "action"], 2), partial(run, ["action", "obs"], 3))
    assert "mean 2 " in finding.expected and "mean 3 " in finding.actual


def test_data_that_differs_is_called_data():
    def rows(scale):
        return torch.from_numpy(np.random.rand(32, 6).astype("float32") / scale)

    finding = only(*(partial(train, data=partial(rows, scale)) for scale in (1, 255)))
    assert finding.rule == "diff/data" and "from_numpy" in finding.origin.text


def test_rows_in_another_order_are_told_apart():
    x = torch.arange(9000.0)
    finding = only(lambda: x.view(90, 100) + 1, lambda: x.view(100, 90).t() + 1)
    assert "another order" in finding.cause


def test_an_added_draw_is_named_and_not_the_draw_that_it_moves():
    def run(is_noisy):
        if is_noisy:
            torch.rand(3)
        return torch.randn(5)

    finding = only(partial(run, False), partial(run, True))
    assert (finding.rule, finding.origin.text) == ("diff/random", "torch.rand(3)")


@pytest.mark.parametrize("say", [print, logging.getLogger("job").warning])
def test_a_metric_that_python_works_out_is_compared_and_a_time_is_not(say):
    def run(divisor):
        began = time.perf_counter()
        total = sum(torch.rand(4).sum().item() for _ in range(3))
        took = time.perf_counter() - began
        say(f"loss {total / divisor:.4f} in {took:.9f}")

    agree(partial(run, 12), partial(run, 12))
    finding = only(partial(run, 12), partial(run, 3))
    assert finding.rule == "diff/metric"
    assert float(finding.actual) == pytest.approx(4 * float(finding.expected), rel=1e-3)


def test_a_time_in_another_file_does_not_hide_a_metric_of_the_same_name(tmp_path, monkeypatch):
    (tmp_path / "stopwatch.py").write_text("import time\nscore = began = time.perf_counter()\n")
    monkeypatch.syspath_prepend(tmp_path)
    import stopwatch

    def run(divisor):
        score = torch.rand(4).sum().item() / divisor
        stopwatch.began += 1
        print(f"score {score:.4f} since {stopwatch.began:.9f}")

    agree(partial(run, 12), partial(run, 12))
    assert only(partial(run, 12), partial(run, 3)).rule == "diff/metric"


def test_saved_weights_that_nothing_reads_are_compared(tmp_path):
    def save(decay, model):
        average = {name: decay * weight for name, weight in model.state_dict().items()}
        torch.save(average, tmp_path / "average.pt")

    finding = only(*(partial(train, after=partial(save, decay)) for decay in (0.9, 0.8)))
    assert finding.origin.text.startswith("average =")


def test_a_run_that_stops_sooner_is_told():
    finding = only(train, partial(train, steps=4))
    assert (finding.rule, finding.expected, finding.actual) == ("diff/length", "6 steps", "4 steps")


def test_a_run_that_does_not_repeat_is_told_so():
    def rows():
        return torch.tensor(np.random.default_rng(list(os.urandom(8))).random((32, 6))).float()

    finding = only(train, partial(train, data=rows))
    assert finding.rule == "diff/not-repeatable" and "`new`" in finding.cause
    assert "default_rng" in finding.origin.text


def test_runs_with_no_output_are_not_judged():
    def silent():
        torch.ones(3).sum()

    result = diff(silent, silent)
    assert result.checked == 0 and "Not judged" in repr(result)


@pytest.mark.parametrize("wrong", [torch.ones(1), lambda rows: rows])
def test_what_cannot_be_called_is_refused(wrong):
    with pytest.raises(UserError, match="`new`"):
        diff(train, wrong)


def test_the_program_is_left_as_it_was():
    def run():
        scratch = torch.zeros(3) + 1
        scratch.resize_(9000).zero_()
        nn.init.orthogonal_(nn.Linear(2, 2).weight)
        torch.func.vmap(torch.sin)(torch.ones(2, 2))
        torch.eye(2).to_sparse() * 2, torch.ones(2, device="meta") + 1, torch.ones(2) * 1j
        with torch.inference_mode():
            return torch.full((5000,), -torch.inf).add_(1), torch.tensor(torch.nan), torch.ones(0)

    before = torch.save, logging.Logger.callHandlers, sys.stdout, torch.get_rng_state().tolist()
    assert agree(run, run).notes == []
    assert before == (
        (torch.save, logging.Logger.callHandlers, sys.stdout, torch.get_rng_state().tolist())
    )


def test_past_the_limit_late_code_is_still_followed_and_the_rest_is_not_judged(monkeypatch):
    monkeypatch.setattr(values, "ALL_VALUES", 100)
    monkeypatch.setattr(values, "LATER_VALUES_A_CALL", 8)

    def score(scale, model):
        scaled = model(torch.ones(2, 6)) * scale
        return scaled.sum()

    runs = [partial(train, steps=30, after=partial(score, scale)) for scale in (2, 3)]
    assert only(*runs).origin.text.startswith("scaled =")
    monkeypatch.setitem(values.MOST, values.Kind.GRADIENTS, 3)
    assert "limit" in repr(agree(train, partial(train, steps=9)))


def manual_attention(q, k, v):
    scores = q @ k.transpose(-2, -1) / q.shape[-1] ** 0.5
    future = torch.ones(8, 8, dtype=torch.bool).triu(1)
    return scores.masked_fill(future, -torch.inf).softmax(-1) @ v


def fused_attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def language_model(attend, dtype=None, steps=20):
    embed, qkv, head = nn.Embedding(11, 16), nn.Linear(16, 48), nn.Linear(16, 11)
    optimiser = torch.optim.AdamW(nn.ModuleList([embed, qkv, head]).parameters(), lr=0.01)
    for _ in range(steps):
        ids = (torch.randint(11, (12, 1)) + torch.arange(9)) % 11
        with torch.autocast("cpu", dtype=dtype, enabled=dtype is not None):
            q, k, v = qkv(embed(ids[:, :-1])).view(12, 8, 3, 2, 8).permute(2, 0, 3, 1, 4)
            logits = head(attend(q, k, v).transpose(1, 2).flatten(2).relu())
            loss = F.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        print(f"loss {loss:.4f} right {(logits.argmax(-1) == ids[:, 1:]).float().mean():.3f}")


@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
def test_fused_attention_is_manual_attention_unless_it_sees_the_future(dtype):
    manual = partial(language_model, manual_attention, dtype)
    agree(manual, partial(language_model, fused_attention, dtype))

    def leaky(q, k, v):
        return F.scaled_dot_product_attention(q, k, v)

    assert "scaled_dot" in only(manual, partial(language_model, leaky, dtype)).origin.text


def test_a_vectorised_loop_is_the_loop():
    def looped(guess, target):
        errors = [(a - b) ** 2 for a, b in zip(guess, target, strict=True)]
        print(f"worst {max(error.item() for error in errors):.4f}")
        return sum(errors) / len(errors)

    def vectorised(guess, target):
        print(f"worst {(guess - target).square().max().item():.4f}")
        return F.mse_loss(guess, target)

    agree(partial(train, looped, 30), partial(train, vectorised, 30))


def test_reordered_and_renamed_code_is_the_same_code():
    def run(is_swapped):
        nets = [nn.Linear(4, 1), nn.Linear(4, 1)]
        optimisers = [torch.optim.SGD(net.parameters(), lr=0.1) for net in nets]
        pairs = list(zip(nets, optimisers, strict=True))
        for rows in torch.randn(5, 8, 4):
            for net, optimiser in pairs[::-1] if is_swapped else pairs:
                optimiser.zero_grad()
                loss = net(rows).square().mean()
                loss.backward()
                optimiser.step()
                print(f"loss {loss.item():.4f}")

    agree(partial(run, False), partial(run, True))


def test_accumulated_gradients_are_the_whole_batchs():
    def run(parts):
        model = nn.Linear(4, 1)
        optimiser = torch.optim.Adam(model.parameters(), lr=0.01, foreach=parts > 1)
        for rows in torch.randn(20, 16, 4):
            optimiser.zero_grad(set_to_none=parts == 1)
            for part in rows.chunk(parts):
                (model(part).square().mean() / parts).backward()
            optimiser.step()
        return model

    agree(partial(run, 1), partial(run, 4))


def test_rounding_that_tips_a_sampled_action_is_no_finding():
    def run(log_softmax):
        policy = nn.Sequential(nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, 4))
        optimiser = torch.optim.Adam(policy.parameters(), lr=0.1)
        for _ in range(80):
            states = torch.randn(256, 3)
            log_probs = log_softmax(policy(states))
            actions = torch.multinomial(log_probs.exp(), 1)
            rewards = (actions[:, 0] * states[:, 0]).sin()
            advantages = (rewards - rewards.mean()) / rewards.std()
            optimiser.zero_grad()
            (-(log_probs.gather(1, actions)[:, 0] * advantages).mean()).backward()
            optimiser.step()
            print(f"reward {rewards.mean():.4f}, advantage {advantages.mean().item()}")

    by_hand = partial(run, lambda logits: logits - logits.logsumexp(-1, keepdim=True))
    agree(partial(run, lambda logits: logits.log_softmax(-1)), by_hand)
