"""The learner's side of a workshop: the foot of the course panel, and what its buttons do."""

import time
from typing import Any

from tdtutor.course import sender
from tdtutor.course.membership import WHAT_IS_SENT, Membership, News, raised_hand
from tdtutor.course.workspace import PRIVATE, Workspace, default_learner
from tdtutor.errors import UserError
from tdtutor.lesson.drills import catalogue, notebook
from tdtutor.render import markup
from tdtutor.room.learners import Place, place_of, seconds
from tdtutor.server.controls import button, note
from tdtutor.server.status import delivered_course

Json = dict[str, Any]

STILL_THERE_AFTER = 4 * 60  # seconds; so that someone who only reads and runs is not called quiet
_PLAIN = "jp-mod-styled tdtutor-button"


def note_reading(workspace: Workspace, notebook_name: str) -> None:
    """Tell the progress file which lesson the learner is in, if it does not know."""
    lesson = delivered_course(workspace).lesson_in(notebook_name)
    last = next((event for event in reversed(workspace.log().events) if place_of(event)), {})
    is_recent = bool(last) and time.time() - seconds(last) < STILL_THERE_AFTER
    if lesson and not (is_recent and place_of(last) == Place("lesson", lesson.id)):
        workspace.record("open", lesson=lesson.id)


class RoomActions:
    """The room names a lesson or a drill by its id. What opens comes from the learner's course."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        sender.keep_in_touch(workspace)

    def status(self) -> Json:
        news = News.of(self._workspace)
        if not news.address:
            link = button("Join a room…", "join-room")
            return {"html": f'<footer class="tdtutor-room">{link}</footer>', "offer": "", "id": ""}
        sender.keep_in_touch(self._workspace)  # they may have joined in a terminal
        offer = self._offer_title(news) if news.is_fresh else ""
        html = f'<footer class="tdtutor-room tdtutor-joined">{self._controls(news, offer)}</footer>'
        return {"html": html, "offer": offer.replace("`", ""), "id": news.lesson or news.drill}

    def act(self, request: Json) -> Json:
        workspace = self._workspace
        match request:
            case {"do": "ask"}:
                return {"name": self._name(), "terms": WHAT_IS_SENT}
            case {"do": "join", "address": str(address), "name": str(name)}:
                self._rename(name.strip())
                sender.join(workspace, address)
                sender.keep_in_touch(workspace)
            case {"do": "leave"}:
                sender.leave(workspace)
            case {"do": "hand"}:
                workspace.record("hand", raised=not raised_hand(workspace.log().events))
            case {"do": "open"}:
                return {"path": self._open(News.of(workspace))}
            case _:
                raise ValueError("`do` must be ask, join, leave, hand or open")
        return {}

    def _name(self) -> str:
        return self._workspace.state().learner or default_learner()

    def _rename(self, name: str) -> None:
        from filelock import FileLock

        with FileLock(self._workspace.folder / PRIVATE / "lock", timeout=60):
            state = self._workspace.state()
            state.learner = name or state.learner
            self._workspace.save(state)

    def _offer_title(self, news: News) -> str:
        if not news.lesson:
            return "A drill" if news.drill else ""
        try:
            lessons = delivered_course(self._workspace).lessons
        except UserError:
            lessons = ()
        titles = {one.id: f"{number}. {one.title}" for number, one in enumerate(lessons, 1)}
        return titles.get(news.lesson, "A new lesson")

    def _controls(self, news: News, offer: str) -> str:
        who = f"In the room as <b>{markup.text(markup.clip(self._name(), 40))}</b>"
        trouble = f"{news.trouble} Carry on: your progress is kept here, and sent later."
        label = f"<b>Open the lead's offer</b> <span>{markup.prose(offer)}</span>"
        hand = "Lower my hand" if raised_hand(self._workspace.log().events) else "Raise my hand"
        return (
            f"<div>{who} · {button('What is sent?', 'room-terms')}</div>"
            + (note(trouble) if news.trouble and not news.is_fresh else "")
            + (offer and button(label, "open-offer", "", f"{_PLAIN} jp-mod-accept tdtutor-offer"))
            + f'<div class="tdtutor-buttons">{button(hand, "raise-hand", "", _PLAIN)}'
            f"{button('Leave', 'leave-room', '', _PLAIN)}</div>"
        )

    def _open(self, news: News) -> str:
        workspace, course = self._workspace, delivered_course(self._workspace)
        if not (Membership.of(workspace).address and (news.lesson or news.drill)):
            raise UserError("The lead is offering nothing now.")
        for lesson in course.lessons:
            if lesson.id == news.lesson:
                workspace.record("open", lesson=lesson.id)
                return lesson.notebook
        for drill in catalogue.course_drills(course)[0]:
            if drill.id == news.drill:
                path = notebook.notebook_for(drill, workspace)
                workspace.record("open", drill=drill.id)
                return path.relative_to(workspace.folder).as_posix()
        raise UserError(
            "Your copy of the course lacks what the lead offers. If the course panel offers an "
            "update, take it. If not, ask the lead for their version of the course."
        )
