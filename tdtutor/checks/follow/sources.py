"""Where batches are born: `mark`, and the libraries' loaders, collectors and buffers."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import wraps
from typing import Any

from torch import Tensor
from torch.utils.data import default_collate

from tdtutor.adapters.objects import is_a
from tdtutor.adapters.tensordict import is_tensordict
from tdtutor.errors import UserError
from tdtutor.trace.elements.carrying import quietly
from tdtutor.trace.elements.follower import Follower
from tdtutor.trace.elements.marking import Leaf, leaves
from tdtutor.trace.elements.pieces import Description
from tdtutor.trace.graph import CallSite
from tdtutor.trace.patches import Patch

FIRST_BATCHES = 3  # of each source, in a whole program

Described = tuple[list[Leaf], Description]
Describer = Callable[[Any, Any], Described]


class Sources:
    """Has the first few batches marked, of each line that draws them and each way to it."""

    _open: dict[Follower, "Sources"] = {}

    def __init__(self, follower: Follower) -> None:
        self.follower = follower
        self.drawn: Counter[tuple[str, tuple[CallSite, ...]]] = Counter()
        self.on_mark: Callable[[list[Leaf], tuple[Any, ...]], None] | None = None
        self._patches: list[Patch] = []
        self._waiting = dict(_HOOKS)
        self._modules = 0
        self.is_busy = False

    def open(self) -> None:
        self._active = Follower.active()
        self._active.append(self.follower)
        self._open[self.follower] = self
        self.hook_imports()

    def close(self) -> None:
        self._active.remove(self.follower)
        del self._open[self.follower]
        self._waiting.clear()
        while self._patches:
            self._patches.pop().remove()

    def hook_nothing(self) -> None:
        """Only `mark` marks. Call it before `open`."""
        self._waiting.clear()

    def hook_imports(self) -> None:
        """A script imports TorchRL after the block has begun, and we never import it ourselves."""
        if self._modules == len(sys.modules):
            return
        self._modules = len(sys.modules)
        for (package, name, method), wrap in list(self._waiting.items()):
            module = sys.modules.get(package)
            if getattr(getattr(module, "__spec__", None), "_initializing", False):
                self._modules = 0
            elif home := getattr(module, "__dict__", {}).get(name):
                del self._waiting[package, name, method]
                for owner in _definers(home, method):
                    if (owner, method) not in _PATCHES:
                        _PATCHES[owner, method] = Patch(owner, method, wrap(vars(owner)[method]))
                    self._patches.append(_PATCHES[owner, method])
                    self._patches[-1].install()

    def offer(self, source: str, describe: Callable[[], Described], *values: Any) -> None:
        key = source, self.follower.stack()
        self.drawn[key] += 1
        if self.drawn[key] <= FIRST_BATCHES or not self.follower.is_whole_program:
            with quietly():
                found, said = describe()
            self.follower.mark(found, said)
            if self.on_mark:
                self.on_mark(found, values)
        else:
            self.follower.let_go_of_used()

    @classmethod
    def listening(cls) -> list["Sources"]:
        return [cls._open[each] for each in Follower.active() if not cls._open[each].is_busy]


def mark(
    *values: Any,
    mask: Any = None,
    ends: Any = None,
    groups: Any = None,
    causal: bool = False,
    batch_axis: int = 0,
    time_axis: int = 1,
) -> Any:
    """Say, where a batch is born, what its pieces are. Returns its first argument.

    `mask` is true on real positions, `ends` on the last step of each episode or packed document,
    and `groups` gives each row's group. With `causal=True`, no step may read a later one.
    Outside a block that follows, it does nothing.
    """
    if not values:
        raise UserError("`mark` needs the batch's tensors, as in `mark(obs, reward, ends=done)`.")
    said = Description(mask, ends, groups, causal, batch_axis, time_axis)
    for sources in Sources.listening():
        sources.offer("`mark`", lambda: (batch_leaves(values, said), said), *values)
    return values[0]


def batch_leaves(values: tuple[Any, ...], said: Description) -> list[Leaf]:
    """The flags that describe a batch are its rows' too, and can be paired with the wrong ones."""
    found = list(leaves(values))
    given = {id(leaf.value) for leaf in found}
    flags = {"mask": said.mask, "ends": said.ends}
    extra = [
        Leaf(v, (k,)) for k, v in flags.items() if isinstance(v, Tensor) and id(v) not in given
    ]
    return found + extra if found else []


@contextmanager
def _inside(listening: list[Sources], pauses: Callable[[Follower], bool]) -> Iterator[None]:
    """A source may draw from another, whose batches are then its own business."""
    for sources in listening:
        sources.is_busy, sources.follower.is_paused = True, pauses(sources.follower)
    try:
        yield
    finally:
        for sources in listening:
            sources.is_busy = sources.follower.is_paused = False


def _drawn(source: str, describe: Describer, owner: Any, draw: Callable[[], Any]) -> Any:
    __tracebackhide__ = True
    listening, is_fresh = Sources.listening(), describe is _of_rollout
    with _inside(listening, lambda _: is_fresh):
        batch = draw()
    for sources in listening if batch is not None else ():
        try:
            if is_fresh and sources.follower.shadows:  # A collector may fill one buffer again.
                with quietly():
                    sources.follower.forget(list(leaves(batch)))
            sources.offer(source, lambda: describe(owner, batch), batch)
        except UserError:
            sources.follower.lose(f"the rows of {source}'s batch are not clear: `mark` it")
    return batch


def _returning(source: str, describe: Describer) -> Callable[[Any], Any]:
    def wrap(method: Any) -> Any:
        @wraps(method)
        def marked(self: Any, *args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            return _drawn(source, describe, self, lambda: method(self, *args, **kwargs))

        return marked

    return wrap


def _yielding(method: Any) -> Any:
    @wraps(method)
    def marked(self: Any) -> Iterator[Any]:
        __tracebackhide__ = True
        batches = method(self)
        try:
            with suppress(StopIteration):
                while True:
                    yield _drawn("a collector", _of_rollout, self, lambda: next(batches))
        finally:
            getattr(batches, "close", bool)()

    return marked


def _storing(method: Any) -> Any:
    """Samples are marked afresh, so a large storage needs labels only to keep a leak."""

    @wraps(method)
    def store(self: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True

        def is_clean(follower: Follower) -> bool:
            with quietly(), suppress(UserError):
                if not follower.is_whole_program:
                    return False
                return not (follower.shadows and follower.has_leaked(list(leaves((args, kwargs)))))
            return True

        with _inside(Sources.listening(), is_clean):
            return method(self, *args, **kwargs)

    return store


def _of_loader(iterator: Any, batch: Any) -> Described:
    found = list(leaves(tuple(batch) if type(batch) is list else batch))
    found = [leaf for leaf in found if isinstance(leaf.value, Tensor) and leaf.value.ndim]
    mask = batch.get("attention_mask") if isinstance(batch, Mapping) else None
    mask = mask if isinstance(mask, Tensor) and mask.ndim == 2 and mask.shape[1] > 1 else None
    if iterator._collate_fn is default_collate or mask is not None:
        return found, Description(mask=mask)
    # A `collate_fn` may put time first, or join its samples. Only the batch size tells.
    size = getattr(iterator._index_sampler, "batch_size", None)
    shapes = [leaf.value.shape for leaf in found if leaf.row is None]
    leading = {shape[0] for shape in shapes}
    has_column = any(len(shape) == 1 for shape in shapes)
    is_square = any(shape[1:2] == (size,) for shape in shapes)
    if size and len(leading) < 2 and (has_column or (leading <= {size} and not is_square)):
        if max(leading, default=0) > size:
            raise UserError("Its samples are joined.")
        return found, Description()
    if size and all(shape[1:2] == (size,) != shape[:1] or shape == (size,) for shape in shapes):
        return found, Description(batch_axis=1)
    raise UserError("The rows are not clear.")


def _of_rollout(owner: Any, batch: Any, is_timed: bool = True) -> Described:
    if not is_tensordict(batch):
        return list(leaves(batch)), Description()
    if batch.ndim not in (1, 2):
        raise UserError("The rows are not clear.")
    found = list(leaves(batch))
    is_timed = is_timed or batch.ndim == 2
    flags = {leaf.path: leaf.value for leaf in found if leaf.row is None and is_timed}
    ends, mask = flags.get(("next", "done")), flags.get(("collector", "mask"))
    if ends is not None:
        ends = ends.reshape(*batch.shape, -1).all(-1)
        if (ids := flags.get(("collector", "traj_ids"))) is not None and ids.shape == ends.shape:
            ends[..., :-1] |= ids[..., 1:] != ids[..., :-1]  # Workers' batches are concatenated.
    if is_timed and batch.ndim == 1 and ends is None:
        raise UserError("The episodes are not clear.")
    if batch.shape[1:] == (1,):
        return found, Description()
    is_time_major = batch.ndim == 2 and batch.names[0] == "time"
    return found, Description(mask, ends, batch_axis=int(is_time_major))


def _of_buffer(buffer: Any, batch: Any) -> Described:
    if type(batch) is tuple and len(batch) == 2 and type(batch[1]) is dict:  # `return_info=True`
        batch, info = batch
        found, said = _of_buffer(buffer, batch)
        return found + [each for each in leaves(info) if isinstance(each.value, Tensor)], said
    return _of_rollout(buffer, batch, is_timed=is_a(buffer._sampler, "SliceSampler"))


def _definers(home: type, method: str) -> Iterator[type]:
    """The library's class, and those of its own subclasses that have this method afresh."""
    if method in vars(home):
        yield home
    children: list[type] = type.__subclasses__(home)
    for child in children:
        if child.__module__.partition(".")[0] == home.__module__.partition(".")[0]:
            yield from _definers(child, method)


_BUFFER = "torchrl.data", "ReplayBuffer"
_HOOKS: dict[tuple[str, str, str], Callable[[Any], Any]] = {
    ("torch.utils.data.dataloader", "_BaseDataLoaderIter", "__next__"): _returning(
        "a `DataLoader`", _of_loader
    ),
    ("torchrl.envs", "EnvBase", "rollout"): _returning("`rollout`", _of_rollout),
    ("torchrl.collectors", "BaseCollector", "__iter__"): _yielding,
    ("torchrl.collectors", "DataCollectorBase", "__iter__"): _yielding,  # before torchrl 0.11
    (*_BUFFER, "sample"): _returning("a replay buffer", _of_buffer),
    (*_BUFFER, "extend"): _storing,
    (*_BUFFER, "add"): _storing,
}
_PATCHES: dict[tuple[type, str], Patch] = {}
