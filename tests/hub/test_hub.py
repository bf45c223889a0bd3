"""The JupyterHub configuration. The live tests create system accounts, so they are opt-in."""

import json
import os
import pwd
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest
from support.hub_site import Visitor, hub_command, processes_of, running_hub, throwaway_site
from support.lab import PANEL, Lab, browser_path, open_browser, wait_until

from tdtutor.course.manifest import builtin_folder, load_course
from tdtutor.errors import UserError
from tdtutor.hub.settings import read_settings
from tdtutor.lesson.grading import load_definition
from tdtutor.ports import reserved_port

START = "00_start_here.ipynb"
LESSON = "01_first.ipynb"


@pytest.fixture
def site():
    if os.environ.get("TDTUTOR_TEST_HUB") != "1":
        pytest.skip("it creates system accounts: run it as root with TDTUTOR_TEST_HUB=1")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    parts = {
        "root": os.geteuid() == 0,
        "jupyterhub": find_spec("jupyterhub"),
        "configurable-http-proxy": shutil.which("configurable-http-proxy", path=path),
        "useradd on PATH": shutil.which("useradd"),
        "playwright": find_spec("playwright"),
        "Chromium": browser_path(),
    }
    if missing := [name for name, found in parts.items() if not found]:
        pytest.fail(f"TDTUTOR_TEST_HUB is set, and this needs {', '.join(missing)}")
    with throwaway_site(learners=2) as made:
        yield made


@pytest.fixture
def team_course(site, cli):
    folder = site.folder / "Équipe {RL} course"
    assert cli("author", "new", folder, "first")[0] == 0
    subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
    return load_course(folder)


def solve_in_browser(browser, address, name, password, lesson):
    definition = load_definition(builtin_folder() / "exercises" / f"{lesson.exercises[0]}.py")
    page = browser.new_page()
    lab = Lab(page)
    page.goto(address)
    page.get_by_label("Username").fill(name)
    page.get_by_label("Password").fill(password)
    page.locator("#login_submit").click()
    page.wait_for_url(f"{address}/user/{name}/lab/**")
    lab.wait_for(START)
    lab.open(lesson.notebook)
    lab.command("notebook:run-all-cells")
    answer = f"{definition.solution_source}\ntask.check({definition.solution.__name__})"
    lab.rewrite_and_run("task.check", answer).get_by_text("✓ Solved").wait_for()
    page.locator("#tdtutor-course").get_by_text("min · solved").wait_for()
    assert "Jupyter news" not in page.inner_text("body")

    lab.command("terminal:create-new")
    page.locator(".jp-Terminal .xterm-screen").click()
    page.keyboard.type(f"cd /; tdtutor reset {lesson.id}\n")
    page.get_by_role("button", name="Open my copy").click()
    page.wait_for_function(
        f"{PANEL}.context?.path.startsWith('backups/') && {PANEL}.context.isReady"
    )
    assert answer in lab.sources()
    page.close()


def test_two_learners_solve_an_exercise_and_the_report_shows_both(site, cli):
    course = load_course(builtin_folder())
    lessons = dict(zip(site.passwords, course.lessons, strict=False))
    with running_hub(site) as (address, _), open_browser() as browser:
        for name, lesson in lessons.items():
            solve_in_browser(browser, address, name, site.passwords[name], lesson)
    assert not any(processes_of(name) for name in lessons)

    status, printed = cli("report", site.workspaces(course.id), "--format", "json")
    solved = {
        who["name"]: [name for name, one in who["lessons"].items() if one["status"] == "solved"]
        for who in json.loads(printed)["learners"]
    }
    assert (status, solved) == (0, {name: [lesson.id] for name, lesson in lessons.items()})


def test_only_learners_get_in_and_only_to_their_own_work(site, team_course):
    (first, password), (second, other_password) = site.passwords.items()
    outsider = f"{site.group}-outsider"
    outsiders_password = site.add_learners(outsider).stdout.strip().split(",")[1]
    subprocess.run(["gpasswd", "--delete", outsider, site.group], check=True)
    with running_hub(site, COURSE=team_course.folder) as (address, hub):
        for name, attempt in [
            (first, other_password),
            (first, ""),
            (f"{site.group}-stranger", password),
            (outsider, outsiders_password),
        ]:
            assert Visitor(address, name).log_in(attempt).status_code == 403

        one, two, anonymous = (
            Visitor(address, first),
            Visitor(address, second),
            Visitor(address, ""),
        )
        one.enter(password)
        two.enter(other_password)
        assert one.get(f"{one.server}/lab").status_code == 200
        assert two.get(f"{one.server}/lab").status_code == 403
        assert anonymous.get(f"{one.server}/api/contents").status_code == 403
        assert anonymous.get(f"{one.server}/tdtutor/status").status_code == 403
        assert two.get(f"{one.server}/tdtutor/status").status_code == 403
        assert anonymous.get(f"{address}/hub/api/users").status_code == 403
        assert anonymous.get(f"{one.server}/lab").url.startswith(f"{address}/hub/login")

        workspace = site.workspaces(team_course.id) / first
        owners = {path.owner() for path in (workspace, *workspace.rglob("*"))}
        assert owners == {first} and (workspace / LESSON).is_file()
        with two.kernel(LESSON) as run:
            for private in (workspace, pwd.getpwnam(first).pw_dir, site.folder / "hub data/state"):
                assert run(f"import os; os.listdir({str(private)!r})")["ename"] == "PermissionError"
            for claim in [
                f"os.getuid() == {pwd.getpwnam(second).pw_uid} and 0 not in os.getgroups()",
                "torch.get_num_threads() == 1",
                "'curve_secretkey' in ipykernel.get_connection_info(unpack=True)",
            ]:
                assert run(f"import ipykernel, torch; assert {claim}")["status"] == "ok", claim

        listening = [
            link.laddr.ip
            for process in (hub, *hub.children(recursive=True))
            for link in process.net_connections()
            if link.status == psutil.CONN_LISTEN
        ]
        assert len(listening) >= 5 and set(listening) == {"127.0.0.1"}


def test_with_subdomains_no_other_learners_page_can_reach_a_server(site, team_course):
    """As docs/hub.md sets it up for a network. Chromium takes *.localhost for loopback."""
    (name, password), (other, _) = site.passwords.items()
    options = ["--JupyterHub.subdomain_host=http://hub.localhost:{port}"]
    with (
        running_hub(site, options, COURSE=team_course.folder) as (address, _),
        open_browser() as browser,
    ):
        hub = address.replace("127.0.0.1", "hub.localhost")
        own, others = (hub.replace("//", f"//{each}.") for each in (name, other))
        lab = Lab(page := browser.new_page())
        page.goto(hub)
        page.get_by_label("Username").fill(name)
        page.get_by_label("Password").fill(password)
        page.locator("#login_submit").click()
        page.wait_for_url(f"{own}/user/{name}/lab/**")
        lab.wait_for(START)
        page.locator("#tdtutor-course").get_by_text("0 of 1 solved").wait_for()
        read = """([url, token]) => fetch(`${url}?_xsrf=${token}`, {credentials: 'include'})
            .then(reply => reply.text(), () => 'blocked')"""
        token = page.evaluate("document.cookie.match(/_xsrf=([^;]*)/)[1]")
        files = [f"{own}/user/{name}/api/contents", token]
        assert LESSON in page.evaluate(read, files)
        page.goto(f"{others}/hub/login")
        assert page.url.startswith(others)
        assert page.evaluate(read, files) == "blocked"


def test_a_later_login_refreshes_the_workspace_and_keeps_edits(site, team_course):
    (name, password), (newcomer, newcomers_password) = site.passwords.items()

    def append(notebook, text):
        notebook["cells"][0]["source"] = "".join(notebook["cells"][0]["source"]) + text
        return notebook

    def text_of(page):
        return visitor.api("GET", f"contents/{page}")["content"]["cells"][0]["source"]

    with running_hub(site, COURSE=team_course.folder) as (address, _):
        visitor = Visitor(address, name)
        assert visitor.enter(password).url.split("?")[0] == f"{visitor.server}/lab/tree/{START}"
        edited = append(visitor.api("GET", f"contents/{LESSON}")["content"], " My note.")
        visitor.api("PUT", f"contents/{LESSON}", {"type": "notebook", "content": edited})
        visitor.log_out()

        for path in (team_course.folder / START, team_course.folder / LESSON):
            path.write_text(json.dumps(append(json.loads(path.read_bytes()), " Revised.")))
        visitor.enter(password)
        assert text_of(START).endswith("Revised.")
        assert text_of(LESSON).endswith("My note.")
        assert visitor.api("GET", "../tdtutor/status")["notebooks"][LESSON]["isOutdated"]
        visitor.log_out()

        (team_course.folder / LESSON).write_text("half saved")
        visitor.enter(password)
        assert text_of(LESSON).endswith("My note.")
        late = Visitor(address, newcomer)
        late.log_in(newcomers_password)
        wait_until(lambda: "could not be prepared" in late.get(f"{address}/hub/spawn").text)


def test_an_idle_kernel_is_stopped_though_its_tab_is_open(site, team_course):
    name, password = next(iter(site.passwords.items()))
    with running_hub(site, COURSE=team_course.folder, IDLE_MINUTES=0.2) as (address, _):
        visitor = Visitor(address, name)
        visitor.enter(password)
        with visitor.kernel(LESSON) as run:
            assert run("1")["status"] == "ok"
            assert [kernel["connections"] for kernel in visitor.api("GET", "kernels")] == [1]
            wait_until(lambda: not visitor.api("GET", "kernels"))


def test_the_hub_refuses_to_start_where_learners_would_fail(site, team_course):
    def refusal(**settings):
        done = subprocess.run(
            hub_command(site, reserved_port()),
            cwd=site.folder,
            env=site.environment(COURSE=team_course.folder, **settings),
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 1 and "Traceback" not in done.stderr
        return done.stderr

    assert "There is no group" in refusal(GROUP=f"{site.group}-none")
    (site.folder / "open").mkdir()
    (site.folder / "open").chmod(0o777)
    assert "open to accounts other than root" in refusal(DIR=site.folder / "open")
    (team_course.folder / "exercises").chmod(0o700)
    assert str(team_course.folder / "exercises") in refusal()
    team_course.folder.chmod(0o700)
    assert "Learners must be able to read" in refusal()
    (team_course.folder / LESSON).unlink()
    assert f"{LESSON} is missing" in (message := refusal()) and "able to read" not in message


def test_adding_learners_changes_nothing_when_a_name_is_bad(site):
    taken, new = next(iter(site.passwords)), f"{site.group}-new"
    assert len(set(site.passwords.values())) == 2
    for bad, message in [(taken, "exists"), (new, "twice"), (f"{new}:A b", "must be up to 32")]:
        done = site.add_learners(new, bad)
        assert (done.returncode, done.stdout) == (1, "") and message in done.stderr
    assert new not in [account.pw_name for account in pwd.getpwall()]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("COURSE", "no such folder", "is not a course"),
        ("COURSE", " ", "is empty"),
        ("COURS", "x", "Did you mean 'TDTUTOR_HUB_COURSE'"),
        ("GROUP", "two words", "must be up to 32"),
        ("DIR", str(builtin_folder() / "hub"), "inside the course"),
        ("DIR", "what?", "no \\? or %"),
        *[("IDLE_MINUTES", bad, "number of minutes") for bad in ("soon", "-1", "nan", "inf")],
    ],
)
def test_a_bad_setting_is_named(name, value, message):
    with pytest.raises(UserError, match=f"^TDTUTOR_HUB_{name}.*{message}"):
        read_settings({f"TDTUTOR_HUB_{name}": value})


@pytest.mark.parametrize(("minutes", "seconds"), [("0", 0), ("0.001", 1), ("45", 2700)])
def test_only_zero_minutes_turns_culling_off(minutes, seconds):
    assert read_settings({"TDTUTOR_HUB_IDLE_MINUTES": minutes}).idle_seconds == seconds
