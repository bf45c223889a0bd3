"""Whose code made a torch call: the user's, torch's on their behalf, or a library's."""

import os
import re
import sys
from collections.abc import Iterable
from importlib.util import find_spec
from types import FrameType
from typing import Any, NamedTuple

import torch

from tdtutor.errors import UserError
from tdtutor.trace.frames import is_user_code

USER, LIBRARY, OPTIMIZER, TOOL = "user", "library", "optimizer", "tool"

_TORCH = os.path.join(os.path.dirname(torch.__file__), "")
_OURS = os.path.join(os.path.dirname(os.path.dirname(__file__)), "")
# These pass the program's own calls on.
_IN_THE_WAY = (os.path.join(_OURS, "trace", ""), os.path.join(_OURS, "checks", "follow", "sources"))
PLUMBING = frozenset(
    os.path.join(_TORCH, *name.split("/"))
    for name in (
        "overrides.py",
        "_tensor.py",
        "functional.py",
        "nn/functional.py",
        "nn/utils/rnn.py",
        "_jit_internal.py",
    )
)
_TORCH_LIBRARIES = ("torch.distributions", "torch.utils.data")
_MOST_CALLERS = 3
_GENERATED = re.compile(r"^<eval_with_key>|[\\/]torchinductor_[^\\/]*[\\/]")


class Files(dict[str, str]):
    """Each file name's owner: USER, LIBRARY, OPTIMIZER, or TOOL for our own checks."""

    def __init__(self, include: Iterable[str]) -> None:
        self._included = tuple(path for name in include for path in _paths_of(name))

    def __missing__(self, filename: str) -> str:
        owner = LIBRARY
        if filename.startswith(os.path.join(_TORCH, "optim", "")):
            owner = OPTIMIZER
        elif filename.startswith(_OURS) and not filename.startswith(_IN_THE_WAY):
            owner = TOOL
        elif filename.startswith(self._included) or (
            is_user_code(filename) and not _GENERATED.search(filename)
        ):
            owner = USER
        return self.setdefault(filename, owner)

    def is_users(self, filename: str) -> bool:
        return self[filename] is USER


def _paths_of(name: str) -> list[str]:
    if not isinstance(name, str):
        raise UserError(f'`include` takes names such as "my_package", and was given {name!r}.')
    if name.partition(".")[0] in ("torch", "tdtutor"):
        raise UserError(f"`include` cannot name {name}: its calls are put down to their callers.")
    try:
        spec = find_spec(name)
    except (ImportError, ValueError):
        spec = None
    if spec is None:
        raise UserError(
            f"`include` names {name!r}, which cannot be imported here. "
            "Give the name that follows `import`, not the one that pip takes."
        )
    folders = [os.path.join(folder, "") for folder in spec.submodule_search_locations or ()]
    return folders or [spec.origin or name]


class Route(NamedTuple):
    """How the user's line led to the call that is being recorded."""

    frames: list[FrameType]  # those between the two, innermost first, without torch's dispatching
    library: str

    @property
    def is_direct(self) -> bool:
        return not self.frames


def route_to(user: FrameType) -> Route:
    frames, library = [], ""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame is not user:
        code = frame.f_code
        if not (
            code.co_filename in PLUMBING
            or code.co_filename.startswith(_OURS)
            or code.co_name == "__torch_function__"
        ):
            frames.append(frame)
            module = str(frame.f_globals.get("__name__") or "torch")  # as in generated code
            if module.startswith(_TORCH_LIBRARIES):
                library = next(name for name in _TORCH_LIBRARIES if module.startswith(name))
            elif (package := module.partition(".")[0]) != "torch":
                library = library if package in sys.stdlib_module_names else package
        frame = frame.f_back
    return Route(frames, library)


def callers_of(user: FrameType, files: Files) -> list[FrameType]:
    """The next few frames of the user's above this one, innermost first."""
    found: list[FrameType] = []
    frame = user
    while frame.f_back and frame.f_code.co_name != "<module>" and len(found) < _MOST_CALLERS:
        frame = frame.f_back
        if files[frame.f_code.co_filename] is USER:
            found.append(frame)
    return found


def has_compiled() -> bool:
    dynamo = sys.modules.get("torch._dynamo.utils")
    return bool(dynamo and dynamo.counters.get("stats", {}).get("unique_graphs"))


def may_run_compiled() -> bool:
    """Something in this process was compiled, scripted or traced, and no mode sees into it."""
    scripted: Any = torch.jit._state._python_cu
    return has_compiled() or bool(scripted.get_functions())
