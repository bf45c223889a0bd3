"""Explain an exception from its live frames. Importing this package loads no torch."""

import sys

from tdtutor.adapters.objects import type_name
from tdtutor.render.findings import Findings

__all__ = ["diagnose"]


def diagnose(error: BaseException | None = None) -> Findings:
    """Name the key, the entry and the cause of an error, and what to do, best finding first.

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
    # The rules load here, so that a command which diagnoses nothing starts without them.
    from tdtutor.diagnosis.engine import findings_for

    return findings_for(error)


def _latest_error() -> BaseException | None:
    for error in (sys.exception(), vars(sys).get("last_exc"), vars(sys).get("last_value")):
        if error is not None:
            return error
    return None
