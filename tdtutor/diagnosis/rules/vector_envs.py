"""gymnasium's vector envs: what each sub-env gives, against the arrays that gather it."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from tdtutor.diagnosis import values
from tdtutor.diagnosis.costs import is_inert
from tdtutor.diagnosis.provenance import name_of
from tdtutor.diagnosis.rules.specs import key_difference, misfit_of, report, space_of
from tdtutor.diagnosis.scene import Frame, Scene
from tdtutor.diagnosis.values import is_a, shape_of, state_of
from tdtutor.diagnosis.wording import code, count, finding, key_code, shape_words
from tdtutor.layout.describing import lineup_of
from tdtutor.records import Finding, as_key
from tdtutor.render.plain import shape_text


def unlike_sub_envs(scene: Scene) -> Iterator[Finding]:
    """Sub-envs that declare different spaces."""
    frame = scene.last
    envs = values.items_of(state_of(frame.owner).get("envs")) if frame.is_raising else None
    if not is_a(frame.owner, "VectorEnv") or not envs or frame.name != "__init__":
        return
    for name in ("observation_space", "action_space"):
        lineup = lineup_of([space_of(env, name) for env in envs])
        for mismatch in lineup.mismatches[:1]:
            subject = f"{key_code(mismatch.path)} in {code(name)}" if mismatch.path else code(name)
            cause = (
                f"{subject} differs in {mismatch.aspect}: {mismatch.actual} in sub-env "
                f"{mismatch.entry}, but {mismatch.expected} in sub-env {mismatch.reference}."
            )
            fix = "Give every sub-env the same spaces, padding the observation if need be."
            key = as_key(mismatch.path) or name
            yield finding(cause, fix, "env_specs", key=key, entry=mismatch.entry, picture=lineup)
            return
        if name in frame.guard:
            yield from _unlike_ranges(name, [space_of(env, name) for env in envs])


def _unlike_ranges(name: str, spaces: list[Any]) -> Iterator[Finding]:
    """Spaces of one layout still differ if they allow other values."""
    for path in values.leaves_of(spaces[0]) or [()]:
        for limit in ("low", "high", "n", "nvec", "start"):
            held: list[Any] = [state_of(values.lookup(space, path)).get(limit) for space in spaces]
            if not is_inert(held) or not all(is_a(each, "ndarray", "generic") for each in held):
                continue
            votes = [each.tobytes() for each in held]
            usual, times = Counter(votes).most_common(1)[0]
            usual = usual if 2 * times > len(votes) else votes[0]
            if (odd := next((at for at, v in enumerate(votes) if v != usual), None)) is None:
                continue
            other = votes.index(usual)
            place = (held[odd] != held[other]).argmax()
            actual, expected = (f"{held[at].flat[place]:g}" for at in (odd, other))
            subject = f"{key_code(path)} in {code(name)}" if path else code(name)
            cause = f"{subject} has {code(limit)} {actual} in sub-env {odd}, but {expected} in "
            cause += f"sub-env {other}."
            fix = "Give every sub-env the same spaces, with bounds wide enough for all."
            if name == "observation_space" and limit in ("low", "high"):
                fix += ' If they are meant to differ, pass `observation_mode="different"`.'
            facts = {"key": as_key(path) or name, "expected": expected, "actual": actual}
            yield finding(cause, fix, "env_specs", entry=odd, **facts)
            return


def gathering(scene: Scene) -> Iterator[Finding]:
    """Observations, info, rewards or actions that do not fit the vector env's arrays."""
    frame = next((f for f in scene.inside("VectorEnv") if f in scene.library), None)
    if frame is None or not scene.is_data_error or any(scene.inside("Env")):
        return
    if frame.name == "_add_info":
        yield from _uneven_info(frame)
    elif frame is not scene.last:
        yield from _observations(frame.owner)
    elif frame.name == "step":
        yield from _step_values(scene, frame)


def _observations(env: Any) -> Iterator[Finding]:
    space = state_of(env)["single_observation_space"]
    declared = values.leaves_of(space)
    observations = values.items_of(state_of(env).get("_env_obs")) or []
    for at, observation in enumerate(observations):
        if observation is None:
            continue
        if declared.keys() - values.leaves_of(observation).keys():
            yield key_difference(declared, values.leaves_of(observation), entry=at)
            return
        for path, leaf_space in (declared or {(): space}).items():
            leaf = values.lookup(observation, path)
            misfit = misfit_of(path, leaf, leaf_space, "observation_space")
            if misfit and misfit.aspect == "shape":
                yield report(misfit, "" if path else "the observation", at)
                return


def _uneven_info(frame: Frame) -> Iterator[Finding]:
    path, value, array = values.as_path(frame.get("key")), frame.get("value"), frame.get("array")
    if path and shape_of(array) and (shape_of(value) or ()) != (shape_of(array) or ())[1:]:
        expected = shape_text((shape_of(array) or ())[1:])
        cause = (
            f"The info key {key_code(path)} has shape {shape_words(value)} in sub-env "
            f"{frame.get('env_num')}, but an earlier sub-env gave {expected}."
        )
        fix = "Pad it to one shape, or report it as a list, which is kept as an object."
        facts = {"key": as_key(path), "entry": frame.get("env_num"), "expected": expected}
        yield finding(cause, fix, "async_info", actual=shape_words(value), **facts)


def _step_values(scene: Scene, frame: Frame) -> Iterator[Finding]:
    actions, wanted = frame.get("actions"), state_of(frame.owner)["num_envs"]
    given = (shape_of(actions) or (len(values.items_of(actions) or ()),))[0]
    if given != wanted and not values.children_of(actions):
        name = name_of(scene, actions, fallback="the argument")
        cause = f"{name.text} holds {count(given, 'action')}, but there are {wanted} sub-envs."
        fix = "Pass one action for each sub-env, in the shape of `action_space`."
        yield finding(cause, fix, "env_specs", key=name.key)
    elif frame.opname == "STORE_SUBSCR":
        role = getattr(getattr(frame.node, "value", None), "attr", "").strip("_")
        role = {"rewards": "reward", "terminations": "terminated"}.get(role, "truncated")
        cause = f"Sub-env {frame.get('i')} returned a {code(role)} that is not a single number."
        fix = f"Return {code(role)} from `step` as a Python scalar."
        yield finding(cause, fix, "env_specs", key=role, entry=frame.get("i"))
