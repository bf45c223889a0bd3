import logging
import multiprocessing.context
import os
import shutil
import sys

import pytest

from tdtutor.cli import main

collect_ignore = [] if os.name == "posix" else ["hub"]


def pytest_configure(config):
    config.addinivalue_line("markers", "posix: needs signals, links or the like")
    if config.getoption("nbval", False):  # two workers start kernels side by side
        from tdtutor.ports import reserve_kernel_ports

        reserve_kernel_ports()


def pytest_runtest_setup(item):
    if item.get_closest_marker("posix") and os.name != "posix":
        pytest.skip("needs POSIX")


@pytest.fixture(autouse=not hasattr(os, "fork"))
def skip_on_fork(monkeypatch):
    """Many of the programs under test fork a worker. Each is skipped when it asks to."""
    from torch.utils.data import DataLoader

    def unless_fork(function):
        def call(self, method=None):
            if method == "fork":
                pytest.skip("needs fork")
            return function(self, method)

        return call

    base, context = multiprocessing.context.BaseContext, DataLoader.multiprocessing_context
    monkeypatch.setattr(base, "get_context", unless_fork(base.get_context))
    guarded = context.setter(unless_fork(context.fset))
    monkeypatch.setattr(DataLoader, "multiprocessing_context", guarded)


@pytest.fixture(autouse=True)
def fresh_kernel():
    """An exercise remembers its hints and cases for the kernel's life."""
    if exercises := sys.modules.get("tdtutor.lesson.exercises"):
        exercises._histories.clear()


@pytest.fixture
def nothing_compiled(monkeypatch):
    """An earlier test may have compiled something, which casts doubt on every unmarked tensor."""
    monkeypatch.setattr("tdtutor.trace.elements.follower.may_run_compiled", lambda: False)


@pytest.fixture
def cli(capsys):
    """Run a command in this process: gives its exit status, and all that it printed."""

    def run(*args):
        capsys.readouterr()
        status = main([str(arg) for arg in args])
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return run


@pytest.fixture(scope="session")
def scaffolded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scaffold") / "Équipe [RL] course"
    assert main(["author", "new", str(folder), "first"]) == 0
    return folder


@pytest.fixture
def course(scaffolded, tmp_path):
    """A course with the one lesson `first`, free to change."""
    return shutil.copytree(scaffolded, tmp_path / scaffolded.name)


@pytest.fixture
def workspace(course, cli, tmp_path):
    folder = tmp_path / "my workspace"
    assert cli("start", "--course", course, "--workspace", folder, "--prepare-only")[0] == 0
    return folder


@pytest.fixture(autouse=True)
def no_rule_breaks():
    """`diagnose` hides a rule's exception from its caller, but not from these tests."""
    broken = []
    handler = logging.Handler()
    handler.emit = lambda record: broken.append(logging.Formatter().format(record))
    logger = logging.getLogger("tdtutor.diagnosis")
    logger.addHandler(handler)
    yield broken
    logger.removeHandler(handler)
    assert not broken, "\n".join(broken)
