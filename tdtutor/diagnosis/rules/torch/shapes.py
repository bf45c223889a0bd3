"""The shape rules of broadcasting, matrix products, reshaping and dims."""

import ast
from itertools import combinations
from math import prod

from tdtutor.adapters.objects import UNKNOWN, is_a, items_of, sizes_in
from tdtutor.adapters.tensordict import is_tensordict
from tdtutor.adapters.torch import is_contiguous, sample_shape
from tdtutor.diagnosis.arithmetic import broadcast, clashing_sizes
from tdtutor.diagnosis.conflicts import (
    BatchSizeConflict,
    CallConflict,
    Conflict,
    NumelConflict,
    ShapeConflict,
    TypeConflict,
    any_shape,
    with_size,
)
from tdtutor.diagnosis.explanations import Explanation
from tdtutor.diagnosis.operations import (
    READ,
    SIGNS,
    Operand,
    Operation,
    operations_named,
)
from tdtutor.diagnosis.registry import Priority, rule
from tdtutor.diagnosis.rules.torch.operands import (
    LOST_AXIS,
    WRONG_SIZE,
    both_shapes,
    explained,
    gone_words,
    has_shape,
    named,
    shape_conflict,
    sizes_in_message,
    unlike_pair,
)
from tdtutor.diagnosis.scene import Scene
from tdtutor.diagnosis.wording import code, count, shape_words
from tdtutor.layout.values import children_of, is_tensor, shape_of
from tdtutor.layout.walking import holds_arrays
from tdtutor.render.plain import shape_text

_ELEMENTWISE_NAMES = """
    add sub mul div truediv floordiv mod pow and or xor eq ne lt le gt ge where maximum minimum max
    min lerp addcmul addcdiv logical_and logical_or masked_fill clamp isclose allclose copy rsub
    broadcast_tensors broadcast_all mse_loss l1_loss smooth_l1_loss huber_loss kl_div multiply
    subtract divide cosine_similarity pairwise_distance log_prob
"""
_OPERATORS = SIGNS - {"@"}
_IN_PLACE = {f"{sign}=" for sign in _OPERATORS} - SIGNS
_AXIS_NAMES = """
    sum mean std var max min amax amin argmax argmin softmax log_softmax squeeze size cumsum prod
    logsumexp all any unbind transpose flatten gather select sort argsort unsqueeze std_mean
    var_mean median flip index_select
"""
_TAKES_AXIS = _AXIS_NAMES.split()
_LOOPS = ("len", "iter", "list", "extend", "enumerate", "zip")
_RESHAPES = ("view", "reshape", "view_as", "reshape_as", "expand", "expand_as", "broadcast_to")
_NO_QUICK_FIT = (
    "Check which of the two has the wrong shape, and follow it back to the line that made it. "
    "Adding a dim until they fit may pair every row with every other, and raise nothing."
)


@rule(
    "broadcast/unlike-shapes",
    Priority.SHAPE,
    at=operations_named(*_ELEMENTWISE_NAMES.split(), *_OPERATORS, *_IN_PLACE),
)
def unlike_shapes(scene: Scene, operation: Operation) -> Explanation | None:
    """Shapes that do not broadcast, or that grow past the tensor that is written in place.

    Example:
        rewards, best = torch.rand(16), torch.rand(16, 3).amax(0)
        rewards + 0.9 * best
    """
    is_in_place = operation.name in _IN_PLACE or (operation.name[-1] == "_" != operation.name[0])
    for first, second in combinations(operation.arrays, 2):
        one, other = first.shape or (), second.shape or ()
        result, shapes = broadcast(one, other), both_shapes(scene, first, second)
        if result is None:
            sizes, pair = clashing_sizes(one, other), unlike_pair(first, second, "broadcast")
            dim = max(shape_conflict(first, other, "broadcast").dims) + max(
                len(other) - len(one), 0
            )
            cause = f"{shapes}. They do not broadcast at dim {dim}: {sizes[0]} vs {sizes[1]}."
            return explained(scene, cause, _NO_QUICK_FIT, [first, second], pair)
        if is_in_place and first is operation.operands[0] and result != one:
            cause = (
                f"{shapes}. They broadcast to {shape_text(result)}, which does not fit in place."
            )
            return explained(
                scene, cause, _NO_QUICK_FIT, [second, first], unlike_pair(second, first)
            )
    if is_a(operation.frame.owner, "Distribution") and operation.name == "log_prob":
        value, wanted = operation.operand(0), sample_shape(operation.frame.owner)
        if value.shape is not None and broadcast(wanted, value.shape) is None:
            cause = f"{has_shape(scene, value)}, but the distribution describes samples of shape "
            cause += f"{shape_text(wanted)}."
            return explained(
                scene, cause, _NO_QUICK_FIT, [value], [shape_conflict(value, wanted, "broadcast")]
            )
    gone = [each for each in operation.gone if each.shape is None]
    if gone and operation.frame is scene.last and (sizes := sizes_in_message(scene)):
        cause = f"The operands of {code(operation.name)} do not broadcast: torch reports "
        cause += f"{sizes[0]} vs {sizes[1]}. {gone_words(gone)}"
        cause += "".join(f" {has_shape(scene, each)}." for each in operation.arrays[:2])
        return explained(
            scene,
            cause,
            _NO_QUICK_FIT,
            [*operation.arrays, *gone],
            [ShapeConflict(UNKNOWN, sizes[:1], sizes[1:])],
        )
    return None


@rule(
    "operand/matrix-product",
    Priority.SHAPE,
    at=operations_named("@", "@=", "matmul", "mm", "bmm", "mv", "dot"),
)
def matrix_product(scene: Scene, operation: Operation) -> Explanation | None:
    """A matrix product whose inner sizes, or batch dims, differ.

    Example:
        queries, keys = torch.rand(8, 16), torch.rand(10, 16)
        queries @ keys
    """
    left, right = operation.operand(0), operation.operand(1)
    if not left.shape or not right.shape:
        return None
    shapes, inner = both_shapes(scene, left, right), right.shape[-2:][0]
    if left.shape[-1] != inner:
        cause = f"{shapes}. A matrix product needs {left.shape[-1]} and {inner} to agree."
        fix = "Check what each dim stands for, and which one the product should sum over."
        rank = len(right.shape)
        sides = [
            shape_conflict(left, (inner,), "trailing"),
            shape_conflict(right, with_size(rank, max(rank - 2, 0), left.shape[-1])),
        ]
        return explained(scene, cause, fix, [left, right], sides)
    is_uneven = operation.name == "bmm" and left.shape[0] != right.shape[0]
    if is_uneven or broadcast(left.shape[:-2], right.shape[:-2]) is None:
        sides = [
            shape_conflict(left, (*right.shape[:-2], None, None), "broadcast"),
            shape_conflict(right, (*left.shape[:-2], None, None), "broadcast"),
        ]
        return explained(
            scene, f"{shapes}, and their batch dims differ.", WRONG_SIZE, [left, right], sides
        )
    return None


@rule("operand/reshape", Priority.SHAPE, at=operations_named(*_RESHAPES))
def reshape(scene: Scene, operation: Operation) -> Explanation | None:
    """A shape that a tensor cannot be viewed, reshaped or expanded to.

    Example:
        steps = torch.rand(50, 3)
        steps.view(4, -1, 3)
    """
    name, data, rest = operation.name, operation.operand(0), operation.everything[1:]
    sizes = rest[0].shape if name.endswith("_as") and rest else sizes_in([e.value for e in rest])
    if data.shape is None or sizes is None:
        return None
    has, total = has_shape(scene, data), prod(data.shape)
    if name.startswith(("expand", "broadcast")):
        pairs = zip(data.shape[::-1], sizes[::-1], strict=False)
        clash = next((pair for pair in pairs if pair[0] != 1 and pair[1] not in (-1, pair[0])), ())
        if not clash and len(sizes) >= len(data.shape):
            return None
        cause = f"{has}, which cannot be expanded to {list(sizes)}: only dims of size 1 expand."
        wanted = tuple(None if size == -1 else size for size in sizes)
        own = shape_conflict(data, wanted, "broadcast" if clash else "exact")
        return explained(scene, cause, WRONG_SIZE, [data], [own, *_asked_for(scene, operation)])
    fixed = prod(size for size in sizes if size != -1)
    if total > 0 and total % fixed == 0 if -1 in sizes and fixed else total == fixed:
        if not name.startswith("view") or not is_tensor(data.value) or is_contiguous(data.value):
            return None
        cause = f"{has} and is not contiguous, so it has no such `view`."
        fix = "Check that its dims are in the order that the new shape assumes, as a transpose has "
        return explained(
            scene, cause, fix + "moved them. If so, `reshape` will copy.", [data], [CallConflict()]
        )
    cause = f"{has}, so its {count(total, 'element')} cannot be reshaped to {list(sizes)}."
    fix = "Check whether the tensor or the sizes asked for are wrong. If it is the tensor, follow "
    fix += "it back: a `-1` here would hide that fault."
    numel = NumelConflict(data.value, data.shape, sizes, syntax=data.node)
    return explained(scene, cause, fix, [data], [numel, *_asked_for(scene, operation)])


def _asked_for(scene: Scene, operation: Operation) -> list[Conflict]:
    """The other side of a reshape: the tensor whose shape it copies, or else its own numbers."""
    data, given = operation.operand(0), operation.operand(1)
    if isinstance(given.node, ast.Attribute) and given.node.attr == "shape":
        given = Operand(scene.read(operation.frame, given.node.value), given.node.value)
    if given.shape is not None and len(operation.operands) == 2:
        return [shape_conflict(given, data.shape)]
    return [CallConflict()] if operation.frame.is_user else []


@rule(
    "operand/missing-axis",
    Priority.SHAPE,
    at=operations_named(*_TAKES_AXIS, *_LOOPS, "permute", "unpack", READ),
)
def missing_axis(scene: Scene, operation: Operation) -> Explanation | None:
    """Code that counts on more dims than the data has, or on fewer.

    Example:
        frames = torch.rand(1, 14, 5).squeeze()
        rows, steps, width = frames.shape
    """
    data, name = operation.operand(0), operation.name
    if name in ("unpack", READ):
        return _sizes_read(scene, operation)
    if data.shape is None:
        return None
    rank, problem = len(data.shape), ""
    asked = [operation.operand(1, "dim", "axis").value]
    asked += [operation.operand(2).value] if name in ("transpose", "flatten") else []
    limit = rank + 1 if name == "unsqueeze" else max(rank, name != "size")
    for axis in asked if name in _TAKES_AXIS else ():
        if type(axis) is int and not -limit <= axis < limit:
            problem = f"so {code(name)} finds no dim {axis}"
    order = sizes_in([each.value for each in operation.everything[1:]])
    if name == "permute" and order and len(order) != rank:
        problem = f"but `permute` orders {count(len(order), 'dim')}"
    if name in _LOOPS and not rank:
        problem = "so it has no dim to count or loop over"
    if not problem:
        return None
    own = shape_conflict(data, any_shape(len(order) if name == "permute" and order else rank + 1))
    sides = [own, CallConflict()] if operation.frame.is_user else [own]
    return explained(scene, f"{has_shape(scene, data)}, {problem}.", LOST_AXIS, [data], sides)


def _sizes_read(scene: Scene, operation: Operation) -> Explanation | None:
    """`rows, steps, width = x.shape` and `x.shape[2]`, and unpacking a batch itself."""
    source, names = operation.operand(0), getattr(operation.frame.node, "elts", [])
    node = source.node.func if isinstance(source.node, ast.Call) else source.node
    is_fixed = not any(isinstance(name, ast.Starred) for name in names)
    if isinstance(node, ast.Attribute) and node.attr in ("shape", "size", "batch_size"):
        data = Operand(scene.read(operation.frame, node.value), node.value)
        if shape_of(data.value) is None or not (names or scene.raised("IndexError")):
            return None
        word = "batch_size" if is_tensordict(data.value) else "shape"
        wanted = f"unpacks {count(len(names), 'dim')}" if names else "reads a dim that it lacks"
        cause = (
            f"{named(scene, data)} has {word} {shape_words(data.value)}, but this line {wanted}."
        )
        own: Conflict = shape_conflict(data, any_shape(len(names) or len(data.shape or ()) + 1))
        own = BatchSizeConflict(data.value) if is_tensordict(data.value) else own
        return explained(scene, cause, LOST_AXIS, [data], [own, CallConflict()])
    if names and is_fixed and holds_arrays(source.value):
        held = (
            shape_of(source.value) or [len(items_of(source.value) or children_of(source.value))]
        )[0]
        if held != len(names):
            cause = f"{named(scene, source)} holds {count(held, 'item')}, but this line unpacks "
            cause += f"{len(names)}."
            return explained(
                scene,
                cause,
                "Check what it holds, with `show`, and what made it.",
                [source],
                [TypeConflict(source.value, syntax=source.node), CallConflict()],
            )
    return None


@rule(
    "operand/single-value",
    Priority.SHAPE,
    at=operations_named("item", "truth", "int", "float", "bool", "backward"),
)
def single_value(scene: Scene, operation: Operation) -> Explanation | None:
    """A whole batch where a condition, `item` or `backward` needs one number.

    Example:
        done = torch.zeros(4, dtype=torch.bool)
        if done:
            print("reset")
    """
    data = operation.operand(0)
    is_about_size = any(word in scene.message for word in ("ambiguous", "calar"))
    if not data.shape or not is_about_size:
        return None
    needs = "a condition" if operation.name == "truth" else code(operation.name)
    fix = "Check whether it should hold one value by now. If it is a batch, decide what each row "
    fix += "needs: `any`, `all` or `mean` would treat all rows alike."
    return explained(
        scene,
        f"{has_shape(scene, data)}, but {needs} needs a single value.",
        fix,
        [data],
        [shape_conflict(data), CallConflict()],
    )
