"""Every kind of value against every kind of failure, each kind in a fork of this process.

Prints one line for each that crashed, hung, broke a rule, or ran code of the user's.
"""

import faulthandler
import gc
import logging
import os
import signal
import sys
import tempfile
import traceback
import warnings
from contextlib import nullcontext, suppress
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import torch
from tensordict import MemoryMappedTensor, TensorDict, lazy_stack
from torch.utils.data import default_collate
from torchrl.data import Bounded, LazyTensorStorage, ReplayBuffer

from tdtutor import diagnose, show, watch

calls = []  # of the user's code, while the tools run
releases = []  # what frees a value's memory, once the error has been raised


class Overriding(torch.Tensor):
    shape = property(lambda self: calls.append("shape") or self.size())

    @classmethod
    def __torch_function__(cls, function, types, arguments=(), options=None):
        calls.append(function)
        return super().__torch_function__(function, types, arguments, options)


class Wrapping(torch.Tensor):
    """It has no data of its own, like DTensor and the quantized tensors of torchao."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls):
        return torch.Tensor._make_wrapper_subclass(cls, (2, 300), dtype=torch.int64)

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments=(), options=None):
        calls.append(function)
        raise RuntimeError("size mismatch")


class Array(np.ndarray):
    shape = dtype = property(calls.append)


def rows():
    return [torch.zeros(2, 3), torch.zeros(4, 3)]


def ids():
    return torch.full((2, 30_000), 9)


def released(value, release):
    releases.append(lambda: release(value))
    return value


def in_shared_memory():
    memory = released(SharedMemory(create=True, size=480_000), lambda m: (m.close(), m.unlink()))
    array = np.ndarray((2, 30_000), np.int64, buffer=memory.buf)
    array[:] = 9
    return array


def on_a_file(mapped):
    file = released(tempfile.TemporaryDirectory(), lambda folder: None)
    name = released(os.path.join(file.name, "data"), lambda name: os.truncate(name, 0))
    return mapped(name)


def self_referring():
    record = {"x": torch.zeros(2), "rows": [[0]]}
    record["again"] = record
    record["rows"] += [record["rows"]] * 50
    return record


def tensordict_in_itself():
    data = TensorDict(x=torch.zeros(2))
    data._tensordict["again"] = data
    return data


def escaped_from_vmap():
    kept = []
    torch.vmap(lambda row: kept.append(row) or row)(torch.full((3, 2), 9))
    return kept[0]


def jagged():
    return torch.nested.nested_tensor(rows(), layout=torch.jagged)


VALUES = {
    "jagged": jagged,
    "jagged with holes": lambda: torch.nested.narrow(
        torch.zeros(2, 5), 1, torch.tensor([0, 1]), torch.tensor([2, 3]), layout=torch.jagged
    ),
    "freed jagged": lambda: released(jagged(), lambda x: x.offsets().untyped_storage().resize_(0)),
    "strided nested": lambda: torch.nested.nested_tensor(rows()),
    "sparse": lambda: ids().to_sparse(),
    "compressed sparse": lambda: torch.eye(2).to_sparse_csr(),
    "meta": lambda: ids().to("meta"),
    "quantized": lambda: torch.quantize_per_tensor(torch.ones(2, 3), 0.1, 0, torch.qint8),
    "lazy parameter": lambda: torch.nn.UninitializedParameter(),
    "escaped from vmap": escaped_from_vmap,
    "truncated mapped tensor": lambda: on_a_file(
        lambda name: MemoryMappedTensor.from_tensor(ids(), filename=name)
    ),
    "truncated file tensor": lambda: on_a_file(
        lambda name: torch.from_file(name, True, 60_000, dtype=torch.int64).fill_(9)
    ),
    "truncated mapped array": lambda: on_a_file(
        lambda name: np.memmap(name, np.int64, "w+", shape=(2, 30_000))
    ),
    "freed storage": lambda: released(ids(), lambda x: x.untyped_storage().resize_(0)),
    "closed shared array": in_shared_memory,
    "tensor on closed memory": lambda: torch.from_numpy(in_shared_memory()),
    "function subclass": lambda: ids().as_subclass(Overriding),
    "wrapper subclass": Wrapping,
    "array subclass": lambda: np.full((2, 3), 9).view(Array),
    "self-referring dict": self_referring,
    "self-referring TensorDict": tensordict_in_itself,
}


def write_to_storage(x):
    buffer = ReplayBuffer(storage=LazyTensorStorage(4))
    buffer.add(TensorDict(x=torch.zeros(7)))
    buffer.add(TensorDict(x=x))


def misspell(x):
    batch = {"x": x, "label": torch.ones(2)}
    batch["labels"]


def misspell_in_tensordict(x):
    batch = TensorDict(x=x, nested={"x": x})
    batch["y"]


FAILURES = {
    "dict key": misspell,
    "TensorDict key": misspell_in_tensordict,
    "stack": lambda x: torch.stack([x, torch.zeros(7)]),
    "cat": lambda x: torch.cat([torch.zeros(7, 7, 7), x]),
    "collate": lambda x: default_collate([{"x": torch.zeros(7)}, {"x": x}]),
    "TensorDict stack": lambda x: torch.stack([TensorDict(x=torch.zeros(7)), TensorDict(x=x)]),
    "lazy stack": lambda x: lazy_stack([TensorDict(x=torch.zeros(7)), TensorDict(x=x)])["x"],
    "batch size": lambda x: TensorDict(x=x, batch_size=[7]),
    "lock": lambda x: TensorDict(x=x).lock_().set("y", x),
    "broadcast": lambda x: x + torch.zeros(7),
    "temporary": lambda x: x.sum(0) + torch.zeros(7),
    "index into": lambda x: x[7, 7, 7, 7],
    "index by": lambda x: TABLE[x],
    "embedding": lambda x: torch.nn.functional.embedding(x, TABLE),
    "layer": lambda x: torch.nn.Linear(7, 7)(x),
    "loss": lambda x: torch.nn.functional.cross_entropy(torch.zeros(2, 3, 30_000), x),
    "reshape": lambda x: x.reshape(7, 7),
    "bounds": lambda x: Bounded(0, 1, (2, 30_000), dtype=torch.int64).assert_is_in(x),
    "storage": write_to_storage,
}
TABLE = torch.zeros(2, 2)


def errors_with(value):
    errors = {}
    for mode in ("bare", "watched"):
        for name, fail in FAILURES.items():
            try:
                with watch() if mode == "watched" else nullcontext():
                    fail(value)
            except Exception as error:
                errors[f"{name}, {mode}"] = error
    return errors


def examine(kind):
    """Raise every error first, then free the value's memory, and only then let the tools look."""
    value = VALUES[kind]()
    errors = errors_with(value)
    holders = [value, [value, torch.zeros(7)], {"x": value}, (value, value)]
    with suppress(Exception):
        holders.append(lazy_stack([TensorDict(x=value), TensorDict(x=torch.zeros(7))]))
    for release in releases:
        release()
    for name, error in errors.items():
        calls.clear()
        result = diagnose(error)
        result.html()
        if result.errors or calls:
            print(f"{kind}, {name}: {result.errors or calls}")
    for mode in (nullcontext(), watch()):
        calls.clear()
        with mode:
            for holder in holders:
                show(holder)._repr_mimebundle_()
        if calls:
            print(f"{kind}, show: {calls}")
    return len(errors)


def main():
    warnings.simplefilter("ignore")
    faulthandler.enable()
    torch.set_num_threads(1)
    logging.getLogger("torchrl").setLevel(logging.ERROR)
    torch.multiprocessing.set_start_method("fork", force=True)  # or each fork starts a tracker
    for harmless in (ids(), ids().to("meta"), jagged()):  # these load what every fork would
        for error in errors_with(harmless).values():
            diagnose(error)
    gc.freeze()
    for kind in sys.argv[1:] or VALUES:
        if (child := os.fork()) == 0:
            signal.alarm(300)
            try:
                if (raised := examine(kind)) < len(FAILURES):
                    print(f"{kind}: only {raised} programs failed")
            except BaseException:
                print(f"{kind}: {traceback.format_exc()}")
            sys.stdout.flush()
            os._exit(0)
        if status := os.waitpid(child, 0)[1]:
            print(f"{kind}: ended with {os.waitstatus_to_exitcode(status)}", flush=True)
    print("done")


if __name__ == "__main__":
    main()
