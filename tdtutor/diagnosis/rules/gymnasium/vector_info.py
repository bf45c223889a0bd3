"""The `info` of a vector env: one dict of arrays, whose keys come and go."""

import ast
from typing import Any

from tdtutor.adapters.frames import Frame
from tdtutor.adapters.gymnasium import InfoWrite, autoreset_mode, info_writes
from tdtutor.adapters.objects import is_a
from tdtutor.adapters.syntax import assignments_to, called_name
from tdtutor.adapters.tensordict import as_path
from tdtutor.adapters.torchrl import is_refusing_autoreset
from tdtutor.diagnosis.explanations import Explanation
from tdtutor.diagnosis.naming import attributes_of
from tdtutor.diagnosis.origins.python_values import user_files
from tdtutor.diagnosis.registry import Priority, rule
from tdtutor.diagnosis.rules.tensordict.keys import Read, entries_around, own_reads, uneven_key
from tdtutor.diagnosis.scene import Scene, last_frame, user_frame
from tdtutor.diagnosis.wording import code, key_code, keys_code, shape_words, source_of
from tdtutor.layout.values import children_of, dtype_of, shape_of
from tdtutor.records import SourceLine
from tdtutor.render.plain import shape_text
from tdtutor.trace.source import line_of, tree_of

_FINAL_KEYS = ("final_observation", "final_info", "terminal_observation", "final_obs")
_INFO_PLACES = {"step": (4, -1), "reset": (1, -1)}
_COMES_AND_GOES = " A vector env has a key only on steps when some sub-env reports it."


@rule("vector-info/read", Priority.INTERFACE, at=user_frame, also=("AttributeError",))
def info_read(scene: Scene, frame: Frame) -> Explanation | None:
    """A vector env's `info`, read for a key that it lacks on this step, or read as a list.

    Example:
        envs = gym.make_vec("CartPole-v1", 2, vectorization_mode="sync")
        obs, info = envs.reset()
        info["episode"]
    """
    node = frame.node
    if not isinstance(node, ast.Subscript | ast.Attribute):
        return None
    env = _vector_env(scene)
    for info, (key, *_) in own_reads(scene):
        is_info = bool(_masked_keys(info)) or (
            env is not None and _is_info(scene, frame, node.value)
        )
        if key in _FINAL_KEYS:
            return None
        for steps in entries_around(scene, info):
            if any(key in _masked_keys(step) for step in steps):
                return uneven_key(steps, (key,), _COMES_AND_GOES, _masking_fix(key))
        if is_info and key not in children_of(info):
            cause = f'{code(node.value)} has no `"{key}"` on this step; it holds '
            cause += f"{keys_code((each,) for each in children_of(info))}."
            return Explanation(cause + _COMES_AND_GOES, _masking_fix(key), key)
    sources = [node.value] if type(scene.error_argument) is int else []
    if type(scene.read(frame, node.value)) is str:  # `for info in infos` walks the keys
        loops = [each.iter for each in frame.ancestry if isinstance(each, ast.For)]
        sources = [
            each
            for loop in loops[-1:]
            for each in ast.walk(loop)
            if isinstance(each, ast.Name | ast.Subscript)
        ]
    for source in sources if env is not None else ():
        if _is_info(scene, frame, source):
            cause = f"{code(source)} is one dict of arrays, not a list with a dict for each "
            cause += f"sub-env, so {code(node)} fails."
            fix = "Check how it is read: `info[key][i]`, or through "
            fix += "`gymnasium.wrappers.vector.DictInfoToList`."
            return Explanation(cause, fix, source_of(source))
    return None


def _masked_keys(info: object) -> list[str]:
    """Away from its env, such an `info` is known by the masks that come with its keys."""
    held = children_of(info) if type(info) is dict else {}
    return [
        key
        for key in held
        if is_a(mask := held.get(f"_{key}"), "ndarray") and dtype_of(mask) == "bool"
    ]


def _is_info(scene: Scene, frame: Frame, node: ast.expr) -> bool:
    """Whether its variable only ever gets the last value that `step` or `reset` returns."""
    while isinstance(node, ast.Subscript):
        node = node.value
    made = assignments_to(frame.ancestry, getattr(node, "id", ""))
    for assignment in made:
        call, last = assignment.value, getattr(assignment.targets[0], "elts", [None])[-1]
        place = -1 if getattr(last, "id", None) == getattr(node, "id", "") else None
        if isinstance(call, ast.Subscript):  # as in `step(actions)[4]`
            place, call = scene.read(frame, call.slice), call.value
        if type(place) is not int or place not in _INFO_PLACES.get(called_name(call), ()):
            return False
    return bool(made) and type(scene.read(frame, node)) is dict


def _masking_fix(key: str) -> str:
    return (
        f'Check the spelling, then test `"{key}" in info` first and select the sub-envs with '
        f'the mask `"_{key}"`. A default of 0 would pass for a reading.'
    )


def _vector_env(scene: Scene) -> Any:
    owners = (attributes_of(frame.owner) | frame.variables for frame in scene.user_frames)
    return next(
        (each for held in owners for each in held.values() if is_a(each, "VectorEnv")), None
    )


def _builders(scene: Scene) -> list[SourceLine]:
    """Code that asks for `"final_obs"` knows gymnasium 1, so the mode is what was left out."""
    return [
        line_of(filename, call)
        for filename in user_files(scene)
        for call in ast.walk(tree_of(filename))
        if called_name(call) in ("SyncVectorEnv", "AsyncVectorEnv", "make_vec")
    ][:1] + [scene.line]


def _reads_and_refusals(scene: Scene) -> list[Read | Frame]:
    return [*own_reads(scene), *last_frame(scene)]


@rule(
    "vector-info/autoreset",
    Priority.INTERFACE,
    at=_reads_and_refusals,
)
def autoreset(scene: Scene, site: Read | Frame) -> Explanation | None:
    """Code that counts on a sub-env being reset in the very step that ends its episode.

    Example:
        envs = gym.make_vec("CartPole-v1", 2, vectorization_mode="sync")
        obs, info = envs.reset()
        info["final_observation"]
    """
    later = "a vector env resets a sub-env on the step after its episode ends"
    if isinstance(site, Frame):
        cause = f"By gymnasium's default `autoreset_mode`, {later}, and torchrl cannot wrap that."
        fix = "Build it with `autoreset_mode=gym.vector.AutoresetMode.SAME_STEP`."
        return Explanation(cause, fix, "autoreset_mode") if is_refusing_autoreset(scene) else None
    (info, (key, *_)), env = site, _vector_env(scene)
    if key not in _FINAL_KEYS or (env is None and not _masked_keys(info)):
        return None
    cause = f'`info` has no `"{key}"`.'
    if env is None or autoreset_mode(env) != "SAME_STEP":
        cause += f" By default since gymnasium 1.0, {later}, and that step is no transition."
        fix = "Check the env's `autoreset_mode`. By default, what comes with an episode's end is "
        return Explanation(
            cause,
            fix + 'final; `SAME_STEP` gives `"final_obs"` and `"final_info"`.',
            key,
            lines=_builders(scene) if key == "final_obs" else (),
        )
    name = key if key == "final_info" else "final_obs"
    cause += f' In gymnasium 1 it is called `"{name}"`.' * (name != key)
    return Explanation(
        f"{cause} It is there only on steps when some episode ends.", _masking_fix(name), key
    )


@rule("vector-info/uneven-value", Priority.CONTRACT, at=info_writes)
def uneven_info(scene: Scene, write: InfoWrite) -> Explanation | None:
    """An `info` value whose shape differs between sub-envs.

    Example:
        class Contacts(gym.Wrapper):
            def reset(self, *, seed=None, options=None):
                return self.env.reset()[0], {"contacts": np.zeros(seed + 2)}

        gym.vector.SyncVectorEnv([lambda: Contacts(gym.make("CartPole-v1"))] * 2).reset(seed=0)
    """
    path, rows = as_path(write.key), shape_of(write.array)
    if not path or not rows or (shape_of(write.value) or ()) == rows[1:]:
        return None
    actual, expected = shape_words(write.value), shape_text(rows[1:])
    cause = f"The info key {key_code(path)} has shape {actual} in sub-env {write.sub_env}, but an "
    cause += f"earlier sub-env gave {expected}."
    fix = "Check whether its size is meant to vary. If so, report it as a list, which is kept as "
    fix += "an object."
    return Explanation(cause, fix, path, write.sub_env, expected, actual)
