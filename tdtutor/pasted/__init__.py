"""Explain a pasted message or traceback. There are no frames here, only text, and no torch."""

from tdtutor.pasted.explaining import Cause, Explanation, explain, search
from tdtutor.pasted.reporting import report

__all__ = ["Cause", "Explanation", "explain", "report", "search"]
