"""Real JupyterLab, started by `tdtutor start` on loopback, in a headless browser."""

import os
import secrets
import shutil
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager

import pytest

from tdtutor.ports import reserved_port

PANEL = "window.jupyterapp.shell.currentWidget"


def browser_path():
    names = (os.environ.get("TDTUTOR_BROWSER"), "chromium", "chromium-browser", "google-chrome")
    return next(filter(None, (shutil.which(name) for name in names if name)), None)


@contextmanager
def open_browser():
    if not browser_path():
        if os.environ.get("TDTUTOR_REQUIRE_BROWSER"):
            pytest.fail("no browser was found, and TDTUTOR_REQUIRE_BROWSER is set")
        pytest.skip("no browser: install Chromium, or name one in TDTUTOR_BROWSER")
    sync_api = pytest.importorskip("playwright.sync_api")
    with sync_api.sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=browser_path(), args=flags)
        try:
            yield browser
        finally:
            browser.close()


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)
    return result


def answers(url):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5):
            return True
    except OSError:
        return False


@contextmanager
def serve(folder, *start_args, base_url="", lab_args=()):
    """Yields the address and the token. The workspace is `folder / "workspace"`."""
    port, token = reserved_port(), secrets.token_hex(16)
    private = ("CONFIG_DIR", "DATA_DIR", "RUNTIME_DIR", "LAB_SETTINGS_DIR", "LAB_WORKSPACES_DIR")
    names = [f"JUPYTER{'' if name.startswith('LAB') else '_'}{name}" for name in private]
    environment = os.environ | {name: str(folder / name) for name in names}
    command = [
        *(sys.executable, "-m", "tdtutor", "start", "--workspace", str(folder / "workspace")),
        *(*start_args, "--", "--no-browser", f"--port={port}", "--expose-app-in-browser"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
        *(f"--ServerApp.base_url={base_url}/", *lab_args),
    ]
    with (folder / "lab.log").open("w") as log:
        server = subprocess.Popen(
            command, env=environment | {"JUPYTER_TOKEN": token}, stdout=log, stderr=log
        )
    try:
        address = f"http://localhost:{port}{base_url}"
        wait_until(lambda: server.poll() is not None or answers(f"{address}/api"))
        assert server.poll() is None, (folder / "lab.log").read_text()
        yield address, token
    finally:
        server.terminate()
        server.wait(60)


class Lab:
    def __init__(self, page):
        self.page = page
        page.set_default_timeout(180_000)

    def command(self, name, **args):
        script = "async ([name, args]) => { await window.jupyterapp.commands.execute(name, args) }"
        self.page.evaluate(script, [name, args])

    def wait_for(self, notebook):
        """Until it is the current notebook, with an idle kernel. A failure says what was seen."""
        script = f"""() => {{
            const panel = window.jupyterapp && {PANEL};
            const kernel = panel?.sessionContext?.session?.kernel;
            const hasSplash = !!document.querySelector('#jupyterlab-splash');
            return [panel?.context?.path, kernel?.status, kernel?.connectionStatus, hasSplash] }}"""
        wanted = [notebook, "idle", "connected", False]
        try:
            is_ready = f"wanted => String(({script})()) === String(wanted)"
            self.page.wait_for_function(is_ready, arg=wanted)
        except Exception as error:
            error.add_note(f"Wanted {wanted}, and saw {self.page.evaluate(script)}")
            raise

    def open(self, notebook):
        self.command("docmanager:open", path=notebook)
        self.wait_for(notebook)

    def reopen(self, notebook):
        """Close with no trace of a run in the file, and come back to a new kernel."""
        self.shut_down_kernel()
        self.command("notebook:clear-all-cell-outputs")
        # This save waits for any other, which would fail with a dialog once the panel is gone.
        self.page.evaluate(
            f"async () => {{ const panel = {PANEL}; await panel.context.save(); panel.dispose() }}"
        )
        self.open(notebook)

    def notebook(self):
        return self.page.locator("#" + self.page.evaluate(f"{PANEL}.id"))

    def index_of(self, text):
        script = f"""text => {PANEL}.content.widgets.findIndex(
            ({{model}}) => model.type === 'code' && model.sharedModel.getSource().includes(text))"""
        index = self.page.evaluate(script, text)
        assert index >= 0, f"no code cell holds {text!r}"
        return index

    def cell(self, text):
        """Scroll to the first code cell that holds this text and select it, even past a pause."""
        index = self.index_of(text)
        if self.page.evaluate(f"{PANEL}.content.widgets[{index}].hasClass('tdtutor-ahead')"):
            self.command("tdtutor:show-everything")
        script = f"""async index => {{ const notebook = {PANEL}.content;
            notebook.deselectAll(); notebook.activeCellIndex = index;
            await notebook.scrollToItem(index, 'start') }}"""
        self.page.evaluate(script, index)
        return self.notebook().locator(f'.jp-Cell[data-windowed-list-index="{index}"]')

    def rewrite_and_run(self, text, source):
        cell = self.cell(text)
        script = f"source => {PANEL}.content.activeCell.model.sharedModel.setSource(source)"
        self.page.evaluate(script, source)
        self.start("notebook:run-cell")
        return cell

    def start(self, name):
        """Run a command without waiting for it, as when it opens a dialog."""
        self.page.evaluate("name => { window.jupyterapp.commands.execute(name) }", name)

    def sources(self):
        script = f"{PANEL}.content.widgets.map(({{model}}) => model.sharedModel.getSource())"
        return self.page.evaluate(script)

    def shown_cells(self):
        return self.notebook().locator(".jp-Cell:visible").count()

    def bar(self):
        return self.notebook().locator(".tdtutor-bar")

    def shut_down_kernel(self):
        self.page.evaluate(f"() => {PANEL}.sessionContext.shutdown()")
