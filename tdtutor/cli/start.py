"""Copy the course to a workspace and open JupyterLab."""

import os
import subprocess
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from urllib.parse import quote

from tdtutor.cli import locating
from tdtutor.course import sender
from tdtutor.course.delivery import Changes, deliver
from tdtutor.course.manifest import Course
from tdtutor.course.membership import WHAT_IS_SENT, Membership
from tdtutor.course.workspace import PRIVATE, Workspace
from tdtutor.render.markup import printable

PREBUILT = Path(__file__).resolve().parents[2] / "labextension" / "prebuilt"  # in a checkout


def configure(parser: ArgumentParser) -> None:
    locating.add_options(parser)
    parser.add_argument("--name", help="your name in a workshop's report (default: your login)")
    room = parser.add_mutually_exclusive_group()
    room.add_argument("--join", metavar="URL", help="join a workshop's room, until you leave it")
    room.add_argument("--leave", action="store_true", help="leave the room that you joined")
    parser.add_argument("--prepare-only", action="store_true", help="do not open JupyterLab")
    parser.add_argument("lab_args", nargs="*", metavar="-- LAB_ARGS", help="passed to JupyterLab")


def main(args: Namespace) -> int:
    address = None if args.join is None else sender.checked_address(args.join)
    course, workspace = locating.locate(args)
    print(f"Workspace: {workspace.folder}")
    if course.folder == workspace.folder and workspace.exists:
        print("Its course folder was not found, so nothing is updated. Name it with --course.")
    else:
        changes = deliver(course, workspace, (args.name or "").strip())
        print(printable("\n".join(_describe(changes, course))))
    if room_news := _join_or_leave(workspace, address, args.leave):
        print(printable(room_news))
    if args.prepare_only:
        return 0
    return _open_lab(workspace.folder, course.start, args.lab_args)


def _join_or_leave(workspace: Workspace, address: str | None, is_leaving: bool) -> str:
    current = Membership.of(workspace).address
    if is_leaving:
        sender.leave(workspace)
        return (
            "You have left the room, and nothing more is sent."
            if current
            else "You are in no room."
        )
    # Someone who starts again with the same command must not be kept out by a room that is down.
    if address and address != current:
        sender.join(workspace, address)
    elif address and (trouble := sender.catch_up(workspace).trouble):
        return f"{trouble} Your progress is sent once the room takes it."
    elif not current:
        return ""
    return (
        f"You are in the room at {address or current} as {workspace.state().learner}.\n"
        f"{WHAT_IS_SENT}\nTo leave, press Leave in the course panel, or start with --leave."
    )


def _describe(changes: Changes, course: Course) -> list[str]:
    is_new = set(course.notebooks) <= set(changes.added)
    lines = [f"Copied {course.title}."] if is_new else [f"Added {name}" for name in changes.added]
    lines += [f"Refreshed {name}" for name in changes.refreshed]
    lines += [f"Kept your edited {name}" for name in changes.kept]
    for name in changes.outdated:
        lesson = course.lesson_in(name)
        how = f"run `tdtutor reset {lesson.id}`" if lesson else "rename yours and start again"
        how = f"press Update above it in JupyterLab, or {how}" if name in course.notebooks else how
        lines.append(f"Kept your edited {name}. The course has a newer one; to get it, {how}.")
    lines += [f"Kept {name}, which is no longer part of the course" for name in changes.retired]
    return lines or ["Everything is up to date."]


def lab_command(folder: Path, page: str, lab_args: list[str]) -> list[str]:
    """The address and the token stay as Jupyter sets them: loopback, and on."""
    given = " ".join(lab_args)
    command = [sys.executable, "-m", "jupyterlab", *lab_args]
    if "root_dir" not in given and "--notebook-dir" not in given:
        command.append(f"--ServerApp.root_dir={folder}")
    if "default_url" not in given:
        command.append(f"--LabApp.default_url=/lab/tree/{quote(page)}")
    if "workspaces_dir" not in given:  # or every course of one account would share its open tabs
        command.append(f"--LabApp.workspaces_dir={folder / PRIVATE / 'tabs'}")
    # An editable install copies the extension once, and that copy goes stale at the next pull.
    if PREBUILT.is_dir() and "extra_labextensions_path" not in given:
        command.append(f"--LabApp.extra_labextensions_path={PREBUILT}")
    if hasattr(os, "geteuid") and os.geteuid() == 0 and "allow_root" not in given.replace("-", "_"):
        command.append("--allow-root")  # as in most containers
    return command


def _open_lab(folder: Path, page: str, lab_args: list[str]) -> int:
    print("Opening JupyterLab. Press Ctrl-C here to stop it.", flush=True)
    command = lab_command(folder, page, lab_args)
    environment = os.environ | {
        # This installation's kernel wins over a "python3" that the user registered elsewhere.
        "JUPYTER_PREFER_ENV_PATH": "1",
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
    }
    if os.name == "posix":
        os.execve(sys.executable, command, environment)
    return subprocess.call(command, env=environment)
