"""Match a pasted traceback to a lesson. There are no frames here, only text, and no torch."""

from tdtutor.pasted.cleaning import decode
from tdtutor.pasted.matching import Match, matches_in
from tdtutor.pasted.reporting import report

__all__ = ["Match", "decode", "matches_in", "report"]
