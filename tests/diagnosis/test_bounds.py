"""On data of a real run's size, `diagnose` still answers, and takes little memory."""

import re
from collections import deque
from pathlib import Path

import numpy as np
import pytest
import torch
from diagnosis.programs.common import expects, in_a_worker, no_finding
from tensordict import TensorDict
from torch import nn
from torch.utils.data import DataLoader
from torchrl.data import LazyTensorStorage, ReplayBuffer

from tdtutor import diagnose

PROCESS = Path("/proc/self")
MILLION = 10**6
MOST_BYTES = 50 * MILLION


def huge(*shape, dtype=torch.float32):
    """It takes no memory, but a copy of it would."""
    return torch.zeros((), dtype=dtype).expand(shape)


def peak_bytes(restart=False):
    """The most memory that this process has held. `tracemalloc` does not see torch's."""
    if restart:
        (PROCESS / "clear_refs").write_text("5")
    return 1024 * int(re.search(r"VmHWM:\s+(\d+)", (PROCESS / "status").read_text())[1])


def dataset():
    return [{"x": torch.zeros(2)}] * MILLION


@expects("broadcast/unlike-shapes", "frames.mean(1)", "500 vs 7")
def reduction_of_a_large_tensor():
    frames = huge(64, 3, 500, 500)
    frames.mean(1) + torch.zeros(7)


@expects("operand/refused-shapes", "rows[:, None] * rows", "(5000,5000)")
def outer_product():
    rows = np.zeros(5_000, np.float32)
    rows[:, None] * rows + np.zeros(7)


@expects("operand/dtype", "features", "float64")
def dtype_at_a_large_layer():
    features = huge(8_192, 2_048, dtype=torch.float64)
    nn.Linear(2_048, 2_048)(features)


@expects("operand/dtype", "picks", "int64")
def float_index_into_a_large_table():
    table, picks = huge(MILLION, 1_000), torch.zeros(32)
    table[picks]


@expects("operand/refused-shapes", "update", "[7]")
def masked_write_into_a_large_table():
    table, update = huge(MILLION, 1_000), torch.zeros(7)
    table[torch.ones(MILLION, dtype=torch.bool)] = update


@expects("storage/write", "obs", "[9]")
def write_to_a_large_storage():
    buffer = ReplayBuffer(storage=LazyTensorStorage(MILLION))
    buffer.extend(TensorDict(obs=torch.zeros(4, 8), batch_size=[4]))
    buffer.extend(TensorDict(obs=torch.zeros(4, 9), batch_size=[4]))


@expects("sample/unlike-samples", "x", entry=1)
def odd_sample_in_a_long_list():
    samples = dataset()
    samples[1] = {"x": torch.zeros(3)}
    next(iter(DataLoader(samples, batch_size=4)))


@expects("sample/worker-collation", "x", entry=1)
def odd_sample_in_a_worker():
    samples = dataset()
    samples[1] = {"x": torch.zeros(3)}
    in_a_worker(samples, batch_size=4)


@expects("key/missing", '"y"')
def missing_key_in_a_long_comprehension():
    samples = dataset()
    return [sample["y"] for sample in samples]


@expects("batch-size/unlike-entries", "parts", entry=2)
def large_bystanders():
    samples, memory = dataset(), deque(dataset())
    vocabulary = {str(at): at for at in range(MILLION // 4)}
    parts = [torch.zeros(size) for size in (2, 2, 3)]
    torch.stack(parts), samples, memory, vocabulary


@expects("broadcast/unlike-shapes", "2 vs 3")
def huge_globals_under_deep_recursion():
    def descend(depth):
        if depth:
            return again(depth - 1)  # noqa: F821
        return torch.zeros(2) + torch.zeros(3)

    scope = {f"name_{at}": at for at in range(MILLION // 4)} | {"torch": torch}
    scope["again"] = type(descend)(descend.__code__, scope)
    scope["again"](700)


@expects("key/missing", '"position"')
def dicts_that_refer_to_each_other():
    agents = [{"pos": torch.zeros(2)} for _ in range(40)]
    for agent in agents:
        agent["others"] = {str(at): other for at, other in enumerate(agents)}
    agent["position"]


@no_finding
def costly_rounds_of_a_comprehension():
    weights = torch.zeros(300, 300)
    return [(weights @ weights).to("cpu" if at < 150 else "gpu") for at in range(200)]


@no_finding
def sizes_that_ask_for_too_much():
    torch.zeros(10**7, 10**7) + 2 ** (10**12)


PROGRAMS = [each for each in list(globals().values()) if "names" in getattr(each, "__dict__", ())]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.skipif(not (PROCESS / "clear_refs").exists(), reason="memory is measured on Linux")
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_diagnosis_takes_little_memory(program):
    with pytest.raises((RuntimeError, LookupError, ValueError)) as caught:
        program()
    before = peak_bytes(restart=True)
    findings = diagnose(caught.value).findings
    assert [each.rule for each in findings[:1]] == [program.rule] * bool(program.rule)
    assert all(name in findings[0].cause + findings[0].fix for name in program.names), findings
    assert program.entry is None or findings[0].entry == program.entry
    assert peak_bytes() - before < MOST_BYTES
