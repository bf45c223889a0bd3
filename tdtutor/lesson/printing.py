"""Collect what a run prints and warns, in bounded memory."""

import hashlib
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout

from tdtutor.layout.summaries import without_addresses
from tdtutor.render.outcomes import digest_mark

KEPT = 1500  # characters from each end
MOST_WARNINGS = 10


class Transcript(io.TextIOBase):
    """A stream that keeps its start and its end, and a digest of everything."""

    encoding = "utf-8"

    def __init__(self) -> None:
        self._start = self._end = ""
        self._length = 0
        self._digest = hashlib.sha256()
        self._warnings: dict[str, None] = {}

    def writable(self) -> bool:
        return True

    def write(self, text: str) -> int:
        steady = without_addresses(text)
        self._digest.update(steady.encode(errors="replace"))
        self._length += len(steady)
        room = KEPT - len(self._start)
        self._start += steady[:room]
        self._end = (self._end + steady[room:])[-KEPT:]
        return len(text)

    def warn(self, message: Warning | str, category: type[Warning], *_: object) -> None:
        """Each warning once, without its path."""
        if len(self._warnings) < MOST_WARNINGS:
            self._warnings[f"{category.__name__}: {message}"[:KEPT]] = None

    def text(self) -> str:
        left_out = self._length - len(self._start) - len(self._end)
        gap = f"\n… {left_out:,} characters left out{digest_mark(self._digest.hexdigest())}\n"
        printed = self._start + (gap if left_out else "") + self._end
        lines = [printed.rstrip(), *map(without_addresses, self._warnings)]
        return "\n".join(filter(None, lines)).rstrip()


@contextmanager
def transcribed() -> Iterator[Transcript]:
    transcript = Transcript()
    with redirect_stdout(transcript), redirect_stderr(transcript), warnings.catch_warnings():
        warnings.showwarning = transcript.warn  # type: ignore[assignment]
        yield transcript
