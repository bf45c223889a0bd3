"""Real failures: locks."""

import torch
from diagnosis.programs.common import Gauge, expects, rows_of
from tensordict import TensorDict, lazy_stack, tensorclass
from tensordict.nn import TensorDictModule
from torch import nn
from torchrl.data import Unbounded
from torchrl.envs import Transform, TransformedEnv


@expects("spec/locked", "extra")
def env_locked():
    e = Gauge()
    e.observation_spec["extra"] = Unbounded(1)


@expects("lock/tensordict", "extra")
def locked_memmap():
    td = rows_of(2, x=torch.rand(2)).memmap_()
    td["extra"] = torch.rand(2)


@expects("lock/tensordict", "stale")
def locked_del():
    td = rows_of(2, stale=torch.rand(2)).lock_()
    del td["stale"]


@expects("lock/tensordict", "y_hat")
def locked_mod():
    td = rows_of(2, x=torch.rand(2, 2)).share_memory_()
    TensorDictModule(nn.Linear(2, 2), ["x"], ["y_hat"])(td)


@expects("lock/tensordict", "fresh")
def locked_update():
    td = rows_of(2, x=torch.rand(2)).lock_()
    td.update({"fresh": torch.rand(2)})


@expects("lock/tensordict", "x")
def locked_rename():
    td = rows_of(2, x=torch.rand(2)).lock_()
    td.rename_key_("x", "y")


@expects("lock/tensordict", "extra_w")
def params_lock():
    p = TensorDict.from_module(nn.Linear(2, 2), lock=True)
    p["extra_w"] = torch.rand(2)


@expects("lock/tensordict", "x")
def tc_lock():
    @tensorclass
    class Variant:
        x: torch.Tensor

    b = Variant(x=torch.rand(2), batch_size=[2]).lock_()
    b.x = torch.rand(2)


@expects("lock/tensordict", "y")
def lazy_lock():
    s = lazy_stack([rows_of(x=torch.rand(2)), rows_of(x=torch.rand(2))]).lock_()
    s["y"] = torch.rand(2)


@expects("lock/tensordict", "junk")
def excl_lock():
    td = rows_of(2, junk=torch.rand(2)).lock_()
    td.exclude("junk", inplace=True)


@expects("lock/tensordict", "junk")
def pop_lock():
    td = rows_of(2, junk=torch.rand(2)).lock_()
    td.pop("junk")


@expects("spec/locked", "trip", "return `spec`", lesson="env_specs")
def transform_that_writes_to_its_parents_spec():
    class Odometer(Transform):
        def transform_observation_spec(self, spec):
            self.parent.observation_spec["trip"] = Unbounded(1)

    TransformedEnv(Gauge(), Odometer()).observation_spec
