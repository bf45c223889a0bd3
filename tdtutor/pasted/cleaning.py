"""Undo what terminals, editors, browsers and Markdown do to a traceback.

Every repeat in these patterns is bounded or cannot backtrack, so the time is linear.
"""

import html
import re
import string
from bisect import bisect_right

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
_KEPT = re.compile(r"[^\s_*`/\\'\"\ufffd]+")
_LONGEST_GAP = 300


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
    """A text in lower case, without spaces, underscores, slashes, quotes or Markdown's marks.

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


def phrase_pattern(phrase: str) -> re.Pattern[str]:
    """Compile a literal phrase, in which … stands for what varies."""
    first, *rest = (re.escape(Squashed(piece).text) for piece in phrase.split("…"))
    return re.compile(first + "".join(f"(?>.{{0,{_LONGEST_GAP}}}?{piece})" for piece in rest))
