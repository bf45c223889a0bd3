import gc
import importlib
import operator
import weakref

import pytest
import torch
import torch.nn.functional as F
from tensordict import TensorDict
from tensordict.nn import NormalParamExtractor, TensorDictModule
from torch import distributions as D
from torch import nn
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, ReplayBuffer, SamplerWithoutReplacement
from torchrl.envs import GymEnv
from torchrl.modules import ProbabilisticActor, TanhNormal, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

from tdtutor import watch
from tdtutor.errors import UserError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
N = 4


def findings_of(code):
    flat, column = torch.rand(N) + 0.1, torch.rand(N, 1) + 0.1
    with watch() as w:
        code(flat, column)
    return w.findings


def weight(tensor):
    return tensor.clone().requires_grad_()


BINARY = [
    *(operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv),
    *(operator.mod, operator.pow, operator.eq, operator.ne, operator.lt, operator.ge),
    *(torch.add, torch.sub, torch.mul, torch.div, torch.maximum, torch.min, torch.isclose),
    *(torch.Tensor.__rsub__, torch.Tensor.__rtruediv__, torch.Tensor.clamp, torch.logical_and),
    *(F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.huber_loss, F.kl_div),
    *(nn.MSELoss(), nn.L1Loss(), nn.SmoothL1Loss(), nn.HuberLoss(), nn.PoissonNLLLoss()),
]


@pytest.mark.parametrize("operation", BINARY)
def test_a_column_against_a_flat_tensor_is_found_in_either_order(operation):
    for code in (lambda a, b: operation(a, b), lambda a, b: operation(b, a)):
        (finding,) = findings_of(code)
        assert (finding.actual, finding.lesson) == ("[4, 4]", "silent_broadcast")
        assert finding.line.file == "test_watch.py"
    assert findings_of(lambda a, b: operation(a, b.squeeze(-1))) == []


def dqn_target(flat, column):
    target = flat.unsqueeze(1) + 0.9 * torch.rand(N)
    return F.smooth_l1_loss(column, target)


def column_from_an_earlier_line(flat, column):
    scaled = flat.unsqueeze(1).double() * 2
    return scaled * torch.rand(N)


ACCIDENTS = [
    lambda a, b: torch.where(a > 0.5, b, 0.0),
    lambda a, b: torch.add(input=a, other=b),
    lambda a, b: (a > 0.5) & (b > 0.5),
    lambda a, b: b.masked_fill(a > 0.5, 0),
    lambda a, b: torch.ones(3, 3) - torch.ones(3, 3, 1),
    lambda a, b: torch.ones(1, 5) - torch.ones(1, 5, 1),
    lambda a, b: a * torch.ones(N, 1, 1),
    lambda a, b: nn.Linear(1, 1)(a[:, None]) - a,
    lambda a, b: torch.rand(N, 3).gather(1, a.long().unsqueeze(1)) * a,
    lambda a, b: torch.rand(N, 3).sum(1, keepdim=True) * a,
    lambda a, b: torch.rand(N).view(-1, 1) - a,
    lambda a, b: D.Normal(b, 1.0).log_prob(a),
    lambda a, b: D.Normal(a, 1.0).log_prob(b),
    lambda a, b: D.Normal(b, a),
    lambda a, b: D.Bernoulli(logits=b).log_prob(torch.ones(N)),
    lambda a, b: D.Categorical(logits=torch.rand(N, 3)).log_prob(torch.ones(N, 1)),
    lambda a, b: F.mse_loss(a, torch.rand(N).unsqueeze(1)),
    lambda a, b: ((a - torch.rand(N).unsqueeze(1)) ** 2).mean(),
    lambda a, b: -(weight(a) * torch.rand(N)[:, None]).mean(),
    lambda a, b: (a == torch.rand(N).unsqueeze(1)).float().mean(),
    lambda a, b: ((a - torch.rand(N).unsqueeze(1)) ** 2).sum(),
    torch.no_grad()(lambda a, b: (a - torch.rand(N).unsqueeze(1)).abs().mean()),
    lambda a, b: torch.arange(float(N)) - b,
    dqn_target,
]
DELIBERATE = [
    lambda a, b: a[:, None] * torch.rand(N),
    lambda a, b: torch.rand(N) - a[..., None],
    lambda a, b: a.unsqueeze(-1) == torch.rand(N),
    lambda a, b: torch.unsqueeze(a, 1) - a.unsqueeze(0),
    lambda a, b: b * a[None],
    lambda a, b: b - b.T,
    lambda a, b: a.view(-1, 1) - a,
    lambda a, b: ((b[:, 0][:, None] - b[:, 0]) ** 2).mean(),
    lambda a, b: ((a[:, None] - a) ** 2).mean(),
    lambda a, b: ((a[:, None] - torch.rand(N)) ** 2).mean(1),
    lambda a, b: (a[:, None] - torch.rand(N)).abs().mean(),
    lambda a, b: torch.exp(-((weight(a)[:, None] - torch.rand(N)) ** 2)).mean(),
    lambda a, b: F.relu(1 - (weight(a)[:, None] - torch.rand(N))).mean(),
    lambda a, b: F.mse_loss(a[:, None] * torch.rand(N), torch.eye(N)),
    lambda a, b: (b**2).sum(1, keepdim=True) + (b**2).sum(1) - 2 * b @ b.T,
    lambda a, b: torch.eye(N) / torch.eye(N).sum(1, keepdim=True),
    lambda a, b: torch.eye(N) - a,
    lambda a, b: b * torch.rand(N + 1),
    lambda a, b: torch.ones(1) - torch.ones(1, 1),
    lambda a, b: torch.broadcast_tensors(a, b),
    lambda a, b: D.Categorical(logits=a).log_prob(torch.arange(N)),
    lambda a, b: D.Categorical(logits=torch.rand(N, N)).log_prob(torch.arange(N)),
    lambda a, b: D.Normal(a, 1.0).log_prob(torch.rand(N)[:, None]),
    lambda a, b: D.MixtureSameFamily(D.Categorical(a), D.Normal(a, 1.0)).log_prob(a),
    lambda a, b: torch.nested.as_nested_tensor([a, a[:2]]) * 2,
    lambda a, b: TensorDict(x=a, batch_size=[N]).unsqueeze(0).squeeze(),
    lambda a, b: torch.arange(N) < torch.tensor([2, 1, 4, 3]).view(-1, 1),
    lambda a, b: b + 0.9 * torch.linspace(-1, 1, N) * (1 - b),
    lambda a, b: [rows * a for rows in (b, b[:3])],
    column_from_an_earlier_line,
]


@pytest.mark.parametrize("code", ACCIDENTS)
def test_accidents_are_found(code):
    (finding,) = findings_of(code)
    assert "broadcast" in finding.cause


@pytest.mark.parametrize("code", DELIBERATE)
def test_deliberate_code_is_left_alone(code):
    assert findings_of(code) == []


def test_an_axis_added_before_the_block_is_read_from_the_source():
    column, row = torch.rand(N), torch.rand(N)
    column = column[:, None]
    with watch() as w:
        table = column * row
    assert table.shape == (N, N) and w.findings == []


def test_a_finding_uses_the_readers_names_and_line():
    returns, values = torch.rand(N, 1), torch.rand(N)
    with watch() as w:
        for _ in range(3):
            returns - values.detach()
        assert len(w.findings) == 1
    (finding,) = w.findings
    assert finding.key == "returns"
    assert "`returns` of shape [4, 1] and `values.detach()` of shape [4]" in finding.cause
    assert finding.line.text == "returns - values.detach()"
    assert finding.cause in " ".join(repr(w).split())
    assert "returns" in w._repr_mimebundle_()["text/html"]


def test_a_fault_in_its_own_report_is_no_all_clear_and_no_crash(monkeypatch):
    monkeypatch.setattr("tdtutor.checks.watch.bad_values.BadValues.report", lambda *_: 1 / 0)
    with watch(values=True) as w:
        torch.ones(2).sum()
    assert "not judged" in repr(w) and "ZeroDivisionError" in w.notes[0]


def test_a_loss_quotes_its_arguments():
    (finding,) = findings_of(lambda a, b: nn.MSELoss()(a * 2, b + 1))
    assert "`b + 1` of shape [4, 1] and `a * 2` of shape [4]" in finding.cause


def test_a_matrix_given_to_a_loss_is_reported_where_it_grew():
    (finding,) = findings_of(dqn_target)
    assert finding.line.text.startswith("target =") and "smooth_l1_loss" in finding.cause


def test_installed_code_is_named_as_unchecked_until_it_is_included(tmp_path, monkeypatch):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages" / "our_losses.py").write_text("def f(a, b):\n    return a - b\n")
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    loss, given = importlib.import_module("our_losses").f, (torch.rand(N), torch.rand(N, 1))
    with watch() as w:
        loss(*given)
    assert (w.findings, w.checked) == ([], 0) and 'include=["our_losses"]' in w.notes[0]
    assert "checked nothing" in repr(w)
    with watch(include=["our_losses"]) as w:
        loss(*given)
    assert (w.findings[0].line.file, w.checked) == ("our_losses.py", 1)


@pytest.mark.parametrize("name", ["no-such-package", "torch", torch])
def test_a_name_that_cannot_be_included_is_refused(name):
    with pytest.raises(UserError, match="`include`"):
        watch(include=[name])


def test_a_comment_silences_its_statement_only():
    flat, column = torch.rand(N), torch.rand(N, 1)
    with watch() as w:
        torch.add(
            flat,
            column,
        )  # tdtutor: ignore
        flat * column
    assert [finding.line.text for finding in w.findings] == ["flat * column"]
    assert any("silenced 1 line" in note for note in w.notes)


def test_an_all_clear_says_what_it_checked_and_what_it_let_through():
    first, second = torch.rand(N), torch.rand(N)
    with watch() as w:
        (first[:, None] - second).abs().mean()
    assert w.checked == 4 and "checked 4 operations" in repr(w) and "values=True" in repr(w)
    assert w.notes[0].startswith("Taken as intended")


@pytest.mark.parametrize(
    ("shape", "fix"), [((1, 4, 1), "squeeze(-1)"), ((1, 1), "squeeze(-1)"), ((1, 3), "Remove")]
)
def test_squeeze_that_removes_a_batch_of_one(shape, fix):
    rewards = torch.ones(shape)
    with watch() as w:
        rewards.squeeze()
        torch.squeeze(rewards)
    assert [finding.key for finding in w.findings] == ["rewards", "rewards"]
    assert fix in w.findings[0].fix


def test_harmless_squeezes():
    net, state = nn.Linear(3, 2), torch.rand(3)
    with watch() as w:
        torch.ones(1, 4, 1).squeeze(-1)
        torch.ones(1, 4).squeeze(0)
        torch.ones(5, 1).squeeze()
        torch.ones(1).squeeze()
        torch.ones(1, 1).squeeze().item()
        net(state.unsqueeze(0)).squeeze()
    assert w.findings == []


def test_squeeze_of_axis_zero_that_bites_only_on_the_last_batch():
    with watch() as w:
        for batch in torch.ones(5, 3).split(2):
            batch.squeeze(0)
    assert [finding.actual for finding in w.findings] == ["[3]"]


def test_spread_of_one_element():
    one, row = torch.ones(1), torch.ones(1, 3)
    with watch() as w:
        one.std()
        torch.var(row, dim=0)
        torch.std_mean(row, 0, keepdim=True)
    assert [finding.key for finding in w.findings] == ["one", "row", "row"]
    with watch() as w:
        row.std(), row.var(1), one.std(correction=0), one.var(unbiased=False), one.std(False)
    assert w.findings == []


def test_results_gradients_and_random_state_are_unchanged():
    def train():
        torch.manual_seed(0)
        net = nn.Linear(3, 1)
        loss = (F.dropout(net(torch.randn(N, 3))) - torch.randn(N)).pow(2).mean()
        loss.backward()
        return loss, net.weight.grad, torch.get_rng_state()

    with watch() as w:
        watched = train()
    assert len(w.findings) == 1
    assert all(map(torch.equal, watched, train()))


def test_errors_pass_through_and_end_the_watch():
    with pytest.raises(RuntimeError, match="must match"), watch() as w:
        torch.ones(2) + torch.ones(3)
    torch.ones(N) + torch.ones(N, 1)
    assert w.findings == []


def test_nested_watches_and_other_modes():
    with watch() as outer, watch() as inner, torch.device("cpu"):
        torch.ones(N) + torch.ones(N, 1)
        F.mse_loss(torch.ones(N), torch.ones(N, 1))
        torch.ones(N)[:, None] * torch.ones(N)
    assert len(inner.findings) == 2 and outer.findings == inner.findings


def test_no_tensor_is_kept_alive():
    gc.disable()
    try:
        with watch() as w:
            references = []

            def work():
                column = torch.rand(N).unsqueeze(1)
                tensors = [column, column * torch.rand(N), column.view(N, 1) - torch.rand(N)]
                references.extend(map(weakref.ref, tensors))

            work()
            assert [reference() for reference in references] == [None] * 3
    finally:
        gc.enable()
    assert len(w.findings) == 1


def test_silent_on_a_ppo_loop():
    with watch() as w:
        env = GymEnv("Pendulum-v1")
        head = nn.Sequential(nn.Linear(3, 2), NormalParamExtractor())
        actor = ProbabilisticActor(
            TensorDictModule(head, ["observation"], ["loc", "scale"]),
            in_keys=["loc", "scale"],
            distribution_class=TanhNormal,
            return_log_prob=True,
        )
        critic = ValueOperator(nn.Linear(3, 1), in_keys=["observation"])
        advantage = GAE(gamma=0.99, lmbda=0.95, value_network=critic, average_gae=True)
        loss = ClipPPOLoss(actor, critic)
        optimiser = torch.optim.Adam(loss.parameters())
        buffer = ReplayBuffer(storage=LazyTensorStorage(16), sampler=SamplerWithoutReplacement())
        for batch in Collector(env, actor, frames_per_batch=16, total_frames=32):
            buffer.extend(advantage(batch).detach())
            for _ in range(2):
                terms = loss(buffer.sample(8))
                (terms["loss_objective"] + terms["loss_critic"] + terms["loss_entropy"]).backward()
                optimiser.step()
                optimiser.zero_grad()
    assert optimiser.state and w.findings == []
