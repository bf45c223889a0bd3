"""DQN with a replay buffer: a warehouse robot learns to reach the loading bay."""

import copy

import gymnasium as gym
import numpy as np
import torch
from tensordict import TensorDict
from torch import nn
from torchrl.data import LazyTensorStorage, ReplayBuffer

SIZE = 5
MOVES = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])
EPISODES = 14
BATCH_SIZE = 32
GAMMA = 0.9
OVERTIME_FINE = 0.25


class Warehouse(gym.Env):
    """No move leads out of the bay, in the far corner. A shift lasts ten moves at most."""

    observation_space = gym.spaces.Box(0, SIZE - 1, (2,), np.float32)
    action_space = gym.spaces.Discrete(len(MOVES))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = self.np_random.integers(0, SIZE - 1, 2).astype(np.float32)
        self.moves = 0
        return self.cell.copy(), {"legal": self.legal()}

    def legal(self):
        ahead = self.cell + MOVES
        return ((ahead >= 0) & (ahead < SIZE)).all(axis=1) & (self.cell < SIZE - 1).any()

    def step(self, action):
        self.cell += MOVES[action]
        self.moves += 1
        arrived = bool((self.cell == SIZE - 1).all())
        reward = 2.5 if arrived else -0.25
        return self.cell.copy(), reward, arrived, self.moves >= 10, {"legal": self.legal()}


def choose(network, observation, legal, epsilon, rng):
    if rng.random() < epsilon:
        return int(rng.choice(np.flatnonzero(legal)))
    with torch.no_grad():
        values = network(torch.as_tensor(observation))
    return int(values.masked_fill(~torch.as_tensor(legal), -1e9).argmax())


def play(env, network, epsilon, rng):
    """One episode, with a row for each move."""
    observation, info = env.reset(seed=int(rng.integers(10_000)))
    rows, done = [], False
    while not done:
        action = choose(network, observation, info["legal"], epsilon, rng)
        next_observation, reward, terminated, truncated, info = env.step(action)
        done = terminated or truncated
        row = {
            "observation": torch.as_tensor(observation),
            "action": torch.tensor([action]),
            "reward": torch.tensor([reward], dtype=torch.float32),
            "next_observation": torch.as_tensor(next_observation),
            "next_legal": torch.as_tensor(info["legal"]),
            "terminated": torch.tensor([terminated]),
            "done": torch.tensor([done]),
        }
        if truncated:
            row["reward"] = torch.tensor([reward - OVERTIME_FINE])
        rows.append(TensorDict(row, batch_size=[]))
        observation = next_observation
    return torch.stack(rows)


def demonstration():
    """The one move that the operators recorded: into the bay, from the cell beside it."""
    row = {
        "observation": torch.tensor([SIZE - 1, SIZE - 2], dtype=torch.float32),
        "action": torch.tensor([0]),
        "reward": torch.full((1,), 2.5),
        "next_observation": torch.tensor([SIZE - 1, SIZE - 1], dtype=torch.float32),
        "next_legal": torch.zeros(len(MOVES), dtype=torch.bool),
        "terminated": torch.tensor([True]),
        "done": torch.tensor([True]),
    }
    return TensorDict(row, batch_size=[])


def td_loss(network, target_network, batch):
    chosen = network(batch["observation"]).gather(1, batch["action"])
    with torch.no_grad():
        next_values = target_network(batch["next_observation"])
        next_values = next_values.masked_fill(~batch["next_legal"], -1e9)
        best = next_values.max(dim=1, keepdim=True).values
        target = batch["reward"] + GAMMA * best * ~batch["terminated"]
    return (chosen - target).square().mean()


def main(seed):
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    env = Warehouse()
    network = nn.Sequential(nn.Linear(2, 24), nn.Tanh(), nn.Linear(24, len(MOVES)))
    target_network = copy.deepcopy(network)
    optimizer = torch.optim.Adam(network.parameters(), lr=0.02)
    sampling = torch.Generator().manual_seed(seed)
    buffer = ReplayBuffer(storage=LazyTensorStorage(500), batch_size=BATCH_SIZE, generator=sampling)
    buffer.add(demonstration())
    losses, start_values, stored_moves, distances = [], [], [], []
    for number in range(EPISODES):
        episode = play(env, network, 0.9**number, rng)
        buffer.extend(episode)
        for _ in range(3):
            loss = td_loss(network, target_network, buffer.sample())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        target_network.load_state_dict(network.state_dict())
        losses.append(loss.item())
        start_values.append(network(torch.ones(2)).max().item())
        stored = buffer[:]
        stored_moves.append(len(stored))
        distances.append((stored["next_observation"] - stored["observation"]).norm(dim=-1).mean())
    return {
        "TD loss": losses,
        "value of the start": start_values,
        "stored moves": stored_moves,
        "cells per move": distances,
    }
