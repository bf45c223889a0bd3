import functools
import random
from dataclasses import dataclass

import ipywidgets
import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
from tensordict import TensorDict

from tdtutor import compare
from tdtutor.errors import UserError
from tdtutor.lesson.comparing import MOST_STATES_UP_FRONT
from tdtutor.lesson.widgets import WIDGET_VIEW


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


def panel_of(comparison):
    model_id = comparison._repr_mimebundle_()[WIDGET_VIEW]["model_id"]
    *rows, screen = ipywidgets.widgets.widget._instances[model_id].children
    return [row.children[1] for row in rows], screen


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

    (toggle, knob), screen = panel_of(compare(counting, VARIANTS, count=[4, 3]))
    assert isinstance(toggle, ipywidgets.ToggleButtons)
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
    (_, knob), screen = panel_of(comparison)
    knob.index = 99
    assert "saw 99" in screen.value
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
    assert "<img" not in comparison.html() + panel_of(comparison)[1].value


@pytest.mark.parametrize(
    ("arguments", "knobs", "said"),
    [
        ((VARIANTS, driver), {}, "first argument"),
        ((driver, [buggy]), {}, "dict of variants"),
        ((driver, VARIANTS), {"count": 3}, r"count=\[...\]"),
        ((driver, VARIANTS), {"count": "34"}, "sequence of values"),
        ((driver, VARIANTS), {"count": []}, "0 values"),
        ((driver, VARIANTS), {"rows": [3]}, "named after each knob"),
    ],
)
def test_bad_calls_are_explained(arguments, knobs, said):
    with pytest.raises(UserError, match=said):
        compare(*arguments, **knobs)
