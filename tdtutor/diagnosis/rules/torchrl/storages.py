"""Replay buffers: writes that do not fit the storage, and samples that it cannot give."""

from dataclasses import replace
from typing import Any

from tdtutor.adapters.objects import UNKNOWN
from tdtutor.adapters.tensordict import is_locked, is_tensordict, keys_in_hand, lazy_members
from tdtutor.adapters.torchrl import (
    BufferWrite,
    Sampling,
    Slicing,
    buffer_writes,
    samplings,
    slicings,
)
from tdtutor.diagnosis.conflicts import (
    BatchSizeConflict,
    CallConflict,
    any_shape,
    layout_conflict,
)
from tdtutor.diagnosis.explanations import Explanation
from tdtutor.diagnosis.naming import name_of
from tdtutor.diagnosis.registry import Priority, rule
from tdtutor.diagnosis.scene import Scene
from tdtutor.diagnosis.wording import code, count, field_words, keys_code, shape_words
from tdtutor.layout.describing import lineup_of
from tdtutor.layout.specs import Misfit, misfits
from tdtutor.layout.values import is_array, numbers_of, shape_of
from tdtutor.layout.walking import leaves_of, lookup
from tdtutor.records import KeyPath
from tdtutor.render.plain import shape_text

_FIXED = "The first write set the storage's layout."
_ADD_OR_EXTEND = "`add` stores its argument as one row, and `extend` splits it along its first dim."


@rule("storage/write", Priority.CONTRACT, at=buffer_writes)
def write(scene: Scene, write: BufferWrite) -> Explanation | None:
    """What is written to a replay buffer, against the rows that its storage has.

    Example:
        buffer = ReplayBuffer(storage=LazyTensorStorage(100))
        for steps in (6, 5):
            buffer.add(TensorDict(reward=torch.zeros(steps), batch_size=[steps]))
    """
    name, method = name_of(scene, write.given, fallback="the data"), code(write.method)
    if (
        write.method == "extend"
        and is_tensordict(write.given)
        and len(shape_of(write.given) or ()) < write.ndim
    ):
        cause = f"`extend` splits its data along the storage's `ndim={write.ndim}` batch dims, but "
        cause += f"{name.text} has batch_size {shape_words(write.given)}."
        fix = "Check what it holds. One step goes in with `add`; many need a `batch_size`, which "
        fix += "for `ndim=2` is [env, time]."
        return Explanation(
            cause, fix, name.key, conflicts=[CallConflict(), BatchSizeConflict(write.given)]
        )
    if write.stored is UNKNOWN or type(write.written) is list or lazy_members(write.written):
        return None
    lead = int(write.method == "extend")  # axes of the data that count rows
    row, given = (shape_of(write.stored) or ())[1:], (shape_of(write.written) or ())[lead:]
    if is_tensordict(write.written) and is_tensordict(write.stored) and row != given:
        cause = f"{_FIXED} Each row has batch_size {shape_text(row)}, but {method} is now writing "
        cause += f"rows of batch_size {shape_text(given)} from {name.text}."
        fix = f"Check what one row should be. {_ADD_OR_EXTEND} For steps, call "
        fix += "`extend(data.reshape(-1))` every time; whole episodes need one length and a mask."
        details = [f"It holds {keys_code(leaves_of(write.written), 3)}."]
        conflicts = [CallConflict(), BatchSizeConflict(write.given)]
        return Explanation(
            cause, fix, name.key, None, shape_text(row), shape_text(given), None, details, conflicts
        )
    stored, written = _arrays(write.stored), _arrays(write.written)
    found = [
        (path, each)
        for path, leaf in written.items()
        if path in stored
        for each in misfits(leaf, stored[path], lead, 1)[:1]
    ]
    if stored and is_locked(write.stored):
        found += [
            (path, Misfit("presence", "present", "missing"))
            for path in written
            if path not in stored
        ]
    tripped = [key[-1:] for key in keys_in_hand(scene)]
    found.sort(key=lambda each: (each[0][-1:] not in tripped, each[1].aspect != "shape"))
    return _leaf_explanation(write, written[found[0][0]], *found[0], lead) if found else None


def _arrays(data: Any) -> dict[KeyPath, Any]:
    leaves = leaves_of(data, sequences=True) or {(): data}
    return {path: leaf for path, leaf in leaves.items() if is_array(leaf)}


def _leaf_explanation(
    write: BufferWrite, leaf: Any, path: KeyPath, misfit: Misfit, lead: int
) -> Explanation:
    (aspect, now, was), subject = misfit, field_words(path) or "the data"
    words = f"{subject} is {was} there, but {code(write.method)} got {now}."
    fix = "Find why it differs from the first write, which may be the wrong one."
    if aspect == "presence":
        words = f"{subject} was not in it."
    elif aspect == "shape":
        rows, given = (
            (shape_of(lookup(write.stored, path)) or ())[1:],
            (shape_of(leaf) or ())[lead:],
        )
        was, now = shape_text(rows), shape_text(given)
        words = f"{subject} has rows of shape {was} there, but {code(write.method)} got {now}."
        fix += (
            f" {_ADD_OR_EXTEND}"
            if rows == given[1:] or given == rows[1:]
            else (
                " If its size is meant to vary, use a `ListStorage` or `LazyStackStorage`, or "
                "pad it and store a mask."
            )
        )
    stored, shape = lookup(write.stored, path), shape_of(leaf) or ()
    conflicts = [
        layout_conflict(leaf, aspect, any_shape(lead) + (shape_of(stored) or ())[1:]),
        layout_conflict(stored, aspect, any_shape(1) + shape[lead:]),
    ]
    # The row axis always differs, so only the fault is marked.
    lineup = lineup_of([write.stored, write.written], labels=["storage", "written"])
    marked = tuple(
        replace(m, expected=was, actual=now)
        for m in lineup.mismatches
        if (m.path, m.aspect) == (path, aspect)
    )
    picture = replace(lineup, mismatches=marked) if marked else None
    return Explanation(
        f"{_FIXED} {words}",
        fix,
        path,
        None,
        was,
        now,
        picture,
        conflicts=conflicts,
    )


@rule("storage/sample", Priority.CONTRACT, at=samplings)
def sample(scene: Scene, sampling: Sampling) -> Explanation | None:
    """An empty buffer, no batch size, or trajectories that a slice sampler cannot use.

    Example:
        buffer = ReplayBuffer(storage=LazyTensorStorage(10), batch_size=8)
        buffer.sample()
    """
    name = name_of(scene, sampling.buffer, fallback="the replay buffer")
    if sampling.lacks_batch_size:
        cause = f"{name.text} was given no `batch_size`, so it cannot tell how many rows to sample."
        return Explanation(cause, "Pass `batch_size` to the buffer, or to `sample`.", name.key)
    if sampling.is_empty and any(frame.name.strip("_") == "sample" for frame in scene.library):
        fix = "Check that `extend` or `add` runs first, and sample once `len(buffer)` is large "
        fix += "enough."
        return Explanation(
            f"{name.text} is empty: nothing has been written to it yet.", fix, name.key
        )
    return next(filter(None, map(_slices, slicings(scene))), None)


def _slices(slicing: Slicing) -> Explanation | None:
    held = [path for path in slicing.marks if lookup(slicing.stored, path) is not UNKNOWN]
    lengths = numbers_of(slicing.lengths)
    if (
        lengths is not None
        and type(slicing.wanted) is int
        and (longest := int(lengths.max())) < slicing.wanted
    ):
        cause = f"The sampler needs slices of {slicing.wanted} steps, but going by "
        cause += f"{keys_code(held[:1])} the longest trajectory in the storage has "
        cause += f"{count(longest, 'step')}."
        fix = "Check that this key marks the episodes as you expect. If they are that short, "
        fix += "lower `slice_len`."
        if longest == 1:
            fix = "Check whether steps of several envs are interleaved. A trajectory must be "
            fix += "written in one piece, or [env, time] data kept in a storage with `ndim=2`."
        details = [f"The storage has batch size {shape_text(slicing.stored_batch)}."] * (
            len(slicing.stored_batch) > 1
        )
        return Explanation(cause, fix, held[0] if held else None, details=details)
    if type(slicing.refused_batch_size) is int:
        cause = f"The `batch_size`, {slicing.refused_batch_size}, counts steps, and is no multiple "
        cause += f"of {code('{}={}'.format(*slicing.setting))}."
        return Explanation(
            cause, "Check the two settings: `batch_size` is `num_slices * slice_len`."
        )
    if slicing.marks and not held and slicing.stored is not None:
        cause = f"The sampler finds trajectories by {keys_code(slicing.marks)}, but the storage "
        cause += f"holds only {keys_code(leaves_of(slicing.stored), 8)}."
        fix = "Check which key numbers your episodes, for `traj_key`, or marks their ends, for "
        fix += "`end_key`."
        return Explanation(cause, fix, slicing.marks[0])
    return None
