"""An error that was raised under `watch`, with the recorded tensors that it is about."""

import ast
import re
from collections import defaultdict
from functools import cached_property
from types import FrameType, TracebackType

from torch import stack

from tdtutor.diagnosis.suspects import Suspects
from tdtutor.layout.values import dtype_of, is_tensor, shape_of
from tdtutor.layout.walking import Budget, walk
from tdtutor.records import Finding
from tdtutor.trace import TorchCall, failed_call
from tdtutor.trace.callers import PLUMBING
from tdtutor.trace.frames import chain_of, source_line, texts_of, traceback_entries
from tdtutor.trace.graph import UNSEEN, CallSite, Graph, Shape, TensorNode
from tdtutor.trace.source import expression_at, statement_at, variables_in

_SHAPE = re.compile(r"(?<!\.shape)(?<!\.size)[\[(](-?\d+(?:(?:, ?|x)-?\d+)*),?[\])]")
_MODULE_DUMP = "TensorDictModule failed with operation"  # Its numbers are those of every layer.
_MOST_FRAMES = 5
_MOST_VISITED = 2_000


class Crash:
    def __init__(
        self, error: BaseException, graph: Graph, suspects: Suspects, finding: Finding | None
    ) -> None:
        # What the rules have made of it so far.
        self.rule, self.key = (finding.rule, finding.key) if finding else ("", None)
        self.family = self.rule.partition("/")[0]
        self.error, self.graph, self.suspects = error, graph, suspects
        self._unseen: dict[int, TensorNode] = {}
        self.chain = _causes_of(error)
        self.call: TorchCall | None = next(filter(None, map(failed_call, self.chain)), None)
        # A cause's traceback starts at the frame that caught it, so together they are one stack.
        self.stack = [step for link in self.chain for step in traceback_entries(link)]
        self.user_steps = [step for step in self.stack if graph.is_users(_file_of(step))]
        if self.call and self.call.name == "resize":
            self.call = self._worker_stack() or self.call
        texts = (text for link in self.chain for text in texts_of(link))
        self.message = " ".join(text for text in texts if not text.startswith(_MODULE_DUMP))

    def _worker_stack(self) -> TorchCall | None:
        """A worker's collation makes room for its stack first, and uneven samples fail there."""
        frames = (each for each in self.library if each.f_code.co_name == "collate_tensor_fn")
        return next((TorchCall(stack, (each.f_locals["batch"],), {}) for each in frames), None)

    @cached_property
    def site(self) -> CallSite:
        """The innermost line of the user's. A worker's traceback may have none."""
        step = self._step
        return CallSite(step.tb_frame.f_code, step.tb_lasti, step.tb_lineno, source_line(step).text)

    @property
    def _step(self) -> TracebackType:
        return self.user_steps[-1] if self.user_steps else self.stack[0]

    @cached_property
    def statement(self) -> ast.stmt | None:
        return statement_at(*self.site.place)

    @cached_property
    def expression(self) -> ast.AST | None:
        return expression_at(self.site)

    @cached_property
    def library(self) -> list[FrameType]:
        """The frames below the user's line, innermost first."""
        below = self.stack[self.stack.index(self._step) + 1 :]
        frames = (step.tb_frame for step in reversed(below))
        return [frame for frame in frames if frame.f_code.co_name != "__torch_function__"]

    @property
    def is_direct(self) -> bool:
        """Whether the user's line itself makes the call that failed."""
        return all(frame.f_code.co_filename in PLUMBING for frame in self.library)

    @property
    def is_collating(self) -> bool:
        return any(frame.f_code.co_name == "collate" for frame in self.library)

    def says(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.message, re.IGNORECASE))

    @cached_property
    def quoted_shapes(self) -> list[Shape]:
        return [tuple(map(int, re.findall(r"-?\d+", s))) for s in _SHAPE.findall(self.message)]

    @cached_property
    def operands(self) -> list[TensorNode]:
        """The failed call's tensors, or else those that a rule suspects or the frames hold."""
        if self.call:
            return self.steps_in([*self.call.args, *self.call.kwargs.values()])
        return self.steps_in(list(self.suspects.values)) if self.suspects.values else self.nearby

    @cached_property
    def nearby(self) -> list[TensorNode]:
        """The tensors in the innermost frames, and then those that the user's line reads."""
        frames = self.library[:_MOST_FRAMES]
        values = [value for frame in frames for value in dict(frame.f_locals).values()]
        frame = self._step.tb_frame
        scope = {**frame.f_globals, **frame.f_locals}
        reader = self.statement
        if isinstance(reader, ast.Raise):
            reader = getattr(reader, "parent", None)
        names = [each.id for each in variables_in(reader) if hasattr(each, "id")] if reader else []
        found = self.steps_in(values) + self.steps_in([scope.get(name) for name in names])
        return list(dict.fromkeys(found))

    def steps_in(self, values: list[object]) -> list[TensorNode]:
        """A step for each tensor, in containers too, whether or not it was recorded."""
        held = (value for _, value in walk(values, sequences=True, budget=Budget(_MOST_VISITED)))
        return [self._step_of(value) for value in held if is_tensor(value)]

    def _step_of(self, tensor: object) -> TensorNode:
        step, shape, dtype = self.graph.node_of(tensor), shape_of(tensor) or (), dtype_of(tensor)
        is_filled_since = step is not None and step.shape == (0,) != shape  # as `set_` does
        if step and (step.dtype, len(step.shape)) == (dtype, len(shape)) and not is_filled_since:
            return step
        is_parameter = type(tensor).__name__ == "Parameter"
        unseen = TensorNode(UNSEEN, self.site, shape, dtype, is_parameter=is_parameter)
        return self._unseen.setdefault(id(tensor), unseen)

    @cached_property
    def exported(self) -> TensorNode | None:
        """The latest tensor to become an array with a shape that the error is about."""
        shapes = [*map(shape_of, self.suspects.values), *self.quoted_shapes]
        latest = self.graph.exported
        found = (step for shape in shapes for step in reversed(latest) if step.shape == shape)
        return next(found, None)

    @cached_property
    def _steps_by_call(self) -> dict[tuple[CallSite, str], list[TensorNode]]:
        found = defaultdict(list)
        for step in dict.fromkeys(self.graph.nodes.values()):
            found[step.site, step.name].append(step)
        return found

    def results_like(self, step: TensorNode) -> list[TensorNode]:
        """All that the call which made this step has made."""
        return self._steps_by_call.get((step.site, step.name), [])

    def latest_like(self, step: TensorNode) -> TensorNode | None:
        """The user's latest result that may be this one, which `vmap` gave back with no history."""
        made = (each for each in reversed(self.graph.nodes.values()) if each.is_direct)
        layout = step.shape[1:], step.dtype
        return next((each for each in made if (each.shape, each.dtype) == layout), None)

    def latest_at(self, filename: str, number: int) -> list[TensorNode]:
        """The latest result of each call on a line."""
        calls = self._steps_by_call.items()
        return [made[-1] for (site, _), made in calls if site.place == (filename, number)]

    @cached_property
    def successes(self) -> list[TensorNode]:
        """What the call that failed made on the earlier occasions when it worked."""
        made = self.graph.nodes_at(self._step.tb_frame.f_code, self._step.tb_lasti)
        return [each for each in made if self.call and each.name == self.call.name]


def _file_of(step: TracebackType) -> str:
    return step.tb_frame.f_code.co_filename


def _causes_of(error: BaseException) -> list[BaseException]:
    """The error and those that it rewords. One that a handler made on its own ends the chain."""
    chain = chain_of(error)
    for at, link in enumerate(chain[:-1]):
        if vars(BaseException)["__cause__"].__get__(link) is None:
            last, first = (
                list(traceback_entries(link))[-1:],
                list(traceback_entries(chain[at + 1]))[:1],
            )
            is_reworded = last and first and last[0].tb_frame is first[0].tb_frame
            if not is_reworded or not source_line(last[0]).text.startswith("raise"):
                return chain[: at + 1]
    return chain
