"""The libraries' own modules, and mixing that is meant."""

import pytest
import torch
import torch.nn.functional as F
from tensordict import TensorDict
from torch import nn
from torchrl.modules import LSTMModule, set_recurrent_mode
from torchrl.objectives.value import GAE

from tdtutor import check_batch, watch

ENDS = torch.zeros(3, 7, 1, dtype=torch.bool)
ENDS[0, 2] = ENDS[1, 4] = ENDS[2, 1] = ENDS[2, 5] = True


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def assert_clear(checked, tried):
    assert checked.findings == [], checked
    assert tried in checked.nothing, checked


@pytest.mark.parametrize("options", [{}, {"vectorized": False}, {"average_gae": True}])
def test_gae(options):
    from tensordict.nn import TensorDictModule

    critic = TensorDictModule(nn.Linear(2, 1), ["observation"], ["state_value"])
    gae = GAE(gamma=0.9, lmbda=0.8, value_network=critic, **options)
    after = {"observation": torch.randn(3, 7, 2), "reward": torch.randn(3, 7, 1)}
    after |= {"done": ENDS, "terminated": ENDS & (torch.arange(3) == 0)[:, None, None]}
    batch = TensorDict(
        {"observation": torch.randn(3, 7, 2), "next": after}, [3, 7], names=[None, "time"]
    )
    weight = critic.module.weight
    tried = "7 episodes followed" if options.get("average_gae") else "of 7 episodes alone"
    assert_clear(check_batch(gae, batch, ends=ENDS), tried)
    assert critic.module.weight is weight
    assert "advantage" not in batch


def test_lstm_module():
    lstm = LSTMModule(input_size=2, hidden_size=4, in_key="observation", out_key="features")
    starts = ENDS.roll(1, 1)
    starts[:, 0] = True
    batch = TensorDict(observation=torch.randn(3, 7, 2), is_init=starts, batch_size=[3, 7])
    with set_recurrent_mode(True):
        assert_clear(check_batch(lstm, batch, ends=ENDS), "of 7 episodes alone")
        batch["is_init"] = torch.zeros_like(starts)
        assert check_batch(lstm, batch, ends=ENDS).findings[0].rule.startswith("recurrent/")


@pytest.mark.parametrize("name", ["GPT2", "Llama"])
@pytest.mark.parametrize("training", [False, True])
def test_a_language_model_given_its_mask_and_positions(name, training):
    import transformers

    sizes = {"vocab_size": 20, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = getattr(transformers, f"{name}Config")(**sizes, intermediate_size=32)
    model = transformers.AutoModelForCausalLM.from_config(config).train(training)
    real = (torch.arange(6).flip(0) < torch.tensor([6, 3, 4, 2])[:, None]).long()
    tokens, places = torch.randint(1, 20, (4, 6)) * real, (real.cumsum(1) - 1).clamp(min=0)

    def sound(tokens, real, places):
        return model(input_ids=tokens, attention_mask=real, position_ids=places)

    assert_clear(check_batch(sound, tokens, real, places, mask=real), "3 rows without padding")
    assert check_batch(model, tokens, mask=real).findings[0].rule == "padding/leaks"


@pytest.mark.parametrize("track", [True, False])
def test_batch_norm_in_training_is_named_as_meant(track):
    net = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2, track_running_stats=track))
    checked = check_batch(net, torch.randn(4, 1, 5, 5))
    assert_clear(checked, "4 of 4 rows alone")
    assert "Batch norm in training mixes rows on purpose" in repr(checked)


def test_standardised_advantages_are_meant_unless_there_are_groups():
    def whiten(edge):
        return (edge - edge.mean()) * torch.rsqrt(edge.var() + 1e-8)

    checked = check_batch(whiten, torch.randn(8))
    assert_clear(checked, "8 rows")
    assert "taken as meant" in repr(checked)
    assert check_batch(whiten, torch.randn(8), groups=torch.arange(8) // 4).findings


def ppo_loss(logs, edge):
    edge = (edge - edge.mean()) / (edge.std() + 1e-8)
    ratio = logs.sum(1).exp()
    return -torch.min(ratio * edge, ratio.clamp(0.8, 1.2) * edge).mean()


@pytest.mark.parametrize(
    "function",
    [
        ppo_loss,
        lambda x, y: F.mse_loss(x.sum(1), y).sqrt(),
        lambda x, y: {"loss": F.mse_loss(x.sum(1), y), "spread": x.std()},
        lambda x, y: (x.sum(1) - y).abs().max().item(),
        lambda x, y: x.mean(0),
        lambda x, y: (x.squeeze().sum(-1), y.mean()),
        lambda x, y: torch.distributions.Categorical(logits=x).sample(),
        lambda x, y: torch.distributions.Normal(x, 1.0),
        lambda x, y: x.masked_fill(x < 0, -torch.inf).softmax(1),
        lambda x, y: (x.bfloat16() @ torch.linspace(0, 1, 25).view(5, 5).bfloat16()).float(),
        lambda x, y: torch.stack([row.cumsum(0) for row in x]),
        lambda x, y: torch.vmap(lambda row: row.clone().mul_(2).softmax(0))(x),
        lambda x, y: torch.autograd.grad(x.requires_grad_().square().sum(), x),
    ],
)
def test_everyday_code(function):
    assert_clear(check_batch(function, torch.randn(8, 5), torch.randn(8)), "row")


def test_its_batches_of_one_do_not_trip_watch():
    with watch() as watched:
        check_batch(lambda x: x.squeeze().sum(-1), torch.randn(4, 3))
    assert watched.findings == []
