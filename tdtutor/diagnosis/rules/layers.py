"""The shape rules of torch's layers, losses and distributions."""

from math import prod

from tdtutor.diagnosis import values
from tdtutor.diagnosis.arithmetic import (
    broadcast,
    clashing_sizes,
    span_of,
)
from tdtutor.diagnosis.conflicts import Conflict, pair_words, shape_in
from tdtutor.diagnosis.operations import Operand, Operation
from tdtutor.diagnosis.values import attribute, is_a, is_array, shape_of
from tdtutor.diagnosis.wording import code, count, shape_words
from tdtutor.render.plain import shape_text


def loss_targets(operation: Operation) -> Conflict | None:
    scores, target = operation.operand(0, "input"), operation.operand(1, "target")
    if not is_array(scores.value) or not is_array(target.value):
        return None
    ours, theirs, name = shape_in(scores), shape_in(target), code(operation.name)
    if operation.name.startswith("binary_cross_entropy") and ours != theirs:
        fix = "Match them with `squeeze(-1)` or `unsqueeze(-1)`. A bare `squeeze()` also removes a "
        cause = pair_words(scores, target, f", but {name} needs one shape.")
        return Conflict(
            cause,
            (scores, target),
            fix + "batch axis of one.",
            ours[:1] + theirs[:1],
            "silent_broadcast",
        )
    if operation.name not in ("cross_entropy", "nll_loss") or not ours:
        return None
    wanted = ours[:1] + ours[2:] if len(ours) > 1 else ()
    is_soft = theirs == ours and "float" in values.dtype_of(target.value)
    if theirs != wanted and not is_soft:
        cause = pair_words(
            scores, target, f", but {name} needs a target of shape {shape_text(wanted)}."
        )
        fix = "Pass scores as [rows, classes] and class indices as [rows]; flatten or `squeeze` "
        return Conflict(cause, (scores, target), fix + "any other axes.", ours[:1] + theirs[:1])
    classes, span = ours[min(1, len(ours) - 1)], span_of(target.value)
    if span and (span[1] >= classes or -100 < span[0] < 0):
        cause = f"{{}} runs from {span[0]} to {span[1]}, but {{}} scores {count(classes, 'class')}."
        fix = f"Number the classes from 0 to {classes - 1}, or widen the last layer."
        return Conflict(cause, (target, scores), fix, aspect="values")
    return None


def convolution(operation: Operation) -> Conflict | None:
    data, weight = operation.operand(0, "input"), operation.operand(1, "weight")
    shape, kernel = shape_in(data), shape_in(weight)
    if not operation.name.startswith("conv") or len(kernel) < 3 or not is_array(data.value):
        return None
    groups = operation.operand(6, "groups").value
    channels = kernel[1] * (groups if type(groups) is int else 1)
    channels = kernel[0] if "transpose" in operation.name else channels
    spatial = len(kernel) - 2
    if len(shape) - spatial in (1, 2) and shape[-spatial - 1] == channels:
        return None
    cause = f"{{}} has shape {shape_text(shape)}, but the convolution takes "
    cause += f"[rows, {channels}, {', '.join(['size'] * spatial)}]: {{}} has shape {list(kernel)}."
    fix = "Add the channel axis, flatten extra batch axes, or change `in_channels`."
    if shape[-1:] == (channels,):
        fix = "The channels come last: move them forward with `permute` or `movedim`."
    return Conflict(cause, (data, weight), fix)


def recurrent_state(operation: Operation) -> Conflict | None:
    layer, data = operation.frame.owner, operation.operand(0)
    if operation.frame.name != "forward" or not is_a(layer, "RNNBase", "RNNCellBase"):
        return None
    if operation.name != values.type_name(layer) or not shape_in(data):
        return None
    shape, name = shape_in(data), code(operation.name)
    if shape[-1] != attribute(layer, "input_size"):
        cause = f"{{}} has shape {shape_text(shape)}, but the {name} has "
        cause += f"`input_size={attribute(layer, 'input_size')}`."
        return Conflict(cause, (data,), "Put the features last, or change `input_size`.")
    is_cell, is_batch_first = is_a(layer, "RNNCellBase"), attribute(layer, "batch_first") is True
    rows = shape[0 if is_cell or is_batch_first else 1] if len(shape) > 1 else 1
    layers = (
        ()
        if is_cell
        else (attribute(layer, "num_layers") * (1 + attribute(layer, "bidirectional")),)
    )
    given = operation.operand(1).value
    for state in values.items_of(given) or [given]:
        wanted = (*layers, rows, attribute(layer, "hidden_size"))
        if is_array(state) and (found := shape_of(state) or ()) != wanted:
            cause = (
                f"{{}} has shape {shape_text(found)}, but for {{}} of shape {shape_text(shape)} "
            )
            cause += f"the {name} needs a hidden state of shape {shape_text(wanted)}."
            fix = "Size the hidden state from the input's own rows."
            if not is_cell:
                fix += " Its rows are always on axis 1; `batch_first` moves only the input's."
            held = Operand(given if state is not given else state, role="hidden state")
            return Conflict(cause, (held, data), fix, (*found[-2:-1], rows))
    return None


def normalisation(operation: Operation) -> Conflict | None:
    data, shape = operation.operand(0), shape_in(operation.operand(0))
    if (
        operation.name == "batch_norm"
        and len(shape) > 1
        and not is_a(operation.frame.owner, "Module")
    ):
        features = shape_of(operation.frame.get("running_mean"))
        if features and features[0] != shape[1]:
            cause = f"{{}} has shape {shape_text(shape)}, but batch norm expects {features[0]} "
            return Conflict(
                cause + "channels on axis 1.", (data,), "Transpose it, or change `num_features`."
            )
        if operation.frame.get("training") is True and prod(shape) == shape[1]:
            cause = f"{{}} has shape {shape_text(shape)}, and `BatchNorm` cannot train on one row."
            fix = "Pass `drop_last=True` to a training loader, call `eval()` to predict, or use "
            return Conflict(cause, (data,), fix + "`LayerNorm`.", (1,), "last_batch", "one row")
    wanted = values.sizes_in(operation.operand(1).value) if operation.name == "layer_norm" else None
    if wanted and shape[-len(wanted) :] != wanted:
        cause = f"{{}} has shape {shape_text(shape)}, but `LayerNorm` expects it to end in "
        cause += f"{list(wanted)}."
        return Conflict(cause, (data,), "Put the features last, or change `normalized_shape`.")
    return None


def distribution_sample(operation: Operation) -> Conflict | None:
    if operation.name not in ("_validate_sample", "log_prob") or not is_a(
        operation.frame.owner, "Distribution"
    ):
        return None
    state, value = values.state_of(operation.frame.owner), operation.operand(0)
    wanted = (*state["_batch_shape"], *state["_event_shape"])
    if not is_array(value.value) or broadcast(wanted, shape_in(value)) is not None:
        return None
    cause = f"{{}} has shape {shape_words(value.value)}, but the "
    cause += f"{code(values.type_name(operation.frame.owner))} describes samples of shape "
    cause += f"{shape_text(wanted)}."
    fix = "Give the value the shape that `sample()` returns."
    return Conflict(
        cause, (value,), fix, clashing_sizes(wanted, shape_in(value)), "silent_broadcast"
    )
