"""What an error that was raised under the recorder carries with it."""

import os
from typing import Any

from tdtutor.trace.calls import TorchCall
from tdtutor.trace.frames import chain_of, traceback_entries
from tdtutor.trace.graph import Graph

_RECORDER = os.path.join(os.path.dirname(__file__), "recorder.py")
_ATTRIBUTE = "_tdtutor_graph"


def failed_call(error: BaseException) -> TorchCall | None:
    """The torch call that raised this error under `watch`. Only its traceback keeps it alive."""
    if given := _recorder_locals(error):
        return TorchCall(given["func"], tuple(given["args"]), dict(given["kwargs"] or {}))
    return None


def was_watched(error: BaseException) -> bool:
    return graph_of(error) is not None


def graph_of(error: BaseException) -> Graph | None:
    """The graph of the run that raised this error, or else of the one going on now."""
    for link in chain_of(error):
        if given := _recorder_locals(link):
            return given["self"].graph
        if isinstance(graph := _attributes(link).get(_ATTRIBUTE), Graph):
            return graph
    return Graph.active()[-1] if Graph.active() else None


def attach(graph: Graph, error: BaseException) -> None:
    """Keep the graph for as long as the error. A pickled or copied error goes without it."""
    _attributes(error).setdefault(_ATTRIBUTE, graph)


def _attributes(error: BaseException) -> dict[str, Any]:
    return vars(BaseException)["__dict__"].__get__(error)


def _recorder_locals(error: BaseException) -> dict[str, Any] | None:
    for entry in traceback_entries(error):
        code = entry.tb_frame.f_code
        if code.co_filename == _RECORDER and code.co_name == "__torch_function__":
            given = dict(entry.tb_frame.f_locals)
            return given if "func" in given else None  # the frames may have been cleared
    return None
