"""gymnasium's spaces, wrappers and vector envs."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tdtutor.adapters.frames import Stack
from tdtutor.adapters.objects import (
    UNKNOWN,
    Shape,
    attribute,
    is_a,
    items_of,
    sizes_in,
    state_of,
)

_MOST_LAYERS = 50


def is_gym_env(value: object) -> bool:
    return is_a(value, "Env", "VectorEnv")


def space_shape(space: object) -> Shape | None:
    return sizes_in(state_of(space).get("_shape"))


def subspaces(space: object) -> Any:
    """The dict or tuple inside a `Dict` or `Tuple` space."""
    return state_of(space).get("spaces") if is_a(space, "Dict", "Tuple") else None


def space_limits(space: object) -> dict[str, Any]:
    """Whichever of `low`, `high`, `n`, `nvec` and `start` a space has."""
    state = state_of(space)
    return {name: state[name] for name in ("low", "high", "n", "nvec", "start") if name in state}


def layers_of(env: Any) -> list[Any]:
    """An env's wrappers, outermost first, and then the env itself."""
    layers: list[Any] = []
    while is_gym_env(env) and len(layers) < _MOST_LAYERS:
        layers.append(env)
        env = state_of(env).get("env")
    return layers


def own_space(env: object, name: str) -> Any:
    """The space that this very layer declares, or None."""
    return space if is_a(space := attribute(env, name), "Space") else None


def space_of(env: Any, name: str) -> Any:
    """A wrapper that declares no space has that of the env inside."""
    spaces = (own_space(layer, name) for layer in layers_of(env))
    return next((space for space in spaces if space is not None), UNKNOWN)


def sub_envs(vector: object) -> list[Any]:
    return items_of(state_of(vector).get("envs")) or []


def autoreset_mode(vector: object) -> str:
    return state_of(attribute(layers_of(vector)[-1], "autoreset_mode")).get("_name_", "")


class Gathering(NamedTuple):
    """What a vector env was putting into its arrays. Fields that do not apply are UNKNOWN."""

    env: Any
    observations: Any = UNKNOWN
    actions: Any = UNKNOWN
    scalar: str = ""  # "reward", "terminated" or "truncated", as it was being stored
    sub_env: Any = None


def gatherings(stack: Stack) -> Iterator[Gathering]:
    """A vector env's own work, as opposed to that of a sub-env."""
    frame = next(iter(stack.below("VectorEnv")), None)
    if frame is None or frame.name == "_add_info" or any(stack.inside("Env")):
        return
    if frame is not stack.last:
        yield Gathering(frame.owner, observations=state_of(frame.owner).get("_env_obs", UNKNOWN))
    elif frame.name == "step":
        roles = {"_rewards": "reward", "_terminations": "terminated", "_truncations": "truncated"}
        array = getattr(getattr(frame.node, "value", None), "attr", "")
        scalar = roles.get(array, "") if frame.opname == "STORE_SUBSCR" else ""
        yield Gathering(frame.owner, UNKNOWN, frame.local("actions"), scalar, frame.local("i"))


class InfoWrite(NamedTuple):
    key: Any
    value: Any
    array: Any  # with a row for each sub-env
    sub_env: Any


def info_writes(stack: Stack) -> Iterator[InfoWrite]:
    if frame := stack.running("_add_info"):
        yield InfoWrite(*map(frame.local, ("key", "value", "array", "env_num")))


def failing_sub_env(stack: Stack) -> int | None:
    """Which sub-env of a vector env, or of torchrl's `SerialEnv`, was running."""
    for frame in stack.inside("SerialEnv", "SyncVectorEnv", "AsyncVectorEnv"):
        index = frame.local("index" if frame.name == "_raise_if_errors" else "i")
        if type(index) is int:
            return index
    return None


def is_relaying_worker_error(stack: Stack) -> bool:
    return is_a(stack.last.owner, "AsyncVectorEnv") and stack.last.name == "_raise_if_errors"


def space_checks(stack: Stack) -> Iterator[tuple[Any, Any]]:
    """The space and the value, where gymnasium raised on testing one against the other."""
    frame = stack.last
    if frame.package == "gymnasium" and frame.is_raising:
        space = frame.local("observation_space", "space")
        if is_a(frame.owner, "Env"):
            space = attribute(frame.owner, "action_space")
        if is_a(space, "Space") and frame.local("obs", "action") is not UNKNOWN:
            yield space, frame.local("obs", "action")


def protocol_checks(stack: Stack) -> Iterator[tuple[Any, str, Any]]:
    """The env, the method and its result, where gymnasium's checker is looking at them."""
    for frame in reversed(stack.library):
        if frame.module.endswith(("passive_env_checker", "utils.env_checker")):
            yield (
                frame.local("env"),
                "reset" if "reset" in frame.name else "step",
                frame.local("result"),
            )
