"""Start a script or a module as `python` does, and leave its imports to it."""

import builtins
import os
import runpy
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from pkgutil import get_importer
from types import ModuleType
from typing import Any

from tdtutor.errors import UserError

# What the interpreter itself calls. Unlike `run_module`, it leaves the module as `__main__`.
_run_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]
_OUR_LIBRARIES = sys.stdlib_module_names | {"executing", "filelock", "wcwidth"}


class Program:
    """Making one sets up `__main__`, `sys.argv` and `sys.path`. They stay so, for exit handlers."""

    def __init__(self, argv: list[str], is_module: bool) -> None:
        self.argv = list(argv)
        self._main = ModuleType("__main__")
        vars(self._main).update(__builtins__=builtins)
        self.run, folder = self._module(argv) if is_module else self._script(argv)
        self._our_main = sys.modules["__main__"]  # kept, since its frame is still running
        sys.modules["__main__"] = self._main
        if not sys.flags.safe_path:
            del sys.path[0]
        self._folder = folder
        if folder:
            sys.path.insert(0, folder)
        self._take_shadowed()

    def _module(self, argv: list[str]) -> tuple[Callable[[], object], str]:
        if not argv:
            raise UserError("Name the module to run, as in: tdtutor run -m project.train --lr 0.1")
        folder = "" if sys.flags.safe_path else os.getcwd()
        package = argv[0].partition(".")[0] or "no name"
        if not (PathFinder.find_spec(package, [folder] if folder else []) or find_spec(package)):
            raise UserError(f"There is no module {argv[0]} here. Check its name and your folder.")
        sys.argv = ["-m", *argv[1:]]
        return partial(_run_as_main, argv[0]), folder

    def _script(self, argv: list[str]) -> tuple[Callable[[], object], str]:
        if not argv:
            raise UserError("Name the script to run, as in: tdtutor run train.py --epochs 3")
        name, sys.argv = argv[0], argv
        if name.endswith(".ipynb"):
            raise UserError(f"{name} is a notebook. Put `%load_ext tdtutor` in its first cell.")
        path = os.getcwd() if name == "." else os.path.join(os.getcwd(), name)
        if importer := get_importer(path):  # a folder or a zip file
            if not importer.find_spec("__main__"):
                raise UserError(f"{name} is a folder with no __main__.py. Name a script inside it.")
            return partial(_run_as_main, "__main__", False), path
        try:
            with open(path, "rb") as file:
                source = file.read()
        except OSError as error:
            raise UserError(f"Cannot open {name}: {error.strerror}. Check its path.") from None
        scope = vars(self._main)
        scope.update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
        folder = "" if sys.flags.safe_path else os.path.dirname(os.path.realpath(path))
        return lambda: exec(compile(source, path, "exec", dont_inherit=True), scope), folder

    @contextmanager
    def own_imports(self) -> Iterator[None]:
        """Inside it, a file of the program's such as `statistics.py` shadows nothing of ours."""
        theirs = self._take_shadowed()
        at = sys.path.index(self._folder) if theirs is not None and self._folder in sys.path else -1
        if at >= 0:
            del sys.path[at]
        try:
            yield
        finally:
            if at >= 0:
                sys.path.insert(at, self._folder)
            self._take_shadowed()
            sys.modules.update(theirs or {})

    def _take_shadowed(self) -> dict[str, ModuleType] | None:
        """Forget the modules that the program has files for. None if it has no such file."""
        importer = get_importer(self._folder) if self._folder else None
        specs = (importer.find_spec(name) for name in _OUR_LIBRARIES) if importer else ()
        names = {spec.name for spec in specs if spec and spec.loader and not _is_fixed(spec.name)}
        loaded = [name for name in list(sys.modules) if name.partition(".")[0] in names]
        return {name: sys.modules.pop(name) for name in loaded} if names else None


def _is_fixed(name: str) -> bool:
    """Python finds these before it looks in any folder."""
    origin = getattr(getattr(sys.modules.get(name), "__spec__", None), "origin", None)
    return origin in ("built-in", "frozen") or name == "encodings"


@contextmanager
def after_import(name: str, start: Callable[[], None]) -> Iterator[None]:
    """Call `start` once this thread has imported the module, with the settings it made first."""
    if name in sys.modules:
        start()
        yield
        return
    finder = _Finder(name, start)
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        finder.remove()


class _Finder:
    def __init__(self, name: str, start: Callable[[], None]) -> None:
        self._name, self._start, self._thread = name, start, threading.get_ident()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self._name or threading.get_ident() != self._thread:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path) for finder in others)), None)
        if spec and isinstance(spec.loader, SourceFileLoader):
            vars(spec.loader)["exec_module"] = partial(self._load, spec.loader)
        return spec

    def _load(self, loader: SourceFileLoader, module: ModuleType) -> None:
        del vars(loader)["exec_module"]
        loader.exec_module(module)
        self.remove()
        self._start()

    def remove(self) -> None:
        # A new list, since an import may be going through the old one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
