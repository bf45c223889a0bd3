"""A fingerprint of each tensor that the recorder sees, and the entries that it was made from.

The trace's graph folds a loop's iterations into one. Here each keeps its own entry, up to a limit.
"""

import zlib
from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import ref

import torch
from torch import Tensor

from tdtutor.checks.diff.arguments import (
    RANDOM,
    constants_of,
    digest_of_data,
)
from tdtutor.checks.diff.record import CHANGED, Kind, Record
from tdtutor.records import Fingerprint
from tdtutor.trace.fingerprints import fingerprint, hashed
from tdtutor.trace.graph import UNSEEN, CallSite
from tdtutor.trace.nonfinite import is_plain
from tdtutor.trace.operations import CASTS, CONVERSIONS, MOVES, UNINITIALISED, Op

ALL_VALUES = 100_000  # After these, each call in the code is followed only for its first few.
LATER_VALUES_A_CALL = 500
MOST = {
    Kind.VALUE: 200_000,
    **dict.fromkeys((Kind.BACKWARD, Kind.GRADIENTS, Kind.WEIGHTS, Kind.READ), 40_000),
    **dict.fromkeys((Kind.PRINTED, Kind.RESULT), 20_000),
}

_MOST_INPUTS = 1_024
_MOST_LINKS = 2_000_000
_MOST_LINES = 10_000
_MOST_REREAD = 4_096  # elements, after a write to a part of them
_MOST_REMEMBERED = 4_096
_MOST_HIDDEN = 8
_CARRYING = MOVES | CASTS | CONVERSIONS
_INDEXING = ("__getitem__", "__setitem__")


class Known(NamedTuple):
    tensor: ref[Tensor]
    version: int
    at: int  # -1 where it has no entry
    value: Fingerprint | None
    is_raw: bool  # It holds data from outside torch, which has only been moved about.


class ValueLog:
    def __init__(self, unset_seed: int | None, is_stored: bool) -> None:
        """`unset_seed` is the seed that torch chose for itself."""
        self.record = Record()
        self.sites: dict[CallSite, int] = {}  # each one's place in the record's lines
        self._unset_seed, self._is_stored = unset_seed, is_stored
        self._known: dict[int, Known] = {}
        self._known_limit = _MOST_REMEMBERED
        self._leaves: dict[int, ref[Tensor]] = {}  # those that a backward pass may give a gradient
        self._writes: dict[int, int] = {}  # the latest entry that wrote to each storage
        self._counts: Counter[object] = Counter()
        self._step = 0

    def on_call(
        self,
        op: Op,
        args: Any,
        kwargs: Any,
        inputs: list[Tensor],
        outputs: list[Tensor],
        site: CallSite,
    ) -> None:
        if len(self._leaves) > self._known_limit:
            self._forget_dead()
        for tensor in inputs:
            # `is_leaf` raises for a view that was written to under `no_grad`.
            if (
                is_plain(tensor)
                and tensor.requires_grad
                and tensor._base is None
                and tensor.is_leaf
            ):
                self._leaves[id(tensor)] = ref(tensor)
        if not self._has_room(site):
            for tensor in outputs if op.is_in_place else ():
                self._known.pop(id(tensor), None)
            return
        name = op.name
        written = {id(tensor) for tensor in outputs} if op.is_in_place else set()
        given = [each for each in inputs[:_MOST_INPUTS] if id(each) not in written]
        sources = [self._entry_of(tensor, site) for tensor in given]
        parents = [source.at for source in sources]
        is_raw = (name in CONVERSIONS and not sources) or (
            name in _CARRYING and any(source.is_raw for source in sources[:1])
        )
        constants = constants_of(name, args, kwargs)
        state = self._random_state() if name in RANDOM else 0
        if name in _INDEXING:
            state = digest_of_data(args)
        for at, tensor in enumerate(outputs):
            if at and not self._has_room(site):
                return
            own, is_read = parents, name == "set" or name not in UNINITIALISED
            if written:
                before = self._lookup(tensor)
                own = [before.at, *parents] if before else parents
                if name == "__setitem__":  # A buffer may be huge, and still partly unwritten.
                    is_read = bool(before and before.value and before.value.size <= _MOST_REREAD)
            value = fingerprint(tensor) if is_read else None
            made = self._keep(tensor, site, name, value, own, constants, state, is_raw)
            if written and (address := _address(tensor)):
                if len(self._writes) > _MOST_REMEMBERED:
                    self._writes.clear()
                self._writes[address] = made.at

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

    def _lookup(self, tensor: Tensor) -> Known | None:
        known = self._known.get(id(tensor))
        return known if known and known.tensor() is tensor else None

    def _entry_of(self, tensor: Tensor, site: CallSite, is_needed: bool = False) -> Known:
        """The tensor as it is now. It gets a new entry if it has none, or has been written to."""
        known, write = self._lookup(tensor), self._writes.get(_address(tensor), -1)
        if known is None:
            is_raw = not (is_needed or tensor.requires_grad)
            return self._measure(tensor, site, UNSEEN, [], is_raw=is_raw)
        if known.version == version_of(tensor) and (write <= known.at or known.at < 0):
            return known
        inputs = [known.at, *([write] if write > known.at else [])]
        is_buffer = not known.value or (known.value.size > _MOST_REREAD and write > known.at)
        if is_buffer and not is_needed and self._has_room(site):
            return self._keep(tensor, site, CHANGED, None, inputs)
        return self._measure(tensor, site, CHANGED, inputs)

    def _measure(
        self,
        tensor: Tensor,
        site: CallSite,
        op: str,
        inputs: list[int],
        constants: str = "",
        is_raw: bool = False,
    ) -> Known:
        """Reads the tensor even where there is no room for its entry."""
        value = fingerprint(tensor)
        if self._has_room(site):
            return self._keep(tensor, site, op, value, inputs, constants, is_raw=is_raw)
        return self._remember(tensor, -1, value, is_raw)

    def _keep(
        self,
        tensor: Tensor,
        site: CallSite,
        op: str,
        value: Fingerprint | None,
        inputs: list[int],
        constants: str = "",
        state: int = 0,
        is_raw: bool = False,
    ) -> Known:
        described = layout_of(tensor), constants, is_plain(tensor) and tensor.requires_grad
        kept = hashed(value) if value and self._hides(value, is_raw) else value
        at = self._add(Kind.VALUE, site, op, kept, inputs, *described, state=state)
        return self._remember(tensor, at, value, is_raw)

    def _hides(self, value: Fingerprint, is_raw: bool) -> bool:
        """A fingerprint of a few numbers would give them away."""
        return self._is_stored and is_raw and value.size <= _MOST_HIDDEN

    def _remember(self, tensor: Tensor, at: int, value: Fingerprint | None, is_raw: bool) -> Known:
        if len(self._known) > self._known_limit:
            self._forget_dead()
        known = self._known[id(tensor)] = Known(ref(tensor), version_of(tensor), at, value, is_raw)
        return known

    def _forget_dead(self) -> None:
        self._known = {key: e for key, e in self._known.items() if e.tensor() is not None}
        self._leaves = {key: leaf for key, leaf in self._leaves.items() if leaf() is not None}
        self._known_limit = max(_MOST_REMEMBERED, 2 * len(self._known), 2 * len(self._leaves))

    def _random_state(self) -> int:
        if not self.record.about.seed:
            seed = torch.initial_seed()
            self.record.about.seed = "none" if seed == self._unset_seed else str(seed)
        return zlib.crc32(torch.get_rng_state().numpy().data) or 1


def version_of(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _address(tensor: Tensor) -> int:
    has_storage = is_plain(tensor) and torch._C._has_storage(tensor)
    return tensor.untyped_storage()._cdata if has_storage else 0


def layout_of(tensor: Tensor) -> str:
    shape = list(tensor.shape) if is_plain(tensor) else "[…]"
    return f"{shape} {str(tensor.dtype).removeprefix('torch.')}"
