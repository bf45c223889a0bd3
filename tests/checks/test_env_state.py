"""An env goes on after `check_env` as its twin does without it."""

import random
from itertools import count
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from torchrl import envs

from tdtutor import check_env
from tdtutor.checks.seeding import seeded


class Walk(gym.Env):
    """Keeps its own generators, and a view of its state."""

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (2,)), gym.spaces.Discrete(2)

    def __init__(self):
        self.noise = SimpleNamespace(python=random.Random(1), torch=torch.Generator())
        self.state, self.drift = np.zeros(2, np.float32), torch.zeros(1).expand(3)
        self.first = self.state[:1]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state[:] = self.np_random.random(2)
        return self.state.copy(), {}

    def step(self, action):
        self.drift[0] += torch.rand((), generator=self.noise.torch)
        self.first += self.noise.python.random() + self.drift[2].item()
        return self.state.copy(), 0.0, bool(self.state[0] > 50), False, {}


def cart():
    return gym.make("CartPole-v1")


@pytest.mark.parametrize(
    "make",
    [
        cart,
        Walk,
        lambda: gym.wrappers.NormalizeObservation(gym.wrappers.FrameStackObservation(cart(), 2)),
        lambda: gym.make_vec("CartPole-v1", 2),
        lambda: gym.make_vec("CartPole-v1", 2, vectorization_mode="sync"),
    ],
)
def test_a_gymnasium_env_is_as_it_was_in_the_middle_of_an_episode(make):
    def run(between):
        env = make()
        env.reset(seed=123), env.action_space.seed(5)
        env.step(env.action_space.sample())
        between(env)
        steps = [env.step(env.action_space.sample())[0].tolist() for _ in range(3)]
        return env.np_random_seed, steps, env.reset()[0].tolist()

    def check(env):
        found = check_env(env, steps=60)
        assert found.findings == [] and "reset the env" not in repr(found)

    assert run(check) == run(id)


def test_an_env_that_had_no_seed_is_not_left_with_ours():
    starts = set()
    for _ in range(2):
        check_env(env := cart(), steps=5)
        starts.add(env.reset()[0].tobytes())
    assert len(starts) == 2


@pytest.mark.parametrize(
    "make",
    [
        envs.PendulumEnv,
        lambda: envs.GymEnv("CartPole-v1").append_transform(envs.StepCounter(7)),
        lambda: envs.PendulumEnv().append_transform(envs.VecNormV2(in_keys=["th"])),
        lambda: envs.SerialEnv(2, lambda: envs.GymEnv("CartPole-v1")),
    ],
)
def test_a_torchrl_env_keeps_its_seed_and_statistics(make):
    def run(between):
        env = make()
        env.set_seed(123)
        env.reset()
        between(env)
        torch.manual_seed(0)
        return env.rollout(20, break_when_any_done=False)

    def check(env):
        assert "reset the env" not in repr(check_env(env, steps=30))

    assert (run(check) == run(id)).all()


@pytest.mark.parametrize("resets", [0, 2])
def test_the_workers_of_an_async_env_keep_their_generators(resets):
    def run(between):
        env = gym.make_vec("CartPole-v1", 2, vectorization_mode="async")
        try:
            env.reset(seed=123)
            for _ in range(resets):
                env.reset()
            between(env)
            return resets or env.np_random_seed, env.reset()[0].tolist()
        finally:
            env.close()

    assert run(lambda env: check_env(env, steps=40)) == run(id)


def test_a_batched_env_that_had_not_started_starts_again():
    env = envs.SerialEnv(2, envs.PendulumEnv)
    assert check_env(env, steps=3).findings == [] and env.is_closed
    assert env.rollout(3).shape == (2, 3)


def test_state_out_of_reach_is_named_and_the_seed_stays():
    env, twin = Walk(), Walk()
    env.simulator = count()
    env.reset(seed=123), twin.reset(seed=123)
    assert "`Walk` has state that could not be saved" in repr(check_env(env, steps=60))
    assert env.np_random_seed == 123 and env.reset()[0].tolist() == twin.reset()[0].tolist()


def test_an_all_clear_on_a_batch_says_that_it_did_not_see_the_sub_envs():
    batch = gym.make_vec("CartPole-v1", 2, vectorization_mode="sync")
    wrapped = gym.wrappers.vector.RecordEpisodeStatistics(batch)
    assert "Not judged: the sub-envs' own dtypes" in repr(check_env(wrapped, steps=3))
    assert "Not judged" not in repr(check_env(cart(), steps=3))


def test_an_error_of_ours_is_not_blamed_on_the_env(monkeypatch):
    monkeypatch.setattr("tdtutor.checks.env.values.Values.see", lambda *_: np.no_such_name)
    found = check_env(cart(), steps=30)
    assert (found.findings, found.steps) == ([], 30)
    assert "Not judged from the first reset on: values" in repr(found)


@pytest.mark.parametrize("name", ["mps", "xpu", "cuda"])
def test_an_accelerator_is_seeded_and_put_back(monkeypatch, name):
    states = [123]
    stand_ins = {
        "is_initialized": lambda: True,
        "device_count": lambda: 1,
        "get_rng_state": states.__getitem__,
        "set_rng_state": lambda state, index: states.__setitem__(index, state),
        "manual_seed" + "_all" * (name != "mps"): lambda seed: states.__setitem__(0, seed),
    }
    for function, stand_in in stand_ins.items():
        monkeypatch.setattr(getattr(torch, name), function, stand_in, raising=False)
    with seeded():
        assert states == [0]
    assert states == [123]
