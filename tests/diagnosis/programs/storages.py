"""Real failures: storages."""

import torch
from diagnosis.programs.common import expects, rows_of
from tensordict import TensorDict, lazy_stack
from torchrl.data import (
    LazyTensorStorage,
    ListStorage,
    ReplayBuffer,
    SliceSampler,
    TensorDictReplayBuffer,
)


@expects("storage/write", "add")
def buffer_extend():
    rb = ReplayBuffer(storage=LazyTensorStorage(10))
    rb.extend(TensorDict(x=torch.rand(3)))


@expects("storage/write", "add")
def tdrb_extend():
    rb = TensorDictReplayBuffer(storage=LazyTensorStorage(10))
    rb.extend(TensorDict(x=torch.rand(3)))


@expects("storage/write", "score")
def buffer_dtype():
    rb = ReplayBuffer(storage=LazyTensorStorage(10))
    rb.extend(rows_of(2, score=torch.rand(2)))
    rb.extend(rows_of(2, score=torch.rand(2).double()))


@expects("ragged/unlike-lengths", "path")
def buffer_list():
    rb = ReplayBuffer(storage=ListStorage(10), batch_size=8)
    rb.extend([rows_of(path=torch.rand(n)) for n in (2, 3, 4)])
    rb.sample()["path"]


@expects("storage/sample", "empty")
def buffer_empty():
    rb = ReplayBuffer(storage=LazyTensorStorage(10), batch_size=8)
    rb.sample()


@expects("storage/sample", "traj_key")
def buffer_traj():
    rb = ReplayBuffer(
        storage=LazyTensorStorage(10), sampler=SliceSampler(num_slices=2), batch_size=4
    )
    rb.extend(rows_of(6, ep=torch.zeros(6)))
    rb.sample()


@expects("storage/sample", "episode")
def buffer_traj2():
    rb = ReplayBuffer(
        storage=LazyTensorStorage(10),
        sampler=SliceSampler(num_slices=2, traj_key="episode"),
        batch_size=4,
    )
    rb.extend(rows_of(6, ep=torch.zeros(6)))
    rb.sample()


@expects("rollout/unlike-steps", "scan", entry=2)
def buffer_listext():
    rb = ReplayBuffer(storage=LazyTensorStorage(10))
    rb.extend([rows_of(scan=torch.rand(n)) for n in (2, 2, 3, 2)])


@expects("storage/write", "ndim")
def ndim2():
    rb = ReplayBuffer(storage=LazyTensorStorage(20, ndim=2))
    rb.extend(rows_of(4, x=torch.rand(4)))
    rb.sample(2)


@expects("storage/write", "extend")
def ndim2b():
    rb = ReplayBuffer(storage=LazyTensorStorage(200, ndim=2))
    rb.extend(rows_of(4, 5, x=torch.rand(4, 5)))
    rb.extend(rows_of(3, 5, x=torch.rand(3, 5)))


@expects("storage/write", "extend")
def add_then_extend():
    rb = TensorDictReplayBuffer(storage=LazyTensorStorage(200))
    rb.extend(rows_of(4, 5, x=torch.rand(4, 5)))
    rb.extend(rows_of(4, 3, x=torch.rand(4, 3)))


@expects("ragged/unlike-lengths", "hand")
def lazy_rb():
    rb = ReplayBuffer(storage=LazyTensorStorage(10))
    rb.extend(lazy_stack([rows_of(hand=torch.rand(n)) for n in (3, 5, 3)]))
