"""Call the user's function again and again, each time from the same state."""

import random
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tdtutor.checks.batch.inputs import Inputs
from tdtutor.checks.batch.results import TOLERANCE, TOLERANCES, Results, named_tensors
from tdtutor.checks.batch.tracing import Call, Calls, Trace
from tdtutor.checks.batch.undoing import Journal, tensors_in, writes_in_place
from tdtutor.checks.seeding import accelerator_states, reseed
from tdtutor.errors import UserError
from tdtutor.trace.interception import Interception

_TAKE_DROPOUT = {"scaled_dot_product_attention", "multi_head_attention_forward"}
_TAKE_DROPOUT |= {"lstm", "gru", "rnn_tanh", "rnn_relu"}
# These draw until a value is accepted, so one row's data shifts the next row's numbers.
_REJECTION_SAMPLERS = {"_standard_gamma", "_sample_dirichlet", "poisson", "binomial"}


class Caller:
    """Runs the function with dropout off and meant mixing held still, and undoes its writes."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.calls = 0
        self.tolerance = TOLERANCE
        self.is_random = False
        self.draws_depend_on_data = False
        self.saw_dropout = False
        self.saw_batch_norm = False
        self.held: dict[Call, Tensor] = {}  # statistics of the whole batch, to use in every run
        self._journal = Journal()
        self._trace: Trace | None = None
        self._calls = Calls(sys._getframe())

    def first_call(self, inputs: Inputs) -> Results:
        """The function's own errors pass, since they have nothing to do with the check."""
        reseed()
        before = _random_states()
        results = self._call(inputs)
        self.is_random |= before != _random_states()
        return results

    def attempt(self, inputs: Inputs) -> Results | Exception:
        """Sound code may well refuse a batch of one row, so an error is no finding."""
        try:
            return self._call(inputs)
        except UserError:
            raise
        except Exception as error:
            return error.with_traceback(None)

    def traced(self, inputs: Inputs) -> Trace:
        trace = self._trace = Trace()
        self.attempt(inputs)
        self._trace = None
        return trace

    def _call(self, inputs: Inputs) -> Results:
        self.calls += 1
        self._calls = Calls(sys._getframe())
        if self.is_random:
            reseed()
        with self._journal.undone_after(self.function):
            with Interception(self._make):
                returned = self.function(*inputs)
            results = dict(named_tensors(returned))
            if trace := self._trace:
                makers = {name: trace.maker_of(tensor) for name, tensor in results.items()}
                trace.results = {name: step for name, step in makers.items() if step}
            return {name: each.detach().to("cpu", copy=True) for name, each in results.items()}

    def _make(self, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = getattr(call, "__name__", "")
        if name == "__get__":
            name = getattr(call.__self__, "__name__", name)  # type: ignore[attr-defined]
        elif name == "batch_norm" and kwargs.get("training"):
            args, kwargs = _with_running_statistics(args), kwargs | {"training": False}
            self.saw_batch_norm = True
        elif "dropout" in name or name in _TAKE_DROPOUT:
            args, kwargs = self._without_dropout(args, kwargs)
        self.draws_depend_on_data |= name in _REJECTION_SAMPLERS
        self.is_random |= kwargs.get("generator") is not None
        self._journal.before(call, name, args, kwargs)
        result = call(*args, **kwargs)
        if isinstance(result, Tensor) and result.dtype in TOLERANCES:
            self.tolerance = max(self.tolerance, TOLERANCES[result.dtype])
        if self._trace or self.held:
            self._note(name, (*args, *kwargs.values()), result)
        return result

    def _note(self, name: str, args: tuple[Any, ...], result: Any) -> None:
        operands = list(tensors_in(args))
        if "empty" in name and isinstance(result, Tensor):
            result.data.zero_()  # What was left in the memory would look like a difference.
        for tensor in operands[:1] if writes_in_place(name) else tensors_in(result):
            call, frame = self._calls.next(name, sys._getframe(3))
            if call in self.held and tensor.numel() == 1:
                tensor.data.copy_(self.held[call].reshape(tensor.shape))
            if self._trace:
                self._trace.add(call, frame, operands, tensor)

    def _without_dropout(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        # In each of these functions the rate is the only float among the positional arguments.
        rates = [each for each in args if type(each) is float]
        named = {key: 0.0 for key in ("p", "dropout_p") if key in kwargs}
        if any([*rates, *(kwargs[key] for key in named)]):
            self.saw_dropout |= kwargs.get("training", True)
        return tuple(0.0 if type(each) is float else each for each in args), kwargs | named


def _with_running_statistics(args: tuple[Any, ...]) -> tuple[Any, ...]:
    values, mean, variance, *rest = args
    if mean is None:
        mean, variance = values.new_zeros(values.shape[1]), values.new_ones(values.shape[1])
    return values, mean, variance, *rest


def _random_states() -> list[object]:
    states = [torch.get_rng_state(), *accelerator_states().values()]
    numpy_state = np.random.get_state(legacy=True)
    return [
        random.getstate(),
        numpy_state[1].tobytes(),
        numpy_state[2:],
        *(state.numpy().tobytes() for state in states),
    ]
