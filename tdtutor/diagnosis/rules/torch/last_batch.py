"""Batch arithmetic: one size is the configured batch size, the other the rows that arrived."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

from tdtutor.adapters.frames import Frame
from tdtutor.adapters.objects import UNKNOWN, is_a, items_of, sizes_in
from tdtutor.adapters.syntax import assignments_to, called_name, calls_in, receiver_of
from tdtutor.adapters.torch import dataset_length, is_loading, loader_batching
from tdtutor.adapters.torchrl import buffer_batch_size
from tdtutor.diagnosis.conflicts import (
    Conflict,
    NumelConflict,
    ShapeConflict,
    TypeConflict,
    any_shape,
)
from tdtutor.diagnosis.explanations import Explanation
from tdtutor.diagnosis.naming import name_of
from tdtutor.diagnosis.operations import READ, Operand, Operation, operations_named
from tdtutor.diagnosis.registry import Priority, later_explanation, rule
from tdtutor.diagnosis.scene import Scene
from tdtutor.diagnosis.wording import code, count, source_of
from tdtutor.layout.values import children_of, shape_of
from tdtutor.layout.walking import holds_arrays

_ROWS_FROM_DATA = (
    "Take the row count from the data, as `x.shape[0]`, not from the batch size. "
    "`drop_last=True` also runs, but discards those rows."
)
_HABITS = {
    "chunk": "rounds the size of a piece up, so it can return fewer than asked",
    "split": "takes the size of a piece, not the number of pieces",
}
_OUT_OF_STEP = (
    "Check why the zipped loaders hold different numbers of rows: if they belong together, they "
    "are out of step. If not, each needs `drop_last=True`."
)


class ShortBatch(NamedTuple):
    rows: int
    size: int
    is_zipped: bool = False  # beside a batch of another size, from another loader


def _short_batches(scene: Scene) -> Iterator[ShortBatch]:
    if is_loading(scene):
        return
    for frame in scene.user_frames:
        for loop in reversed(frame.ancestry):
            if isinstance(loop, ast.For) and loop.iter not in frame.ancestry:
                yield from _short_batch_of_loop(scene, frame, loop)


@rule("last-batch/short", Priority.LAST_BATCH, at=_short_batches)
def short_batch(scene: Scene, short: ShortBatch) -> Explanation | None:
    """A clash that only a batch with fewer rows than configured brings out.

    Example:
        noise = torch.randn(4, 3)
        for batch in DataLoader(torch.rand(10, 3), batch_size=4):
            batch + noise
    """
    inner = later_explanation(scene, Priority.LAST_BATCH)
    if inner is None and "not iterable" in scene.message:  # as `out.squeeze().tolist()` is
        inner = Explanation(
            "A bare number stands where a list is needed.",
            "",
            conflicts=[ShapeConflict(UNKNOWN, (), any_shape(1))],
        )
    if inner is None or not (fix := _fix(scene, short, inner)):
        return None
    rows, size = count(short.rows, "row"), count(short.size, "row")
    cause = f"The last batch has {rows}, but the batch size is {short.size}. "
    cause += f"{inner.cause[0].upper()}{inner.cause[1:]}"
    return replace(inner, cause=cause, fix=fix, expected=size, actual=rows, others=())


def _fix(scene: Scene, short: ShortBatch, inner: Explanation) -> str:
    """Empty if the short batch does not explain what the later rule found."""
    if _is_about_rows(short, inner.conflicts):
        return _OUT_OF_STEP if short.is_zipped else _ROWS_FROM_DATA
    if short.rows > 1:
        return ""
    if any(operations_named("batch_norm")(scene)):
        return inner.fix
    shapes = [each for each in inner.conflicts if isinstance(each, ShapeConflict)]
    has_lost_dim = any(each.missing_dims > 0 or not each.actual for each in shapes)
    for call in _bare_squeezes(scene) if has_lost_dim else ():
        fix = f"Check {code(call)}, on line {call.lineno}: with one row, a `squeeze` also removes "
        return fix + "the batch dim. Name a dim that is never the batch, or remove the call."
    return ""


def _is_about_rows(short: ShortBatch, conflicts: Sequence[Conflict]) -> bool:
    """Whether the sizes that differ stand as the batch size does to the rows that came."""
    sized = [each for each in conflicts if isinstance(each, ShapeConflict | NumelConflict)]
    leading = [each.actual[:1] for each in sized]
    if leading.count((short.rows,)) == len(sized) > 1 and not any(
        each.missing_dims for each in sized if isinstance(each, ShapeConflict)
    ):
        return False  # they agree on the rows, so some other dim is at issue
    for each in sized:
        if isinstance(each, NumelConflict):
            is_fixed = each.target[:1] == (short.size,) and each.actual[:1] == (short.rows,)
            if is_fixed or prod(each.actual) * short.size == prod(each.target) * short.rows:
                return True
            continue
        for less, more in (sorted((each.actual[dim], size)) for dim, size in each.dims.items()):
            is_in_proportion = less % short.rows == 0 and less * short.size == more * short.rows
            if is_in_proportion and (less == short.rows or (less,) in leading):
                return True
    return False


def _bare_squeezes(scene: Scene) -> list[ast.Call]:
    """The `squeeze` calls in the user's source that can reach dim 0."""
    return [
        node
        for tree in scene.user_files
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and called_name(node) in ("squeeze", "squeeze_")
        if all(source_of(each) in ("0", "dim=0") for each in [*node.args, *node.keywords])
        if any(
            f.code.co_firstlineno <= node.lineno <= max(n for *_, n in f.code.co_lines() if n)
            for f in scene.user_frames
        )
    ]


def _short_batch_of_loop(scene: Scene, frame: Frame, loop: ast.For) -> Iterator[ShortBatch]:
    held = [scene.read(frame, node) for node in ast.walk(loop.target) if isinstance(node, ast.Name)]
    rows = [rows for each in held for rows in _row_counts(each)]
    for node in ast.walk(loop.iter):
        size, total = _batching(scene, frame, node)
        if type(size) is not int or size < 2:
            continue
        if called_name(node) == "range" and total:
            rows = [total - start for start in held[-1:] if type(start) is int]
        left = min(rows, default=0) if total is None else total % size if total > size else 0
        is_squeezed = left == 1 and size not in rows and "squeeze" in calls_in(loop)
        if 0 < left < size and (left in rows or is_squeezed) and (total or size not in rows):
            yield ShortBatch(left, size, is_zipped="zip" in calls_in(loop.iter) and size in rows)


def _batching(scene: Scene, frame: Frame, node: ast.AST) -> tuple[Any, int | None]:
    """The batch size and the number of rows, if this expression cuts data into batches."""
    source, name = scene.read(frame, node), called_name(node)
    if is_a(source, "DataLoader"):
        size, dataset = loader_batching(source)
        return size, dataset_length(dataset)
    if not isinstance(node, ast.Call):
        return buffer_batch_size(source) if is_a(source, "ReplayBuffer") else None, None
    first, second, third, *_ = *(scene.read(frame, each) for each in node.args), None, None, None
    keywords = {each.arg: scene.read(frame, each.value) for each in node.keywords}
    if name == "DataLoader" and keywords.get("drop_last") is not True:
        return keywords.get("batch_size", second), dataset_length(keywords.get("dataset", first))
    if name == "range" and sizes_in([first, second]) and first == 0:
        return third, second
    if name == "split" and not shape_of(first):
        first, second = scene.read(frame, receiver_of(node)), first
    return (second, dataset_length(first)) if name == "split" else (None, None)


def _row_counts(batch: Any) -> list[int]:
    parts = items_of(batch, 200) or children_of(batch).values()
    return [
        shape[0] for part in ([batch] if shape_of(batch) else parts) if (shape := shape_of(part))
    ]


@rule(
    "last-batch/uneven-pieces",
    Priority.LAST_BATCH,
    at=operations_named(READ, "unpack", "random_split"),
)
def uneven_pieces(scene: Scene, operation: Operation) -> Explanation | None:
    """Rows that do not divide as asked: `chunk` gives fewer pieces, or a split does not add up.

    Example:
        pieces = torch.rand(20).chunk(6)
        pieces[5]
    """
    pieces = operation.operand(0, "dataset")
    if operation.name == "random_split":
        return _split_lengths(scene, operation.operand(1, "lengths"), dataset_length(pieces.value))
    made = assignments_to(operation.frame.ancestry, getattr(pieces.node, "id", ""))
    habit = _HABITS.get(called_name(made[0].value)) if len(made) == 1 else None
    held = items_of(pieces.value) or []
    if not habit or not holds_arrays(held) or not scene.raised("IndexError", "ValueError"):
        return None
    name, rows = name_of(scene, pieces.value, pieces.node), _row_counts(held[:8])
    cause = f"{name.text} has {count(len(held), 'piece')}, of {rows} rows, and this line counts "
    cause += f"on another number. {code(made[0].value)} {habit}."
    return Explanation(
        cause,
        "Check how many pieces you need. `tensor_split(n)` always returns n.",
        name.key,
        conflicts=[TypeConflict(pieces.value, syntax=pieces.node)],
    )


def _split_lengths(scene: Scene, lengths: Operand, total: int | None) -> Explanation | None:
    sizes, name = sizes_in(lengths.value), name_of(scene, lengths.value, lengths.node, "`lengths`")
    if not sizes or sum(sizes) == total or "Sum" not in scene.message:
        return None
    cause = f"{name.text} is {list(sizes)}, which adds up to {sum(sizes)}, but the dataset has "
    cause += f"{total} rows." if total else "another length."
    fix = "Check how the lengths are rounded. Fractions that add up to 1 lose no row."
    return Explanation(cause, fix, name.key)
