"""RNN, GRU and LSTM layers and cells."""

from typing import Any

import numpy as np
from torch import Tensor

from tdtutor.trace.elements import labels as ch
from tdtutor.trace.elements.events import Kind
from tdtutor.trace.elements.flow import Flow
from tdtutor.trace.elements.labels import Labels
from tdtutor.trace.elements.rules.products import features
from tdtutor.trace.elements.rules.table import rule, tensors_in


@rule("lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell")
def cell(flow: Flow, out: Any, input: Tensor, state: Any, *weights: Any) -> Any:
    own = features(flow, input)
    carried = flow.combine(*(features(flow, each) for each in tensors_in([state])))
    labels = carried if own is None else own if carried is None else flow.spread(own, carried)
    return (labels, labels) if isinstance(out, tuple) else labels


@rule("lstm gru rnn_tanh rnn_relu")
def layer(flow: Flow, out: Any, input: Tensor, *args: Any) -> Any:
    is_packed = isinstance(args[2], list | tuple)
    if is_packed:
        sizes, state, _, _, layers, _, _, is_bidirectional = args
        present = np.arange(int(sizes[0])) < sizes.numpy()[:, None]
        is_batch_first = False
    else:
        state, _, _, layers, _, _, is_bidirectional, is_batch_first = args
        present = np.ones(input.shape[1::-1] if is_batch_first else input.shape[:2], bool)
    own = features(flow, input)
    first = flow.combine(*(features(flow, each) for each in tensors_in([state])))
    channels = len(first if own is None else own)  # type: ignore[arg-type]
    steps = np.zeros((channels, *present.shape, 1), np.int32)  # as [time, rows, 1]
    if own is not None and is_packed:
        steps[:, present] = own
    elif own is not None:
        steps[:] = own.swapaxes(1, 2) if is_batch_first else own
    start = np.zeros_like(steps[:, :1]) if first is None else ch.over(first, [0])

    forward = np.maximum(np.maximum.accumulate(steps, 1), start)
    directions = [forward]
    if is_bidirectional:
        backward = np.maximum(np.maximum.accumulate(steps[:, ::-1], 1)[:, ::-1], start)
        directions = [forward, backward] if layers == 1 else [np.maximum(forward, backward)]
    outputs = [flow.spread(steps, each, [int(is_batch_first)]) for each in directions]
    output = outputs[0]
    if len(outputs) == 2 and not np.array_equal(outputs[0], outputs[1]):
        half = out[0].shape[-1] // 2
        ch.require_room(out[0].numel())
        output = np.concatenate(np.broadcast_arrays(*outputs), -1).repeat(half, -1)
    final = _final_state(flow, steps, ch.merge(outputs), start)
    if is_packed:
        output = np.broadcast_to(output, (channels, *present.shape, output.shape[-1]))[:, present]
    elif is_batch_first:
        output = output.swapaxes(1, 2)
    return ch.compact(output), *[final] * (len(out) - 1)


def _final_state(flow: Flow, steps: Labels, outputs: Labels, start: Labels) -> Labels:
    """It has read every step, the padded ones too."""
    final = np.maximum(ch.over(outputs, [0]), start)
    through = (final[ch.PADDING] > 0) & ch.is_real(steps).any(0, keepdims=True)
    cleared = ch.with_channel(final, ch.PADDING, final[ch.PADDING] * ~through)
    return flow.note(cleared, through, Kind.PADDING, final)
