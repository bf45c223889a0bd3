"""Learn to debug batched data in torch, TensorDict and TorchRL.

The public names resolve on first use, so importing this package loads no torch.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from tdtutor.errors import course_is_missing

if TYPE_CHECKING:
    from tdtutor.checks.batch import check_batch
    from tdtutor.checks.diff.functions import diff
    from tdtutor.checks.env.checking import check_env
    from tdtutor.checks.follow.following import follow
    from tdtutor.checks.follow.sources import mark
    from tdtutor.checks.watch.watching import watch
    from tdtutor.diagnosis import diagnose
    from tdtutor.layout.showing import show
    from tdtutor.lesson.comparing import compare
    from tdtutor.lesson.drills.practice import drill
    from tdtutor.lesson.exercises import exercise
    from tdtutor.lesson.predicting import predict
    from tdtutor.lesson.start_page import overview

__version__ = "0.2.0"
__all__ = [
    "check_batch",
    "check_env",
    "compare",
    "diagnose",
    "diff",
    "drill",
    "exercise",
    "follow",
    "mark",
    "overview",
    "predict",
    "show",
    "watch",
]

_HOMES = {
    "check_batch": "checks.batch",
    "check_env": "checks.env.checking",
    "compare": "lesson.comparing",
    "diagnose": "diagnosis",
    "diff": "checks.diff.functions",
    "drill": "lesson.drills.practice",
    "exercise": "lesson.exercises",
    "follow": "checks.follow.following",
    "mark": "checks.follow.sources",
    "overview": "lesson.start_page",
    "predict": "lesson.predicting",
    "show": "layout.showing",
    "watch": "checks.watch.watching",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"tdtutor has no {name!r}; it offers {', '.join(__all__)}")
    if _HOMES[name].startswith("lesson.") and (advice := course_is_missing()):
        raise ImportError(f"`tdtutor.{name}` {advice}")
    return getattr(import_module(f"tdtutor.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def load_ipython_extension(shell: Any) -> None:
    import_module("tdtutor.ipython").load(shell)


def unload_ipython_extension(shell: Any) -> None:
    import_module("tdtutor.ipython").unload(shell)


if getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)():
    import_module("tdtutor.ipython").offer_watch()
