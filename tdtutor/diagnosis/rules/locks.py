"""Changes to a TensorDict or a spec that is locked."""

from collections.abc import Iterator
from typing import Any

from tdtutor.diagnosis import values
from tdtutor.diagnosis.provenance import name_of, trail
from tdtutor.diagnosis.scene import Scene
from tdtutor.diagnosis.values import is_a, state_of
from tdtutor.diagnosis.wording import code, finding, key_code, keys_code
from tdtutor.records import Finding, KeyPath, as_key


def locked(scene: Scene) -> Iterator[Finding]:
    last = scene.last
    if last.package not in ("tensordict", "torchrl") or not last.is_raising:
        return
    target = last.get("self", "_self")
    if last.name == "_check_unlock":
        yield from _locked_parent(scene, target)
        return
    if not _is_locked(target) or not any("locked" in word for word in last.outer_guards):
        return
    keys = _keys_being_changed(scene)
    root = _locked_root(scene, target)
    name = name_of(scene, root, fallback=f"the {values.type_name(target)}")
    change = (
        f"{keys_code(keys)} cannot be added, replaced or removed" if keys else "no key can change"
    )
    if is_a(target, "TensorSpec"):
        cause = f"{name.text} is locked, as an env's specs are, so {change}."
        fix = (
            "Change a `clone()` and assign it back, as in `env.observation_spec = spec`, "
            "or call `env.set_spec_lock_(False)` first."
        )
        if scene.user and scene.user.name.startswith("transform_") and scene.user.arguments:
            given = code(next(iter(scene.user.arguments)))
            fix = f"Change and return {given}, the spec that this method is given."
    else:
        cause = f"{name.text} is locked{_reason(root)}, so {change}."
        fix = "Work on a shallow `copy()` or a `clone()`, or change it inside `with td.unlock_():`."
        if keys and values.lookup(target, keys[0][-1:]) is not values.UNKNOWN:
            fix += " To overwrite values in place, use `set_` or `update_`."
    key = as_key(keys[0]) if keys else name.key
    lesson = "env_specs" if is_a(target, "TensorSpec") else None
    yield finding(cause, fix, lesson, extras=trail(scene, cause), key=key)


def _is_locked(value: object) -> bool:
    state = state_of(value)
    inner = [
        *values.lazy_members(value)[:1],
        *filter(values.is_tensordict, [state.get("_tensordict")]),
    ]
    return state.get("_is_locked") is True or any(map(_is_locked, inner))


def _reason(value: object) -> str:
    state = state_of(value)
    if state.get("_is_memmap") is True:
        return ", as `memmap_()` leaves it"
    if state.get("_is_shared") is True:
        return ", as `share_memory_()` leaves it"
    return ", as `consolidate()` leaves it" if "_consolidated" in state else ""


def _keys_being_changed(scene: Scene) -> list[KeyPath]:
    for frame in scene.library:
        if not values.is_tensordict(frame.owner) and not is_a(frame.owner, "TensorSpec"):
            continue
        passed = [frame.get("key", "index", "old_key", "name", "input_dict_or_td")]
        passed += values.items_of(frame.get("args", "keys")) or []
        if keys := values.paths_in(passed):
            return keys
        incoming = [path for each in passed for path in values.leaves_of(each)]
        if incoming:
            held = values.leaves_of(frame.owner)
            return [path for path in incoming if path not in held] or incoming
    return []


def _locked_root(scene: Scene, target: object) -> Any:
    """The outermost locked container, among the user's variables, that holds the target."""
    roots = [
        (len(path), held)
        for frame in scene.user_frames
        for variable in frame.variables.values()
        for held in (variable, *values.attributes_of(variable).values())
        if not is_a(variable, "module") and _is_locked(held)
        for path, child in [*values.walk(held), *(((), m) for m in values.lazy_members(held))]
        if child is target
    ]
    return max(roots, key=lambda root: root[0])[1] if roots else target


def _locked_parent(scene: Scene, target: object) -> Iterator[Finding]:
    root = _locked_root(scene, target)
    if root is target:
        root = scene.last.get("obj")
    parent = name_of(scene, root, fallback="its parent")
    path = next((path for path, child in values.walk(root) if child is target), ())
    part = f"The TensorDict under {key_code(path)}" if path else "This TensorDict"
    cause = f"{part} belongs to {parent.text}, which is locked{_reason(root)}. A part of a locked "
    cause += "TensorDict cannot be unlocked alone."
    fix = f"Call `unlock_()` on {parent.text}, the root, or work on a `clone()` of the part."
    yield finding(cause, fix, None, key=as_key(path) or parent.key)
