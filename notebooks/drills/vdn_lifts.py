"""Value decomposition (VDN) on a vector env: the lifts of each building learn to meet calls."""

import gymnasium as gym
import numpy as np
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import nn
from torchrl.data import LazyTensorStorage, ReplayBuffer

AGENTS = 2
MOVES = 3
BUILDINGS = 5
STEPS = 6
ROUNDS = 10
BATCH_SIZE = 32
GAMMA = 0.5


class Building(gym.Env):
    """Each lift sees the move that meets its call. They share one reward, for the calls met."""

    def __init__(self):
        self.observation_space = gym.spaces.Box(0, 1, (AGENTS, MOVES), np.float32)
        self.action_space = gym.spaces.MultiDiscrete([MOVES] * AGENTS)

    def observe(self):
        self.calls = self.np_random.integers(MOVES, size=AGENTS)
        return np.eye(MOVES)[self.calls].astype(np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.minutes, self.carried = int(self.np_random.integers(3, 7)), 0.0
        return self.observe(), {"carried": self.carried}

    def step(self, action):
        reward = float((action == self.calls).sum())
        self.minutes -= 1
        self.carried += reward
        return self.observe(), reward, self.minutes == 0, False, {"carried": self.carried}


@torch.no_grad()
def collect(envs, policy, observation, epsilon):
    """[buildings, steps], the passengers of each shift that ended, and where to go on from."""
    steps, carried = [], []
    for _ in range(STEPS):
        step = TensorDict({"agents": {"observation": observation}}, batch_size=[BUILDINGS])
        greedy = policy(step.clone())["agents", "values"].argmax(dim=-1)
        explores = torch.rand(BUILDINGS, AGENTS) < epsilon
        action = torch.where(explores, torch.randint(MOVES, (BUILDINGS, AGENTS)), greedy)
        observation, reward, done, _, info = envs.step(action.numpy())
        step["agents", "action"] = action
        step["next", "agents", "observation"] = observation
        step["next", "reward"] = torch.as_tensor(reward, dtype=torch.float32)
        step["next", "done"] = done
        if done.any():
            carried.extend(info["final_info"]["carried"][done])
        steps.append(step)
    return torch.stack(steps, dim=1), carried, observation


def td_loss(policy, batch):
    """The team's value is the sum of its lifts' values."""
    values = policy(batch)["agents", "values"]
    chosen = values.gather(2, batch["agents", "action"].unsqueeze(-1)).squeeze(-1)
    with torch.no_grad():
        best = policy(batch["next"])["agents", "values"].amax(dim=-1).sum(dim=1)
        target = batch["next", "reward"] + GAMMA * best * ~batch["next", "done"]
    return (chosen.sum(dim=1) - target).square().mean()


def main(seed):
    torch.manual_seed(seed)
    envs = gym.vector.SyncVectorEnv([Building] * BUILDINGS, autoreset_mode="SameStep")
    observation, _ = envs.reset(seed=seed)
    policy = TensorDictModule(
        nn.Linear(MOVES, MOVES),
        in_keys=[("agents", "observation")],
        out_keys=[("agents", "values")],
    )
    optimizer = torch.optim.Adam(policy.parameters(), lr=0.1, betas=(0.6, 0.99))
    buffer = ReplayBuffer(storage=LazyTensorStorage(900), batch_size=BATCH_SIZE)
    rewards, losses, passengers = [], [], []
    for number in range(ROUNDS):
        rollout, carried, observation = collect(envs, policy, observation, 0.75**number)
        buffer.extend(rollout.reshape(-1))
        for _ in range(2):
            loss = td_loss(policy, buffer.sample())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        rewards.append(rollout["next", "reward"].mean().item())
        losses.append(loss.item())
        passengers.append(np.mean(carried))
    envs.close()
    return {"team reward": rewards, "TD loss": losses, "passengers per shift": passengers}
