"""Data against the specs and spaces that declare it, in envs of either library."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from tdtutor.adapters import gymnasium, torchrl
from tdtutor.adapters.frames import Frame
from tdtutor.adapters.objects import definer_of, is_a, package_of, type_name
from tdtutor.adapters.tensordict import declared_keys, is_tensordict, keys_in_hand, lazy_members
from tdtutor.diagnosis.conflicts import (
    SpecConflict,
    TypeConflict,
    any_shape,
    layout_conflict,
)
from tdtutor.diagnosis.explanations import Explanation
from tdtutor.diagnosis.naming import name_of, surroundings
from tdtutor.diagnosis.operations import operations
from tdtutor.diagnosis.registry import Priority, rule
from tdtutor.diagnosis.scene import Scene
from tdtutor.diagnosis.wording import code, key_code, keys_code
from tdtutor.layout.describing import lineup_of
from tdtutor.layout.specs import Misfit, misfits, out_of_bounds
from tdtutor.layout.values import is_tensor, shape_of
from tdtutor.layout.walking import leaves_of, lookup, walk
from tdtutor.records import KeyPath
from tdtutor.render.plain import shape_text


class Fault(NamedTuple):
    path: KeyPath
    leaf: Any
    misfit: Misfit
    declared_in: str  # such as "action_spec"; empty if the spec belongs to no env


def fault_explanation(fault: Fault, subject: str = "", entry: int | None = None) -> Explanation:
    (aspect, actual, expected), spec = (
        fault.misfit,
        code(fault.declared_in) if fault.declared_in else "its spec",
    )
    who = "" if entry is None else f"In sub-env {entry}, "
    cause = (
        f"{who}{subject or key_code(fault.path)} has {aspect} {actual}, but {spec} says {expected}."
    )
    fix = "Check which is right, the data or the declaration, and then that every reset and step "
    fix += "keeps to it."
    if fault.declared_in.startswith("action"):
        fix = (
            f"Check what the policy writes against a random sample of {spec}, which shows the form."
        )
    elif (actual, expected) == ("float64", "float32"):
        fix = "Find where it becomes float64, as numpy's values do, and make it float32 there."
    elif aspect == "dtype":
        fix = "Check which is right, the data or the declaration. A cast may lose the values."
    elif aspect == "values":
        fix = (
            "Find what gives those values. Clipping them, or widening the bounds, may hide a fault."
        )
    # A misfit leaves out the batch dims, which are right whatever they are.
    shown, wanted = (
        ([int(size) for size in re.findall(r"\d+", text)] for text in (actual, expected))
        if aspect == "shape"
        else ([], [])
    )
    pattern = (*any_shape(len(shape_of(fault.leaf) or ()) - len(shown)), *wanted)
    conflicts = [
        layout_conflict(fault.leaf, aspect, pattern),
        SpecConflict(None, fault.declared_in),
    ]
    return Explanation(cause, fix, fault.path, entry, expected, actual, conflicts=conflicts)


def key_difference(declared: Any, given: Any, entry: int | None = None) -> Explanation:
    extra, absent = sorted(set(given) - set(declared)), sorted(set(declared) - set(given))
    env = "the env" if entry is None else f"sub-env {entry}"
    parts = [f"{env} returns {keys_code(extra)}, which its spec does not declare"] * bool(extra)
    parts += [f"the spec declares {keys_code(absent)}, which {env} does not return"] * bool(absent)
    fix = "Check that every reset and step returns the declared keys, and no others."
    return Explanation(
        ", and ".join(parts) + ".",
        fix,
        [*extra, *absent][0],
        entry,
        conflicts=[SpecConflict(None), TypeConflict(None)],
    )


def _declared_by(env: Any) -> dict[KeyPath, tuple[Any, str]]:
    """Each leaf spec of an env by its key, with the name of the spec that holds it."""
    declared: dict[KeyPath, tuple[Any, str]] = {}
    for name, composite in torchrl.env_specs(env).items():
        declared |= {
            p: (s, name) for p, s in leaves_of(composite).items() if not is_a(s, "Composite")
        }
    for group in ("observation", "action") if gymnasium.is_gym_env(env) else ():
        space = gymnasium.space_of(env, f"{'single_' * is_a(env, 'VectorEnv')}{group}_space")
        declared |= {
            p: (s, f"{group}_space") for p, s in (leaves_of(space) or {(group,): space}).items()
        }
    return declared


def _in_env(scene: Scene, fault: Fault, subject: str = "") -> Explanation:
    explanation = fault_explanation(fault, subject, gymnasium.failing_sub_env(scene))
    if fault.declared_in.startswith("action"):
        return replace(explanation, details=surroundings(scene, explanation.cause))
    for env, _ in torchrl.running_envs(scene).values():
        for transform in torchrl.transforms_of(env):
            hook = definer_of(type(transform), "transform_observation_spec")
            is_own = package_of(type(transform)) != "torchrl" and package_of(hook) == "torchrl"
            if is_own and fault.path in declared_keys(transform, "out_keys"):
                fix = f"Check {code(type_name(transform))}: it writes this key, and has no "
                fix += "`transform_observation_spec` to declare a change."
                return replace(explanation, fix=fix)
    return explanation


def _spec_checks(scene: Scene) -> Iterator[tuple[Any, Any, bool]]:
    yield from torchrl.spec_uses(scene)
    yield from ((space, value, False) for space, value in gymnasium.space_checks(scene))


@rule("spec/value", Priority.CONTRACT, at=_spec_checks)
def value_against_spec(scene: Scene, site: tuple[Any, Any, bool]) -> Explanation | None:
    """A value that a spec or a space was asked to check or encode, and that does not fit.

    Example:
        env = gym.make("CartPole-v1")
        env.reset()
        env.step(np.array([1]))
    """
    spec, value, is_encoding = site
    above, group = _name_of_spec(scene, spec)
    declared, given = leaves_of(spec), leaves_of(value)
    if declared and given and declared.keys() != given.keys() and scene.last.is_raising:
        return key_difference(declared, given)
    for path, leaf_spec in (declared or {(): spec}).items():
        leaf = lookup(value, path)
        lead = len(shape_of(leaf) or ()) - len(shape_of(leaf_spec) or ())
        lead = max(lead, 0) if is_a(spec, "TensorSpec") and not is_encoding else 0
        # Encoding casts, and makes one-hot rows from indices.
        found = [
            each
            for each in misfits(leaf, leaf_spec, lead)
            if each.aspect == "shape" or not is_encoding
        ]
        misfit = found[0] if found else out_of_bounds(leaf, leaf_spec)
        if misfit and not (is_encoding and is_a(leaf_spec, "OneHot")):
            whole, name = above + path, name_of(scene, leaf).text
            subject = key_code(whole) if whole else name or "the value"
            subject += f" ({name})" if whole and name and not path and whole[-1] not in name else ""
            return _in_env(scene, Fault(whole, leaf, misfit, group), subject)
    return None


def _name_of_spec(scene: Scene, spec: object) -> tuple[KeyPath, str]:
    """A leaf spec's key, and the env's spec or space that holds it."""
    for env, _ in torchrl.running_envs(scene).values():
        for path, (held, group) in _declared_by(env).items():
            if held is spec:
                return path, group
    variables = (
        held
        for frame in reversed(scene.frames)
        for held in (frame.variables if frame.is_user else frame.locals).values()
    )
    paths = (
        path
        for each in variables
        if is_a(each, "Composite", "Space")
        for path, held in walk(each)
        if held is spec
    )
    return next(paths, ()), ""


def _envs(scene: Scene) -> list[list[tuple[Any, list[Frame]]]]:
    envs = list(torchrl.running_envs(scene).values())
    return [envs] if envs else []


@rule("spec/env-data", Priority.DECLARATION, at=_envs, also=("AttributeError",))
def env_against_spec(scene: Scene, envs: list[tuple[Any, list[Frame]]]) -> Explanation | None:
    """What a running env was given or returned, against its specs.

    Example:
        env = GymEnv("CartPole-v1", categorical_action_encoding=True)
        column = TensorDictModule(lambda seen: seen[:1].long(), ["observation"], ["action"])
        env.rollout(3, column)
    """
    if scene.last.is_user and not any(each.arrays for each in operations(scene)):
        return None
    declared, returned = torchrl.compared_keys(scene)
    if declared != returned:
        bare = [set(map(_bare, keys)) for keys in (declared, returned)]
        return key_difference(*(bare if bare[0] != bare[1] else (declared, returned)))
    tripped = {key for path in keys_in_hand(scene) for key in path}
    faults = [found for env, frames in envs for found in _faults(scene, env, frames)]
    faults.sort(
        key=lambda found: (found[0].misfit.aspect != "shape", found[0].path[-1] not in tripped)
    )
    is_in_policy = any(frame.name == "forward" for frame in scene.inside("TensorDictModuleBase"))
    for fault, spec, env in faults:
        # Envs put up with other dtypes, and with a flag that lacks its last axis.
        is_lenient = fault.misfit.aspect != "shape" or _lacks_only_unit_axes(fault.misfit)
        is_action = fault.declared_in.startswith("action")
        is_at_issue = torchrl.is_checking_specs(scene) or fault.path[-1] in tripped
        if is_in_policy and (is_lenient or is_action):
            continue
        if is_lenient and not is_at_issue and (not is_action or scene.last.is_user):
            continue
        batch, shape = (
            torchrl.env_batch_size(env),
            shape_of(torchrl.env_specs(env).get(fault.declared_in)),
        )
        if (
            batch is not None
            and shape is not None
            and shape != batch
            and env is torchrl.base_env(env)
        ):
            cause = f"{code(fault.declared_in)}, which holds {key_code(fault.path)}, is a "
            cause += f"`Composite` of shape {shape_text(shape)}, but the env has batch_size "
            cause += f"{shape_text(batch)}."
            fix = "Pass `shape=env.batch_size`: the shape of a `Composite` is a batch size."
            return Explanation(
                cause,
                fix,
                fault.declared_in,
                None,
                shape_text(batch),
                shape_text(shape),
                conflicts=[SpecConflict(None, fault.declared_in)],
            )
        pair = [{fault.path[-1]: spec}, {fault.path[-1]: fault.leaf}]
        is_drawn = (
            fault.misfit.actual == shape_text(shape_of(fault.leaf) or ())
            or fault.misfit.aspect == "dtype"
        )
        is_drawn = is_drawn and (
            fault.misfit.aspect == "shape" or shape_of(spec) == shape_of(fault.leaf)
        )
        return replace(
            _in_env(scene, fault), picture=lineup_of(pair, ["spec", "data"]) if is_drawn else None
        )
    return None


def _lacks_only_unit_axes(misfit: Misfit) -> bool:
    shapes = (text.strip("[]").split(", ") for text in (misfit.actual, misfit.expected))
    actual, expected = ([size for size in shape if size not in ("1", "")] for shape in shapes)
    return actual == expected


def _bare(path: KeyPath) -> KeyPath:
    return path[1:] if path[:1] == ("next",) and len(path) > 1 else path


def _faults(scene: Scene, env: Any, frames: list[Frame]) -> Iterator[tuple[Fault, Any, Any]]:
    """The misfits in the env's own frames. Others may hold data before or after a transform."""
    declared, own = _declared_by(env), len(torchrl.env_batch_size(env) or ())
    held = (data for frame in frames for data in torchrl.data_of_env(env, frame))
    for data in {
        id(each): each for whole in held for each in lazy_members(whole) or [whole]
    }.values():
        lead = len(shape_of(data) or ()) if is_tensordict(data) else own
        if lead < own and not any(scene.inside("BatchedEnvBase")):
            lead = own  # an env may leave its batch size to be filled in
        for path, leaf in leaves_of(data).items():
            spec, group = declared.get(_bare(path), (None, ""))
            if spec is None or (
                is_a(env, "GymLikeEnv") and group == "action_spec" and not is_tensor(leaf)
            ):
                continue
            found = misfits(leaf, spec, lead, own)
            misfit = (
                found[0]
                if found
                else out_of_bounds(leaf, spec)
                if torchrl.is_checking_specs(scene)
                else None
            )
            if misfit:
                yield Fault(_bare(path), leaf, misfit, group), spec, env
