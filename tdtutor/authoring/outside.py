"""Refuse a script that reaches outside itself. As a lesson, it will run in other people's folders.

The source is read first, which covers the branches that a trial does not take. The trial then
stops each read or write of an outside file, however its path was made.
"""

import ast
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest.mock import patch

from tdtutor.authoring.scripts import Script
from tdtutor.errors import UserError
from tdtutor.render.markup import clip, printable

SELF_CONTAINED = (
    "A lesson must run on any machine: put the code in the script, and make up its data."
)

# The names that a script may not use, what each does, and the way out.
_REFUSED = [
    (
        r"os\.(environb?|getenvb?|getlogin|getcwd|uname|path\.expandvars)|getpass\..*|dotenv\..*"
        r"|socket\.gethostname|platform\.(node|uname)|pathlib\.Path\.cwd",
        "reads the environment",
        "Its value would be stored in the lesson: write a made-up one in its place.",
    ),
    (
        r"__file__|pathlib\.(Path\.home|expanduser)|os\.path\.expanduser",
        "needs an outside file",
        SELF_CONTAINED,
    ),
    (
        r"shutil\.(rmtree|move)|os\.(remove|removedirs|unlink|rmdir|renames?|replace|truncate)"
        r"|pathlib\.(unlink|rmdir)",
        "deletes or moves files",
        "A lesson runs among its learner's files: remove that line.",
    ),
    (
        r"subprocess\..*|os\.(system|popen|exec\w+|spawn\w+|posix_spawn\w*)",
        "starts another program",
        "What that reads or writes cannot be checked: remove that line.",
    ),
]
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# Audit events that change a file: the positions of their paths, and of a folder's descriptor.
_CHANGES: dict[str, tuple[tuple[int, ...], int | None]] = {
    "os.mkdir": ((0,), 2),
    "os.remove": ((0,), 1),
    "os.rmdir": ((0,), 1),
    "os.rename": ((0, 1), 2),
    "os.link": ((0, 1), 2),
    "os.symlink": ((0, 1), 2),
    "os.chmod": ((0,), 2),
    "os.truncate": ((0,), None),
    "shutil.rmtree": ((0,), 1),
    "sqlite3.connect": ((0,), None),
}
# Libraries look here for the processor, fonts and time zones.
_SYSTEM = ("/proc", "/sys", "/usr/share", "/usr/lib", "/System", "/Library/Fonts")


def refuse_outside_use(script: Script) -> None:
    tree = ast.parse(script.source)
    for node, name in _names_used(tree):
        for pattern, does, advice in _REFUSED:
            if re.fullmatch(pattern, name):
                where = f"line {node.lineno} uses {clip(ast.unparse(node), 60)}"
                raise UserError(printable(f"{script.path} {does}: {where}. {advice}"))
    tails = {p for n in ast.walk(tree) if isinstance(n, ast.JoinedStr) for p in n.values[1:]}
    for text in ast.walk(tree):
        if isinstance(text, ast.Constant) and text not in tails and _is_outside_path(text.value):
            where = f"line {text.lineno} names {clip(str(text.value), 200)}"
            raise UserError(
                printable(f"{script.path} needs an outside file: {where}. {SELF_CONTAINED}")
            )


def _names_used(tree: ast.Module) -> Iterator[tuple[ast.expr, str]]:
    """Each name in full, whatever it was imported as. Setting a variable reads nothing."""
    full: dict[str, str] = {}
    setters = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for each in node.names:
                root = each.name.partition(".")[0]
                full[each.asname or root] = each.name if each.asname else root
        elif isinstance(node, ast.ImportFrom):
            full |= {each.asname or each.name: f"{node.module}.{each.name}" for each in node.names}
        elif isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load):
            setters.add(node.value)
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            method = node.value.func
            if isinstance(method, ast.Attribute) and method.attr in ("setdefault", "update", "pop"):
                setters.add(method.value)
    has_paths = any(name.startswith("pathlib") for name in full.values())
    for node in ast.walk(tree):
        if isinstance(node, ast.Name | ast.Attribute) and node not in setters:
            root, dot, rest = ast.unparse(node).partition(".")
            if root in full or root == "__file__":
                yield node, full.get(root, root) + dot + rest
            if has_paths and isinstance(node, ast.Attribute):
                yield node, f"pathlib.{node.attr}"


def _is_outside_path(text: object) -> bool:
    """A relative path fails by itself in the empty folder. These would not."""
    if not isinstance(text, str) or text == os.devnull:
        return False
    if re.match(r"(~|\.\.)[/\\]", text):
        return True
    top = Path(text).parts[:2]
    return os.path.isabs(text) and bool(text.strip("/\\.")) and os.path.exists(Path(*top))


@dataclass
class FileGuard:
    """An audit hook that keeps Python's file operations inside `root`."""

    root: Path
    refused: list[str] = field(default_factory=list)  # kept, since a script may catch the error
    is_on: bool = True

    def __call__(self, event: str, args: tuple[Any, ...]) -> None:
        if not self.is_on:
            return
        if event == "open":
            self.check(args[0], is_write=bool(args[2] & _WRITES))
        elif event in ("os.listdir", "os.scandir"):
            self.check(args[0], is_write=False)
        elif event in _CHANGES:
            paths, folder = _CHANGES[event]
            if folder is None or args[folder] in (None, -1):
                for at in paths:
                    self.check(args[at], is_write=True)

    def check(self, file: object, is_write: bool) -> None:
        if not isinstance(file, str | bytes | os.PathLike):
            return
        path = Path(os.path.realpath(os.fsdecode(file)))
        if path.is_relative_to(self.root) or path.is_relative_to("/dev") or file == os.devnull:
            return
        if "__pycache__" in path.parts or (not is_write and _is_for_a_library(path)):
            return
        self.refused.append(f"{'writes' if is_write else 'reads'} {path}")
        raise PermissionError(f"A draft may not use {path}")


@contextmanager
def files_guarded(root: Path) -> Iterator[FileGuard]:
    import torch

    guard, save = FileGuard(root), torch.save

    def guarded_save(obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
        guard.check(f, is_write=True)  # It writes from C++, which no audit hook sees.
        save(obj, f, *args, **kwargs)

    sys.addaudithook(guard)
    try:
        with patch("torch.save", guarded_save):
            yield guard
    finally:
        guard.is_on = False  # A hook cannot be removed.


def _is_for_a_library(path: Path) -> bool:
    """Whether it is Python's or a package's own file, or is read while a module is imported."""
    folders = (sys.prefix, sys.base_prefix, *_SYSTEM)
    if any(path.is_relative_to(os.path.realpath(folder)) for folder in folders):
        return True
    frame: Any = sys._getframe()
    while frame and frame.f_globals.get("__name__") != "__main__":
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return True
        frame = frame.f_back
    if path in map(Path, map(os.path.realpath, sys.path)):
        return True  # as importlib.metadata lists them
    packages = [getattr(m, "__dict__", {}) for name, m in sys.modules.items() if "." not in name]
    homes = (home for each in packages for home in each.get("__path__") or [each.get("__file__")])
    return any(home and path.is_relative_to(os.path.realpath(home)) for home in homes)
