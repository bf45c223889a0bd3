"""Which lines were edited between two runs. Many faults are on lines that compute nothing."""

import linecache
import re
import tokenize
import zlib
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

from tdtutor.checks.diff.record import Record
from tdtutor.records import SourceLine
from tdtutor.trace.frames import line_at

_MOST_LINES = 200_000
_FEW = 8  # With more edits than this, only those near the difference are worth naming.
_NEAR = 3
_MOST_NAMED = 2
_UNSEEN = (tokenize.COMMENT, tokenize.NL, tokenize.NEWLINE, tokenize.INDENT, tokenize.DEDENT)
_NO_CODE = re.compile(r"""(import|from) |(def|class) \w+ (\( \) )?:$|[rR]?("{3}|'{3})|[)\]} ,]*$""")


def note_code(record: Record, filename: str, numbers: Iterable[int] | None = None) -> None:
    """Add a file's lines, or some of them, without their comments and spacing."""
    words, wanted = defaultdict(list), None if numbers is None else set(numbers)
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(iter(linecache.getlines(filename)).__next__):
            if token.type not in _UNSEEN and (wanted is None or token.start[0] in wanted):
                words[token.start[0]].append(token.string)
    for number, parts in words.items():
        if not _NO_CODE.match(text := " ".join(parts)) and len(record.listing) < _MOST_LINES:
            record.about.code.append(zlib.crc32(ascii(text).encode()))
            record.listing.append(line_at(filename, number, ""))


def edits_near(old: Record, new: Record, lines: list[SourceLine]) -> list[SourceLine]:
    """The new run's edited lines that are closest to these."""
    before, after = old.about.code, new.about.code
    known, neighbours = set(before), set(pairwise([0, *before, 0]))
    is_joined = [pair in neighbours for pair in pairwise([0, *after, 0])]
    is_new = [False, *(digest not in known for digest in after), False]
    notes: dict[int, str] = {}
    for at in range(len(after)):
        if is_new[at + 1]:
            notes[at] = "edited since the old run"
        elif not (is_joined[at] or is_joined[at + 1] or is_new[at] or is_new[at + 2]):
            notes[at] = "moved or added since the old run"
    gaps = [at for at in range(len(after)) if not (is_joined[at] or {at - 1, at} & notes.keys())]
    is_few = len(notes) + len(gaps) <= _FEW

    def distance(at: int) -> int:
        edit = new.listing[at]
        near = (abs(line.number - edit.number) for line in lines if line.file == edit.file)
        return min(near, default=_MOST_LINES)

    ranked = [*sorted(notes, key=distance), *sorted(gaps, key=distance)]
    named = [at for at in ranked if is_few or distance(at) <= _NEAR][:_MOST_NAMED]
    gap = "in the old run, another line came before this one"
    return [replace(new.listing[at], note=notes.get(at, gap)) for at in named]
