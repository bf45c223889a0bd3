"""The stacks, concatenations and collations under way, and how their entries disagree."""

import ast
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from tdtutor.diagnosis import syntax, values
from tdtutor.diagnosis.operations import (
    running_operation,
)
from tdtutor.diagnosis.provenance import (
    is_made_afresh,
    key_holding,
    origins,
)
from tdtutor.diagnosis.scene import Frame, Scene
from tdtutor.diagnosis.values import UNKNOWN, is_a, items_of, shape_of
from tdtutor.layout.describing import lineup_of
from tdtutor.layout.mismatches import find_mismatches
from tdtutor.records import RAGGED_AXIS, KeyPath, Lineup, Mismatch, Node

CONCATENATES = ("cat", "concat", "concatenate", "_cat", "hstack", "vstack", "column_stack")
PADS = ("pad_sequence", "pack_sequence")
COLLATES = ("default_collate", "collate")
STACKS = ("stack", "_stack", "dense_stack_tds", "lazy_stack", "maybe_dense_stack", "_stack_onto_")
CONVERTS: tuple[str, ...] = ("tensor", "as_tensor", "from_numpy", "array", "asarray", "Tensor")
CONVERTS += ("FloatTensor", "LongTensor", "LazyStackedTensorDict", "nested_tensor")
_JOINS = frozenset((*CONCATENATES, *PADS, *COLLATES, *STACKS, *CONVERTS, "_flip_list"))
_MOST_COMPARED_WHOLE = 256


@dataclass(frozen=True, slots=True, eq=False)
class Join:
    """Entries on their way to becoming one batch."""

    name: str
    entries: list[Any]
    held: Any  # the list itself
    free_axis: int | None = None  # where the entries may differ
    node: ast.AST | None = None  # the user's expression for the list
    path: KeyPath = ()  # where the entries sit in something larger


def joins_of(scene: Scene) -> list[Join]:
    """Outermost first, since the whole entries give the full key path."""
    return scene.once(_all_joins)


def _all_joins(scene: Scene) -> list[Join]:
    return list(_joins(scene))


def _joins(scene: Scene) -> Iterator[Join]:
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
        entries = list(sys.modules["numpy"].ndarray.tolist(first.value))
    if entries is None or id(UNKNOWN) in map(id, entries):
        return None
    position = 9 if operation.name in PADS else 1
    axis = operation.operand(position, "dim", "axis", "pad_dim").value
    return Join(
        operation.name, entries, first.value, _free_axis(operation.name, axis, entries), first.node
    )


def _real_name(frame: Frame) -> str:
    function: Any = frame.value(frame.call.func) if frame.call else None
    return function.__name__ if values.is_routine(function) else ""


def _free_axis(name: str, axis: Any, entries: Any) -> int | None:
    if name in ("hstack", "column_stack"):
        return 1 if any(len(shape_of(entry) or ()) > 1 for entry in entries) else 0
    if name in CONCATENATES or name in PADS:
        return axis if type(axis) is int else 0
    return None


def _tripped_key(scene: Scene) -> KeyPath | None:
    keys = [values.as_path(frame.get("key")) for frame in scene.library]
    return next((key[-1:] for key in reversed(keys) if key), None)


def lined_up(scene: Scene, join: Join) -> tuple[Lineup, list[Mismatch]]:
    """The entries side by side, and what is fatal. Of many, the key in hand is compared first."""
    if len(join.entries) > _MOST_COMPARED_WHOLE and (tripped := _tripped_key(scene)):
        lineup = lineup_of(join.entries, only=tripped[0])
        fatal = _fatal_mismatches(scene, join, lineup)
        if fatal and all(tripped[0] in each.path for each in lineup.mismatches):
            return lineup, fatal
    lineup = lineup_of(join.entries)
    return lineup, _fatal_mismatches(scene, join, lineup)


def _fatal_mismatches(scene: Scene, join: Join, lineup: Lineup) -> list[Mismatch]:
    """The disagreements that this join cannot bear, the one that it tripped on first."""
    found = list(lineup.mismatches)
    if join.free_axis is not None:
        found = [_with_true_shapes(lineup, each) for each in _beside_free_axis(join, lineup)]
    found = [each for each in found if each.aspect != "dtype" or _dtype_matters(scene, join, each)]
    if join.name in CONVERTS:  # these take lists, arrays and tensors alike
        found = [each for each in found if not _are_both_sequences(each)]
    if join.name in ("lazy_stack", "LazyStackedTensorDict", "maybe_dense_stack"):
        is_of_leaves = values.is_array(join.entries[0])
        found = [each for each in found if is_of_leaves or not each.path]
    tripped = _tripped_key(scene)
    if join.name == "lazy":
        found = [each for each in found if tripped is None or tripped[0] in each.path]
        if tripped is None and not scene.running(*STACKS):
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
        if axis < 0 and root.shape and join.name not in PADS:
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


def fillers(frame: Frame, node: ast.AST) -> list[ast.AST]:
    """The statements that put the entries in the list."""
    appended: list[ast.AST] = [
        call
        for call in ast.walk(frame.ancestry[0])
        if isinstance(call, ast.Call) and syntax.called_name(call) in ("append", "extend")
        if isinstance(call.func, ast.Attribute)
        and ast.unparse(call.func.value) == ast.unparse(node)
    ]
    made = [each for each in origins(frame, node, depth=1) if not is_made_afresh(each.value)]
    return appended[:2] or [*made[:2]]
