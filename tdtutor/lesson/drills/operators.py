"""The kinds of bug, and the mutation operators that plant each in any program."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Operator:
    """Rewrites `find` as `put`; see `patterns`. An empty `put` takes the node out.

    A role that only `put` has stands for a name in scope that plays it. The other fields are
    regular expressions that narrow down where the operator applies.
    """

    find: str
    put: str
    call: str = ""  # the name of the call that the node is an argument of
    line: str = ""  # found in the node's statement
    place: str = ""  # found in the statement's labels, which `planting` gives
    raises: str = ""  # found in the error, if there is one; another error is another kind of bug


@dataclass(frozen=True)
class Kind:
    hint: str
    by_hand: str  # how to find it when no tool does
    operators: tuple[Operator, ...]


def _kind(hint: str, by_hand: str, *operators: Operator) -> Kind:
    return Kind(hint, by_hand, operators)


_REDUCTION = "sum|mean|std|var|norm|max|min|amax|argmax|cumsum"
_NOTHING = "(?!)"
_CLASH = "must match the (existing )?size|broadcast"
_SPACE = "Box|Unbounded|Bounded"
_STATE = r"\b(hidden\w*|state|hx?|carry)\b"

# Keyed by rule family. Where two operators make one edit, the earlier kind names it, so the
# kinds that depend on a setting come before the general ones.
KINDS = {
    "packing": _kind(
        "Documents that share a row are treated as one.",
        "Run one document alone, and compare with its positions in the packed row.",
        Operator("(A == B).tril()", "(A >= B).tril()", place="packed"),
        Operator("X - Y.cummax(1).values", "X", place="packed"),
        Operator("X.masked_fill(M, V)", "X", place="packed"),
        Operator("position_ids=X", "", place="packed"),
        Operator(
            "position_ids=X", "position_ids=X, attention_mask=torch.ones_like(X)", place="packed"
        ),
        Operator("use_cache=False", "", place="packed"),
        Operator("torch.cat([torch.arange(N) for X, _ in S])", "torch.arange(N)", place="packed"),
    ),
    "shift": _kind(
        "A prediction is scored against the label of another position.",
        "For one short row, print each input beside the label that its prediction is scored on.",
        Operator("TOKENS[:, 1:]", "TOKENS[:, :-1]"),
        Operator("LOGITS[:, :-1]", "LOGITS[:, 1:]"),
        Operator("X[:, 1:]", "X[:, :-1]", line=r"^(targets|labels) = \w+\[:, 1:\]$"),
        Operator("TOKENS.roll(-1, dims=1)", "TOKENS"),
        Operator("TOKENS.roll(-1, dims=1)", "TOKENS.roll(1, dims=1)"),
        Operator("labels=X", "labels=X.roll(-1, dims=1)"),
    ),
    "causal": _kind(
        "In training, a position can read a later one.",
        "Change the last input of one row, and see whether any earlier output moves.",
        Operator("X.tril()", "X.tril(1)"),
        Operator("X.tril()", "X.triu()"),
        Operator("X.tril()", "X"),
        Operator("is_causal=True", ""),
        Operator("X.roll(1, dims=1)", "X.roll(-1, dims=1)"),
        Operator("(N, 0)", "(0, N)", call="pad"),
        Operator("(N - 1, 0)", "(N // 2, (N - 1) // 2)", call="pad"),
    ),
    "ranks": _kind(
        "What the ranks compute is split, or put together again, in the wrong way.",
        "Run with `WORLD_SIZE = 1`. Then give each sample its index, and see where each ends up.",
        Operator("X.set_epoch(E)", ""),
        Operator("X[RANK::WORLD]", "X[RANK : RANK + len(X) // WORLD]"),
        Operator("torch.stack(X, 1).flatten()", "torch.cat(X)", line="shards|gathered"),
        Operator("torch.stack(X, 1).flatten(0, 1)", "torch.cat(X)", line="shards|gathered"),
        Operator("X[:len(D)]", "X", line="shards|gathered"),
        Operator("shuffle=False", "shuffle=True", place="ranks"),
        Operator("X / WORLD", "X"),
        Operator("sum(X) / sum(Y)", "sum(X) / Y[0]", place="ranks"),
    ),
    "precision": _kind(
        "A step of loss scaling is missing, or a dtype is too coarse for its numbers.",
        "Print the gradient's norm just before the step, and the dtype of any large numbers.",
        Operator("X.unscale_(O)", ""),
        Operator("X.scale(L).backward()", "L.backward()"),
        Operator("TIMES.float()", "TIMES.bfloat16()"),
        Operator("TIMES.float()", "TIMES.half()"),
    ),
    "key": _kind(
        "A module or a loss reads another key than the one that was written for it.",
        "List each module's `in_keys` and `out_keys`, and match every read with its write.",
        Operator("in_keys=[A, B]", "in_keys=[B, A]"),
        Operator("out_keys=[A, B]", "out_keys=[B, A]"),
        Operator("out_keys=[A, B]", "out_keys=[A]"),
        Operator("[(A, B)]", "[B]", line="_keys="),
        Operator("X['next', K]", "X[K]"),
        Operator("X['next']", "X"),
    ),
    "sample": _kind(
        "A few samples of the dataset are unlike the rest, and reach the batch as they are.",
        "Count the dataset's shapes and dtypes by key, and look at the rare ones.",
        Operator("dtype=X", "", place="dataset"),
        Operator("X.expand(A, B)", "X", place="dataset"),
        Operator("X.expand(A, B, C)", "X", place="dataset"),
        Operator("X.reshape(A)", "X", place="dataset"),
        Operator("X.reshape(-1, A)", "X", place="dataset"),
        Operator("X.convert(A)", "X", place="dataset"),
        Operator("X.float()", "X", place="dataset"),
        Operator("X[-N:]", "X", place="dataset"),
        Operator("X[:N]", "X", place="dataset"),
        Operator("X.get(K, D)", "X[K]", place="dataset"),
    ),
    "rollout": _kind(
        "A leaf has another shape on some steps of a rollout than on the rest.",
        "Run through two whole episodes, and compare the steps leaf by leaf.",
        Operator("torch.zeros(1)", "torch.tensor(0.0)", place="branch"),
        Operator("torch.tensor([X])", "torch.tensor(X)", place="branch"),
        Operator("keepdim=True", "", place="branch"),
        Operator("X.unsqueeze(A)", "X", place="branch"),
        Operator("torch.zeros(N, 1)", "torch.zeros(N)", place="env _reset"),
        Operator("keepdim=True", "", place="env _step", raises="stack expects"),
    ),
    "spec": _kind(
        "What an env declares and what it returns do not agree.",
        "Put each key of `reset()` and `step()` beside its spec: shape, dtype and bounds.",
        Operator("np.float32", "np.float64", call=_SPACE),
        Operator("np.float32", "np.int64", call=_SPACE, line=r"Box\(-?\d"),
        Operator("(N, 1)", "(N,)", call=_SPACE),
        Operator("(N,)", "(1, N)", call=_SPACE),
        Operator("X.astype(np.float32)", "X", place="env"),
        Operator("dtype=np.float32", "", place="env"),
        Operator("keepdims=True", "", place="env"),
    ),
    "storage": _kind(
        "What a replay buffer holds is not what was meant to be written to it.",
        "Read a row back from `buffer[:]`, and put it beside the one that was written.",
        Operator("BUFFER.extend", "BUFFER.add"),
        Operator("BUFFER.add", "BUFFER.extend"),
        Operator("dtype=torch.float32", "", place="stored"),
        Operator("[0.0]", "[0]", call="tensor", place="stored"),
        Operator("torch.tensor([X])", "torch.tensor(X)", place="stored"),
    ),
    "vector-info": _kind(
        "A vector env's `info` is read from the wrong episode, or where it holds nothing.",
        "Run one env alone, and compare its `info` with its row of the vector env's.",
        Operator("INFO['final_info'][K]", "INFO[K]", raises=_NOTHING),
        Operator("INFO[K][J[M]]", "INFO[K]"),
        Operator("INFO[K][J[M]]", "INFO[K][DONE]"),
        Operator("INFO[K][DONE]", "INFO[K]"),
        Operator("K in INFO['final_info']", "K in INFO"),
        Operator("INFO.get(K, D)", "INFO[K]"),
        Operator("autoreset_mode=X", ""),
    ),
    "ragged": _kind(
        "Rows of unequal length are handled as if they had one length.",
        "Print the length of each row as it is stored, and again after it is read.",
        Operator("X.get(K, as_list=True)", "X[K]"),
        Operator("as_list=True", "as_padded_tensor=True"),
        Operator("X.lazy_stack", "torch.stack"),
        Operator("X.pad_sequence(R, batch_first=True)", "torch.stack(R)"),
        Operator("X.pad_sequence(R, batch_first=True, padding_side=S)", "torch.stack(R)"),
        Operator("torch.cat", "torch.stack", line=" for ", place="packed", raises="stack expects"),
    ),
    "api": _kind(
        "A call or a key is written for another version of its library, or is misspelled.",
        "Ask the installed library: print `inspect.signature(f)`, or the keys of what it returns.",
        Operator("batch_size=X", "batch_size=X, _run_checks=False", call="TensorDict"),
        Operator("batch_size=X", "batchsize=X", call="TensorDict"),
        Operator("X, _ = ENV.reset(seed=S)", "X = ENV.reset(seed=S)"),
        Operator("X, _ = ENV.reset()", "X = ENV.reset()"),
        Operator("ENV.set_seed", "ENV.seed"),
        Operator("INFO['final_obs']", 'INFO["final_observation"]'),
        Operator("LazyTensorStorage(N)", "LazyTensorStorage(size=N)"),
    ),
    "batch-size": _kind(
        "A TensorDict's `batch_size` does not say which axes are the batch.",
        "Print the `batch_size` of each TensorDict beside the shapes of its leaves.",
        Operator("batch_size=X", "", call="TensorDict"),
        Operator("batch_size=[A, B]", "batch_size=[A]", call="TensorDict"),
        Operator("batch_size=[A, B]", "batch_size=[B, A]", call="TensorDict"),
        Operator("ROLLOUT.reshape(-1)", "ROLLOUT"),
    ),
    "last-batch": _kind(
        "Something takes every batch to be a full one.",
        "Run with a batch size that divides the data, then with one that does not.",
        Operator("len(BATCH)", "BATCH_SIZE"),
        Operator("BATCH.shape[0]", "BATCH_SIZE"),
        Operator("BATCH.size(0)", "BATCH_SIZE"),
        Operator("collate_fn=X", "collate_fn=X, drop_last=True", call="DataLoader"),
        Operator("range(0, N, BATCH_SIZE)", "range(0, N - BATCH_SIZE + 1, BATCH_SIZE)"),
    ),
    "alias": _kind(
        "Two names share one piece of memory, and a later write changes both.",
        "Hold on to a value, take one more step, and look at it again.",
        Operator("X.clone()", "X"),
        Operator("X.copy()", "X"),
        Operator("copy.deepcopy", "copy.copy"),
    ),
    "recurrent": _kind(
        "A recurrent state is kept where it should be dropped, or dropped where it should be kept.",
        "Run each episode alone from a fresh state, and compare with its steps in the batch.",
        Operator("STATE * DONE", "STATE"),
        Operator("torch.where(DONE, X, STATE)", "STATE"),
        Operator("STATE.detach()", "STATE"),
        Operator("DONE[:, T]", "DONE[:, T - 1]", line=_STATE),
        Operator("DONE.unsqueeze(A)", "DONE.any()", line=_STATE),
        Operator("X, STATE = F", "X, _ = F"),
        Operator("X, Y, STATE = F", "X, Y, _ = F"),
    ),
    "episode": _kind(
        "The end of an episode is missed, or one kind of end is taken for the other.",
        "Work out the targets of two short episodes by hand, one ended and one cut short.",
        Operator("X['terminated']", 'X["done"]', raises=_NOTHING),
        Operator("X['done']", 'X["terminated"]', raises=_NOTHING),
        Operator("X['next', 'terminated']", 'X["next", "done"]', raises=_NOTHING),
        Operator("X['next', 'done']", 'X["next", "terminated"]', raises=_NOTHING),
        Operator("~TERMINATED", "~DONE"),
        Operator("1 - TERMINATED", "1 - DONE"),
        Operator("X * DONE", "X", line="~|1 - "),
        Operator("X * TERMINATED", "X", line="~|1 - "),
        Operator("torch.where(DONE, X, Y)", "Y"),
        Operator("DONE[:, T]", "DONE[:, T - 1]"),
        Operator("TERMINATED | TRUNCATED", "TERMINATED"),
    ),
    "group": _kind(
        "Rows are paired with the wrong prompt, or compared outside their own group.",
        "Give each row its prompt's number, and follow the numbers through each reshape.",
        Operator("X.repeat_interleave(N)", "X.repeat(N)"),
        Operator("X.repeat_interleave(N, 0)", "X.repeat(N, 1)", raises=_NOTHING),
        Operator("X.repeat_interleave(N, 0)", "X.repeat(N, 1, 1)", raises=_NOTHING),
        Operator("X.view(-1, GROUP)", "X.view(GROUP, -1).t()"),
        Operator("X.reshape(-1, GROUP)", "X.reshape(GROUP, -1).t()"),
        Operator("GROUPS.mean(A, keepdim=True)", "GROUPS.mean()"),
        Operator("GROUPS.mean(1, keepdim=True)", "GROUPS.mean(dim=0, keepdim=True)"),
    ),
    "nan": _kind(
        "A rare row, empty or all alike, makes a NaN or an infinity that then spreads.",
        "Find the first step whose loss is not finite, then its first value that is not.",
        Operator("X + EPSILON", "X"),
        Operator("X.clamp(min=N)", "X", line=r"/|log\(|sqrt"),
        Operator("X.clamp_min(N)", "X", line=r"/|log\(|sqrt"),
        Operator("-HUGE", "-torch.inf", call="masked_fill_?"),
        Operator("correction=0", "", call="std|var"),
        Operator("unbiased=False", "", call="std|var"),
    ),
    "padding": _kind(
        "Positions that should be masked out count in a result.",
        "Run one row alone with no padding, and compare with its row of the batch.",
        Operator("(X * MASK).sum() / Y", "X.mean()"),
        Operator("(X * MASK).sum(A) / Y", "X.mean(dim=A)"),
        Operator("X * MASK", "X"),
        Operator("X / MASK.sum()", "X / MASK.numel()"),
        Operator("X / MASK.sum(1)", "X / MASK.shape[1]"),
        Operator("X[R, MASK.sum(1) - 1]", "X[:, -1]"),
        Operator("MASK[:, 1:]", "MASK[:, :-1]"),
        Operator("attention_mask=X", ""),
        Operator("position_ids=X", ""),
    ),
    "agents": _kind(
        "The axes of envs, agents and an action's parts are mixed up.",
        "Give envs, agents and actions three different sizes, and print the shapes.",
        Operator("X.log_prob(A).sum(-1)", "X.log_prob(A)"),
        Operator("X.log_prob(A).sum(-1)", "X.log_prob(A).mean(-1)"),
        Operator("X.unsqueeze(A)", "X", place="agents"),
        Operator("keepdim=True", "", place="agents"),
        Operator("1", "0", call=_REDUCTION, place="agents"),
        Operator("-1", "1", call=f"{_REDUCTION}|unsqueeze", place="agents"),
    ),
    "axis": _kind(
        "An operation runs along the wrong axis, or two axes change places.",
        "Change one row of the input, and see whether the other rows' results move.",
        Operator("-1", "0", call="(log_)?softmax"),
        Operator("-1", "1", call="(log_)?softmax"),
        Operator("1", "0", call=f"(log_)?softmax|stack|{_REDUCTION}", raises=_NOTHING),
        Operator("X.transpose(1, 2)", "X.reshape(len(X), X.shape[2], -1)", line=r"\w\.transpose"),
        Operator("X.transpose(1, 2)", "X"),
        Operator("batch_first=True", ""),
    ),
    "broadcast": _kind(
        "Two shapes that should be equal differ by an axis of one, and are broadcast.",
        "Print the shape of each term just before it is reduced.",
        Operator("X.squeeze(A)", "X", raises=_CLASH),
        Operator("X.squeeze(A)", "X.squeeze()"),
        Operator("X.unsqueeze(A)", "X", raises=_CLASH),
        Operator("keepdim=True", "", raises=_CLASH),
    ),
    "diff": _kind(
        "The batch is right, but the update is not the one that its loss calls for.",
        "Take the gradient of one batch twice, with no step between. Compare each layer's norm.",
        Operator("X.zero_grad()", ""),
        Operator("X.load_state_dict(S)", ""),
        Operator("X.detach()", "X"),
        Operator("X.tanh()", "X.detach().tanh()", place="forward"),
    ),
}
