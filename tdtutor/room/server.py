"""The room's web server. Each role has an address of its own, with a secret in its path."""

import hmac
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tornado import web
from tornado.httpserver import HTTPServer

from tdtutor.course.sender import LARGEST_BODY
from tdtutor.course.workspace import Workspace
from tdtutor.errors import UserError
from tdtutor.lesson.drills.choosing import choose
from tdtutor.room import lead_page, pages, projector
from tdtutor.room.learners import Place
from tdtutor.room.store import Refusal, Store

_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": (
        f"default-src 'none'; style-src 'unsafe-inline'; script-src '{pages.LIVE_SCRIPT_HASH}'; "
        "connect-src 'self'; img-src data:; frame-ancestors 'none'; base-uri 'none'"
    ),
}
_UNKNOWN = "That address is not one of this room's. Check it with the lead, letter by letter."


@dataclass(frozen=True)
class Site:
    store: Store
    origin: str  # as learners reach it

    def address(self, role: str) -> str:
        return f"{self.origin}/{role}/{getattr(self.store.settings, role)}"


def make_server(site: Site) -> HTTPServer:
    roles = {"lead": _Lead, "projector": _Projector, "join": _Join}
    routes: list[Any] = [
        (f"/{role}/([^/]*)/?", cls, {"site": site, "role": role}) for role, cls in roles.items()
    ]
    routes.append(("(.*)", _Handler, {"site": site, "role": ""}))
    app = web.Application(routes, log_function=lambda _: None)  # a log would hold the secrets
    return HTTPServer(
        app,
        max_body_size=LARGEST_BODY,
        max_header_size=32_000,
        idle_connection_timeout=30,
        body_timeout=30,
    )


@web.stream_request_body
class _Handler(web.RequestHandler):
    """Streamed, so that a wrong address or a large body is refused before it is read."""

    def initialize(self, site: Site, role: str) -> None:
        self.site, self.store, self._role, self._body = site, site.store, role, b""

    def set_default_headers(self) -> None:
        for name, value in _HEADERS.items():
            self.set_header(name, value)

    def prepare(self) -> None:
        secret, given = getattr(self.store.settings, self._role, ""), self.path_args[0].lower()
        if not (secret and hmac.compare_digest(secret.encode(), given.encode())):
            self._refuse(404, _UNKNOWN)
        elif int(self.request.headers.get("Content-Length", 0)) > LARGEST_BODY:
            self._refuse(413, f"A request may hold {LARGEST_BODY:,} bytes.")

    def data_received(self, chunk: bytes) -> None:
        self._body += chunk

    def _answer(self, action: Callable[[Any], dict[str, Any]]) -> None:
        try:
            request = json.loads(self._body)
        except (ValueError, RecursionError):
            request = None
        try:
            self.finish(action(request))
        except UserError as error:
            self._refuse(error.status if isinstance(error, Refusal) else 400, str(error))
        except OSError as error:
            self._refuse(507, f"Its folder cannot be written to ({error.strerror}).")

    def _refuse(self, status: int, message: str) -> None:
        self.set_status(status)
        is_page = self.request.method == "GET"
        self.finish(pages.notice("No such page", message) if is_page else {"refusal": message})

    def log_exception(self, kind: Any, error: Any, traceback: Any) -> None:
        if not isinstance(error, web.HTTPError):  # such as a method that the address lacks
            super().log_exception(kind, error, traceback)


class _Join(_Handler):
    def get(self, _secret: str) -> None:
        self.finish(pages.invitation(self.store.course.title, self.site.address("join")))

    def post(self, _secret: str) -> None:
        self._answer(self.store.receive)


class _Projector(_Handler):
    def get(self, _secret: str) -> None:
        self.finish(projector.projector_html(self.store.room(), self.site.address("join")))


class _Lead(_Handler):
    def get(self, _secret: str) -> None:
        room = self.store.room()
        if self.get_query_argument("report", None) is not None:
            self.finish(lead_page.report_html(room))
            return
        up = "../" * (1 + self.request.path.endswith("/"))
        links = self.site.address("join"), f"{up}projector/{self.store.settings.projector}"
        lesson = self.get_query_argument("lesson", "")
        chosen = Place("lesson", lesson) if lesson in room.material.lessons else None
        self.finish(lead_page.lead_html(room, *links, chosen))

    def post(self, _secret: str) -> None:
        self._answer(self._steer)

    def _steer(self, request: Any) -> dict[str, Any]:
        store, steering, material = self.store, self.store.settings.steering, self.store.material
        match request:
            case {"do": "offer", "lesson": str(lesson)}:
                lesson = store.course.lesson(lesson).id
                steering.set_offer(Place("lesson", lesson))
                for question in material.questions(lesson)[: bool(request.get("hold"))]:
                    steering.hold(question)
            case {"do": "offer", "kind": str(kind), "seed": str(seed)}:
                if not (seed.isdecimal() and len(seed) <= 9):
                    raise UserError("A drill's seed is a whole number, such as 1.")
                drill = choose(store.course, Workspace(store.folder), int(seed), kind or None)
                material.drills[drill.id] = drill
                steering.set_offer(Place("drill", drill.id))
            case {"do": "withdraw"}:
                steering.set_offer(None)
            case {"do": "helped", "learner": str(file)}:
                store.lower_hand(file)
            case {"do": "hold" | "again" | "reveal" as do, "lesson": str(at), "key": str(key)} if (
                asked := material.question(at, key)
            ):
                if do == "reveal":
                    steering.reveal(asked)
                else:
                    steering.hold(asked, round=2 if do == "again" else 1)
            case _:
                raise UserError("The room did not understand that. Reload the page.")
        store.save()
        return {}
