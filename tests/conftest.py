import logging
import shutil

import pytest

from tdtutor.cli import main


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
