import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torchrl.objectives.value import GAE

batch = TensorDict(
    {
        ("trucks", "radar"): torch.randn(8, 3, 4),
        ("next", "trucks", "radar"): torch.randn(8, 3, 4),
        ("next", "trucks", "payout"): torch.randn(8, 3, 1),
        ("next", "team_over"): torch.zeros(8, 1, dtype=torch.bool),
    },
    batch_size=[8],
)
critic = TensorDictModule(torch.nn.Linear(4, 1), [("trucks", "radar")], [("trucks", "worth")])
gae = GAE(gamma=0.97, lmbda=0.9, value_network=critic)
gae.set_keys(
    reward=("trucks", "payout"), value=("trucks", "worth"), done="team_over", terminated="team_over"
)
gae(batch)
