"""Entries that cannot be stacked, concatenated, padded or collated."""

import ast
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from tdtutor.diagnosis import syntax, values
from tdtutor.diagnosis.operations import running_operation
from tdtutor.diagnosis.provenance import key_holding, name_of, origins
from tdtutor.diagnosis.rules.gym_api import reset_pair_as_observation
from tdtutor.diagnosis.scene import Frame, Scene
from tdtutor.diagnosis.values import UNKNOWN, is_a, items_of, shape_of
from tdtutor.diagnosis.wording import code, describe, finding, key_code, keys_code, listing
from tdtutor.layouts import lineup_of
from tdtutor.mismatches import find_mismatches
from tdtutor.records import RAGGED_AXIS, Finding, KeyPath, Lineup, Mismatch, Node, as_key

_CONCATENATES = ("cat", "concat", "concatenate", "_cat", "hstack", "vstack", "column_stack")
_PADS = ("pad_sequence", "pack_sequence")
_COLLATES = ("default_collate", "collate")
_STACKS = ("stack", "_stack", "dense_stack_tds", "lazy_stack", "maybe_dense_stack", "_stack_onto_")
_CONVERTS = ("tensor", "as_tensor", "from_numpy", "array", "asarray", "asanyarray", "Tensor")
_CONVERTS += ("FloatTensor", "LongTensor", "LazyStackedTensorDict", "nested_tensor")  # type: ignore[assignment]
_JOINS = frozenset((*_CONCATENATES, *_PADS, *_COLLATES, *_STACKS, *_CONVERTS, "_flip_list"))
_MOST_REPORTED = 5


@dataclass(frozen=True, slots=True, eq=False)
class Join:
    """Entries on their way to becoming one batch."""

    name: str
    entries: list[Any]
    held: Any  # the list itself
    free_axis: int | None = None  # where the entries may differ
    node: ast.AST | None = None  # the user's expression for the list
    path: KeyPath = ()  # where the entries sit in something larger


def joins_of(scene: Scene) -> Iterator[Join]:
    """Outermost first, since the whole entries give the full key path."""
    for frame in scene.tail:
        if members := values.lazy_members(frame.owner):
            if frame.package == "tensordict":
                path = key_holding(scene, frame.owner)
                yield Join("lazy", members, frame.owner, path=path)
        elif is_a(frame.owner, "SyncVectorEnv") and scene.running("stack", "_concatenate_base"):
            held = values.state_of(frame.owner)["_env_obs"]
            yield Join("stack", items_of(held) or [], held)
        if not frame.is_user and frame.name in _JOINS:
            passed = [*frame.arguments.values(), frame.get("args")]
            held = next((each for each in passed if items_of(each) is not None), None)
            if held is not None:
                axis = _free_axis(frame.name, frame.get("dim", "axis", "pad_dim"), held)
                yield Join(frame.name, items_of(held) or [], held, axis)
        elif (frame.is_user or frame is scene.last) and (join := _join_called_by(frame)):
            yield join


def _join_called_by(frame: Frame) -> Join | None:
    if frame.call is None or not _JOINS & {syntax.called_name(frame.call), _real_name(frame)}:
        return None
    operation = running_operation(frame)
    assert operation is not None
    first = operation.operand(0, "tensors", "data", "sequences")
    entries = items_of(first.value)
    if values.dtype_of(first.value) == "object" and len(shape_of(first.value) or ()) == 1:
        entries = list(first.value.view(type(first.value).__mro__[-2]))
    if entries is None or any(entry is UNKNOWN for entry in entries):
        return None
    position = 9 if operation.name in _PADS else 1
    axis = operation.operand(position, "dim", "axis", "pad_dim").value
    return Join(
        operation.name, entries, first.value, _free_axis(operation.name, axis, entries), first.node
    )


def _real_name(frame: Frame) -> str:
    function = frame.value(frame.call.func) if frame.call else None
    return function.__name__ if values.is_routine(function) else ""


def _free_axis(name: str, axis: Any, entries: Any) -> int | None:
    if name in ("hstack", "column_stack"):
        return 1 if any(len(shape_of(entry) or ()) > 1 for entry in entries) else 0
    if name in _CONCATENATES or name in _PADS:
        return axis if type(axis) is int else 0
    return None


def unlike_entries(scene: Scene) -> Iterator[Finding]:
    if not scene.is_data_error and not scene.raised("AttributeError"):
        return
    for join in joins_of(scene):
        lineup = lineup_of(join.entries)
        fatal = _fatal(scene, join, lineup)
        if not fatal:
            continue
        if fatal[0].aspect == "kind" and (pair := list(reset_pair_as_observation(scene))):
            yield from pair
            return
        for mismatch in fatal[:_MOST_REPORTED]:
            shown = replace(lineup, mismatches=tuple(fatal)) if mismatch is fatal[0] else None
            yield _explain(scene, join, mismatch, shown)
        return


def _fatal(scene: Scene, join: Join, lineup: Lineup) -> list[Mismatch]:
    """The disagreements that this join cannot bear, the one that it tripped on first."""
    found = list(lineup.mismatches)
    if join.free_axis is not None:
        found = [_with_true_shapes(lineup, each) for each in _beside_free_axis(join, lineup)]
    found = [each for each in found if each.aspect != "dtype" or _dtype_matters(scene, join, each)]
    if join.name in _CONVERTS:  # these take lists, arrays and tensors alike
        found = [each for each in found if not _are_both_sequences(each)]
    if join.name in ("lazy_stack", "LazyStackedTensorDict", "maybe_dense_stack"):
        is_of_leaves = values.is_array(join.entries[0])
        found = [each for each in found if is_of_leaves or not each.path]
    keys = [values.as_path(frame.get("key")) for frame in scene.library]
    tripped = next((key[-1:] for key in reversed(keys) if key), None)
    if join.name == "lazy":
        found = [each for each in found if tripped is None or tripped[0] in each.path]
        if tripped is None and not scene.running(*_STACKS):
            return []
    found.sort(key=lambda each: each.path[-1:] != tripped)
    # Children repeat what their container gets wrong.
    roots = [each.path for each in found if each.aspect in ("batch_size", "kind")]
    return [
        each
        for at, each in enumerate(found)
        if not any(each.path[: len(root)] == root != each.path for root in roots)
        if each.path not in [earlier.path for earlier in found[:at]]
    ]


def _are_both_sequences(mismatch: Mismatch) -> bool:
    kinds = {mismatch.actual, mismatch.expected}
    is_numbers = kinds <= {"int", "float", "bool"}
    return mismatch.aspect == "kind" and (is_numbers or kinds <= {"a list", "a numpy array"})


def _dtype_matters(scene: Scene, join: Join, mismatch: Mismatch) -> bool:
    """Stacking promotes numbers, unless it writes into a buffer."""
    dtypes = (mismatch.actual, mismatch.expected)
    has_buffer = any(frame.get("out") not in (None, UNKNOWN) for frame in scene.library[-1:])
    is_text = any(dtype.startswith(("<U", "object")) for dtype in dtypes)
    return is_text or has_buffer or join.name in ("_stack_onto_", "nested_tensor")


def _beside_free_axis(join: Join, lineup: Lineup) -> tuple[Mismatch, ...]:
    columns = []
    for column in lineup.columns:
        axis, root = join.free_axis or 0, column.layout.nodes[0]
        if axis < 0 and root.shape and join.name not in _PADS:
            axis += len(root.shape)
        nodes = tuple(_masked(node, axis) for node in column.layout.nodes)
        columns.append(replace(column, layout=replace(column.layout, nodes=nodes)))
    return find_mismatches(columns)


def _masked(node: Node, axis: int) -> Node:
    if node.shape is None or not -len(node.shape) <= axis < len(node.shape):
        return node
    shape = list(node.shape)
    shape[axis] = RAGGED_AXIS
    return replace(node, shape=tuple(shape))


def _with_true_shapes(lineup: Lineup, mismatch: Mismatch) -> Mismatch:
    if mismatch.aspect not in ("shape", "batch_size"):
        return mismatch
    shapes = {
        entry: str(list(node.shape or ()))
        for column in lineup.columns
        for node in column.layout.nodes
        for entry in (mismatch.entry, mismatch.reference)
        if node.path == mismatch.path and entry in column.entries
    }
    return replace(mismatch, actual=shapes[mismatch.entry], expected=shapes[mismatch.reference])


def mismatch_words(subject: str, mismatch: Mismatch, noun: str = "entry") -> str:
    """One disagreement as a sentence. `subject` names what disagrees."""
    odd, agreeing = f"{noun} {mismatch.entry}", mismatch.total - mismatch.differing
    rest = f"{noun} {mismatch.reference}"
    if mismatch.has_majority:
        rest = f"{agreeing} of the {mismatch.total}" if mismatch.differing > 1 else "all the others"
    if mismatch.aspect == "presence":
        return f"{subject} is {mismatch.actual} in {odd}, but {mismatch.expected} in {rest}."
    verb = {"kind": "is", "device": "is on device", "batch_size": "has batch_size"}.get(
        mismatch.aspect, f"has {mismatch.aspect}"
    )
    return f"{subject} {verb} {mismatch.actual} in {odd}, but {mismatch.expected} in {rest}."


def _explain(scene: Scene, join: Join, mismatch: Mismatch, picture: Lineup | None) -> Finding:
    odd = join.entries[mismatch.entry]
    path = join.path + mismatch.path or _source_key(scene, join, odd)
    listed = name_of(scene, join.held, join.node)
    is_positional = bool(path) and all(part.isdigit() for part in path)
    if path and not is_positional:
        subject = key_code(path)
    elif isinstance(join.node, ast.List | ast.Tuple) and len(join.node.elts) == len(join.entries):
        subject = "the input"
    else:
        subject = f"item {'.'.join(path)}" if path else "the data"
    noun = "sub-env" if any(scene.inside("VectorEnv")) else "entry"
    if subject == "the input":
        cause = _literal_words(scene, join, mismatch)
    else:
        where = f"In {listed.text}, " if listed.text and not listed.text.startswith('`"') else ""
        cause = where + mismatch_words(subject, mismatch, "member" if join.name == "lazy" else noun)
    fix, lesson = _remedy(scene, join, mismatch, subject if path and not is_positional else "it")
    return finding(
        cause,
        fix,
        lesson,
        extras=_context(scene, join, mismatch, is_positional),
        key=as_key(path) or listed.key,
        entry=mismatch.entry,
        expected=mismatch.expected,
        actual=mismatch.actual,
        picture=picture,
    )


def _literal_words(scene: Scene, join: Join, mismatch: Mismatch) -> str:
    """For `cat([a, b])`, where each entry has a name of its own."""
    nodes = getattr(join.node, "elts")  # noqa: B009
    odd, usual = (
        name_of(scene, join.entries[at], nodes[at]).text
        for at in (mismatch.entry, mismatch.reference)
    )
    if mismatch.aspect == "device":
        return f"{odd} is on device {mismatch.actual}, but {usual} is on {mismatch.expected}."
    first, second = join.entries[mismatch.entry], join.entries[mismatch.reference]
    return f"{odd} is {describe(first)}, but {usual} is {describe(second)}."


def _source_key(scene: Scene, join: Join, odd: Any) -> KeyPath:
    """The key that bare entries were taken from, in the dicts that the user still holds."""
    if isinstance(join.node, ast.List | ast.Tuple):
        return ()
    if path := key_holding(scene, join.held):
        return path
    for frame in reversed(scene.library):
        if frame.package == "transformers" and (path := values.as_path(frame.get("key", "k"))):
            return path
    if not values.is_array(odd) and items_of(odd) is None:
        return ()
    for frame in scene.user_frames:
        for held in frame.variables.values():
            for record in (items_of(held) or [held])[:5_000]:
                fields = values.leaves_of(record) or _own_fields(record)
                for path, leaf in fields.items():
                    if values.shares_memory(odd, leaf) and held is not join.held:
                        return path
    return ()


def _own_fields(record: Any) -> dict[KeyPath, Any]:
    if is_a(record, "module", "type", "function") or values.is_array(record):
        return {}
    return {(name,): held for name, held in values.state_of(record).items()}


def _context(scene: Scene, join: Join, mismatch: Mismatch, is_positional: bool) -> Iterator[str]:
    if join.free_axis is not None and mismatch.aspect in ("shape", "batch_size"):
        yield f"{code(join.name.strip('_'))} lets only axis {join.free_axis} differ."
    if fetcher := scene.running("fetch"):
        rows = items_of(fetcher.get("possibly_batched_index")) or []
        if len(rows) == len(join.entries) and type(rows[mismatch.entry]) is int:
            yield f"That is `dataset[{rows[mismatch.entry]}]`."
        dataset = values.state_of(fetcher.owner).get("dataset")
        if is_positional and (returned := _returned_item(dataset, int(mismatch.path[0]))):
            yield f"`__getitem__` returns {returned} there."
        odd = join.entries[mismatch.entry]
        odd = (items_of(odd) or [odd])[int(mismatch.path[0])] if is_positional else odd
        for name, held in values.state_of(dataset).items():
            if any(item is odd for item in items_of(held) or ()) and values.is_array(odd):
                yield f"It comes from the dataset's {code(name)}."
    if scene.user and join.node is not None:
        for made in _fillers(scene.user, join.node):
            yield f"Earlier: {code(made)}."


def _returned_item(dataset: object, position: int) -> str:
    method = values.attribute(dataset, "__getitem__")
    if not is_a(method, "method") or values.package_of(method.__func__) == "torch":
        return ""
    for node in ast.walk(syntax.function_tree(method.__func__.__code__)):
        if isinstance(node, ast.Return) and isinstance(node.value, ast.Tuple):
            return code(node.value.elts[position])
    return ""


def _fillers(frame: Frame, node: ast.AST) -> list[ast.AST]:
    """The statements that put the entries in the list."""
    appended: list[ast.AST] = [
        call
        for call in ast.walk(frame.ancestry[0])
        if isinstance(call, ast.Call) and syntax.called_name(call) in ("append", "extend")
        if isinstance(call.func, ast.Attribute)
        and ast.unparse(call.func.value) == ast.unparse(node)
    ]
    return appended[:2] or [*origins(frame, node, depth=1)][:2]


def _remedy(scene: Scene, join: Join, mismatch: Mismatch, it: str) -> tuple[str, str]:
    in_env = any(scene.inside("EnvBase", "BaseCollector", "VectorEnv"))
    in_loader = bool(scene.running("fetch", *_COLLATES)) or any(scene.inside("_BaseDataLoaderIter"))
    lesson = "collector_stacking" if in_env else "odd_sample" if in_loader else "batch_dims"
    if any(scene.inside("VectorEnv")):
        return (
            f"Make every `reset` and `step` return {it} as `observation_space` says.",
            "env_specs",
        )
    if mismatch.aspect == "presence":
        fix = f"Give every entry the same keys: fill {it} with a default, or drop it from all."
        return fix + ("" if in_loader else " A `lazy_stack` can hold unlike keys."), lesson
    if mismatch.aspect == "kind":
        if "None" in (mismatch.actual, mismatch.expected):
            return "Filter out the entries with None first, or put a placeholder there.", lesson
        return f"Convert {it} to the same type in every entry.", lesson
    if mismatch.aspect in ("device", "dtype"):
        return f"Create {it} with one {mismatch.aspect}, or convert it with `.to(...)`.", lesson
    if join.name == "lazy":
        fix = (
            "Read it with `get(key, as_list=True)`, `as_padded_tensor=True` or "
            "`as_nested_tensor=True`. Keep the stack lazy, or pad it to one shape."
        )
        return fix, "lazy_stack_tokens"
    if in_env:
        fix = f"Make {it} keep one shape on every step: after `_reset`, in `_step` and when an "
        return fix + "episode ends. `check_env` finds the step where it changes.", lesson
    if any(frame.package == "transformers" for frame in scene.library):
        fix = f"Pad {it} to one length: pass `padding=True`, or for labels use a collator that "
        return fix + "pads them, such as `DataCollatorForSeq2Seq`.", "lazy_stack_tokens"
    if join.name in _PADS:
        fix = "Put the axis that varies first, or choose it with tensordict's `pad_dim`."
        return fix, "lazy_stack_tokens"
    return _shape_remedy(join, mismatch, it, in_loader, lesson)


def _shape_remedy(
    join: Join, mismatch: Mismatch, it: str, in_loader: bool, lesson: str
) -> tuple[str, str]:
    odd, usual = (text.strip("[]").split(", ") for text in (mismatch.actual, mismatch.expected))
    odd, usual = ([size for size in shape if size] for shape in (odd, usual))
    is_last = mismatch.entry == mismatch.total - 1 and mismatch.differing == 1 and not in_loader
    if is_last and mismatch.total > 2 and odd == usual[1:] and join.free_axis == 0:
        fix = "A bare `squeeze()` removes the batch axis of a last batch of one row. Name the axis"
        return f"{fix}, as in `squeeze(-1)`.", "last_batch"
    if len(odd) != len(usual):
        return (
            f"Give {it} the same axes everywhere, with `unsqueeze`, `squeeze` or `reshape`.",
            lesson,
        )
    if join.free_axis is not None:
        return (
            "Make the other axes agree, by padding or reshaping, or join along another `dim`.",
            lesson,
        )
    if Counter(odd) == Counter(usual):
        return f"The axes are swapped: transpose {it} to the same order everywhere.", lesson
    if is_last and odd[1:] == usual[1:] and odd[0].isdigit() and int(odd[0]) < int(usual[0]):
        fix = "If the last entry is a short batch, join with `torch.cat`, which allows that. If "
        return fix + "these are sequences, pad them with `pad_sequence`.", "last_batch"
    if in_loader:
        return f"Bring {it} to one shape in the dataset, or pad it in a `collate_fn`.", lesson
    fix = f"Bring {it} to one shape. If lengths really vary, use `pad_sequence`, `torch.cat` or "
    return fix + "a `lazy_stack`.", lesson


def empty_batch(scene: Scene) -> Iterator[Finding]:
    if not scene.is_data_error:
        return
    for join in joins_of(scene):
        if join.entries or join.name in _CONVERTS:
            return
        name = name_of(scene, join.held, join.node, "the list")
        cause = f"{name.text} is empty, so {code(join.name.strip('_'))} has nothing to join."
        fix = "Skip the batch when nothing is left, or filter the data before it is batched."
        made = _fillers(scene.user, join.node) if scene.user and join.node else []
        extras = [f"Earlier: {code(each)}." for each in made]
        yield finding(cause, fix, "last_batch", extras=extras, key=name.key)
        return


def uncollatable(scene: Scene) -> Iterator[Finding]:
    """Entries that agree, but are of a type or rank that the join cannot take."""
    if not scene.is_data_error:
        return
    for join in joins_of(scene):
        if not join.entries:
            continue
        first, name = join.entries[0], name_of(scene, join.held, join.node, "the list")
        if join.name in _COLLATES:
            yield from _refused_by_collate(scene, first)
            return
        if join.name in _CONCATENATES and shape_of(first) == ():
            axes = "batch axes" if values.is_tensordict(first) else "axes"
            cause = f"The entries of {name.text} have no {axes}, so there is none to join along."
            fix = "Use `torch.stack`, which adds an axis, or give each a shape or `batch_size`."
        elif join.name in _CONVERTS and values.is_tensor(first) and shape_of(first):
            cause = f"{name.text} holds tensors ({describe(first)}), and {code(join.name)} takes "
            cause, fix = cause + "only numbers.", "Use `torch.stack`."
        elif scene.last.is_user and _is_no_tensor(scene, join):
            cause = f"{code(join.name)} takes tensors, but {name.text} holds {describe(first)}."
            fix = "Convert each with `torch.as_tensor`, or a dict with `TensorDict`, first."
            if held := list(values.children_of(first)):
                cause += f" Its keys are {keys_code([(str(key),) for key in held])}."
        else:
            continue
        yield finding(cause, fix, "batch_dims", key=name.key)
        return


def _is_no_tensor(scene: Scene, join: Join) -> bool:
    first, call = join.entries[0], scene.last.call
    if call is None or values.package_of(scene.last.value(call.func)) != "torch":
        return False
    if join.name in _CONVERTS:
        return is_a(first, "dict") and values.holds_arrays(first)
    return not values.is_tensor(first) and not values.is_tensordict(first)


def _refused_by_collate(scene: Scene, sample: Any) -> Iterator[Finding]:
    inner = scene.running("collate", "collate_numpy_array_fn")
    if inner is None:
        return
    refused = inner.get("elem")
    if values.is_tensordict(refused):
        cause = "The default collate function does not batch TensorDicts."
        yield finding(cause, "Pass `collate_fn=torch.stack`.", "odd_sample")
    elif inner is scene.last and inner.is_raising:
        paths = [path for path, held in values.walk(sample) if held is refused]
        at = [f"item {at}" for at, held in enumerate(items_of(sample) or ()) if held is refused]
        subject = listing([*map(key_code, paths), *at]) or "each sample"
        cause = (
            f"{subject} is {describe(refused)}, which the default collate function cannot batch."
        )
        fix = "Return tensors or numbers from the dataset, drop the field, or pass a `collate_fn`."
        yield finding(cause, fix, "odd_sample", key=as_key(paths[0]) if paths else None)
