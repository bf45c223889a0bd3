"""Record a run's outputs: its gradients, its weights, and what it reads, prints or saves."""

import sys
import threading
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from tdtutor.checks.diff import printed
from tdtutor.checks.diff.arguments import (
    leaves_of,
    settings_of,
)
from tdtutor.checks.diff.record import Kind
from tdtutor.checks.diff.values import MOST, Known, ValueLog, layout_of, version_of
from tdtutor.records import Fingerprint
from tdtutor.trace.fingerprints import combined, fingerprint
from tdtutor.trace.graph import CallSite
from tdtutor.trace.modes import is_from_signal
from tdtutor.trace.operations import Op
from tdtutor.trace.patches import Patch
from tdtutor.trace.recorder import Recorder

_MOST_READS_A_CALL = 5_000
_LIBRARIES = ("torch", "numpy", "tensordict", "torchrl", "gymnasium", "transformers")


class Recording(ValueLog):
    def __init__(
        self, include: Iterable[str] = (), unset_seed: int | None = None, is_stored: bool = False
    ) -> None:
        super().__init__(unset_seed, is_stored)
        self.recorder = Recorder(include=include)
        self.recorder.tap = self
        self._thread = threading.get_ident()
        self._reads: deque[tuple[int, float | None]] = deque(maxlen=64)
        self._optimizers: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
        self._optimizers_seen = 0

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

    def on_read(self, op: Op, args: Any, site: CallSite) -> None:
        """A call that took tensors and made none."""
        if op.name == "backward":
            self._on_backward(site, args[0])
            return
        self._counts[key := (Kind.READ, site.place)] += 1
        if self._counts[key] > _MOST_READS_A_CALL or not isinstance(args[0], Tensor):
            return
        known = self._entry_of(args[0], site)
        value = known.value or fingerprint(args[0])
        # A DataLoader draws a seed for its workers, whether or not anything uses it.
        is_seed = known.at >= 0 and self.record[known.at].op == "random"
        if value and not is_seed and not self._hides(value, known.is_raw):
            at = self._output(Kind.READ, site, op.name, value, [known.at], layout_of(args[0]))
            self._reads.append((at, value.total if value.size == 1 else None))

    def add_result(self, site: CallSite, how: str, result: object) -> None:
        for path, leaf in leaves_of(result):
            known = self._entry_of(leaf, site) if isinstance(leaf, Tensor) else None
            if value := (known and known.value) or fingerprint(leaf):
                inputs = [known.at] if known else [at for at, _ in self._reads]
                layout = layout_of(leaf) if known else ""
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
        losses_at = [self._entry_of(loss, site).at for loss in losses if isinstance(loss, Tensor)]
        self._leaves = {key: leaf for key, leaf in self._leaves.items() if leaf() is not None}
        changed = []
        for leaf in [each() for each in self._leaves.values()]:
            if leaf is None or (gradient := leaf.grad) is None:
                continue
            before = self._lookup(gradient)
            if before and before.version == version_of(gradient):
                continue
            is_added = before and before.version + 1 == version_of(gradient)
            inputs = [*losses_at, *([before.at] if before and is_added else [])]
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
        parts: list[tuple[Tensor, Known]],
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
        self, kind: Kind, site: CallSite, op: str, value: Fingerprint, *rest: Any, **more: Any
    ) -> int:
        if self._counts[kind] >= MOST[kind]:
            self.record.about.is_full = True
            return -1
        return self._add(kind, site, op, value, *rest, **more)


def _trained(optimizer: Any) -> list[tuple[dict[str, Any], Any]]:
    pairs = ((group, weight) for group in optimizer.param_groups for weight in group["params"])
    return [(group, weight) for group, weight in pairs if weight.grad is not None]


def _digest(value: object) -> int:
    return zlib.crc32(ascii(value).encode())
