"""Call the user's function: once as it is, followed, and then on parts of the batch."""

import gc
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch

from tdtutor.checks.batch.effects import Effects
from tdtutor.checks.batch.inputs import Batch, Inputs
from tdtutor.checks.batch.results import Results, named_tensors
from tdtutor.checks.follow.results import judge, row_dim_of
from tdtutor.checks.follow.session import Following
from tdtutor.checks.seeding import accelerator_states, reseed
from tdtutor.trace.elements.carrying import quietly
from tdtutor.trace.elements.labels import Labels
from tdtutor.trace.elements.marking import is_dense, leaves
from tdtutor.trace.elements.shadows import storage_id
from tdtutor.trace.graph import Graph
from tdtutor.trace.interception import Interception, unrecorded
from tdtutor.trace.recorder import Recorder

_TAKE_DROPOUT = {"scaled_dot_product_attention", "multi_head_attention_forward"}
_TAKE_DROPOUT |= {"lstm", "gru", "rnn_tanh", "rnn_relu"}


class Seen(NamedTuple):
    """One result of the followed call."""

    shape: tuple[int, ...]
    labels: Labels | None
    row_dim: int | None


class Caller:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.effects = Effects()
        self.calls = 0
        self.is_random = False  # apart from dropout
        self.saw_dropout = False
        self.saw_batch_norm = False

    def followed(self, batch: Batch) -> tuple[Following, dict[str, Seen], Results]:
        """The function's own errors pass, since they have nothing to do with the check."""
        __tracebackhide__ = True
        recorder = Recorder()
        with unrecorded():
            inputs = batch.copy()
        with Following(recorder, is_whole_program=False, is_drawn=True) as following:
            follower = following.follower
            follower.mark(list(leaves(inputs)), batch.said, batch.pieces).doubts_statistics = True
            with self._calling(inputs):
                with Interception(self._as_it_is), recorder, self.effects:
                    returned = self.function(*inputs)
                with quietly():
                    judge(follower, returned)
                    seen, results = _seen(following, returned), _copied(returned)
                del inputs, returned
                # A list or a buffer that has taken in the batch would take in each piece too.
                for is_last_look in (False, True):
                    if not follower.shadows.keys() - self.effects.assigned or self.effects.lasting:
                        break
                    gc.collect()
                    if is_last_look:
                        self.effects.lasting = "keeps some of its data after it returns"
            return following, seen, results

    def attempt(self, inputs: Inputs, recorder: Recorder | None = None) -> Results | Exception:
        """With dropout off and batch norm frozen, so that two calls can be compared."""
        try:
            with unrecorded(), self._calling(inputs):
                before = _random_states()
                with Interception(self._steadily), recorder or nullcontext(), self.effects:
                    returned = self.function(*inputs)
                self.is_random |= before != _random_states()
                with quietly():
                    return _copied(returned)
        except Exception as error:
            return error

    def graph(self, inputs: Inputs) -> Graph:
        recorder = Recorder()
        self.attempt(inputs, recorder)
        return recorder.graph

    def _calling(self, inputs: Inputs) -> AbstractContextManager[None]:
        self.calls += 1
        reseed()
        stack = ExitStack()
        with quietly():
            copies = [leaf.value for leaf in leaves(inputs) if is_dense(leaf.value)]
            stack.enter_context(_eagerly())
            stack.enter_context(self.effects.undone_after(set(map(storage_id, copies))))
        return stack  # type: ignore[return-value]

    def _as_it_is(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        self.effects.before(func, args, kwargs)
        return func(*args, **kwargs)

    def _steadily(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        name = getattr(func, "__name__", "")
        if name == "batch_norm" and kwargs.get("training"):
            args, kwargs = _with_running_statistics(args), kwargs | {"training": False}
            self.saw_batch_norm = True
        elif "dropout" in name or name in _TAKE_DROPOUT:
            args, kwargs = self._without_dropout(args, kwargs)
        self.is_random |= kwargs.get("generator") is not None
        return self._as_it_is(func, args, kwargs)

    def _without_dropout(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        # In each of these functions the rate is the only float among the positional arguments.
        rates = [each for each in args if type(each) is float]
        named = {key: 0.0 for key in ("p", "dropout_p") if key in kwargs}
        if any([*rates, *(kwargs[key] for key in named)]):
            self.saw_dropout |= kwargs.get("training", True)
        return tuple(0.0 if type(each) is float else each for each in args), kwargs | named


def _seen(following: Following, returned: Any) -> dict[str, Seen]:
    seen = {}
    for name, tensor in named_tensors(returned):
        labels, batch = following.follower.labels_of(tensor) or (None, None)
        row_dim = row_dim_of(tensor, labels, batch.pieces) if labels is not None and batch else None
        seen[name] = Seen(tuple(tensor.shape), labels, row_dim)
    return seen


def _copied(returned: Any) -> Results:
    return {name: each.detach().to("cpu", copy=True) for name, each in named_tensors(returned)}


@contextmanager
def _eagerly() -> Iterator[None]:
    """Compiled code runs as written, so that it is followed and no piece is compiled afresh."""
    with (
        torch.compiler.set_stance("force_eager")
        if "torch._dynamo" in sys.modules
        else nullcontext()
    ):
        yield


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
