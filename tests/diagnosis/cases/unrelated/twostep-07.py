import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule

net = TensorDictModule(
    torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh()), ["signal"], ["code"]
)
batch = net(TensorDict(signal=torch.randn(7, 4), batch_size=[7]))
batch["code"].mean().backward()
batch["code"].pow(2).mean().backward()
