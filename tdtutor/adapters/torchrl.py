"""torchrl's specs, envs, replay buffers and losses."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tdtutor.adapters.frames import Frame, Stack
from tdtutor.adapters.objects import (
    UNKNOWN,
    Shape,
    as_dict,
    attribute,
    is_a,
    sizes_in,
    state_of,
)
from tdtutor.adapters.tensordict import as_path, batch_size_of, is_tensordict, paths_in
from tdtutor.adapters.torch import module_members
from tdtutor.records import KeyPath

COLLECTORS = ("BaseCollector", "DataCollectorBase")
OBJECTIVES = ("LossModule", "ValueEstimatorBase")
_SPEC_GROUPS = ("state", "action", "done", "reward", "observation")
_MOST_LAYERS = 50


def member(owner: object, name: str) -> Any:
    """An attribute, even one that `nn.Module` has filed away."""
    filed = module_members(owner)
    return filed.get(name, filed.get(f"_{name}", attribute(owner, name)))


def spec_shape(spec: object) -> Shape | None:
    state = state_of(spec)
    if stacked := stacked_specs(spec):
        shapes = [spec_shape(each) or () for each in stacked]
        sizes = [min(axis) if len(set(axis)) == 1 else -1 for axis in zip(*shapes, strict=False)]
        return (*sizes[: state["dim"]], len(stacked), *sizes[state["dim"] :])
    return sizes_in(state.get("_shape", state.get("shape")))


def stacked_specs(spec: object) -> list[Any]:
    held = state_of(spec).get("_specs")
    return held if type(held) is list else []


def spec_fact(spec: object, name: str) -> Any:
    """A spec's `dtype` or `device`."""
    state = state_of((stacked_specs(spec) or [spec])[0])
    return state.get(f"_{name}", state.get(name, UNKNOWN))


def specs_in(composite: object) -> dict[str, Any]:
    if stacked := stacked_specs(composite):
        return {key: spec for each in stacked[::-1] for key, spec in specs_in(each).items()}
    return as_dict(state_of(composite).get("_specs"))


def spec_limits(spec: object) -> dict[str, Any]:
    """Whichever of `low`, `high` and `n` a spec has."""
    box = state_of(spec).get("space")
    limits = {name: attribute(box, name) for name in ("low", "high", "n")}
    return {name: limit for name, limit in limits.items() if limit is not UNKNOWN}


def base_env(env: Any) -> Any:
    for _ in range(_MOST_LAYERS):
        env = member(env, "base_env") if is_a(env, "TransformedEnv") else env
    return env


def env_batch_size(env: object) -> Shape | None:
    env = base_env(env)
    return sizes_in(state_of(env).get("_batch_size")) if is_a(env, "EnvBase") else None


def env_specs(env: object) -> dict[str, Any]:
    """The env's `Composite`s by name, such as "observation_spec", if it has them at hand."""
    state = state_of(env)
    full = specs_in(state.get("_input_spec")) | specs_in(state.get("_output_spec"))
    return {
        f"{name}_spec": full[f"full_{name}_spec"]
        for name in _SPEC_GROUPS
        if f"full_{name}_spec" in full
    }


def transforms_of(env: object) -> list[Any]:
    outer = member(env, "transform")
    return list(module_members(member(outer, "transforms")).values()) or [outer]


def running_envs(stack: Stack) -> dict[int, tuple[Any, list[Frame]]]:
    """Each env of either library that is at work, innermost first, with the frames that hold it."""
    envs: dict[int, tuple[Any, list[Frame]]] = {}
    for frame in reversed(stack.frames):
        owner = member(frame.owner, "env") if is_a(frame.owner, *COLLECTORS) else frame.owner
        for env in (owner, UNKNOWN if frame.is_user else frame.local("env")):
            if is_a(env, "EnvBase", "Env", "VectorEnv"):
                envs.setdefault(id(env), (env, []))[1].append(frame)
    return envs


def data_of_env(env: object, frame: Frame) -> list[Any]:
    """What an env takes or returns in one of its frames, in the form that its specs describe."""
    if is_a(env, "VectorEnv"):
        return []
    if is_a(env, "Env"):
        observation = frame.local("obs", "observation")
        named = observation if is_a(observation, "dict") else {"observation": observation}
        return [{"action": frame.local("action")}, named]
    if frame.is_user:
        return list(filter(is_tensordict, frame.arguments.values()))
    if is_a(env, "TransformedEnv") and frame.name in ("_step", "_reset"):
        return []  # these hold data from before the transform too
    return [
        held for name, held in frame.locals.items() if "fake" not in name and is_tensordict(held)
    ]


def is_checking_specs(stack: Stack) -> bool:
    return stack.running("check_env_specs", "check_env", "assert_is_in") is not None


def compared_keys(stack: Stack) -> tuple[set[KeyPath], set[KeyPath]]:
    """The keys that `check_env_specs` found declared, and those that it found returned."""
    frame = stack.running("check_env_specs")
    found = [frame.local(f"{kind}_tensordict_keys") if frame else None for kind in ("fake", "real")]
    declared, returned = (
        set(paths_in(list(keys))) if type(keys) is set else set() for keys in found
    )
    return declared, returned


def spec_uses(stack: Stack) -> Iterator[tuple[Any, Any, bool]]:
    """A spec, the value that one of its methods was handed, and whether that is `encode`."""
    for frame in reversed(stack.below("TensorSpec")):
        value = frame.local("val", "value", "vals", "item")
        if value is not UNKNOWN and not is_a(value, "TensorSpec"):
            yield frame.owner, value, "encode" in frame.name


class Declaration(NamedTuple):
    holder: Any  # a `Composite`, an env or a module
    batch_size: Shape | None
    spec: Any
    path: KeyPath
    setting: str  # the attribute being set, such as "reward_spec"


def declarations(stack: Stack) -> Iterator[Declaration]:
    """A spec that the `Composite`, env or module that it is given to has refused."""
    frame = stack.last
    holder, spec = frame.owner, frame.local("spec", "value")
    if frame.package != "torchrl" or not frame.is_raising or not is_a(spec, "TensorSpec"):
        return
    batch = spec_shape(holder) if is_a(holder, "Composite") else env_batch_size(holder)
    if frame.name == "shape":
        batch = sizes_in(frame.local("value"))
    yield Declaration(holder, batch, spec, as_path(frame.local("name", "key")), frame.name)


def wrapped_gym_results(stack: Stack) -> Iterator[tuple[Any, str]]:
    """The gymnasium env and the method whose result torchrl's wrapper could not unpack."""
    frame = stack.last
    if (
        frame.package == "torchrl"
        and frame.name.endswith("_output_transform")
        and "UNPACK" in frame.opname
    ):
        yield state_of(frame.owner).get("_env"), "reset" if "reset" in frame.name else "step"


def is_refusing_autoreset(stack: Stack) -> bool:
    return stack.last.package == "torchrl" and "autoreset_mode" in stack.last.guard


def has_lost_worker(stack: Stack) -> bool:
    is_dead = stack.last.is_raising and "is_alive" in stack.last.code.co_names
    return is_dead or stack.raised("EOFError", "BrokenPipeError", "ConnectionResetError")


def refused_policy(stack: Stack) -> tuple[Any, Any]:
    """A plain network that a collector or env could not wrap, and the observation spec."""
    frame = stack.last
    is_refusal = frame.name == "_make_compatible_policy" and frame.is_raising
    return (frame.local("policy"), frame.local("observation_spec")) if is_refusal else (None, None)


def lacks_statistics(stack: Stack) -> bool:
    frame = stack.last
    is_norm = is_a(frame.owner, "ObservationNorm") and frame.name != "init_stats"
    return is_norm and "initialized" in frame.guard


def key_roles(objective: object) -> dict[str, KeyPath]:
    """The key that a loss or an estimator reads for each role of its `set_keys`."""
    keys = state_of(state_of(objective).get("_tensor_keys"))
    return {role: path for role, key in keys.items() if (path := as_path(key))}


def batch_of(objective: Frame) -> Any:
    return objective.local("tensordict")


def estimator_inputs(stack: Stack) -> Iterator[tuple[Any, dict[str, Any]]]:
    """A running value estimator, or None for a bare function, and its tensors by role."""
    if stack.last.module.startswith("torchrl.objectives.value"):
        estimator = next(stack.inside("ValueEstimatorBase"), None)
        # The estimator's own frame has them as they were before the time axis was moved.
        frame = estimator if estimator and is_a(estimator.local("done"), "Tensor") else stack.last
        given = {role: frame.local(role) for role in ("reward", "value", "done", "terminated")}
        given["value"] = frame.local("next_state_value", "state_value", "next_value", "value")
        tensors = {role: held for role, held in given.items() if is_a(held, "Tensor")}
        yield estimator.owner if estimator else None, tensors


def action_values(stack: Stack) -> Iterator[tuple[Any, Any, Any]]:
    """A running `QValueModule`, the values that it was given, and its action's spec."""
    for frame in stack.below("QValueModule"):
        if frame.name == "forward":
            yield frame.owner, frame.local("action_values"), frame.local("action_spec")


class BufferWrite(NamedTuple):
    method: str  # "add" or "extend"
    given: Any  # what the user passed
    ndim: int
    stored: Any  # the storage's tensors, once the write has reached them
    written: Any


def buffer_writes(stack: Stack) -> Iterator[BufferWrite]:
    for frame in [f for f in stack.below("ReplayBuffer") if f.name in ("add", "extend")][-1:]:
        ndim = state_of(state_of(frame.owner).get("_storage")).get("ndim", 1)
        stored = written = UNKNOWN
        for setter in [f for f in stack.below("TensorStorage") if f.name == "set"][:1]:
            stored, written = state_of(setter.owner).get("_storage"), setter.local("data")
        yield BufferWrite(frame.name, frame.local("data", "tensordicts"), ndim, stored, written)


class Sampling(NamedTuple):
    buffer: Any
    stored: Any
    is_empty: bool
    lacks_batch_size: bool


def samplings(stack: Stack) -> Iterator[Sampling]:
    for frame in [] if any(buffer_writes(stack)) else stack.below("ReplayBuffer")[:1]:
        storage = state_of(state_of(frame.owner).get("_storage"))
        stored = storage.get("_storage")
        is_empty = storage.get("initialized") is False or (type(stored) is list and not stored)
        is_tested = frame is stack.last and bool(frame.guard & {"batch_size", "_batch_size"})
        yield Sampling(
            frame.owner, stored, is_empty, is_tested and buffer_batch_size(frame.owner) is None
        )


def buffer_batch_size(buffer: object) -> Any:
    return state_of(buffer).get("_batch_size")


class Slicing(NamedTuple):
    stored: Any
    stored_batch: Shape
    marks: list[KeyPath]  # the keys by which trajectories are found
    lengths: Any  # of the trajectories
    wanted: Any  # the length of a slice
    refused_batch_size: Any
    setting: tuple[str, Any]  # `num_slices` or `slice_len`, whichever was given


def slicings(stack: Stack) -> Iterator[Slicing]:
    """A `SliceSampler` that raised."""
    frame = stack.last
    for sampling in (
        samplings(stack) if is_a(frame.owner, "SliceSampler") and frame.is_raising else ()
    ):
        state = state_of(frame.owner)
        setting = "num_slices" if state.get("num_slices") else "slice_len"
        yield Slicing(
            sampling.stored,
            batch_size_of(sampling.stored) or (),
            paths_in([state.get("traj_key"), state.get("end_key")]),
            frame.local("lengths"),
            frame.local("seq_length"),
            frame.local("batch_size") if "batch_size" in frame.guard else None,
            (setting, state.get(setting)),
        )
