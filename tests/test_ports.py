"""No other process is given a port between Jupyter's choice of it and the kernel's bind."""

import json
import socket
import subprocess
import sys
import urllib.request

import pytest
from jupyter_client import BlockingKernelClient
from support.lab import serve, wait_until

from tdtutor.ports import reserved_port

pytestmark = pytest.mark.posix

# A re-enactment of that other process. IPython runs it in each kernel, before the kernel binds.
RIVAL = """
import builtins, json, pathlib, socket, sys

chosen = json.loads(pathlib.Path(sys.argv[sys.argv.index("-f") + 1]).read_text())
builtins.taken, results = [], []
for name in ("shell", "stdin", "control", "iopub", "hb"):
    builtins.taken.append(socket.socket())
    try:
        builtins.taken[-1].bind(("127.0.0.1", chosen[name + "_port"]))
        results.append("taken")
    except OSError:
        results.append("refused")
pathlib.Path({log!r}).write_text(" ".join(results))
"""


@pytest.fixture
def rival(course, monkeypatch, tmp_path):
    """Gives what came of the rival's tries at the latest kernel's ports."""
    profile, log = tmp_path / "ipython" / "profile_default", tmp_path / "rival.log"
    profile.mkdir(parents=True)
    log.touch()
    (profile / "ipython_kernel_config.py").write_text(RIVAL.format(log=str(log)), encoding="utf-8")
    monkeypatch.setenv("IPYTHONDIR", str(profile.parent))
    return lambda: log.read_text().split()


def test_the_os_offers_a_reserved_port_to_nobody():
    reserved, offered = {reserved_port() for _ in range(200)}, set()
    for _ in range(2000):  # by chance alone, dozens would be among the reserved
        with socket.create_server(("127.0.0.1", 0)) as other:
            offered.add(other.getsockname()[1])
    assert len(reserved) == 200 and not reserved & offered


@pytest.mark.parametrize("command", ["check", "refresh"])
def test_an_authors_kernel_keeps_its_ports(command, course, rival):
    # In a process of its own, since this one may have begun to reserve ports already.
    words = [sys.executable, "-m", "tdtutor", "author", command, course]
    done = subprocess.run(words, capture_output=True, text=True)
    assert rival() == ["refused"] * 5
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_learners_kernel_keeps_its_ports(course, rival, tmp_path):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with serve(tmp_path, "--course", str(course)) as (address, token):
        with direct.open(f"{address}/api/kernels?token={token}", data=b"{}") as reply:
            name = f"kernel-{json.load(reply)['id']}.json"
        assert wait_until(rival) == ["refused"] * 5
        client = BlockingKernelClient()
        client.load_connection_file(str(tmp_path / "JUPYTER_RUNTIME_DIR" / name))
        client.start_channels()
        try:
            assert client.kernel_info(reply=True, timeout=60)["content"]["status"] == "ok"
        finally:
            client.stop_channels()
