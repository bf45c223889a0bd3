"""Run a gymnasium env, single or vector, with random actions."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from gymnasium import Env, spaces
from gymnasium.vector import AutoresetMode, VectorEnv

from tdtutor.checks.env.moments import Moment, OldProtocolError, When
from tdtutor.checks.seeding import SEED
from tdtutor.layout.walking import leaves_of
from tdtutor.records import KeyPath

_INFO = ("info",)
_WHOLE_NUMBERS = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def moments_of(env: Env | VectorEnv, seed: int | None) -> Iterator[Moment | When]:
    """Announces each call with a `When` before making it, then gives what it returned."""
    yield When(0, is_reset=True)
    space = env.observation_space
    # Keys are spelled as GymWrapper spells them.
    root = () if isinstance(space, spaces.Dict) else ("observation",)
    on_reset = dict(_declared(space, root))
    rows = (env.num_envs,) if isinstance(env, VectorEnv) else ()
    # Python numbers, since a reward may have any dtype.
    on_step = {("reward",): np.zeros(rows).tolist()} | on_reset
    actions = deepcopy(env.action_space)
    actions.seed(SEED)
    mode: Any = env.metadata.get("autoreset_mode") if rows else AutoresetMode.DISABLED

    def moment(when: When, starts: Any, observation: Any, info: Any, **more: Any) -> Moment:
        read = partial(_leaves, space, root, observation, leaves_of({"info": info}), more)
        required = on_reset if when.is_reset else on_step
        return Moment(when, read, required, free=_INFO, starts=tuple(starts) if rows else ())

    # Our own seeds would hide that the sub-envs were built with one.
    as_built = _generators(env)
    first = moment(When(0, True), np.ones(rows, bool), *_unpack(env.reset(seed=seed), "reset", 2))
    is_shared = len(set(as_built)) < len(as_built)
    yield replace(first, generators=as_built if is_shared else _generators(env))
    done = np.zeros(rows, bool)
    for step in count(1):
        yield When(step, is_reset=False)
        observation, reward, *flags, info = _unpack(env.step(actions.sample()), "step", 5)
        was_done, done = done, np.logical_or(*flags)
        ends = int(done.sum()) if rows else int(done.any())
        starts = {AutoresetMode.SAME_STEP: done, AutoresetMode.DISABLED: ()}.get(mode, was_done)
        yield moment(When(step, False, ends), starts, observation, info, reward=reward)
        if ends and mode is AutoresetMode.DISABLED:
            yield When(step, is_reset=True)
            returned = env.reset(options={"reset_mask": done}) if rows else env.reset()
            yield moment(When(step, is_reset=True), done, *_unpack(returned, "reset", 2))


def _generators(env: Env | VectorEnv) -> tuple[str, ...]:
    if not isinstance(env, VectorEnv) or not hasattr(env.unwrapped, "get_attr"):
        return ()
    return tuple(str(each.bit_generator.state) for each in env.unwrapped.get_attr("np_random"))


def inner_envs(env: Env | VectorEnv) -> list[Any]:
    return [env.unwrapped] if env.unwrapped is not env else list(getattr(env, "envs", ()))


def _unpack(returned: Any, method: str, size: int) -> tuple[Any, ...]:
    if isinstance(returned, tuple | list) and len(returned) == size:
        return tuple(returned)
    got = f"{len(returned)} values" if isinstance(returned, tuple) else "one value"
    raise OldProtocolError(f"`{method}` returns {got}, and gymnasium expects {size}.")


def _declared(space: spaces.Space, path: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, child in _children(space.spaces).items():
            yield from _declared(child, (*path, key))
    else:
        yield path, space if isinstance(space, (*_WHOLE_NUMBERS, spaces.Box)) else None


def _leaves(
    space: spaces.Space,
    root: KeyPath,
    observation: Any,
    info: dict[KeyPath, Any],
    more: dict[str, Any],
) -> dict[KeyPath, Any]:
    return info | leaves_of(more) | dict(_observed(space, observation, root))


def _observed(space: Any, value: Any, path: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    is_tuple = isinstance(space, spaces.Tuple) and isinstance(value, tuple | list | np.ndarray)
    if is_tuple or (isinstance(value, Mapping) and not isinstance(space, spaces.Graph)):
        inside = _children(getattr(space, "spaces", {}))
        for key, child in _children(value).items():
            yield from _observed(inside.get(key), child, (*path, key))
    elif isinstance(space, _WHOLE_NUMBERS) and isinstance(value, float):
        yield path, np.float64(value)
    elif value is not None:
        yield path or ("observation",), value


def _children(container: Any) -> dict[str, Any]:
    pairs = container.items() if isinstance(container, Mapping) else enumerate(container)
    return {str(key): child for key, child in pairs}
