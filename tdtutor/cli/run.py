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
from tdtutor.checks.diff import record
from tdtutor.checks.run_report import RunReport, entry_for, for_this_rank
from tdtutor.cli.program import Program, after_import
from tdtutor.course.files import check_output
from tdtutor.errors import UserError
from tdtutor.trace.frames import chain_of, traceback_entries


def configure(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] (SCRIPT | -m MODULE) [ARGS ...]"
    flag = partial(parser.add_argument, action="store_true")
    flag("--watch", help="record the run, to lead to the line at fault and catch silent bugs")
    flag("--values", help="watch the data too, for the first NaN or infinity")
    flag("--follow", help="watch where rows, groups or episodes meet, or padding counts")
    flag("--strict", help="watch, and exit with 1 on a finding or if nothing was checked")
    parser.add_argument(
        "--include",
        action="append",
        default=[],
        metavar="PACKAGE",
        help="watch an installed package as your own code",
    )
    file = partial(parser.add_argument, type=Path, metavar="FILE")
    file("--record", help="keep fingerprints of this run's numbers here, for --against")
    file("--against", help="find the first line whose values differ from that recorded run's")
    file("--json", help="also write the findings here")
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
        self._old = record.load(for_this_rank(args.against)) if args.against else None
        self._record_to = args.record and for_this_rank(args.record)
        if args.record:
            check_output(self._record_to, "--record", "a record of a run", record.START)
            if args.json and args.json.resolve() == args.record.resolve():
                raise UserError(f"--record and --json both name {args.json}. Give each its own.")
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
        self._is_watched = any([args.watch, args.values, args.follow, args.strict, args.include])
        self._is_recorded = bool(args.record or args.against)
        self._watched: Any = None
        self._recording: Any = None
        self._has_finished = False

    def execute(self) -> None:
        with ExitStack() as tools:
            if self._is_watched or self._is_recorded:
                tools.enter_context(after_import("torch", partial(self._start, tools)))
            try:
                self._program.run()
            except SystemExit as ending:
                self._has_finished = ending.code in (None, 0)
                raise
            self._has_finished = True

    def _start(self, tools: ExitStack) -> None:
        args = self._args
        try:
            with self._program.own_imports():
                if self._is_watched:
                    watch = tdtutor.watch(args.values, args.include, args.follow)
                    self._watched = tools.enter_context(watch)
                if self._is_recorded:
                    from tdtutor.checks.diff import scripts

                    self._recording = scripts.start(args.include)
                    tools.enter_context(self._recording.running())
        except UserError as error:  # It is no error of the script's, whose `import` this is.
            print(f"tdtutor: {error}", file=sys.stderr)
            self._is_watched = self._is_recorded = False
            raise SystemExit(2) from None

    def conclude(self, error: BaseException | None) -> bool:
        """Show and write the findings. True if something was checked, and nothing was found."""
        if os.getpid() != self._process:  # a child that the script forked
            return True
        with self._program.own_imports():
            sections: dict[str, Any] = {}
            is_theirs = isinstance(error, Exception) and not isinstance(error, UserError)
            diagnosed = tdtutor.diagnose(error) if is_theirs else None
            if diagnosed and (diagnosed.findings or diagnosed.errors):
                sections["diagnosis"] = diagnosed
            if self._is_watched:
                sections["watch"] = self._watched or tdtutor.watch()
            if self._is_recorded:
                sections["diff"] = self._compare()
            watched, compared = sections.get("watch"), sections.get("diff")
            self._report.add(entry_for(self._program.argv[0], watched, diagnosed, compared))
            with suppress(OSError, ValueError):  # the script may have closed the stream
                for title, found in sections.items():
                    # In one write, so that the lines of several ranks do not interleave.
                    sys.stderr.write(f"\ntdtutor {title}\n{found!r}\n")
        self._report.write()
        return self._report.is_clean and (compared is None or compared.checked > 0)

    def _compare(self) -> Any:
        from tdtutor.checks.diff import scripts

        recording, argv = self._recording or scripts.start(()), self._program.argv
        return scripts.conclude(recording, argv, self._has_finished, self._old, self._record_to)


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
        if not module.startswith(("tdtutor.cli.", "tdtutor.trace.", "tdtutor.checks.diff.")):
            shown = TracebackType(shown, step.tb_frame, step.tb_lasti, step.tb_lineno)
    return shown


def _exit_as_interrupted(interrupts: list[KeyboardInterrupt]) -> None:
    """Python dies of the signal itself, which is how a shell knows to stop its own loop."""
    if interrupts and os.name == "posix":
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
