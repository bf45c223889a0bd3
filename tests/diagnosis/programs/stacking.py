"""Real failures: stacking."""

import numpy as np
import tensordict
import torch
from diagnosis.programs.common import expects, rows_of
from tensordict import TensorDict, lazy_stack
from tensordict.nn import TensorDictModule
from torch import nn


@expects("sample/missing-key", "weight_kg", entry=3)
def comp_key():
    rows = [{"x": torch.rand(2), "weight_kg": torch.rand(1)} for n in range(4)]
    del rows[3]["weight_kg"]
    out = {k: torch.stack([r[k] for r in rows]) for k in rows[0]}


@expects("batch-size/unlike-entries", "trails", entry=1)
def np_ragged():
    trails = [[1, 2, 3], [1, 2], [4, 5, 6]]
    np.array(trails)


@expects("batch-size/unlike-entries", "frames", entry=2)
def np_stack():
    frames = [np.zeros((4, 4, c)) for c in (3, 3, 4, 3)]
    batch = torch.from_numpy(np.stack(frames))


@expects("batch-size/unlike-entries", "token_ids", entry=1)
def tensor_ragged():
    batch = {"token_ids": [[1, 2, 3], [1, 2], [4, 5, 6]]}
    torch.tensor(batch["token_ids"])


@expects("batch-size/unlike-entries", "state", entry=2)
def namedtuple_misuse():
    import collections

    T = collections.namedtuple("T", "state action")
    mem = [T(torch.rand(1, 4), torch.zeros(1)) for _ in range(4)]
    mem[2] = T(torch.rand(4), torch.zeros(1))
    batch = T(*zip(*mem))
    torch.cat(batch.state)


@expects("rollout/unlike-steps", "bonus", entry=2)
def td_keys():
    steps = [rows_of(a=torch.rand(2)) for _ in range(4)]
    steps[2]["bonus"] = torch.ones(1)
    torch.stack(steps)


@expects("rollout/unlike-steps", "bonus", entry=1)
def td_cat_keys():
    a = rows_of(3, x=torch.rand(3), bonus=torch.rand(3))
    b = rows_of(2, x=torch.rand(2))
    torch.cat([a, b])


@expects("batch-size/unlike-entries", "episodes", entry=1)
def td_bs():
    episodes = [rows_of(n, x=torch.rand(n)) for n in (4, 6, 4)]
    torch.stack(episodes)


@expects("batch-size/unlike-entries", "goal_vec")
def cat_two():
    obs = torch.rand(8, 3)
    goal_vec = torch.rand(8)
    torch.cat([obs, goal_vec], -1)


@expects("ragged/nested-operand", "toks")
def nested_op():
    toks = torch.nested.nested_tensor([torch.rand(2), torch.rand(3)])
    toks.shape


@expects("ragged/pack-lengths", "lens")
def pack_misuse():
    lens = torch.tensor([2, 5, 3])
    nn.utils.rnn.pack_padded_sequence(torch.rand(3, 5, 2), lens, batch_first=True)


@expects("rollout/unlike-steps", "weight", entry=1)
def from_modules():
    TensorDict.from_modules(nn.Linear(2, 3), nn.Linear(2, 4), nn.Linear(2, 3))


@expects("rollout/unlike-steps", "note", entry=1)
def nontensor():
    torch.stack([rows_of(note=torch.ones(1)), rows_of(note="hi"), rows_of(note=torch.ones(1))])


@expects("batch-size/unlike-entries", "mask", entry=1)
def dataclass_coll():
    import dataclasses

    @dataclasses.dataclass
    class S:
        x: torch.Tensor
        mask: torch.Tensor

    items = [S(torch.rand(2), torch.rand(n)) for n in (2, 3, 2)]
    torch.stack([s.mask for s in items])


@expects("batch-size/unlike-entries", "history")
def loop_cat():
    history = torch.zeros(0, 3)
    for n in (3, 3, 4):
        row = torch.rand(1, n)
        history = torch.cat((history, row))


@expects("batch-size/unlike-entries", "rewards", entry=3)
def gen_stack():
    steps = [{"rewards": torch.rand(1) if i == 3 else torch.rand(())} for i in range(5)]
    torch.stack(tuple(s["rewards"] for s in steps))


@expects("batch-size/unlike-entries", "obs_hist", entry=2)
def map_np():
    buf = {"obs_hist": [np.zeros(3), np.zeros(3), np.zeros(4)]}
    out = {k: torch.as_tensor(np.array(v)) for k, v in buf.items()}


@expects("ragged/unlike-lengths", "clips", entry=1)
def pad_seq():
    clips = [torch.rand(4, n) for n in (3, 5, 3)]
    nn.utils.rnn.pad_sequence(clips)


@expects("rollout/unlike-steps", "hand", entry=1)
def dense_misuse():
    tensordict.dense_stack_tds([rows_of(hand=torch.rand(n)) for n in (3, 5, 3)])


@expects("ragged/unlike-lengths", "hand", entry=1)
def lazy_totd():
    lazy_stack([rows_of(hand=torch.rand(n)) for n in (3, 5, 3)]).to_tensordict()


@expects("ragged/unlike-lengths", "hand", entry=1)
def lazy_mod():
    TensorDictModule(nn.Linear(3, 1), ["hand"], ["y"])(
        lazy_stack([rows_of(hand=torch.rand(n)) for n in (3, 5, 3)])
    )


@expects("rollout/unlike-steps", '"x"', "examples", entry=2)
def key_that_is_part_of_the_lists_name():
    examples = [TensorDict(x=torch.zeros(n)) for n in (2, 2, 3)]
    torch.stack(examples)


@expects("rollout/unlike-steps", "stencil", "no reshape", entry=2)
def extra_axis_with_more_values():
    rows = [TensorDict(stencil=torch.zeros(shape)) for shape in ([8, 8], [8, 8], [3, 8, 8])]
    torch.stack(rows)


@expects("rollout/unlike-steps", "height", "padding cannot", entry=2)
def lazy_members_with_other_axes():
    lazy_stack([TensorDict(height=torch.zeros(shape)) for shape in ([], [], [1])])["height"]
