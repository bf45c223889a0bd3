"""An exception as the rules see it: its frames, and a way to read what their code refers to."""

import ast
from collections.abc import Callable
from copy import copy
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeVar

from tdtutor.adapters.frames import Frame, Stack
from tdtutor.adapters.objects import UNKNOWN
from tdtutor.diagnosis.reading import Reader
from tdtutor.diagnosis.rebinding import rebound_names
from tdtutor.layout.values import dtype_of, is_array, is_tensor, shape_of
from tdtutor.layout.walking import Budget, walk
from tdtutor.records import SourceLine
from tdtutor.trace.calls import TorchCall
from tdtutor.trace.failures import failed_call, graph_of
from tdtutor.trace.frames import chain_of, is_user_entry, source_line, traceback_entries
from tdtutor.trace.graph import CallSite, Graph, TensorNode

# Deep recursion repeats itself, so its middle adds nothing.
_OUTER_FRAMES, _INNER_FRAMES = 40, 80
_MOST_ROUNDS = 50  # of a comprehension, as candidates for the one that failed
_MOST_VISITED = 2_000  # values, in a search for tensors
_THIN_WRAPPERS = ("torch._tensor", "torch.functional", "torch.nn.functional", "torch.nn.utils.rnn")
_Result = TypeVar("_Result")


class Scene(Stack):
    """`recorded_at` is the position of the frame whose torch call `watch` saw fail."""

    def __init__(
        self,
        error: BaseException,
        frames: list[Frame],
        reader: Reader,
        recorded_at: int | None,
        graph: Graph | None,
    ) -> None:
        super().__init__(error, frames)
        self.reader = reader
        self.graph = graph
        self.recorded_caller = None if recorded_at is None else frames[recorded_at]
        self._results: dict[object, Any] = {}

    @cached_property
    def call(self) -> TorchCall | None:
        """The torch call that raised, if `watch` saw it."""
        return failed_call(self.error)

    @property
    def line(self) -> SourceLine:
        return source_line((self.user or self.frames[0]).entry)

    @property
    def is_own_raise(self) -> bool:
        return self.last.is_user and self.last.is_raising

    @property
    def is_direct(self) -> bool:
        """Whether the user's line itself makes the call that failed."""
        return all(frame.module in _THIN_WRAPPERS for frame in self.library)

    @property
    def is_in_framework(self) -> bool:
        """Whether more than torch stands between the user's line and the error."""
        return any(frame.package != "torch" for frame in self.library)

    def node_of(self, value: object) -> TensorNode | None:
        """A tensor's node. For an array, the latest tensor to become one of that layout."""
        if type(value) is TensorNode:
            return value
        if self.graph is None or not is_array(value):
            return None
        layout = shape_of(value), dtype_of(value)
        nodes = [self.graph.node_of(value)] if is_tensor(value) else reversed(self.graph.exported)
        return next((each for each in nodes if each and (each.shape, each.dtype) == layout), None)

    def nodes_in(self, container: object) -> list[TensorNode]:
        held = (value for _, value in walk(container, True, Budget(_MOST_VISITED)))
        return [node for value in held if is_tensor(value) and (node := self.node_of(value))]

    def results_like(self, node: TensorNode) -> list[TensorNode]:
        """All that the call which made this node has made."""
        return self._nodes_by_call.get((node.site, node.name), [])

    @cached_property
    def _nodes_by_call(self) -> dict[tuple[CallSite, str], list[TensorNode]]:
        found: dict[tuple[CallSite, str], list[TensorNode]] = {}
        for node in dict.fromkeys(self.graph.nodes.values()) if self.graph else ():
            found.setdefault((node.site, node.name), []).append(node)
        return found

    @cached_property
    def successes(self) -> list[TensorNode]:
        """What the call that failed made on the earlier occasions when it worked."""
        if not (self.graph and self.user and self.call):
            return []
        made = self.graph.nodes_at(self.user.code, self.user.entry.tb_lasti)
        return [
            each
            for each in made
            if each.name == self.call.name and each.is_direct == self.is_direct
        ]

    @property
    def has_worked(self) -> bool:
        return bool(self.successes)

    def read(self, frame: Frame, node: ast.AST | None) -> Any:
        """What an expression in a frame refers to, or UNKNOWN if it had to be computed."""
        return self.reader.read(node, frame.scope)

    def once(self, work: Callable[["Scene"], _Result]) -> _Result:
        """The result of a search that several rules need."""
        if work not in self._results:
            self._results[work] = work(self)
        return self._results[work]

    @cached_property
    def is_data_error(self) -> bool:
        """Whether the error is of a type that wrong data can cause."""
        if self.raised("NotImplementedError"):  # as torch's kernels do for a dtype that they lack
            return not self.last.is_raising or self.last.module.startswith("torch.nested")
        if type(self.error) is Exception:
            return self.last.package == "torchrl"
        return not self.raised("RecursionError", "OutOfMemoryError") and self.raised(
            "RuntimeError", "ValueError", "TypeError", "LookupError", "AssertionError"
        )

    @property
    def user_files(self) -> list[ast.AST]:
        return list(dict.fromkeys(f.ancestry[0] for f in self.user_frames if f.ancestry))


def last_frame(scene: Scene) -> list[Frame]:
    """The subject of a rule that looks where a library raised."""
    return [scene.last] if scene.last.is_raising and not scene.last.is_user else []


def user_frame(scene: Scene) -> list[Frame]:
    """The subject of a rule that looks where the user's own line failed, with no library below."""
    return [scene.last] if scene.last.is_user and scene.last.node else []


def traced(scene: Scene) -> list[Graph]:
    """The subject of a rule that needs `watch`."""
    return [scene.graph] if scene.graph else []


def scenes_of(error: BaseException) -> list[Scene]:
    """The error and those that caused it. Only `watch` can explain the user's own `raise`."""
    scenes: list[Scene] = []
    above: list[Frame] = []
    later, reader, graph = None, Reader(), graph_of(error)
    for link in chain_of(error):
        own, recorded_at = _frames_of(link)
        if not own:
            continue
        if later is not None and not _explains(link, later, own[0], above):
            break
        caught = (at for at, f in enumerate(above) if f.entry.tb_frame is own[0].entry.tb_frame)
        outer = above[: next(caught, 0)]
        above, later = outer + own, link
        recorded_at = None if recorded_at is None else len(outer) + recorded_at
        if graph or not (own[-1].is_user and own[-1].is_raising):
            for last in _each_round(own[-1], reader, is_recorded=recorded_at is not None):
                scenes.append(Scene(link, [*above[:-1], last], reader, recorded_at, graph))
    return scenes


def _frames_of(error: BaseException) -> tuple[list[Frame], int | None]:
    """The frames as they would be with no torch function mode or subclass in between."""
    entries = list(traceback_entries(error))
    del entries[_OUTER_FRAMES : max(_OUTER_FRAMES, len(entries) - _INNER_FRAMES)]
    frames: list[Frame] = []
    recorded_at = None
    for entry in entries:
        frame = Frame(entry, is_user_entry(entry))
        if frame.name == "handle_torch_function":
            if frames and frames[-1].entry.tb_next is entry:
                frames.pop()  # the function that handed over is entered again below
        elif frame.module.startswith("tdtutor.trace") and frames:
            recorded_at = len(frames) - 1
        elif frame.name != "__torch_function__" and frame.package != "tdtutor":
            # A comprehension has cleared its variables. What goes by their names now is another's.
            targets = (node for loop in _loops_of(frame) for node in ast.walk(loop.target))
            frame.bound = {node.id: UNKNOWN for node in targets if isinstance(node, ast.Name)}
            frame.bound |= dict.fromkeys(rebound_names(frame) if frame.is_user else (), UNKNOWN)
            frames.append(frame)
    return frames, recorded_at if recorded_at in range(len(frames)) else None


def _loops_of(frame: Frame) -> list[ast.comprehension]:
    """The loops of the comprehensions that were running inline, as they do from Python 3.12."""
    if not frame.is_user or frame.name in ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>"):
        return []
    return [
        loop
        for outer, inner in pairwise(frame.ancestry)
        if isinstance(outer, ast.ListComp | ast.DictComp | ast.SetComp)
        if not isinstance(inner, ast.comprehension)
        for loop in outer.generators
    ]


def _each_round(frame: Frame, reader: Reader, is_recorded: bool) -> list[Frame]:
    """Python does not keep which round of a comprehension failed, so each is a candidate."""
    loops = [] if is_recorded else _loops_of(frame)
    rounds = []
    for names in reader.rounds(loops, frame.scope, _MOST_ROUNDS) if loops else ():
        rounds.append(copy(frame))
        rounds[-1].bound = frame.bound | names
    return rounds or [frame]


def _explains(
    earlier: BaseException, later: BaseException, catcher: Frame, later_frames: list[Frame]
) -> bool:
    """A handler that rewords an error is explained by it; one that fails on its own is not."""
    if vars(BaseException)["__cause__"].__get__(later) is earlier:
        return True
    last = later_frames[-1]
    if last.is_user:
        is_hidden = vars(BaseException)["__suppress_context__"].__get__(later)
        return last.is_raising and last.entry.tb_frame is catcher.entry.tb_frame and not is_hidden
    return not catcher.is_user
