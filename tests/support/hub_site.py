"""A real JupyterHub on loopback with throwaway accounts, for the tests and the benchmark."""

import grp
import json
import os
import pwd
import secrets
import subprocess
import sys
import tempfile
import uuid
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import requests
import websocket
from support.lab import answers, wait_until

from tdtutor.ports import reserved_port

HUB = Path(__file__).resolve().parents[2] / "hub"
PATIENCE = 600


@dataclass
class Site:
    folder: Path  # which every account can read
    group: str
    passwords: dict[str, str]

    def environment(self, **settings):
        ours = {"GROUP": self.group, "DIR": self.folder / "hub data", **settings}
        others = {k: v for k, v in os.environ.items() if not k.startswith("TDTUTOR_HUB_")}
        return others | {f"TDTUTOR_HUB_{name}": str(value) for name, value in ours.items()}

    def workspaces(self, course_id):
        return self.folder / "hub data" / "workspaces" / course_id

    def add_learners(self, *names):
        command = [sys.executable, HUB / "add_learners.py", *names]
        return subprocess.run(command, env=self.environment(), capture_output=True, text=True)


def processes_of(name):
    uid = pwd.getpwnam(name).pw_uid
    return [
        process
        for process in psutil.process_iter(["uids", "status"])
        if process.info["uids"].real == uid and process.info["status"] != psutil.STATUS_ZOMBIE
    ]


def _kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@contextmanager
def throwaway_site(learners):
    group = f"tdt{secrets.token_hex(4)}"
    names = [f"{group}-learner{number}" for number in range(1, learners + 1)]
    with tempfile.TemporaryDirectory(prefix="tdtutor-hub-") as folder:
        os.chmod(folder, 0o755)
        site = Site(Path(folder), group, {})
        try:
            added = site.add_learners(*names)
            assert added.returncode == 0, added.stderr
            site.passwords.update(line.split(",") for line in added.stdout.splitlines())
            yield site
        finally:
            for account in pwd.getpwall():
                if account.pw_name.startswith(f"{group}-"):
                    _remove_account(account.pw_name)
            with suppress(KeyError):
                subprocess.run(["groupdel", grp.getgrnam(group).gr_name], check=True)


def _remove_account(name):
    _kill(processes_of(name))
    wait_until(lambda: not processes_of(name))
    subprocess.run(["userdel", "--remove", name], check=True, capture_output=True)


def hub_command(site, port):
    """The shipped configuration, on free ports, with Lab's commands open to the browser."""
    config = site.folder / "config.py"
    config.write_text(
        f"load_subconfig({str(HUB / 'jupyterhub_config.py')!r})\n"
        "c.Spawner.args.append('--LabApp.expose_app_in_browser=True')\n"
    )
    return [
        *(sys.executable, "-m", "jupyterhub", "-f", config, f"--port={port}"),
        f"--JupyterHub.hub_port={reserved_port()}",
        f"--ConfigurableHTTPProxy.api_url=http://127.0.0.1:{reserved_port()}",
    ]


@contextmanager
def running_hub(site, options=(), **settings):
    """Yields the address and the hub's process. An option may hold `{port}`."""
    port, log = reserved_port(), site.folder / "hub.log"
    with log.open("w") as stream:
        hub = psutil.Popen(
            [*hub_command(site, port), *(option.format(port=port) for option in options)],
            cwd=site.folder,
            env=site.environment(**settings),
            stdout=stream,
            stderr=stream,
        )
    try:
        address = f"http://127.0.0.1:{port}"
        wait_until(lambda: hub.poll() is not None or answers(f"{address}/hub/health"))
        assert hub.poll() is None, "the hub did not start"
        yield address, hub
    except BaseException:
        print(log.read_text()[-20_000:], file=sys.stderr)
        raise
    finally:
        if hub.poll() is None:
            family = [hub, *hub.children(recursive=True)]
            hub.terminate()
            with suppress(psutil.TimeoutExpired):
                hub.wait(90)
            _kill(family)


class Visitor:
    """What a browser does, without the browser."""

    def __init__(self, address, name):
        self.address, self.name = address, name
        self.server = f"{address}/user/{name}"
        self.web = requests.Session()
        self.web.trust_env = False

    def get(self, url, **options):
        return self.web.get(url, timeout=PATIENCE, **options)

    def log_in(self, password):
        form = f"{self.address}/hub/login"
        self.get(form)
        fields = {"username": self.name, "password": password, "_xsrf": self._xsrf("/hub/")}
        return self.web.post(form, data=fields, allow_redirects=False, timeout=PATIENCE)

    def enter(self, password):
        """Log in and wait for the server. Gives the page that the learner lands on."""
        assert self.log_in(password).status_code == 302
        page = self.get(f"{self.address}/hub/spawn")
        wait_until(lambda: not self.get(page.url).url.count("/spawn-pending/"), PATIENCE)
        page = self.get(f"{self.server}/")
        page.raise_for_status()
        return page

    def log_out(self):
        self.get(f"{self.address}/hub/logout")
        self.web.cookies.clear()
        wait_until(lambda: not processes_of(self.name))

    def api(self, method, path, body=None):
        headers = {"X-XSRFToken": self._xsrf(f"/user/{self.name}/")}
        url = f"{self.server}/api/{path}"
        reply = self.web.request(method, url, json=body, headers=headers, timeout=PATIENCE)
        reply.raise_for_status()
        return reply.json()

    @contextmanager
    def kernel(self, notebook):
        """Yields a function that runs a cell and gives its reply. The kernel is left running."""
        session = {"path": notebook, "type": "notebook", "kernel": {"name": "python3"}}
        kernel_id = self.api("POST", "sessions", session)["kernel"]["id"]
        url = f"{self.server}/api/kernels/{kernel_id}/channels"
        cookie = self.web.prepare_request(requests.Request("GET", url)).headers["Cookie"]
        link = websocket.create_connection(
            f"ws{url.removeprefix('http')}?_xsrf={self._xsrf(f'/user/{self.name}/')}",
            cookie=cookie,
            timeout=PATIENCE,
            http_no_proxy=["127.0.0.1"],
        )
        with closing(link):
            yield lambda code: _execute(link, code)

    def _xsrf(self, path):
        return self.web.cookies.get("_xsrf", path=path)


def _execute(link, code):
    header = {"msg_id": uuid.uuid4().hex, "msg_type": "execute_request", "version": "5.3"}
    content = {"code": code, "silent": False, "allow_stdin": False, "stop_on_error": False}
    request = {"header": header, "parent_header": {}, "metadata": {}, "content": content}
    link.send(json.dumps(request | {"channel": "shell"}))
    while True:
        if isinstance(text := link.recv(), str):  # a widget's buffers come as bytes
            message = json.loads(text)
            is_ours = message["parent_header"].get("msg_id") == header["msg_id"]
            if is_ours and message["msg_type"] == "execute_reply":
                return message["content"]
