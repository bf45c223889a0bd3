"""Do the sub-envs of a batched env reach each other? Those in a process or object each cannot."""

from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tdtutor.adapters.objects import is_a
from tdtutor.checks.seeding import SEED, reseed
from tdtutor.layout.walking import leaves_of
from tdtutor.records import Finding, as_key

_STEPS = 3
_RULE = "axis/sub-envs-mix"
_FIX = "A sub-env's result must depend on its own state and action alone."


class Verdict(NamedTuple):
    findings: tuple[Finding, ...] = ()
    unjudged: tuple[str, ...] = ()


def isolation_of(env: Any) -> Verdict:
    while is_a(env, "TransformedEnv"):  # A transform may keep running statistics on purpose.
        env = env.base_env
    if is_a(env, "VectorEnv") and not is_a(env.unwrapped, "SyncVectorEnv", "AsyncVectorEnv"):
        return _by_twins(env.unwrapped) if env.num_envs > 1 else Verdict()
    if is_a(env, "EnvBase") and not is_a(env, "BatchedEnvBase", "GymLikeEnv"):
        return _by_labels(env) if env.batch_size[:1] > (1,) else Verdict()
    return Verdict()


def _by_labels(env: Any) -> Verdict:
    # A gymnasium env is checked with no torch loaded.
    from tdtutor.checks.follow.results import judge
    from tdtutor.checks.follow.session import Following
    from tdtutor.trace.elements.marking import is_dense, leaves
    from tdtutor.trace.elements.pieces import Description
    from tdtutor.trace.interception import unrecorded
    from tdtutor.trace.recorder import Recorder

    recorder, current = Recorder(), env.reset()
    changing: set[str] = set()
    with unrecorded(), Following(recorder, is_whole_program=False) as following:
        for step in range(1, _STEPS + 1):
            current = env.rand_action(current).clone()
            # A tensor that the env keeps is each sub-env's own only if a step changes it.
            state = {name: each for name, each in _tensors(env).items() if is_dense(each)}
            before = {name: (each, each._version) for name, each in state.items()}
            own = [state[name] for name in sorted(changing) if name in state]
            batch = following.follower.mark(list(leaves((current, *own))), Description())
            batch.allows_statistics = False
            with recorder:
                stepped = env.step(current)
            judge(following.follower, stepped.get("next"))
            if following.findings:
                found = following.findings[0]
                cause = found.cause.replace("Row ", "Sub-env ").replace("row ", "sub-env ")
                fix = f"{_FIX} Check which dim that works along.\nIf they are meant to interact, "
                fix += "write `# tdtutor: ignore` on that line."
                cause = cause.replace("rows", "sub-envs")
                return Verdict((replace(found, cause=cause, fix=fix, step=step, rule=_RULE),))
            changing |= {
                name
                for name, now in _tensors(env).items()
                if name in before and (now is not before[name][0] or now._version > before[name][1])
            }
            current = env.maybe_reset(env.step_mdp(stepped))
    gaps = [gap.removeprefix("Not followed: ") for gap in following.gaps[:1]]
    return Verdict((), tuple(f"Not judged: whether sub-envs reach each other: {g}" for g in gaps))


def _tensors(env: Any) -> dict[str, Any]:
    held = {**vars(env), **env._buffers}
    return {name: each for name, each in held.items() if is_a(each, "Tensor")}


def _by_twins(env: Any) -> Verdict:
    """numpy carries no labels, so give one sub-env of a copy other actions, and watch the rest."""
    env.reset()
    actions = deepcopy(env.action_space)
    actions.seed(SEED)
    same, other = actions.sample(), actions.sample()
    if not isinstance(same, np.ndarray):
        return Verdict((), ("Not judged: whether sub-envs reach each other.",))
    for _ in range(20):
        other = actions.sample() if np.array_equal(other[0], same[0]) else other
    runs = [
        _steps(deepcopy(env), each) for each in (same, same, np.concatenate([other[:1], same[1:]]))
    ]
    for step, (first, again, changed) in enumerate(zip(*runs, strict=False), 1):
        for path, values in first.items():
            if not np.array_equal(values, again[path], equal_nan=True):
                return Verdict((), ("Not judged: whether sub-envs reach each other: it varies.",))
            if not np.allclose(values[1:], changed[path][1:], equal_nan=True):
                cause = f"Another action for sub-env 0 changes the other sub-envs' `{path[-1]}`."
                fix = f"{_FIX} Check the `axis` of each reduction in `step`."
                return Verdict((Finding(cause, fix, key=as_key(path), step=step, rule=_RULE),))
    return Verdict()


def _steps(env: Any, actions: Any) -> list[dict[Any, Any]]:
    """Up to the first end, after which a shared generator's draws shift for all."""
    reseed()
    kept = []
    for _ in range(_STEPS):
        observation, reward, terminated, truncated, _ = env.step(actions.copy())
        if np.any(terminated) or np.any(truncated):
            break
        found = leaves_of({"observation": observation, "reward": reward})
        kept.append({path: np.array(each, float) for path, each in found.items()})
    return kept
