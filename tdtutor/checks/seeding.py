"""Runs that repeat, and leave the user's random state as it was."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

SEED = 0


@contextmanager
def seeded() -> Iterator[None]:
    """Seed Python, numpy and torch, and put their states back afterwards."""
    import numpy as np
    import torch

    python_state, numpy_state = random.getstate(), np.random.get_state()
    # Asking for a GPU's state would start the GPU.
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    try:
        with torch.random.fork_rng(devices=gpus):
            reseed()
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def reseed() -> None:
    """Inside `seeded`, start the same random numbers again."""
    import numpy as np
    import torch

    random.seed(SEED)
    np.random.seed(SEED)
    torch.default_generator.manual_seed(SEED)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(SEED)
