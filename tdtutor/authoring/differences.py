"""Show two texts where they differ, however long they are."""

import os
from difflib import SequenceMatcher
from itertools import zip_longest

from tdtutor.render.markup import clip

MOST_CHANGES = 20
_WIDTH = 200
_LEAD_IN = 60


def was_and_now(was: str, now: str) -> str:
    """Two lines that begin shortly before the first difference."""
    was, now = " ".join(was.split()), " ".join(now.split())
    same = len(os.path.commonprefix([was, now]))
    start = same - _LEAD_IN if same > _WIDTH - _LEAD_IN else 0
    was, now = (
        "…" * bool(start) + clip(text[start:], _WIDTH) or "(nothing)" for text in (was, now)
    )
    return f"  was: {was}\n  now: {now}"


def changed_lines(was: list[str], now: list[str]) -> list[str]:
    """Each changed line beside its old form."""
    return [
        was_and_now(old, new)
        for tag, i, j, k, m in SequenceMatcher(None, was, now).get_opcodes()
        if tag != "equal"
        for old, new in zip_longest(was[i:j], now[k:m], fillvalue="")
        if old.split() != new.split()
    ]


def listed(changes: list[str]) -> str:
    more = len(changes) - MOST_CHANGES
    return "\n".join([*changes[:MOST_CHANGES], *[f"  and {more:,} more"] * (more > 0)])
