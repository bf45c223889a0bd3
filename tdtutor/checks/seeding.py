"""Runs that repeat, and leave the user's random state as it was."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

SEED = 0


@contextmanager
def seeded() -> Iterator[None]:
    """Seed Python, numpy and torch, and put their states back afterwards."""
    import numpy as np
    import torch

    python_state, numpy_state = random.getstate(), np.random.get_state()
    cpu_state, on_devices = torch.get_rng_state(), accelerator_states()
    try:
        reseed()
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        torch.set_rng_state(cpu_state)
        for (backend, index), state in on_devices.items():
            backend.set_rng_state(state, index)


def reseed() -> None:
    """Inside `seeded`, start the same random numbers again."""
    import numpy as np
    import torch

    random.seed(SEED)
    np.random.seed(SEED)
    torch.default_generator.manual_seed(SEED)
    for backend in _accelerators():
        (getattr(backend, "manual_seed_all", None) or backend.manual_seed)(SEED)


def accelerator_states() -> dict[tuple[Any, int], Any]:
    """The random state of each device in use, by torch's module for it and its index."""
    return {
        (backend, index): backend.get_rng_state(index)
        for backend in _accelerators()
        for index in range(backend.device_count())
    }


def _accelerators() -> Iterator[Any]:
    """Those that have started: asking for the state of another would start it."""
    import torch

    for name in ("cuda", "xpu", "mtia", torch._C._get_privateuse1_backend_name()):
        backend: Any = getattr(torch, name, None)
        can_seed = hasattr(backend, "manual_seed_all") and hasattr(backend, "get_rng_state")
        if can_seed and getattr(backend, "is_initialized", backend.is_available)():
            yield backend
    # MPS keeps its random state on the host, and has nothing to start.
    if torch.mps.device_count() and not torch.mps._is_in_bad_fork():
        yield torch.mps
