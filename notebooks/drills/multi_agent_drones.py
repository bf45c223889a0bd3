"""Multi-agent actor-critic: in each field, three drones learn to reach their own beacons."""

import torch
from tensordict import TensorDict
from torch import nn
from torch.distributions import Normal

from tdtutor import mark

FIELDS = 5
AGENTS = 3
AXES = 2
STEPS = 8
UPDATES = 20
GAMMA = 0.3


class Fields:
    """Positions are [fields, agents, axes]. The drones of a field share their mean progress."""

    def __init__(self):
        self.beacons = 2 * nn.functional.normalize(torch.randn(FIELDS, AGENTS, AXES), dim=-1)
        self.position = torch.zeros(FIELDS, AGENTS, AXES)
        self.wind = 0.1 * torch.randn(FIELDS, AXES)
        mark(self.beacons, self.position, self.wind)

    def observe(self):
        """Each drone sees the way to its beacon, and the direction of its team's centre."""
        offset = self.position.mean(dim=1, keepdim=True) - self.position
        bearing = offset / (offset.norm(dim=-1, keepdim=True) + 1e-6)
        return torch.cat([self.beacons - self.position, bearing], dim=-1)

    def step(self, action):
        before = (self.beacons - self.position).norm(dim=-1)
        self.position += 0.3 * action.tanh() + self.wind.unsqueeze(1)
        progress = before - (self.beacons - self.position).norm(dim=-1)
        return progress.mean(dim=1)


class Team(nn.Module):
    """The drones share an actor. The critic sees a whole field."""

    def __init__(self):
        super().__init__()
        self.actor = nn.Linear(2 * AXES, AXES, bias=False)
        nn.init.zeros_(self.actor.weight)
        self.critic = nn.Sequential(nn.Linear(AGENTS * 2 * AXES, 16), nn.Tanh(), nn.Linear(16, 1))

    def policy(self, observation):
        return Normal(self.actor(observation), 0.5)

    def value(self, observation):
        return self.critic(observation.flatten(-2)).squeeze(-1)


@torch.no_grad()
def fly(team):
    """One episode in each field, as [fields, steps]."""
    fields, steps = Fields(), []
    for _ in range(STEPS):
        observation = fields.observe()
        action = team.policy(observation).sample()
        drones = {"observation": observation, "action": action, "position": fields.position.clone()}
        agents = TensorDict(drones, batch_size=[FIELDS, AGENTS])
        reward = fields.step(action)
        steps.append(TensorDict({"agents": agents, "reward": reward}, batch_size=[FIELDS]))
    return torch.stack(steps, dim=1)


def returns_to_go(reward):
    returns, running = [], torch.zeros(len(reward))
    for step_reward in reversed(reward.unbind(1)):
        running = step_reward + GAMMA * running
        returns.append(running)
    return torch.stack(returns[::-1], dim=1)


def losses(team, flight):
    agents = flight["agents"]
    returns = returns_to_go(flight["reward"])
    value = team.value(agents["observation"])
    advantage = (returns - value).detach()
    team_advantage = advantage - advantage.mean(dim=0, keepdim=True)
    agent_log_prob = team.policy(agents["observation"]).log_prob(agents["action"]).sum(-1)
    actor_loss = -(agent_log_prob * team_advantage.unsqueeze(-1)).mean()
    return actor_loss, (value - returns).square().mean()


def main(seed):
    torch.manual_seed(seed)
    team = Team()
    optimizer = torch.optim.Adam(team.parameters(), lr=0.03)
    rewards, critic_losses, flown = [], [], []
    for _ in range(UPDATES):
        flight = fly(team)
        actor_loss, critic_loss = losses(team, flight)
        optimizer.zero_grad()
        (actor_loss + critic_loss).backward()
        optimizer.step()
        rewards.append(flight["reward"].mean().item())
        critic_losses.append(critic_loss.item())
        legs = flight["agents", "position"].diff(dim=1).norm(dim=-1)
        flown.append(legs.sum().item() / (FIELDS * AGENTS))
    return {"team reward": rewards, "critic loss": critic_losses, "distance per drone": flown}
