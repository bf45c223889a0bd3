"""An error that a worker process raised, and that came back as text or not at all."""

import re
from dataclasses import dataclass, replace

from tdtutor.records import Finding, SourceLine
from tdtutor.trace.frames import (
    chain_of,
    is_user_code,
    line_at,
    texts_of,
    traceback_entries,
    user_line,
)
from tdtutor.trace.graph import Graph

_ENTRY = re.compile(r'File "(.+)", line (\d+), in (\S+)\n(?: {4}(.*))?')
_LOADER_WORKER = re.compile(r"in DataLoader worker process (\d+)")
_LOST = (EOFError, ConnectionError)


@dataclass(frozen=True, slots=True)
class WorkerFindings:
    """What a worker found out about its own error."""

    kind: str  # "loader", "env" or "collector"
    index: int | None
    message: str
    findings: tuple[Finding, ...]


def worker_findings(
    error: BaseException, graph: Graph | None, findings: list[Finding]
) -> list[Finding]:
    """For a worker's error, its own findings if it left any. For any other, those given."""
    kind, index, text = _worker_of(error)
    if not kind:
        return findings
    reports: list[WorkerFindings] = graph.workers.read() if graph and graph.workers else []
    for report in reports:
        is_same = not text or report.message in text
        if report.kind == kind and index in (None, report.index) and is_same:
            return [replace(each, line=each.line or user_line(error)) for each in report.findings]
    own = [entry for entry in _ENTRY.findall(text) if is_user_code(entry[0])][::-1]
    lines: list[SourceLine] = [line_at(file, int(n), name, code) for file, n, name, code in own]
    if not lines:
        return findings
    return [replace(each, origin=lines[0], trail=tuple(lines[1:4])) for each in findings]


def _worker_of(error: BaseException) -> tuple[str, int | None, str]:
    """The kind of worker, its index, and the text of its traceback, as far as they are known."""
    for link in chain_of(error):
        for entry in list(traceback_entries(link))[::-1]:
            code = entry.tb_frame.f_code
            module = str(entry.tb_frame.f_globals.get("__name__"))
            if code.co_qualname == "ExceptionWrapper.reraise":
                text = str(entry.tb_frame.f_locals.get("msg"))
                if found := _LOADER_WORKER.search(text):
                    return "loader", int(found[1]), text
            elif code.co_qualname == "AsyncVectorEnv._raise_if_errors":
                given = entry.tb_frame.f_locals
                return "env", given.get("index"), given.get("trace", "")
            elif module.startswith(("torchrl.envs.batched_envs", "torchrl.collectors._multi")):
                kind = "env" if module.startswith("torchrl.envs") else "collector"
                said = " ".join(texts_of(link))
                if "Worker traceback:" in said:
                    return kind, None, said
                if issubclass(type(link), _LOST) or re.search("dead|died|process failed", said):
                    return kind, None, ""
    return "", None, ""
