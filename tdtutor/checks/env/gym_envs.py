"""Run a gymnasium env, single or vector, with random actions."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from gymnasium import Env, spaces
from gymnasium.vector import AutoresetMode, VectorEnv

from tdtutor.checks.env.moments import (
    ANY_INTEGER,
    Form,
    Moment,
    OldProtocolError,
    When,
    dtype_name,
    leaves_of,
)
from tdtutor.records import KeyPath

_INFO = ("info",)
_WHOLE_NUMBERS = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def moments_of(env: Env | VectorEnv, seed: int) -> Iterator[Moment | When]:
    """Announces each call with a `When` before making it, then gives what it returned."""
    yield When(0, is_reset=True)
    space = env.observation_space
    # Keys are spelled as GymWrapper spells them.
    root = () if isinstance(space, spaces.Dict) else ("observation",)
    on_reset = dict(_declared(space, root))
    rows = (env.num_envs,) if isinstance(env, VectorEnv) else ()
    on_step = {("reward",): Form(rows)} | on_reset
    actions = deepcopy(env.action_space)
    actions.seed(seed)

    def moment(when: When, observation: Any, info: Any, **more: Any) -> Moment:
        read = partial(_leaves, space, root, observation, dict(leaves_of(info, _INFO)), more)
        return Moment(when, read, on_reset if when.is_reset else on_step, free=_INFO)

    yield moment(When(0, is_reset=True), *_unpack(env.reset(seed=seed), "reset", 2))
    for step in count(1):
        yield When(step, is_reset=False)
        observation, reward, *flags, info = _unpack(env.step(actions.sample()), "step", 5)
        done = np.logical_or(*flags)
        ends = int(done.sum()) if rows else int(done.any())
        yield moment(When(step, False, ends), observation, info, reward=reward)
        if ends and (not rows or env.metadata.get("autoreset_mode") is AutoresetMode.DISABLED):
            yield When(step, is_reset=True)
            returned = env.reset(options={"reset_mask": done}) if rows else env.reset()
            yield moment(When(step, is_reset=True), *_unpack(returned, "reset", 2))


def inner_envs(env: Env | VectorEnv) -> list[Any]:
    return [env.unwrapped] if env.unwrapped is not env else list(getattr(env, "envs", ()))


def _unpack(returned: Any, method: str, size: int) -> tuple[Any, ...]:
    if isinstance(returned, tuple | list) and len(returned) == size:
        return tuple(returned)
    got = f"{len(returned)} values" if isinstance(returned, tuple) else "one value"
    raise OldProtocolError(f"`{method}` returns {got}, and gymnasium expects {size}.")


def _declared(space: spaces.Space, path: KeyPath) -> Iterator[tuple[KeyPath, Form]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, child in _children(space.spaces).items():
            yield from _declared(child, (*path, key))
    elif isinstance(space, _WHOLE_NUMBERS):
        yield path, Form(space.shape, ANY_INTEGER)
    elif isinstance(space, spaces.Box):
        yield path, Form(space.shape, dtype_name(space.dtype))
    else:
        yield path, Form()


def _leaves(
    space: spaces.Space,
    root: KeyPath,
    observation: Any,
    info: dict[KeyPath, Any],
    more: dict[str, Any],
) -> dict[KeyPath, Any]:
    return info | dict(leaves_of(more, ())) | dict(_observed(space, observation, root))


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
