"""What an exercise's `check` is written with: `case`, `same`, `unchanged` and `hints`."""

import copy
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from tdtutor.layout.describing import family_of
from tdtutor.layout.summaries import bounded, literal_of
from tdtutor.render.outcomes import without_digests
from tdtutor.render.plain import shape_text

TOLERANCE = 1e-5


class WrongAnswer(AssertionError):
    """Raise it in a check to refuse an answer. The learner reads the message, with no traceback.

    `same` and `unchanged` raise it, so a check can catch it and say something more helpful.
    """


@dataclass
class Trial:
    """How far one run of a check has come."""

    passed: int = 0
    label: str = ""
    inputs: tuple[tuple[str, str], ...] = ()
    hints: tuple[str, ...] = ()
    labels: list[str] = field(default_factory=list)  # of every case so far


current_trial: ContextVar[Trial] = ContextVar("trial")


@contextmanager
def case(label: str, /, **inputs: object) -> Iterator[None]:
    """Name the input being tried. A failure inside is shown with the label and `inputs`."""
    trial = current_trial.get(Trial())
    # Before the answer runs, since it may change them.
    trial.inputs = tuple((name, _shown(value)) for name, value in inputs.items())
    trial.label = label
    trial.labels.append(label)
    yield
    trial.passed += 1
    trial.label, trial.inputs = "", ()


@contextmanager
def hints(first: str, /, *later: str) -> Iterator[None]:
    """If the code inside fails, the learner gets these hints in place of the file's `HINTS`."""
    trial = current_trial.get(Trial())
    outer, trial.hints = trial.hints, (first, *later)
    yield
    trial.hints = outer


@contextmanager
def unchanged(**inputs: object) -> Iterator[None]:
    """Fail if the code inside changes these values."""
    before = copy.deepcopy(inputs)
    yield
    for name, value in inputs.items():
        try:
            same(value, before[name], name, tolerance=0)
        except WrongAnswer as change:
            raise WrongAnswer(f"Your code changed its input `{name}`. {change}") from None


def same(actual: Any, expected: Any, name: str = "result", tolerance: float = TOLERANCE) -> None:
    """Require the same kind, keys, batch size, shape, dtype and values. Nothing broadcasts."""
    wanted, got = _kind(expected), _kind(actual)
    if wanted != got:
        raise WrongAnswer(f"`{name}` is {got}, but should be {wanted}.")
    family = family_of(expected)
    if wanted in ("a tensor", "a numpy array"):
        return _same_numbers(actual, expected, name, tolerance)
    if hasattr(expected, "batch_size") and actual.batch_size != expected.batch_size:
        sizes = shape_text(actual.batch_size), shape_text(expected.batch_size)
        raise WrongAnswer(f"`{name}` has batch_size {sizes[0]}, but should have {sizes[1]}.")
    if family == "non_tensor":
        return same(actual.tolist(), expected.tolist(), name, tolerance)
    if family in ("lazy", "tensor"):
        return _same_items(actual.unbind(0), expected.unbind(0), name, tolerance)
    if family == "sequence":
        return _same_items(actual, expected, name, tolerance)
    if family in ("tensordict", "tensorclass") or isinstance(expected, Mapping):
        return _same_entries(dict(actual.items()), dict(expected.items()), name, tolerance)
    if isinstance(expected, float):
        close = math.isclose(actual, expected, rel_tol=tolerance, abs_tol=tolerance)
        if close or (math.isnan(actual) and math.isnan(expected)):
            return None
    elif actual == expected:
        return None
    raise _other_values(name, actual, expected)


def _kind(value: Any) -> str:
    family = family_of(value)
    if family == "tensor":
        return "a nested tensor" if value.is_nested else "a tensor"
    if isinstance(value, bool):
        return "a bool"
    if isinstance(value, Real):
        return "a Python number"
    names = {
        "array": "a numpy array",
        "non_tensor": "non-tensor data",
        "lazy": "a lazy stack",
        "tensordict": "a TensorDict",
        "dict": "a dict",
        "sequence": "a list or tuple",
    }
    return "None" if value is None else names.get(family, f"a {type(value).__name__}")


def _same_items(actual: Any, expected: Any, name: str, tolerance: float) -> None:
    if len(actual) != len(expected):
        raise WrongAnswer(f"`{name}` has {len(actual)} items, but should have {len(expected)}.")
    for index, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        same(got, wanted, f"{name}[{index}]", tolerance)


def _same_entries(actual: dict, expected: dict, name: str, tolerance: float) -> None:
    if missing := sorted(expected.keys() - actual.keys(), key=str):
        raise WrongAnswer(f"`{name}` lacks the key {missing[0]!r}.")
    if extra := sorted(actual.keys() - expected.keys(), key=str):
        raise WrongAnswer(f"`{name}` has the key {extra[0]!r}, which it should not have.")
    for key in sorted(expected, key=str):
        same(actual[key], expected[key], f"{name}[{key!r}]", tolerance)


def _same_numbers(actual: Any, expected: Any, name: str, tolerance: float) -> None:
    import numpy as np

    if tuple(actual.shape) != tuple(expected.shape):
        shapes = shape_text(actual.shape), shape_text(expected.shape)
        raise WrongAnswer(f"`{name}` has shape {shapes[0]}, but should have {shapes[1]}.")
    if actual.dtype != expected.dtype:
        dtypes = [str(value.dtype).removeprefix("torch.") for value in (actual, expected)]
        raise WrongAnswer(f"`{name}` has dtype {dtypes[0]}, but should have {dtypes[1]}.")
    got, wanted = np.array(actual.tolist()), np.array(expected.tolist())
    if wanted.dtype.kind in "fc":
        agree = np.isclose(got, wanted, rtol=tolerance, atol=tolerance, equal_nan=True)
    else:
        agree = got == wanted
    if np.all(agree):
        return
    if wanted.size <= 24:
        raise _other_values(name, got.tolist(), wanted.tolist())
    at = tuple(int(index) for index in np.argwhere(~agree)[0])
    raise _other_values(f"{name}{list(at)}", got[at].item(), wanted[at].item())


def _shown(value: object) -> str:
    return without_digests(literal_of(value))


def _other_values(name: str, actual: object, expected: object) -> WrongAnswer:
    got, wanted = _shown(actual), _shown(expected)
    if got == wanted:  # they differ past the digits that a summary keeps
        got, wanted = bounded(repr(actual)), bounded(repr(expected))
    return WrongAnswer(f"`{name}` has the wrong values.\nyours:    {got}\nexpected: {wanted}")
