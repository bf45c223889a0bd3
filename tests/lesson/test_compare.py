import functools
import random
import tracemalloc
from dataclasses import dataclass

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
from support.panels import Panel
from tensordict import TensorDict

from tdtutor import check_env, compare
from tdtutor.errors import UserError
from tdtutor.lesson.comparing import MOST_STATES_UP_FRONT


def buggy(rows):
    return rows.reshape(4, -1).mean()


def fixed(rows):
    return rows.mean()


def tempting(rows):
    return rows.sum() / 4


def driver(mean, count):
    torch.testing.assert_close(mean(torch.ones(count)), torch.tensor(1.0))
    return "right"


def call(function):
    return function()


VARIANTS = {"buggy": buggy, "fixed": fixed, "tempting": tempting}


def test_the_map_shows_which_variant_fails_where():
    lines = repr(compare(driver, VARIANTS, count=[4, 3])).splitlines()
    assert lines[1].split() == ["count=4", "✓", "ok", "✓", "ok", "✓", "ok"]
    assert lines[2].split() == ["count=3", "✗", "error", "✓", "ok", "⚠", "wrong"]


def test_an_error_shows_the_users_line_and_its_diagnosis():
    outcome = compare(driver, VARIANTS, count=[3]).outcome("buggy", count=3)
    assert outcome.line.text == "return rows.reshape(4, -1).mean()"
    assert "rows" in outcome.finding.cause


def test_the_diff_marks_the_body_and_not_the_name():
    text = repr(compare(driver, VARIANTS, count=[4]))
    assert "+     return rows.mean()" in text
    assert "+ def" not in text


def test_lambdas_on_one_line_and_partials_show_their_own_source():
    text = repr(compare(call, {"a": lambda: 1, "b": lambda: 2, "c": functools.partial(max, 3, 4)}))
    assert "- lambda: 1\n  + lambda: 2\n" in text
    assert compare(call, {"c": functools.partial(max, 3, 4)}).outcome("c").text == "4"


def test_clicks_run_nothing_and_change_the_screen():
    calls = []

    def counting(mean, count):
        calls.append(count)
        return driver(mean, count)

    panel = Panel(compare(counting, VARIANTS, count=[4, 3]))
    (toggle, knob), screen = panel.controls, panel.screen
    assert knob.value == "3"
    assert "is invalid for input of size 3" in screen.value
    toggle.value = "tempting"
    assert "result is wrong" in screen.value
    knob.index = 0
    assert "✓ Runs" in screen.value
    assert len(calls) == 6


def test_states_past_the_limit_run_on_demand():
    calls = []
    comparison = compare(lambda _, n: calls.append(n) or f"saw {n}", {"only": 1}, n=range(100))
    assert len(calls) == MOST_STATES_UP_FRONT
    assert "on demand" in repr(comparison)
    panel = Panel(comparison)
    panel.controls[1].index = 99
    assert "saw 99" in panel.screen.value
    assert calls[MOST_STATES_UP_FRONT:] == [99]


@dataclass
class Result:
    values: torch.Tensor


def bumped(tensor):
    tensor.view(-1)[tensor.numel() // 2] += 1
    return tensor


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (1, 2),
        (100000.0, 100001.0),
        ("x" * 5000 + "a", "x" * 5000 + "b"),
        (list(range(3000)), [*range(2999), 0]),
        (torch.zeros(3), torch.zeros(3, 1)),
        (torch.zeros(3), torch.zeros(3).double()),
        (torch.zeros(100, 100), bumped(torch.zeros(100, 100))),
        (Result(torch.zeros(5000)), Result(bumped(torch.zeros(5000)))),
        (torch.zeros(3, 300_000), bumped(torch.zeros(3, 300_000))),
        (torch.zeros(50, 50).to_sparse(), bumped(torch.zeros(50, 50)).to_sparse()),
        (np.zeros(5000), np.eye(1, 5000, 2500)[0]),
        (TensorDict(x=torch.zeros(900)), TensorDict(x=bumped(torch.zeros(900)))),
    ],
    ids=lambda value: type(value).__name__,
)
def test_the_text_changes_when_only_the_last_state_does(before, after):
    def text(last):
        def drive(variant, n):
            return last if (variant, n) == (2, 3) else before

        return repr(compare(drive, {"a": 1, "b": 2}, n=[1, 2, 3]))

    assert text(before) == text(before)
    assert text(before) != text(after)
    assert "digest" not in compare(call, {"a": lambda: after}).html()


def test_runs_are_seeded_alike_and_leave_the_random_state_alone():
    def draw(_variant):
        return torch.rand(1).item(), np.random.rand(), random.random()

    states = torch.get_rng_state(), np.random.get_state()[1].tolist(), random.getstate()
    comparison = compare(draw, {"a": 1, "b": 2})
    assert comparison.outcome("a") == comparison.outcome("b")
    assert torch.equal(states[0], torch.get_rng_state())
    assert states[1:] == (np.random.get_state()[1].tolist(), random.getstate())


def test_a_knob_value_changed_in_place_reaches_no_other_run():
    data = torch.zeros(1)
    comparison = compare(lambda _, x: x.add_(1).item(), {"a": 1, "b": 2}, x=[data])
    assert comparison.outcome("b", x=data).text == "1.0"
    assert data.item() == 0


def test_prints_figures_and_exits_stay_inside_their_state(capsys):
    def noisy():
        print("look")
        plt.figure()
        raise SystemExit(3)

    outcome = compare(call, {"noisy": noisy}).outcome("noisy")
    assert (outcome.status, outcome.printed, len(outcome.figures)) == ("error", "look", 1)
    assert capsys.readouterr().out == ""
    assert not plt.get_fignums()


def test_an_interrupt_stops_it_and_shows_what_ran(capsys):
    def drive(_, n):
        if n == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        compare(drive, {"only": 1}, n=[1, 2, 3])
    assert "1 of 3 states have run" in capsys.readouterr().out


def test_names_source_and_messages_are_escaped():
    def shout(tag):
        raise ValueError(f"<img src=x>{tag}")

    comparison = compare(lambda f, tag: f(tag), {"<img>": shout}, tag=["<img>"])
    assert "<img" not in comparison.html() + Panel(comparison).html


@pytest.mark.parametrize(
    ("arguments", "knobs", "said"),
    [
        ((VARIANTS, driver), {}, "first argument"),
        ((driver, [buggy]), {}, "dict of variants"),
        ((driver, VARIANTS), {"count": 3}, r"count=\[...\]"),
        ((driver, VARIANTS), {"count": "34"}, "sequence of values"),
        ((driver, VARIANTS), {"count": []}, "0 values"),
        ((driver, VARIANTS), {"count": range(2**64)}, "more than 1,000 values"),
        ((driver, VARIANTS), {"rows": [3]}, "named after each knob"),
    ],
)
def test_bad_calls_are_explained(arguments, knobs, said):
    with pytest.raises(UserError, match=said):
        compare(*arguments, **knobs)


def test_outside_a_lesson_the_whole_map_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    panel = Panel(compare(driver, VARIANTS, count=[4, 3]))
    assert panel.marks == ["✓ ok", "✓ ok", "✓ ok", "✗ error", "✓ ok", "⚠ wrong"]
    assert "Reveal all" not in panel.buttons


def test_in_a_lesson_the_map_fills_in_as_states_are_tried(workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    comparison = compare(driver, VARIANTS, count=[4, 3])
    panel = Panel(comparison)
    assert panel.marks == ["?", "?", "?", "✗ error", "?", "?"]
    panel.cells[2].click()
    assert [control.value for control in panel.controls] == ["tempting", "4"]
    assert panel.marks == ["?", "?", "✓ ok", "✗ error", "?", "?"]
    panel.controls[1].index = 1
    assert panel.marks == ["?", "?", "✓ ok", "✗ error", "?", "⚠ wrong"]
    panel.buttons["Reveal all"].click()
    assert "?" not in panel.marks
    assert "?" not in repr(comparison)


@pytest.mark.parametrize(
    "result",
    [
        float("nan"),
        np.float32("nan"),
        {"loss": [torch.tensor([1, torch.nan])]},
        TensorDict(x=torch.zeros(5000).index_fill(0, torch.tensor(4000), torch.nan)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_nan_result_is_marked_but_a_mask_of_infinities_is_not(result):
    comparison = compare(lambda value: value, {"nan": result, "mask": torch.tensor([-torch.inf])})
    assert [each.status for each in comparison.outcomes().values()] == ["wrong", "ok"]
    assert "holds NaN" in comparison.html()


def test_a_returned_display_is_drawn_and_is_wrong_if_it_has_findings():
    def lying():
        return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda x: x[:3], None)

    comparison = compare(
        lambda make: check_env(make()), {"lying": lying, "true": lambda: gym.make("CartPole-v1")}
    )
    assert [each.status for each in comparison.outcomes().values()] == ["wrong", "ok"]
    panel = Panel(comparison)
    assert comparison.outcome("lying").display in panel.screen.value
    panel.controls[0].value = "true"
    assert comparison.outcome("lying").display not in panel.screen.value


def test_tensors_that_would_not_fit_in_memory_are_summarised():
    size = (10**6, 10**6)
    sparse = torch.sparse_coo_tensor([[0], [5]], [2.5], size, check_invariants=True)
    comparison = compare(lambda x: x, {"sparse": sparse, "view": torch.tensor(2.5).expand(size)})
    assert all("2.5" in each.text for each in comparison.outcomes().values())


def test_a_flood_of_prints_keeps_its_ends_in_bounded_memory():
    def flood(middle):
        tracemalloc.start()
        for number in range(2000):
            print(f"step {number}", middle if number == 1000 else "x" * 10_000, number)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 1e6

    a, b = compare(flood, {"a": "a", "b": "b"}).outcomes().values()
    assert (a.status, a.printed[:6], a.printed[-4:]) == ("ok", "step 0", "1999")
    assert a.printed != b.printed


def test_a_workers_traceback_is_cut_to_its_last_line():
    def load():
        samples = [torch.ones(1), torch.ones(2)]
        list(torch.utils.data.DataLoader(samples, 2, num_workers=1, multiprocessing_context="fork"))

    first, last = compare(call, {"load": load}).outcome("load").text.splitlines()
    assert "DataLoader worker" in first
    assert last.startswith("RuntimeError: ")


def test_plain_values_get_no_diff():
    text = repr(compare(lambda size: size + 1, {"none": 0, "four": 4}))
    assert "against" not in text and "- 0" not in text and "5" in text
