"""Real failures: worker processes."""

import random

import numpy as np
import torch
from diagnosis.programs.common import Gauge, expects, in_a_worker
from torch.utils.data import Dataset, Subset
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


@expects("hits", "dataset[5]", entry=1, key=("scan", "hits"))
def shapes_read_from_getitem():
    in_a_worker(Scans(), batch_size=4)


@expects("hits", "row 1")
def shuffled_subset():
    in_a_worker(Subset(Scans(), [0, 5, 1]), batch_size=3, shuffle=True)


@expects("depths", "dataset[2]", entry=2)
def tuple_of_numpy_draws():
    class Soundings(Scans):
        generator = np.random.default_rng(0)

        def __getitem__(self, at):
            length = 3 if at in (2, 6) else 4
            depths = self.generator.normal(size=length).astype(np.float32)
            return np.random.rand(2, 2), depths

    in_a_worker(Soundings(), batch_size=4)


@expects("gain", "int64", "only hides", entry=0)
def first_sample_sets_the_dtype():
    class Gains(Scans):
        def __getitem__(self, at):
            return {"gain": torch.tensor([at / 2 if at else 0])}

    in_a_worker(Gains(), batch_size=4)


@expects('Suspect `"tokens"`', "num_workers=0", key=None)
def field_from_a_call_of_the_users():
    def encode(at):
        return torch.zeros(at + 1)

    class Texts(Scans):
        def __getitem__(self, at):
            return {"label": torch.tensor(at), "tokens": encode(at)}

    in_a_worker(Texts(), batch_size=4)


@expects("boxes", entry=2, key="boxes")
def own_collate_that_pads_another_field():
    def collate(rows):
        torch.nn.utils.rnn.pad_sequence([row["ids"] for row in rows])
        return torch.stack([row["boxes"] for row in rows])

    rows = [{"ids": torch.zeros(at + 1), "boxes": torch.zeros(1 + (at == 2))} for at in range(4)]
    in_a_worker(rows, batch_size=4, collate_fn=collate)


class Widening(Gauge):
    def alter(self, step):
        return step.set("gauge", torch.zeros(4 + self.t))


@expects("ParallelEnv", "SerialEnv", lesson="env_specs")
def dead_env_worker():
    env = ParallelEnv(1, Widening, mp_start_method="fork")
    try:
        env.rollout(3)
    finally:
        for worker in env._workers:
            worker.kill()


@expects("collector", "plain `Collector`", lesson="env_specs")
def dead_collector_worker():
    method = torch.multiprocessing.get_start_method(allow_none=True)
    torch.multiprocessing.set_start_method("fork", force=True)
    try:
        next(iter(MultiSyncCollector([Widening], frames_per_batch=4, total_frames=4)))
    finally:
        torch.multiprocessing.set_start_method(method, force=True)
