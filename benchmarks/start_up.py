"""`import tdtutor` and `tdtutor list`, beside `import torch`."""

import subprocess
import sys
from functools import partial

from timing import best_times, meets

NO_TORCH = "; import sys; assert 'torch' not in sys.modules"
PROGRAMS = {
    "import torch": "import torch",
    "import tdtutor": "import tdtutor" + NO_TORCH,
    "tdtutor list": "import tdtutor.cli; tdtutor.cli.main(['list'])" + NO_TORCH,
}


def main() -> int:
    runs = [partial(subprocess.check_output, [sys.executable, "-c", p]) for p in PROGRAMS.values()]
    peer, *ours = best_times(*runs, repeats=3)
    results = [
        meets(f"{name} ({seconds * 1e3:.0f} ms) against import torch", seconds / peer, 0.25)
        for name, seconds in zip(list(PROGRAMS)[1:], ours, strict=True)
    ]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
