"""Reading text as people save it, and writing files so that a kill leaves none half-written."""

import io
import os
import re
import shutil
import sys
import time
import tokenize
import uuid
from collections.abc import Callable
from contextlib import suppress
from json import detect_encoding
from pathlib import Path
from typing import Any, TypeVar

from tdtutor.errors import UserError

_Result = TypeVar("_Result")
_HEAD = 65_536  # bytes, enough to tell a file's kind
_LOCKED_WAITS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)  # seconds


def decode(data: bytes, errors: str = "strict", encoding: str | None = None) -> str:
    """The text, with Unix line endings. With no `encoding`, it is UTF-8, UTF-16 or UTF-32."""
    return io.TextIOWrapper(io.BytesIO(data), encoding or detect_encoding(data), errors).read()


def decode_source(data: bytes, errors: str = "replace") -> str:
    """Python source, in the encoding of its coding line if it has one."""
    try:
        named, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
    except SyntaxError:  # It has no coding line that Python can read.
        named = "utf-8"
    return decode(data, errors, None if named == "utf-8" else named)


def encoding_name(name: str) -> str:
    """Checks the value of an `--encoding` flag."""
    try:
        "a".encode(name).decode(name, "replace")
    except (LookupError, ValueError):
        raise UserError(
            f"{name!r} is not an encoding that Python knows. Try cp1252, cp1251, gbk or shift_jis."
        ) from None
    return name


def write_whole(path: Path, data: bytes, like: Path | None = None) -> None:
    """Replace the file in one step, keeping its permissions.

    A copy takes those of the file that it is `like`, and reaches the disk before this returns,
    since that file may be replaced next.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("wb") as file:
            if (like or path).is_file():
                with suppress(PermissionError):  # Some shared drives have no permissions.
                    shutil.copymode(like or path, draft)
            file.write(data)
            if like:
                file.flush()
                os.fsync(file.fileno())
        _when_unlocked(lambda: os.replace(draft, path))
    finally:
        draft.unlink(missing_ok=True)


def read_whole(path: Path) -> bytes:
    """Read a file that another process may be replacing."""
    return _when_unlocked(path.read_bytes)


def _when_unlocked(action: Callable[[], _Result]) -> _Result:
    """On Windows a reader, such as the panel when it polls, and a writer lock each other out."""
    for wait in _LOCKED_WAITS if sys.platform == "win32" else ():
        with suppress(PermissionError):
            return action()
        time.sleep(wait)
    return action()


def check_output(path: Path, flag: str, kind: str, start: str | bytes) -> None:
    """Refuse an output path that cannot be written, or that holds a file of another kind.

    `start` is a regular expression that the beginning of a file of this `kind` matches.
    """
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give {flag} the name of a file.")
    if _is_stream(path):
        return
    if path.exists() and path.stat().st_size:
        with path.open("rb") as file:
            head = file.read(_HEAD)
        text: Any = head if isinstance(start, bytes) else decode(head, "replace")
        if not re.match(start, text):
            raise UserError(
                f"{flag} would overwrite {path}, which is not {kind}. "
                f"Put the name of a new file after {flag}."
            )
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    is_read_only = path.exists() and not os.access(path, os.W_OK)
    if is_read_only or not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise UserError(f"Cannot write {path}. Give {flag} a file that you can write to.")


def write_through(path: Path, data: bytes) -> None:
    """Write to a path that the user named, which may be a link, a pipe or a device."""
    if _is_stream(path):
        with path.open("ab") as stream:
            stream.write(data)
    else:
        write_whole(path.resolve(), data)


def _is_stream(path: Path) -> bool:
    """`/dev/stdout` is one even where the shell has sent it to a file, which holds other output."""
    is_descriptor = re.fullmatch(r"/dev/std(out|err)|/(dev|proc/self)/fd/\d+", path.as_posix())
    return bool(is_descriptor) or (path.exists() and not path.is_file())
