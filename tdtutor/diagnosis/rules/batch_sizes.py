"""A TensorDict's batch size, against its leaves and against what is asked of it."""

from collections.abc import Iterator
from itertools import takewhile
from math import prod
from typing import Any

from tdtutor.diagnosis import values
from tdtutor.diagnosis.arithmetic import broadcast, index_conflict
from tdtutor.diagnosis.provenance import Name, key_holding, name_of, trail
from tdtutor.diagnosis.scene import Frame, Scene
from tdtutor.diagnosis.stand_ins import indexed_shape
from tdtutor.diagnosis.values import Shape, is_a, is_array, is_tensordict, shape_of
from tdtutor.diagnosis.wording import code, finding, key_code, keys_code, shape_words
from tdtutor.layout.describing import layout_of, lineup_of
from tdtutor.records import Finding, KeyPath, as_key
from tdtutor.render.plain import shape_text

_WRITES = {"set_", "update_", "copy_", "set_at_", "update_at_", "_set_at_str", "_set_str"}
_WRITES |= {"_setitem_index", "update", "set"}
_RESHAPES = ("view", "reshape", "unflatten", "expand", "permute", "split", "repeat")


def _frames_of_tensordicts(scene: Scene) -> list[Frame]:
    return [f for f in scene.library if is_tensordict(f.get("self", "_self", "td", "tensordict"))]


def _leaf_shape(value: Any) -> Shape | None:
    if type(value) in (bool, int, float):
        return ()
    return (len(value),) if type(value) is list else shape_of(value)


def leaf_against_batch_size(scene: Scene) -> Iterator[Finding]:
    """A leaf whose leading axes are not the batch size, on `set` or on a new batch size."""
    frame = scene.last
    if frame.package != "tensordict" or not is_tensordict(frame.owner) or not scene.is_data_error:
        return
    if scene.running("_setitem_index"):
        return
    if frame.name == "_check_new_batch_size":
        batch, leaf = values.sizes_in(frame.get("new_size")), frame.get("tensor")
    elif frame.name.startswith("_validate_value"):
        batch, leaf = shape_of(frame.owner), frame.get("value")
    else:
        return
    shape = _leaf_shape(leaf)
    if batch is None or shape is None or shape[: len(batch)] == batch:
        return
    path = _path_being_set(scene, frame)
    variable = name_of(scene, leaf).text
    subject = key_code(path) if path else variable or "the value"
    if path and variable and path[-1] not in variable:
        subject += f" ({variable})"
    holder = name_of(scene, frame.owner, fallback="its TensorDict").text
    cause = f"{subject} has shape {shape_text(shape)}, but {holder} has batch_size "
    cause += f"{shape_text(batch)}. Every leaf must start with the batch size."
    facts = {"key": as_key(path), "expected": shape_text(batch), "actual": shape_text(shape)}
    extras = [*_fellow_misfits(scene, leaf, batch), *trail(scene, cause)]
    yield finding(cause, _batch_size_fix(shape, batch), "batch_dims", extras=extras, **facts)


def _path_being_set(scene: Scene, last: Frame) -> KeyPath:
    keys: dict[int, KeyPath] = {}
    for frame in scene.library:
        key = values.as_path(frame.get("key")) or values.as_path(frame.get("index"))
        if is_tensordict(frame.owner) and key:
            keys[id(frame.owner)] = key[-1:] if frame is last else key[:1]
    path = sum(keys.values(), ())
    return key_holding(scene, last.owner) + path if len(path) == 1 else path


def _fellow_misfits(scene: Scene, leaf: Any, batch: Shape) -> Iterator[str]:
    for frame in scene.library:
        source = values.leaves_of(frame.get("source", "input_dict_or_td"))
        if frame.name == "_check_new_batch_size":
            source = values.leaves_of(frame.owner)
        others = [
            path
            for path, held in source.items()
            if held is not leaf and is_array(held) and (shape_of(held) or ())[: len(batch)] != batch
        ]
        if others:
            yield f"The same goes for {keys_code(others, 4)}."
            return


def _batch_size_fix(shape: Shape, batch: Shape) -> str:
    if len(batch) > 1 and sorted(shape[: len(batch)]) == sorted(batch):
        return "Its axes are in another order: transpose it, so that the batch axes come first."
    if batch == (1,):
        return "For a single item use `batch_size=[]`, or add the axis with `unsqueeze(0)`."
    if batch[0] in shape[1:]:
        return "Move its batch axis to the front with `transpose` or `movedim`."
    return (
        f"Build it with leading shape {shape_text(batch)} (`expand` repeats a shared value), or "
        "set `batch_size` to the axes that all leaves share."
    )


def write_into_leaf(scene: Scene) -> Iterator[Finding]:
    """An indexed or in-place write that does not fit what is there."""
    if not scene.is_data_error:
        return
    for frame in _frames_of_tensordicts(scene):
        if frame.name not in _WRITES or frame.package != "tensordict":
            continue
        target, index = frame.owner, frame.get("index", "idx")
        source = frame.get("value", "item", "input_dict_or_td", "tensordict")
        room = _indexed(shape_of(target) or (), index)
        if room is None:
            continue
        name = name_of(scene, target, fallback="the TensorDict")
        if is_tensordict(source) and not values.as_path(frame.get("key")):
            given = shape_of(source) or ()
            is_checked = any(f.is_raising and f.name == frame.name for f in scene.library)
            if given[: len(room)] != room[: len(given)] or (is_checked and given != room):
                yield _unlike_batches(scene, name, room, source)
                return
        key = values.as_path(frame.get("key"))
        for path, leaf in (values.leaves_of(source) or {(): source}).items():
            there = values.lookup(target, key + path)
            is_in_place = (
                frame.name not in ("set", "update", "_set_str") or frame.get("inplace") is True
            )
            if is_in_place and is_array(leaf) and is_array(there):
                fits = room + (shape_of(there) or ())[len(shape_of(target) or ()) :]
                if found := _unlike_leaves(name, key + path, there, leaf, fits, scene):
                    yield found
                    return


def _indexed(batch: Shape, index: Any) -> Shape | None:
    """The batch size that an index selects."""
    return batch if index is values.UNKNOWN else indexed_shape(batch, index)


def _unlike_batches(scene: Scene, target: Name, room: Shape, source: Any) -> Finding:
    assigned = scene.running("__setitem__")  # what the user wrote, before it was copied
    name = name_of(scene, assigned.get("value") if assigned else source, fallback="the value")
    cause = (
        f"{name.text} has batch_size {shape_words(source)}, but the part of {target.text} that it "
        f"is written to has batch_size {shape_text(room)}."
    )
    fix = "Select as many rows as the value has, or index, reshape or pad the value to fit."
    extras = [f"It holds {keys_code(values.leaves_of(source), 4)}.", *trail(scene, cause)]
    facts = {"key": name.key, "expected": shape_text(room), "actual": shape_words(source)}
    return finding(cause, fix, "batch_dims", extras=extras, **facts)


def _unlike_leaves(
    target: Name, path: KeyPath, there: Any, leaf: Any, fits: Shape, scene: Scene
) -> Finding | None:
    if broadcast(fits, shape_of(leaf) or ()) != fits:
        aspect, was, now = "shape", shape_text(fits), shape_words(leaf)
    elif values.dtype_of(there) != values.dtype_of(leaf) and not scene.last.is_raising:
        if any(values.as_path(f.get("key")) not in ((), path[-1:]) for f in scene.library[-2:]):
            return None
        aspect, was, now = "dtype", values.dtype_of(there), values.dtype_of(leaf)
    else:
        return None
    cause = f"{key_code(path)} has {aspect} {now}, but is written in place over {was} in "
    cause += f"{target.text}."
    fix = f"Give it {aspect} {was}, or replace the whole leaf with a plain `set`."
    picture = lineup_of([{path[-1]: there}, {path[-1]: leaf}], labels=["there", "written"])
    facts = {"key": as_key(path), "expected": was, "actual": now}
    is_whole = shape_of(there) == fits
    return finding(cause, fix, "batch_dims", picture=picture if is_whole else None, **facts)


def batch_axes(scene: Scene) -> Iterator[Finding]:
    """Indexing, reshaping or looping that needs batch axes other than those declared."""
    frames = [f for f in scene.library if f.package == "tensordict"]
    frames = [f for f in frames if is_tensordict(f.get("self", "_self", "input"))]
    if not frames or not scene.is_data_error or scene.raised("KeyError"):
        return
    for frame in frames:
        data = frame.get("self", "_self", "input")
        batch = shape_of(data) or ()
        asked = _asked_of(frame, batch)
        if asked is None:
            continue
        name = name_of(scene, data, fallback="the TensorDict")
        shared = _shared_axes(data)
        cause = f"{name.text} has batch_size {shape_text(batch)}, but {asked}."
        fix = "These operations see only the batch axes. Go by `batch_size`, or work on one leaf."
        index = frame.get("index")
        if values.dtype_of(index) == "bool" and shape_of(index) == (*batch, 1):
            fix = "Drop the mask's last axis: `mask.squeeze(-1)`."
        elif len(shared) > len(batch) and (not batch or "axis" in asked or "indexed" in asked):
            cause += f" Its leaves all start with {shape_text(shared)}, but that is not inferred."
            fix = f"Declare the axes: set `batch_size={shape_text(shared[: len(batch) + 1])}`, or "
            fix += "call `auto_batch_size_()`."
        if frame.name == "__iter__":
            fix = f"A loop gives rows. For the names, loop over `.keys()` or `.items()`. {fix}"
        picture = layout_of(data) if values.is_drawable(data) else None
        facts = {"key": name.key, "actual": shape_text(batch), "picture": picture}
        yield finding(cause, fix, "batch_dims", extras=trail(scene, cause), **facts)
        return


def _shared_axes(data: Any) -> Shape:
    shapes = [shape_of(leaf) or () for leaf in values.leaves_of(data).values() if is_array(leaf)]
    agreed = takewhile(lambda sizes: len(set(sizes)) == 1, zip(*shapes, strict=False))
    return tuple(sizes[0] for sizes in agreed)


def _asked_of(frame: Frame, batch: Shape) -> str | None:
    method = frame.name.strip("_")
    if method in ("getitem", "setitem"):
        index = frame.get("index")
        return None if values.as_path(index) else _index_problem(index, batch)
    if method in ("iter", "len") and not batch:
        return "a loop over it needs a batch axis"
    for role in ("dim", "dim0", "dim1", "start_dim", "end_dim"):
        axis, limit = frame.get(role), len(batch) + (method == "unsqueeze")
        if role in frame.arguments and type(axis) is int and not -limit <= axis < limit:
            return f"{code(method)} is asked for axis {axis}, which is no batch axis"
    passed = [frame.get("shape", "size", "dims_list", "unflattened_size", "split_size", "args")]
    sizes = values.sizes_in(passed[0])
    if method in _RESHAPES and sizes and not _can_reshape(method, batch, sizes, frame):
        return f"{code(method)} is given {list(sizes)}, which does not fit those batch axes"
    other = frame.get("other", "mask", "condition", "index")
    if method in ("masked_select", "masked_fill", "where", "gather") or is_tensordict(other):
        theirs = shape_of(other)
        if theirs is not None and broadcast(theirs, batch) is None:
            return f"{code(method)} is given an operand of shape {shape_text(theirs)}"
    return None


def _can_reshape(method: str, batch: Shape, sizes: Shape, frame: Frame) -> bool:
    if method in ("permute", "repeat"):
        return len(sizes) == len(batch)
    if method == "expand":
        return -1 in sizes or broadcast(batch, sizes) == sizes
    total = batch[frame.get("dim")] if method in ("split", "unflatten") else prod(batch)
    if method == "split":
        return len(sizes) == 1 or sum(sizes) == total
    return total % prod(sizes) == 0 if -1 in sizes else total == prod(sizes)


def _index_problem(index: Any, batch: Shape) -> str | None:
    conflict = index_conflict(batch, index)
    return conflict.words.format("the index", "another") if conflict else None


def env_batch_size(scene: Scene) -> Iterator[Finding]:
    """A TensorDict whose batch size is not that of the env it goes into or comes out of."""
    frame = scene.last
    if not is_a(frame.owner, "EnvBase") or frame.is_user:
        return
    if not frame.guard & {"batch_size", "shape", "batch_dims"}:
        return
    env = frame.owner
    while is_a(env, "TransformedEnv"):
        env = values.attribute(env, "base_env")
    batch = values.env_batch_of(env)
    for data in filter(is_tensordict, frame.locals.values()):
        if batch is not None and (shape_of(data) or ())[: len(batch) or None] != batch:
            name = name_of(scene, data, fallback="a TensorDict that it was given or returned")
            cause = f"The env has batch_size {shape_text(batch)}, but {name.text} has batch_size "
            cause += f"{shape_words(data)}. It holds {keys_code(values.leaves_of(data), 4)}."
            fix = "Build it with `batch_size=env.batch_size`, or start from what `reset` returns."
            facts = {"key": name.key, "expected": shape_text(batch), "actual": shape_words(data)}
            yield finding(cause, fix, "batch_dims", **facts)
            return


def loader_of_no_rows(scene: Scene) -> Iterator[Finding]:
    """A TensorDict with no batch size has length 0, however many rows its leaves have."""
    frame = scene.last
    data = frame.get("data_source", "dataset")
    if frame.module.startswith("torch.utils.data") and is_tensordict(data) and shape_of(data) == ():
        name = name_of(scene, data, fallback="the dataset")
        cause = f"{name.text} has batch_size [], so its length is 0."
        fix = f"Declare its rows: set `batch_size={shape_text(_shared_axes(data)[:1])}`."
        yield finding(cause, fix, "batch_dims", key=name.key, picture=layout_of(data))
