import torch
from tensordict.nn import TensorDictModule
from torch import nn
from torchrl.modules import ProbabilisticActor, ValueOperator
from torchrl.objectives import ClipPPOLoss

head = TensorDictModule(nn.Linear(6, 4), ["observation"], ["logits"])
actor = ProbabilisticActor(
    head,
    in_keys=["logits"],
    distribution_class=torch.distributions.Categorical,
    return_log_prob=True,
)
critic = ValueOperator(nn.Linear(6, 1), in_keys=["observation"])
loss = ClipPPOLoss(actor, critic, advantage_key="edge_estimate")
