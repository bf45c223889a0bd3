"""A Jupyter server extension: save tdtutor's displays without their widget views.

A saved view points at a model in a kernel that will be gone, and reopens as "model not found".
The HTML stored beside it takes its place. Other libraries' widgets are left alone.
"""

from typing import Any

from tdtutor.course.notebooks import WIDGET_MIME_PREFIX


def strip_views(model: dict[str, Any], **_: Any) -> None:
    if model.get("type") != "notebook" or not isinstance(model.get("content"), dict):
        return
    for cell in model["content"].get("cells", []):
        for output in cell.get("outputs", []):
            data = output.get("data", {})
            for mime in [mime for mime in data if mime.startswith(WIDGET_MIME_PREFIX)]:
                if "text/html" in data and data[mime].get("tdtutor"):
                    del data[mime]


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(server: Any) -> None:
    server.contents_manager.register_pre_save_hook(strip_views)
