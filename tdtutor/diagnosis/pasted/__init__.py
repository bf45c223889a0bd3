"""Match a pasted traceback to a lesson. There are no frames here, only text, and no torch."""

from tdtutor.diagnosis.pasted.cleaning import decode
from tdtutor.diagnosis.pasted.matching import Match, matches_in
from tdtutor.diagnosis.pasted.reporting import report

__all__ = ["Match", "decode", "matches_in", "report"]
