"""Data against the specs and spaces that declare it."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from tdtutor.diagnosis import values
from tdtutor.diagnosis.costs import is_inert
from tdtutor.diagnosis.operations import running_operation
from tdtutor.diagnosis.provenance import name_of, trail
from tdtutor.diagnosis.scene import Frame, Scene
from tdtutor.diagnosis.values import UNKNOWN, dtype_of, is_a, is_array, shape_of, state_of
from tdtutor.diagnosis.wording import code, finding, key_code, keys_code
from tdtutor.layout.describing import lineup_of
from tdtutor.records import Finding, KeyPath, as_key
from tdtutor.render.plain import shape_text

_CHECKERS = ("check_env_specs", "check_env", "assert_is_in")
_SPEC_GROUPS = ("observation", "reward", "done", "action", "state")


@dataclass(frozen=True, slots=True)
class Misfit:
    path: KeyPath
    aspect: str
    actual: str
    expected: str
    declared_in: str


def _spec_name(scene: Scene, spec: object) -> tuple[KeyPath, str]:
    """A leaf spec's key, and the spec or space that holds it."""
    for env in _envs(scene):
        for path, (held, group) in declared_by(env).items():
            if held is spec:
                return path, group
    for frame in reversed(scene.frames):
        for holder in (frame.variables if frame.is_user else frame.locals).values():
            if is_a(holder, "Composite", "Space"):
                for path, held in values.walk(holder):
                    if held is spec:
                        return path, "spec"
    return (), "spec"


def _envs(scene: Scene) -> Iterator[Any]:
    seen = set()
    for frame in reversed(scene.frames):
        for env in (frame.owner, UNKNOWN if frame.is_user else frame.get("env")):
            if is_a(env, "BaseCollector"):
                env = values.attribute(env, "env")
            if is_a(env, "EnvBase", "Env", "VectorEnv") and id(env) not in seen:
                seen.add(id(env))
                yield env


def space_of(env: Any, name: str) -> Any:
    """A gymnasium wrapper that declares no space has that of the env inside."""
    while not is_a(space := values.attribute(env, name), "Space") and is_a(env, "Wrapper"):
        env = state_of(env)["env"]
    return space


def declared_by(env: Any) -> dict[KeyPath, tuple[Any, str]]:
    """Each leaf spec of an env by its key, with the name of the spec that holds it."""
    state, declared = state_of(env), {}
    if not is_a(env, "EnvBase"):
        prefix = "single_" if is_a(env, "VectorEnv") else ""
        for group in ("observation", "action"):
            space = space_of(env, f"{prefix}{group}_space")
            for path, leaf in (values.leaves_of(space) or {(group,): space}).items():
                declared[path] = leaf, f"{group}_space"
        return declared
    groups = values.children_of(state.get("_input_spec")) | values.children_of(
        state.get("_output_spec")
    )
    for group in reversed(_SPEC_GROUPS):
        for path, leaf in values.leaves_of(groups.get(f"full_{group}_spec")).items():
            if not is_a(leaf, "Composite"):
                declared[path] = leaf, f"{group}_spec"
    return declared


def misfit_of(
    path: KeyPath, leaf: Any, spec: Any, group: str, lead: int = 0, own: int = 0
) -> Misfit | None:
    """`lead` axes of the leaf and `own` axes of the spec are batch axes, and are left out."""
    actual, expected = shape_of(leaf), shape_of(spec)
    if type(leaf) is list and all(type(item) in (int, float) for item in leaf):
        actual = (len(leaf),)
    if actual is None or expected is None or values.is_tensordict(leaf):
        return None
    got, wanted = actual[lead:], expected[own:]
    if len(got) != len(wanted) or any(a != b and b != -1 for a, b in zip(got, wanted, strict=True)):
        shown = expected[:own] if lead == own else ()
        return Misfit(path, "shape", shape_text(shown + got), shape_text(shown + wanted), group)
    if dtype_of(leaf) and dtype_of(spec) and dtype_of(leaf) != dtype_of(spec):
        return Misfit(path, "dtype", dtype_of(leaf), dtype_of(spec), group)
    return None


def _out_of_range(path: KeyPath, leaf: Any, spec: Any, group: str) -> Misfit | None:
    if not is_inert(leaf) or not (is_array(leaf) or is_a(leaf, "generic", "int", "float")):
        return None
    data, box = _as_numpy(leaf), state_of(spec).get("space", spec)
    low, high = (values.attribute(box, bound) for bound in ("low", "high"))
    classes = values.attribute(box, "n")
    if is_a(spec, "OneHot") and (data.sum(-1) != 1).any():
        return Misfit(path, "values", "that are not one-hot", "one-hot rows", group)
    if is_a(spec, "Categorical", "Discrete") and is_a(classes, "int", "generic") and classes > 0:
        low = state_of(spec).get("start", 0)
        high = low + classes - 1
    if not is_inert(low) or not is_inert(high) or low is None:
        return None
    low, high = _as_numpy(low), _as_numpy(high)
    if ((data >= low) & (data <= high)).all():
        return None
    spans = [f"from {a.min():.4g} to {b.max():.4g}" for a, b in ((data, data), (low, high))]
    return Misfit(path, "values", spans[0], spans[1], group)


def _as_numpy(value: Any) -> Any:
    if values.is_tensor(value):  # a copy: lending its storage to numpy stops it from resizing
        value = value.detach().to("cpu", copy=True)
    return sys.modules["numpy"].asarray(value)


def report(
    misfit: Misfit,
    subject: str = "",
    entry: int | None = None,
    picture: Any = None,
    fix: str = "",
    extras: Iterable[str] = (),
) -> Finding:
    subject = subject or key_code(misfit.path)
    who = "" if entry is None else f"In sub-env {entry}, "
    spec = code(misfit.declared_in) if misfit.declared_in != "spec" else "its spec"
    cause = (
        f"{who}{subject} has {misfit.aspect} {misfit.actual}, but {spec} says {misfit.expected}."
    )
    facts = {"expected": misfit.expected, "actual": misfit.actual, "picture": picture}
    facts |= {"key": as_key(misfit.path), "entry": entry}
    return finding(cause, fix or _usual_fix(misfit, spec), "env_specs", extras=extras, **facts)


def _usual_fix(misfit: Misfit, spec: str) -> str:
    if misfit.declared_in.startswith("action"):
        return f"Make the policy write what {spec} describes; a random sample of it shows the form."
    if misfit.aspect == "dtype":
        return f"Cast it to {misfit.expected} where it is made, or declare it as {misfit.actual}."
    if misfit.aspect == "values":
        return "Clip the values, or widen the bounds in the spec."
    return "Return the declared shape from every reset and step, or correct the declaration."


def _report_in_env(scene: Scene, misfit: Misfit, subject: str = "", picture: Any = None) -> Finding:
    if misfit.declared_in.startswith("action"):
        extras = trail(scene, subject) if misfit.declared_in == "action_space" else ()
        return report(misfit, subject, _sub_env(scene), picture, extras=extras)
    fix = next((fix for env in _envs(scene) for fix in _undeclared_change(env, misfit.path)), "")
    return report(misfit, subject, _sub_env(scene), picture, fix)


def _undeclared_change(env: Any, path: KeyPath) -> Iterator[str]:
    """A transform of the user's that writes the key, and leaves its spec as it was."""
    outer = values.attribute(env, "transform")
    listed = state_of(values.attribute(outer, "transforms")).get("_modules")
    for transform in values.children_of(listed).values() if listed else [outer]:
        hook = values.attribute(type(transform), "transform_observation_spec")
        is_own = values.package_of(type(transform)) != "torchrl"
        is_writer = path in values.paths_in(values.attribute(transform, "out_keys"))
        if is_own and is_writer and values.package_of(hook) == "torchrl":
            name = code(values.type_name(transform))
            yield f"{name} writes it: declare the change in a `transform_observation_spec` method."


def _sub_env(scene: Scene) -> int | None:
    for frame in scene.inside("SerialEnv", "SyncVectorEnv"):
        if type(index := frame.get("i")) is int:
            return index
    return None


def value_against_spec(scene: Scene) -> Iterator[Finding]:
    """A value that was handed to a spec's own method, or checked against a space."""
    if not scene.is_data_error:
        return
    for frame in scene.library:
        if is_a(frame.owner, "TensorSpec"):
            spec, value = frame.owner, frame.get("val", "value", "vals", "item")
        elif frame.package == "gymnasium" and frame.is_raising:
            spec = frame.get("observation_space", "space")
            value = frame.get("obs", "action")
            if is_a(frame.owner, "Env"):
                spec = values.attribute(frame.owner, "action_space")
        else:
            continue
        if is_a(spec, "TensorSpec", "Space") and value is not UNKNOWN:
            for found in _value_findings(scene, frame, spec, value):
                yield found
                return


def _value_findings(scene: Scene, frame: Frame, spec: Any, value: Any) -> Iterator[Finding]:
    above, group = _spec_name(scene, spec)
    declared, given = values.leaves_of(spec), values.leaves_of(value)
    if declared and given and declared.keys() != given.keys() and frame.is_raising:
        yield key_difference(declared, given)
    for path, leaf_spec in (declared or {(): spec}).items():
        leaf = values.lookup(value, path)
        lead = max(0, len(shape_of(leaf) or ()) - len(shape_of(leaf_spec) or ()))
        lead = lead if is_a(spec, "TensorSpec") and "encode" not in frame.name else 0
        misfit = misfit_of(above + path, leaf, leaf_spec, group, lead)
        if "encode" in frame.name and (misfit is None or misfit.aspect == "dtype"):
            misfit = None  # encoding casts
        if is_a(leaf_spec, "OneHot") and "encode" in frame.name:
            continue  # it takes indices
        if misfit := misfit or _out_of_range(above + path, leaf, leaf_spec, group):
            named = name_of(scene, leaf, fallback="the value").text
            subject = "" if misfit.path and (path or not named.startswith("`")) else named
            if subject and misfit.path and misfit.path[-1] not in subject:
                subject = f"{key_code(misfit.path)} ({subject})"
            yield _report_in_env(scene, misfit, subject)


def key_difference(declared: Any, given: Any, entry: int | None = None) -> Finding:
    extra = [path for path in given if path not in declared]
    absent = [path for path in declared if path not in given]
    env, parts = "the env" if entry is None else f"sub-env {entry}", []
    if extra:
        parts.append(f"{env} returns {keys_code(extra)}, which its spec does not declare")
    if absent:
        parts.append(f"the spec declares {keys_code(absent)}, which {env} does not return")
    fix = "Declare each key that reset and step return, and return each key that is declared."
    key = as_key([*extra, *absent][0])
    return finding(", and ".join(parts) + ".", fix, "env_specs", key=key, entry=entry)


def env_against_spec(scene: Scene) -> Iterator[Finding]:
    """Whatever an env was given or returned, anywhere in its frames, against its specs."""
    if not scene.is_data_error and not scene.raised("AttributeError"):
        return
    if scene.last.is_user and not _works_on_arrays(scene.last):
        return
    if checker := scene.running("check_env_specs"):
        real, fake = checker.get("real_tensordict_keys"), checker.get("fake_tensordict_keys")
        if type(real) is set and type(fake) is set and real != fake:
            bare = ({_bare(values.as_path(key)) for key in keys} for keys in (fake, real))
            declared, given = (sorted(keys) for keys in bare)
            if declared == given:
                declared, given = (sorted(map(values.as_path, keys)) for keys in (fake, real))
            yield key_difference(declared, given)
            return
    misfits = [found for env in _envs(scene) for found in _env_misfits(scene, env)]
    tripped = {key for frame in scene.library for key in values.as_path(frame.get("key"))}
    misfits.sort(key=lambda found: (found[0].aspect != "shape", found[0].path[-1] not in tripped))
    is_checking = scene.running(*_CHECKERS) is not None
    for misfit, picture in misfits:
        # Envs put up with other dtypes, and with a flag that lacks its last axis.
        is_lenient = misfit.aspect != "shape" or _lacks_only_unit_axes(misfit)
        is_action = misfit.declared_in.startswith("action")
        is_in_policy = any(f.name == "forward" for f in scene.inside("TensorDictModuleBase"))
        if is_in_policy and (is_lenient or is_action):
            continue
        is_at_issue = is_checking or misfit.path[-1] in tripped
        if is_lenient and not is_at_issue and (not is_action or scene.last.is_user):
            continue
        yield _stray_batch_axes(scene, misfit) or _report_in_env(scene, misfit, picture=picture)
        return


def _stray_batch_axes(scene: Scene, misfit: Misfit) -> Finding | None:
    """A `Composite` given the shape of its leaf, which makes those axes batch axes."""
    for env in _envs(scene):
        state = state_of(env)
        batch = values.env_batch_of(env)
        shape = shape_of(values.lookup(state.get("_output_spec"), (f"full_{misfit.declared_in}",)))
        if batch is not None and shape is not None and shape != batch:
            cause = (
                f"{code(misfit.declared_in)}, which holds {key_code(misfit.path)}, is a "
                f"`Composite` of shape {shape_text(shape)}, but the env has batch_size "
                f"{shape_text(batch)}."
            )
            fix = "The shape of a `Composite` is a batch size: pass `shape=env.batch_size`."
            facts = {"expected": shape_text(batch), "actual": shape_text(shape)}
            return finding(cause, fix, "env_specs", key=misfit.declared_in, **facts)
    return None


def _lacks_only_unit_axes(misfit: Misfit) -> bool:
    shapes = (text.strip("[]").split(", ") for text in (misfit.actual, misfit.expected))
    actual, expected = ([size for size in shape if size not in ("1", "")] for shape in shapes)
    return actual == expected


def _works_on_arrays(frame: Frame) -> bool:
    operation = running_operation(frame)
    return operation is not None and any(is_array(each.value) for each in operation.everything)


def _bare(path: KeyPath) -> KeyPath:
    return path[1:] if path[:1] == ("next",) and len(path) > 1 else path


def _env_misfits(scene: Scene, env: Any) -> Iterator[tuple[Misfit, Any]]:
    declared, own = declared_by(env), len(values.env_batch_of(env) or ())
    if is_a(env, "TransformedEnv"):
        own = len(shape_of(state_of(env).get("_output_spec")) or ())
    is_checking = scene.running(*_CHECKERS) is not None
    for data in _env_data(scene, env):
        lead = len(shape_of(data) or ()) if values.is_tensordict(data) else own
        if values.is_tensordict(data) and lead < own and not any(scene.inside("BatchedEnvBase")):
            lead = own  # an env may leave its batch size to be filled in
        for path, leaf in values.leaves_of(data).items():
            if (path := _bare(path)) not in declared:
                continue
            spec, group = declared[path]
            if is_a(env, "GymLikeEnv") and not values.is_tensor(leaf) and group == "action_spec":
                continue
            misfit = misfit_of(path, leaf, spec, group, lead, own)
            if misfit is None and is_checking:
                misfit = _out_of_range(path, leaf, spec, group)
            if misfit:
                is_alike = lead == own and misfit.aspect != "values"
                pair = [{path[-1]: spec}, {path[-1]: leaf}]
                yield misfit, lineup_of(pair, labels=["spec", "data"]) if is_alike else None


def _env_data(scene: Scene, env: Any) -> Iterator[Any]:
    """The data in the env's own frames. Other frames may hold it before or after a transform."""
    for frame in reversed(scene.frames):
        holders = (frame.owner, frame.get("env"), values.attribute(frame.owner, "env"))
        if not any(
            holder is env for holder in holders[: 3 if is_a(frame.owner, "BaseCollector") else 2]
        ):
            continue
        if not is_a(env, "EnvBase"):
            observation = frame.get("obs", "observation")
            if not is_a(env, "VectorEnv"):
                yield {"action": frame.get("action")}
                yield (
                    observation if values.children_of(observation) else {"observation": observation}
                )
            continue
        if frame.is_user:
            yield from filter(values.is_tensordict, frame.arguments.values())
        elif not is_a(env, "TransformedEnv") or frame.name not in ("_step", "_reset"):
            for name, held in frame.locals.items():
                if "fake" not in name and values.is_tensordict(held):
                    yield from values.lazy_members(held) or [held]
