"""DAgger with a GRU on a vector env: a ferry sees its berth once, and a pilot labels each step."""

import gymnasium as gym
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from tdtutor import mark

BERTHS = 3
STEPS = 7
FERRIES = 10
ROUNDS = 14
WIDTH = 16


class Crossing(gym.Env):
    """The berth is signalled on the first step only. Steering for any other burns more fuel."""

    def __init__(self):
        self.observation_space = gym.spaces.Box(0, 1, (BERTHS,), np.float32)
        self.action_space = gym.spaces.Discrete(BERTHS)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.berth = int(self.np_random.integers(BERTHS))
        self.legs, self.fuel = int(self.np_random.integers(3, 7)), 0.0
        signal = np.eye(BERTHS)[self.berth].astype(np.float32)
        return signal, {"pilot": self.berth, "fuel": self.fuel}

    def step(self, action):
        reward = float(action == self.berth)
        self.legs -= 1
        self.fuel += 2 - reward
        info = {"pilot": self.berth, "fuel": self.fuel}
        return np.zeros(BERTHS, dtype=np.float32), reward, self.legs == 0, False, info


class Helm(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(BERTHS, WIDTH)
        self.head = nn.Linear(WIDTH, BERTHS)

    def forward(self, observation, hidden):
        hidden = self.cell(observation, hidden)
        return self.head(hidden), hidden


@torch.no_grad()
def sail(envs, helm, observation, info, hidden):
    """Columns of [ferries, steps], the fuel of each crossing that ended, and where to go on."""
    rows, fuel = [], []
    for _ in range(STEPS):
        row = {"observation": observation, "label": info["pilot"]}
        logits, hidden = helm(torch.as_tensor(observation), hidden)
        action = torch.distributions.Categorical(logits=logits).sample()
        observation, reward, done, _, info = envs.step(action.numpy())
        hidden = hidden * ~torch.as_tensor(done).unsqueeze(1)
        rows.append(row | {"reward": reward, "done": done})
        if done.any():
            fuel.extend(info["final_info"]["fuel"][done])
    steps = {key: torch.as_tensor(np.stack([row[key] for row in rows], axis=1)) for key in rows[0]}
    return steps, fuel, (observation, info, hidden)


def imitation_loss(helm, steps, hidden):
    """Replays the steps from the state that they began with."""
    outputs = []
    for t in range(STEPS):
        logits, hidden = helm(steps["observation"][:, t], hidden)
        hidden = torch.where(steps["done"][:, t].unsqueeze(1), 0.0, hidden)
        outputs.append(logits)
    return F.cross_entropy(torch.stack(outputs, dim=1).flatten(0, 1), steps["label"].flatten())


def main(seed):
    torch.manual_seed(seed)
    envs = gym.vector.SyncVectorEnv([Crossing] * FERRIES, autoreset_mode="SameStep")
    helm = Helm()
    optimizer = torch.optim.Adam(helm.parameters(), lr=0.06)
    place = (*envs.reset(seed=seed), torch.zeros(FERRIES, WIDTH))
    rewards, losses, burned = [], [], []
    for _ in range(ROUNDS):
        first_hidden = place[-1]
        steps, fuel, place = sail(envs, helm, *place)
        mark(steps, ends=steps["done"])
        loss = imitation_loss(helm, steps, first_hidden)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        rewards.append(steps["reward"].mean().item())
        losses.append(loss.item())
        burned.append(np.mean(fuel))
    envs.close()
    return {"reward": rewards, "imitation loss": losses, "fuel per crossing": burned}
