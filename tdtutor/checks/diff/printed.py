"""The numbers that a program prints or logs, without those that come from a clock."""

import logging
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any, NamedTuple

from tdtutor.checks.diff.clocks import timeless_labels
from tdtutor.trace.patches import Patch

_NUMBER = re.compile(
    r"(?<![\w./\\-])-?(?:\d{1,30}(?:\.\d{0,30})?(?:e[-+]?\d{1,2})?|nan|inf)(?![\w/\\-]*[\d\\]|[a-z_])"
    r"|(?<=\d/)\d{1,30}(?![\w./])|(?<![\w./\\-])\d{1,30}(?=/\d)"
)
_LONGEST_LINE = 4_000


class Number(NamedTuple):
    value: float
    text: str
    key: int  # a digest of the line's words, and of the number's place among them
    is_timeless: bool

    @property
    def unit(self) -> str:
        """Of its last digit. A whole number is exact."""
        exponent = Decimal(self.text).as_tuple().exponent
        return f"1e{exponent}" if isinstance(exponent, int) and exponent else "0"

    def shows(self, read: float | None) -> bool:
        """With fewer than three digits, it could agree by chance."""
        is_long = len(Decimal(self.text).as_tuple().digits) >= 3
        return read is not None and is_long and abs(read - self.value) <= float(self.unit) * 0.501


@contextmanager
def listening(
    on_line: Callable[[str, bool], None], is_users: Callable[[str], bool]
) -> Iterator[None]:
    """Pass on each line of standard output and of the user's logging, and whether they wrote it.

    The stream stays the same object, so the program sees no change in it.
    """
    stream: Any = sys.stdout
    call_handlers, pending, is_logging = logging.Logger.callHandlers, "", False

    def write(text: str) -> int:
        nonlocal pending
        count = original(text)
        if not is_logging:
            *lines, pending = (pending[-_LONGEST_LINE:] + text).split("\n")
            caller = sys._getframe().f_back
            for line in lines:
                on_line(line, caller is not None and is_users(caller.f_code.co_filename))
        return count

    def log(logger: logging.Logger, record: logging.LogRecord) -> None:
        nonlocal is_logging
        is_logging = True
        try:
            call_handlers(logger, record)
        finally:
            is_logging = False
        if is_users(record.pathname) and type(message := vars(record).get("message")) is str:
            on_line(message, True)

    patch, attributes = Patch(logging.Logger, "callHandlers", log), getattr(stream, "__dict__", {})
    original: Any = getattr(stream, "write", None)
    earlier = attributes.get("write")
    attributes["write"] = write
    patch.install()
    try:
        yield
    finally:
        patch.remove()
        if attributes.get("write") is write:
            del attributes["write"]
            attributes.update({"write": earlier} if earlier else {})


def numbers_in(line: str, is_direct: bool, is_users: Callable[[str], bool]) -> list[Number]:
    """Called while the line is being printed."""
    line = line[:_LONGEST_LINE]
    if not (found := list(_NUMBER.finditer(line))):
        return []
    labels = timeless_labels(is_users) if is_direct else ()
    words = "".join(re.sub(r"[\d.]+", "", _NUMBER.sub("#", line)).split())
    return [
        Number(
            float(match[0]),
            match[0],
            zlib.crc32(ascii((words, at)).encode()),
            labels is None or line[: match.start()].rstrip().endswith(labels),
        )
        for at, match in enumerate(found)
    ]
