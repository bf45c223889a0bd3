"""Write a record from what the recorder sees: each call's fingerprint, and the run's outputs.

The trace's graph folds a loop's iterations into one. Here each keeps its own entry, up to a limit.
"""

import sys
import threading
import zlib
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import wraps
from types import FrameType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, ref

import torch
from torch import Tensor
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from tdtutor.checks.diff import printed
from tdtutor.checks.diff.arguments import (
    RANDOM,
    constants_of,
    digest_of_data,
    leaves_of,
    settings_of,
)
from tdtutor.checks.diff.record import Kind, Record
from tdtutor.records import Fingerprint
from tdtutor.trace.fingerprints import combined, fingerprint
from tdtutor.trace.graph import UNSEEN, CallSite
from tdtutor.trace.modes import is_from_signal
from tdtutor.trace.nonfinite import is_plain
from tdtutor.trace.operations import UNINITIALISED, Op
from tdtutor.trace.patches import Patch
from tdtutor.trace.recorder import Recorder

ALL_VALUES = 100_000  # After these, each call in the code is followed only for its first few.
LATER_VALUES_A_CALL = 500
MOST = {
    Kind.VALUE: 200_000,
    **dict.fromkeys((Kind.BACKWARD, Kind.GRADIENTS, Kind.WEIGHTS, Kind.READ), 40_000),
    **dict.fromkeys((Kind.PRINTED, Kind.RESULT), 20_000),
}
CHANGED = "changed"  # the op of a tensor that was written to through a view, or out of sight

_MOST_READS_A_CALL = 5_000
_MOST_INPUTS = 1_024
_MOST_LINKS = 2_000_000
_MOST_LINES = 10_000
_MOST_REREAD = 4_096  # elements, after a write to a part of them
_MOST_REMEMBERED = 4_096
_INDEXING = ("__getitem__", "__setitem__")
_LIBRARIES = ("torch", "numpy", "tensordict", "torchrl", "gymnasium", "transformers")


class _Known(NamedTuple):
    tensor: ref[Tensor]
    version: int
    at: int  # -1 where it has no entry
    value: Fingerprint | None


class Recording:
    def __init__(self, include: Iterable[str] = (), unset_seed: int | None = None) -> None:
        """`unset_seed` is the seed that torch chose for itself."""
        self.record = Record()
        self.recorder = Recorder(include=include)
        self.recorder.tap = self
        self.sites: dict[CallSite, int] = {}  # each one's place in the record's lines
        self._unset_seed, self._thread = unset_seed, threading.get_ident()
        self._known: dict[int, _Known] = {}
        self._known_limit = _MOST_REMEMBERED
        self._leaves: dict[int, ref[Tensor]] = {}
        self._writes: dict[int, int] = {}  # the latest entry that wrote to each storage
        self._reads: deque[tuple[int, float | None]] = deque(maxlen=64)
        self._optimizers: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
        self._optimizers_seen = self._step = 0
        self._loss: list[int] = []
        self._counts: Counter[object] = Counter()

    @contextmanager
    def running(self) -> Iterator[None]:
        save, on_save = torch.save, self._guarded(self._on_save)

        @wraps(save)
        def saving(obj: object, *args: Any, **kwargs: Any) -> None:
            save(obj, *args, **kwargs)
            on_save(obj)

        with ExitStack() as stack:
            stack.callback(self._finish)
            before, after = self._guarded(self._before_step), self._guarded(self._after_step)
            stack.enter_context(register_optimizer_step_pre_hook(before))
            stack.enter_context(register_optimizer_step_post_hook(after))
            patch = Patch(torch, "save", saving)
            patch.install()
            stack.callback(patch.remove)
            on_line = self._guarded(self._on_line)
            stack.enter_context(printed.listening(on_line, self.recorder.files.is_users))
            stack.enter_context(self.recorder)
            yield

    def _guarded(self, handle: Callable[..., None]) -> Callable[..., None]:
        """`handle` gets the user's call first. Nothing that goes wrong in it stops the program."""

        def call(*args: Any) -> None:
            if torch.compiler.is_dynamo_compiling() or threading.get_ident() != self._thread:
                return
            frame: FrameType | None = sys._getframe(1)
            while frame and not self.recorder.files.is_users(frame.f_code.co_filename):
                frame = frame.f_back
            try:
                if frame and not self.recorder.has_ended:
                    with torch._C.DisableTorchFunction():
                        handle(self.recorder.graph.site_of(frame), *args)
            except Exception as error:
                if is_from_signal(error):
                    raise
                self.recorder.skipped.setdefault(handle.__name__.split("_")[-1], repr(error))

        return call

    def _finish(self) -> None:
        about = self.record.about
        about.unread = sorted(self.recorder.skipped)[:20]
        loaded = {name: vars(sys.modules[name]) for name in _LIBRARIES if sys.modules.get(name)}
        about.versions = {name: str(each.get("__version__")) for name, each in loaded.items()}
        about.versions["Python"] = sys.version.split()[0]

    def on_call(
        self,
        op: Op,
        args: Any,
        kwargs: Any,
        inputs: list[Tensor],
        outputs: list[Tensor],
        site: CallSite,
    ) -> None:
        for tensor in inputs:
            if is_plain(tensor) and tensor.requires_grad and tensor.is_leaf:
                self._leaves[id(tensor)] = ref(tensor)
        if not self._has_room(site):
            for tensor in outputs if op.is_in_place else ():
                self._known.pop(id(tensor), None)
            return
        name = op.name
        written = {id(tensor) for tensor in outputs} if op.is_in_place else set()
        given = [each for each in inputs[:_MOST_INPUTS] if id(each) not in written]
        parents = [self._entry_of(tensor, site).at for tensor in given]
        constants = constants_of(name, args, kwargs)
        state = self._random_state() if name in RANDOM else 0
        if name in _INDEXING:
            state = digest_of_data(args)
        for at, tensor in enumerate(outputs):
            if at and not self._has_room(site):
                return
            own, is_read = parents, name not in UNINITIALISED
            if written:
                before = self._lookup(tensor)
                own = [before.at, *parents] if before else parents
                if name == "__setitem__":  # A buffer may be huge, and still partly unwritten.
                    is_read = bool(before and before.value and before.value.size <= _MOST_REREAD)
            value = fingerprint(tensor) if is_read else None
            made = self._keep(tensor, site, name, value, own, constants, state)
            if written and (address := _address(tensor)):
                if len(self._writes) > _MOST_REMEMBERED:
                    self._writes.clear()
                self._writes[address] = made.at

    def on_read(self, op: Op, args: Any, site: CallSite) -> None:
        """A call that took tensors and made none."""
        if op.name == "backward":
            self._on_backward(site, args[0])
            return
        self._counts[key := (Kind.READ, site)] += 1
        if self._counts[key] > _MOST_READS_A_CALL or not isinstance(args[0], Tensor):
            return
        known = self._entry_of(args[0], site)
        value = known.value or fingerprint(args[0])
        # A DataLoader draws a seed for its workers, whether or not anything uses it.
        is_seed = known.at >= 0 and self.record[known.at].op == "random"
        if value and not is_seed:
            at = self._output(Kind.READ, site, op.name, value, [known.at], _layout(args[0]))
            self._reads.append((at, value.total if value.size == 1 else None))

    def add_result(self, site: CallSite, how: str, result: object) -> None:
        for path, leaf in leaves_of(result):
            known = self._entry_of(leaf, site) if isinstance(leaf, Tensor) else None
            if value := (known and known.value) or fingerprint(leaf):
                inputs = [known.at] if known else [at for at, _ in self._reads]
                layout = _layout(leaf) if known else ""
                self._output(Kind.RESULT, site, how, value, inputs, layout, stream=_digest(path))

    def _on_save(self, site: CallSite, saved: object) -> None:
        tensors = {path: leaf for path, leaf in leaves_of(saved) if isinstance(leaf, Tensor)}
        self.add_result(site, "saved", tensors)

    def _on_line(self, site: CallSite, text: str, is_direct: bool) -> None:
        for number in printed.numbers_in(text, is_direct, self.recorder.files.is_users):
            sources = [at for at, read in self._reads if number.shows(read)]
            if sources or number.is_timeless:
                value = Fingerprint(1, 0, number.value, abs(number.value))
                op = "read" if sources else "computed"
                inputs = sources[-1:] or [at for at, _ in self._reads]
                self._output(Kind.PRINTED, site, op, value, inputs, number.unit, stream=number.key)

    def _on_backward(self, site: CallSite, losses: Any) -> None:
        losses = losses if type(losses) in (list, tuple) else [losses]
        self._loss = [self._entry_of(loss, site).at for loss in losses if isinstance(loss, Tensor)]
        self._leaves = {key: leaf for key, leaf in self._leaves.items() if leaf() is not None}
        changed = []
        for leaf in [each() for each in self._leaves.values()]:
            if leaf is None or (gradient := leaf.grad) is None:
                continue
            before = self._lookup(gradient)
            if before and before.version == _version(gradient):
                continue
            is_added = before and before.version + 1 == _version(gradient)
            inputs = [*self._loss, *([before.at] if before and is_added else [])]
            op = "accumulate" if is_added else "backward"
            changed.append((gradient, self._measure(gradient, site, op, inputs)))
        self._total(Kind.BACKWARD, site, "backward", changed)

    def _before_step(self, site: CallSite, optimizer: Any, *_: Any) -> None:
        if optimizer not in self._optimizers:
            self._optimizers[optimizer] = self._optimizers_seen
            self._optimizers_seen += 1
        gradients = [weight.grad for _, weight in _trained(optimizer)]
        parts = [(each, self._entry_of(each, site, is_needed=True)) for each in gradients]
        self._total(Kind.GRADIENTS, site, "step", parts, stream=self._optimizers[optimizer])

    def _after_step(self, site: CallSite, optimizer: Any, *_: Any) -> None:
        parts, name = [], type(optimizer).__name__
        settings = {id(group): settings_of(group) for group in optimizer.param_groups}
        for group, weight in _trained(optimizer):
            inputs = [known.at for known in map(self._lookup, (weight, weight.grad)) if known]
            parts.append((weight, self._measure(weight, site, "step", inputs, settings[id(group)])))
        said = "; ".join(dict.fromkeys(settings.values()))
        self._total(Kind.WEIGHTS, site, name, parts, said, self._optimizers[optimizer])
        self._step += 1

    def _total(
        self,
        kind: Kind,
        site: CallSite,
        op: str,
        parts: list[tuple[Tensor, _Known]],
        constants: str = "",
        stream: int = 0,
    ) -> None:
        value = combined(known.value for _, known in parts if known.value)
        if any(known.value is None and tensor.numel() for tensor, known in parts):
            self.recorder.skipped.setdefault("step", "")
        layout = f"{len(parts)} tensor{'s' * (len(parts) != 1)}"
        shapes = _digest(sorted(tuple(tensor.shape) for tensor, _ in parts))
        inputs = [known.at for _, known in parts]
        self._output(kind, site, op, value, inputs, layout, constants, stream=stream, state=shapes)

    def _output(
        self, kind: Kind, site: CallSite, op: str, value: Fingerprint, *rest: Any, **more: int
    ) -> int:
        if self._counts[kind] >= MOST[kind]:
            self.record.about.is_full = True
            return -1
        return self._add(kind, site, op, value, *rest, **more)

    def _add(
        self,
        kind: Kind,
        site: CallSite,
        op: str,
        value: Fingerprint | None,
        inputs: list[int],
        *texts: Any,
        **more: Any,
    ) -> int:
        record = self.record
        if (line := self.sites.get(site)) is None:
            if (line := len(record.lines)) >= _MOST_LINES:
                record.about.is_full = True
                return -1
            self.sites[site] = line
            record.lines.append(replace(site.line(), text=site.text[:200]))
        self._counts[kind] += 1
        inputs = [at for at in inputs[:_MOST_INPUTS] if at >= 0 and record.links < _MOST_LINKS]
        return record.add(kind, line, op, value, inputs, self._step, *texts, **more)

    def _has_room(self, site: CallSite) -> bool:
        counts = self._counts
        if counts[Kind.VALUE] < ALL_VALUES:
            return True
        if self.record.about.detail_end < 0:
            self.record.about.detail_end = len(self.record)
        if counts[Kind.VALUE] >= MOST[Kind.VALUE]:
            return False
        counts[site] += 1
        return counts[site] <= LATER_VALUES_A_CALL

    def _lookup(self, tensor: Tensor) -> _Known | None:
        known = self._known.get(id(tensor))
        return known if known and known.tensor() is tensor else None

    def _entry_of(self, tensor: Tensor, site: CallSite, is_needed: bool = False) -> _Known:
        """The tensor as it is now. It gets a new entry if it has none, or has been written to."""
        known, write = self._lookup(tensor), self._writes.get(_address(tensor), -1)
        if known is None:
            return self._measure(tensor, site, UNSEEN, [])
        if known.version == _version(tensor) and (write <= known.at or known.at < 0):
            return known
        inputs = [known.at, *([write] if write > known.at else [])]
        is_buffer = not known.value or (known.value.size > _MOST_REREAD and write > known.at)
        if is_buffer and not is_needed and self._has_room(site):
            return self._keep(tensor, site, CHANGED, None, inputs)
        return self._measure(tensor, site, CHANGED, inputs)

    def _measure(
        self, tensor: Tensor, site: CallSite, op: str, inputs: list[int], constants: str = ""
    ) -> _Known:
        """Reads the tensor even where there is no room for its entry."""
        value = fingerprint(tensor)
        if self._has_room(site):
            return self._keep(tensor, site, op, value, inputs, constants)
        return self._remember(tensor, -1, value)

    def _keep(
        self,
        tensor: Tensor,
        site: CallSite,
        op: str,
        value: Fingerprint | None,
        inputs: list[int],
        constants: str = "",
        state: int = 0,
    ) -> _Known:
        described = _layout(tensor), constants, is_plain(tensor) and tensor.requires_grad
        at = self._add(Kind.VALUE, site, op, value, inputs, *described, state=state)
        return self._remember(tensor, at, value)

    def _remember(self, tensor: Tensor, at: int, value: Fingerprint | None) -> _Known:
        if len(self._known) > self._known_limit:
            self._known = {key: e for key, e in self._known.items() if e.tensor() is not None}
            self._known_limit = max(_MOST_REMEMBERED, 2 * len(self._known))
        known = self._known[id(tensor)] = _Known(ref(tensor), _version(tensor), at, value)
        return known

    def _random_state(self) -> int:
        if not self.record.about.seed:
            seed = torch.initial_seed()
            self.record.about.seed = "none" if seed == self._unset_seed else str(seed)
        return zlib.crc32(torch.get_rng_state().numpy().data) or 1


def _trained(optimizer: Any) -> list[tuple[dict[str, Any], Any]]:
    pairs = ((group, weight) for group in optimizer.param_groups for weight in group["params"])
    return [(group, weight) for group, weight in pairs if weight.grad is not None]


def _digest(value: object) -> int:
    return zlib.crc32(ascii(value).encode())


def _version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _address(tensor: Tensor) -> int:
    has_storage = is_plain(tensor) and torch._C._has_storage(tensor)
    return torch._C._storage_address(tensor) if has_storage else 0


def _layout(tensor: Tensor) -> str:
    shape = list(tensor.shape) if is_plain(tensor) else "[…]"
    return f"{shape} {str(tensor.dtype).removeprefix('torch.')}"
