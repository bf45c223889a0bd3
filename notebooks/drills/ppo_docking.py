"""PPO with a Collector: a fleet of barges learns to dock against a current."""

import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import nn
from torch.distributions import Normal
from torchrl.collectors import Collector
from torchrl.data import Categorical, Composite, Unbounded
from torchrl.envs import EnvBase

BARGES = 12
STEPS = 14
ROLLOUTS = 4
BATCH_SIZE = 64
GAMMA, LAMBDA, CLIP = 0.95, 0.9, 0.2


class Harbour(EnvBase):
    """An episode ends at the dock, or is cut short when the tide turns."""

    def __init__(self, count):
        super().__init__(batch_size=[count])
        self.observation_spec = Composite(
            position=Unbounded((count, 2)),
            fuel_used=Unbounded((count, 1)),
            shape=(count,),
        )
        self.action_spec = Unbounded((count, 2))
        self.reward_spec = Unbounded((count, 1))
        flag = Categorical(2, (count, 1), dtype=torch.bool)
        self.done_spec = Composite(done=flag, terminated=flag, truncated=flag, shape=(count,))
        self.position = torch.zeros(count, 2)
        self.tide = torch.zeros(count, 1)

    def _set_seed(self, seed):
        self.rng = torch.Generator().manual_seed(seed)

    def _reset(self, td):
        count = len(self.position)
        fresh = torch.ones(count, 1, dtype=torch.bool)
        if td is not None:
            fresh = td.get("_reset", fresh)
        start = torch.randn(count, 2, generator=self.rng)
        self.position = torch.where(fresh, start, self.position)
        tide = torch.randint(4, 9, (count, 1), generator=self.rng)
        self.tide = torch.where(fresh, tide, self.tide)
        state = {"position": self.position.clone(), "fuel_used": torch.zeros(count, 1)}
        return TensorDict(state, batch_size=[count])

    def _step(self, td):
        thrust = td["action"].clamp(-1, 1)
        self.position += 0.4 * thrust + 0.05
        self.tide = self.tide - 1
        distance = self.position.norm(dim=-1, keepdim=True)
        terminated = distance < 0.4
        truncated = self.tide <= 0
        state = {
            "position": self.position.clone(),
            "fuel_used": td["fuel_used"] + thrust.abs().sum(-1, keepdim=True),
            "reward": 2.0 * terminated - distance,
            "terminated": terminated,
            "truncated": truncated,
            "done": terminated | truncated,
        }
        return TensorDict(state, batch_size=self.batch_size)


class Pilot(nn.Module):
    def __init__(self):
        super().__init__()
        self.actor = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 2))
        self.critic = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 1))

    def log_prob(self, position, action):
        return Normal(self.actor(position), 0.5).log_prob(action).sum(-1)

    def value(self, position):
        return self.critic(position).squeeze(-1)

    def forward(self, position):
        action = Normal(self.actor(position), 0.5).sample()
        return action, self.log_prob(position, action)


def gae(after, value, next_value):
    """Advantages for [barges, steps] of experience."""
    future = GAMMA * next_value * ~after["terminated"].squeeze(-1)
    delta = after["reward"].squeeze(-1) + future - value
    advantage = torch.zeros_like(delta)
    running = torch.zeros(len(delta))
    for t in reversed(range(delta.shape[1])):
        running = delta[:, t] + GAMMA * LAMBDA * running * ~after["done"][:, t].squeeze(-1)
        advantage[:, t] = running
    return advantage


@torch.no_grad()
def prepare(pilot, rollout):
    value = pilot.value(rollout["position"])
    next_value = pilot.value(rollout["next", "position"])
    rollout["advantage"] = gae(rollout["next"], value, next_value)
    rollout["target"] = rollout["advantage"] + value
    return rollout.reshape(-1)


def ppo_losses(pilot, batch):
    ratio = (pilot.log_prob(batch["position"], batch["action"]) - batch["log_prob"]).exp()
    advantage = batch["advantage"] - batch["advantage"].mean()
    gain = torch.min(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
    error = pilot.value(batch["position"]) - batch["target"]
    return -gain.mean(), error.square().sum() / len(batch)


def main(seed):
    torch.manual_seed(seed)
    env, pilot = Harbour(BARGES), Pilot()
    env.set_seed(seed)
    optimizer = torch.optim.Adam(pilot.parameters(), lr=0.03)
    policy = TensorDictModule(pilot, in_keys=["position"], out_keys=["action", "log_prob"])
    frames = BARGES * STEPS
    collector = Collector(
        env,
        policy,
        frames_per_batch=frames,
        total_frames=ROLLOUTS * frames,
        auto_register_policy_transforms=False,
    )
    rollouts, targets, value_losses = [], [], []
    for rollout in collector:
        rollouts.append(rollout.clone())
        data = prepare(pilot, rollout)
        targets.append(data["target"].mean().item())
        for _ in range(2):
            for rows in torch.randperm(len(data)).split(BATCH_SIZE):
                policy_loss, value_loss = ppo_losses(pilot, data[rows])
                optimizer.zero_grad()
                (policy_loss + value_loss).backward()
                optimizer.step()
                value_losses.append(value_loss.item())
    collector.shutdown()
    return {
        "reward per step": [each["next", "reward"].mean().item() for each in rollouts],
        "fuel used": [each["next", "fuel_used"].mean().item() for each in rollouts],
        "value target": targets,
        "value loss": value_losses,
    }
