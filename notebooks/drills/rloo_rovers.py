"""Recurrent multi-agent REINFORCE: each mission is tried several times, and the tries compete."""

import torch
import torch.nn.functional as F
from tensordict import TensorDict
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn
from torch.distributions import Categorical

from tdtutor import mark

AGENTS = 2
SITES = 3
STEPS = 4
GROUP_SIZE = 6
MISSIONS = 9
WIDTH = 12
UPDATES = 18


class Memory(nn.Module):
    """The rovers share weights, and each has a state of its own: [tries, agents, width]."""

    def __init__(self):
        super().__init__()
        self.read = nn.Linear(SITES, WIDTH)
        self.keep = nn.Linear(WIDTH, WIDTH, bias=False)
        nn.init.eye_(self.keep.weight)

    def forward(self, observation, hidden):
        return (self.read(observation) + self.keep(hidden)).tanh()


def make_policy():
    memory = TensorDictModule(Memory(), in_keys=["observation", "hidden"], out_keys=["memory"])
    head = TensorDictModule(nn.Linear(WIDTH, SITES), in_keys=["memory"], out_keys=["logits"])
    return TensorDictSequential(memory, head)


def act(policy, observation, hidden):
    """Each rover's action, the log-probability of the team's action, and the next state."""
    inputs = {"observation": observation, "hidden": hidden}
    step = policy(TensorDict(inputs, batch_size=[len(hidden), AGENTS]))
    distribution = Categorical(logits=step["logits"])
    action = distribution.sample()
    return action, distribution.log_prob(action).sum(-1), step["memory"]


def drive(policy, orders):
    """The tries, mission by mission. A rover is told its site on the first step only."""
    briefing = F.one_hot(orders, SITES).float().repeat_interleave(GROUP_SIZE, dim=0)
    hidden = torch.zeros(len(briefing), AGENTS, WIDTH)
    actions, log_probs = [], []
    for t in range(STEPS):
        observation = briefing if t == 0 else torch.zeros_like(briefing)
        action, log_prob, hidden = act(policy, observation, hidden)
        actions.append(action)
        log_probs.append(log_prob)
    return torch.stack(actions, dim=1), torch.stack(log_probs, dim=1)


def team_rewards(orders, actions):
    """For [tries, steps], the share of the rovers that dug at their own site."""
    wanted = orders.repeat_interleave(GROUP_SIZE, dim=0)
    return (actions == wanted.unsqueeze(1)).float().mean(dim=-1)


def leave_one_out(rewards):
    """Each try's reward on each step, less the mean of the other tries at its mission."""
    groups = rewards.unflatten(0, (-1, GROUP_SIZE))
    others = (groups.sum(dim=1, keepdim=True) - groups) / (GROUP_SIZE - 1)
    return (groups - others).flatten(0, 1)


def main(seed):
    torch.manual_seed(seed)
    policy = make_policy()
    optimizer = torch.optim.Adam(policy.parameters(), lr=0.04)
    mean_rewards, last_rewards = [], []
    for _ in range(UPDATES):
        orders = mark(torch.randint(SITES, (MISSIONS, AGENTS)))
        actions, log_probs = drive(policy, orders)
        rewards = team_rewards(orders, actions)
        loss = -(log_probs * leave_one_out(rewards)).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        mean_rewards.append(rewards.mean().item())
        last_rewards.append(rewards[:, -1].mean().item())
    return {"team reward": mean_rewards, "reward on the last step": last_rewards}
