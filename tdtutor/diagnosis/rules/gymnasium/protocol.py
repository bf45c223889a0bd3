"""Code written for the `reset` and `step` of `gym`, before gymnasium changed them."""

import ast
import sys
from collections.abc import Iterator
from typing import Any

from tdtutor.adapters.frames import Frame
from tdtutor.adapters.gymnasium import is_gym_env, layers_of, protocol_checks
from tdtutor.adapters.objects import (
    UNKNOWN,
    attribute,
    definer_of,
    is_a,
    items_of,
    package_of,
    type_name,
)
from tdtutor.adapters.syntax import assignments_to, called_name, calls_in, receiver_of
from tdtutor.adapters.torchrl import wrapped_gym_results
from tdtutor.diagnosis.explanations import Explanation
from tdtutor.diagnosis.operations import keywords_of
from tdtutor.diagnosis.registry import Priority, rule
from tdtutor.diagnosis.scene import Scene
from tdtutor.diagnosis.signatures import signature_of
from tdtutor.diagnosis.wording import code
from tdtutor.layout.walking import holds_arrays
from tdtutor.records import SourceLine
from tdtutor.trace.source import assignments_behind, line_of

_RETURNS = {"step": 5, "reset": 2}
_FIVE = "`obs, reward, terminated, truncated, info`"
Call = tuple[Any, str, int | None]  # an env, its method, and how many values its caller wants


def _env_calls(scene: Scene) -> Iterator[Call]:
    """A `reset` or `step` whose call, or the unpacking of whose result, failed."""
    frame, names = scene.last, getattr(scene.last.node, "elts", None)
    calls: list[Any] = [frame.call]
    if frame.opname == "UNPACK_SEQUENCE" and names:
        source = getattr(frame.ancestry[-2], "value", None)
        calls = [
            each.value for each in assignments_to(frame.ancestry, getattr(source, "id", ""))
        ] or [source]
    if (
        len(calls) == 1
        and called_name(calls[0]) in _RETURNS
        and (receiver := receiver_of(calls[0]))
    ):
        env = frame.owner if called_name(receiver) == "super" else scene.read(frame, receiver)
        yield env, called_name(calls[0]), len(names) if names else None
    yield from ((env, method, _RETURNS[method]) for env, method in wrapped_gym_results(scene))
    for env, method, result in protocol_checks(scene):
        if result is not UNKNOWN and len(items_of(result) or ()) != _RETURNS[method]:
            yield env, method, _RETURNS[method]


@rule("api/env-protocol", Priority.INTERFACE, at=_env_calls)
def old_protocol(scene: Scene, call: Call) -> Explanation | None:
    """A loop, or an env of the user's own, with the `step` or `reset` of `gym`.

    Example:
        env = gym.make("CartPole-v1")
        env.reset()
        obs, reward, done, info = env.step(0)
    """
    env, method, wanted = call
    if is_a(env, "EnvBase") and wanted:
        cause = f"A torchrl env's {code(method)} returns one TensorDict, not gymnasium's tuple."
        return Explanation(
            cause, 'Check how the result is read: by keys, such as `td["next", "reward"]`.'
        )
    # Of the user's layers, the innermost is the likeliest to be old.
    own = [
        each
        for each in layers_of(env)
        if package_of(definer_of(type(each), method)) not in ("gymnasium", "gym", "torchrl")
    ]
    if wanted and wanted != _RETURNS[method] and is_gym_env(env) and scene.last.is_user:
        cause, fix = (
            f"`reset` returns two values, and this line unpacks {wanted}.",
            "Unpack `obs, info`.",
        )
        if method == "step":
            cause = f"`step` returns five values, and this line unpacks {wanted}. Gymnasium split "
            cause += "`done` into `terminated` and `truncated`."
            fix = f"Unpack {_FIVE}. Reset when either flag is set, but stop bootstrapping only on "
            fix += "`terminated`."
        return Explanation(
            cause, fix, expected=f"{_RETURNS[method]} values", actual=f"{wanted} names"
        )
    if wanted is None:
        signature = signature_of(attribute(env, method))
        passed = {"seed", "options"} & keywords_of(scene, scene.last).keys()
        is_closed = (
            signature and not signature.takes_any_keyword and passed - set(signature.accepted)
        )
        own = own[:1] if is_closed else []
    if not own:
        return None
    name = code(f"{type_name(own[-1])}.{method}")
    if method == "step":
        cause = f"{name} does not return the five values that gymnasium expects."
        return Explanation(cause, f"Return {_FIVE}: `done` was split in two.", method)
    cause = f"{name} has the old form: gymnasium passes it `seed` and `options`, and unpacks two "
    cause += "values."
    return Explanation(
        cause, "Define `reset(self, *, seed=None, options=None)`, and return `obs, info`.", method
    )


def _reset_pairs(scene: Scene) -> Iterator[tuple[Frame, ast.expr]]:
    """The expressions on the user's lines that give what gymnasium's `reset` returns."""
    for frame in scene.user_frames if "gymnasium" in sys.modules else ():
        for node in ast.walk(frame.node) if frame.node else ():
            if isinstance(node, ast.Name):
                held = scene.read(frame, node)
                is_pair = any(map(_is_reset_pair, [held, *(items_of(held, 200) or ())]))
                if is_pair and "reset" in calls_in(frame.ancestry[0]):
                    yield frame, node
            elif frame.call and node in frame.call.args and called_name(node) == "reset":
                yield from [(frame, node)] * is_gym_env(scene.read(frame, receiver_of(node)))


def _reset_calls(frame: Frame, pair: ast.expr) -> list[SourceLine]:
    filename = frame.code.co_filename
    behind = (each.statement for each in assignments_behind(pair, filename, depth=5))
    return [
        line_of(filename, each)
        for each in behind
        if called_name(getattr(each, "value", None)) == "reset"
    ]


def _is_reset_pair(value: Any) -> bool:
    if type(value) is not tuple or len(value) != 2 or type(value[1]) is not dict:
        return False
    return holds_arrays(value[0]) or is_a(value[0], "int", "generic")


@rule("api/reset-pair", Priority.INTERFACE, at=_reset_pairs, also=("AttributeError",))
def reset_pair(scene: Scene, site: tuple[Frame, ast.expr]) -> Explanation | None:
    """`obs = env.reset()`, with the pair then used as if it were the observation.

    Example:
        state = gym.make("CartPole-v1").reset()
        torch.from_numpy(state)
    """
    frame, node = site
    parts = ast.walk(frame.node or node)
    if any(
        isinstance(each, ast.Subscript | ast.Starred)
        and each.value is node
        and each is not frame.node
        for each in parts
    ):
        return None
    cause = f"{code(node)} holds the pair `(obs, info)` that gymnasium's `reset` returns, and is "
    cause += "used as if it were the observation alone."
    return Explanation(
        cause,
        "Unpack the pair: `obs, info = env.reset()`.",
        getattr(node, "id", None),
        lines=_reset_calls(frame, node),
    )
