"""TensorDict modules, losses and value estimators: their keys against their networks."""

from collections.abc import Iterator
from typing import Any

from tdtutor.adapters import torchrl
from tdtutor.adapters.objects import attribute, is_a, type_name
from tdtutor.adapters.tensordict import ModuleCall, declared_keys, module_calls, paths_in
from tdtutor.adapters.torch import frames_above_vmap
from tdtutor.adapters.torchrl import OBJECTIVES, key_roles, member
from tdtutor.diagnosis.conflicts import (
    ShapeConflict,
    SpecConflict,
    layout_conflict,
)
from tdtutor.diagnosis.explanations import Explanation
from tdtutor.diagnosis.naming import name_of
from tdtutor.diagnosis.operations import operations
from tdtutor.diagnosis.registry import Priority, rule
from tdtutor.diagnosis.scene import Scene
from tdtutor.diagnosis.signatures import Signature, signature_of
from tdtutor.diagnosis.wording import code, count, key_code, key_source, keys_code, listing
from tdtutor.layout.values import is_tensor, shape_of
from tdtutor.layout.voting import odd_one_out
from tdtutor.layout.walking import leaves_of
from tdtutor.records import SourceLine
from tdtutor.render.plain import shape_text

# The role in `set_keys`, and the networks that may be meant to write it.
_WRITERS = {
    "value": ("value_network", "critic_network"),
    "state_action_value": ("qvalue_network",),
    "action_value": ("value_network",),
}


def _built(scene: Scene, *modules: object) -> list[SourceLine]:
    """The lines that built these modules, as far as `watch` saw them."""
    found = (scene.graph.built(each) for each in modules if scene.graph)
    return [built.site.line() for built in found if built]


def _objectives(scene: Scene) -> list[Any]:
    return [frame.owner for frame in scene.below(*OBJECTIVES)]


@rule("key/unwritten-value", Priority.DECLARATION, at=_objectives, also=("AttributeError",))
def unwritten_value(scene: Scene, objective: Any) -> Explanation | None:
    """A critic that writes one key, under a loss or an estimator that reads another.

    Example:
        critic = TensorDictModule(nn.Linear(3, 1), ["observation"], ["worth"])
        GAE(gamma=0.9, lmbda=0.9, value_network=critic)(GymEnv("Pendulum-v1").rollout(5))
    """
    outermost, roles = _objectives(scene)[-1], key_roles(objective)
    # A loss with no critic of its own, such as DQN, hands its estimator a value of its own making.
    has_critic = is_a(outermost, "ValueEstimatorBase") or is_a(
        member(outermost, "critic_network"), "Module"
    )
    for role, networks in () if scene.below("TensorDictModule") else _WRITERS.items():
        written = [
            key for name in networks for key in declared_keys(member(objective, name), "out_keys")
        ]
        is_made_up = role == "value" and (
            "action_value" in roles or not (objective is outermost or has_critic)
        )
        if role in roles and written and roles[role] not in written and not is_made_up:
            cause = f"The {code(type_name(objective))} reads its {role} from "
            cause += f"{key_code(roles[role])}, but its network writes {keys_code(written)}."
            fix = f"Call {code(f'set_keys({role}={key_source(written[-1])})')}, or make "
            fix += f"{key_code(roles[role])} the network's out key."
            if len(written) > 1:
                fix = f"Check which of them is the {role}, and pass it to `set_keys`."
            return Explanation(
                cause,
                fix,
                written[-1],
                lines=_built(scene, *(member(objective, name) for name in networks), objective),
            )
    return None


def _wrapped_networks(scene: Scene) -> Iterator[ModuleCall]:
    yield from (call for call in module_calls(scene) if call.stage)
    policy, observation_spec = torchrl.refused_policy(scene)
    if policy is not None:
        yield ModuleCall(None, policy, observation_spec, "wrap", None, False)


def _signature(network: Any) -> Signature | None:
    return signature_of(attribute(network, "forward") if is_a(network, "Module") else network)


@rule("key/module-signature", Priority.INTERFACE, at=_wrapped_networks)
def keys_against_signature(scene: Scene, call: ModuleCall) -> Explanation | None:
    """A module's keys, against what its network or distribution takes and returns.

    Example:
        encoder = TensorDictModule(nn.GRU(5, 7), in_keys=["events"], out_keys=["features"])
        encoder(TensorDict(events=torch.rand(9, 5)))
    """
    name = code(type_name(call.network)) if is_a(call.network, "Module") else "function"
    inputs, outputs = (declared_keys(call.module, keys) for keys in ("in_keys", "out_keys"))
    signature, given = _signature(call.network), len(call.tensors or ())
    if call.stage == "write" and given and given != len(outputs):
        cause = f"The wrapped {name} returns {count(given, 'value')}, but `out_keys` names "
        cause += f"{len(outputs)}: {keys_code(outputs)}."
        return Explanation(
            cause,
            'Check what it returns. `out_keys` needs one key for each value, with `"_"` for any '
            "to discard.",
            outputs[0] if outputs else None,
            lines=_built(scene, call.module, call.network),
        )
    if call.stage == "wrap" and signature and (observed := list(leaves_of(call.data))):
        cause = f"{name_of(scene, call.network, fallback='the policy').text} is a plain module "
        cause += f"taking {listing([*map(code, signature.required)])}, but the env's observations "
        cause += f"are {keys_code(observed)}."
        return Explanation(
            cause,
            "Check which it should read, and wrap it in a `TensorDictModule` with those `in_keys`.",
            observed[0],
        )
    if not scene.raised("TypeError"):
        return None
    is_open = not signature or signature.takes_any_position or call.has_named_inputs
    if (
        call.stage == "call"
        and signature
        and not is_open
        and not len(signature.required) <= given <= len(signature.positional)
    ):
        cause = f"`in_keys` passes {count(given, 'tensor')} ({keys_code(inputs)}), but the wrapped "
        cause += f"{name} takes {listing([*map(code, signature.positional)])}."
        return Explanation(
            cause,
            "Check which it should take: each of the `in_keys` becomes one argument.",
            inputs[-1] if inputs else None,
            lines=_built(scene, call.module, call.network),
        )
    signature = signature_of(attribute(call.module, "distribution_class"))
    passed = [path[-1] for path in paths_in(attribute(call.module, "dist_keys"))]
    if call.stage == "distribution" and signature and passed:
        strays = [name for name in passed if name not in signature.accepted]
        if strays or any(name not in passed for name in signature.required):
            wanted = listing([*map(code, signature.required or signature.positional[:2])])
            cause = f"`in_keys` {keys_code(inputs)} become the arguments of "
            cause += f"{code(signature.name)}, which takes {wanted}."
            return Explanation(
                cause,
                "Check which key is which argument, and map them: `in_keys={argument: key}`.",
                strays[0] if strays else None,
                lines=_built(scene, call.module),
            )
    return None


@rule("broadcast/estimator", Priority.DECLARATION, at=torchrl.estimator_inputs)
def estimator_shapes(scene: Scene, site: tuple[Any, dict[str, Any]]) -> Explanation | None:
    """A value estimator whose reward, value and end flags do not share one shape.

    Example:
        critic = TensorDictModule(nn.Linear(3, 5), ["observation"], ["state_value"])
        GAE(gamma=0.9, lmbda=0.9, value_network=critic)(GymEnv("Pendulum-v1").rollout(5))
    """
    estimator, given = site
    roles, keys = list(given), key_roles(estimator)
    verdict = odd_one_out(map(shape_of, given.values()))
    if verdict is None:
        return None
    names = {
        role: key_code(keys[role])
        if role in keys
        else name_of(scene, given[role], fallback=code(role)).text
        for role in roles
    }
    odd, usual = (
        [role for role in roles if shape_of(given[role]) == shape]
        for shape in (verdict.actual, verdict.expected)
    )
    odd_names, usual_names = (
        listing([*dict.fromkeys(map(names.__getitem__, each))]) for each in (odd, usual)
    )
    actual, expected = shape_text(verdict.actual or ()), shape_text(verdict.expected or ())
    cause = f"The shape is {actual} for {odd_names} (the {listing(odd)}), but {expected} for "
    cause += f"{usual_names}. A value estimator does not broadcast."
    fix = "Check what their dims stand for: all need one shape that ends in 1. `expand` is right "
    fix += "only for a flag or reward that the agents truly share."
    if odd == ["value"]:
        fix = "Check the critic's output: it should be one value for each reward."
    conflicts = [
        layout_conflict(given[odd[0]], "shape", verdict.expected, verdict.has_majority or None),
        layout_conflict(
            given[usual[0]], "shape", verdict.actual, False if verdict.has_majority else None
        ),
    ]
    return Explanation(cause, fix, keys.get(odd[0]), None, expected, actual, conflicts=conflicts)


@rule("spec/action-values", Priority.DECLARATION, at=torchrl.action_values)
def action_values(scene: Scene, site: tuple[Any, Any, Any]) -> Explanation | None:
    """A Q-network with more or fewer outputs than its spec has actions.

    Example:
        head = TensorDictModule(nn.Linear(6, 4), ["observation"], ["action_value"])
        QValueModule(spec=OneHot(2))(head(TensorDict(observation=torch.rand(6))))
    """
    module, values, spec = site
    shape, actions = shape_of(values), torchrl.spec_limits(spec).get("n")
    if not is_tensor(values) or not shape or type(actions) is not int or shape[-1] == actions:
        return None
    key = declared_keys(module, "in_keys")[0]
    cause = f"{key_code(key)} has shape {shape_text(shape)}. The network gives "
    cause += f"{count(shape[-1], 'value')}, but the spec has {count(actions, 'action')}."
    fix = "Check the size of the network's last layer: it needs one output for each action."
    conflicts = [
        ShapeConflict(values, shape, (actions,), "trailing"),
        SpecConflict(spec, "action_spec"),
    ]
    return Explanation(
        cause, fix, key, expected=str(actions), actual=str(shape[-1]), conflicts=conflicts
    )


def _mapping_objectives(scene: Scene) -> list[Any]:
    return [frame.owner for frame in frames_above_vmap(scene) if is_a(frame.owner, *OBJECTIVES)][
        -1:
    ]


@rule("operand/vmap", Priority.DECLARATION, at=_mapping_objectives)
def unmappable_network(scene: Scene, objective: Any) -> Explanation | None:
    """Losses and value estimators call their networks under `vmap`, which some code cannot take.

    Example:
        critic = TensorDictModule(nn.GRU(3, 1), ["observation"], ["state_value", "_"])
        GAE(gamma=0.9, lmbda=0.9, value_network=critic)(GymEnv("Pendulum-v1").rollout(5))
    """
    names = {each.name for each in operations(scene) if each.frame is scene.last}
    if not any(
        word in scene.message for word in ("vmap", "Batching rule", "batch_norm", "storage")
    ):
        return None
    if is_a(scene.last.owner, "RNNBase", "RNNCellBase"):
        obstacle = f"the {code(type_name(scene.last.owner))} in it"
    elif any(name.startswith(("dropout", "rand", "normal", "bernoulli")) for name in names):
        obstacle = "a random draw, such as dropout's"
    elif "batch_norm" in names:
        obstacle = "the running statistics of batch norm"
    elif {"item", "truth", "tolist", "numpy"} & names:
        obstacle = "reading a tensor's values, as an `if` or `item()` does"
    else:
        return None
    caller = code(type_name(objective))
    cause = f"The {caller} calls its network under `vmap`, which does not support {obstacle}."
    return Explanation(
        cause, f"Build the {caller} with `deactivate_vmap=True`.", lines=_built(scene, objective)
    )
