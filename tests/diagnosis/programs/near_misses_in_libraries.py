"""Real errors that must get no finding."""

import gymnasium as gym
import torch
from diagnosis.programs.common import (
    actor_and_critic,
    in_a_worker,
    near_miss_of,
    no_finding,
    rows_of,
)
from tensordict.nn import TensorDictModule
from torch.utils.data import Dataset, TensorDataset, random_split
from torchrl.data import Bounded, LazyTensorStorage, ReplayBuffer
from torchrl.envs import GymEnv
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE


@near_miss_of(
    "batch-size/unlike-entries",
    "rollout/unlike-steps",
    "ragged/unlike-lengths",
    "last-batch/short-entry",
    "last-batch/empty",
    "batch-size/unjoinable",
)
def unrelated_promoted_stack():
    steps = [torch.zeros(2), torch.zeros(2).double()]
    torch.stack(steps, dim="first")


@no_finding
def unrelated_cat_of_uneven_rows():
    torch.cat([torch.rand(2, 3, requires_grad=True), torch.rand(4, 3)], out=torch.empty(6, 3))


@near_miss_of("lock/tensordict")
def unrelated_reading_a_locked_tensordict():
    rows_of(2, x=torch.rand(2)).lock_().apply(None)


@near_miss_of("batch-size/write")
def unrelated_fitting_write_to_a_leaf():
    rows_of(2, x=torch.rand(2)).set_("x", object())


@no_finding
def unrelated_sound_storage():
    buffer = ReplayBuffer(storage=LazyTensorStorage(4), batch_size=2, transform=lambda td: int("x"))
    buffer.extend(rows_of(2, x=torch.rand(2)))
    buffer.sample()


@no_finding
def unrelated_five_values_from_step():
    env = gym.make("CartPole-v1")
    env.reset()
    _, _, _, _, _ = env.step(1 // 0)


@near_miss_of("api/missing-name")
def unrelated_attribute_of_no_layer():
    gym.make("CartPole-v1").qqqq


@near_miss_of("api/missing-name")
def unrelated_import_of_nothing_alike():
    from torchrl.data import Zzzzzz  # noqa: F401, F811, I001


@near_miss_of("api/stray-keyword", "key/unwritten-value")
def unrelated_known_keyword_with_bad_value():
    a, c = actor_and_critic()
    ClipPPOLoss(a, c, entropy_coeff="high")


@no_finding
def unrelated_own_error_in_a_vector_env():
    class OwnEnv(gym.Env):
        observation_space = gym.spaces.Box(0, 1, (2,))
        action_space = gym.spaces.Discrete(2)

        def reset(self, seed=None, options=None):
            return int("x")

    gym.vector.SyncVectorEnv([OwnEnv]).reset()


@near_miss_of("version/setup")
def unrelated_corrupt_checkpoint():
    import io

    torch.load(io.BytesIO(b"not a checkpoint"))


@no_finding
def unrelated_missing_file_in_a_worker():
    class Samples(Dataset):
        def __len__(self):
            return 1

        def __getitem__(self, i):
            return torch.load("no_such_file.pt")

    in_a_worker(Samples())


@near_miss_of("operand/vmap")
def unrelated_critic_with_the_right_key():
    a, c = actor_and_critic()
    r = GymEnv("CartPole-v1").rollout(5, a)
    GAE(
        gamma=0.9,
        lmbda=0.9,
        value_network=TensorDictModule(lambda x: int("x"), ["observation"], ["state_value"]),
    )(r)


@near_miss_of("spec/declaration")
def unrelated_bounds_that_fit():
    Bounded(torch.zeros(3), torch.ones(3), (3,), device="gpu")


@near_miss_of("last-batch/uneven-pieces")
def unrelated_fractions_out_of_range():
    random_split(TensorDataset(torch.rand(10)), [1.5, -0.5])
