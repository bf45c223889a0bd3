import torch
from tensordict import TensorDict
from torchrl.data import Composite, Unbounded
from torchrl.envs import EnvBase


class Flock(EnvBase):
    def __init__(self):
        super().__init__(batch_size=[2])
        self.observation_spec = Composite(
            altitude=Unbounded((2, 1)), wing_sensor=Unbounded((2, 5)), shape=[2]
        )

    def _reset(self, tensordict):
        return TensorDict(
            {"altitude": torch.ones(2, 1), "wing_sensor": torch.rand(5)}, self.batch_size
        )

    def _step(self, tensordict):
        raise NotImplementedError

    def _set_seed(self, seed):
        pass


first = Flock().reset()
