"""Explain an exception from its live frames. Importing this package loads no torch."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tdtutor.render.findings import Findings


def diagnose(error: BaseException | None = None) -> "Findings":
    """Name the key, the entry, the cause and the fix of an error, best finding first."""
    from tdtutor.render.findings import Findings

    if error is None:
        error = sys.exception() or getattr(sys, "last_exc", getattr(sys, "last_value", None))
    if error is None:
        return Findings([], nothing="No diagnosis: no error has been raised yet.")
    return Findings([], nothing="No diagnosis: no rule recognises this error.")
