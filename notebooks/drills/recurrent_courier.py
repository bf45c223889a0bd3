"""A recurrent policy, cloned from couriers who see the address once and must remember it."""

import torch
import torch.nn.functional as F
from tensordict import TensorDict
from torch import nn

from tdtutor import mark

COURIERS = 18
WINDOW = 12
WINDOWS = 15
DOORS = 4
WIDTH = 20


def record_rounds(steps):
    """[couriers, steps] of deliveries. The address shows on an episode's first step only."""
    done = torch.rand(COURIERS, steps) < 0.2
    first = torch.cat([torch.ones(COURIERS, 1, dtype=torch.bool), done[:, :-1]], dim=1)
    addresses = torch.randint(DOORS, (COURIERS, steps + 1))
    door = addresses.gather(1, first.cumsum(dim=1))
    sign = F.one_hot(door, DOORS) * first.unsqueeze(-1)
    observation = sign + 0.1 * torch.randn(COURIERS, steps, DOORS)
    rounds = {"observation": observation, "door": door, "tip": 0.5 * door, "done": done}
    mark(rounds, ends=done)
    return TensorDict(rounds, batch_size=[COURIERS, steps])


class Courier(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(DOORS, WIDTH)
        self.doors = nn.Linear(WIDTH, DOORS)
        self.tips = nn.Linear(WIDTH, 1)

    def forward(self, observation, hidden):
        hidden = self.cell(observation, hidden)
        return self.doors(hidden), self.tips(hidden).squeeze(-1), hidden


def unroll(courier, observation, done, hidden):
    """Logits and expected tips for [couriers, steps], and the state to go on from."""
    logits, tips = [], []
    for t in range(done.shape[1]):
        step_logits, tip, hidden = courier(observation[:, t], hidden)
        hidden = hidden * ~done[:, t].unsqueeze(-1)
        logits.append(step_logits)
        tips.append(tip)
    return torch.stack(logits, dim=1), torch.stack(tips, dim=1), hidden


def train(courier, rounds):
    """Truncated backpropagation through time (BPTT), a window at a time."""
    optimizer = torch.optim.Adam(courier.parameters(), lr=0.08)
    hidden = torch.zeros(COURIERS, WIDTH)
    door_losses, tip_losses = [], []
    for window in rounds.split(WINDOW, dim=1):
        logits, tips, hidden = unroll(courier, window["observation"], window["done"], hidden)
        door_loss = F.cross_entropy(logits.transpose(1, 2), window["door"])
        tip_loss = (tips - window["tip"]).square().mean()
        optimizer.zero_grad()
        (door_loss + tip_loss).backward()
        optimizer.step()
        hidden = hidden.detach()
        door_losses.append(door_loss.item())
        tip_losses.append(tip_loss.item())
    return door_losses, tip_losses


@torch.no_grad()
def deploy(courier, rounds):
    """Act a step at a time, as deployed. Gives the probability of the right door at each step."""
    state = torch.zeros(COURIERS, WIDTH)
    probabilities = []
    for step in rounds.unbind(1):
        logits, _, state = courier(step["observation"], state)
        probability = logits.softmax(dim=-1).gather(1, step["door"].unsqueeze(1))
        probabilities.append(probability.mean().item())
        state = torch.where(step["done"].unsqueeze(-1), 0.0, state)
    return probabilities


def main(seed):
    torch.manual_seed(seed)
    courier = Courier()
    door_losses, tip_losses = train(courier, record_rounds(WINDOWS * WINDOW))
    return {
        "door loss": door_losses,
        "tip loss": tip_losses,
        "probability of the right door": deploy(courier, record_rounds(24)),
    }
