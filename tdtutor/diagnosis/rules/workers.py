"""Errors from worker processes, which arrive with no frames."""

import re
from collections.abc import Iterator
from typing import Any

from tdtutor.diagnosis import values
from tdtutor.diagnosis.frames import is_user_code
from tdtutor.diagnosis.rules.stacking import mismatch_words
from tdtutor.diagnosis.scene import Frame, Scene
from tdtutor.diagnosis.values import is_a, items_of, state_of
from tdtutor.diagnosis.wording import code, finding, key_code
from tdtutor.layouts import lineup_of
from tdtutor.records import Finding, as_key

_TRACEBACK_ENTRY = re.compile(r'File "(.+)", line \d+, in (\S+)\n(?: {4}(.*))?')
_DATA_LIBRARY = re.compile(r"[\\/](torch|tensordict|numpy|transformers)[\\/]")
_DATA_CALL = re.compile(r"torch\.|np\.|stack|\.view\(|\.reshape\(")
_MOST_SAMPLES = 20_000
_IN_PROCESS = "Run once with `num_workers=0`, and diagnose that error to get the rest."


def loader_worker(scene: Scene) -> Iterator[Finding]:
    """Compares the samples where the dataset is a plain list; `__getitem__` is never called."""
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
    if is_collating and (found := _odd_sample(loader)):
        yield found
        return
    own = [entry for entry in entries if is_user_code(entry[0])]
    place = f" at {code(own[-1][2] or own[-1][1])}" if own else ""
    doing = "batching the samples" if is_collating else "loading a sample"
    cause = f"A `DataLoader` worker failed{place} while {doing}. Its variables stayed in that "
    cause += "process, so the key and the sample are not known here."
    extras = _uneven_columns(state_of(loader.owner)["_dataset"]) if is_collating else ()
    yield finding(cause, _IN_PROCESS, "odd_sample", extras=extras)


def _samples(dataset: Any) -> list[Any] | None:
    if values.type_name(dataset) == "Subset" and values.package_of(type(dataset)) == "torch":
        whole, rows = _samples(state_of(dataset)["dataset"]), state_of(dataset)["indices"]
        return [whole[row] for row in rows] if whole and type(rows) in (list, range) else None
    return list(dataset) if type(dataset) in (list, tuple) else None


def _odd_sample(loader: Frame) -> Finding | None:
    state = state_of(loader.owner)
    samples = _samples(state["_dataset"])
    if samples is None:
        return None
    batching = state_of(state["_index_sampler"])
    is_in_order = values.type_name(batching.get("sampler")) == "SequentialSampler"
    is_in_order = is_in_order and state.get("_in_order", True)
    start = (state["_rcvd_idx"] - 1) * batching["batch_size"] if is_in_order else 0
    lineup = lineup_of(
        samples[start : start + batching["batch_size"] if is_in_order else _MOST_SAMPLES]
    )
    mismatch = next((each for each in lineup.mismatches if each.aspect != "dtype"), None)
    if mismatch is None:
        return None
    subject = key_code(mismatch.path) if mismatch.path else "the sample"
    cause = "A `DataLoader` worker could not batch its samples. "
    if is_in_order:
        cause += f"In that batch, {mismatch_words(subject, mismatch)}"
        cause += f" That is `dataset[{start + mismatch.entry}]`."
    else:
        cause += f"In the dataset, {mismatch_words(subject, mismatch, 'row')}"
    return finding(
        cause,
        f"Make the samples agree, or pad them in a `collate_fn`. {_IN_PROCESS}",
        "odd_sample",
        key=as_key(mismatch.path),
        entry=mismatch.entry if is_in_order else None,
        expected=mismatch.expected,
        actual=mismatch.actual,
        picture=lineup,
    )


def _uneven_columns(dataset: object) -> Iterator[str]:
    """Lists that the dataset keeps, whose items disagree. It may yet even them out."""
    for name, held in state_of(dataset).items():
        if items_of(held) and values.holds_arrays(held):
            for mismatch in lineup_of((items_of(held) or [])[:_MOST_SAMPLES]).mismatches[:1]:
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
