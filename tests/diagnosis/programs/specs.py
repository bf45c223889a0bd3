"""Real failures: specs."""

import torch
from diagnosis.programs.common import Gauge, actor_and_critic, expects
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import nn
from torchrl.collectors import Collector
from torchrl.data import Bounded, Composite, Unbounded
from torchrl.envs import (
    CatTensors,
    GymEnv,
    ObservationNorm,
    SerialEnv,
    Transform,
    TransformedEnv,
    check_env_specs,
)
from torchrl.modules import SafeModule
from torchrl.objectives.value import GAE


@expects("rollout/unlike-steps", "gauge", entry=5)
def env_drift():
    class Variant(Gauge):
        def alter(self, o):
            if self.t == 6:
                o["gauge"] = torch.zeros(1, 3)
            return o

    for b in Collector(Variant(), frames_per_batch=30, total_frames=30):
        pass


@expects("ragged/unlike-lengths", "gauge", entry=5)
def env_lazy_read():
    class Variant(Gauge):
        def alter(self, o):
            if self.t == 6:
                o["gauge"] = torch.zeros(4)
            return o

    r = Variant().rollout(10)
    r["next", "gauge"]


@expects("rollout/unlike-steps", "traj_ids", "entry 6", entry=0)
def traj_ids():
    class C(Collector):
        def _update_traj_ids(self, out):
            super()._update_traj_ids(out)
            if out["next", "done"].any():
                d = self._carrier if hasattr(self, "_carrier") else self._shuttle
                d["collector", "traj_ids"] = d["collector", "traj_ids"].reshape(1)

    for b in C(Gauge(), frames_per_batch=30, total_frames=30):
        pass


@expects("rollout/unlike-steps", "surprise")
def env_extra():
    class Variant(Gauge):
        def alter(self, o):
            if self.t == 3:
                o["surprise"] = torch.zeros(1)
            return o

    check_env_specs(Variant())


@expects("spec/env-data", "surprise")
def env_extra2():
    class Variant(Gauge):
        def alter(self, o):
            return o.set("surprise", torch.zeros(1))

    check_env_specs(Variant())


@expects("rollout/unlike-steps", "gauge")
def env_omit():
    class Variant(Gauge):
        def alter(self, o):
            return o.exclude("gauge") if self.t == 4 else o

    for b in Collector(Variant(), frames_per_batch=10, total_frames=30):
        pass


@expects("spec/env-data", "reward")
def env_reward():
    class Variant(Gauge):
        def alter(self, o):
            return o.set("reward", torch.zeros(3))

    Variant().rollout(3)


@expects("spec/env-data", "gauge")
def env_bounds():
    e = Gauge()
    e.observation_spec = Composite(gauge=Bounded(1, 2, (3,)))
    check_env_specs(e)


@expects("operand/dtype", "done")
def env_done_dtype():
    class Variant(Gauge):
        def alter(self, o):
            return o.set("done", torch.zeros(1))

    Variant().rollout(3)


@expects("spec/declaration", "observation_spec")
def env_spec_bs():
    e = Gauge(batch_size=[4])
    e.observation_spec = Composite(gauge=Unbounded((4, 3)))


@expects("spec/declaration", "action_spec")
def env_action_bs():
    e = Gauge(batch_size=[4])
    e.action_spec = Unbounded((2,))


@expects("spec/declaration", "reward_spec")
def env_reward_spec():
    e = Gauge()
    e.reward_spec = Unbounded(())


@expects("batch-size/env", "batch_size")
def env_step_bs():
    e = SerialEnv(2, Gauge)
    e.reset()
    cmd = TensorDict(action=torch.zeros(2, 2))
    e.step(cmd)


@expects("batch-size/env", "batch_size")
def env_reset_bs():
    class Variant(Gauge):
        def _reset(self, td):
            return TensorDict(gauge=torch.zeros(4, 3))

    Variant(batch_size=[4]).rollout(2)


@expects("spec/value", "action_space")
def onehot_action():
    env = GymEnv("CartPole-v1")
    env.rollout(3, TensorDictModule(nn.Linear(4, 3), ["observation"], ["action"]))
    env.rollout(
        30, TensorDictModule(lambda o: torch.tensor([0, 0, 1]), ["observation"], ["action"])
    )


@expects("key/missing", "motor")
def policy_key():
    env = GymEnv("Pendulum-v1")
    env.rollout(3, TensorDictModule(nn.Linear(3, 1), ["observation"], ["motor"]))


@expects("ragged/unlike-lengths", "gauge")
def serial_hetero():
    def mk(n):
        e = Gauge()
        e.observation_spec = Composite(gauge=Unbounded((n,)))
        e._reset = lambda td, **k: TensorDict(gauge=torch.zeros(n))
        return e

    e = SerialEnv(3, [lambda: mk(3), lambda: mk(3), lambda: mk(4)])
    e.reset()["gauge"]


@expects("operand/dtype", "done", "float")
def dtype_gae():
    a, c = actor_and_critic()
    r = GymEnv("CartPole-v1").rollout(5, a)
    r["next", "done"] = r["next", "done"].float()
    r["next", "terminated"] = r["next", "done"]
    GAE(gamma=0.9, lmbda=0.9, value_network=c)(r)


@expects("rollout/unlike-steps", "wheel")
def cat_tensors():
    e = Gauge()
    e.observation_spec = Composite(gauge=Unbounded((3,)), wheel=Unbounded((2, 2)))
    e._reset = lambda td, **k: TensorDict(gauge=torch.zeros(3), wheel=torch.zeros(2, 2))
    TransformedEnv(e, CatTensors(["gauge", "wheel"], "v")).reset()


@expects("spec/declaration", "low")
def bounded_misuse():
    Bounded(low=torch.zeros(3), high=torch.ones(3), shape=(4,))


@expects("spec/declaration", "thrust")
def safe_spec():
    SafeModule(
        nn.Linear(3, 2),
        in_keys=["o"],
        out_keys=["thrust"],
        spec=Composite(action=Bounded(-1, 1, (2,))),
    )


@expects("spec/env-data", "gauge")
def transform_spec():
    class T(Transform):
        def _apply_transform(self, x):
            return x[:2]

        def _reset(self, a, b):
            return self._call(b)

    check_env_specs(TransformedEnv(Gauge(), T(in_keys=["gauge"], out_keys=["gauge"])))


@expects("spec/env-data", "gauge")
def transform_spec2():
    class T(Transform):
        def _apply_transform(self, x):
            return x[:2]

        def _reset(self, a, b):
            return self._call(b)

    SerialEnv(2, lambda: TransformedEnv(Gauge(), T(in_keys=["gauge"], out_keys=["gauge"]))).rollout(
        3
    )


@expects("spec/env-data", "action_spec")
def action_dim():
    class Variant(Gauge):
        def _step(self, td):
            torch.zeros(2) + td["action"]
            return super()._step(td)

    Variant().rollout(3, TensorDictModule(nn.Linear(3, 5), ["gauge"], ["action"]))


@expects("spec/value", "throttle")
def is_in():
    Composite(throttle=Bounded(0, 1, (2,))).assert_is_in(
        TensorDict(throttle=torch.tensor([0.0, 3.0]))
    )


@expects("spec/env-data", "done")
def done_spec():
    class Variant(Gauge):
        def alter(self, o):
            return o.set("done", torch.zeros(3).bool())

    Variant().rollout(3)


@expects("key/missing", "reward")
def ma_reward():
    class Variant(Gauge):
        def alter(self, o):
            return o.rename_key_("reward", "payoff")

    Variant().rollout(3)


@expects("key/module-signature", "gauge")
def coll_plain():
    for b in Collector(Gauge(), nn.Linear(4, 2), frames_per_batch=3, total_frames=3):
        pass


@expects("version/setup", "init_stats")
def init_stats():
    TransformedEnv(Gauge(), ObservationNorm(in_keys=["gauge"])).rollout(2)


@expects("spec/declaration", "gauge")
def spec_dev():
    Composite(gauge=Unbounded(3, device="meta"), device="cpu").set(
        "gauge", Unbounded(3, device="meta")
    )


@expects("operand/dtype", "gauge", "float64")
def serial_dtype():
    class Variant(Gauge):
        def alter(self, o):
            return o.set("gauge", torch.zeros(3).double())

    SerialEnv(2, Variant).rollout(3, TensorDictModule(nn.Linear(3, 2), ["gauge"], ["action"]))
    Variant().rollout(3, TensorDictModule(nn.Linear(3, 2), ["gauge"], ["action"]))


def advantages_from(network):
    ends = torch.zeros(2, 4, 1, dtype=torch.bool)
    after = {"x": torch.rand(2, 4, 3), "reward": ends.float(), "done": ends, "terminated": ends}
    critic = TensorDictModule(network, ["x"], ["state_value", "_"])
    batch = TensorDict({"x": torch.rand(2, 4, 3), "next": after}, [2, 4])
    GAE(gamma=0.9, lmbda=0.9, value_network=critic)(batch)


@expects("operand/vmap", "GRU", "deactivate_vmap=True")
def recurrent_critic_under_vmap():
    advantages_from(nn.GRU(3, 1, batch_first=True))


@expects("operand/vmap", "vmap", "`if`")
def branching_critic_under_vmap():
    def critic(x):
        if x.sum() > 0:
            x = -x
        return x[..., :1], x

    advantages_from(critic)


@expects("spec/env-data", "observation_spec", "shape=env.batch_size")
def composite_with_the_shape_of_its_leaf():
    class Variant(Gauge):
        def _reset(self, td):
            return self.observation_spec.rand()

    env = Variant()
    env.observation_spec = Composite(gauge=Unbounded(3), shape=(3,))
    env.rollout(2)


@expects("spec/env-data", "Doubled", "transform_observation_spec", key="gauge")
def transform_that_keeps_the_old_spec():
    class Doubled(Transform):
        def _apply_transform(self, value):
            return value.repeat(2)

        def _reset(self, td, after):
            return self._call(after)

    check_env_specs(TransformedEnv(Gauge(), Doubled(["gauge"], ["gauge"])))
