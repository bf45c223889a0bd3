"""`watch()`: record a run, and catch the bugs in it that raise nothing."""

from collections import Counter
from collections.abc import Iterable
from types import FrameType
from typing import Any, Self

from torch import Tensor

from tdtutor.checks.follow.session import Following
from tdtutor.checks.watch import workers
from tdtutor.checks.watch.aliases import Aliases
from tdtutor.checks.watch.bad_values import BadValues
from tdtutor.checks.watch.broadcasts import Broadcasts
from tdtutor.checks.watch.single_rows import SingleRows
from tdtutor.checks.watch.sites import Event, Log
from tdtutor.course.teaching import with_lesson
from tdtutor.records import Finding
from tdtutor.render.facts import Facts
from tdtutor.render.findings import FindingList, Findings
from tdtutor.render.plain import noun_for
from tdtutor.render.view import View
from tdtutor.trace import TorchCall
from tdtutor.trace.callers import Files, has_compiled
from tdtutor.trace.graph import Graph, TensorNode
from tdtutor.trace.modes import is_from_signal
from tdtutor.trace.recorder import Observer, Recorder

_READ = frozenset(("shape", "ndim", "dtype", "requires_grad", "numel", "data_ptr", "__len__"))


class _Checks:
    """Listens to one recorder."""

    def __init__(self, log: Log, graph: Graph) -> None:
        self.following: Following | None = None
        self.values = BadValues(graph)
        self._checkers = (Broadcasts(log), SingleRows(log), self.values)
        self.on_join = Aliases(log, graph).check

    def report(self, log: Log) -> None:
        self.values.report(log)
        if self.following:
            self.following.report(log)

    def on_node(self, node: TensorNode, call: TorchCall, result: Tensor, frame: FrameType) -> None:
        event = Event(node, call, result, frame)
        if all(map(_is_ordinary, (result, *event.tensors))):
            for checker in self._checkers:
                checker.check(event)


class Watch(View):
    """The findings of a `with watch()` block, readable during it and after it."""

    def __init__(
        self,
        values: bool = False,
        include: Iterable[str] = (),
        observer: Observer | None = None,
        follow: bool = False,
    ) -> None:
        self._values = values
        self._include = (include,) if isinstance(include, str) else tuple(include)
        Files(self._include)  # A wrong name is refused here, before any of the user's code runs.
        self._observer = observer
        self._follows = follow
        self._gaps: list[str] = []
        self._followed: list[str] = []
        self._log = Log()
        self._calls: Counter[str] = Counter()
        self._skipped: dict[str, str] = {}
        self._was_lost = False
        self._failure = ""
        self._open: list[tuple[Recorder, _Checks]] = []

    @property
    def findings(self) -> list[Finding]:
        log = Log(dict(self._log.findings))  # A later call may yet mask a NaN, so it is not kept.
        for _, checks in self._open:
            self._report(checks, log)
        return FindingList(map(with_lesson, log.findings.values()))

    @property
    def recorder(self) -> Recorder:
        """That of the innermost open block."""
        return self._open[-1][0]

    @property
    def checked(self) -> int:
        """The operations seen in the user's code, and in the parts of torch that it called."""
        return self._calls.total() - self._unchecked().total()

    @property
    def notes(self) -> list[str]:
        """What was not checked, or was let through."""
        log = self._log
        notes = [text for place, text in log.doubts.items() if place not in log.findings]
        notes += filter(None, [self._failure, *self._followed, *self._gaps])
        if unchecked := self._unchecked():
            packages = sorted(unchecked)
            notes.append(
                f"Not checked: operations inside installed code ({', '.join(packages)}). "
                f'To check a package as your own, pass `include=["{packages[0]}"]` to `watch`, '
                f"or `--include {packages[0]}` to `tdtutor run`."
            )
        if has_compiled():
            notes.append("Not checked: code that ran under `torch.compile`.")
        if self._was_lost:
            notes.append("Not checked: what ran after an interrupt that the program caught.")
        if self._skipped:
            calls = ", ".join(f"`{name}`" for name in sorted(self._skipped)[:6])
            notes.append(f"Not checked: calls of {calls} on tensors that could not be read.")
        if count := len(log.silenced):
            notes.append(f"`# tdtutor: ignore` silenced {count} {noun_for(count, 'line')}.")
        return notes

    def _unchecked(self) -> Counter[str]:
        installed = (name for name in self._calls if name.partition(".")[0] not in ("", "torch"))
        return Counter({name: self._calls[name] for name in installed})

    def __enter__(self) -> Self:
        recorder = Recorder(self._values, self._include, self._observer)
        recorder.listener = checks = _Checks(self._log, recorder.graph)
        recorder.graph.workers = workers.Reports(self._values, self._include)
        recorder.calls, recorder.skipped = self._calls, self._skipped
        if self._follows:
            checks.following = Following(recorder, is_whole_program=True).__enter__()
        self._open.append((recorder, checks))
        workers.PATCH.install()
        recorder.__enter__()
        return self

    def __exit__(self, *raised: Any) -> None:
        here = [entry for entry in self._open if entry[0].is_on_this_thread]
        recorder, checks = entry = (here or self._open)[-1]
        try:
            recorder.__exit__(*raised)
        finally:
            self._open.remove(entry)
            workers.PATCH.remove()
            if checks.following:
                checks.following.__exit__()
        self._was_lost |= recorder.was_lost
        self._report(checks, self._log)
        if checks.following:
            self._gaps += checks.following.gaps
            self._followed += filter(None, [checks.following.summary])

    def _report(self, checks: _Checks, log: Log) -> None:
        try:
            checks.report(log)
        except Exception as error:  # A fault of ours must not end the user's program.
            if is_from_signal(error):
                raise
            self._failure = f"Not checked: NaN and leaks, as tdtutor failed with {error!r:.200}."

    def _display(self) -> Findings:
        findings, count = self.findings, self.checked
        nothing = "watch saw no torch operation of yours on this thread, so it checked nothing."
        if count:
            nan = "NaN, " if self._values else ""
            unread = "" if self._values else "NaN (that takes `values=True`), "
            nothing = (
                f"watch checked {count:,} {noun_for(count, 'operation')}, and saw no {nan}"
                "accidental broadcast, lost batch dim, `std` of one element or overwritten "
                f"tensor. It did not look at {unread}numpy, other threads or other processes."
            )
        if self._failure:
            nothing = "watch could not finish its checks, so this run is not judged."
        elif self._gaps:
            nothing += "\nLeaks between pieces are not judged: some data could not be followed."
        elif self._followed:
            nothing += "\nNo row, group, episode or padding that it followed reached another."
        return Findings(findings, nothing=nothing, notes=self.notes)

    def facts(self) -> Facts:
        return self._display().facts()

    def __repr__(self) -> str:
        return repr(self._display())

    def html(self) -> str:
        return self._display().html()


def _is_ordinary(tensor: Tensor) -> bool:
    """False for a ragged tensor, and where asking for a shape would run a subclass's code."""
    for kind in type(tensor).__mro__:
        if kind is Tensor:
            break
        if not _READ.isdisjoint(vars(kind)):
            return False
    return not tensor.is_nested


def watch(values: bool = False, include: Iterable[str] = (), follow: bool = False) -> Watch:
    """Use as `with watch() as w:`, then read `w.findings` or display `w`.

    It reports, once a line and only in your own code: [N] against [N, 1] growing to [N, N],
    a `squeeze()` that removes a batch axis of one, `std` or `var` over one element, and a stored
    tensor that is overwritten. `values=True` reads data too, to find the first NaN or infinity.
    `include` names installed packages that count as your own. `follow=True` follows each element
    of the first few batches, to find where two rows, groups or episodes meet, or padding counts.

    It also records where each tensor came from, so that `diagnose` can lead from an error that
    was raised inside the block to the line at fault.
    """
    return Watch(values, include, follow=follow)
