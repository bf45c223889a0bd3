"""Run a torchrl env with random actions."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

from tensordict import LazyStackedTensorDict, TensorDictBase, is_tensor_collection
from tensordict.utils import is_non_tensor
from torchrl.data import NonTensor
from torchrl.envs import EnvBase, SerialEnv, TransformedEnv
from torchrl.envs.gym_like import GymLikeEnv

from tdtutor.adapters.tensordict import as_path
from tdtutor.checks.env.moments import Moment, When
from tdtutor.records import KeyPath

_SIGNALS = ("_reset", "_step")


def moments_of(env: EnvBase, seed: int | None) -> Iterator[Moment | When]:
    """Announces each call with a `When` before making it, then gives what it returned."""
    yield When(0, is_reset=True)
    if seed is not None:
        with suppress(NotImplementedError):
            env.set_seed(seed)
    current = env.reset()
    # A transform may finish its specs only on the first reset.
    on_reset = _declared(env.full_observation_spec) | _declared(env.full_done_spec)
    on_step = on_reset | _declared(env.full_reward_spec)
    inputs = dict.fromkeys(_declared(env.full_action_spec) | _declared(env.full_state_spec))
    optional = inputs | on_step
    is_vector = len(env.batch_size) == 1

    def reset(step: int, data: TensorDictBase, done: list[bool]) -> Moment:
        starts = tuple(done) if is_vector else ()
        return Moment(When(step, True), partial(_leaves, data), on_reset, optional, starts=starts)

    yield reset(0, current, [True] * env.batch_size.numel())
    for step in count(1):
        yield When(step, is_reset=False)
        # A shallow copy keeps our own writes out of what the env returned.
        stepped = env.step(env.rand_action(current.copy()))
        after = stepped.get("next")
        done = _done_rows(env, after)
        ends = sum(done)
        yield Moment(When(step, False, ends), partial(_leaves, after), on_step, optional)
        current = env.step_mdp(stepped)
        if ends:
            yield When(step, is_reset=True)
            # A partial reset fills gaps from the old data, so it would hide a missing key.
            is_whole = ends == env.batch_size.numel()
            current = env.reset() if is_whole else env.maybe_reset(current.clone())
            yield reset(step, current, done)


def inner_envs(env: EnvBase) -> list[Any]:
    if isinstance(env, TransformedEnv):
        return [env.base_env]
    if isinstance(env, SerialEnv):
        return list(vars(env).get("_envs") or ())
    return [env._env] if isinstance(env, GymLikeEnv) else []


def _done_rows(env: EnvBase, after: TensorDictBase) -> list[bool]:
    """Which of the env's rows are done. As in torchrl, a flag at the root outranks others."""
    at_root = [key for key in env.done_keys if isinstance(key, str)]
    flags = [after.get(key, None) for key in at_root or env.done_keys]
    rows = env.batch_size.numel()
    by_row = [flag.reshape(rows, -1).bool().any(1) for flag in flags if flag is not None]
    return list(map(any, zip(*(flag.tolist() for flag in by_row), strict=True)))


def _declared(spec: Any) -> dict[KeyPath, Any]:
    leaves = spec.items(include_nested=True, leaves_only=True)
    return {
        as_path(key): None if isinstance(leaf, NonTensor) else leaf
        for key, leaf in leaves
        if leaf is not None
    }


def _leaves(data: TensorDictBase, prefix: KeyPath = ()) -> dict[KeyPath, Any]:
    leaves: dict[KeyPath, Any] = {}
    for key in data.keys():  # noqa: SIM118 (iterating a TensorDict gives its rows)
        if key in _SIGNALS:
            continue
        try:
            value = data.get(key)
        except RuntimeError:
            if not isinstance(data, LazyStackedTensorDict):
                raise
            value = None  # ragged across the members, so it has no one shape
        if is_tensor_collection(value) and not is_non_tensor(value):
            leaves |= _leaves(value, (*prefix, key))
        else:
            leaves[*prefix, key] = value
    return leaves
