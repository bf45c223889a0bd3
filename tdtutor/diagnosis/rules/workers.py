"""Errors from worker processes, which arrive with no frames."""

import re
from collections.abc import Iterator
from typing import Any

from tdtutor.diagnosis import values
from tdtutor.diagnosis.rules.stacking import held_by, mismatch_words, returned_item
from tdtutor.diagnosis.samples import length_of, sample_at
from tdtutor.diagnosis.scene import Frame, Scene
from tdtutor.diagnosis.values import UNKNOWN, is_a, state_of
from tdtutor.diagnosis.wording import code, finding, key_code, keys_code
from tdtutor.layout.describing import lineup_of
from tdtutor.recording.frames import is_user_code
from tdtutor.records import Finding, KeyPath, Mismatch, as_key

_TRACEBACK_ENTRY = re.compile(r'File "(.+)", line \d+, in (\S+)\n(?: {4}(.*))?')
_DATA_LIBRARY = re.compile(r"[\\/](torch|tensordict|numpy|transformers)[\\/]")
_DATA_CALL = re.compile(r"torch\.|np\.|stack|\.view\(|\.reshape\(")
_DEFAULT_COLLATE = re.compile(r"_utils[\\/]collate\.py")
_MOST_SAMPLES = 5_000
_MOST_READ = 256  # from the source of `__getitem__`
_IN_PROCESS = "Run once with `num_workers=0`, and diagnose that error to get the rest."


def loader_worker(scene: Scene) -> Iterator[Finding]:
    """Compares the samples, as far as they can be read without calling `__getitem__`."""
    loader = next(scene.inside("_MultiProcessingDataLoaderIter"), None)
    if loader is None or not is_a(scene.last.owner, "ExceptionWrapper") or not scene.is_data_error:
        return
    entries = _TRACEBACK_ENTRY.findall(state_of(scene.last.owner)["exc_msg"])
    file, function, source = entries[-1]
    if is_user_code(file):
        if source.startswith(("raise ", "assert ")) or not _DATA_CALL.search(source):
            return
    elif not _DATA_LIBRARY.search(file):
        return
    is_collating = any("collate_fn(" in source for _, _, source in entries)
    rows, first = _rows_of_batch(loader)
    dataset = state_of(loader.owner)["_dataset"]
    samples = _samples(dataset, rows) if is_collating else []
    if found := _odd_sample(dataset, samples, first, entries):
        yield found
        return
    own = [entry for entry in entries if is_user_code(entry[0])]
    place = f" at {code(own[-1][2] or own[-1][1])}" if own else ""
    doing = "batching the samples" if is_collating else "loading a sample"
    if first is not None:
        doing += f", in the batch that starts at `dataset[{first}]`"
    cause = f"A `DataLoader` worker failed{place} while {doing}. Its variables stayed in that "
    cause += "process, so the key and the sample are not known here."
    extras = [*_unread_fields(samples), *_uneven_columns(dataset)] if is_collating else ()
    yield finding(cause, _IN_PROCESS, "odd_sample", extras=extras)


def _rows_of_batch(loader: Frame) -> tuple[range, int | None]:
    """The rows to look at, and the first of them if they are those of the failed batch."""
    state = state_of(loader.owner)
    batching = state_of(state["_index_sampler"])
    samplers = map(values.type_name, (state["_index_sampler"], batching.get("sampler")))
    is_in_order = list(samplers) == ["BatchSampler", "SequentialSampler"]
    if not is_in_order or not state.get("_in_order", True):
        return range(_MOST_SAMPLES), None
    first = (state["_rcvd_idx"] - 1) * batching["batch_size"]
    return range(first, first + batching["batch_size"]), first


def _samples(dataset: Any, rows: range) -> list[Any]:
    """As many as can be read to the same extent."""
    samples: list[Any] = []
    rows = range(rows.start, min(rows.stop, length_of(dataset) or rows.stop))
    for row in rows[: _MOST_SAMPLES if type(dataset) in (list, tuple) else _MOST_READ]:
        sample = sample_at(dataset, row)
        if sample is UNKNOWN or (samples and _unread(sample) != _unread(samples[0])):
            break
        samples.append(sample)
    return samples


def _unread(sample: Any) -> list[KeyPath]:
    fields = dict(enumerate(sample)) if type(sample) is tuple else sample
    return [path for path, held in values.walk(fields) if held is UNKNOWN]


def _unread_fields(samples: list[Any]) -> Iterator[str]:
    if samples and type(samples[0]) is dict and (unread := _unread(samples[0])):
        yield f"Suspect {keys_code(unread, 4)}: the other fields agree, as far as they were read."


def _is_fatal(mismatch: Mismatch, entries: list[tuple[str, str, str]]) -> bool:
    """A `collate_fn` of the user's may even out any field, so it must be seen to fail on this."""
    if not _DEFAULT_COLLATE.search(entries[-1][0]):
        names = set(re.findall(r"""["'](\w+)["']""", entries[-1][2]))
        return mismatch.aspect != "dtype" and (not names or not names.isdisjoint(mismatch.path))
    # A worker stacks into a buffer of the first sample's dtype, where one process would promote.
    first = mismatch.actual if mismatch.entry == 0 else mismatch.expected
    return mismatch.aspect != "dtype" or ("float" not in first and "out=" in entries[-1][2])


def _odd_sample(
    dataset: Any, samples: list[Any], first: int | None, entries: list[tuple[str, str, str]]
) -> Finding | None:
    lineup = lineup_of(samples)
    mismatch = next((each for each in lineup.mismatches if _is_fatal(each, entries)), None)
    if mismatch is None:
        return None
    subject = key_code(mismatch.path) if mismatch.path else "the sample"
    if mismatch.path and mismatch.path[0].isdigit():
        subject = f"item {'.'.join(mismatch.path)}"
        if returned := returned_item(dataset, int(mismatch.path[0])):
            subject += f" ({returned})"
    cause = "A `DataLoader` worker could not batch its samples. "
    if first is None:
        cause += f"Among the dataset's first rows, {mismatch_words(subject, mismatch, 'row')}"
    else:
        cause += f"In that batch, {mismatch_words(subject, mismatch)}"
        cause += f" That is `dataset[{first + mismatch.entry}]`."
    fix = f"Make the samples agree, or pad them in a `collate_fn`. {_IN_PROCESS}"
    if mismatch.aspect == "dtype":
        fix = "Give it one dtype in every sample. A worker batches in the first sample's dtype, so "
        fix += "`num_workers=0` only hides this."
    return finding(
        cause,
        fix,
        "odd_sample",
        extras=held_by(dataset, samples[mismatch.entry]),
        key=as_key(mismatch.path),
        entry=None if first is None else mismatch.entry,
        expected=mismatch.expected,
        actual=mismatch.actual,
        picture=None if _unread(samples[0]) else lineup,
    )


def _uneven_columns(dataset: object) -> Iterator[str]:
    """Lists that the dataset keeps, whose items disagree. It may yet even them out."""
    for name, held in state_of(dataset).items():
        if values.holds_arrays(rows := values.first_items(held, _MOST_SAMPLES)):
            for mismatch in lineup_of(rows).mismatches[:1]:
                subject = key_code(mismatch.path) if mismatch.path else "the data"
                words = mismatch_words(subject, mismatch, "row")
                yield f"A lead: in the dataset's {code(name)}, {words}"


def env_worker(scene: Scene) -> Iterator[Finding]:
    """A sub-env or a collector that failed in a process of its own."""
    last = scene.last
    if last.is_user:
        return
    is_lost = scene.raised("EOFError", "BrokenPipeError", "ConnectionResetError")
    is_dead = last.is_raising and "is_alive" in last.code.co_names
    if is_a(last.owner, "AsyncVectorEnv") and last.name == "_raise_if_errors":
        if not scene.raised("ValueError", "RuntimeError", "TypeError", "IndexError"):
            return
        who, rerun = f"Sub-env {last.get('index')} of the `AsyncVectorEnv`", "`SyncVectorEnv`"
    elif (is_lost or is_dead) and any(scene.inside("ParallelEnv")):
        who, rerun = "A worker of the `ParallelEnv`", "`SerialEnv`"
    elif (is_lost or is_dead) and any(scene.inside("MultiCollector")):
        who, rerun = "A worker of the collector", "a plain `Collector`"
    else:
        return
    cause = (
        f"{who} failed in its own process, and its variables stayed there. Its traceback is "
        "printed above. A common cause is an output that does not fit the declared spec."
    )
    fix = f"Run once with {rerun} and diagnose that error, or run `check_env` on one env."
    index = last.get("index")
    yield finding(cause, fix, "env_specs", entry=index if type(index) is int else None)
