"""Make this machine ready for the hub, and find its faults before a learner does."""

import grp
import os
import pwd
import shutil
import sys
import tempfile
from pathlib import Path

from tdtutor.course.delivery import course_files
from tdtutor.course.notebooks import read_notebook
from tdtutor.errors import UserError
from tdtutor.hub.settings import Settings
from tdtutor.hub.workspaces import prepare


def make_ready(settings: Settings) -> None:
    if os.geteuid() != 0:
        raise UserError("The hub starts each server as its learner, so it needs root. Use sudo.")
    try:
        group = grp.getgrnam(settings.group)
    except KeyError:
        raise UserError(
            f"There is no group {settings.group!r}, so nobody could log in. Create the accounts "
            "with hub/add_learners.py, or name their group in TDTUTOR_HUB_GROUP."
        ) from None
    # sudo drops the environment's folder from PATH; the proxy and each kernel are found there.
    path = os.environ.get("PATH", os.defpath)
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), path])
    _check_parts()
    for folder in (settings.folder, settings.workspaces.parent, settings.workspaces):
        _own_folder(folder, 0o755)
    _own_folder(settings.state, 0o700)
    _rehearse(settings, group.gr_gid)


def _check_parts() -> None:
    from jupyter_server.services.kernels.kernelmanager import MappingKernelManager

    if not shutil.which("configurable-http-proxy"):
        raise UserError("configurable-http-proxy is not on PATH. Install it from conda-forge.")
    # An older server would ignore the setting, and leave each kernel open to the other accounts.
    if not hasattr(MappingKernelManager, "transport_encryption"):
        raise UserError("This jupyter_server cannot encrypt a kernel's traffic. Upgrade it.")


def _own_folder(folder: Path, mode: int) -> None:
    try:
        if not folder.is_dir():
            folder.mkdir(parents=True)
            folder.chmod(mode)
    except OSError as error:
        raise UserError(f"TDTUTOR_HUB_DIR: cannot make {folder}: {error.strerror}.") from None
    status = folder.stat()
    if status.st_uid != 0 or status.st_mode & 0o777 & ~mode:
        raise UserError(
            f"TDTUTOR_HUB_DIR: {folder} is open to accounts other than root. "
            f"Pick a new folder, or give this one to root with mode {mode:o}."
        )


def _rehearse(settings: Settings, group_id: int) -> None:
    """Prepare a throwaway workspace as an account that has only the learners' group."""
    # Root reads the course first, so that a fault in it is not blamed on permissions.
    files = list(course_files(settings.course))
    for notebook in settings.course.notebooks:
        read_notebook(settings.course.folder / notebook)
    nobody = pwd.getpwnam("nobody")
    with tempfile.TemporaryDirectory(prefix=".rehearsal-", dir=settings.workspaces) as name:
        folder = Path(name)
        os.chown(folder, nobody.pw_uid, nobody.pw_gid)
        try:
            prepare(settings, folder, nobody, [group_id])
            for file in files:
                if not (folder / file).exists():  # a folder that cannot be listed raises nothing
                    raise UserError(f"{settings.course.folder / file} cannot be read.")
        except UserError as error:
            raise UserError(
                f"A learner's workspace could not be prepared: {error}\n"
                f"Learners must be able to read Python ({sys.prefix}), tdtutor "
                f"({Path(__file__).parents[1]}) and the course ({settings.course.folder}), and to "
                f"reach {settings.folder}. Keep them out of home folders."
            ) from None
