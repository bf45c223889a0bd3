import torch
import torch.nn.functional as F
from tdtutor import mark
from tensordict import TensorDict
from torch import nn

torch.manual_seed(13)
N_ENVS, N_AGENTS, OBS = 4, 4, 6
actor = nn.Sequential(nn.Linear(OBS, 16), nn.Tanh(), nn.Linear(16, 5))
critic = nn.Sequential(nn.Linear(N_AGENTS * OBS, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.Adam([*actor.parameters(), *critic.parameters()], lr=1e-2)


@torch.no_grad()
def play():
    obs = torch.randn(N_ENVS, N_AGENTS, OBS)
    action = torch.distributions.Categorical(logits=actor(obs)).sample()
    hits = (action == obs[..., :5].argmax(-1)).float()
    agents = TensorDict({"obs": obs, "action": action}, [N_ENVS, N_AGENTS])
    return TensorDict({"agents": agents, "team_reward": hits.sum(-1) - 0.1 * action.sum(-1)}, [N_ENVS])


for update in range(3):
    td = mark(play())
    dist = torch.distributions.Categorical(logits=actor(td["agents", "obs"]))
    log_prob = dist.log_prob(td["agents", "action"])
    value = critic(td["agents", "obs"].flatten(1)).squeeze(-1)
    advantage = (td["team_reward"] - value).detach()
    objective = log_prob * advantage + 0.01 * dist.entropy()
    loss = -objective.mean() + 0.5 * F.mse_loss(value, td["team_reward"])
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"loss {loss.item():.6f}")
