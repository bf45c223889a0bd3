"""Real errors that must get no finding."""

import gymnasium as gym
import torch
import torch.nn.functional as F
from diagnosis.programs.common import Gauge, in_a_worker, near_miss_of, no_finding, rows_of
from tensordict.nn import TensorDictModule
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchrl.collectors import Collector
from torchrl.envs import GymEnv, SerialEnv


@near_miss_of("broadcast/unlike-shapes")
def unrelated_inplace():
    w = torch.rand(3, requires_grad=True)
    w -= torch.rand(3)


@no_finding
def unrelated_numpy():
    w = torch.rand(3, requires_grad=True)
    w.numpy()


@near_miss_of("sample/missing-key")
def unrelated_config():
    cfg = {"lr": 0.1}
    td = rows_of(2, x=torch.rand(2))
    cfg["gamma"]


@no_finding
def unrelated_lr():
    torch.optim.Adam(nn.Linear(2, 2).parameters(), lr=-1)


@near_miss_of("operand/container")
def unrelated_typo():
    torch.rand(3).lenght()


@no_finding
def unrelated_name():
    for x in DataLoader(torch.rand(9, 2), batch_size=4):
        if len(x) == 1:
            undefined_thing


@near_miss_of("last-batch/short")
def unrelated_lastlist():
    c = ["a", "b"]
    for i, x in enumerate(DataLoader(torch.rand(9, 2), batch_size=4)):
        c[i]


@near_miss_of("spec/env-data")
def unrelated_envbug():
    class Variant(Gauge):
        def alter(self, o):
            return {"a": 1}["b"]

    for b in Collector(Variant(), frames_per_batch=3, total_frames=3):
        pass


@no_finding
def unrelated_modbug():
    TensorDictModule(lambda x: int("x"), ["x"], ["y"])(rows_of(2, x=torch.rand(2)))


@no_finding
def unrelated_state():
    nn.Linear(2, 2).load_state_dict({})


@near_miss_of("operand/refused-shapes", "operand/dtype")
def unrelated_chol():
    torch.linalg.cholesky(-torch.eye(3))


@near_miss_of("operand/portion")
def unrelated_multi():
    torch.multinomial(torch.zeros(2, 3), 1)


@no_finding
def unrelated_fmt():
    x = torch.rand(3)
    "loss: " + x


@no_finding
def unrelated_handled():
    try:
        torch.stack([torch.rand(2), torch.rand(3)])
    except RuntimeError:
        open("/nonexistent/x")


@near_miss_of("worker/loader")
def unrelated_worker():
    class Samples(Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, i):
            raise ValueError("bad shape")

    in_a_worker(Samples())


@near_miss_of("version/missing-name")
def unrelated_import():
    import not_a_module  # noqa: F401, F811, I001


@no_finding
def unrelated_gymname():
    gym.make("Nope-v1")


@near_miss_of("api/stray-keyword")
def unrelated_userkw():
    def f(a):
        pass

    f(a=torch.rand(2), b=3)


@near_miss_of("operand/single-value")
def unrelated_nograd():
    torch.rand(3).sum().backward()


@no_finding
def unrelated_ckpt():
    ck = {"model": nn.Linear(2, 2).state_dict(), "epoch": 3}
    ck["optimizer"]


@no_finding
def unrelated_reset_needed():
    gym.make("CartPole-v1").step(0)


@no_finding
def unrelated_cuda():
    rows_of(2, x=torch.rand(2)).to("cuda")


@no_finding
def unrelated_unpack():
    td = rows_of(2, x=torch.rand(2))
    a, b = ["1", "2", "3"]


@no_finding
def unrelated_none():
    m = None
    x = torch.rand(2)
    m(x)


@no_finding
def unrelated_zero():
    for x in DataLoader(torch.rand(9, 2), batch_size=4):
        1 / (len(x) - 1)


@no_finding
def unrelated_assert():
    x = torch.rand(3)
    assert x.shape == (4,)


@no_finding
def unrelated_close():
    torch.testing.assert_close(torch.rand(3), torch.rand(3))


@no_finding
def unrelated_opt():
    torch.optim.SGD([], lr=0.1)


@no_finding
def unrelated_modified():
    w = torch.rand(3, requires_grad=True)
    y = w.exp()
    y += 1
    y.sum().backward()


@no_finding
def unrelated_metrics():
    m = {"loss": torch.tensor(1.0)}
    m["acc"]


@no_finding
def unrelated_float():
    b = rows_of(2, x=torch.rand(2))
    float("abc")


@no_finding
def unrelated_stop():
    it = iter(DataLoader([1]))
    next(it)
    next(it)


@no_finding
def unrelated_attr():
    class Net(nn.Module):
        def forward(self, x):
            return self.fc(x)

    TensorDictModule(Net(), ["x"], ["y"])(rows_of(2, x=torch.rand(2)))


@no_finding
def unrelated_envattr():
    class Variant(Gauge):
        def alter(self, o):
            return self.missing_thing

    Variant().rollout(2)


@no_finding
def unrelated_envraise():
    class Variant(Gauge):
        def alter(self, o):
            raise RuntimeError("sim crashed")

    SerialEnv(2, Variant).rollout(2)


@no_finding
def unrelated_act():
    nn.TransformerEncoderLayer(4, 2, activation="nope")


@near_miss_of("operand/failed-check")
def unrelated_red():
    F.mse_loss(torch.rand(3), torch.rand(3), reduction="avg")


@near_miss_of("operand/device")
def unrelated_dev():
    torch.rand(3).to("gpu")


@no_finding
def unrelated_deep():
    import copy

    w = torch.rand(3, requires_grad=True) * 2
    copy.deepcopy(w)


@no_finding
def unrelated_ds():
    class Samples(Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, i):
            return {"x": torch.rand(2), "y": {"a": 0}[str(i)]}

    list(DataLoader(Samples(), batch_size=2))


@no_finding
def unrelated_list():
    losses = [torch.rand(()) for _ in range(3)]
    losses[5]


@no_finding
def unrelated_fmt_case():
    x = torch.rand(())
    f"{x:q}"


@no_finding
def unrelated_tuple():
    def f():
        return (1, 2, 3)

    x = torch.rand(2)
    a, b = f()


@no_finding
def unrelated_prob():
    torch.distributions.Categorical(probs=torch.tensor([-1.0, 2.0]), validate_args=True)


@near_miss_of("operand/loss-target")
def unrelated_bce():
    F.binary_cross_entropy(torch.tensor([2.0, 3.0]), torch.ones(2))


@no_finding
def unrelated_shuffle():
    DataLoader([1, 2], shuffle=True, sampler=[0, 1])


@no_finding
def unrelated_bs():
    DataLoader([1, 2], batch_size=0)


@no_finding
def unrelated_notimpl():
    nn.Module()(torch.rand(2))


@no_finding
def unrelated_closed():
    e = GymEnv("CartPole-v1")
    e.close()
    e.set_seed("x")
