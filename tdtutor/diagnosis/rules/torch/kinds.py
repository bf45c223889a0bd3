"""Operands of the wrong type, device or dtype."""

import re
from collections.abc import Iterator
from dataclasses import replace

from tdtutor.adapters.numpy import array_fact
from tdtutor.adapters.objects import UNKNOWN, is_a, type_name
from tdtutor.adapters.tensordict import is_tensordict
from tdtutor.adapters.torch import is_nested, module_members
from tdtutor.adapters.torchrl import COLLECTORS
from tdtutor.diagnosis.conflicts import (
    CallConflict,
    Conflict,
    DtypeConflict,
    TypeConflict,
)
from tdtutor.diagnosis.explanations import Explanation
from tdtutor.diagnosis.operations import (
    READ,
    WRITE,
    Operand,
    Operation,
    operations,
    operations_named,
)
from tdtutor.diagnosis.registry import Priority, rule
from tdtutor.diagnosis.rules.torch.operands import (
    explained,
    gone_words,
    named,
)
from tdtutor.diagnosis.scene import Scene
from tdtutor.diagnosis.wording import code, describe, keys_code, listing, quoted
from tdtutor.layout.values import children_of, device_of, dtype_of, is_array, is_tensor
from tdtutor.layout.walking import holds_arrays, leaves_of

# Which dtypes a kernel takes is written nowhere that can be read, so its message decides.
_ABOUT_DTYPE = re.compile(
    r"same dtype|[Ee]xpected .{0,60}dtype|Found dtype|dtypes m(ust|atch)"
    r"|(in|out)put dtype|dtype mismatch|mixed dtype"
    r"|scalar ?type|not implemented for '|result type \w+ can't be cast|Input type \(|LongTensor"
    r"|must be long|index tensor of type|bool(ean)? (tensor|mask)|floating point|~ \(operator"
    r"|Cannot cast ufunc|must be of integer|does not match the type",
    re.IGNORECASE,
)
_ABOUT_TYPE = re.compile(
    "must be Tensor|invalid combination of arg|unsupported operand|expected Tensor"
)
# The position and the keyword of an operand that must have one dtype, and that dtype.
_NEEDS = dict.fromkeys(("gather", "scatter", "scatter_add", "index_select"), (2, "index", "int64"))
_NEEDS |= dict.fromkeys(("cross_entropy", "nll_loss"), (1, "target", "int64"))
_NEEDS |= {READ: (1, "", "int64"), WRITE: (1, "", "int64"), "one_hot": (0, "", "int64")}
_NEEDS |= {"where": (0, "condition", "bool"), "masked_fill": (1, "mask", "bool")}
_SOURCES = {
    "float64": "numpy makes float64, as does collating Python floats.",
    "int64": "If it is a count or a label, check that it is the value meant here.",
    "uint8": "Pixels usually need scaling as well.",
    "bool": "To negate a flag, write `~flag`.",
}
_TENSOR_ATTRIBUTES = ("shape", "size", "dim", "to", "float", "view", "unsqueeze", "detach", "cuda")


def on_arrays(scene: Scene) -> Iterator[Operation]:
    """The operations that have a tensor or an array among their operands, or may have had."""
    return (
        op for op in operations(scene) if op.gone or any(is_array(e.value) for e in op.everything)
    )


@rule("operand/device", Priority.KIND, at=on_arrays)
def unlike_devices(scene: Scene, operation: Operation) -> Explanation | None:
    """Tensors on different devices, or one that numpy cannot reach.

    Example:
        inputs, offsets = torch.rand(3), torch.rand(3, device="meta")
        inputs + offsets
    """
    if "device" not in scene.message.lower():
        return None
    tensors = [each for each in operation.everything if is_tensor(each.value)]
    tensors = [each for each in tensors if each.shape or device_of(each.value) != "cpu"]
    devices = {device_of(each.value): each for each in reversed(tensors)}
    if operation.name == "numpy" and devices and "cpu" not in devices:
        cause = (
            f"{named(scene, tensors[0])} is on device {min(devices)}, where numpy cannot read it."
        )
        fix = "Check that it is meant to leave that device; `.cpu()` copies it."
        return replace(explained(scene, cause, fix, tensors, [CallConflict()]), actual=min(devices))
    if len(devices) < 2:
        return None
    pair = [
        tensors[0],
        next(e for e in tensors if device_of(e.value) != device_of(tensors[0].value)),
    ]
    here, there = (f"{named(scene, each)} is on device {device_of(each.value)}" for each in pair)
    fix = "Find where the stray one is made, and give it the other's device there. A module's own "
    fix += "tensors follow `.to(device)` only as parameters or with `register_buffer`."
    # The one on the CPU is the one that was left behind.
    sides = [TypeConflict(each.value) for each in pair if device_of(each.value) == "cpu"]
    return replace(
        explained(scene, f"{here}, but {there}.", fix, pair, sides), actual=device_of(pair[0].value)
    )


@rule("operand/dtype", Priority.KIND, at=on_arrays)
def refused_dtype(scene: Scene, operation: Operation) -> Explanation | None:
    """A dtype that the operation does not take, or two that it does not mix.

    Example:
        readings = torch.from_numpy(np.zeros((8, 4)))
        nn.Linear(4, 2)(readings)
    """
    if not _ABOUT_DTYPE.search(scene.message) or is_nested(operation.operand(0).value):
        return None
    name, wanted = code(operation.name.strip("_")), _wrong_dtype(scene)
    arrays = [each for each in operation.everything if is_array(each.value)]
    if wanted:
        odd, dtype, reason = wanted
        arrays, cause = [odd], f"{named(scene, odd)} is {describe(odd.value)}, but {reason}."
    else:
        arrays.sort(key=lambda each: dtype_of(each.value) == "float32")
        facts = listing([f"{named(scene, each)} is {describe(each.value)}" for each in arrays], 3)
        cause = f"{name} refused a dtype: {quoted(scene.message)}."
        cause = " ".join(
            filter(None, [cause, facts and f"Here {facts}.", gone_words(operation.gone)])
        )
    actual = dtype_of(arrays[0].value) if arrays and (wanted or not operation.gone) else ""
    fix = f"Find the line where {f'it became {actual}' if wanted else 'that dtype came in'}, and "
    fix += "correct it there."
    if wanted and dtype == "int64" and "float" in actual:
        fix += " True division and float buffers do that; a cast here would hide any fractions."
    elif actual in _SOURCES and (wanted or actual in ("float64", "bool")):
        fix += f" {_SOURCES[actual]}"
    if actual and any(scene.inside("EnvBase", "Transform", *COLLECTORS)):
        cast = "DoubleToFloat" if actual == "float64" else "DTypeCastTransform"
        fix += f" An env's output and its spec change together with {code(cast)}."
    # float32 is torch's default, so beside any other dtype it is the usual one.
    dtypes = {dtype_of(each.value): each for each in arrays or operation.gone}
    sides = [
        DtypeConflict(each.value, syntax=each.node, is_odd=name != "float32" or len(dtypes) == 1)
        for name, each in dtypes.items()
    ]
    explanation = explained(scene, cause, fix, arrays, sides)
    return replace(explanation, expected=dtype) if wanted else explanation


def _wrong_dtype(scene: Scene) -> tuple[Operand, str, str] | None:
    """The operand that is surely wrong, the dtype that it needs, and why."""
    for operation in operations(scene):
        name, data = operation.name.strip("_"), operation.operand(0)
        position, keyword, dtype = _NEEDS.get(name, (99, "", ""))
        if name in ("embedding", "embedding_bag") and not is_a(data.value, "Parameter"):
            position, dtype = 0, "int64"
        for odd in operation.operand(position, keyword).parts:
            has = dtype_of(odd.value) if is_array(odd.value) else dtype
            is_soft = name == "cross_entropy" and odd.shape == data.shape
            is_index = name in (READ, WRITE) and ("int" in has or has == "bool")
            if has != dtype and not is_soft and not is_index:
                return odd, dtype, f"{code(name)} needs {dtype} there"
        layer = operation.frame.owner
        weights = [each for each in module_members(layer).values() if is_a(each, "Parameter")]
        is_layer = name == type_name(layer) and not is_a(layer, "Embedding", "EmbeddingBag")
        dtype = dtype_of(weights[0]) if is_layer and weights and is_tensor(data.value) else ""
        if dtype and dtype != dtype_of(data.value):
            return data, dtype, f"the {code(name)} has {dtype} weights"
    return None


@rule(
    "operand/numpy",
    Priority.KIND,
    at=operations_named("from_numpy", "as_tensor", "tensor"),
)
def between_torch_and_numpy(scene: Scene, operation: Operation) -> Explanation | None:
    """A numpy array that cannot become a tensor.

    Example:
        frame = np.zeros((2, 3))[::-1]
        torch.from_numpy(frame)
    """
    data = operation.operand(0)
    if (obstacle := numpy_obstacle(data.value)) is None:
        return None
    return explained(
        scene, f"{named(scene, data)} {obstacle[0]}", obstacle[1], [data], _wrong_type(data)
    )


def numpy_obstacle(array: object) -> tuple[str, str] | None:
    """Why an array cannot become a tensor, and what to do."""
    if not is_a(array, "ndarray"):
        return None
    if array_fact(array, "dtype").kind not in "biufc":
        fix = "Find what in it is no number: a None, a string, or rows of different lengths."
        return f"has dtype {dtype_of(array)}, and a tensor holds only numbers.", fix
    if min(array_fact(array, "strides"), default=0) < 0:
        return (
            "is a reversed view, and torch has no negative strides.",
            "Call `.copy()` on it first.",
        )
    return None


@rule("operand/container", Priority.KIND, at=operations, also=("AttributeError",))
def wrong_container(scene: Scene, operation: Operation) -> Explanation | None:
    """A tuple, dict, array or TensorDict where one tensor is needed, or the reverse.

    Example:
        encoded = nn.LSTM(4, 2)(torch.rand(3, 2, 4))
        nn.Linear(2, 1)(encoded)
    """
    name, layer, given = operation.name, operation.frame.owner, operation.operand(0)
    is_layer = name == type_name(layer) and is_a(layer, "Module")
    if is_layer and is_a(layer, "TensorDictModuleBase") and is_a(given.value, "dict", "list"):
        cause = f"The {code(name)} takes a TensorDict, but {named(scene, given)} is "
        cause += f"{describe(given.value)}."
        return explained(
            scene,
            cause,
            "Find where it is made, and build a `TensorDict` there.",
            [given],
            _wrong_type(given),
        )
    if is_layer and is_a(layer, "LSTM", "LSTMCell") and is_tensor(operation.operand(1).value):
        state = operation.operand(1)
        cause = f"The state of an {code(name)} is a pair `(h, c)`, but {named(scene, state)} is "
        cause += "one tensor."
        return explained(
            scene, cause, "Find where the cell state was left behind.", [state], _wrong_type(state)
        )
    if name[:1] == "." and operation.frame is scene.last and scene.raised("AttributeError"):
        is_key = name[1:] in children_of(given.value) and scene.last.is_user
        if is_key and holds_arrays(given.value):
            cause = f'{named(scene, given)} holds `"{name[1:]}"` as a key, not as an attribute.'
            return Explanation(cause, f'Read it with `["{name[1:]}"]`.', key=name[1:])
        is_wrong = name[1:] in _TENSOR_ATTRIBUTES and not is_tensordict(given.value)
        needs = f"{code(name[1:])} belongs to a tensor"
    elif is_layer:
        is_wrong = operation.package == "torch" and not is_a(layer, "Sequential")
        needs = f"the {code(name)} takes one tensor"
    else:
        given = next((each for each in operation.operands if _is_bundle(each.value)), given)
        is_wrong = scene.raised("TypeError") and bool(_ABOUT_TYPE.search(scene.message))
        is_wrong = is_wrong and operation.frame.is_user and type_name(given.value) in scene.message
        needs = f"{code(name)} needs a tensor there"
    if not is_wrong or not _is_bundle(given.value):
        return None
    cause = f"{named(scene, given)} is {describe(given.value)}, but {needs}."
    fix = "Check what made it, and which of its parts you mean."
    if children_of(given.value):
        cause += f" It holds {keys_code(leaves_of(given.value))}."
    elif is_a(given.value, "ndarray"):
        fix = "Convert it with `torch.as_tensor`."
    elif is_a(given.value, "tuple"):
        fix += " A recurrent layer returns `(output, state)`, and `max(dim)` values and indices."
    else:
        fix += " Collating samples that hold a Python list gives a list with a tensor for each "
        fix += "position."
    return explained(scene, cause, fix, [given], _wrong_type(given))


def _wrong_type(operand: Operand) -> list[Conflict]:
    return [TypeConflict(operand.value, syntax=operand.node)]


def _is_bundle(value: object) -> bool:
    is_one = value is UNKNOWN or is_tensor(value) or is_a(value, "PackedSequence")
    return not is_one and holds_arrays(value)


def _on_nested_tensors(scene: Scene) -> Iterator[tuple[Operation, Operand]]:
    for operation in reversed(operations(scene)):
        yield from ((operation, each) for each in operation.everything if is_nested(each.value))


@rule("ragged/nested-operand", Priority.KIND, at=_on_nested_tensors)
def nested_operand(scene: Scene, site: tuple[Operation, Operand]) -> Explanation | None:
    """A nested tensor in an operation that needs one shape.

    Example:
        tokens = torch.nested.nested_tensor([torch.rand(2), torch.rand(3)])
        tokens.shape
    """
    operation, operand = site
    is_refusal = re.search("nested|ragged|jagged", scene.message, re.IGNORECASE)
    if not is_refusal and not scene.last.module.startswith("torch.nested"):
        return None
    cause = f"{named(scene, operand)} is a nested tensor, whose rows may have different lengths, "
    cause += f"and {code(operation.name.strip('_.'))} could not work on it."
    fix = "Check what this step should do with rows of different lengths. `unbind()` gives the "
    fix += "rows, and `to_padded_tensor` one shape, which then needs a mask."
    return explained(scene, cause, fix, [operand], [CallConflict(), *_wrong_type(operand)])
