"""torch's tensors, modules and data loaders."""

import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from tdtutor.adapters.frames import Frame, Stack
from tdtutor.adapters.objects import (
    UNKNOWN,
    Shape,
    as_dict,
    definer_of,
    is_a,
    items_of,
    package_of,
    state_of,
    type_name,
)
from tdtutor.records import RAGGED_AXIS

# Frames that only pass a call on.
PLUMBING = ("_call_impl", "_wrapped_call_impl", "inner", "wrapper", "wrapped")
_WORKER_FRAME = re.compile(r'File "(.+)", line (\d+), in (\S+)\n(?: {4}(.*))?')


def without_torch_functions() -> AbstractContextManager[Any]:
    """Keeps function modes, and the `__torch_function__` of subclasses, from running."""
    torch = sys.modules.get("torch")
    return torch._C.DisableTorchFunction() if torch else nullcontext()


def tensor_fact(tensor: Any, name: str) -> Any:
    """An attribute such as `dtype`, read so that no subclass is asked."""
    try:
        with without_torch_functions():
            return getattr(sys.modules["torch"]._C.TensorBase, name).__get__(tensor)
    except (RuntimeError, TypeError, ValueError):
        return UNKNOWN


def _ask(tensor: Any, method: str) -> Any:
    """The result of a method that reads only metadata, or None if this tensor has none."""
    try:
        with without_torch_functions():
            return getattr(sys.modules["torch"]._C.TensorBase, method)(tensor)
    except (RuntimeError, TypeError, ValueError):  # sparse, nested, or wrapped by vmap
        return None


def is_nested(value: Any) -> bool:
    return is_a(value, "NestedTensor") or (
        is_a(value, "Tensor") and tensor_fact(value, "is_nested") is True
    )


def tensor_shape(tensor: Any) -> Shape | None:
    """None for a nested tensor, and for a lazy module's parameter, which has no shape yet."""
    if is_nested(tensor) or is_a(tensor, "UninitializedTensorMixin"):
        return None
    sizes = items_of(tensor_fact(tensor, "shape"))
    return None if sizes is None else tuple(n if type(n) is int else RAGGED_AXIS for n in sizes)


def row_shapes(nested: Any) -> list[Shape]:
    """The shape of each row of a nested tensor. Its data is not touched, as `unbind` would."""
    state = state_of(nested)
    if not is_a(nested, "NestedTensor"):
        with without_torch_functions():
            sizes = _ask(nested, "_nested_tensor_size")
            return [] if sizes is None or not sizes.dim() else list(map(tuple, sizes.tolist()))
    shape = [n if type(n) is int else RAGGED_AXIS for n in state["_size"]]
    has_holes = state.get("_lengths") is not None
    numbers = owned_numbers(state["_lengths" if has_holes else "_offsets"])
    if numbers is None:
        return [tuple(shape[1:])] * max(shape[0], 0)
    lengths = (numbers if has_holes else numbers[1:] - numbers[:-1]).tolist()
    return [tuple(length if n == RAGGED_AXIS else n for n in shape[1:]) for length in lengths]


def is_contiguous(tensor: Any) -> bool:
    return _ask(tensor, "is_contiguous") is not False


def place_of(tensor: Any) -> tuple[int, int]:
    """The address of a tensor's storage, which is 0 if it has none, and its offset there."""
    storage = _ask(tensor, "untyped_storage") if _is_plain(tensor) else None
    try:
        return (0, 0) if storage is None else (storage.data_ptr(), _ask(tensor, "storage_offset"))
    except RuntimeError:
        return 0, 0


def _is_plain(tensor: Any) -> bool:
    torch = sys.modules["torch"]
    return type(tensor) is torch.Tensor or type(tensor) is torch.nn.Parameter


def owned_numbers(tensor: Any) -> Any:
    """A numpy copy of a dense CPU tensor if torch's allocator still holds its memory, or None.

    Memory that it borrows, from a file, an array or another process, may have been released, and
    so may a storage that was resized. Reading either would end the process.
    """
    torch, shape = sys.modules["torch"], tensor_shape(tensor)
    if shape is None or not place_of(tensor)[0] or "numpy" not in sys.modules:
        return None
    with without_torch_functions(), torch._C._DisableTorchDispatch():
        is_dense = tensor.is_cpu and tensor.layout == torch.strided and not tensor.is_quantized
        storage = tensor.untyped_storage()
        if not is_dense or tensor.is_complex() or not storage.resizable() or storage.is_shared():
            return None
        last = sum((size - 1) * step for size, step in zip(shape, tensor.stride(), strict=True))
        if (tensor.storage_offset() + last + 1) * tensor.element_size() > storage.nbytes():
            return None
        # A copy, because a storage that was lent to numpy can no longer be resized.
        dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
        try:
            return tensor.detach().to(dtype, copy=True).numpy()
        except (RuntimeError, TypeError):  # a dtype that numpy lacks, or inside `vmap`
            return None


def module_members(module: object) -> dict[str, Any]:
    """The parameters, buffers and submodules that an `nn.Module` files away."""
    state = state_of(module) if is_a(module, "Module") else {}
    filed = (as_dict(state.get(name)) for name in ("_parameters", "_buffers", "_modules"))
    return {name: member for part in filed for name, member in part.items()}


def sample_shape(distribution: object) -> Shape:
    state = state_of(distribution)
    parts = (items_of(state.get(name)) or () for name in ("_batch_shape", "_event_shape"))
    return tuple(size for part in parts for size in part)


def dataset_length(dataset: Any) -> int | None:
    """None for a dataset of the user's own, as only its `__len__` could tell."""
    if package_of(definer_of(type(dataset), "__len__")) not in ("builtins", "torch"):
        return None
    if is_a(dataset, "Subset"):
        return dataset_length(state_of(dataset).get("indices"))
    if is_a(dataset, "TensorDataset"):
        return dataset_length((items_of(state_of(dataset).get("tensors")) or [None])[0])
    if is_a(dataset, "Tensor"):
        return (tensor_shape(dataset) or [None])[0]
    return len(dataset) if type(dataset) in (list, tuple, range) else None


def loader_batching(loader: object) -> tuple[Any, Any]:
    """The batch size and the dataset of a `DataLoader` that keeps a short last batch."""
    state = state_of(loader)
    batching = state_of(state.get("batch_sampler"))
    return None if batching.get("drop_last") else batching.get("batch_size"), state.get("dataset")


def is_loading(stack: Stack) -> bool:
    return any(stack.inside("_BaseDataLoaderIter"))


def rows_being_fetched(stack: Stack) -> tuple[Any, list[Any]]:
    """The dataset that a `DataLoader` is reading in this process, and the rows of this batch."""
    for frame in stack.inside("_MapDatasetFetcher"):
        rows = items_of(frame.local("possibly_batched_index")) or []
        return state_of(frame.owner).get("dataset"), rows
    return None, []


def refused_by_collate(stack: Stack) -> Any:
    """The value that the default collate function gave up on, or UNKNOWN."""
    frame = stack.last
    return (
        frame.local("elem")
        if is_default_collate(frame.code.co_filename) and frame.is_raising
        else UNKNOWN
    )


def arrays_being_collated(stack: Stack) -> list[Any]:
    frame = stack.running("collate_numpy_array_fn")
    return items_of(frame.local("batch")) or [] if frame else []


class WorkerEntry(NamedTuple):
    """One frame of a traceback that came as text."""

    file: str
    number: int
    function: str
    source: str


class WorkerFailure(NamedTuple):
    entries: list[WorkerEntry]
    message: str
    is_collating: bool
    dataset: Any
    rows: range | None  # those of the failed batch, if the loader takes them in order


def loader_worker_failures(stack: Stack) -> Iterator[WorkerFailure]:
    """An error that a `DataLoader` raises again on behalf of a worker."""
    loader = next(stack.inside("_MultiProcessingDataLoaderIter"), None)
    text = state_of(stack.last.owner).get("exc_msg")
    if loader is None or type(text) is not str or not (found := _WORKER_FRAME.findall(text)):
        return
    state = state_of(loader.owner)
    batching = state_of(state["_index_sampler"])
    samplers = list(map(type_name, (state["_index_sampler"], batching.get("sampler"))))
    rows = None
    if samplers == ["BatchSampler", "SequentialSampler"] and state.get("_in_order", True):
        first = (state["_rcvd_idx"] - 1) * batching["batch_size"]
        rows = range(first, first + batching["batch_size"])
    entries = [WorkerEntry(file, int(number), *rest) for file, number, *rest in found]
    is_collating = any(
        each.function == "fetch" and "collate_fn(" in each.source for each in entries
    )
    message = [line for line in text.splitlines() if line[:1].strip()][-1]
    yield WorkerFailure(entries, message, is_collating, state["_dataset"], rows)


def is_default_collate(filename: str) -> bool:
    return re.search(r"_utils[\\/]collate\.py$", filename) is not None


def class_refused_by_load(stack: Stack) -> str:
    """The class that `torch.load` would not unpickle with `weights_only=True`, if any."""
    path = stack.last.local("full_path")
    is_refusal = stack.last.module == "torch._weights_only_unpickler" and type(path) is str
    return path.rpartition(".")[2] if is_refusal else ""


def frames_above_vmap(stack: Stack) -> list[Frame]:
    modules = [frame.module for frame in stack.frames]
    name = "torch._functorch.vmap"
    return stack.frames[: modules.index(name)] if name in modules else []


def refused_by_distribution(stack: Stack) -> Any:
    """The tensor that breaks a distribution's constraint, as it was before any broadcast."""
    if not is_a(stack.last.owner, "Distribution") or "valid" not in stack.last.locals:
        return UNKNOWN
    name = stack.last.local("param")
    given = (frame.local(name) for frame in stack.library if type(name) is str)
    return next((each for each in given if is_a(each, "Tensor")), stack.last.local("value"))
