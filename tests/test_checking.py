import numpy as np
import pytest
import torch
from tensordict import TensorDict, lazy_stack

from tdtutor.checking import WrongAnswer, same, unchanged

ROWS = TensorDict(x=torch.arange(3.0), batch_size=[3])
RAGGED = lazy_stack([TensorDict(x=torch.zeros(n)) for n in (1, 2)])


@pytest.mark.parametrize(
    ("actual", "expected", "said"),
    [
        (torch.tensor(1.0), torch.ones(1), "has shape [], but should have [1]"),
        (torch.ones(3, 1), torch.ones(3), "has shape [3, 1]"),
        (torch.ones(3).double(), torch.ones(3), "has dtype float64"),
        (torch.tensor([float("nan")]), torch.ones(1), "wrong values"),
        (torch.tensor([10**9 + 1]), torch.tensor([10**9]), "wrong values"),
        (torch.eye(9), torch.eye(9).index_fill(0, torch.tensor(4), 0), "result[4, 4]"),
        (np.ones(3, np.float32), torch.ones(3), "is a numpy array"),
        (None, torch.ones(3), "is None"),
        (torch.tensor(0.5), 0.5, "should be a Python number"),
        (True, 1, "is a bool"),
        (TensorDict(x=torch.arange(3.0)), ROWS, "has batch_size []"),
        (ROWS.clone().set("y", torch.ones(3)), ROWS, "has the key 'y'"),
        (ROWS.exclude("x"), ROWS, "lacks the key 'x'"),
        (lazy_stack(list(ROWS)), ROWS, "is a lazy stack"),
        (RAGGED + 1, RAGGED, "result[0]['x']"),
        ([1], [1, 2], "has 1 items"),
    ],
)
def test_differences_are_named(actual, expected, said):
    with pytest.raises(WrongAnswer) as caught:
        same(actual, expected)
    assert said in str(caught.value)
    same(expected, expected)


def test_rounding_noise_passes_but_a_small_error_does_not():
    same(torch.tensor([0.1 + 1e-7]), torch.tensor([0.1]))
    with pytest.raises(WrongAnswer):
        same(torch.tensor([0.101]), torch.tensor([0.1]))


def test_a_changed_input_is_named():
    rewards = torch.zeros(2)
    with (
        pytest.raises(WrongAnswer, match="changed its input `rewards`"),
        unchanged(rewards=rewards),
    ):
        rewards += 1
