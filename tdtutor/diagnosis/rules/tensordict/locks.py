"""Changes to a TensorDict or a spec that is locked."""

from typing import Any

from tdtutor.adapters.objects import UNKNOWN, is_a, type_name
from tdtutor.adapters.tensordict import (
    LockedChange,
    is_locked,
    lazy_members,
    locked_changes,
    locking_call,
)
from tdtutor.diagnosis.explanations import Explanation
from tdtutor.diagnosis.naming import attributes_of, name_of
from tdtutor.diagnosis.registry import Priority, rule
from tdtutor.diagnosis.scene import Scene
from tdtutor.diagnosis.wording import code, key_code, keys_code
from tdtutor.layout.walking import leaves_of, lookup, walk
from tdtutor.records import KeyPath


@rule("lock/tensordict", Priority.CONTRACT, at=locked_changes)
def locked_tensordict(scene: Scene, change: LockedChange) -> Explanation | None:
    """A change to a TensorDict that is locked, shared, memory-mapped or consolidated.

    Example:
        batch = TensorDict(tokens=torch.zeros(4, 7), batch_size=[4]).consolidate()
        batch["scores"] = torch.zeros(4)
    """
    if not change.was_refused or is_a(change.target, "TensorSpec"):
        return None
    root, path = _locked_root(scene, change.target)
    root = change.parent if change.parent is not UNKNOWN and root is change.target else root
    name = name_of(scene, root, fallback=f"the {type_name(root)}")
    locked = (
        f"is locked, as {code(call)} leaves it" if (call := locking_call(root)) else "is locked"
    )
    if change.parent is not UNKNOWN:
        part = f"The TensorDict under {key_code(path)}" if path else "This TensorDict"
        cause = f"{part} belongs to {name.text}, which {locked}. A part cannot be unlocked alone."
        fix = f"Check whether {name.text} may change. If so, call `unlock_()` on it; if not, work "
        fix += "on a `clone()` of the part."
        return Explanation(cause, fix, path or name.key)
    keys = _keys(change)
    fix = (
        "Check whether others who hold it must see the change. If not, work on a `copy()`; if so, "
    )
    fix += "`set_` overwrites a value in place, and `unlock_()` allows new keys."
    return Explanation(
        f"{name.text} {locked}, so {_refusal(keys)}.", fix, keys[0] if keys else name.key
    )


@rule("spec/locked", Priority.CONTRACT, at=locked_changes)
def locked_spec(scene: Scene, change: LockedChange) -> Explanation | None:
    """A change to an env's spec, which is locked.

    Example:
        env = GymEnv("Pendulum-v1")
        env.observation_spec["energy"] = Unbounded(1)
    """
    if not change.was_refused or not is_a(change.target, "TensorSpec"):
        return None
    name, keys = name_of(scene, change.target, fallback="the spec"), _keys(change)
    fix = "Change a `clone()` and assign it back, as in `env.observation_spec = spec`."
    if scene.user and scene.user.name.startswith("transform_") and scene.user.arguments:
        fix = f"Change and return {code(next(iter(scene.user.arguments)))}, the spec that this "
        fix += "method is given."
    cause = f"{name.text} is locked, as an env's specs are, so {_refusal(keys)}."
    return Explanation(cause, fix, keys[0] if keys else name.key)


def _refusal(keys: list[KeyPath]) -> str:
    return (
        f"{keys_code(keys)} cannot be added, replaced or removed" if keys else "no key can change"
    )


def _keys(change: LockedChange) -> list[KeyPath]:
    incoming = [path for each in change.incoming for path in leaves_of(each)]
    new = [path for path in incoming if lookup(change.target, path) is UNKNOWN]
    return list(dict.fromkeys(new)) or change.keys or incoming


def _locked_root(scene: Scene, target: object) -> tuple[Any, KeyPath]:
    """The outermost locked container, among the user's variables, that holds the target."""
    roots = [
        (held, path)
        for frame in scene.user_frames
        for variable in frame.variables.values()
        for held in filter(is_locked, (variable, *attributes_of(variable).values()))
        for path, child in [*walk(held), *(((), member) for member in lazy_members(held))]
        if child is target
    ]
    return max(roots, key=lambda root: len(root[1]), default=(target, ()))
