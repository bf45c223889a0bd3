"""Run one pure function of torch or numpy again: on the real values if small, else on stand-ins."""

import sys
from collections.abc import Callable
from math import inf, prod
from typing import Any

from tdtutor.diagnosis import costs, values
from tdtutor.diagnosis.costs import MOST_ELEMENTS, PYTHON_STEP, TooCostly, is_inert, spend
from tdtutor.diagnosis.stand_ins import Scale, hollow, indexed_shape
from tdtutor.diagnosis.values import UNKNOWN, is_a, is_array, is_tensor, shape_of

_PURE_NAMES = """
    abs all any arange argmax argmin argsort array as_tensor asarray astype bmm bool cat chunk clamp
    clip clone concat concatenate contiguous copy cos cpu cumsum detach dim double exp expand
    expand_as expand_dims eye flatten flip float from_numpy full full_like gather half int item
    linspace log log_softmax logical_not long masked_fill matmul max maximum mean min minimum mm
    movedim new_ones new_zeros nonzero norm numel numpy one_hot ones ones_like permute pow relu
    repeat repeat_interleave reshape sigmoid sin size softmax split sqrt square squeeze stack std
    sum t tanh tensor to tolist transpose type unbind unflatten unsqueeze var view view_as where
    zeros zeros_like
"""
_PURE = frozenset(_PURE_NAMES.split())
# Zeros stand in for what is drawn at random, or left unset: only the layout matters.
_ZERO_FILLED = {"rand": "zeros", "randn": "zeros", "empty": "zeros"}
_ZERO_FILLED |= {f"{name}_like": "zeros_like" for name in _ZERO_FILLED}
_SIZE_POSITIONS = {"random": 0, "standard_normal": 0}
_SIZE_POSITIONS |= dict.fromkeys(("normal", "uniform", "randint", "integers"), 2)
# The sizes of these results are not those of the operands, so a small model cannot give them.
_UNSCALED_NAMES = """
    arange array asarray cat concat concatenate cumsum flatten linspace nonzero one_hot repeat
    repeat_interleave reshape stack
"""
_UNSCALED = frozenset(_UNSCALED_NAMES.split())


def is_numeric_module(module: Any) -> bool:
    return any(module is sys.modules.get(n) for n in ("torch", "torch.nn.functional", "numpy"))


def call_library(owner: Any, name: str, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    """A function of one of those modules, or a method of an array."""
    if is_a(owner, "module"):
        if name in ("randint", "randperm"):
            arguments, keywords = [keywords.get("size", arguments[-1])], {"dtype": owner.int64}
            name = "zeros"
            if prod(values.sizes_in(arguments) or ()) == 1:
                return UNKNOWN  # one random number may go on to serve as a size
        name = _ZERO_FILLED.get(name, name)
    elif name in values.state_of(owner) or not is_inert(owner, inf):
        return UNKNOWN
    is_in_place = keywords.keys() & {"out", "inplace"} or (name == "relu" and arguments[1:])
    if name not in _PURE or is_in_place:
        return UNKNOWN
    if is_a(owner, "ndarray") or owner is sys.modules.get("numpy"):
        arguments = [_read_only(each) for each in arguments]  # numpy takes `out` by position too
    if is_array(owner):
        return apply(name, getattr(type(owner), name), [owner, *arguments], keywords)
    return apply(name, getattr(owner, name), arguments, keywords)


def numpy_draw(name: str, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    """Zeros in the layout of a draw from `numpy.random` or from one of its generators."""
    size = arguments
    if name not in ("rand", "randn"):
        position = _SIZE_POSITIONS[name]
        size = [keywords["size"] if "size" in keywords else arguments[position]]
    dtype = keywords.get("dtype", "int64" if name in ("randint", "integers") else "float64")
    shape = values.sizes_in(size)
    if not shape or prod(shape) == 1:
        return UNKNOWN
    return call_library(sys.modules["numpy"], "zeros", [shape], {"dtype": dtype})


def _read_only(value: Any) -> Any:
    if is_a(value, "ndarray") and is_inert(value, inf):
        value = value.view()
        value.flags.writeable = False
    return value


def apply(
    name: str, function: Callable[..., Any], arguments: list[Any], keywords: dict[str, Any]
) -> Any:
    given = [*arguments, *keywords.values()]
    spend(PYTHON_STEP + 100 * sum(len(each) for each in given if type(each) in (list, tuple)))
    if not is_inert(given, inf):
        return UNKNOWN
    if (cost := costs.cost_of(name, given)) <= MOST_ELEMENTS:
        spend(int(cost))
        return function(*arguments, **keywords)
    if name == "reshape" or (name == "flatten" and is_tensor(given[0])):
        return function(hollow(given[0], shape_of(given[0]) or ()), *arguments[1:], **keywords)
    if name in _UNSCALED:
        raise TooCostly
    sizes = [each for each in costs.parts_of(given) if type(each) is int and name in costs.FILLS]
    scale = Scale(given, sizes)
    if costs.cost_of(name, scale.shrink(given)) > MOST_ELEMENTS:
        raise TooCostly
    options = {role: scale.shrink(held) for role, held in keywords.items()}
    model = function(*scale.shrink(arguments), **options)
    if not is_array(model):
        return UNKNOWN
    shape = scale.grow(shape_of(model) or ())
    # A few whole numbers may go on to serve as a size or a mask, where zeros would mislead.
    is_layout_enough = "float" in values.dtype_of(model) or prod(shape) > MOST_ELEMENTS
    return hollow(model, shape) if is_layout_enough else UNKNOWN


def select(array: Any, index: Any) -> Any:
    """`array[index]`. A few rows of a large storage are cheap, and a slice is free."""
    if not is_inert(array, inf) or not is_inert(index):
        return UNKNOWN
    spend(PYTHON_STEP)
    pickers = [p for p in costs.parts_of(index) if is_array(p) or type(p) in (list, range, bool)]
    parts = index if type(index) is tuple else ()
    if pickers or any(type(part) is tuple for part in parts):
        shape = indexed_shape(
            shape_of(array) or (), index, "torch" if is_tensor(array) else "numpy"
        )
        if shape is not None and prod(shape) > MOST_ELEMENTS:
            return hollow(array, shape)
        if shape is None and costs.size_of(array) > MOST_ELEMENTS:
            raise TooCostly
        spend(prod(shape or ()) + sum(map(costs.size_of, pickers)))
    return array[index]
