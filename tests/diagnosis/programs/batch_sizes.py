"""Real failures: batch sizes."""

import torch
from diagnosis.programs.common import expects, rows_of
from tensordict import TensorDict, tensorclass
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn
from torchrl.data import OneHot
from torchrl.envs import ExplorationType, set_exploration_type
from torchrl.modules import EGreedyModule, MultiAgentMLP


@expects("batch-size/leaf", "returns")
def set_bs():
    batch = rows_of(8, x=torch.rand(8))
    batch["returns"] = torch.rand(7)


@expects("batch-size/leaf", "mask")
def assign_bs():
    batch = TensorDict(x=torch.rand(8, 2), mask=torch.rand(4))
    batch.batch_size = [8]


@expects("batch-size/leaf", "pos")
def nested_bs():
    TensorDict(
        {"agents": TensorDict(pos=torch.rand(3, 2), batch_size=[3]), "t": torch.rand(5)}, [5]
    )


@expects("batch-size/write", "extra")
def update_bs():
    batch = rows_of(8, x=torch.rand(8))
    extra = rows_of(4, y=torch.rand(4))
    batch.update(extra)


@expects("batch-size/write", "chunk")
def setitem_td():
    buf = rows_of(8, x=torch.rand(8, 2))
    chunk = rows_of(3, x=torch.rand(3, 2))
    buf[:4] = chunk


@expects("batch-size/write", "pose")
def setitem_leaf():
    buf = rows_of(8, pose=torch.rand(8, 2))
    buf[0] = rows_of(pose=torch.rand(3))


@expects("batch-size/write", "pose")
def set_inplace():
    buf = rows_of(8, pose=torch.rand(8, 2))
    buf.set_("pose", torch.rand(8, 3))


@expects("batch-size/axes", "roll")
def td_view():
    roll = rows_of(4, 5, x=torch.rand(4, 5, 2))
    roll.reshape(8, 3)


@expects("batch-size/axes", "keep")
def td_mask():
    roll = rows_of(4, 5, x=torch.rand(4, 5, 2))
    keep = torch.ones(4, 5, 1, dtype=torch.bool)
    roll[keep]


@expects("batch-size/axes", "roll", "batch_size")
def td_split():
    roll = TensorDict(x=torch.rand(4, 5, 2))
    roll.split(2)


@expects("batch-size/leaf", "pooled")
def mod_out_bs():
    TensorDictModule(lambda x: x.mean(0), ["x"], ["pooled"])(rows_of(4, x=torch.rand(4, 3)))


@expects("operand/failed-check", "crew_obs")
def ma_mlp():
    TensorDictModule(
        MultiAgentMLP(4, 2, n_agents=3, centralized=False, share_params=True), ["crew_obs"], ["y"]
    )(rows_of(5, crew_obs=torch.rand(5, 2, 4)))


@expects("batch-size/leaf", "label")
def tc_bs():
    @tensorclass
    class Variant:
        img: torch.Tensor
        label: torch.Tensor

    Variant(img=torch.rand(4, 2), label=torch.rand(3), batch_size=[4])


@expects("batch-size/leaf", "epoch_no")
def scalar_set():
    b = rows_of(4, x=torch.rand(4))
    b["epoch_no"] = 3


@expects("batch-size/leaf", "team")
def nested_set():
    b = rows_of(4, x=torch.rand(4))
    b["team", "score"] = torch.rand(3)


@expects("batch-size/axes", "batch_size", "table")
def td_iter():
    table = TensorDict(x=torch.rand(4))
    for row in table:
        pass


@expects("operand/failed-check", "action")
def egreedy():
    TensorDictSequential(
        TensorDictModule(nn.Linear(3, 4), ["o"], ["action"]), EGreedyModule(OneHot(3), eps_init=1.0)
    )
    with set_exploration_type(ExplorationType.RANDOM):
        TensorDictSequential(
            TensorDictModule(nn.Linear(3, 4), ["o"], ["action"]), EGreedyModule(OneHot(3))
        )(rows_of(2, o=torch.rand(2, 3)))


@expects("batch-size/axes", "losses", ".keys()")
def loop_as_over_a_dict():
    losses = TensorDict(actor=torch.zeros(()), critic=torch.zeros(()))
    for name in losses:
        print(name)
