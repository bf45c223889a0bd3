"""Which call made each live tensor, and from what. It holds no tensor and no frame.

A call that repeats an earlier one (same place, same inputs' steps, same shape) shares its step.
A loop therefore adds nothing after its first iterations.
"""

import linecache
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any, NamedTuple

from tdtutor.records import SourceLine
from tdtutor.trace.frames import line_in

Shape = tuple[int, ...]

FINITE, INFINITE, NAN = range(3)
UNSEEN = "unseen"  # the name of a step for a tensor that no recorded call made
ARRIVAL = "arrival"  # and for values that went bad where no call was seen

_MOST_STEPS = 20_000
_MOST_LOGGED = 4_096  # writes, and calls that autograd tracks
_MOST_EXPORTED = 32
_FOLDING_DEPTH = 24
_DEEPEST = 300
_MOST_ANCESTORS = 2_000
_thread = threading.local()


@dataclass(frozen=True, slots=True, eq=False)
class Site:
    """One call in the user's code."""

    code: CodeType
    instruction: int
    number: int
    text: str

    @property
    def filename(self) -> str:
        return self.code.co_filename

    @property
    def place(self) -> tuple[str, int]:
        return self.code.co_filename, self.number

    def line(self, note: str = "") -> SourceLine:
        return line_in(self.code, self.number, self.text, note)


class Supplier(NamedTuple):
    """The user's methods that gave a library the data that it turned into a tensor."""

    methods: tuple[CodeType, ...]
    field: str | int | None = None


@dataclass(slots=True, eq=False, repr=False)
class Step:
    """One torch call and one of its results."""

    name: str
    site: Site
    shape: Shape
    dtype: str
    parents: tuple["Step", ...] = ()
    options: tuple[Any, ...] = ()  # the numbers, slices and Nones among its arguments
    is_direct: bool = False  # the user's line spells out the call
    library: str = ""  # what made the call, unless that is the user or a torch layer
    is_in_place: bool = False
    is_parameter: bool = False
    needs_grad: bool = False
    supplier: Supplier | None = None
    state: int = FINITE  # the worst of its values, where values are read
    rows: tuple[int, ...] = ()  # the first few that are in that state
    mark: Any = None  # for the checks' own use
    depth: int = 0
    anchor: Site | None = None  # the latest call outside any library

    @property
    def made(self) -> str:
        return f"{list(self.shape)} {self.dtype}"

    @property
    def is_asked_for(self) -> bool:
        """The user's line names this call, on a tensor or on a TensorDict that holds one."""
        spelling = "[" if self.name == "__getitem__" else f".{self.name}("
        return self.is_direct or (self.library == "tensordict" and spelling in self.site.text)

    def ancestors(self) -> Iterator[tuple["Step", int]]:
        """This step and those before it, nearest first, each with the lines that lie between."""
        queue, seen = deque([(self, 0)]), {self}
        while queue and len(seen) < _MOST_ANCESTORS:
            step, distance = queue.popleft()
            yield step, distance
            for parent in step.parents:
                if parent not in seen:
                    seen.add(parent)
                    if parent.site.place == step.site.place:
                        queue.appendleft((parent, distance))
                    else:
                        queue.append((parent, distance + 1))


class Write(NamedTuple):
    """An in-place write, and the version that it left the tensor at."""

    site: Site
    shape: Shape  # of the whole tensor, where a view was written
    version: int
    address: int | None  # None for an optimizer's update


class History:
    def __init__(self, is_users: Callable[[str], bool], reads_values: bool) -> None:
        self.is_users = is_users
        self.reads_values = reads_values
        self.tensors: dict[int, tuple[weakref.ref[Any], Step]] = {}
        self.steps: dict[tuple[Any, ...], Step] = {}
        self.sites: dict[tuple[int, int], Site] = {}
        self.writes: deque[Write] = deque(maxlen=_MOST_LOGGED)
        # Autograd numbers its nodes. These hold its count after each call, and at each backward.
        self.graph: deque[tuple[int, Step]] = deque(maxlen=_MOST_LOGGED)
        self.backwards: deque[tuple[int, Site, Step | None]] = deque(maxlen=1)
        self.exported: deque[Step] = deque(maxlen=_MOST_EXPORTED)  # tensors that became arrays
        self.gone_bad: list[Step] = []  # the first steps whose values are worse than their inputs'
        self.bad_loss: Step | None = None  # the first that was backpropagated
        self.bad_gradients: dict[Step, bool] = {}  # whether each reached a parameter
        self.workers: Any = None  # where worker processes leave their findings
        self.tensor_limit = _MOST_LOGGED
        self._twins: dict[tuple[Any, ...], Step] = {}
        self._files: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    @staticmethod
    def active() -> list["History"]:
        """The histories that this thread is writing, outermost first."""
        return vars(_thread).setdefault("histories", [])

    def step_of(self, tensor: object) -> Step | None:
        entry = self.tensors.get(id(tensor))
        return entry[1] if entry and entry[0]() is tensor else None

    def steps_at(self, code: CodeType, instruction: int) -> list[Step]:
        """All that one call in the user's code has made, oldest first."""
        site = self.sites.get((id(code), instruction))
        return [step for step in dict.fromkeys(self.steps.values()) if step.site is site]

    def forget_dead(self) -> None:
        self.tensors = {key: entry for key, entry in self.tensors.items() if entry[0]() is not None}
        self.tensor_limit = max(_MOST_LOGGED, 2 * len(self.tensors))

    def site_of(self, frame: FrameType) -> Site:
        code = frame.f_code
        key = id(code), frame.f_lasti
        if key not in self.sites:
            if code.co_filename not in self._files:
                self._files.add(code.co_filename)
                linecache.checkcache(code.co_filename)
            number = frame.f_lineno or code.co_firstlineno
            text = linecache.getline(code.co_filename, number, frame.f_globals).strip()
            self.sites[key] = Site(code, frame.f_lasti, number, text)
        return self.sites[key]

    def add(self, key: tuple[Any, ...], step: Step) -> Step:
        """Keep a new step, or return the earlier one that stands in for it."""
        if len(self.steps) >= _MOST_STEPS:
            for table in (self.steps, self._twins, self.sites, self._files):
                table.clear()
        parents = step.parents
        step.depth = 1 + max([parent.depth for parent in parents], default=0)
        step.anchor = parents[0].anchor if step.library and parents else step.site
        # A recurrent loop would grow a chain without end, so a deep step folds onto its like.
        inputs = [(each.anchor, each.shape, each.dtype, each.state) for each in parents]
        likeness = (step.site, step.name, step.shape, step.dtype, step.state, *inputs)
        twin = self._twins.setdefault(likeness, step)
        if step.depth > _FOLDING_DEPTH:
            step = twin
        if step.depth > _DEEPEST:
            step.parents, step.depth = tuple(map(_without_past, parents)), 2
        self.steps[key] = step
        return step


def _without_past(step: Step) -> Step:
    return Step(UNSEEN, step.site, step.shape, step.dtype, state=step.state, anchor=step.anchor)
