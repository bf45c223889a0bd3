"""Each function has one bug, which `bug=False` takes out."""

import json
import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tensordict import TensorDict, tensorclass
from torch import nn

from tdtutor import check_batch

CASES = Path(__file__).parent / "cases"
LAWS = json.loads((CASES / "laws.json").read_text())
FAMILIES = {
    "rows": ("axis", "group"),
    "groups": "group",
    "padding": "padding",
    "episodes": "episode",
}

RIGHT = torch.arange(6) < torch.tensor([6, 3, 4, 2])[:, None]
LEFT = RIGHT.flip(1)
ENDS = torch.zeros(4, 6, dtype=torch.bool)
ENDS[0, 2] = ENDS[1, 3] = ENDS[3, 0] = ENDS[3, 4] = True
PAIRS = []
# No piece of these can be run alone, so their repairs get no all-clear.
UNTESTABLE = {"noise_before_a_softmax", "a_batch_size_written_into_the_code"}


def pair(rule, origin):
    def register(build):
        PAIRS.append(pytest.param(build, rule, origin, id=build.__name__))

    return register


def returns(pay, stop):
    out, running = [], torch.zeros(len(pay))
    for t in reversed(range(pay.shape[1])):
        running = pay[:, t] + 0.9 * running * ~stop[:, t]
        out.append(running)
    return torch.stack(out[::-1], 1)


@pair("axis/rows-mix", "softmax")
def dropout_before_a_softmax(bug):
    net = nn.Sequential(nn.Linear(5, 9), nn.Dropout(0.5), nn.Linear(9, 3))
    return partial(check_batch, lambda x: net(x).softmax(0 if bug else 1), torch.randn(4, 5))


@pair("axis/rows-mix", "softmax")
def noise_before_a_softmax(bug):
    def function(x):
        return (x + torch.randn_like(x)).softmax(0 if bug else 1)

    return partial(check_batch, function, torch.randn(4, 5))


@pair("axis/rows-mix", "softmax")
def batch_norm_before_a_softmax(bug):
    net = nn.Sequential(nn.Linear(5, 9), nn.BatchNorm1d(9))
    return partial(check_batch, lambda x: net(x).softmax(0 if bug else 1), torch.randn(4, 5))


@pair("axis/rows-mix", "cumsum")
def standardised_advantages_before_a_cumsum(bug):
    def function(edge, logs):
        edge = (edge - edge.mean()) / (edge.std() + 1e-8)
        return edge * logs.cumsum(0 if bug else 1).sum(1)

    return partial(check_batch, function, torch.randn(8), torch.randn(8, 3))


@pair("axis/rows-mix", "x.max()")
def scaled_by_the_largest_value(bug):
    def function(x):
        return x / (x.max() if bug else x.amax(1, keepdim=True))

    return partial(check_batch, function, torch.rand(40, 5))


@pair("axis/rows-mix", "column - target")
def a_column_against_a_row(bug):
    def function(x, target):
        column = x.sum(1, keepdim=bug)
        return (column - target) ** 2

    return partial(check_batch, function, torch.randn(4, 5), torch.randn(4))


@pair("axis/rows-mix", "column - target")
def a_loss_of_a_column_against_a_row(bug):
    def function(x, target):
        column = x.sum(1, keepdim=bug)
        error = column - target
        return error.square().mean()

    return partial(check_batch, function, torch.randn(4, 5), torch.randn(4))


@pair("axis/rows-mix", "log_softmax")
def a_loss_of_a_softmax(bug):
    def function(scores, labels):
        logs = scores.log_softmax(0 if bug else 1)
        return F.nll_loss(logs, labels)

    return partial(check_batch, function, torch.randn(6, 3), torch.arange(6) % 3)


@pair("axis/depends-on-place", "places[")
def positions_added_along_the_rows(bug):
    places = torch.randn(9, 1, 3)

    def function(x):
        place = places[: len(x)] if bug else places[: x.shape[1], 0]
        return x + place

    return partial(check_batch, function, torch.randn(4, 5, 3))


@pair("axis/rows-mix", "rnn(x)")
def time_major_data_in_a_batch_first_rnn(bug):
    rnn = nn.LSTM(3, 7, batch_first=bug)
    return partial(check_batch, lambda x: rnn(x)[0], torch.randn(5, 4, 3), batch_axis=1)


@pair("axis/rows-mix", "rnn(x)")
def an_rnn_that_returns_its_state_too(bug):
    rnn = nn.LSTM(3, 7, num_layers=4, dropout=0.2, batch_first=not bug)
    return partial(check_batch, lambda x: rnn(x), torch.randn(4, 5, 3))


@pair("axis/rows-moved", "x.reshape")
def a_batch_size_written_into_the_code(bug):
    def function(x):
        by_time = x.reshape(5, 4) if bug else x.view(4, 5).T
        return by_time.sum(0)

    return partial(check_batch, function, torch.randn(4, 5))


@pair("axis/rows-moved", "out[")
def one_leak_among_many_rows(bug):
    def function(x):
        out = x.clone()
        out[200:201] += x[201:202] * bug
        return out

    return partial(check_batch, function, torch.randn(256, 3))


@pair("axis/rows-moved", "[order]")
def rows_sorted_and_not_put_back(bug):
    def function(x):
        order = x[:, 0].argsort()
        ordered = x[order]
        return ordered if bug else ordered[order.argsort()]

    return partial(check_batch, function, torch.randn(6, 3))


@pair("group/groups-mix", "rewards.mean()")
def a_baseline_over_every_group(bug):
    def function(rewards):
        table = rewards.view(-1, 4)
        baseline = rewards.mean() if bug else table.mean(1, keepdim=True)
        return (table - baseline).flatten()

    rewards = torch.tensor([1.0, 0, 0, 0, 1, 1, 1, 0, 0, 0, 0, 0])
    return partial(check_batch, function, rewards, groups=list("aaaabbbbcccc"))


@pair("group/copies-misplaced", ".repeat(")
def group_means_tiled(bug):
    def function(rewards):
        means = rewards.view(-1, 2).mean(1)
        means = means.repeat(2) if bug else means.repeat_interleave(2)
        return rewards - means

    return partial(check_batch, function, torch.randn(8), groups=torch.arange(8) // 2)


@pair("group/rows-moved", ".view(")
def one_result_for_each_group(bug):
    def function(rewards):
        table = rewards.view(2, -1).T if bug else rewards.view(-1, 2)
        return table.mean(1)

    return partial(check_batch, function, torch.randn(8), groups=torch.arange(8) // 2)


@pair("group/groups-mix", "rewards.sum()")
def scattered_groups_among_the_inputs(bug):
    def function(rewards, prompt):
        same = (prompt[:, None] == prompt).float()
        total = rewards.sum() if bug else same @ rewards
        return rewards - total / same.sum(1)

    prompt = torch.tensor([7, 3, 7, 5, 3, 5, 7])
    return partial(check_batch, function, torch.randn(7), prompt, groups=prompt)


@pair("padding/leaks", ".mean()")
def a_loss_that_averages_the_padding(bug):
    def function(terms, real):
        terms = terms * real
        return terms.mean() if bug else terms.sum() / real.sum()

    return partial(check_batch, function, torch.randn(4, 6), RIGHT, mask=RIGHT)


@pair("padding/leaks", "cross_entropy")
def a_loss_that_scores_the_padding(bug):
    model = nn.Sequential(nn.Embedding(9, 4), nn.Dropout(0.1), nn.Linear(4, 9))

    def function(tokens):
        scores, labels = model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten()
        return F.cross_entropy(scores, labels, ignore_index=-100 if bug else 0)

    return partial(check_batch, function, torch.randint(1, 9, (4, 6)) * RIGHT, mask=RIGHT)


@pair("padding/leaks", "x[torch.arange")
def the_last_token_under_left_padding(bug):
    def function(x, real):
        return x[torch.arange(len(x)), real.sum(1) - 1] if bug else x[:, -1]

    return partial(check_batch, function, torch.randn(4, 6, 3), LEFT.long(), mask=LEFT.long())


@pair("padding/leaks", "encode(")
def an_encoder_without_its_mask(bug):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    encode = nn.TransformerEncoder(layer, 2)

    def function(batch):
        return encode(batch["x"], src_key_padding_mask=None if bug else ~batch["real"])

    return partial(check_batch, function, {"x": torch.randn(4, 6, 8), "real": RIGHT}, mask=RIGHT)


@pair("padding/leaks", ".mean()")
def advantages_standardised_with_the_padding(bug):
    def function(edge, real):
        sample = edge if bug else edge[real]
        centre = sample.mean()
        return (edge - centre) / (edge - centre)[real | bug].std()

    return partial(check_batch, function, (torch.randn(4, 6) + 3) * RIGHT, RIGHT, mask=RIGHT)


@pair("padding/leaks", "rnn(")
def a_time_major_rnn_over_padding(bug):
    rnn = nn.GRU(3, 5)

    def function(x, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)
        return rnn(x if bug else packed)[1]

    x = torch.randn(6, 4, 3) * RIGHT.T[..., None]
    return partial(check_batch, function, x, RIGHT.sum(1), mask=RIGHT.T, batch_axis=1)


@pair("episode/crosses-end", "running = pay")
def returns_of_one_long_trajectory(bug):
    def function(td):
        pay, done = td["next", "reward"].T, td["next", "done"].T
        return returns(pay, done & (not bug))[0]

    after = TensorDict(reward=torch.ones(24, 1), done=ENDS.view(24, 1), batch_size=[24])
    batch = TensorDict(next=after, note="text", batch_size=[24], names=["time"])
    return partial(check_batch, function, batch, ends=batch["next", "done"])


@pair("episode/crosses-end", "running = pay")
def time_major_gae_with_a_last_value(bug):
    def function(pay, values, done, last):
        out, running = torch.zeros_like(pay), 0
        for t in reversed(range(len(pay))):
            after = last if t == len(pay) - 1 else values[t + 1]
            going = 1 - done[t]
            running = pay[t] + after * going - values[t] + 0.9 * running * (1 if bug else going)
            out[t] = running
        return out

    inputs = torch.randn(6, 4), torch.randn(6, 4), ENDS.T.float(), torch.randn(4)
    return partial(check_batch, function, *inputs, ends=ENDS.T, time_axis=0)


@pair("recurrent/state-crosses-end", "cell(")
def a_state_that_is_not_reset(bug):
    cell = nn.GRUCell(3, 5)

    def function(x, done, state):
        out = []
        for t in range(x.shape[1]):
            state = cell(x[:, t], state)
            out.append(state)
            state = state * (~done[:, t, None] | bug)
        return torch.stack(out, 1)

    return partial(check_batch, function, torch.randn(4, 6, 3), ENDS, torch.randn(4, 5), ends=ENDS)


@pair("episode/depends-on-place", "torch.arange")
def a_discount_from_the_start_of_the_row(bug):
    def function(pay, step):
        clock = torch.arange(pay.shape[1]) if bug else step
        return pay * 0.9**clock

    starts = ENDS.roll(1, 1) * torch.arange(6)
    step = torch.arange(6) - starts.cummax(1).values
    return partial(check_batch, function, torch.randn(4, 6), step, ends=ENDS)


@pair("episode/crosses-end", "running = pay")
def padded_episodes_in_a_loss(bug):
    def function(pay, done, real):
        worth = returns(pay * real, done & (not bug))
        return (worth**2 * real).sum() / real.sum()

    done = ENDS & RIGHT
    return partial(check_batch, function, torch.randn(4, 6), done, RIGHT, ends=done, mask=RIGHT)


@pair("packing/documents-mix", "seen @")
def packed_documents_found_by_their_last_token(bug):
    def function(tokens):
        document = (tokens == 0).cumsum(1) - (tokens == 0).long()
        seen = ((document[:, :, None] == document[:, None]) | bug).tril().float()
        return seen @ tokens[..., None].float()

    return partial(check_batch, function, torch.randint(1, 50, (4, 6)) * ~ENDS, ends=ENDS)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(("build", "rule", "origin"), PAIRS)
def test_a_bug_is_found_at_its_line(build, rule, origin):
    checked = build(bug=True)()
    [finding] = checked.findings
    assert (finding.rule, origin in finding.origin.text) == (rule, True), checked
    assert checked.calls <= 64


@pytest.mark.parametrize(("build", "rule", "origin"), PAIRS)
def test_its_repair_is_left_alone(build, rule, origin):
    for seed in range(3):
        torch.manual_seed(seed)
        checked = build(bug=False)()
        assert (checked.findings, checked.judged) == ([], build.__name__ not in UNTESTABLE), checked


@pytest.mark.parametrize("case", LAWS, ids=lambda case: case["id"])
def test_programs_from_reports(case, tmp_path):
    def check(source):
        (tmp_path / "program.py").write_text(source)
        program = runpy.run_path(str(tmp_path / "program.py"))
        return check_batch(program["function"], *program["inputs"], **program["options"])

    source = (CASES / "laws" / f"{case['id']}.py").read_text()
    [finding] = check(source).findings
    assert finding.rule.startswith(FAMILIES[case["law"]])
    for old, new in case["repair"]:
        source = source.replace(old, new)
    assert check(source).findings == []


@tensorclass
class Steps:
    x: torch.Tensor
    prompt: str


@pytest.mark.parametrize(
    ("batch", "read"),
    [
        ({"a": {"x": torch.rand(4, 3)}, "text": list("abcd")}, lambda batch: batch["a"]["x"]),
        ((torch.rand(4, 3), None, 2), lambda batch: batch[0]),
        ([torch.rand(2, 3), torch.rand(2)], lambda batch: batch[0] * batch[1][:, None]),
        (np.random.default_rng(0).random((4, 3)), torch.from_numpy),
        (Steps(x=torch.rand(4, 3), prompt="hi", batch_size=[4]), lambda batch: batch.x),
        (
            TensorDict(agents=TensorDict(x=torch.rand(4, 3), batch_size=[4, 3]), batch_size=[4]),
            lambda batch: batch["agents", "x"],
        ),
        (
            TensorDict.lazy_stack([TensorDict(x=torch.rand(3), text=text) for text in "abcd"]),
            lambda batch: batch["x"],
        ),
    ],
)
@pytest.mark.parametrize(
    "wrap",
    [lambda y: {"y": y}, lambda y: (None, [y]), lambda y: TensorDict(y=y), torch.Tensor.numpy],
)
def test_containers_in_and_out(batch, read, wrap):
    assert check_batch(lambda batch: wrap(read(batch).softmax(0)), batch).findings
    sound = check_batch(lambda batch: wrap(read(batch).softmax(1)), batch)
    uses_numpy = isinstance(batch, np.ndarray) or wrap is torch.Tensor.numpy
    assert (sound.findings, sound.judged) == ([], not uses_numpy)
