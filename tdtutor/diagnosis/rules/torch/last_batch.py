"""Batch arithmetic: one size is the configured batch size, the other the rows that arrived."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from tdtutor.adapters.frames import Frame
from tdtutor.adapters.objects import is_a, items_of, sizes_in
from tdtutor.adapters.syntax import assignments_to, called_name, receiver_of, words_in
from tdtutor.adapters.torch import dataset_length, is_loading, loader_batching
from tdtutor.adapters.torchrl import buffer_batch_size
from tdtutor.diagnosis.naming import name_of
from tdtutor.diagnosis.operations import READ, Operation, operations_named
from tdtutor.diagnosis.registry import Priority, later_report, rule
from tdtutor.diagnosis.reports import Report
from tdtutor.diagnosis.scene import Scene
from tdtutor.diagnosis.wording import code, count, source_of
from tdtutor.layout.values import children_of, shape_of
from tdtutor.layout.walking import holds_arrays

_BATCH_SIZE_NAME = re.compile(r"batch|^(bs|bsz|mb)(_size)?$|_bs$", re.IGNORECASE)


class ShortBatch(NamedTuple):
    rows: int
    size: int
    name: str = ""  # the variable that holds the batch size, where no loop over batches is seen
    is_zipped: bool = False  # beside a batch of another size, from another loader


def _short_batches(scene: Scene) -> Iterator[ShortBatch]:
    if is_loading(scene):
        return
    for frame in scene.user_frames:
        for loop in reversed(frame.ancestry):
            if isinstance(loop, ast.For) and loop.iter not in frame.ancestry:
                yield from _short_batch_of_loop(scene, frame, loop)
    for frame in scene.user_frames[:1]:
        nodes = ast.walk(frame.node) if frame.node else ()
        held = {
            source_of(n): scene.read(frame, n)
            for n in nodes
            if isinstance(n, ast.Name | ast.Attribute | ast.Subscript)
        }
        rows = [
            shape[0]
            for each in held.values()
            if type(each) is not tuple and (shape := shape_of(each))
        ]
        for name, size in held.items():
            if type(size) is int and _BATCH_SIZE_NAME.search(name.rpartition(".")[2]):
                yield from (ShortBatch(each, size, code(name)) for each in rows if 0 < each < size)


@rule("last-batch/short", Priority.LAST_BATCH, at=_short_batches)
def short_batch(scene: Scene, short: ShortBatch) -> Report | None:
    """A clash that only a batch with fewer rows than configured brings out.

    Example:
        noise = torch.randn(4, 3)
        for batch in DataLoader(torch.rand(10, 3), batch_size=4):
            batch + noise
    """
    inner = later_report(scene, Priority.LAST_BATCH)
    suspects = inner.suspects if inner else None
    is_one_row = short.rows == 1 and not short.name
    squeezes = _bare_squeezes(scene) if is_one_row else []
    if inner and suspects and _is_about_rows(short, inner):
        fix = "Take the row count from the data, as `x.shape[0]`, not from the batch size. "
        fix += "`drop_last=True` also runs, but discards those rows."
        if short.is_zipped:
            fix = "Check why the zipped loaders hold different numbers of rows: if they belong "
            fix += "together, they are out of step. If not, each needs `drop_last=True`."
    elif inner and suspects and is_one_row and suspects.aspect == "one row":
        fix = inner.fix
    elif squeezes and (
        suspects.aspect == "axes" or _ranks_differ(inner)
        if inner and suspects
        else "not iterable" in scene.message
    ):
        fix = f"Check {code(squeezes[0])}, on line {squeezes[0].lineno}: with one row, a `squeeze` "
        fix += "also removes the batch axis. "
        fix += "Name an axis that is never the batch, or remove the call."
    else:
        return None
    which = (
        f"This batch has {count(short.rows, 'row')}, but {short.name}"
        if short.name
        else f"The last batch has {count(short.rows, 'row')}, but the batch size"
    )
    inner = inner or Report("A bare number stands where a list or an axis is needed.", "")
    cause = f"{which} is {short.size}. {inner.cause[0].upper()}{inner.cause[1:]}"
    return replace(
        inner,
        cause=cause,
        fix=fix,
        expected=count(short.size, "row"),
        actual=count(short.rows, "row"),
        others=(),
    )


def _is_about_rows(short: ShortBatch, inner: Report) -> bool:
    """Whether the sizes that clash stand as the batch size does to the rows that came."""
    sizes, shapes = sorted(inner.suspects.sizes), [shape_of(each) for each in inner.suspects.values]
    if (
        len(sizes) != 2
        or sizes[0] == sizes[1]
        or inner.suspects.aspect not in ("shape", "batch_size")
    ):
        return False
    have_the_rows = all(shape and shape[0] == short.rows for shape in shapes)
    if have_the_rows and len(shapes) > 1 and any(sizes[1] in (shape or ()) for shape in shapes):
        return False  # some other axis is at issue
    return (
        sizes[0] % short.rows == 0
        and sizes[0] * short.size == sizes[1] * short.rows
        and (sizes[0] == short.rows or any(shape and shape[0] == sizes[0] for shape in shapes))
    )


def _ranks_differ(inner: Report | None) -> bool:
    shapes = [shape_of(each) for each in inner.suspects.values] if inner else []
    return len({len(shape) for shape in shapes if shape is not None}) > 1 and () in shapes


def _bare_squeezes(scene: Scene) -> list[ast.Call]:
    """The `squeeze` calls in the user's source that can reach axis 0."""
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
        is_squeezed = left == 1 and size not in rows and "squeeze" in words_in(loop)
        if 0 < left < size and (left in rows or is_squeezed) and (total or size not in rows):
            yield ShortBatch(left, size, is_zipped="zip" in words_in(loop.iter) and size in rows)


def _batching(scene: Scene, frame: Frame, node: ast.AST) -> tuple[Any, int | None]:
    """The batch size and the number of rows, if this expression cuts data into batches."""
    if isinstance(node, ast.Call):
        name, given = (
            called_name(node),
            [*(scene.read(frame, each) for each in node.args), None, None],
        )
        keywords = {each.arg: scene.read(frame, each.value) for each in node.keywords}
        if name == "DataLoader" and keywords.get("drop_last") is not True:
            return keywords.get("batch_size", given[1]), dataset_length(
                keywords.get("dataset", given[0])
            )
        if name == "range" and len(node.args) == 3 and given[0] == 0 and type(given[1]) is int:
            return given[2], given[1]
        if name == "split":
            whole, size = (
                given[:2]
                if shape_of(given[0])
                else (scene.read(frame, receiver_of(node)), given[0])
            )
            return size, (shape_of(whole) or [None])[0]
        return None, None
    source = scene.read(frame, node)
    if is_a(source, "DataLoader"):
        size, dataset = loader_batching(source)
        return size, dataset_length(dataset)
    return buffer_batch_size(source) if is_a(source, "ReplayBuffer") else None, None


def _row_counts(batch: Any) -> list[int]:
    parts = (
        [batch]
        if shape_of(batch) is not None
        else items_of(batch, 200) or children_of(batch).values()
    )
    return [shape[0] for part in parts if (shape := shape_of(part))]


@rule(
    "last-batch/uneven-pieces",
    Priority.LAST_BATCH,
    at=operations_named(READ, "unpack", "random_split"),
)
def uneven_pieces(scene: Scene, operation: Operation) -> Report | None:
    """Rows that do not divide as asked: `chunk` gives fewer pieces, or a split does not add up.

    Example:
        pieces = torch.rand(20).chunk(6)
        pieces[5]
    """
    pieces = operation.operand(0, "dataset")
    if operation.name == "random_split":
        lengths, total = operation.operand(1, "lengths"), dataset_length(pieces.value)
        if (
            not (sizes := sizes_in(lengths.value))
            or sum(sizes) == total
            or "Sum" not in scene.message
        ):
            return None
        name = name_of(scene, lengths.value, lengths.node, "`lengths`")
        cause = f"{name.text} is {list(sizes)}, which adds up to {sum(sizes)}, but the dataset has "
        cause += f"{total} rows." if total else "another length."
        return Report(
            cause,
            "Check how the lengths are rounded. Fractions that add up to 1 lose no row.",
            name.key,
        )
    made = [
        each.value
        for each in assignments_to(operation.frame.ancestry, getattr(pieces.node, "id", ""))
    ]
    calls, held = {called_name(each) for each in made}, items_of(pieces.value)
    if (
        calls not in ({"chunk"}, {"split"})
        or not held
        or not holds_arrays(held)
        or not scene.raised("IndexError", "ValueError")
    ):
        return None
    name, sizes = (
        name_of(scene, pieces.value, pieces.node),
        [(shape_of(each) or [0])[0] for each in held[:8]],
    )
    cause = f"{name.text} has {count(len(held), 'piece')}, of {sizes} rows, and this line counts "
    cause += f"on another number. {code(made[0])} "
    if calls == {"chunk"}:
        cause += "rounds the size of a piece up, so it can return fewer than asked."
    else:
        cause += "takes the size of a piece, not the number of pieces."
    fix = "Check how many pieces you need. `tensor_split(n)` always returns n."
    return Report(cause, fix, name.key)
