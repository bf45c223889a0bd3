"""The routes under `/tdtutor/`. Each needs Jupyter's login, and the right to the user's files."""

import json
import subprocess
import sys
from asyncio import to_thread
from collections.abc import Callable
from pathlib import Path
from threading import Lock
from typing import Any

from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import APIHandler
from jupyter_server.utils import url_path_join
from tornado import web

from tdtutor.course import delivery
from tdtutor.course.backups import back_up_unsaved
from tdtutor.course.editions import Editions, stamp_of
from tdtutor.course.notebooks import writing_digest
from tdtutor.course.workspace import Workspace
from tdtutor.errors import UserError
from tdtutor.server.bookmarks import Bookmark, Bookmarks
from tdtutor.server.guide import search_html
from tdtutor.server.room import RoomActions, note_reading
from tdtutor.server.status import StatusReader, delivered_course

Json = dict[str, Any]

DRILL_SECONDS = 120


class Actions:
    """What the routes do. A request names files only by their place in the workspace."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._reader = StatusReader(workspace)
        self.room = RoomActions(workspace)
        self._lock = Lock()  # requests run in threads

    def status(self) -> Json:
        with self._lock:
            status = self._reader.read()
        room = self.room.status()
        return status | {"panel": status["panel"] + room.pop("html"), "room": room}

    def bookmark(self, request: Json) -> Json:
        name, known = _text(request, "path"), self.status()["notebooks"]
        path = (self._workspace.folder / name).resolve()
        if not (path.is_relative_to(self._workspace.folder) and path.is_file()):
            raise UserError(f"{name} is not a file in this workspace.")
        with self._lock:
            bookmarks = Bookmarks.of(self._workspace)
            bookmarks.notebooks[name] = Bookmark.parse(request.get("bookmark"))
            if name in known and known[name]["isLesson"]:
                bookmarks.last_lesson = name
                note_reading(self._workspace, name)
            bookmarks.save(self._workspace)
        return {}

    def choose_path(self, request: Json) -> Json:
        with self._lock:
            bookmarks = Bookmarks.of(self._workspace)
            bookmarks.path = _text(request, "title")
            bookmarks.save(self._workspace)
        return {}

    def reset(self, request: Json) -> Json:
        name, course = _text(request, "path"), self._workspace.source_course()
        if name not in course.notebooks:
            raise UserError(f"{name} is not a notebook of the course, so it has no fresh copy.")
        return {"backups": [*map(self._name, delivery.reset(course, self._workspace, name))]}

    def update(self, request: Json) -> Json:
        """Notebooks that the learner has may be open, and stay as they are."""
        course = self._workspace.source_course()
        delivery.deliver(course, self._workspace, leave_notebooks=True)
        return {}

    def keep_unsaved(self, request: Json) -> Json:
        """Back up what an editor holds for a file that was replaced, if the learner wrote in it."""
        name, notebook = _text(request, "path"), request["notebook"]
        if name not in delivered_course(self._workspace).notebooks:
            raise UserError(f"{name} is not a notebook of the course.")
        edition = Editions.of(self._workspace).edition(name, stamp_of(notebook), {})
        if writing_digest(notebook) == edition:
            return {"backup": None}
        with self._lock:
            return {"backup": self._name(back_up_unsaved(self._workspace, name, notebook))}

    def search(self, request: Json) -> Json:
        return {"html": search_html(_text(request, "text"), delivered_course(self._workspace))}

    def drill(self, request: Json) -> Json:
        """In a process of its own, so that the server runs none of a course's code."""
        command = [sys.executable, "-P", "-m", "tdtutor", "drill"]
        try:
            done = subprocess.run(
                [*command, f"--workspace={self._workspace.folder}"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=DRILL_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise UserError("Making a drill took too long. Try `tdtutor drill`.") from None
        if done.returncode:
            raise UserError(_last_line(done.stderr).removeprefix("tdtutor: "))
        return {"path": self._name(Path(_last_line(done.stdout)))}

    def _name(self, path: Path) -> str:
        return path.relative_to(self._workspace.folder).as_posix()


def _text(request: Json, field: str) -> str:
    if not isinstance(value := request.get(field), str):
        raise ValueError(f"`{field}` must be text")
    return value


def _last_line(printed: str) -> str:
    return printed.strip().rpartition("\n")[2]


class _Handler(APIHandler):
    auth_resource = "contents"

    def initialize(self, action: Callable[..., Json]) -> None:
        self._action = action

    async def _reply(self, *arguments: Json) -> None:
        try:
            reply = await to_thread(self._action, *arguments)
        except (UserError, OSError) as error:
            self.set_status(400)
            reply = {"message": str(error)}
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            self.log.warning("tdtutor could not serve %s", self.request.path, exc_info=True)
            self.set_status(400)
            reply = {"message": f"The request was not understood: {error!r}"}
        await self.finish(json.dumps(reply))


class _StatusHandler(_Handler):
    _track_activity = False  # an open tab must not keep an idle server alive

    @web.authenticated
    @authorized
    async def get(self) -> None:
        await self._reply()


class _ActionHandler(_Handler):
    @web.authenticated
    @authorized
    async def post(self) -> None:
        request = self.get_json_body() or {}
        if not isinstance(request, dict):
            raise web.HTTPError(400, "The request must be a JSON object.")
        await self._reply(request)


def add_routes(app: Any, workspace: Workspace) -> None:
    actions, base = Actions(workspace), url_path_join(app.settings["base_url"], "tdtutor")
    routes = {
        "status": (_StatusHandler, actions.status),
        "bookmark": (_ActionHandler, actions.bookmark),
        "path": (_ActionHandler, actions.choose_path),
        "reset": (_ActionHandler, actions.reset),
        "update": (_ActionHandler, actions.update),
        "unsaved": (_ActionHandler, actions.keep_unsaved),
        "search": (_ActionHandler, actions.search),
        "room": (_ActionHandler, actions.room.act),
        "drill": (_ActionHandler, actions.drill),
    }
    app.add_handlers(
        ".*$",
        [(f"{base}/{name}", cls, {"action": action}) for name, (cls, action) in routes.items()],
    )
