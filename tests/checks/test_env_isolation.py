import gymnasium as gym
import numpy as np
import pytest
import torch
from tensordict import TensorDict
from torchrl.data import Bounded, Composite, Unbounded
from torchrl.envs import EnvBase, TransformedEnv, VecNormV2

from tdtutor import check_env

pytestmark = pytest.mark.usefixtures("nothing_compiled")


class Carts(EnvBase):
    def __init__(self, cost):
        super().__init__(batch_size=[5])
        self.observation_spec = Composite(speed=Unbounded((5, 1)), shape=(5,))
        self.action_spec, self.reward_spec = Bounded(-1, 1, (5, 1)), Unbounded((5, 1))
        self.cost, self.place, self.landmarks = cost, torch.zeros(5, 1), torch.rand(5, 1)

    def _reset(self, td):
        return TensorDict(speed=torch.randn(5, 1), batch_size=[5])

    def _step(self, td):
        reward = -td["action"].square() - self.cost(self, td["speed"])
        speed = td["speed"] + td["action"]
        self.place = self.place + speed
        return TensorDict(speed=speed, reward=reward, done=torch.rand(5, 1) < 0.1, batch_size=[5])

    def _set_seed(self, seed):
        torch.manual_seed(seed)


@pytest.mark.parametrize(
    "cost",
    [
        lambda env, speed: speed.norm(),
        lambda env, speed: speed.abs().mean(),
        lambda env, speed: env.place.roll(1, 0),
    ],
)
def test_a_reward_that_reads_the_other_sub_envs(cost):
    [finding] = check_env(Carts(cost), steps=10).findings
    assert finding.rule == "axis/sub-envs-mix"
    assert finding.cause.startswith("Sub-env 0 and sub-env")
    assert "lambda env, speed" in finding.origin.text


def test_shared_constants_and_running_statistics_are_no_leak():
    env = Carts(lambda env, speed: (env.place - env.landmarks.T).abs().amin(1, keepdim=True))
    checked = check_env(TransformedEnv(env, VecNormV2(["speed"], reduce_batch_dims=True)), steps=10)
    assert not checked.findings
    assert "reach each other" not in repr(checked)


def test_a_step_through_numpy_is_not_judged():
    checked = check_env(Carts(lambda env, speed: torch.from_numpy(speed.numpy())), steps=10)
    assert "Not judged: whether sub-envs reach each other" in repr(checked)


class Sliders(gym.vector.VectorEnv):
    metadata = {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}

    def __init__(self, axis):
        self.num_envs, self.axis = 3, axis
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (3, 2), np.float64)
        self.action_space = gym.spaces.Box(-1, 1, (3, 2), np.float64)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.random((3, 2))
        return self.place, {}

    def step(self, action):
        self.place = self.place + action
        reward = -np.ones(3) * np.linalg.norm(self.place, axis=self.axis)
        return self.place, reward, np.zeros(3, bool), np.zeros(3, bool), {}


@pytest.mark.parametrize(("axis", "keys"), [(None, ["reward"]), (1, [])])
def test_a_gymnasium_vector_env(axis, keys):
    assert [finding.key for finding in check_env(Sliders(axis), steps=5).findings] == keys
