"""Which entry is the odd one. With no majority, entry 0 stands for what is usual."""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple


class Verdict(NamedTuple):
    entry: int  # the first that differs from what is usual
    actual: Any
    expected: Any
    reference: int  # the first that has what is usual
    differing: int
    total: int
    has_majority: bool


def odd_one_out(votes: Iterable[Hashable]) -> Verdict | None:
    """Takes one vote from each entry, such as its shape. Returns None if they all agree."""
    return odd_group_out((vote, entry, 1) for entry, vote in enumerate(votes))


def odd_group_out(groups: Iterable[tuple[Hashable, int, int]]) -> Verdict | None:
    """The same for entries that vote in groups: each is a vote, its first entry and a count."""
    counts: dict[Hashable, int] = {}
    first: dict[Hashable, int] = {}
    for vote, entry, count in groups:
        counts[vote] = counts.get(vote, 0) + count
        first[vote] = min(first.get(vote, entry), entry)
    if len(counts) < 2:
        return None
    total, commonest = sum(counts.values()), max(counts, key=counts.__getitem__)
    has_majority = 2 * counts[commonest] > total
    usual = commonest if has_majority else min(first, key=first.__getitem__)
    odd = min((vote for vote in first if vote != usual), key=first.__getitem__)
    return Verdict(first[odd], odd, usual, first[usual], total - counts[usual], total, has_majority)
