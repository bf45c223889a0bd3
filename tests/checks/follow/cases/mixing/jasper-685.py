import torch
from tensordict.nn import TensorDictModule
from torch import nn
from torchrl.collectors import Collector
from torchrl.envs import GymEnv, SerialEnv, StepCounter, TransformedEnv
from torchrl.modules import OneHotCategorical, ProbabilisticActor, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

torch.manual_seed(67)


def make_env():
    return TransformedEnv(GymEnv("CartPole-v1"), StepCounter(max_steps=7))


env = SerialEnv(2, make_env)
env.set_seed(0)
body = TensorDictModule(nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 2)), ["observation"], ["logits"])
actor = ProbabilisticActor(body, in_keys=["logits"], distribution_class=OneHotCategorical, return_log_prob=True)
critic = ValueOperator(nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 1)), in_keys=["observation"])
gae = GAE(gamma=0.99, lmbda=0.95, value_network=critic)
ppo = ClipPPOLoss(actor, critic, clip_epsilon=0.2)
opt = torch.optim.Adam(ppo.parameters(), lr=3e-3)
collector = Collector(env, actor, frames_per_batch=32, total_frames=64)

for data in collector:
    with torch.no_grad():
        gae(data)
    flat = data.reshape(-1)
    for index in torch.randperm(len(flat)).split(16):
        parts = ppo(flat[index])
        loss = parts["loss_objective"] + parts["loss_critic"] + parts["loss_entropy"]
        opt.zero_grad()
        loss.backward()
        opt.step()
    collector.update_policy_weights_()
collector.shutdown()

print(f"loss {loss.item():.6f}")
