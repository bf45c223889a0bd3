"""Real failures: api drift."""

import numpy as np
import torch
from diagnosis.programs.common import (
    Gauge,
    actor_and_critic,
    expects,
    rows_of,
)
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import nn
from torch.utils.data import DataLoader
from torchrl.collectors import Collector
from torchrl.data import Bounded, LazyTensorStorage, ReplayBuffer
from torchrl.envs import CatFrames, GymEnv, TransformedEnv
from torchrl.modules import (
    EGreedyWrapper,
    LSTMModule,
    NormalParamWrapper,
    ProbabilisticActor,
    QValueActor,
    TanhNormal,
)
from torchrl.objectives import ClipPPOLoss, DQNLoss, SoftUpdate
from torchrl.objectives.value import GAE


@expects("api/missing-name", "Collector")
def drift_sync():
    from torchrl.collectors import SyncDataCollector  # noqa: F401, F811, I001


@expects("api/missing-name", "MultiSyncCollector")
def drift_multi():
    from torchrl.collectors import MultiSyncDataCollector  # noqa: F401, F811, I001


@expects("api/missing-name", "Composite")
def drift_comp():
    from torchrl.data.tensor_specs import CompositeSpec, BoundedTensorSpec  # noqa: F401, F811, I001


@expects("api/missing-name", "Collector")
def drift_path():
    from torchrl.collectors.collectors import SyncDataCollector  # noqa: F401, F811, I001


@expects("api/missing-name", "MemoryMappedTensor")
def drift_memmap():
    from tensordict import MemmapTensor  # noqa: F401, F811, I001


@expects("api/missing-name", "from tensordict import")
def drift_proto():
    from tensordict.prototype import tensorclass, symbolic_trace, is_tensorclass  # noqa: F401, F811, I001


@expects("api/retired", "EGreedyModule")
def drift_egreedy():
    EGreedyWrapper(TensorDictModule(nn.Linear(3, 2), ["o"], ["action"]))


@expects("api/retired", "NormalParamExtractor")
def drift_normal():
    NormalParamWrapper(nn.Linear(3, 2))


@expects("api/missing-name", "set_exploration_type")
def drift_mode():
    from torchrl.envs.utils import set_exploration_mode  # noqa: F401, F811, I001


@expects("api/stray-keyword", "low")
def drift_min():
    ProbabilisticActor(
        TensorDictModule(lambda x: (x, x.exp()), ["x"], ["loc", "scale"]),
        in_keys=["loc", "scale"],
        distribution_class=TanhNormal,
        distribution_kwargs={"min": -1, "max": 1},
    )(rows_of(2, x=torch.rand(2, 1)))


@expects("api/stray-keyword", "make_value_estimator")
def drift_gamma():
    a, c = actor_and_critic()
    ClipPPOLoss(a, c, gamma=0.9)


@expects("api/stray-keyword", "critic_coeff")
def drift_critic():
    a, c = actor_and_critic()
    ClipPPOLoss(a, c, critic_coef=1.0)


@expects("api/stray-keyword", "set_keys")
def drift_gaekey():
    a, c = actor_and_critic()
    GAE(gamma=0.9, lmbda=0.9, value_network=c, value_key="v")


@expects("api/stray-keyword", "exploration_type")
def drift_coll():
    Collector(Gauge(), frames_per_batch=3, exploration_mode="random")


@expects("api/stray-keyword", "_run_checks")
def drift_run_checks():
    def coll(b):
        return TensorDict({"x": torch.stack(b)}, batch_size=[4], _run_checks=False)

    next(iter(DataLoader(list(torch.rand(4, 2)), batch_size=4, collate_fn=coll)))


@expects("api/stray-keyword", "_run_checks")
def drift_run_checks2():
    TensorDict(x=torch.rand(4), batch_size=[4], _run_checks=False)


@expects("api/stray-keyword", "batch_size")
def drift_typo():
    TensorDict({"x": torch.rand(4)}, batchsize=[4])


@expects("version/missing-name", "next(")
def drift_next():
    iter(DataLoader([1, 2])).next()


@expects("version/setup", "weights_only")
def drift_load():
    import io

    b = io.BytesIO()
    torch.save(nn.Linear(2, 2), b)
    b.seek(0)
    torch.load(b)


@expects("api/missing-argument", "storage")
def drift_rbpos():
    ReplayBuffer(LazyTensorStorage(3))


@expects("api/missing-name", "low")
def drift_specmin():
    Bounded(0, 1, (2,)).space.minimum


@expects("api/retired", "set_recurrent_mode")
def drift_recmode():
    LSTMModule(input_size=3, hidden_size=4, in_key="a", out_key="b").set_recurrent_mode(True)


@expects("api/stray-keyword", "base_env")
def drift_env():
    TransformedEnv(env=Gauge())


@expects("api/retired", "eps")
def drift_soft():
    r = DQNLoss(QValueActor(nn.Linear(4, 2), action_space="one_hot"), action_space="one_hot")
    SoftUpdate(r)


@expects("api/missing-name", "from_module")
def drift_func():
    from tensordict.nn import make_functional

    make_functional(nn.Linear(2, 2))


@expects("api/missing-name", "Unbounded")
def drift_attr():
    import torchrl

    torchrl.data.UnboundedContinuousTensorSpec(3)


@expects("key/missing", "action_log_prob")
def drift_lp():
    a, c = actor_and_critic(return_log_prob=True)
    GymEnv("CartPole-v1").rollout(5, a)["sample_log_prob"]


@expects("version/missing-name", "bool_")
def drift_bool8():
    np.bool8


@expects("api/missing-argument", "dim")
def drift_catframes():
    CatFrames(4)
