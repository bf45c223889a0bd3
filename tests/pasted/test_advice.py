"""What the advice says that the libraries do, above all what they let pass with no error."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tensordict import TensorDict, lazy_stack
from tensordict.nn import TensorDictModule
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.data import default_collate
from torchrl.data import Bounded, LazyTensorStorage, ReplayBuffer, SliceSampler, Unbounded
from torchrl.envs import GymEnv

from tdtutor.pasted.catalogue import messages

pytestmark = pytest.mark.filterwarnings("ignore")

NAN = torch.tensor([float("nan")])


def rows(*shape):
    return torch.arange(float(np.prod(shape))).reshape(shape)


def batch(size):
    return TensorDict(x=rows(size, 2), batch_size=[size])


def moves_with_another_row(function, x):
    """Whether row 1 of the result changes when row 0 of the input does."""
    changed = x.clone()
    changed[0] += 1
    return not torch.allclose(function(x)[1], function(changed)[1])


def squeezed_state_passes_memory():
    layer = nn.GRU(2, 3)
    return moves_with_another_row(lambda x: layer(x, torch.zeros(1, 3))[0], torch.rand(4, 2))


def transposed_mask_mixes_rows():
    layer, padding = nn.MultiheadAttention(2, 1), torch.zeros(3, 5, dtype=torch.bool)
    return moves_with_another_row(
        lambda x: layer(x, x, x, key_padding_mask=padding.T)[0], torch.rand(3, 5, 2)
    )


def norm_names_the_input_first():
    with pytest.raises(RuntimeError) as raised:
        nn.BatchNorm1d(3)(torch.rand(2, 5))
    return "contain 5 elements not 3" in str(raised.value)


def masked_output_leaves_nan():
    x = torch.zeros(1, requires_grad=True)
    torch.where(x > 0, x.sqrt(), 0).sum().backward()
    return x.grad.isnan().all()


def writing_through_data_gives_a_wrong_gradient():
    x = torch.zeros(1, requires_grad=True)
    y = x.exp()
    y.data += 5
    y.sum().backward()
    return x.grad != 1


def requires_grad_trains_nothing():
    layer = nn.Linear(2, 1)
    layer(rows(3, 2)).sum().detach().requires_grad_().backward()
    return layer.weight.grad is None


def a_clone_leaves_inference_mode():
    with torch.inference_mode():
        x = rows(3, 2)
    layer = nn.Linear(2, 1)
    layer(x.clone()).sum().backward()
    return layer.weight.grad is not None


def loose_loading_leaves_a_layer():
    layer = nn.Linear(2, 1)
    before = layer.weight.clone()
    layer.load_state_dict({"module.weight": before + 1}, strict=False)
    return layer.weight.equal(before)


def add_stores_a_batch_as_one_item():
    buffer = ReplayBuffer(storage=LazyTensorStorage(9))
    buffer.add(batch(4))
    return len(buffer) == 1


def loose_slices_are_shorter():
    sampler = SliceSampler(slice_len=4, traj_key="episode", strict_length=False)
    buffer = ReplayBuffer(storage=LazyTensorStorage(9), sampler=sampler)
    buffer.extend(TensorDict(episode=torch.tensor([0, 0, 1, 1]), batch_size=[4]))
    return len(buffer.sample(4)) == 2


def a_cloned_spec_can_be_assigned():
    env = GymEnv("CartPole-v1")
    spec = env.observation_spec.clone()
    spec["heat"] = Unbounded(1)
    env.observation_spec = spec
    return "heat" in env.observation_spec.keys()  # noqa: SIM118


def a_vector_env_casts_silently():
    def make():
        return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), np.float64, None)

    return gym.vector.SyncVectorEnv([make]).reset()[0].dtype == np.float32


def only_same_step_has_final_keys():
    def keys(mode):
        envs = gym.vector.SyncVectorEnv(
            [lambda: gym.make("CartPole-v1", max_episode_steps=1)], autoreset_mode=mode
        )
        envs.reset()
        assert envs.metadata["autoreset_mode"].value == mode
        return set(envs.step([0])[-1])

    final = {"final_obs", "_final_obs", "final_info", "_final_info"}
    return (keys("NextStep"), keys("SameStep")) == (set(), final)


def torchrl_makes_spawn_the_default():
    code = "import torchrl, multiprocessing; print(multiprocessing.get_start_method())"
    return subprocess.check_output([sys.executable, "-c", code], text=True).split()[-1] == "spawn"


CLAIMS = {
    "hidden-axes": squeezed_state_passes_memory,
    "attention-mask": transposed_mask_mixes_rows,
    "norm-features": norm_names_the_input_first,
    "nan-gradient": masked_output_leaves_nan,
    "modified-in-place": writing_through_data_gives_a_wrong_gradient,
    "no-grad-fn": requires_grad_trains_nothing,
    "inference-tensor": a_clone_leaves_inference_mode,
    "state-dict": loose_loading_leaves_a_layer,
    "buffer-extend": add_stores_a_batch_as_one_item,
    "slices-too-short": loose_slices_are_shorter,
    "spec-locked": a_cloned_spec_can_be_assigned,
    "outside-space": a_vector_env_casts_silently,
    "final-info": only_same_step_has_final_keys,
    "pickle-local": torchrl_makes_spawn_the_default,
    "packed-lengths": lambda: (
        len(pack_padded_sequence(rows(3, 2, 1), [1, 3], enforce_sorted=False).data) == 4
    ),
    "implicit-softmax": lambda: F.softmax(rows(2, 3, 4)).equal(rows(2, 3, 4).softmax(0)),
    "probability-range": lambda: NAN.sigmoid().clamp(0, 1).isnan(),
    "binary-target-range": lambda: (
        F.binary_cross_entropy_with_logits(-torch.ones(1), torch.tensor([-100.0])) < 0
    ),
    "normal-std": lambda: NAN.abs().clamp(min=1e-3).isnan(),
    "std-of-one": lambda: (torch.ones(1).std() + 1e-8).isnan(),
    "distribution-shape": lambda: (
        torch.distributions.Categorical(logits=rows(4, 3)).log_prob(torch.ones(4, 1)).shape
        == (4, 4)
    ),
    "empty-reduction": lambda: torch.ones(0).mean().isnan(),
    "repeat": lambda: torch.arange(3).repeat_interleave(2).tolist() == [0, 0, 1, 1, 2, 2],
    "index-broadcast": lambda: rows(4, 3)[:, torch.tensor([0, 1, 2, 0])].shape == (4, 4),
    "index-dtype": lambda: rows(3)[torch.tensor([1.0, 0, 1]).long()].tolist() == [1, 0, 1],
    "gather-size": lambda: len(rows(4, 2).gather(1, torch.zeros(3, 1).long())) == 3,
    "masked-scatter": lambda: rows(2).masked_scatter(rows(2) > 0, rows(9) + 5).tolist() == [0, 5],
    "label-dtype": lambda: nn.Embedding(3, 2)(torch.ones(1, dtype=torch.int32)).shape == (1, 2),
    "target-dtype": lambda: F.cross_entropy(rows(4, 1), torch.ones(4, 1)) == 0,
    "bool-arithmetic": lambda: (~torch.tensor([0, 1])).tolist() == [-1, -2],
    "mask-dtype": lambda: torch.ones(2).masked_fill(torch.tensor([1, 0]).bool(), 0)[0] == 0,
    "half-overflow": lambda: torch.finfo(torch.float16).max == 65504,
    "tensor-method": lambda: torch.stack(default_collate([[1, 2, 3], [4, 5, 6]])).shape == (3, 2),
    "spec-bounds": lambda: Bounded(-1, 1, (1,)).project(torch.tensor([7.0])) == 1,
    "lazy-ragged": lambda: (
        [len(x) for x in lazy_stack([TensorDict(x=rows(n)) for n in (3, 5)]).get("x", as_list=True)]
        == [3, 5]
    ),
    "update-batch-size": lambda: batch(2).update(batch(3), update_batch_size=True).shape == (3,),
    "no-batch-axes": lambda: TensorDict(x=rows(4, 2)).batch_size == (),
    "module-outputs": lambda: (
        set(TensorDictModule(nn.GRU(2, 3), ["x"], ["y", "_"])(batch(4)).keys()) == {"x", "y"}
    ),
    "locked": lambda: not batch(2).lock_().clone().is_locked,
    "wrapper-attribute": lambda: gym.make("CartPole-v1").get_wrapper_attr("gravity") == 9.8,
}


@pytest.mark.parametrize("name", CLAIMS)
def test_the_library_does_as_the_advice_says(name):
    assert name in {message.id for message in messages()}
    torch.manual_seed(0)
    assert CLAIMS[name]()
