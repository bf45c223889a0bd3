"""Real errors at the places that the rules watch, whose causes lie elsewhere."""

import gymnasium as gym
import numpy as np
import torch
from diagnosis.programs.common import Gauge, actor_and_critic, near_miss_of, rows_of
from tensordict import TensorDict
from torch import nn
from torchrl.collectors import Collector
from torchrl.data import Categorical, Composite, LazyTensorStorage, ReplayBuffer, Unbounded
from torchrl.envs import CatFrames, GymWrapper, ObservationNorm, ParallelEnv, TransformedEnv
from torchrl.modules import EGreedyModule, SafeModule
from torchrl.objectives import DQNLoss, SoftUpdate
from torchrl.objectives.value.functional import generalized_advantage_estimate


def carts(**options):
    return gym.make_vec("CartPole-v1", 2, vectorization_mode="sync", vector_kwargs=options)


@near_miss_of("env_worker")
def parallel_env_that_never_starts_a_worker():
    ParallelEnv(3, [Gauge, Gauge])


@near_miss_of("old_vector_info")
def own_dict_beside_a_vector_env():
    envs, totals = carts(), {"steps": 0}
    _, info = envs.reset()
    totals["episodes"] += len(info)


@near_miss_of("saved_vector_info")
def settings_with_a_private_flag():
    settings = {"gap": 2, "_gap": True}
    settings["speed"]


@near_miss_of("refused_autoreset")
def wrapping_what_is_no_env():
    GymWrapper("CartPole-v1")


@near_miss_of("reset_pair_as_observation")
def reset_pair_that_is_taken_apart():
    pair = gym.make("CartPole-v1").reset()
    torch.as_tensor(pair[0], device="gpu")


@near_miss_of("retired_class")
def live_class_that_refuses_a_value():
    EGreedyModule(Categorical(2), eps_init=0.1, eps_end=0.9)


@near_miss_of("missing_argument")
def all_arguments_but_one_of_a_wrong_type():
    LazyTensorStorage(None)


@near_miss_of("unset_alternatives")
def both_alternatives_given():
    actor, _ = actor_and_critic()
    loss = DQNLoss(actor, action_space="one_hot", delay_value=True)
    SoftUpdate(loss, eps=0.9, tau=0.1)


@near_miss_of("storage_write")
def fitting_write_through_a_failing_transform():
    buffer = ReplayBuffer(storage=LazyTensorStorage(4))
    buffer.extend(rows_of(2, x=torch.rand(2)))
    buffer.append_transform(lambda rows: int("x"), invert=True)
    buffer.extend(rows_of(2, x=torch.rand(2)))


@near_miss_of("spec_construction")
def composite_given_what_is_no_spec():
    Composite(x=Unbounded((2, 3)), shape=(2,))["y"] = "wide"


@near_miss_of("module_spec_keys")
def safe_module_with_no_spec():
    SafeModule(nn.Linear(2, 2), in_keys=["x"], out_keys=["y"], spec=None, safe=True)


@near_miss_of("value_against_spec")
def spec_asked_to_index_by_nothing():
    Categorical(3).index(None, torch.tensor(1))


@near_miss_of("unlike_sub_envs")
def like_sub_envs_in_no_known_mode():
    carts(observation_mode="alike")


@near_miss_of("too_few_pieces")
def enough_pieces_under_a_wrong_kind_of_index():
    pieces = torch.rand(4).chunk(2)
    pieces["first"]


@near_miss_of("env_batch_size")
def fitting_batch_and_a_failing_policy():
    env = Gauge(batch_size=[2])
    env.rollout(2, tensordict=env.reset(), auto_reset=False, policy=lambda td: int("x"))


@near_miss_of("missing_from_some_entries")
def key_that_all_entries_hold():
    rows, names = [{"x": torch.rand(2), "label": at} for at in range(3)], {0: "cat"}
    [names[row["label"]] for row in rows]


@near_miss_of("unlike_key_sets")
def like_keys_and_a_failing_function():
    first, second = rows_of(2, x=torch.rand(2)), rows_of(2, x=torch.rand(2))
    first.apply(lambda a, b: {}["scale"], second)


@near_miss_of("estimator_shapes")
def like_shapes_and_a_bad_discount():
    value, done = torch.rand(4, 1), torch.zeros(4, 1, dtype=torch.bool)
    generalized_advantage_estimate(None, 0.9, value, value, value, done)


@near_miss_of("unwrappable_policy")
def wrappable_policy_and_a_bad_frame_count():
    class Policy(nn.Module):
        def forward(self, gauge):
            return gauge[:2]

    Collector(Gauge(), Policy(), frames_per_batch="many", total_frames=4)


@near_miss_of("unset_statistics")
def statistics_set_twice():
    env = TransformedEnv(Gauge(), ObservationNorm(0.0, 1.0, in_keys=["gauge"]))
    env.transform.init_stats(3)


@near_miss_of("leaf_against_batch_size")
def fitting_leaf_under_no_key():
    TensorDict({3: torch.rand(2)}, batch_size=[2])


@near_miss_of("batch_axes")
def fitting_axes_and_a_bad_name():
    rows_of(2, 3, x=torch.rand(2, 3)).refine_names("time", "time")


@near_miss_of("ragged_operand")
def nested_tensor_beside_the_error():
    rows = torch.nested.nested_tensor([torch.rand(2), torch.rand(3)])
    rows.to("gpu")


@near_miss_of("observation_against_space")
def true_observation_and_a_bad_option():
    env = gym.make("CartPole-v1")
    state, _ = env.reset()
    np.pad(state, 1, mode="mirror")


@near_miss_of("vanished_operand")
def vanished_operand_that_fits():
    def square():
        return torch.zeros(3, 3)

    torch.linalg.solve(square(), torch.ones(3))


@near_miss_of("inside_keyed_module")
def transform_with_a_bad_setting():
    CatFrames(N=2, dim=-1, in_keys=["gauge"], padding="mirror")
