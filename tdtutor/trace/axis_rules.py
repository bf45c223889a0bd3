"""For each kind of operation, where each dim of its result came from. `axes.py` has the table.

A rule reads a node's bound arguments. It never matches two dims because their sizes are equal.
"""

from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from tdtutor.trace.arguments import Opaque
from tdtutor.trace.graph import TensorNode


class Axis(NamedTuple):
    """One dim of one recorded tensor."""

    node: TensorNode
    dim: int

    @property
    def size(self) -> int:
        return self.node.shape[self.dim]


class How(Enum):
    SAME = auto()  # it is its inputs' axis, wherever that now stands
    RESIZED = auto()  # cut, padded or concatenated
    REPEATED = auto()
    MERGED = auto()  # the product of its inputs
    SPLIT = auto()  # one factor of its inputs
    NEW = auto()  # its size was given as a number, or came from outside torch
    UNKNOWN = auto()


class AxisSource(NamedTuple):
    how: How
    inputs: tuple[Axis, ...] = ()


Arguments = dict[str, Any]
AxisRule = Callable[[TensorNode, Arguments], list[AxisSource]]
NEW = AxisSource(How.NEW)


def _same(node: TensorNode, dims: Iterable[int] | None = None) -> list[AxisSource]:
    rank = len(node.shape)
    wanted = range(rank) if dims is None else dims
    return [AxisSource(How.SAME, (Axis(node, dim % rank),)) for dim in wanted]


def _changed(axis: Axis, size: int, how: How = How.RESIZED) -> AxisSource:
    return AxisSource(How.SAME if size == axis.size else how, (axis,))


def _broadcast(operands: Iterable[list[AxisSource]], shape: Sequence[int]) -> list[AxisSource]:
    """Operands line up from the right. A dim of 1 that was stretched is no source."""
    given, sources = list(operands), []
    for at in range(-len(shape), 0):
        facing = [each[at] for each in given if len(each) >= -at]
        axes = [a for e in facing if e.how is How.SAME for a in e.inputs if a.size == shape[at]]
        other = next((each for each in facing if each.how is not How.SAME), NEW)
        sources.append(AxisSource(How.SAME, tuple(dict.fromkeys(axes))) if axes else other)
    return sources


def dims_in(given: Any, rank: int) -> list[int]:
    """A `dim` argument as a list of dims, counted from the left. None means all."""
    if given is None or given in ((), []):
        return list(range(rank))
    return [dim % max(rank, 1) for dim in ([given] if type(given) is int else given)]


def created(node: TensorNode, _: Arguments) -> list[AxisSource]:
    return [NEW] * len(node.shape)


def like_input(node: TensorNode, _: Arguments) -> list[AxisSource]:
    return _same(node.parents[0])


def like_last(node: TensorNode, _: Arguments) -> list[AxisSource]:
    return _same(node.parents[-1])


def converted(node: TensorNode, given: Arguments) -> list[AxisSource]:
    is_of_tensor = [each.shape for each in node.parents] == [node.shape]
    return like_input(node, given) if is_of_tensor else created(node, given)


def elementwise(node: TensorNode, _: Arguments) -> list[AxisSource]:
    return _broadcast(map(_same, node.parents), node.shape)


def each_broadcast(node: TensorNode, _: Arguments) -> list[AxisSource]:
    own = node.parents[node.output : node.output + 1] if node.output < 2 else node.parents[2:]
    alone, together = _broadcast(map(_same, own), node.shape), elementwise(node, _)
    return [one if one is not NEW else both for one, both in zip(alone, together, strict=True)]


def reduction(node: TensorNode, given: Arguments) -> list[AxisSource]:
    if len(node.parents) > 1:  # `max(a, b)`
        return elementwise(node, given)
    kept = _same(node.parents[0])
    gone = dims_in(given.get("dim"), len(kept))
    if given.get("keepdim"):
        return [NEW if dim in gone else each for dim, each in enumerate(kept)]
    return [each for dim, each in enumerate(kept) if dim not in gone]


def without_dim(node: TensorNode, given: Arguments) -> list[AxisSource]:
    return reduction(node, {"dim": given.get("dim", 0)})


def reordering(node: TensorNode, given: Arguments) -> list[AxisSource]:
    rank = len(node.shape)
    order = list(range(rank))
    if node.name == "permute":
        order = list(given["dims"])
    elif node.name in ("t", "T"):
        order.reverse()
    elif node.name in ("movedim", "moveaxis"):
        moved, places = (dims_in(given[name], rank) for name in ("source", "destination"))
        order = [dim for dim in order if dim not in moved]
        for place, dim in sorted(zip(places, moved, strict=True)):
            order.insert(place, dim)
    else:
        first = given["dim0"] if "dim0" in given else given.get("axis0", -2)
        second = given["dim1"] if "dim1" in given else given.get("axis1", -1)
        order[first], order[second] = order[second], order[first]
    return _same(node.parents[0], order)


def squeeze(node: TensorNode, given: Arguments) -> list[AxisSource]:
    shape = node.parents[0].shape
    named = dims_in(given.get("dim"), len(shape))
    return _same(
        node.parents[0], [d for d, size in enumerate(shape) if size != 1 or d not in named]
    )


def unsqueeze(node: TensorNode, given: Arguments) -> list[AxisSource]:
    sources = _same(node.parents[0])
    sources.insert(given["dim"] % len(node.shape), NEW)
    return sources


def reshape(node: TensorNode, _: Arguments) -> list[AxisSource]:
    """Runs of dims that hold the same number of elements, before and after, belong together."""
    data, new = node.parents[0], node.shape
    old, sources, i, j = data.shape, list[AxisSource](), 0, 0
    while j < len(new):
        if i < len(old) and old[i] == 1 and new[j] != 1:
            i += 1
        elif i == len(old) or (new[j] == 1 and old[i] != 1):
            sources, j = [*sources, NEW], j + 1
        else:
            first, start, have, need = i, j, old[i], new[j]
            while have != need:
                if have < need:
                    i, have = i + 1, have * old[i + 1]
                else:
                    j, need = j + 1, need * new[j + 1]
            i, j = i + 1, j + 1
            axes = tuple(Axis(data, dim) for dim in range(first, i))
            how = How.SPLIT if j - start > 1 else How.MERGED if len(axes) > 1 else How.SAME
            sources += [AxisSource(how, axes)] * (j - start)
    return sources


def flatten(node: TensorNode, given: Arguments) -> list[AxisSource]:
    data = node.parents[0]
    first, last = dims_in([given.get("start_dim", 0), given.get("end_dim", -1)], len(data.shape))
    sources, axes = _same(data), tuple(Axis(data, dim) for dim in range(first, last + 1))
    if first != last:
        sources[first : last + 1] = [AxisSource(How.MERGED, axes)]
    return sources or [NEW]


def repeat(node: TensorNode, _: Arguments) -> list[AxisSource]:
    data = node.parents[0]
    added = len(node.shape) - len(data.shape)
    sizes = enumerate(node.shape[added:])
    return [NEW] * added + [_changed(Axis(data, dim), size, How.REPEATED) for dim, size in sizes]


def repeat_interleave(node: TensorNode, given: Arguments) -> list[AxisSource]:
    if given.get("dim") is None:
        axes = tuple(source.inputs[0] for source in _same(node.parents[0]))
        return [AxisSource(How.REPEATED, axes)]
    return repeat(node, given)


def resized(node: TensorNode, _: Arguments) -> list[AxisSource]:
    """Every dim stays in its place, and some may change their size."""
    return [_changed(Axis(node.parents[0], dim), size) for dim, size in enumerate(node.shape)]


def cat(node: TensorNode, given: Arguments) -> list[AxisSource]:
    parts = [each for each in node.parents if len(each.shape) == len(node.shape)]
    default = int(node.name == "hstack" and len(node.shape) > 1)
    joined = given.get("dim", default) % len(node.shape)
    columns = [tuple(Axis(each, dim) for each in parts) for dim in range(len(node.shape))]
    sources = [AxisSource(How.SAME, tuple(dict.fromkeys(axes))) for axes in columns]
    if len(parts) > 1 or parts[0].shape != node.shape:
        sources[joined] = AxisSource(How.RESIZED, columns[joined])
    return sources


def stack(node: TensorNode, given: Arguments) -> list[AxisSource]:
    sources = _broadcast(map(_same, node.parents), node.parents[0].shape)
    sources.insert(given.get("dim", 0) % len(node.shape), NEW)
    return sources


def pad_sequence(node: TensorNode, given: Arguments) -> list[AxisSource]:
    longest = AxisSource(How.RESIZED, tuple(Axis(each, 0) for each in node.parents))
    leading = [NEW, longest] if given.get("batch_first") else [longest, NEW]
    return leading + _same(node.parents[0])[1:]


def indexing(node: TensorNode, given: Arguments) -> list[AxisSource]:
    data, index = node.parents[0], given["index"]
    parts = list(index) if type(index) is tuple else [index]
    widths = list(map(_width, parts))
    if not any(part is ... for part in parts):
        parts, widths = [*parts, ...], [*widths, 0]
    sources: list[AxisSource | Axis] = []  # an `Axis` is one that is sliced
    lists: list[list[AxisSource]] = []
    places: list[int] = []
    dim = 0
    for part, width in zip(parts, widths, strict=True):
        if part is ...:
            width = len(data.shape) - sum(widths)
            sources += _same(data, range(dim, dim + width))
        elif part is None:
            sources.append(NEW)
        elif type(part) is slice:
            sources.append(Axis(data, dim))
        elif type(part) is TensorNode and part.dtype != "bool":
            lists, places = [*lists, _same(part)], places + [len(sources)] * bool(part.shape)
        elif type(part) is not int:  # a mask, an array or a list picks some of what is there
            picked = AxisSource(How.RESIZED, tuple(Axis(data, dim + at) for at in range(width)))
            rank = (
                len(part.shape)
                if type(part) is Opaque and part.shape and part.dtype != "bool"
                else 1
            )
            lists, places = [*lists, [picked] * rank], [*places, len(sources)]
        dim += width
    if places:  # Indices that stand apart put their dims first.
        at, rank = places[0] if len(set(places)) == 1 else 0, max(map(len, lists))
        sources[at:at] = _broadcast(lists, node.shape[at : at + rank])
    pairs = zip(sources, node.shape, strict=True)
    return [_changed(each, size) if isinstance(each, Axis) else each for each, size in pairs]


def _width(part: Any) -> int:
    """How many dims one part of an index takes."""
    if part is None or part is ...:
        return 0
    return len(part.shape) if getattr(part, "dtype", "") == "bool" else 1


def gather(node: TensorNode, _: Arguments) -> list[AxisSource]:
    return _same(node.parents[1])


def take_along_dim(node: TensorNode, given: Arguments) -> list[AxisSource]:
    sources = elementwise(node, given)
    sources[given["dim"]] = _same(node.parents[1])[given["dim"]]
    return sources


def index_select(node: TensorNode, given: Arguments) -> list[AxisSource]:
    sources = _same(node.parents[0])
    sources[given["dim"]] = (_same(node.parents[1]) or [NEW])[0]
    return sources


def masked_select(node: TensorNode, _: Arguments) -> list[AxisSource]:
    return [AxisSource(How.RESIZED, tuple(each.inputs[0] for each in _same(node.parents[0])))]


def drawn(node: TensorNode, given: Arguments) -> list[AxisSource]:
    """`topk` and `multinomial` are told how many to take."""
    sources = _same(node.parents[0])
    sources[given.get("dim", -1)] = NEW
    return sources


def one_hot(node: TensorNode, _: Arguments) -> list[AxisSource]:
    return [*_same(node.parents[0]), NEW]


def embedding(node: TensorNode, given: Arguments) -> list[AxisSource]:
    indices = given["input" if "input" in given else "indices"]
    return _same(indices) + _same(given["weight"])[1:]


def linear(node: TensorNode, given: Arguments) -> list[AxisSource]:
    return _same(given["input"])[:-1] + _same(given["weight"])[:-1]


def matmul(node: TensorNode, _: Arguments) -> list[AxisSource]:
    left, right = map(_same, node.parents[-2:])
    own = left[-2:-1] + (right[-1:] if len(right) > 1 else [])
    return _broadcast([left[:-2], right[:-2]], node.shape[: len(node.shape) - len(own)]) + own


def einsum(node: TensorNode, given: Arguments) -> list[AxisSource]:
    equation = given["args"][0].replace(" ", "").replace("...", ".")
    terms, _, result = equation.partition("->")
    found: dict[str, list[list[AxisSource]]] = {}
    for term, operand in zip(terms.split(","), node.parents, strict=True):
        sources, spare = _same(operand), len(operand.shape) - len(term) + 1
        for letter in term:
            width = spare if letter == "." else 1
            found.setdefault(letter, []).append(sources[:width])
            del sources[:width]
    made: list[AxisSource] = []
    for letter in result:
        width = max(map(len, found[letter]))
        made += _broadcast(found[letter], node.shape[len(made) : len(made) + width])
    return made


def attention(node: TensorNode, given: Arguments) -> list[AxisSource]:
    return _same(given["query"])[:-1] + _same(given["value"])[-1:]


def convolution(node: TensorNode, given: Arguments) -> list[AxisSource]:
    sources, weight = resized(node, given), given["weight"]
    channels = len(node.shape) - len(weight.shape) + 1
    sources[channels] = _changed(
        Axis(weight, int("transpose" in node.name)), node.shape[channels], How.REPEATED
    )
    return sources


def recurrent(node: TensorNode, given: Arguments) -> list[AxisSource]:
    """The output, and then the last states. The width is the layer's own."""
    if "batch_sizes" in given:  # a packed sequence
        return created(node, given)
    data = _same(node.parents[0])
    return [NEW, data[0 if given["batch_first"] else 1], NEW] if node.output else [*data[:-1], NEW]


def cell(node: TensorNode, _: Arguments) -> list[AxisSource]:
    return [*_same(node.parents[0])[:-1], NEW]


def class_loss(node: TensorNode, _: Arguments) -> list[AxisSource]:
    scores = _same(node.parents[0])
    return scores[:1] + scores[2:] if node.shape else []


def vmap_output(node: TensorNode, _: Arguments) -> list[AxisSource]:
    return [NEW, *_same(node.parents[0])]
