import asyncio
import gc
import signal
import sys
import threading
from contextlib import nullcontext

import pytest
import torch
from tensordict import TensorDict
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils._python_dispatch import TorchDispatchMode

from tdtutor import check_batch, watch
from tdtutor.trace.graph import Graph


class Calls(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.seen.append(getattr(func, "__name__", ""))
        return func(*args, **(kwargs or {}))


class Kernels(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.seen.append(str(func))
        return func(*args, **(kwargs or {}))


@pytest.fixture(autouse=True)
def nothing_is_left():
    yield
    gc.collect()
    assert _get_current_function_mode_stack() == [] and Graph.active() == []


def broadcast():
    return torch.rand(4, 1) - torch.rand(4)


def batches():
    with watch():
        yield torch.ones(2)


def test_overlapping_tasks_each_end_their_own_watch():
    async def job(pauses, work):
        with watch() as seen:
            for _ in range(pauses):
                await asyncio.sleep(0)
            work()
        return len(seen.findings)

    async def main():
        return await asyncio.gather(job(1, list), job(3, broadcast))

    assert asyncio.run(main()) == [0, 1]


def test_a_generator_s_watch_ends_inside_the_user_s_mode():
    loader = batches()
    next(loader)
    with torch.device("meta"), Calls() as mode:
        list(loader)
        assert torch.ones(1).is_meta and "ones" in mode.seen


def test_the_user_s_mode_ends_inside_a_generator_s_watch():
    loader = batches()
    with Calls() as mode:
        next(loader)
    torch.zeros(1)
    list(loader)
    assert mode.seen == ["ones"]


def test_a_block_that_ends_on_another_thread_stops_recording():
    seen = watch()
    seen.__enter__()
    thread = threading.Thread(target=seen.__exit__, args=(None, None, None))
    thread.start()
    thread.join()
    broadcast()
    assert (seen.checked, seen.findings) == (0, [])
    with watch():
        assert len(_get_current_function_mode_stack()) == 1


@pytest.mark.parametrize("kind", [Calls, Kernels])
@pytest.mark.parametrize("is_outside", [True, False])
def test_the_user_s_mode_sees_the_same_calls(kind, is_outside):
    def run(watched):
        mode = kind()
        first, second = (mode, watched) if is_outside else (watched, mode)
        with first, second:
            torch.stack([TensorDict(x=torch.ones(2))] * 3)
            (broadcast().requires_grad_().sqrt() * torch.arange(4)).sum().backward()
        return mode.seen

    run(nullcontext())  # The first run imports things.
    watched = watch(values=True)
    assert run(watched) == run(nullcontext())
    assert watched.findings[0].line.function == "broadcast"


def test_values_are_read_under_a_dispatch_mode():
    with Kernels() as mode, watch(values=True) as seen:
        torch.randn(50).log()
    assert "NaN" in seen.findings[0].cause and len(mode.seen) == 2


def test_check_batch_under_the_user_s_mode_is_hidden_from_watch():
    rows = torch.rand(4, 3)
    with watch() as seen, Calls():
        check_batch(lambda x: x.squeeze(), rows)
        assert seen.findings == []
        broadcast()
    assert len(seen.findings) == 1


def interrupt_at(count, handler):
    """Call the handler where Python would look for a signal, for the `count`th time."""
    left = iter(range(count, -1, -1))

    def profile(frame, event, _):
        if event in ("call", "c_return") and next(left, 1) == 0:
            handler(signal.SIGINT, frame)

    sys.setprofile(profile)


def test_an_interrupt_at_any_point_of_a_call_stays_an_interrupt():
    x, original = torch.rand(3), torch.from_numpy
    for count in range(120):
        with pytest.raises(KeyboardInterrupt), watch():
            interrupt_at(count, signal.default_int_handler)
            while True:
                torch.nn.functional.relu(x)
        assert _get_current_function_mode_stack() == [] and torch.from_numpy is original


@pytest.mark.posix
def test_a_timeout_is_not_taken_for_an_error_of_the_recorder_s():
    raised = []

    def timeout(*_):
        raised.append(True)
        raise TimeoutError

    def work():
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.002)
        while not raised:
            x.exp()

    x, before = torch.rand(3), signal.signal(signal.SIGVTALRM, timeout)
    try:
        for _ in range(30):
            raised.clear()
            with pytest.raises(TimeoutError), watch(values=True):
                work()
    finally:
        signal.signal(signal.SIGVTALRM, before)
