"""Reading text as people save it, and writing files so that a kill leaves none half-written."""

import io
import os
import shutil
import tokenize
import uuid
from json import detect_encoding
from pathlib import Path

from tdtutor.errors import UserError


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


def write_whole(path: Path, data: bytes) -> None:
    """Replace the file in one step, keeping its permissions."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("wb") as file:
            if path.is_file():
                shutil.copymode(path, draft)
            file.write(data)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def write_through(path: Path, data: bytes) -> None:
    """Write to a path that the user named, which may be a link, a pipe or a device."""
    if path.exists() and not path.is_file():
        path.write_bytes(data)
    else:
        write_whole(path.resolve(), data)
