"""Every torch call of one run, and the lines where two runs show a leak."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor

from tdtutor.checks.batch.results import differing
from tdtutor.records import SourceLine
from tdtutor.trace.frames import is_user_code, line_in

MOST_STEPS = 20_000
MOST_ELEMENTS = 50_000_000

REARRANGING = {"view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "cat", "stack"}
REARRANGING |= {"repeat", "tile", "repeat_interleave", "roll", "flip", "chunk", "split", "sort"}
REARRANGING |= {"index_select", "masked_select", "masked_scatter", "take", "getitem", "gather"}

_CENTRING = {"sub", "add", "mul", "pow", "square"}

Call = tuple[str, CodeType, int, int]  # name, code, instruction, and which time


@dataclass(eq=False)
class Step:
    """One tensor that a torch call made."""

    call: Call
    line: SourceLine | None
    parents: list["Step"]
    input_shapes: list[tuple[int, ...]]
    value: Tensor | None

    @property
    def name(self) -> str:
        return self.call[0]

    @property
    def is_recurrent(self) -> bool:
        return self.name.startswith(("lstm", "gru", "rnn_"))


class Calls:
    """Names each call so that the same one can be found in another run."""

    def __init__(self, outermost: FrameType) -> None:
        self._outermost = outermost
        self._times: Counter[tuple[str, CodeType, int]] = Counter()

    def next(self, name: str, caller: FrameType) -> tuple[Call, FrameType | None]:
        """The call's name, and the user's frame that it came from, if it came from one."""
        site = name.strip("_"), caller.f_code, caller.f_lasti
        self._times[site] += 1
        frame: FrameType | None = caller
        while frame and not is_user_code(frame.f_code.co_filename):
            frame = None if frame is self._outermost else frame.f_back
        return (*site, self._times[site]), frame


class Trace:
    def __init__(self) -> None:
        self.steps: dict[Call, Step] = {}
        self.results: dict[str, Step] = {}
        self._made: dict[int, tuple[Tensor, Step]] = {}  # holding the tensor keeps its id its own
        self._elements = 0

    def add(
        self, call: Call, frame: FrameType | None, operands: list[Tensor], made: Tensor
    ) -> None:
        if len(self.steps) >= MOST_STEPS or any(each.is_nested for each in (made, *operands)):
            return
        line = None
        if frame:
            line = line_in(frame.f_code, frame.f_lineno)
        parents = [step for operand in operands if (step := self.maker_of(operand))]
        shapes = [tuple(operand.shape) for operand in operands[:2] or [made]]
        self.steps[call] = Step(call, line, parents, shapes, self._copy(made))
        self._made[id(made)] = made, self.steps[call]

    def maker_of(self, tensor: Any) -> Step | None:
        return self._made[id(tensor)][1] if id(tensor) in self._made else None

    def behind(self, result: str) -> list[Step]:
        """What a result was made from, in order; all steps if it left torch on the way."""
        if result not in self.results:
            return list(self.steps.values())
        wanted = set(reachable([self.results[result]]))
        return [step for step in self.steps.values() if step in wanted]

    def _copy(self, tensor: Tensor) -> Tensor | None:
        self._elements += tensor.numel()
        if self._elements <= MOST_ELEMENTS and tensor.layout == torch.strided:
            with suppress(RuntimeError):  # under vmap there is no data to keep
                tensor.data_ptr()
                return tensor.detach().to("cpu", copy=True)
        return None


def reachable(last: Iterable[Step], through: Callable[[Step], bool] | None = None) -> list[Step]:
    """These steps and what they were made from, nearest first."""
    found = list(last)
    seen = set(found)
    for step in found:
        for parent in step.parents:
            if parent not in seen and (through is None or through(parent)):
                seen.add(parent)
                found.append(parent)
    return found


def moved_in(step: Step, other: Trace, tolerance: float) -> Tensor:
    """Which elements of a step are different in the other run. None are, if it cannot be told."""
    twin = other.steps.get(step.call)
    if step.value is None or not twin or twin.value is None or twin.value.shape != step.value.shape:
        return torch.tensor(False)
    return differing(step.value, twin.value, tolerance)


def standardising(trace: Trace, real: Tensor) -> dict[Call, Tensor]:
    """The statistics behind any tensor that was scaled to mean 0 and deviation 1 as a whole."""
    statistics: dict[Call, Any] = {}
    for step in trace.steps.values():
        if (
            step.name in ("div", "truediv", "mul")
            and any(map(_is_one_number, step.parents))
            and _is_standard(step.value, real)
        ):
            # Only those of the scaled tensor: a statistic further back is another matter.
            centring = reachable(
                [step], lambda each: each.name in _CENTRING or _is_one_number(each)
            )
            statistics |= {each.call: each.value for each in centring if _is_one_number(each)}
    return statistics


def _is_one_number(step: Step) -> bool:
    return step.value is not None and step.value.numel() == 1


def _is_standard(value: Tensor | None, real: Tensor) -> bool:
    if value is None or not value.is_floating_point() or value.numel() < 2:
        return False
    samples = [value.flatten()]
    for cells in (real, real.T):
        if value.shape[:2] == cells.shape:
            samples.append(value[cells].flatten())
    return any(
        sample.mean().abs() < 1e-3 and (sample.std(correction=correction) - 1).abs() < 1e-2
        for sample in (each.double() for each in samples if len(each) > 1)
        for correction in (0, 1)
    )
