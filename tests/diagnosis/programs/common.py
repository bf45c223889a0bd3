"""What the failing programs share."""

import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import nn
from torch.utils.data import DataLoader
from torchrl.data import Composite, Unbounded
from torchrl.envs import EnvBase
from torchrl.modules import OneHotCategorical, ProbabilisticActor, ValueOperator


def expects(rule, *names, entry=None, **fields):
    """Mark a failing program with the rule that must answer, and what its finding must name."""

    def mark(program):
        program.rule, program.names, program.entry, program.fields = rule, names, entry, fields
        return program

    return mark


no_finding = expects(None)


def near_miss_of(*rules):
    """Mark an error at the very place that these rules watch, but with another cause."""

    def mark(program):
        program.near = rules
        return no_finding(program)

    return mark


def error_of(program, *arguments):
    try:
        program(*arguments)
    except Exception as error:
        return error
    raise AssertionError("the program did not raise")


def in_a_worker(dataset, **options):
    batches = iter(DataLoader(dataset, num_workers=1, multiprocessing_context="fork", **options))
    try:
        list(batches)
    finally:
        batches._shutdown_workers()  # left to the garbage collector, this takes five seconds


def rows_of(*b, **k):
    return TensorDict(k, batch_size=list(b))


class Gauge(EnvBase):
    def __init__(self, **k):
        super().__init__(**k)
        b = tuple(self.batch_size)
        self.t = 0
        self.observation_spec = Composite(gauge=Unbounded((*b, 3)), shape=b)
        self.action_spec = Unbounded((*b, 2))
        self.reward_spec = Unbounded((*b, 1))

    def _reset(self, td):
        self.t = 0
        return TensorDict(gauge=torch.zeros(*self.batch_size, 3), batch_size=self.batch_size)

    def _step(self, td):
        self.t += 1
        b = self.batch_size
        return self.alter(
            TensorDict(
                gauge=torch.zeros(*b, 3),
                reward=torch.zeros(*b, 1),
                done=torch.full((*b, 1), self.t == 6),
                batch_size=b,
            )
        )

    def alter(self, o):
        return o

    def _set_seed(self, x):
        pass


def actor_and_critic(**k):
    actor = ProbabilisticActor(
        TensorDictModule(nn.Linear(4, 2), ["observation"], ["logits"]),
        in_keys=["logits"],
        distribution_class=OneHotCategorical,
        **k,
    )
    return (actor, ValueOperator(nn.Linear(4, 1), in_keys=["observation"]))
