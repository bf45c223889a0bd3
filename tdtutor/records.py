"""Plain descriptions of data and of what is wrong with it. None keeps a tensor or a frame."""

import math
import os
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

KeyPath = tuple[str, ...]
Kind = Literal["tensor", "array", "ragged", "spec", "object", "group", "lazy"]
Aspect = Literal["presence", "kind", "batch_size", "shape", "dtype", "device"]

RAGGED_AXIS = -1


@dataclass(frozen=True, slots=True)
class Node:
    """One leaf or container. A container's shape is its batch size; a dict has none."""

    path: KeyPath
    kind: Kind
    shape: tuple[int, ...] | None
    dtype: str  # "float32"; the type's name for a container or a non-tensor value
    device: str
    batch_dims: int  # how many leading axes of the shape are batch axes
    note: str = ""

    @property
    def is_container(self) -> bool:
        return self.kind in ("group", "lazy")


@dataclass(frozen=True, slots=True)
class Mismatch:
    """One way in which entries disagree at one key."""

    path: KeyPath
    aspect: Aspect
    entry: int  # the odd one out or, with no majority, the first that differs from entry 0
    actual: str  # what that entry has
    expected: str  # what the majority has or, with no majority, entry 0
    reference: int  # the first entry that has what is expected
    differing: int  # how many entries lack what is expected
    total: int
    has_majority: bool


@dataclass(frozen=True, slots=True)
class Layout:
    """A whole value. `nodes[0]` is its root, and parents come before their children."""

    nodes: tuple[Node, ...]
    mismatches: tuple[Mismatch, ...] = ()  # among the members of the lazy stacks inside it


@dataclass(frozen=True, slots=True)
class Column:
    """Entries that share one layout."""

    entries: tuple[int, ...]
    layout: Layout
    label: str = ""  # replaces "entry 3" where entries have names, such as "spec" and "step 4"


@dataclass(frozen=True, slots=True)
class Lineup:
    """Entries side by side."""

    columns: tuple[Column, ...]
    mismatches: tuple[Mismatch, ...]
    total: int
    noun: str = "entry"  # what one of them is called, such as a lazy stack's "member"


Picture = Layout | Lineup


@dataclass(frozen=True, slots=True)
class SourceLine:
    """A line of the user's own code. `file` is a bare file name, or empty for a notebook cell."""

    file: str
    number: int
    function: str  # empty at the top level
    text: str
    note: str = ""  # in an origin or a trail, what the line made, such as "[16, 1] float32"


class Fingerprint(NamedTuple):
    """What is kept of a tensor's values, to compare them with another's."""

    size: int = 0
    checksum: int = 0  # the same for the same numbers, in any order
    total: float = 0.0
    norm: float = 0.0
    # Projections on three fixed random vectors. Those of a difference estimate its norm.
    first: float = 0.0
    second: float = 0.0
    third: float = 0.0

    def distance(self, other: "Fingerprint") -> float:
        """The norm of the difference, over the larger norm. Zero only for the very same numbers."""
        if self.size != other.size:
            return math.inf
        gap = math.dist(self[4:], other[4:]) / math.sqrt(3) / (max(self.norm, other.norm) or 1)
        return 0.0 if self.checksum == other.checksum and gap < 1e-6 else max(gap, 1e-9)


@dataclass(frozen=True, slots=True)
class LessonLink:
    """A lesson's title, and its notebook's path from the working folder if it is in reach."""

    title: str
    path: str = ""


def _rank() -> int | None:
    rank = os.environ.get("RANK", "")
    return int(rank) if rank.isdecimal() and "WORLD_SIZE" in os.environ else None


@dataclass(frozen=True, slots=True)
class Finding:
    """What went wrong and what to do. `cause` and `fix` may put code in `backticks`."""

    cause: str
    fix: str
    lesson: str | None = None
    key: str | KeyPath | None = None  # as TensorDict spells keys, or a variable's name
    entry: int | None = None
    expected: str | None = None
    actual: str | None = None
    line: SourceLine | None = None
    picture: Picture | None = None
    step: int | None = None  # set by check_env
    rule: str = ""  # "family/name"; a course's manifest maps it to a lesson
    origin: SourceLine | None = None  # the line most likely at fault
    trail: tuple[SourceLine, ...] = ()  # up to four that carried the fault, the likeliest first
    link: LessonLink | None = None
    rank: int | None = field(default_factory=_rank)  # of the process, under torchrun


def as_key(path: KeyPath) -> str | KeyPath | None:
    """A path as TensorDict spells it: a string at the top level, a tuple below."""
    if not path:
        return None
    return path[0] if len(path) == 1 else path


class Cell(NamedTuple):
    """One element in a picture, with the pieces that are known to have reached it."""

    text: str
    pieces: tuple[int, ...] = ()
    may_have_more: bool = False  # In a large batch, only the lowest and the highest are known.
    is_padding: bool = False
    has_padding: bool = False  # It is real, and padding has reached it.
    is_odd: bool = False  # It leaks in a way that its pieces do not show, or its entry is odd.


GAP = Cell("⋯")  # stands for cells, or alone for rows, that are left out


class Grid(NamedTuple):
    name: str
    shape: str
    rows: tuple[tuple[Cell, ...], ...]
    note: str = ""  # what was folded or left out
    ends: tuple[str, ...] = ()  # each row's own shape, where they differ


class Step(NamedTuple):
    """A line and what it made or, with `inner`, a helper's call or a loop's pass."""

    text: str
    grids: tuple[Grid, ...] = ()
    flag: str = ""  # such as "rows meet here"
    title: str = ""
    inner: tuple["Step", ...] = ()
    is_open: bool = False
    is_error: bool = False  # Its grids are then the operands.


@dataclass(frozen=True, slots=True)
class Elements:
    """The picture of one run."""

    steps: tuple[Step, ...]
    pieces: tuple[tuple[int, str], ...]  # the number and the name of each that is drawn
    noun: str = "row"  # what a piece is


@dataclass(frozen=True, slots=True)
class Outcome:
    """How one run of the user's code ended. "wrong" is a failed assertion, a NaN or a finding."""

    status: Literal["ok", "wrong", "error"]
    text: str  # the result, or the error
    line: SourceLine | None = None
    printed: str = ""
    picture: Picture | None = None
    finding: Finding | None = None
    figures: tuple[bytes, ...] = ()  # PNG
    display: str = ""  # the HTML of a tdtutor display that the run returned
    display_facts: tuple[tuple[str, str], ...] = ()  # what that display says, if it tells
    has_nan: bool = False
    # What each line of the variant made, by its index. Outcomes that differ only here are alike.
    shapes: tuple[tuple[int, str], ...] = field(default=(), compare=False)
    values: tuple[tuple[int, Fingerprint], ...] = field(default=(), compare=False, repr=False)
    elements: Elements | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Grade:
    """How an answer fared in an exercise's check."""

    outcome: Outcome
    cases_passed: int
    failed_case: str
    inputs: tuple[tuple[str, str], ...]  # of the failed case: each name, and its value as text
    hints: tuple[str, ...] = ()  # written for this failure, in place of the exercise's own

    @property
    def passed(self) -> bool:
        return self.outcome.status == "ok"
