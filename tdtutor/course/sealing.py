"""A prediction's answer is encoded in a learner's copy, since some editors show folded code.

This keeps it out of sight, and is no secret. The cell still works alone, wherever it is copied,
and `unsealed` gives back the author's exact text, so that sealing never counts as an edit.
"""

import ast
import re
import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterable, Iterator
from itertools import accumulate

COVER = "# This cell's code is folded, since it holds the answer."
_SEALED_COVER = "# Run this cell, and choose an option. Its answer is sealed."
_KEYWORDS = {"answer": "sealed", "why": "sealed_why"}
_SEAL = re.compile(r'\bsealed(?:_why)?="([\w=-]+)"')
_LONGEST = 2**16  # bytes of one argument


def sealed(source: str, calls: Iterable[ast.Call]) -> str:
    """`source` with the `answer` and `why` of each of its `predict` calls encoded."""
    lines = [line.encode() for line in source.splitlines(keepends=True)]
    starts, text = [0, *accumulate(map(len, lines))], b"".join(lines)  # ast counts bytes
    secrets = [secret for call in calls for secret in _secrets(call)]
    secrets.sort(key=lambda secret: (secret[1].lineno, secret[1].col_offset), reverse=True)
    for name, node in secrets:
        start = starts[node.lineno - 1] + node.col_offset
        end = starts[(node.end_lineno or 0) - 1] + (node.end_col_offset or 0)
        if not isinstance(node, ast.keyword):
            start, end = _with_brackets(text, start, end)
        token = urlsafe_b64encode(zlib.compress(text[start:end])).decode()
        text = text[:start] + f'{_KEYWORDS[name]}="{token}"'.encode() + text[end:]
    return text.decode().replace(COVER, _SEALED_COVER) if secrets else source


def unsealed(source: str) -> str:
    opened = _SEAL.sub(lambda seal: argument_in(seal[1]) or seal[0], source)
    return opened.replace(_SEALED_COVER, COVER)


def argument_in(token: str) -> str:
    """An argument as its author wrote it, with its keyword if it had one; "" if damaged."""
    try:
        reader = zlib.decompressobj()
        argument = reader.decompress(urlsafe_b64decode(token), _LONGEST).decode()
    except (ValueError, zlib.error):
        return ""
    return argument if reader.eof else ""


def _secrets(call: ast.Call) -> Iterator[tuple[str, ast.expr | ast.keyword]]:
    if not any(isinstance(argument, ast.Starred) for argument in call.args):
        yield from zip(_KEYWORDS, call.args[2:], strict=False)
    yield from ((each.arg, each) for each in call.keywords if each.arg in _KEYWORDS)


def _with_brackets(text: bytes, start: int, end: int) -> tuple[int, int]:
    """ast leaves out the brackets around an argument, and a keyword cannot stand inside them."""
    while (before := text[:start].rstrip()).endswith(b"("):
        after = text[end:].lstrip()
        if not after.startswith(b")"):
            break
        start, end = len(before) - 1, len(text) - len(after) + 1
    return start, end
