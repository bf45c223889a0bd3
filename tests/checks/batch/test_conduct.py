"""What `check_batch` leaves as it was, what it refuses, and what it draws."""

import copy
import random

import numpy as np
import pytest
import torch
from tensordict import TensorDict
from torch import nn

from tdtutor import check_batch
from tdtutor.errors import UserError


class Restless(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout())
        self.norm = nn.InstanceNorm1d(2, track_running_stats=True)
        self.register_buffer("total", torch.zeros(4))
        self.register_buffer("last", torch.zeros(()))
        self.calls = 0

    def forward(self, batch):
        self.calls += 1
        out = self.layers(batch["x"].mul_(2))
        self.norm(out.view(-1, 2, 2))
        self.total += out.detach().sum(0)
        self.last = out.detach().mean()
        batch["out"] = out
        return out

    def train_step(self, batch):
        self.zero_grad()
        out = self(batch)
        out.sum().backward()
        torch.optim.SGD(self.parameters(), lr=1).step()
        self.layers[0].bias.data.add_(random.random() + np.random.rand())
        return out


@pytest.mark.parametrize("method", ["__call__", "train_step"])
def test_everything_is_left_as_it_was(method):
    model, batch = Restless(), TensorDict(x=torch.randn(5, 3), batch_size=[5])
    model.layers[0].weight.grad = gradient = torch.ones(4, 3)
    state, x = copy.deepcopy(model.state_dict()), batch["x"].clone()
    states = torch.get_rng_state(), random.getstate(), np.random.get_state()[1].tolist()

    checked = check_batch(getattr(model, method), batch)

    assert (checked.findings, checked.judged) == ([], True), checked
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert (model.calls, model.training, list(batch.keys())) == (0, True, ["x"])
    assert batch["x"].equal(x)
    assert model.layers[0].weight.grad is gradient and gradient.eq(1).all()
    assert model.layers[0].bias.grad is None
    assert torch.get_rng_state().equal(states[0])
    assert (random.getstate(), np.random.get_state()[1].tolist()) == states[1:]


def test_a_graph_that_the_user_holds_stays_usable():
    net, x = nn.Linear(3, 2), torch.randn(4, 3, requires_grad=True)
    hidden = x.tanh()
    check_batch(lambda h: net(h).sum(1).backward(torch.ones(len(h))) or net(h), hidden)
    assert (x.grad, net.weight.grad) == (None, None)
    hidden.sum().backward()


def test_the_functions_own_error_passes_and_its_writes_are_undone():
    total = torch.zeros(())
    with pytest.raises(RuntimeError, match="must match"):
        check_batch(lambda x: total.add_(1) + x + torch.ones(7), torch.ones(4, 3))
    assert total == 0


@pytest.mark.parametrize("rows", [8, 256, 2560])
def test_the_number_of_calls_does_not_grow(rows):
    calls = []
    checked = check_batch(lambda x: calls.append(len(x)) or x.tanh(), torch.randn(rows, 3))
    assert checked.calls == len(calls) == 15


X, FLAGS = torch.randn(4, 6), torch.ones(4, 6)
LOOP = {}
LOOP["self"] = LOOP


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        ((X, X), {}, "in place of a function"),
        ((abs,), {}, "No input has an axis 0"),
        ((abs, X[:1]), {}, "all one piece"),
        ((abs, X[:0]), {}, "all one piece"),
        ((abs, X), {"mask": FLAGS.T}, "pass `batch_axis=1`"),
        ((abs, X), {"mask": FLAGS * 0}, "false everywhere"),
        ((abs, X), {"mask": FLAGS * -1e9}, "other than 0 and 1"),
        ((abs, X), {"mask": FLAGS[:, 0]}, "every row and step"),
        ((abs, X), {"mask": "attention_mask"}, "must be a tensor of flags"),
        ((abs, X), {"mask": FLAGS, "ends": FLAGS[:, :3]}, "differ in shape"),
        ((abs, X), {"groups": 2}, "one label for each of the 4 rows"),
        ((abs, X), {"batch_axis": -1}, "counted from 0"),
        ((abs, X.to_sparse()), {}, "Pass it dense"),
        ((abs, X.to("meta")), {}, "no data"),
        ((abs, torch.nested.nested_tensor(list(X), layout=torch.jagged)), {}, "Pass it dense"),
        ((abs, [torch.ones(2), torch.ones(3), torch.ones(5)]), {}, "Stack or pad"),
        ((abs, TensorDict.lazy_stack([TensorDict(x=X[0, :n]) for n in (2, 3)])), {}, "Pad it"),
        ((abs, LOOP), {}, "holds itself"),
        ((nn.LazyLinear(2), X), {}, "Call the function once"),
    ],
)
def test_bad_input_is_refused(arguments, options, words):
    with pytest.raises(UserError, match=words):
        check_batch(*arguments, **options)


OWN_GENERATOR = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: None, "returned no numbers"),
        (lambda x: x * torch.nan, "NaN throughout"),
        (lambda x: x + OWN_GENERATOR.random(), "called again"),
        (lambda x: torch.distributions.Beta(x.abs(), 1.0).sample(), "rejection"),
        (lambda x: x.flatten(), "Reshape it"),
    ],
)
def test_what_cannot_be_judged_is_no_all_clear(function, words):
    checked = check_batch(function, X)
    assert (checked.findings, checked.judged) == ([], False)
    assert repr(checked).startswith("Not judged") and words in repr(checked)
    assert "Not judged" in checked.html()


def marks(checked):
    lines = repr(checked.influence).splitlines()[2:-1]
    return ["".join(mark for mark in line if mark in "■✗·") for line in lines]


def test_the_map_is_a_diagonal_or_blocks_and_marks_the_leak():
    assert marks(check_batch(torch.tanh, X[:3])) == ["■··", "·■·", "··■"]
    assert marks(check_batch(lambda x: x.cumsum(0), X[:3])) == ["■✗✗", "·■✗", "··■"]
    in_pairs = check_batch(
        lambda x: x.view(-1, 2).softmax(1).flatten(), X[:, 0], groups=[0, 0, 1, 1]
    )
    assert marks(in_pairs) == ["■■··", "■■··", "··■■", "··■■"]
    across = check_batch(lambda x: x.cumsum(1), X[:1, :3], ends=torch.tensor([[0, 1, 0]]))
    assert marks(across) == ["■■✗", "·■✗", "··■"]
    assert across.html().count("✗") == 3


def test_a_finding_has_both_results_and_both_lines():
    def last_total(x):
        by_time = x.reshape(x.shape[1], len(x))
        return by_time.sum(0)

    [finding] = check_batch(last_total, torch.tensor([[1.0, 2, 3], [10, 20, 30]])).findings
    assert finding.cause.startswith("Row 1 reaches the result of row 0.")
    assert "Alone it is 6; in the batch it is 24." in finding.cause
    assert "reshape" in finding.origin.text
    assert [line.text for line in finding.trail] == ["return by_time.sum(0)"]


def test_a_padding_finding_says_when_it_cut_several_inputs():
    real = torch.arange(6) < torch.tensor([6, 3, 4, 2])[:, None]
    assert check_batch(lambda x, real: x.mean(1), X, real.long(), mask=real).notes == []
    [note] = check_batch(lambda x, y: y.mean(1), X, X + 1, mask=real).notes
    assert "2 input tensors have 6 steps" in note
