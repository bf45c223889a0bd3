"""Prepare a learner's workspace, with the learner's rights and no more."""

import asyncio
import os
import pwd
import subprocess
import sys
from pathlib import Path
from typing import Any

from tdtutor.course.workspace import Workspace
from tdtutor.errors import UserError
from tdtutor.hub.settings import Settings

TIMEOUT = 120
_INHERITED = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "LANG", "LC_ALL")


async def before_spawn(settings: Settings, spawner: Any) -> None:
    from jupyterhub.spawner import SpawnException

    account = pwd.getpwnam(spawner.user.name)
    folder = settings.workspaces / account.pw_name
    try:
        _claim(folder, account)
    except UserError as error:
        raise SpawnException(str(error), reason="workspace") from None
    groups = os.getgrouplist(account.pw_name, account.pw_gid)
    try:
        changes = await asyncio.to_thread(prepare, settings, folder, account, groups)
        spawner.log.info("%s", changes)
    except UserError as error:
        if not Workspace(folder).exists:
            message = f"Your workspace could not be prepared. Tell the workshop's lead: {error}"
            raise SpawnException(message, reason="workspace") from None
        # A half-edited course must not lock learners out of the work that they have.
        spawner.log.warning("%s was not refreshed: %s", folder, error)
    # The spawner treats this path as a format string.
    spawner.notebook_dir = str(folder).replace("{", "{{").replace("}", "}}")


def prepare(settings: Settings, folder: Path, account: pwd.struct_passwd, groups: list[int]) -> str:
    """Run `tdtutor start --prepare-only` as this account. Gives what it printed."""
    command = [
        *(sys.executable, "-P", "-m", "tdtutor", "start", "--prepare-only"),
        *(f"--course={settings.course.folder}", f"--workspace={folder}"),
        f"--name={account.pw_name}",
    ]
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    try:
        done = subprocess.run(
            command,
            user=account.pw_uid,
            group=account.pw_gid,
            extra_groups=groups,
            umask=0o077,
            cwd="/",
            env=inherited | {"HOME": account.pw_dir},
            start_new_session=True,  # away from root's terminal
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=TIMEOUT,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UserError(str(error)) from None
    if done.returncode:
        last_line = done.stderr.strip().rpartition("\n")[2].removeprefix("tdtutor: ")
        raise UserError(last_line or f"tdtutor start ended with status {done.returncode}.")
    return done.stdout.strip()


def _claim(folder: Path, account: pwd.struct_passwd) -> None:
    """Root makes the empty folder, in one that only root can write to, and never looks inside."""
    if not folder.exists():
        folder.mkdir(mode=0o700)
        os.chown(folder, account.pw_uid, account.pw_gid)
    if folder.stat().st_uid != account.pw_uid:
        raise UserError(
            f"{folder} belongs to another account, perhaps an earlier one of this name. "
            "Ask the workshop's lead to move it away."
        )
    folder.chmod(0o700)
