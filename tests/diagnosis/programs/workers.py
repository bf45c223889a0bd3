"""Real failures: worker processes."""

import random

import torch
from diagnosis.programs.common import Gauge, expects, in_a_worker
from torch.utils.data import Dataset
from torchrl.collectors import MultiSyncCollector
from torchrl.envs import ParallelEnv


class Scans(Dataset):
    sizes = [2, 2, 2, 2, 2, 5, 2, 2]

    def __len__(self):
        return len(self.sizes)

    def __getitem__(self, at):
        size = self.sizes[at]
        sample = {"label": at % 2, "noise": torch.rand(3) * random.random()}
        if size > 0:
            sample["scan"] = {"hits": torch.rand(size, 3)}
        return sample


@expects("sample/worker-collation", "dataset[4]", "watch()", key=None)
def samples_that_only_getitem_can_make():
    in_a_worker(Scans(), batch_size=4)


@expects("sample/worker-collation", "hits", "row 1")
def shuffled_list():
    in_a_worker([Scans()[at] for at in (0, 5, 1)], batch_size=3, shuffle=True)


@expects("sample/worker-collation", "gain", "int64", "only hides", entry=0)
def first_sample_sets_the_dtype():
    in_a_worker([{"gain": torch.tensor([at / 2 if at else 0])} for at in range(4)], batch_size=4)


@expects("sample/worker-collation", "boxes", entry=2, key="boxes")
def own_collate_that_pads_another_field():
    def collate(rows):
        torch.nn.utils.rnn.pad_sequence([row["ids"] for row in rows])
        return torch.stack([row["boxes"] for row in rows])

    rows = [{"ids": torch.zeros(at + 1), "boxes": torch.zeros(1 + (at == 2))} for at in range(4)]
    in_a_worker(rows, batch_size=4, collate_fn=collate)


class Widening(Gauge):
    def alter(self, step):
        return step.set("gauge", torch.zeros(4 + self.t))


@expects("worker/env", "ParallelEnv", "SerialEnv")
def dead_env_worker():
    env = ParallelEnv(1, Widening, mp_start_method="fork")
    try:
        env.rollout(3)
    finally:
        for worker in env._workers:
            worker.kill()


@expects("worker/env", "collector", "plain `Collector`")
def dead_collector_worker():
    method = torch.multiprocessing.get_start_method(allow_none=True)
    torch.multiprocessing.set_start_method("fork", force=True)
    try:
        next(iter(MultiSyncCollector([Widening], frames_per_batch=4, total_frames=4)))
    finally:
        torch.multiprocessing.set_start_method(method, force=True)
