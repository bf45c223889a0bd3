"""Specs that cannot be declared, an env's batch size, and envs in other processes."""

from collections.abc import Iterator

from tdtutor.adapters import gymnasium, torchrl
from tdtutor.adapters.frames import Frame
from tdtutor.adapters.objects import is_a, sizes_in
from tdtutor.adapters.tensordict import declared_keys, is_tensordict
from tdtutor.adapters.torchrl import Declaration
from tdtutor.diagnosis.conflicts import (
    BatchSizeConflict,
)
from tdtutor.diagnosis.explanations import Explanation
from tdtutor.diagnosis.naming import name_of
from tdtutor.diagnosis.registry import Priority, rule
from tdtutor.diagnosis.scene import Scene, last_frame
from tdtutor.diagnosis.wording import code, key_code, keys_code, shape_words
from tdtutor.layout.values import device_of, shape_of
from tdtutor.layout.walking import leaves_of
from tdtutor.render.plain import shape_text

# Each runs envs in other processes, and has a twin that runs them in this one.
_IN_PROCESS = {"AsyncVectorEnv": "`SyncVectorEnv`", "ParallelEnv": "`SerialEnv`"}
_IN_PROCESS |= dict.fromkeys(("MultiCollector", "_MultiDataCollector"), "a plain `Collector`")


def _declarations(scene: Scene) -> Iterator[Declaration]:
    yield from torchrl.declarations(scene)
    for frame in scene.below("Bounded", "Box")[-1:]:
        if frame.name == "__init__":
            bounds = {name: frame.arguments.get(name) for name in ("low", "high")}
            yield Declaration(frame.owner, sizes_in(frame.arguments.get("shape")), bounds, (), "")


@rule("spec/declaration", Priority.CONTRACT, at=_declarations)
def declaration(scene: Scene, declared: Declaration) -> Explanation | None:
    """A spec that does not fit its `Composite`, env or module, or bounds that do not fit a spec.

    Example:
        Composite(fuel=Unbounded((4, 9)), shape=(3, 4))
    """
    holder, batch, spec, path, setting = declared
    subject, shape = (
        f"The spec for {key_code(path)}" if path else code(setting),
        shape_of(spec) or (),
    )
    key, leaves = path or setting, leaves_of(spec)
    if type(spec) is dict:
        if len({each for each in (batch, *map(shape_of, spec.values())) if each}) < 2:
            return None
        cause = (
            f"`low` has shape {shape_words(spec['low'])} and `high` has {shape_words(spec['high'])}"
        )
        cause += f", but `shape` is {list(batch)}." if batch else "."
        return Explanation(
            cause,
            "Check which shape is meant. Bounds are numbers, or have the whole shape.",
            "shape",
        )
    if written := declared_keys(holder, "out_keys") if is_a(holder, "TensorDictModuleBase") else []:
        stray = [path for path in leaves if path not in written]
        if not stray and (is_a(spec, "Composite") or len(written) == 1):
            return None
        cause = f"`spec` describes {keys_code(stray) if stray else 'one tensor'}, but `out_keys` "
        cause += f"is {keys_code(written)}."
        return Explanation(
            cause,
            "Check the keys: `spec` must be a `Composite` of the `out_keys`.",
            (stray or written)[0],
        )
    if batch is not None and shape[: len(batch)] != batch:
        outer = (
            "its `Composite` has shape" if is_a(holder, "Composite") else "the env has batch_size"
        )
        cause = f"{subject} has shape {shape_text(shape)}, but {outer} {shape_text(batch)}."
        fix = f"Check its shape: every spec starts with the batch dims, here {shape_text(batch)}. "
        fix += "A `Composite` takes its own as `shape=`."
        details = [f"It holds {keys_code(leaves)}." * bool(leaves)]
        return Explanation(
            cause, fix, key, None, shape_text(batch), shape_text(shape), details=details
        )
    if "device" in scene.last.guard and device_of(spec) != device_of(holder):
        cause = f"{subject} is on device {device_of(spec)}, but what holds it is on "
        cause += f"{device_of(holder)}."
        return Explanation(cause, "Check which `device` is meant, and give it to both.", key)
    for below, leaf in (
        (leaves or {(): spec}).items() if setting.endswith(("reward_spec", "done_spec")) else ()
    ):
        if batch is not None and shape_of(leaf) in ((), batch):
            cause = f"{f'{key_code(below)} in ' if below else ''}{subject} has shape "
            cause += f"{shape_words(leaf)}, with no dim of its own."
            return Explanation(
                cause, f"Declare it with shape `{shape_text((*batch, 1))}`.", below or setting
            )
    return None


@rule(
    "batch-size/env",
    Priority.CONTRACT,
    at=lambda scene: (f for f in last_frame(scene) if is_a(f.owner, "EnvBase")),
)
def env_batch_size(scene: Scene, frame: Frame) -> Explanation | None:
    """A TensorDict whose batch size is not that of the env that it goes into or comes out of.

    Example:
        envs = SerialEnv(2, lambda: GymEnv("Pendulum-v1"))
        envs.reset()
        envs.step(TensorDict(action=torch.zeros(2, 1)))
    """
    batch = torchrl.env_batch_size(frame.owner)
    for data in (
        filter(is_tensordict, frame.locals.values())
        if frame.guard & {"batch_size", "shape", "batch_dims"}
        else ()
    ):
        if batch is not None and (shape_of(data) or ())[: len(batch) or None] != batch:
            name = name_of(scene, data, fallback="a TensorDict that it was given or returned")
            cause = f"The env has batch_size {shape_text(batch)}, but {name.text} has batch_size "
            cause += f"{shape_words(data)}. It holds {keys_code(leaves_of(data), 4)}."
            fix = "Find where it is built: it needs `batch_size=env.batch_size`, and tensors with "
            fix += "those leading dims."
            return Explanation(
                cause,
                fix,
                name.key,
                None,
                shape_text(batch),
                shape_words(data),
                conflicts=[BatchSizeConflict(data)],
            )
    return None


def _process_pools(scene: Scene) -> list[str]:
    return [name for name in _IN_PROCESS if scene.below(name)][:1]


@rule("worker/env", Priority.WORKER, at=_process_pools, also=("EOFError", "ConnectionError"))
def env_worker(scene: Scene, pool: str) -> Explanation | None:
    """A sub-env or a collector that failed in a process of its own.

    Example:
        def shortened():
            return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), np.diff, None)

        gym.vector.AsyncVectorEnv([shortened], context="fork").reset()
    """
    if not gymnasium.is_relaying_worker_error(scene) and not torchrl.has_lost_worker(scene):
        return None
    entry = gymnasium.failing_sub_env(scene)
    who = "A worker" if entry is None else f"Sub-env {entry}"
    cause = f"{who} of the {code(pool) if pool.endswith('Env') else 'collector'} failed in its own "
    cause += "process, and its variables stayed there. Its traceback is printed above."
    fix = f"Find the line by running once under `watch()`, or with {_IN_PROCESS[pool]}. "
    fix += "`check_env` tests one env against its specs."
    return Explanation(cause, fix, entry=entry)
