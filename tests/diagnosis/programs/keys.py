"""Real failures: keys."""

import torch
from diagnosis.programs.common import (
    Gauge,
    actor_and_critic,
    expects,
    rows_of,
)
from tensordict import TensorDict, lazy_stack
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn
from torch.utils.data import DataLoader
from torchrl.collectors import Collector
from torchrl.envs import CatTensors, GymEnv, ObservationNorm, TransformedEnv
from torchrl.modules import (
    MLP,
    LSTMModule,
    ProbabilisticActor,
    QValueActor,
    TanhNormal,
    ValueOperator,
    set_recurrent_mode,
)
from torchrl.objectives import ClipPPOLoss, DDPGLoss, DQNLoss
from torchrl.objectives.value import GAE


@expects("sample/unlike-samples", "depth", entry=1)
def key_collate():
    rows = [{"x": torch.rand(2), "depth": torch.rand(1)} for n in range(4)]
    del rows[1]["depth"]
    next(iter(DataLoader(rows, batch_size=4)))


@expects("key/missing", "next")
def key_next():
    r = GymEnv("Pendulum-v1").rollout(3)
    r["reward"]


@expects("key/missing", "lidar_scan")
def key_in():
    TensorDictModule(nn.Linear(3, 1), ["lidar"], ["y"])(rows_of(2, lidar_scan=torch.rand(2, 3)))


@expects("key/missing", "hidden")
def key_order():
    TensorDictSequential(
        TensorDictModule(nn.Linear(3, 1), ["hidden"], ["y"]),
        TensorDictModule(nn.Linear(3, 3), ["x"], ["hidden"]),
    )(rows_of(2, x=torch.rand(2, 3)))


@expects("key/missing", "bonus")
def key_get():
    td = rows_of(2, x=torch.rand(2))
    b = td.get("bonus")
    td["x"] + b


@expects("key/missing", "return_log_prob")
def key_logprob():
    a, c = actor_and_critic()
    r = GymEnv("CartPole-v1").rollout(5, a)
    ClipPPOLoss(a, c)(r)


@expects("key/missing", "payoff")
def key_gae():
    a, c = actor_and_critic()
    r = GymEnv("CartPole-v1").rollout(5, a)
    r.rename_key_(("next", "reward"), ("next", "payoff"))
    GAE(gamma=0.9, lmbda=0.9, value_network=c)(r)


@expects("key/missing", "gauge")
def key_transform():
    TransformedEnv(Gauge(), ObservationNorm(0, 1, in_keys=["observation"])).rollout(2)


@expects("key/missing", "gauge")
def key_cat():
    TransformedEnv(Gauge(), CatTensors(["gauge", "speed"], "v")).rollout(2)


@expects("key/missing", "zz")
def key_select():
    rows_of(x=torch.rand(2)).select("x", "zz")


@expects("rollout/unlike-steps", "bonus", entry=1)
def key_lazy():
    s = lazy_stack(
        [
            rows_of(x=torch.rand(2), bonus=torch.rand(1)),
            rows_of(x=torch.rand(2)),
            rows_of(x=torch.rand(2), bonus=torch.rand(1)),
        ]
    )
    s["bonus"]


@expects("key/unwritten-value", "action_value")
def key_dqn():
    r = GymEnv("CartPole-v1").rollout(5)
    DQNLoss(TensorDictModule(nn.Linear(4, 2), ["observation"], ["qs"]), action_space="one_hot")(r)


@expects("key/module-signature", "mu")
def key_dist():
    ProbabilisticActor(
        TensorDictModule(lambda x: (x, x.exp()), ["x"], ["mu", "sigma"]),
        in_keys=["mu", "sigma"],
        distribution_class=TanhNormal,
    )(rows_of(2, x=torch.rand(2, 1)))


@expects("key/module-signature", "in_keys")
def in_count():
    TensorDictModule(nn.Linear(3, 1), ["obs", "action"], ["q"])(
        rows_of(2, obs=torch.rand(2, 2), action=torch.rand(2, 1))
    )


@expects("key/module-signature", "out_keys")
def out_few():
    TensorDictModule(nn.Linear(3, 2), ["obs"], ["loc", "scale"])(rows_of(2, obs=torch.rand(2, 3)))


@expects("operand/failed-check", "batch_size")
def gae_nobatch():
    a, c = actor_and_critic()
    r = GymEnv("CartPole-v1").rollout(5, a)
    flat = TensorDict(r.to_dict())
    GAE(gamma=0.9, lmbda=0.9, value_network=c)(flat)


@expects("operand/failed-check", "batch")
def lstm_mod():
    m = LSTMModule(input_size=3, hidden_size=4, in_key="o", out_key="h")
    with set_recurrent_mode(True):
        m(rows_of(o=torch.rand(3), is_init=torch.ones(1).bool()))


@expects("broadcast/unlike-shapes", "action")
def dqn_cat():
    r = GymEnv("CartPole-v1", categorical_action_encoding=True).rollout(5)
    DQNLoss(
        QValueActor(nn.Linear(4, 2), in_keys=["observation"], action_space="one_hot"),
        action_space="one_hot",
    )(r)


@expects("broadcast/unlike-shapes", "action")
def dqn_onehot():
    r = GymEnv("CartPole-v1").rollout(5)
    DQNLoss(
        QValueActor(nn.Linear(4, 2), in_keys=["observation"], action_space="categorical"),
        action_space="categorical",
    )(r)


@expects("key/missing", "episode_reward")
def reward_sum():
    r = GymEnv("CartPole-v1").rollout(3)
    r["next", "episode_reward"]


@expects("operand/failed-check", "value_target")
def ppo_adv():
    a, c = actor_and_critic(return_log_prob=True)
    r = GymEnv("CartPole-v1").rollout(5, a).detach()
    r["advantage"] = torch.rand(5, 3)
    r["value_target"] = torch.rand(5, 2)
    ClipPPOLoss(a, c)(r)


@expects("key/missing", "next")
def sac_key():
    r = GymEnv("Pendulum-v1").rollout(5)
    del r["next", "observation"]
    DDPGLoss(
        TensorDictModule(nn.Linear(3, 1), ["observation"], ["action"]),
        ValueOperator(MLP(4, 1), in_keys=["observation", "action"]),
    )(r)


@expects("key/missing", "qq")
def q_outkey():
    r = GymEnv("Pendulum-v1").rollout(5)
    DDPGLoss(
        TensorDictModule(nn.Linear(3, 1), ["observation"], ["action"]),
        TensorDictModule(MLP(4, 1), ["observation", "action"], ["qq"]),
    )(r)


@expects("key/unwritten-value", "vv")
def ppo_valkey():
    a, c = actor_and_critic(return_log_prob=True)
    r = GymEnv("CartPole-v1").rollout(5, a).detach()
    ClipPPOLoss(a, TensorDictModule(nn.Linear(4, 1), ["observation"], ["vv"]))(r)


@expects("key/missing", "lidar", "gauge")
def coll_key():
    for b in Collector(
        Gauge(),
        TensorDictModule(nn.Linear(3, 2), ["lidar"], ["action"]),
        frames_per_batch=3,
        total_frames=3,
    ):
        pass


@expects("key/missing", "agents")
def dotted():
    TensorDict({"agents": {"obs": torch.rand(2)}})["agents.obs"]


@expects("key/missing", "obs")
def leaf_nested():
    TensorDict(obs=torch.rand(2))["obs", "pos"]


@expects("key/missing", "fresh")
def set_missing():
    rows_of(2, x=torch.rand(2)).set_("fresh", torch.rand(2))


@expects("key/unlike-sets", "fresh")
def update_missing():
    rows_of(2, x=torch.rand(2)).update_(rows_of(2, fresh=torch.rand(2)))


@expects("key/unlike-sets", "bias_term")
def td_add():
    rows_of(2, x=torch.rand(2), bias_term=torch.rand(2)) + rows_of(2, x=torch.rand(2))


@expects("key/missing", "counter")
def step_state():
    class Variant(Gauge):
        def _step(self, td):
            td["counter"]

    Variant().rollout(2)


@expects("key/missing", "done")
def split_traj():
    from torchrl.collectors.utils import split_trajectories

    split_trajectories(rows_of(4, x=torch.rand(4)))


@expects("sample/missing-key", '`"depth"` is present in entry 1', entry=1, lesson="odd_sample")
def key_that_one_row_has():
    rows = [
        {"x": torch.zeros(2)},
        {"x": torch.zeros(2), "depth": torch.ones(1)},
        {"x": torch.ones(2)},
    ]
    [row["depth"] for row in rows]
