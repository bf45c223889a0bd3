import itertools

import torch
from torch import nn

from tdtutor.checking import WrongAnswer, case, hints, same, unchanged

HINTS = [
    "Ask four things of the reset: when does it happen, to which lines, to which tensors, "
    "and what does the next chunk get?",
    "`new_call` marks a first step, so reset before the cell runs, and reset `c` as well as `h`. "
    "And an int64 index is no mask: `h[tensor([0, 0, 1])]` means rows 0, 0 and 1.",
    "At the top of the loop, take `fresh = new_call[:, t].bool().unsqueeze(-1)`, then "
    "`h = torch.where(fresh, initial[0], h)`, and the same for `c`. "
    "Detach both only in the `return`.",
]

TIMING_HINTS = [
    "`new_call` marks a call's first step. Has your reset happened when the cell runs that step?",
    "Move the reset to the top of the loop, before `cell` is called.",
]

ROW_HINTS = [
    "Print the rows that your reset selects. What is the dtype of `new_call`?",
    "An int64 index is no mask: `h[tensor([0, 0, 1])]` means rows 0, 0 and 1.",
    "Take `fresh = new_call[:, t].bool().unsqueeze(-1)`, and use `torch.where(fresh, ...)`.",
]

PAIR_HINTS = [
    "An LSTM's state is two tensors. What does each hold when a call starts?",
    "Reset `h` to `initial[0]` and `c` to `initial[1]`, in the same rows.",
]

GRAPH_HINTS = [
    "The numbers are right in this case. Where must the graph be cut, and where must it not be?",
    "Cut it once, at the end of the chunk. A cut inside the loop stops the gradients of a call.",
    "Return `(h.detach(), c.detach())`. Detach nothing else, and use `torch.where` to reset.",
]

DEBRIEF = (
    "Four bugs: the reset came a step late, it left `c` alone, the state kept its graph, and "
    "flags of 0 and 1 were read as row numbers. The last one resets rows 0 and 1, whichever line "
    "has a new call. It really happened, in https://github.com/leggedrobotics/rsl_rl/pull/28."
)


def listen(cell, sound, new_call, state, initial):
    h, c = state
    outputs = []
    for t in range(sound.shape[1]):
        fresh = new_call[:, t].bool().unsqueeze(-1)
        h, c = torch.where(fresh, initial[0], h), torch.where(fresh, initial[1], c)
        h, c = cell(sound[:, t], (h, c))
        outputs.append(h)
    return torch.stack(outputs, dim=1), (h.detach(), c.detach())


SOLUTION = listen

CASES = {
    "a single step, with a new call on line 1": [[0], [1]],
    "a new call on both lines at step 1": [[0, 1, 0], [0, 1, 0]],
    "a new call on line 2 only, at step 1": [[0, 0, 0], [0, 0, 0], [0, 1, 0]],
    "new calls on the first and last steps": [[1, 0, 0, 0, 0], [0, 0, 0, 0, 1], [0, 1, 1, 0, 1]],
    "no new call": [[0, 0], [0, 0]],
    "one line": [[0, 0, 1, 0]],
    "one step": [[0], [1], [0], [1]],
}


def _line_by_line(cell, sound, new_call, state, initial):
    """The outputs, the final state, and the state that each step of each line inherits."""
    outputs, last, inherited = [], [], {}
    for line, flags in enumerate(new_call.tolist()):
        pair = (state[0][line], state[1][line])
        for t, is_new in enumerate(flags):
            inherited[line, t] = pair
            pair = cell(sound[line, t], initial if is_new else pair)
            outputs.append(pair[0])
        last.append(torch.stack(pair).detach())
    outputs = torch.stack(outputs).unflatten(0, new_call.shape)
    return outputs, torch.stack(last, dim=1).unbind(), inherited


def _gradients(outputs, learned):
    gradients = torch.autograd.grad(outputs.sum(), list(learned.values()), materialize_grads=True)
    return dict(zip(learned, gradients, strict=True))


def check(answer):
    for label, flags in CASES.items():
        new_call = torch.tensor(flags)
        lines, steps = new_call.shape
        hidden = 2 if lines == 2 else 3
        cell, sound = nn.LSTMCell(4, hidden), torch.randn(lines, steps, 4)
        state = (torch.randn(lines, hidden), torch.randn(lines, hidden))
        initial = (torch.randn(hidden).requires_grad_(), torch.randn(hidden).requires_grad_())
        learned = {"cell.weight_hh": cell.weight_hh, "initial[0]": initial[0]}
        learned["initial[1]"] = initial[1]
        inputs = {"sound": sound, "new_call": new_call, "state": state, "initial": initial}
        expected, final, inherited = _line_by_line(cell, *inputs.values())
        right_gradients = _gradients(expected, learned)
        with case(label, new_call=new_call):
            with unchanged(**inputs):
                result = answer(cell, *inputs.values())
            assert _is_pair(result) and _is_pair(result[1]), "Return `outputs, (h, c)`."
            outputs, pair = result
            if place := _first_wrong_step(outputs, expected):
                used = _state_used(cell, sound[place], outputs[place], inherited[place], initial)
                _refuse(*place, new_call[place], used)
            same(outputs, expected, "outputs")
            same(pair[0], final[0], "h")
            same(pair[1], final[1], "c")
            with hints(*GRAPH_HINTS):
                _check_graphs(outputs, pair, learned, right_gradients)


def _first_wrong_step(outputs, expected):
    if not isinstance(outputs, torch.Tensor) or outputs.shape != expected.shape:
        return None
    wrong = ~torch.isclose(outputs.float(), expected, atol=1e-5).all(-1)
    return next(((line, t) for t, line in wrong.T.nonzero().tolist()), None)


def _state_used(cell, sound, output, inherited, initial):
    """Which `h` and `c` give this output, by name, or None if no simple choice does."""
    sources = {"kept": inherited, "reset": initial, "zeroed": [0 * part for part in initial]}
    for h, c in itertools.product(sources, repeat=2):
        candidate, _ = cell(sound, (sources[h][0], sources[c][1]))
        if torch.allclose(candidate, output.float(), atol=1e-5):
            return h, c
    return None


def _refuse(line, t, is_new, used):
    if used is None:
        message, fitting = f"The first wrong output is on line {line}, at step {t}.", HINTS
    elif not is_new:
        message = f"Line {line} has no new call at step {t}, but its state was not kept."
        fitting = ROW_HINTS if "reset" in used else HINTS
    elif used == ("kept", "kept"):
        message = f"Line {line} has a new call at step {t}, but that step ran on the old state."
        fitting = TIMING_HINTS
    else:
        h, c = used
        message = f"For the new call on line {line} at step {t}, `h` was {h} and `c` was {c}."
        message, fitting = f"{message} Both should be reset to `initial`.", PAIR_HINTS
    with hints(*fitting):
        raise WrongAnswer(message)


def _check_graphs(outputs, pair, learned, right_gradients):
    for name, part in zip("hc", pair, strict=True):
        assert part.grad_fn is None, f"The `{name}` that you return is not detached."
    assert outputs.requires_grad, "The outputs have no graph, so nothing could learn."
    for name, gradient in _gradients(outputs, learned).items():
        agrees = torch.allclose(gradient, right_gradients[name], atol=1e-4)
        assert agrees, f"The outputs are right, but the gradient of `{name}` is not."


def _is_pair(value):
    return isinstance(value, tuple | list) and len(value) == 2


def _listen_with(reset, carry=torch.detach):
    def wrong(cell, sound, new_call, state, initial):
        h, c = state
        outputs = []
        for t in range(sound.shape[1]):
            h, c = cell(sound[:, t], reset(h, c, new_call[:, t], initial))
            outputs.append(h)
        return torch.stack(outputs, dim=1), (carry(h), carry(c))

    return wrong


def _by_row(h, c, flags, initial):
    fresh = flags.bool().unsqueeze(-1)
    return torch.where(fresh, initial[0], h), torch.where(fresh, initial[1], c)


def _only_h(h, c, flags, initial):
    return _by_row(h, c, flags, initial)[0], c


def _to_zeros(h, c, flags, initial):
    return _by_row(h, c, flags, (0.0, 0.0))


def _every_line(h, c, flags, initial):
    return _by_row(h, c, flags.any().expand(len(h)), initial)


def _flags_as_row_numbers(h, c, flags, initial):
    h, c = h.clone(), c.clone()
    if flags.any():
        h[flags], c[flags] = initial
    return h, c


def _in_place(h, c, flags, initial):
    if h.requires_grad:
        return _by_row(h, c, flags, initial)
    h[flags.bool()], c[flags.bool()] = initial
    return h, c


def _detach_every_step(h, c, flags, initial):
    return _by_row(h.detach(), c.detach(), flags, initial)


def _detach_the_initial_state(h, c, flags, initial):
    return _by_row(h, c, flags, [part.detach() for part in initial])


def reset_a_step_late(cell, sound, new_call, state, initial):
    late = torch.cat([torch.zeros_like(new_call[:, :1]), new_call[:, :-1]], dim=1)
    return listen(cell, sound, late, state, initial)


def start_every_chunk_afresh(cell, sound, new_call, state, initial):
    return listen(cell, sound, new_call, [part.expand(len(sound), -1) for part in initial], initial)


def record_no_graph(cell, sound, new_call, state, initial):
    with torch.no_grad():
        return listen(cell, sound, new_call, state, initial)


WRONG = [
    _listen_with(_only_h),
    _listen_with(_to_zeros),
    _listen_with(_every_line),
    _listen_with(_flags_as_row_numbers),
    _listen_with(_in_place),
    _listen_with(_detach_every_step),
    _listen_with(_detach_the_initial_state),
    _listen_with(_by_row, carry=torch.clone),
    _listen_with(_by_row, carry=torch.zeros_like),
    reset_a_step_late,
    start_every_chunk_afresh,
    record_no_graph,
]
