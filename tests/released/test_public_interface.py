import inspect
import json
import sys
from pathlib import Path

import pytest
from IPython.core.interactiveshell import InteractiveShell
from released import interface
from traitlets.config import Config

RELEASED = {
    path.parent.name: json.loads(path.read_text())
    for path in sorted(Path(__file__).parent.glob("*/interface.json"))
}


def each_released(part):
    return [
        pytest.param(name, before, id=f"{release} {name}")
        for release, described in RELEASED.items()
        for name, before in described[part].items()
    ]


@pytest.fixture(scope="module")
def results():
    return interface.results()


@pytest.mark.parametrize(("path", "before"), each_released("callables"))
def test_every_released_way_to_call_still_binds(path, before):
    function = interface.resolve(path)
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
    now = interface.parameters(function)
    assert {name for name, kind, default in now if not default and "VAR" not in kind} <= required


@pytest.mark.parametrize(("name", "members"), each_released("members"))
def test_results_keep_their_members(results, name, members):
    assert [member for member in members if not hasattr(results[name], member)] == []


@pytest.mark.parametrize(("command", "flags"), each_released("commands"))
def test_commands_keep_their_flags(command, flags):
    assert set(flags) <= set(interface.commands()[command])


def test_the_cell_magic_keeps_its_flags(monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    try:
        shell.run_line_magic("load_ext", "tdtutor")
        assert shell.run_cell_magic("watch", "--values --include json", "6 * 7") == 42
        shell.run_line_magic("unload_ext", "tdtutor")
    finally:
        InteractiveShell.clear_instance()
