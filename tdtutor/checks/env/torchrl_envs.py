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

from tdtutor.checks.env.moments import Form, Moment, When, dtype_name
from tdtutor.records import KeyPath

_SIGNALS = ("_reset", "_step")


def moments_of(env: EnvBase, seed: int) -> Iterator[Moment | When]:
    """Announces each call with a `When` before making it, then gives what it returned."""
    yield When(0, is_reset=True)
    with suppress(NotImplementedError):
        env.set_seed(seed)
    current = env.reset()
    # A transform may finish its specs only on the first reset.
    on_reset = _declared(env.full_observation_spec) | _declared(env.full_done_spec)
    on_step = on_reset | _declared(env.full_reward_spec)
    inputs = dict.fromkeys(_declared(env.full_action_spec) | _declared(env.full_state_spec), Form())
    optional = inputs | on_step
    yield Moment(When(0, is_reset=True), partial(_leaves, current), on_reset, optional)
    for step in count(1):
        yield When(step, is_reset=False)
        # A shallow copy keeps our own writes out of what the env returned.
        stepped = env.step(env.rand_action(current.copy()))
        after = stepped.get("next")
        ends = _count_ends(env, after)
        yield Moment(When(step, False, ends), partial(_leaves, after), on_step, optional)
        current = env.step_mdp(stepped)
        if ends:
            yield When(step, is_reset=True)
            # A partial reset fills gaps from the old data, so it would hide a missing key.
            is_whole = ends == env.batch_size.numel()
            current = env.reset() if is_whole else env.maybe_reset(current.clone())
            yield Moment(When(step, is_reset=True), partial(_leaves, current), on_reset, optional)


def inner_envs(env: EnvBase) -> list[Any]:
    if isinstance(env, TransformedEnv):
        return [env.base_env]
    if isinstance(env, SerialEnv):
        return list(vars(env).get("_envs") or ())
    return [env._env] if isinstance(env, GymLikeEnv) else []


def _count_ends(env: EnvBase, after: TensorDictBase) -> int:
    """How many of the env's rows are done. As in torchrl, a flag at the root outranks others."""
    at_root = [key for key in env.done_keys if isinstance(key, str)]
    flags = [after.get(key, None) for key in at_root or env.done_keys]
    rows = env.batch_size.numel()
    by_row = [flag.reshape(rows, -1).bool().any(1) for flag in flags if flag is not None]
    return sum(map(any, zip(*(flag.tolist() for flag in by_row), strict=True)))


def _declared(spec: Any) -> dict[KeyPath, Form]:
    forms = {}
    for key, leaf in spec.items(include_nested=True, leaves_only=True):
        path = key if isinstance(key, tuple) else (key,)
        if isinstance(leaf, NonTensor):
            forms[path] = Form()
        elif leaf is not None:
            forms[path] = Form(tuple(leaf.shape), dtype_name(leaf.dtype))
    return forms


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
