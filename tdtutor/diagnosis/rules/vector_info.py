"""The `info` of a gymnasium vector env, whose keys come and go."""

import ast
from collections.abc import Iterator
from typing import Any

from tdtutor.diagnosis import syntax, values
from tdtutor.diagnosis.rules.gym_api import layers_of
from tdtutor.diagnosis.rules.keys import uneven_key
from tdtutor.diagnosis.rules.stacking import mismatch_words
from tdtutor.diagnosis.scene import Frame, Scene
from tdtutor.diagnosis.values import dtype_of, is_a
from tdtutor.diagnosis.wording import code, finding, key_code, keys_code
from tdtutor.records import Finding

_FINAL_KEYS = ("final_observation", "final_info", "terminal_observation", "final_obs")
_INFO_PLACES = {"step": (4, -1), "reset": (1, -1)}
_COMES_AND_GOES = "A vector env has a key only on steps when some sub-env reports it."


def old_vector_info(scene: Scene) -> Iterator[Finding]:
    """Reading a vector env's `info` as a list, or for a key that it does not hold now."""
    frame, node = scene.last, scene.last.node
    if not frame.is_user or not scene.raised("KeyError", "TypeError", "AttributeError"):
        return
    envs = [e for f in scene.user_frames for e in f.variables.values() if is_a(e, "VectorEnv")]
    envs += [e for e in values.state_of(frame.owner).values() if is_a(e, "VectorEnv")]
    if not envs:
        return
    key = scene.error_arguments[0] if scene.raised("KeyError") else None
    if key is not None and isinstance(node, ast.Subscript):
        written = frame.value(node.slice)
        key = written if type(written) in (str, int) else key
    if type(key) is str and key in _FINAL_KEYS:
        yield _final_key(key, envs[0])
        return
    if not isinstance(node, ast.Subscript | ast.Attribute):
        return
    info, source = frame.value(node.value), node.value
    walked = None
    if type(info) is str:  # `for info in infos` walks the keys
        loops = [each for each in frame.ancestry if isinstance(each, ast.For)]
        named = [n for loop in loops[-1:] for n in ast.walk(loop.iter) if isinstance(n, ast.Name)]
        source = next((n for n in named if _is_step_info(frame, n)), source)
        walked = next(
            (loop.iter for loop in loops[-1:] if isinstance(loop.iter, ast.Subscript)), None
        )
    if not _is_step_info(frame, source):
        return
    if type(key) is str:
        yield _unreported(source, info, key)
    elif type(info) is str or key is not None:
        cause = f"{code(walked or source)} is one dict of arrays, not a list with a dict for each "
        cause += f"sub-env, so {code(node)} fails."
        fix = "Read `info[key][i]`, or wrap the env in `gymnasium.wrappers.vector.DictInfoToList`."
        yield finding(cause, fix, "async_info", key=ast.unparse(source))


def saved_vector_info(scene: Scene) -> Iterator[Finding]:
    """Away from its env, such an `info` is known by the masks that come with its keys."""
    frame, node = scene.last, scene.last.node
    if not frame.is_user or not scene.raised("KeyError") or not isinstance(node, ast.Subscript):
        return
    path = values.as_path(frame.value(node.slice)) or values.as_path(scene.error_arguments[0])
    if len(path) != 1:
        return
    key, info = path[0], frame.value(node.value)
    if found := uneven_key(scene, lambda steps: any(key in _masked_keys(one) for one in steps)):
        mismatch, lineup = found
        cause = f"{mismatch_words(key_code(path), mismatch)} {_COMES_AND_GOES}"
        facts = {"key": key, "entry": mismatch.entry, "picture": lineup}
        yield finding(cause, _masking_fix(key), "async_info", **facts)
    elif _masked_keys(info) and key not in values.children_of(info):
        yield _final_key(key) if key in _FINAL_KEYS else _unreported(node.value, info, key)


def _masked_keys(info: object) -> list[str]:
    held = values.children_of(info) if type(info) is dict else {}
    masks = {key: held.get(f"_{key}") for key in held if type(key) is str}
    return [k for k, mask in masks.items() if is_a(mask, "ndarray") and dtype_of(mask) == "bool"]


def _unreported(source: ast.expr, info: object, key: str) -> Finding:
    held = keys_code([(each,) for each in values.children_of(info)])
    cause = f'{code(source)} has no `"{key}"` on this step; it holds {held}. {_COMES_AND_GOES}'
    return finding(cause, _masking_fix(key), "async_info", key=key)


def _masking_fix(key: str) -> str:
    return (
        f'Test `"{key}" in info` first, and select the sub-envs with the mask `"_{key}"`. '
        "A default of 0 would pass for a reading."
    )


def _is_step_info(frame: Frame, node: ast.expr) -> bool:
    while isinstance(node, ast.Subscript):
        node = node.value
    if not isinstance(node, ast.Name) or type(frame.value(node)) is not dict:
        return False
    made = syntax.last_assignment(frame.ancestry, node)
    if made is not None and isinstance(made.value, ast.Subscript):  # as in `step(actions)[4]`
        call, place = made.value.value, frame.value(made.value.slice)
        method = syntax.called_name(call) if isinstance(call, ast.Call) else ""
        return type(place) is int and place in _INFO_PLACES.get(method, ())
    if made is None or not isinstance(made.value, ast.Call):
        return False
    last_target = getattr(made.targets[0], "elts", [None])[-1]
    is_last = getattr(last_target, "id", None) == node.id
    return is_last and syntax.called_name(made.value) in _INFO_PLACES


def _resets_in_the_same_step(env: Any) -> bool:
    mode = values.attribute(list(layers_of(env))[-1], "autoreset_mode")
    return values.state_of(mode).get("_name_") == "SAME_STEP"


def _final_key(key: str, env: Any = None) -> Finding:
    if env is None:
        cause = (
            f'`info` has no `"{key}"`. In gymnasium 1 a vector env gives `"final_obs"` and '
            '`"final_info"`, only in `SAME_STEP` mode and only on steps when some episode ends.'
        )
        fix = (
            "Check the env's `autoreset_mode`. In the default mode, the observation and info "
            "that come with an episode's end are the final ones."
        )
    elif not _resets_in_the_same_step(env):
        cause = (
            f'`info` has no `"{key}"`. Since gymnasium 1.0 a vector env resets on the step after '
            "an episode ends, so the observation that comes with the end is the final one."
        )
        fix = (
            "Use that observation and info, or build the env with "
            '`autoreset_mode=AutoresetMode.SAME_STEP` and read `"final_obs"` and `"final_info"`.'
        )
    elif key in ("final_obs", "final_info"):
        cause = f'`info` holds `"{key}"` only on steps when some episode ends.'
        fix = _masking_fix(key)
    else:
        cause = f'With this `autoreset_mode`, `"{key}"` is called `"final_obs"` in gymnasium 1.'
        fix = 'Read `info["final_obs"]`, on the steps when it is there.'
    return finding(cause, fix, "async_info", key=key)
