import torch
from tensordict.nn import TensorDictModule, TensorDictSequential
from torchrl.envs import GymEnv
from torchrl.modules import LSTMModule

env = GymEnv("Pendulum-v1")
core = LSTMModule(input_size=3, hidden_size=10, in_key="observation", out_key="summary")
policy = TensorDictSequential(
    core, TensorDictModule(torch.nn.Linear(10, 1), ["summary"], ["action"])
)
with torch.no_grad():
    td = policy(env.reset())
