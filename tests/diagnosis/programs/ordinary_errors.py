"""Everyday errors with tensors close by, and no batch at fault. They must get no finding."""

import json
import math
import os

import torch
import torch.nn.functional as F
from diagnosis.programs.common import no_finding
from torch import nn


def with_tensors(program):
    return no_finding(lambda: program(torch.rand(4, 3), torch.arange(4)))


@with_tensors
def save_to_no_folder(x, labels):
    torch.save(x, "no_such_folder/x.pt")


@with_tensors
def json_of_a_tensor(x, labels):
    json.dumps({"x": x})


@with_tensors
def negative_size(x, labels):
    x.new_zeros(-1)


@with_tensors
def dropout_above_one(x, labels):
    F.dropout(x, p=1.5)


@with_tensors
def unknown_padding_mode(x, labels):
    F.pad(x, (1, 1), mode="mirror")


@with_tensors
def unknown_rounding_mode(x, labels):
    torch.div(x, x, rounding_mode="up")


@with_tensors
def bad_einsum(x, labels):
    torch.einsum("ij,jk->i!", x, x.T)


@with_tensors
def singular_matrix(x, labels):
    torch.linalg.inv(torch.zeros(3, 3))


@with_tensors
def quantile_above_one(x, labels):
    x.quantile(1.5)


@with_tensors
def whole_division_by_zero(x, labels):
    labels // 0


@with_tensors
def negative_power_of_whole_numbers(x, labels):
    labels**-1


@with_tensors
def clamp_with_no_bounds(x, labels):
    x.clamp()


@with_tensors
def zero_step(x, labels):
    x[::0]


@with_tensors
def fractional_axis(x, labels):
    x.sum(dim=0.5)


@with_tensors
def misspelt_keyword(x, labels):
    x.mean(dims=0)


@with_tensors
def tensor_called(x, labels):
    x.shape()


@with_tensors
def none_added(x, labels):
    x + None


@with_tensors
def nan_to_int(x, labels):
    int(torch.tensor(float("nan")))


@with_tensors
def negative_scale(x, labels):
    torch.distributions.Normal(x, -x - 1, validate_args=True)


@with_tensors
def second_backward(x, labels):
    loss = (x.requires_grad_() ** 2).sum()
    loss.backward()
    loss.backward()


@with_tensors
def gradient_of_a_result(x, labels):
    (x.requires_grad_() * 2).requires_grad_(False)


@with_tensors
def write_to_a_leaf(x, labels):
    x.requires_grad_()[0] = 1


@with_tensors
def gradient_not_yet_there(x, labels):
    x.grad.zero_()


@with_tensors
def overlapping_write(x, labels):
    x[:1].expand(4, 3).add_(1)


@with_tensors
def log_of_zero(x, labels):
    math.log(x.sum().item() * 0)


@with_tensors
def heads_that_do_not_divide(x, labels):
    nn.MultiheadAttention(x.shape[1], 2)


@with_tensors
def same_axis_twice(x, labels):
    x.sum(dim=(0, 0))


@with_tensors
def path_with_a_tensor(x, labels):
    os.path.join("runs", x)


@with_tensors
def out_of_memory(x, labels):
    x.repeat(10**7, 10**7)


@with_tensors
def overflow(x, labels):
    x.new_tensor(10**400)


@with_tensors
def dict_changed_in_a_loop(x, labels):
    batch = {"x": x}
    for key in batch:
        batch[key + "2"] = x


@with_tensors
def unpacked_setting(x, labels):
    name, value = os.path.basename("lr").split("=")
