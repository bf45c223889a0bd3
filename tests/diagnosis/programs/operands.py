"""Real failures: operands."""

import numpy as np
import torch
import torch.nn.functional as F
from diagnosis.programs.common import expects, rows_of
from tensordict.nn import TensorDictModule
from torch import nn
from torchrl.modules import MLP


@expects("operand/dtype", "labels", "float32")
def dtype_ce():
    labels = torch.zeros(4)
    nn.CrossEntropyLoss()(torch.rand(4, 3), labels)


@expects("operand/dtype", "item_id")
def dtype_emb():
    TensorDictModule(nn.Embedding(5, 2), ["item_id"], ["e"])(rows_of(2, item_id=torch.zeros(2)))


@expects("operand/dtype", "frames", "uint8")
def dtype_conv():
    frames = torch.zeros(2, 3, 8, 8, dtype=torch.uint8)
    nn.Conv2d(3, 2, 3)(frames)


@expects("operand/dtype", "picks")
def dtype_gather():
    b = rows_of(4, picks=torch.zeros(4, 1))
    torch.rand(4, 3).gather(1, b["picks"])


@expects("operand/dtype", "finished", "bool")
def dtype_done():
    b = rows_of(4, finished=torch.zeros(4).bool(), r=torch.rand(4))
    b["r"] + 0.9 * (1 - b["finished"])


@expects("operand/dtype", "clicked", "int64")
def dtype_bce():
    clicked = torch.zeros(4).long()
    nn.BCELoss()(torch.rand(4), clicked)


@expects("operand/dtype", "series", "float64")
def dtype_lstm():
    series = torch.rand(3, 2, 4).double()
    nn.LSTM(4, 2)(series)


@expects("operand/device", "offsets")
def device_add():
    offsets = torch.rand(3, device="meta")
    x = torch.rand(3)
    x + offsets


@expects("operand/layer-input", "scan")
def shape_linear():
    TensorDictModule(MLP(4, 2, num_cells=[3]), ["scan"], ["y"])(rows_of(2, scan=torch.rand(2, 5)))


@expects("operand/layer-input", "img")
def shape_conv():
    img = torch.rand(2, 8, 8, 3)
    nn.Sequential(nn.Conv2d(3, 2, 3))(img)


@expects("broadcast/unlike-shapes", "adv")
def shape_adv():
    b = rows_of(4, adv=torch.rand(4, 5), ratio=torch.rand(4))
    b["adv"] * b["ratio"]


@expects("broadcast/unlike-shapes", "target")
def shape_temp():
    class Net(nn.Module):
        def forward(self, x):
            return x

    target = torch.rand(4, 3)
    Net()(torch.rand(4, 2)) - target


@expects("operand/failed-check", "pad_mask")
def shape_mha():
    pad_mask = torch.zeros(5, 2).bool()
    x = torch.rand(2, 5, 4)
    nn.MultiheadAttention(4, 2, batch_first=True)(x, x, x, key_padding_mask=pad_mask)


@expects("operand/dtype", "slots", "float64")
def idx_put():
    slots = torch.zeros(4)
    idx = torch.tensor([0, 1])
    new = torch.ones(2).double()
    slots[idx] = new


@expects("operand/dtype", "visits", "int64")
def iadd():
    visits = torch.zeros(4).long()
    visits += 0.5


@expects("operand/dtype", "alive")
def where_f():
    b = rows_of(2, alive=torch.ones(2))
    torch.where(b["alive"], torch.rand(2), 0)


@expects("operand/dtype", "choice", "int32")
def one_hot_misuse():
    choice = torch.zeros(2).int()
    F.one_hot(choice, 3)


@expects("operand/dtype", "picks")
def idx_float():
    picks = torch.zeros(2)
    torch.rand(4)[picks]


@expects("operand/dtype", "feats", "bfloat16")
def bf16np():
    feats = torch.zeros(2).bfloat16()
    feats.numpy()


@expects("operand/numpy", "cells")
def np_obj():
    cells = np.array([1, None, 2])
    torch.from_numpy(cells)


@expects("operand/numpy", "frame")
def np_flip():
    frame = np.zeros((2, 3))[::-1]
    torch.from_numpy(frame)


@expects("operand/container", "state")
def np_in():
    state = np.zeros(4, "f")
    nn.Linear(4, 2)(state)


@expects("operand/device", "lookup")
def device_stack_free():
    lookup = torch.rand(3, device="meta")
    lookup.numpy()


@expects("operand/container", "encoded", "tuple")
def recurrent_output_as_one_tensor():
    encoded = nn.LSTM(4, 2)(torch.rand(3, 2, 4))
    nn.Linear(2, 1)(encoded)


@expects("operand/single-value", "returns", "[4]", "a condition")
def comparison_of_a_batch_as_a_condition():
    returns = torch.rand(4)
    if returns > 0.5:
        returns.zero_()
