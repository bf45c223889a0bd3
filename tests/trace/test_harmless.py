import gc
import multiprocessing.process
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from torch import nn

from tdtutor import watch
from tdtutor.trace import failed_call, was_watched
from tdtutor.trace.graph import Graph


def test_functions_layers_and_odd_values_behave_the_same_under_watch():
    script = Path(__file__).with_name("same_results.py")
    parts = ["nothing_is_kept", "kinds", "functions", "compiled", "layers", "transforms"]
    run = subprocess.run([sys.executable, script, *parts], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    *differences, total = run.stdout.splitlines()
    assert differences == []
    assert int(total.removeprefix("compared ")) > 1_000


def test_the_failed_call_has_its_temporaries_after_the_block():
    with pytest.raises(RuntimeError) as caught, watch():
        torch.ones(2, 3).sum(0).add(other=torch.ones(4) * 2)
    call = failed_call(caught.value)
    assert call.name == "add" and was_watched(caught.value)
    assert call.args[0].tolist() == [2, 2, 2] and call.kwargs["other"].tolist() == [2] * 4


def test_an_error_outside_watch_has_no_call():
    with pytest.raises(RuntimeError) as caught:
        torch.ones(3) + torch.ones(4)
    assert failed_call(caught.value) is None and not was_watched(caught.value)


def test_all_that_was_replaced_is_put_back():
    def patched():
        start = multiprocessing.process.BaseProcess.start
        functions = torch.from_numpy, torch.overrides.has_torch_function, torch.utils.swap_tensors
        return list(map(id, (start, *functions)))

    before = patched()
    with pytest.raises(KeyError), watch():
        with watch():
            pass
        assert patched() != before
        raise KeyError
    assert patched() == before and Graph.active() == []


def test_another_thread_is_left_alone():
    made = []
    with watch() as w:
        array = torch.ones(3).numpy()
        seen = w.checked
        thread = threading.Thread(target=lambda: made.append(torch.from_numpy(array)))
        thread.start()
        thread.join()
    assert made[0].shape == (3,) and w.checked == seen


@pytest.mark.parametrize("is_growing", [False, True])
def test_a_recurrent_loop_keeps_a_bounded_history(is_growing):
    cell, state, cache = nn.Linear(8, 4), torch.zeros(2, 4), torch.zeros(0)
    sizes = []
    with torch.no_grad(), watch():
        (graph,) = Graph.active()
        for iteration in range(1, 1_001):
            state = cell(torch.cat([torch.randn(2, 4), state], dim=1)).tanh()
            cache = torch.cat([cache, state[0]]) if is_growing else state
            if iteration % 500 == 0:
                gc.collect()
                sizes.append(len(graph.nodes))
        assert len(list(graph.node_of(cache).ancestors())) < 700
    assert is_growing or sizes[0] == sizes[1]
