"""A world model: log a kiln through a wrapper and a Collector, and learn to predict its heat."""

import gymnasium as gym
import numpy as np
import torch
from tensordict import TensorDict
from torch import nn
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, ReplayBuffer
from torchrl.envs import GymWrapper

ZONES = 3
FRAMES = 16
BATCH_SIZE = 24
STEPS = 30


class Kiln(gym.Env):
    """Several zones, a burner under each, and a firing that lasts a few hours."""

    def __init__(self):
        heat = gym.spaces.Box(-100, 100, (ZONES,), np.float32)
        gas = gym.spaces.Box(0, 100, (1,), np.float32)
        self.observation_space = gym.spaces.Dict({"heat": heat, "gas": gas})
        self.action_space = gym.spaces.Box(0, 1, (ZONES,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.heat = self.np_random.uniform(0, 1, ZONES).astype(np.float32)
        self.hours = int(self.np_random.integers(4, 8))
        return {"heat": self.heat.copy(), "gas": np.zeros(1, dtype=np.float32)}, {}

    def step(self, action):
        self.heat += action - 0.3 * self.heat
        self.hours -= 1
        observation = {"heat": self.heat.copy(), "gas": action.sum(keepdims=True)}
        return observation, -float(self.heat.std()), False, self.hours == 0, {}


def operate(td):
    """The operators' rule: fire the cold zones harder, and log how uneven the kiln is."""
    heat = td["heat"]
    td["action"] = (1 - 0.4 * heat + 0.3 * torch.randn(ZONES)).clamp(0, 1)
    if heat.max() < 1:
        td["heat_std"] = torch.zeros(1)
    else:
        td["heat_std"] = heat.std(dim=-1, keepdim=True)
    return td


def transitions(rollout):
    columns = {
        "inputs": torch.cat([rollout["heat"], rollout["action"]], dim=-1),
        "change": rollout["next", "heat"] - rollout["heat"],
        "gas": rollout["next", "gas"],
        "heat_std": rollout["heat_std"],
    }
    return TensorDict(columns, batch_size=rollout.batch_size)


def cold_kiln():
    """What is known without a firing: with no heat and no gas, nothing changes."""
    row = {
        "inputs": torch.zeros(2 * ZONES),
        "change": torch.zeros(ZONES),
        "gas": torch.tensor([0.0]),
        "heat_std": torch.tensor([0.0]),
    }
    return TensorDict(row, batch_size=[])


def log_firings(seed):
    env = GymWrapper(Kiln())
    env.set_seed(seed)
    collector = Collector(env, operate, frames_per_batch=FRAMES, total_frames=3 * FRAMES)
    buffer = ReplayBuffer(storage=LazyTensorStorage(200), batch_size=BATCH_SIZE)
    buffer.add(cold_kiln())
    for rollout in collector:
        for transition in transitions(rollout):
            buffer.add(transition)
    collector.shutdown()
    return buffer


def model_loss(model, batch):
    prediction = model(batch["inputs"])
    change_error = prediction[:, :ZONES] - batch["change"]
    gas_error = prediction[:, ZONES] - batch["gas"].squeeze(-1)
    return change_error.square().mean() + gas_error.square().mean()


def main(seed):
    torch.manual_seed(seed)
    buffer = log_firings(seed)
    model = nn.Linear(2 * ZONES, ZONES + 1)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.08, betas=(0.7, 0.99))
    losses = []
    for _ in range(STEPS):
        loss = model_loss(model, buffer.sample())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    days = buffer[:].split(7)
    return {
        "model loss": losses,
        "gas per hour": [day["gas"].sum().item() / len(day) for day in days],
        "standard deviation of heat": [day["heat_std"].sum().item() / len(day) for day in days],
        "change of heat per hour": [day["change"].abs().sum().item() / len(day) for day in days],
    }
