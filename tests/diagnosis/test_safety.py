"""`diagnose` and `show` in processes of their own, where a crash fails one test."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


def output_of(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.skipif(not hasattr(os, "fork"), reason="each kind of value is tried in a fork")
def test_no_kind_of_value_hurts_the_process_in_any_kind_of_failure():
    assert output_of(str(Path(__file__).with_name("matrix.py"))) == "done\n"


def test_torch_alone_is_enough():
    program = """
import sys
sys.modules.update(dict.fromkeys(["torchrl", "tensordict", "gymnasium", "transformers"]))
import torch, tdtutor
try:
    torch.utils.data.default_collate([{"x": torch.zeros(size)} for size in (2, 3, 2)])
except RuntimeError:
    result = tdtutor.diagnose()
print(result.findings[0].rule, result.findings[0].entry, result.errors)
"""
    assert output_of("-c", program) == "sample/unlike-samples 1 []\n"
