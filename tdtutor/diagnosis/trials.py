"""Find out why one of torch's own kernels refused its operands, by trying it on stand-ins.

If it takes the same operands in another dtype, the dtype was the cause. This covers every kernel
with no list of them, and no reading of its message. The user's tensors are never handed over.
"""

import sys
from collections.abc import Iterator
from typing import Any

from tdtutor.diagnosis import values
from tdtutor.diagnosis.evaluating import is_inert
from tdtutor.diagnosis.operations import Operand, Operation
from tdtutor.diagnosis.values import is_a, is_tensor

Changes = dict[Operand, Any]

# These touch a device, a file or the graph, or may allocate without bound.
_NEVER_TRIED = frozenset(
    {"to", "cuda", "xpu", "type", "pin_memory", "is_pinned", "numpy", "from_file", "set_"}
    | {"repeat", "tile", "repeat_interleave", "resize_", "resize", "retain_grad"}
)


def can_try(operation: Operation) -> bool:
    function, given = operation.function, [operand.value for operand in operation.everything]
    if not any(map(_has_tensor, given)) or not all(map(is_inert, given)):
        return False
    if operation.name in _NEVER_TRIED or "device" in operation.keywords:
        return False
    if is_a(function, "method_descriptor"):
        return values.package_of(function.__objclass__) == "torch"
    if is_a(function, "function"):
        return function.__module__ == "torch.nn.functional"
    is_compiled = is_a(function, "builtin_function_or_method")
    return is_compiled and values.package_of(function) in ("torch", "_operator")


def _has_tensor(value: Any) -> bool:
    return is_tensor(value) or any(map(is_tensor, values.items_of(value) or ()))


def succeeds(operation: Operation, changes: Changes | None = None) -> bool:
    """Whether the operation runs on CPU copies of its operands, with some of them replaced."""
    torch, changes = sys.modules["torch"], changes or {}
    random_state = torch.get_rng_state()
    try:
        given = {each: _copy(changes.get(each, each.value)) for each in operation.everything}
        keywords = {name: given[each] for name, each in operation.keywords.items()}
        operation.function(*(given[each] for each in operation.operands), **keywords)
    except Exception:
        return False
    finally:
        torch.set_rng_state(random_state)
    return True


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


def working_cast(operation: Operation) -> tuple[list[Operand], str] | None:
    """The operands to cast, and the dtype, that make the operation run."""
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
            if changed and succeeds(operation, {e: _cast(e.value, dtype) for e in changed}):
                return changed, dtype
    return None


def _cast(value: Any, dtype: str) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_cast(item, dtype) for item in value)
    if not is_tensor(value):
        return value
    return _copy(value).to(getattr(sys.modules["torch"], dtype))


def working_conversion(operation: Operation) -> Operand | None:
    """The array or list that makes the operation run once it is a tensor."""
    torch = sys.modules["torch"]
    for operand in operation.everything:
        if is_a(operand.value, "ndarray", "list") and not _has_tensor(operand.value):
            for dtype in (None, torch.float32):
                try:
                    tensor = torch.tensor(operand.value, dtype=dtype)
                except (TypeError, ValueError):
                    continue
                if succeeds(operation, {operand: tensor}):
                    return operand
    return None


def working_shape(operation: Operation) -> tuple[Operand, values.Shape] | None:
    """An operand, and a shape close to its own, that make the operation run."""
    tensors = [each for each in operation.everything if is_tensor(each.value)]
    for operand in tensors:
        if is_a(operand.value, "Parameter"):
            continue
        others = [values.shape_of(each.value) or () for each in tensors if each is not operand]
        for shape in _nearby_shapes(values.shape_of(operand.value) or (), others):
            zeros = sys.modules["torch"].zeros(shape, dtype=operand.value.dtype, device="cpu")
            same = zeros.new_zeros(operand.value.shape)
            # Zeros of the old shape must still fail, or the values were the cause.
            if succeeds(operation, {operand: zeros}) and not succeeds(operation, {operand: same}):
                return operand, shape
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
