"""Real failures: api drift gym."""

import gymnasium as gym
import numpy as np
import torch
from diagnosis.programs.common import expects
from torch import nn
from torchrl.envs import GymWrapper


@expects("vector-info/autoreset", "autoreset_mode")
def next_step():
    GymWrapper(gym.vector.SyncVectorEnv([lambda: gym.make("CartPole-v1")] * 2)).rollout(3)


@expects("api/missing-name", "reset(seed")
def drift_seed():
    gym.make("CartPole-v1").seed(1)


@expects("api/reset-pair", "info")
def drift_reset():
    env = gym.make("CartPole-v1")
    state = env.reset()
    torch.from_numpy(state)


@expects("api/reset-pair", "info")
def drift_reset2():
    env = gym.make("CartPole-v1")
    state = env.reset()

    def act(s):
        return nn.Linear(4, 2)(torch.tensor(s, dtype=torch.float32))

    act(state)


@expects("api/env-protocol", "truncated")
def drift_oldenv():
    class OwnEnv(gym.Env):
        observation_space = gym.spaces.Box(0, 1, (2,))
        action_space = gym.spaces.Discrete(2)

        def reset(self, seed=None, options=None):
            return (np.zeros(2, "f"), {})

        def step(self, a):
            return (np.zeros(2, "f"), 0.0, False, {})

    GymWrapper(OwnEnv()).rollout(3)


@expects("api/env-protocol", "seed")
def drift_oldreset():
    class OwnEnv(gym.Env):
        observation_space = gym.spaces.Box(0, 1, (2,))
        action_space = gym.spaces.Discrete(2)

        def reset(self):
            return np.zeros(2, "f")

    gym.vector.SyncVectorEnv([OwnEnv] * 2).reset()


@expects("api/missing-name", "unwrapped")
def drift_wrap():
    gym.make("CartPole-v1").gravity


@expects("api/missing-name", "FrameStackObservation")
def drift_stack():
    gym.wrappers.FrameStack(gym.make("CartPole-v1"), 4)


@expects("api/missing-name", "make_vec")
def drift_vecmake():
    gym.vector.make("CartPole-v1", 2)


@expects("api/missing-argument", "observation_space")
def drift_trobs():
    gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda o: o)


@expects("api/stray-keyword", "render_mode")
def drift_render():
    e = gym.make("CartPole-v1")
    e.reset()
    e.render(mode="rgb_array")


@expects("api/retired", "Pendulum-v1")
def drift_ver():
    gym.make("Pendulum-v0")


@expects("vector-info/read", "DictInfoToList")
def drift_infos():
    envs = gym.make_vec("CartPole-v1", 2, vectorization_mode="sync")
    envs.reset()
    o, r, t, u, infos = envs.step(np.array([0, 0]))
    infos[0]


@expects("api/env-protocol", "info")
def drift_unpack_reset():
    env = gym.make("CartPole-v1")
    a, b, c, d = env.reset()


@expects("vector-info/autoreset", "final_info")
def drift_final_info():
    envs = gym.make_vec("CartPole-v1", 2, vectorization_mode="sync")
    infos = envs.reset()[1]
    infos["final_info"]


@expects("api/reset-pair", "state", "obs, info")
def reset_pair_as_an_array():
    state = gym.make("CartPole-v1").reset()
    state.reshape(1, -1)
