"""Entries that agree, yet cannot be batched; and errors that come back from a loader's worker."""

import ast
import re

from tdtutor.adapters.objects import UNKNOWN, is_a, items_of
from tdtutor.adapters.tensordict import is_tensordict
from tdtutor.adapters.torch import (
    WorkerFailure,
    arrays_being_collated,
    is_default_collate,
    loader_worker_failures,
    refused_by_collate,
)
from tdtutor.diagnosis.conflicts import (
    BatchSizeConflict,
    CallConflict,
    ShapeConflict,
    TypeConflict,
    any_shape,
)
from tdtutor.diagnosis.explanations import Explanation
from tdtutor.diagnosis.joins import COLLATES, CONCATENATES, CONVERTS, Join, disagreement, joins
from tdtutor.diagnosis.naming import attributes_of, name_of
from tdtutor.diagnosis.registry import Priority, rule
from tdtutor.diagnosis.rules.torch.kinds import numpy_obstacle
from tdtutor.diagnosis.scene import Scene
from tdtutor.diagnosis.wording import code, describe, field_words, keys_code, mismatch_words
from tdtutor.layout.describing import lineup_of
from tdtutor.layout.values import is_tensor, shape_of
from tdtutor.layout.walking import holds_arrays, leaves_of, walk
from tdtutor.records import KeyPath, Mismatch
from tdtutor.trace.frames import is_user_code
from tdtutor.trace.source import statement_at

_DATA_LIBRARY = re.compile(r"[\\/](torch|tensordict|numpy|transformers)[\\/]")
_ABOUT_DATA = re.compile(r"tensor|array|shape|\bsize|\bdim|dtype|sequence of length", re.IGNORECASE)
_MOST_SAMPLES = 5_000


@rule("last-batch/empty", Priority.ENTRIES, at=lambda scene: joins(scene)[:1])
def empty_batch(scene: Scene, join: Join) -> Explanation | None:
    """A list with nothing in it to stack or collate.

    Example:
        kept = [row for row in torch.rand(4, 2) if row.sum() > 5]
        torch.stack(kept)
    """
    if join.entries or join.name in CONVERTS:
        return None
    name = name_of(scene, join.held, join.node, "the list")
    fix = "Find why nothing is left. If a filter may empty a batch, filter before batching."
    return Explanation(
        f"{name.text} is empty, so {code(join.name)} has nothing to join.",
        fix,
        name.key,
        conflicts=[TypeConflict(join.held, syntax=join.node)],
    )


@rule(
    "sample/uncollatable",
    Priority.DECLARATION,
    at=lambda scene: (j for j in joins(scene)[:1] if j.name in COLLATES),
)
def uncollatable(scene: Scene, join: Join) -> Explanation | None:
    """A field of a type that the default collate function cannot batch.

    Example:
        samples = [{"pixels": torch.rand(2), "caption": None} for _ in range(4)]
        next(iter(DataLoader(samples, batch_size=4)))
    """
    refused = refused_by_collate(scene)
    if refused is not UNKNOWN and join.entries:
        path = _path_to(join.entries[0], refused)
        cause = f"{field_words(path) or 'each sample'} is {describe(refused)}, which the default "
        cause += "collate function cannot batch."
        fix = "Check what the dataset should return there: tensors, arrays, numbers and strings "
        fix += "are batched, and anything else needs a `collate_fn`."
        return Explanation(cause, fix, path, conflicts=[TypeConflict(refused)])
    for at, (sample, array) in enumerate(
        zip(join.entries, arrays_being_collated(scene), strict=False)
    ):
        if obstacle := numpy_obstacle(array):
            path = _path_to(sample, array)
            return Explanation(
                f"In entry {at}, {field_words(path) or 'the sample'} {obstacle[0]}",
                obstacle[1],
                path,
                at,
                conflicts=[TypeConflict(array)],
            )
    return None


def _path_to(sample: object, value: object) -> KeyPath:
    return next((path for path, held in walk(sample, sequences=True) if held is value), ())


@rule("batch-size/unjoinable", Priority.CONTAINER, at=joins)
def unjoinable(scene: Scene, join: Join) -> Explanation | None:
    """Entries of a type, or with too few dims, for the function that joins them.

    Example:
        losses = [torch.rand(()) for _ in range(3)]
        torch.cat(losses)
    """
    if not join.entries or join.shapes_only or disagreement(scene):
        return None
    first, name = join.entries[0], name_of(scene, join.held, join.node, "the list")
    is_torch = scene.last.is_user and join.package == "torch"
    is_tensor_like = is_tensor(first) or is_tensordict(first)
    if join.name in CONCATENATES and shape_of(first) == ():
        axes = "batch dims" if is_tensordict(first) else "dims"
        cause = f"The entries of {name.text} have no {axes}, so there is none to join along."
        fix = "Check whether each is one row, which `torch.stack` joins, or has lost its dim."
        if is_tensordict(first):
            fix = "Check the `batch_size` that each is built with. Single rows need `torch.stack`."
            return Explanation(cause, fix, name.key, conflicts=[BatchSizeConflict(first)])
        own = ShapeConflict(first, (), any_shape(1))
        return Explanation(cause, fix, name.key, conflicts=[own, CallConflict()])
    elif (
        join.name in CONVERTS
        and is_torch
        and is_tensor(first)
        and shape_of(first)
        and "scalar" in scene.message
    ):
        cause = f"{name.text} holds tensors ({describe(first)}), and {code(join.name)} takes only "
        cause += "numbers."
        fix = "Use `torch.stack`."
    elif is_torch and (
        is_a(first, "dict") and holds_arrays(first) if join.name in CONVERTS else not is_tensor_like
    ):
        cause = f"{code(join.name)} takes tensors, but {name.text} holds {describe(first)}."
        cause += f" Its keys are {keys_code(leaves_of(first))}." if leaves_of(first) else ""
        fix = "Find where the entries are made, and make tensors or TensorDicts there."
    else:
        return None
    return Explanation(cause, fix, name.key, conflicts=[TypeConflict(first, syntax=join.node)])


@rule("sample/worker-collation", Priority.WORKER, at=loader_worker_failures)
def worker_collation(scene: Scene, failure: WorkerFailure) -> Explanation | None:
    """A `DataLoader` worker could not batch its samples. A plain list of them is compared here.

    Example:
        samples = [{"scan": torch.zeros(size)} for size in (2, 2, 3, 2)]
        list(DataLoader(samples, 4, num_workers=1, multiprocessing_context="fork"))
    """
    if not failure.is_collating or not _is_about_data(failure):
        return None
    rows = failure.rows or range(_MOST_SAMPLES)
    samples = (
        failure.dataset[rows.start : rows.stop] if type(failure.dataset) in (list, tuple) else []
    )
    lineup = lineup_of(samples)
    mismatch = next((each for each in lineup.mismatches if _is_fatal(each, failure)), None)
    if mismatch is None:
        return _lost_in_worker(failure, "batching the samples")
    subject, cause = (
        field_words(mismatch.path) or "the sample",
        "A `DataLoader` worker could not batch its samples. ",
    )
    if failure.rows:
        cause += f"In that batch, {mismatch_words(subject, mismatch)} That is "
        cause += f"`dataset[{rows[mismatch.entry]}]`."
    else:
        cause += f"Among the dataset's first rows, {mismatch_words(subject, mismatch, 'row')}"
    fix = "Find the code that made that sample, and why it differs."
    if mismatch.aspect == "dtype":
        fix += " A worker batches in the first sample's dtype, so `num_workers=0` only hides this."
    entry = mismatch.entry if failure.rows else None
    return Explanation(cause, fix, mismatch.path, entry, mismatch.expected, mismatch.actual, lineup)


@rule("worker/loader", Priority.WORKER, at=loader_worker_failures)
def worker_loading(scene: Scene, failure: WorkerFailure) -> Explanation | None:
    """A tensor operation failed in a `DataLoader` worker, while it loaded a sample.

    Example:
        class Clips(torch.utils.data.Dataset):
            def __getitem__(self, row):
                return torch.zeros(5).view(2, 3)

        list(DataLoader(Clips(), sampler=[0], num_workers=1, multiprocessing_context="fork"))
    """
    is_loading = not failure.is_collating and _is_about_data(failure)
    return _lost_in_worker(failure, "loading a sample") if is_loading else None


def _is_about_data(failure: WorkerFailure) -> bool:
    file = failure.entries[-1].file
    if is_user_code(file):
        statement = statement_at(file, failure.entries[-1].number)
        return not isinstance(statement, ast.Raise | ast.Assert) and bool(
            _ABOUT_DATA.search(failure.message)
        )
    return bool(_DATA_LIBRARY.search(file))


def _is_fatal(mismatch: Mismatch, failure: WorkerFailure) -> bool:
    """A `collate_fn` of the user's may even out any field, so it must be seen to fail on this."""
    file, number, function, _ = failure.entries[-1]
    if not is_default_collate(file):
        parts = ast.walk(statement_at(file, number) or ast.Pass())
        names = {e.value for e in parts if isinstance(e, ast.Constant) and type(e.value) is str}
        return mismatch.aspect != "dtype" and (not names or not names.isdisjoint(mismatch.path))
    # A worker stacks into a buffer of the first sample's dtype, where one process would promote.
    first = mismatch.actual if mismatch.entry == 0 else mismatch.expected
    return mismatch.aspect != "dtype" or ("float" not in first and function == "collate_tensor_fn")


def _lost_in_worker(failure: WorkerFailure, doing: str) -> Explanation:
    own = [
        source or function for file, _, function, source in failure.entries if is_user_code(file)
    ]
    cause = f"A `DataLoader` worker failed{f' at {code(own[-1])}' if own else ''} while {doing}"
    cause += (
        f", in the batch that starts at `dataset[{failure.rows.start}]`." if failure.rows else "."
    )
    cause += " Its variables stayed in that process."
    details = []
    for name, held in attributes_of(failure.dataset).items() if failure.is_collating else ():
        rows = items_of(held, _MOST_SAMPLES) or []
        for mismatch in lineup_of(rows).mismatches[:1] if holds_arrays(rows) else ():
            words = mismatch_words(field_words(mismatch.path) or "the data", mismatch, "row")
            details.append(f"In the dataset's {code(name)}, {words}")
    fix = "Find the sample by running once under `watch()`, or with `num_workers=0`."
    return Explanation(cause, fix, details=details)
