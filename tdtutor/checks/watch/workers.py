"""Watch DataLoader, env and collector workers too. A worker that fails diagnoses its own error.

It leaves its findings in a private folder, where `diagnose` in the main process reads them.
"""

import linecache
import os
import pickle
import shutil
import sys
import tempfile
import time
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from tdtutor.diagnosis import diagnose
from tdtutor.diagnosis.origins.evidence import Evidence, ranked, with_lines
from tdtutor.diagnosis.origins.python_values import returns
from tdtutor.diagnosis.origins.workers import WorkerFindings
from tdtutor.records import Finding, SourceLine
from tdtutor.trace.data_sources import methods_behind
from tdtutor.trace.frames import is_user_code, texts_of, traceback_entries, user_line
from tdtutor.trace.graph import DataSource, Graph
from tdtutor.trace.patches import Patch
from tdtutor.trace.recorder import Recorder
from tdtutor.trace.source import line_of, statement_at

_KINDS = {
    "torch.utils.data._utils.worker._worker_loop": "loader",
    "gymnasium.vector.async_vector_env._async_worker": "env",
    "torchrl.envs.batched_envs._run_worker_pipe_shared_mem": "env",
    "torchrl.envs.batched_envs._run_worker_pipe_direct": "env",
    "torchrl.collectors._runner._main_async_collector": "collector",
}
_BY_VALUE = "<dynamic-code>"  # cloudpickle's file name for the code of a class in a script
_MOST_REPORTS = 4  # from one worker
_start = BaseProcess.start


class Reports:
    """The folder is made when the first worker starts, and goes with this object."""

    def __init__(self, values: bool, include: tuple[str, ...]) -> None:
        self.values, self.include = values, include
        self._folder = ""

    def folder(self) -> str:
        if not self._folder:
            self._folder = tempfile.mkdtemp(prefix="tdtutor-workers-")
            weakref.finalize(self, _remove, self._folder, os.getpid())
        return self._folder

    def read(self) -> list[WorkerFindings]:
        """Those of the latest workers come first."""
        paths = sorted(Path(self._folder).glob("*.report")) if self._folder else []
        paths.sort(key=lambda path: path.name.partition("-")[0], reverse=True)
        return [pickle.loads(path.read_bytes()) for path in paths]


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked worker has a copy of the finalizer.
        shutil.rmtree(folder, ignore_errors=True)


def _start_watched(process: Any) -> None:
    target = getattr(process, "_target", None)
    kind = _KINDS.get(f"{getattr(target, '__module__', '')}.{getattr(target, '__name__', '')}")
    reports = next((each.workers for each in reversed(Graph.active()) if each.workers), None)
    if target and kind and reports:
        with suppress(OSError):  # With nowhere to write, the worker runs unwatched.
            prefix = os.path.join(reports.folder(), str(time.time_ns()))
            process._target = _Worker(target, kind, prefix, reports.values, reports.include)
    _start(process)


PATCH = Patch(BaseProcess, "start", _start_watched)


@dataclass
class _Worker:
    """Runs a library's worker function, in the worker's process."""

    target: Callable[..., Any]
    kind: str
    prefix: str
    values: bool
    include: tuple[str, ...]
    count: int = 0

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Some workers catch their errors. Each then calls one of these, while handling it.
        module = sys.modules[self.target.__module__]
        if self.kind == "loader":
            vars(module)["ExceptionWrapper"] = self._before(module.ExceptionWrapper)
        elif self.target.__name__ == "_async_worker":
            args[5].put = self._before(args[5].put)  # the queue for errors
        elif self.kind == "collector" and (pipe := kwargs.get("pipe_child")):
            pipe.send = self._before(pipe.send)
        with ExitStack() as stack:
            if not Graph.active():  # A forked worker is under the recorder already.
                stack.enter_context(Recorder(self.values, self.include))
            try:
                return self.target(*args, **kwargs)
            except Exception:
                self._report()
                raise

    def _before(self, function: Any) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            self._report()
            return function(*args, **kwargs)

        return call

    def _report(self) -> None:
        error = sys.exception()
        if not isinstance(error, Exception) or self.count >= _MOST_REPORTS:
            return
        self.count += 1
        with suppress(Exception):  # The worker's own error must still get through.
            script = getattr(sys.modules["__main__"], "__file__", "")
            linecache.cache[_BY_VALUE] = (0, None, linecache.getlines(script), _BY_VALUE)
            path = Path(f"{self.prefix}-{self.count}.part")
            path.write_bytes(pickle.dumps(_report_on(error, self.kind)))
            path.rename(path.with_suffix(".report"))


def _report_on(error: Exception, kind: str) -> WorkerFindings:
    frames = [entry.tb_frame for entry in traceback_entries(error)]
    given: dict[str, Any] = {}
    for frame in frames:
        if frame.f_code.co_name == "fetch" or "worker" in frame.f_code.co_name:
            given = {**frame.f_locals, **given}
    line, message = user_line(error), "".join(texts_of(error)[:1])
    said = f"It raised {type(error).__name__}: {message.partition(chr(10))[0][:200]}"
    plain = Finding(said, "Start at the line that is named.", rule=f"worker/{kind}", origin=line)
    first, *others = diagnose(error).findings or [plain]
    if kind == "loader":
        index = given.get("worker_id")
        where = f"In a `DataLoader` worker{_sample(first, frames, given)}."
    elif kind == "collector":
        index, where = None, "In a collector's worker."
    else:
        index = next(
            (given[name] for name in ("index", "worker_idx", "idx") if name in given), None
        )
        index = index if type(index) is int else None
        where = f"In the process of sub-env {index}." if index is not None else "In a worker."
        first = replace(first, entry=index)
        names = ("_reset", "reset") if "reset" in str(given.get("command")) else ("_step", "step")
        methods = methods_behind(given.get("env"), ("observation", *names), is_user_code)
        if first.origin is None:
            suspects = ranked(returns(DataSource(methods), Evidence.CREATED))
            first = with_lines(first, (each.line for each in suspects))
    first = replace(first, cause=f"{where} {first.cause}", origin=first.origin or line)
    first = replace(
        first,
        origin=first.origin and _in_script(first.origin),
        line=first.line and _in_script(first.line),
        trail=tuple(map(_in_script, first.trail)),
    )
    return WorkerFindings(kind, index, message[:100], (first, *others))


def _in_script(line: SourceLine) -> SourceLine:
    """Give a line its file back, if the script has a function of that name there."""
    if line.file != _BY_VALUE:
        return line
    statement = statement_at(_BY_VALUE, line.number)
    if statement is None or line_of(_BY_VALUE, statement).function != line.function:
        return replace(line, text="")
    return replace(line_of(sys.modules["__main__"].__file__ or "", statement), note=line.note)


def _sample(finding: Finding, frames: list[Any], given: dict[str, Any]) -> str:
    """Which sample failed to load, or is the odd one in its batch."""
    if "`dataset[" in finding.cause:
        return ""
    for frame in frames:
        code = frame.f_code
        if code.co_name == "__getitem__" and code.co_argcount == 2:
            index = frame.f_locals.get(code.co_varnames[1])
            return f", loading `dataset[{index}]`" if type(index) is int else ""
    batch = given.get("possibly_batched_index")
    if type(batch) is not list or any(type(index) is not int for index in batch):
        return ""
    if finding.entry is not None and finding.entry < len(batch):
        return f", where entry {finding.entry} of the batch is `dataset[{batch[finding.entry]}]`"
    return f", on the samples {batch}" if len(batch) <= 16 else ""
