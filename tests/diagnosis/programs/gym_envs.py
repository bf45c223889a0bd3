"""Real failures: gym envs."""

import gymnasium as gym
import numpy as np
import torch
from diagnosis.programs.common import expects
from torchrl.envs import GymWrapper, default_info_dict_reader


@expects("spec/value", "action_space")
def gym_action():
    env = gym.make("CartPole-v1")
    env.reset()
    env.step(np.array([1]))


@expects("spec/sub-env-spaces", "observation_space", entry=1)
def vec_spaces():
    gym.vector.SyncVectorEnv([lambda: gym.make("CartPole-v1"), lambda: gym.make("Acrobot-v1")])


@expects("spec/declaration", "fuel")
def info_reader():
    class OwnEnv(gym.Wrapper):
        def reset(self, **k):
            return (self.env.reset(**k)[0], {"fuel": 10.0})

        def step(self, a):
            return (*self.env.step(a)[:4], {"fuel": 9.0})

    v = gym.vector.SyncVectorEnv(
        [lambda: OwnEnv(gym.make("CartPole-v1"))] * 2,
        autoreset_mode=gym.vector.AutoresetMode.SAME_STEP,
    )
    env = GymWrapper(v)
    env.set_info_dict_reader(default_info_dict_reader(["fuel"]))
    env.rollout(3)


@expects("spec/sub-env-output", "compass")
def gym_dictkey():
    class OwnEnv(gym.Env):
        observation_space = gym.spaces.Dict(
            pos=gym.spaces.Box(0, 1, (2,)), compass=gym.spaces.Box(0, 1, (2,))
        )
        action_space = gym.spaces.Discrete(2)

        def reset(self, seed=None, options=None):
            return ({"pos": np.zeros(2, "f")}, {})

    gym.vector.SyncVectorEnv([OwnEnv] * 2).reset()


@expects("key/missing", "compass")
def gym_extra():
    class OwnEnv(gym.Env):
        observation_space = gym.spaces.Dict(pos=gym.spaces.Box(0, 1, (2,)))
        action_space = gym.spaces.Discrete(2)

        def reset(self, seed=None, options=None):
            return ({"pos": np.zeros(2, "f"), "compass": np.zeros(2, "f")}, {})

        def step(self, a):
            return (self.reset()[0], 0.0, False, False, {})

    GymWrapper(OwnEnv()).rollout(2)


@expects("spec/sub-env-output", "observation_space")
def gym_box():
    class OwnEnv(gym.Env):
        observation_space = gym.spaces.Box(0, 1, (2,))
        action_space = gym.spaces.Discrete(2)

        def reset(self, seed=None, options=None):
            return (np.zeros(3, "f"), {})

    gym.vector.SyncVectorEnv([OwnEnv] * 2).reset()


@expects("spec/env-data", "pos", "float64")
def gym_check():
    from gymnasium.utils.env_checker import check_env

    class OwnEnv(gym.Env):
        observation_space = gym.spaces.Dict(pos=gym.spaces.Box(0, 1, (2,)))
        action_space = gym.spaces.Discrete(2)

        def reset(self, seed=None, options=None):
            super().reset(seed=seed)
            return ({"pos": np.zeros(2)}, {})

    check_env(OwnEnv())


@expects("spec/sub-env-output", "reward")
def gym_reward():
    class OwnEnv(gym.Env):
        observation_space = gym.spaces.Box(0, 1, (2,))
        action_space = gym.spaces.Discrete(2)

        def reset(self, seed=None, options=None):
            return (np.zeros(2, "f"), {})

        def step(self, a):
            return (self.reset()[0], np.zeros(2), False, False, {})

    v = gym.vector.SyncVectorEnv([OwnEnv] * 2)
    v.reset()
    v.step(np.array([0, 0]))


@expects("vector-info/uneven-value", "contacts")
def gym_info():
    class OwnEnv(gym.Env):
        observation_space = gym.spaces.Box(0, 1, (2,))
        action_space = gym.spaces.Discrete(2)

        def reset(self, seed=None, options=None):
            return (np.zeros(2, "f"), {"contacts": np.zeros(seed + 1)})

    v = gym.vector.SyncVectorEnv([OwnEnv] * 2)
    v.reset(seed=1)


@expects("spec/sub-env-output", "action_space")
def vec_actions():
    v = gym.make_vec("CartPole-v1", 3, vectorization_mode="sync")
    v.reset()
    v.step(np.array([0, 1]))


@expects("worker/env", "SyncVectorEnv")
def gym_async_worker():
    class OwnEnv(gym.Env):
        observation_space = gym.spaces.Box(0, 1, (2,))
        action_space = gym.spaces.Discrete(2)

        def reset(self, seed=None, options=None):
            return (np.zeros(3, "f"), {})

    gym.vector.AsyncVectorEnv([OwnEnv], context="fork").reset()


class Dial(gym.Env):
    def __init__(self, top=1.0, choices=2):
        self.observation_space = gym.spaces.Dict(heat=gym.spaces.Box(0, top, (2,)))
        self.action_space = gym.spaces.Discrete(choices)


@expects("spec/sub-env-spaces", "heat", "high", entry=0, key="heat", actual="5")
def sub_envs_with_other_bounds():
    gym.vector.SyncVectorEnv([lambda: Dial(top=5.0), Dial, Dial])


@expects("spec/sub-env-spaces", "action_space", entry=2)
def sub_envs_with_other_choices():
    gym.vector.SyncVectorEnv([Dial, Dial, lambda: Dial(choices=3)])


@expects("spec/value", "pushes", "action_space")
def actions_with_a_spare_axis():
    envs = gym.make_vec("CartPole-v1", 2, vectorization_mode="sync")
    envs.reset()
    pushes = np.zeros((2, 1), dtype=np.int64)
    envs.step(pushes)


@expects("spec/observation", "observation_space", "Shortened", "state", lesson="env_specs")
def wrapper_that_keeps_the_old_space():
    class Shortened(gym.ObservationWrapper):
        def observation(self, observation):
            return observation[:2]

    env = Shortened(gym.make("CartPole-v1"))
    memory = torch.zeros(5, *env.observation_space.shape)
    state, _ = env.reset()
    memory[0] = torch.as_tensor(state)


@expects("operand/layer-input", "in_features", lesson=None)
def network_that_ignores_a_true_space():
    env = gym.make("CartPole-v1")
    state, _ = env.reset()
    torch.nn.Linear(3, 2)(torch.as_tensor(state))


@expects("operand/layer-input", "[4, 1]", "column", lesson=None)
def observation_that_the_user_reshaped():
    env = gym.make("CartPole-v1")
    state, _ = env.reset()
    state = state[:, None]
    torch.nn.Linear(4, 2)(torch.as_tensor(state))


class Leaning(gym.Wrapper):
    def step(self, action):
        *step, _ = super().step(action)
        return *step, {"gap": 1.0} if step[0][2] > 0.05 else {}


def leaning_carts():
    envs = gym.vector.SyncVectorEnv([lambda: Leaning(gym.make("CartPole-v1"))] * 3)
    envs.reset(seed=0)
    return envs


def saved_infos():
    envs = leaning_carts()
    return [envs.step(np.zeros(3, int))[4] for _ in range(12)]


@expects("vector-info/read", '"_gap"', entry=0, lesson="async_info")
def saved_infos_in_a_comprehension():
    infos = saved_infos()
    [info["gap"] for info in infos]


@expects("vector-info/read", '"_gap"', entry=0, lesson="async_info")
def saved_infos_in_a_loop():
    infos = saved_infos()
    for info in infos:
        info["gap"].mean()


@expects("vector-info/read", '"_speed"', '"gap"', lesson="async_info")
def one_saved_info():
    info = saved_infos()[5]
    info["speed"]


@expects("vector-info/read", '"_gap"', lesson="async_info")
def info_taken_by_position():
    envs = leaning_carts()
    info = envs.step(np.zeros(3, int))[4]
    info["gap"]


@expects("vector-info/autoreset", '"final_obs"', "SAME_STEP", lesson="async_info")
def old_final_key_in_a_saved_info():
    info = saved_infos()[5]
    info["final_observation"]


def same_step_carts():
    mode = gym.vector.AutoresetMode.SAME_STEP
    envs = gym.vector.SyncVectorEnv([lambda: gym.make("CartPole-v1")] * 2, autoreset_mode=mode)
    envs.reset(seed=0)
    return envs


@expects("vector-info/autoreset", '"_final_info"', "episode ends", lesson="async_info")
def final_info_before_any_end():
    envs = same_step_carts()
    *_, info = envs.step(np.zeros(2, int))
    info["final_info"]


@expects("vector-info/autoreset", 'is called `"final_obs"`', lesson="async_info")
def old_final_key_in_same_step_mode():
    envs = same_step_carts()
    *_, info = envs.step(np.zeros(2, int))
    info["final_observation"]


@expects("spec/sub-env-output", "float32", "uint8", entry=0)
def floats_in_a_space_of_bytes():
    class Camera(gym.Env):
        observation_space = gym.spaces.Box(0, 255, (2,), np.uint8)
        action_space = gym.spaces.Discrete(2)

        def reset(self, seed=None, options=None):
            return np.zeros(2, "f"), {}

    gym.vector.SyncVectorEnv([Camera] * 2).reset()
