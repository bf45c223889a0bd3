import torch
from tensordict import TensorDict


def record(t):
    where = "meta" if t == 3 else "cpu"
    return TensorDict(
        pole_angle=torch.rand(2), cutoff_flag=torch.zeros(1, dtype=torch.bool, device=where)
    )


steps = [record(t) for t in range(5)]
episode = torch.stack(steps)
