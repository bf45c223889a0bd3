"""Run a Python script and, if it fails, add the diagnosis under its traceback."""

import atexit
import os
import signal
import sys
from argparse import REMAINDER, ArgumentParser, Namespace
from contextlib import ExitStack, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import TracebackType
from typing import Any

import tdtutor
from tdtutor.checks.run_report import RunReport, entry_for
from tdtutor.cli.program import Program, after_import
from tdtutor.errors import UserError
from tdtutor.trace.frames import chain_of, traceback_entries


def configure(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] (SCRIPT | -m MODULE) [ARGS ...]"
    flag = partial(parser.add_argument, action="store_true")
    flag("--watch", help="record the run, to lead to the line at fault and catch silent bugs")
    flag("--values", help="watch the data too, for the first NaN or infinity")
    flag("--strict", help="watch, and exit with 1 on a finding or if nothing was checked")
    parser.add_argument(
        "--include",
        action="append",
        default=[],
        metavar="PACKAGE",
        help="watch an installed package as your own code",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the findings here")
    parser.add_argument("-m", nargs=REMAINDER, dest="module_and_args", help="run a module")
    # One argument for both: given two, argparse would swallow a `--` meant for the script.
    parser.add_argument(
        "script_and_args",
        nargs=REMAINDER,
        metavar="SCRIPT [ARGS ...]",
        help="what you would type after `python`",
    )


def main(args: Namespace) -> int:
    run = _Run(args)
    # Registered before the script's own exit handlers, so that it runs after them.
    interrupts: list[KeyboardInterrupt] = []
    atexit.register(_exit_as_interrupted, interrupts)
    error: BaseException | None = None
    try:
        run.execute()
    except BaseException as raised:
        error = raised
    if isinstance(error, SystemExit) and error.code not in (None, 0):
        # Launchers often catch the error, print it themselves and exit.
        run.conclude(error.__context__)
        raise error
    if error is None or isinstance(error, SystemExit):
        return int(not run.conclude(None) and args.strict)
    _print_traceback(error)
    run.conclude(error)
    if isinstance(error, KeyboardInterrupt):
        interrupts.append(error)
        return 128 + signal.SIGINT
    return 1


class _Run:
    """The program and the tools around it, which start when the program has imported torch."""

    def __init__(self, args: Namespace) -> None:
        self._args, self._process = args, os.getpid()
        self._report = RunReport(args.json)
        is_module = args.module_and_args is not None
        # argparse ends an option's values at `--`, and gives the rest to the script.
        argv = [*(args.module_and_args or ()), *args.script_and_args]
        self._program = Program(argv[1:] if argv[:1] == ["--"] else argv, is_module)
        for name in args.include:
            if not find_spec(name.partition(".")[0] or "no name"):
                raise UserError(
                    f"--include names {name!r}, which cannot be imported here. "
                    "Give the name that follows `import`, not the one that pip takes."
                )
        self._is_watched = bool(args.watch or args.values or args.strict or args.include)
        self._watched: Any = None

    def execute(self) -> None:
        with ExitStack() as tools:
            if self._is_watched:
                tools.enter_context(after_import("torch", partial(self._start, tools)))
            self._program.run()

    def _start(self, tools: ExitStack) -> None:
        try:
            with self._program.own_imports():
                watch = tdtutor.watch
            self._watched = tools.enter_context(watch(self._args.values, self._args.include))
        except UserError as error:  # It is no error of the script's, whose `import` this is.
            print(f"tdtutor: {error}", file=sys.stderr)
            self._is_watched = False
            raise SystemExit(2) from None

    def conclude(self, error: BaseException | None) -> bool:
        """Show and write the findings. True if something was checked, and nothing was found."""
        if os.getpid() != self._process:  # a child that the script forked
            return True
        with self._program.own_imports():
            sections = {}
            is_theirs = isinstance(error, Exception) and not isinstance(error, UserError)
            diagnosed = tdtutor.diagnose(error) if is_theirs else None
            if diagnosed and (diagnosed.findings or diagnosed.errors):
                sections["diagnosis"] = diagnosed
            if self._is_watched:
                sections["watch"] = self._watched or tdtutor.watch()
            self._report.add(entry_for(self._program.argv[0], sections.get("watch"), diagnosed))
            with suppress(OSError, ValueError):  # the script may have closed the stream
                for title, found in sections.items():
                    # In one write, so that the lines of several ranks do not interleave.
                    sys.stderr.write(f"\ntdtutor {title}\n{found!r}\n")
        self._report.write()
        return self._report.is_clean


def _print_traceback(error: BaseException) -> None:
    """Without this command's frames or the recorder's, so that it reads as under `python`."""
    recorded = [(link, link.__traceback__) for link in chain_of(error)]
    for link, _ in recorded:
        link.with_traceback(_without_own_frames(link))
    with suppress(AttributeError, OSError, ValueError):
        sys.stdout.flush()
    try:
        sys.excepthook(type(error), error, error.__traceback__)
    except Exception:
        sys.__excepthook__(type(error), error, error.__traceback__)
    for link, traceback in recorded:  # The diagnosis reads the operands in the recorder's frame.
        link.with_traceback(traceback)


def _without_own_frames(error: BaseException) -> TracebackType | None:
    shown = None
    for step in reversed(list(traceback_entries(error))):
        module = str(step.tb_frame.f_globals.get("__name__"))
        if not module.startswith(("tdtutor.cli.", "tdtutor.trace.")):
            shown = TracebackType(shown, step.tb_frame, step.tb_lasti, step.tb_lineno)
    return shown


def _exit_as_interrupted(interrupts: list[KeyboardInterrupt]) -> None:
    """Python dies of the signal itself, which is how a shell knows to stop its own loop."""
    if interrupts and os.name == "posix":
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
