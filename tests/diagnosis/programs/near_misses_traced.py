"""Errors under `watch` that reach the rules which read the trace, and have other causes."""

import os

import torch
from diagnosis.programs.common import near_miss_of
from tensordict import TensorDict
from torchrl.data import OneHot
from torchrl.modules import QValueModule


@near_miss_of("nan/first", "nan/gradient", "operand/origin")
def own_raise_beside_a_nan():
    ratio = torch.zeros(3) / 0
    print(ratio.shape)
    raise ValueError("no settings file")


@near_miss_of(
    "autograd/in-place",
    "autograd/second-backward",
    "autograd/no-gradient",
    "recurrent/graph-carried",
)
def python_error_after_a_backward():
    weight = torch.ones(3, requires_grad=True)
    weight.sum().backward()
    int("size")


@near_miss_of("spec/action-values")
def action_function_that_takes_no_tensor():
    module = QValueModule(spec=OneHot(2))
    module.action_func_mapping = {"one_hot": os.fspath}
    module(TensorDict(action_value=torch.rand(2)))
