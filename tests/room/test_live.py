"""A real room, with learners who have no browser."""

import json
import shutil
import socket
import subprocess
import sys
import time
import urllib.parse

import pytest
from support.lab import wait_until
from support.room import QUESTION, RunningRoom, call, write_room_course

from tdtutor.cli import room as command
from tdtutor.course import membership, sender
from tdtutor.course.manifest import load_course
from tdtutor.course.membership import Membership, News
from tdtutor.course.progress import read_log
from tdtutor.course.workspace import Workspace
from tdtutor.errors import UserError
from tdtutor.lesson.exercises import exercise
from tdtutor.lesson.predicting import predict
from tdtutor.room import store
from tdtutor.server.room import RoomActions


@pytest.fixture
def course(tmp_path):
    return write_room_course(tmp_path / "course")


@pytest.fixture
def room(tmp_path, course):
    room = RunningRoom(tmp_path / "room", "--course", course)
    yield room
    room.kill()


@pytest.fixture
def enter(cli, room, course, tmp_path):
    workspaces = []

    def join(name):
        workspaces.append(workspace := Workspace(tmp_path / f"laptop{len(workspaces)}"))
        place = ("--course", course, "--workspace", workspace.folder, "--name", name)
        status, said = cli("start", "--prepare-only", *place, "--join", room.join)
        assert (status, "never sent" in said) == (0, True)
        return workspace

    yield join
    for workspace in workspaces:
        Membership().save(workspace)  # which ends its thread


def kept(room, number=1):
    return read_log(room.folder / "learners" / str(number) / "progress.jsonl").events


def ids(events):
    return [event["id"] for event in events]


def fail(workspace, times=1):
    for _ in range(times):
        workspace.record("check", lesson="first", exercise="first", passed=False, case="three")


def asked():
    prediction = predict(QUESTION, ["inf", "An error"], answer="An error")
    prediction._repr_mimebundle_()
    return prediction


def request(key="k", **changes):
    event = {"id": key, "time": "2026-12-01T09:00:00+00:00", "event": "join"}
    identity = {"key": key, "learner": "x", "workspace": key, "course": "team"}
    return {"protocol": 1, **identity, "now": time.time(), "after": "", "events": [event]} | changes


def test_the_report_on_a_rooms_folder_agrees_with_its_page(room, enter, cli):
    for workspace in (enter("<b>x</b>"), enter("twin"), enter("twin")):
        fail(workspace, 2)
        sender.catch_up(workspace)
    headline = "The room is most stuck on first: <b>x</b>, twin (2), twin (3)."
    assert headline in room.says("advice") and "Multiply." in room.says("stuck")
    said = cli("report", room.folder)[1]
    assert headline in said and "Multiply." in said and "Skipped" not in said
    projector = call(room.projector)[1]
    assert "<b>3</b> stuck" in projector
    assert "twin" not in projector and room.lead.rpartition("/")[2] not in projector


def test_events_arrive_once_each_through_a_kill_a_lost_reply_and_a_lost_disk(room, enter):
    workspace, addresses = enter("a"), (room.lead, room.join)
    before = News.of(workspace)
    fail(workspace, 2)
    sender.catch_up(workspace)
    before.save(workspace)  # as if the reply had not come
    room.kill()
    fail(workspace, 2)
    assert "does not answer" in sender.catch_up(workspace).trouble
    room.start()
    assert (room.lead, room.join) == addresses
    sender.catch_up(workspace)
    assert ids(kept(room)) == ids(workspace.log().events)

    room.kill()
    file = room.folder / "learners" / "1" / "progress.jsonl"
    file.write_bytes(file.read_bytes()[:-300])
    room.start()
    sender.catch_up(workspace)
    assert ids(kept(room)) == ids(workspace.log().events)


def test_a_long_history_arrives_in_several_requests(room, enter):
    workspace = enter("a")
    for _ in range(40):
        workspace.record("check", lesson="first", exercise="first", passed=False, case="x" * 9000)
    assert not sender.catch_up(workspace).trouble
    assert ids(kept(room)) == ids(workspace.log().events)


def test_nothing_of_the_learners_is_sent(room, enter, monkeypatch):
    workspace, bodies, post = enter("a"), [], sender._post
    monkeypatch.setattr(sender, "_post", lambda to, body: bodies.append(body) or post(to, body))
    monkeypatch.chdir(workspace.folder)
    exercise("first").check(lambda x: 6 if x == 3 else "private output")
    exercise("first").check(lambda x: abs(2 * x))
    exercise("first").check(lambda x: x)
    predict(QUESTION, ["private option", "other"], answer=1).choose("A")
    workspace.record("predict", lesson="first", question="private?", correct=True, more="private")
    sender.catch_up(workspace)
    assert ids(kept(room)) == ids(workspace.log().events)
    assert [event["case"] for event in kept(room)[2:5]] == ["case 2", "case 2", "the number 3"]
    assert bodies and not any(b"private" in body for body in bodies)


def test_leaving_stops_the_sending_and_coming_back_is_the_same_learner(room, enter, cli):
    workspace = enter("a")
    start = ("start", "--prepare-only", "--workspace", workspace.folder)
    assert "You are in the room" in cli(*start)[1]
    assert "have left" in cli(*start, "--leave")[1]
    assert room.says("attendance") == "0 here 1 left"
    fail(workspace)
    sender.keep_in_touch(workspace)
    assert workspace.folder not in sender._threads
    assert cli(*start, "--join", f" Join: {room.join.removeprefix('http://')}/ ")[0] == 0
    assert room.says("attendance") == "1 here"
    assert ids(kept(room)) == ids(workspace.log().events)


def test_a_held_answer_waits_for_the_reveal(room, enter, monkeypatch):
    room.steer(do="offer", lesson="first", hold="on")
    monkeypatch.chdir(enter("a").folder)
    prediction = asked()
    assert prediction.choose("A").title == "Your vote is A"
    wait_until(lambda: "1 of 1 voted" in room.says("polls"))
    assert "✓ right" not in call(room.projector)[1]
    room.press("Vote again")
    wait_until(lambda: "Vote again" in prediction._screen.value)
    prediction.choose("B")
    assert "Your vote is B" in asked()._screen.value
    room.press("Reveal")
    wait_until(lambda: "Yes, B" in prediction._screen.value)
    assert "✓ right" in call(room.projector)[1]
    wait_until(lambda: kept(room)[-1]["event"] == "predict")
    assert [event["event"] for event in kept(room)[2:]] == ["vote", "vote", "predict"]


def test_nobody_waits_for_a_room_that_has_gone(room, enter, monkeypatch):
    room.steer(do="offer", lesson="first", hold="on")
    monkeypatch.chdir(enter("a").folder)
    prediction = asked()
    prediction.choose("A")
    room.kill()
    monkeypatch.setattr(membership, "GONE_AFTER", 0.5)
    wait_until(lambda: "It is B" in prediction._screen.value)
    room.start()


def test_a_cell_does_not_wait_for_a_room_that_hangs(enter, monkeypatch):
    workspace = enter("a")
    monkeypatch.chdir(workspace.folder)
    monkeypatch.setattr(sender, "TIMEOUT", 3600)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        Membership(f"http://127.0.0.1:{silent.getsockname()[1]}/join/x", "s").save(workspace)
        exercise("first").check(abs)
        with silent.accept()[0]:
            assert exercise("first").check(lambda x: 2 * x)


def test_a_hand_goes_up_and_the_lead_lowers_it(room, enter):
    actions = RoomActions(enter("a"))
    actions.act({"do": "hand"})
    wait_until(lambda: "Go to a." in room.says("advice"))
    room.press("Helped")
    assert room.says("hands") == ""
    wait_until(lambda: "Raise my hand" in actions.status()["html"])


def test_an_offer_opens_only_what_the_learners_own_course_has(room, enter, cli):
    room.steer(do="offer", kind="", seed="3")
    actions = RoomActions(workspace := enter("a"))
    path = actions.act({"do": "open"})["path"]
    assert actions.act({"do": "open"})["path"] == path
    by_command = cli("drill", "--seed", 3, "--workspace", workspace.folder)[1].splitlines()[-1]
    assert (workspace.folder / path).read_bytes() == (workspace.folder / by_command).read_bytes()
    for offer in ({"lesson": "../../x"}, {"drill": "../x"}):
        with pytest.raises(UserError, match="lacks what the lead offers"):
            actions._open(News(**offer))


def test_each_address_does_only_its_own_job(room, enter):
    enter("somebody")
    origin, _, code = room.join.partition("/join/")
    for url in (f"{origin}/lead/{code}", f"{origin}/lead/", origin + "/", f"{room.join}x"):
        assert (call(url)[0], call(url, {"do": "withdraw"})[0]) == (404, 404)
    assert call(room.projector, {"do": "withdraw"})[0] == 405
    assert call(room.join, {"do": "withdraw"})[0] == 400
    assert "somebody" not in call(room.join)[1] + call(room.join, request())[1]
    posing = request("other", workspace=kept(room)[0]["workspace"], learner="somebody")
    assert call(room.join, posing)[0] == 200
    assert len(kept(room)) == 2


def test_bad_requests_get_a_reason(room):
    for body, status, reason in [
        (b"[" * 100_000, 400, "no request"),
        (request(events={}), 400, "no request"),
        (request(now=float("nan")), 400, "no request"),
        (request(learner="x" * 81), 400, "1 to 80"),
        (request(protocol=2), 409, "the lead must upgrade"),
        (request(course="other"), 409, "same --course"),
    ]:
        got, text = call(room.join, body)
        assert (got, reason in text) == (status, True)
    address = urllib.parse.urlsplit(room.join)
    with socket.create_connection((address.hostname, address.port)) as client:
        head = f"POST {address.path} HTTP/1.1\r\nHost: x\r\nContent-Length: 999999999\r\n\r\n"
        client.sendall(head.encode())
        assert b" 413 " in client.recv(100)
    odd = [3, {"event": []}, {"id": "1", "time": "never", "event": "hand", "raised": True}]
    odd.append({"id": "2", "time": "9999-01-01", "event": "open", "lesson": "<i>\ud800"})
    assert call(room.join, request(events=odd))[0] == 200
    assert ids(kept(room)) == ["1", "2"]
    assert [call(url)[0] for url in (room.lead, f"{room.lead}?report", room.projector)] == [200] * 3
    assert call(room.lead, {"do": "offer", "kind": "", "seed": "x"})[0] == 400


def test_limits_and_a_wrong_clock(course, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MOST_LEARNERS", 2)
    monkeypatch.setattr(store, "WINDOW", 3600)
    room = store.Store(tmp_path / "room", load_course(course))
    room.receive(request("slow", now=1796115600))  # its clock reads the event's own time
    assert not room.room().is_quiet(room.room().learners[0])
    large = {"id": "1", "time": "", "event": "open", "lesson": "x" * store.MOST_BYTES}
    with pytest.raises(UserError, match="bytes a learner"):
        room.receive(request("slow", events=[large]))
    with pytest.raises(UserError, match="100 requests"):
        for _ in range(store.MOST_REQUESTS + 2):
            room.receive(request("eager"))
    with pytest.raises(UserError, match="full, at 2"):
        room.receive(request("third"))
    room.close()


def test_opening_to_the_network_says_what_it_can_see(cli, tmp_path, monkeypatch):
    async def stop_at_once(_site, sockets):
        sockets[0].close()

    listen, asked_for = command._listen, []
    monkeypatch.setattr(
        command, "_listen", lambda ip, _: asked_for.append(ip) or listen("127.0.0.1", 0)
    )
    monkeypatch.setattr(command, "_outward_host", lambda: "laptop.example")
    monkeypatch.setattr(command, "_serve", stop_at_once)
    said = cli("room", tmp_path, "--ip", "0.0.0.0")[1]
    assert "Lead: http://127.0.0.1:" in said and "Join: http://laptop.example:" in said
    assert "without TLS" in said
    assert "Only this machine" in cli("room", tmp_path)[1]
    assert (
        "Join: https://a.example/join/" in cli("room", tmp_path, "--url", "https://a.example/")[1]
    )
    assert asked_for == ["0.0.0.0", "127.0.0.1", "127.0.0.1"]


def test_a_room_loads_no_torch(tmp_path):
    script = (
        "import sys, pathlib; from tdtutor.room import server, store, lead_page\n"
        "room = store.Store(pathlib.Path(sys.argv[1])).room()\n"
        "assert 'Offer drill' in lead_page.lead_html(room, '', '') and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


def test_the_commands_refuse_with_a_next_step(room, course, cli, tmp_path):
    port = urllib.parse.urlsplit(room.join).port
    assert "A room is running" in cli("room", room.folder)[1]
    assert "another --port" in cli("room", tmp_path / "new", "--port", port)[1]
    assert "IP address" in cli("room", tmp_path / "new", "--ip", "laptop")[1]
    assert "new folder" in cli("room", course)[1]
    start = ("start", "--prepare-only", "--course", course, "--workspace", tmp_path / "w", "--join")
    for address in (room.lead, "file:///join/x", ""):
        assert "not an address to join" in cli(*start, address)[1]
    assert "letter by letter" in cli(*start, room.join + "x")[1]
    assert not Membership.of(Workspace(tmp_path / "w")).address
    copy = shutil.copytree(room.folder, tmp_path / "copy")
    (copy / store.SETTINGS).write_text(json.dumps({"format": 9}))
    assert "Upgrade tdtutor" in cli("room", copy)[1]
