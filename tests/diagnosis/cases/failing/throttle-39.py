import torch
from torchrl.data import Bounded, Composite


def make_action_spec(n_motors):
    return Composite(
        motor_cmd=Bounded(minimum=-2.0, maximum=2.0, shape=(n_motors,), dtype=torch.float32)
    )


print(make_action_spec(3).rand())
