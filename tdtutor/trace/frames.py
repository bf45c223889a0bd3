"""Tell the user's frames from the libraries', and find the user's line."""

import linecache
import os
import re
import sysconfig
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, TracebackType

from tdtutor.records import SourceLine

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_LIBRARY_FOLDERS = tuple(
    os.path.join(os.path.normcase(os.path.realpath(folder)), "")
    for folder in (_PACKAGE, sysconfig.get_path("stdlib"), os.path.dirname(os.__file__))
)
_INSTALLED = re.compile(r"[\\/](site|dist)-packages[\\/]")
_CELL = re.compile(r"^<ipython-input-|[\\/]ipykernel_\d+[\\/]")
_LONGEST_CHAIN = 20


@lru_cache(maxsize=4096)
def is_user_code(filename: str) -> bool:
    """True for cells, scripts and tests; false for Python's own and installed code, and ours."""
    if filename.startswith("<"):
        return not filename.startswith("<frozen ")
    if _INSTALLED.search(filename) or filename.endswith((".pyx", ".pxd")):
        return False
    return not os.path.normcase(os.path.realpath(filename)).startswith(_LIBRARY_FOLDERS)


def user_line(error: BaseException) -> SourceLine | None:
    """The innermost line of the user's own code that the error passed through."""
    for link in chain_of(error):
        for entry in reversed(list(traceback_entries(link))):
            if is_user_entry(entry):
                return source_line(entry)
    return None


def is_user_entry(entry: TracebackType) -> bool:
    code = entry.tb_frame.f_code
    if code.co_filename == "<string>" and code.co_qualname.startswith("__create_fn__"):
        return False  # a method that `dataclasses` wrote
    return is_user_code(code.co_filename)


def source_line(entry: TracebackType) -> SourceLine:
    return line_in(entry.tb_frame.f_code, entry.tb_lineno or 0)


def line_in(code: CodeType, number: int, text: str = "", note: str = "") -> SourceLine:
    function = "" if code.co_name == "<module>" else code.co_name
    return line_at(code.co_filename, number, function, text, note)


def line_at(
    filename: str, number: int, function: str, text: str = "", note: str = ""
) -> SourceLine:
    file = "" if _CELL.search(filename) else os.path.basename(filename)
    text = text or linecache.getline(filename, number).strip()
    return SourceLine(file, number, function, text, note)


def traceback_entries(error: BaseException) -> Iterator[TracebackType]:
    """The entries of a traceback, outermost first."""
    entry = _slot(error, "__traceback__")
    while isinstance(entry, TracebackType):
        yield entry
        entry = entry.tb_next


def chain_of(error: BaseException) -> list[BaseException]:
    """The error, then what it was raised from or while handling, and so on."""
    chain = [error]
    while len(chain) < _LONGEST_CHAIN:
        earlier = _slot(chain[-1], "__cause__")
        if earlier is None:
            earlier = _slot(chain[-1], "__context__")
        if not isinstance(earlier, BaseException) or any(earlier is link for link in chain):
            break
        chain.append(earlier)
    return chain


def texts_of(error: BaseException) -> list[str]:
    """An error's message, without running its `__str__`."""
    given = vars(BaseException)["args"].__get__(error)
    return [text[:2_000] for text in given if type(text) is str]


def _slot(error: BaseException, name: str) -> object:
    # A subclass may override these with properties, which are the user's code.
    return vars(BaseException)[name].__get__(error)
