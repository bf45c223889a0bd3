import os
import sys

import pytest

from tdtutor.course import files
from tdtutor.errors import UserError

START = r'\{\s*"format": \d+,\s*"checked"'
FINDINGS = '{\n "format": 1,\n "checked": 3}'


def check(path, start=START):
    files.check_output(path, "--json", "a file of findings", start)


@pytest.mark.parametrize("data", [b"print(1)\n", b'{"lr": 0.1}', b"\x80\x02\xff", b"\xff\xfe{"])
def test_an_output_is_judged_by_what_it_holds_and_not_by_its_name(tmp_path, data):
    path = tmp_path / "findings.json"
    path.write_bytes(data)
    with pytest.raises(UserError, match=r"--json would overwrite .*not a file of findings"):
        check(path)
    assert path.read_bytes() == data


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", [FINDINGS, FINDINGS.replace("\n", "\r\n")])
def test_an_earlier_output_is_replaced(tmp_path, text, encoding):
    path = tmp_path / "out"
    path.write_bytes(text.encode(encoding))
    check(path)
    files.write_through(path, b"new")
    assert path.read_bytes() == b"new"


def test_a_new_or_empty_file_is_written_and_a_folder_is_refused(tmp_path):
    (tmp_path / "empty").touch()
    for path in (tmp_path / "empty", tmp_path / "new" / "out.json"):
        check(path)
        files.write_through(path, b"PK")
        check(path, rb"PK")
    with pytest.raises(UserError, match="is a folder"):
        check(tmp_path)
    with pytest.raises(UserError, match="Cannot write"):
        check(tmp_path / "empty" / "out.json")


@pytest.mark.posix
def test_output_sent_to_a_log_by_the_shell_keeps_the_log(tmp_path):
    log = tmp_path / "log"
    log.write_text("epoch 1\n")
    with log.open("ab") as stream:
        path = type(log)(f"/dev/fd/{stream.fileno()}")
        check(path)
        files.write_through(path, b"findings\n")
    assert log.read_text() == "epoch 1\nfindings\n"


@pytest.mark.parametrize(("refusals", "expected"), [(3, b"new"), (99, b"old")])
def test_a_save_waits_for_a_reader_on_windows(tmp_path, monkeypatch, refusals, expected):
    path, replace, left = tmp_path / "bookmarks.json", os.replace, iter(range(refusals, -1, -1))
    path.write_bytes(b"old")

    def replace_unless_open(*paths):
        if next(left):
            raise PermissionError(13, "Access is denied")
        replace(*paths)

    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        patch.setattr(os, "replace", replace_unless_open)
        patch.setattr(files.time, "sleep", lambda seconds: None)
        try:
            files.write_whole(path, b"new")
        except PermissionError:
            assert expected == b"old"
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [expected]
