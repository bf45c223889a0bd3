"""Find out why one of torch's own kernels refused its operands, by trying it on stand-ins.

If it takes the same operands in another dtype, the dtype was the cause. This covers every kernel
with no list of them, and no reading of its message. The user's tensors are never handed over.
"""

import sys
from collections.abc import Iterator
from math import inf, prod
from typing import Any

from tdtutor.diagnosis import costs, values
from tdtutor.diagnosis.costs import MOST_ELEMENTS, PYTHON_STEP, TooCostly, is_inert
from tdtutor.diagnosis.operations import Operand, Operation
from tdtutor.diagnosis.stand_ins import Scale
from tdtutor.diagnosis.values import is_a, is_array, is_tensor

Changes = dict[Operand, Any]

# These touch a device, a file or the graph, or may allocate without bound.
_NEVER_TRIED = frozenset(
    {"to", "cuda", "xpu", "type", "pin_memory", "is_pinned", "numpy", "from_file", "set_"}
    | {"repeat", "tile", "repeat_interleave", "resize_", "resize", "retain_grad", "bincount"}
)
_MOST_COPIED = 100_000
_MOST_MADE = 10 * MOST_ELEMENTS


def can_try(operation: Operation) -> bool:
    function, given = operation.function, [operand.value for operand in operation.everything]
    if not any(map(_has_tensor, given)) or not is_inert(given, inf):
        return False
    if operation.name in _NEVER_TRIED or operation.name.startswith("set_"):
        return False
    if "device" in operation.keywords:
        return False
    if is_a(function, "method_descriptor"):
        return values.package_of(function.__objclass__) == "torch"
    if is_a(function, "function"):
        return function.__module__ == "torch.nn.functional"
    is_compiled = is_a(function, "builtin_function_or_method")
    return is_compiled and values.package_of(function) in ("torch", "_operator")


def _has_tensor(value: Any) -> bool:
    return is_tensor(value) or any(map(is_tensor, values.items_of(value) or ()))


class Trial:
    """An operation on the user's values or, where those are large, on a small model of them."""

    def __init__(self, operation: Operation) -> None:
        self.operation = operation
        self.given: Changes = {each: each.value for each in operation.everything}
        everything = list(self.given.values())
        sizes = sorted(costs.size_of(each) for each in costs.parts_of(everything) if is_array(each))
        # A kernel's result may be as large as the product of two operands.
        is_large = sum(sizes) > _MOST_COPIED or prod(sizes[-2:]) > _MOST_MADE
        self.scale = Scale(everything) if is_large else None
        if self.scale:
            self.given = {each: self.scale.shrink(held) for each, held in self.given.items()}

    def succeeds(self, changes: Changes | None = None) -> bool:
        """Whether the operation runs on CPU copies of its operands, with some of them replaced."""
        torch, operation, given = sys.modules["torch"], self.operation, self.given | (changes or {})
        self._pay_for(list(given.values()))
        random_state = torch.get_rng_state()
        try:
            given = {each: _copy(held) for each, held in given.items()}
            keywords = {name: given[each] for name, each in operation.keywords.items()}
            operation.function(*(given[each] for each in operation.operands), **keywords)
        except Exception:
            return False
        finally:
            torch.set_rng_state(random_state)
        return True

    def _pay_for(self, given: list[Any]) -> None:
        size = sum(costs.size_of(each) for each in costs.parts_of(given) if is_array(each))
        most = max(size, costs.cost_of(self.operation.name, given))
        if values.package_of(self.operation.function) != "_operator":
            # Any whole number may be a size, as in `pad` or `interpolate`.
            whole = (each for each in costs.parts_of(given) if type(each) is int and each > 8)
            most = max(most, size * prod(whole))
        if size > MOST_ELEMENTS or most > _MOST_MADE:
            raise TooCostly
        costs.spend(20 * PYTHON_STEP + size)


def _copy(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_copy, value))
    if is_a(value, "ndarray"):
        return value.copy()
    if not is_tensor(value):
        return value
    if value.is_meta:
        return sys.modules["torch"].zeros(value.shape, dtype=value.dtype, device="cpu")
    return value.detach().to("cpu", copy=True)


def working_cast(trial: Trial) -> tuple[list[Operand], str] | None:
    """The operands to cast, and the dtype, that make the operation run."""
    operation = trial.operation
    if trial.succeeds({each: _ones(held) for each, held in trial.given.items()}):
        return None  # the values were the cause, as in a whole division by zero
    tensors = [each for each in operation.everything if _has_tensor(each.value)]
    # Data bends to the model, and other dtypes bend to torch's defaults.
    tensors.sort(key=lambda each: is_a(each.value, "Parameter"))
    present = [values.dtype_of(each.value) for each in tensors if is_tensor(each.value)]
    groups = [[each] for each in tensors if not is_a(each.value, "Parameter")]
    groups.append([each for each in tensors if not is_a(each.value, "Parameter")])
    usual = ["int64", "bool"] if operation.name == "getitem" else ["float32", "int64", "bool"]
    if operation.name in ("invert", "and", "or", "xor"):
        usual = ["bool"]
    for dtype in dict.fromkeys([*usual, *present]):
        for group in groups:
            changed = [each for each in group if values.dtype_of(each.value) != dtype]
            if changed and trial.succeeds({e: _cast(trial.given[e], dtype) for e in changed}):
                return changed, dtype
    return None


def _ones(value: Any) -> Any:
    if type(value) in (int, float):
        return type(value)(1)
    return _copy(value).fill_(1) if is_tensor(value) else value


def _cast(value: Any, dtype: str) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_cast(item, dtype) for item in value)
    if not is_tensor(value):
        return value
    return _copy(value).to(getattr(sys.modules["torch"], dtype))


def working_conversion(trial: Trial) -> Operand | None:
    """The array or list that makes the operation run once it is a tensor."""
    torch = sys.modules["torch"]
    for operand in trial.given:
        if is_a(operand.value, "ndarray", "list") and not _has_tensor(operand.value):
            for dtype in (None, torch.float32):
                try:
                    tensor = torch.tensor(trial.given[operand], dtype=dtype)
                except (TypeError, ValueError):
                    continue
                if trial.succeeds({operand: tensor}):
                    return operand
    return None


def working_shape(trial: Trial) -> tuple[Operand, values.Shape] | None:
    """An operand, and a shape close to its own, that make the operation run."""
    tensors = {each: held for each, held in trial.given.items() if is_tensor(held)}
    for operand, tensor in tensors.items():
        if is_a(operand.value, "Parameter"):
            continue
        others = [tuple(held.shape) for each, held in tensors.items() if each is not operand]
        zero = sys.modules["torch"].zeros((), dtype=tensor.dtype, device="cpu")
        # Zeros of the old shape must still fail, or the values were the cause.
        if trial.succeeds({operand: zero.expand(tensor.shape)}):
            continue
        for shape in _nearby_shapes(tuple(tensor.shape), others):
            if trial.succeeds({operand: zero.expand(shape)}):
                return operand, trial.scale.grow(shape) if trial.scale else shape
    return None


def _nearby_shapes(shape: values.Shape, others: list[values.Shape]) -> Iterator[values.Shape]:
    yield (*shape, 1)
    yield (1, *shape)
    yield tuple(size for size in shape if size != 1)
    yield tuple(size or 1 for size in shape)
    for other in others:
        yield other
        yield other[:1] + shape[1:]
    yield shape[:-1]
    yield shape[1:]
