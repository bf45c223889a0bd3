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
from tdtutor.trace.frames import chain_of, is_user_entry, traceback_entries

# Deep recursion repeats itself, so its middle adds nothing.
_OUTER_FRAMES, _INNER_FRAMES = 40, 80
_MOST_ROUNDS = 50  # of a comprehension, as candidates for the one that failed
_Result = TypeVar("_Result")


class Scene(Stack):
    """`recorded_at` is the position of the frame whose torch call `watch` saw fail."""

    def __init__(
        self, error: BaseException, frames: list[Frame], reader: Reader, recorded_at: int | None
    ) -> None:
        super().__init__(error, frames)
        self.reader = reader
        self.recorded_caller = None if recorded_at is None else frames[recorded_at]
        self._results: dict[object, Any] = {}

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
    """The site of a rule that looks where a library raised."""
    return [scene.last] if scene.last.is_raising and not scene.last.is_user else []


def user_frame(scene: Scene) -> list[Frame]:
    """The site of a rule that looks where the user's own line failed, with no library below."""
    return [scene.last] if scene.last.is_user and scene.last.node else []


def scenes_of(error: BaseException) -> list[Scene]:
    """The error and those that caused it, without any that the user's own `raise` made."""
    scenes: list[Scene] = []
    above: list[Frame] = []
    later, reader = None, Reader()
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
        if not (own[-1].is_user and own[-1].is_raising):
            for last in _each_round(own[-1], reader, is_recorded=recorded_at is not None):
                scenes.append(Scene(link, [*above[:-1], last], reader, recorded_at))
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
        rounds[-1].bound = names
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
