"""Record where each tensor came from. Importing this package loads no torch."""

from tdtutor.trace.calls import TorchCall
from tdtutor.trace.failures import failed_call, was_watched

__all__ = ["TorchCall", "failed_call", "was_watched"]
