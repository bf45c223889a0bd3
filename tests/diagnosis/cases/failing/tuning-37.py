import torch
from tensordict.nn import TensorDictModule
from torch import nn
from torchrl.modules import ProbabilisticActor, ValueOperator
from torchrl.objectives import ClipPPOLoss

head = TensorDictModule(nn.Linear(5, 3), ["observation"], ["logits"])
actor = ProbabilisticActor(
    head,
    in_keys=["logits"],
    distribution_class=torch.distributions.Categorical,
    return_log_prob=True,
)
critic = ValueOperator(nn.Linear(5, 1), in_keys=["observation"])
loss = ClipPPOLoss(actor, critic, clip_epsilon=0.15, entropy_coef=0.02)
