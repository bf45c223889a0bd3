"""Explain an exception from its live frames. Importing this package loads no torch."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from tdtutor.diagnosis.costs import allowance
from tdtutor.diagnosis.values import type_name
from tdtutor.recording.frames import source_line
from tdtutor.records import Finding
from tdtutor.render.findings import Findings

__all__ = ["diagnose"]

_MOST_MEMBERS = 10  # of an exception group


def diagnose(error: BaseException | None = None) -> Findings:
    """Name the key, the entry, the cause and the fix of an error, best finding first.

    With no argument it takes the exception being handled, or else the last uncaught one.
    It never raises, runs none of your code, and has no finding where it does not know.
    """
    if error is None:
        error = _latest_error()
    if error is None:
        return Findings(nothing="No diagnosis: no error has been raised yet.")
    if not issubclass(type(error), BaseException):
        return Findings(
            nothing=f"No diagnosis: `diagnose` takes an exception, and was given a value of type "
            f"`{type_name(error)}`. To see the layout of data, use `show`."
        )
    found: list[Finding] = []
    with suppress(Exception), _leaving_no_trace():
        found = _with_origins(error)
    return Findings(found, nothing=f"No diagnosis: no rule explains this {type_name(error)}.")


def _latest_error() -> BaseException | None:
    for error in (sys.exception(), vars(sys).get("last_exc"), vars(sys).get("last_value")):
        if error is not None:
            return error
    return None


def _with_origins(error: BaseException) -> list[Finding]:
    from tdtutor.diagnosis.joins import joins_of, lined_up
    from tdtutor.diagnosis.origins import with_origins
    from tdtutor.diagnosis.rules.operands import conflict_in
    from tdtutor.diagnosis.scene import scenes_of
    from tdtutor.diagnosis.suspects import Suspects
    from tdtutor.diagnosis.values import lookup

    suspects = Suspects()
    for scene in scenes_of(error)[:1]:
        with suppress(Exception):
            if conflict := conflict_in(scene):
                held = tuple(each.value for each in conflict.operands)
                suspects = Suspects(held, conflict.aspect, conflict.sizes)
            for join in joins_of(scene):
                for odd in lined_up(scene, join)[1][:1]:
                    pair = (lookup(join.entries[at], odd.path) for at in (odd.entry, odd.reference))
                    suspects = Suspects(tuple(pair), odd.aspect, is_ranked=odd.has_majority)
    return with_origins(error, _findings(error), suspects)


def _findings(error: BaseException) -> list[Finding]:
    """What the first rule that knows this error has to say."""
    # The rules load here, so that `tdtutor explain` starts without them.
    from tdtutor.diagnosis.rules import RULES
    from tdtutor.diagnosis.scene import scenes_of

    scenes = scenes_of(error)
    for rule in RULES:
        for scene in scenes:
            # Rules read other libraries' private state. One that trips must not silence the rest.
            with suppress(Exception):
                if found := list(rule(scene)):
                    line = source_line(scene.user.step) if scene.user else None
                    return [replace(each, line=line) for each in found]
    if issubclass(type(error), BaseExceptionGroup):
        members = vars(BaseExceptionGroup)["exceptions"].__get__(error)
        return [each for member in members[:_MOST_MEMBERS] for each in _findings(member)]
    return []


@contextmanager
def _leaving_no_trace() -> Iterator[None]:
    """Bound the work, keep warnings in, and keep tensor subclasses and modes from running."""
    with ExitStack() as stack:
        stack.enter_context(allowance())
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        if numpy := sys.modules.get("numpy"):
            stack.enter_context(numpy.errstate(all="ignore"))
        if torch := sys.modules.get("torch"):
            stack.enter_context(torch._C.DisableTorchFunction())
            stack.enter_context(torch._C._DisableTorchDispatch())
            stack.enter_context(torch.no_grad())
        yield
