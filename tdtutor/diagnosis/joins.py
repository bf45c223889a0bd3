"""The stacks, concatenations and collations under way, and how their entries disagree."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from tdtutor.adapters import tensordict
from tdtutor.adapters.objects import UNKNOWN, items_of
from tdtutor.diagnosis.naming import key_holding
from tdtutor.diagnosis.operations import Operation, operations
from tdtutor.diagnosis.scene import Scene
from tdtutor.layout.describing import lineup_of
from tdtutor.layout.mismatches import find_mismatches
from tdtutor.layout.values import is_array, shape_of
from tdtutor.layout.walking import lookup
from tdtutor.records import RAGGED_AXIS, KeyPath, Lineup, Mismatch, Node
from tdtutor.render.plain import shape_text

CONCATENATES = ("cat", "concat", "concatenate", "hstack", "vstack", "column_stack")
PADS = ("pad_sequence", "pack_sequence")
COLLATES = ("default_collate", "collate")
STACKS = ("stack", *tensordict.JOINS)
CONVERTS: tuple[str, ...] = ("tensor", "as_tensor", "from_numpy", "array", "asarray", "Tensor")
CONVERTS += ("FloatTensor", "LongTensor", "LazyStackedTensorDict", "nested_tensor")
_JOINS = frozenset((*CONCATENATES, *PADS, *COLLATES, *STACKS, *CONVERTS))
_MOST_COMPARED_WHOLE = 256


@dataclass(frozen=True, slots=True, eq=False)
class Join:
    """Entries on their way to becoming one batch. A lazy stack that is read is named "lazy"."""

    name: str
    entries: list[Any]
    held: Any  # the list itself
    free_axis: int | None = None  # where the entries may differ
    node: ast.AST | None = None  # the user's expression for the list
    path: KeyPath = ()  # where the entries sit in something larger
    package: str = ""
    shapes_only: bool = False  # the entries are gone, and these have their shapes


@dataclass(frozen=True, slots=True, eq=False)
class Disagreement:
    join: Join
    lineup: Lineup
    mismatches: list[Mismatch]  # those that the join cannot bear, the one it tripped on first

    def leaves(self, mismatch: Mismatch) -> tuple[Any, Any]:
        """The odd value, and a usual one."""
        odd, usual = (self.join.entries[at] for at in (mismatch.entry, mismatch.reference))
        return lookup(odd, mismatch.path), lookup(usual, mismatch.path)


def joins(scene: Scene) -> list[Join]:
    """Outermost first, since the whole entries give the full key path."""
    return scene.once(_all_joins)


def _all_joins(scene: Scene) -> list[Join]:
    found: dict[int, Join] = {}
    for operation in reversed(operations(scene)):
        for join in _joins_in(scene, operation):
            found.setdefault(id(join.held), join)
    return list(found.values())


def _joins_in(scene: Scene, operation: Operation) -> Iterator[Join]:
    name, owner = operation.name.strip("_"), operation.frame.owner
    if operation.frame.package == "tensordict" and (members := tensordict.lazy_members(owner)):
        yield Join("lazy", members, owner, path=key_holding(scene, owner))
    given = (*operation.operands, *operation.keywords.values()) if name in _JOINS else ()
    for listed in [each for each in given if items_of(each.value) is not None][:1]:
        entries = items_of(listed.value) or []
        if is_gone := id(UNKNOWN) in map(id, entries):
            entries = items_of(listed.like) or entries
        if not is_gone or id(UNKNOWN) not in map(id, entries):
            axis = _free_axis(name, operation, entries)
            yield Join(
                name, entries, listed.value, axis, listed.node, (), operation.package, is_gone
            )


def _free_axis(name: str, operation: Operation, entries: list[Any]) -> int | None:
    if name in ("hstack", "column_stack"):
        return int(any(len(shape_of(entry) or ()) > 1 for entry in entries))
    if name not in CONCATENATES and name not in PADS:
        return None
    by_role = {each.role: each for each in operation.operands if each.node is None}
    axis = by_role.get("pad_dim") or operation.operand(
        99 if name in PADS else 1, "dim", "axis", "pad_dim"
    )
    return axis.value if type(axis.value) is int else 0


def disagreement(scene: Scene) -> Disagreement | None:
    """The outermost join whose entries disagree in a way that it cannot bear."""
    return scene.once(_first_disagreement)


def _first_disagreement(scene: Scene) -> Disagreement | None:
    tripped = next((path[-1] for path in tensordict.keys_in_hand(scene)), None)
    for join in joins(scene):
        # Of many entries, the key in hand is compared first.
        for only in (
            [tripped, None] if tripped and len(join.entries) > _MOST_COMPARED_WHOLE else [None]
        ):
            lineup = lineup_of(join.entries, only=only)
            fatal = _fatal(scene, join, lineup, tripped)
            if fatal and (only is None or all(only in each.path for each in lineup.mismatches)):
                return Disagreement(join, lineup, fatal)
    return None


def _fatal(scene: Scene, join: Join, lineup: Lineup, tripped: str | None) -> list[Mismatch]:
    found = list(lineup.mismatches) if join.free_axis is None else _beside_free_axis(join, lineup)
    found = [each for each in found if _matters(scene, join, each, tripped)]
    found.sort(key=lambda each: each.path[-1:] != (tripped,))
    # Children repeat what their container gets wrong.
    roots = {each.path for each in found if each.aspect in ("batch_size", "kind")}
    first: dict[KeyPath, Mismatch] = {}
    for each in found:
        if not any(each.path[:depth] in roots for depth in range(len(each.path))):
            first.setdefault(each.path, each)
    return list(first.values())


def _matters(scene: Scene, join: Join, mismatch: Mismatch, tripped: str | None) -> bool:
    pair = {mismatch.actual, mismatch.expected}
    if join.shapes_only:
        return mismatch.aspect == "shape"
    if mismatch.aspect == "dtype":  # stacking promotes numbers, unless it writes into a buffer
        is_text = any(dtype.startswith(("<U", "object")) for dtype in pair)
        is_fixed = join.name in ("stack_onto", "nested_tensor") or tensordict.has_output_buffer(
            scene
        )
        if not is_text and not is_fixed:
            return False
    if join.name in CONVERTS and mismatch.aspect == "kind":  # these take lists and arrays alike
        return not (pair <= {"int", "float", "bool"} or pair <= {"a list", "a numpy array"})
    if join.name in ("lazy_stack", "LazyStackedTensorDict", "maybe_dense_stack"):
        return is_array(join.entries[0]) or not mismatch.path
    if join.name == "lazy":
        is_stacking = any(each.name.strip("_") in STACKS for each in operations(scene))
        return is_stacking if tripped is None else tripped in mismatch.path
    return True


def _beside_free_axis(join: Join, lineup: Lineup) -> list[Mismatch]:
    """The mismatches that remain when the free axis is ignored, with the true shapes put back."""
    columns = []
    shapes: dict[Any, Any] = {}
    for column in lineup.columns:
        axis, nodes = join.free_axis or 0, column.layout.nodes
        if axis < 0 and nodes[0].shape and join.name not in PADS:
            axis += len(nodes[0].shape)
        shapes |= {(column.entries[0], node.path): node.shape or () for node in nodes}
        masked = tuple(_masked(node, axis) for node in nodes)
        columns.append(replace(column, layout=replace(column.layout, nodes=masked)))
    found = list(find_mismatches(columns))
    for at, each in enumerate(found):
        if each.aspect in ("shape", "batch_size"):
            odd, usual = (shape_text(shapes[n, each.path]) for n in (each.entry, each.reference))
            found[at] = replace(each, actual=odd, expected=usual)
    return found


def _masked(node: Node, axis: int) -> Node:
    if node.shape is None or not -len(node.shape) <= axis < len(node.shape):
        return node
    shape = list(node.shape)
    shape[axis] = RAGGED_AXIS
    return replace(node, shape=tuple(shape))
