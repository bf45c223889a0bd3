"""Code written for `gym`, or for gymnasium before 1.0."""

import ast
import sys
from collections.abc import Iterator
from typing import Any

from tdtutor.diagnosis import syntax, values
from tdtutor.diagnosis.provenance import origins
from tdtutor.diagnosis.rules.keywords import signature_of
from tdtutor.diagnosis.rules.names import failed_attribute
from tdtutor.diagnosis.scene import Frame, Scene
from tdtutor.diagnosis.values import is_a
from tdtutor.diagnosis.wording import code, finding
from tdtutor.records import Finding

_FIVE = "`obs, reward, terminated, truncated, info`"


def _is_gym_env(value: object) -> bool:
    return is_a(value, "Env", "VectorEnv")


def _unpacked_call(frame: Frame) -> tuple[str, Any, int] | None:
    """For `a, b = env.method(...)`: the method, the env, and how many values were wanted."""
    if frame.opname != "UNPACK_SEQUENCE" or not isinstance(frame.node, ast.Tuple | ast.List):
        return None
    source = getattr(frame.ancestry[-2], "value", None)
    if isinstance(source, ast.Name):
        source = next((each.value for each in origins(frame, source, depth=1)), None)
    if not isinstance(source, ast.Call) or not isinstance(source.func, ast.Attribute):
        return None
    env = frame.value(source.func.value)
    if isinstance(source.func.value, ast.Call) and _is_gym_env(frame.owner):
        env = frame.owner  # `super().step(...)`
    return source.func.attr, env, len(frame.node.elts)


def old_step_or_reset(scene: Scene) -> Iterator[Finding]:
    """A loop that unpacks four values from `step`, or five from a torchrl env."""
    unpacked = _unpacked_call(scene.last) if scene.last.is_user else None
    if unpacked is None:
        return
    method, env, wanted = unpacked
    if _is_gym_env(env) and method == "step" and wanted != 5:
        cause = (
            f"`step` returns five values, and this line unpacks {wanted}. Gymnasium split `done` "
            "into `terminated` and `truncated`."
        )
        fix = f"Unpack {_FIVE}, and set `done = terminated or truncated` (`|` for a vector env)."
        yield finding(cause, fix, "collate_kwargs", expected="5 values", actual=f"{wanted} names")
    elif _is_gym_env(env) and method == "reset" and wanted != 2:
        cause = f"`reset` returns two values, and this line unpacks {wanted}."
        yield finding(cause, "Unpack `obs, info = env.reset()`.", "collate_kwargs")
    elif is_a(env, "EnvBase") and method in ("step", "reset"):
        cause = f"A torchrl env's {code(method)} returns one TensorDict, not gymnasium's tuple."
        fix = 'Keep the result whole, and read keys such as `td["next", "reward"]`.'
        yield finding(cause, fix, "collate_kwargs")


def old_env_class(scene: Scene) -> Iterator[Finding]:
    """The user's own env, whose `step` or `reset` still has the old form."""
    last = scene.last
    method, env, wanted = _unpacked_call(last) or ("", None, 0)
    if last.module.endswith(("passive_env_checker", "utils.env_checker")):
        method, env, wanted = _failed_check(last)
    elif last.package == "torchrl" and last.name.endswith("_output_transform"):
        method, wanted = ("reset", 2) if "reset" in last.name else ("step", 5)
        env = values.state_of(last.owner).get("_env") if "UNPACK" in last.opname else None
    elif last.call and syntax.called_name(last.call) == "reset" and scene.raised("TypeError"):
        signature = signature_of(last.value(last.call.func))
        if signature and not signature.takes_any_keyword and not signature.is_watched:
            refused = {"seed", "options"} & last.keywords().keys() - set(signature.accepted)
            env = last.value(last.call.func).__self__
            method, wanted = ("reset", 2) if refused else ("", 0)
    own = [layer for layer in layers_of(env) if _defines(layer, method)]
    if not own or (method, wanted) not in (("step", 5), ("reset", 2)):
        return
    name = code(f"{values.type_name(own[0])}.{method}")
    if method == "step":
        cause = f"{name} does not return the five values that gymnasium expects."
        fix = f"Return {_FIVE}: `done` was split in two."
    else:
        cause = f"{name} has the old form: gymnasium passes it `seed` and `options`, and unpacks "
        cause += "two values."
        fix = "Define `reset(self, *, seed=None, options=None)`, and return `obs, info`."
    yield finding(cause, fix, "collate_kwargs", key=method)


def _failed_check(frame: Frame) -> tuple[str, Any, int]:
    result, env = values.items_of(frame.get("result")), frame.get("env")
    method, wanted = ("reset", 2) if "reset" in frame.name else ("step", 5)
    if frame.call and syntax.called_name(frame.call) == "reset":
        signature = signature_of(frame.value(frame.call.func))
        is_old = signature and not signature.takes_any_keyword
        is_old = is_old and signature and not {"seed", "options"} <= set(signature.accepted)
        return method, env if is_old else None, wanted
    is_old = "result" in frame.locals and (result is None or len(result) != wanted)
    return method, env if is_old else None, wanted


def layers_of(env: Any) -> Iterator[Any]:
    for _ in range(50):
        if not _is_gym_env(env):
            return
        yield env
        env = values.state_of(env).get("env")


def _defines(env: Any, method: str) -> bool:
    """Whether the user wrote this method."""
    owners = [base for base in values.bases_of(type(env)) if method in values.members_of(base)]
    return bool(owners) and values.package_of(owners[0]) not in ("gymnasium", "gym", "torchrl")


def _is_reset_pair(value: Any) -> bool:
    if type(value) is not tuple or len(value) != 2 or type(value[1]) is not dict:
        return False
    return values.holds_arrays(value[0]) or type(value[0]) is int or is_a(value[0], "generic")


def reset_pair_as_observation(scene: Scene) -> Iterator[Finding]:
    """`obs = env.reset()`, with the pair then used as if it were the observation."""
    if not scene.is_data_error and not scene.raised("AttributeError"):
        return
    if "gymnasium" not in sys.modules:
        return
    for frame in scene.user_frames:
        if frame.node is None or "reset" not in syntax.words_in_file(frame.ancestry[0]):
            continue
        reads = [frame.node, *(each.value for each in origins(frame, frame.node, depth=1))]
        for node in (node for read in reads for node in ast.walk(read)):
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
                if node.func.attr != "reset" or not frame.call or node not in frame.call.args:
                    continue
                is_pair = _is_gym_env(frame.value(node.func.value))
            elif isinstance(node, ast.Name) and not _is_taken_apart(frame, node):
                held = frame.value(node)
                is_pair = any(map(_is_reset_pair, [held, *values.first_items(held, 200)]))
            else:
                continue
            if is_pair:
                cause = (
                    f"{code(node)} holds the pair `(obs, info)` that gymnasium's `reset` returns, "
                    "and is used as if it were the observation alone."
                )
                fix = "Unpack the tuple: `obs, info = env.reset()`."
                yield finding(cause, fix, "collate_kwargs", key=getattr(node, "id", None))
                return


def _is_taken_apart(frame: Frame, name: ast.Name) -> bool:
    assert frame.node is not None
    return any(
        isinstance(node, ast.Subscript) and node.value is name and node is not frame.node
        for node in ast.walk(frame.node)
    )


def hidden_by_wrapper(scene: Scene) -> Iterator[Finding]:
    """Wrappers stopped passing attributes through in gymnasium 1.0."""
    if not scene.raised("AttributeError"):
        return
    env, name = failed_attribute(scene)
    for inner in list(layers_of(env))[1:]:
        is_method = any(name in values.members_of(base) for base in values.bases_of(type(inner)))
        if is_method or name in values.state_of(inner):
            cause = (
                f"{code(name)} belongs to the inner {code(values.type_name(inner))}. Since "
                "gymnasium 1.0, wrappers do not pass attributes through."
            )
            fix = f'Write `env.unwrapped.{name}`, or `env.get_wrapper_attr("{name}")`.'
            yield finding(cause, fix, "collate_kwargs", key=name)
            return


def retired_env_version(scene: Scene) -> Iterator[Finding]:
    """An env id whose version has left the registry."""
    frame = scene.running("_check_version_exists")
    if frame is None or not scene.raised("DeprecatedEnv"):
        return
    name, specs = frame.get("name"), list(frame.scope["registry"].values())
    newest = max((spec for spec in specs if spec.name == name), key=lambda spec: spec.version or 0)
    old = f"{name}-v{frame.get('version')}"
    cause = f"The installed gymnasium no longer has {code(old)}."
    yield finding(
        cause, f"Use {code(newest.id)}; its dynamics may differ.", "collate_kwargs", key=old
    )


def refused_autoreset(scene: Scene) -> Iterator[Finding]:
    """torchrl cannot wrap a vector env that resets on the following step."""
    frame = scene.last
    if frame.package == "torchrl" and "autoreset_mode" in frame.guard:
        cause = (
            "This vector env resets a finished sub-env on the next step, gymnasium's default "
            "`autoreset_mode`, which torchrl cannot wrap."
        )
        fix = "Build it with `autoreset_mode=AutoresetMode.SAME_STEP`, or `DISABLED`."
        yield finding(cause, fix, "async_info", key="autoreset_mode")
