"""Real errors at the places that the rules watch, whose causes lie elsewhere."""

import gymnasium as gym
import numpy as np
import torch
from diagnosis.programs.common import (
    Gauge,
    actor_and_critic,
    in_a_worker,
    near_miss_of,
    no_finding,
    rows_of,
)
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import nn
from torch.utils.data import DataLoader
from torchrl.collectors import Collector
from torchrl.data import Categorical, Composite, LazyTensorStorage, ReplayBuffer, Unbounded
from torchrl.envs import CatFrames, GymWrapper, ObservationNorm, ParallelEnv, TransformedEnv
from torchrl.modules import EGreedyModule, SafeModule
from torchrl.objectives import DQNLoss, SoftUpdate
from torchrl.objectives.value.functional import generalized_advantage_estimate


def carts(**options):
    return gym.make_vec("CartPole-v1", 2, vectorization_mode="sync", vector_kwargs=options)


@near_miss_of("worker/env", "batch-size/env")
def parallel_env_that_never_starts_a_worker():
    ParallelEnv(3, [Gauge, Gauge])


@near_miss_of("vector-info/read", "vector-info/autoreset")
def own_dict_beside_a_vector_env():
    envs, totals = carts(), {"steps": 0}
    _, info = envs.reset()
    totals["episodes"] += len(info)


@near_miss_of("vector-info/read")
def settings_with_a_private_flag():
    settings = {"gap": 2, "_gap": True}
    settings["speed"]


@no_finding
def wrapping_what_is_no_env():
    GymWrapper("CartPole-v1")


@near_miss_of("api/reset-pair", "operand/numpy")
def reset_pair_that_is_taken_apart():
    pair = gym.make("CartPole-v1").reset()
    torch.as_tensor(pair[0], device="gpu")


@near_miss_of("api/retired")
def live_class_that_refuses_a_value():
    EGreedyModule(Categorical(2), eps_init=0.1, eps_end=0.9)


@near_miss_of("api/missing-argument")
def all_arguments_but_one_of_a_wrong_type():
    LazyTensorStorage(None)


@near_miss_of("api/retired")
def both_alternatives_given():
    actor, _ = actor_and_critic()
    loss = DQNLoss(actor, action_space="one_hot", delay_value=True)
    SoftUpdate(loss, eps=0.9, tau=0.1)


@no_finding
def fitting_write_through_a_failing_transform():
    buffer = ReplayBuffer(storage=LazyTensorStorage(4))
    buffer.extend(rows_of(2, x=torch.rand(2)))
    buffer.append_transform(lambda rows: int("x"), invert=True)
    buffer.extend(rows_of(2, x=torch.rand(2)))


@no_finding
def composite_given_what_is_no_spec():
    Composite(x=Unbounded((2, 3)), shape=(2,))["y"] = "wide"


@near_miss_of("spec/declaration")
def safe_module_with_no_spec():
    SafeModule(nn.Linear(2, 2), in_keys=["x"], out_keys=["y"], spec=None, safe=True)


@no_finding
def spec_asked_to_index_by_nothing():
    Categorical(3).index(None, torch.tensor(1))


@near_miss_of("spec/sub-env-spaces")
def like_sub_envs_in_no_known_mode():
    carts(observation_mode="alike")


@near_miss_of("last-batch/uneven-pieces")
def enough_pieces_under_a_wrong_kind_of_index():
    pieces = torch.rand(4).chunk(2)
    pieces["first"]


@no_finding
def fitting_batch_and_a_failing_policy():
    env = Gauge(batch_size=[2])
    env.rollout(2, tensordict=env.reset(), auto_reset=False, policy=lambda td: int("x"))


@no_finding
def key_that_all_entries_hold():
    rows, names = [{"x": torch.rand(2), "label": at} for at in range(3)], {0: "cat"}
    [names[row["label"]] for row in rows]


@no_finding
def like_keys_and_a_failing_function():
    first, second = rows_of(2, x=torch.rand(2)), rows_of(2, x=torch.rand(2))
    first.apply(lambda a, b: {}["scale"], second)


@near_miss_of("broadcast/estimator")
def like_shapes_and_a_bad_discount():
    value, done = torch.rand(4, 1), torch.zeros(4, 1, dtype=torch.bool)
    generalized_advantage_estimate(None, 0.9, value, value, value, done)


@no_finding
def wrappable_policy_and_a_bad_frame_count():
    class Policy(nn.Module):
        def forward(self, gauge):
            return gauge[:2]

    Collector(Gauge(), Policy(), frames_per_batch="many", total_frames=4)


@near_miss_of("version/setup")
def statistics_set_twice():
    env = TransformedEnv(Gauge(), ObservationNorm(0.0, 1.0, in_keys=["gauge"]))
    env.transform.init_stats(3)


@no_finding
def fitting_leaf_under_no_key():
    TensorDict({3: torch.rand(2)}, batch_size=[2])


@near_miss_of("batch-size/axes")
def fitting_axes_and_a_bad_name():
    rows_of(2, 3, x=torch.rand(2, 3)).refine_names("time", "time")


@near_miss_of("ragged/nested-operand")
def nested_tensor_beside_the_error():
    rows = torch.nested.nested_tensor([torch.rand(2), torch.rand(3)])
    rows.to("gpu")


@near_miss_of("spec/observation")
def true_observation_and_a_bad_option():
    env = gym.make("CartPole-v1")
    state, _ = env.reset()
    np.pad(state, 1, mode="mirror")


@near_miss_of("operand/refused-shapes")
def vanished_operand_that_fits():
    def square():
        return torch.zeros(3, 3)

    torch.linalg.solve(square(), torch.ones(3))


@near_miss_of("operand/failed-check")
def transform_with_a_bad_setting():
    CatFrames(N=2, dim=-1, in_keys=["gauge"], padding="mirror")


@near_miss_of("api/env-protocol")
def own_reset_that_takes_a_seed():
    class Seeded(gym.Env):
        def reset(self, *, seed=None, options=None, level): ...

    Seeded().reset(seed=0)


@near_miss_of("key/module-signature")
def fitting_keys_and_a_failing_layer():
    layer = nn.Dropout()
    layer.p = 1.5
    TensorDictModule(layer, ["x"], ["y"])(rows_of(2, x=torch.rand(2)))


@near_miss_of("key/missing")
def key_that_is_there_beside_the_error():
    batch = rows_of(2, x=torch.rand(2))
    torch.quantile(batch.get("x"), 1.5)


@near_miss_of("spec/sub-env-output")
def fitting_observations_and_no_actions():
    envs = carts()
    envs.reset()
    envs.step(None)


@near_miss_of("vector-info/uneven-value")
def info_of_one_shape_but_not_numbers():
    class Named(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            return self.env.reset()[0], {"level": "easy" if seed else 1.0}

    gym.vector.SyncVectorEnv([lambda: Named(gym.make("CartPole-v1"))] * 2).reset(seed=0)


@near_miss_of("spec/value")
def fitting_value_and_a_bad_option():
    Unbounded(2).to_numpy(torch.zeros(2).to_sparse())


@near_miss_of("spec/locked")
def reading_a_locked_spec():
    Gauge().observation_spec.to("gpu")


@near_miss_of("storage/sample")
def full_buffer_and_a_negative_batch_size():
    buffer = ReplayBuffer(storage=LazyTensorStorage(4))
    buffer.extend(rows_of(2, x=torch.rand(2)))
    buffer.sample(-1)


@near_miss_of("storage/write")
def fitting_rows_and_a_storage_on_no_device():
    buffer = ReplayBuffer(storage=LazyTensorStorage(4, device="xla"))
    buffer.extend(rows_of(2, x=torch.rand(2)))


@near_miss_of("key/unlike-sets")
def like_keys_and_a_value_that_is_no_number():
    counts = rows_of(2, x=torch.arange(2))
    counts.div_(counts.to_dict() | {"x": "two"})


@near_miss_of("sample/uncollatable", "sample/unlike-samples")
def like_samples_with_too_large_a_number():
    next(iter(DataLoader([{"id": 10**30}] * 2, batch_size=2)))


@near_miss_of("sample/worker-collation")
def own_error_in_a_workers_collate():
    in_a_worker([1], collate_fn=lambda samples: int("x"))


@near_miss_of("batch-size/leaf")
def fitting_leaf_that_cannot_move():
    TensorDict(batch_size=[2], device="xla")["x"] = torch.rand(2)


@near_miss_of("operand/layer-input", "last-batch/one-row-norm")
def fitting_rows_and_a_bad_epsilon():
    nn.BatchNorm1d(3, eps=-1.0)(torch.rand(4, 3))


@near_miss_of("operand/lookup")
def fitting_index_and_no_such_reduction():
    picks = torch.zeros(2, dtype=torch.int64)
    scores = torch.rand(3)
    scores.scatter(0, picks, 1.0, reduce="median")


@near_miss_of("operand/matrix-product")
def fitting_product_into_a_buffer_with_a_gradient():
    left, right, out = torch.rand(2, 3, requires_grad=True), torch.rand(3, 2), torch.empty(2, 2)
    torch.matmul(left, right, out=out)


@near_miss_of("operand/reshape")
def fitting_view_of_a_sparse_tensor():
    scores = torch.rand(2, 3).to_sparse()
    scores.reshape(6)


@near_miss_of("ragged/pack-lengths")
def sorted_lengths_and_no_sequences():
    lengths = torch.tensor([3, 2])
    nn.utils.rnn.pack_padded_sequence(None, lengths)


@near_miss_of("operand/index")
def fitting_write_to_a_leaf_with_a_gradient():
    weights, row = torch.rand(3, 2, requires_grad=True), torch.rand(2)
    weights[0] = row


@near_miss_of("operand/missing-axis")
def axis_that_is_there_and_a_bad_option():
    scores = torch.rand(3, 2)
    scores.sum(1, keepdims="yes", keepdim=True)
