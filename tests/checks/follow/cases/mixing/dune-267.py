import torch
import torch.nn.functional as F
from tdtutor import mark
from torch import nn

torch.manual_seed(57)


class RunningNorm(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.register_buffer("mean", torch.zeros(dim))
        self.register_buffer("var", torch.ones(dim))
        self.count = 1e-4

    @torch.no_grad()
    def update(self, x):
        n, delta = len(x), x.mean(0) - self.mean
        total = self.count + n
        m2 = self.var * self.count + x.var(0, unbiased=False) * n + delta**2 * self.count * n / total
        self.mean += delta * n / total
        self.var.copy_(m2 / total)
        self.count = total

    def forward(self, x):
        return ((x - self.mean) / torch.sqrt(self.var + 1e-8)).clamp(-5, 5)


norm = RunningNorm(6)
controller = nn.Sequential(nn.Linear(6, 24), nn.Tanh(), nn.Linear(24, 2))
opt = torch.optim.Adam(controller.parameters(), lr=1e-2)
for step in range(4):
    joints = 3.0 + torch.randn(16, 6) * torch.arange(1, 7)
    torque = torch.tanh(joints[:, :2] - 3.0)
    mark(joints, torque)
    norm.update(joints)
    loss = F.mse_loss(controller(norm(joints)), torque)
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"loss {loss.item():.6f}")
