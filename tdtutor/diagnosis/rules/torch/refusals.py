"""Where no rule knows the operation: name the data that it refused, and quote its reason."""

import ast
import re
from dataclasses import replace
from typing import Any

from tdtutor.adapters.frames import Frame
from tdtutor.adapters.objects import is_a, sizes_in, type_name
from tdtutor.adapters.syntax import words_in
from tdtutor.adapters.tensordict import declared_keys, is_tensordict
from tdtutor.diagnosis.naming import name_of, surroundings
from tdtutor.diagnosis.operations import Operation, operations
from tdtutor.diagnosis.registry import Priority, rule
from tdtutor.diagnosis.reports import Report
from tdtutor.diagnosis.rules.torch.conflicts import (
    OUT_OF_RANGE,
    WRONG_SIZE,
    conflict,
    gone_words,
    named,
    sizes_in_message,
)
from tdtutor.diagnosis.scene import Scene, last_frame
from tdtutor.diagnosis.suspects import Suspects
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
_NO_ELEMENTS = re.compile(r"numel\(\) == 0|non-zero size|zero-size array|empty sequence|0 elements")


@rule("operand/refused-shapes", Priority.LAST_RESORT, at=lambda scene: operations(scene)[:1])
def refused_shapes(scene: Scene, operation: Operation) -> Report | None:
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
    is_rank = re.search("Dimension out|too many indices|number of dim|0-d|zero-dim", scene.message)
    if not (operands := [*arrays, *operation.gone]):
        return None
    if not is_empty:
        fix = OUT_OF_RANGE if re.search("index .*out of", scene.message) else WRONG_SIZE
    report = conflict(
        scene, cause, fix, operands, sizes_in_message(scene), "axes" if is_rank else "shape"
    )
    entry = re.search(r"(?:0 and .* at entry|tensor number) (\d+)", scene.message)
    return replace(report, entry=int(entry[1])) if entry else report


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
def failed_check(scene: Scene, raising: Frame) -> Report | None:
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
    for key in declared_keys(called.owner, "in_keys") if called else ():
        leaves = (lookup(held, key) for held in data.values())
        facts += [f"{key_code(key)} is {describe(leaf)}" for leaf in leaves if is_array(leaf)]
    checker = type_name(called.owner) if called else frame.code.co_qualname
    cause = (
        f"{code(checker)} refused its input on the test {code(test)}, where {listing(facts, 4)}."
    )
    fix = "Check these against the layout in its documentation, and find where they part from it."
    if any(is_tensordict(held) and shape_of(held) == () for held in data.values()):
        fix = "Check the TensorDict's `batch_size`: with none, it has no axis of rows or of time."
    first = next((name.key for name in names if name.key), None)
    suspects = Suspects(tuple(data.values()), "dtype" if "dtype" in words_in(test) else "shape")
    return Report(cause, fix, first, details=surroundings(scene, cause), suspects=suspects)
