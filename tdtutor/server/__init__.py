"""The Jupyter server extension behind the JupyterLab extension in `labextension/`.

Outside a workspace it only strips tdtutor's own widget views from notebooks as they are saved.
"""

import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

from tdtutor.course.notebooks import WIDGET_MIME_PREFIX
from tdtutor.course.workspace import IN_USE, Workspace

_NEWS_POP_UP = "@jupyterlab/apputils-extension:announcements"  # it would cover the first page


def strip_views(model: dict[str, Any], **_: Any) -> None:
    """A saved view points at a model in a kernel that will be gone: "model not found".

    The HTML stored beside it takes its place. Other libraries' widgets are left alone.
    """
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
    workspace = Workspace(Path(server.root_dir).resolve())
    if not workspace.exists:
        return
    from tdtutor.ports import reserve_kernel_ports
    from tdtutor.server.routes import add_routes

    reserve_kernel_ports()
    add_routes(server.web_app, workspace)
    settings = server.web_app.settings
    settings["page_config_hook"] = partial(_page_config, settings.get("page_config_hook"))
    if terminals := settings.get("terminal_manager"):
        _set_up_terminals(terminals, workspace, "shell_command" in server.terminado_settings)


def _page_config(earlier_hook: Any, handler: Any, config: dict[str, Any]) -> dict[str, Any]:
    """Switch the JupyterLab extension on. JupyterHub has a hook of its own."""
    config = earlier_hook(handler, config) if earlier_hook else config
    disabled = [*config.get("disabledExtensions", []), _NEWS_POP_UP]
    return config | {"tdtutorWorkspace": True, "disabledExtensions": disabled}


def _set_up_terminals(terminals: Any, workspace: Workspace, has_own_shell: bool) -> None:
    """Make `tdtutor`, typed in JupyterLab's terminal, this installation and this workspace."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    terminals.extra_env.update({IN_USE: str(workspace.folder), "PATH": path})
    terminals.term_settings.setdefault("cwd", str(workspace.folder))
    # With no terminal of its own, Jupyter asks for a login shell, whose profile resets PATH.
    if not has_own_shell:
        terminals.shell_command = [word for word in terminals.shell_command if word != "-l"]
