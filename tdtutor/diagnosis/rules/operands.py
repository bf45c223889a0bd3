"""Any failing operation whose operands really conflict, named as the user knows them."""

import ast
import re
from collections.abc import Iterable, Iterator
from math import inf

from tdtutor.diagnosis import syntax, trials, values
from tdtutor.diagnosis.conflicts import Conflict
from tdtutor.diagnosis.costs import is_inert
from tdtutor.diagnosis.operations import Operand, Operation, operations_of, running_operation
from tdtutor.diagnosis.provenance import name_of, name_operand, trail
from tdtutor.diagnosis.rules import layers, shapes
from tdtutor.diagnosis.rules.names import failed_attribute
from tdtutor.diagnosis.scene import Scene
from tdtutor.diagnosis.values import UNKNOWN, device_of, dtype_of, is_a, is_array, shape_of
from tdtutor.diagnosis.wording import (
    code,
    describe,
    finding,
    key_code,
    keys_code,
    listing,
    shape_words,
)
from tdtutor.records import Finding, KeyPath, as_key
from tdtutor.render.plain import shape_text

_LAYOUT_WORDS = {"shape", "size", "dim", "ndim", "ndimension", "numel", "dtype", "device"}
_LAYOUT_WORDS |= {"batch_size", "batch_dims", "is_floating_point"}
_SIGNS = {"sub": "-", "add": "+", "mul": "*", "truediv": "/", "or": "|", "and": "&", "invert": "~"}
_SIGNS |= {"iadd": "+=", "isub": "-=", "imul": "*=", "itruediv": "/=", "neg": "-"}
_SIGNS |= {"getitem": "x[index]", "setitem": "x[index] = value"}
_DATA_PACKAGES = ("torch", "tensordict", "torchrl", "numpy", "gymnasium")


def conflict_in(scene: Scene) -> Conflict | None:
    return scene.once(_first_conflict)


def _first_conflict(scene: Scene) -> Conflict | None:
    if not scene.is_data_error:
        return None
    operations = list(operations_of(scene))
    for check in _CHECKS:
        for operation in operations:
            try:
                conflict = check(operation)
            except (LookupError, TypeError, ValueError, RuntimeError, ZeroDivisionError):
                continue  # an operation that only shares the name
            if conflict:
                return conflict
    return None


def words_for(scene: Scene, conflict: Conflict) -> str:
    return conflict.cause.format(*(name_operand(scene, each).text for each in conflict.operands))


def conflicting_operands(scene: Scene) -> Iterator[Finding]:
    conflict = conflict_in(scene)
    if conflict is None:
        return
    cause, first = words_for(scene, conflict), conflict.operands[0]
    lesson = conflict.lesson
    fix = conflict.fix
    if conflict.aspect == "dtype" and any(scene.inside("EnvBase", "BaseCollector", "Transform")):
        lesson = "env_specs"
        cast = "DoubleToFloat()" if dtype_of(first.value) == "float64" else "DTypeCastTransform"
        fix += f" For an env's output, append {code(cast)} first, or correct the spec."
    read = {"dtype": dtype_of, "device": device_of}.get(conflict.aspect, shape_words)
    key = key_of(scene, conflict.operands) or _key_in_hand(scene)
    actual = read(first.value) if is_array(first.value) else None
    yield finding(cause, fix, lesson, extras=trail(scene, cause), key=key, actual=actual)


def key_of(scene: Scene, operands: Iterable[Operand]) -> str | KeyPath | None:
    return next((key for each in operands if (key := name_operand(scene, each).key)), None)


def _key_in_hand(scene: Scene) -> str | KeyPath | None:
    """The one key that the running transform is at work on."""
    keys = (frame.get("in_key", "key") for frame in scene.inside("Transform"))
    return next((as_key(path) for key in keys if (path := values.as_path(key))), None)


def _devices(operation: Operation) -> Conflict | None:
    tensors = [each for each in operation.everything if values.is_tensor(each.value)]
    if operation.name == "numpy" and tensors and device_of(tensors[0].value) != "cpu":
        cause = f"{{}} is on device {device_of(tensors[0].value)}, where numpy cannot read it."
        return Conflict(cause, (tensors[0],), "Call `.cpu()` first.", aspect="device")
    if operation.function is None or operation.name in ("to", "copy_", "type_as"):
        return None
    # A scalar or an index on the CPU may meet any device.
    tensors = [t for t in tensors if shape_of(t.value) or device_of(t.value) != "cpu"]
    if operation.name in ("getitem", "setitem") and device_of(operation.operand(1).value) == "cpu":
        tensors = [each for each in tensors if each is not operation.operand(1)]
    for other in tensors[1:]:
        if device_of(other.value) != device_of(tensors[0].value):
            here, there = device_of(tensors[0].value), device_of(other.value)
            fix = "Move one with `.to(device)` and keep the result. A module's own tensors follow "
            fix += "it only as parameters or with `register_buffer`."
            cause = f"{{}} is on device {here}, but {{}} is on {there}."
            return Conflict(cause, (tensors[0], other), fix, aspect="device")
    return None


def _layer_dtype(operation: Operation) -> Conflict | None:
    """Recurrent layers check the dtype themselves, before any kernel runs."""
    layer, data = operation.frame.owner, operation.operand(0)
    if not is_a(layer, "RNNBase", "RNNCellBase") or operation.name != values.type_name(layer):
        return None
    wanted = dtype_of(next(iter(values.state_of(layer)["_parameters"].values())))
    if not is_array(data.value) or dtype_of(data.value) == wanted:
        return None
    cause = f"{{}} is {dtype_of(data.value)}, but the {code(operation.name)} has {wanted} weights."
    return Conflict(cause, (data,), f"Convert it with `.to(torch.{wanted})`.", aspect="dtype")


def _numpy_bridge(operation: Operation) -> Conflict | None:
    """What only one of torch and numpy can hold."""
    data = operation.operand(0)
    if operation.name == "numpy" and dtype_of(data.value) == "bfloat16":
        cause = "{} is bfloat16, which numpy lacks."
        return Conflict(cause, (data,), "Call `.float()` first.", aspect="dtype")
    if operation.name not in ("from_numpy", "as_tensor", "tensor") or not is_a(
        data.value, "ndarray"
    ):
        return None
    return numpy_obstacle(data)


def numpy_obstacle(array: Operand) -> Conflict | None:
    """Why an array cannot become a tensor."""
    if dtype_of(array.value).startswith(("object", "<U", "|S", "datetime")):
        cause = f"{{}} has dtype {dtype_of(array.value)}, and a tensor holds only numbers."
        fix = "Remove or encode what is not a number, then call `astype(np.float32)`."
        return Conflict(cause, (array,), fix, aspect="dtype")
    if is_inert(array.value, inf) and min(array.value.strides, default=0) < 0:
        cause = "{} is a reversed view, and torch has no negative strides."
        return Conflict(cause, (array,), "Call `.copy()` on it first.", aspect="strides")
    return None


def _by_trial(operation: Operation) -> Conflict | None:
    if not trials.can_try(operation) or (trial := trials.Trial(operation)).succeeds():
        return None
    name = code(_SIGNS.get(operation.name.strip("_").removeprefix("r"), operation.name))
    if array := trials.working_conversion(trial):
        cause = f"{{}} is {describe(array.value)}, but {name} needs a tensor."
        return Conflict(cause, (array,), "Convert it with `torch.as_tensor`.", aspect="kind")
    if cast := trials.working_cast(trial):
        changed, dtype = cast
        rest = [e for e in operation.everything if values.is_tensor(e.value) and e not in changed]
        cause = listing([f"{{}} is {describe(each.value)}" for each in changed])
        cause += f", but {name} needs {dtype} here."
        if partner := [each for each in rest if dtype_of(each.value) == dtype][:1]:
            cause = (
                f"{cause.rpartition(', but')[0]}, but {{}} is {dtype}, and {name} does not convert."
            )
        elif partner := [each for each in rest if not is_a(each.value, "Parameter")][:1]:
            cause += f" It meets {{}}, which is {describe(partner[0].value)}."
        fix = f"Convert it with `.to(torch.{dtype})`, best where it is made."
        if dtype == "int64":
            fix = "Convert it with `.long()`, best where it is made."
        if dtype_of(changed[0].value) == "float64":
            fix += " numpy makes float64, as does collating Python floats."
        return Conflict(cause, (*changed, *partner), fix, aspect="dtype")
    if reshaped := trials.working_shape(trial):
        operand, shape = reshaped
        if 0 in (shape_of(operand.value) or ()):
            cause = (
                f"{{}} is empty, with shape {shape_words(operand.value)}, and {name} needs a row."
            )
            fix = "Skip the batch when a filter or a slice leaves nothing."
            return Conflict(cause, (operand,), fix, lesson="last_batch", aspect="empty")
        rest = [e for e in operation.everything if values.is_tensor(e.value) and e is not operand][
            :2
        ]
        cause = f"{name} cannot take {{}} with shape {shape_words(operand.value)}"
        cause += "".join(f", beside {{}} with shape {shape_words(each.value)}" for each in rest)
        fix = f"Check its axes: the operation would run on shape {shape_text(shape)}."
        return Conflict(cause + ".", (operand, *rest), fix)
    return None


def wrong_container(scene: Scene) -> Iterator[Finding]:
    """A TensorDict, dict or tuple of tensors where one tensor is needed, or the reverse."""
    if scene.raised("AttributeError") and scene.user and isinstance(scene.user.node, ast.Attribute):
        owner, attribute = failed_attribute(scene)
        name = name_of(scene, owner, scene.user.node.value)
        if attribute in values.children_of(owner) and values.holds_arrays(owner):
            cause = f'{name.text} holds `"{attribute}"` as a key, not as an attribute.'
            yield finding(cause, f'Read it with `["{attribute}"]`.', "batch_dims", key=attribute)
        elif (
            _is_tensor_attribute(attribute)
            and _is_bundle(owner)
            and not values.is_tensordict(owner)
        ):
            cause = f"{name.text} is {describe(owner)}, but {code(attribute)} belongs to a tensor."
            fix = "Take out the tensor that you mean, or stack or convert them into one."
            yield finding(cause, fix, "batch_dims", extras=trail(scene, cause), key=name.key)
        return
    if not scene.is_data_error and not scene.raised("AttributeError"):
        return
    for frame in reversed(scene.library):
        if frame.name != "forward" or not is_a(frame.owner, "Module") or not frame.arguments:
            continue
        given, layer = next(iter(frame.arguments.values())), code(values.type_name(frame.owner))
        name = name_of(scene, given, fallback="its input")
        if frame.package == "torch" and _is_bundle(given):
            cause = f"The {layer} takes one tensor, but {name.text} is {describe(given)}."
            fix = "Pass the tensor that you mean. A recurrent layer returns `(output, state)`."
            if values.children_of(given):
                cause += f" It holds {keys_code(values.leaves_of(given))}."
                fix = "Pass one of its leaves, or wrap the network in a `TensorDictModule`."
            elif is_a(given, "ndarray"):
                fix = "Convert it with `torch.as_tensor`."
            yield finding(cause, fix, "batch_dims", extras=trail(scene, cause), key=name.key)
        elif is_a(frame.owner, "TensorDictModuleBase") and is_a(given, "dict", "list"):
            cause = f"The {layer} takes a TensorDict, but {name.text} is {describe(given)}."
            yield finding(
                cause, "Wrap it: `TensorDict(data, batch_size)`.", "batch_dims", key=name.key
            )
        return


def _is_bundle(value: object) -> bool:
    return (
        values.holds_arrays(value)
        and not values.is_tensor(value)
        and not is_a(value, "PackedSequence")
    )


def _is_tensor_attribute(name: str) -> bool:
    return name in ("shape", "size", "dim", "to", "float", "view", "unsqueeze", "detach", "cuda")


def failed_library_check(scene: Scene) -> Iterator[Finding]:
    """A library's own test of a shape, dtype or device, with the tensors that it tested."""
    frame, test = scene.last, scene.last.condition
    if not frame.is_raising or frame.package not in _DATA_PACKAGES or not scene.is_data_error:
        return
    if frame.module == "torch":  # `torch._check(test)` and its kin
        frame = next(each for each in reversed(scene.frames) if each.module != "torch")
        test = (
            next((a for a in frame.call.args if isinstance(a, ast.Compare)), None)
            if frame.call
            else None
        )
    if test is None or not syntax.words_in(test) & _LAYOUT_WORDS:
        return
    tested = {
        node.value.id: held
        for node in ast.walk(test)
        if isinstance(node, ast.Attribute) and node.attr in _LAYOUT_WORDS
        if isinstance(node.value, ast.Name)
        if is_array(held := frame.value(node.value)) or values.is_tensordict(held)
    }
    if not tested:
        return
    names = [name_of(scene, held, fallback=f"its {code(role)}") for role, held in tested.items()]
    facts = [
        f"{name.text} is {describe(held)}"
        for name, held in zip(names, tested.values(), strict=True)
    ]
    called = next((f for f in reversed(scene.library) if is_a(f.owner, "Module")), None)
    checker = values.type_name(called.owner) if called else frame.code.co_qualname
    cause = f"{code(checker)} refused its input on the test {code(test)}, where {listing(facts)}."
    fix = "Reshape or convert the data to the layout that its documentation gives."
    if any(values.is_tensordict(held) and shape_of(held) == () for held in tested.values()):
        fix = "Give the TensorDict a `batch_size`, or add an axis with `unsqueeze(0)`."
    key = next((name.key for name in names if name.key), None)
    yield finding(cause, fix, None, extras=trail(scene, cause), key=key)


def vanished_operand(scene: Scene) -> Iterator[Finding]:
    """One operand was the result of the user's own call, and is gone. The error's numbers must
    bear out that the size of the other is at issue."""
    if not scene.last.is_user or not scene.raised("RuntimeError", "IndexError"):
        return
    operation = running_operation(scene.last)
    if operation is None or operation.frame.opname.startswith("UNPACK"):
        return
    known = [each for each in operation.everything if is_array(each.value)]
    gone = [each for each in operation.everything if each.value is UNKNOWN and each.node]
    for operand in operation.everything:
        nodes = getattr(operand.node, "elts", [])
        items = [
            Operand(*pair)
            for pair in zip(values.items_of(operand.value) or (), nodes, strict=False)
        ]
        known += [each for each in items if is_array(each.value)]
        gone += [each for each in items if each.value is UNKNOWN]
    message = next((each for each in scene.error_arguments if type(each) is str), "")
    numbers = {int(number) for number in re.findall(r"\b\d+\b", message)}
    known = [each for each in known if numbers & set(shape_of(each.value) or ()) - {0, 1}]
    if not gone or not known or len(numbers) < 2:
        return
    name = name_operand(scene, known[0])
    assert gone[0].node is not None
    cause = f"{name.text} has shape {shape_words(known[0].value)}, which does not fit the result "
    cause += f"of {code(gone[0].node)}. That result was a temporary, and is gone."
    fix = "Assign the result to a variable and diagnose again, to see both shapes."
    yield finding(cause, fix, None, extras=trail(scene, cause), key=name.key)


def inside_keyed_module(scene: Scene) -> Iterator[Finding]:
    """A transform or module that tested a shape, and raised. Its keys are the suspects."""
    last = scene.last
    if last.package not in ("torchrl", "tensordict") or not scene.is_data_error:
        return
    tested = " ".join(sorted(last.guard))
    if last.condition is None or not re.search("shape|dim|dtype|batch_size", tested):
        return
    for frame in scene.inside("TensorDictModuleBase", "Transform"):
        state = values.state_of(frame.owner)
        keys = values.paths_in(state.get("_in_keys", state.get("in_keys")))
        facts = {
            key: f"{key_code(key)} is {describe(leaf)}"
            for data in filter(values.is_tensordict, frame.locals.values())
            for key in keys
            if is_array(leaf := values.lookup(data, key))
        }
        if facts and frame in scene.library:
            cause = f"The {code(values.type_name(frame.owner))} refused its input on the test "
            cause += f"{code(last.condition)}. {listing([*facts.values()], 4)}."
            data = next(filter(values.is_tensordict, frame.locals.values()))
            cause += f" The data has batch_size {shape_words(data)}."
            fix = "Give the data the layout that its documentation describes."
            yield finding(cause, fix, "batch_dims", key=as_key(next(iter(facts))))
            return


_CHECKS = (
    _devices,
    shapes.elementwise,
    layers.loss_targets,
    shapes.matrix_product,
    layers.convolution,
    shapes.reshaping,
    shapes.indexing,
    shapes.lookups,
    layers.recurrent_state,
    layers.normalisation,
    shapes.axes,
    shapes.portions,
    shapes.unpacking,
    layers.distribution_sample,
    _layer_dtype,
    _numpy_bridge,
    _by_trial,
)
