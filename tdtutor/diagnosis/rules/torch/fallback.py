"""Where no rule knows the operation: name the data that it refused, and quote its reason."""

import ast
import re
from dataclasses import replace
from itertools import permutations
from typing import Any

from tdtutor.adapters.frames import Frame
from tdtutor.adapters.objects import UNKNOWN, Shape, is_a, sizes_in, type_name
from tdtutor.adapters.syntax import called_name, words_in
from tdtutor.adapters.tensordict import declared_keys, is_tensordict
from tdtutor.diagnosis.conflicts import (
    BatchSizeConflict,
    Conflict,
    DtypeConflict,
    Pattern,
    ShapeConflict,
    ValueConflict,
    any_shape,
    with_size,
)
from tdtutor.diagnosis.explanations import Explanation
from tdtutor.diagnosis.naming import name_of, surroundings
from tdtutor.diagnosis.operations import Operation, operations
from tdtutor.diagnosis.registry import Priority, rule
from tdtutor.diagnosis.rules.torch.operands import (
    OUT_OF_RANGE,
    WRONG_SIZE,
    explained,
    gone_words,
    named,
    sizes_in_message,
)
from tdtutor.diagnosis.scene import Scene, last_frame
from tdtutor.diagnosis.wording import code, describe, key_code, listing, quoted
from tdtutor.layout.values import is_array, shape_of
from tdtutor.layout.walking import lookup

_DATA_PACKAGES = ("torch", "tensordict", "torchrl", "numpy", "gymnasium")
_LAYOUT_WORDS = re.compile(
    r"shape|dim(s|ension)?$|^size$|numel|dtype|device|batch_size|is_floating"
)
_ABOUT_SHAPES = re.compile(
    r"must match|not compatible with input|cannot be multiplied|invalid for input of size"
    r"|(not|n't) (be )?broadcast"
    r"|Dimension out of range|too many indices|out of bounds for|index out of range in self"
    r"|equal size|(same|equal) (number of )?(dim|shape)|shape mismatch|match the shape"
    r"|cannot reshape|inhomogeneous|zero-dimensional|0-d(im)? |Kernel size|[Ee]xpected .{0,40}\dD "
    r"|must be a matrix|number of (dims|sizes|dimensions|subscripts)|too small|sum exactly"
    r"|Expected size for|is ambiguous|converted to Scalar|expected sequence of length|size mismatch"
)
_TOO_FEW_DIMS = re.compile("Dimension out|too many indices|0-d|zero-dim|must be a matrix")
_ABOUT_NDIM = re.compile(r"number of (dim|sizes|subscripts)|\b\d-?[dD]\b|dimensional")
_QUOTED_SHAPE = re.compile(r"(?<!\.shape)(?<!\.size)[\[(](-?\d+(?:(?:, ?|x)-?\d+)*),?[\])]")
_ABOUT_BATCH = re.compile("batch_|dim|^shape$")
_NO_ELEMENTS = re.compile(r"numel\(\) == 0|non-zero size|zero-size array|empty sequence|0 elements")


@rule("operand/refused-shapes", Priority.LAST_RESORT, at=lambda scene: operations(scene)[:1])
def refused_shapes(scene: Scene, operation: Operation) -> Explanation | None:
    """A kernel that complains of shapes, where an operand is gone or no rule knows the operation.

    Example:
        net, actions = nn.Linear(4, 3), torch.zeros(8, dtype=torch.int64)
        net(torch.rand(8, 4)).gather(1, actions)
    """
    is_empty = bool(_NO_ELEMENTS.search(scene.message))
    if _is_own_test(scene) or not (is_empty or _ABOUT_SHAPES.search(scene.message)):
        return None
    operation = next((each for each in operations(scene) if each.arrays or each.gone), operation)
    arrays = [each for each in operation.everything if is_array(each.value)]
    facts = listing([f"{named(scene, each)} is {describe(each.value)}" for each in arrays], 3)
    cause = f"{code(operation.name.strip('_'))} refused its operands: {quoted(scene.message)}."
    cause = " ".join(filter(None, [cause, facts and f"Here {facts}.", gone_words(operation.gone)]))
    fix = "Find why nothing is left, and skip the batch only if that is expected."
    if not (operands := [*arrays, *operation.gone]):
        return None
    is_index = bool(re.search("index .*out of", scene.message))
    if not is_empty:
        fix = OUT_OF_RANGE if is_index else WRONG_SIZE
    sides = conflicts_in_message(scene, [each.value for each in arrays])
    # An array that is gone may have been a tensor, whose shape the message gives.
    exported = reversed(scene.graph.exported) if scene.graph and operation.gone else ()
    sides += [ShapeConflict(e, e.shape) for e in exported if e.shape in quoted_shapes(scene)][:1]
    if is_index and operation.operands[1:]:
        index = operation.operands[1]
        sides.insert(0, ValueConflict(index.value, syntax=index.node))
    if operation.gone and (sizes := sizes_in_message(scene)):
        sides.append(ShapeConflict(UNKNOWN, sizes[:1], sizes[1:]))
    explanation = explained(scene, cause, fix, operands, sides or [ShapeConflict(UNKNOWN, ())])
    entry = re.search(r"(?:0 and .* at entry|tensor number) (\d+)", scene.message)
    return replace(explanation, entry=int(entry[1])) if entry else explanation


def quoted_shapes(scene: Scene) -> list[Shape]:
    found = _QUOTED_SHAPE.findall(scene.message)
    return [tuple(map(int, re.findall(r"-?\d+", each))) for each in found]


def conflicts_in_message(scene: Scene, operands: list[Any]) -> list[Conflict]:
    """The last resort: what the message says that each operand should have been."""
    shapes, sizes = quoted_shapes(scene), sizes_in_message(scene)
    ranks = {len(shape_of(each) or ()) for each in operands}
    found: list[Conflict] = []
    for value in operands:
        shape, expected = shape_of(value) or (), None
        if is_tensordict(value):
            found.append(BatchSizeConflict(value))
            continue
        if _TOO_FEW_DIMS.search(scene.message):
            expected = any_shape(len(shape) + 1)
        elif shape in shapes[:2] and len(set(shapes[:2])) == 2:
            expected = shapes[1 - shapes.index(shape)]
        elif len(sizes) == 2 and sum(size in sizes for size in shape) == 1:
            expected = tuple(sum(sizes) - size if size in sizes else None for size in shape)
        elif _ABOUT_NDIM.search(scene.message) and len(ranks) == 2:
            expected = any_shape(sum(ranks) - len(shape))
        empty = shape.index(0) if 0 in shape else None
        found.append(
            ShapeConflict(value, shape, expected, at_issue=empty, is_odd=0 in shape or None)
        )
    return found


def conflicts_in_test(scene: Scene, frame: Frame, test: ast.expr) -> list[Conflict]:
    """For a test such as `x.shape[0] == rows`: what each tensor in it should have been."""
    found: list[Conflict] = []
    for compare in (each for each in ast.walk(test) if isinstance(each, ast.Compare)):
        for own, other in permutations([compare.left, *compare.comparators[:1]]):
            measure = own.value if isinstance(own, ast.Subscript) else getattr(own, "func", own)
            name, arguments = getattr(measure, "attr", called_name(own)), getattr(own, "args", [])
            owner = arguments[0] if name == "len" and arguments else getattr(measure, "value", None)
            data, wanted = scene.read(frame, owner), scene.read(frame, other)
            index = own.slice if isinstance(own, ast.Subscript) else (*arguments, None)[0]
            dim = 0 if name == "len" else index and scene.read(frame, index)
            if is_tensordict(data) and name in ("shape", "batch_size", "ndim", "batch_dims"):
                found.append(BatchSizeConflict(data))
            elif is_array(data) and name == "dtype":
                found.append(DtypeConflict(data))
            elif is_array(data) and name in ("shape", "size", "len", "ndim", "dim", "ndimension"):
                shape = shape_of(data) or ()
                expected: Pattern | None = sizes_in(wanted) if dim is None else None
                if name not in ("shape", "size", "len"):
                    expected = any_shape(wanted) if type(wanted) is int else None
                elif type(dim) is int and type(wanted) is int and -len(shape) <= dim < len(shape):
                    expected = with_size(len(shape), dim, wanted)
                found.append(ShapeConflict(data, shape, expected))
    return [e for e in found if not (isinstance(e, ShapeConflict) and e.fits(e.actual))]


def _data_in(named: dict[str, Any]) -> dict[str, Any]:
    return {name: held for name, held in named.items() if is_array(held) or is_tensordict(held)}


def _is_own_test(scene: Scene) -> bool:
    return bool(_test_of(scene, scene.last)[1]) if scene.last.is_raising else False


def _test_of(scene: Scene, frame: Frame) -> tuple[Frame, ast.expr | None]:
    """The test of a shape, dtype or device that made a library raise, and the frame that has it."""
    tests = frame.conditions[-1:] if frame.package in _DATA_PACKAGES else []
    if frame.module == "torch":  # `torch._check(test)` and its kin
        frame = next((each for each in reversed(scene.frames) if each.module != "torch"), frame)
        tests = [
            each
            for each in (frame.call.args if frame.call else ())
            if isinstance(each, ast.Compare)
        ]
    return frame, next((t for t in tests if any(map(_LAYOUT_WORDS.search, words_in(t)))), None)


@rule("operand/failed-check", Priority.LAST_RESORT, at=last_frame)
def failed_check(scene: Scene, raising: Frame) -> Explanation | None:
    """A library's own test of a shape, dtype or device, with the data that it tested.

    Example:
        tokens, pad_mask = torch.rand(2, 5, 4), torch.zeros(5, 2, dtype=torch.bool)
        attention = nn.MultiheadAttention(4, 2, batch_first=True)
        attention(tokens, tokens, tokens, key_padding_mask=pad_mask)
    """
    frame, test = _test_of(scene, raising)
    if test is None:
        return None
    tested = {
        node.id: scene.read(frame, node) for node in ast.walk(test) if isinstance(node, ast.Name)
    }
    # If it tests sizes that were worked out earlier, the function's arguments are the suspects.
    data = _data_in(tested) or _data_in(frame.arguments)
    if not data:
        return None
    names = [name_of(scene, held, fallback=f"its {code(role)}") for role, held in data.items()]
    facts = [
        f"{name.text} is {describe(held)}" for name, held in zip(names, data.values(), strict=True)
    ]
    facts += [
        f"{code(role)} is {list(sizes)}"
        for role, held in tested.items()
        if is_a(held, "tuple") and (sizes := sizes_in(held))
    ]
    called = next(iter(scene.below("Module", "TensorSpec", "Space")), None)
    keys = declared_keys(called.owner, "in_keys") if called else []
    read = {
        key: leaf for key in keys for held in data.values() if is_array(leaf := lookup(held, key))
    }
    facts += [f"{key_code(key)} is {describe(leaf)}" for key, leaf in read.items()]
    checker = type_name(called.owner) if called else frame.code.co_qualname
    cause = (
        f"{code(checker)} refused its input on the test {code(test)}, where {listing(facts, 4)}."
    )
    fix = "Check these against the layout in its documentation, and find where they part from it."
    is_unbatched = any(is_tensordict(held) and shape_of(held) == () for held in data.values())
    if is_unbatched and (not read or any(map(_ABOUT_BATCH.search, words_in(test)))):
        fix = "Check the TensorDict's `batch_size`: with none, it has no dim of rows or of time."
    first = next((name.key for name in names if name.key), None)
    sides = conflicts_in_test(scene, frame, test) or conflicts_in_message(
        scene, [*(read or data).values()][:4]
    )
    return Explanation(cause, fix, first, details=surroundings(scene, cause), conflicts=sides)
