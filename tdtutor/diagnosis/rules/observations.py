"""A gymnasium observation that breaks its space, and fails only where it is used."""

import ast
from collections.abc import Iterator
from typing import Any

from tdtutor.diagnosis import syntax, values
from tdtutor.diagnosis.provenance import origins
from tdtutor.diagnosis.rules.operands import conflict_in, words_for
from tdtutor.diagnosis.rules.specs import misfit_of, report, space_of
from tdtutor.diagnosis.scene import Frame, Scene
from tdtutor.diagnosis.values import is_a
from tdtutor.diagnosis.wording import code, key_code
from tdtutor.records import Finding


def observation_against_space(scene: Scene) -> Iterator[Finding]:
    """Networks and buffers are sized from the space, so the env is at fault and not they."""
    seen = [each for frame in scene.user_frames[:3] for each in _observations(frame)]
    conflict = conflict_in(scene) if seen else None
    if conflict is None:
        return
    for name, observation, env in seen:
        space = space_of(env, "observation_space")
        for path, leaf_space in (values.leaves_of(space) or {(): space}).items():
            leaf = values.lookup(observation, path)
            misfit = misfit_of(path or (name,), leaf, leaf_space, "observation_space")
            if misfit and misfit.aspect == conflict.aspect:
                subject = f"{key_code(path)} in {code(name)}" if path else code(name)
                then = f"As a result, {words_for(scene, conflict)}"
                yield report(misfit, subject, fix=_wrapper_fix(env), extras=[then])
                return


def _observations(frame: Frame) -> Iterator[tuple[str, Any, Any]]:
    """The variables behind the failing line that `reset` or `step` filled, and their envs."""
    statement = [node for node in frame.ancestry if isinstance(node, ast.Assign)]
    reads = [*(statement or frame.ancestry[-1:]), *origins(frame, frame.node, depth=2)]
    names = (node for read in reads for node in ast.walk(read) if isinstance(node, ast.Name))
    for made in filter(None, (syntax.last_assignment(frame.ancestry, name) for name in names)):
        call, target = made.value, getattr(made.targets[0], "elts", [None])[0]
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Attribute):
            continue
        if syntax.called_name(call) in ("reset", "step") and isinstance(target, ast.Name):
            env, observation = frame.value(call.func.value), frame.value(target)
            is_raw = is_a(observation, "ndarray", "dict") and not _is_reworked(frame, target.id)
            if is_a(env, "Env") and is_raw:
                yield target.id, observation, env


def _is_reworked(frame: Frame, name: str) -> bool:
    """Whether the variable may hold something made from an observation, as after `obs[None]`."""
    scopes = [node for node in frame.ancestry if isinstance(node, ast.Module | ast.FunctionDef)]
    sources = (
        statement.value
        for statement in syntax.statements_in(scopes[-1])
        if isinstance(statement, ast.Assign) and name in syntax.words_in(statement.targets[0])
    )
    return not all(
        isinstance(source, ast.Name)
        or (isinstance(source, ast.Call) and syntax.called_name(source) in ("reset", "step"))
        for source in sources
    )


def _wrapper_fix(env: Any) -> str:
    while is_a(env, "Wrapper"):
        state = values.state_of(env)
        if state.get("_observation_space") is not None:
            break
        if values.package_of(type(env)) != "gymnasium" and is_a(env, "ObservationWrapper"):
            name = code(values.type_name(env))
            return f"Set `self.observation_space` in {name} to what its `observation` returns."
        env = state.get("env")
    return ""
