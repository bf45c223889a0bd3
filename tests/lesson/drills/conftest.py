import pytest

from tdtutor.course.manifest import load_course
from tdtutor.lesson.drills import proving

PROGRAM = '''\
"""Fit a line."""

import torch

STEPS = 10


def loss_of(model, inputs, targets):
    return (model(inputs).squeeze(-1) - targets).square().mean()


def main(seed):
    torch.manual_seed(seed)
    inputs, model = torch.randn(8, 2), torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    losses = []
    for _ in range(STEPS):
        loss = loss_of(model, inputs, inputs[:, 0])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return {"loss": losses}
'''


@pytest.fixture
def program(course):
    """A team's own program, in the course `course`, with its bugs planted."""
    path = course / "drills" / "line.py"
    path.parent.mkdir()
    path.write_text(PROGRAM)
    manifest = course / "course.toml"
    manifest.write_text(manifest.read_text(encoding="utf-8") + 'rules = ["broadcast/*"]\n', "utf-8")
    assert list(proving.refresh(load_course(course))) == []
    return path
