import itertools
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tensordict import TensorDict, lazy_stack, tensorclass
from torch.utils.data import DataLoader, TensorDataset
from torchrl.data import Composite, Unbounded

from tdtutor import show
from tdtutor.layout.describing import lineup_of


def row(value, key):
    lines = [" ".join(line.split()) for line in repr(show(value)).splitlines()]
    return next(line for line in lines if line.startswith(f"{key} "))


def step(hits):
    return TensorDict(reward=torch.zeros(()), seen={"hits": torch.zeros(hits, 2)})


def test_batch_axes_are_set_apart_at_each_depth():
    agents = TensorDict(speed=torch.zeros(6, 4, 3), batch_size=[6, 4])
    log = TensorDict(reward=torch.zeros(6), agents=agents, batch_size=[6])
    assert row(log, "reward") == "reward [6 |] float32"
    assert row(log, "speed") == "speed [6, 4 | 3] float32"


def test_a_ragged_lazy_stack_names_its_member():
    stack = lazy_stack([step(3), step(3), step(5)])
    first = repr(show(stack)).splitlines()[0]
    assert first == '! ("seen", "hits") has shape [5, 2] in member 2, but [3, 2] in the other 2'
    assert row(stack, "hits") == "hits [3 | *, 2] float32 (ragged) ◀ odd"


def test_a_lazy_stack_along_a_later_axis():
    members = [TensorDict(x=torch.zeros(4, 7), batch_size=[4]) for _ in range(3)]
    assert row(lazy_stack(members, dim=1), "x") == "x [4, 3 | 7] float32"


def test_nested_non_tensor_and_spec_entries():
    tokens = torch.nested.as_nested_tensor([torch.zeros(2), torch.zeros(3)], layout=torch.jagged)
    batch = TensorDict(tokens=tokens, text=["a", "b"], batch_size=[2])
    assert "* = 2, 3" in row(batch, "tokens")
    assert "non-tensor" in row(batch, "text")
    assert row(Composite(x=Unbounded((2, 3)), shape=[2]), "x").startswith("x [2 | 3] float32 (spec")
    assert row({"x": np.zeros(3, np.int16)}, "x") == "x [3] int16 (numpy)"


def test_a_tensordicts_key_order_does_not_show():
    leaves = {"b": torch.zeros(1), "a": torch.zeros(2)}
    one, other = TensorDict(leaves), TensorDict(dict(reversed(leaves.items())))
    assert repr(show(one)) == repr(show(other))
    assert repr(show([one, other])) == repr(show([other, one]))


def test_a_tensorclass_keeps_its_name():
    @tensorclass
    class Pose:
        xy: torch.Tensor

    assert repr(show(Pose(xy=torch.zeros(3, 2), batch_size=[3]))).startswith("Pose  batch_size [3]")


@pytest.mark.parametrize(
    ("odd", "said"),
    [
        ({"x": torch.zeros(3)}, "has shape [3] in entry 1"),
        ({"x": torch.zeros(2).double()}, "is float64 in entry 1"),
        ({"x": torch.zeros(2, device="meta")}, "is on meta in entry 1"),
        ({}, "is missing in entry 1"),
        ({"x": None}, "is None in entry 1"),
        (None, "is None in entry 1"),
    ],
)
def test_the_odd_entry_is_named(odd, said):
    usual = {"x": torch.zeros(2)}
    drawing = show([usual, odd, usual])
    assert said in repr(drawing).splitlines()[0]
    assert repr(drawing).count("◀ odd") == drawing.html().count("◀ odd") == 1


def test_agreeing_entries_are_not_marked():
    assert "odd" not in repr(show([step(3), step(3)]))


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.integers(1, 3), min_size=2, max_size=9))
def test_the_odd_entry_follows_the_contract(sizes):
    majority = [size for size in sizes if 2 * sizes.count(size) > len(sizes)]
    usual = majority[0] if majority else sizes[0]
    expected = [index for index, size in enumerate(sizes) if size != usual][:1]
    lineup = lineup_of([torch.zeros(size) for size in sizes])
    assert [mismatch.entry for mismatch in lineup.mismatches] == expected


@pytest.mark.parametrize("combine", [list, lazy_stack])
def test_an_anomaly_comes_first_in_a_large_value(combine):
    entries = [TensorDict({f"k{n}": torch.zeros(2) for n in range(3000)}) for _ in range(3)]
    entries[2]["k2999"] = torch.zeros(5)
    drawing = show(combine(entries))
    lines = repr(drawing).splitlines()
    assert "k2999" in lines[0]
    assert any("k2999" in line and "odd" in line for line in lines[1:4])
    assert len(lines) < 60
    assert len(drawing.html().encode()) < 50_000


def test_the_odd_one_among_thousands_of_entries():
    entries = [torch.zeros(2)] * 5000
    entries[4321] = torch.zeros(3)
    assert "entry 4321" in repr(show(entries))


def test_the_odd_one_in_a_list_inside_a_dict():
    lines = repr(show({"steps": [torch.zeros(2)] * 999 + [torch.zeros(3)]})).splitlines()
    assert "999" in lines[0]
    assert lines[3].split()[:2] == ["999", "[3]"]


def test_tuple_keys_of_a_dict_stay_apart():
    value = {("a", "b"): torch.zeros(3), ("a", "c"): torch.zeros(4)}
    assert row(value, "('a', 'b')").endswith("[3] float32")


def test_output_is_bounded_when_everything_differs():
    keys = [f"{n}{'<' * 500}" for n in range(200)]
    entries = [TensorDict({k: torch.zeros(1, n) for k in keys}, [1]) for n in range(1, 30)]
    assert len(show(entries).html().encode()) < 50_000


def test_keys_and_values_are_escaped():
    drawing = show({"<img src=x>": "<script>", "$a$\x1b[2J": torch.zeros(1)})
    assert "<img" not in drawing.html()
    assert "<script" not in drawing.html()
    assert "$a$" not in drawing.html()
    assert "\x1b" not in repr(drawing)


def test_a_value_that_contains_itself():
    loop = {}
    loop["again"] = loop
    assert "contains itself" in repr(show(loop))


@pytest.mark.parametrize(
    "record",
    [
        (torch.zeros(8, 3), torch.zeros(8).long()),
        next(iter(DataLoader(TensorDataset(torch.zeros(8, 3), torch.zeros(8)), batch_size=4))),
        next(iter(DataLoader(TensorDataset(torch.zeros(8, 3), torch.zeros(8, 1)), batch_size=4))),
        TensorDataset(torch.zeros(8, 3), torch.zeros(8))[0],
        gym.make("CartPole-v1").reset(),
        {"batch": [torch.zeros(8, 3), torch.zeros(8)]},
    ],
)
def test_the_fields_of_one_record_are_not_odd(record):
    text = repr(show(record))
    assert "odd" not in text
    assert "entry" not in text
    assert "float32" in text


@pytest.mark.parametrize(
    "entries",
    [
        [torch.zeros(3), torch.zeros(3), torch.zeros(3, 1)],
        [torch.zeros(4, 3), torch.zeros(4, 3), torch.zeros(4, 5)],
        (step(3), step(3), step(5)),
    ],
)
def test_a_few_entries_are_still_compared(entries):
    assert "in entry 2" in repr(show(entries)).splitlines()[0]


def test_nested_lists_are_measured_at_every_level():
    boxes = [[[0, 0, 1, 1]], [[0, 0, 1, 1, 5]]]
    assert row({"boxes": boxes}, "boxes") == "boxes [2, 1, *] list (ragged)"
    assert "[1, 5] in entry 1" in repr(show(boxes))


def test_a_dataset_is_not_run_and_says_how_to_see_its_samples():
    dataset = TensorDataset(torch.zeros(8, 3), torch.zeros(8))
    text = repr(show(dataset))
    assert "non-tensor" not in text
    samples = eval(text[text.index("[dataset") : -1], {"dataset": dataset})
    assert "All 8 agree" in repr(show(samples))


def test_a_view_of_a_tensordict_shows_its_keys():
    view = TensorDict(x=torch.zeros(4, 3), batch_size=[4])._get_sub_tensordict(slice(2))
    assert row(view, "x") == "x [2 | 3] float32"


def linked(count, collect):
    agents = [{"pos": torch.zeros(2)} for _ in range(count)]
    for agent in agents:
        agent["others"] = collect(agents)
    return agents


@pytest.mark.parametrize("collect", [list, tuple, lambda all: dict(enumerate(all))])
def test_the_work_on_dicts_that_refer_to_each_other_is_bounded(collect):
    agents = linked(30, collect)
    assert len(show(agents[0]).picture.nodes) < 20_000
    lineup = show(agents).picture
    assert sum(len(column.layout.nodes) for column in lineup.columns) < 20_000
    assert lineup.mismatches == ()


def test_a_shared_part_is_drawn_wherever_it_occurs():
    shared = {"x": torch.zeros(2)}
    assert repr(show({"a": shared, "b": shared})).count("[2]") == 2


def test_entries_with_keys_of_their_own_take_linear_work():
    def lines_run(count):
        rows, events = [{f"id{at}": np.ones(2)} for at in range(count)], itertools.count()

        def trace(*_):
            next(events)
            return trace

        before = sys.gettrace()
        sys.settrace(trace)
        try:
            repr(show(rows))
        finally:
            sys.settrace(before)
        return next(events)

    assert lines_run(1_000) < 11 * lines_run(100)


def test_no_dim_of_a_shape_is_left_out():
    assert "1, 1, 7]" in repr(show({"x": torch.zeros(*[1] * 19, 7)}))
