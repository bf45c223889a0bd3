"""What is kept of one run, and its file. docs/formats.md describes the format."""

import json
import re
import struct
import sys
import zlib
from array import array
from dataclasses import asdict, astuple, dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

from tdtutor.errors import UserError
from tdtutor.records import Fingerprint, SourceLine

FORMAT = 1
START = rb"tdtutor run record, format (\d{1,9})\n"
LARGEST = 64 * 2**20  # bytes, before compression
CHANGED = "changed"  # the op of a tensor that was written to through a view, or out of sight

_ROW = struct.Struct("<B??9IQI5d")
_MOST_TEXTS = 20_000
_LONGEST_TEXT = 200


class Kind(IntEnum):
    """A run is judged by its outputs. Values only serve to find where an output's change began."""

    VALUE = 0
    BACKWARD = 1  # all the gradients that one backward pass changed
    GRADIENTS = 2  # all that an optimizer was given at one step
    WEIGHTS = 3  # all that it left
    READ = 4  # a tensor that left torch, as by `.item()`
    PRINTED = 5  # one number
    RESULT = 6  # a tensor that was saved, or something that `diff`'s function returned


class Entry(NamedTuple):
    at: int  # its place in the run
    kind: Kind
    needs_grad: bool
    line: SourceLine
    op: str
    layout: str
    constants: str  # the call's arguments that are not tensors, or an optimizer's settings
    step: int  # how many optimizer steps came before it
    stream: int  # tells outputs of one kind apart: which optimizer, which printed text
    state: int  # a digest: of the generator after a draw, a list of indices, or parameters' shapes
    inputs: tuple[int, ...]
    value: Fingerprint | None

    @property
    def dtype(self) -> str:
        return self.layout.rpartition(" ")[2]


@dataclass
class About:
    """All that is known of a run besides its numbers."""

    versions: dict[str, str] = field(default_factory=dict)
    arguments: int = 0  # a digest, since they may hold a secret
    code: list[int] = field(default_factory=list)  # a digest of each line
    seed: str = ""  # torch's, at the first random draw; "none" if the program set none
    has_finished: bool = True
    is_full: bool = False  # later outputs were left out
    detail_end: int = -1  # the entry from which values were left out
    unread: list[str] = field(default_factory=list)  # calls whose tensors could not be read


class Record:
    """Entries are packed as they come: one takes 91 bytes."""

    def __init__(self) -> None:
        self.about = About()
        self.lines: list[SourceLine] = []
        self.listing: list[SourceLine] = []  # the lines behind `about.code`; not stored
        self._texts = [""]
        self._text_ids = {"": 0}
        self._rows = bytearray()
        self._inputs = array("I")

    def __len__(self) -> int:
        return len(self._rows) // _ROW.size

    @property
    def links(self) -> int:
        return len(self._inputs)

    def add(
        self,
        kind: Kind,
        line: int,
        op: str,
        value: Fingerprint | None,
        inputs: list[int],
        step: int,
        layout: str = "",
        constants: str = "",
        needs_grad: bool = False,
        stream: int = 0,
        state: int = 0,
    ) -> int:
        text, start = self._text, len(self._inputs)
        # Indices make for endless constants, which must leave room for the rest.
        given = text(constants, _MOST_TEXTS // 2)
        self._rows += _ROW.pack(
            *(kind, needs_grad, value is not None, line, text(op), text(layout), given),
            *(step, stream, state, start, len(inputs), *(value or Fingerprint())),
        )
        self._inputs.extend(inputs)
        return len(self) - 1

    def _text(self, text: str, most: int = _MOST_TEXTS) -> int:
        at = self._text_ids.get(text)
        if at is None:
            if len(self._texts) >= most:
                return 0
            at = self._text_ids[text] = len(self._texts)
            self._texts.append(text[:_LONGEST_TEXT])
        return at

    def __getitem__(self, at: int) -> Entry:
        row = _ROW.unpack_from(self._rows, at * _ROW.size)
        kind, needs_grad, is_read, line, op, layout, constants, *numbers, start, count = row[:12]
        texts, inputs = self._texts, tuple(self._inputs[start : start + count])
        value = Fingerprint(*row[12:]) if is_read else None
        named = self.lines[line], texts[op], texts[layout], texts[constants]
        step, stream, state = numbers
        return Entry(at, Kind(kind), needs_grad, *named, step, stream, state, inputs, value)

    def outputs(self) -> list[Entry]:
        return [self[at] for at, kind in enumerate(self._rows[:: _ROW.size]) if kind]

    def to_bytes(self) -> bytes:
        lines = [astuple(line)[:4] for line in self.lines]
        head = {**asdict(self.about), "entries": len(self), "lines": lines, "texts": self._texts}
        body = b"".join([json.dumps(head).encode(), b"\n", self._rows, _little(self._inputs)])
        return b"tdtutor run record, format %d\n" % FORMAT + zlib.compress(body, 1)

    def _read(self, body: bytes) -> None:
        text, _, rest = body.partition(b"\n")
        head = json.loads(text)
        end = head["entries"] * _ROW.size
        self._rows, self._inputs = bytearray(rest[:end]), _little(array("I", rest[end:]))
        self._texts = _list_of(str, head["texts"])
        self.lines = [SourceLine(*line) for line in head["lines"]]
        about = self.about = About(**{name: head[name] for name in vars(About())})
        _list_of(int, about.code)
        _list_of(str, [*about.versions.values(), *about.unread])
        is_sound = (
            len(self._rows) == end
            and list(map(type, astuple(about))) == list(map(type, astuple(About())))
            and all(list(map(type, line)) == [str, int, str, str] for line in head["lines"])
            and all(max(self[at].inputs, default=-1) < at for at in range(len(self)))
        )
        if not is_sound:
            raise ValueError


def _list_of(kind: type, items: Any) -> list[Any]:
    if type(items) is not list or any(type(item) is not kind for item in items):
        raise ValueError
    return items


def _little(numbers: array) -> array:
    if sys.byteorder == "big":
        numbers = array("I", numbers)
        numbers.byteswap()
    return numbers


def load(path: Path) -> Record:
    again = "Record the old run again, with `tdtutor run --record`."
    try:
        with path.open("rb") as file:
            start = re.fullmatch(START, file.readline(64))
            packed = file.read(LARGEST + 1) if start else b""
    except OSError as error:
        raise UserError(
            f"Cannot open {path}: {error.strerror}. Give --against a file that --record wrote."
        ) from None
    if not start:
        raise UserError(f"{path} is not a record of a run. Give --against one that --record wrote.")
    if int(start[1]) > FORMAT:
        raise UserError(f"{path} has format {int(start[1])}, of a later tdtutor. Upgrade tdtutor.")
    record, stream = Record(), zlib.decompressobj()
    try:
        body = stream.decompress(packed, LARGEST + 1)
        if max(len(packed), len(body)) > LARGEST:
            raise UserError(f"{path} is past a record's limit of {LARGEST >> 20} MB. {again}")
        if not stream.eof:
            raise ValueError
        record._read(body)
    except UserError:
        raise
    except (zlib.error, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise UserError(f"{path} is damaged or cut short. {again}") from None
    return record
