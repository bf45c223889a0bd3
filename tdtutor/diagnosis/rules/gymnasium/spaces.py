"""What gymnasium's envs return, against their spaces and a vector env's arrays."""

import ast
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tdtutor.adapters.frames import Frame
from tdtutor.adapters.gymnasium import (
    Gathering,
    gatherings,
    layers_of,
    own_space,
    space_limits,
    space_of,
    sub_envs,
)
from tdtutor.adapters.objects import UNKNOWN, attribute, is_a, items_of, package_of, type_name
from tdtutor.adapters.syntax import assignments_to, called_name, receiver_of, words_in
from tdtutor.diagnosis.conflicts import (
    DtypeConflict,
    NumelConflict,
    ShapeConflict,
    TypeConflict,
)
from tdtutor.diagnosis.explanations import Explanation
from tdtutor.diagnosis.naming import name_of
from tdtutor.diagnosis.registry import Priority, later_explanation, rule
from tdtutor.diagnosis.rules.torchrl.specs import Fault, fault_explanation, key_difference
from tdtutor.diagnosis.scene import Scene, last_frame
from tdtutor.diagnosis.wording import code, count, key_code, mismatch_words
from tdtutor.layout.describing import lineup_of
from tdtutor.layout.specs import misfits
from tdtutor.layout.values import children_of, dtype_of, numbers_of, shape_of
from tdtutor.layout.voting import Verdict, odd_one_out
from tdtutor.layout.walking import leaves_of, lookup
from tdtutor.records import KeyPath


def _in(name: str, path: KeyPath) -> str:
    return f"{key_code(path)} in {code(name)}" if path else code(name)


@rule(
    "spec/sub-env-spaces",
    Priority.CONTRACT,
    at=lambda scene: (f for f in last_frame(scene) if sub_envs(f.owner)),
)
def unlike_sub_envs(scene: Scene, frame: Frame) -> Explanation | None:
    """Sub-envs that declare different spaces.

    Example:
        gym.vector.SyncVectorEnv([lambda: gym.make("CartPole-v1"), lambda: gym.make("Acrobot-v1")])
    """
    fix = "Check how that sub-env is built: a vector env needs the same spaces in all."
    for name in ("observation_space", "action_space") if frame.name == "__init__" else ():
        spaces = [space_of(env, name) for env in sub_envs(frame.owner)]
        lineup = replace(lineup_of(spaces), noun="sub-env")
        for odd in lineup.mismatches[:1]:
            cause = mismatch_words(_in(name, odd.path), odd, "sub-env")
            return Explanation(
                cause, fix, odd.path or name, odd.entry, odd.expected, odd.actual, lineup
            )
        # Spaces of one layout still differ if they allow other values.
        for path, limit, verdict in _unlike_limits(spaces) if name in frame.guard else ():
            pairs = zip(verdict.actual, verdict.expected, strict=False)
            for actual, expected in ((f"{a:g}", f"{b:g}") for a, b in pairs if a != b):
                cause = f"{_in(name, path)} has {code(limit)} {actual} in sub-env {verdict.entry}, "
                cause += f"but {expected} in sub-env {verdict.reference}."
                return Explanation(cause, fix, path or name, verdict.entry, expected, actual)
    return None


def _unlike_limits(spaces: list[Any]) -> Iterator[tuple[KeyPath, str, Verdict]]:
    for path in leaves_of(spaces[0]) or [()]:
        limits = [space_limits(lookup(space, path)) for space in spaces]
        for limit in limits[0]:
            held = (numbers_of(each.get(limit)) for each in limits)
            if verdict := odd_one_out(() if each is None else tuple(each.flat) for each in held):
                yield path, limit, verdict


@rule("spec/sub-env-output", Priority.CONTRACT, at=gatherings)
def sub_env_output(scene: Scene, gathering: Gathering) -> Explanation | None:
    """An observation, a reward or a number of actions that does not fit a vector env's arrays.

    Example:
        envs = gym.make_vec("CartPole-v1", 3, vectorization_mode="sync")
        envs.reset()
        envs.step(np.array([0, 1]))
    """
    space = attribute(gathering.env, "single_observation_space")
    for at, observation in enumerate(items_of(gathering.observations) or ()):
        if (
            observation is not None
            and children_of(space).keys() - children_of(observation).keys()
            and is_a(space, "Dict")
        ):
            return key_difference(leaves_of(space), leaves_of(observation), entry=at)
        for fault in _faults(observation, space):
            if fault.misfit.aspect == "shape" or f"'{fault.misfit.actual}'" in scene.message:
                return fault_explanation(fault, "" if fault.path else "the observation", at)
    actions, wanted = gathering.actions, attribute(gathering.env, "num_envs")
    given = (shape_of(actions) or [len(items_of(actions) or ())])[0]
    if actions is not UNKNOWN and given != wanted and not children_of(actions):
        name = name_of(scene, actions, fallback="the argument")
        cause = f"{name.text} holds {count(given, 'action')}, but there are {wanted} sub-envs."
        return Explanation(
            cause,
            "Check what the policy returns: one action for each sub-env, in the shape of "
            "`action_space`.",
            name.key,
            conflicts=[ShapeConflict(actions, shape_of(actions) or (), (wanted,), "leading")],
        )
    if gathering.scalar:
        cause = f"Sub-env {gathering.sub_env} returned a {code(gathering.scalar)} that is not a "
        cause += "single number."
        return Explanation(
            cause,
            "Find where `step` computes it, and why it has several values.",
            gathering.scalar,
            gathering.sub_env,
            conflicts=[TypeConflict(None)],
        )
    return None


def _faults(observation: Any, space: Any) -> Iterator[Fault]:
    for path, leaf_space in (leaves_of(space) or {(): space}).items():
        leaf = lookup(observation, path)
        yield from (
            Fault(path, leaf, each, "observation_space") for each in misfits(leaf, leaf_space)
        )


def _observations(scene: Scene) -> Iterator[tuple[str, Any, Any]]:
    """The user's variables that only `reset` and `step` ever fill, with their values and envs."""
    for frame in scene.user_frames[:3]:
        for name, held in frame.variables.items():
            made = assignments_to(frame.ancestry, name) if is_a(held, "ndarray", "dict") else []
            made = [each for each in made if not isinstance(each.value, ast.Name)]
            firsts = [
                getattr(getattr(each.targets[0], "elts", [None])[0], "id", "") for each in made
            ]
            if (
                made
                and set(firsts) == {name}
                and {called_name(each.value) for each in made} <= {"reset", "step"}
            ):
                env = scene.read(frame, receiver_of(made[0].value))
                yield from [(name, held, env)] * is_a(env, "Env")


@rule("spec/observation", Priority.DECLARATION, at=_observations)
def observation_against_space(scene: Scene, site: tuple[str, Any, Any]) -> Explanation | None:
    """An observation that breaks its space, and fails only in a network or buffer sized from it.

    Example:
        env = gym.wrappers.TransformObservation(gym.make("CartPole-v1"), np.diff, None)
        state, _ = env.reset()
        nn.Linear(*env.observation_space.shape, 2)(torch.as_tensor(state))
    """
    name, observation, env = site
    faults = list(_faults(observation, space_of(env, "observation_space")))
    inner = later_explanation(scene, Priority.DECLARATION) if faults else None
    for fault in faults if inner else ():
        assert inner is not None
        shape, is_dtype = shape_of(fault.leaf) or (), fault.misfit.aspect == "dtype"
        is_used = scene.user and scene.user.node and name in words_in(scene.user.ancestry[-2:][0])
        kinds = (DtypeConflict,) if is_dtype else (ShapeConflict, NumelConflict)
        operands = [each.operand for each in inner.conflicts if type(each) in kinds]
        is_used = is_used or any(
            dtype_of(each) == fault.misfit.actual
            if is_dtype
            else (shape_of(each) or ())[-len(shape) :] == shape
            for each in operands
        )
        if is_used and operands:
            explanation = fault_explanation(fault, _in(name, fault.path))
            details = [f"As a result, {inner.cause}"]
            return replace(
                explanation,
                fix=_wrapper_fix(env) or explanation.fix,
                key=fault.path or name,
                details=details,
                conflicts=[*explanation.conflicts, *inner.conflicts],
            )
    return None


def _wrapper_fix(env: Any) -> str:
    for layer in layers_of(env):
        if own_space(layer, "observation_space") is not None:
            break
        if package_of(type(layer)) != "gymnasium" and is_a(layer, "ObservationWrapper"):
            return (
                f"Check {code(type_name(layer))}: it changes the observation, and sets no "
                "`observation_space` of its own."
            )
    return ""
