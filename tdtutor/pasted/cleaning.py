"""Undo what terminals, editors, browsers and Markdown do to a traceback.

Every repeat in these patterns is bounded or cannot backtrack, so the time is linear.
"""

import codecs
import html
import re
import string
from bisect import bisect_right

from tdtutor.errors import UserError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NOT_TEXT = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"%PDF-", b"PK\x03\x04", b"\x1f\x8b")
_LOOKS_ESCAPED = re.compile(r'\\n(?: |\\[nt]|"|Traceback|File|[A-Z]\w{0,30}Error)|\\"|\\u00')
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|[nrt\"'\\/])")
_ESCAPED = {"n": "\n", "r": "", "t": " "}
# The escape character itself is often lost, or spelled out.
_COLOUR = re.compile(
    r"(?:\x1b|\\x1b|\\033|\\e|\^\[|[\u241b\ufffd\u2190])\[[0-9;?]{0,40}[A-Za-z]"
    r"|\x1b\][^\x07\x1b]{0,500}(?:\x07|\x1b\\)|\[[0-9][0-9;]{0,40}m"
)
_LINE_BREAK = re.compile(r"\r\n?|[\u2028\u2029\x85]|<br ?/?>|</(?:p|div)>")
_TAG = re.compile(r"</?(?:span|pre|code|p|div|b|i|em|strong|font|a)(?: [^<>]{0,300})?>")
_ENTITY = re.compile(r"&(?:amp;)?(#?\w{1,8});")
_MARKDOWN_ESCAPE = re.compile(r"\\([\[\]()<>*#.!=\-])|(?<=[\w (])\\(_)")
# Quotation marks, pytest's E, the frames of boxes, and the stamps of ranks and logs.
_LINE_PREFIX = re.compile(
    r"^(?:[ \t]{0,12}(?:[>|│]|E(?=  )|\[rank\d{1,5}\]:|\(\w{1,40} pid=[^()\n]{1,60}\)"
    r"|\[?\d{4}-\d\d-\d\d[T ][\d:.,]{5,20}Z?\]?)){1,8}",
    re.MULTILINE,
)
_LOOKALIKES = str.maketrans(
    dict.fromkeys("‘’", "'")
    | dict.fromkeys("“”", '"')
    | dict.fromkeys("\xa0\u202f\u3000│", " ")
    | dict.fromkeys("\ufeff\u200b\u200e\u200f\xad\x00", "")
    | {"：": ":", "，": ",", "–": "-", "−": "-"}
)
_LOWER_CASE = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_KEPT = re.compile(r"[^\s_*`/\\]+")


def decode(data: bytes) -> str:
    if data.startswith(_NOT_TEXT):
        raise UserError("This is an image, PDF or archive. Copy the traceback into a text file.")
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return data.decode(encoding, "replace")
    even, odd = data[:4096:2].count(0), data[1:4096:2].count(0)
    if abs(even - odd) > len(data[:4096]) / 4:
        return data.decode("utf-16-le" if odd > even else "utf-16-be", "replace")
    text = data.decode("utf-8-sig", "replace")
    # One cut character does not make a file cp1252.
    is_utf8 = "\ufffd" not in text or not text.replace("\ufffd", "").isascii()
    return text if is_utf8 else data.decode("cp1252", "replace")


def clean(text: str) -> str:
    for _ in range(2):  # JSON inside JSON is common in logs
        text = "\n".join(map(_unescape, text.split("\n")))
    text = _TAG.sub("", _LINE_BREAK.sub("\n", _COLOUR.sub("", text)))
    text = _ENTITY.sub(lambda entity: html.unescape(f"&{entity[1]};"), text)
    text = _MARKDOWN_ESCAPE.sub(lambda escape: escape[1] or escape[2], text)
    text = _LINE_PREFIX.sub("", text).translate(_LOOKALIKES)
    return "".join(c for c in text if c.isprintable() or c in "\n\t")


def _unescape(line: str) -> str:
    # Only where the line is a string literal: `C:\new\train.py` must stay as it is.
    if not _LOOKS_ESCAPED.search(line):
        return line
    return _ESCAPE.sub(_unescaped, line)


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPED.get(code, code)


class Squashed:
    """A text in lower case, without spaces, underscores, slashes or Markdown's marks.

    Wrapped lines, joined lines, eaten underscores and Windows paths all squash to the same thing.
    """

    def __init__(self, source: str) -> None:
        self.source = source
        self._starts = [0]
        self._origins = [0]
        pieces = []
        length = 0
        for piece in _KEPT.finditer(source):
            self._starts.append(length)
            self._origins.append(piece.start())
            pieces.append(piece[0])
            length += len(piece[0])
        self.text = "".join(pieces).translate(_LOWER_CASE)

    def origin(self, position: int) -> int:
        """Where a position of the squashed text lies in the source."""
        index = bisect_right(self._starts, position) - 1
        return self._origins[index] + position - self._starts[index]


def squashed_pattern(*alternatives: str) -> re.Pattern[str]:
    """Compile patterns written with their natural spaces, underscores and slashes."""
    return re.compile(re.sub(r"[ _/]", "", "|".join(alternatives)))
