"""Run torch's functions and layers, and odd kinds of value, with and without `watch`.

A crash here ends the process, so the tests run it as a script. It prints what differs.
"""

import copy
import faulthandler
import gc
import io
import pickle
import sys
import tempfile
import warnings
import weakref

import numpy as np
import torch
import torch.nn.functional as F
import torch.utils.checkpoint
from tensordict import MemoryMappedTensor, TensorDict
from torch import nn

import tdtutor

ran = 0


def summary(value):
    if isinstance(value, torch.Tensor):
        if value.is_nested:
            return [summary(row) for row in value.unbind()]
        return type(value).__name__, value.dtype, value.shape, value.requires_grad, repr(value.data)
    if isinstance(value, TensorDict):
        return summary(sorted(value.items()))
    if isinstance(value, list | tuple):
        return [summary(each) for each in value]
    return repr(value) if isinstance(value, int | float | str | np.ndarray) else type(value)


def compare(name, run, describe=summary):
    global ran
    outcomes = []
    for is_watched in (False, True):
        torch.manual_seed(0)
        try:
            if is_watched:
                with tdtutor.watch(values=True) as watched:
                    result = run()
                repr(watched)
            else:
                result = run()
            outcomes.append(describe(result))
            ran += is_watched
        except Exception as error:
            outcomes.append(type(error))
            if is_watched and describe is not summary:
                for broken in tdtutor.diagnose(error).errors:
                    print(f"{name}: {broken}")
        outcomes.append(torch.rand(()).item())
    if outcomes[:2] != outcomes[2:]:
        print(f"{name}: {outcomes[0]} became {outcomes[2]}"[:400])


def functions():
    skipped = ("empty", "resize", "set_", "new", "data_ptr", "share_memory", "lu_", "ldl", "fbgemm")
    skipped += ("quantize", "cudnn", "miopen", "batch_norm", "instance_norm", "lstm", "gru", "rnn")
    overridable = torch.overrides.get_overridable_functions()
    for home in (torch, torch.Tensor, F, torch.linalg):
        for function in overridable[home]:
            name = getattr(function, "__name__", "_")
            if name.startswith("_") or any(word in name for word in skipped):
                continue
            for pattern in (
                lambda: (torch.randn(3, 3),),
                lambda: (torch.randn(3, 3), torch.rand(3, 3)),
                lambda: (torch.randn(3, 1), 1),
            ):
                compare(name, lambda f=function, given=pattern: f(*given()))
    for loss in (F.l1_loss, F.mse_loss, F.huber_loss):
        compare("weight", lambda f=loss: f(torch.rand(3), torch.rand(3), weight=torch.rand(3)))


def layers():
    pad = torch.tensor([[False, False, True, True]] * 2)

    def encoder():
        return nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2)

    def attend(x):
        rows = torch.nested.nested_tensor([x[0], x[1, :2]])
        return nn.MultiheadAttention(8, 2, batch_first=True).eval()(*[rows] * 3, need_weights=False)

    def packed(x):
        rows = nn.utils.rnn.pack_padded_sequence(x, [4, 2], batch_first=True)
        return nn.utils.rnn.pad_packed_sequence(nn.LSTM(8, 3)(rows)[0])

    def swapped(x):
        torch.__future__.set_swap_module_params_on_conversion(True)
        try:
            return nn.Linear(8, 2).double()(x.double())
        finally:
            torch.__future__.set_swap_module_params_on_conversion(False)

    simple = [
        *(lambda: nn.Linear(8, 2), lambda: nn.LazyLinear(2), lambda: nn.Conv1d(4, 2, 3)),
        *(lambda: nn.BatchNorm1d(4), lambda: nn.LayerNorm(8), lambda: nn.GroupNorm(2, 4)),
        *(lambda: nn.GRU(8, 3), lambda: nn.LSTM(8, 3, 2), lambda: nn.RMSNorm(8), nn.Dropout),
        *(nn.PReLU, nn.RReLU, nn.Flatten, lambda: nn.MaxPool1d(2), encoder),
        lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(8, 2)),
        lambda: copy.deepcopy(nn.Linear(8, 2)),
    ]
    for make in simple:
        for is_training in (True, False):

            def run(make=make, is_training=is_training):
                layer = make().train(is_training)
                with torch.set_grad_enabled(is_training):
                    output = layer(torch.randn(2, 4, 8))
                output = output[0] if isinstance(output, tuple) else output
                if output.requires_grad:
                    output.pow(2).sum().backward()
                    torch.optim.Adam(layer.parameters()).step()
                return output, list(layer.parameters())

            compare(f"layer {simple.index(make)}", run)
    for name, use in {
        "padding": lambda x: encoder().eval()(x, src_key_padding_mask=pad),
        "nested attention": attend,
        "packed": packed,
        "swapped": swapped,
        "script": lambda x: torch.jit.script(nn.MultiheadAttention(8, 2))(x, x, x),
        "trace": lambda x: str(torch.jit.trace(nn.Tanh(), x).code.count("=")),
        "fx": lambda x: torch.fx.symbolic_trace(nn.Sequential(nn.Linear(8, 2)))(x),
        "vmap": lambda x: torch.vmap(lambda row: (row / row.sum(0)).log().squeeze())(x),
        "grad": lambda x: torch.func.grad(lambda y: y.abs().sqrt().sum())(x),
        "autocast": lambda x: torch.autocast("cpu")(nn.Linear(8, 2))(x),
        "inference": lambda x: torch.inference_mode()(
            lambda: torch.stack([x.clone().add_(1)] * 3)
        )(),
        "checkpoint": lambda x: torch.utils.checkpoint.checkpoint(
            torch.sqrt, x.requires_grad_(), use_reentrant=False
        ),
    }.items():
        before = ran
        with torch.set_grad_enabled(name in ("grad", "checkpoint")):
            compare(name, lambda use=use: use(torch.randn(2, 4, 8)))
        if ran == before:
            print(f"{name} did not run")


def transforms():
    from torch.autograd import forward_ad, functional
    from torch.fx.experimental.proxy_tensor import make_fx

    weight = torch.rand(3, requires_grad=True)

    def steep(x):
        return (x.exp() / x.norm()).sqrt().log().pow(2) * weight.exp()

    def total(x):
        return steep(x).sum()

    def dual(x):
        with forward_ad.dual_level():
            return tuple(forward_ad.unpack_dual(steep(forward_ad.make_dual(x, x))))

    def batched(x):
        x.requires_grad_()
        return torch.autograd.grad(steep(x), x, torch.eye(3), is_grads_batched=True)

    def mapped(x):
        y = steep(x.requires_grad_())
        return torch.vmap(lambda v: torch.autograd.grad(y, x, v, retain_graph=True))(torch.eye(3))

    def traced(x, **options):
        return len(make_fx(lambda x: steep(x) + torch.ones(3).exp(), **options)(x).graph.nodes)

    forward = {"vectorize": True, "strategy": "forward-mode"}
    for name, use in {
        "jacobian": lambda x: functional.jacobian(steep, x, vectorize=True),
        "forward jacobian": lambda x: functional.jacobian(steep, x, **forward),
        "hessian": lambda x: functional.hessian(total, x, vectorize=True),
        "hvp": lambda x: functional.hvp(total, x, x),
        "batched gradients": batched,
        "vmap of autograd": mapped,
        "dual": dual,
        "gradcheck": lambda x: torch.autograd.gradcheck(
            steep, x.double().requires_grad_(), check_batched_grad=True, check_forward_ad=True
        ),
        "jacrev": lambda x: torch.func.jacrev(steep)(x),
        "jacfwd": lambda x: torch.func.jacfwd(steep)(x),
        "func.hessian": lambda x: torch.func.hessian(total)(x),
        "per sample": lambda x: torch.vmap(torch.func.grad(total))(x.expand(2, 3)),
        "functionalize": lambda x: torch.func.functionalize(lambda y: steep(y).add_(1))(x),
        "linearize": lambda x: torch.func.linearize(torch.exp, x)[1](x),
        "make_fx": traced,
        "pre-dispatch": lambda x: traced(x, pre_dispatch=True),
        "export": lambda x: len(torch.export.export(nn.Linear(3, 2), (x,)).graph.nodes),
    }.items():
        before = ran
        compare(name, lambda use=use: use(torch.rand(3) + 1))
        if ran == before:
            print(f"{name} did not run")


def compiled():
    def step(x, array):
        return (x - x.mean()) * torch.from_numpy(array)

    def run():
        torch.compiler.reset()
        return torch.compile(step, backend="eager", fullgraph=True)(torch.rand(3), np.ones(3))

    with tdtutor.watch() as watched:
        run()
    if "torch.compile" not in repr(watched):
        print(f"no note on torch.compile: {watched}")
    compare("compile", run)


calls = []


class Logged(torch.Tensor):
    shape = property(lambda self: calls.append("shape") or self.size())

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        calls.append(getattr(func, "__name__", ""))
        return super().__torch_function__(func, types, args, kwargs)


def freed():
    tensor = torch.ones(4, 3)
    tensor.untyped_storage().resize_(0)
    return tensor


def looped():
    tensor = torch.ones(4, 3)
    tensor.context = context = {"tensor": tensor}
    context["context"] = context
    return tensor


def kinds():
    folder = tempfile.TemporaryDirectory()
    rows = [torch.ones(2, 3), torch.ones(4, 3)]
    makers = {
        "jagged": lambda: torch.nested.nested_tensor(rows, layout=torch.jagged),
        "nested": lambda: torch.nested.nested_tensor(rows),
        "sparse": lambda: torch.eye(4, 3).to_sparse(),
        "compressed": lambda: torch.eye(4, 3).to_sparse_csr(),
        "meta": lambda: torch.ones(4, 3, device="meta"),
        "quantized": lambda: torch.quantize_per_tensor(torch.ones(4, 3), 0.1, 0, torch.qint8),
        "mapped": lambda: MemoryMappedTensor.ones(4, 3, filename=tempfile.mktemp(dir=folder.name)),
        "complex": lambda: torch.ones(4, 3, dtype=torch.complex64),
        "subclass": lambda: torch.ones(4, 3).as_subclass(Logged),
        "tensordict": lambda: TensorDict(x=torch.ones(4, 3), batch_size=[4]),
        "looped": looped,
        "freed": freed,
    }
    uses = {
        "detach": lambda x: x.detach().float(),
        "reshape": lambda x: x.reshape(7, 5),
        "add": lambda x: x + torch.ones(5),
        "join": lambda x: torch.stack([x, x, torch.ones(2)]),
        "linear": lambda x: nn.Linear(5, 2)(x),
    }
    reading = {
        "divide": lambda x: (x * 0 / 0).sum(),
        "write": lambda x: x.mul_(2).unsqueeze(0).squeeze(),
        "repeat": lambda x: torch.stack([x] * 3),
        "pickle": lambda x: pickle.loads(pickle.dumps(x * 2)),
        "copy": lambda x: copy.deepcopy(x * 2),
        "save": lambda x: torch.save(x * 2, io.BytesIO()),
    }
    for kind, make in makers.items():
        for name, use in (uses if kind == "freed" else uses | reading).items():

            def run(make=make, use=use):
                calls.clear()
                return type(use(make())), list(calls)

            compare(f"{name} on {kind}", run, describe=list)


def nothing_is_kept():
    gc.disable()

    def work(references):
        column, flat = torch.rand(4, 1), torch.rand(4, requires_grad=True)
        broken = (column - flat).sqrt().log()
        references += map(weakref.ref, (column, flat, broken))
        return broken + torch.ones(3)

    references = []
    try:
        with tdtutor.watch(values=True) as watched:
            work(references)
    except RuntimeError as error:
        findings = tdtutor.diagnose(error).findings
        pickle.loads(pickle.dumps(error)), copy.deepcopy((error, findings, watched.findings))
    if any(reference() is not None for reference in references) or not watched.findings:
        print("a tensor is still alive")
    compare("nothing", lambda: None)


if __name__ == "__main__":
    faulthandler.enable()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for part in sys.argv[1:]:
        globals()[part]()
    print(f"compared {ran}")
