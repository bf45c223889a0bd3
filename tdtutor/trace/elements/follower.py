"""Follow marked batches through the calls that a recorder sees, and keep the leaks that count."""

import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tdtutor.trace import modes
from tdtutor.trace.callers import Files, callers_of, may_run_compiled, route_to
from tdtutor.trace.elements import labels as ch
from tdtutor.trace.elements.carrying import Carrier, quietly
from tdtutor.trace.elements.events import Event, Kind
from tdtutor.trace.elements.flow import Batch, Flow
from tdtutor.trace.elements.labels import Labels
from tdtutor.trace.elements.marking import Leaf, describe, first_labels, is_dense
from tdtutor.trace.elements.pieces import Description, Pieces
from tdtutor.trace.elements.roles import MOVERS, Role, role_of
from tdtutor.trace.elements.rules.table import tensors_in
from tdtutor.trace.elements.shadows import Shadow, Shadows, storage_id
from tdtutor.trace.graph import UNSEEN, CallSite, Graph, TensorNode
from tdtutor.trace.operations import Op, names, op_of

MOST_BACKWARDS = 8  # that a batch is followed through, in a whole program
MOST_CALLS = 20_000

_BACKWARDS = (Tensor.backward, torch.autograd.backward, torch.autograd.grad)
_PRINTS = names("__format__ __repr__")
_EXITS = _PRINTS | names("item tolist numpy __array__ __float__ __int__ __dlpack__ __reduce_ex__")
_thread = threading.local()


@dataclass(frozen=True, eq=False)
class Leak:
    """An event that got to a loss, a result or a number that left torch."""

    event: Event
    example: Labels
    batch: Batch
    end: TensorNode | None


class Follower:
    """With `is_whole_program`, a batch is let go after a while, so that a long run stays fast."""

    def __init__(
        self,
        graph: Graph,
        files: Files,
        is_silenced: Callable[[CallSite], bool],
        is_whole_program: bool = True,
        is_drawn: bool = False,
    ) -> None:
        self.graph, self.is_whole_program, self.is_drawn = graph, is_whole_program, is_drawn
        self.shadows = Shadows()
        self.flow = Flow(self.shadows, self._is_ignored)
        self.batches: list[Batch] = []
        self.leaks: dict[object, Leak] = {}
        self.lost: dict[tuple[object, str], CallSite | None] = {}  # where labels were, and why
        self.silenced: set[tuple[str, int]] = set()
        self.roles: dict[TensorNode, Role] = {}
        self.is_paused = False
        self.on_new_code: Callable[[], None] = lambda: None
        self.on_nested: Callable[[list[Tensor], Tensor], None] = lambda rows, nested: None
        self._is_silenced, self._files = is_silenced, files
        self._live: dict[int, Batch] = {}
        self._carrier = Carrier(self.flow, self._live, self.lose)
        self._ops: dict[object, Op] = {}
        self._ends: set[TensorNode] = set()  # losses, and numbers that left torch
        self._placed = 0  # events that have their node

    @staticmethod
    def active() -> list["Follower"]:
        """Those of this thread, outermost first."""
        return vars(_thread).setdefault("followers", [])

    def mark(self, found: list[Leaf], said: Description, pieces: Pieces | None = None) -> Batch:
        with quietly():
            pieces = pieces or describe(found, said)
            self._compare_groups(found, pieces)
            batch = self._batch_for(pieces)
            given = [
                (leaf, self._with_leaks(leaf.value, _fitted(labels, batch)))
                for leaf, labels in first_labels(found, pieces, said, self.is_drawn)
            ]
            for leaf in found:
                if not is_dense(leaf.value):
                    self.lose("the batch holds an array, or a nested or sparse tensor")
            # Backwards, so that of two views of one tensor, as in x[:, :-1] and x[:, 1:], the
            # first is the one that keeps its steps.
            try:
                for leaf, labels in reversed(given):
                    self.shadows.write(leaf.value, labels, batch.number)
                self.flow.batch = batch
                for leaf, labels in given:
                    self._require_own_rows(leaf.value, labels)
            except ch.Lost as error:
                self.forget([leaf for leaf, _ in given])
                self.lose(f"the batch {error}")
            batch.given = [(leaf.path, tuple(leaf.value.shape)) for leaf, _ in given]
            batch.born.update(filter(None, (self.graph.node_of(leaf.value) for leaf, _ in given)))
        return batch

    def _compare_groups(self, found: list[Leaf], pieces: Pieces) -> None:
        """Replies that were sampled from marked prompts must be in their prompt's group."""
        for leaf in found if pieces.group_names and not pieces.row_dim else ():
            labels, old = self.labels_of(leaf.value) or (None, None)
            if labels is None or old is None or leaf.value.shape[:1] != (pieces.rows,):
                continue
            if old.pieces.rows == len(pieces.group_names) and not labels[ch.POOLED].any():
                flow = self.flow
                flow.batch, flow.operation = old, "mark"
                groups = ch.widened(ch.over(labels, range(1, labels.ndim - 1)), 0, pieces.rows)
                firsts = np.unique(pieces.owners, return_index=True)[1][pieces.owners]
                met = flow.check(np.maximum(groups, groups[:, firsts]), Kind.MISGROUPED)
                self.settle(met, old, self.graph.node_of(leaf.value), counts_padding=False)

    def _with_leaks(self, tensor: Tensor, labels: Labels) -> Labels:
        """What leaked before a tensor was stored, sampled and marked again, still has."""
        if (found := self.labels_of(tensor)) and found[0][ch.LEAK].any():
            return ch.with_channel(labels, ch.LEAK, found[0][ch.LEAK])
        return labels

    def has_leaked(self, values: list[Leaf]) -> bool:
        found = (self.labels_of(leaf.value) for leaf in values)
        return any(each[0][ch.LEAK].any() for each in found if each)

    def _batch_for(self, pieces: Pieces) -> Batch:
        """Marks in a row, of the same rows, are of one batch: `mark(x)` and then `mark(y)`."""
        last, site = self.batches[-1] if self.batches else None, self.site()
        if last and last.number in self._live and not last.backwards and site not in last.sites:
            old = last.pieces
            has_same_ends = old.ends is None or pieces.ends is None or _equal(old.ends, pieces.ends)
            if _equal(old.owners, pieces.owners) and has_same_ends:
                last.is_exact &= (old.ends is None) == (pieces.ends is None)
                pieces.is_causal |= old.is_causal
                last.pieces = old if pieces.ends is None and old.ends is not None else pieces
                last.sites.append(site)
                return last
        batch = Batch(len(self.batches) + 1, pieces, [site])
        batch.baseline_is_per_group = not self.is_whole_program and pieces.ends is None
        self.batches.append(batch)
        self._live[batch.number] = batch
        return batch

    def _require_own_rows(self, tensor: Tensor, labels: Labels) -> None:
        kept = self.shadows[storage_id(tensor)].read(tensor) if tensor.numel() else None
        if (
            kept is not None
            and (kept[ch.HIGHEST] != ch.lift(labels, tensor.ndim)[ch.HIGHEST]).any()
        ):
            raise ch.Lost("has rows that share their memory: mark clones of them")

    def labels_of(self, tensor: Any) -> tuple[Labels, Batch] | None:
        with torch._C.DisableTorchFunction():
            shadow = self.shadows.of(tensor) if isinstance(tensor, Tensor) else None
            try:
                labels = shadow.read(tensor) if shadow else None
            except ch.Lost as error:
                self.lose(f"a tensor {error}")
                return None
        return (
            None if shadow is None or labels is None else (labels, self.batches[shadow.batch - 1])
        )

    def call(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Make the call for the recorder."""
        __tracebackhide__ = True
        if self.is_paused:
            return func(*args, **kwargs)
        self.flow.has_masked = False
        op = self._ops.get(func) or self._ops.setdefault(func, op_of(func))
        if op.name in _EXITS or func in _BACKWARDS:
            try:
                self._arrive(func, op.name, args)
            except Exception as error:  # The program goes on, whatever its tensors are.
                if modes.is_from_signal(error):
                    raise
                self.lose(f"`{op.name}` was called in a way that has no rule")
            return func(*args, **kwargs)
        result = func(*args, **kwargs) if op.is_query else self._carrier.call(func, args, kwargs)
        if func is torch._nested_tensor_from_tensor_list:
            self.on_nested(args[0], result)
        return result

    def recorded(self, node: TensorNode, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        """The recorder has made a node of the call."""
        events = self.flow.events
        while self._placed < len(events):
            events[self._placed].node = node
            self._placed += 1
        if self.is_paused:
            return
        result, *by_products = outputs
        if self.is_whole_program:  # A by-product, as an RNN's last state, goes with the result.
            for shadow in filter(None, map(self.shadows.of, (*inputs, *by_products))):
                shadow.readers.add(node)
        if (role := self.roles.get(node)) is None:
            self._note_unseen(inputs)
        if role is None or (node.name in MOVERS and role and Role.PICKS_PADDING not in role):
            role = (role or Role(0)) | self._role(node, inputs, result)
        self.roles[node] = role | Role.MASKS if self.flow.has_masked else role
        if self.is_whole_program and self.batches[-1].calls > MOST_CALLS:
            for batch in self.batches:
                self._let_go(batch)

    def _role(self, node: TensorNode, inputs: list[Tensor], result: Tensor) -> Role:
        if node.name not in MOVERS and node.needs_grad:
            return Role.DATA if self.shadows.of(result) else Role(0)
        if (found := self.labels_of(result)) is None:
            return Role.FLAGS if node.dtype == "bool" else Role(0)
        role = Role.DATA if found[0][ch.STEP].any() else Role.FLAGS
        if node.name in MOVERS and node.called_by_user:
            source = inputs[-1] if node.is_in_place else inputs[0]
            before = self.labels_of(source)
            is_smaller = result.numel() < source.numel()
            role |= role_of(before and before[0], found[0], node.name, is_smaller)
        return role

    def _note_unseen(self, inputs: list[Tensor]) -> None:
        """Compiled and scripted code makes its results out of sight."""
        batch = self.batches[-1]
        for tensor in inputs if not batch.backwards else ():
            node = self.graph.node_of(tensor)
            if node and node.name == UNSEEN and not node.is_parameter and node not in self.roles:
                self.roles[node] = Role(0)
                has_rows = len(node.shape) > 1 and node.shape[0] == batch.pieces.rows
                may_be_made = has_rows and tensor.is_floating_point() and may_run_compiled()
                is_made = tensor.grad_fn is not None or may_be_made
                if is_made and is_dense(tensor) and not self.shadows.of(tensor):
                    self.lose("it uses a tensor that is not marked, or comes from compiled code")

    def _arrive(self, func: Any, name: str, args: tuple[Any, ...]) -> None:
        is_backward = func in _BACKWARDS
        for tensor in tensors_in(args[:1]):
            if (found := self.labels_of(tensor)) is None:
                continue
            labels, batch = found
            frame = self._users_frame()
            if is_backward or (frame and not route_to(frame).library):
                with quietly():
                    counts_padding = is_backward or tensor.is_floating_point()
                    self.settle(labels, batch, self.graph.node_of(tensor), counts_padding)
            is_data = (ch.is_real(labels) & (labels[ch.POOLED] + labels[ch.LEAK] == 0)).any()
            if is_data and batch.pieces.is_divided and not is_backward and name not in _PRINTS:
                self.lose(f"`{name.strip('_')}` takes the data out of torch")
        if func is torch.autograd.grad and any(map(self.labels_of, tensors_in(args[1:2]))):
            self.lose("`autograd.grad` gives gradients of the data, which are not followed")
        for batch in list(self._live.values()) if is_backward else ():
            batch.backwards += 1
            if self.is_whole_program and batch.backwards >= MOST_BACKWARDS:
                self._let_go(batch)

    def settle(
        self, labels: Labels, batch: Batch, end: TensorNode | None, counts_padding: bool = True
    ) -> None:
        """These elements have reached an end, so the events in their labels are leaks."""
        batch.has_arrived = True
        self._ends.update([end] if end else [])
        self.flow.batch, self.flow.operation = batch, end.name if end else ""
        if counts_padding and labels.ndim == 1 and labels[ch.PADDING]:
            cleared = ch.with_channel(labels, ch.PADDING, 0)
            labels = self.flow.note(cleared, np.array(True), Kind.PADDED_ROW, labels)
        counted = labels * ch.is_real(labels)
        for channel in (ch.LEAK, ch.PADDING_LEAK)[: 1 + counts_padding]:
            if code := int(counted[channel].max()):
                event = self.flow.events.of(code)
                event.node = event.node or end
                key = event.kind, event.node and event.node.site.place
                self.leaks.setdefault(key, Leak(event, event.example(code), batch, end))
        self._placed = len(self.flow.events)

    def forget(self, values: list[Leaf]) -> None:
        for leaf in values:
            if is_dense(leaf.value):
                self.shadows.drop(leaf.value)

    def let_go_of_used(self) -> None:
        """The program has moved on to a batch that is not followed. Others may be waiting."""
        for batch in list(self._live.values()):
            if batch.has_arrived and batch.sites[0] == self.site():
                self._let_go(batch)

    def _let_go(self, batch: Batch) -> None:
        self._live.pop(batch.number, None)
        for key, shadow in list(self.shadows.items()):
            if shadow.batch == batch.number:
                self._settle_kept(shadow, batch)
                self.shadows.pop(key, None)

    def _settle_kept(self, shadow: Shadow, batch: Batch) -> None:
        """A metric that is kept as a tensor is read later, where no label is left to see."""
        labels = shadow.cells if shadow.labels is None else shadow.labels
        counts_padding = shadow.dtype.is_floating_point
        channels = [ch.LEAK, ch.PADDING_LEAK][: 1 + counts_padding]
        if labels is None or not (labels[channels] * ch.is_real(labels)).any():
            return
        if shadow.size == 1:
            self.settle(labels.reshape(-1), batch, None, counts_padding)
        # A mask may yet remove it. One that fed an end that had no leak has met its mask.
        elif not self.leaks and not (batch.backwards and self._fed_an_end(shadow)):
            why = "a kept tensor mixes this batch's pieces: print it inside the block to see how"
            self.lost.setdefault((batch.sites[0] and batch.sites[0].place, why), batch.sites[0])

    def _fed_an_end(self, shadow: Shadow) -> bool:
        return any(node in shadow.readers for end in self._ends for node, _ in end.ancestors())

    def close(self) -> None:
        for batch in list(self._live.values()) if self.is_whole_program else ():
            self._let_go(batch)
        self.shadows.clear()

    def lose(self, why: str) -> None:
        site = self.site()
        self.lost.setdefault((site and site.place, why), site)

    def site(self) -> CallSite | None:
        frame = self._users_frame()
        return self.graph.site_of(frame) if frame else None

    def stack(self) -> tuple[CallSite, ...]:
        """Training and evaluation may get their batches from one helper."""
        frame = self._users_frame()
        frames = [frame, *callers_of(frame, self._files)] if frame else []
        return tuple(map(self.graph.site_of, frames))

    def _users_frame(self) -> FrameType | None:
        frame: FrameType | None = sys._getframe(1)
        while frame and not (
            self.graph.is_users(frame.f_code.co_filename)
            and frame.f_code.co_name != "__torch_function__"
        ):
            frame = frame.f_back
        return frame

    def _is_ignored(self, pool: Event | None) -> bool:
        for site in (self.site(), pool and pool.node and pool.node.site):
            if site and self._is_silenced(site):
                self.silenced.add(site.place)
                return True
        return False


def _fitted(labels: Labels, batch: Batch) -> Labels:
    """With as many channels as the batch's first labels had."""
    batch.channels = batch.channels or len(labels)
    if (missing := batch.channels - len(labels)) > 0:
        return np.concatenate([labels, np.zeros((missing, *labels.shape[1:]), np.int32)])
    return labels[: batch.channels]


def _equal(first: Any, second: Any) -> bool:
    return bool(np.array_equal(first, second))
