"""Run a Python script and, if it fails, add the diagnosis under its traceback."""

import atexit
import builtins
import os
import signal
import sys
from argparse import REMAINDER, ArgumentParser, Namespace
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from types import ModuleType

from tdtutor.errors import UserError


def configure(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s SCRIPT [ARGS ...]"
    # One argument for both: given two, argparse would swallow a `--` meant for the script.
    parser.add_argument(
        "script_and_args",
        nargs=REMAINDER,
        metavar="SCRIPT [ARGS ...]",
        help="what you would type after `python`",
    )


def main(args: Namespace) -> int:
    argv = args.script_and_args
    argv = argv[1:] if argv[:1] == ["--"] else argv
    if not argv:
        raise UserError("Name the script to run, as in: tdtutor run train.py --epochs 3")
    path, source = _read_script(argv[0])
    module = _become_main(path, argv)
    # Registered before the script's own exit handlers, so that it runs after them.
    interrupts: list[KeyboardInterrupt] = []
    atexit.register(_exit_as_interrupted, interrupts)
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except SystemExit as leaving:
        # Launchers often catch the error, print it themselves and exit.
        if leaving.code not in (None, 0) and leaving.__context__:
            _print_diagnosis(leaving.__context__)
        raise
    except BaseException as raised:
        error = raised
    else:
        return 0
    _print_traceback(error)
    if isinstance(error, KeyboardInterrupt):
        interrupts.append(error)
        return 128 + signal.SIGINT
    _print_diagnosis(error)
    return 1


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
    own_frame = error.__traceback__
    error = error.with_traceback(own_frame.tb_next if own_frame else None)
    with suppress(AttributeError, OSError, ValueError):
        sys.stdout.flush()
    try:
        sys.excepthook(type(error), error, error.__traceback__)
    except Exception:
        sys.__excepthook__(type(error), error, error.__traceback__)


def _print_diagnosis(error: BaseException) -> None:
    from tdtutor.diagnosis import diagnose

    found = diagnose(error)
    if found.findings:
        with suppress(OSError, ValueError):  # the script may have closed the stream
            print(f"\ntdtutor diagnosis\n{found!r}", file=sys.stderr)


def _exit_as_interrupted(interrupts: list[KeyboardInterrupt]) -> None:
    """Python dies of the signal itself, which is how a shell knows to stop its own loop."""
    if interrupts and os.name == "posix":
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
