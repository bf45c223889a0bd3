"""Every message that `explain` knows is one that the real library says."""

import json
import tomllib
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from support.failing import Kettle, paste_from
from support.provoking import PROVOKE
from torchrl.collectors import Collector

from tdtutor.pasted import explain, search
from tdtutor.pasted.catalogue import messages
from tdtutor.pasted.cleaning import Squashed, clean, phrase_pattern

pytestmark = pytest.mark.filterwarnings("ignore")

QUOTED = tomllib.loads(Path(__file__).with_name("quoted.toml").read_text("utf-8"))["quoted"]


@cache
def pastes_of(name):
    calls = PROVOKE[name]
    return [paste_from(call) for call in (calls if isinstance(calls, list) else [calls])]


def ids(explanations):
    return [each.id for each in explanations]


def lessons(explanations):
    return [name for each in explanations for cause in each.causes for name in cause.lessons]


def test_each_message_is_raised_here_or_quoted_from_its_source():
    errors = [each for each in messages() if not each.needs_no_error]
    assert sorted(ids(errors)) == sorted({*PROVOKE, *(each["id"] for each in QUOTED)})
    for message in errors:
        quoted = Squashed("".join(each["text"] for each in QUOTED if each["id"] == message.id))
        assert all(pattern.search(quoted.text) for pattern in message.assert_patterns), message.id


@pytest.mark.parametrize("quoted", QUOTED, ids=lambda each: each["id"])
def test_a_gpus_text_finds_its_message(quoted):
    assert quoted["source"] and ids(explain(quoted["text"])) == [quoted["id"]]


@pytest.mark.parametrize("name", PROVOKE)
def test_the_real_traceback_finds_its_message(name):
    for paste in pastes_of(name):
        assert ids(explain(paste)) == [name], paste
        [found] = explain(paste)
        assert ("Empty" in dict(found.facts)) == (name == "reshape-empty"), found.message
        # The heading quotes what was raised, and no line of source above it.
        assert "{}" not in found.message and not found.message.startswith(('"', 'f"'))
    [message] = [each for each in messages() if each.id == name]
    said = Squashed(clean("".join(pastes_of(name)))).text
    assert [phrase for phrase in message.says if not phrase_pattern(phrase).search(said)] == []


@pytest.mark.parametrize(
    "message", [each for each in messages() if not each.needs_place], ids=lambda each: each.id
)
def test_the_example_finds_its_message(message):
    assert ids(explain(message.example)) == [message.id]


@pytest.mark.parametrize(
    ("fragment", "name"),
    [
        ("The size of tensor a must match", "broadcast"),
        ("is invalid for input of size", "reshape"),
        ("mat1 and mat2 shapes", "matmul"),
        ("Expected hidden size", "hidden-size"),
        ("Expected more than 1 value per channel", "batch-norm-one-row"),
        ("Sizes of tensors must match", "cat-sizes"),
        ("zero-dimensional tensor", "cat-scalars"),
        ("not found in TensorDict", "missing-key"),
        ("KeyError: key 'action' not found in Tensor", "missing-key"),
        ("IndexError: Dimension out of range", "axis-range"),
        ("Using a target size", "target-broadcast"),
    ],
)
def test_a_fragment_finds_its_message(fragment, name):
    assert ids(explain(fragment))[0] == ids(search(fragment))[0] == name


def test_a_search_also_reads_the_advice():
    assert explain("retain_graph") == []
    assert ids(search("retain_graph")) == ["second-backward"]
    assert search("") == search("?!") == search("unheard of words") == []


@pytest.mark.parametrize(
    "call",
    [lambda: np.float, lambda: [][0], lambda: {}["x"], lambda: json.loads("{"), lambda: int("x")],
)
def test_an_unrelated_error_finds_nothing(call):
    assert explain(paste_from(call)) == explain(paste_from(call).splitlines()[-1]) == []


@pytest.mark.parametrize("name", ["weights-only", "state-dict", "devices", "locked", "no-grad-fn"])
def test_no_lesson_is_named_where_none_fits(name):
    assert lessons(explain(pastes_of(name)[0])) == []


def test_an_error_in_a_policy_is_not_blamed_on_the_collector_that_called_it():
    def policy(step):
        return torch.cat([torch.zeros(2, 3), torch.zeros(3, 3)], 1)

    paste = paste_from(
        lambda: list(Collector(Kettle(), policy, frames_per_batch=2, trust_policy=True))
    )
    [found] = explain(paste)
    assert found.id == "cat-sizes" and not any(cause.is_likely for cause in found.causes)


def test_a_teams_course_maps_a_message_to_its_own_lesson(course, monkeypatch):
    manifest = course / "course.toml"
    manifest.write_text(manifest.read_text("utf-8") + 'rules = ["*/state-dict"]\n', "utf-8")
    monkeypatch.chdir(course)
    assert set(lessons(explain(pastes_of("state-dict")[0]))) == {"first"}
