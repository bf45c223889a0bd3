"""Put a leak into words. Each finding says what to check, and none offers an edit."""

from dataclasses import replace

from tdtutor.checks.follow.origins import Path, Roles, path_of
from tdtutor.records import Finding, SourceLine
from tdtutor.render.plain import shape_text
from tdtutor.trace.elements import labels as ch
from tdtutor.trace.elements.events import Event, Kind
from tdtutor.trace.elements.follower import Leak
from tdtutor.trace.elements.pieces import Pieces
from tdtutor.trace.elements.roles import Role
from tdtutor.trace.graph import UNSEEN, CallSite, TensorNode
from tdtutor.trace.operations import RESHAPES, names

_SPELLINGS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "matmul": "@",
    "eq": "==",
    "pow": "**",
}
_SPELLINGS |= {"multi_head_attention_forward": "MultiheadAttention", "lstm_cell": "LSTMCell"}
_SPELLINGS |= {"gru_cell": "GRUCell", "lstm": "LSTM", "gru": "GRU", "rnn_tanh": "RNN"}
RECURRENT = names("lstm gru rnn_tanh rnn_relu lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell")
_COPYING = names("repeat tile repeat_interleave")
_RESHAPE_ADVICE = (
    "Check which {} each element belongs to after that move. `view` and `reshape` keep the "
    "elements in order, and never swap dims."
)
_IF_MEANT = "If it is meant, write `# tdtutor: ignore` on that line."


def finding_of(leak: Leak, roles: Roles) -> Finding:
    event, path = leak.event, path_of(leak, roles)
    if event.kind in (Kind.PADDING, Kind.PADDED_ROW):
        finding = _padding(leak, path)
    elif event.kind in (Kind.FUTURE, Kind.TARGET):
        finding = _future(leak, path)
    elif event.kind is Kind.MISPLACED or ch.mixes_rows(leak.example):
        finding = _rows(leak, path, roles)
    else:
        finding = _episodes(leak)
    finding = replace(finding, cause=finding.cause[0].upper() + finding.cause[1:])
    if path is None:
        return finding
    trail = tuple(map(_line, path.trail))
    return replace(finding, line=_line(path.meeting), origin=_line(path.origin), trail=trail)


def _line(place: TensorNode | CallSite) -> SourceLine:
    return place.line() if isinstance(place, CallSite) else place.site.line(shape_text(place.shape))


def _called(node: TensorNode | None, operation: str = "") -> str:
    """A call as the user's line spells it, or else as a part of what the line calls."""
    name = node.name if node else operation
    is_index = name in ("__getitem__", "__setitem__")
    text = "the indexing" if is_index else f"`{_SPELLINGS.get(name, name.strip('_'))}`"
    if node is None or node.called_by_user:
        return text
    if node.library and not node.library.startswith("torch."):
        return f"{text}, inside {node.library}"
    if node.layer:
        is_same = name in RECURRENT or node.layer.name.lower() in name.replace("_", "")
        return f"`{node.layer.name}`" if is_same else f"{text}, inside `{node.layer.name}`"
    is_layer = name in RECURRENT or "attention" in name
    return text if is_layer else f"{text}, inside {node.library or 'a layer'}"


def _in(event: Event) -> str:
    return _called(event.node, event.operation)


def _along(event: Event) -> str:
    """Only for a call that the user wrote: a library's dims are of tensors that they never see."""
    node = event.node
    if not (node and node.called_by_user and node.parents and event.shapes):
        return ""
    shape = node.parents[0].shape
    if len(event.dims) != 1 or event.shapes[0] != shape:
        return f" over a {shape_text(shape)}" if len(event.dims) > 1 else ""
    return f" along dim {event.dims[0]} of a {shape_text(shape)}"


def _pair(leak: Leak) -> str:
    pieces, example = leak.event.pieces, leak.example
    if ch.mixes_rows(example):
        low, high = ch.TOP - example[ch.LOWEST], example[ch.HIGHEST] - 1
        return f"{pieces.name(low)} and {pieces.name(high)}"
    low, high = ch.TOP - example[ch.LOWEST_EPISODE], example[ch.HIGHEST_EPISODE] - 1
    return f"{pieces.episode_name(low)} and {pieces.episode_name(high)}"


def _meeting(leak: Leak) -> str:
    event, pool = leak.event, leak.event.pool
    if pool:
        noun = event.pieces.noun if ch.mixes_rows(leak.example) else event.pieces.episode_noun
        if pool.operation == "add":  # a running total, which is no reduction to its reader
            return f"{_pair(leak)} meet in {_in(pool)}."
        met = f"{_pair(leak)} meet in {_in(pool)}{_along(pool)}."
        if not event.operation:
            return f"{met}\nThe function returns that as the result of one {noun}."
        if pool.node and event.node and pool.node.site is event.node.site:
            return met
        return (
            f"{met}\n"
            f"That is no final reduction: its result goes back to single {noun}s, in {_in(event)}."
        )
    along = _along(event) if event.kind is Kind.ALONG else ""
    return f"{_pair(leak)} meet in {_in(event)}{along}."


def _rows(leak: Leak, path: Path | None, roles: Roles) -> Finding:
    event, pieces = leak.event, leak.event.pieces
    family, noun = "group" if pieces.group_names else "axis", pieces.noun
    cause = _misplaced(leak) if event.kind is Kind.MISPLACED else _meeting(leak)
    if event.kind is Kind.MISGROUPED:
        cause = f"one of the groups that are marked holds what came from {_pair(leak)}."
    if event.operation == "any" and event.kind is Kind.ALONG:
        fix = "That flag is of the whole batch, so one row's end cuts them all. Mask by row."
        return Finding(cause, fix, rule="episode/ends-every-row")
    entry = None if pieces.group_names else int(ch.TOP - leak.example[ch.LOWEST])
    mover = path.mover if path else None
    if mover is None:
        return Finding(
            cause,
            _axis_advice(event) + _if_shared(event),
            entry=entry,
            rule=f"{family}/{noun}s-mix",
        )
    role, rule = roles[mover], f"{family}/rows-moved"
    cause += _earlier(mover, noun)
    if mover.name in _COPYING:
        rule = "group/copies-misplaced"
        fix = (
            "Check that the copies are read in the order in which they were made: `repeat` gives "
            "a, b, a, b, and `repeat_interleave` gives a, a, b, b."
        )
    elif mover.name not in RESHAPES and role & (Role.REORDERS | Role.SELECTS):
        fix = f"Check that everything that belongs to a {noun} is selected and ordered alike."
    else:
        fix = _RESHAPE_ADVICE.format(noun)
    return Finding(cause, fix + _if_steps(event), entry=entry, rule=rule)


def _earlier(mover: TensorNode, noun: str) -> str:
    source = mover.parents[-1 if mover.is_in_place else 0].shape
    shapes = f", from {shape_text(source)} to {shape_text(mover.shape)}" * (source != mover.shape)
    return f"\nEarlier, {_called(mover)} moved the {noun}s{shapes}."


def _misplaced(leak: Leak) -> str:
    """Its example has the position's piece as the lowest, and the value's as the highest."""
    pieces, example = leak.event.pieces, leak.example
    own, other = ch.TOP - example[ch.LOWEST], example[ch.HIGHEST] - 1
    if own != other:
        return f"the result of {pieces.name(own)} is made from {pieces.name(other)}."
    own, other = ch.TOP - example[ch.LOWEST_EPISODE], example[ch.HIGHEST_EPISODE] - 1
    return f"the result of {pieces.episode_name(own)} is made from {pieces.episode_name(other)}."


def _if_shared(event: Event) -> str:
    """A weight that is passed as an input is taken for rows if its size happens to match."""
    parents = event.node.parents if event.node else ()
    if event.kind is not Kind.ALL_PAIRS or sum(each.name == UNSEEN for each in parents) < 2:
        return ""
    return "\nIf all rows share one of these inputs, as they do a weight, keep it in a closure."


def _if_steps(event: Event) -> str:
    pieces = event.pieces
    is_layer = event.operation in RECURRENT and not event.operation.endswith("_cell")
    if not is_layer or pieces.time_dim is not None or pieces.group_names:
        return ""
    return (
        "\nIf the rows are steps, as in a flattened [T * N] batch, say so: `groups=` gives each "
        "step's env, and `ends=` each episode's last step."
    )


def _axis_advice(event: Event) -> str:
    noun, pool, node = event.pieces.noun, event.pool, event.node
    shapes = [shape_text(parent.shape) for parent in node.parents] if node else []
    if event.kind is Kind.CENTRED:
        return (
            "Check that reduction's `dim`: it is over the whole batch, so each row's result moves "
            f"with the others.\nIt cannot be told from a statistic that is meant. {_IF_MEANT}"
        )
    if pool and pool.kind is Kind.SUM:
        return (
            f"Check that reduction's `dim`: it takes in every {noun}.\nIt cannot be told from "
            f"weights that are normalised over the batch on purpose. {_IF_MEANT}"
        )
    if pool:
        groups = "" if event.pieces.group_names else " If rows form groups, say so with `groups=`."
        return f"Check that reduction's `dim`, and which {noun}s lie along it.{groups}"
    if event.operation.endswith("_cell"):
        return f"Check that the input and the hidden state have the same {noun} at each position."
    if event.operation in RECURRENT or "attention" in event.operation or _is_attention(node):
        layout = f" against its input of shape {shapes[0]}" if shapes else ""
        return (
            f"Check which dim the layer takes for time (`batch_first`){layout}.{_if_steps(event)}"
        )
    if event.kind is Kind.ALL_PAIRS and event.operation in (
        "mm",
        "bmm",
        "linear",
        "_cdist_forward",
    ):
        return (
            f"Every {noun} is paired with every other. Check which dims the product runs over.\n"
            f"It cannot be told from a contrastive loss, in which that is meant. {_IF_MEANT}"
        )
    if event.kind is Kind.ALL_PAIRS:
        pair = f" in {shapes[0]} against {shapes[1]}" if len(shapes) > 1 else ""
        return (
            f"Check which dims pair up{pair}: broadcasting lines them up from the right, and here "
            f"pairs every {noun} with every other.\nIf a pairwise loss means that, write "
            "`# tdtutor: ignore` on that line."
        )
    if event.kind is Kind.ALONG:
        steps = "" if event.pieces.group_names else " If the rows are steps, say so with `ends=`."
        return f"Check which dim it works along: that one holds the {noun}s.{steps}"
    return f"Check that both operands have the same {noun} at each position.\n{_IF_MEANT}"


def _is_attention(node: TensorNode | None) -> bool:
    return node is not None and "attention" in node.name


def _episodes(leak: Leak) -> Finding:
    event, pieces = leak.event, leak.event.pieces
    cause = _meeting(leak)
    is_attention = event.kind is Kind.ALL_PAIRS or _is_attention(event.node)
    if event.operation in RECURRENT:
        rule = "recurrent/state-crosses-end"
        fix = (
            f"Check that the hidden state is reset between one {pieces.episode_noun}'s last step "
            "and the next one's first."
        )
    elif is_attention:
        rule = "packing/attention-crosses-end"
        fix = (
            f"Check that the attention mask keeps each {pieces.episode_noun} to itself. A causal "
            "mask alone lets it read those before it."
        )
    elif pieces.episode_noun == "document":
        rule = "packing/documents-mix"
        fix = (
            "Check what stops at a document's end. Its last token has no next token to predict, "
            "and a shift, window or sum must not run on into the next document."
        )
    else:
        rule = "episode/crosses-end"
        fix = (
            "Check the flag that should cut the carried value there: it must be set at every end, "
            "truncations too, and belong to the episode's last step."
        )
    return Finding(cause, fix, entry=_row(pieces, leak.example[ch.HIGHEST]), rule=rule)


def _row(pieces: Pieces, label: int) -> int | None:
    return None if pieces.group_names or pieces.is_flat else int(label) - 1


def _padding(leak: Leak, path: Path | None) -> Finding:
    event, row = leak.event, int(leak.example[ch.PADDING]) - 1
    whose = f"the padding at step {row}" if event.pieces.is_flat else f"the padding of row {row}"
    operation, mover = event.operation, path.mover if path else None
    cause = f"{whose} gets through in {_in(event)}{_along(event)}."
    if mover:
        cause = f"{_called(mover)} picks {whose}, and no mask removes it afterwards."
        fix = (
            "Check which position that picks. The last real step is at -1 only with padding on "
            "the left, and at `mask.sum(1) - 1` only with padding on the right."
        )
    elif "attention" in operation or "softmax" in operation or _is_attention(event.node):
        fix = (
            "Check that the padded positions are masked there, and the mask's sense: "
            "`key_padding_mask` is true on padding, `attention_mask` on real tokens."
        )
    elif operation in RECURRENT:
        fix = (
            "Check that the layer skips the padded steps, as it does after `pack_padded_sequence`."
        )
    elif "nll_loss" in operation:
        fix = "Check that each padded position's target is the `ignore_index`, after any shift."
    elif "batch_norm" in operation or operation == "convolution":
        fix = "That layer takes no mask. Check that padding is removed, or zeroed, before it."
        fix = fix.replace(", or zeroed,", "") if "batch_norm" in operation else fix
    else:
        fix = "Check that the mask is applied before that, and that it is shifted as the data is."
    if event.pieces.has_text_as_padding:
        fix += (
            "\nIf those positions are a prompt, they are real: give the attention mask as `mask=`."
        )
    return Finding(cause, fix, entry=None if event.pieces.is_flat else row, rule="padding/leaks")


def _future(leak: Leak, path: Path | None) -> Finding:
    event, pieces, example = leak.event, leak.event.pieces, leak.example
    step = f"step {example[ch.STEP] - 1} of {pieces.name(example[ch.HIGHEST] - 1)}"
    entry = _row(pieces, example[ch.HIGHEST])
    if event.kind is Kind.TARGET:
        return Finding(
            f"in {_in(event)}, the logits at {step} have already read the token that is their "
            "target.",
            "Check the shift between logits and labels: the logits at step t predict the token at "
            "t + 1.",
            entry=entry,
            rule="causal/reads-target",
        )
    cause = f"{step} reads step {example[ch.PADDING] - 1}, in {_in(event)}{_along(event)}."
    if path and path.mover:
        cause += _earlier(path.mover, "step")
        fix = _RESHAPE_ADVICE.format("step")
    elif event.operation in RECURRENT:
        fix = (
            "Check that the layer is not bidirectional, and that its initial state is the one from "
            "before the first step."
        )
    elif (
        "attention" in event.operation or "softmax" in event.operation or _is_attention(event.node)
    ):
        fix = "Check the causal mask: step t may attend to steps up to t, and to no later one."
    elif event.operation == "convolution":
        fix = "Check the padding: a causal convolution pads on the left alone."
    else:
        fix = "Check each shift, window and statistic over time on the way: none may look ahead."
    return Finding(cause, fix, entry=entry, rule="causal/reads-future")
