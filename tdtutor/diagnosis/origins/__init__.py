"""Lead from a failure back to the lines that made its values."""

from tdtutor.diagnosis.origins.workers import worker_findings
from tdtutor.diagnosis.suspects import Suspects
from tdtutor.records import Finding
from tdtutor.trace.failures import graph_of


def with_origins(
    error: BaseException, findings: list[Finding], suspects: Suspects
) -> list[Finding]:
    """The findings with `origin` and `trail` set, where `watch` recorded the run."""
    graph = graph_of(error)
    if (from_worker := worker_findings(error, graph, findings)) is not None:
        return from_worker
    if graph is None:
        return findings
    from tdtutor.diagnosis.origins.tracing import traced  # It loads torch, as `watch` has.

    return traced(error, graph, findings, suspects)
