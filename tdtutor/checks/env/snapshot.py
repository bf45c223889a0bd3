"""Save an env's attributes, and write them back in place.

A deep copy would be another env: it parts views from their arrays, and MuJoCo and Box2D envs
copy themselves by calling their constructors again.
"""

import random
import types
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from enum import Enum
from functools import cache, partial
from logging import Logger
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from numbers import Number
from operator import is_
from subprocess import Popen
from threading import Thread
from typing import Any

import numpy as np
import torch

_MOST_OBJECTS = 200_000
_MOST_BYTES = 256 * 2**20
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator)
_CONTAINERS = (dict, list, deque, set, bytearray)
_ELSEWHERE = (
    BaseProcess,
    Connection,
    Popen,
    Thread,
)  # Their state is in another process or thread.
_STATELESS = (
    *(type(None), type(...), Number, str, bytes, range, slice, Enum, type, Logger, np.generic),
    *(np.dtype, np.ufunc, torch.dtype, torch.device, types.ModuleType, types.FunctionType),
    *(types.MethodType, types.BuiltinFunctionType, partial, weakref.ref, random.SystemRandom),
    *(torch.nn.UninitializedParameter, torch.nn.UninitializedBuffer),
)
_STATELESS_MODULES = ("_thread", "_multiprocessing", "datetime", "re", "pathlib", "typing")
_HEAP_TYPE = 1 << 9  # the flag of a class that a `class` statement could have made


class Snapshot:
    """All that one env holds, up to the envs inside it, which it lists in `inner`."""

    def __init__(self, env: Any, is_env: Callable[[Any], bool]) -> None:
        self.env = env
        self.inner: list[Any] = []
        self.is_whole = True  # False if some state is in compiled code, a process or a file
        self._attributes = dict(vars(env))
        self._generators: list[Callable[[], object]] = []
        self._writes: list[Callable[[], object]] = []
        self._room = _MOST_BYTES
        seen, queue = {id(env): env}, deque([env])
        while queue and len(seen) < _MOST_OBJECTS:
            for child in self._save(queue.popleft()):
                if id(child) not in seen and not _is_stateless(type(child)):
                    seen[id(child)] = child
                    (self.inner if is_env(child) else queue).append(child)
        self.is_whole &= not queue

    def restore(self) -> None:
        for write in (*self._writes, *self._generators):
            write()

    def restore_generators(self) -> None:
        """For an env with state out of reach, which its attributes must stay in step with."""
        for write in self._generators:
            write()
        now = vars(self.env)
        for name, value in list(now.items()):
            if name in self._attributes and _is_seeding(name, value):
                now[name] = self._attributes[name]
            elif _is_seeding(name, value) and hasattr(type(self.env), name):
                del now[name]  # back to the class's default, which means "not seeded"

    def _save(self, value: Any) -> Iterable[Any]:
        """Gives what the value holds."""
        if isinstance(value, _GENERATORS):
            self._generators.append(_generator_writer(value))
            return ()
        if isinstance(value, np.ndarray | torch.Tensor):
            return self._save_array(value)
        kind: Any = type(value)
        if isinstance(value, _ELSEWHERE) or _is_compiled(kind):
            self.is_whole = False
            return ()
        held: list[Any] = []
        if isinstance(value, _CONTAINERS):
            held = _contents(value)
            self._writes.append(partial(_refill, value, list(held)))
        elif isinstance(value, tuple | frozenset):
            held = list(value)
        for slot in _slots(kind):
            with suppress(AttributeError):
                held.append(slot.__get__(value))
                self._writes.append(partial(slot.__set__, value, held[-1]))
        with suppress(AttributeError):
            held.append(object.__getattribute__(value, "__dict__"))
        return held

    def _save_array(self, array: Any) -> Iterable[Any]:
        is_numpy = isinstance(array, np.ndarray)
        if is_numpy and not array.flags.writeable:
            return ()
        if not is_numpy and (array.layout is not torch.strided or array.is_nested or array.is_meta):
            return ()
        if array.nbytes > self._room:
            self.is_whole = False
            return ()
        self._room -= array.nbytes
        saved = array.copy() if is_numpy else array.detach().clone()
        self._writes.append(partial(_write_array, array, saved))
        return saved.flat if is_numpy and array.dtype == object else ()


def _is_seeding(name: str, value: Any) -> bool:
    return isinstance(value, _GENERATORS) or name == "_np_random_seed"


def _generator_writer(generator: Any) -> Callable[[], object]:
    if isinstance(generator, np.random.Generator):
        return partial(setattr, generator.bit_generator, "state", generator.bit_generator.state)
    if isinstance(generator, random.Random):
        return partial(generator.setstate, generator.getstate())
    return partial(generator.set_state, generator.get_state())


def _contents(container: Any) -> list[Any]:
    if isinstance(container, dict):
        return [part for pair in container.items() for part in pair]
    return list(container)


def _refill(container: Any, saved: list[Any]) -> None:
    now = _contents(container)
    if len(now) == len(saved) and all(map(is_, now, saved)):
        return
    container.clear()
    if isinstance(container, dict):
        for key, value in zip(saved[::2], saved[1::2], strict=True):
            container[key] = value
    else:
        (container.update if isinstance(container, set) else container.extend)(saved)


def _write_array(array: Any, saved: Any) -> None:
    if isinstance(array, np.ndarray):
        if array.shape == saved.shape and array.tobytes() != saved.tobytes():
            array[...] = saved
    elif (array.shape, array.dtype, array.device) != (saved.shape, saved.dtype, saved.device):
        array.data = saved
    elif not torch.equal(array, saved):
        # An expanded tensor is written once along each axis that repeats.
        once = tuple(slice(None if stride else 1) for stride in array.stride())
        with torch.inference_mode(array.is_inference()):
            array.data[once].copy_(saved[once])


def _is_stateless(kind: type) -> bool:
    return issubclass(kind, _STATELESS) or kind.__module__.partition(".")[0] in _STATELESS_MODULES


@cache
def _is_compiled(kind: type) -> bool:
    if issubclass(kind, (*_CONTAINERS, tuple, frozenset, types.SimpleNamespace)):
        return False
    return any(
        not base.__flags__ & _HEAP_TYPE
        or isinstance(vars(base).get("__new__"), types.BuiltinFunctionType)
        for base in kind.__mro__[:-1]
    )


@cache
def _slots(kind: type) -> list[Any]:
    members = (
        each for base in kind.__mro__ if "__slots__" in vars(base) for each in vars(base).values()
    )
    return [each for each in members if isinstance(each, types.MemberDescriptorType)]
