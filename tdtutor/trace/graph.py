"""Which call made each live tensor, and from what. It holds no tensor and no frame.

A call that repeats an earlier one (same place, same inputs' nodes, same shape) shares its node.
A loop therefore adds nothing after its first iterations.
"""

import ast
import linecache
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any, NamedTuple

from tdtutor.adapters.syntax import enclosing, syntax_at
from tdtutor.records import SourceLine
from tdtutor.trace.arguments import resolved
from tdtutor.trace.calls import bind
from tdtutor.trace.frames import line_in

Shape = tuple[int, ...]

FINITE, INFINITE, NAN = range(3)
UNSEEN = "unseen"  # the name of a node for a tensor that no recorded call made
ARRIVAL = "arrival"  # and for values that went bad where no call was seen

_MOST_NODES = 20_000
_MOST_LOGGED = 4_096  # writes, and calls that autograd tracks
_MOST_EXPORTED = 32
_FOLDING_DEPTH = 24
_DEEPEST = 300
_MOST_ANCESTORS = 2_000
_thread = threading.local()


@dataclass(frozen=True, slots=True, eq=False)
class CallSite:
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

    @property
    def syntax(self) -> ast.AST | None:
        """The expression that makes the call, where its source can be found."""
        return syntax_at(self.code, self.instruction, self.number)

    @property
    def statement(self) -> ast.stmt | None:
        return enclosing(self.syntax, ast.stmt)

    def line(self, note: str = "") -> SourceLine:
        return line_in(self.code, self.number, self.text, note)


class DataSource(NamedTuple):
    """The user's methods that gave a library the data that it turned into a tensor."""

    methods: tuple[CodeType, ...]
    field: str | int | None = None


class BuiltModule(NamedTuple):
    """An `nn.Module`, and the user's line that built it."""

    name: str  # of its class
    site: CallSite
    module: weakref.ref[Any]
    has_keys: bool  # it works on TensorDicts, as an env, a transform and a loss do


@dataclass(slots=True, eq=False, repr=False)
class TensorNode:
    """One torch call and one of its results."""

    name: str
    site: CallSite
    shape: Shape
    dtype: str
    parents: tuple["TensorNode", ...] = ()
    function: Any = None
    args: tuple[Any, ...] = ()  # stripped of their data; read them through `arguments`
    kwargs: tuple[tuple[str, Any], ...] = ()
    output: int = 0  # its place among the call's results; the third stands for all later ones
    callers: tuple[CallSite, ...] = ()  # the user's lines further up the stack, innermost first
    layer: BuiltModule | None = None  # the library's module that made the call for the user's line
    key_writer: BuiltModule | None = None  # the TensorDict module or transform that was running
    is_direct: bool = False  # the user's line spells out the call
    library: str = ""  # what made the call, unless that is the user or a torch layer
    is_in_place: bool = False
    is_parameter: bool = False
    needs_grad: bool = False
    is_under_vmap: bool = False
    data_source: DataSource | None = None
    state: int = FINITE  # the worst of its values, where values are read
    rows: tuple[int, ...] = ()  # the first few that are in that state
    tag: Any = None  # for the checks' own use
    depth: int = 0
    anchor: CallSite | None = None  # the latest call outside any library

    @property
    def arguments(self) -> dict[str, Any]:
        """By name, with a node for each tensor: `{"input": node, "dim": -1}`."""
        kwargs = {name: resolved(value, self.parents) for name, value in self.kwargs}
        return bind(self.function, resolved(self.args, self.parents), kwargs)

    @property
    def layout(self) -> str:
        return f"{list(self.shape)} {self.dtype}"

    @property
    def called_by_user(self) -> bool:
        """The user's line names this call, on a tensor or on a TensorDict that holds one."""
        if self.is_direct or self.library != "tensordict":
            return self.is_direct
        match self.site.syntax:
            case ast.Subscript():
                return self.name == "__getitem__"
            case ast.Call(func=ast.Attribute(attr=method)):
                return method == self.name
        return False

    def ancestors(self) -> Iterator[tuple["TensorNode", int]]:
        """This node and those before it, nearest first, each with the lines that lie between."""
        queue, seen = deque([(self, 0)]), {self}
        while queue and len(seen) < _MOST_ANCESTORS:
            node, distance = queue.popleft()
            yield node, distance
            for parent in node.parents:
                if parent not in seen:
                    seen.add(parent)
                    if parent.site.place == node.site.place:
                        queue.appendleft((parent, distance))
                    else:
                        queue.append((parent, distance + 1))


class Write(NamedTuple):
    """An in-place write, and the version that it left the tensor at."""

    site: CallSite
    shape: Shape  # of the whole tensor, where a view was written
    version: int
    address: int | None  # None for an optimizer's update


class Graph:
    def __init__(self, is_users: Callable[[str], bool], reads_values: bool) -> None:
        self.is_users = is_users
        self.reads_values = reads_values
        self.tensors: dict[int, tuple[weakref.ref[Any], TensorNode]] = {}
        self.nodes: dict[tuple[Any, ...], TensorNode] = {}
        self.sites: dict[tuple[int, int], CallSite] = {}
        self.writes: deque[Write] = deque(maxlen=_MOST_LOGGED)
        # Autograd numbers its nodes. These hold its count after each call, and at each backward.
        self.autograd_log: deque[tuple[int, TensorNode]] = deque(maxlen=_MOST_LOGGED)
        self.backwards: deque[tuple[int, CallSite, TensorNode | None]] = deque(maxlen=1)
        self.exported: deque[TensorNode] = deque(maxlen=_MOST_EXPORTED)  # they became arrays
        self.gone_bad: list[TensorNode] = []  # the first with worse values than their inputs
        self.bad_loss: TensorNode | None = None  # the first that was backpropagated
        self.bad_gradients: dict[TensorNode, bool] = {}  # whether each reached a parameter
        self.modules: dict[int, BuiltModule] = {}  # by the id of each module
        self.latest: TensorNode | None = None
        self.workers: Any = None  # where worker processes leave their findings
        self.tensor_limit = _MOST_LOGGED
        self._module_limit = _MOST_LOGGED
        self._twins: dict[tuple[Any, ...], TensorNode] = {}
        self._files: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    @staticmethod
    def active() -> list["Graph"]:
        """The graphs that this thread is writing, outermost first."""
        return vars(_thread).setdefault("graphs", [])

    def node_of(self, tensor: object) -> TensorNode | None:
        entry = self.tensors.get(id(tensor))
        return entry[1] if entry and entry[0]() is tensor else None

    def nodes_at(self, code: CodeType, instruction: int) -> list[TensorNode]:
        """All that one call in the user's code has made, oldest first."""
        site = self.sites.get((id(code), instruction))
        return [node for node in dict.fromkeys(self.nodes.values()) if node.site is site]

    def built(self, module: object) -> BuiltModule | None:
        """None for a module that was built before the recording began."""
        entry = self.modules.get(id(module))
        return entry if entry and module is not None and entry.module() is module else None

    def add_module(self, module: object, built: BuiltModule) -> None:
        if len(self.modules) > self._module_limit:
            self.modules = {key: e for key, e in self.modules.items() if e.module() is not None}
            self._module_limit = max(_MOST_LOGGED, 2 * len(self.modules))
        if self.built(module) is None:
            self.modules[id(module)] = built

    def forget_dead(self) -> None:
        self.tensors = {key: entry for key, entry in self.tensors.items() if entry[0]() is not None}
        self.tensor_limit = max(_MOST_LOGGED, 2 * len(self.tensors))

    def site_of(self, frame: FrameType) -> CallSite:
        code = frame.f_code
        key = id(code), frame.f_lasti
        if key not in self.sites:
            if code.co_filename not in self._files:
                self._files.add(code.co_filename)
                linecache.checkcache(code.co_filename)
            number = frame.f_lineno or code.co_firstlineno
            text = linecache.getline(code.co_filename, number, frame.f_globals).strip()
            self.sites[key] = CallSite(code, frame.f_lasti, number, text)
        return self.sites[key]

    def add(self, key: tuple[Any, ...], node: TensorNode) -> TensorNode:
        """Keep a new node, or return the earlier one that stands in for it."""
        if len(self.nodes) >= _MOST_NODES:
            for table in (self.nodes, self._twins, self.sites, self._files):
                table.clear()
        parents = node.parents
        node.depth = 1 + max([parent.depth for parent in parents], default=0)
        node.anchor = parents[0].anchor if node.library and parents else node.site
        # A recurrent loop would grow a chain without end. Past `_FOLDING_DEPTH`, reuse the node
        # with the same call site and shapes.
        inputs = [(each.anchor, each.shape, each.dtype, each.state) for each in parents]
        likeness = (node.site, node.name, node.output, node.shape, node.dtype, node.state, *inputs)
        twin = self._twins.setdefault(likeness, node)
        if node.depth > _FOLDING_DEPTH:
            node = twin
        if node.depth > _DEEPEST:
            node.parents, node.depth = tuple(map(_without_past, parents)), 2
        self.nodes[key] = node
        return node


def _without_past(node: TensorNode) -> TensorNode:
    return TensorNode(
        UNSEEN, node.site, node.shape, node.dtype, state=node.state, anchor=node.anchor
    )
