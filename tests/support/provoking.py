"""For each message that `explain` knows, code that makes the real library say it.

A key is the message's id. A list has one entry for each wording.
"""

import os
import pickle

import gymnasium as gym
import numpy as np
import torch
from gymnasium.utils.env_checker import check_env
from support.failing import (
    EVERY_STEP,
    NAN,
    BareLamp,
    Kettle,
    Lamp,
    OldLamp,
    SharingLamp,
    attend,
    backward_after_a_write,
    backward_twice,
    backward_under_anomaly_detection,
    buffer_with,
    cart,
    clip_a_nan,
    cut_an_images_placeholders,
    estimate,
    kettle_declaring,
    leaf,
    leave_a_layer_out_under_ddp,
    load_a_whole_module,
    load_with_a_worker,
    longs,
    made_in_inference_mode,
    ragged,
    read_an_absent_info_key,
    reset_with_an_old_keyword,
    run,
    step_past_the_end,
    stepped,
    td,
    unpack_four,
    unscale_half_gradients,
    vector,
    warns,
)
from tensordict import TensorDict, lazy_stack, pad_sequence
from tensordict.nn import TensorDictModule
from torch import nn, ones, zeros
from torch.distributions import Categorical, Normal
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.data import DataLoader, TensorDataset, default_collate
from torchrl.collectors import Collector
from torchrl.data import Bounded, Composite, LazyTensorStorage, Unbounded
from torchrl.data.replay_buffers import SliceSampler
from torchrl.envs import GymWrapper, check_env_specs
from torchrl.objectives import DQNLoss
from torchrl.objectives.value import GAE

PROVOKE = {
    # torch: shapes
    "broadcast": [lambda: zeros(8, 3) + zeros(5, 3), lambda: torch.broadcast_shapes((2,), (3,))],
    "expand": [lambda: zeros(5, 3).expand(8, 3), lambda: zeros(2, 3).expand(3)],
    "in-place-broadcast": lambda: zeros(4).add_(zeros(4, 1)),
    "reshape": [lambda: zeros(3, 3).view(4, -1), lambda: zeros(7).unflatten(0, (2, 3))],
    "reshape-empty": lambda: zeros(0, 3).view(0, -1),
    "view-stride": lambda: zeros(2, 3).T.view(6),
    "stack": lambda: torch.stack([zeros(3), zeros(4)]),
    "cat-sizes": lambda: torch.cat([zeros(8, 3), zeros(5, 2)], 1),
    "cat-axes": lambda: torch.cat([zeros(8, 3), zeros(8)], 1),
    "cat-scalars": lambda: torch.cat([zeros(()), zeros(())]),
    "join-nothing": [lambda: torch.stack([]), lambda: torch.cat([])],
    "join-non-tensor": lambda: torch.stack([zeros(1), np.zeros(1)]),
    "axis-range": lambda: zeros(4).sum(1),
    "permute": [lambda: zeros(2, 3).permute(0, 2, 1), lambda: zeros(2, 3, 4).t()],
    "repeat": lambda: zeros(2, 3).repeat(2),
    "split": lambda: zeros(7).split([3, 3]),
    "matmul": [lambda: nn.Linear(3, 2)(zeros(8, 5)), lambda: zeros(2, 3) @ zeros(4)],
    "batched-matmul": [
        lambda: torch.bmm(zeros(2, 3, 4), zeros(5, 4, 3)),
        lambda: torch.bmm(zeros(3, 4), zeros(4, 3)),
    ],
    "einsum": [
        lambda: torch.einsum("bi,bi->b", zeros(2, 3), zeros(4, 3)),
        lambda: torch.einsum("bi->b", zeros(2, 3, 4)),
    ],
    "many-to-scalar": [
        lambda: zeros(4).item(),
        lambda: float(zeros(4)),
        lambda: float(np.zeros(4)),
    ],
    "ambiguous-truth": [lambda: bool(zeros(4)), lambda: bool(np.zeros(4))],
    "scalar-as-sequence": [lambda: list(zeros(())), lambda: len(zeros(())), lambda: zeros(())[0]],
    "empty-reduction": [lambda: zeros(0).max(), lambda: zeros(0, 3).max(0)],
    "ragged-list": [lambda: torch.tensor([[1, 2], [3]]), lambda: np.array([[1, 2], [3]])],
    # torch: indexing
    "index-bounds": [lambda: zeros(5, 2)[7], lambda: np.zeros(5)[7]],
    "index-count": [lambda: zeros(4)[:, 0], lambda: np.zeros(4)[:, 0]],
    "index-broadcast": lambda: zeros(4, 2)[range(8), longs(4)],
    "index-write": lambda: zeros(4, 2).__setitem__(torch.tensor([0, 1]), zeros(3, 2)),
    "mask-shape": lambda: zeros(4, 6)[ones(4, 5, dtype=torch.bool)],
    "index-dtype": [lambda: zeros(4)[zeros(2)], lambda: zeros(2, 2).gather(1, zeros(2, 1))],
    "gather-axes": lambda: zeros(4, 2).gather(1, longs(4)),
    "gather-size": lambda: zeros(4, 2).gather(1, longs(8, 1)),
    "masked-scatter": lambda: zeros(4).masked_scatter(ones(4).bool(), zeros(2)),
    "top-k": lambda: zeros(3).topk(5),
    "one-hot": [lambda: F.one_hot(longs(2) + 3, 3), lambda: F.one_hot(longs(2) - 100, 3)],
    "shared-memory-write": [
        lambda: zeros(1).expand(3).add_(1),
        lambda: (row := zeros(4))[1:].copy_(row[:-1]),
    ],
    # torch: dtypes, devices and conversions
    "float-dtypes": [
        lambda: nn.Linear(2, 2)(zeros(1, 2).double()),
        lambda: zeros(2, 2) @ zeros(2, 2).double(),
        lambda: nn.Conv1d(1, 1, 1)(zeros(1, 1, 2).double()),
        lambda: nn.LSTM(2, 2)(zeros(1, 1, 2).double()),
        lambda: nn.Conv1d(1, 1, 1, bias=False)(zeros(1, 1, 2).double()),
        lambda: nn.Conv1d(1, 1, 1, bias=False)(zeros(1, 1, 2).byte()),
        lambda: nn.LayerNorm(2)(zeros(1, 2).double()),
    ],
    "label-dtype": [
        lambda: F.cross_entropy(zeros(2, 3), zeros(2)),
        lambda: nn.Embedding(3, 2)(zeros(2)),
        lambda: F.one_hot(zeros(2)),
        lambda: F.cross_entropy(zeros(2, 3), longs(2).int()),
    ],
    "long-expected": lambda: nn.Conv1d(1, 1, 1, bias=False)(longs(1, 1, 2)),
    "target-dtype": [
        lambda: F.binary_cross_entropy(zeros(2), longs(2)),
        lambda: F.binary_cross_entropy(zeros(2), zeros(2).double()),
        lambda: F.cross_entropy(zeros(2, 3), longs(2, 3)),
    ],
    "needs-integers": [
        lambda: zeros(2) & zeros(2),
        lambda: zeros(2).half() | zeros(2).half(),
        lambda: zeros(2).bincount(),
    ],
    "needs-float32": [
        lambda: torch.linalg.qr(ones(2, 2).bfloat16()),
        lambda: torch.linalg.inv(ones(2, 2).half()),
        lambda: zeros(2).bfloat16().numpy(),
    ],
    "cast-on-write": [
        lambda: longs(2).add_(0.5),
        lambda: zeros(2).__setitem__(longs(1), zeros(1).double()),
    ],
    "needs-floats": [lambda: longs(2).mean(), lambda: longs(2).softmax(0), lambda: longs(2).std()],
    "bool-arithmetic": [lambda: 1 - zeros(2).bool(), lambda: -zeros(2).bool(), lambda: ~zeros(2)],
    "mask-dtype": [
        lambda: zeros(2).masked_fill(longs(2), 0),
        lambda: torch.where(longs(2), 1, 0),
    ],
    "half-overflow": lambda: zeros(2).half().masked_fill(zeros(2).bool(), -1e9),
    "devices": lambda: zeros(2) + zeros(2, device="meta"),
    "numpy-device": lambda: zeros(2, device="meta").numpy(),
    "numpy-grad": lambda: leaf(2).numpy(),
    "not-a-tensor": [lambda: nn.Linear(2, 2)(np.zeros(2)), lambda: nn.Linear(2, 2)((zeros(2), {}))],
    "tensor-method": [lambda: F.mse_loss(zeros(2), [0, 0]), lambda: cart().reset().shape],
    "numpy-objects": [
        lambda: torch.as_tensor(np.array([None, 1])),
        lambda: torch.tensor([None]),
    ],
    "negative-stride": lambda: torch.from_numpy(np.zeros(3)[::-1]),
    "out-of-memory": lambda: torch.empty(2**60, dtype=torch.uint8),
    # torch: layers and losses
    "hidden-size": [
        lambda: nn.GRU(2, 3)(zeros(6, 4, 2), zeros(1, 8, 3)),
        lambda: nn.LSTM(2, 3)(zeros(6, 4, 2), (zeros(1, 8, 3),) * 2),
        lambda: nn.GRUCell(2, 3)(zeros(4, 2), zeros(8, 3)),
    ],
    "hidden-axes": [
        lambda: nn.GRU(2, 3)(zeros(4, 2), zeros(1, 4, 3)),
        lambda: nn.LSTM(2, 3)(zeros(6, 4, 2), (zeros(4, 3),) * 2),
    ],
    "recurrent-input": [
        lambda: nn.GRU(2, 3)(zeros(6, 4, 5)),
        lambda: nn.LSTM(2, 3)(zeros(6, 4, 5, 2)),
    ],
    "packed-lengths": [
        lambda: pack_padded_sequence(zeros(3, 2, 1), [1, 3]),
        lambda: pack_padded_sequence(zeros(3, 2, 1), [3, 0]),
    ],
    "lengths-device": lambda: pack_padded_sequence(zeros(3, 2, 1), longs(2, 1) + 1),
    "batch-norm-one-row": lambda: nn.BatchNorm1d(3)(zeros(1, 3)),
    "norm-features": [
        lambda: nn.BatchNorm1d(3)(zeros(2, 5, 3)),
        lambda: nn.LayerNorm(3)(zeros(2, 3, 5)),
    ],
    "conv-channels": lambda: nn.Conv2d(3, 4, 1)(zeros(2, 8, 8, 3)),
    "layer-axes": [
        lambda: nn.Conv2d(3, 4, 1)(zeros(2, 5, 3, 8, 8)),
        lambda: nn.BatchNorm2d(3)(zeros(3, 8, 8)),
    ],
    "conv-too-small": lambda: nn.Conv2d(1, 1, 5)(zeros(1, 1, 3, 3)),
    "embedding-range": lambda: nn.Embedding(3, 2)(longs(1) + 3),
    "attention-mask": [
        lambda: attend(attn_mask=zeros(2, 2)),
        lambda: attend(key_padding_mask=zeros(5, 2)),
    ],
    "target-broadcast": lambda: warns(lambda: F.mse_loss(zeros(4, 1), zeros(4))),
    "target-shape": [
        lambda: F.binary_cross_entropy_with_logits(zeros(4, 1), zeros(4)),
        lambda: F.binary_cross_entropy(zeros(4, 1), zeros(4)),
    ],
    "target-rows": lambda: F.cross_entropy(zeros(8, 3), longs(5)),
    "target-axes": [
        lambda: F.cross_entropy(zeros(2, 5, 9), longs(2, 5)),
        lambda: F.cross_entropy(zeros(2, 3), longs(2, 1)),
    ],
    "target-range": lambda: F.cross_entropy(zeros(2, 3), longs(2) + 3),
    "probability-range": lambda: F.binary_cross_entropy(zeros(2) + 2, zeros(2)),
    "binary-target-range": lambda: F.binary_cross_entropy(zeros(2), zeros(2) + 2),
    "implicit-softmax": lambda: warns(lambda: F.softmax(zeros(2, 3, 4))),
    "state-dict": [
        lambda: nn.Linear(2, 2).load_state_dict(nn.Linear(3, 2).state_dict()),
        lambda: nn.Linear(2, 2).load_state_dict({}),
    ],
    "weights-only": load_a_whole_module,
    "no-parameters": lambda: torch.optim.SGD([], lr=0.1),
    # torch: values and gradients
    "multinomial": [
        lambda: torch.multinomial(zeros(1, 3) + NAN, 1),
        lambda: torch.multinomial(zeros(1, 3), 2, replacement=True),
    ],
    "distribution-parameter": [
        lambda: Categorical(logits=zeros(2, 3) + NAN, validate_args=True),
        lambda: Normal(zeros(2), zeros(2), validate_args=True),
    ],
    "normal-std": lambda: torch.normal(zeros(2), zeros(2) + NAN),
    "distribution-support": lambda: Categorical(ones(3), validate_args=True).log_prob(longs(1) + 5),
    "distribution-shape": lambda: Normal(zeros(4), 1, validate_args=True).log_prob(zeros(3)),
    "std-of-one": lambda: warns(zeros(1).std),
    "nan-gradient": [backward_under_anomaly_detection, clip_a_nan],
    "second-backward": backward_twice,
    "modified-in-place": backward_after_a_write,
    "no-grad-fn": lambda: zeros(()).backward(),
    "backward-non-scalar": lambda: leaf(2).exp().backward(),
    "leaf-in-place": lambda: leaf(2).add_(1),
    "inference-tensor": [
        lambda: made_in_inference_mode() * leaf(2),
        lambda: made_in_inference_mode().add_(1),
    ],
    "deepcopy-non-leaf": lambda: run("import copy; copy.deepcopy(leaf(2).exp())"),
    "vmap-control-flow": [
        lambda: torch.vmap(lambda row: row.item())(zeros(2)),
        lambda: torch.vmap(lambda row: row if row > 0 else -row)(zeros(2)),
        lambda: torch.vmap(F.dropout)(zeros(2, 3)),
    ],
    "unscale-half": unscale_half_gradients,
    "ddp-unused": leave_a_layer_out_under_ddp,
    # torch: loading data
    "collate-lengths": lambda: default_collate([[1, 2], [3]]),
    "collate-type": lambda: default_collate([None, None]),
    "collate-resize": lambda: torch.from_numpy(np.zeros(2)).resize_(4),
    "loader-worker-died": lambda: load_with_a_worker([0, 1], collate_fn=lambda _: os._exit(1)),
    "dataset-sizes": lambda: TensorDataset(zeros(3), zeros(4)),
    "dataset-empty": lambda: DataLoader([], shuffle=True),
    # TensorDict
    "lazy-ragged": lambda: ragged().get("tokens"),
    "stray-keyword": lambda: TensorDict({"x": zeros(2)}, [2], _run_checks=False),
    "update-batch-size": lambda: td(2, x=zeros(2)).update(td(3, y=zeros(3))),
    "batch-mismatch": lambda: td(4, pixels=zeros(3, 2)),
    "new-batch-size": [
        lambda: setattr(td(3, x=zeros(3, 2)), "batch_size", [4]),
        lambda: setattr(ragged(), "batch_size", [4]),
    ],
    "no-batch-axes": [
        lambda: td(x=zeros(3))[0],
        lambda: list(td(x=zeros(3))),
        lambda: td(3, x=zeros(3, 2)).squeeze(2),
    ],
    "indexed-write": lambda: td(4, x=zeros(4)).__setitem__(slice(2), td(3, x=zeros(3))),
    "stack-batch-sizes": [
        lambda: torch.stack([td(2, x=zeros(2)), td(3, x=zeros(3))]),
        lambda: lazy_stack([td(2, x=zeros(2)), td(2, 1, x=zeros(2, 1))]),
    ],
    "stack-into": [
        lambda: torch.stack([td(1, x=zeros(1))] * 4, 1, out=td(4, x=zeros(4))),
        lambda: torch.cat([td(1, x=zeros(1))] * 3, out=td(4, x=zeros(4))),
    ],
    "stack-leaves": lambda: torch.stack([td(x=zeros(2)), td(x=zeros(3))]),
    "stack-keys": [
        lambda: torch.stack([td(x=zeros(2)), td(y=zeros(2))]),
        lambda: torch.cat([td(2, x=zeros(2)), td(2, y=zeros(2))]),
    ],
    "pad-sequence": lambda: pad_sequence([td(x=zeros(2, 3)), td(x=zeros(3, 4))]),
    "missing-key": [lambda: td(x=zeros(1))["reward"], lambda: ragged()["reward"]],
    "module-input": lambda: TensorDictModule(nn.Linear(1, 1), ["obs"], ["out"])(td(x=zeros(1))),
    "module-outputs": [
        lambda: TensorDictModule(nn.Identity(), ["x"], ["a", "b"])(td(x=zeros(1))),
        lambda: TensorDictModule(nn.GRU(1, 1), ["x"], ["a"])(td(x=zeros(1, 1))),
    ],
    "locked": [
        lambda: td(x=zeros(1)).lock_().set("y", zeros(1)),
        lambda: [(root := td(inner=td(x=zeros(1))).lock_()), root["inner"].unlock_()],
    ],
    "in-place-update": lambda: td(x=zeros(2)).set_("x", zeros(3)),
    "tensordict-truth": lambda: bool(td(x=zeros(1))),
    "removed-name": [
        lambda: run("from torchrl.data import CompositeSpec"),
        lambda: run("import torchrl.collectors as c; c.SyncDataCollector"),
        lambda: run("import tensordict.prototype.tensorclass"),
        lambda: LazyTensorStorage(4, size=3),
    ],
    "unknown-keyword": reset_with_an_old_keyword,
    # TorchRL
    "specs-shapes": [
        lambda: check_env_specs(kettle_declaring(Unbounded((1,)))),
        lambda: check_env_specs(kettle_declaring(Unbounded((), dtype=torch.float64))),
    ],
    "specs-keys": lambda: check_env_specs(Kettle(EVERY_STEP, extra=zeros(()))),
    "spec-batch": lambda: Composite(x=Unbounded((3,)), shape=(2,)),
    "spec-encode": lambda: Unbounded((2,)).encode(np.zeros(3)),
    "spec-bounds": lambda: Bounded(0, 1, (1,)).assert_is_in(ones(1) * 2),
    "spec-locked": lambda: Kettle().observation_spec.set("x", Unbounded(())),
    "reward-shape": lambda: setattr(Kettle(), "reward_spec", Unbounded(())),
    "env-batch-size": lambda: (env := Kettle()).step(env.rand_action(env.reset()).expand(2)),
    "advantage-shapes": lambda: estimate(reward=zeros(4)),
    "advantage-no-time": lambda: GAE(gamma=0.9, lmbda=0.9, value_network=None)(td(x=zeros(4))),
    "buffer-empty": lambda: buffer_with().sample(2),
    "buffer-batch-size": lambda: buffer_with(td(x=zeros(1))).sample(),
    "buffer-extend": lambda: buffer_with().extend(td(x=zeros(3))),
    "slices-too-short": lambda: buffer_with(
        *(td(episode=torch.tensor(step // 2)) for step in range(8)),
        sampler=SliceSampler(slice_len=4, traj_key="episode"),
    ).sample(4),
    "slices-no-episodes": lambda: buffer_with(
        *[td(x=zeros(1))] * 8, sampler=SliceSampler(slice_len=4)
    ).sample(4),
    "frames-not-divisible": lambda: warns(
        lambda: Collector(Kettle(), frames_per_batch=8, total_frames=20)
    ),
    "autoreset-mode": lambda: GymWrapper(vector(cart, cart)),
    "action-space-unknown": lambda: DQNLoss(TensorDictModule(nn.Linear(1, 2), ["x"], ["y"])),
    "pickle-local": lambda: pickle.dumps(lambda: 0),
    # transformers
    "image-tokens": cut_an_images_placeholders,
    # gymnasium
    "step-unpack": unpack_four,
    "old-reset": [
        lambda: vector(OldLamp).reset(seed=0),
        lambda: check_env(BareLamp()),
        lambda: cart().unwrapped.seed(0),
    ],
    "wrapper-attribute": [lambda: cart().gravity, lambda: cart().env.gravity],
    "reset-needed": lambda: cart().step(0),
    "step-after-end": lambda: warns(step_past_the_end),
    "invalid-action": [lambda: stepped(cart(), np.zeros(2)), lambda: stepped(cart(), zeros(2))],
    "outside-space": [
        lambda: check_env(Lamp(np.full(2, 5, np.float32))),
        lambda: warns(lambda: stepped(gym.wrappers.PassiveEnvChecker(Lamp(later=np.zeros(2))))),
        lambda: warns(lambda: stepped(gym.wrappers.PassiveEnvChecker(Lamp(later=np.ones(3, "f"))))),
    ],
    "shared-observation": lambda: check_env(SharingLamp()),
    "vector-spaces": lambda: vector(cart, Lamp),
    "vector-observation": [
        lambda: vector(Lamp, lambda: Lamp(np.zeros(3))).reset(),
        lambda: vector(lambda: Lamp(np.zeros(3))).reset(),
    ],
    "numpy-cast": lambda: np.stack([np.zeros(2)], out=np.zeros((1, 2), np.uint8)),
    "numpy-write": lambda: np.zeros((4, 2)).__setitem__(0, np.zeros(3)),
    "numpy-broadcast": lambda: np.zeros(2) + np.zeros(3),
    "vector-actions": lambda: stepped(vector(cart, cart), np.zeros(3, int)),
    "final-info": lambda: stepped(vector(cart), [0])[-1]["final_observation"],
    "unknown-env": [lambda: gym.make("Nothing-v0"), lambda: gym.make("CartPole-v9")],
    "info-reader": read_an_absent_info_key,
    "not-gymnasium": lambda: gym.Wrapper(object()),
}
