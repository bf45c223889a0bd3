"""A2C on a gymnasium vector env: keep a row of greenhouses warm without draining the tank."""

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical

from tdtutor import mark

HOUSES = 6
STEPS = 11
UPDATES = 12
GAMMA = 0.9


class Greenhouse(gym.Env):
    """Frost ends an episode, and dawn cuts it short. A leak is reported only when there is one."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([self.np_random.uniform(0.3, 1), 1], dtype=np.float32)
        self.hours = int(self.np_random.integers(4, 9))
        return self.state.copy(), {"tank": 1.0}

    def step(self, action):
        self.state += [0.45 * action - self.np_random.uniform(0.1, 0.4), -0.1 * action]
        self.hours -= 1
        warmth, tank = self.state.tolist()
        info = {"tank": tank}
        if self.np_random.random() < 0.2:
            info["leak"] = self.np_random.uniform(1, 2)
        return self.state.copy(), 1 - abs(warmth - 0.8), warmth < 0, self.hours == 0, info


def read_gauges(info, done):
    """Of this step: the tank levels of the episodes that ended, and the sizes of the leaks."""
    levels, leaks = [], []
    if "leak" in info:
        leaks.extend(info["leak"][info["_leak"]])
    if done.any():
        levels.extend(info["final_info"]["tank"][done])
        if "leak" in info["final_info"]:
            leaks.extend(info["final_info"]["leak"][info["final_info"]["_leak"]])
    return levels, leaks


def collect(envs, actor, observation):
    """Columns of [houses, steps], the gauges' readings, and the observation to go on from."""
    rows, levels, leaks = [], [], []
    for _ in range(STEPS):
        with torch.no_grad():
            action = Categorical(logits=actor(torch.as_tensor(observation))).sample().numpy()
        following, reward, terminated, truncated, info = envs.step(action)
        done = terminated | truncated
        reached = following.copy()
        for house in np.flatnonzero(done):
            reached[house] = info["final_obs"][house]
        row = {"observation": observation, "action": action, "reward": reward.astype(np.float32)}
        rows.append(row | {"reached": reached, "terminated": terminated, "done": done})
        new_levels, new_leaks = read_gauges(info, done)
        levels += new_levels
        leaks += new_leaks
        observation = following
    steps = {key: torch.as_tensor(np.stack([row[key] for row in rows], axis=1)) for key in rows[0]}
    return steps, levels, leaks, observation


def n_step_returns(steps, next_value):
    returns = torch.zeros_like(next_value)
    running = next_value[:, -1]
    for t in reversed(range(STEPS)):
        running = torch.where(steps["done"][:, t], next_value[:, t], running)
        running = steps["reward"][:, t] + GAMMA * running * ~steps["terminated"][:, t]
        returns[:, t] = running
    return returns


def a2c_losses(actor, critic, steps):
    observation = steps["observation"]
    with torch.no_grad():
        returns = n_step_returns(steps, critic(steps["reached"]).squeeze(-1))
    advantage = returns.flatten() - critic(observation.flatten(0, 1)).squeeze(-1)
    log_prob = Categorical(logits=actor(observation)).log_prob(steps["action"]).flatten()
    return -(log_prob * advantage.detach()).mean(), advantage.square().mean()


def main(seed):
    torch.manual_seed(seed)
    envs = gym.vector.SyncVectorEnv([Greenhouse] * HOUSES, autoreset_mode="SameStep")
    observation, _ = envs.reset(seed=seed)
    actor = nn.Linear(2, 2)
    critic = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 1))
    optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], lr=0.08)
    values, critic_losses, tank_left, leak_sizes, leak_counts = [], [], [], [], []
    for _ in range(UPDATES):
        steps, levels, leaks, observation = collect(envs, actor, observation)
        mark(steps, ends=steps["done"])
        actor_loss, critic_loss = a2c_losses(actor, critic, steps)
        optimizer.zero_grad()
        (actor_loss + critic_loss).backward()
        optimizer.step()
        values.append(critic(steps["observation"]).mean().item())
        critic_losses.append(critic_loss.item())
        tank_left.append(np.mean(levels))
        leak_sizes.append(np.mean(leaks))
        leak_counts.append(len(leaks))
    envs.close()
    return {
        "value of a state": values,
        "critic loss": critic_losses,
        "tank left after an episode": tank_left,
        "mean leak": leak_sizes,
        "leaks": leak_counts,
    }
