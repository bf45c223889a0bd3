"""TensorDict modules, losses and value estimators: their keys against their networks."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from tdtutor.diagnosis import values
from tdtutor.diagnosis.operations import operations_of
from tdtutor.diagnosis.provenance import name_of
from tdtutor.diagnosis.rules.keywords import signature_of
from tdtutor.diagnosis.scene import Scene
from tdtutor.diagnosis.values import as_path, attribute, is_a, paths_in, shape_of, state_of
from tdtutor.diagnosis.wording import (
    code,
    count,
    describe,
    finding,
    key_code,
    key_source,
    keys_code,
    listing,
    shape_words,
)
from tdtutor.records import Finding, KeyPath, as_key
from tdtutor.render.plain import shape_text

# The role in `set_keys`, and the networks that may be meant to write it.
_WRITERS = {
    "value": ("value_network", "critic_network"),
    "state_action_value": ("qvalue_network",),
    "action_value": ("value_network",),
}
_ESTIMATOR_INPUTS = {
    "reward": ("reward",),
    "value": ("next_state_value", "state_value", "next_value", "value"),
    "done": ("done",),
    "terminated": ("terminated",),
}


def _role_key(owner: object, role: str) -> KeyPath:
    return as_path(attribute(state_of(owner).get("_tensor_keys"), role))


def unwritten_value(scene: Scene) -> Iterator[Finding]:
    """A critic that writes one key, under a loss or estimator that reads another."""
    if scene.last.is_user or not (scene.is_data_error or scene.raised("AttributeError")):
        return
    frames = [f for f in scene.inside("LossModule", "ValueEstimatorBase") if f in scene.library]
    is_in_network = any(is_a(f.owner, "TensorDictModule") for f in scene.library)
    for frame in [] if is_in_network else frames:
        for role, networks in _WRITERS.items():
            if role == "value" and _role_key(frame.owner, "action_value"):
                continue  # DQN hands its estimator a value of its own making
            read = _role_key(frame.owner, role)
            written = [
                k
                for n in networks
                for k in paths_in(attribute(attribute(frame.owner, n), "out_keys"))
            ]
            if (
                role == "value"
                and len(frames) > 1
                and frame is not frames[-1]
                and not _is_own_critic(frames[-1].owner)
            ):
                continue
            if read and written and read not in written:
                cause = (
                    f"The {code(values.type_name(frame.owner))} reads its {role} from "
                    f"{key_code(read)}, but its network writes {keys_code(written)}."
                )
                call = code(f"set_keys({role}={key_source(written[-1])})")
                fix = f"Call {call}, or make {key_code(read)} the network's out key."
                yield finding(cause, fix, None, key=as_key(written[-1]))
                return


def _is_own_critic(owner: object) -> bool:
    return is_a(owner, "ValueEstimatorBase") or is_a(attribute(owner, "critic_network"), "Module")


def key_counts(scene: Scene) -> Iterator[Finding]:
    """`in_keys` and `out_keys` against what the wrapped network takes and returns."""
    frame = next((f for f in scene.inside("TensorDictModuleBase") if f in scene.library), None)
    if frame is None or not scene.is_data_error:
        return
    module, network = frame.owner, attribute(frame.owner, "module")
    name = code(values.type_name(network)) if is_a(network, "Module") else "function"
    inputs, outputs = (paths_in(attribute(module, keys)) for keys in ("in_keys", "out_keys"))
    returned = values.items_of(frame.get("tensors"))
    if frame.name == "_write_to_tensordict" and returned and len(returned) != len(outputs):
        cause = (
            f"The wrapped {name} returns {count(len(returned), 'value')}, but `out_keys` names "
            f"{len(outputs)}: {keys_code(outputs)}."
        )
        fix = 'Give `out_keys` one key for each value, with `"_"` for any that you do not need.'
        yield finding(cause, fix, None, key=as_key(outputs[0]))
    elif frame.name == "_call_module" and scene.raised("TypeError") and returned is not None:
        signature = signature_of(
            attribute(network, "forward") if is_a(network, "Module") else network
        )
        if signature is None or signature.takes_any_position or state_of(module).get("_kwargs"):
            return
        if not len(signature.required) <= len(returned) <= len(signature.positional):
            cause = (
                f"`in_keys` passes {count(len(returned), 'tensor')} ({keys_code(inputs)}), but the "
                f"wrapped {name} takes {listing([code(each) for each in signature.positional])}."
            )
            fix = "Give `in_keys` one key for each argument, or join the tensors with `torch.cat`."
            yield finding(cause, fix, None, key=as_key(inputs[-1]))
    elif frame.name == "get_dist" and scene.raised("TypeError"):
        yield from _distribution_keys(module, inputs)


def _distribution_keys(module: Any, inputs: list[KeyPath]) -> Iterator[Finding]:
    signature = signature_of(attribute(module, "distribution_class"))
    passed = [path[-1] for path in paths_in(attribute(module, "dist_keys"))]
    if signature is None:
        return
    strays = [name for name in passed if name not in signature.accepted]
    if strays or any(name not in passed for name in signature.required):
        wanted = listing([code(name) for name in signature.required or signature.positional[:2]])
        cause = f"`in_keys` {keys_code(inputs)} become the arguments of {code(signature.name)}, "
        cause += f"which takes {wanted}."
        fix = "Name the keys after those arguments, or map them: `in_keys={argument: key}`."
        yield finding(cause, fix, None, key=strays[0] if strays else None)


def estimator_shapes(scene: Scene) -> Iterator[Finding]:
    """Reward, value and the end flags must share one shape."""
    frame = scene.last
    if not frame.module.startswith("torchrl.objectives.value") or not scene.is_data_error:
        return
    estimator = next(scene.inside("ValueEstimatorBase"), None)
    # The estimator's own frame has them as they were before the time axis was moved.
    source = estimator if estimator and values.is_tensor(estimator.get("done")) else frame
    given = {role: source.get(*names) for role, names in _ESTIMATOR_INPUTS.items()}
    given = {role: held for role, held in given.items() if values.is_tensor(held)}
    shapes = Counter(map(shape_of, given.values()))
    if len(shapes) < 2:
        return
    # With a tie, the end flags are the likelier to be wrong: they are shared, or stored flat.
    usual = max(shapes, key=lambda shape: (shapes[shape], len(shape or ())))
    keys = {role: _role_key(estimator and estimator.owner, role) for role in given}
    names = {
        role: key_code(keys[role]) if keys[role] else name_of(scene, held, fallback=code(role)).text
        for role, held in given.items()
    }
    odd = [role for role, held in given.items() if shape_of(held) != usual]
    rest = [role for role in given if role not in odd]
    odd_names, rest_names = (
        listing([*dict.fromkeys(names[r] for r in roles)]) for roles in (odd, rest)
    )
    cause = (
        f"The shape is {shape_words(given[odd[0]])} for {odd_names} (the {listing(odd)}), but "
        f"{shape_text(usual or ())} for {rest_names}. A value estimator does not broadcast."
    )
    fix = "Give them one shape, ending in 1: `unsqueeze(-1)` adds that axis, and `expand` spreads "
    fix += "a shared flag or reward over agents."
    if odd == ["value"]:
        fix = f"Make the critic return shape {shape_text(usual or ())}, where now it returns "
        fix += f"{describe(given['value'])}, or expand the reward and the flags to match."
    facts = {"expected": shape_text(usual or ()), "actual": shape_words(given[odd[0]])}
    yield finding(cause, fix, "silent_broadcast", key=as_key(keys[odd[0]]), **facts)


def unwrappable_policy(scene: Scene) -> Iterator[Finding]:
    """A plain network as a policy: its arguments must be named after the env's observations."""
    frame = scene.last
    if frame.name != "_make_compatible_policy" or not frame.is_raising:
        return
    policy, observed = frame.get("policy"), list(values.leaves_of(frame.get("observation_spec")))
    signature = signature_of(attribute(policy, "forward"))
    if signature and observed:
        name = name_of(scene, policy, fallback="the policy")
        cause = (
            f"{name.text} is a plain module taking {listing([*map(code, signature.required)])}, "
            f"but the env's observations are {keys_code(observed)}."
        )
        fix = f'Wrap it: `TensorDictModule(policy, [{key_source(observed[0])}], ["action"])`.'
        yield finding(cause, fix, "env_specs", key=as_key(observed[0]))


def unset_statistics(scene: Scene) -> Iterator[Finding]:
    frame = scene.last
    if is_a(frame.owner, "ObservationNorm") and frame.guard & {"initialized"}:
        keys = paths_in(attribute(frame.owner, "in_keys"))
        if frame.name != "init_stats":
            cause = f"The `ObservationNorm` for {keys_code(keys)} has no `loc` and `scale` yet."
            fix = "Pass them, or call its `init_stats(num_iter=...)` once it is part of the env."
            yield finding(cause, fix, "env_specs", key=as_key(keys[0]) if keys else None)


def unmappable_network(scene: Scene) -> Iterator[Finding]:
    """Losses and value estimators call their networks under `vmap`, which some code cannot take."""
    mapping = next((f for f in scene.frames if f.module == "torch._functorch.vmap"), None)
    above = scene.frames[: scene.frames.index(mapping)] if mapping else []
    callers = [f.owner for f in above if is_a(f.owner, "LossModule", "ValueEstimatorBase")]
    if not callers or not scene.raised("RuntimeError") or scene.last.is_raising:
        return
    names = [each.name for each in operations_of(scene) if each.frame is scene.last]
    if is_a(scene.last.owner, "RNNBase", "RNNCellBase"):
        obstacle = f"the {code(values.type_name(scene.last.owner))} in it"
    elif any(name.startswith(("dropout", "rand", "normal", "bernoulli")) for name in names):
        obstacle = "a random draw, such as dropout's"
    elif "batch_norm" in names:
        obstacle = "the running statistics of batch norm"
    elif {"item", "truth", "tolist", "numpy"} & set(names):
        obstacle = "reading a tensor's values, as an `if` or `item()` does"
    else:
        return
    caller = code(values.type_name(callers[-1]))
    cause = f"The {caller} calls its network under `vmap`, which does not support {obstacle}."
    yield finding(cause, f"Build the {caller} with `deactivate_vmap=True`.", None)
