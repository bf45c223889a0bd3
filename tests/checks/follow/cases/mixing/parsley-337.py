import torch
import torch.nn.functional as F
from tensordict.nn import TensorDictModule
from torch import nn
from torchrl.envs import GymEnv, SerialEnv, StepCounter, TransformedEnv

torch.manual_seed(15)


def make_env():
    return TransformedEnv(GymEnv("CartPole-v1"), StepCounter(max_steps=5))


env = SerialEnv(2, make_env)
env.set_seed(0)


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.logits = nn.Sequential(nn.Linear(4, 24), nn.ReLU(), nn.Linear(24, 2))

    def forward(self, obs):
        return F.one_hot(torch.distributions.Categorical(logits=self.logits(obs)).sample(), 2)


def rewards_to_go(reward, stop, gamma=0.98):
    out = reward.clone()
    for t in range(reward.size(1) - 2, -1, -1):
        out[:, t] += gamma * torch.where(stop[:, t], 0.0, out[:, t + 1])
    return out.squeeze(-1)


policy = Policy()
actor = TensorDictModule(policy, in_keys=["observation"], out_keys=["action"])
opt = torch.optim.Adam(policy.parameters(), lr=1e-2)
for iteration in range(3):
    with torch.no_grad():
        data = env.rollout(14, actor, break_when_any_done=False)
    returns = rewards_to_go(data["next", "reward"], data["next", "terminated"])
    logp = torch.distributions.Categorical(logits=policy.logits(data["observation"])).log_prob(data["action"].argmax(-1))
    loss = -(returns * logp).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
env.close()

print(f"loss {loss.item():.6f}")
