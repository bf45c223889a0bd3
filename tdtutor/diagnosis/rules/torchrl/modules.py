"""TensorDict modules, losses and value estimators: their keys against their networks."""

from collections.abc import Iterator
from typing import Any

from tdtutor.adapters import torchrl
from tdtutor.adapters.objects import attribute, is_a, type_name
from tdtutor.adapters.tensordict import ModuleCall, declared_keys, module_calls, paths_in
from tdtutor.adapters.torch import frames_above_vmap
from tdtutor.adapters.torchrl import OBJECTIVES, key_roles, member
from tdtutor.diagnosis.naming import name_of
from tdtutor.diagnosis.operations import operations
from tdtutor.diagnosis.registry import Priority, rule
from tdtutor.diagnosis.reports import Report
from tdtutor.diagnosis.scene import Scene
from tdtutor.diagnosis.signatures import Signature, signature_of
from tdtutor.diagnosis.suspects import Suspects
from tdtutor.diagnosis.wording import code, count, key_code, key_source, keys_code, listing
from tdtutor.layout.values import shape_of
from tdtutor.layout.voting import odd_one_out
from tdtutor.layout.walking import leaves_of
from tdtutor.render.plain import shape_text

# The role in `set_keys`, and the networks that may be meant to write it.
_WRITERS = {
    "value": ("value_network", "critic_network"),
    "state_action_value": ("qvalue_network",),
    "action_value": ("value_network",),
}


def _objectives(scene: Scene) -> list[Any]:
    return [frame.owner for frame in scene.below(*OBJECTIVES)]


@rule("key/unwritten-value", Priority.DECLARATION, at=_objectives, also=("AttributeError",))
def unwritten_value(scene: Scene, objective: Any) -> Report | None:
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
            return Report(cause, fix, written[-1])
    return None


def _wrapped_networks(scene: Scene) -> Iterator[ModuleCall]:
    yield from (call for call in module_calls(scene) if call.stage)
    policy, observation_spec = torchrl.refused_policy(scene)
    if policy is not None:
        yield ModuleCall(None, policy, observation_spec, "wrap", None, False)


def _signature(network: Any) -> Signature | None:
    return signature_of(attribute(network, "forward") if is_a(network, "Module") else network)


@rule("key/module-signature", Priority.INTERFACE, at=_wrapped_networks)
def keys_against_signature(scene: Scene, call: ModuleCall) -> Report | None:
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
        return Report(
            cause,
            'Check what it returns. `out_keys` needs one key for each value, with `"_"` for any '
            "to discard.",
            outputs[0] if outputs else None,
        )
    if call.stage == "wrap" and signature and (observed := list(leaves_of(call.data))):
        cause = f"{name_of(scene, call.network, fallback='the policy').text} is a plain module "
        cause += f"taking {listing([*map(code, signature.required)])}, but the env's observations "
        cause += f"are {keys_code(observed)}."
        return Report(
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
        return Report(
            cause,
            "Check which it should take: each of the `in_keys` becomes one argument.",
            inputs[-1] if inputs else None,
        )
    signature = signature_of(attribute(call.module, "distribution_class"))
    passed = [path[-1] for path in paths_in(attribute(call.module, "dist_keys"))]
    if call.stage == "distribution" and signature and passed:
        strays = [name for name in passed if name not in signature.accepted]
        if strays or any(name not in passed for name in signature.required):
            wanted = listing([*map(code, signature.required or signature.positional[:2])])
            cause = f"`in_keys` {keys_code(inputs)} become the arguments of "
            cause += f"{code(signature.name)}, which takes {wanted}."
            return Report(
                cause,
                "Check which key is which argument, and map them: `in_keys={argument: key}`.",
                strays[0] if strays else None,
            )
    return None


@rule("broadcast/estimator", Priority.DECLARATION, at=torchrl.estimator_inputs)
def estimator_shapes(scene: Scene, site: tuple[Any, dict[str, Any]]) -> Report | None:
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
    fix = "Check what their axes stand for: all need one shape that ends in 1. `expand` is right "
    fix += "only for a flag or reward that the agents truly share."
    if odd == ["value"]:
        fix = "Check the critic's output: it should be one value for each reward."
    suspects = Suspects((given[odd[0]], given[usual[0]]), "shape", is_ranked=verdict.has_majority)
    return Report(cause, fix, keys.get(odd[0]), None, expected, actual, suspects=suspects)


def _mapping_objectives(scene: Scene) -> list[Any]:
    return [frame.owner for frame in frames_above_vmap(scene) if is_a(frame.owner, *OBJECTIVES)][
        -1:
    ]


@rule("operand/vmap", Priority.DECLARATION, at=_mapping_objectives)
def unmappable_network(scene: Scene, objective: Any) -> Report | None:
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
    return Report(cause, f"Build the {caller} with `deactivate_vmap=True`.")
