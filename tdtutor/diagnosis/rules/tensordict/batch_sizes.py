"""A TensorDict's batch size, against its leaves and against what is asked of it."""

import ast
from collections.abc import Iterator
from itertools import takewhile
from math import prod
from typing import Any

from tdtutor.adapters.objects import UNKNOWN, Shape
from tdtutor.adapters.tensordict import (
    BatchOperation,
    LeafCheck,
    Write,
    as_path,
    batch_operations,
    is_tensordict,
    keys_in_hand,
    leaf_checks,
    writes,
)
from tdtutor.diagnosis.arithmetic import broadcast, index_conflict, indexed_shape
from tdtutor.diagnosis.conflicts import (
    BatchSizeConflict,
    CallConflict,
    Conflict,
    ShapeConflict,
    layout_conflict,
    leaf_conflicts,
)
from tdtutor.diagnosis.explanations import Explanation
from tdtutor.diagnosis.naming import key_holding, name_of, surroundings
from tdtutor.diagnosis.origins.python_values import sets_batch_size
from tdtutor.diagnosis.registry import Priority, rule
from tdtutor.diagnosis.scene import Scene
from tdtutor.diagnosis.wording import code, key_code, keys_code
from tdtutor.layout.describing import layout_of, lineup_of
from tdtutor.layout.values import dtype_of, is_array, shape_of
from tdtutor.layout.walking import is_small, leaves_of, lookup
from tdtutor.render.plain import shape_text

_RESHAPES = ("view", "reshape", "unflatten", "expand", "permute", "split", "repeat")


@rule("batch-size/leaf", Priority.CONTAINER, at=leaf_checks)
def leaf_against_batch_size(scene: Scene, check: LeafCheck) -> Explanation | None:
    """A leaf whose leading dims are not the batch size.

    Example:
        batch = TensorDict(reward=torch.zeros(8), batch_size=[8])
        batch["returns"] = torch.zeros(7)
    """
    leaf, batch = check.leaf, check.batch_size
    shape = (
        ()
        if type(leaf) in (bool, int, float)
        else (len(leaf),)
        if type(leaf) is list
        else shape_of(leaf)
    )
    if shape is None or shape[: len(batch)] == batch:
        return None
    path = key_holding(scene, check.holder) + check.path if len(check.path) == 1 else check.path
    variable = name_of(scene, leaf).text
    subject = key_code(path) if path else variable or "the value"
    subject += f" ({variable})" if path and variable and path[-1] not in variable else ""
    holder = name_of(scene, check.holder, fallback="its TensorDict").text
    cause = f"{subject} has shape {shape_text(shape)}, but {holder} has batch_size "
    cause += f"{shape_text(batch)}. Every leaf must start with the batch size."
    others = [
        path
        for path, held in leaves_of(check.source).items()
        if held is not leaf and is_array(held) and (shape_of(held) or ())[: len(batch)] != batch
    ]
    details = [
        f"The same goes for {keys_code(others, 4)}." * bool(others),
        *surroundings(scene, cause),
    ]
    fix = "Check whether the leaf or the `batch_size` is wrong. If it is the leaf, follow it back "
    fix += "to the slice or reduction that made it."
    if batch == (1,):
        fix = "Check whether this is one item, which has `batch_size=[]`, or a batch of one, "
        fix += "whose every leaf needs that dim."
    elif batch[0] in shape[1:] and set(batch) <= set(shape):
        fix = "Check whether the `batch_size` or the tensor has its dims in the wrong order. "
        fix += "`transpose` or `movedim` reorders a tensor's; a `reshape` "
        fix += "would fit, and scramble the values."
    # Where other leaves fit, this one is odd. Where none does, the `batch_size` is.
    siblings = [
        e
        for e in (*leaves_of(check.source).values(), *leaves_of(check.holder).values())
        if is_array(e)
    ]
    is_odd = any((shape_of(each) or ())[: len(batch)] == batch for each in siblings) or None
    conflicts: list[Conflict] = [ShapeConflict(leaf, shape, batch, "leading", is_odd=is_odd)]
    if not is_odd and scene.user and sets_batch_size(scene.user.node or ast.Pass()):
        conflicts.append(CallConflict())
    else:
        conflicts.append(BatchSizeConflict(check.holder, is_odd=False if is_odd else None))
    return Explanation(
        cause, fix, path, None, shape_text(batch), shape_text(shape), None, details, conflicts
    )


@rule("batch-size/write", Priority.CONTAINER, at=writes)
def write(scene: Scene, write: Write) -> Explanation | None:
    """An indexed or in-place write that does not fit what is there.

    Example:
        memory = TensorDict(pose=torch.zeros(8, 2), batch_size=[8])
        memory[0] = TensorDict(pose=torch.zeros(3))
    """
    batch, given = shape_of(write.target) or (), shape_of(write.source) or ()
    room, target = (
        indexed_shape(batch, write.index),
        name_of(scene, write.target, fallback="the TensorDict"),
    )
    if room is None or any(leaf_checks(scene)):
        return None
    fix = "Check whether the value or the place that it is written to is wrong, and follow that "
    fix += "one back."
    is_unlike = given[: len(room)] != room[: len(given)] or (write.was_refused and given != room)
    if is_tensordict(write.source) and not write.key and is_unlike:
        name = name_of(scene, write.source, fallback="the value")
        cause = (
            f"{name.text} has batch_size {shape_text(given)}, but the part of {target.text} that "
        )
        cause += f"it is written to has batch_size {shape_text(room)}."
        details = [f"It holds {keys_code(leaves_of(write.source), 4)}."]
        conflicts = [
            *leaf_conflicts(write.source, room),
            *leaf_conflicts(write.target, given)[: write.index is ...],
            BatchSizeConflict(write.source),
        ]
        return Explanation(
            cause,
            fix,
            name.key,
            None,
            shape_text(room),
            shape_text(given),
            None,
            details,
            conflicts,
        )
    for below, leaf in (
        (leaves_of(write.source) or {(): write.source}).items() if write.is_in_place else ()
    ):
        path = write.key + below
        there, shape = lookup(write.target, path), shape_of(leaf) or ()
        if not is_array(leaf) or not is_array(there):
            continue
        fits = room + (shape_of(there) or ())[len(batch) :]
        is_in_hand = all(key[-1] == path[-1] for key in keys_in_hand(scene)[:1])
        if broadcast(fits, shape) != fits:
            aspect, was, now = "shape", shape_text(fits), shape_text(shape)
        elif dtype_of(there) != dtype_of(leaf) and is_in_hand and "type" in scene.message:
            aspect, was, now = "dtype", dtype_of(there), dtype_of(leaf)
        else:
            continue
        cause = f"{key_code(path)} has {aspect} {now}, but is written in place over {was} in "
        cause += f"{target.text}."
        pair = [{path[-1]: there}, {path[-1]: leaf}]
        picture = lineup_of(pair, labels=["there", "written"]) if shape_of(there) == fits else None
        conflicts = [
            layout_conflict(leaf, aspect, fits),
            layout_conflict(there, aspect, shape if write.index is ... else None),
        ]
        return Explanation(cause, fix, path, None, was, now, picture, conflicts=conflicts)
    return None


def _uses_of_batch_axes(scene: Scene) -> Iterator[BatchOperation]:
    yield from batch_operations(scene)
    if scene.last.module.startswith("torch.utils.data"):  # a sampler has asked for its length
        for data in filter(is_tensordict, scene.last.arguments.values()):
            yield BatchOperation(data, "len", UNKNOWN, [], None, UNKNOWN)


@rule("batch-size/axes", Priority.CONTAINER, at=_uses_of_batch_axes)
def batch_axes(scene: Scene, use: BatchOperation) -> Explanation | None:
    """Indexing, reshaping or looping that needs batch dims other than those declared.

    Example:
        table = TensorDict(age=torch.rand(10), answers=torch.rand(10, 6))
        table[:8]
    """
    batch = shape_of(use.data) or ()
    asked = None if scene.raised("KeyError") else _problem(use, batch)
    if asked is None:
        return None
    name, shared = name_of(scene, use.data, fallback="the TensorDict"), _shared_axes(use.data)
    cause = f"{name.text} has batch_size {shape_text(batch)}, but {asked}."
    fix = "Check its `batch_size`: these operations see only the batch dims, not the leaves' own."
    mask = use.index[0] if type(use.index) is tuple and len(use.index) == 1 else use.index
    if dtype_of(mask) == "bool" and shape_of(mask) == (*batch, 1):
        fix = "Drop the mask's last dim with `.squeeze(-1)`."
    elif len(shared) > len(batch) and (
        not batch or "for dim" in asked or "a batch dim" in asked or "indexed" in asked
    ):
        cause += f" Its leaves all start with {shape_text(shared)}, but that is not inferred."
        fix = "Check which of those dims count rows, and declare them all as its `batch_size`."
    if use.method == "iter":
        fix += " A loop gives rows; for the names, loop over `.keys()`."
    picture = layout_of(use.data) if is_small(use.data) else None
    conflicts: list[Conflict] = [BatchSizeConflict(use.data)]
    if is_array(mask) and dtype_of(mask) == "bool":
        conflicts = [ShapeConflict(mask, shape_of(mask) or (), batch), *conflicts]
    elif is_tensordict(use.other):
        theirs = shape_of(use.other) or ()
        conflicts = [
            *leaf_conflicts(use.other, batch),
            *leaf_conflicts(use.data, theirs),
            *conflicts,
        ]
    return Explanation(
        cause,
        fix,
        name.key,
        None,
        None,
        shape_text(batch),
        picture,
        surroundings(scene, cause),
        conflicts,
    )


def _shared_axes(data: Any) -> Shape:
    shapes = [shape_of(leaf) or () for leaf in leaves_of(data).values() if is_array(leaf)]
    agreed = takewhile(lambda sizes: len(set(sizes)) == 1, zip(*shapes, strict=False))
    return tuple(sizes[0] for sizes in agreed)


def _problem(use: BatchOperation, batch: Shape) -> str | None:
    method = code(use.method)
    if use.method in ("getitem", "setitem"):
        found = None if as_path(use.index) else index_conflict(batch, use.index)
        return found.words.format("the index", "another") if found else None
    if use.method in ("iter", "len") and not batch:
        return "a loop over it needs a batch dim"
    limit = len(batch) + (use.method == "unsqueeze")
    for axis in use.axes:
        if type(axis) is int and not -limit <= axis < limit:
            return f"{method} is asked for dim {axis}, which is no batch dim"
    if use.method in _RESHAPES and use.sizes and not _can_reshape(use, use.sizes, batch):
        return f"{method} is given {list(use.sizes)}, which does not fit those batch dims"
    is_paired = use.method in ("masked_select", "masked_fill", "where", "gather") or is_tensordict(
        use.other
    )
    if (
        is_paired
        and (theirs := shape_of(use.other)) is not None
        and broadcast(theirs, batch) is None
    ):
        return f"{method} is given an operand of shape {shape_text(theirs)}"
    return None


def _can_reshape(use: BatchOperation, sizes: Shape, batch: Shape) -> bool:
    if use.method in ("permute", "repeat"):
        return len(sizes) == len(batch)
    if use.method == "expand":
        return -1 in sizes or broadcast(batch, sizes) == sizes
    if use.method in ("split", "unflatten") and not (use.axes and type(use.axes[0]) is int):
        return True
    total = batch[use.axes[0]] if use.method in ("split", "unflatten") else prod(batch)
    if use.method == "split":
        return len(sizes) == 1 or sum(sizes) == total
    return total % (prod(sizes) or 1) == 0 if -1 in sizes else total == prod(sizes)
