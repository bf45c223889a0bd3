"""Batch arithmetic: one size is the configured batch size, the other the rows that arrived."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from tdtutor.diagnosis import syntax, values
from tdtutor.diagnosis.conflicts import shape_in
from tdtutor.diagnosis.costs import is_inert
from tdtutor.diagnosis.operations import running_operation
from tdtutor.diagnosis.provenance import name_of, origins, trail
from tdtutor.diagnosis.rules import batch_sizes, stacking
from tdtutor.diagnosis.rules.operands import (
    conflict_in,
    failed_library_check,
    key_of,
    vanished_operand,
    words_for,
)
from tdtutor.diagnosis.samples import length_of
from tdtutor.diagnosis.scene import Frame, Scene
from tdtutor.diagnosis.values import is_a, shape_of, state_of
from tdtutor.diagnosis.wording import code, count, describe, finding
from tdtutor.records import Finding

_BATCH_SIZE_NAME = re.compile(r"batch|^(bs|bsz|b|mb)(_size)?$|_bs$", re.IGNORECASE)
_ALSO_EXPLAINED_BY = (
    batch_sizes.leaf_against_batch_size,
    batch_sizes.write_into_leaf,
    batch_sizes.batch_axes,
    stacking.unlike_entries,
    failed_library_check,
    vanished_operand,
)


@dataclass(frozen=True, slots=True)
class ShortBatch:
    rows: int
    size: int
    name: str = "the batch size"
    is_last: bool = True
    is_zipped: bool = False  # beside a batch of another size, from another loader


def short_last_batch(scene: Scene) -> Iterator[Finding]:
    """A shape conflict that only a batch with fewer rows than configured brings out."""
    if not scene.is_data_error or scene.running("fetch", "_next_data"):
        return
    short = next(filter(None, map(_short_batch_of_loop, scene.user_frames)), None)
    if short is None and not any(_configured_sizes(scene)):
        return
    conflict = conflict_in(scene)
    if conflict and conflict.aspect in ("shape", "one row"):
        short = short or _short_of_configured(scene, conflict.sizes)
        rows = (short.rows,) if short else ()
        key = key_of(scene, sorted(conflict.operands, key=lambda e: shape_in(e)[:1] != rows))
        fix = conflict.fix if conflict.aspect == "one row" else ""
        inner = Finding(words_for(scene, conflict), fix, key=key)
    elif conflict is None and short:
        found = (each for rule in _ALSO_EXPLAINED_BY for each in rule(scene))
        other = next(found, None) or _squeezed_to_a_number(scene, short)
        other = other or _spread_of_one_row(scene, short)
        if other is None:
            return
        inner = other if other.lesson == "last_batch" else replace(other, fix="")
    else:
        return
    if short is None:
        return
    which = "The last batch" if short.is_last else "This batch"
    cause = f"{which} has {count(short.rows, 'row')}, but {short.name} is {short.size}. "
    cause += inner.cause[0].upper() + inner.cause[1:]
    squeezes = _squeezes(scene) if short.rows == 1 else []
    if inner.fix:
        fix = inner.fix
    elif short.is_zipped:
        fix = "The zipped loaders hold different numbers of rows. Pass `drop_last=True` to each, "
        fix += "or cut both batches to the shorter."
    elif squeezes and str(short.size) not in re.findall(r"\d+", inner.cause):
        fix = f"{code(squeezes[0])} removes the batch axis when it is 1. Remove that `squeeze`, or "
        fix += "name an axis that is never the batch, as in `squeeze(-1)`."
    else:
        fix = "Take the row count from the data, as `x.shape[0]`, not from the batch size. "
        fix += "`drop_last=True` also runs, but discards those rows."
    facts = {
        "key": inner.key,
        "expected": count(short.size, "row"),
        "actual": count(short.rows, "row"),
    }
    yield finding(cause, fix, "last_batch", extras=trail(scene, cause), entry=inner.entry, **facts)


def _squeezes(scene: Scene) -> list[ast.Call]:
    """The `squeeze` calls in the user's source that can reach axis 0."""
    return [
        node
        for tree in scene.user_files
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and syntax.called_name(node) in ("squeeze", "squeeze_")
        if not any(
            ast.unparse(each) in ("-1", "1", "2", "dim=-1", "dim=1")
            for each in [*node.args, *node.keywords]
        )
    ]


def _squeezed_to_a_number(scene: Scene, short: ShortBatch) -> Finding | None:
    """`out.squeeze().tolist()` gives a bare number for one row, which no loop can take."""
    operation = running_operation(scene.last) if scene.last.is_user else None
    if operation is None or short.rows != 1 or not scene.raised("TypeError"):
        return None
    for operand in operation.operands:
        is_scalar = type(operand.value) in (int, float) or shape_of(operand.value) == ()
        if is_scalar and operand.node is not None:
            reads = [operand.node, *origins(scene.last, operand.node)]
            if any("squeeze" in syntax.words_in(read) for read in reads):
                return Finding(
                    f"{code(operand.node)} is {describe(operand.value)}, with no axis.", ""
                )
    return None


def _spread_of_one_row(scene: Scene, short: ShortBatch) -> Finding | None:
    """`std` of one row is NaN, which a distribution or a sampler refuses later."""
    held = [] if scene.last.is_user else filter(values.is_tensor, scene.last.locals.values())
    if not any(is_inert(each) and each.isnan().any() for each in held):
        return None
    for frame in scene.user_frames if short.rows == 1 else ():
        for made in origins(frame, frame.node, depth=4):
            if syntax.words_in(made) & {"std", "var"}:
                fix = "Skip that step for one row, pass `correction=0`, or use `drop_last=True`."
                cause = f"The spread of one row is NaN, in {code(made)}."
                return Finding(cause, fix, "last_batch", key=ast.unparse(made.targets[0]))
    return None


def _short_batch_of_loop(frame: Frame) -> ShortBatch | None:
    for loop in reversed(frame.ancestry):
        if not isinstance(loop, ast.For) or loop.iter in frame.ancestry:
            continue
        held = [frame.value(node) for node in ast.walk(loop.target) if isinstance(node, ast.Name)]
        for node in ast.walk(loop.iter):
            size, total = _batching(frame, node)
            if type(size) is not int or size < 2:
                continue
            if isinstance(node, ast.Call) and syntax.called_name(node) == "range":
                rows = [total - held[0]] if type(held[0]) is int and total else []
            else:
                rows = [count for each in held for count in _row_counts(each)]
            if total is None and rows and 0 < min(rows) < size and size not in rows:
                return ShortBatch(min(rows), size)
            left = total % size if total and total > size else 0
            is_squeezed = left == 1 and size not in rows and "squeeze" in syntax.words_in(loop)
            if left and (left in rows or is_squeezed):
                is_zipped = "zip" in syntax.words_in(loop.iter) and len(set(rows)) > 1
                return ShortBatch(left, size, is_zipped=is_zipped)
    return None


def _batching(frame: Frame, node: ast.AST) -> tuple[Any, int | None]:
    """The batch size and the number of rows, if this expression cuts data into batches."""
    if isinstance(node, ast.Call):
        name, given = syntax.called_name(node), [frame.value(each) for each in node.args]
        keywords = {each.arg: frame.value(each.value) for each in node.keywords}
        if name == "DataLoader":
            size = keywords.get("batch_size", given[1] if len(given) > 1 else None)
            return size, length_of(keywords.get("dataset", given[0] if given else None))
        if name == "range" and len(given) == 3 and type(given[1]) is int:
            return given[2], given[1]
        if name == "split" and isinstance(node.func, ast.Attribute) and given:
            whole = (
                given[0] if len(given) > 1 and shape_of(given[0]) else frame.value(node.func.value)
            )
            return given[1] if whole is given[0] else given[0], length_of(whole)
    loader = (
        frame.value(node) if isinstance(node, ast.Name | ast.Attribute | ast.Subscript) else None
    )
    if is_a(loader, "DataLoader"):
        state = state_of(loader)
        return state_of(state["batch_sampler"]).get("batch_size"), length_of(state["dataset"])
    if is_a(loader, "ReplayBuffer"):
        return state_of(loader).get("_batch_size"), None
    return None, None


def _row_counts(batch: Any) -> list[int]:
    if shape_of(batch) is not None:
        return list((shape_of(batch) or ())[:1])
    parts = values.first_items(batch, 200) or values.children_of(batch).values()
    return [shape[0] for part in parts if (shape := shape_of(part))]


def _configured_sizes(scene: Scene) -> Iterator[tuple[str, int]]:
    """Numbers named like a batch size, that the failing line or its inputs were built from."""
    for frame in scene.user_frames[:2]:
        if frame.node is None:
            named = list(frame.variables.items())
        else:
            reads = [frame.node, *origins(frame, frame.node)]
            nodes = (
                n
                for read in reads
                for n in ast.walk(read)
                if isinstance(n, ast.Name | ast.Attribute)
            )
            named = [(ast.unparse(n), frame.value(n)) for n in nodes if type(frame.value(n)) is int]
        for name, held in named:
            if type(held) is int and _BATCH_SIZE_NAME.search(name.rpartition(".")[2]):
                yield name, held


def _short_of_configured(scene: Scene, sizes: tuple[int, ...]) -> ShortBatch | None:
    for name, size in _configured_sizes(scene):
        if len(sizes) == 2 and max(sizes) == size and 0 < min(sizes) < size:
            return ShortBatch(min(sizes), size, code(name), is_last=False)
    return None


def too_few_pieces(scene: Scene) -> Iterator[Finding]:
    """`chunk(n)` may return fewer than n pieces."""
    if not scene.raised("IndexError", "ValueError"):
        return
    frame = scene.last
    operation = running_operation(frame) if frame.is_user else None
    if operation is None or operation.name not in ("getitem", "unpack"):
        return
    pieces = operation.operand(0)
    made = [pieces.node, *(each.value for each in origins(frame, pieces.node, depth=1))]
    calls = [node for each in made if each for node in ast.walk(each) if isinstance(node, ast.Call)]
    call = next((each for each in calls if syntax.called_name(each) in ("chunk", "split")), None)
    held = values.items_of(pieces.value)
    if call is None or not held or not values.holds_arrays(held):
        return
    name = name_of(scene, pieces.value, pieces.node)
    sizes = [(*(shape_of(piece) or ()), 0)[0] for piece in held]
    cause = f"{name.text} has only {count(len(held), 'piece')}, of {sizes[:8]} rows."
    if operation.name == "unpack":
        cause = f"{name.text} has {count(len(held), 'piece')}, which is not what this line unpacks."
    if syntax.called_name(call) == "chunk":
        cause += f" {code(call)} rounds the size of a piece up, so it can return fewer than asked."
    else:
        cause += f" {code(call)} takes the size of a piece, not the number of pieces."
    fix = "Use `tensor_split`, which returns exactly as many as asked, or loop over the pieces."
    yield finding(cause, fix, "last_batch", key=name.key)


def uneven_split(scene: Scene) -> Iterator[Finding]:
    frame = scene.last
    if frame.name == "random_split" and frame.package == "torch" and frame.is_raising:
        lengths, total = values.sizes_in(frame.get("lengths")), length_of(frame.get("dataset"))
        if lengths and "sum" in frame.guard:
            name = name_of(scene, frame.get("lengths"), fallback="`lengths`")
            cause = f"{name.text} is {list(lengths)}, which adds up to {sum(lengths)}, but the "
            cause += f"dataset has {total} rows." if total else "dataset has another length."
            fix = "Pass fractions, or give the last part whatever rounding leaves over."
            yield finding(cause, fix, "last_batch", key=name.key)
