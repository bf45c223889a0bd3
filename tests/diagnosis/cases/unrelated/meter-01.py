import torch
from tensordict import TensorDict

batch = TensorDict(
    payout=torch.rand(8, 1), finished=torch.zeros(8, 1, dtype=torch.bool), batch_size=[8]
)
total = batch["payout"].sum().item()
n_episodes = int(batch["finished"].sum())
average = total / n_episodes
print(average)
