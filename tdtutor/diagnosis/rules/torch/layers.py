"""The shape rules of torch's layers and losses."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

from tdtutor.adapters.objects import Shape, attribute, is_a, items_of, sizes_in, type_name
from tdtutor.diagnosis.arithmetic import span_of
from tdtutor.diagnosis.conflicts import (
    Conflict,
    ValueConflict,
    any_shape,
    with_size,
)
from tdtutor.diagnosis.explanations import Explanation
from tdtutor.diagnosis.operations import Operand, Operation, operations, operations_named
from tdtutor.diagnosis.registry import Priority, rule
from tdtutor.diagnosis.rules.torch.operands import (
    both_shapes,
    explained,
    has_shape,
    named,
    shape_conflict,
)
from tdtutor.diagnosis.scene import Scene
from tdtutor.diagnosis.wording import code, count
from tdtutor.layout.values import dtype_of, is_array, shape_of
from tdtutor.render.plain import shape_text

_CONVOLUTIONS = [f"conv{kind}{axes}d" for kind in ("", "_transpose") for axes in (1, 2, 3)]
_LOSSES = ("cross_entropy", "nll_loss", "binary_cross_entropy", "binary_cross_entropy_with_logits")


def _layer_calls(scene: Scene) -> Iterator[Operation]:
    for operation in operations(scene):
        layer = operation.frame.owner
        is_recurrent = is_a(layer, "RNNBase", "RNNCellBase") and operation.name == type_name(layer)
        if is_recurrent or operation.name in ("linear", "layer_norm", "batch_norm", *_CONVOLUTIONS):
            yield operation


@rule("operand/layer-input", Priority.SHAPE, at=_layer_calls)
def layer_input(scene: Scene, operation: Operation) -> Explanation | None:
    """An input, or a hidden state, whose shape is not what a layer was built for.

    Example:
        net = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Flatten(), nn.Linear(288, 2))
        image = torch.rand(3, 8, 8)
        net(image)
    """
    data = operation.operand(0, "input")
    needs = _needs(operation, data.shape) if data.shape else None
    if data.shape is None or needs is None:
        return _hidden_state(scene, operation, data) if data.shape else None
    (words, size, setting, sides), weight = needs, operation.operand(1, "weight").shape
    cause = f"{has_shape(scene, data)}, but {words}."
    fix = f"Check how the input got this shape. Change {code(setting)} only if the input is right."
    if operation.name == "linear" and len(data.shape) > 1 and prod(data.shape) == size:
        cause += f" All its {size} values together make one such row."
        fix = "Check for a lost batch dim: given one sample, `Flatten` takes its first dim for "
        fix += "the batch. "
        fix += "A column that should be a row ends here too."
    elif operation.name.startswith("conv") and len(data.shape) > len(weight or data.shape):
        fix = "Check for an extra dim, such as time, that is meant to be folded into the rows."
    elif size == 1 and operation.name != "linear":
        fix = f"Check for a missing dim of 1, and where the layer's {code(setting)} came from."
    elif size in data.shape:
        cause += f" Its dim {data.shape.index(size)} has that size."
        fix = f"Check the order of its dims, and where the layer's {code(setting)} came from. "
        fix += "A `reshape` would fit, and scramble the values."
    return explained(scene, cause, fix, [data], sides)


def _needs(operation: Operation, shape: Shape) -> tuple[str, int, str, list[Conflict]] | None:
    """If a layer cannot take this shape: what it takes, the size at issue, its setting, and why."""
    data = operation.operand(0, "input")
    name, second = (
        operation.name,
        operation.operand(1, "weight", "normalized_shape", "running_mean"),
    )
    weight = second.shape or ()
    if name == "linear" and weight and shape[-1] != weight[-1]:
        words = f"the `Linear` layer takes {weight[-1]} features on the last dim"
        return (
            words,
            weight[-1],
            "in_features",
            [
                shape_conflict(data, weight[-1:], "trailing"),
                *(
                    [shape_conflict(second, shape[-1:], "trailing")]
                    if operation.frame.is_user
                    else []
                ),
            ],
        )
    if name in _CONVOLUTIONS and len(weight) > 2:
        groups, spatial = operation.operand(6, "groups").value, len(weight) - 2
        size = (
            weight[0] if "transpose" in name else weight[1] * (groups if type(groups) is int else 1)
        )
        if len(shape) - spatial not in (1, 2) or shape[-spatial - 1] != size:
            words = f"the convolution takes [rows, {size}, {', '.join(['size'] * spatial)}]"
            rows = any_shape(int(len(shape) != spatial + 1 or size == 1))
            return (
                words,
                size,
                "in_channels",
                [shape_conflict(data, (*rows, size, *any_shape(spatial)))],
            )
    if name == "batch_norm" and second.role == "running_mean" and weight and shape[1:2] != weight:
        return (
            f"batch norm takes {weight[0]} channels on dim 1",
            weight[0],
            "num_features",
            [shape_conflict(data, (None, weight[0]), "leading")],
        )
    if name == "layer_norm" and (end := sizes_in(second.value)) and shape[-len(end) :] != end:
        return (
            f"`LayerNorm` takes a shape that ends in {list(end)}",
            end[-1],
            "normalized_shape",
            [shape_conflict(data, end, "trailing")],
        )
    size = attribute(operation.frame.owner, "input_size")
    if name == type_name(operation.frame.owner) and type(size) is int and shape[-1] != size:
        return (
            f"the {code(name)} takes {size} features on the last dim",
            size,
            "input_size",
            [shape_conflict(data, (size,), "trailing")],
        )
    return None


def _hidden_state(scene: Scene, operation: Operation, data: Operand) -> Explanation | None:
    layer, shape, given = operation.frame.owner, data.shape or (), operation.operand(1).value
    if operation.name != type_name(layer):
        return None
    is_cell = is_a(layer, "RNNCellBase")
    is_batched = len(shape) == (2 if is_cell else 3)
    rows = (
        (shape[0 if is_cell or attribute(layer, "batch_first") is True else 1],) * is_batched
        if is_batched
        else ()
    )
    layers = (
        ()
        if is_cell
        else (attribute(layer, "num_layers") * (1 + attribute(layer, "bidirectional")),)
    )
    wanted = (*layers, *rows, attribute(layer, "hidden_size"))
    for state in items_of(given) or [given]:
        found = shape_of(state) or ()
        is_projected = not is_cell and attribute(layer, "proj_size") and found[:-1] == wanted[:-1]
        if is_array(state) and found != wanted and not is_projected:
            whole = named(scene, Operand(given, role="hidden state"))
            cause = (
                f"{whole} has shape {shape_text(found)}, but {has_shape(scene, data)}, for which "
            )
            cause += (
                f"the {code(operation.name)} needs a hidden state of shape {shape_text(wanted)}."
            )
            fix = "Check where the state is made, and which dim of the input holds the rows."
            fix += (
                ""
                if is_cell
                else " `batch_first` moves only the input's; the state's are on dim 1."
            )
            sides = [shape_conflict(Operand(state), wanted)]
            if len(found) == len(wanted) and rows and found[-2] != rows[0]:
                at = 0 if is_cell or attribute(layer, "batch_first") is True else 1
                sides.append(shape_conflict(data, with_size(len(shape), at, found[-2])))
            elif len(found) != len(wanted):
                sides.append(shape_conflict(data, any_shape(len(found))))
            return explained(scene, cause, fix, [Operand(state), data], sides)
    return None


@rule("last-batch/one-row-norm", Priority.SHAPE, at=operations_named("batch_norm"))
def one_row_norm(scene: Scene, operation: Operation) -> Explanation | None:
    """Batch norm in training, on a batch of one row.

    Example:
        norm = nn.BatchNorm1d(3)
        norm(torch.rand(1, 3))
    """
    data, training = operation.operand(0, "input"), operation.operand(5, "training")
    if not data.shape or data.shape[1:2] != (prod(data.shape),) or training.value is not True:
        return None
    cause = f"{has_shape(scene, data)}, and `BatchNorm` cannot train on one row."
    fix = "Check whether this is training. A training loader needs `drop_last=True`, and a "
    return explained(
        scene,
        cause,
        fix + "prediction needs `eval()` first.",
        [data],
        [replace(shape_conflict(data), at_issue=0)],
    )


@rule("operand/loss-target", Priority.SHAPE, at=operations_named(*_LOSSES))
def loss_target(scene: Scene, operation: Operation) -> Explanation | None:
    """A classification loss whose target has the wrong shape, or a class that has no score.

    Example:
        scores, labels = torch.rand(4, 3), torch.tensor([1, 2, 3, 1])
        F.cross_entropy(scores, labels)
    """
    scores, target = operation.operand(0, "input"), operation.operand(1, "target")
    ours, theirs, name = scores.shape, target.shape, code(operation.name)
    if ours is None or theirs is None:
        return None
    is_binary = operation.name.startswith("binary")
    wanted = ours if is_binary else ours[:1] + ours[2:] if len(ours) > 1 else ()
    if theirs != wanted and not (theirs == ours and "int" not in dtype_of(target.value)):
        cause = f"{both_shapes(scene, scores, target)}, but {name} needs a target of shape "
        cause += f"{shape_text(wanted)}."
        fix = (
            "Check which of them has the wrong shape, and follow it back to the line that made it."
        )
        fix += (
            "" if is_binary else " Scores are [rows, classes], with one class index for each row."
        )
        for_scores = theirs if is_binary else (*theirs[:1], None, *theirs[1:])
        sides = [shape_conflict(target, wanted), shape_conflict(scores, for_scores)]
        return explained(scene, cause, fix, [scores, target], sides)
    span, classes = span_of(target.value), (*ours[:2], 0)[len(ours) > 1]
    if is_binary or not span or not (span[1] >= classes or -100 < span[0] < 0):
        return None
    cause = f"{named(scene, target)} runs from {span[0]} to {span[1]}, but {named(scene, scores)} "
    cause += f"scores {count(classes, 'class')}."
    fix = "Check that the classes are numbered from 0, and that dim 1 of the scores has one for "
    fix += "each."
    return explained(
        scene,
        cause,
        fix,
        [target, scores],
        [
            ValueConflict(target.value, classes, syntax=target.node),
            replace(shape_conflict(scores), at_issue=int(len(ours) > 1)),
        ],
    )
