"""A spawned worker needs a script of its own, so these run in a subprocess."""

import subprocess
import sys

import pytest

SPAWNED = """
import torch, tdtutor
from tensordict import TensorDict
from torchrl.data import Composite, Unbounded
from torchrl.envs import EnvBase, ParallelEnv

class Pump(EnvBase):
    def __init__(self):
        super().__init__()
        self.observation_spec = Composite(flow=Unbounded((2,)))
        self.steps = 0

    def _reset(self, td):
        return TensorDict(flow=torch.zeros(2))

    def _step(self, td):
        self.steps += 1
        inflow = torch.rand(5)[self.steps : self.steps + 2]  # FAULT
        flow = torch.cat([torch.zeros(2)[None], inflow[None]]).sum(0)
        return TensorDict(flow=flow, reward=torch.zeros(1), done=torch.tensor([False]))

    def _set_seed(self, seed):
        pass

if __name__ == "__main__":
    try:
        with tdtutor.watch():
            ParallelEnv(1, Pump, mp_start_method="spawn").rollout(6)
    except Exception as error:
        (finding,) = tdtutor.diagnose(error).findings
        print(finding.entry, finding.origin.text)
"""


def test_a_spawned_env_worker_that_dies_names_its_line(tmp_path):
    (tmp_path / "pump.py").write_text(SPAWNED)
    run = subprocess.run([sys.executable, tmp_path / "pump.py"], capture_output=True, text=True)
    assert run.stdout.startswith("0 inflow =") and "# FAULT" in run.stdout, run.stderr


COLLECTED = """
import sys, torch, tdtutor
from tensordict.nn import TensorDictModule
from torchrl.collectors import MultiSyncCollector
from torchrl.envs import GymEnv

class Policy(torch.nn.Module):
    calls = 0

    def forward(self, seen):
        self.calls += 1
        width = 2 if self.calls >= int(sys.argv[1]) else 3
        kept = seen[..., :width]  # FAULT
        return (kept * seen).sum(-1, keepdim=True)

if __name__ == "__main__":
    policy = TensorDictModule(Policy(), ["observation"], ["action"])
    try:
        with tdtutor.watch():
            list(MultiSyncCollector([GymEnv("Pendulum-v1")], policy, frames_per_batch=8))
    except Exception as error:
        finding = tdtutor.diagnose(error).findings[0]
        print(finding.cause[:24], finding.origin.text)
"""


@pytest.mark.parametrize("call", ["1", "5"], ids=["while it starts", "while it collects"])
def test_a_collector_worker_that_fails_names_its_line(tmp_path, call):
    (tmp_path / "swing.py").write_text(COLLECTED)
    command = [sys.executable, tmp_path / "swing.py", call]
    run = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert "In a collector's worker. kept =" in run.stdout, run.stdout + run.stderr
