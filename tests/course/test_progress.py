import subprocess
import sys

import pytest

from tdtutor.course.progress import read_log, standings
from tdtutor.course.workspace import Workspace

WRITER = """
import sys, pathlib
from tdtutor.course.workspace import Workspace
for number in range(int(sys.argv[3])):
    Workspace(pathlib.Path(sys.argv[1])).record(
        "hint", lesson="first", exercise=sys.argv[2], number=number, padding="x" * 9000
    )
    print(flush=True)
"""


def writer(folder, name, events):
    command = [sys.executable, "-c", WRITER, str(folder), name, str(events)]
    return subprocess.Popen(command, stdout=subprocess.PIPE)


def solve(folder):
    Workspace(folder).record("check", lesson="first", exercise="first", passed=True)


def status(folder):
    return standings(Workspace(folder).log().events, {"first": ["first"]})["first"].status


def test_two_writers_lose_nothing(tmp_path):
    for process in [writer(tmp_path, name, 100) for name in "ab"]:
        process.communicate()
    log = Workspace(tmp_path).log()
    assert (len(log.events), log.damaged) == (200, 0)


def test_a_killed_writer_blocks_nobody(tmp_path):
    process = writer(tmp_path, "a", 100_000)
    for _ in range(5):
        process.stdout.readline()
    process.kill()
    process.communicate()
    solve(tmp_path)
    assert status(tmp_path) == "solved"
    assert len(Workspace(tmp_path).log().events) > 5


def test_a_line_cut_anywhere_costs_only_itself(tmp_path):
    path = tmp_path / "progress.jsonl"
    Workspace(tmp_path).record("predict", lesson="first", question="Où? 何", correct=True)
    line = path.read_bytes()
    for cut in range(1, len(line) - 1):
        path.write_bytes(line + line[:cut])
        solve(tmp_path)
        log = read_log(path)
        assert ([event["event"] for event in log.events], log.damaged) == (["predict", "check"], 1)


@pytest.mark.parametrize(
    "junk",
    [b"\xff\x00\xfe", b"[]", b"[" * 100_000, b'{"format": 1, "event": []}', b'{"format": 1}'],
)
def test_junk_is_skipped_and_counted(tmp_path, junk):
    (tmp_path / "progress.jsonl").write_bytes(junk + b"\n")
    solve(tmp_path)
    assert status(tmp_path) == "solved"
    assert "1 damaged" in Workspace(tmp_path).log().trouble()


def test_a_newer_format_is_kept_and_reported(tmp_path):
    (tmp_path / "progress.jsonl").write_bytes(b'{"format": 99}\n')
    solve(tmp_path)
    assert "upgrade tdtutor" in Workspace(tmp_path).log().trouble()
    assert (tmp_path / "progress.jsonl").read_bytes().startswith(b'{"format": 99}\n')


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_file_saved_again_on_windows_still_takes_events(tmp_path, encoding):
    path = tmp_path / "progress.jsonl"
    Workspace(tmp_path).record("hint", lesson="first", exercise="first", number=1)
    path.write_bytes(("\ufeff" + path.read_text().replace("\n", "\r\n")).encode(encoding))
    solve(tmp_path)
    assert [event["event"] for event in read_log(path).events] == ["hint", "check"]


def test_zeros_left_by_a_crash_are_not_taken_for_utf_16(tmp_path):
    solve(tmp_path)
    path = tmp_path / "progress.jsonl"
    path.write_bytes(bytes(100) + path.read_bytes())
    assert status(tmp_path) == "solved"


def test_a_lesson_needs_all_of_its_exercises(tmp_path):
    solve(tmp_path)
    events = Workspace(tmp_path).log().events
    assert standings(events, {"first": ["first", "second"]})["first"].status == "started"
