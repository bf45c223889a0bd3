"""Data that cannot be batched even where its entries agree: empty, ragged or of the wrong type."""

import ast
from collections.abc import Iterator
from typing import Any

from tdtutor.diagnosis import values
from tdtutor.diagnosis.costs import is_inert
from tdtutor.diagnosis.joins import (
    COLLATES,
    CONCATENATES,
    CONVERTS,
    Join,
    fillers,
    joins_of,
)
from tdtutor.diagnosis.operations import (
    Operand,
    entered_operation,
    operations_of,
    running_operation,
)
from tdtutor.diagnosis.provenance import (
    name_of,
    name_operand,
    trail,
)
from tdtutor.diagnosis.rules.operands import numpy_obstacle
from tdtutor.diagnosis.scene import Frame, Scene
from tdtutor.diagnosis.values import UNKNOWN, is_a, items_of, shape_of
from tdtutor.diagnosis.wording import code, describe, finding, key_code, keys_code
from tdtutor.records import Finding, KeyPath, as_key


def empty_batch(scene: Scene) -> Iterator[Finding]:
    if not scene.is_data_error:
        return
    for join in joins_of(scene):
        if join.entries or join.name in CONVERTS:
            return
        name = name_of(scene, join.held, join.node, "the list")
        cause = f"{name.text} is empty, so {code(join.name.strip('_'))} has nothing to join."
        fix = "Skip the batch when nothing is left, or filter the data before it is batched."
        made = fillers(scene.user, join.node) if scene.user and join.node else []
        extras = [f"Earlier: {code(each)}." for each in made]
        yield finding(cause, fix, "last_batch", extras=extras, key=name.key)
        return


def uncollatable(scene: Scene) -> Iterator[Finding]:
    """Entries that agree, but are of a type or rank that the join cannot take."""
    if not scene.is_data_error:
        return
    for join in joins_of(scene):
        if not join.entries:
            continue
        first, name = join.entries[0], name_of(scene, join.held, join.node, "the list")
        if join.name in COLLATES:
            yield from list(_refused_by_collate(scene, first)) or _unconvertible(scene, join)
            return
        if join.name in CONCATENATES and shape_of(first) == ():
            axes = "batch axes" if values.is_tensordict(first) else "axes"
            cause = f"The entries of {name.text} have no {axes}, so there is none to join along."
            fix = "Use `torch.stack`, which adds an axis, or give each a shape or `batch_size`."
        elif join.name in CONVERTS and values.is_tensor(first) and shape_of(first):
            cause = f"{name.text} holds tensors ({describe(first)}), and {code(join.name)} takes "
            cause, fix = cause + "only numbers.", "Use `torch.stack`."
        elif scene.last.is_user and _is_no_tensor(scene, join):
            cause = f"{code(join.name)} takes tensors, but {name.text} holds {describe(first)}."
            fix = "Convert each with `torch.as_tensor`, or a dict with `TensorDict`, first."
            if held := list(values.children_of(first)):
                cause += f" Its keys are {keys_code([(str(key),) for key in held])}."
        else:
            continue
        yield finding(cause, fix, "batch_dims", key=name.key)
        return


def _is_no_tensor(scene: Scene, join: Join) -> bool:
    first, call = join.entries[0], scene.last.call
    if call is None or values.package_of(scene.last.value(call.func)) != "torch":
        return False
    if join.name in CONVERTS:
        return is_a(first, "dict") and values.holds_arrays(first)
    return not values.is_tensor(first) and not values.is_tensordict(first)


def _refused_by_collate(scene: Scene, sample: Any) -> Iterator[Finding]:
    inner = scene.running("collate", "collate_numpy_array_fn")
    if inner is None:
        return
    refused = inner.get("elem")
    if values.is_tensordict(refused):
        cause = "The default collate function does not batch TensorDicts."
        yield finding(cause, "Pass `collate_fn=torch.stack`.", "odd_sample")
    elif inner is scene.last and inner.is_raising:
        subject, path = _field_of(sample, refused)
        subject = subject or "each sample"
        cause = (
            f"{subject} is {describe(refused)}, which the default collate function cannot batch."
        )
        fix = "Return tensors or numbers from the dataset, drop the field, or pass a `collate_fn`."
        yield finding(cause, fix, "odd_sample", key=as_key(path))


def _unconvertible(scene: Scene, join: Join) -> Iterator[Finding]:
    """An array in some sample that cannot become a tensor."""
    converting = scene.running("collate_numpy_array_fn")
    for at, array in enumerate(items_of(converting.get("batch")) or () if converting else ()):
        if obstacle := numpy_obstacle(Operand(array)):
            subject, path = _field_of(join.entries[at], array)
            cause = obstacle.cause.format(f"In entry {at}, {subject or 'the sample'}")
            yield finding(cause, obstacle.fix, "odd_sample", key=as_key(path), entry=at)
            return


def _field_of(sample: Any, value: Any) -> tuple[str, KeyPath]:
    path = next((path for path, held in values.walk(sample) if held is value), ())
    items = (f"item {at}" for at, held in enumerate(items_of(sample) or ()) if held is value)
    return key_code(path) if path else next(items, ""), path


def ragged_operand(scene: Scene) -> Iterator[Finding]:
    """A nested tensor where a dense one is needed, or lengths that packing cannot take."""
    if not scene.is_data_error:
        return
    frame = scene.last
    if frame.name == "pack_padded_sequence" and (found := _unpackable(scene, frame)):
        yield found
        return
    operation = running_operation(frame) or entered_operation(frame)
    operands = [] if frame.is_user and operation.frame.node is None else operation.everything
    if operation.name in ("to", "cuda", "backward"):  # these need no one shape
        return
    if isinstance(frame.node, ast.Attribute):
        operands = [
            Operand(frame.value(frame.node.value), frame.node.value if frame.is_user else None)
        ]
    if frame.module.startswith("torch.nested"):
        operands = [each for outer in operations_of(scene) for each in outer.everything][::-1]
    for operand in operands:
        if values.is_nested(operand.value):
            name = name_operand(scene, operand)
            cause = (
                f"{name.text} is a nested tensor: its rows have different lengths, so it has no "
            )
            cause += "one shape for this operation to work on."
            fix = "Pad it with `to_padded_tensor` and keep a mask, or loop over `unbind()`."
            extras = trail(scene, cause)
            yield finding(cause, fix, "lazy_stack_tokens", extras=extras, key=name.key)
            return


def _unpackable(scene: Scene, frame: Frame) -> Finding | None:
    if not is_inert(frame.get("lengths")):
        return None
    lengths = frame.get("lengths").tolist()
    call = scene.user.call if scene.user and frame is scene.library[0] else None
    name = name_of(scene, UNKNOWN, call.args[1] if call and call.args[1:] else None, "`lengths`")
    if min(lengths, default=1) < 1:
        cause = f"{name.text} holds a length of {min(lengths)}, and an empty row cannot be packed."
        fix = "Drop the empty sequences, or clamp their length to 1."
    elif lengths != sorted(lengths, reverse=True):
        cause = f"{name.text} is not in falling order, which `pack_padded_sequence` assumes."
        fix = "Pass `enforce_sorted=False`."
    else:
        return None
    return finding(cause, fix, "lazy_stack_tokens", key=name.key)
