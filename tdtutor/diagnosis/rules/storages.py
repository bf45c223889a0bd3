"""Replay buffers: writes that do not fit the storage, and samples that it cannot give."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tdtutor.diagnosis import values
from tdtutor.diagnosis.provenance import name_of
from tdtutor.diagnosis.scene import Frame, Scene
from tdtutor.diagnosis.values import is_array, shape_of, state_of
from tdtutor.diagnosis.wording import code, count, finding, key_code, keys_code, shape_words
from tdtutor.layout.describing import lineup_of
from tdtutor.records import Finding, KeyPath, as_key
from tdtutor.render.plain import shape_text

_FIXED = "The first write set the storage's layout."


def _writer(scene: Scene) -> Frame | None:
    writes = [f for f in scene.inside("ReplayBuffer") if f.name in ("add", "extend")]
    return writes[-1] if writes and writes[-1] in scene.library else None


def _leaves(data: Any) -> dict[KeyPath, Any]:
    if is_array(data):
        return {(): data}
    parts = {(str(at),): item for at, item in enumerate(values.items_of(data) or ())}
    return {
        path: leaf for path, leaf in (values.leaves_of(data) or parts).items() if is_array(leaf)
    }


def storage_write(scene: Scene) -> Iterator[Finding]:
    """What is written, against the rows that the storage has."""
    write = _writer(scene)
    if write is None or not scene.is_data_error:
        return
    data = write.get("data", "tensordicts")
    name = name_of(scene, data, fallback="the data")
    if write.name == "extend" and values.is_tensordict(data) and shape_of(data) == ():
        cause = (
            f"`extend` writes one row for each batch element, but {name.text} has batch_size []."
        )
        fix = "Use `add` for a single step. For many, give the TensorDict a `batch_size`."
        yield finding(cause, fix, "replay_storage", key=name.key)
        return
    axes = state_of(state_of(write.owner).get("_storage")).get("ndim", 1)
    if write.name == "extend" and values.is_tensordict(data) and len(shape_of(data) or ()) < axes:
        cause = (
            f"The storage has `ndim={axes}`, but {name.text} has batch_size {shape_words(data)}."
        )
        fix = "Write [env, time] data without flattening it, or use `ndim=1`."
        yield finding(cause, fix, "replay_storage", key=name.key)
        return
    setter = next((f for f in scene.inside("TensorStorage") if f.name == "set"), None)
    if setter is None or type(setter.get("data")) is list:
        return
    data, storage = setter.get("data"), state_of(setter.owner).get("_storage")
    lead = 1 if write.name == "extend" else 0  # axes of the data that count rows
    row, given = (shape_of(storage) or ())[1:], (shape_of(data) or ())[lead:]
    if values.is_tensordict(data) and values.is_tensordict(storage) and row != given:
        cause = (
            f"{_FIXED} Each row has batch_size {shape_text(row)}, but {code(write.name)} is now "
            f"writing rows of batch_size {shape_text(given)} from {name.text}."
        )
        fix = (
            "`add` stores its argument as one row, and `extend` splits it along its first axis. "
            "To store steps, call `extend(data.reshape(-1))` every time; to store whole "
            "episodes, pad them to one length and store a mask."
        )
        keys = keys_code(_leaves(data), 3)
        facts = {"expected": shape_text(row), "actual": shape_text(given), "key": name.key}
        yield finding(cause, fix, "replay_storage", extras=[f"It holds {keys}."], **facts)
    else:
        yield from _leaf_against_storage(scene, write.name, storage, data, lead)


def _leaf_against_storage(
    scene: Scene, method: str, storage: Any, data: Any, lead: int
) -> Iterator[Finding]:
    stored, problems = _leaves(storage), []
    for path, leaf in _leaves(data).items():
        subject = key_code(path) if path else name_of(scene, leaf, fallback="the data").text
        if path not in stored:
            if stored and state_of(storage).get("_is_locked"):
                fix = "Include it, with a default, in the first write, or `exclude` it."
                problems.append((path, f"{subject} was not in it.", fix, "missing", "present"))
            continue
        expected, actual = (shape_of(stored[path]) or ())[1:], (shape_of(leaf) or ())[lead:]
        if expected != actual:
            was, now = shape_text(expected), shape_text(actual)
            fix = "Pad it and store a mask, or use a `ListStorage` or `LazyStackStorage`."
            if actual[1:] == expected or expected[1:] == actual:
                fix = "Use `add` for one row and `extend` for a batch of rows, every time."
            words = f"{subject} has rows of shape {was} there, but {code(method)} got {now}."
            problems.insert(0, (path, words, fix, was, now))
        elif (was := values.dtype_of(stored[path])) != (now := values.dtype_of(leaf)):
            words = f"{subject} is {was} there, but {code(method)} got {now}."
            problems.append((path, words, "Write it with one dtype from the start.", was, now))
    tripped = [values.as_path(frame.get("key")) for frame in scene.library]
    problems.sort(key=lambda problem: problem[0][-1:] not in tripped)
    for path, words, fix, was, now in problems[:1]:
        picture = lineup_of([storage, data], labels=["storage", "written"])
        facts = {"key": as_key(path), "expected": was, "actual": now}
        # The row axis always differs, so only the fault is marked.
        aspect = "presence" if was == "missing" else "shape" if was.startswith("[") else "dtype"
        fault = [m for m in picture.mismatches if (m.path, m.aspect) == (path, aspect)]
        marked = tuple(replace(m, expected=was, actual=now) for m in fault)
        shown = replace(picture, mismatches=marked) if marked else None
        yield finding(f"{_FIXED} {words}", fix, "replay_storage", picture=shown, **facts)


def sampling(scene: Scene) -> Iterator[Finding]:
    """An empty buffer, no batch size, or trajectories that a slice sampler cannot use."""
    last = scene.last
    buffer = next((f for f in scene.inside("ReplayBuffer") if f in scene.library), None)
    if buffer is None or not scene.is_data_error or _writer(scene):
        return
    name = name_of(scene, buffer.owner, fallback="the replay buffer")
    storage = state_of(buffer.owner).get("_storage")
    stored = state_of(storage).get("_storage")
    guard = last.guard
    if values.is_a(last.owner, "ReplayBuffer") and guard & {"batch_size", "_batch_size"}:
        cause = f"{name.text} was given no `batch_size`, so it cannot tell how many rows to sample."
        yield finding(cause, "Pass `batch_size` to the buffer, or to `sample`.", "replay_storage")
    elif state_of(storage).get("initialized") is False or (type(stored) is list and not stored):
        cause = f"{name.text} is empty: nothing has been written to it yet."
        fix = "Call `extend` or `add` first, and sample once `len(buffer)` is large enough."
        yield finding(cause, fix, "replay_storage", key=name.key)
    elif values.is_a(last.owner, "SliceSampler") and last.is_raising:
        yield from _slices(last, guard, stored)


def _slices(frame: Frame, guard: set[str], stored: Any) -> Iterator[Finding]:
    state = state_of(frame.owner)
    marks = values.paths_in([state.get("traj_key"), state.get("end_key")])
    held = [path for path in marks if values.lookup(stored, path) is not values.UNKNOWN]
    lengths, wanted = frame.get("lengths"), frame.get("seq_length")
    if is_array(lengths) and type(wanted) is int and int(lengths.max()) < wanted:
        longest = int(lengths.max())
        cause = (
            f"The sampler needs slices of {wanted} steps, but going by {keys_code(held[:1])} the "
            f"longest trajectory in the storage has {count(longest, 'step')}."
        )
        fix = "Lower `slice_len`, or pass `strict_length=False`."
        if longest == 1:
            cause += " Steps from several envs are probably interleaved."
            fix = "Write each trajectory in one piece, or keep [env, time] data in a storage with "
            fix += "`ndim=2`."
        if len(shape_of(stored) or ()) > 1:
            cause += f" The storage has batch size {shape_words(stored)}."
        yield finding(cause, fix, "replay_storage", key=as_key(held[0]) if held else None)
    elif "batch_size" in guard and type(size := frame.get("batch_size")) is int:
        setting = "num_slices" if state.get("num_slices") else "slice_len"
        cause = f"The `batch_size`, {size}, counts steps, and is no multiple of "
        cause += f"{code(f'{setting}={state[setting]}')}."
        yield finding(cause, "Make `batch_size` equal `num_slices * slice_len`.", "replay_storage")
    elif marks and not held and stored is not None:
        cause = f"The sampler finds trajectories by {keys_code(marks)}, but the storage holds only "
        cause += f"{keys_code(values.leaves_of(stored), 8)}."
        fix = "Pass the key that numbers your episodes as `traj_key`, or their ends as `end_key`."
        yield finding(cause, fix, "replay_storage", key=as_key(marks[0]))
