"""The shape rules of torch's common operations. Each check returns a conflict, or None."""

import ast
import sys
from math import prod
from typing import Any

from tdtutor.diagnosis import values
from tdtutor.diagnosis.arithmetic import (
    broadcast,
    clashing_sizes,
    index_conflict,
    span_of,
)
from tdtutor.diagnosis.conflicts import Conflict, pair_words, shape_in
from tdtutor.diagnosis.operations import Operand, Operation
from tdtutor.diagnosis.stand_ins import indexed_shape
from tdtutor.diagnosis.values import attribute, is_a, is_array, shape_of
from tdtutor.diagnosis.wording import code, count, shape_words
from tdtutor.render.plain import shape_text

_ELEMENTWISE_NAMES = """
    add sub mul div truediv floordiv mod pow and or xor eq ne lt le gt ge where maximum minimum max
    min lerp addcmul addcdiv logical_and logical_or masked_fill clamp isclose allclose copy rsub
    broadcast_tensors broadcast_all mse_loss l1_loss smooth_l1_loss huber_loss kl_div multiply
    subtract divide cosine_similarity pairwise_distance
"""
_ELEMENTWISE = frozenset(_ELEMENTWISE_NAMES.split())
_AXIS_NAMES = """
    sum mean std var max min amax amin argmax argmin softmax log_softmax squeeze size cumsum prod
    logsumexp all any unbind transpose flatten gather select sort argsort unsqueeze
"""
_TAKES_AXIS = frozenset(_AXIS_NAMES.split())
_ALIGN = "Make their axes line up. Broadcasting pairs axes from the right, so `unsqueeze(-1)` may "
_ALIGN += "be missing."


def _arrays(operation: Operation) -> list[Operand]:
    return [
        each
        for each in operation.everything
        if is_array(each.value) and shape_of(each.value) is not None
    ]


def elementwise(operation: Operation) -> Conflict | None:
    name = operation.name.strip("_")
    is_in_place = operation.name.endswith("_") or (name[:1] == "i" and name[1:] in _ELEMENTWISE)
    if name not in _ELEMENTWISE and not (is_in_place and name[1:] in _ELEMENTWISE):
        return None
    arrays = _arrays(operation)
    for at, first in enumerate(arrays):
        for second in arrays[at + 1 :]:
            result = broadcast(shape_in(first), shape_in(second))
            if result is None:
                sizes = clashing_sizes(shape_in(first), shape_in(second))
                cause = pair_words(
                    first, second, f", which do not broadcast: {sizes[0]} meets {sizes[1]}."
                )
                return Conflict(cause, (first, second), _ALIGN, sizes, "silent_broadcast")
            if is_in_place and first is operation.operands[0] and result != shape_in(first):
                ending = f". They broadcast to {shape_text(result)}, which does not fit in place."
                fix = "Give both the same shape, with `squeeze` or `unsqueeze`."
                return Conflict(
                    pair_words(first, second, ending), (first, second), fix, (), "silent_broadcast"
                )
    return None


def matrix_product(operation: Operation) -> Conflict | None:
    if operation.name not in ("matmul", "imatmul", "mm", "bmm", "mv", "dot", "linear"):
        return None
    left, right = operation.operand(0), operation.operand(1)
    ours, theirs = shape_in(left), shape_in(right)
    if not ours or not theirs:
        return None
    if operation.name == "linear":
        if ours[-1] == theirs[-1]:
            return None
        cause = f"{{}} has shape {shape_text(ours)}, but the `Linear` layer takes {theirs[-1]} "
        cause += f"features on the last axis: {{}} has shape {shape_text(theirs)}."
        fix = f"Build it with `in_features={ours[-1]}`, or make its input end in {theirs[-1]}."
        return Conflict(cause, (left, right), fix)
    inner = theirs[-2] if len(theirs) > 1 else theirs[0]
    if ours[-1] != inner:
        cause = pair_words(
            left, right, f". A matrix product needs {ours[-1]} and {inner} to agree."
        )
        return Conflict(
            cause, (left, right), "Transpose or reshape one of them.", (ours[-1], inner)
        )
    if broadcast(ours[:-2], theirs[:-2]) is None or (
        operation.name == "bmm" and ours[0] != theirs[0]
    ):
        cause = pair_words(left, right, ", and their batch axes differ.")
        return Conflict(cause, (left, right), "Give both the same rows.", (ours[0], theirs[0]))
    return None


def reshaping(operation: Operation) -> Conflict | None:
    name, data = operation.name, operation.operand(0)
    if name not in (
        "view",
        "reshape",
        "view_as",
        "reshape_as",
        "expand",
        "expand_as",
        "broadcast_to",
    ):
        return None
    rest = [each.value for each in operation.everything[1:]]
    sizes = shape_of(rest[0]) if name.endswith("_as") else values.sizes_in(rest)
    if not is_array(data.value) or sizes is None:
        return None
    shape, total = shape_in(data), prod(shape_in(data))
    if name.startswith(("expand", "broadcast")):
        kept = tuple(1 if size == -1 else size for size in sizes)
        if (
            broadcast(shape, kept)
            and len(sizes) >= len(shape)
            and (-1 in sizes or broadcast(shape, kept) == kept)
        ):
            return None
        cause = f"{{}} has shape {shape_text(shape)}, which cannot be expanded to {list(sizes)}."
        return Conflict(
            cause,
            (data,),
            "Only axes of size 1 expand: `unsqueeze` one first.",
            clashing_sizes(shape, kept),
        )
    fixed = prod(size for size in sizes if size != -1)
    if total % fixed == 0 and total > 0 if -1 in sizes and fixed else total == fixed:
        if (
            name.startswith("view")
            and values.is_tensor(data.value)
            and not sys.modules["torch"].Tensor.is_contiguous(data.value)
        ):
            cause = (
                f"{{}} of shape {shape_text(shape)} is not contiguous, so it has no such `view`."
            )
            return Conflict(
                cause, (data,), "Use `reshape`, or call `contiguous()` first.", aspect="strides"
            )
        return None
    cause = f"{{}} has shape {shape_text(shape)}, so its {count(total, 'element')} cannot be "
    cause += f"reshaped to {list(sizes)}."
    others = prod(size for size in sizes[1:] if size != -1)
    rows = total // others if -1 not in sizes and others and total % others == 0 else (*shape, 0)[0]
    return Conflict(
        cause, (data,), "Take the sizes from the tensor's own `shape`.", (*sizes[:1], rows)
    )


def indexing(operation: Operation) -> Conflict | None:
    data, index = operation.operand(0), operation.operand(1)
    if operation.name not in ("getitem", "setitem") or not is_array(data.value):
        return None
    shape = shape_in(data)
    if conflict := index_conflict(shape, index.value):
        parts = index.value if type(index.value) is tuple else (index.value,)
        nodes: Any = (
            index.node.elts if isinstance(index.node, ast.Tuple) else [index.node] * len(parts)
        )
        named = [Operand(parts[at], nodes[at], "index") for at in conflict.parts]
        cause = f"{{}} has shape {shape_text(shape)}, but {conflict.words}."
        fix = "Build the index from the tensor's own `shape`."
        if not conflict.parts:
            fix = "Keep the axis that was lost, often to `squeeze()`, or index fewer axes."
        return Conflict(cause, (data, *named), fix, conflict.sizes)
    written, room = operation.operand(2), indexed_shape(shape, index.value)
    if is_array(written.value) and room is not None:
        given = shape_in(written)
        while len(given) > len(room) and given[0] == 1:
            given = given[1:]
        if broadcast(room, given) != room:
            cause = f"{{}} has shape {shape_words(written.value)}, but the part of {{}} that it is "
            cause += f"written to has shape {shape_text(room)}."
            fix = "Select as many elements as the value has, or reshape or pad the value to fit."
            return Conflict(cause, (written, data), fix, clashing_sizes(room, given))
    return None


def lookups(operation: Operation) -> Conflict | None:
    """`gather`, `scatter`, `index_select`, `embedding` and `one_hot`."""
    name = operation.name.rstrip("_")
    if name in ("embedding", "one_hot") and not (
        name == "embedding" and is_a(operation.operand(0).value, "Parameter")
    ):
        index, table = operation.operand(0), operation.operand(1, "num_classes")
        size = table.value if name == "one_hot" else (*shape_in(table), None)[0]
        span = span_of(index.value)
        if span and type(size) is int and size > 0 and not 0 <= span[0] <= span[1] < size:
            cause = f"{{}} runs from {span[0]} to {span[1]}, but {code(name)} has room for "
            cause += f"0 to {size - 1}."
            setting = "num_classes" if name == "one_hot" else "num_embeddings"
            return Conflict(
                cause, (index,), f"Raise {code(setting)}, or renumber.", aspect="values"
            )
    if name not in ("gather", "scatter", "scatter_add", "index_select", "take_along_dim"):
        return None
    data, axis = operation.operand(0, "input"), operation.operand(1, "dim")
    index = operation.operand(2, "index")
    axis, index = (index, axis) if name == "take_along_dim" else (axis, index)
    shape, picks = shape_in(data), shape_in(index)
    if not is_array(data.value) or not is_array(index.value) or type(axis.value) is not int:
        return None
    if name != "index_select" and len(shape) != len(picks):
        cause = pair_words(
            data, index, f", but {code(name)} needs the same number of axes in both."
        )
        fix = "Add the axis to the index with `unsqueeze(-1)`, and `squeeze(-1)` the result."
        return Conflict(cause, (data, index), fix, lesson="silent_broadcast")
    if not -len(shape) <= axis.value < len(shape):
        return None
    for at, (size, wanted) in enumerate(zip(shape, picks, strict=False)):
        if name != "index_select" and wanted > size and at != axis.value % len(shape):
            cause = pair_words(data, index, f", so the index is too long on axis {at}.")
            return Conflict(cause, (data, index), "Give both the same rows.", (wanted, size))
    span = span_of(index.value)
    if span and not 0 <= span[0] <= span[1] < shape[axis.value]:
        cause = f"{{}} runs from {span[0]} to {span[1]}, but {{}} has shape {shape_text(shape)}."
        return Conflict(
            cause, (index, data), "Check `dim`, and the range of the index.", aspect="values"
        )
    return None


def axes(operation: Operation) -> Conflict | None:
    data, name = operation.operand(0), operation.name
    if not is_array(data.value) or shape_of(data.value) is None:
        return None
    shape, lost = shape_in(data), "Keep the axis that was lost, often to `squeeze()` or to an index"
    has = f"{{}} has shape {shape_text(shape)}"
    asked = [operation.operand(1, "dim", "axis").value]
    asked += [operation.operand(2).value] if name in ("transpose", "flatten") else []
    limit = len(shape) + 1 if name == "unsqueeze" else max(len(shape), name != "size")
    for axis in asked if name in _TAKES_AXIS else ():
        if type(axis) is int and not -limit <= axis < limit:
            return Conflict(f"{has}, so {code(name)} finds no axis {axis}.", (data,), f"{lost}.")
    order = values.sizes_in([each.value for each in operation.operands[1:]])
    if name == "permute" and order and len(order) != len(shape):
        return Conflict(f"{has}, but `permute` orders {len(order)} axes.", (data,), f"{lost}.")
    if name in ("len", "iter", "list", "extend", "enumerate", "zip") and not shape:
        return Conflict(f"{has}: it has no axis to count or loop over.", (data,), f"{lost}.")
    is_scalar_needed = (
        name in ("item", "truth", "int", "float", "bool") and len(operation.operands) == 1
    )
    is_scalar_needed = is_scalar_needed and (
        name in ("item", "truth") or is_a(operation.function, "type")
    )
    if name == "backward" and operation.operand(1, "gradient").value is values.UNKNOWN:
        is_scalar_needed = attribute(data.value, "requires_grad") is True
    if is_scalar_needed and (
        prod(shape) != 1 or (is_a(data.value, "ndarray") and shape and name in ("int", "float"))
    ):
        needs = "a condition" if name == "truth" else code(name)
        fix = "Reduce it with `mean`, `any` or `all`, or take one element at a time."
        return Conflict(f"{has}, but {needs} needs a single value.", (data,), fix)
    return None


def portions(operation: Operation) -> Conflict | None:
    """`topk`, `multinomial` and `split`, when they ask for more or less than an axis holds."""
    data, name = operation.operand(0), operation.name
    shape = shape_in(data) if is_array(data.value) else ()
    has = f"{{}} has shape {shape_text(shape)}"
    wanted = operation.operand(1, "k", "num_samples").value
    axis = operation.operand(2, "dim").value if name == "topk" else -1
    if name in ("topk", "multinomial") and type(wanted) is int and shape:
        size = shape[axis if type(axis) is int else -1]
        if wanted > size and operation.operand(2, "replacement").value is not True:
            cause = f"{has}, but {code(name)} asks for {wanted} from an axis of {size}."
            return Conflict(cause, (data,), "Ask for no more than the axis holds.", (wanted, size))
    if name == "split" and type(wanted) in (list, tuple) and (parts := values.sizes_in(wanted)):
        axis = operation.operand(2, "dim").value
        if sum(parts) != (size := shape[axis if type(axis) is int else 0]):
            cause = f"{has}, but `split` is given {list(parts)}, which add up to {sum(parts)}."
            return Conflict(cause, (data,), f"Make them add up to {size}.", (sum(parts), size))
    return None


def unpacking(operation: Operation) -> Conflict | None:
    """`rows, steps, width = x.shape` and `x.shape[2]`, when x has other axes."""
    source, target = operation.operand(0), operation.frame.node
    node = source.node.func if isinstance(source.node, ast.Call) else source.node
    if operation.name not in ("unpack", "getitem"):
        return None
    if isinstance(node, ast.Attribute) and node.attr in ("shape", "size", "batch_size"):
        data = Operand(operation.frame.value(node.value), node.value)
        if shape_of(data.value) is None:
            return None
        word = "batch_size" if values.is_tensordict(data.value) else "shape"
        wanted = (
            f"unpacks {count(len(target.elts), 'axis')}"
            if isinstance(target, ast.Tuple | ast.List)
            else "reads an axis that it lacks"
        )
        cause = f"{{}} has {word} {shape_words(data.value)}, but this line {wanted}."
        return Conflict(
            cause,
            (data,),
            "Give it the axes that the line expects; a `squeeze` may have removed one.",
        )
    if isinstance(target, ast.Tuple | ast.List) and values.holds_arrays(source.value):
        held = shape_in(source)[:1] or (
            len(values.items_of(source.value) or values.children_of(source.value)),
        )
        if held[0] != len(target.elts):
            cause = (
                f"{{}} holds {count(held[0], 'item')}, but this line unpacks {len(target.elts)}."
            )
            return Conflict(cause, (source,), "Unpack as many names as it holds, or index it.")
    return None
