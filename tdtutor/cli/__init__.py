"""The `tdtutor` command."""

import argparse
import errno
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from tdtutor import __version__
from tdtutor.errors import UserError, course_is_missing

_COMMANDS = {
    "start": "start",
    "list": "listing",
    "reset": "reset",
    "drill": "drill",
    "doctor": "doctor",
    "run": "run",
    "explain": "explain",
    "room": "room",
    "report": "report",
    "export": "export",
    "author": "author",
}
_TOOLKIT_COMMANDS = ("run", "explain")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tdtutor",
        description="Learn to debug batched data in torch, TensorDict and TorchRL.",
        epilog="New here? Run `tdtutor start`.",
    )
    parser.add_argument("--version", action="version", version=f"tdtutor {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, module_name in _COMMANDS.items():
        module = import_module(f"tdtutor.cli.{module_name}")
        summary = (module.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(name, help=summary, description=summary)
        module.configure(command)
        command.set_defaults(handler=module.main)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    args = parser.parse_args(argv)
    if args.command is None:
        parser.print_help()
        return 0
    try:
        if args.command not in _TOOLKIT_COMMANDS and (advice := course_is_missing()):
            raise UserError(f"`{args.command}` {advice}")
        if args.command == "run":  # the script keeps its own streams and its own errors
            return args.handler(args)
        return _run_own_command(args)
    except UserError as error:
        print(f"tdtutor: {error}", file=sys.stderr)
        return 2


def _run_own_command(args: argparse.Namespace) -> int:
    # A pipe on Windows defaults to a code page that lacks most scripts.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    try:
        status = args.handler(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as in `tdtutor list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise UserError(f"{error}. Free some space, and run the command again.") from None
        raise UserError(f"{error}. Check that the path is right and that you may use it.") from None
    return status
