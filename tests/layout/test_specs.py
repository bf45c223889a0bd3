import gymnasium as gym
import numpy as np
import pytest
import torch
from torchrl.data import Bounded, Categorical, OneHot, Unbounded

from tdtutor.layout.specs import misfits, out_of_bounds
from tdtutor.layout.voting import odd_one_out
from tdtutor.layout.walking import leaves_of, lookup


@pytest.mark.parametrize(
    ("value", "spec", "batch_axes", "expected"),
    [
        (torch.zeros(3), Unbounded(3), 0, []),
        (torch.zeros(5, 3), Unbounded(3), 1, []),
        (torch.zeros(7, 2), Unbounded((-1, 2)), 0, []),
        (torch.zeros(4), Unbounded(3), 0, [("shape", "[4]", "[3]")]),
        (np.zeros(2), gym.spaces.Box(0, 1, (2,)), 0, [("dtype", "float64", "float32")]),
        (0.5, gym.spaces.Box(0, 1, (1,)), 0, [("shape", "[]", "[1]")]),
        (np.int32(1), gym.spaces.Discrete(2), 0, []),
        (torch.zeros(2), torch.zeros(3), 0, [("shape", "[2]", "[3]")]),
    ],
)
def test_a_leaf_against_its_spec(value, spec, batch_axes, expected):
    assert misfits(value, spec, batch_axes) == expected


@pytest.mark.parametrize(
    ("value", "spec", "actual"),
    [
        (torch.tensor([0.0, 3.0]), Bounded(0, 1, (2,)), "from 0 to 3"),
        (torch.tensor([0.0, 1.0]), Bounded(0, 1, (2,)), None),
        (torch.tensor(3), Categorical(3), "from 3 to 3"),
        (torch.tensor([1, 1, 0]), OneHot(3), "that are not one-hot"),
        (np.array([2.0], "f"), gym.spaces.Box(0, 1, (1,)), "from 2 to 2"),
        (2, gym.spaces.Discrete(2), "from 2 to 2"),
        (2, gym.spaces.Discrete(2, start=1), None),
        (torch.zeros(2, device="meta"), Bounded(1, 2, (2,)), None),
    ],
)
def test_values_against_bounds(value, spec, actual):
    found = out_of_bounds(value, spec)
    assert (found and found.actual) == actual


def test_the_vote_names_the_first_entry_outside_the_majority():
    assert odd_one_out("aaa") is None
    assert odd_one_out("baa")[:4] == (0, "b", "a", 1)
    assert odd_one_out("abc")[:4] == (1, "b", "a", 0)


def test_a_leaf_is_found_again_by_its_path():
    value = {"a": {"b": 1}, "c": [2, (3, 4)]}
    assert list(leaves_of(value)) == [("a", "b"), ("c",)]
    leaves = leaves_of(value, sequences=True)
    assert [lookup(value, path) for path in leaves] == [1, 2, 3, 4]
