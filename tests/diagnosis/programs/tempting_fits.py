"""Real failures for which the edit that makes the shapes fit would hide the fault."""

import torch
import torch.nn.functional as F
from diagnosis.programs.common import expects
from torch import nn
from torch.utils.data import DataLoader


@expects("broadcast/unlike-shapes", "`0.9 * best` has [3]", "raise nothing")
def best_over_the_wrong_axis():
    payoff, best = torch.rand(16), torch.rand(16, 3).amax(0)
    payoff + 0.9 * best


@expects("operand/layer-input", "lost batch dim", "[8, 36]")
def one_image_with_no_batch_axis():
    net, image = (
        nn.Sequential(nn.Conv2d(3, 8, 3), nn.Flatten(), nn.Linear(288, 2)),
        torch.rand(3, 8, 8),
    )
    net(image)


@expects("operand/portion", "size of dim 2")
def split_over_time():
    logits = torch.rand(2, 9, 7)
    logits.split([3, 4], dim=1)


@expects("broadcast/unlike-shapes", "16 vs 12")
def a_size_that_is_only_named_like_a_batch():
    b = batch_size = 16
    torch.zeros(4, b) + torch.zeros(4, 12) * batch_size


@expects("operand/matrix-product", "[2, 3]", "[5, 2]")
def unrelated_product_in_a_short_batch():
    weights = torch.rand(5, 2)
    for batch in DataLoader(torch.rand(10, 3), batch_size=4):
        if len(batch) < 4:
            batch @ weights


@expects("broadcast/unlike-shapes", "[2, 4]", "[2, 2]")
def features_that_clash_as_the_batch_sizes_do():
    for batch in DataLoader(torch.rand(10, 4), batch_size=4):
        if len(batch) < 4:
            half = batch[:, :2]
            batch + half


@expects("operand/refused-shapes", "`net(states)` was not kept", "`actions` is int64 [8]")
def gather_on_a_temporary():
    net, states, actions = nn.Linear(4, 3), torch.rand(8, 4), torch.zeros(8, dtype=torch.int64)
    net(states).gather(1, actions)


@expects("broadcast/unlike-shapes", "3 vs 2", "are gone")
def sum_of_two_temporaries():
    first, second, states = nn.Linear(4, 3), nn.Linear(4, 2), torch.rand(8, 4)
    first(states) + second(states)


@expects("broadcast/unlike-shapes", "5 vs 8", "is gone")
def rows_picked_by_a_temporary_mask():
    values, targets = torch.rand(8), torch.rand(8)
    values[torch.arange(8) > 2] + targets


@expects("operand/loss-target", "[6, 5]", "[30]")
def flattened_one_hot_labels():
    scores, kinds = torch.rand(6, 5), F.one_hot(torch.arange(6) % 5).view(-1)
    F.cross_entropy(scores, kinds)


@expects("operand/lookup", "from 0 to 5", "0 to 4")
def token_past_the_vocabulary():
    tokens = torch.tensor([0, 5])
    nn.Embedding(5, 2)(tokens)


@expects("operand/index", "reaches 1", "Clamping")
def one_row_for_several_envs():
    actions = torch.rand(1, 2)
    for env in range(3):
        actions[env]


@expects("operand/index", "indexed on 2 dims")
def discrete_actions_with_no_action_axis():
    actions = torch.zeros(20)
    actions[:5, :]


@expects("operand/container", "`targets`", "list of 3")
def list_that_collation_transposed():
    targets = next(iter(DataLoader([[0.0, 1.0, 2.0]] * 6, batch_size=6)))
    targets.float()


@expects("batch-size/unlike-entries", "ids", entry=0)
def conversion_of_each_row():
    rows = [{"ids": [1] * length} for length in (2, 3, 3)]
    torch.stack([torch.tensor(row["ids"]) for row in rows])


@expects("batch-size/unjoinable", "`rows` holds tensors")
def tensor_of_tensors():
    rows = [torch.rand(2), torch.rand(2)]
    torch.tensor(rows)


@expects("operand/container", "`targets`", "list of 3")
def transposed_list_inside_a_loss():
    targets = next(iter(DataLoader([[0.0, 1.0, 2.0]] * 6, batch_size=6)))
    F.mse_loss(torch.rand(6, 3), targets)


@expects("operand/missing-axis", "`std_mean` finds no dim 1", "squeeze()")
def advantages_of_one_robot():
    advantage = torch.rand(1, 5, 1).squeeze()
    torch.std_mean(advantage, dim=1, keepdim=True)


@expects("operand/refused-shapes", "clips", "is gone", entry=2)
def stack_of_temporaries():
    clips = [torch.rand(length, 4) for length in (3, 3, 2)]
    torch.stack([clip.mean(1) for clip in clips])


@expects("operand/refused-shapes", "`action` is float32 [4]", entry=1)
def cat_with_a_temporary():
    seen, action = torch.rand(8, 3), torch.rand(4)
    torch.cat([seen, action.unsqueeze(-1)], -1)


@expects("operand/container", "`hidden`", "`(h, c)`")
def lstm_given_half_its_state():
    hidden = torch.zeros(1, 2, 4)
    nn.LSTM(3, 4)(torch.rand(5, 2, 3), hidden)
