"""Run by `.ci/toolkit` with the Python that has tdtutor-toolkit, with and without torchrl."""

import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import torch

import tdtutor

SCRIPT = """\
import torch
def test_target():
    best = torch.ones(16, 3).amax(0)
    torch.ones(16) + best
if __name__ == "__main__":
    test_target()
"""
ORIGIN = "Origin: best = torch.ones(16, 3).amax(0)"

needs_torchrl = pytest.mark.skipif(not find_spec("torchrl"), reason="torchrl is absent")


def python(*arguments, **options):
    command = [sys.executable, "-m", *arguments]
    done = subprocess.run(command, text=True, capture_output=True, **options)
    return done.returncode, done.stdout + done.stderr


def diagnosed(function):
    with pytest.raises(Exception) as raised:
        function()
    found = tdtutor.diagnose(raised.value)
    assert found.errors == []
    return found.findings[0]


def test_it_is_the_installed_copy_and_brought_nothing_heavy():
    assert "site-packages" in tdtutor.__file__
    assert not any(map(find_spec, ["jupyterlab", "ipywidgets", "IPython", "transformers"]))


def test_arrays_are_read():
    rows = np.array([0, 7])
    assert "7" in diagnosed(lambda: torch.ones(3)[rows]).cause
    assert tdtutor.check_batch(lambda x: x - x.mean(0), np.eye(4)).findings


def test_watch_leaves_modes_and_transforms_alone():
    x = torch.rand(3) + 1
    with tdtutor.watch(values=True) as watched, torch.device("cpu"):
        jacobian = torch.autograd.functional.jacobian(lambda x: x.exp(), x, vectorize=True)
        (x - 5).log()
    assert jacobian.equal(x.exp().diag()) and "NaN" in watched.findings[0].cause
    assert watched.notes == []


def test_show_diagnose_watch_and_check_batch():
    rows = [{"pixels": torch.zeros(size)} for size in (3, 3, 4)]
    assert "entry 2" in repr(tdtutor.show(rows))
    finding = diagnosed(lambda: torch.utils.data.default_collate(rows))
    assert (finding.key, finding.entry, finding.lesson) == ("pixels", 2, "odd_sample")
    with tdtutor.watch(values=True) as watched:
        (torch.nn.Linear(3, 1)(torch.ones(4, 3)) - torch.ones(4)).square().mean().backward()
    assert [finding.lesson for finding in watched.findings] == ["silent_broadcast"]
    assert tdtutor.check_batch(lambda x: x.softmax(0), torch.rand(4, 3)).findings
    assert not tdtutor.check_batch(torch.nn.BatchNorm1d(3), torch.rand(4, 3)).findings


def test_follow_and_diff():
    layer = torch.nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    x, mask = torch.rand(3, 5, 4), torch.arange(5) < torch.tensor([[5], [2], [3]])
    sound = tdtutor.follow(lambda x: layer(x, src_key_padding_mask=~mask), x, mask=mask)
    assert sound.judged and not sound.findings and "tdtutor-elements" in sound._repr_html_()
    with tdtutor.watch(follow=True) as watched:
        for batch in torch.utils.data.DataLoader(x, batch_size=3):
            layer(batch.transpose(0, 1)).sum().backward()
    assert [finding.lesson for finding in watched.findings] == ["wrong_axis"]
    assert tdtutor.diff(lambda: x.sum(), lambda: x.mean()).findings


def test_run_explain_and_the_pytest_plugin(tmp_path):
    (tmp_path / "test_job.py").write_text(SCRIPT)
    _, said = python("tdtutor", "run", "--watch", "test_job.py", cwd=tmp_path)
    assert ORIGIN in said
    assert ORIGIN in python("pytest", "--tdtutor-strict", cwd=tmp_path)[1]
    assert python("tdtutor", "explain", "-", input=said)[0] == 0


@pytest.mark.parametrize(
    "command",
    ["start", "list", "reset 1", "drill", "doctor", "report .", "export x", "author check ."],
)
def test_other_commands_say_what_to_install(command, tmp_path):
    status, said = python("tdtutor", *command.split(), cwd=tmp_path)
    assert status == 2 and "pip uninstall tdtutor-toolkit" in said
    assert list(tmp_path.iterdir()) == []


def test_the_lessons_functions_say_what_to_install():
    with pytest.raises(ImportError, match="pip uninstall tdtutor-toolkit"):
        tdtutor.exercise("batch_dims")


@needs_torchrl
def test_tensordicts_and_torchrl_envs():
    from tensordict import TensorDict
    from torchrl.envs import PendulumEnv

    steps = [TensorDict({("scan", "depth"): torch.zeros(n)}) for n in (2, 2, 3, 2)]
    finding = diagnosed(lambda: torch.stack(steps))
    assert (finding.key, finding.entry) == (("scan", "depth"), 2)
    assert "[2]" in repr(tdtutor.show(steps[0]))
    batch = TensorDict(x=torch.rand(4, 3), batch_size=[4])
    assert tdtutor.check_batch(lambda td: td["x"].cumsum(0), batch).findings

    class Widening(PendulumEnv):
        def _step(self, tensordict):
            return super()._step(tensordict).apply(lambda x: x.double() if x.ndim == 0 else x)

    assert tdtutor.check_env(PendulumEnv(), steps=5).findings == []
    assert "th" in [finding.key for finding in tdtutor.check_env(Widening(), steps=1).findings]


def test_gymnasium_envs():
    gym = pytest.importorskip("gymnasium")
    env = gym.make_vec("CartPole-v1", 2, vectorization_mode="sync")
    checked = tdtutor.check_env(env, steps=50)
    assert (checked.findings, checked.steps) == ([], 50) and "tdtutor itself" not in repr(checked)
