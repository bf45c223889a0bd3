"""`tdtutor room` on loopback, with 30 simulated learners and with 300.

Each has finished the course, calls in every second and votes every ten. One more learner has a real
workspace and sender. The lead's page and the projector are fetched as their script fetches them.
"""

import asyncio
import json
import subprocess
import sys
import tempfile
import time
import uuid
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil
from report import one_history
from timing import meets

from tdtutor.course import sender
from tdtutor.course.manifest import builtin_folder, load_course
from tdtutor.course.workspace import State, Workspace
from tdtutor.room.material import Material
from tdtutor.room.store import Settings

COURSE = load_course(builtin_folder())
QUESTION = Material(COURSE).questions(COURSE.lessons[0].id)[0]
PAGE_PAUSE = 0.5  # as in live.js
SECONDS = 20
TIMED_LETTERS = "JKLMNOPQRS"  # which no simulated learner chooses


async def call(url: str, body: object = None) -> str:
    address, data = urlsplit(url), b"" if body is None else json.dumps(body).encode()
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    head = f"{'POST' if data else 'GET'} {address.path} HTTP/1.0\r\nContent-Length: {len(data)}"
    writer.write(f"{head}\r\n\r\n".encode() + data)
    reply = (await reader.read()).decode()
    writer.close()
    assert reply.split()[1] == "200", reply
    return reply


async def send(join: str, number: int, events: list[dict[str, Any]]) -> None:
    name = f"learner{number}"
    identity = {"key": name, "learner": name, "workspace": name, "course": COURSE.id}
    request = {"protocol": sender.PROTOCOL, "now": time.time(), "after": "", "events": events}
    await call(join, request | identity)


async def learn(join: str, number: int, learners: int) -> None:
    await asyncio.sleep(sender.BEAT * number / learners)
    vote = {"event": "vote", "lesson": QUESTION.lesson, "question": QUESTION.key, "round": 1}
    for beat in count(number):
        stamp = {"id": uuid.uuid4().hex, "time": datetime.now(UTC).isoformat()}
        await send(join, number, [vote | stamp | {"option": "ABC"[beat % 3]}] * (beat % 10 == 0))
        await asyncio.sleep(sender.BEAT)


async def watch(url: str, pages: dict[str, str]) -> None:
    while True:
        pages[url] = await call(url)
        await asyncio.sleep(PAGE_PAUSE)


async def measure(folder: Path, learners: int, history: str) -> tuple[float, float]:
    """The longest time for a vote to show, and the share of a core that the room took."""
    command = [sys.executable, "-m", "tdtutor", "room", str(folder / "room"), "--port=0"]
    room, tasks = psutil.Popen(command, stdout=subprocess.PIPE, text=True), []
    workspace = Workspace(folder / "workspace")
    try:
        lead, join = (room.stdout.readline().split()[1] for _ in range(2))
        projector = (
            f"{join.partition('/join/')[0]}/projector/{Settings.of(folder / 'room').projector}"
        )
        await call(lead, {"do": "offer", "lesson": QUESTION.lesson, "hold": "on"})
        for number in range(learners):
            await send(join, number, [*map(json.loads, history.splitlines())])
        workspace.save(State(id="timed", course=COURSE.id, learner="timed"))
        sender.join(workspace, join)
        sender.keep_in_touch(workspace)
        pages = {lead: await call(lead)}
        tasks += [asyncio.create_task(watch(url, pages)) for url in (lead, projector)]
        tasks += [asyncio.create_task(learn(join, n, learners)) for n in range(learners)]

        began, cpu_before = time.monotonic(), sum(room.cpu_times()[:2])
        delays: list[float] = []
        for letter in TIMED_LETTERS:
            # Uneven, so that votes fall at different points of the page's cycle.
            await asyncio.sleep(SECONDS / len(TIMED_LETTERS) - 0.17 * (len(delays) % 4))
            voted, asked = time.monotonic(), {"lesson": QUESTION.lesson, "question": QUESTION.text}
            workspace.record("vote", **asked, option=letter, round=1)
            while f'"letter">{letter}<' not in pages[lead]:
                assert not any(task.done() for task in tasks), "a learner or a page was refused"
                await asyncio.sleep(0.01)
            delays.append(time.monotonic() - voted)
        return max(delays), (sum(room.cpu_times()[:2]) - cpu_before) / (time.monotonic() - began)
    finally:
        for task in tasks:
            task.cancel()
        sender.leave(workspace)
        room.kill()
        room.communicate()


def main() -> int:
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        history = one_history(Path(scratch, "model"))
        for learners in (30, 300):
            folder = Path(scratch, str(learners))
            delay, load = results[learners] = asyncio.run(measure(folder, learners, history))
            print(f"{learners} learners: a vote shows within {delay:.2f} s; {load:.0%} of a core")
    growth = results[300][1] / results[30][1] / 10
    is_quick = meets("seconds for a vote to show among 300", results[300][0], 2)
    return int(not (meets("cost of each learner at ten times as many", growth, 1.5) and is_quick))


if __name__ == "__main__":
    sys.exit(main())
