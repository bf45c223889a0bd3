"""The envs and the longer programs with which `provoking.py` makes a library raise."""

import io
import traceback
import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from tensordict import TensorDict, lazy_stack
from torch import nn, ones, zeros
from torch.utils.data import DataLoader
from torchrl.data import Composite, LazyTensorStorage, ReplayBuffer, Unbounded
from torchrl.envs import EnvBase
from torchrl.objectives.value.functional import generalized_advantage_estimate

NAN = float("nan")
EVERY_STEP = range(99)


class Kettle(EnvBase):
    """An env whose step returns `changes` on its odd steps."""

    def __init__(self, odd_steps=(), **changes):
        super().__init__()
        self.observation_spec = Composite(heat=Unbounded(()))
        self.action_spec = Unbounded((1,))
        self.reward_spec = Unbounded((1,))
        self.odd_steps, self.changes = odd_steps, changes

    def _reset(self, tensordict):
        self.t = 0
        return TensorDict(heat=0.0)

    def _step(self, tensordict):
        self.t += 1
        usual = {"heat": zeros(()), "reward": zeros(1), "done": torch.tensor([self.t == 5])}
        return TensorDict(usual | (self.changes if self.t in self.odd_steps else {}))

    def _set_seed(self, seed):
        pass


class Lamp(gym.Env):
    """An env that resets to `first` and steps to `later`."""

    observation_space = spaces.Box(0, 1, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, first=None, later=None, info=None):
        self.first = np.zeros(2, np.float32) if first is None else first
        self.later, self.info = self.first if later is None else later, info or {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.first.copy(), {}

    def step(self, action):
        return self.later.copy(), 0.0, False, False, self.info


class OldLamp(Lamp):
    def reset(self):
        return self.first


class BareLamp(Lamp):
    def reset(self, *, seed=None, options=None):
        return self.first


class SharingLamp(Lamp):
    def step(self, action):
        return self.later, 0.0, False, False, {}


def paste_from(call):
    with pytest.raises(Exception) as raised:  # noqa: B017 (each message has its own)
        call()
    return "".join(traceback.format_exception(raised.value))


def longs(*shape):
    return zeros(shape, dtype=torch.long)


def leaf(*shape):
    return ones(shape, requires_grad=True)


def td(*batch_size, **leaves):
    return TensorDict(leaves, batch_size=batch_size)


def ragged():
    return lazy_stack([td(tokens=zeros(size)) for size in (3, 5)])


def warns(call):
    with warnings.catch_warnings(action="error"):
        call()


def run(code):
    exec(code, globals().copy())


def backward_twice():
    loss = leaf(2).exp().sum()
    loss.backward()
    loss.backward()


def backward_after_a_write():
    value = leaf(2).exp()
    value += 1
    value.sum().backward()


def backward_under_anomaly_detection():
    with torch.autograd.set_detect_anomaly(True):
        (leaf(1) * 0).sqrt().mul(0).sum().backward()


def made_in_inference_mode():
    with torch.inference_mode():
        return ones(2)


def clip_a_nan():
    weight = leaf(1)
    weight.grad = torch.tensor([NAN])
    nn.utils.clip_grad_norm_([weight], 1.0, error_if_nonfinite=True)


def unscale_half_gradients():
    weight, scaler = ones(1).half().requires_grad_(), torch.amp.GradScaler("cpu")
    scaler.scale(weight.sum()).backward()
    scaler.unscale_(torch.optim.SGD([weight]))


def leave_a_layer_out_under_ddp():
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
    try:
        model = nn.Linear(1, 1)
        model.unused = nn.Linear(1, 1)
        model = nn.parallel.DistributedDataParallel(model)
        for _ in range(2):
            model(ones(1)).backward()
    finally:
        torch.distributed.destroy_process_group()


def cut_an_images_placeholders():
    from transformers import LlavaConfig, LlavaModel

    tiny = {
        "hidden_size": 4,
        "intermediate_size": 4,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
    }
    vision = tiny | {"model_type": "clip_vision_model", "image_size": 4, "patch_size": 2}
    text = tiny | {"model_type": "llama", "vocab_size": 4}
    model = LlavaModel(LlavaConfig(vision_config=vision, text_config=text, image_token_index=0))
    model(input_ids=longs(1, 3), pixel_values=zeros(1, 3, 4, 4))


def load_a_whole_module():
    file = io.BytesIO()
    torch.save(nn.Linear(1, 1), file)
    torch.load(io.BytesIO(file.getvalue()))


def attend(keys=5, **masks):
    nn.MultiheadAttention(4, 1)(zeros(5, 2, 4), zeros(keys, 2, 4), zeros(keys, 2, 4), **masks)


def load_with_a_worker(samples, **options):
    list(DataLoader(samples, 2, num_workers=1, multiprocessing_context="fork", **options))


def buffer_with(*items, **options):
    buffer = ReplayBuffer(storage=LazyTensorStorage(20), **options)
    for item in items:
        buffer.add(item)
    return buffer


def stepped(env, action=0):
    env.reset(seed=0)
    return env.step(action)


def vector(*makers):
    return gym.vector.SyncVectorEnv(makers)


def cart():
    return gym.make("CartPole-v1")


def step_past_the_end():
    env = cart()
    env.reset(seed=0)
    for _ in range(99):
        env.step(0)


def unpack_four():
    env = cart()
    env.reset()
    obs, reward, done, info = env.step(0)


def reset_with_an_old_keyword():
    env = cart()
    env.reset(return_info=True)


def read_an_absent_info_key():
    stepped(vector(lambda: Lamp(info={"fuel": 1.0}), lambda: Lamp(info={"fuel": "low"})), [0, 0])


def kettle_declaring(heat):
    env = Kettle()
    env.observation_spec = Composite(heat=heat)
    return env


def estimate(**changes):
    flags = zeros(4, 1, dtype=torch.bool)
    parts = {"state_value": zeros(4, 1), "next_state_value": zeros(4, 1), "reward": zeros(4, 1)}
    generalized_advantage_estimate(0.9, 0.9, **(parts | changes), done=flags, terminated=flags)
