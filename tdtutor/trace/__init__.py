"""Record where each tensor came from. Importing this package loads no torch."""

from tdtutor.trace.failures import Call, failed_call, was_watched

__all__ = ["Call", "failed_call", "was_watched"]
