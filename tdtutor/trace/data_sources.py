"""Find the user's dataset, collator or env behind a library's frames. None of its code is run."""

from collections.abc import Callable, Iterable, Iterator
from inspect import getattr_static
from types import CodeType, FrameType, FunctionType

from tdtutor.trace.graph import DataSource

# The library functions that ask for data, and the methods of the user's that answer each.
_STEP = ("observation", "_apply_transform", "_call", "_step", "step")
_RESET = ("observation", "_apply_transform", "_reset", "reset")
_ANSWERS = {
    "fetch": ("__getitem__", "__iter__"),
    **dict.fromkeys(("step", "_step", "rollout", "step_wait"), _STEP),
    **dict.fromkeys(("reset", "_reset", "reset_wait"), _RESET),
}
_HOLDERS = ("dataset", "env", "_env", "envs", "_envs", "base_env", "_modules", "_transform")
_MOST_OBJECTS = 40


def data_source_in(
    frames: Iterable[FrameType], is_users: Callable[[str], bool]
) -> DataSource | None:
    """The methods whose result these frames, innermost first, are working on."""
    field = None
    for frame in frames:
        code = frame.f_code
        if code.co_name == "collate":
            field = field if (outer := _field_in(frame)) is None else outer
        elif code.co_name in _ANSWERS and not is_users(code.co_filename):
            found = methods_behind(frame.f_locals.get("self"), _ANSWERS[code.co_name], is_users)
            if found:
                return DataSource(found, field)
    return None


def _field_in(collate: FrameType) -> str | int | None:
    """The key or position of the sample that torch's `collate` has been called on."""
    caller = collate.f_back
    if caller is None or caller.f_code.co_filename != collate.f_code.co_filename:
        return None
    given = caller.f_locals
    if type(given.get("key")) is str:
        return given["key"]
    columns = enumerate(given.get("transposed", ()))
    return next((at for at, column in columns if column is given.get("samples")), None)


def methods_behind(
    owner: object, names: Iterable[str], is_users: Callable[[str], bool]
) -> tuple[CodeType, ...]:
    """The user's own methods of an object and of those that it wraps, outermost first."""
    found = (getattr_static(type(each), name, None) for each in _wrapped(owner) for name in names)
    codes = (method.__code__ for method in found if type(method) is FunctionType)
    return tuple(dict.fromkeys(code for code in codes if is_users(code.co_filename)))


def _wrapped(owner: object) -> Iterator[object]:
    queue = [owner]
    for at, each in enumerate(queue):
        if at > _MOST_OBJECTS:
            return
        yield each
        if type(each) is list:
            queue += each[:1]
        elif type(each) is dict:
            queue += list(each.values())[:8]
        else:
            held = (getattr_static(each, name, None) for name in _HOLDERS)
            queue += [inner for inner in held if inner is not None]
