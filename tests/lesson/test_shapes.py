"""`compare` and the checks run under the recorder, and show where variants part."""

import functools
import sys

import numpy as np
import pytest
import torch
from bs4 import BeautifulSoup
from support.panels import Panel
from tensordict import TensorDict

from tdtutor import check_batch, compare, exercise, watch


def buggy(values, returns):
    target = returns * 1
    errors = values - target
    return errors.square().mean()


def fixed(values, returns):
    target = returns * 1
    errors = values.squeeze(-1) - target
    return errors.square().mean()


def perfect_critic(loss, rows):
    values = torch.nn.functional.linear(torch.arange(float(rows))[:, None], torch.ones(1, 1))
    assert loss(values, torch.arange(float(rows))) == 0, "a perfect critic has a loss"


def shapes_of(variant, *arguments):
    return dict(compare(lambda f: f(*arguments), {"only": variant}).outcome("only").shapes)


def test_each_line_shows_its_shapes_and_only_the_first_difference_is_marked():
    panel = Panel(compare(perfect_critic, {"buggy": buggy, "fixed": fixed}, rows=[1, 4]))
    assert "first difference" not in panel.screen.value
    panel.controls[0].value = "fixed"
    rows = BeautifulSoup(panel.screen.value, "html.parser").select("pre > span")
    assert [[part.text for part in row.children][1:] for row in rows] == [
        [],
        ["[4]"],
        ["[4, 4]"],
        ["[4] ◀ first difference"],
        ["[4] → []"],
    ]
    panel.controls[1].index = 0
    assert "[1, 1]" in panel.screen.value


def test_a_wrong_state_offers_the_broadcast_that_watch_saw():
    comparison = compare(perfect_critic, {"buggy": buggy}, rows=[4])
    finding = comparison.outcome("buggy", rows=4).finding
    assert "[4, 4]" in finding.cause
    assert finding.line.text == "errors = values - target"


def test_a_wrong_answer_is_offered_the_broadcast_that_watch_saw(workspace, monkeypatch):
    def centre(table):
        return table[:, :1] - table.mean(1)

    monkeypatch.chdir(workspace)
    assert "broadcast to [2, 2]" in repr(exercise("first").check(centre))


def test_a_line_shows_what_it_made_and_not_what_a_library_did_inside():
    def pack(rows):
        array = np.zeros((rows, 2))
        batch = TensorDict(
            {"x": torch.zeros(rows, 3), "flag": [True] * rows},
            batch_size=[rows],
        )
        batch.apply(torch.clone)
        for size in (1, 2, 2):
            piece = array[:size]
        return batch["x"].reshape(piece.size + 1)

    assert shapes_of(functools.partial(pack, rows=4)) == {
        2: "[4, 2] float64",
        3: "[4, 3] → batch_size [4]",
        9: "[1, 2] float64, then [2, 2] float64",
        10: "✗ raises",
    }


def test_lambdas_and_the_methods_of_a_class_have_shapes():
    class Net(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x)

    assert shapes_of(lambda x: x[None].sum(-1), torch.ones(3)) == {0: "[1, 3] → [1]"}
    outcome = compare(lambda cls: cls(3, 2)(torch.ones(5, 3)), {"net": Net}).outcome("net")
    assert outcome.shapes == ((2, "[5, 2]"),)


@pytest.mark.parametrize("tracer", [None, lambda *_: None])
def test_a_debuggers_trace_function_is_left_in_place(tracer):
    before = sys.gettrace()
    sys.settrace(tracer)
    try:
        compare(perfect_critic, {"buggy": buggy}, rows=[4])
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(before)


def test_a_driver_may_watch_for_itself():
    def watching(loss):
        with watch() as watched:
            loss(torch.nn.Linear(2, 1)(torch.ones(4, 2)), torch.ones(4))
        return watched

    outcomes = compare(watching, {"buggy": buggy, "fixed": fixed}).outcomes()
    assert [each.status for each in outcomes.values()] == ["wrong", "ok"]


def test_under_check_batch_a_line_shows_the_whole_batch_and_not_the_pieces():
    def leaky(x):
        return x.cumsum(0)

    outcome = compare(lambda f: check_batch(f, torch.rand(4, 3)), {"a": leaky}).outcome("a")
    assert (outcome.status, outcome.shapes) == ("wrong", ((1, "[4, 3]"),))


def marked(first, second):
    comparison = compare(lambda f: f(torch.arange(12.0).view(3, 4)), {"a": first, "b": second})
    rows = BeautifulSoup(comparison.html(), "html.parser").select("pre > span")
    return [[part.text.strip("+ ") for part in row.children] for row in rows if "◀" in row.text]


def test_where_the_shapes_agree_the_first_other_values_are_marked():
    def columns(x):
        scaled = x / 3
        weights = scaled.softmax(0)
        return weights * 2

    def rows(x):
        scaled = x * (1 / 3)
        weights = scaled.softmax(1)
        return weights * 2

    def rounded(x):
        scaled = x * (1 / 3)
        weights = scaled.log_softmax(0).exp()
        return weights * 2

    def clamped(x):
        scaled = x / 3
        scaled = scaled.clamp(max=1)
        weights = scaled.softmax(0)
        return weights * 2

    mark = "[3, 4] ◀ first difference: other values"
    assert marked(columns, rows) == [["weights = scaled.softmax(1)", mark]]
    assert marked(columns, clamped) == [["scaled = scaled.clamp(max=1)", mark]]
    assert marked(columns, rounded) == []


def test_in_a_loop_the_mark_follows_time_and_passes_over_unwritten_memory():
    def summed(x):
        out, carry = torch.empty(3, 4), 0
        for t in range(3):
            now = x[t] + carry
            out[t] = now
            carry = now * 0.9
        return out

    def reset(x):
        out, carry = torch.empty(3, 4), 0
        for t in range(3):
            now = x[t] + carry
            out[t] = now
            carry = now * 0.9 * (t != 1)
        return out

    assert [line for line, _ in marked(summed, reset)] == ["carry = now * 0.9 * (t != 1)"]


def test_shapes_and_the_picture_share_the_one_trace_function_of_python_3_11(monkeypatch):
    from tdtutor import mark
    from tdtutor.trace import lines

    def doubled(x):
        twice = x * 2
        return twice.sum(1)

    def outcome():
        return compare(lambda f: f(mark(torch.ones(2, 3))), {"a": doubled}).outcome("a")

    usual = outcome()
    monkeypatch.setattr(lines, "_monitoring", None)
    traced = outcome()
    assert (traced.elements, traced.shapes) == (usual.elements, usual.shapes)
    assert "twice = x * 2" in [step.text for step in traced.elements.steps]
