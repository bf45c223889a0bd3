import random

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from tensordict import TensorDict
from torchrl.data import Composite, NonTensor, Unbounded
from torchrl.envs import (
    CatFrames,
    EnvBase,
    GymEnv,
    GymWrapper,
    InitTracker,
    PendulumEnv,
    RewardSum,
    SerialEnv,
    StepCounter,
    check_env_specs,
)

from tdtutor import check_env

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LENGTH = 6


class Tank(EnvBase):
    """Six-step episodes. `emit(env)` gives the leaves under "gauges"."""

    def __init__(self, emit, batch_size=()):
        super().__init__(batch_size=batch_size)
        gauges = Composite(level=Unbounded(batch_size), shape=batch_size)
        self.observation_spec = Composite(gauges=gauges, shape=batch_size)
        self.action_spec = Unbounded((*batch_size, 1))
        self.reward_spec = Unbounded((*batch_size, 1))
        self.emit, self.episode, self.buffer = emit, 0, torch.zeros(batch_size)

    def _reset(self, tensordict):
        self.t, self.episode = 0, self.episode + 1
        return TensorDict({"gauges": self.emit(self)}, self.batch_size)

    def _step(self, tensordict):
        self.t += 1
        done = torch.full((*self.batch_size, 1), self.t == LENGTH)
        leaves = {"gauges": self.emit(self), "reward": done.float(), "done": done}
        return TensorDict(leaves, self.batch_size)

    def _set_seed(self, seed):
        torch.manual_seed(seed)


class Pond(gym.Env):
    observation_space = gym.spaces.Dict(
        depth=gym.spaces.Box(-np.inf, np.inf, (2,)), gate=gym.spaces.Discrete(2)
    )
    action_space = gym.spaces.Discrete(2)

    def __init__(self, depth):
        self.depth, self.episode, self.buffer = depth, 0, np.zeros(2, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.episode = 0, 1 if seed is not None else self.episode + 1
        return {"depth": self.depth(self), "gate": 0}, {}

    def step(self, action):
        self.t += 1
        info = {"total": 1.0} if self.t == LENGTH else {}
        return {"depth": self.depth(self), "gate": action}, 0, self.t == LENGTH, False, info


def steady(env):
    return {"level": torch.rand(env.batch_size)}


def grows_at_the_end(env):
    return {"level": torch.zeros(*env.batch_size, 1) if env.t == LENGTH else env.buffer}


def shared_array(env):
    env.buffer += 1
    return env.buffer


def short_after_an_end(env):
    return np.zeros(1 if env.t == 0 and env.episode > 1 else 2, np.float32)


def test_finds_the_last_step_that_check_env_specs_never_reaches():
    check_env_specs(Tank(grows_at_the_end))
    result = check_env(Tank(grows_at_the_end), steps=20)
    (finding,) = result.findings
    assert (finding.key, finding.step) == (("gauges", "level"), LENGTH)
    assert (finding.expected, finding.actual, finding.lesson) == ("[]", "[1]", "collector_stacking")
    assert "only on a step that ends an episode" in finding.cause
    for view in (repr(result), result._repr_mimebundle_()["text/html"]):
        assert "20 steps and 3 episode ends" in view


@pytest.mark.parametrize("batch_size", [(), (3,), (2, 2)])
@pytest.mark.parametrize(
    ("emit", "name", "step", "actual"),
    [
        (lambda e: {"level": e.buffer.double() if e.t == 4 else e.buffer}, "level", 4, "float64"),
        (lambda e: {} if e.t == 5 else steady(e), "level", 5, "missing"),
        (lambda e: {} if (e.t, e.episode) == (0, 3) else steady(e), "level", 12, "missing"),
        (lambda e: steady(e) | ({"leak": e.buffer} if e.t == 2 else {}), "leak", 2, "present"),
        (lambda e: {"level": e.buffer.add_(1)}, "level", 1, "a buffer shared between steps"),
    ],
)
def test_names_key_and_step_once(emit, name, step, actual, batch_size):
    (finding,) = check_env(Tank(emit, batch_size), steps=20).findings
    assert (finding.key, finding.step, finding.actual) == (("gauges", name), step, actual)


def test_a_shape_that_is_always_wrong_points_at_the_spec():
    (finding,) = check_env(Tank(lambda e: {"level": torch.zeros(2)}), steps=8).findings
    assert (finding.step, finding.lesson) == (0, "env_specs")


def test_buffers_that_take_turns():
    ring = torch.zeros(5)
    (finding,) = check_env(Tank(lambda e: {"level": ring[e.t % 5].add_(1)}), steps=8).findings
    assert (finding.step, finding.lesson) == (5, "aliasing")


@pytest.mark.parametrize(
    "wrap", [lambda make: make().append_transform(StepCounter()), lambda make: SerialEnv(2, make)]
)
def test_sees_through_transforms_and_batches(wrap):
    def emit(env):
        return {"level": torch.zeros(3 if env.t == LENGTH else ())}

    (finding,) = check_env(wrap(lambda: Tank(emit)), steps=10).findings
    assert (finding.key, finding.step) == (("gauges", "level"), LENGTH)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda make: make(),
        lambda make: GymWrapper(make()),
        lambda make: SyncVectorEnv([make] * 2),
    ],
)
def test_gymnasium_reset_after_an_end(wrap):
    def depth(env):
        return np.zeros(3 if env.t == 0 and env.episode > 1 else 2, np.float32)

    finding, *_ = check_env(wrap(lambda: Pond(depth)), steps=10).findings
    assert (finding.key, finding.step, finding.actual) == ("depth", LENGTH, "[3]")


@pytest.mark.parametrize(
    ("depth", "lesson"),
    [
        (shared_array, "aliasing"),
        (lambda e: np.zeros(2), "env_specs"),
        (short_after_an_end, "collector_stacking"),
    ],
)
def test_gymnasium_drift(depth, lesson):
    (finding,) = check_env(Pond(depth), steps=10).findings
    assert (finding.key, finding.lesson) == ("depth", lesson)


def test_a_numpy_buffer_behind_a_torchrl_wrapper():
    env = GymWrapper(Pond(shared_array))
    assert env.rollout(3)["next", "depth"].unique().numel() == 1
    assert [finding.lesson for finding in check_env(env, steps=4).findings] == ["aliasing"]


def test_a_dict_that_is_refilled():
    class Refilled(gym.ObservationWrapper):
        latest = {}

        def observation(self, observation):
            self.latest.update(observation)
            return self.latest

    env = Refilled(Pond(lambda e: np.full(2, e.t, np.float32)))
    assert "same container" in check_env(env, steps=4).findings[0].cause


def test_the_old_gym_protocol():
    class Old(Pond):
        def step(self, action):
            return super().step(action)[:4]

    (finding,) = check_env(Old(lambda e: e.buffer)).findings
    assert "returns 4 values" in finding.cause and finding.step == 1


def labelled_tank():
    env = Tank(lambda e: steady(e) | {"label": f"t{e.t}", "trail": torch.zeros(e.t + 1)})
    gauges = Composite(level=Unbounded(()), label=NonTensor(), trail=Unbounded((-1,)))
    env.observation_spec = Composite(gauges=gauges)
    return env


def cartpoles(mode):
    return SyncVectorEnv([lambda: gym.make("CartPole-v1")] * 2, autoreset_mode=mode)


def transformed_cartpole():
    env = GymEnv("CartPole-v1")
    frames = CatFrames(2, dim=-1, in_keys=["observation"])
    for transform in (StepCounter(), RewardSum(), InitTracker(), frames):
        env = env.append_transform(transform)
    return env


@pytest.mark.parametrize(
    "make",
    [
        lambda: GymEnv("CartPole-v1"),
        lambda: GymEnv("Pendulum-v1", max_episode_steps=20),
        lambda: gym.make("CartPole-v1"),
        lambda: gym.make("Pendulum-v1", max_episode_steps=20),
        lambda: gym.make("Blackjack-v1"),
        lambda: gym.make("Taxi-v4", max_episode_steps=20),
        lambda: SerialEnv(2, lambda: GymEnv("CartPole-v1")),
        lambda: SerialEnv(2, lambda: GymEnv("CartPole-v1")).append_transform(RewardSum()),
        lambda: GymWrapper(cartpoles(AutoresetMode.SAME_STEP)),
        lambda: PendulumEnv().append_transform(StepCounter(20)),
        *(lambda mode=mode: cartpoles(mode) for mode in AutoresetMode),
        lambda: Pond(lambda e: e.buffer),
        transformed_cartpole,
        labelled_tank,
    ],
)
def test_silent_on_correct_envs(make):
    result = check_env(make(), steps=80)
    assert result.findings == []
    assert result.steps == 80 and result.episode_ends >= 2


def test_by_default_it_goes_on_until_episodes_have_ended():
    result = check_env(gym.make("Pendulum-v1"))
    assert (result.findings, result.steps, result.episode_ends) == ([], 600, 3)


def test_says_when_no_episode_ended():
    assert "no episode ended" in repr(check_env(Tank(grows_at_the_end), steps=3))


def test_an_env_that_raises_is_never_clean():
    result = check_env(Tank(lambda e: {"level": torch.tensor(1 / (3 - e.t))}))
    (finding,) = result.findings
    assert finding.step == 3 and "3 - e.t" in finding.line.text
    assert "raised ZeroDivisionError at step 3" in repr(result)


def test_keeps_the_random_state_and_gives_the_same_text():
    def emit(env):
        return {"level": torch.zeros(int(random.random() + np.random.rand() + torch.rand(())))}

    def draws(between):
        torch.manual_seed(1), np.random.seed(1), random.seed(1)
        between()
        return torch.rand(()).item(), np.random.rand(), random.random()

    assert draws(lambda: check_env(Tank(emit), steps=9)) == draws(lambda: None)
    assert repr(check_env(Tank(emit), steps=9)) == repr(check_env(Tank(emit), steps=9))


@pytest.mark.parametrize(
    ("env", "advice"), [("CartPole-v1", "Build it"), (Tank, "Call it"), (None, "NoneType")]
)
def test_refuses_what_is_not_an_env(env, advice):
    with pytest.raises(TypeError, match=advice):
        check_env(env)


@pytest.mark.parametrize("steps", [0, -1, 2.5, "9", True])
def test_refuses_bad_steps(steps):
    with pytest.raises((TypeError, ValueError), match="steps must be"):
        check_env(Tank(steady), steps=steps)


@pytest.mark.parametrize(("bad", "actual"), [(np.nan, "NaN"), (np.inf, "an infinity")])
def test_the_first_value_that_is_not_finite(bad, actual):
    class Paying(Pond):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, bad if self.t >= 4 else 0.0, *rest

    [finding] = check_env(Paying(lambda env: np.zeros(2, np.float32))).findings
    assert (finding.key, finding.step, finding.actual) == ("reward", 4, actual)
    [finding] = check_env(Tank(lambda e: {"level": e.buffer + (bad if e.t == 2 else 0)})).findings
    assert (finding.key, finding.step, finding.rule) == (("gauges", "level"), 2, "nan/env")


def test_values_outside_their_bounds():
    class Shallow(Pond):
        observation_space = gym.spaces.Dict(
            depth=gym.spaces.Box(0, 4, (2,)), gate=gym.spaces.Discrete(2)
        )

    def make():
        return Shallow(lambda env: np.full(2, env.t, np.float32))

    for env in (make(), GymWrapper(make()), SyncVectorEnv([make] * 2)):
        [finding] = check_env(env).findings
        assert (finding.key, finding.step, finding.expected) == ("depth", 5, "from 0 to 4")


def test_float64_is_not_mended_by_declaring_it():
    [finding] = check_env(Pond(lambda env: np.zeros(2))).findings
    assert finding.fix == "Build `depth` as float32 in the env."


def seeded_pond(seed, draws_at):
    generator = np.random.default_rng(seed)
    return Pond(lambda env: np.float32(generator.normal(size=2) * draws_at(env.t)))


def seeded_cart(seed):
    env = gym.make("CartPole-v1")
    env.reset(seed=seed)
    return env


@pytest.mark.parametrize(
    "make",
    [
        seeded_cart,
        lambda seed: seeded_pond(seed, lambda t: t == 0),
        lambda seed: seeded_pond(seed, lambda t: t > 0),
    ],
)
@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_sub_envs_with_one_seed(make, mode):
    def check(seeds):
        return check_env(SyncVectorEnv([lambda n=n: make(n) for n in seeds], autoreset_mode=mode))

    assert [finding.rule for finding in check([0, 0, 0, 0]).findings] == ["env/lockstep"]
    assert check([0, 1, 2, 3]).findings == []


def test_torchrl_sub_envs_with_one_seed():
    def check(seeds):
        makers = [lambda n=n: GymWrapper(seeded_pond(n, lambda t: t == 0)) for n in seeds]
        return [finding.rule for finding in check_env(SerialEnv(2, makers), steps=30).findings]

    assert (check([5, 5]), check([5, 6])) == (["env/lockstep"], [])
