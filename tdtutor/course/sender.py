"""Join a room, and send it a workspace's progress from a background thread.

The progress file is the queue. Each request names the event that its own events follow, and the
room drops those that it has, so any request may be lost or repeated.
"""

import atexit
import hmac
import json
import re
import secrets
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from tdtutor.course.membership import Membership, News, question_key, raised_hand
from tdtutor.course.progress import PROGRESS, Event, own_fields
from tdtutor.course.workspace import Workspace, default_learner
from tdtutor.errors import UserError
from tdtutor.render.markup import clip, printable

PROTOCOL = 1
LARGEST_BODY = 256_000  # bytes, either way
LONGEST_NAME = 80
BEAT = 1.0  # seconds between requests when there is nothing to send
TIMEOUT = 5.0
_TICK = 0.2
_ADDRESS = re.compile(r"https?://[^\s/@?#]+(/[^\s?#]*)?/join/[\w-]+", re.ASCII)

_threads: dict[Path, threading.Thread] = {}
_starting = threading.Lock()


def checked_address(text: str) -> str:
    """As it may be pasted, or typed from a projector."""
    address = re.sub(r"(?i)^join:\s*", "", text.strip()).strip("\"'<>“”").rstrip("/.")
    address = address if "://" in address else f"http://{address}"
    if not (_ADDRESS.fullmatch(address) and address.isascii() and address.isprintable()):
        raise UserError(
            "That is not an address to join. Ask the lead for the one after `Join:`, which looks "
            "like http://192.0.2.7:8765/join/abcd-efgh-jkmn."
        )
    return address


def join(workspace: Workspace, address: str) -> None:
    """Returns once the room has all of the progress. If it refuses, nothing has changed."""
    earlier = Membership.of(workspace)
    membership = Membership(checked_address(address), earlier.secret or secrets.token_hex(16))
    _request(workspace, membership, "", [])
    if earlier.address not in ("", membership.address):
        leave(workspace)
    membership.save(workspace)
    workspace.record("join")
    catch_up(workspace)


def leave(workspace: Workspace) -> None:
    membership = Membership.of(workspace)
    if membership.address:
        Membership(secret=membership.secret).save(workspace)
        workspace.record("leave")
        exchange(workspace, membership)


def catch_up(workspace: Workspace) -> News:
    """Send until the room has everything, or does not answer."""
    membership = Membership.of(workspace)
    news = exchange(workspace, membership)
    while not news.trouble and news.sent_size < 0:
        news = exchange(workspace, membership)
    return news


def keep_in_touch(workspace: Workspace) -> None:
    """If the workspace is in a room, send from this process until it leaves. Never waits."""
    if not Membership.of(workspace).address:
        return
    with _starting:
        thread = _threads.get(workspace.folder)
        if thread is None:
            atexit.register(_wait_for_last_events, workspace)
        if thread is None or not thread.is_alive():
            thread = threading.Thread(target=_run, args=[workspace], name="room", daemon=True)
            _threads[workspace.folder] = thread
            thread.start()


def _run(workspace: Workspace) -> None:
    while (membership := Membership.of(workspace)).address:
        news = News.of(workspace, membership.address)
        has_more = not news.trouble and news.sent_size != _size(workspace)
        if has_more or abs(time.time() - news.tried) >= BEAT:
            try:
                exchange(workspace, membership)
            except (OSError, UserError):  # such as a full disk
                time.sleep(BEAT)
        time.sleep(_TICK)


def _wait_for_last_events(workspace: Workspace) -> None:
    for _ in range(round(BEAT / _TICK)):
        news = News.of(workspace)
        if not news.address or news.trouble or news.sent_size == _size(workspace):
            return
        time.sleep(_TICK)


def exchange(workspace: Workspace, membership: Membership) -> News:
    """One request: the next events go out, and what the lead offers and holds comes back."""
    news, size = News.of(workspace, membership.address), _size(workspace)
    waiting: list[Event] = []
    if size != news.sent_size:
        events = list({event["id"]: event for event in workspace.log().events}.values())
        start = next((at + 1 for at, each in enumerate(events) if each["id"] == news.sent), 0)
        waiting, news.sent = events[start:], news.sent if start else ""
    batch = _batch(waiting)
    try:
        reply = _request(workspace, membership, news.sent, batch)
    except UserError as error:
        news.trouble = str(error)
    else:
        news.heard, news.trouble = time.time(), ""
        news.lesson, news.drill, news.holds = reply["lesson"], reply["drill"], reply["holds"]
        if reply["has_gap"]:
            news.sent, news.sent_size = "", -1
        else:
            news.sent = batch[-1]["id"] if batch else news.sent
            news.sent_size = size if len(batch) == len(waiting) else -1
        _lower_hand(workspace, reply["helped"])
    news.tried = time.time()
    news.save(workspace)
    return news


def _lower_hand(workspace: Workspace, helped: str) -> None:
    if helped and (hand := raised_hand(workspace.log().events)) and hand["id"] == helped:
        workspace.record("hand", raised=False)


def _size(workspace: Workspace) -> int:
    with suppress(OSError):
        return (workspace.folder / PROGRESS).stat().st_size
    return 0


def _batch(events: list[Event]) -> list[Event]:
    """As many as fit a request, each with only the fields that `WHAT_IS_SENT` tells of."""
    batch: list[Event] = []
    room_left = LARGEST_BODY // 2
    for event in events:
        sent = {name: event[name] for name in ("id", "time", "event")} | own_fields(event)
        if "question" in sent:
            sent["question"] = question_key(sent["lesson"], sent["question"])
        room_left -= len(json.dumps(sent)) + 2
        if batch and room_left < 0:
            break
        batch.append(sent)
    return batch


def _request(
    workspace: Workspace, membership: Membership, after: str, events: list[Event]
) -> dict[str, Any]:
    state, code = workspace.state(), membership.address.rpartition("/")[2].lower()
    request = {
        "protocol": PROTOCOL,
        # Another for each room, so that one room cannot pose as the learner in the next.
        "key": hmac.new(membership.secret.encode(), code.encode(), "sha256").hexdigest(),
        "learner": clip(state.learner or default_learner(), LONGEST_NAME),
        "workspace": state.id,
        "course": state.course,
        "now": time.time(),
        "after": after,
        "events": events,
    }
    match _post(membership.address, json.dumps(request).encode()):
        case {"refusal": str(refusal)}:
            raise UserError(f"The room says: {printable(clip(refusal, 300))}")
        case {
            "has_gap": bool(has_gap),
            "lesson": str(),
            "drill": str(),
            "holds": dict(holds),
            "helped": str(),
        } as reply if all(type(each) is int for each in holds.values()) and (after or not has_gap):
            return reply
    raise UserError("What answers at that address is not a room. Check it with the lead.")


def _post(address: str, body: bytes) -> Any:
    from http.client import HTTPException
    from urllib import request

    # Of urllib's usual handlers, none that follows a redirect or raises on a refusal. A web proxy
    # cannot reach a laptop in the same room, and would see the events.
    opener = request.OpenerDirector()
    if address.startswith("https:"):
        opener.add_handler(request.ProxyHandler())
        opener.add_handler(request.HTTPSHandler())
    opener.add_handler(request.HTTPHandler())
    try:
        sent = request.Request(address, body, {"Content-Type": "application/json"})
        with opener.open(sent, timeout=TIMEOUT) as response:
            data = response.read(LARGEST_BODY)
    except (OSError, HTTPException, ValueError) as error:
        cause = printable(clip(str(getattr(error, "reason", error)), 200))
        raise UserError(
            f"The room does not answer ({cause}). Check the address, and that you are on the "
            "lead's network."
        ) from None
    with suppress(ValueError, RecursionError):
        return json.loads(data)
