import inspect
import json
from pathlib import Path

import pytest
from released import interface

RELEASED = json.loads((Path(__file__).parent / "f93b44d" / "interface.json").read_text())


@pytest.mark.parametrize("path", RELEASED["callables"])
def test_every_released_way_to_call_still_binds(path):
    function, before = interface.resolve(path), RELEASED["callables"][path]
    assert callable(function)
    if not before:
        assert all(default or "VAR" in kind for _, kind, default in interface.parameters(function))
        return
    signature = inspect.signature(function)
    positional = [name for name, kind, _ in before if kind.startswith("POSITIONAL")]
    assert list(signature.parameters)[: len(positional)] == positional
    for name, kind, _ in before:
        assert signature.parameters[name].kind.name == kind
    required = {name for name, _, default in before if not default}
    assert {name for name, _, default in interface.parameters(function) if not default} <= required


def test_results_keep_their_members():
    now = interface.members()
    for name, members in RELEASED["members"].items():
        assert set(members) <= set(now[name]), name


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_commands_keep_their_flags(command):
    assert set(RELEASED["commands"][command]) <= set(interface.commands()[command])
