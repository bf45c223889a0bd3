"""numpy's arrays, read through `ndarray`'s own descriptors so that no subclass is asked."""

import sys
from typing import Any

from tdtutor.adapters.objects import is_a


def array_fact(array: Any, name: str) -> Any:
    """An attribute of an array or a scalar, such as `shape` or `dtype`."""
    numpy = sys.modules["numpy"]
    return getattr(numpy.ndarray if is_a(array, "ndarray") else numpy.generic, name).__get__(array)


def address_of(array: Any) -> int:
    return array_fact(array, "__array_interface__")["data"][0]


def owned_numbers(array: Any) -> Any:
    """A plain view of an array's numbers if numpy itself holds their memory, or else None.

    Memory that it borrows, from a file, a tensor or `SharedMemory`, may have been released.
    """
    numpy = sys.modules["numpy"]
    if array_fact(array, "dtype").kind not in "biuf":
        return None
    if is_a(array, "generic"):
        return numpy.asarray(array)
    owner = array
    while is_a(array_fact(owner, "base"), "ndarray"):
        owner = array_fact(owner, "base")
    if not array_fact(owner, "flags").owndata:
        return None
    # `resize` can move an array's memory from under its views.
    view, whole = (numpy.ndarray.view(each, numpy.ndarray) for each in (array, owner))
    home = getattr(numpy.lib, "array_utils", numpy)  # numpy 2 moved it
    (start, end), (first, last) = map(home.byte_bounds, (view, whole))
    return view if first <= start and end <= last else None
