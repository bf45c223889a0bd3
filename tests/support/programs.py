"""Small programs, and a way to run them in a process of their own."""

import subprocess
import sys

TDTUTOR = [sys.executable, "-c", "import sys, tdtutor.cli as c; sys.exit(c.main())"]
FAILURE = """\
import torch
rows = [{"pixels": torch.zeros(size)} for size in (3, 3, 4)]
torch.utils.data.default_collate(rows)
"""
DIAGNOSIS = "Lesson: odd_sample"


SILENT = """\
import torch
values = torch.nn.Linear(3, 1)(torch.ones(4, 3))
loss = (values - torch.ones(4)).square().mean()
"""
FAR_AWAY = """\
import torch
def best(scores):
    return scores.amax(0)
target = best(torch.ones(16, 3))
torch.ones(16) + target
"""


def outcome(command, folder, **options):
    done = subprocess.run(
        command, cwd=folder, capture_output=True, text=True, timeout=300, **options
    )
    return done.returncode, done.stdout, done.stderr
