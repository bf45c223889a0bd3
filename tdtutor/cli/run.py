"""Run a Python script and, if it fails, add the diagnosis under its traceback."""

import atexit
import builtins
import os
import runpy
import signal
import sys
from argparse import REMAINDER, ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Any

import tdtutor
from tdtutor.errors import UserError
from tdtutor.render.run_report import RunReport, entry_for
from tdtutor.trace.frames import chain_of, steps_of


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
    report = RunReport(args.json)
    is_watched = args.watch or args.values or args.strict or args.include
    # Imported before the script's folder is on the path, where a file may shadow one of torch's.
    watch = tdtutor.watch if is_watched else None
    program = _module(args) if args.module_and_args is not None else _script(args.script_and_args)
    watched = watch(args.values, args.include) if watch else None
    # Registered before the script's own exit handlers, so that it runs after them.
    interrupts: list[KeyboardInterrupt] = []
    atexit.register(_exit_as_interrupted, interrupts)
    error: BaseException | None = None
    try:
        with watched or nullcontext():
            program()
    except BaseException as raised:
        error = raised
    if isinstance(error, SystemExit) and error.code not in (None, 0):
        # Launchers often catch the error, print it themselves and exit.
        _conclude(report, watched, error.__context__)
        raise error
    if error is None or isinstance(error, SystemExit):
        _conclude(report, watched, None)
        return int(args.strict and not report.is_clean)
    _print_traceback(error)
    _conclude(report, watched, error)
    if isinstance(error, KeyboardInterrupt):
        interrupts.append(error)
        return 128 + signal.SIGINT
    return 1


def _script(argv: list[str]) -> Callable[[], object]:
    argv = argv[1:] if argv[:1] == ["--"] else argv
    if not argv:
        raise UserError("Name the script to run, as in: tdtutor run train.py --epochs 3")
    path, source = _read_script(argv[0])
    module = _become_main(path, argv)
    return lambda: exec(compile(source, path, "exec", dont_inherit=True), vars(module))


def _module(args: Namespace) -> Callable[[], object]:
    # argparse ends an option's values at `--`, and gives the rest to the script.
    argv = [*args.module_and_args, *args.script_and_args]
    if not argv:
        raise UserError("Name the module to run, as in: tdtutor run -m project.train --epochs 3")
    sys.argv = argv
    if not sys.flags.safe_path:
        sys.path[0] = os.getcwd()
    if not find_spec(argv[0].partition(".")[0] or "no name"):
        raise UserError(f"There is no module {argv[0]} here. Check its name and your folder.")
    return partial(runpy.run_module, argv[0], run_name="__main__", alter_sys=True)


def _read_script(name: str) -> tuple[str, bytes]:
    if name.endswith(".ipynb"):
        raise UserError(f"{name} is a notebook. Put `%load_ext tdtutor` in its first cell instead.")
    path = os.path.join(os.getcwd(), name)
    if os.path.isdir(path):
        path = os.path.join(path, "__main__.py")
        if not os.path.exists(path):
            raise UserError(f"{name} is a folder with no __main__.py. Name a script inside it.")
    try:
        with open(path, "rb") as file:
            return path, file.read()
    except OSError as error:
        raise UserError(f"Cannot open {name}: {error.strerror}. Check the script's path.") from None


def _become_main(path: str, argv: list[str]) -> ModuleType:
    """Set up what `python SCRIPT` does. It stays so, for threads and exit handlers."""
    module = ModuleType("__main__")
    vars(module).update(
        __file__=path,
        __cached__=None,
        __builtins__=builtins,
        __loader__=SourceFileLoader("__main__", path),
    )
    sys.modules["__main__"] = module
    sys.argv = argv
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    return module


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
    for step in reversed(list(steps_of(error))):
        module = step.tb_frame.f_globals.get("__name__")
        if module not in (__name__, "tdtutor.trace.recorder"):
            shown = TracebackType(shown, step.tb_frame, step.tb_lasti, step.tb_lineno)
    return shown


def _conclude(report: RunReport, watched: Any, error: BaseException | None) -> None:
    sections = {}
    diagnosed = tdtutor.diagnose(error) if isinstance(error, Exception) else None
    if diagnosed and (diagnosed.findings or diagnosed.errors):
        sections["diagnosis"] = diagnosed
    if watched:
        sections["watch"] = watched
    report.add(entry_for(sys.argv[0], watched, diagnosed))
    with suppress(OSError, ValueError):  # the script may have closed the stream
        for title, found in sections.items():
            # In one write, so that the lines of several ranks do not interleave.
            sys.stderr.write(f"\ntdtutor {title}\n{found!r}\n")
    report.write()


def _exit_as_interrupted(interrupts: list[KeyboardInterrupt]) -> None:
    """Python dies of the signal itself, which is how a shell knows to stop its own loop."""
    if interrupts and os.name == "posix":
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
