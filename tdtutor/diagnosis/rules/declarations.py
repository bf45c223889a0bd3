"""Specs that cannot be built, or that do not fit the env or module that they are given to."""

from collections.abc import Iterator

from tdtutor.diagnosis import values
from tdtutor.diagnosis.scene import Scene
from tdtutor.diagnosis.values import is_a, shape_of
from tdtutor.diagnosis.wording import code, finding, key_code, keys_code, shape_words
from tdtutor.records import Finding, as_key
from tdtutor.render.plain import shape_text


def spec_construction(scene: Scene) -> Iterator[Finding]:
    """A spec whose leading axes are not the batch size of its Composite or env."""
    last = scene.last
    if last.package != "torchrl" or not scene.is_data_error:
        return
    owner, spec = last.owner, last.get("spec", "value")
    batch = shape_of(owner) if is_a(owner, "Composite") else values.env_batch_of(owner)
    path = values.as_path(last.get("name", "key"))
    if last.name == "shape" and is_a(owner, "Composite"):
        batch, spec = values.sizes_in(last.get("value")), last.get("spec")
    shape = shape_of(spec) if is_a(spec, "TensorSpec") else None
    if not last.is_raising or batch is None or shape is None:
        return
    subject = f"The spec for {key_code(path)}" if path else code(last.name)
    holder = "its `Composite` has shape" if is_a(owner, "Composite") else "the env has batch_size"
    if shape[: len(batch)] != batch:
        cause = f"{subject} has shape {shape_text(shape)}, but {holder} {shape_text(batch)}."
        fix = f"Start its shape with {shape_text(batch)}, or call `expand` on it. A `Composite` "
        fix += "takes its own as `shape=`, which must match the env's `batch_size`."
        extras = [f"It holds {keys_code(values.leaves_of(spec))}."] * bool(values.leaves_of(spec))
        facts = {"expected": shape_text(batch), "actual": shape_text(shape)}
        yield finding(
            cause, fix, "env_specs", extras=extras, key=as_key(path) or last.name, **facts
        )
    elif "device" in last.guard and values.device_of(spec) != values.device_of(owner):
        cause = f"{subject} is on device {values.device_of(spec)}, but what holds it is on "
        cause += f"{values.device_of(owner)}."
        yield finding(cause, "Give both the same `device`.", "env_specs", key=as_key(path))
    elif last.name.endswith(("reward_spec", "done_spec")):
        for path, leaf in (values.leaves_of(spec) or {(): spec}).items():
            if shape_of(leaf) in ((), batch):
                subject = f"{key_code(path)} in {subject}" if path else subject
                cause = f"{subject} has shape {shape_words(leaf)}, with no axis of its own."
                fix = f"Declare it with shape {shape_text((*batch, 1))}."
                yield finding(cause, fix, "env_specs", key=as_key(path) or last.name)
                return


def bounds_against_shape(scene: Scene) -> Iterator[Finding]:
    """`low` and `high` of a `Bounded` spec or a `Box`, against its `shape`."""
    frame = scene.last
    if not is_a(frame.owner, "Bounded", "Box") or frame.is_user or not scene.is_data_error:
        return
    frame = next((f for f in scene.library if f.owner is frame.owner), frame)
    if frame.name != "__init__":
        return
    shape = values.sizes_in(frame.get("shape"))
    bounds = {name: shape_of(frame.get(name)) or () for name in ("low", "high")}
    if len({each for each in (shape, *bounds.values()) if each}) > 1:
        cause = f"`low` has shape {shape_text(bounds['low'])} and `high` has "
        cause += shape_text(bounds["high"]) + (f", but `shape` is {list(shape)}." if shape else ".")
        fix = "Give the bounds the whole shape, batch axes too (`expand` helps), or pass numbers."
        yield finding(cause, fix, "env_specs", key="shape")


def module_spec_keys(scene: Scene) -> Iterator[Finding]:
    """A module's `spec` must describe its `out_keys`."""
    frame = scene.last
    if not is_a(frame.owner, "TensorDictModuleBase") or frame.is_user or not frame.is_raising:
        return
    if not any("spec" in word or word == "out_keys" for word in frame.guard):
        return
    written = values.paths_in(values.attribute(frame.owner, "out_keys"))
    spec = frame.get("spec")
    if stray := [path for path in values.leaves_of(spec) if path not in written and written]:
        cause = f"`spec` describes {keys_code(stray)}, but `out_keys` is {keys_code(written)}."
    elif is_a(spec, "TensorSpec") and not is_a(spec, "Composite") and len(written) > 1:
        cause = f"`spec` describes one tensor, but `out_keys` is {keys_code(written)}."
    else:
        return
    fix = "Pass a `Composite` whose keys are the module's `out_keys`."
    yield finding(cause, fix, "env_specs", key=as_key((stray or written)[0]))
