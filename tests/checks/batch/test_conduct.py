"""What `check_batch` leaves as it was, what it refuses, and what it draws."""

import copy
import random

import numpy as np
import pytest
import torch
from tensordict import TensorDict
from torch import nn
from torch.utils.checkpoint import checkpoint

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

    def backpropagate(self, batch):
        self.zero_grad()
        out = self(batch)
        out.sum().backward()
        return out


@pytest.mark.parametrize("method", ["__call__", "backpropagate"])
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


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_the_functions_own_error_passes_and_its_writes_are_undone(error):
    model = Restless()

    def function(x):
        model({"x": x})
        raise error

    with pytest.raises(error):
        check_batch(function, torch.ones(4, 3))
    assert (model.calls, model.last, model.layers[1].num_batches_tracked) == (0, 0, 0)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("way", ["script", "trace", "export", "compile", "checkpoint"])
def test_a_model_that_runs_out_of_sight_is_left_as_it_was(way):
    net, x = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4)), torch.randn(5, 3)

    def checkpointed(x):
        out = checkpoint(net, x.requires_grad_(), use_reentrant=True)
        out.sum().backward()
        return out

    function = {
        "script": lambda: torch.jit.script(net),
        "trace": lambda: torch.jit.trace(net, x, check_trace=False),
        "export": lambda: torch.export.export(net, (x,)).module(),
        "compile": lambda: torch.compile(net, backend="eager", fullgraph=True),
        "checkpoint": lambda: checkpointed,
    }[way]()
    model = function if isinstance(function, nn.Module) else net
    state = copy.deepcopy(model.state_dict())
    checked = check_batch(function, x)
    assert checked.findings == [], checked
    assert checked.judged == (way == "compile")
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert all(weight.grad is None for weight in model.parameters())


def assert_called_once(checked):
    assert (checked.calls, checked.judged) == (1, False)
    assert "called once, and its effects stand" in repr(checked)


@pytest.mark.parametrize("rows_before", [0, 10])
def test_a_replay_buffer_holds_what_one_call_adds(rows_before):
    from torchrl.data import LazyTensorStorage, ReplayBuffer

    buffer, x = ReplayBuffer(storage=LazyTensorStorage(100)), torch.rand(8, 5)
    if rows_before:
        buffer.extend(torch.ones(rows_before, 5))
    assert_called_once(check_batch(lambda x: (buffer.extend(x), x * 2)[1], x))
    assert buffer[:].equal(torch.cat([torch.ones(rows_before, 5), x]))


def test_an_optimizer_takes_one_step_and_a_leak_is_still_found():
    def trainer(dim):
        torch.manual_seed(0)
        net = nn.Linear(6, 3)
        optimizer = torch.optim.Adam(net.parameters())

        def step(x):
            probs = net(x).softmax(dim)
            probs[:, 0].sum().backward()
            optimizer.step()
            return probs

        return net, step

    (net, step), (twin, twin_step) = trainer(1), trainer(1)
    assert_called_once(check_batch(step, X))
    twin_step(X)
    assert net.weight.equal(twin.weight)
    leaky = check_batch(trainer(0)[1], X)
    assert (leaky.calls, len(leaky.findings)) == (1, 1)


def test_a_list_a_cache_and_a_lazy_layer_see_one_call():
    from transformers import DynamicCache

    kept, lazy = [], nn.LazyLinear(2)
    assert_called_once(check_batch(lambda x: kept.append(x * 2) or x, X))
    assert_called_once(check_batch(lambda x, cache: x, X, DynamicCache()))
    assert_called_once(check_batch(lazy, X))
    assert (len(kept), lazy.in_features, lazy(X).shape) == (1, 6, (4, 2))


def test_another_default_device_changes_nothing():
    with torch.device("meta"):
        assert check_batch(lambda x: x.softmax(0), X).findings
        assert check_batch(lambda x: x.softmax(1), X).judged


@pytest.mark.parametrize("rows", [8, 256, 2560])
def test_the_number_of_calls_does_not_grow(rows):
    calls = []
    checked = check_batch(lambda x: calls.append(len(x)) or x.tanh(), torch.randn(rows, 3))
    assert checked.calls == len(calls) == 6


X, FLAGS = torch.randn(4, 6), torch.ones(4, 6)
LOOP = {}
LOOP["self"] = LOOP


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        ((X, X), {}, "in place of a function"),
        ((abs,), {}, "No tensor has a dim 0"),
        ((abs, X[:1]), {}, "all one piece"),
        ((abs, X[:0]), {}, "all one piece"),
        ((abs, X), {"mask": FLAGS.T}, "pass `batch_axis=1`"),
        ((abs, X), {"mask": FLAGS * 0}, "false everywhere"),
        ((abs, X), {"mask": FLAGS * -1e9}, "other than 0 and 1"),
        ((abs,), {"ids": X}, "by position"),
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
        (lambda x: torch.distributions.Beta(x.abs(), 1.0).sample(), "draws random numbers"),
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
    assert finding.cause.startswith("Row 0 and row 1 meet in `sum`")
    assert "Alone, row 0 gives 6; in the batch, 24." in finding.cause
    assert "reshape" in finding.origin.text
    assert finding.line.text == "return by_time.sum(0)"
